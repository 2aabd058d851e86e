"""The native transport makes the same job as sbatch, and steps aside where it might not."""

import ctypes
import os
import re
import signal
import socket
import time
from pathlib import Path

import pytest

from harness import thread_names, until
from harness.drmaa1 import ALL, ANY, HELD, TERMINATE, USER_HOLD, Code, refusal

pytestmark = pytest.mark.native

# Jobs that the native transport has to take itself.
TABLE = [
    {},
    {"job_name": "two words", "wct_hlimit": "0:10:30", "v_email": ["a@example.org", "b@example.org"]},
    {"native_specification": "-p short -N 1 -n 2 -c 2"},
    {"native_specification": "-N 2 --mem=1G --no-requeue --nice=5"},
    {"native_specification": "-n 5 --mem-per-cpu 250M --requeue"},
    {"native_specification": "-c 3 --time=1-02:00:00 --time-min=5 --open-mode=append"},
    {"native_specification": "--gres=gpu:1 --comment='a b' --licenses=solver:1"},
    {"native_specification": "-C 'old|new' --exclude=n[1-2] --exclusive --wckey=k"},
    {"native_specification": "--oversubscribe --mail-type=END,fail --mail-user=a@example.org -A acct -d singleton"},
    {"deadline_time": "2098/01/01 00:00", "wct_hlimit": "600", "error_path": ":/dev/null"},
    {"start_time": "2001/01/01 00:00"},
]
OWN_FIELDS = {
    "JobId",
    "SubmitTime",
    "EligibleTime",
    "AccrueTime",
    "LastSchedEval",
    "AllocNode:Sid",
    "SLUID",
    "OriginalSLUID",
    "ArrayJobId",
}
OWN_VARIABLES = re.compile(
    r"SLURM_(JOB_?ID|TASK_PID|JOB_(START|END)_TIME|JOB_SLUID|ARRAY_JOB_ID)=|PYTEST_CURRENT_TEST="
)
REPORT = "env -0 | sort -z; ulimit -a; umask; nice"


@pytest.fixture
def log(capfd, monkeypatch):
    """What the library has logged since the last call."""
    monkeypatch.setenv("DRMAA_LOG_LEVEL", "TRACE")
    return lambda: capfd.readouterr().err


def ran_sbatch(text):
    return '"--parsable"' in text


def helper_pid(text):
    return int(re.findall(r"helper is process (\d+)", text)[-1])


def test_both_transports_make_the_same_job(slurm, connect, log, monkeypatch):
    monkeypatch.setenv("SBATCH_ACCOUNT", "ignored")
    monkeypatch.setenv("SLURM_NTASKS", "9")
    seen = {}
    for transport in ("native", "commands"):
        session = connect(f"slurm:transport={transport}")
        for row, attributes in enumerate(TABLE):
            job = session.run("/bin/bash", "-c", REPORT, output_path=":out", **HELD | attributes)
            assert ran_sbatch(log()) == (transport == "commands"), attributes
            record = {key: value for key, value in slurm.record(job).items() if key not in OWN_FIELDS}
            slurm.run("scontrol", "release", job)
            assert session.wait(job).end == 0
            report = [line for line in Path("out").read_text().split("\0") if not OWN_VARIABLES.match(line)]
            Path("out").unlink()
            assert seen.setdefault(row, (record, report)) == (record, report), attributes
        session.close()


def test_auto_goes_native_and_takes_each_job_as_it_can(slurm, connect, log):
    session = connect()
    log()
    assert session.wait(session.run("/bin/true")).end == 0
    assert not re.search("sbatch|squeue", log())
    job = session.run("/bin/true", native_specification="--signal=B:USR1@60", **HELD)
    assert ran_sbatch(log())
    session.control(job, TERMINATE)
    assert "scancel" not in log()


def test_a_killed_helper_costs_no_call(slurm, connect, log):
    session = connect(conf="cache_job_state: 0")
    first, pid = session.run("/bin/true", **HELD), helper_pid(log())
    os.kill(pid, signal.SIGKILL)
    until(lambda: not os.path.exists(f"/proc/{pid}/fd/3"))
    second, since = session.run("/bin/true", **HELD), log()
    assert ran_sbatch(since)
    assert [session.state(first), session.state(second)] == [USER_HOLD] * 2
    assert sorted(slurm.queue()) == sorted([first, second])
    until(lambda: session.state(first) and "helper is process" in since + log())
    session.control(ALL, TERMINATE)
    assert not slurm.queue()


def test_a_cli_filter_is_never_bypassed(new_slurm, connect, log):
    cluster = new_slurm()
    session = connect()
    session.run("/bin/true", **HELD)
    assert not ran_sbatch(log())
    # The filter arrives while the session is open.
    cluster.conf.write_text(cluster.conf.read_text() + "CliFilterPlugins=syslog\n")
    session.run("/bin/true", **HELD)
    assert ran_sbatch(log())
    for contact in ("slurm", "slurm:transport=native"):
        session.close()
        session = connect(contact)
        session.run("/bin/true", **HELD)
        assert "the site has the cli_filter syslog" in log()


def test_a_wrapper_around_sbatch_is_never_bypassed(slurm, connect, fake_command):
    fake_command("sbatch", 'exec "$REAL" --comment=wrapped "$@"')
    assert slurm.record(connect().run("/bin/true", **HELD))["Comment"] == "wrapped"


def test_plugins_that_arrive_in_included_files_are_never_bypassed(new_slurm, connect, log):
    cluster = new_slurm()
    plugins, more = cluster.folder / "plugins", cluster.folder / "more.conf"
    plugins.mkdir()
    more.touch()
    (cluster.folder / "plugstack.conf").write_text(f"include {plugins}/*\n")
    cluster.conf.write_text(cluster.conf.read_text() + f"Include {more}\n")
    for file, text in ((plugins / "x11.conf", "optional x11.so\n"), (more, "CliFilterPlugins=syslog\n")):
        session = connect()
        session.run("/bin/true", **HELD)
        assert not ran_sbatch(log())
        file.write_text(text)
        session.run("/bin/true", **HELD)
        assert ran_sbatch(log())
        file.write_text("")
        session.close()


def test_the_helper_leaves_with_the_session(slurm, connect, log):
    session, pid = connect(), helper_pid(log())
    assert "libslurm" in Path(f"/proc/{pid}/maps").read_text()
    assert "libslurm" not in Path("/proc/self/maps").read_text()
    session.close()
    until(lambda: not os.path.exists(f"/proc/{pid}/fd/3"))


def having_waited(session):
    """Only a program that waits asks for callbacks."""
    assert refusal(session.wait, ANY, 1).code == Code.INVALID_JOB
    return session


def test_the_end_of_a_job_is_cued(slurm, connect, log):
    """Only a callback from the controller wakes the thread that listens for cues."""
    session, pid = having_waited(connect()), helper_pid(log())
    job = session.run("/bin/true", **HELD)
    [cues] = until(lambda: [task for task, name in thread_names().items() if name == "drmaa-callback"])

    def wakeups():
        return re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", (cues / "status").read_text())[1]

    until(lambda: "\nState:\tS" in (cues / "status").read_text())
    before = wakeups()
    slurm.run("scontrol", "release", job)
    until(lambda: wakeups() != before)
    assert session.wait(job).end == 0
    assert [host for _, (host, _) in listening_sockets(pid)] == ["127.0.0.1"]


def test_a_flood_of_cues_stays_within_the_budget(new_slurm, connect, log):
    cluster = new_slurm()
    session = having_waited(connect())
    job, [(_, address)] = session.run("/bin/true", **HELD), listening_sockets(helper_pid(log()))
    before, start = cluster.requests(), time.monotonic()
    for _ in range(400):
        with socket.create_connection(address) as connection:
            connection.sendall(b"\0\0\0\1x")
            # The helper reads a message and hangs up.
            assert connection.recv(1) == b""
        time.sleep(0.01)
    assert cluster.requests() - before <= 23 + 2 * (time.monotonic() - start)
    assert session.state(job) == USER_HOLD


def test_a_connection_that_stays_silent_is_closed(slurm, connect, log):
    having_waited(connect()).run("/bin/true", **HELD)
    [(_, address)] = listening_sockets(helper_pid(log()))
    with socket.create_connection(address) as connection:
        assert connection.recv(1) == b""


def test_callbacks_that_never_come_are_given_up(slurm, connect, log):
    session, pid = having_waited(connect()), helper_pid(log())
    first = session.run("/bin/true", **HELD)
    assert "asking for a callback" in log()
    # As a firewall would, close the helper's port under it, through a copy of its socket (pidfd_getfd).
    [(fd, _)] = listening_sockets(pid)
    with (
        open(os.pidfd_open(pid)) as helper,
        socket.socket(fileno=ctypes.CDLL(None).syscall(438, helper.fileno(), fd, 0)) as copy,
    ):
        copy.shutdown(socket.SHUT_RDWR)
    slurm.run("scontrol", "release", first)
    assert session.wait(first).end == session.wait(session.run("/bin/true")).end == 0
    assert "asking for a callback" not in log()


def test_many_jobs_are_terminated_in_one_request_where_slurm_can(new_slurm, connect):
    cluster = new_slurm()
    session = connect()
    jobs = [session.run("/bin/true", **HELD) for _ in range(20)] + session.bulk(
        session.template("/bin/true", **HELD), 1, 50
    )
    session.control(ALL, TERMINATE)
    assert {session.wait(job).end for job in jobs} == {"aborted"}
    requests = sum(map(int, re.findall(r"REQUEST_KILL_JOB.* count:(\d+)", cluster.run("sdiag"))))
    assert requests == (21 if session.text("get_DRM_system") < "SLURM 24.05" else 1)


def test_the_cue_can_be_turned_off(slurm, connect, log):
    having_waited(connect(conf="job_end_callback: 0")).run("/bin/true", **HELD)
    assert list(listening_sockets(helper_pid(log()))) == []


def listening_sockets(pid):
    """The descriptor and address of each TCP socket that a process listens on."""
    descriptors = {os.readlink(fd): int(fd.name) for fd in Path(f"/proc/{pid}/fd").iterdir()}
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        fields = line.split()
        if fields[3] == "0A" and (fd := descriptors.get(f"socket:[{fields[9]}]")):
            host, port = fields[1].split(":")
            yield fd, (socket.inet_ntoa(bytes.fromhex(host)[::-1]), int(port, 16))
