"""What a site enforces: its submit filter, limits on submitted jobs, and accounting that keeps no jobs."""

import fcntl
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import run, until
from harness.cluster import Cluster
from harness.drmaa1 import HELD, TERMINATE, USER_HOLD, Code, refusal
from harness.users import ORDINARY

FILTER = """
function slurm_job_submit(job)
    slurm.log_info("the filter saw %s.", job.name)
    slurm.log_user("%s", job.comment)
    return slurm.ESLURM_INVALID_ACCOUNT
end
function slurm_job_modify() return slurm.SUCCESS end
"""
MISLEADING = [
    "Name an account",
    "Name an account and try again",
    "Your credential has expired",
    "Socket timed out on send/recv operation",
    "Unable to contact slurm controller (connect failure)",
    "Resource temporarily unavailable",
    "AssocMaxSubmitJobLimit",
]
LIMIT = 5


def test_a_filters_refusal_is_final_whatever_it_says(new_slurm, connect, contact):
    Path("etc").mkdir()
    Path("etc/job_submit.lua").write_text(FILTER)
    cluster = new_slurm("JobSubmitPlugins=lua", files="etc")
    session, seen = connect(contact), {}
    for index, text in enumerate(MISLEADING):
        error = refusal(session.run, "/bin/true", job_name=f"job{index}", native_specification=f"--comment='{text}'")
        seen[text] = error.code, text in error.text, cluster.log().count(f"the filter saw job{index}.")
    assert seen == dict.fromkeys(MISLEADING, (Code.DENIED, True, 1))


@pytest.fixture(params=["association", "qos"])
def limited(request, once, monkeypatch):
    """Options that put the ordinary user's job under a limit of LIMIT submitted jobs, which no other test shares."""
    conf = "AccountingStorageEnforce=associations,limits,qos\nPrivateData=jobs,usage,users,accounts"
    cluster = once("limits", lambda: Cluster(conf, accounting=True))
    monkeypatch.setenv("SLURM_CONF", str(cluster.conf))
    name = f"lab{os.urandom(4).hex()}"
    on_qos = [f"MaxSubmitJobsPerUser={LIMIT}"] * (request.param == "qos")
    on_association = [f"MaxSubmitJobs={LIMIT}"] * (request.param == "association")
    # One worker at a time changes the tree of accounts.
    with open(cluster.conf) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        cluster.run("sacctmgr", "-i", "add", "qos", name, *on_qos)
        cluster.run("sacctmgr", "-i", "add", "account", name)
        cluster.run(
            "sacctmgr", "-i", "add", "user", ORDINARY.pw_name, f"account={name}", f"qos={name}", *on_association
        )
    until(lambda: f"Account={name} UserName={ORDINARY.pw_name}" in cluster.run("scontrol", "show", "assoc_mgr"))
    yield {"native_specification": f"--account={name} --qos={name}"} | HELD
    cluster.run("scancel", f"--account={name}")


@pytest.mark.unprivileged
def test_an_array_that_can_never_fit_is_denied(limited, connect, contact):
    session = connect(contact)
    template = session.template("/bin/true", **limited)
    assert refusal(session.bulk, template, 1, LIMIT + 1).code == Code.DENIED
    # Its size is the number of its tasks, not its highest index.
    assert len(session.bulk(template, 10, 10 * LIMIT, 10)) == LIMIT
    assert refusal(session.bulk, template, 1, LIMIT + 1).code == Code.DENIED


@pytest.mark.unprivileged
def test_jobs_that_would_fit_later_are_to_be_tried_later(limited, connect, contact):
    session = connect(contact, conf="submit_limit_timeout: 1")
    template = session.template("/bin/true", **limited)
    first = session.submit(template)
    assert refusal(session.bulk, template, 10, 10 * LIMIT, 10).code == Code.TRY_LATER
    session.control(first, TERMINATE)
    assert session.wait(first).end == "aborted"
    assert len(session.bulk(template, 10, 10 * LIMIT, 10)) == LIMIT
    assert refusal(session.submit, template).code == Code.TRY_LATER


@pytest.mark.unprivileged
def test_a_spread_array_that_meets_the_limit_is_withdrawn_once(limited, connect):
    session = connect("slurm", conf="job_categories: {both: {a: '-C old', b: '-C new'}}")
    for _ in range(LIMIT - 3):
        session.run("/bin/true", **limited)
    # Each task needs a node, so each placement gets two.
    options = limited | {"native_specification": limited["native_specification"] + " -c 4"}
    template = session.template("/bin/true", job_category="both", **options)
    assert refusal(session.bulk, template, 1, 4).code == Code.TRY_LATER
    account = limited["native_specification"].split()[0]
    assert len(set(run("squeue", "-h", account, "-t", "cancelled", "-o", "%F").split())) == 1


@pytest.mark.unprivileged
def test_a_submission_waits_for_room(limited, connect, contact, capfd, monkeypatch):
    monkeypatch.setenv("DRMAA_LOG_LEVEL", "INFO")
    session = connect(contact, conf="submit_limit_timeout: 300")
    template = session.template("/bin/true", **limited)
    jobs = [session.submit(template) for _ in range(LIMIT)]
    with ThreadPoolExecutor(1) as thread:
        one_more = thread.submit(session.submit, template)
        until(lambda: "will be tried again" in capfd.readouterr().err)
        session.control(jobs[0], TERMINATE)
        assert session.state(one_more.result()) == USER_HOLD


def test_accounting_that_keeps_no_jobs_is_not_asked(once, connect, contact, fake_command, workdir, monkeypatch):
    cluster = once("nojobs", lambda: Cluster("AccountingStorageEnforce=nojobs\nFirstJobId=777000", accounting=True))
    monkeypatch.setenv("SLURM_CONF", str(cluster.conf))
    calls = workdir / "calls"
    calls.touch()
    fake_command("sacct", f'echo "$*" >>{calls}; exec "$REAL" "$@"')
    session = connect(contact)
    jobs = {session.run("/bin/sh", "-c", f"exit {status}"): status for status in (0, 7)}
    assert {job: session.wait(job).end for job in jobs} == jobs
    assert re.findall("|".join(jobs), calls.read_text()) == []
    assert cluster.run("sacct", "-n", "-j", ",".join(jobs)) == ""
