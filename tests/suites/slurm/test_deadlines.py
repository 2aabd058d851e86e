"""A daemon or a command that stalls holds up only the calls that need it. Each call here returns during the stall."""

import os
import signal
from pathlib import Path

import pytest

from harness import until
from harness.drmaa1 import HELD, RELEASE, USER_HOLD, Code, refusal

# Their threads are still waiting for Slurm when the tests end.
pytestmark = pytest.mark.isolated

# It gives up once the test's folder has been removed.
STALLING = 'touch stalled; until test -e go; do test -e stalled || exit 1; sleep 0.1; done; exec "$REAL" "$@"'


@pytest.mark.parametrize("wait_thread", [0, 1])
def test_accounting_that_stalls_holds_up_no_other_job(new_slurm, connect, contact, fake_command, wait_thread):
    cluster = new_slurm(accounting=True)
    fake_command("sacct", STALLING)
    session = connect(contact, conf=f"wait_thread: {wait_thread}, cache_job_state: 0")
    tasks = session.bulk(session.template("/bin/sh", "-c", "exit 3", **HELD), 1, 3)
    # Slurm forgets it, so accounting is asked.
    cluster.run("scancel", tasks[1])
    assert refusal(session.wait, tasks[1], 0).code == Code.TIMEOUT
    until(Path("stalled").exists)
    assert [session.state(task) for task in tasks] == [USER_HOLD] * 3
    assert refusal(session.wait, "999", 1).code == Code.TIMEOUT
    session.control(tasks[0], RELEASE)
    session.synchronize(tasks[:1])
    assert session.wait(tasks[0], 0).end == 3
    Path("go").touch()
    assert session.wait(tasks[1]).end == "aborted"


@pytest.mark.parametrize("wait_thread", [0, 1])
def test_no_wait_outlives_its_timeout(slurm, connect, fake_command, wait_thread):
    session = connect("slurm:transport=commands", conf=f"wait_thread: {wait_thread}, cache_job_state: 0")
    fake_command("squeue", 'case $* in *--Format*) ;; *) exec "$REAL" "$@" ;; esac; echo $$ >>pids; ' + STALLING)
    job = session.run("/bin/true")
    for timeout in (0, 1):
        assert refusal(session.wait, job, timeout).code == Code.TIMEOUT
        assert refusal(session.synchronize, [job, "999"], timeout).code == Code.TIMEOUT
    # Each is still at it, so no call has waited for one to be killed.
    assert all(Path(f"/proc/{pid}").exists() for pid in Path("pids").read_text().split())
    Path("go").touch()
    assert session.wait(job).end == 0


def test_a_wrappers_child_holds_nothing_up(slurm, connect, fake_command):
    session = connect("slurm:transport=commands", conf="wait_thread: 0")
    for command in ("sbatch", "squeue"):
        fake_command(command, 'sleep 600 & echo $! >>children; exec "$REAL" "$@"')
    assert session.wait(session.run("/bin/true")).end == 0
    session.close()
    for child in Path("children").read_text().split():
        assert "sleep" in Path(f"/proc/{child}/cmdline").read_text()
        os.kill(int(child), signal.SIGKILL)
