"""pilot:dispatcher=job"""

import contextlib
import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import pytest

from harness import ROOT, run, until
from harness.drmaa1 import ALL, HELD, HOLD, QUEUED, RELEASE, RUNNING, SUSPEND, TERMINATE, USER_HOLD, Code, refusal
from harness.pilots import IN_JOB, children, dispatchers, one_pool, pilots, proxies, sh

RUN = "echo run$SLURM_RESTART_COUNT >>$DRMAA_POOL_JOB_ID"


def occupy(cluster, nodes):
    job = cluster.run("sbatch", "--parsable", "-w", nodes, "--exclusive", "-o", "/dev/null", "--wrap=sleep 600").strip()
    until(lambda: job in cluster.queue("-t", "running"))
    return job


def test_work_goes_on_without_a_client_and_leaves_nothing_behind(slurm, pool):
    done = pool.drmaa(IN_JOB, "run", "--detach", "--array=1-20", "--", "sh", "-c", f"{pool.gate()}; exit 3")
    array = done.stdout.split("_")[0]
    until(lambda: pilots(slurm, "-t", "running") and not proxies())
    assert "dispatcher" in pool.drmaa(IN_JOB, "status").stdout
    until(lambda: not proxies())
    Path("open").touch()
    until(lambda: not slurm.queue())
    before = slurm.queue("-t", "all")
    for contact in (IN_JOB, "pilot"):
        assert [job["exit_status"] for job in pool.status(contact, array)["jobs"]] == [3] * 20
    assert pool.status(IN_JOB, array, unused := str(int(array) + 7))["unknown"] == [unused]
    assert set(slurm.queue("-t", "all")) <= set(before)


def test_an_open_session_keeps_no_job_in_the_queue(slurm, connect):
    session = connect(IN_JOB, one_pool(more="idle_time: 1"))
    held = sh(session, "exit 4", **HELD)
    for status in (2, 3):
        assert session.wait(sh(session, f"exit {status}")).end == status
        until(lambda: session.state(held) == USER_HOLD and not slurm.queue())
    session.control(held, RELEASE)
    assert session.wait(held).end == 4


def test_jobs_are_taken_and_controlled_while_the_dispatcher_waits_in_the_queue(slurm, connect, pool):
    blocker = occupy(slurm, "n1")
    session = connect(IN_JOB, "pilot_dispatcher: '-w n1'")
    unwanted = sh(session, RUN)
    until(lambda: "which is in Slurm's queue (Resources)" in pool.reason(IN_JOB, unwanted))
    session.control(unwanted, TERMINATE)
    assert session.wait(unwanted).end == "aborted" and slurm.queue() == [blocker]

    first, cancelled, held = (sh(session, RUN) for _ in range(3))
    after = sh(session, f"test -e {first}", f"-d afterok:{first}")
    assert refusal(sh, session, "true", f"-d afterok:{int(after) + 9}").code == Code.DENIED
    session.control(cancelled, TERMINATE)
    session.control(held, HOLD)
    assert (session.state(first), len(dispatchers(slurm, "pending"))) == (QUEUED, 1)
    session.close()
    until(lambda: not proxies())
    slurm.run("scancel", blocker)
    until(lambda: not slurm.queue())
    session = connect(IN_JOB)
    assert [session.wait(job).end for job in (first, after, cancelled)] == [0, 0, "aborted"]
    assert session.state(held) == USER_HOLD and not any(Path(job).exists() for job in (unwanted, cancelled, held))


@pytest.mark.parametrize("successor", ["is in time", "is late"])
def test_running_jobs_outlast_the_dispatchers_time_limit(slurm, connect, pool, successor):
    session = connect(IN_JOB, "pilot_dispatcher: '-w n1',\n" + one_pool("-w n2 -c 3", "lost_after: 4"))
    gates = ("meanwhile", "open", "never")
    early, late, unwanted = (sh(session, f"{RUN}; {pool.gate(name)}; exit 3") for name in gates)
    waiting = sh(session, "exit 4", "-c 2")
    until(lambda: all(pool.lines(job) for job in (early, late, unwanted)))
    [first], [second], pilot = (
        dispatchers(slurm, "running"),
        until(lambda: dispatchers(slurm, "pending")),
        pilots(slurm),
    )
    if successor == "is late":
        slurm.run("scontrol", "hold", second)
    slurm.run("scontrol", "update", f"JobId={first}", "EndTime=now+15")
    slurm.run("scancel", "--batch", "--signal=URG", first)
    until(lambda: first not in slurm.queue())
    Path("meanwhile").touch()
    assert session.wait(early).end == 3 and session.state(late) == RUNNING
    session.control(unwanted, TERMINATE)
    if successor == "is late":
        assert refusal(session.control, late, SUSPEND).code == Code.COMMUNICATION
        slurm.run("scontrol", "release", second)
    assert [session.wait(job).end for job in (unwanted, waiting)] == ["SIGTERM", 4] and pilots(slurm) == pilot
    Path("open").touch()
    assert session.wait(late).end == 3 and [pool.lines(job) for job in (early, late)] == [["run"]] * 2
    session.close()
    until(lambda: not slurm.queue())


@pytest.mark.parametrize("end", ["killed", "cancelled"])
def test_a_successor_takes_over_with_no_client(slurm, connect, pool, end):
    session = connect(IN_JOB, one_pool("-c 2"))
    again, plain = (sh(session, f'{RUN}; [ "$SLURM_RESTART_COUNT" ] || sleep 600', way) for way in ("--requeue", ""))
    waiting = sh(session, "exit 4")
    until(lambda: pool.lines(again) and pool.lines(plain) and dispatchers(slurm, "pending"))
    session.close()
    until(lambda: not proxies())
    slurm.run("scancel", *["--batch", "--signal=KILL"] * (end == "killed"), *dispatchers(slurm, "running"))
    until(lambda: not slurm.queue())
    session = connect(IN_JOB)
    assert [
        session.wait(job).end in ends for job, ends in ((again, [0]), (plain, ["aborted", "SIGTERM"]), (waiting, [4]))
    ] == [True] * 3
    assert [pool.lines(job) for job in (again, plain)] == [["run", "run1"], ["run"]]


def test_no_job_runs_twice_however_often_the_proxy_is_killed(slurm, connect, pool):
    session, jobs = connect(IN_JOB), []
    for count in range(300):
        jobs.append(sh(session, "echo $DRMAA_POOL_JOB_ID >>runs"))
        if count % 50 == 25:
            os.kill(*until(proxies), signal.SIGKILL)
    assert [session.wait(job).end for job in jobs] == [0] * 300 and sorted(pool.lines("runs")) == sorted(jobs)


def test_a_burst_of_submissions_outlasts_its_dispatcher(slurm, connect, pool):
    session = connect(IN_JOB)
    assert session.wait(sh(session, "true")).end == 0
    until(lambda: "working, on" in pool.drmaa(IN_JOB, "status").stdout and dispatchers(slurm, "pending"))
    template, process, jobs = session.template("/bin/sh", "-c", RUN, **HELD), helper("dispatcher-job"), []
    for count in range(200):
        jobs.append(session.submit(template))
        if count in (100, 150):
            os.kill(process, signal.SIGSTOP if count == 100 else signal.SIGKILL)
    assert {session.state(job) for job in jobs} == {USER_HOLD}
    session.control(ALL, RELEASE)
    assert {session.wait(job).end for job in jobs} == {0} and all(pool.lines(job) == ["run"] for job in jobs)


def helper(role):
    """The id of this test's process in that role."""
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_such = (folder / "cmdline").read_text().split("\0")[1:3] == ["--pool-helper", role]
            if is_such and os.environ["DRMAA_STATE_DIR"].encode() in (folder / "environ").read_bytes():
                return int(folder.name)


@pytest.mark.longest
def test_a_submission_that_arrives_both_ways_runs_once(new_slurm, connect, pool):
    cluster, session = new_slurm(), connect(IN_JOB)
    first = sh(session, "sleep 600")
    until(lambda: session.state(first) == RUNNING and "working, on" in pool.drmaa(IN_JOB, "status").stdout)
    # The request waits in a relay that the proxy can't end, and goes to the inbox as well.
    [own] = dispatchers(cluster, "running")
    os.kill(helper("relay"), signal.SIGSTOP)
    cluster.run("scontrol", "suspend", own)
    job = sh(session, f"{RUN}; {pool.gate()}")
    for pid in [process := helper("dispatcher-job"), *children(process)]:
        os.kill(pid, signal.SIGCONT)
    until(lambda: pool.lines(job))
    cluster.run("scontrol", "resume", own)
    assert session.wait(sh(session, "sleep 2")).end == 0
    Path("open").touch()
    assert session.wait(job).end == 0 and pool.lines(job) == ["run"]


def test_a_stalled_controller_delays_a_job_but_not_its_submission(new_slurm, connect, pool):
    cluster, session = new_slurm("MessageTimeout=60"), connect(IN_JOB, one_pool(more="idle_time: 0"))
    assert session.wait(sh(session, "true")).end == 0
    until(lambda: not cluster.queue())
    with cluster.stalled():
        job = sh(session, RUN)
        assert session.state(job) == QUEUED
    assert session.wait(job).end == 0 and pool.lines(job) == ["run"]


def test_dispatchers_that_keep_dying_say_why_and_are_not_replaced_at_once(slurm, connect, pool):
    session = connect(IN_JOB, one_pool(more="idle_time: 0"))
    job = sh(session, "true", **HELD)
    until(lambda: not slurm.queue())
    [folder] = Path(os.environ["DRMAA_STATE_DIR"]).glob("pool/pilot-job-sandbox")
    # As if ten had died already. The next one can't write its journal.
    claim = {"address": {"allocation": "0", "node": "n1", "id": 0}, "time": int(time.time()), "failures": 9}
    (folder / "journal-51.new").mkdir()
    (folder / "owners/50").symlink_to(json.dumps(claim))
    session.control(job, RELEASE)
    until(lambda: re.search("11 dispatchers in a row ended .* says: drmaa: .*directory", pool.reason(IN_JOB, job)))
    assert not slurm.queue() and not (folder / "owners/52").is_symlink()


def test_mistakes_name_their_cause(slurm, connect):
    assert "dispatcher=job" in refusal(connect, "pilot:dispatcher=batch").text
    assert "--begin" in refusal(connect, IN_JOB, "pilot_dispatcher: '--begin=now'").text
    for options, cause in (("-p nowhere", "nowhere"), ("-p short --time=60", "time")):
        session = connect(IN_JOB, f"pilot_dispatcher: '{options}'")
        error = refusal(session.run, "/bin/true")
        assert error.code == Code.DENIED and "pilot_dispatcher" in error.text and cause in error.text
        session.close()


def test_python_can_ask_for_it(slurm, built):
    program = f"import libdrmaa\nwith libdrmaa.Session('kept', contact={IN_JOB!r}) as session: "
    env = os.environ | {"PYTHONPATH": str(ROOT / "python"), "DRMAA_LIBRARY_PATH": str(built / "libdrmaa.so")}
    run(sys.executable, "-c", program + "session.submit('sh', '-c', 'exit 3')", env=env)
    assert run(sys.executable, "-c", program + "print(session.jobs()[0].result().exit_status)", env=env) == "3\n"
