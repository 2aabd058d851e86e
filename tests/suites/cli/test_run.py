"""drmaa run"""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import until
from harness.command import GATED, Terminal, command, detach, drmaa, jobs, spools, states


def test_output_input_and_status_pass_through(contact):
    odd = "it's $HOME; \udcff %j"
    script = 'printf "%s\\n" "$1"; cat; echo problem >&2; exit 7'
    done = drmaa("run", "--input", "-", "--", "sh", "-c", script, "sh", odd, input="no line break")
    assert (done.returncode, done.stdout, done.stderr) == (7, f"{odd}\nno line break", "problem\n")
    assert (os.listdir(), spools()) == ([], [])


def test_a_signal_gives_128_plus_its_number(contact):
    done = drmaa("run", "sh", "-c", "kill -USR1 $$")
    assert done.returncode == 128 + signal.SIGUSR1
    assert "killed by SIGUSR1" in done.stderr


def test_output_is_live_and_ctrl_c_cancels(contact):
    terminal = Terminal("run", "--name", "interrupted", *GATED)
    terminal.expect("started")
    [job] = [job["id"] for job in jobs() if job["name"] == "interrupted" and job["state"] == "running"]
    terminal.press(b"\x03")
    status, text = terminal.finish()
    assert status == -signal.SIGINT
    assert f"cancelling job {job}" in text
    assert [job["cause"] for job in jobs(job)] == ["cancelled"]
    assert spools() == []


def test_an_array_ends_with_which_tasks_failed_and_why(contact):
    script = "i=$SLURM_ARRAY_TASK_ID; echo $i a; echo $i b; case $i in 3|5) exit 4;; 7) kill -KILL $$;; esac"
    done = drmaa("run", "--array", "1-7:2", "sh", "-c", script)
    lines = done.stdout.splitlines()
    assert sorted(zip(lines[::2], lines[1::2], strict=True)) == [(f"{i} a", f"{i} b") for i in (1, 3, 5, 7)]
    heading, first, second = done.stderr.splitlines()
    assert (done.returncode, heading) == (1, "drmaa: 3 of 4 tasks failed")
    assert "_[3,5]: exit status 4" in first
    assert "_7: killed by SIGKILL" in second


def test_progress_is_drawn_only_on_a_terminal(local):
    script = "[ $SLURM_ARRAY_TASK_ID = 1 ] || until [ -e go ]; do sleep 0.1; done"
    terminal = Terminal("run", "--array", "1-3", "sh", "-c", script)
    terminal.expect(" 1/3 ")
    terminal.expect(" running")
    Path("go").touch()
    status, text = terminal.finish()
    assert (status, "3 of 3 tasks succeeded" in text) == (0, True)
    assert drmaa("run", "--array", "1-3", "true").stderr == "drmaa: 3 of 3 tasks succeeded\n"
    assert Terminal("run", "--quiet", "--array", "1-3", "true").finish() == (0, "")


def test_the_bar_starts_on_a_line_of_its_own(local):
    words = ("--array", "1-2", "printf", "unfinished")
    assert Terminal("run", *words).finish()[1].count("unfinished\r\n") == 2
    assert Terminal("run", "--quiet", *words).finish()[1] == drmaa("run", *words).stdout == "unfinished" * 2


def test_a_terminal_is_told_why_the_job_waits(slurm):
    terminal = Terminal("run", "--native", "--begin=now+1hour", "true")
    terminal.expect("is queued (BeginTime")
    terminal.press(b"\x03")
    assert terminal.finish()[0] == -signal.SIGINT
    assert slurm.queue() == []


@pytest.mark.parametrize(
    ("script", "status", "why"),
    [("end=timeout", 143, "timed out"), ("end=oom", 137, "out of memory"), ("end=vanish", 126, "lost")],
)
def test_the_scheduler_s_doing_is_never_a_success(script, status, why):
    (Path.home() / ".slurm_drmaa.conf").write_text("missing_jobs: reveal")
    done = drmaa("--contact", f"dummy:{script}", "run", "true")
    assert (done.returncode, why in done.stderr) == (status, True)


def test_a_reader_that_leaves_ends_the_job(local):
    done = command("bash", "-c", "drmaa run sh -c 'while echo y; do sleep 0.05; done' | head -1; echo $PIPESTATUS")
    assert (done.stdout, done.stderr) == ("y\n141\n", "")
    assert states() == ["failed"]


def test_a_signal_cancels_even_while_the_reader_is_stuck(local):
    job = ("sh", "-c", "head -c 1000000 /dev/zero; touch written; sleep 600")
    with subprocess.Popen(["drmaa", "run", *job], stdout=subprocess.PIPE) as process:
        until(Path("written").exists)
        process.stdout.read(1)
        process.terminate()
        until(lambda: states() == ["failed"])
        process.communicate()
    assert (process.returncode, spools()) == (-signal.SIGTERM, [])


def test_ctrl_c_while_stdin_is_read_leaves_nothing(local):
    terminal = Terminal("run", "--input", "-", "cat")
    until(lambda: any((spool / "stdin").exists() for spool in spools()))
    terminal.press(b"\x03")
    assert (terminal.finish()[0], spools(), jobs()) == (-signal.SIGINT, [], [])


def test_output_that_can_t_be_written_is_kept(local):
    done = command("sh", "-c", "drmaa run echo precious >/dev/full")
    [spool] = spools()
    assert (done.returncode, str(spool) in done.stderr) == (125, True)
    assert (spool / "stdout.0").read_text() == "precious\n"


@pytest.mark.parametrize("name", ["HUP", "INT"])
@pytest.mark.parametrize(("setting", "state"), [("default", "failed"), ("ignore", "done")])
def test_a_signal_cancels_unless_the_caller_has_it_ignored(local, name, setting, state):
    words = ["env", f"--{setting}-signal={name}", "drmaa", "run", *GATED]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"started\n"
        process.send_signal(signal.Signals[f"SIG{name}"])
        if setting == "ignore":
            Path("go").touch()
        process.communicate()
    assert (states(), process.returncode == 0) == ([state], state == "done")


def test_detach_prints_ids_and_leaves_the_job_running(contact):
    tasks = detach("--array", "1-2", "--output", "it's %a.log", *GATED)
    assert [task.split("_")[1] for task in tasks] == ["1", "2"]
    Path("go").touch()
    assert drmaa("wait", *tasks).returncode == 0
    assert Path("it's 2.log").read_text() == "started\nfinished\n"


def test_a_stream_sent_to_a_file_is_not_shown(local):
    Path("in").write_text("data\n")
    done = drmaa("run", "--input", "in", "--output", "out", "sh", "-c", "cat; echo problem >&2")
    assert (done.stdout, done.stderr, Path("out").read_text()) == ("", "problem\n", "data\n")


def test_a_job_that_can_t_start_comes_with_advice(contact):
    done = drmaa("run", "--output", "/no/such/folder/out", "true")
    assert (done.returncode, "could not start" in done.stderr, "DRMAA_SPOOL_DIR" in done.stderr) == (126, True, True)


@pytest.mark.unprivileged
def test_on_a_cluster_output_goes_where_nodes_can_see_it(slurm):
    def spool(**keywords):
        done = drmaa("run", "readlink", "/proc/self/fd/1", **keywords)
        return Path(done.stdout.strip()).parents[1]

    assert spool() == Path.cwd()
    assert spool(cwd="/usr") == Path.home()
    assert spool(env=os.environ | {"DRMAA_SPOOL_DIR": "chosen"}) == Path.cwd() / "chosen"


def test_spreading(slurm):
    (Path.home() / ".slurm_drmaa.conf").write_text("job_categories: {both: {a: '-C old', b: '-C new'}}")
    across = ("--array", "1-4", "--seed", "1", "--across", "-C old", "--across", "-C new")
    plan = drmaa("run", "--dry-run", *across, "true").stdout
    assert "-C old" in plan and "-C new" in plan
    assert drmaa("run", "--dry-run", *across[:4], "--category", "both", "true").stdout == plan
    assert slurm.queue() == []
    nodes = drmaa("run", *across, "printenv", "SLURMD_NODENAME").stdout.split()
    assert sorted(node in ("n1", "n2") for node in nodes) == [False, False, True, True]


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["--array", "5-1"], 2, "the first index is above the last"),
        (["--array", "1-999999999"], 2, "limit"),
        (["--output", ""], 2, "a value is required"),
        (["--native", "--time=soon"], 125, "soon"),
        (["--category", "none"], 125, "unknown job category"),
        (["--input", "missing"], 125, "--input missing"),
        (["--detach", "--input", "-"], 125, "can't pass on stdin"),
        (["--contact", "pbs"], 125, "is not one of slurm, local"),
    ],
)
def test_refusals_name_the_cause(local, words, status, cause):
    done = drmaa("run", *words, "true")
    assert (done.returncode, done.stdout, cause in done.stderr) == (status, "", True), done.stderr
    assert spools() == []


def test_json_is_one_value_on_failure_too():
    def answer(contact):
        return json.loads(drmaa("--contact", contact, "run", "--detach", "--json", "true").stdout)

    assert [job["id"].isdigit() for job in answer("dummy")["jobs"]] == [True]
    assert answer("dummy:refuse=later")["error"]["kind"] == "TryLater"


@pytest.mark.parametrize(
    ("line", "cause"), [("status x --json", "not a job id"), ("wait --json", "<ID>"), ("info --format json -x", "'-x'")]
)
def test_json_is_one_value_after_bad_usage(line, cause):
    done = drmaa(*line.split())
    error = json.loads(done.stdout)["error"]
    assert (done.returncode, error["kind"], cause in error["message"]) == (2, "InvalidArgument", True)


def test_a_job_cancelled_from_elsewhere_before_it_ran(local):
    with subprocess.Popen(["drmaa", "run", "--hold", "true"], stderr=subprocess.PIPE, text=True) as process:
        [job] = until(jobs)
        drmaa("cancel", job["id"])
        assert "cancelled" in process.communicate()[1]
    assert process.returncode == 126
