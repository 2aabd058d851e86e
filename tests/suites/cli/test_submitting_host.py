"""A submitting host whose clock is wrong, or whose sbatch is not Slurm's."""

import os
import subprocess
from pathlib import Path

import pytest

from harness import run
from harness.drmaa1 import HELD


@pytest.mark.parametrize("offset", ["-1d", "+1d"])
@pytest.mark.parametrize("transport", ["native", "commands"])
def test_its_clock_decides_nothing(slurm, built, transport, offset):
    command = [
        "faketime",
        "--exclude-monotonic",
        "-f",
        offset,
        built / "drmaa",
        f"--contact=slurm:transport={transport}",
    ]
    assert subprocess.run([*command, "run", "--", "sh", "-c", "exit 5"]).returncode == 5


def test_a_wrapper_that_comes_later_or_is_compiled_is_never_bypassed(slurm, connect, workdir, monkeypatch):
    monkeypatch.setenv("PATH", f"{workdir}:{os.environ['PATH']}")
    session = connect("slurm:transport=native")
    Path("wrapper.c").write_text(
        "#include <unistd.h>\n"
        'int main(int count, char **args) { if (count > 2) args[2] = "--comment=wrapped";\n'
        'return execv("/usr/bin/sbatch", args); }'
    )
    run("cc", "-o", "sbatch", "wrapper.c")
    assert slurm.record(session.run("/bin/true", **HELD))["Comment"] == "wrapped"
    session.close()
    assert slurm.record(connect("slurm:transport=native").run("/bin/true", **HELD))["Comment"] == "wrapped"
