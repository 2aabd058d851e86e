"""Jobs in a federation. The origin keeps only a REVOKED record of one that its sibling takes."""

import contextlib
import time
from pathlib import Path

import pytest

from harness import until
from harness.drmaa1 import DONE, FAILED, HELD, RELEASE, RUNNING, TERMINATE

pytestmark = pytest.mark.unprivileged

EXITS_ON_REQUEST = 'echo $SLURM_CLUSTER_NAME >"$1"; until [ -e end ]; do sleep 0.2; done; exit $2'


def submit(session, name, options, status=0, **attributes):
    """A job that writes its cluster to the file `name`, and runs until there is a file `end`."""
    return session.run(
        "/bin/sh", "-c", EXITS_ON_REQUEST, "-", name, str(status), native_specification=options, **attributes
    )


def cluster_of(name):
    return until(lambda: Path(name).exists() and Path(name).read_text().strip())


def is_on_record(federation, *jobs):
    return any(set(jobs) & set(each.queue("-a", "-t", "all")) for each in (federation.origin, federation.sibling))


@pytest.fixture(autouse=True)
def cancel_own_jobs(federation, workdir):
    yield
    for line in federation.origin.run("squeue", "-h", "--sibling", "-o", "%i %Z").splitlines():
        if line.endswith(f" {workdir}"):
            # It may have ended meanwhile.
            with contextlib.suppress(AssertionError):
                federation.origin.run("scancel", line.split()[0])


def test_a_job_that_the_sibling_takes_is_followed_to_its_end(federation, connect, contact):
    session = connect(contact, conf="cache_job_state: 0")
    jobs = {submit(session, str(status), "-p away", status): status for status in (0, 7)}
    assert cluster_of("0") == cluster_of("7") == "sibling"
    until(lambda: {session.state(job) for job in jobs} == {RUNNING}, 30)
    # Once the origin has purged a later job, these are past its MinJobAge too.
    later = federation.origin.run("sbatch", "--parsable", "-p", "here", "-o", "/dev/null", "--wrap=true").strip()

    def still_running_after_a_purge():
        is_purged = not is_on_record(federation, later)
        assert {session.state(job) for job in jobs} == {RUNNING}
        time.sleep(0.5)
        return is_purged

    until(still_running_after_a_purge)
    Path("end").touch()
    assert {job: session.wait(job).end for job in jobs} == jobs
    assert [session.state(job) for job in jobs] == [DONE, FAILED]


def test_a_job_that_reaches_the_sibling_late_is_the_same_job(federation, connect, contact):
    session = connect(contact, conf="cache_job_state: 0")
    job = submit(session, "job", "-p away", 7, **HELD)
    # The sibling gets its copy only at the release, and gives it a later submission time.
    time.sleep(2)
    session.control(job, RELEASE)
    assert cluster_of("job") == "sibling"
    until(lambda: session.state(job) == RUNNING, 30)
    Path("end").touch()
    assert session.wait(job).end == 7


def test_terminate_reaches_the_sibling(federation, connect, contact):
    session = connect(contact)
    job = submit(session, "job", "-p away")
    assert cluster_of("job") == "sibling"
    session.control(job, TERMINATE)
    until(lambda: job not in federation.sibling.queue())
    result = session.wait(job)
    assert result.end in ("SIGTERM", "SIGKILL")
    assert result.usage["state"] == "CANCELLED"


def test_a_job_that_runs_at_the_origin(federation, connect, contact):
    session = connect(contact, conf="cache_job_state: 0")
    job, terminated = submit(session, "job", "-p here", 7), submit(session, "terminated", "-p here")
    assert cluster_of("job") == cluster_of("terminated") == "sandbox"
    assert session.state(job) == session.state(terminated) == RUNNING
    session.control(terminated, TERMINATE)
    assert session.wait(terminated).end in ("SIGTERM", "SIGKILL")
    Path("end").touch()
    assert session.wait(job).end == 7


def test_accounting_answers_for_jobs_that_both_have_purged(federation, connect, contact):
    Path("end").touch()
    session = connect(contact, conf="wait_thread: 0")
    cases = {"success": ("-p away", 0), "failure": ("-p away", 7), "origin": ("-p here", 9)}
    jobs = {submit(session, name, options, status): status for name, (options, status) in cases.items()}
    assert [cluster_of(name) for name in cases] == ["sibling", "sibling", "sandbox"]
    until(lambda: time.sleep(0.5) or not is_on_record(federation, *jobs))
    assert {job: session.wait(job).end for job in jobs} == jobs
    # As a portal does after a restart.
    session.close()
    session = connect(contact)
    assert {job: session.wait(job).end for job in jobs} == jobs


def test_an_unanswered_submission_is_found_after_the_sibling_has_taken_its_job(federation, connect, monkeypatch):
    """Behind a wrapper, as over ssh, only its script tells the job from others."""
    Path("sbatch").write_text(
        '#!/bin/sh\necho >>submissions; job=$(/usr/bin/sbatch "$@")\n'
        'until squeue -h --local -a -t all -j "${job%;*}" -o %T | grep -q REVOKED; do sleep 0.2; done; exit 137\n'
    )
    Path("sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:/usr/bin")
    session = connect("slurm:transport=commands")
    job = submit(session, "where", "-p away", 7)
    assert cluster_of("where") == "sibling" and Path("submissions").read_text() == "\n"
    Path("end").touch()
    assert session.wait(job).end == 7
