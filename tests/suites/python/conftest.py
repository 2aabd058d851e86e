import shutil
from pathlib import Path

import cloudpickle
import pytest

from harness import ROOT


@pytest.fixture(autouse=True)
def package_from_the_checkout(built, monkeypatch):
    monkeypatch.setenv("DRMAA_LIBRARY_PATH", str(built / "libdrmaa.so"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.syspath_prepend(ROOT / "python")


@pytest.fixture
def libdrmaa(package_from_the_checkout):
    import libdrmaa

    return libdrmaa


@pytest.fixture(params=["local", "slurm"])
def session(request, libdrmaa):
    if request.param == "slurm":
        request.getfixturevalue("slurm")
    with libdrmaa.Session(contact=request.param) as session:
        yield session


@pytest.fixture(scope="session")
def readable_packages(built):
    """A folder with this package and cloudpickle, which every user can read."""
    folder = built / "packages"
    for package in (ROOT / "python/libdrmaa", Path(cloudpickle.__file__).parent):
        shutil.copytree(package, folder / package.name)
    return folder


@pytest.fixture
def python(readable_packages, monkeypatch):
    """An interpreter that an ordinary user can run with both."""
    monkeypatch.setenv("PYTHONPATH", str(readable_packages))
    return "/usr/bin/python3"
