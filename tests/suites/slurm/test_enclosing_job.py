"""A job that is submitted from inside another."""

import os
import re
from pathlib import Path

import pytest

from harness import run, until

OUTER = [
    "--array=5 -N2 --ntasks-per-node=1 -c2 --mem=300 --distribution=cyclic --overcommit --no-kill --open-mode=append",
    "--gpus=1 --cpus-per-gpu=2 --mem-per-gpu=200 --export=ALL --profile=none --acctg-freq=task=9 -k",
    "-n2 --ntasks-per-core=1 --threads-per-core=1 --mem-per-cpu=150 --mem-bind=none --wckey=x --cpu-freq=high",
]


def variables(path):
    return dict(entry.split("=", 1) for entry in Path(path).read_text().split("\0")[:-1])


@pytest.mark.unprivileged
@pytest.mark.parametrize("options", OUTER)
def test_it_has_the_variables_that_it_would_have_from_outside(slurm, built, contact, options, monkeypatch):
    """The submission is made from a step of the outer job, which has the most variables."""
    monkeypatch.setenv("DRMAA_CONTACT", contact)
    submit = (
        f"{built}/drmaa run --detach --native=--mem-per-cpu=100 -- sh -c 'srun true && env -0 >$0.new && mv $0.new $0'"
    )
    run("sh", "-c", f"{submit} outside")
    run(
        "env",
        "MINE=kept",
        "sbatch",
        "--wait",
        *options.split(),
        f"--wrap=srun -N1 -n1 --mpi=pmi2 --label {submit} inside",
    )
    until(lambda: os.path.exists("inside") and os.path.exists("outside"))
    inside, outside = variables("inside"), variables("outside")
    assert inside.pop("MINE") == "kept"
    # It is the user's setting for srun, however it was made.
    inside.pop("SLURM_MPI_TYPE", None)
    assert sorted(inside.keys() ^ outside.keys()) == []
    may_differ = re.compile(
        "SLURM_(JOB_?ID|JOB_SLUID|TASK_PID|(JOB_)?NODELIST|TOPOLOGY_ADDR|JOB_.*_TIME)|SLURMD_NODENAME|HOSTNAME|SHLVL|_"
    )
    assert [name for name in inside if inside[name] != outside[name] and not may_differ.fullmatch(name)] == []
