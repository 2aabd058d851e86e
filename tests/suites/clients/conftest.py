import pytest

from harness import run
from harness.packages import TOOLS, cached, install


@pytest.fixture(params=["slurm", "local"])
def contact(request, built, monkeypatch):
    """The two settings that an existing client needs, for each backend."""
    if request.param != "local":
        request.getfixturevalue("slurm")
    monkeypatch.setenv("DRMAA_CONTACT", request.param)
    monkeypatch.setenv("DRMAA_LIBRARY_PATH", str(built / "libdrmaa.so.1"))
    return request.param


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The lib folder of an installed tree."""
    prefix = tmp_path_factory.mktemp("prefix")
    install(prefix)
    return prefix / "lib"


@pytest.fixture(scope="session")
def gridengine():
    """Debian's Grid Engine client packages, unpacked and not installed."""
    with cached("gridengine") as folder:
        if not (folder / "root").exists():
            folder.mkdir(exist_ok=True)
            packages = ("gridengine-drmaa-dev", "gridengine-drmaa1.0", "libdrmaa1.0-java")
            run("apt-get", "download", *packages, cwd=folder, env=TOOLS)
            for package in folder.glob("*.deb"):
                run("dpkg-deb", "--extract", package, folder / "partial")
            (folder / "partial").rename(folder / "root")
    return folder / "root"
