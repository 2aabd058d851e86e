"""The dispatcher's life and death, its journal, and who may talk to it."""

import fcntl
import os
import resource
import shutil
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest

from harness import ROOT, run, until
from harness.backends import pool_id, stop_pools
from harness.drmaa1 import FAILED, HELD, RELEASE, USER_HOLD, Code, refusal
from harness.users import in_child

ONE = "local:slots=1"


def end_dispatcher(pool, how):
    pid = pool.dispatcher()
    os.kill(pid, how)
    until(lambda: not pool.state_of(pid))


def test_jobs_outlive_the_client_and_outcomes_the_dispatcher(connect, pool, monkeypatch):
    monkeypatch.setenv("SECRET", "only-for-the-first")
    session = connect(ONE)
    first = session.run("/bin/sh", "-c", f"{pool.gate()}; exit 3")
    monkeypatch.setenv("SECRET", "7")
    held = session.run("/bin/sh", "-c", "exit $SECRET", **HELD)
    monkeypatch.delenv("SECRET")
    session.close()
    Path("open").touch()
    until(lambda: not pool.dispatcher())
    assert b"only-for-the-first" not in (pool.folder / "journal").read_bytes()
    session = connect("local")
    assert (session.wait(first).end, session.state(held)) == (3, USER_HOLD)
    session.control(held, RELEASE)
    assert session.wait(held).end == 7
    assert [first, held, session.run("/bin/true")] == [pool_id(1), pool_id(2), pool_id(3)]


@pytest.mark.parametrize("victim", ["dispatcher", "worker"])
@pytest.mark.parametrize(("option", "end", "runs"), [("--no-requeue", "aborted", 1), ("--requeue", 0, 2)])
def test_a_killed_helper_ends_only_the_running_job(connect, pool, victim, option, end, runs):
    session = connect(ONE)
    # The first run's child keeps the lock for as long as it lives.
    script = """exec 9>>runs; flock -n 9 || exit 9; echo ran >&9; [ -z "$SLURM_RESTART_COUNT" ] || exit 0
        echo $PPID >worker; setsid sleep 600 & echo $! >child; trap 'exit 0' TERM; wait"""
    running = session.run("/bin/sh", "-c", script, native_specification=option)
    queued, child = session.run("/bin/sh", "-c", "exit 5"), pool.number("child")
    os.kill(pool.dispatcher() if victim == "dispatcher" else pool.number("worker"), signal.SIGKILL)
    assert [session.wait(job, 60).end for job in (running, queued)] == [end, 5]
    assert pool.lines("runs") == ["ran"] * runs and not pool.state_of(child)
    why = {"dispatcher": "lost its dispatcher while the job ran", "worker": "was killed while the job ran"}[victim]
    assert (why in pool.reason("local", running)) == (end != 0)


def test_no_job_runs_twice_however_often_the_dispatcher_is_killed(connect, pool):
    session, jobs = connect("local:slots=2"), []
    template = session.template("/bin/sh", "-c", "echo $DRMAA_POOL_JOB_ID >>runs")
    submitter = threading.Thread(target=lambda: jobs.extend(session.submit(template) for _ in range(600)))
    submitter.start()
    for count in range(50, 550, 100):
        until(lambda count=count: len(pool.lines("runs")) >= count)
        os.kill(until(pool.dispatcher), signal.SIGKILL)
    submitter.join()
    ends = {job: session.wait(job, 60).end for job in jobs}
    runs = pool.lines("runs")
    assert jobs == [pool_id(count) for count in range(1, 601)] and len(runs) == len(set(runs))
    assert set(ends.values()) <= {0, "aborted"} and list(ends.values()).count("aborted") <= 5 * 2
    assert {job for job, end in ends.items() if end == 0} <= set(runs) <= set(jobs)


def test_clients_that_start_together_share_one_dispatcher(pool):
    command = [pool.command, "--contact", "local", "run", "--detach", "--", "true"]
    clients = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(8)]
    assert sorted(int(client.communicate()[0]) for client in clients) == [int(pool_id(n)) for n in range(1, 9)]


def reopen_after(connect, pool, change):
    """An ended and a held job, and a new session once `change` has had the journal of a killed dispatcher."""
    session = connect(ONE)
    ended, held = session.run("/bin/false"), session.run("/bin/true", **HELD)
    session.wait(ended)
    session.close()
    end_dispatcher(pool, signal.SIGKILL)
    journal = pool.folder / "journal"
    journal.write_bytes(change(journal.read_bytes()))
    return connect(ONE), ended, held


def test_half_a_record_is_dropped(connect, pool):
    session, ended, held = reopen_after(connect, pool, lambda journal: journal + b"\x40\0\0\0\4")
    assert (session.wait(ended).end, session.state(held), session.run("/bin/true")) == (1, USER_HOLD, pool_id(3))


@pytest.mark.parametrize("mishap", ["went down", "damaged"])
def test_where_records_may_be_missing_nothing_starts_and_no_id_returns(connect, pool, mishap):
    boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    changes = {"went down": lambda old: old.replace(boot, b"0" * len(boot)), "damaged": lambda old: old + bytes(100)}
    session, ended, held = reopen_after(connect, pool, changes[mishap])
    assert (session.wait(ended).end, session.state(held), session.run("/bin/true")) == (1, FAILED, pool_id(1_000_001))
    assert mishap in pool.reason("local", held)


def test_a_later_releases_journal_is_left_alone(connect, pool):
    session, _, _ = reopen_after(connect, pool, lambda journal: journal.replace(b"journal 2", b"journal 3", 1))
    assert "later release" in refusal(session.run, "/bin/true").text
    assert (pool.folder / "journal").read_bytes().startswith(b"drmaa pool journal 3")


def test_a_journal_that_cannot_grow_refuses_and_pauses_jobs(connect, pool):
    session = connect(ONE)
    held = session.run("/bin/touch", "ran", **HELD)
    unlimited = resource.RLIM_INFINITY
    resource.prlimit(
        pool.dispatcher(), resource.RLIMIT_FSIZE, ((pool.folder / "journal").stat().st_size + 3, unlimited)
    )
    assert "can't record the job" in refusal(session.run, "/bin/true").text
    session.control(held, RELEASE)
    assert "can't write" in pool.reason("local", held) and not Path("ran").exists()
    resource.prlimit(pool.dispatcher(), resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert session.wait(held).end == 0
    end_dispatcher(pool, signal.SIGKILL)
    assert session.run("/bin/true") == pool_id(2)


def test_another_user_can_neither_submit_nor_read(connect, pool):
    session = connect(ONE)
    job = session.run("/bin/true", **HELD)

    def cannot_enter_the_folder():
        assert "can't keep state" in pool.drmaa("local", "status").stderr

    in_child(cannot_enter_the_folder, unprivileged=True)
    assert {path.stat().st_mode & 0o077 for path in [pool.folder, *pool.folder.iterdir()]} == {0}
    address = pool.folder / "socket"
    for path in [address, *list(address.parents)[:3]]:
        path.chmod(0o777)

    def is_disconnected():
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(address))
            assert client.recv(100) == b""

    in_child(is_disconnected, unprivileged=True)
    assert session.state(job) == USER_HOLD


def test_a_garbled_request_ends_only_its_connection(connect, pool):
    session = connect(ONE)
    session.run("/bin/true")
    pid = pool.dispatcher()
    for garbage in (b"\xff" * 8, b"\1\0\0\0\x7f"):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(pool.folder / "socket"))
            assert client.recv(100)
            client.sendall(garbage)
            assert client.recv(100) == b""
    assert (session.wait(session.run("/bin/true")).end, pool.dispatcher()) == (0, pid)


def test_machines_share_a_state_directory_with_a_long_path(connect, pool, monkeypatch, workdir):
    state = workdir / ("long" * 50)
    monkeypatch.setenv("DRMAA_STATE_DIR", str(state))
    elsewhere = ["unshare", "--uts", "sh", "-c", 'hostname login2; exec "$@"', "-", pool.command, "--contact", "local"]
    try:
        submit = [*elsewhere, "run", "--detach", "--", "sh", "-c", f"{pool.gate()}; exit 3"]
        theirs = subprocess.check_output(submit, text=True).strip()
        session = connect(ONE)
        ours = session.run("/bin/true")
        assert (theirs, ours, session.wait(ours).end) == (pool_id(1), pool_id(1_000_001), 0)
        error = refusal(session.state, theirs)
        assert error.code == Code.COMMUNICATION and "local@login2" in error.text
        assert refusal(session.wait, theirs, 0).code == Code.TIMEOUT
        Path("open").touch()
        assert session.wait(theirs).end == 3
    finally:
        stop_pools(state)


def test_a_dispatcher_in_a_container_serves_a_client_outside(pool):
    """The kernel gives such a peer's process id as 0."""
    container = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    job = ["run", "--", "sh", "-c", f"touch started; {pool.gate()}"]
    with subprocess.Popen([*container, pool.command, "--contact", "local:slots=2", *job]) as inside:
        try:
            until(Path("started").exists)
            done = pool.drmaa("local:slots=2", "run", "--", "echo", "outside")
        finally:
            Path("open").touch()
    assert (done.returncode, done.stdout, inside.returncode) == (0, "outside\n", 0), done.stderr


def test_a_preloaded_library_may_start_a_thread(pool, workdir, monkeypatch):
    """Profilers and monitoring agents do. Such a thread may be given the signal that a job has ended."""
    library = workdir / "thread.so"
    run("gcc", "-shared", "-fPIC", "-pthread", ROOT / "c-tests/preloaded_thread.c", "-o", library)
    monkeypatch.setenv("LD_PRELOAD", str(library))
    done = pool.drmaa(ONE, "run", "--array", "1-20", "--", "echo", "ran")
    assert (done.returncode, done.stdout.count("ran\n")) == (0, 20), done.stderr


def test_a_dispatcher_whose_folder_is_removed_leaves_with_its_jobs(connect, pool):
    session = connect(ONE)
    session.run("/bin/sh", "-c", "echo $$ >job; exec sleep 600")
    pids = [pool.number("job"), pool.dispatcher()]
    shutil.rmtree(pool.folder)
    until(lambda: not any(map(pool.state_of, pids)))
    assert "pool/local@" in refusal(session.run, "/bin/true").text


def test_the_next_dispatcher_ends_what_both_helpers_left(connect, pool):
    session = connect(ONE)
    job = session.run("/bin/sh", "-c", "echo $PPID >worker; sleep 600 & echo $! >child; wait")
    child, helpers = pool.number("child"), [pool.number("worker"), pool.dispatcher()]
    session.close()
    for how in (signal.SIGSTOP, signal.SIGKILL):
        for pid in helpers:
            os.kill(pid, how)
    assert connect(ONE).wait(job).end == "aborted"
    until(lambda: not pool.state_of(child))


def test_folders_of_past_allocations_are_removed(connect):
    pools, long_ago = Path(os.environ["DRMAA_STATE_DIR"]) / "pool", time.time() - 31 * 86400
    gone = ["local-in-1@a", "pilot-0-here-in-2@b"]
    recent, locked, *_ = kept = ["local-in-3@a", "local-in-4@a", "local@log-in-1"]
    for name in gone + kept:
        (pools / name).mkdir(parents=True)
        for path in (pools / name / "lock", pools / name):
            path.touch()
            os.utime(path, (long_ago, long_ago))
    (pools / recent / "lock").touch()
    with open(pools / locked / "lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        connect(ONE).run("/bin/true")
    assert [name for name in gone + kept if (pools / name).exists()] == kept


def test_a_worker_serves_a_dispatcher_from_before_an_upgrade(pool):
    """The line is version 1's Setup, and that version reads the answers from stdout."""
    worker = [pool.command, "--pool-helper", "worker"]
    answers = subprocess.run(worker, input=b"@drmaa AAEA\n", capture_output=True, check=True)
    assert (answers.stdout[:8], answers.stderr) == (b"@drmaa A", b"")
