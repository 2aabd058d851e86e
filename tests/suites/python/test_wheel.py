"""pip install, into a fresh virtual environment outside the checkout."""

import os
import sys
import zipfile
from pathlib import Path

from harness import ROOT, run
from harness.packages import OUR_API, QUICK_PROFILE, THEIR_API, TOOLS, git_url


def check_installing(requirement, tools):
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    pip = (sys.executable, "-m", "pip", "--python", "venv/bin/python")
    run(*pip, "install", "--no-cache-dir", requirement, "drmaa==0.7.9", env=tools)
    clean = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "DRMAA_LIBRARY_PATH")}
    library = run("venv/bin/python", "-m", "libdrmaa", "path", env=clean).strip()
    assert library.startswith(str(Path("venv").resolve()))
    for contact in ("local", "slurm"):
        env = clean | {"DRMAA_CONTACT": contact}
        assert run("venv/bin/python", "-c", THEIR_API, env=env | {"DRMAA_LIBRARY_PATH": library}) == "4\n"
        assert run("venv/bin/python", "-c", OUR_API, env=env) == "3\n"
    assert run("venv/bin/drmaa", "--contact", "local", "run", "echo", "hello", env=clean) == "hello\n"
    assert run("venv/bin/drmaa-run", "cat", input="fed", env=clean | {"DRMAA_CONTACT": "local"}) == "fed"


def test_the_wheel(slurm):
    built = ROOT / "target/release"
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, env=TOOLS | {"DRMAA_WHEEL_FROM": str(built)})
    # That is what Debian 12 links against, though its own glibc is 2.36.
    [wheel] = Path().glob("libdrmaa-*-py3-none-manylinux_2_34_*.whl")
    assert "libdrmaa/py.typed" in zipfile.ZipFile(wheel).namelist()
    check_installing(wheel.resolve(), TOOLS)
    # So it is tied to no Slurm release.
    assert "slurm" not in run("readelf", "-d", *Path("venv").glob("lib/*/site-packages/libdrmaa/lib/*"))


def test_a_git_url(slurm, workdir):
    # pip builds below TMPDIR, and cargo reads the settings of the folders above its own.
    (workdir / ".cargo").mkdir()
    (workdir / ".cargo/config.toml").write_text(QUICK_PROFILE)
    with git_url() as (url, tools):
        check_installing(f"git+{url}", tools | {"TMPDIR": str(workdir)})
