"""How jobs end, on every backend. DRMAA_DUMMY tells the dummy backend what the command would have done."""

import os
import time
from pathlib import Path

import pytest

from harness import until
from harness.drmaa1 import DONE, FAILED, HELD, RUNNING, TERMINATE


def test_exit_statuses_and_signals(backend, connect):
    session = connect(backend.contact)
    jobs = {
        code: session.run("/bin/sh", "-c", f"exit {code}", v_env=[f"DRMAA_DUMMY=exit={code}"])
        for code in (0, 1, 53, 127, 139, 255)
    }
    jobs |= {
        f"SIG{name}": session.run("/bin/sh", "-c", f"kill -{name} $$", v_env=[f"DRMAA_DUMMY=signal={name}"])
        for name in ("SEGV", "KILL", "TERM", "USR1")
    }
    session.synchronize(list(jobs.values()))
    for end, job in jobs.items():
        assert session.state(job) == (DONE if end == 0 else FAILED)
        assert session.wait(job).end == end


def test_cancelled_before_it_starts(backend, connect):
    session = connect(backend.contact)
    job = session.run("/bin/true", **HELD)
    session.control(job, TERMINATE)
    assert session.state(job) == FAILED
    result = session.wait(job)
    assert result.end == "aborted"
    assert "start_time" not in result.usage
    assert (result.usage["walltime"], result.usage["cpu"], result.usage["hosts"]) == ("", "", "")


def test_cancelled_while_it_runs(backend, connect):
    session = connect(backend.contact)
    job = session.run("/bin/sh", "-c", "touch started; exec sleep 600", v_env=["DRMAA_DUMMY=run=600"])
    until(lambda: session.state(job) == RUNNING and (Path("started").exists() or not backend.runs_processes))
    session.control(job, TERMINATE)
    assert session.wait(job).end in ("SIGTERM", "SIGKILL")
    session.control(job, TERMINATE)


@pytest.mark.processes
def test_a_cancelled_job_that_exits_cleanly_is_no_success(backend, connect):
    session = connect(backend.contact)
    job = session.run("/bin/sh", "-c", "trap 'exit 0' TERM; touch started; while :; do sleep 0.1; done")
    until(Path("started").exists)
    session.control(job, TERMINATE)
    session.synchronize([job])
    assert session.state(job) == FAILED
    assert session.wait(job).end in ("SIGTERM", "SIGKILL")


@pytest.mark.processes
def test_jobs_that_cannot_start(backend, connect):
    session = connect(backend.contact)
    Path("plain").write_text("exit 0\n")
    ran = os.path.abspath("ran")
    expected = [
        ("aborted", session.run("/usr/bin/touch", ran, wd="missing")),
        ("aborted", session.run("/usr/bin/touch", ran, wd="missing too", output_path=None)),
        ("aborted", session.run("/usr/bin/touch", ran, input_path=":missing")),
        ("aborted", session.run("/usr/bin/touch", ran, output_path=":plain/out")),
        (127, session.run("/no/such/program")),
        (126, session.run("./plain")),
    ]
    assert [session.wait(job).end for _, job in expected] == [end for end, _ in expected]
    assert os.listdir() == ["plain"]


def test_usage_has_real_times(backend, connect):
    session, before = connect(backend.contact), time.time()
    usage = session.wait(session.run("/bin/sleep", "1.5", v_env=["DRMAA_DUMMY=run=1.5"])).usage
    submitted, started, ended = (int(usage[key]) for key in ("submission_time", "start_time", "end_time"))
    assert before - 1 <= submitted <= started < ended <= time.time() + 1
    assert int(usage["walltime"]) == ended - started
    assert usage["hosts"] and usage["queue"]
    assert {"cpu", "mem", "vmem"} <= usage.keys()


def test_a_start_time_is_kept(backend, connect):
    session, start = connect(backend.contact), int(time.time()) + 2
    job = session.run("/bin/true", start_time=time.strftime("%Y/%m/%d %H:%M:%S +00:00", time.gmtime(start)))
    # Slurm looks at a deferred job again when something else happens.
    until(lambda: time.time() > start)
    session.run("/bin/true")
    assert int(session.wait(job).usage["start_time"]) >= start
