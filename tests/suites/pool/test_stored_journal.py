"""Journals of format version 1, as an earlier build wrote them. harness/record_journal.py lists their jobs."""

import json
import os
import socket
import time
from pathlib import Path

import pytest

from harness import DATA
from harness.backends import pool_id

FIXTURE = DATA / "stored/pool-journal-version-1"
# They are read here, since an ordinary user may have no access to the checkout.
JOURNALS = {name: (FIXTURE / name).read_bytes() for name in ("closed", "interrupted")}
RECORDED = {job["id"]: job for job in json.loads((FIXTURE / "status.json").read_text())}
DAY = 86_400


@pytest.fixture
def days_later(step):
    """Sets the pool's clock to some days after the recording. Outcomes are kept for only 30."""
    return lambda days: step(f"{RECORDED['1']['submitted'] + days * DAY - int(time.time()):+d}")


@pytest.fixture
def restore(days_later):
    """Makes one of the journals that of this machine's pool, a day after it was written."""

    def restore_journal(name):
        state = Path(os.environ["DRMAA_STATE_DIR"])
        folder, numbers = state / f"pool/local@{socket.gethostname()}", state / "pool/numbers"
        for each in (state, state / "pool", folder, numbers):
            each.mkdir(mode=0o700)
        (numbers / "0").symlink_to(folder.name)
        (folder / "journal").write_bytes(JOURNALS[name])
        days_later(1)

    return restore_journal


def statuses(pool, *jobs):
    return {job["id"]: job for job in pool.status("local", *jobs)["jobs"]}


def assert_as_recorded(pool, jobs):
    """The owner is whoever has the pool now, and the wording of a reason may change."""
    fields = RECORDED["1"].keys() - {"owner", "reason"}
    found = statuses(pool, *jobs)
    for job in jobs:
        assert {field: found[job][field] for field in fields} == {field: RECORDED[job][field] for field in fields}
    assert not (pool.folder / "journal.damaged").exists()


def outcomes(pool, *jobs):
    """Waits for the jobs, and gives each one's exit status, or else the cause of its end."""
    pool.drmaa("local", "wait", "--timeout", "180", *jobs)
    found = statuses(pool, *jobs)
    return {job: row["exit_status"] if row["cause"] == "finished" else row["cause"] for job, row in found.items()}


def release(pool, *jobs):
    done = pool.drmaa("local", "release", *jobs)
    assert done.returncode == 0, done.stderr


def test_every_job_is_read_back(pool, restore):
    restore("closed")
    assert_as_recorded(pool, RECORDED)
    expected = {
        **{"1": 0, "2": 3, "3": None, "4": "timed_out", "5": "launch_failure", "6": "cancelled"},
        **{"7_1": 0, "7_2": 1, "7_3": 2, "8": "cancelled", "9": "lost"},
    }
    assert outcomes(pool, *expected) == expected
    assert "/nonexistent" in pool.reason("local", "5")
    assert pool.drmaa("local", "run", "--detach", "true").stdout == f"{pool_id(1)}\n"
    assert outcomes(pool, *expected) == expected


@pytest.mark.parametrize("user", ["same user", pytest.param("another user", marks=pytest.mark.unprivileged)])
def test_the_waiting_jobs_run_as_they_were_submitted(pool, restore, user):
    """Jobs 10 and 11 exit with 1 unless they find their environment, limits and resources."""
    restore("closed")
    assert outcomes(pool, "10") == {"10": 5}
    release(pool, "11", "14_1", "14_3", "14_5", "19")
    expected = {
        **{"11": 4, "12": 0, "13": "cancelled", "14_1": 1, "14_3": 0, "14_5": 2, "14_7": "cancelled"},
        **{"15_1": "cancelled", "15_3": 0, "19_1": 11, "19_2": 12},
    }
    assert outcomes(pool, *expected) == expected


def test_a_start_time_and_a_deadline_still_hold(pool, restore, days_later):
    restore("closed")
    days_later(9)
    assert_as_recorded(pool, ["17", "18"])
    days_later(11)
    assert outcomes(pool, "17", "18") == {"17": 0, "18": "timed_out"}


def test_a_time_limit_still_holds(pool, restore):
    """It takes a minute, which is the shortest limit."""
    restore("closed")
    release(pool, "16")
    assert outcomes(pool, "16") == {"16": "timed_out"}


def test_after_a_crash_the_outcomes_are_kept_and_the_other_jobs_are_lost(pool, restore):
    restore("interrupted")
    ended = [job for job, row in RECORDED.items() if row["cause"] not in (None, "lost")]
    unfinished = ["10", *RECORDED.keys() - ended]
    assert_as_recorded(pool, ended)
    assert outcomes(pool, *unfinished) == dict.fromkeys(unfinished, "lost")
