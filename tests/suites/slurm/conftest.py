import os
import shutil

import pytest


@pytest.fixture(params=[pytest.param("native", marks=pytest.mark.native), "commands"])
def contact(request):
    return f"slurm:transport={request.param}"


@pytest.fixture
def fake_command(workdir, monkeypatch):
    """Puts a shell script on PATH in place of one of Slurm's commands, which it can call as $REAL."""
    folder, path = workdir.parent / "bin", os.environ["PATH"]
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{path}")

    def install(name, script):
        (folder / "new").write_text(f"#!/bin/sh\nREAL={shutil.which(name, path=path)}\n{script}\n")
        (folder / "new").chmod(0o755)
        (folder / "new").rename(folder / name)

    return install
