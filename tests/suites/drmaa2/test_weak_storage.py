"""Stored sessions on a disk that stalls, and on a shared one whose locks hold on one host only."""

import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from harness import DATA, run, until
from harness.backends import pool_id

FIXTURE = DATA / "stored/drmaa2-version-1"
UNCACHED, CACHED = "attr_timeout=0,entry_timeout=0", "attr_timeout=600,entry_timeout=600"


class Host(NamedTuple):
    """`store` is the command that runs store.c there, and `server` the process that serves its files."""

    store: list
    server: int

    def run(self, *steps):
        return run(*self.store, *steps).splitlines()

    def start(self, step):
        return subprocess.Popen([*self.store, step], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@pytest.fixture
def new_host(store, program, state):
    """Gives the sessions' folder a bindfs mount in a namespace of its own, with its own locks and caches."""
    folder = state / "job-sessions"
    with contextlib.ExitStack() as stack:

        def mount(options=UNCACHED):
            server = subprocess.Popen(["unshare", "--mount", "bindfs", "-f", "-o", options, folder, folder])
            stack.enter_context(server)
            stack.callback(server.kill)
            until(lambda: server.poll() is not None or str(folder) in Path(f"/proc/{server.pid}/mounts").read_text())
            assert server.poll() is None, "bindfs could not mount the folder"
            return Host(["nsenter", "--mount", f"--target={server.pid}", "--wd", program("store")], server.pid)

        yield mount


@pytest.fixture
def stalled(state, monkeypatch):
    """Chooses the file that store.c replaces with a FIFO. SQLite opens the journal within a transaction."""

    def choose(suffix, catalog="job-sessions"):
        monkeypatch.setenv("STALLED_FILE", str(database(state, catalog).with_suffix(suffix)))

    return choose


def database(state, catalog="job-sessions"):
    return next(state.glob(f"{catalog}/kept/*.db"))


@pytest.mark.parametrize("suffix", [".inbox", ".db-journal"])
def test_the_host_forks_while_a_session_stalls(store, stalled, suffix, monkeypatch):
    monkeypatch.setenv("DRMAA_CONTACT", "local")
    store("create")
    stalled(suffix)
    store("fork_in_a_stall")


def test_the_host_forks_while_a_reservation_session_stalls(store, state, stalled, slurm):
    shutil.copytree(FIXTURE, state)
    database(state, "reservation-sessions").with_suffix(".db-journal").touch()
    stalled(".db-journal", "reservation-sessions")
    store("fork_in_a_reservation_stall")


def test_a_child_inherits_no_file_lock(store, stalled):
    store("create")
    stalled(".db-journal")
    assert store("leave_a_child_in_a_stall")[0].startswith("submitted ")
    assert store("list")[-1].endswith(",from the child")


def test_a_child_inherits_no_locked_mutex(store):
    store("create", "fork_beside_busy_sessions")


@pytest.mark.parametrize("step", ["wait_in_a_stall", "wait_for_a_closed_session_in_a_stall"])
@pytest.mark.parametrize("what", [".inbox", ".db-journal", "file system"])
def test_waits_time_out_while_the_disk_stalls(store, stalled, new_host, step, what, monkeypatch):
    store("create")
    if what == "file system":
        host = new_host()
        monkeypatch.setenv("FILE_SERVER", str(host.server))
        # A process can't end while its file server is stopped.
        with host.start(step) as client:
            try:
                assert client.wait(timeout=150) == 0
            finally:
                os.kill(host.server, signal.SIGCONT)
    else:
        stalled(what)
        store(step)


@pytest.mark.parametrize("options", [UNCACHED, CACHED])
def test_hosts_with_local_locks_lose_no_job(store, program, state, new_host, options, monkeypatch):
    """The third is the file server itself, whose own locks are sound."""
    monkeypatch.setenv("DRMAA_CONTACT", "local")
    store("create", "abandon")
    before = {line.split(",")[0] for line in store("list")}
    hosts = [new_host(options), new_host(options), Host([program("store")], 0)]
    clients = [host.start("take_turns") for host in hosts]
    accepted = {job for client in clients for job in client.communicate()[0].split()}
    assert [client.returncode for client in clients] == [0, 0, 0] and len(accepted) == 3 * 52
    for host in hosts:
        assert {line.split(",")[0] for line in host.run("list")} == before | accepted
    with contextlib.closing(sqlite3.connect(database(state))) as sql:
        assert sql.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_an_open_session_sees_past_its_hosts_caches(store, new_host, monkeypatch):
    monkeypatch.setenv("DRMAA_CONTACT", "local")
    store("create")
    one, two = new_host(CACHED), new_host(CACHED)
    with one.start("count_on_request") as watcher:
        for step, count in [("list", 0), ("join_in", 30), ("submit_many", 530), ("join_in", 560)]:
            two.run(step)
            print(file=watcher.stdin, flush=True)
            assert int(watcher.stdout.readline()) == count


def kill_with_the_lock(host, link):
    """Kills a process in the middle of a transaction, and gives its id."""
    with host.start("churn") as client:

        def is_caught():
            client.send_signal(signal.SIGSTOP)
            os.waitpid(client.pid, os.WUNTRACED)
            return link.is_symlink() or client.send_signal(signal.SIGCONT)

        try:
            client.stdout.readline()
            until(is_caught)
        finally:
            client.kill()
    return client.pid


def test_only_its_own_host_clears_a_dead_process_s_local_lock(store, state, new_host):
    store("create")
    one, two, link = new_host(), new_host(), database(state).with_suffix(".lock")
    holder = kill_with_the_lock(one, link)
    os.utime(link, (0, 0), follow_symlinks=False)
    (refusal,) = two.run("join_in")
    assert refusal.startswith(f"error 3: process {holder}@") and refusal.endswith(f"remove {link}")
    listed = one.run("list")
    assert listed and not listed[0].startswith("error") and len(two.run("list")) == len(listed)


def test_a_normal_exit_leaves_no_lock(store, state, monkeypatch):
    monkeypatch.setenv("DRMAA_CONTACT", "local")
    store("create")
    link = database(state).with_suffix(".lock")
    monkeypatch.setenv("LOCK_LINK", str(link))
    for _ in range(5):
        store("leave_in_a_transaction")
        assert not link.is_symlink()


def test_the_host_s_exit_handler_can_use_a_session(store, monkeypatch):
    monkeypatch.setenv("DRMAA_CONTACT", "local")
    store("create")
    assert store("work_at_exit") == [f"submitted {pool_id(1)}"] and len(store("list")) == 2


def test_any_host_clears_a_dead_process_s_global_lock(store, state):
    shutil.copytree(FIXTURE, state)
    link = database(state).with_suffix(".lock")
    link.symlink_to("global 1@elsewhere")
    assert len(store("list")) == 4 and not link.is_symlink()


def test_a_session_on_a_read_only_disk_can_be_read(store, program, state):
    store("create", "abandon")
    before = store("list")
    script = 'mount --bind -o ro "$DRMAA_STATE_DIR" "$DRMAA_STATE_DIR" && "$0" list'
    assert run("unshare", "--mount", "sh", "-c", script, program("store")).splitlines() == before
