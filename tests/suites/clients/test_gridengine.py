"""Programs that were built for Grid Engine, from Debian's packages."""

import os
from pathlib import Path

import pytest

from harness import DATA, run

CLIENTS = DATA / "clients"


@pytest.mark.parametrize("variable", ["LD_PRELOAD", "LD_LIBRARY_PATH"])
def test_a_c_program_runs_without_relinking(contact, gridengine, installed, variable):
    theirs = gridengine / "usr/lib/gridengine-drmaa"
    # What Grid Engine's library needs in turn is not installed, and is never loaded.
    flags = (f"-I{theirs}/include", f"-L{theirs}/lib", f"-Wl,-rpath,{theirs}/lib", "-Wl,--allow-shlib-undefined")
    run("cc", "-Werror", CLIENTS / "gridengine.c", *flags, "-ldrmaa")
    assert str(theirs) in run("ldd", "a.out")
    ours = installed / ("libdrmaa.so.1.0" if variable == "LD_PRELOAD" else "drmaa-gridengine")
    assert run("./a.out", env=os.environ | {variable: str(ours)}) == "count 2\nneighbour 77\nexit 1\nexit 3\n"
    assert Path("out.3").read_text() == ("on sandbox\n" if contact == "slurm" else "on \n")


def test_a_java_program_runs_through_drmaa_jar(contact, gridengine, installed):
    options = ("-Xcheck:jni", "-XX:TieredStopAtLevel=1", f"-Djava.library.path={installed}/drmaa-gridengine")
    output = run("java", *options, "-cp", gridengine / "usr/share/java/drmaa.jar", CLIENTS / "Jobs.java")
    assert output.splitlines() == [
        "before init: [NoActiveSessionException, true]",
        "bad contact: [InvalidContactStringException, true]",
        "second init: [AlreadyActiveSessionException, true]",
        f"contact: [{contact}, true]",
        "unset: [null, null, 1]",
        "set: [true, 3000]",
        "names: [true]",
        "exit: [true, 3, false]",
        "usage: [true]",
        "second wait: [InvalidJobException, true]",
        "held: [true]",
        "timeout: [ExitTimeoutException, true]",
        "wrong state: [ResumeInconsistentStateException, true]",
        "cancelled: [true, true, false]",
        "null: [NullPointerException, true]",
        "deleted: [InvalidJobTemplateException, true]",
        "bulk: [3, SIGUSR1]",
        "after exit: [NoActiveSessionException, true]",
    ]
    assert Path("out").read_bytes() == "café 😀 it's here\n".encode()
