"""Keys, dependencies and retries, and reading a job's output."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

from harness import run, until

# Kills itself some seconds into one of its steps. Task 2 of `fit` fails at its first try.
DRIVER = """
import json, os, sys, threading
import libdrmaa

def step(number):
    if sys.argv[1:2] == [str(number)]:
        threading.Timer(float(sys.argv[2]), os.kill, (os.getpid(), 9)).start()

record = ("sh", "-c", 'echo $0 >>runs; [ $0 != fit2 ] || [ -e tried ] || ! touch tried')
name = os.getcwd()
with libdrmaa.Session("pipeline") as session:
    step(0)
    prepare = session.submit(*record, "prepare", key="prepare", name=name)
    step(1)
    fits = session.submit_array(3, *record, f"fit{libdrmaa.INDEX}", key="fit", after=prepare, retries=1, name=name)
    step(2)
    merge = session.submit(*record, "merge", key="merge", after=fits, name=name)
    step(3)
    merge.result().check()
    print(json.dumps([job.id for job in session.jobs()]))
"""
EACH_ONCE = {"prepare": 1, "fit1": 1, "fit2": 2, "fit3": 1, "merge": 1}


def check_pipeline(python):
    ids = json.loads(run(python, "-c", DRIVER))
    order = Path("runs").read_text().split()
    assert Counter(order) == EACH_ONCE and (order[0], order[-1]) == ("prepare", "merge")
    assert json.loads(run(python, "-c", DRIVER)) == ids
    return ids


@pytest.mark.unprivileged
def test_a_driver_that_is_killed_at_any_point_doubles_no_job(forgetful_contact, python, built):
    seeded, kills = random.Random(17), 0
    for step in [0] * 6 + [1] * 6 + [2] * 6 + [3] * 3:
        delay = seeded.uniform(0, 0.5) if step == 3 else 0.001 * 2 ** seeded.uniform(0, 6)
        done = subprocess.run([python, "-c", DRIVER, str(step), str(delay)], capture_output=True, text=True)
        assert done.returncode in (0, -signal.SIGKILL), done.stderr
        kills += done.returncode != 0
    ids = check_pipeline(python)
    assert kills >= 6
    listed = json.loads(run(built / "drmaa", "status", "--json"))["jobs"]
    assert [job for job in listed if job["state"] == "held" and job["name"] == os.getcwd()] == []
    forgetful_contact(ids)
    assert check_pipeline(python) == ids


@pytest.mark.unprivileged
@pytest.mark.parametrize(("command", "is_run"), [("sbatch", True), ("sbatch", False), ("scontrol release", False)])
def test_a_driver_that_dies_around_a_request_adopts_its_job(slurm, python, monkeypatch, command, is_run):
    name, *verb = command.split()
    real = f'{shutil.which(name)} "$@"'
    Path(name).write_text(f"""#!/bin/sh
        case " $* " in *{"".join(verb)}*) [ -e killed ] || {{
            touch killed; {real if is_run else ":"}; kill -9 $(cat driver); exit 1; }}; esac
        exec {real}""")
    Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    monkeypatch.setenv("DRMAA_CONTACT", "slurm:transport=commands")
    earlier = set(slurm.queue("--states=all"))
    first = subprocess.run(["sh", "-c", 'echo $$ >driver; exec "$@"', "-", python, "-c", DRIVER])
    assert first.returncode == -signal.SIGKILL
    ids = check_pipeline(python)
    assert set(slurm.queue("--states=all")) - earlier == set(ids)


@pytest.mark.unprivileged
def test_a_parent_counts_however_long_ago_it_ended(forgetful_contact, python):
    begin = """
import libdrmaa
s = libdrmaa.Session("s")
good, bad = s.submit("true", key="good"), s.submit_array(2, "false", key="bad")
"""
    forgetful_contact(run(python, "-c", begin + "print(*(job.result().id for job in [good, *bad]))").split())
    later = """
child, orphan = s.submit("true", after=good), s.submit("touch", "ran", after=[good, bad])
for job in child, orphan, s.submit_array(1, "touch", "ran", after=orphan)[0]:
    print(job.result().ok, job.result().cause, job.result().started is None, bad[0].id in job.result().reason)
"""
    lines = run(python, "-c", begin + later).splitlines()
    assert lines == ["True finished False False", "False cancelled True True", "False cancelled True False"]
    assert not Path("ran").exists()


@pytest.fixture(params=["local", "slurm", "pilot"])
def anywhere(request, libdrmaa):
    if request.param != "local":
        request.getfixturevalue("slurm")
    with libdrmaa.Session(contact=request.param) as session:
        yield session


def test_a_parent_that_fails_later_fails_its_children(anywhere, libdrmaa):
    session = anywhere
    failing = session.submit_array(2, "test", libdrmaa.INDEX, "=", 1, hold=True)
    cancelled = session.submit_array(3, "true", hold=True)
    children = [session.submit("touch", "ran", after=parent) for parent in (failing, cancelled, failing[1])]
    children.append(session.submit("touch", "ran", after=children[0]))
    spared = session.submit("true", after=[failing[0], cancelled[0]])
    cancelled[1].terminate()
    failing.release()
    cancelled.release()
    assert [child.result().cause for child in children] == ["cancelled"] * 4
    assert spared.result().ok and not Path("ran").exists()


def test_retries_end_at_a_success_at_their_number_or_at_a_cancellation(anywhere, libdrmaa):
    script = "echo >>tries$0; echo try $(wc -l <tries$0); [ $(wc -l <tries$0) -ge $0 ]"
    tasks = anywhere.submit_array([1, 2, 9], "sh", "-c", script, libdrmaa.INDEX, retries=2)
    child, spared = anywhere.submit("true", after=tasks), anywhere.submit("true", after=tasks[1])
    assert [info.ok for info in tasks.results()] == [True, True, False]
    assert [(task.index, task.stdout()) for task in tasks] == [(1, "try 1\n"), (2, "try 2\n"), (9, "try 3\n")]
    assert child.result().cause == "cancelled" and spared.result().ok
    held = [anywhere.submit("true", hold=True, retries=5) for _ in range(2)]
    held[0].terminate()
    assert held[0].result().cause == "cancelled" and held[1].cancel()


def test_a_child_keeps_its_hold_and_its_cancellation_through_a_parents_retry(slurm, libdrmaa, built):
    with libdrmaa.Session("s", contact="slurm") as session:
        parent = session.submit("sh", "-c", "[ -e tried ] || ! touch tried", retries=1)
        held = session.submit("true", after=parent, hold=True)
        later = session.submit("true", after=parent, start_after=timedelta(hours=5))
        first_ids = {held.id, later.id}
        assert parent.result().ok
        until(lambda: not first_ids & {held.id, later.id})
        assert held.state() is libdrmaa.State.QUEUED_HELD
        until(lambda: slurm.record(later.id)["Reason"] == "BeginTime")
        unwanted = session.submit("touch", "ran", after=[parent, held])
        slurm.run("scancel", unwanted.id)
        held.release()
        assert held.result().ok and unwanted.result().cause == "cancelled" and not Path("ran").exists()
        assert run(built / "drmaa", "status", "s").startswith("s: 4 jobs: 2 done, 1 failed, 1 queued\n")


def test_a_retry_has_its_first_variables_and_obeys_a_hold_between_tries(libdrmaa, monkeypatch):
    script = "[ -e tries$0 ]; s=$?; echo $SEED >>tries$0; while [ $0 = 2 ] && [ ! -e go ]; do sleep 0.1; done; exit $s"
    with libdrmaa.Session(contact="local:slots=2") as session:
        monkeypatch.setenv("SEED", "first")
        tasks = session.submit_array(2, "sh", "-c", script, libdrmaa.INDEX, retries=1)
        monkeypatch.setenv("SEED", "later")
        until(lambda: tasks[0].state() is libdrmaa.State.REQUEUED)
        tasks[0].hold()
        Path("go").touch()
        assert tasks[1].result().ok and tasks[0].state() is libdrmaa.State.QUEUED_HELD
        tasks[0].release()
        assert tasks[0].result().ok and Path("tries1").read_text() == "first\nfirst\n"


def test_a_child_that_is_cancelled_while_its_parent_array_runs_stays_cancelled(slurm, libdrmaa):
    script = "[ $0 = 2 ] || [ -e tried ] || ! touch tried"
    with libdrmaa.Session(contact="slurm") as session:
        parent = session.submit_array(2, "sh", "-c", script, libdrmaa.INDEX, retries=1, hold=True)
        child = session.submit("touch", "ran", after=parent)
        parent[0].release()
        until(lambda: parent[0].state() is libdrmaa.State.REQUEUED)
        # The three events are told apart by their times.
        time.sleep(4)
        slurm.run("scancel", child.id)
        time.sleep(4)
        parent[1].release()
        assert all(info.ok for info in parent.results())
        assert child.result().cause == "cancelled" and not Path("ran").exists()


def test_cancelling_the_session_ends_the_retries(libdrmaa, built):
    with libdrmaa.Session("s", contact="local:slots=2") as session:
        tasks = session.submit_array(
            2, "sh", "-c", "echo >>tries$0; [ $0 = 2 ] && sleep 600", libdrmaa.INDEX, retries=2
        )
        until(lambda: tasks[0].state() is libdrmaa.State.REQUEUED)
        run(built / "drmaa", "cancel", "s")
        assert [info.cause for info in tasks.results()] == ["finished", "cancelled"]
    assert Path("tries1").read_text() == "\n"


@pytest.mark.unprivileged
def test_a_task_that_is_cancelled_from_outside_fails_its_child(slurm, python):
    code = """
import libdrmaa, subprocess
with libdrmaa.Session() as session:
    tasks = session.submit_array(3, "true", hold=True, name="it's a name")
    children = [session.submit("touch", "ran", after=parent) for parent in (tasks[1], tasks)]
    subprocess.run(["scancel", tasks[1].id], check=True)
    tasks.release()
    print(tasks[1].result().name, *(job.result().cause for job in (tasks[1], *children)))
"""
    assert run(python, "-c", code) == "it's a name cancelled cancelled cancelled\n" and not Path("ran").exists()


def test_a_lost_outcome_is_not_retried(new_slurm, python):
    cluster = new_slurm("MinJobAge=2\nSchedulerParameters=batch_sched_delay=0,sched_interval=1")
    code = """
import libdrmaa, os
session = libdrmaa.Session("s")
parent = session.submit("sh", "-c", "until [ -e go ]; do sleep 0.1; done; echo >>runs; false", key="p", retries=1)
child = session.submit("touch", "ran", key="c", after=parent, retries=1)
print(*(job.result().cause for job in (parent, child) if os.path.exists("go")))
"""
    run(python, "-c", code)
    Path("go").touch()
    until(lambda: not cluster.queue("--states=all"), 120, 0.5)
    assert run(python, "-c", code) == "lost lost\n"
    assert Path("runs").read_text() == "\n" and not Path("ran").exists()


def test_a_key_gives_the_same_job_until_that_is_reaped(session, libdrmaa):
    with ThreadPoolExecutor(4) as threads:
        jobs = list(threads.map(lambda _: session.submit("sh", "-c", "echo >>runs", key="k"), range(4)))
    assert set(jobs) == set(session.jobs()) == {jobs[0]} and jobs[0].result().ok
    assert Path("runs").read_text() == "\n"
    with pytest.raises(libdrmaa.InvalidArgument, match="another program"):
        session.submit("false", key="k")
    jobs[0].reap()
    assert session.submit("false", key="k").result().exit_status == 1
    held = session.submit_array(2, "true", key="held", hold=True)
    assert session.submit_array(2, "true", key="held") is held and held[0].state() is libdrmaa.State.QUEUED_HELD


@pytest.mark.parametrize("rival", ["thread", "process"])
def test_a_job_that_a_rival_adopts_before_sbatch_returns_is_not_cancelled(slurm, libdrmaa, python, monkeypatch, rival):
    Path("sbatch").write_text(
        f'#!/bin/sh\n{shutil.which("sbatch")} "$@"\n'
        'case "$*" in *--hold*) touch sent; until [ -e adopted ]; do sleep 0.05; done; esac\n'
    )
    Path("sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    command = ("sh", "-c", "until [ -e go ]; do sleep 0.05; done")
    with libdrmaa.Session("s", contact="slurm:transport=commands") as session, ThreadPoolExecutor(1) as threads:
        first = threads.submit(session.submit, *command, key="k")
        try:
            until(Path("sent").exists)
            if rival == "thread":
                session.submit(*command, key="k")
            else:
                run(python, "-c", f"import libdrmaa; libdrmaa.Session('s').submit(*{command}, key='k')")
            [adopted] = session.jobs()
        finally:
            Path("adopted").touch()
        assert first.result() == adopted
        Path("go").touch()
        assert adopted.result().ok


def test_a_parent_must_be_in_the_session(libdrmaa):
    with libdrmaa.Session(contact="dummy") as one, libdrmaa.Session(contact="dummy") as other:
        parent = one.submit("true", hold=True)
        with pytest.raises(libdrmaa.InvalidArgument, match="not in this session"):
            other.submit("true", after=parent)
        with pytest.raises(libdrmaa.InvalidArgument, match="--dependency"):
            one.submit("true", after=parent, native="-d singleton")
        with pytest.raises(TypeError, match="after"):
            one.submit("true", after=parent.id)


def test_output_is_found_from_any_folder(anywhere, libdrmaa):
    command, index = ("sh", "-c", 'echo "out $N"; echo err >&2'), libdrmaa.INDEX
    Path("sub").mkdir()
    plain = anywhere.submit(*command, hold=True)
    apart = anywhere.submit_array([7, 0], *command, cwd="sub", stdout=f"o{index}", stderr="./", env={"N": f"n={index}"})
    native = anywhere.submit(*command, native="-D sub -o %x-%j.txt")
    assert plain.stdout() == ""
    plain.release()
    until(lambda: all(job.done() for job in (plain, native, *apart)))
    os.chdir("/")
    assert plain.stdout() == plain.stderr() == native.stdout() == "out \nerr\n"
    assert [(task.stdout(), task.stderr()) for task in apart] == [("out n=0\n", "err\n"), ("out n=7\n", "err\n")]
    assert apart[0].result().name == "sh"


def test_gpus(slurm, libdrmaa):
    with libdrmaa.Session(contact="slurm") as session:
        assert "gpu:1" in slurm.record(session.submit("true", gpus=1, hold=True).id)["TresPerNode"]


def test_the_command_and_python_see_each_others_sessions(libdrmaa, built, monkeypatch):
    monkeypatch.setenv("DRMAA_CONTACT", "local")
    drmaa = built / "drmaa"
    run(drmaa, "run", "--session", "sweep", "--each-line", "-", "echo", "{}", input="a\nb\n")
    with libdrmaa.Session("sweep") as session:
        assert [job.stdout() for job in session.jobs()] == ["a\n", "b\n"]
        session.jobs()[0].reap()
    done = subprocess.run([drmaa, "wait", "sweep"], capture_output=True, text=True)
    assert done.returncode == 1 and "reaped 1 more task" in done.stdout
    with libdrmaa.Session("mine") as session:
        job, held = session.submit("echo", "hello"), session.submit("true", hold=True)
        assert run(drmaa, "logs", "-f", "mine", job.id) == "hello\n"
        assert run(drmaa, "cancel", "mine") == "Cancelled 1 job of mine\n" and held.result().cause == "cancelled"
        assert run(drmaa, "status", "mine").startswith("mine: 2 jobs: 1 done, 1 failed\n")
