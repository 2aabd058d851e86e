"""A connection that breaks is an outage: waits go on, and each submission makes one job."""

import contextlib
import os
import random
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import ROOT, until
from harness.command import drmaa, succeed
from harness.drmaa1 import HELD, RUNNING, TERMINATE, USER_HOLD, Code, refusal
from harness.sshd import children, name_of, send

GATE = "until [ -e go ]; do sleep 0.05; done"
IN_DOUBT = """
import time, libdrmaa
with libdrmaa.Session("s") as session:
    try:
        session.submit("sleep", "3", key="k")
    except libdrmaa.Error as error:
        print(error, flush=True)
    input()
    while True:
        try:
            job = session.submit("sleep", "3", key="k")
            break
        except libdrmaa.Error:
            time.sleep(0.2)
    print(job.id, job.result().ok)
"""
TEMPORARY_IN_DOUBT = """
import time, libdrmaa
with libdrmaa.Session() as session:
    try:
        session.submit("true", {})
    except libdrmaa.Error as error:
        print(error, flush=True)
    input()
    # The pause after a failed login must be over before the session closes.
    while True:
        try:
            session.submit("true").result()
            break
        except libdrmaa.Error:
            time.sleep(0.2)
"""


def names(slurm, *states):
    return slurm.run("squeue", "-h", "-o", "%j", "-t", ",".join(states) or "PENDING").split()


def test_each_of_500_submissions_makes_one_job_though_the_connection_is_cut(node, connect, slurm, capfd):
    seeded, session, prefix = random.Random(18), connect(), os.urandom(4).hex()
    ways = [node.cut, lambda: send(signal.SIGKILL, node.processes())]
    # Each cut comes some milliseconds into its submission, or into one of the next.
    numbers = seeded.sample(range(5, 490, 10), 14)
    cuts = {number: threading.Timer(seeded.uniform(0, 0.01), seeded.choice(ways)) for number in numbers}
    jobs = []
    for number in range(500):
        if number in cuts:
            cuts[number].start()
        if number - 5 in cuts:
            cuts[number - 5].join()
        jobs.append(session.run("true", job_name=f"{prefix}-{number}", **HELD))
    assert Counter(name for name in names(slurm, "all") if name.startswith(prefix)) == {
        f"{prefix}-{number}": 1 for number in range(500)
    }
    assert sorted(slurm.queue()) == sorted(jobs) and {session.state(job) for job in jobs} == {USER_HOLD}
    assert node.connections() > len(cuts) / 2 and "sbatch ended without an answer" in capfd.readouterr().err


@pytest.mark.parametrize("gate", ["before", "after"])
def test_an_sbatch_that_outlives_the_connection_makes_no_second_job(node, connect, slurm, gate):
    wait = f"if mkdir first; then echo $$ >pid; touch waiting; {GATE}; fi 2>/dev/null"
    node.wrap("sbatch", f'{wait}; real "$@"' if gate == "before" else f'real "$@"; {wait}')
    session, name = connect(), os.urandom(4).hex()
    with ThreadPoolExecutor(1) as threads:
        submitted = threads.submit(session.run, "true", job_name=name, **HELD)
        until(Path("waiting").exists)
        node.cut()
        job = submitted.result()
    Path("go").touch()
    until(lambda: not Path("/proc", Path("pid").read_text().strip(), "cwd").exists())
    assert names(slurm, "all").count(name) == 1 and slurm.queue() == [job]


def test_a_request_that_is_still_on_its_way_is_never_run(node, connect, slurm):
    session, name = connect(f"{node.contact} -o ServerAliveInterval=1 -o ServerAliveCountMax=2"), os.urandom(4).hex()
    session.run("true", job_name="first", **HELD)
    stalled, shells = node.servers(), node.processes()
    send(signal.SIGSTOP, stalled)
    try:
        job = session.run("true", job_name=name, **HELD)
    finally:
        send(signal.SIGCONT, stalled)
    until(lambda: not set(shells) & set(node.processes()))
    assert names(slurm, "all").count(name) == 1 and job in slurm.queue() and node.connections() > 1


def test_on_another_login_node_the_search_waits_for_the_old_sbatch(node, connect, slurm):
    """Each login has a host name of its own, so the second can't count on ending the first one's processes."""
    node.wrap("sbatch", f'touch waiting; {GATE}; real "$@"')
    node.wrap("squeue", f'echo >>{os.getcwd()}/listings; real "$@"')
    Path("login").write_text(f'#!/bin/sh\necho $$ >pid; exec ssh -F {node.config} login1 env HOSTNAME=login$$ "$@"\n')
    Path("login").chmod(0o755)
    session, name = connect("slurm:command=./login", conf="submit_timeout: 1"), os.urandom(4).hex()
    with ThreadPoolExecutor(1) as threads:
        submitted = threads.submit(session.run, "true", job_name=name, **HELD)
        until(Path("waiting").exists)
        os.kill(int(Path("pid").read_text()), signal.SIGKILL)
        until(lambda: Path("listings").exists() and len(Path("listings").read_text()) >= 3)
        Path("go").touch()
        job = submitted.result()
    assert names(slurm, "all").count(name) == 1 and slurm.queue() == [job]


def test_waits_go_on_and_submissions_keep_trying_while_the_login_node_is_down(node, connect, slurm, capfd):
    session = connect(conf="cache_job_state: 0, pool_delay: 1")
    ends, unwanted = session.run(f"{GATE}; exit 3"), session.run("true", **HELD)
    until(lambda: session.state(ends) == RUNNING)
    node.sandbox("down")
    Path("go").touch()
    assert refusal(session.wait, ends, 1).code == Code.TIMEOUT and session.state(ends) == RUNNING
    assert refusal(session.control, unwanted, TERMINATE).code == Code.COMMUNICATION
    with ThreadPoolExecutor(1) as threads:
        submitted = threads.submit(session.run, "exit 4")
        assert refusal(session.wait, ends, 1).code == Code.TIMEOUT and not submitted.done()
        node.sandbox("start")
        assert [session.wait(job).end for job in (ends, submitted.result(), unwanted)] == [3, 4, "aborted"]
    log = capfd.readouterr().err
    assert "can't be reached" in log and "answers again" in log


def test_an_sbatch_that_begins_to_retry_is_stopped(node, connect, slurm):
    retrying = "echo 'sbatch: error: Slurm job queue full, sleeping and retrying.' >&2"
    node.wrap("sbatch", f'echo $$ >>pids; {retrying}; {GATE}; real "$@"')
    error = refusal(connect(conf="submit_limit_timeout: 0").run, "true", **HELD)
    assert error.code == Code.TRY_LATER and "queue full" in error.text
    assert "sbatch" not in map(name_of, node.processes()) and not slurm.queue()


def test_a_shell_whose_workers_are_killed_ends_and_is_replaced(node, connect):
    session = connect()
    session.run("true", **HELD)
    shells = [pid for pid in node.processes() if name_of(pid) == "bash"]
    # One of these holds the lock on the requests.
    send(signal.SIGKILL, [pid for pid in shells if not children(pid)])
    assert session.wait(session.run("exit 3")).end == 3
    session.close()
    until(lambda: "bash" not in map(name_of, shells))


def test_logins_that_break_at_once_are_spaced_out(node, connect):
    session = connect(conf="cache_job_state: 0")
    session.run("true", **HELD)
    for program in ("squeue", "scontrol", "sdiag"):
        node.wrap(program, f"touch {os.getcwd()}/cut; sleep 600")
    node.cut()

    def state_is_asked_and_the_connection_cut():
        with ThreadPoolExecutor(1) as threads:
            asked = threads.submit(refusal, session.state, "9999999")
            while not asked.done():
                if Path("cut").exists():
                    Path("cut").unlink()
                    send(signal.SIGKILL, node.processes())
                time.sleep(0.02)
        return "break at their first command" in asked.result().text

    until(state_is_asked_and_the_connection_cut)


@pytest.fixture
def fail_in_doubt(node, built, monkeypatch):
    """Starts a Python program whose first submission makes a job and then fails. Gives the process and the error."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("DRMAA_LIBRARY_PATH", str(built / "libdrmaa.so"))
    (Path.home() / ".slurm_drmaa.conf").write_text("submit_timeout: 0")
    node.wrap("sbatch", f'real "$@"; touch waiting; {GATE}')
    with contextlib.ExitStack() as processes:

        def start(program):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = processes.enter_context(subprocess.Popen(["python3", "-c", program], **pipes))
            until(Path("waiting").exists)
            node.sandbox("down")
            error = process.stdout.readline()
            node.sandbox("start")
            Path("go").touch()
            return process, error

        yield start


def test_a_job_in_doubt_that_nobody_can_adopt_is_cancelled(fail_in_doubt, slurm):
    process, error = fail_in_doubt(TEMPORARY_IN_DOUBT.format("retries=1"))
    assert "it will be cancelled" in error
    until(lambda: not slurm.queue())
    process.communicate("\n")


def test_a_keyed_job_in_doubt_ends_with_its_temporary_session(fail_in_doubt, slurm):
    process, error = fail_in_doubt(TEMPORARY_IN_DOUBT.format('key="k"'))
    assert "stays held" in error and len(slurm.queue()) == 1
    process.communicate("\n")
    until(lambda: not slurm.queue())


@pytest.mark.parametrize("verb", ["cancel", "forget"])
def test_a_cancelled_sweep_leaves_no_job_in_doubt_without_a_warning(node, slurm, verb):
    (Path.home() / ".slurm_drmaa.conf").write_text("submit_timeout: 0")
    down = Path("down").absolute()
    unanswered = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
    node.wrap("sbatch", f'[ -e {down} ] || real "$@" >/dev/null; touch {down}; echo "{unanswered}" >&2; exit 1')
    unreachable = "slurm_load_jobs error: Unable to contact slurm controller (connect failure)"
    node.wrap("squeue", f'[ -e {down} ] && echo "{unreachable}" >&2 && exit 1; real "$@"')
    drmaa("run", "--detach", "--session", "s", "--array", "1-3", "true")
    node.wrap("scancel", "echo 'scancel: error: Socket timed out on send/recv operation' >&2; exit 1")
    for failing, cause in (("squeue", "Unable to contact"), ("scancel", "Socket timed out")):
        done = drmaa("cancel", "s")
        words = " ".join(done.stderr.split())
        assert "may have left a held job" in words and cause in words and slurm.queue()
        node.wrap(failing, 'real "$@"')
    succeed(verb, "s")
    assert not slurm.queue()


def test_a_keyed_job_in_doubt_is_left_for_whoever_adopts_it(fail_in_doubt, slurm):
    process, error = fail_in_doubt(IN_DOUBT)
    assert "stays held" in error
    [job] = slurm.queue()
    assert process.communicate("\n")[0] == f"{job} True\n"
