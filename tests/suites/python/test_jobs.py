"""Submitting, following and controlling jobs."""

import asyncio
import concurrent.futures
import itertools
import os
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import Mock

import pytest

from harness import ROOT, run, until

GATED = ("sh", "-c", "until [ -e go ]; do sleep 0.1; done")


def test_a_result_tells_how_the_job_ended(libdrmaa, session):
    before = datetime.now(UTC) - timedelta(seconds=1)
    jobs = [session.submit("sh", "-c", script, name="py") for script in ("true", "exit 3", "kill -USR1 $$")]
    good, bad, killed = (job.result() for job in jobs)
    assert good.check() is good
    assert (good.id, good.state, good.exit_status, good.name, len(good.hosts)) == (
        jobs[0].id,
        libdrmaa.State.DONE,
        0,
        "py",
        1,
    )
    assert before <= good.submitted <= good.started <= good.ended
    assert (killed.ok, killed.exit_status, killed.signal, killed.cause) == (False, None, "SIGUSR1", "finished")
    with pytest.raises(libdrmaa.JobFailed, match=f"^job {bad.id} failed: exit status 3$") as failure:
        bad.check()
    assert failure.value.info is bad


def test_paths_words_and_variables(libdrmaa, session):
    folder = Path("a b").resolve()
    folder.mkdir()
    (folder / "in").write_text("input\n")
    (folder / "out").write_text("an earlier run's long output\n" * 9)
    script = 'cat; printf "%s|" "$@" "$ODD$N"; echo error >&2'
    words = ("sh", "-c", script, "sh", Path("p"), 1.5, b"\xff", "")
    options = {"cwd": folder, "stdin": Path("in"), "stdout": "out", "env": {"ODD": "it's", "N": 4}}
    session.submit(*words, **options).result().check()
    session.submit("echo", "more", cwd=folder, stdout="out", stderr="err", append=True).result().check()
    assert (folder / "out").read_bytes() == b"input\np|1.5|\xff||it's4|error\nmore\n"


def test_resources_reach_slurm(libdrmaa, slurm):
    start = datetime(2099, 1, 2, 3, 4, 5)
    with libdrmaa.Session() as session:
        options = {"cpus": 2, "tasks": 2, "memory": 300 << 20, "queue": "short", "start_after": start}
        job = session.submit("true", time_limit=timedelta(minutes=7), native=["--comment", Path("a'b")], **options)
        record = slurm.record(job.id)
        fields = ("CPUs/Task", "NumTasks", "MinMemoryNode", "Partition", "StartTime", "TimeLimit", "Comment")
        assert [record[name] for name in fields] == ["2", "2", "300M", "short", start.isoformat(), "00:07:00", "a'b"]
        assert session.submit("true", hosts=["n3"], memory="1G").result().hosts == ("n3",)
        spread = session.submit_array(2, "true", across=["-w n1", "-w n2"], seed=1, stdout=os.devnull)
        assert sorted(result.hosts for result in spread.results()) == [("n1",), ("n2",)]


def test_arrays(libdrmaa, session):
    script = 'echo "$0"; exit $(($0 == 5))'
    tasks = session.submit_array(
        range(2, 9, 3), "sh", "-c", script, libdrmaa.INDEX, stdout=f"{libdrmaa.INDEX}.out", hold=True, max_parallel=2
    )
    assert [(task.index, task.state()) for task in tasks] == [(i, libdrmaa.State.QUEUED_HELD) for i in (2, 5, 8)]
    tasks[2].release()
    assert next(libdrmaa.as_completed(tasks)) is tasks[2]
    with pytest.raises(libdrmaa.Timeout, match="2 of 3 jobs"):
        tasks.results(timeout=timedelta(milliseconds=10))
    tasks.release()
    assert [result.ok for result in tasks.results()] == [True, False, True]
    assert Path("8.out").read_text() == "8\n"


def test_control(libdrmaa, session):
    job = session.submit(*GATED, hold=True)
    for wait in (job.result, job.exception, job.wait_started):
        with pytest.raises(libdrmaa.Timeout):
            wait(0.01)
    with pytest.raises(libdrmaa.InvalidState):
        job.resume()
    job.release()
    job.wait_started()
    assert job.running()
    job.suspend()
    assert job.info().state is libdrmaa.State.SUSPENDED
    job.resume()
    job.terminate()
    assert (job.result().cause, job.result().ok, job.cancel()) == ("cancelled", False, False)


def test_jobs_are_futures(libdrmaa, session):
    held, quick = session.submit("true", hold=True), session.submit("true")
    called = []
    quick.add_done_callback(called.append)
    assert concurrent.futures.wait([held, quick], return_when=concurrent.futures.FIRST_COMPLETED).done == {quick}
    until(lambda: called == [quick])
    assert held.cancel() and held.cancelled()
    assert set(concurrent.futures.as_completed([held, quick])) == {held, quick}
    until(lambda: held.info().cause == "cancelled")


def test_a_job_that_could_not_be_cancelled_keeps_its_result(libdrmaa, monkeypatch):
    with libdrmaa.Session(contact="dummy") as session:
        job = session.submit("true", hold=True)
        monkeypatch.setattr(job, "terminate", Mock(side_effect=libdrmaa.CommunicationError))
        with pytest.raises(libdrmaa.CommunicationError):
            job.cancel()
        job.release()
        assert job.result(60).ok


def test_all_jobs_passes_over_one_that_goes_meanwhile(libdrmaa, monkeypatch):
    with libdrmaa.Session(contact="dummy") as session:
        ended, held = session.submit("true"), session.submit("true", hold=True)
        ended.result()
        elements = libdrmaa._c.elements
        monkeypatch.setattr(libdrmaa._c, "elements", lambda *call: (elements(*call), ended.reap())[0])
        assert [job.id for job in session.all_jobs()] == [held.id]


def test_jobs_can_be_awaited(libdrmaa, session):
    async def main():
        single, tasks = await asyncio.gather(session.submit("false"), session.submit_array(2, "true"))
        assert [result.exit_status for result in (single, *tasks)] == [1, 0, 0]
        job, array = session.submit("true", hold=True), session.submit_array(2, "true", hold=True)
        for waited in (job, array):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(waited, 0.05)
        return [job, *array]

    given_up = asyncio.run(main())
    assert all(job.cancelled() for job in given_up)
    until(lambda: {job.info().cause for job in given_up} == {"cancelled"})


def test_a_named_session_is_found_again_by_another_process(libdrmaa, session):
    script = "import libdrmaa, sys; print(libdrmaa.Session('night', contact=sys.argv[1]).submit(*sys.argv[2:]).id)"
    job_id = run(sys.executable, "-c", script, session.contact, *GATED).strip()
    with libdrmaa.Session("night") as again:
        [job] = again.jobs()
        assert (job.id, again.job(job_id)) == (job_id, job)
    with pytest.raises(libdrmaa.InvalidSession, match="closed before"):
        job.result()
    with pytest.raises(libdrmaa.InvalidSession):
        again.submit("true")
    with pytest.raises(libdrmaa.InvalidSession):
        again.job(job_id)
    Path("go").touch()
    with libdrmaa.Session("night") as again:
        job = again.job(job_id)
        assert job.result().ok
        job.reap()
        assert (again.jobs(), job.info().ok) == ([], True)
    with pytest.raises(libdrmaa.InvalidArgument, match="exists with the contact"):
        libdrmaa.Session("night", contact="dummy")
    libdrmaa.destroy_session("night")
    assert libdrmaa.session_names() == [session.name]


def test_cluster_information(libdrmaa, slurm):
    with libdrmaa.Session() as session:
        assert sorted(session.queues()) == ["gpu", "main", "short"]
        machines = [(each.name, each.cpus, each.memory >> 20, each.os, each.available) for each in session.machines()]
        assert machines == [(f"n{number}", 4, 4000, "LINUX", True) for number in (1, 2, 3, 4)]
        outsider = slurm.run("sbatch", "--parsable", "--hold", "-J", "outsider", "--wrap", "true").strip()
        assert (outsider, "outsider") in [(job.id, job.name) for job in session.all_jobs()]


@pytest.mark.parametrize(
    ("contact", "options", "error", "cause"),
    [
        ("pbs", {}, "InvalidArgument", "pbs"),
        ("dummy:refuse=later", {}, "TryLater", "scripted"),
        ("local", {"native": "--time=soon"}, "InvalidArgument", "--time"),
        ("local", {"name": "a\0b"}, "InvalidArgument", "NUL"),
        ("local", {"memory": 2000}, "InvalidArgument", "'2000M'"),
        ("local", {"tasks": 1 << 64 | 1}, "InvalidArgument", "tasks"),
        ("local", {"time_limit": timedelta(0)}, "InvalidArgument", "time_limit"),
        ("dummy", {"time_limit": float("inf")}, "InvalidArgument", "time_limit"),
        ("dummy", {"deadline": timedelta.max}, "InvalidArgument", "deadline"),
        ("dummy", {"cwd": "\ud800"}, "InvalidArgument", "cwd"),
        ("local", {"email": ["root"]}, "UnsupportedAttribute", "email"),
    ],
)
def test_refusals_name_the_cause(libdrmaa, contact, options, error, cause):
    with pytest.raises(getattr(libdrmaa, error), match=cause), libdrmaa.Session(contact=contact) as session:
        session.submit("true", **options)
    assert libdrmaa.session_names() == []


def test_mistakes_in_the_call(libdrmaa):
    with libdrmaa.Session(contact="dummy") as session:
        with pytest.raises(TypeError, match="unknown option 'ram'"):
            session.submit("true", ram=1)
        wrong = {"env": ["A=1"], "start_after": 60, "time_limit": "1:00", "stdout": sys.stdout, "cpus": "2"}
        for name, value in wrong.items():
            with pytest.raises(TypeError, match=f"^{name}: "):
                session.submit("true", **{name: value})
        with pytest.raises(TypeError, match="^the program: .*not list"):
            session.submit(["echo", "hello"])
        with pytest.raises(TypeError, match="takes jobs, not <libdrmaa.JobArray"):
            next(libdrmaa.as_completed([session.submit_array(2, "true")]))
        for job_id in ("999", "nonsense"):
            with pytest.raises(libdrmaa.InvalidArgument, match=job_id):
                session.job(job_id)
        assert session.submit("true").result(timedelta.max).ok
        for indices in (0, range(-1, 3), [], [1, 1], [1 << 31], itertools.count()):
            with pytest.raises(libdrmaa.InvalidArgument, match="indices"):
                session.submit_array(indices, "true")


@pytest.mark.parametrize("policy", ["fail", "reveal"])
def test_a_lost_job_is_no_success(libdrmaa, policy):
    (Path.home() / ".slurm_drmaa.conf").write_text(f"missing_jobs: {policy}")
    with libdrmaa.Session(contact="dummy:end=vanish") as session:
        result = session.submit("true").result()
    assert (result.ok, result.cause) == (False, "lost")


def test_the_example(monkeypatch):
    monkeypatch.setenv("DRMAA_CONTACT", "local")
    lines = run(sys.executable, ROOT / "examples/sweep.py").splitlines()
    assert sorted(lines) == [f"{number} squared is {number**2}" for number in range(1, 6)]


def test_a_relative_state_folder_survives_a_change_of_directory(libdrmaa, monkeypatch):
    monkeypatch.setenv("DRMAA_STATE_DIR", "state")
    with libdrmaa.Session("kept", contact="dummy:exit=3") as session:
        job = session.submit("true")
        monkeypatch.chdir("..")
        assert job.result().exit_status == 3
