"""Snakemake with snakemake-executor-plugin-drmaa. Only DRMAA_CONTACT differs between the runs."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import DATA
from harness.pages import example


@pytest.mark.parametrize("contact", ["slurm", "local", "pilot"], indirect=True)
def test_a_workflow_with_a_failing_rule(contact, request):
    shutil.copy(DATA / "clients/Snakefile", ".")
    line = shlex.split(example("migrating.md", __file__).replace("\\\n", ""))
    done = subprocess.run(
        [sys.executable, "-m", *line, "--keep-going", "--seconds-between-status-checks", "1"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (done.returncode, set(re.findall(r"Error in rule (\w+)", done.stdout))) == (1, {"broken"}), done.stdout
    assert (Path("joined.txt").read_text(), Path("never.txt").exists()) == ("PART\n", False)
    logs = "".join(path.read_text() for path in Path("logs").iterdir())
    assert "to the log\n" in logs and "broken on purpose\n" in logs

    jobs = re.findall(r"external jobid (\d+)", done.stdout)
    assert len(jobs) == 3
    if contact == "slurm":
        records = map(request.getfixturevalue("slurm").record, jobs)
        assert sorted((job["JobState"], job["MinMemoryNode"], job["TimeLimit"]) for job in records) == [
            ("COMPLETED", "200M", "00:01:00"),
            ("COMPLETED", "300M", "00:02:00"),
            ("FAILED", "200M", "00:01:00"),
        ]
