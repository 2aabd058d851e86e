"""Controlling, waiting and reaping, on every backend."""

import threading
from concurrent.futures import ThreadPoolExecutor

from harness import until
from harness.drmaa1 import (
    ALL,
    ANY,
    DONE,
    FAILED,
    HELD,
    HOLD,
    QUEUED,
    RELEASE,
    RESUME,
    RUNNING,
    SUSPEND,
    TERMINATE,
    USER_HOLD,
    USER_SUSPENDED,
    Code,
    Error,
    refusal,
)

LONG = {"v_env": ["DRMAA_DUMMY=run=600"]}


def test_hold_and_release(backend, connect):
    session = connect(backend.contact, conf="cache_job_state: 0")
    job = session.run("/bin/true", start_time="2099/01/01 00:00")
    assert session.state(job) == QUEUED
    for action, code in ((RELEASE, Code.RELEASE_STATE), (SUSPEND, Code.SUSPEND_STATE), (RESUME, Code.RESUME_STATE)):
        assert refusal(session.control, job, action).code == code
    session.control(job, HOLD)
    assert session.state(job) == USER_HOLD
    session.control(job, RELEASE)
    assert session.state(job) == QUEUED
    session.control(job, TERMINATE)


def test_a_native_begin_time_keeps_a_job_waiting(backend, connect):
    session = connect(backend.contact, conf="cache_job_state: 0")
    later, now = (session.run("/bin/true", native_specification=f"--begin={when}") for when in ("now+1hour", "now"))
    assert (session.wait(now).end, session.state(later)) == (0, QUEUED)
    session.control(later, TERMINATE)


def test_a_long_cache_still_shows_the_callers_own_actions(backend, connect):
    session = connect(backend.contact, conf="cache_job_state: 3600")
    job = session.run("/bin/true", start_time="2099/01/01 00:00", **HELD)
    for action, state in ((RELEASE, QUEUED), (HOLD, USER_HOLD), (TERMINATE, FAILED)):
        session.control(job, action)
        assert session.state(job) == state


def test_suspend_and_resume(backend, connect):
    session = connect(backend.contact, conf="cache_job_state: 0")
    job = session.run("/bin/sleep", "600", **LONG)
    until(lambda: session.state(job) == RUNNING)
    assert refusal(session.control, job, HOLD).code == Code.HOLD_STATE
    try:
        session.control(job, SUSPEND)
    except Error as error:
        # Before 26.05, Slurm lets only operators suspend.
        assert (error.code, backend.unprivileged, backend.contact[:5]) == (Code.AUTH, True, "slurm")
    else:
        assert session.state(job) == USER_SUSPENDED
        session.control(job, RESUME)
    assert session.state(job) == RUNNING
    session.control(job, TERMINATE)


def test_tasks_are_controlled_one_by_one(backend, connect):
    session = connect(backend.contact, conf="cache_job_state: 0")
    jobs = session.bulk(session.template("/bin/true", **HELD), 1, 6)
    session.control(jobs[2], RELEASE)
    assert session.wait(jobs.pop(2)).end == 0
    session.control(jobs[0], TERMINATE)
    assert session.wait(jobs.pop(0)).end == "aborted"
    assert [session.state(job) for job in jobs] == [USER_HOLD] * 4
    session.control(ALL, TERMINATE)
    assert [session.wait(job).end for job in jobs] == ["aborted"] * 4


def test_some_waiting_tasks_are_held_and_others_not(backend, connect):
    session = connect(backend.contact, conf="cache_job_state: 0")
    for attributes, action, others, one in (({}, HOLD, QUEUED, USER_HOLD), (HELD, RELEASE, USER_HOLD, QUEUED)):
        jobs = session.bulk(session.template("/bin/true", start_time="2099/01/01 00:00", **attributes), 1, 4)
        session.control(jobs[1], action)
        assert [session.state(job) for job in jobs] == [others, one, others, others]
    session.control(ALL, TERMINATE)


def test_all_means_every_job_whose_state_allows_it(backend, connect):
    session = connect(backend.contact)
    session.control(ALL, TERMINATE)
    session.synchronize([ALL], 0)
    jobs = [session.run("/bin/true"), session.run("/bin/true", **HELD)]
    jobs += session.bulk(session.template("/bin/true", **HELD), 1, 3)
    session.control(ALL, RELEASE)
    session.synchronize([ALL])
    assert {session.state(job) for job in jobs} == {DONE}
    session.synchronize([ALL], dispose=True)
    assert refusal(session.wait, ANY).code == Code.INVALID_JOB


def test_each_job_is_reaped_once_among_threads(backend, connect):
    session = connect(backend.contact)
    with ThreadPoolExecutor(4) as threads:
        jobs = list(threads.map(lambda _: session.run("/bin/true"), range(8)))
        assert sorted(threads.map(lambda _: session.wait(ANY).job, jobs)) == sorted(jobs)
    assert refusal(session.wait, ANY).code == refusal(session.wait, jobs[0]).code == Code.INVALID_JOB
    assert session.state(jobs[0]) == DONE


def test_a_timeout_reaps_nothing(backend, connect):
    session = connect(backend.contact)
    job = session.run("/bin/true", **HELD)
    assert refusal(session.wait, job, 0).code == refusal(session.wait, ANY, 0).code == Code.TIMEOUT
    assert refusal(session.synchronize, [ALL], 1, dispose=True).code == Code.TIMEOUT
    session.control(job, RELEASE)
    assert session.wait(job).end == 0


def test_unknown_and_malformed_ids(backend, connect):
    session = connect(backend.contact)
    for job in ("nonsense", "", "--me", "1,2", "1_[1-2]", ANY):
        assert refusal(session.state, job).code == refusal(session.control, job, TERMINATE).code == Code.INVALID_JOB
    for job in ("9999999", "9999998_3", "0", "99999999999"):
        assert refusal(session.wait, job).code == Code.INVALID_JOB
        session.synchronize([job])
        assert session.state(job) == FAILED
        assert refusal(session.control, job, TERMINATE).code == Code.INVALID_JOB


def test_exit_wakes_waiters(backend, connect):
    session, ready = connect(backend.contact), threading.Barrier(4)
    job = session.run("/bin/true", **HELD)

    def wait(call, target):
        ready.wait()
        return refusal(call, target, -1).code

    with ThreadPoolExecutor(3) as threads:
        codes = threads.map(wait, (session.wait, session.wait, session.synchronize), (job, ANY, [ALL]))
        ready.wait()
        refusal(session.wait, job, 1)
        session.close()
        assert list(codes) == [Code.NO_SESSION] * 3


def test_waits_work_without_the_wait_thread(backend, connect):
    session = connect(backend.contact, conf="wait_thread: 0")
    jobs = [
        session.run("/bin/sh", "-c", f"exit {code}", v_env=[f"DRMAA_DUMMY=exit={code},run=0.2"]) for code in range(3)
    ]
    with ThreadPoolExecutor(3) as threads:
        assert [result.end for result in threads.map(session.wait, jobs)] == [0, 1, 2]
