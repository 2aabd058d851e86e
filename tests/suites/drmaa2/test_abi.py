"""The binary interface: symbols, layouts and constants."""

import pytest

from harness import BUILD, DATA, ROOT, run

STANDARD = set((DATA / "exports/drmaa2.txt").read_text().split())
VENDOR = set((DATA / "exports/drmaa2-gridengine.txt").read_text().split())


def symbols(file, which):
    names = run("nm", "-D", which, "--format=just-symbols", file).split()
    return {name for name in names if name.lower().startswith(("drmaa2_", "uge_"))}


def test_exports():
    aliases = {"drmaa2_j_get_jt", "drmaa2_jarray_get_job_template", "drmaa2_r_get_rtemplate"}
    extensions = {"drmaa2_jsession_set_temporary", "drmaa2_j_get_output_path"}
    extensions |= {
        "drmaa2_jsession_make_private_folder",
        "drmaa2_jsession_passes_variable",
        "drmaa2_jsession_get_clock_offset",
    }
    assert len(STANDARD - aliases - extensions) == 115 + 8
    assert symbols(BUILD / "libdrmaa.so", "--defined-only") == STANDARD


def test_exports_of_the_grid_engine_flavour(gridengine):
    assert symbols(gridengine / "libdrmaa2.so", "--defined-only") == STANDARD | VENDOR


@pytest.mark.parametrize("flavour", ["-UDRMAA2_GRIDENGINE", "-DDRMAA2_GRIDENGINE"])
def test_layouts_and_constants(flavour):
    check = ["-fsyntax-only", "-Wall", "-pedantic", "-Werror", flavour, f"-I{ROOT}/include"]
    run("gcc", "-std=c99", *check, ROOT / "c-tests/drmaa2/layout.c")
    run("g++", "-std=c++11", *check, "-xc++", ROOT / "include/drmaa2.h")


def test_the_programs_that_run_under_valgrind_use_every_symbol(program):
    used = [symbols(program(name), "--no-sort") for name in ("memory", "sessions", "reservations")]
    assert set.union(*used) == STANDARD
