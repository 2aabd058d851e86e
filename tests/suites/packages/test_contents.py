"""What the packages hold, and what they ask of a machine."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from harness import ROOT, run
from harness.packages import RELEASE_BUILD, RELEASE_TOOLS, TOOLS

VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
BINARIES = {
    "drmaa": RELEASE_BUILD / "drmaa",
    "libdrmaa.so.1": RELEASE_BUILD / "libdrmaa.so",
    "libdrmaa.so.1.0": RELEASE_BUILD.parent / "gridengine/release/libdrmaa.so",
}


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_each_package_has_the_version_and_a_checksum(release):
    packages = [release.wheel, release.sdist, release.rpm, release.deb, release.tarball]
    checked = run("sha256sum", "--check", "--strict", "SHA256SUMS", cwd=release.folder).splitlines()
    assert sorted(checked) == sorted(f"{package.name}: OK" for package in packages)
    assert len(list(release.folder.iterdir())) == 6
    assert {re.split("[-_]|.tar", package.name)[1] for package in packages} == {VERSION}
    assert run(BINARIES["drmaa"], "--version").split() == ["drmaa", VERSION]


def test_all_hold_the_same_binaries_and_the_licences_of_their_parts(release):
    shutil.unpack_archive(release.wheel, "wheel", "zip")
    shutil.unpack_archive(release.tarball, "tarball")
    run("dpkg-deb", "--extract", release.deb, "deb")
    Path("rpm").mkdir()
    run("bash", "-c", 'set -o pipefail; rpm2archive - <"$0" | tar -xzC rpm', release.rpm)
    for tree in ("wheel", "tarball", "deb", "rpm"):
        files = [path for path in Path(tree).rglob("*") if path.is_file() and not path.is_symlink()]
        found = {path.name: digest(path) for path in files if path.read_bytes().startswith(b"\x7fELF")}
        assert found == {name: digest(path) for name, path in BINARIES.items()}, tree
        [licences] = Path(tree).rglob("THIRD-PARTY-LICENSES")
        assert "==> rusqlite-" in licences.read_text()


def test_the_binaries_need_only_glibc_and_name_no_folder_of_the_builder(release):
    for binary in BINARIES.values():
        needed = set(re.findall(r"NEEDED.*\[(\w+)", run("readelf", "--dynamic", binary)))
        assert "libc" in needed and needed <= {"libc", "libm", "libdl", "libpthread", "ld"}
        assert not re.search(re.escape(bytes(ROOT)) + b"/|cargo/registry/", binary.read_bytes())


def test_auditwheel_agrees_with_the_tag(release):
    verdict = " ".join(run(RELEASE_TOOLS / "auditwheel", "show", release.wheel).split())
    tag = release.wheel.stem.split("-")[-1]
    assert tag.startswith("manylinux_2_28_") and f'consistent with the following platform tag: "{tag}"' in verdict


def test_the_rpm_requires_only_what_glibc_2_28_provides(release, old_glibc):
    libraries = "".join(f"{path}\n" for path in old_glibc.libraries.glob("*.so*"))
    provided = run("/usr/lib/rpm/elfdeps", "--provides", input=libraries).splitlines()
    required = [line for line in run("rpm", "-qp", "--requires", release.rpm).splitlines() if "rpmlib(" not in line]
    assert "libc.so.6(GLIBC_2.28)(64bit)" in required
    assert set(required) - set(provided) <= {"rtld(GNU_HASH)"}
    ours = run("rpm", "-qp", "--provides", release.rpm).splitlines()
    assert {"libdrmaa.so.1()(64bit)", "libdrmaa.so.1.0()(64bit)"} <= set(ours)


def test_the_deb_requires_only_glibc_2_28(release):
    assert run("dpkg-deb", "--field", release.deb, "Depends") == "libc6 (>= 2.28)\n"


def test_the_sdist_is_the_checkout(release):
    """So it builds, as the test of a git URL shows."""
    tracked = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT, env=TOOLS)
    held = {name.split("/", 1)[1] for name in run("tar", "-tzf", release.sdist).splitlines()}
    assert held == {name for name in tracked.split("\0") if (ROOT / name).is_file()} | {"PKG-INFO"}


def doctor(*options):
    report = json.loads(run(BINARIES["drmaa"], *options, "doctor", "--json"))
    return {fact["topic"]: fact["text"] for fact in report["facts"]}


def test_doctor_lists_the_slurm_releases(release):
    assert doctor("--contact", "dummy")["native transport"].startswith("built for Slurm 22.05, 24.11")


@pytest.mark.parametrize(
    ("version", "why"),
    [
        ("23.11.4", "this is Slurm 23.11.4, and libdrmaa was built for Slurm 22.05, 24.11"),
        ("22.051", "this is Slurm 22.051, and libdrmaa was built for"),
        ("24.11.5", "lib/libslurm.so.42 is not the libslurm of Slurm 24.11"),
    ],
)
def test_a_libslurm_of_another_release_is_never_used(release, slurm, workdir, monkeypatch, version, why):
    for folder in ("bin", "lib"):
        Path(folder).mkdir()
    Path("bin/sbatch").write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exec echo slurm {version}\nexec /usr/bin/sbatch "$@"'
    )
    Path("bin/sbatch").chmod(0o755)
    [real] = Path("/usr/lib").glob("*/libslurm.so.38")
    for number in (40, 42):
        Path(f"lib/libslurm.so.{number}").symlink_to(real)
    monkeypatch.setenv("PATH", f"{workdir}/bin:{os.environ['PATH']}")
    transport = doctor("--contact", "slurm")["transport"]
    assert transport.startswith("commands, because ") and why in transport
    assert run(BINARIES["drmaa"], "--contact", "slurm", "run", "echo", "hello") == "hello\n"


def test_a_folder_without_headers_is_refused_at_once(workdir):
    env = TOOLS | {"SLURM_INCLUDE_DIR": f"/usr/include:{workdir}"}
    done = subprocess.run([ROOT / "scripts/release"], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"{workdir}, which has no slurm/slurm_version.h" in done.stderr
