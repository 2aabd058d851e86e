"""Fixtures for what scripts/release writes."""

import os
import shutil
from pathlib import Path

import pytest

from harness import BUILD, DATA, ROOT, run
from harness.packages import RELEASE_BUILD, TOOLS, OldGlibc, Release


@pytest.fixture(scope="session")
def release(once):
    def build():
        # Where the other suites are testing the release's binaries, it has just been built.
        if BUILD != RELEASE_BUILD:
            run(ROOT / "scripts/release", env=TOOLS)
        return Release()

    return once("release", build)


@pytest.fixture
def old_glibc(once):
    return once("old-glibc", OldGlibc)


@pytest.fixture
def client(workdir):
    """Runs a C or C++ program of tests/data/clients as an ordinary user, natively on Slurm, and gives its output."""

    def compile_and_run(source, *flags):
        compiler = "c++" if source.endswith(".cpp") else "cc"
        run(compiler, shutil.copy(DATA / "clients" / source, workdir), "-o", "client", *flags)
        Path("where").unlink(missing_ok=True)
        env = os.environ | {"DRMAA_CONTACT": "slurm:transport=native"}
        status = run("./client", "echo $SLURM_CLUSTER_NAME >where; exit 5", env=env, user="daemon", group="daemon")
        return int(status), Path("where").read_text().strip()

    return compile_and_run
