"""A DRMAA 1.0 client that adds nothing to the C functions, for any library."""

import ctypes as c
import os
from dataclasses import dataclass
from enum import IntEnum

ANY, ALL = "DRMAA_JOB_IDS_SESSION_ANY", "DRMAA_JOB_IDS_SESSION_ALL"
SUSPEND, RESUME, HOLD, RELEASE, TERMINATE = range(5)
QUEUED, SYSTEM_HOLD, USER_HOLD = 0x10, 0x11, 0x12
RUNNING, SYSTEM_SUSPENDED, USER_SUSPENDED = 0x20, 0x21, 0x22
DONE, FAILED = 0x30, 0x40
HELD = {"js_state": "drmaa_hold"}

Code = IntEnum(
    "Code",
    """SUCCESS INTERNAL COMMUNICATION AUTH INVALID_ARGUMENT NO_SESSION NO_MEMORY INVALID_CONTACT DEFAULT_CONTACT
    NO_DEFAULT_CONTACT INIT_FAILED ALREADY_ACTIVE EXIT_ERROR INVALID_FORMAT INVALID_VALUE CONFLICT TRY_LATER DENIED
    INVALID_JOB RESUME_STATE SUSPEND_STATE HOLD_STATE RELEASE_STATE TIMEOUT NO_RUSAGE NO_MORE_ELEMENTS""",
    start=0,
)


class Error(Exception):
    def __init__(self, code, text):
        super().__init__(f"{Code(code).name}: {text}")
        self.code, self.text = Code(code), text


def refusal(call, *args, **keywords):
    """The error of a call that must fail."""
    try:
        result = call(*args, **keywords)
    except Error as error:
        return error
    raise AssertionError(f"no error; got {result!r}")


@dataclass
class Result:
    job: str
    # The exit status, the signal's name, or "aborted".
    end: int | str
    usage: dict


def strings(values):
    return (c.c_char_p * (len(values) + 1))(*map(os.fsencode, values), None)


class Session:
    def __init__(self, library, contact=None):
        self.lib = c.CDLL(str(library), mode=c.RTLD_GLOBAL)
        self.call("init", contact and contact.encode())

    def call(self, name, *args):
        text = c.create_string_buffer(1024)
        if code := getattr(self.lib, f"drmaa_{name}")(*args, text, c.c_size_t(len(text))):
            raise Error(code, text.value.decode())

    def text(self, name, *before):
        text = c.create_string_buffer(1024)
        self.call(name, *before, text, c.c_size_t(len(text)))
        return os.fsdecode(text.value)

    def drain(self, kind, handle):
        items, text = [], c.create_string_buffer(4096)
        while getattr(self.lib, f"drmaa_get_next_{kind}")(handle, text, c.c_size_t(len(text))) == 0:
            items.append(os.fsdecode(text.value))
        getattr(self.lib, f"drmaa_release_{kind}s")(handle)
        return items

    def template(self, command, *args, **attributes):
        """Keywords are attribute names without `drmaa_`. A list sets a vector, and None sets nothing."""
        handle = c.c_void_p()
        self.call("allocate_job_template", c.byref(handle))
        given = {"remote_command": command, "v_argv": list(args), "output_path": ":/dev/null"} | attributes
        for name, value in given.items():
            if isinstance(value, list):
                self.call("set_vector_attribute", handle, f"drmaa_{name}".encode(), strings(value))
            elif value is not None:
                self.call("set_attribute", handle, f"drmaa_{name}".encode(), os.fsencode(value))
        return handle

    def submit(self, template):
        job = c.create_string_buffer(128)
        self.call("run_job", job, c.c_size_t(len(job)), template)
        return job.value.decode()

    def run(self, *command, **attributes):
        template = self.template(*command, **attributes)
        try:
            return self.submit(template)
        finally:
            self.lib.drmaa_delete_job_template(template, None, c.c_size_t(0))

    def bulk(self, template, first, last, step=1):
        jobs = c.c_void_p()
        self.call("run_bulk_jobs", c.byref(jobs), template, first, last, step)
        return self.drain("job_id", jobs)

    def state(self, job):
        state = c.c_int()
        self.call("job_ps", job.encode(), c.byref(state))
        return state.value

    def control(self, job, action):
        self.call("control", job.encode(), action)

    def synchronize(self, jobs, timeout=120, dispose=False):
        self.call("synchronize", strings(jobs), c.c_long(timeout), int(dispose))

    def wait(self, job, timeout=120):
        name, stat, usage = c.create_string_buffer(128), c.c_int(), c.c_void_p()
        self.call("wait", job.encode(), name, c.c_size_t(len(name)), c.byref(stat), c.c_long(timeout), c.byref(usage))

        def ask(question):
            answer = c.c_int()
            self.call(question, c.byref(answer), stat)
            return answer.value

        if ask("wifexited"):
            end = ask("wexitstatus")
        elif ask("wifsignaled"):
            signal = c.create_string_buffer(32)
            self.call("wtermsig", signal, c.c_size_t(len(signal)), stat)
            end = signal.value.decode()
        else:
            end = "aborted" if ask("wifaborted") else "nothing"
        return Result(name.value.decode(), end, dict(item.split("=", 1) for item in self.drain("attr_value", usage)))

    def configure(self, text):
        self.call("read_configuration", text.encode(), c.c_size_t(len(text.encode())))

    def close(self):
        self.call("exit")
