"""cgo programs, to which C types differ unless they are spelt alike."""

import os
import shutil
from pathlib import Path

import pytest

from harness import DATA, run
from harness.packages import install
from harness.users import in_child

PROGRAMS = {
    "drmaa1.go": ("lib", "2: exit status 2\n3: exit status 3\n"),
    "drmaa2.go": ("lib/drmaa-gridengine", "held true\nfailed 5\ntrue true\n"),
}


@pytest.mark.parametrize("source", PROGRAMS)
def test_a_go_program_compiles_and_runs(slurm, source):
    folder, expected = PROGRAMS[source]
    prefix = Path("prefix").absolute()
    install(prefix)
    shutil.copy(DATA / "clients" / source, ".")
    env = os.environ | {"CPATH": f"{prefix}/include", "GOPROXY": "off"}
    env |= dict.fromkeys(("LIBRARY_PATH", "LD_LIBRARY_PATH"), f"{prefix}/{folder}")

    def as_a_user():
        run("/usr/bin/go", "build", "-o", "program", source, env=env)
        assert run("./program", env=env) == expected

    in_child(as_a_user, unprivileged=True)


@pytest.mark.parametrize("language", ["c", "c++"])
def test_the_opaque_types_have_both_tags(installed, language):
    kinds = ("job_template", "attr_names", "attr_values", "job_ids")
    function = "int X(struct drmaa_X_s **s, struct drmaa_X_t **t, drmaa_X_t **bare) { return s == t && t == bare; }"
    lines = [function.replace("X", kind) for kind in kinds]
    lines += ["void early(drmaa_job_ids_t *jobs) { (void)jobs; }"]
    strict = ("-Wall", "-pedantic", "-Werror", "-std=c99" if language == "c" else "-std=c++98")
    program = "\n".join(["struct drmaa_job_ids_t; void early(struct drmaa_job_ids_t *);", "#include <drmaa.h>", *lines])
    assert run("cc", "-fsyntax-only", *strict, f"-I{installed}/../include", f"-x{language}", "-", input=program) == ""
