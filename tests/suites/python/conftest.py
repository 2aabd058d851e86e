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
