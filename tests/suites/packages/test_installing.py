"""Installing, replacing and removing each package."""

import os
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from harness import ROOT, run
from harness.drmaa1 import refusal
from harness.packages import THEIR_API, TOOLS, enter_scratch_root
from harness.programs import VALGRIND

RPM = ("rpm", "--dbpath", "/var/lib/scratch-rpm", "--force-debian")

# It goes on each time that it gets a line.
LASTING_CLIENT = """
import libdrmaa
def status(session, code):
    return session.submit("sh", "-c", f"exit {code}").result().exit_status
slurm = libdrmaa.Session(contact="slurm:transport=commands")
input("replace\\n")
native, local = libdrmaa.Session(contact="slurm:transport=native"), libdrmaa.Session(contact="local")
held = [session.submit("sh", "-c", "exit 6", hold=True) for session in (native, local)]
print(status(slurm, 3), status(native, 4))
input("remove\\n")
for job in held:
    job.release()
print(*(job.result().exit_status for job in held), status(native, 7), status(local, 8))
"""


def check_lasting_client(python, replace, remove, **variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    env = os.environ | variables
    with subprocess.Popen([python, "-uc", LASTING_CLIENT], env=env, user="daemon", group="daemon", **pipes) as client:
        for name, command, then in (("replace", replace, "3 4\n"), ("remove", remove, "6 6 7 8\n")):
            assert client.stdout.readline() == f"{name}\n"
            run(*command, env=TOOLS)
            client.stdin.write("\n")
            assert client.stdout.readline() == then
    assert client.returncode == 0


def check_system_package(client, libdir, replace, remove):
    """The package is installed in /usr."""
    # Debian's linker doesn't search lib64.
    search = [f"-L{libdir}", f"-Wl,-rpath,{libdir}"] if libdir.name == "lib64" else []
    assert client("hello.c", *search, "-ldrmaa") == client("hello.cpp", *search, "-ldrmaa2") == (5, "sandbox")
    assert run("/usr/bin/drmaa", "--contact", "slurm", "run", "echo", "hello", user="daemon") == "hello\n"
    # Debian's own cache of libraries serves as RHEL's.
    run("ldconfig", libdir)
    for variables in ({}, {"DRMAA_LIBRARY_PATH": "libdrmaa.so.1"}):
        assert run(sys.executable, "-c", THEIR_API, env=os.environ | variables) == "4\n"
    assert "DRMAA" in run("man", "drmaa-run")
    found = [f"-Ddrmaa_DIR={libdir}/cmake/drmaa"] if search else []
    run("cmake", "-S", ROOT / "examples", "-B", "build", *found)
    run("cmake", "--build", "build", "--target", "array_in_c")

    files = {path for folder in ("/usr/bin", "/usr/include", libdir) for path in Path(folder).glob("*drmaa*")}
    shutil.copytree(ROOT / "python/libdrmaa", "libdrmaa")
    check_lasting_client("/usr/bin/python3", replace, remove, DRMAA_LIBRARY_PATH=f"{libdir}/libdrmaa.so.1")
    assert len(files) > 10 and not [path for path in files if os.path.lexists(path)]


@pytest.mark.isolated
def test_the_deb(release, slurm, client):
    enter_scratch_root()
    # As on a login node, where Debian's slurm-client brings no public libslurm.
    for public in Path("/usr/lib").glob("*/libslurm.so*"):
        public.unlink()
    install = ("dpkg", "--install", release.deb)
    run(*install)
    [library] = Path("/usr/lib").glob("*/libdrmaa.so.1")
    assert "libdrmaa.so.1 " in run("ldconfig", "--print-cache")
    assert run("dpkg", "--verify", "libdrmaa") == ""
    check_system_package(client, library.parent, install, ("dpkg", "--remove", "libdrmaa"))


@pytest.mark.isolated
def test_the_rpm(release, slurm, client):
    enter_scratch_root()
    # Debian's glibc is in no RPM database. test_contents.py checks the requirements.
    run(*RPM, "--install", "--nodeps", release.rpm)
    run(*RPM, "--verify", "--nodeps", "libdrmaa")
    replace = (*RPM, "--upgrade", "--replacepkgs", "--nodeps", release.rpm)
    check_system_package(client, Path("/usr/lib64"), replace, (*RPM, "--erase", "libdrmaa"))


def test_the_wheel(release, slurm):
    run("/usr/bin/python3", "-m", "venv", "--without-pip", "venv")
    pip = (sys.executable, "-m", "pip", "--python", "venv/bin/python")
    run(*pip, "install", release.wheel, env=TOOLS)
    replace = (*pip, "install", "--force-reinstall", release.wheel)
    check_lasting_client("venv/bin/python", replace, (*pip, "uninstall", "--yes", "libdrmaa"))


def test_a_client_goes_on_with_the_command_of_another_version(built, slurm, connect, workdir, monkeypatch):
    Path("drmaa").write_text(
        f'#!/bin/sh\n[ "$1" = --slurm-helper ] && shift 2 && set -- --slurm-helper 0/1 "$@"\nexec {built}/drmaa "$@"'
    )
    Path("drmaa").chmod(0o755)
    monkeypatch.setenv("DRMAA_EXECUTABLE", str(workdir / "drmaa"))
    assert "of another version" in refusal(connect, "slurm:transport=native").text
    for contact in ("slurm", "local", "pilot"):
        session = connect(contact)
        assert session.wait(session.run("sh", "-c", "exit 3")).end == 3
        session.close()


def test_the_tarball_after_a_move(release, slurm, client, workdir, monkeypatch):
    with tarfile.open(release.tarball) as tarball:
        [top] = {name.split("/")[0] for name in tarball.getnames()}
        tarball.extractall()
    tree = Path(top).rename("moved here").resolve()
    monkeypatch.setenv("PKG_CONFIG_PATH", str(tree / "lib/pkgconfig"))
    assert client("hello.c", *shlex.split(run("pkg-config", "--cflags", "--libs", "drmaa"))) == (5, "sandbox")
    assert run(tree / "bin/drmaa", "--contact", "pilot", "run", "echo", "hello", user="daemon") == "hello\n"

    # A project outside the checkout.
    shutil.copytree(ROOT / "examples", "project")
    run(
        "cmake",
        "-S",
        "project",
        "-B",
        "build",
        f"-DCMAKE_PREFIX_PATH={tree}",
        "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror",
    )
    run("cmake", "--build", "build")
    monkeypatch.setenv("DRMAA_CONTACT", "slurm:transport=native")

    def checked(*command):
        return run(*VALGRIND, *command, user="daemon", group="daemon").splitlines()

    assert [line.split("_")[1] for line in checked("build/array")] == [f"{n}: exit status {n % 2}" for n in range(1, 5)]
    assert len(list(workdir.glob("task-?.out"))) == 4
    [submitted] = checked("build/resume", "true")
    assert checked("build/resume") == [f"{submitted.split()[-1]}: exit status 0"]
