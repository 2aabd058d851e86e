"""Errors while a job is followed. Only one that proves that it can't be followed fails its future."""

import contextlib
import os
import subprocess
import sys
import threading
import unittest.mock
from pathlib import Path

import pytest

from harness import until
from harness.backends import pool_id

GATED = ("sh", "-c", "until [ -e go ]; do sleep 0.05; done; exit 3")


@pytest.fixture
def session(libdrmaa):
    (Path.home() / ".slurm_drmaa.conf").write_text("cache_job_state: 0")
    with libdrmaa.Session("kept", contact="local") as session:
        yield session


def database():
    [path] = Path(os.environ["DRMAA_STATE_DIR"]).glob("job-sessions/kept/*.db")
    return path


@contextlib.contextmanager
def locked_store():
    """Another process holds the store's lock until the end of the block."""
    lock = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1], 60); db.execute('BEGIN EXCLUSIVE')"
    words = [sys.executable, "-c", f"{lock}; print(flush=True); sys.stdin.read()", database()]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"\n"
        yield


def test_a_locked_store_fails_no_future_and_holds_up_no_timeout(libdrmaa, session, caplog):
    job, held = session.submit(*GATED), session.submit("true", hold=True)
    with locked_store():
        Path("go").touch()
        # An outcome is told only once it is stored.
        for wait in (job.result, held.wait_started):
            with pytest.raises(libdrmaa.Timeout):
                wait(0.1)
        # The library gives up on a lock after a minute.
        until(lambda: job.done() or "will try again" in caplog.text, 180)
        with pytest.raises(libdrmaa.Timeout, match="not known to have ended: .*lock"):
            job.result(0)
    assert job.result(60).exit_status == 3


@contextlib.contextmanager
def failing(libdrmaa, error):
    """Makes each question about the state of the pool's first job fail, and gives the list of failures."""
    failures, tracker = [], libdrmaa._tracker.Tracker

    def unless_it_is_the_job(real, position):
        def call(*args):
            if args[position].id == pool_id(1):
                failures.append(error)
                raise getattr(libdrmaa, error)("not now")
            return real(*args)

        return call

    with (
        unittest.mock.patch.object(libdrmaa.Job, "state", unless_it_is_the_job(libdrmaa.Job.state, 0)),
        unittest.mock.patch.object(tracker, "_wait", unless_it_is_the_job(tracker._wait, 2)),
    ):
        yield failures


@pytest.mark.parametrize(
    "error",
    ["CommunicationError", "TryLater", "Timeout", "Denied", "OutOfResource", "InternalError", "InvalidArgument"],
)
def test_an_error_that_may_pass_is_sat_out(libdrmaa, session, error):
    with failing(libdrmaa, error) as failures:
        job = session.submit(*GATED)
        until(lambda: job.done() or len(failures) > 3)
        for wait in (job.result, job.wait_started):
            with pytest.raises(libdrmaa.Timeout, match="not known to have"):
                wait(0.1)
        assert session.submit("true").result(60).ok
    job.wait_started(60)
    Path("go").touch()
    assert job.result(60).exit_status == 3


def test_an_end_that_met_an_error_is_looked_at_again(libdrmaa, session):
    with failing(libdrmaa, "TryLater") as failures:
        job, other = session.submit("sh", "-c", "exit 3"), session.submit("true", hold=True)
        until(lambda: job.info().state.is_final and (job.done() or len(failures) > 3))
    assert (job.result(60).exit_status, other.done()) == (3, False)


def test_a_destroyed_session_fails_the_future(libdrmaa, session):
    job = session.submit(*GATED)
    libdrmaa.destroy_session("kept")
    assert isinstance(job.exception(60), libdrmaa.InvalidSession)


def test_a_damaged_store_fails_the_future(libdrmaa, session):
    job = session.submit("true", hold=True)
    inbox = database().with_suffix(".inbox")
    whole = inbox.read_bytes()
    # A reader may be at the start or at the end.
    inbox.write_bytes(b"?" * len(whole) + b"?\n")
    try:
        error = job.exception(60)
    finally:
        inbox.write_bytes(whole)
    assert isinstance(error, libdrmaa.InternalError) and "is damaged" in str(error)


def test_a_job_that_another_process_reaped_fails_the_future(libdrmaa, session):
    with failing(libdrmaa, "TryLater"):
        job = session.submit("true")
        reap = f"import libdrmaa; job = libdrmaa.Session('kept').job({job.id!r}); job.result(); job.reap()"
        subprocess.run([sys.executable, "-c", reap], check=True)
    assert isinstance(job.exception(60), libdrmaa.InvalidArgument)


def test_a_thread_that_can_t_start_fails_the_wait_and_not_the_future(libdrmaa, session):
    with unittest.mock.patch.object(threading.Thread, "start", side_effect=RuntimeError("can't start new thread")):
        job = session.submit("true")
        for wait in (job.result, job.wait_started):
            with pytest.raises(libdrmaa.OutOfResource, match="carry on: can't start new thread"):
                wait(60)
    assert job.result(60).ok
