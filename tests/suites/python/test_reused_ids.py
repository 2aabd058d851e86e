"""Slurm gives a number again when it reaches MaxJobId, and after it has lost its state."""

import os
import sys
import unittest.mock
from pathlib import Path

import pytest

from harness import run


@pytest.fixture
def cluster(new_slurm):
    return new_slurm()


@pytest.fixture
def session(libdrmaa, cluster):
    with libdrmaa.Session("kept", contact="slurm") as session:
        yield session


def lose_state(cluster):
    """The next job gets the number 1."""
    with cluster.controller_down():
        for file in (cluster.folder / "state").glob("job_state*"):
            file.unlink()


def reap_elsewhere():
    run(sys.executable, "-c", "import libdrmaa\nfor job in libdrmaa.Session('kept').jobs(): job.result(); job.reap()")


def query(statement):
    [file] = Path(os.environ["DRMAA_STATE_DIR"]).glob("job-sessions/kept/*.db")
    script = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1], 60).execute(sys.argv[2]).fetchone())"
    return int(run(sys.executable, "-c", script, file, statement))


@pytest.mark.parametrize("where", ["here", "elsewhere"])
def test_a_reaped_job_s_id_gives_a_new_object(libdrmaa, cluster, session, where):
    old = session.submit("sh", "-c", "exit 3")
    old.result(60)
    old.reap() if where == "here" else reap_elsewhere()
    lose_state(cluster)
    new = session.submit("sh", "-c", "exit 4", hold=True)
    assert (new.id, new.done(), session.jobs()) == (old.id, False, [new])
    for call in (old.release, old.terminate, old.reap):
        with pytest.raises(libdrmaa.InvalidArgument, match="reaped"):
            call()
    assert not old.cancel()
    new.release()
    assert (new.result(60).exit_status, old.result().exit_status) == (4, 3)


def test_an_array_s_id_gives_new_objects(libdrmaa, cluster, session):
    old = session.submit_array(2, "sh", "-c", "exit 3")
    old.results(60)
    reap_elsewhere()
    lose_state(cluster)
    new = session.submit_array(2, "sh", "-c", "exit 4", hold=True)
    assert (new.id, [task.done() for task in new]) == (old.id, [False, False])
    with pytest.raises(libdrmaa.InvalidState, match="reaped"):
        old.terminate()
    new.release()
    assert [info.exit_status for info in new.results(60) + old.results()] == [4, 4, 3, 3]


def test_an_unfinished_future_does_not_take_its_successor_s_result(libdrmaa, cluster, session):
    with unittest.mock.patch.object(libdrmaa._tracker.Tracker, "ensure_threads"):
        old = session.submit("true")
        reap_elsewhere()
        lose_state(cluster)
        new = session.submit("sh", "-c", "exit 4")
    assert (new.id, new.result(60).exit_status) == (old.id, 4)
    assert isinstance(old.exception(60), libdrmaa.InvalidArgument)


def test_a_job_that_is_listed_during_its_submission_has_one_object(libdrmaa):
    listed, real = [], libdrmaa._tracker.Tracker.follow

    def follow(tracker, ids, *rest):
        listed.extend(real(tracker, ids))
        return real(tracker, ids, *rest)

    with libdrmaa.Session(contact="local") as session:
        with unittest.mock.patch.object(libdrmaa._tracker.Tracker, "follow", follow):
            job = session.submit("true")
        assert listed == [job] and job.result(60).ok


def test_monitoring_tells_namesakes_apart(libdrmaa, cluster, session):
    for job in [session.submit("true", name="old") for _ in range(2)]:
        job.result(60)
    assert (query("PRAGMA user_version"), query("SELECT count(*) FROM identities")) == (1, 2)
    lose_state(cluster)
    cluster.run("sbatch", "-H", "-D/", "-o/dev/null", "-Jother", "--uid=65534", "--wrap=true")
    assert session.submit("true", name="new", hold=True).id == "2@2"
    assert query("PRAGMA user_version") == 2
    shown = [(info.id, info.name, info.state.is_final) for info in session.all_jobs()]
    assert shown == [("1", "other", False), ("2@2", "new", False)]
