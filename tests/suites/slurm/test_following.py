"""Following jobs that others submit or change, and what that costs the controller."""

from pathlib import Path

from harness import until
from harness.drmaa1 import (
    ALL,
    ANY,
    FAILED,
    HELD,
    HOLD,
    QUEUED,
    RELEASE,
    RUNNING,
    SYSTEM_HOLD,
    SYSTEM_SUSPENDED,
    TERMINATE,
    USER_HOLD,
    Code,
    refusal,
)
from harness.users import in_child


def sbatch(cluster, *options):
    return cluster.run("sbatch", "--parsable", "-o", "/dev/null", *options).strip()


def test_jobs_from_elsewhere(slurm, connect, contact):
    job, held = sbatch(slurm, "--wrap=exit 7"), sbatch(slurm, "-H", "--wrap=true")
    array = sbatch(slurm, "--array=1-3", "--wrap=exit $((SLURM_ARRAY_TASK_ID == 2))")
    session = connect(contact)
    assert session.state(held) == USER_HOLD
    assert refusal(session.wait, ANY).code == Code.INVALID_JOB
    session.control(held, RELEASE)
    assert [session.wait(id).end for id in (job, held, f"{array}_3", f"{array}_2", array)] == [7, 0, 0, 1, 1]


def test_another_users_job(slurm, connect, contact):
    job = sbatch(slurm, "--begin=now+2days", "--wrap=true")

    def as_another_user():
        session = connect(contact)
        assert session.state(job) == QUEUED
        assert refusal(session.control, job, TERMINATE).code == Code.AUTH
        assert session.state(job) == QUEUED

    in_child(as_another_user, unprivileged=True)


def test_what_an_administrator_does(slurm, connect, contact):
    session = connect(contact, conf="cache_job_state: 0")
    waiting, running = session.run("/bin/true", **HELD), session.run("/bin/sh", "-c", "touch started; exec sleep 600")
    slurm.run("scontrol", "hold", waiting)
    assert session.state(waiting) == SYSTEM_HOLD
    until(Path("started").exists)
    slurm.run("scontrol", "suspend", running)
    assert session.state(running) == SYSTEM_SUSPENDED
    slurm.run("scontrol", "resume", running)
    assert session.state(running) == RUNNING
    slurm.run("scontrol", "requeue", running)
    until(lambda: session.state(running) != RUNNING)
    assert session.state(running) == QUEUED
    slurm.run("scancel", running)
    assert session.wait(running).end != 0


def test_a_task_cancelled_from_outside_is_no_success(slurm, connect, contact):
    session = connect(contact)
    tasks = session.bulk(session.template("/bin/true", **HELD), 1, 3)
    slurm.run("scancel", tasks[1])
    assert session.wait(tasks[1]).end == "aborted"
    assert [session.state(task) for task in tasks] == [USER_HOLD, FAILED, USER_HOLD]


def test_a_failed_node_fails_its_job(new_slurm, connect):
    cluster = new_slurm()
    session = connect()
    job = session.run("/bin/sh", "-c", "touch started; exec sleep 600", native_specification="-w n2 --no-requeue")
    until(Path("started").exists)
    cluster.run("scontrol", "update", "nodename=n2", "state=down", "reason=test")
    result = session.wait(job)
    assert (result.end, result.usage["state"]) == ("SIGKILL", "NODE_FAIL")


def test_a_timeout_is_no_success(new_slurm, connect):
    cluster = new_slurm()
    session = connect()
    job = session.run("/bin/sh", "-c", "trap 'exit 0' TERM; touch started; while :; do sleep 1; done", wct_hlimit="600")
    until(Path("started").exists)
    cluster.run("scontrol", "update", f"job={job}", "EndTime=now+1")
    result = session.wait(job)
    assert result.end in ("SIGTERM", "SIGKILL")
    assert result.usage["state"] == "TIMEOUT"


def test_an_array_that_is_terminated_whole_stays_on_record(slurm, connect, contact):
    session = connect(contact)
    tasks = session.bulk(session.template("/bin/true", **HELD), 1, 5)
    session.control(ALL, TERMINATE)
    session.close()
    session = connect(contact)
    assert {session.wait(task).usage["outcome"] for task in tasks} == {"cancelled"}


def test_an_array_that_lost_a_task_is_no_success(slurm, connect, contact):
    array, session = sbatch(slurm, "-H", "--array=1-3", "--wrap=true"), connect(contact)
    assert session.state(array) == USER_HOLD
    slurm.run("scancel", f"{array}_2")
    session.control(array, RELEASE)
    assert session.wait(array).end == "aborted"


def test_a_hold_that_comes_too_late_is_refused_and_undone(slurm, connect, contact):
    session = connect(contact, conf="cache_job_state: 600, wait_thread: 0")
    job = session.run("/bin/sh", "-c", "touch started; exec sleep 600")
    until(Path("started").exists)
    assert refusal(session.control, job, HOLD).code == Code.HOLD_STATE
    assert session.state(job) == RUNNING
    assert slurm.record(job)["Priority"] != "0"


def test_an_impossible_id_hides_no_other(slurm, connect, contact):
    job = sbatch(slurm, "-H", "--wrap=true")

    def as_another_user():
        assert refusal(connect(contact).synchronize, [job, "3000000000", "9999999"], 0).code == Code.TIMEOUT

    in_child(as_another_user, unprivileged=True)


def test_absence_is_never_read_from_a_cache(slurm, connect, contact):
    session = connect(contact, conf="cache_job_state: 600")
    for _ in range(30):
        assert session.state(sbatch(slurm, "-H", "--uid=65534", "-D/", "--wrap=true")) != FAILED


def test_a_list_of_tasks_that_squeue_cuts_is_not_absence(slurm, connect, fake_command):
    fake_command("squeue", 'exec env -i SLURM_CONF="$SLURM_CONF" "$REAL" "$@"')
    session = connect("slurm:transport=commands", conf="cache_job_state: 0")
    tasks = session.bulk(session.template("/bin/true", **HELD), 1, 400)
    slurm.run("scancel", *tasks[100:390:17])
    assert "..." in slurm.run("squeue", "-h", "-o", "%K")
    assert [session.state(task) for task in (tasks[-1], tasks[100], tasks[101])] == [USER_HOLD, FAILED, USER_HOLD]
