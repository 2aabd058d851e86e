"""Sweeps, from `run` to `forget`."""

import json
import os
import random
import re
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from harness import run, until
from harness.backends import feeders, stop_feeders
from harness.cluster import Cluster
from harness.command import GATED, Terminal, detach, drmaa, fits_a_screen, report, succeed
from harness.pages import example
from harness.users import ORDINARY

# Every fifth task fails until the file `fixed` exists.
SIM = """#!/bin/sh
echo $SLURM_ARRAY_TASK_ID >>runs
echo "$1 $2 $SWEEP_ALPHA $MODULE$LATER"
[ -e fixed ] || [ $(($2 % 50)) != 0 ] || { echo "alpha $2 diverged" >&2; exit 3; }
"""
RECORD = ("sh", "-c", "echo $SLURM_ARRAY_TASK_ID >>runs")


def runs():
    return Counter(map(int, Path("runs").read_text().split()))


def sweep(name, *words, **keywords):
    assert succeed("run", "--session", name, "--detach", *words, **keywords) == f"{name}\n"


def state_dir():
    return os.environ["DRMAA_STATE_DIR"]


@pytest.mark.unprivileged
def test_the_whole_story(forgetful_contact):
    Path("sim").write_text(SIM)
    Path("sim").chmod(0o755)
    Path("params.csv").write_text("name,alpha\n" + "".join(f"run {row},{10 * row}\n" for row in range(1, 24)))
    flags = ("--each", "params.csv", "-c", "1", "--mem", "100M", "-t", "5")
    sweep("fit", *flags, "--", "./sim", "{name}", "{alpha}", env=os.environ | {"MODULE": "loaded"})
    done = drmaa("wait", "fit")
    assert done.returncode == 1 and done.stdout.startswith("fit: 23 tasks: 19 done, 4 failed\n")
    before = report("fit")
    forgetful_contact([job["id"] for job in before["jobs"]])

    text = succeed("status", "fit")
    assert text == done.stdout and fits_a_screen(text) and report("fit") == before
    assert re.search(r"^failed +4 +5-20:5 +exit status 3$", text, re.M) and "of 5:00 asked" in text
    assert re.search(r"^20 +\d:\d\d +exit status 3 +run 20, 200$", succeed("status", "fit", "--failed"), re.M)
    assert [job["values"]["alpha"] for job in report("fit", "--failed")["jobs"]] == ["50", "100", "150", "200"]
    assert re.search(r"^fit .* 23 +19 +4 +0 +0$", succeed("list"), re.M)
    assert succeed("logs", "fit", "15") == "run 15 150 150 loaded\nalpha 150 diverged\n"
    assert sorted(os.listdir("fit.logs")) == sorted(f"{row}.log" for row in range(1, 24))

    # Another day, in another folder and with another environment.
    Path("fixed").touch()
    Path("params.csv").unlink()
    assert (
        succeed("retry", "fit", "--mem", "200M", "-t", "7", cwd="/", env=os.environ | {"LATER": "leaked"})
        == "Retrying 4 tasks: 5-20:5\n"
    )
    text = succeed("wait", "fit")
    assert text.startswith("fit: 23 tasks: 23 done\n") and "of 7:00 asked" in text
    assert runs() == {row: 1 + (row % 5 == 0) for row in range(1, 24)}
    assert (
        succeed("logs", "fit", "15") == "run 15 150 150 loaded\n" and "diverged" in Path("fit.logs/15.log").read_text()
    )
    assert "No task" in succeed("retry", "fit")
    assert "fit.logs" in succeed("forget", "fit") and succeed("list") == "No sweeps.\n"
    assert drmaa("status", "fit").returncode == 2 and Path("fit.logs/23.log").exists()


@pytest.mark.unprivileged
def test_a_task_can_be_followed_and_a_sweep_held_cancelled_and_retried(contact):
    sweep("gate", "--array", "1-3", "--hold", "--", *GATED)
    assert report("gate")["totals"]["held"] == 3
    unstarted = drmaa("logs", "gate", "2")
    assert unstarted.returncode == 1 and "has not run" in unstarted.stderr
    assert drmaa("wait", "--timeout", "0.2", "gate").returncode == 124
    assert drmaa("forget", "gate").returncode == 1
    assert succeed("cancel", "gate") == "Cancelled 3 tasks of gate\n"
    assert re.search(r"^failed +3 +1-3 +cancelled", drmaa("wait", "gate").stdout, re.M)
    succeed("retry", "gate")
    with subprocess.Popen(["drmaa", "logs", "-f", "gate", "1"], stdout=subprocess.PIPE, text=True) as follower:
        assert follower.stdout.readline() == "started\n"
        Path("go").touch()
        assert follower.stdout.read() == "finished\n" and follower.wait() == 0
    succeed("wait", "gate")
    until(lambda: not feeders(state_dir()))


@pytest.mark.unprivileged
def test_outcomes_outlast_a_purge_with_no_accounting(new_slurm):
    cluster = new_slurm("MinJobAge=10\nSchedulerParameters=batch_sched_delay=0,sched_interval=1")
    sweep("alone", "--array", "1-4", "--", "sh", "-c", "exit $((SLURM_ARRAY_TASK_ID == 3))")
    until(lambda: not cluster.queue("--states=all") and not feeders(state_dir()), 120, 0.5)
    assert [job["exit_status"] for job in report("alone")["jobs"]] == [0, 0, 1, 0]


@pytest.fixture
def limit_of_four(once, monkeypatch):
    """Flags that put the ordinary user's jobs under a limit of four submitted jobs."""

    def start():
        cluster = Cluster("AccountingStorageEnforce=associations,limits", accounting=True)
        cluster.run("sacctmgr", "-i", "add", "account", "a,b,c")
        cluster.run("sacctmgr", "-i", "add", "user", ORDINARY.pw_name, "account=a,b,c", "MaxSubmitJobs=4")
        until(lambda: cluster.run("scontrol", "show", "assoc_mgr").count("MaxSubmitJobs=4") == 3)
        return cluster

    cluster = once("submit-limit", start)
    monkeypatch.setenv("SLURM_CONF", str(cluster.conf))
    return cluster


@pytest.mark.unprivileged
def test_a_sweep_over_the_submit_limit_is_fed_with_no_command_running(limit_of_four):
    done = drmaa("run", "--session", "big", "-A", "a", "-a", "1-14", "--detach", "sh", "-c", f"{GATED[2]}; {RECORD[2]}")
    assert done.returncode == 0 and "10 more tasks" in done.stderr and "AssocMaxSubmitJobLimit" in done.stderr
    text = succeed("status", "big")
    assert "AssocMaxSubmitJobLimit" in text and fits_a_screen(text) and report("big")["unsubmitted"] == 10
    Path("go").touch()
    until(lambda: Path("runs").exists() and len(runs()) == 14, 120)
    succeed("wait", "big")
    assert runs() == dict.fromkeys(range(1, 15), 1)


@pytest.mark.unprivileged
def test_feeders_that_are_killed_or_race_run_each_task_once(limit_of_four):
    sweep("race", "-A", "b", "-a", "1-24", "--", *RECORD)
    seeded = random.Random(17)
    for _ in range(20):
        stop_feeders(state_dir())
        rivals = [subprocess.Popen(["drmaa", "feed", "race"]) for _ in range(2)]
        for rival in rivals:
            try:
                rival.wait(seeded.uniform(0.02, 0.5))
            except subprocess.TimeoutExpired:
                rival.kill()
                rival.wait()
    succeed("wait", "race")
    assert runs() == dict.fromkeys(range(1, 25), 1)


@pytest.mark.unprivileged
def test_cancelling_reaches_the_tasks_that_are_not_submitted(limit_of_four):
    sweep("stop", "-A", "c", "-a", "1-30", "--", *GATED)
    assert succeed("cancel", "stop") == "Cancelled 30 tasks of stop\n"
    assert drmaa("wait", "stop").stdout.startswith("stop: 30 tasks: 30 failed\n")
    until(lambda: not feeders(state_dir()) and not limit_of_four.queue("--account=c"))
    assert sum(job["id"] is not None for job in report("stop")["jobs"]) == 4


@pytest.mark.unprivileged
def test_the_limit_on_running_tasks_holds_across_arrays(forgetful):
    alone = "mkdir lock && sleep 0.2 && rmdir lock"
    sweep("single", "-a", "10-11,19-20,105", "--max-parallel", "1", "--", "sh", "-c", alone)
    succeed("wait", "single")
    assert len({job["id"].split("_")[0] for job in report("single")["jobs"]}) == 4
    assert sorted(os.listdir("single.logs")) == ["10.log", "105.log", "11.log", "19.log", "20.log"]


@pytest.mark.unprivileged
def test_no_task_gets_past_its_dependency(forgetful):
    parent = detach("--hold", "-a", "1-11", "false")[0].split("_")[0]
    refused = drmaa("run", "--session", "pairs", "-a", "10-13", "-d", f"aftercorr:{parent}", "--detach", "true")
    assert refused.returncode == 125 and "aftercorr" in refused.stderr and succeed("list") == "No sweeps.\n"
    sweep("child", "-a", "10-13", "-d", f"afterok:{parent}", "true")
    assert "Sweep child: 4 tasks: 4 queued\n" in succeed("status")
    succeed("cancel", "child")
    drmaa("wait", "child")
    succeed("retry", "child")
    assert all(parent in forgetful.record(job["id"])["Dependency"] for job in report("child")["jobs"])
    succeed("cancel", "child")
    drmaa("wait", "child")
    succeed("retry", "child", "-d", "0")
    succeed("wait", "child")
    succeed("cancel", parent)


def test_answers_come_through_outages(new_slurm):
    cluster = new_slurm("MessageTimeout=2", accounting=True)
    array = detach("--hold", "-a", "1-3", "true")[0].split("_")[0]
    for name in "abcd":
        succeed("run", "--session", name, "true")
    before = cluster.requests()
    listed = succeed("list")
    assert cluster.requests() - before < 4
    with cluster.accounting_down():
        done = drmaa("status", array)
        assert done.returncode == 0 and "3 tasks: 3 held" in done.stdout and "may be missing" in done.stderr
    with cluster.controller_down():
        assert succeed("list") == listed


@pytest.mark.unprivileged
def test_a_refusal_changes_nothing(slurm):
    refused = drmaa("run", "--session", "s", "-p", "nowhere", "--detach", "true")
    assert refused.returncode == 125 and "partition" in refused.stderr
    assert succeed("list") == "No sweeps.\n" and os.listdir() == []
    assert drmaa("run", "--session", "s", "sh", "-c", "exit 7").returncode == 7
    assert "exists already" in drmaa("run", "--session", "s", "true").stderr
    before = report("s")
    assert drmaa("retry", "s", "-p", "nowhere").returncode == 125 and report("s") == before
    succeed("retry", "s")
    assert drmaa("wait", "s").returncode == 7 and report("s")["jobs"][0]["retry"] == 1


@pytest.mark.unprivileged
def test_a_feeder_that_fell_silent_on_another_host_is_replaced(slurm):
    sweep("s", "-a", "1-2", "--hold", "true")
    stop_feeders(state_dir())
    heartbeat = Path(state_dir(), "job-sessions/s/feeder.json")
    heartbeat.write_text(json.dumps({"host": "crashed", "pid": 1, "time": 0, "reason": None}))
    succeed("release", "s")
    assert json.loads(heartbeat.read_text())["host"] != "crashed"
    succeed("wait", "s")


def test_own_files_for_input_and_output(local):
    Path("in-a").write_text("from a\n")
    words = ("--each-line", "-", "-i", "in-{}", "-o", "out/{}/%2a.txt", "--", "sh", "-c", "cat; echo oops >&2")
    done = drmaa("run", "--session", "io", *words, input="a\nb\n")
    assert done.returncode == 1 and "could not start" in done.stdout
    assert Path("out/a/01.txt").read_text() == succeed("logs", "io", "1") == "from a\noops\n"
    assert "in-b: No such file" in Path("io.logs/2.log").read_text()
    assert "would both write" in drmaa("run", "--session", "same", "-a", "1-2", "-o", "out.txt", "true").stderr


def test_ctrl_c_cancels_a_sweep_in_the_foreground(local):
    terminal = Terminal("run", "--session", "fg", "-a", "1-5", *GATED, columns=80)
    terminal.expect("running")
    terminal.press(b"\x03")
    assert terminal.finish()[0] == -signal.SIGINT
    assert report("fg")["totals"]["failed"] == 5


def test_a_retry_keeps_its_exports_and_a_start_time_that_has_not_come(local):
    script = "echo $N $M; exit $((SLURM_ARRAY_TASK_ID - 1))"
    drmaa("run", "--session", "s", "-a", "1-2", "--export", "ALL,N=3", "sh", "-c", script, env=os.environ | {"M": "1"})
    succeed("retry", "s", "--export", "ALL,N=3,M=2", env=os.environ | {"N": "9"})
    drmaa("wait", "s")
    assert succeed("logs", "s", "2") == "3 2\n"
    succeed("retry", "s", "-b", "now+5hour")
    succeed("cancel", "s")
    drmaa("wait", "s")
    succeed("retry", "s")
    assert drmaa("wait", "--timeout", "1", "s").returncode == 124


def test_names(local):
    Path("lines").write_text("x\n")
    assert [succeed("run", "--detach", "--each-line", "lines", "true") for _ in range(2)] == ["true\n", "true-2\n"]
    assert drmaa("run", "--session", "12", "true").returncode == drmaa("status", "true", "12").returncode == 2
    succeed("wait", "true")
    succeed("forget", "true")
    assert "true.2.logs" in drmaa("run", "--each-line", "lines", "true").stderr
    assert [each["name"] for each in json.loads(succeed("list", "--json"))["sessions"]].count("true") == 1
    assert "1.log exists" in drmaa("run", "--session", "new", "--logs", "true.logs", "true").stderr
    assert "no sweep is named" in drmaa("logs", "other", "1").stderr


def test_the_readmes_example(local):
    Path("sim").symlink_to("/bin/echo")
    Path("params.csv").write_text("name,alpha\n" + "".join(f"row{row},{row}\n" for row in range(1, 138)))
    assert "\nrow137 137\n" in run("bash", "-ec", example("../README.md", __file__))
