"""status, wait and the five actions"""

import json
import re
import subprocess
from pathlib import Path

import pytest

from harness import until
from harness.command import GATED, Terminal, detach, drmaa, fits_a_screen, jobs, report, states, succeed


def test_a_job_s_whole_life(contact):
    [job] = detach("--hold", "--name", "life", *GATED)

    def act(action, said, state):
        done = drmaa(action, job)
        assert (done.returncode, done.stdout) == (0, f"{said} {job}\n"), done.stderr
        until(lambda: states(job) == [state])

    act("hold", "Held", "held")
    assert re.search(rf"^{job} +held +life ", drmaa("status").stdout, re.M)
    act("release", "Released", "running")
    refused = drmaa("resume", job)
    assert (refused.returncode, "it is running" in refused.stderr) == (1, True)
    act("suspend", "Suspended", "suspended")
    act("resume", "Resumed", "running")
    assert drmaa("wait", "--timeout", "0", job).returncode == 124
    act("cancel", "Cancelled", "failed")
    waited = drmaa("wait", job)
    assert waited.returncode in (128 + 15, 128 + 9)
    assert re.search(rf"^{job} +failed +life .* cancelled", waited.stdout, re.M)


def test_wait_gives_one_job_s_status_or_whether_any_failed(contact):
    good, bad = detach("true") + detach("sh", "-c", "exit 9")
    done = drmaa("wait", "--json", bad, good, bad)
    facts = [(job["id"], job["state"], job["exit_status"], job["reason"]) for job in json.loads(done.stdout)["jobs"]]
    assert (done.returncode, facts) == (1, [(good, "done", 0, None), (bad, "failed", 9, "exit status 9")])
    assert [drmaa("wait", job).returncode for job in (good, bad)] == [0, 9]


def test_an_array_s_number_stands_for_its_tasks(contact):
    tasks = detach("--hold", "--array", "1-3", "true")
    array = tasks[0].split("_")[0]
    assert re.search(rf"^{array} true: 3 tasks: 3 held\n.*\nheld +3 +1-3 ", drmaa("status", array).stdout, re.M)
    assert drmaa("release", tasks[1]).returncode == drmaa("wait", tasks[1]).returncode == 0
    released = drmaa("release", "--json", array)
    assert (released.returncode, json.loads(released.stdout)) == (0, {"accepted": tasks[::2], "refused": []})
    assert drmaa("wait", array).returncode == 0
    assert drmaa("release", array).returncode == 1


def test_tasks_can_be_named_as_the_table_shows_them(local):
    tasks = detach("--hold", "--array", "1-4", "true")
    array = tasks[0].split("_")[0]
    assert drmaa("cancel", f"{array}_[1,3-4]").stdout == f"Cancelled {array}_[1,3-4]\n"
    assert states(*tasks) == ["failed", "held", "failed", "failed"]


@pytest.mark.unprivileged
def test_an_array_has_the_tasks_that_only_accounting_remembers(forgetful):
    *early, last = detach(
        "--array", "1-6", "sh", "-c", f"case $SLURM_ARRAY_TASK_ID in 2|3) exit 3;; 6) {GATED[2]};; esac"
    )
    array = last.split("_")[0]
    until(lambda: not set(early) & set(forgetful.queue("--states=all")), 120, 0.5)
    for words in ([array], []):
        text = succeed("status", *words)
        assert f"{array} sh: 6 tasks: 3 done, 2 failed, 1 running\n" in text
    assert succeed("status", "--failed", "--indices", array) == "2-3\n"
    Path("go").touch()
    until(lambda: last not in forgetful.queue("--states=all"), 120, 0.5)
    done = drmaa("wait", array)
    assert done.returncode == 1 and done.stdout.startswith(f"{array} sh: 6 tasks: 4 done, 2 failed\n")
    assert re.search(r"^failed +2 +2-3 +exit status 3$", done.stdout, re.M) and "--array 2-3\n" in done.stdout


def test_a_large_array_fits_a_screen_and_its_failures_can_be_submitted(local):
    tasks = detach(
        "-a", "1-400", "-o", "/dev/null", "sh", "-c", "i=$SLURM_ARRAY_TASK_ID; exit $((i * i % 37 < 18 ? i % 30 : 0))"
    )
    array, failed = tasks[0].split("_")[0], [i for i in range(1, 401) if i * i % 37 < 18 and i % 30]
    for text in (drmaa("wait", array).stdout, succeed("status", array), succeed("status")):
        assert fits_a_screen(text) and text.startswith(f"{array} sh: 400 tasks: {400 - len(failed)} done,")
    assert f"--array $(drmaa status --failed --indices {array})" in text
    listed = succeed("status", "--failed", "--indices", array).strip()
    assert listed == report(array)["arrays"][0]["failed"]
    assert [int(task.split("_")[1]) for task in detach("--hold", "--array", listed, "true")] == failed


@pytest.mark.unprivileged
def test_a_missing_output_folder_is_named(contact):
    done = drmaa("run", "--detach", "-a", "1-2", "-o", "no/such/%a.log", "true")
    assert f"{Path.cwd()}/no/such does not exist" in done.stderr
    text = drmaa("wait", done.stdout.split("_")[0]).stdout
    assert "2 tasks: 2 failed" in text and f"{Path.cwd()}/no/such" in re.sub(r"\n *", "", text)


def test_unknown_ids(contact):
    for subcommand in ("status", "wait", "cancel"):
        done = drmaa(subcommand, "987654")
        assert (done.returncode, done.stdout, "no record" in done.stderr) == (1, "", True), subcommand
    assert json.loads(drmaa("status", "--json", "987654").stdout)["unknown"] == ["987654"]
    assert drmaa("cancel", "--", "--me").returncode == 2


def test_status_says_why_a_job_waits_and_whose_it_is(slurm):
    [job] = detach("--native", "--begin=now+1hour", "true")
    until(lambda: "BeginTime" in (jobs(job)[0]["reason"] or ""))
    assert re.search(rf"^{job} +queued .* root +BeginTime", drmaa("status", "--all-users").stdout, re.M)


def test_status_shows_the_pilots(slurm, monkeypatch):
    monkeypatch.setenv("DRMAA_CONTACT", "pilot")
    [job] = detach(*GATED)
    until(lambda: states(job) == ["running"])
    pilots = drmaa("status").stdout.split("\n\n")[-1]
    assert any(re.search(rf"\b{allocation}\b", pilots) for allocation in slurm.queue())


def test_wait_sits_out_an_outage(new_slurm):
    cluster = new_slurm("MessageTimeout=2")
    [job] = detach("--hold", "sh", "-c", "exit 5")
    with cluster.controller_down():
        process = subprocess.Popen(["drmaa", "wait", job], stderr=subprocess.PIPE, text=True)
        doctor = drmaa("doctor")
        assert "still trying" in process.stderr.readline()
    assert (doctor.returncode, "scontrol ping" in doctor.stdout) == (1, True)
    cluster.run("scontrol", "release", job)
    process.communicate()
    assert process.returncode == 5


def test_colour_is_for_terminals_and_names_can_t_bring_their_own(local):
    [job] = detach("--name", "a\x1b[2Jb", "false")
    drmaa("wait", job)
    assert "\x1b[31mfailed" in Terminal("status").finish()[1]
    for text in (Terminal("status", NO_COLOR="1").finish()[1], drmaa("status").stdout):
        assert "\x1b" not in text and r"a\u{1b}[2Jb" in text


def test_ctrl_c_during_wait_leaves_the_job_alone(local):
    [job] = detach(*GATED)
    terminal = Terminal("wait", job)
    terminal.expect("is running")
    terminal.press(b"\x03")
    assert terminal.finish()[0] == -2
    Path("go").touch()
    assert drmaa("wait", job).returncode == 0
