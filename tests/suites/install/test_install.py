"""scripts/install, scripts/build-deb and cargo install"""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, DATA, ROOT, run
from harness.packages import QUICK_PROFILE, git_url, install

CLIENTS = DATA / "clients"
NAMES = ["drmaa", "drmaa-run", "drmaa-run-bulk", "drmaa-job-ps", "mpitile", "info-dynamic-slurm"]
DOCUMENTS = ["CHANGELOG.md", "LICENSE-APACHE", "LICENSE-MIT"]


def files(tree):
    return sorted(str(path.relative_to(tree)) for path in Path(tree).rglob("*") if not path.is_dir())


def test_programs_build_and_run_against_a_tree_that_was_moved(slurm, workdir):
    install("first place")
    tree = Path("first place").rename("moved").resolve()
    for compiler, source, package in (("cc", "hello.c", "drmaa"), ("c++", "hello.cpp", "drmaa2")):
        found = os.environ | {"PKG_CONFIG_PATH": str(tree / "lib/pkgconfig")}
        flags = shlex.split(run("pkg-config", "--cflags", "--libs", package, env=found))
        run(compiler, "-Wall", "-Wextra", "-Werror", shutil.copy(CLIENTS / source, workdir), "-o", package, *flags)
        assert str(tree) in run("ldd", package)
        for contact, on_slurm in (("local", ""), ("slurm:transport=native", "sandbox")):
            env = os.environ | {"DRMAA_CONTACT": contact, "DRMAA_LOG_LEVEL": "trace"}
            words = [f"./{package}", "echo $SLURM_CLUSTER_NAME >where; exit 5"]
            done = subprocess.run(words, env=env, capture_output=True, text=True)
            assert (done.returncode, done.stdout) == (0, "5\n"), done.stderr
            assert "through sbatch" not in done.stderr
            assert Path("where").read_text().strip() == on_slurm


@pytest.mark.parametrize("libdir", ["lib", "lib/x86_64-linux-gnu"])
def test_cmake_checks_the_version_and_has_a_target_for_each_flavour(workdir, libdir):
    install("prefix", "--libdir", libdir)
    version = run(BUILD / "drmaa", "--version").split()[-1]
    requests = {"0.1": 1, f"{version} EXACT": 1, "0.1...99": 1, "0.1 EXACT": 0, "99": 0, f"0.1...<{version}": 0}
    Path("CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.19)\nproject(client C)\n"
        + "".join(
            f'find_package(drmaa {asked} QUIET)\nmessage(STATUS "found ${{drmaa_FOUND}}")\n' for asked in requests
        )
        + "".join(
            f"add_executable({name} {CLIENTS}/hello.c)\ntarget_link_libraries({name} drmaa::{name})\n"
            for name in ("drmaa", "gridengine")
        )
    )
    output = run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={workdir}/prefix")
    assert [int(found) for found in re.findall(r"-- found (\d)", output)] == list(requests.values())
    run("cmake", "--build", "build")
    for name, soname in (("drmaa", "libdrmaa.so.1"), ("gridengine", "libdrmaa.so.1.0")):
        assert f"{workdir}/prefix/{libdir}/{soname} " in run("ldd", f"build/{name}")
        assert run(f"build/{name}", "exit 5", env=os.environ | {"DRMAA_CONTACT": "local"}) == "5\n"


def test_destdir_gets_everything_and_uninstall_takes_it_back():
    options = ("--destdir", "stage", "--libdir", "lib64")
    install("/opt/drmaa", *options)
    tree = Path("stage/opt/drmaa")
    assert files(tree) == sorted(
        [f"bin/{name}" for name in NAMES]
        + [f"share/man/man1/{name}.1" for name in NAMES]
        + [f"lib64/libdrmaa{ending}" for ending in (".so", ".so.1", ".so.1.0", "2.so")]
        + [f"lib64/drmaa-gridengine/libdrmaa{ending}" for ending in (".so", ".so.1.0", "2.so")]
        + ["include/drmaa.h", "include/drmaa2.h", "lib64/pkgconfig/drmaa.pc", "lib64/pkgconfig/drmaa2.pc"]
        + ["include/drmaa2.hpp", "lib64/cmake/drmaa/drmaa-config.cmake", "lib64/cmake/drmaa/drmaa-config-version.cmake"]
        + [f"share/doc/libdrmaa/{name}" for name in (*DOCUMENTS, *(file.name for file in BUILD.glob("THIRD-*")))]
        + ["share/bash-completion/completions/drmaa", "share/fish/vendor_completions.d/drmaa.fish"]
        + ["share/zsh/site-functions/_drmaa"]
    )
    assert all((tree / name).stat().st_size for name in files(tree))
    for name, soname in (("libdrmaa.so", "libdrmaa.so.1"), ("drmaa-gridengine/libdrmaa.so", "libdrmaa.so.1.0")):
        assert f"soname: [{soname}]" in run("readelf", "-d", tree / "lib64" / name)
    install("/opt/drmaa", *options, "--uninstall")
    assert files(tree) == []


def test_another_library_s_files_are_never_uninstalled_nor_replaced_silently():
    theirs = ["bin/drmaa-run", "include/drmaa.h", "lib/libdrmaa.so.1"]
    for name in theirs:
        Path(name).parent.mkdir()
        Path(name).touch()
    with pytest.raises(AssertionError, match="is not installed in"):
        install(".", "--uninstall")
    assert files(".") == theirs
    script = [ROOT / "scripts/install", "--from", BUILD, "--without-gridengine", "--prefix", "."]
    warnings = [subprocess.run(script, capture_output=True, text=True, check=True).stderr for _ in range(2)]
    assert "replacing the other DRMAA library" in warnings[0] and warnings[1] == ""


def test_an_ordinary_user_installs_to_their_home(built, workdir):
    for folder in ("scripts", "include", "packaging"):
        shutil.copytree(ROOT / folder, workdir / folder)
    for name in DOCUMENTS:
        shutil.copy(ROOT / name, workdir)
    script = (workdir / "scripts/install", "--from", built, "--without-gridengine")
    assert "export DRMAA_LIBRARY_PATH=" in run(*script, user="daemon")
    assert run(Path.home() / ".local/bin/drmaa", "--contact", "local", "run", "echo", "hello") == "hello\n"
    refused = subprocess.run([*script, "--prefix", "/usr"], user="daemon", capture_output=True, text=True)
    assert (refused.returncode, "can't write to /usr" in refused.stderr) == (1, True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--libdir", "../x"], "--libdir must be"), (["--from", "/nowhere"], "has not been built"), (["-x"], "unknown")],
)
def test_refusals_name_the_cause(options, cause):
    with pytest.raises(AssertionError, match=cause):
        install("prefix", *options)
    assert files(".") == []


def test_the_debian_package_runs_a_job():
    package = run(ROOT / "scripts/build-deb", "--from", ROOT / "target/release", "--output", ".").strip()
    assert "libc6" in run("dpkg-deb", "--field", package, "Depends")
    run("dpkg", "--dry-run", "--install", package)
    run("dpkg-deb", "--extract", package, "root")
    assert all(Path("root", name).exists() for name in files("root"))
    local = os.environ | {"DRMAA_CONTACT": "local"}
    # The library goes first, so that it has to find the command.
    [library] = Path("root").resolve().glob("usr/lib/*/libdrmaa.so.1")
    run("cc", CLIENTS / "hello.c", "-Iroot/usr/include", library, f"-Wl,-rpath,{library.parent}")
    assert run("./a.out", "exit 4", env=local) == "4\n"
    assert run("root/usr/bin/drmaa", "run", "--", "echo", "hello", env=local) == "hello\n"


def test_the_debian_package_refuses_options_that_it_would_override():
    with pytest.raises(AssertionError, match="unknown argument --prefix"):
        run(ROOT / "scripts/build-deb", "--from", BUILD, "--output", ".", "--prefix", "/opt")


def test_cargo_install_from_git_runs_a_job(workdir):
    (workdir / "quick.toml").write_text(QUICK_PROFILE)
    with git_url() as (url, env):
        run("cargo", "install", "--locked", "--config", "quick.toml", "--root", workdir, "--git", url, env=env)
    assert run("bin/drmaa", "--contact", "local", "run", "--", "echo", "hello") == "hello\n"
