"""Fixtures that build and run the programs in c-tests/drmaa2."""

import functools
import os
import re
import shutil
from pathlib import Path

import pytest

from harness import BUILD, run
from harness.programs import VALGRIND, compile_program


@pytest.fixture(scope="session")
def program(built):
    """Compiles one of the programs, once, where every user can run it."""
    (built / "drmaa2").mkdir(exist_ok=True)
    return functools.cache(
        lambda name, suffix=".c": compile_program(f"c-tests/drmaa2/{name}{suffix}", built, built / "drmaa2")
    )


@pytest.fixture
def cases(program):
    """Runs cases of a program on a contact, and gives its output."""
    for name in ("sessions", "fields", "reservations"):
        program(name)

    def run_cases(name, contact, *names, valgrind=False):
        env = os.environ | {"DRMAA_CONTACT": contact}
        return run(*([*VALGRIND, "--show-possibly-lost=no"] if valgrind else []), program(name), *names, env=env)

    return run_cases


@pytest.fixture
def state():
    return Path(os.environ["DRMAA_STATE_DIR"])


@pytest.fixture
def store(program, monkeypatch):
    """Runs steps of store.c in one process, and gives the lines of its output."""
    monkeypatch.setenv("DRMAA_CONTACT", "dummy")
    return lambda *steps: run(program("store"), *steps).splitlines()


@pytest.fixture
def category(workdir):
    (Path.home() / ".slurm_drmaa.conf").write_text('job_categories: {accelerated: "-p gpu --comment=category"}')


@pytest.fixture
def reservable(slurm):
    """The shared cluster, which is left without reservations."""
    yield slurm
    slurm.cancel_all()
    for name in re.findall("^ReservationName=(.*) StartTime=", slurm.run("scontrol", "show", "reservations"), re.M):
        slurm.run("scontrol", "delete", f"ReservationName={name}")


@pytest.fixture(scope="session")
def gridengine(built):
    """A folder with the Grid Engine flavour under its names, and the command."""
    folder = built / "drmaa2-gridengine"
    folder.mkdir()
    shutil.copy(BUILD.parent / "gridengine" / BUILD.name / "libdrmaa.so", folder)
    for link in ("libdrmaa.so.1.0", "libdrmaa2.so"):
        (folder / link).symlink_to("libdrmaa.so")
    (folder / "drmaa").hardlink_to(built / "drmaa")
    return folder
