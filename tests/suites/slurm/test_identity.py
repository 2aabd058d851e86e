"""Slurm gives a number again when it reaches MaxJobId, and after it has lost its state."""

import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, run, until
from harness.drmaa1 import FAILED, HELD, HOLD, QUEUED, RELEASE, RUNNING, TERMINATE, USER_HOLD, Code, refusal

UNWATCHED = "wait_thread: 0, cache_job_state: 0"
LATER = {"native_specification": "--begin=now+1hour"}


def lose_state(cluster):
    """The next job gets the number 1."""
    with cluster.controller_down():
        for file in (cluster.folder / "state").glob("job_state*"):
            file.unlink()


def sbatch(cluster, *options):
    return cluster.run("sbatch", "--parsable", "-D/", "-o/dev/null", *options).strip()


def recorded(cluster, count):
    """Waits until accounting has the ends of that many runs."""
    until(
        lambda: (
            sum(map(str.isdigit, cluster.run("env", "SLURM_TIME_FORMAT=%s", "sacct", "-anXD", "-oEnd").split()))
            >= count
        )
    )


def next_second(cluster):
    """Accounting takes two jobs with one number and one time of submission for the same."""
    cluster.run("sleep", "1")


@pytest.mark.parametrize("accounting", [False, True])
def test_a_namesakes_success_is_not_ours(new_slurm, connect, contact, accounting):
    cluster = new_slurm(accounting=accounting)
    session = connect(contact, conf=UNWATCHED)
    seen = session.run("/bin/false", job_name="fit", **LATER)
    assert session.state(seen) == QUEUED
    unseen, other_owners = (session.run("/bin/false", job_name="fit", **LATER) for _ in range(2))
    next_second(cluster)
    lose_state(cluster)
    namesakes = [sbatch(cluster, "-Jfit", *owner, "--wrap=true") for owner in ([], [], ["--uid=65534"])]
    assert namesakes == [seen, unseen, other_owners]
    until(lambda: not cluster.queue())
    # A controller that starts afresh has accounting close the jobs that it has lost.
    assert {session.wait(job).usage["outcome"] for job in namesakes} <= {"lost", "cancelled"}


def test_no_control_call_hits_a_namesake(new_slurm, connect, contact):
    cluster = new_slurm()
    session = connect(contact, conf="wait_thread: 0, cache_job_state: 600")
    jobs = [session.run("/bin/true", **LATER), session.run("/bin/true", **LATER), session.run("/bin/true", **HELD)]
    tasks = session.bulk(session.template("/bin/true", **HELD), 1, 2)
    lose_state(cluster)
    for options in (["--begin=now+1hour"], ["--begin=now+1hour"], ["-H"], ["-H", "--array=1-2"]):
        sbatch(cluster, *options, "--wrap=true")
    before = cluster.run("squeue", "-rho%i %T %r")
    session.control(jobs[0], TERMINATE)
    session.control(tasks[0], TERMINATE)
    assert refusal(session.control, jobs[1], HOLD).code == Code.HOLD_STATE
    assert refusal(session.control, jobs[2], RELEASE).code == Code.RELEASE_STATE
    assert cluster.run("squeue", "-rho%i %T %r") == before
    assert {session.wait(job).end for job in jobs + tasks} == {"aborted"}


def test_two_of_our_own_jobs_with_one_number_keep_their_outcomes(new_slurm, connect, contact):
    cluster = new_slurm("JobAcctGatherFrequency=task=1", accounting=True)
    session = connect(contact, conf=UNWATCHED)
    busy = "import time\nwhile time.process_time() < 1: pass\nexit(3)"
    first = session.run(sys.executable, "-c", busy)
    recorded(cluster, 1)
    lose_state(cluster)
    second = session.run("/bin/sh", "-c", "exit 4", **HELD)
    assert (first, second) == ("1", "1@2")
    session.control(second, RELEASE)
    results = [session.wait(second), session.wait(first)]
    assert [result.end for result in results] == [4, 3]
    assert float(results[0].usage["cpu"] or 0) < 0.9 < float(results[1].usage["cpu"])


def test_a_task_that_never_ran_does_not_take_an_older_ones_outcome(new_slurm, connect, contact):
    cluster = new_slurm("MinJobAge=2\nFirstJobId=1\nMaxJobId=8", accounting=True)
    assert sbatch(cluster, "--array=1-3", "--wrap=true") == "1"
    recorded(cluster, 3)
    until(lambda: not cluster.queue("-t", "all"), 100)
    # Slurm skips a number whose folder still exists, and 24.11 sometimes leaves a purged array's behind.
    for folder in list((cluster.folder / "state").glob("hash.*/job.*")):
        shutil.rmtree(folder, ignore_errors=True)
    while (job := sbatch(cluster, "-H", "--wrap=true")) != "7":
        cluster.run("scancel", job)
    session = connect(contact)
    tasks = session.bulk(session.template("/bin/false", **HELD), 1, 3)
    cluster.run("scancel", tasks[1])
    assert (tasks[1], session.wait(tasks[1]).end) == ("1_2", "aborted")
    session.close()
    assert connect(contact).state("1_2") == FAILED


def test_the_command_does_not_exit_with_a_namesakes_status(new_slurm, built):
    cluster = new_slurm()
    with subprocess.Popen([built / "drmaa", "run", "--native", "--begin=now+1hour", "--", "false"]) as command:
        until(cluster.queue)
        until(lambda: "REQUEST_JOB_INFO_SINGLE" in cluster.run("sdiag"))
        command.send_signal(signal.SIGSTOP)
        lose_state(cluster)
        assert sbatch(cluster, "-Jfalse", "-W", "--wrap=true") == "1"
        command.send_signal(signal.SIGCONT)
        assert command.wait(60) not in (0, 1)


def test_a_requeued_job_from_elsewhere_stays_the_same_job(new_slurm, connect, contact):
    cluster = new_slurm(accounting=True)
    job, session = sbatch(cluster, "--requeue", "--wrap=sleep 600"), connect(contact, conf="cache_job_state: 0")
    until(lambda: session.state(job) == RUNNING)
    submitted = cluster.record(job)["SubmitTime"]
    cluster.run("scontrol", "requeue", job)
    until(lambda: cluster.record(job)["SubmitTime"] != submitted)
    assert until(lambda: (state := session.state(job)) != RUNNING and state) == QUEUED
    session.control(job, TERMINATE)
    assert session.wait(job).usage["outcome"].startswith("cancelled")


def test_a_wrapper_may_submit_from_another_session_or_as_another_user(slurm, connect, fake_command):
    session = connect("slurm:transport=commands", conf=UNWATCHED)
    for script in ('exec "$REAL" "$@"', 'setsid --fork --wait "$REAL" "$@"', 'exec "$REAL" --uid=65534 "$@"'):
        fake_command("sbatch", script)
        assert session.wait(session.run("/bin/sh", "-c", "exit 5")).end == 5


def test_a_requeued_job_that_a_wrapper_gave_to_another_user_stays_ours(slurm, connect, fake_command):
    session = connect("slurm:transport=commands", conf=UNWATCHED)
    fake_command("sbatch", 'exec "$REAL" --uid=65534 "$@"')
    # An ordinary caller can't read that user's scripts.
    fake_command("scontrol", 'case $* in write*) exec setpriv --reuid=1 "$REAL" "$@"; esac; exec "$REAL" "$@"')
    job = session.run("/bin/sleep", "600", native_specification="--requeue")
    until(lambda: session.state(job) == RUNNING)
    submitted = slurm.record(job)["SubmitTime"]
    slurm.run("scontrol", "requeue", job)
    until(lambda: slurm.record(job)["SubmitTime"] != submitted)
    assert session.state(job) == QUEUED


@pytest.fixture
def python(built, contact):
    """Runs a line of Python in a new process, with the stored session as `session`, and gives what it prints."""
    env = {"DRMAA_LIBRARY_PATH": str(built / "libdrmaa.so"), "PYTHONPATH": str(ROOT / "python")}
    start = f"import libdrmaa\nwith libdrmaa.Session('kept', contact={contact!r}) as session: "
    return lambda line: run(sys.executable, "-c", start + line, env=os.environ | env).strip()


OUTCOMES = "print({job.id: job.result().exit_status for job in session.jobs()})"


def test_a_stored_session_knows_its_jobs_from_their_namesakes(new_slurm, python):
    cluster = new_slurm(accounting=True)
    python("session.submit('sh', '-c', 'exit 3').result(); session.submit('sh', '-c', 'exit 4', hold=True)")
    python("session.submit('false', hold=True)")
    cluster.run("scontrol", "release", "2")
    recorded(cluster, 2)
    next_second(cluster)
    lose_state(cluster)
    assert python("print(session.submit('sh', '-c', 'exit 5').id)") == "1@2"
    assert [sbatch(cluster, f"-J{name}", "--wrap=true") for name in ("sh", "false")] == ["2", "3"]
    until(lambda: not cluster.queue())
    assert python(OUTCOMES) == str({"1": 3, "1@2": 5, "2": 4, "3": None})


def test_a_session_that_was_stored_without_identities_still_follows_its_jobs(slurm, python, connect, contact):
    tasks = python("print(*(task.id for task in session.submit_array(range(1, 3), 'sh', '-c', 'exit 6', hold=True)))")
    [file] = Path(os.environ["DRMAA_STATE_DIR"]).glob("job-sessions/kept/*.db")
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.executescript("DROP TABLE identities")
    assert {connect(contact).state(tasks.split()[0])} == {USER_HOLD}
    slurm.run("scontrol", "release", *tasks.split())
    assert python(OUTCOMES) == str(dict.fromkeys(tasks.split(), 6))
