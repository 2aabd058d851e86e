"""Jobs that the controller has purged, with and without slurmdbd."""

import sys
from pathlib import Path

from harness import until
from harness.drmaa1 import FAILED, HELD, RELEASE, TERMINATE, USER_HOLD, Code, refusal

BUSY = "import time; data = bytearray(b'x') * (60 << 20)\nwhile time.process_time() < 0.5: pass\ntime.sleep(2.5)"


def purge(cluster):
    """Waits until the controller has forgotten every ended job. It looks for them once a minute."""
    until(lambda: not cluster.queue())
    until(lambda: not cluster.queue("-t", "all"), 100)


def test_without_accounting(new_slurm, connect):
    cluster = new_slurm("MinJobAge=2")
    session = connect(conf="wait_thread: 0")
    unseen = session.run("/bin/true")
    purge(cluster)
    result = session.wait(unseen)
    assert (result.end, result.usage["outcome"]) == ("aborted", "lost")
    assert "lost" in result.usage["reason"]
    assert session.state(unseen) == FAILED


def test_the_wait_thread_sees_an_end_before_it_is_purged(new_slurm, connect):
    cluster = new_slurm("MinJobAge=2")
    session = connect("slurm:transport=commands")
    job = session.run("/bin/sh", "-c", "sleep 3; exit 9")
    purge(cluster)
    assert session.wait(job).end == 9


def test_accounting_answers_for_purged_jobs(new_slurm, connect):
    cluster = new_slurm("MinJobAge=2\nMessageTimeout=5", accounting=True)
    session = connect(conf="wait_thread: 0")
    ends = {
        session.run("/bin/sh", "-c", script): end
        for script, end in (("true", 0), ("exit 9", 9), ("kill -SEGV $$", "SIGSEGV"))
    }
    ends |= zip(session.bulk(session.template("/bin/sh", "-c", "exit $drmaa_incr_ph$"), 1, 2), (1, 2), strict=True)
    cancelled = [session.run("/bin/true", **HELD), *session.bulk(session.template("/bin/true", **HELD), 1, 3)]
    cluster.run("scancel", cancelled[0], cancelled[1].split("_")[0])
    ends |= dict.fromkeys(cancelled, "aborted")
    purge(cluster)
    with cluster.accounting_down():
        assert refusal(session.wait, next(iter(ends)), 2).code == Code.TIMEOUT
        assert refusal(session.state, "9999999").code == Code.COMMUNICATION
    assert {job: session.wait(job).end for job in ends} == ends
    session.close()
    session = connect("slurm:transport=commands")
    assert {job: session.wait(job).end for job in ends} == ends
    assert session.state("9999999") == FAILED


def test_usage_and_cluster_names(new_slurm, connect):
    new_slurm("JobAcctGatherFrequency=task=1", accounting=True)
    session = connect(conf="cache_job_state: 0")
    job = session.run(sys.executable, "-c", BUSY, native_specification="--mem=500")
    named = session.run("/bin/sh", "-c", "exit 4", native_specification="-M sandbox", **HELD)
    tasks = session.bulk(session.template("/bin/true", native_specification="--clusters=sandbox", **HELD), 1, 2)
    assert named.endswith(".sandbox") and tasks[1].endswith("_2.sandbox")
    assert session.state(named) == session.state(tasks[0]) == USER_HOLD
    session.control(named, RELEASE)
    session.control(tasks[0], TERMINATE)
    session.control(tasks[1], RELEASE)
    assert [session.wait(id).end for id in (named, *tasks)] == [4, "aborted", 0]
    usage = session.wait(job).usage
    assert 0.4 < float(usage["cpu"]) < 5
    assert 60 << 20 < int(usage["mem"]) < 200 << 20


def test_accounting_that_fails_holds_up_nothing_that_is_known(new_slurm, connect):
    cluster = new_slurm(accounting=True)
    session = connect()
    job, tasks = session.run("/bin/true"), session.bulk(session.template("/bin/true", **HELD), 1, 3)
    session.synchronize([job])
    with cluster.stalled("slurmdbd"):
        result = session.wait(job, 0)
    assert (result.end, result.usage["cpu"]) == (0, "")
    with cluster.accounting_down():
        session.control(tasks[0], TERMINATE)
        assert session.wait(tasks[0]).usage["outcome"] == "cancelled"


def test_a_requeued_job_is_not_judged_by_its_first_run(new_slurm, connect, fake_command):
    cluster = new_slurm(accounting=True)
    session = connect("slurm:transport=commands", conf="wait_thread: 0")
    job = session.run("/bin/sh", "-c", "mkdir started && sleep 100; exit 7", native_specification="--requeue")
    until(Path("started").exists)
    cluster.run("scontrol", "update", f"nodename={cluster.record(job)['BatchHost']}", "state=down", "reason=test")
    until(lambda: cluster.queue("-t", "pending"))
    # A node refuses a job in the second in which it killed that job's last run.
    cluster.run("scontrol", "update", f"job={job}", "StartTime=now+3")
    until(lambda: cluster.run("sacct", "-nXDj", job, "-o", "state").split() == ["NODE_FAIL", "FAILED"], 150)
    # The controller has purged the job, and slurmdbd is still behind.
    fake_command("squeue", "true")
    fake_command("sacct", '"$REAL" --duplicates "$@" | head -n 1')
    fake_command("sdiag", "echo DBD Agent queue size: 2")
    assert refusal(session.wait, job, 1).code == Code.TIMEOUT
    fake_command("sacct", 'exec "$REAL" "$@"')
    assert session.wait(job).end == 7


def test_a_recorded_end_needs_no_word_from_sdiag(new_slurm, connect, fake_command):
    cluster = new_slurm("MinJobAge=2", accounting=True)
    session = connect(conf="wait_thread: 0")
    job = session.run("/bin/true")
    tasks = session.bulk(session.template("/bin/true", **HELD), 1, 400)
    cluster.run("scancel", *tasks[100:390:17])
    cluster.run("scancel", tasks[0].split("_")[0])
    purge(cluster)
    session.close()
    # It also makes sacct cut the long list of tasks.
    fake_command("sacct", 'exec env -i SLURM_CONF="$SLURM_CONF" "$REAL" "$@"')
    session = connect()
    assert [session.wait(id).end for id in (tasks[-1], tasks[0].split("_")[0])] == ["aborted"] * 2
    fake_command("sdiag", "echo DBD Agent queue size: 3")
    session.close()
    assert connect().wait(job).end == 0


def test_a_whole_array_has_no_usage_and_hides_no_other_jobs(new_slurm, connect):
    cluster = new_slurm("JobAcctGatherFrequency=task=1", accounting=True)
    array, session = cluster.run("sbatch", "--parsable", "--array=1-2", "--wrap=true").strip(), connect()
    job = session.run(sys.executable, "-c", BUSY)
    session.synchronize([job, array])
    assert session.wait(array).usage["cpu"] == ""
    assert float(session.wait(job).usage["cpu"]) > 0.4
