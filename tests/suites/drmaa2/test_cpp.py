"""include/drmaa2.hpp"""

import os
import shutil
from pathlib import Path

import pytest

from harness import ROOT, run
from harness.programs import VALGRIND, compile_program

CASES = ["outcomes", "control_and_timeouts", "arrays", "every_field", "refusals", "lifetimes", "monitoring"]


@pytest.mark.parametrize("contact", ["local", "slurm"])
def test_the_wrapper(request, program, category, contact):
    if contact == "slurm":
        request.getfixturevalue("slurm")
    env = os.environ | {"DRMAA_CONTACT": contact}
    run(
        *VALGRIND, "--show-possibly-lost=no", program("wrapper", ".cpp"), *CASES, env=env, user="daemon", group="daemon"
    )


def test_a_lost_job_ends_the_wrappers_waits(program):
    (Path.home() / ".slurm_drmaa.conf").write_text("missing_jobs: reveal")
    run(program("wrapper", ".cpp"), "lost_jobs")


def test_the_wrapper_on_the_grid_engine_flavour(gridengine, workdir):
    source = workdir / "wrapper.cpp"
    source.write_text("#define DRMAA2_GRIDENGINE\n" + (ROOT / "c-tests/drmaa2/wrapper.cpp").read_text())
    run(
        compile_program(source, gridengine, workdir),
        "outcomes",
        "monitoring",
        env=os.environ | {"DRMAA_CONTACT": "local"},
    )


def test_the_wrapper_can_be_in_two_files_of_a_program_and_names_the_standard_that_it_needs(built):
    shutil.copy(ROOT / "examples/drmaa2_array.cpp", "one.cpp")
    Path("two.cpp").write_text("#include <drmaa2.hpp>\n")
    compiler = ["g++", f"-I{ROOT}/include", "-std=c++20", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror"]
    run(*compiler, "one.cpp", "two.cpp", f"-L{built}", "-ldrmaa2")
    with pytest.raises(AssertionError, match=r"needs C\+\+17"):
        run(*compiler, "-std=c++14", "-E", "two.cpp")
