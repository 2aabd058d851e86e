"""What following jobs costs the controller."""

import re
import time
from pathlib import Path

import pytest

from harness import run
from harness.drmaa1 import ALL, FAILED, HELD, HOLD, TERMINATE, USER_HOLD, Code, refusal
from harness.users import in_child

LATER = {"native_specification": "--begin=now+1hour"}


def count(cluster, request):
    return sum(map(int, re.findall(rf"\b{request} +\( *\d+\) count:(\d+)", cluster.run("sdiag"))))


def sbatch(cluster, *options):
    return cluster.run("sbatch", "--parsable", "-D/", "-o/dev/null", *options, "--wrap=true").strip()


def test_everybodys_jobs_are_never_loaded(new_slurm, connect, contact, built):
    """Root is the hard case: `squeue` can't ask for root's jobs alone."""
    cluster = new_slurm()
    others = [sbatch(cluster, "-H", f"--uid={uid}") for uid in (1, 1, 2, 3, 65534, 65534)]
    session = connect(contact, conf="cache_job_state: 0")
    own = [session.run("/bin/true", **LATER) for _ in range(3)]
    session.control(ALL, HOLD)
    assert {session.state(job) for job in own} == {USER_HOLD}
    assert len({session.state(job) for job in others}) == 1
    assert refusal(session.synchronize, own + others, 1).code == Code.TIMEOUT
    assert len(run(built / "drmaa", "--contact", contact, "status", *own, *others).splitlines()) > 9
    session.control(ALL, TERMINATE)
    assert count(cluster, "REQUEST_JOB_INFO") == 0


def test_a_pilots_survey_loads_no_jobs(new_slurm, connect):
    cluster = new_slurm()
    session = connect("pilot")
    assert session.wait(session.run("/bin/true")).end == 0
    assert count(cluster, "REQUEST_JOB_INFO") == 0


def test_a_few_jobs_among_many_of_the_users_own_are_looked_up(new_slurm, connect, contact, built):
    cluster = new_slurm()

    def follow():
        session = connect(contact)
        for _ in range(150):
            session.run("/bin/true", **HELD)
        session.close()
        before, session = count(cluster, "REQUEST_JOB_USER_INFO"), connect(contact)
        assert {session.wait(job).end for job in [session.run("/bin/true") for _ in range(2)]} == {0}
        run(built / "drmaa", "--contact", contact, "run", "--", "true")
        run(built / "drmaa", "--contact", contact, "status", "1")
        assert count(cluster, "REQUEST_JOB_USER_INFO") == before

    Path.home().joinpath(".slurm_drmaa.conf").write_text("wait_thread: 0")
    in_child(follow, unprivileged=True)


@pytest.mark.unprivileged
def test_requests_do_not_grow_with_the_jobs(slurm, connect, contact):
    # A wait thread's last poll could outlast its session, and be counted below.
    session = connect(contact, conf="wait_thread: 0")
    jobs = [session.run("/bin/true", **HELD) for _ in range(100)]
    jobs += session.bulk(session.template("/bin/true", **HELD), 1, 2000)
    session.close()
    # As a portal does after a restart. The first look-ups show that a listing is worth it.
    session, before = connect(contact, conf="cache_job_state: 600, wait_thread: 0"), slurm.requests()
    assert {session.state(job) for job in jobs} == {USER_HOLD}
    assert slurm.requests() - before <= 26
    slurm.run("scancel", "--me")
    before = slurm.requests()
    assert {session.wait(job).end for job in jobs} == {"aborted"}
    assert slurm.requests() - before <= 4


def test_jobs_of_many_owners_are_all_seen_before_they_are_purged(new_slurm, connect):
    cluster = new_slurm("MinJobAge=10\nMaxArraySize=100000\nMaxJobCount=200000")
    sbatch(cluster, "-H", "--array=1-90000")
    jobs = [sbatch(cluster, "-H", f"--uid={uid}") for uid in range(1, 11) for _ in range(8)]
    session = connect()
    assert refusal(session.synchronize, jobs, 1).code == Code.TIMEOUT
    cluster.run("scancel", *jobs)
    assert {session.wait(job).usage["outcome"] for job in jobs} == {"cancelled"}


def test_polls_of_another_cluster_keep_to_the_rate_limit(new_slurm, connect):
    cluster = new_slurm(accounting=True)
    session = connect()
    jobs = [session.run("/bin/sleep", "600", native_specification="-M sandbox") for _ in range(6)]
    before, start = cluster.requests(), time.monotonic()
    assert refusal(session.synchronize, jobs, 8).code == Code.TIMEOUT
    # The first poll's price is known only by the next.
    assert cluster.requests() - before <= 23 + 2 * 12 + 2 * (time.monotonic() - start)


@pytest.mark.unprivileged
def test_holding_many_arrays_takes_no_lookup_for_each(slurm, connect, contact):
    session = connect(contact, conf="wait_thread: 0")
    for _ in range(30):
        session.bulk(session.template("/bin/true", **LATER), 1, 2)
    before = count(slurm, "REQUEST_JOB_INFO_SINGLE")
    session.control(ALL, HOLD)
    assert count(slurm, "REQUEST_JOB_INFO_SINGLE") == before


@pytest.mark.native
def test_an_id_that_slurm_has_forgotten_takes_one_request(slurm, connect):
    session, before = connect(conf="cache_job_state: 600"), slurm.requests()
    assert {session.state(str(job)) for job in 2 * [*range(900_000, 900_100)]} == {FAILED}
    assert slurm.requests() - before <= 102
