import os

import pytest

NAMES = ("drmaa", "drmaa-run", "drmaa-run-bulk", "drmaa-job-ps")


@pytest.fixture(autouse=True)
def command_on_path(built, workdir, monkeypatch):
    folder = workdir.parent / "bin"
    folder.mkdir()
    for name in NAMES:
        (folder / name).symlink_to(built / "drmaa")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    for name in ("NO_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "CI"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(params=["local", "slurm", "pilot"])
def contact(request, monkeypatch):
    """Each backend that runs processes, as DRMAA_CONTACT."""
    if request.param != "local":
        request.getfixturevalue("slurm")
    monkeypatch.setenv("DRMAA_CONTACT", request.param)
    return request.param


@pytest.fixture
def local(monkeypatch):
    monkeypatch.setenv("DRMAA_CONTACT", "local")
