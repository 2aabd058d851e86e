"""A controller that is down, stalled or full, and commands that misbehave."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import thread_names, until
from harness.drmaa1 import ALL, HELD, RUNNING, SUSPEND, TERMINATE, USER_HOLD, Code, refusal
from harness.users import in_child

# A submission without an answer leaves a thread that watches for its job for minutes.
pytestmark = pytest.mark.isolated

IMPATIENT = "MessageTimeout=2"


def test_a_controller_restart(new_slurm, connect, contact):
    cluster = new_slurm(IMPATIENT)
    session = connect(contact, conf="cache_job_state: 0, submit_timeout: 0")
    job = session.run("/bin/sh", "-c", "touch started; until test -e go; do sleep 0.1; done; exit 4")
    until(lambda: Path("started").exists() and session.state(job) == RUNNING)
    with ThreadPoolExecutor(1) as thread:
        with cluster.controller_down():
            waited = thread.submit(session.wait, job)
            assert refusal(session.run, "/bin/true").code == Code.COMMUNICATION
            assert {session.state(job) for _ in range(100)} == {RUNNING}
            assert refusal(session.state, "9999999").code == Code.COMMUNICATION
            assert refusal(session.control, job, SUSPEND).code == Code.COMMUNICATION
            assert not waited.done()
        Path("go").touch()
        assert waited.result().end == 4
    assert cluster.queue("-t", "all") == [job]


def test_a_submission_that_timed_out_is_found(new_slurm, connect, contact, capfd, monkeypatch):
    cluster = new_slurm(IMPATIENT)
    monkeypatch.setenv("DRMAA_LOG_LEVEL", "WARNING")
    session = connect(contact)
    other = cluster.run("sbatch", "--parsable", "-H", "--wrap=true").strip()
    with ThreadPoolExecutor(1) as thread:
        with cluster.stalled():
            submitted = thread.submit(session.run, "/bin/true", **HELD)
            until(lambda: "got no answer" in capfd.readouterr().err)
        job = submitted.result()
    assert sorted(cluster.queue()) == [other, job]
    session.control(ALL, TERMINATE)
    assert cluster.queue() == [other]


def test_jobs_that_appear_after_their_submissions_failed_are_cancelled(new_slurm, connect, contact):
    cluster = new_slurm(IMPATIENT)
    session = connect(contact, conf="submit_timeout: 0")
    with cluster.stalled():
        assert {refusal(session.run, "/bin/true", **HELD).code for _ in range(2)} == {Code.COMMUNICATION}
        until(lambda: list(thread_names().values()).count("drmaa-orphan") == 1)
    until(lambda: len(cluster.queue("-t", "cancelled")) == 2)
    assert len(cluster.queue("-t", "all")) == 2


def test_a_full_controller_means_try_later(new_slurm, connect, contact):
    cluster = new_slurm("MaxJobCount=4\nMaxArraySize=2")
    session = connect(contact, conf="submit_limit_timeout: 0")
    jobs = []
    # Releases differ on whether the fourth job fits.
    error = refusal(lambda: [jobs.append(session.run("/bin/true", **HELD)) for _ in range(5)])
    assert (error.code, len(jobs) >= 3) == (Code.TRY_LATER, True)
    assert sorted(cluster.queue()) == jobs


def test_an_sbatch_that_dies_leaves_one_job(slurm, connect, fake_command):
    session = connect("slurm:transport=commands")
    fake_command("sbatch", '"$REAL" "$@" >/dev/null; kill -KILL $$')
    jobs = [session.run("/bin/true", **HELD)]
    fake_command("sbatch", 'mkdir tried 2>/dev/null && kill -KILL $$; exec "$REAL" "$@"')
    jobs.append(session.run("/bin/true", **HELD))
    assert sorted(slurm.queue()) == sorted(jobs)


def test_a_broken_squeue_loses_no_job(slurm, connect, fake_command):
    session = connect("slurm:transport=commands", conf="cache_job_state: 0")
    job = session.run("/bin/true", **HELD)
    for script in ("exit 1", "kill -KILL $$", "echo maintenance today", '"$REAL" "$@" | head -c 30'):
        fake_command("squeue", script)
        assert refusal(session.wait, job, 1).code == Code.TIMEOUT
        assert session.state(job) == USER_HOLD
    fake_command("squeue", 'exec "$REAL" "$@"')
    slurm.run("scontrol", "release", job)
    assert session.wait(job).end == 0


def test_a_broken_slurm_is_an_error_not_a_reason_to_run_jobs_here(connect, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", "bad.conf")
    for text, cause in (("NoSuchKey=1\n", "NoSuchKey"), ("", "ClusterName")):
        Path("bad.conf").write_text(text)
        assert refusal(connect, "slurm:transport=native").code == Code.INIT_FAILED
        for contact in (None, "slurm:transport=commands", "pilot"):
            error = refusal(connect, contact)
            assert (error.code, cause in error.text) == (Code.INIT_FAILED, True), error
    monkeypatch.setenv("SLURM_CONF", "missing.conf")
    error = refusal(connect)
    assert (error.code, "missing.conf" in error.text) == (Code.INIT_FAILED, True)
    assert os.listdir() == ["bad.conf"]


def test_a_reply_that_cannot_be_read_leaves_one_job(slurm, connect, fake_command):
    session, jobs = connect("slurm:transport=commands"), []
    for words in ("Protocol authentication error", "Header lengths are longer than data received"):
        fake_command(
            "sbatch", f'"$REAL" "$@" >/dev/null; echo "sbatch: error: Batch job submission failed: {words}" >&2'
        )
        jobs.append(session.run("/bin/true", **HELD))
    assert sorted(slurm.queue()) == sorted(jobs)


def test_a_refusal_is_not_judged_by_the_users_words(slurm, connect, fake_command):
    fake_command("sbatch", 'case "$*" in *--parsable*) echo >>calls; esac; exec "$REAL" "$@"')
    session, names = connect("slurm:transport=commands"), ("unpack", "credential", "temporarily", "configuration")
    assert {refusal(session.run, "/bin/true", native_specification=f"-p {name}").code for name in names} == {
        Code.DENIED
    }
    assert Path("calls").read_text() == "\n" * len(names)


def test_a_wrappers_own_refusal_is_not_repeated(slurm, connect, fake_command):
    session = connect("slurm:transport=commands")
    fake_command("sbatch", "echo >>calls; echo Your allocation has timed out >&2; exit 1")
    error = refusal(session.run, "/bin/true")
    assert (error.code, "Your allocation" in error.text, Path("calls").read_text()) == (Code.DENIED, True, "\n")


def test_an_array_that_no_controller_could_hold_is_denied(new_slurm, connect, contact):
    new_slurm("MaxJobCount=20\nMaxArraySize=100")
    session = connect(contact)
    error = refusal(session.bulk, session.template("/bin/true", **HELD), 1, 30)
    assert (error.code, "MaxJobCount=20" in error.text) == (Code.DENIED, True), error


def test_a_slow_poll_still_serves_a_whole_sweep(slurm, connect, fake_command):
    fake_command("squeue", 'echo >>polls; sleep 2.1; exec "$REAL" "$@"')
    session = connect("slurm:transport=commands", conf="cache_job_state: 2, wait_thread: 0")
    tasks = session.bulk(session.template("/bin/true", **HELD), 1, 20)
    until(lambda: session.state(tasks[0]) and Path("polls").exists())
    assert {session.state(task) for task in tasks} == {USER_HOLD}
    assert Path("polls").read_text() == "\n"


# A search that is held up, as by a rate limit, until the controller has run and purged every job.
LATE_SQUEUE = """
case $* in *--Format*) ;; *) exec "$REAL" "$@" ;; esac
until test -s runs; do sleep 0.1; done
while test -n "$("$REAL" -h -t all)"; do sleep 0.5; done
exec "$REAL" "$@"
"""


def test_a_submission_whose_job_has_come_and_gone_is_found(
    new_slurm, connect, contact, fake_command, capfd, monkeypatch
):
    cluster = new_slurm(f"{IMPATIENT}\nMinJobAge=2", accounting=True)
    monkeypatch.setenv("DRMAA_LOG_LEVEL", "WARNING")
    fake_command("squeue", LATE_SQUEUE)
    session = connect(contact, conf="submit_timeout: 100")
    template = session.template("/bin/sh", "-c", "echo $SLURM_JOB_NAME >>runs; exit $drmaa_incr_ph$", job_name="mine")
    with ThreadPoolExecutor(1) as thread:
        with cluster.stalled():
            submitted = thread.submit(session.bulk, template, 1, 2)
            until(lambda: "got no answer" in capfd.readouterr().err)
        assert submitted.result() == ["1_1", "1_2"]
    assert [session.wait(task).end for task in submitted.result()] == [1, 2]
    assert Path("runs").read_text() == "mine\nmine\n"


def test_without_accounting_a_job_that_may_have_come_and_gone_is_not_repeated(new_slurm, connect, fake_command):
    new_slurm("MinJobAge=2")
    fake_command("squeue", LATE_SQUEUE)
    fake_command("sbatch", '"$REAL" "$@" >/dev/null; kill -KILL $$')
    error = refusal(connect("slurm:transport=commands").run, "/bin/sh", "-c", "echo >>runs")
    assert (error.code, "run and forgotten" in error.text) == (Code.COMMUNICATION, True)
    assert Path("runs").read_text() == "\n"


def test_a_submission_that_accounting_has_not_seen_is_repeated_unless_it_may_be_hidden(
    new_slurm, connect, fake_command
):
    new_slurm("MinJobAge=2", accounting=True)
    fake_command("sbatch", 'mkdir tried 2>/dev/null && kill -KILL $$; exec "$REAL" "$@"')
    session = connect("slurm:transport=commands", conf="submit_timeout: 100")
    assert session.run("/bin/true", **HELD) == "1"
    os.rmdir("tried")

    def without_an_association():
        assert "may hide them" in refusal(session.run, "/bin/true", **HELD).text

    in_child(without_an_association, unprivileged=True)
