"""What a job in a pilot finds around it."""

import os
import re
from pathlib import Path

import pytest

from harness import until
from harness.drmaa1 import QUEUED
from harness.pilots import in_pilot, one_pool, sh

PROLOG = """#!/bin/sh
echo "export SCRATCH=/scratch/$SLURM_JOB_ID"
echo "export SITE=here"
echo "export SLURM_JOBTMP=/tmp/site"
echo "export TOOLS=/site:$TOOLS"
echo "unset FORBIDDEN"
"""
# They name one job or one process, or tell of how Slurm starts a batch script.
OF_ONE_JOB = re.compile(
    r"SLURM_(JOB_?ID|TASK_PID|NODE_ALIASES|PRIO_PROCESS|JOB_(START|END)_TIME|JOB_SLUID|OOM_KILL_STEP|TRES_PER_TASK)|"
    r"SLURM_SCRIPT_CONTEXT|SCRATCH|DRMAA_JOB_ID|SHLVL|_$|OLDPWD"
)


def environment(session, native):
    job = sh(session, "env -0 >env", native)
    assert session.wait(job).end == 0
    return job, dict(pair.split("=", 1) for pair in Path("env").read_text().split("\0")[:-1])


@pytest.mark.parametrize(("contact", "memory"), [("pilot", "--mem=150"), ("pilot:dispatcher=job", "--mem-per-cpu=75")])
def test_a_job_has_what_it_would_have_under_slurm(new_slurm, connect, workdir, monkeypatch, contact, memory):
    Path("prolog").write_text(PROLOG)
    Path("prolog").chmod(0o755)
    new_slurm(f"TaskProlog={workdir}/prolog")
    for name in ("TOOLS", "FORBIDDEN", "SLURM_OWN", "SLURM_MPI_TYPE"):
        monkeypatch.setenv(name, "none")
    seen = {}
    for each in ("slurm", contact):
        session = connect(each)
        # The pilot is started with another value than the job's.
        monkeypatch.setenv("TOOLS", "/first")
        environment(session, "-C avx512")
        monkeypatch.setenv("TOOLS", "/own")
        job, seen[each] = environment(session, f"-C avx512 -n 1 -c 2 {memory}")
        assert in_pilot(job) == (each == contact)
        session.close()
    expected = {name: value for name, value in seen["slurm"].items() if not OF_ONE_JOB.match(name)}
    ours = seen[contact]
    assert {name: ours.get(name) for name in expected} == expected and expected["TOOLS"] == "/site:/own"
    assert ours["SCRATCH"] == f"/scratch/{ours['SLURM_JOB_ID']}" and "FORBIDDEN" not in ours


@pytest.mark.parametrize(
    ("contact", "native", "megabytes"),
    [("pilot", "--mem=150", "150"), ("pilot", "-c 2", "200"), ("local", "--mem=150", "150"), ("local", "", None)],
)
def test_galaxy_is_told_the_jobs_own_memory(slurm, connect, contact, native, megabytes):
    assert environment(connect(contact), native)[1].get("GALAXY_MEMORY_MB") == megabytes


@pytest.mark.unprivileged
def test_mpi_runs_on_the_jobs_share(slurm, connect, pool):
    session = connect("pilot", one_pool("-c 4"))
    rank = f"sh -c 'echo $OMPI_COMM_WORLD_SIZE >>$0; {pool.gate()}'"
    scripts = {"plain": f"mpirun {rank} plain", "a": f"{pool.command} tile -np 1 {rank} a"}
    scripts["b"] = scripts["a"][:-1] + "b"
    jobs = [sh(session, script, "-n 2" if name == "plain" else "") for name, script in scripts.items()]
    until(lambda: [pool.lines(name) for name in scripts] == [["2", "2"], ["1"], ["1"]])
    Path("open").touch()
    assert all(map(in_pilot, jobs)) and [session.wait(job).end for job in jobs] == [0] * 3
    assert session.wait(sh(session, "mpirun -np 3 true", "-n 2")).end != 0


def test_a_pilot_with_memory_for_each_gpu_has_only_that(slurm, connect, pool):
    session = connect("pilot", one_pool("-p gpu -c 4 --gres=gpu:2 --mem-per-gpu=500"))
    first, second = (sh(session, f"touch started; {pool.gate()}", "--mem=900") for _ in range(2))
    until(lambda: os.path.exists("started"))
    assert session.state(second) == QUEUED and "900 MB to be free" in pool.reason("pilot", second)
    Path("open").touch()
    assert [session.wait(job).end for job in (first, second)] == [0, 0]
