"""Ctrl-C, the GIL, leaks, forks and exits. Each test has an interpreter of its own."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

from harness import ROOT, run


def python(script, *wrapper):
    command = [*wrapper, sys.executable, "-X", "dev", "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize(
    "wait",
    [
        "job.result()",
        "job.wait_started()",
        "array.results()",
        "next(libdrmaa.as_completed(array))",
        "asyncio.run(main())",
    ],
)
def test_ctrl_c_interrupts_any_wait_and_other_threads_run_meanwhile(libdrmaa, wait):
    script = f"""
        import asyncio, libdrmaa, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        async def main():
            await job
        def report():
            for _ in range(20):
                time.sleep(0.01)
            print("waiting", flush=True)
        with libdrmaa.Session(contact="dummy") as session:
            job, array = session.submit("true", hold=True), session.submit_array(2, "true", hold=True)
            try:
                threading.Thread(target=report).start()
                {wait}
            except KeyboardInterrupt:
                print("interrupted")
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(script)], stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout.readline() == "waiting\n"
        child.send_signal(signal.SIGINT)
        assert (child.communicate(timeout=60)[0], child.returncode) == ("interrupted\n", 0)
    assert libdrmaa.session_names() == []


def test_nothing_leaks(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    # What lies free in malloc's caches for each thread would count as allocated.
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")
    growth = python("""
        import contextlib, gc, libdrmaa, os, threading, time
        from harness import allocated_bytes

        def measure(rounds):
            big = "x" * 20_000
            for _ in range(rounds):
                with libdrmaa.Session(contact="local") as session:
                    session.submit("true", big, env={"BIG": big}, stdout=os.devnull).result()
                    held = session.submit_array(2, "true", hold=True)
                    for _ in range(40):
                        held[0].info(), session.jobs(), session.machines(), session.queues()
                        with contextlib.suppress(libdrmaa.InvalidArgument):
                            session.submit("true", big, native=f"--comment={big}", category="none")
                    held.terminate()
            del session, held
            while any(thread.name.startswith("libdrmaa") for thread in threading.enumerate()):
                time.sleep(0.01)
            gc.collect()
            return allocated_bytes(), len(gc.get_objects()), len(os.listdir("/proc/self/fd"))

        before = measure(2)
        print(*(after - first for after, first in zip(measure(10), before)))
    """)
    heap, objects, descriptors = map(int, growth.split())
    # The smallest thing that could leak, a handle, would take 400 times about 100 bytes.
    assert (heap < 30_000, objects < 10, descriptors <= 0) == (True, True, True), growth


def test_a_forked_child_can_wait_and_leaves_the_session_to_its_parent():
    output = python("""
        import libdrmaa, os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        session = libdrmaa.Session(contact="local")
        job = session.submit("sh", "-c", "exit 4", hold=True)
        if os.fork() == 0:
            job.release()
            print(job.result().exit_status, session.submit("true").result().ok)
            sys.exit()
        os.wait()
        print(job.result().exit_status, libdrmaa.session_names() == [session.name])
    """)
    assert output == "4 True\n4 True\n"


def test_a_forked_child_learns_of_an_end_that_its_parent_had_yet_to_pass_on():
    output = python("""
        import libdrmaa, os, threading, time, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        session, gate = libdrmaa.Session(contact="dummy"), threading.Event()
        oldest, first, second = session.submit_array(3, "true", hold=True)
        first.add_done_callback(lambda _: gate.wait())
        first.release(), first.result(), second.release()
        while not second.state().is_final:
            time.sleep(0.01)
        if os.fork() == 0:
            print(second.exception(60), second.result().ok, flush=True)
            os._exit(0)
        os.wait()
        gate.set()
    """)
    assert output == "None True\n"


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "RuntimeError"])
def test_waits_work_after_a_thread_failed_to_start(error):
    output = python(f"""
        import contextlib, libdrmaa, threading, unittest.mock
        session = libdrmaa.Session(contact="dummy")
        with unittest.mock.patch.object(threading.Thread, "start", side_effect={error}):
            with contextlib.suppress(KeyboardInterrupt):
                session.submit("true")
        print(session.jobs()[0].result(60).ok)
    """)
    assert output == "True\n"


def test_a_session_that_lacks_a_thread_leaves_nothing_and_spoils_no_later_one():
    output = python("""
        import libdrmaa, os, pwd, resource
        libdrmaa.session_names()
        # A user with no other process, so that the count is exact.
        os.setuid(max(user.pw_uid for user in pwd.getpwall()) + os.getpid())
        most = resource.getrlimit(resource.RLIMIT_NPROC)[1]
        # There is room for the store's thread, and none for that of the events.
        resource.setrlimit(resource.RLIMIT_NPROC, (2, most))
        try:
            libdrmaa.Session(contact="dummy")
        except libdrmaa.OutOfResource as error:
            print("events" in str(error), libdrmaa.session_names())
        resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
        session = libdrmaa.Session(contact="dummy")
        oldest, job = session.submit("true", hold=True), session.submit("true", env={"DRMAA_DUMMY": "run=1"})
        print(job.result(60).ok)
    """)
    assert output == "True []\nTrue\n"


def test_a_signal_handler_can_cancel_jobs_and_close_the_session(libdrmaa):
    output = python("""
        import libdrmaa, signal, sys, threading
        session = libdrmaa.Session(contact="dummy")
        job = session.submit("true", hold=True)
        def stop(*_):
            print(job.cancel())
            session.close()
            sys.exit()
        signal.signal(signal.SIGTERM, stop)
        # The signal comes while the package is busy with the next job.
        libdrmaa.Job.__init__ = lambda *_: signal.raise_signal(signal.SIGTERM)
        session.submit("true")
    """)
    assert (output, libdrmaa.session_names()) == ("True\n", [])


def test_a_session_without_a_name_is_deleted_on_a_full_disk():
    os.mkdir(os.environ["DRMAA_STATE_DIR"])
    small_disk = 'mount -t tmpfs -o size=1m small "$DRMAA_STATE_DIR" && exec "$0" "$@" 2> log'
    script = """
        import libdrmaa, os
        with libdrmaa.Session(contact="dummy") as session:
            tasks = session.submit_array(300, "true", hold=True)
            os.system("cat /dev/zero > $DRMAA_STATE_DIR/filler 2> /dev/null")
            tasks.terminate()
        print(libdrmaa.session_names())
    """
    assert python(script, "unshare", "--mount", "sh", "-c", small_disk) == "[]\n"


def test_exiting_in_the_middle_is_clean(libdrmaa):
    python("import libdrmaa; libdrmaa.Session(contact='dummy:run=0.001').submit_array(300, 'true', max_parallel=3)")
    assert libdrmaa.session_names() == []


def test_threads_share_a_session(libdrmaa):
    from concurrent.futures import ThreadPoolExecutor

    with libdrmaa.Session(contact="local") as session, ThreadPoolExecutor(8) as threads:
        statuses = threads.map(lambda n: session.submit("sh", "-c", f"exit {n}").result().exit_status, range(40))
        assert list(statuses) == list(range(40))


def test_another_library_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("DRMAA_LIBRARY_PATH", "/dev/null")
    with pytest.raises(AssertionError, match="/dev/null can't be used as libdrmaa"):
        run(sys.executable, "-c", "import libdrmaa; libdrmaa.Session()")
