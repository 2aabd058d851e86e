"""Steps of the machine's clock, which libfaketime makes for the pool's processes alone."""

import os
import shlex
import signal
import sys
from pathlib import Path

import pytest

from harness import ROOT, run, until

LOCAL = "local:slots=2"


def submit(pool, *words):
    done = pool.drmaa(LOCAL, "run", "--detach", *words)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()[0]


def states(pool, *jobs):
    return [job["state"] for job in pool.status(LOCAL, *jobs)["jobs"]]


def stop_dispatcher(pool):
    if pid := pool.dispatcher():
        os.kill(pid, signal.SIGTERM)
    until(lambda: not pool.dispatcher())


@pytest.mark.parametrize("is_running", [True, False], ids=["under a dispatcher", "between dispatchers"])
@pytest.mark.parametrize(("before", "after"), [("+0", "+40d"), ("-10y", "+0")])
def test_a_step_forgets_no_outcome(pool, step, before, after, is_running):
    step(before)
    job = submit(pool, "sh", "-c", "exit 3")
    assert pool.drmaa(LOCAL, "wait", job).returncode == 3
    if is_running:
        submit(pool, "sleep", "600")
    else:
        stop_dispatcher(pool)
    step(after)
    for _ in range(2):
        stop_dispatcher(pool)
        assert pool.drmaa(LOCAL, "wait", job).returncode == 3


def test_old_outcomes_are_still_forgotten_after_a_restart_of_the_machine(pool, step):
    job = submit(pool, "true")
    assert pool.drmaa(LOCAL, "wait", job).returncode == 0
    stop_dispatcher(pool)
    (pool.folder / "clock").unlink()
    step("+40d")
    assert pool.status(LOCAL, job)["unknown"] == [job]


def test_a_step_hides_no_failed_task(pool, step):
    first = submit(pool, "--array", "1-2", "sh", "-c", f"[ $SLURM_ARRAY_TASK_ID = 1 ] && exit 9; {pool.gate()}")
    assert pool.drmaa(LOCAL, "wait", first).returncode == 9
    step("+1h")
    Path("open").touch()
    assert pool.drmaa(LOCAL, "wait", first.split("_")[0]).returncode == 1


def test_a_step_neither_ends_a_delay_nor_a_time_limit_but_brings_a_start_time(pool, step):
    first = submit(pool, "--native", "--time=30", "sleep", "600")
    until(lambda: states(pool, first) == ["running"])
    delayed = submit(pool, "--native", f"--dependency=after:{first}+30", "true")
    dated = submit(pool, "--native", "--begin=now+45minutes", "true")
    step("+1h")
    assert pool.drmaa(LOCAL, "wait", dated).returncode == 0
    assert states(pool, first, delayed) == ["running", "queued"]


def test_a_step_back_does_not_prolong_a_delay(pool, step):
    first = submit(pool, "true")
    assert pool.drmaa(LOCAL, "wait", first).returncode == 0
    delayed = submit(pool, "--native", f"--dependency=after:{first}+1", "true")
    step("-1d")
    assert pool.drmaa(LOCAL, "wait", "--timeout", "180", delayed).returncode == 0


def test_a_step_sweeps_away_no_pool_of_an_allocation(pool, step, monkeypatch):
    with monkeypatch.context() as inside:
        inside.setenv("SLURM_JOB_ID", "7")
        submit(pool, "--hold", "true")
    stop_dispatcher(pool)
    folder = pool.folder
    step("+40d")
    submit(pool, "true")
    assert (folder / "journal").exists()


def test_a_step_does_not_use_up_the_allocation_of_pilot_here(built, slurm, step, monkeypatch, pool):
    client = f"""
import sys
sys.path.insert(0, {str(ROOT / "tests")!r})
from harness.drmaa1 import Session
session = Session({str(built / "libdrmaa.so")!r}, "pilot:here")
session.run("/bin/true", native_specification="-H")
open("offset", "r+").write("+1h")
job = session.run("/bin/true", native_specification="-t 1")
print(int(job) > 2**32, session.wait(job, 60).end)
"""
    Path("client.py").write_text(client)
    for name in step.variables:
        monkeypatch.delenv(name)
    # Slurm's own commands keep the true time, as their credentials need it.
    Path("bin").mkdir()
    for name in ("srun", "sbatch", "squeue", "scontrol", "scancel", "sinfo"):
        Path("bin", name).write_text(f'#!/bin/sh\nunset LD_PRELOAD\nexec {run("which", name).strip()} "$@"\n')
        Path("bin", name).chmod(0o755)
    variables = [f"{name}={value}" for name, value in step.variables.items()]
    path = f"PATH={Path('bin').resolve()}:{os.environ['PATH']}"
    script = shlex.join(["env", path, *variables, sys.executable, "-B", "client.py"])
    allocation = run("sbatch", "--parsable", "-t", "10", "-o", "out", f"--wrap={script}").strip()
    until(lambda: allocation not in slurm.queue(), 120)
    assert pool.lines("out") == ["True 0"]


def test_an_arrays_number_covers_a_task_that_failed_long_ago(pool, step):
    script = f"[ $SLURM_ARRAY_TASK_ID = 2 ] || exit 9; {pool.gate()}"
    array = submit(pool, "--array=1-2", "--", "sh", "-c", script).split("_")[0]
    until(lambda: states(pool, f"{array}_1") == ["failed"])
    Path("open").touch()
    assert pool.drmaa(LOCAL, "wait", f"{array}_2").returncode == 0
    stop_dispatcher(pool)
    # Without this file the step counts as time that has passed.
    (pool.folder / "clock").unlink()
    step("+1h")
    assert pool.status(LOCAL)["jobs"] == []
    assert pool.drmaa(LOCAL, "wait", array).returncode != 0 and states(pool, array) == ["failed", "done"]
