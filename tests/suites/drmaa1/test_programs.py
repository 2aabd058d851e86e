"""The C and C++ programs in c-tests/drmaa1 and examples, and drmaa-python."""

import os
import re
import subprocess
import sys
from ctypes import c_size_t
from pathlib import Path

import pytest

from harness import ROOT, run
from harness.drmaa1 import ANY, Code, refusal
from harness.programs import VALGRIND, compile_program


@pytest.fixture(scope="module")
def programs(built):
    sources = [*(ROOT / "c-tests/drmaa1").glob("*.c*"), ROOT / "examples/array.c"]
    return {source.stem: compile_program(source, built, built, link=source.stem != "unload") for source in sources}


@pytest.fixture(
    params=[
        "dummy",
        "local",
        pytest.param("slurm:transport=native", marks=pytest.mark.native),
        "slurm:transport=commands",
    ]
)
def contact(request):
    if request.param.startswith("slurm"):
        request.getfixturevalue("slurm")
    return request.param


@pytest.mark.parametrize("name", ["api", "threads"])
def test_under_valgrind(programs, contact, name):
    assert run(*VALGRIND, programs[name], contact) == ""


@pytest.mark.parametrize(
    "habit",
    [
        "ignores_sigchld",
        "handles_signals",
        "waits_for_all_children",
        "closes_its_streams",
        "forks",
        "closes_descriptors_after_a_fork",
        "cancels_a_thread",
    ],
)
def test_hosts(programs, contact, habit):
    assert run(programs["hosts"], habit, contact, timeout=300) == ""


def test_unloading(programs, contact, built):
    assert run(programs["unload"], "./libdrmaa.so", contact, cwd=built) == ""


def test_an_id_is_never_cut(connect):
    session = connect("dummy")
    error = refusal(session.call, "run_job", b"   ", c_size_t(3), session.template("x", v_env=["DRMAA_DUMMY=run=600"]))
    job = re.search(r"(\d+); the job was cancelled", error.text)[1]
    assert (error.code, refusal(session.wait, ANY).code) == (Code.INVALID_ARGUMENT, Code.INVALID_JOB)
    assert session.wait(job).end != 0


def test_a_closed_stderr_pipe_does_not_kill_the_host(programs):
    reader, writer = os.pipe()
    os.close(reader)
    logging = os.environ | {"DRMAA_LOG_LEVEL": "TRACE"}
    assert subprocess.run([programs["api"], "dummy"], stderr=writer, env=logging).returncode == 0
    os.close(writer)


@pytest.mark.unprivileged
def test_the_example(slurm, programs):
    assert re.fullmatch(r"(\d+)_1 exited with 0\n\1_2 exited with 1\n\1_3 exited with 0\n", run(programs["array"]))
    assert Path("task-3.out").read_text() == "task 3\n"


def test_drmaa_python(slurm, built):
    script = """if True:
        import drmaa
        with drmaa.Session() as session:
            job = session.createJobTemplate()
            job.remoteCommand, job.args = "/bin/sh", ["-c", "exit ${SLURM_ARRAY_TASK_ID:-7}"]
            job.nativeSpecification = "--mem=2G"
            ids = [session.runJob(job), *session.runBulkJobs(job, 1, 3, 1)]
            print(session.drmsInfo.split()[0], [session.wait(id, 120).exitStatus for id in ids])
    """
    environment = os.environ | {"DRMAA_LIBRARY_PATH": str(built / "libdrmaa.so")}
    assert run(sys.executable, "-c", script, env=environment) == "SLURM [7, 1, 2, 3]\n"


def test_exports(built):
    exported = {line.split()[-1] for line in run("nm", "-D", "--defined-only", built / "libdrmaa.so").splitlines()}
    declared = set(re.findall(r"\b(drmaa_\w+)\(", (ROOT / "include/drmaa.h").read_text()))
    assert {name for name in exported if not name.lower().startswith("drmaa2_")} == declared
    assert len(declared) == 38
    dynamic = run("readelf", "-d", built / "libdrmaa.so")
    assert "[libdrmaa.so.1]" in dynamic and "slurm" not in dynamic
