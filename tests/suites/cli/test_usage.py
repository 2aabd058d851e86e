"""What a job used takes a question to accounting, which may be slow."""

import json
import shutil
from pathlib import Path

from harness import until
from harness.command import drmaa


def test_only_wait_asks_for_usage_and_it_is_patient(new_slurm, workdir):
    cluster, contact = new_slurm(accounting=True), ("--contact", "slurm:transport=commands")
    script = f'#!/bin/sh\necho "$@" >>{workdir}/asked; sleep 3; exec {shutil.which("sacct")} "$@"\n'
    slow = workdir.parent / "bin" / "sacct"
    slow.write_text(script)
    slow.chmod(0o755)
    assert (drmaa(*contact, "run", "true").returncode, Path("asked").exists()) == (0, False)
    until(lambda: cluster.run("sacct", "-nj1.batch", "-oState").strip() == "COMPLETED")
    [job] = json.loads(drmaa(*contact, "wait", "--json", "1").stdout)["jobs"]
    assert job["cpu_seconds"] is not None
