"""The Grid Engine flavour, under an unchanged uge-drmaa2 and from C."""

import os
import sys

import pytest

from harness import DATA, run
from harness.programs import VALGRIND, compile_program

PARTS = [(contact, part) for contact in ("local:slots=2", "slurm") for part in ("jobs", "arrays", "monitoring")]


@pytest.mark.parametrize("contact, part", [*PARTS, ("slurm", "reservations")])
def test_uge_drmaa2(request, gridengine, contact, part):
    if contact == "slurm":
        request.getfixturevalue("reservable")
    # The debugging allocator overwrites what Python frees, which shows any string that we read too late.
    env = os.environ | {"DRMAA_CONTACT": contact, "LD_LIBRARY_PATH": str(gridengine), "PYTHONMALLOC": "debug"}
    run(sys.executable, DATA / "clients/uge_client.py", part, env=env)


def test_the_other_vendor_functions(gridengine, workdir, monkeypatch):
    monkeypatch.setenv("DRMAA_CONTACT", "dummy")
    run(*VALGRIND, compile_program("c-tests/drmaa2/vendor.c", gridengine, workdir))
