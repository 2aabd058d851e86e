"""drmaa-python, alone and the way a portal such as Galaxy uses it. Each client is a process of its own."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import until
from harness.users import in_child


def as_client(work):
    """Runs `work(drmaa, session)` in a new process, since drmaa-python loads its library once, at import."""

    def client():
        import drmaa

        with drmaa.Session() as session:
            work(drmaa, session)

    in_child(client)


def script(session, text, **attributes):
    template = session.createJobTemplate()
    for name, value in ({"remoteCommand": "sh", "args": ["-c", text]} | attributes).items():
        setattr(template, name, value)
    return template


def test_jobs_arrays_control_and_errors(contact):
    def work(drmaa, session):
        forever = drmaa.Session.TIMEOUT_WAIT_FOREVER
        assert (session.version, session.contact) == ((1, 0), contact)
        template = script(session, 'echo "$WHO"; exit 3', jobEnvironment={"WHO": "it's é"}, outputPath=":out")
        info = session.wait(session.runJob(template), forever)
        assert (info.hasExited, info.exitStatus, info.hasSignal, info.wasAborted) == (True, 3, False, False)
        assert float(info.resourceUsage["end_time"]) >= float(info.resourceUsage["submission_time"]) > 0
        assert Path("out").read_text() == "it's é\n"

        template = script(session, "kill -USR2 $$", outputPath=f":task.{drmaa.JobTemplate.PARAMETRIC_INDEX}")
        tasks = session.runBulkJobs(template, 2, 6, 4)
        session.synchronize([drmaa.Session.JOB_IDS_SESSION_ALL], forever, False)
        assert [session.wait(task, 0).terminatedSignal for task in tasks] == ["SIGUSR2"] * 2
        assert sorted(os.listdir()) == ["out", "task.2", "task.6"]

        held = session.runJob(script(session, "true", jobSubmissionState=drmaa.JobSubmissionState.HOLD_STATE))
        assert session.jobStatus(held) == drmaa.JobState.USER_ON_HOLD
        with pytest.raises(drmaa.ExitTimeoutException):
            session.wait(held, 0)
        session.control(held, drmaa.JobControlAction.TERMINATE)
        assert session.wait(held, forever).wasAborted
        with pytest.raises(drmaa.InvalidAttributeValueException, match="code 14: .*--time"):
            session.runJob(script(session, "true", nativeSpecification="--time=soon"))

    as_client(work)


def test_a_portal_that_polls_restarts_and_cancels(contact):
    gate = "until [ -e go ]; do sleep 0.2; done"
    scripts = {"early": "true", "early failure": "exit 1", "late": gate, "late failure": f"{gate}; exit 2"}
    scripts |= {f"cancelled {n}": "sleep 600" for n in range(2)} | {f"more {n}": gate for n in range(6)}

    def before_the_restart(drmaa, session):
        def submit(name):
            template = script(session, scripts[name], nativeSpecification="--ntasks=1 --mem=50 --time=1:00")
            job = session.runJob(template)
            session.deleteJobTemplate(template)
            return name, job

        with ThreadPoolExecutor(4) as threads:
            jobs = dict(map(submit, list(scripts)[:2])) | dict(threads.map(submit, list(scripts)[2:]))
        assert len(set(jobs.values())) == len(scripts)
        Path("database").write_text(json.dumps(jobs))
        until(lambda: [session.jobStatus(jobs[name]) for name in ("early", "early failure")] == ["done", "failed"])
        # No drmaa_exit: the portal is killed.
        os._exit(0)

    def after_the_restart(drmaa, session):
        jobs = json.loads(Path("database").read_text())

        def poll():
            return {name: session.jobStatus(job) for name, job in jobs.items()}

        assert {state for name, state in poll().items() if "early" not in name} <= {"queued_active", "running"}
        for name in ("cancelled 0", "cancelled 1"):
            session.control(jobs[name], drmaa.JobControlAction.TERMINATE)
        Path("go").touch()
        until(lambda: set(poll().values()) <= {"done", "failed"})
        assert poll() == {name: "failed" if "fail" in name or "cancel" in name else "done" for name in scripts}
        # Galaxy cancels jobs that have just ended, and tolerates only these answers.
        try:
            session.control(jobs["late"], drmaa.JobControlAction.TERMINATE)
        except drmaa.InternalException as error:
            assert "already completing or completed" in str(error)
        except drmaa.InvalidJobException:
            pass
        assert session.jobStatus(jobs["late"]) == "done"

    as_client(before_the_restart)
    as_client(after_the_restart)
