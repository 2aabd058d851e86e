"""What comes from the other machine, and what from the caller: variables, clock and folders."""

import json
import os
import subprocess
import tempfile
import time
from datetime import datetime
from pathlib import Path

import pytest

from harness import ROOT, run, until
from harness.command import GATED, command, detach, drmaa, states, succeed
from harness.drmaa1 import Code, refusal
from harness.users import ORDINARY

SHOW = 'echo "$HOME ${PATH#*caller} $ASKED $OTHER $GIVEN"'
RETRIED = """
import os, libdrmaa
with libdrmaa.Session() as session:
    script = 'echo "$HOME $ASKED" >>tries; until [ -e go ]; do sleep 0.05; done; false'
    job = session.submit("sh", "-c", script, retries=1, stdout=f"{libdrmaa.HOME}/out.%u")
    os.environ.update(HOME="/changed", ASKED="changed")
    open("go", "w").close()
    job.result()
"""


def test_a_job_has_the_remote_logins_variables_and_only_those_of_the_callers_that_are_asked_for(
    node, connect, monkeypatch
):
    for name, value in {"ASKED": "asked", "OTHER": "other", "PATH": f"/caller:{os.environ['PATH']}"}.items():
        monkeypatch.setenv(name, value)
    (node.home / ".profile").write_text("PATH=/usr/local/bin:/usr/bin:/bin:/usr/games")
    for setting, native, sent in [("", "", " "), (",env=ASK*", "", "asked "), ("", "--export=ALL,OTHER", " other")]:
        session = connect(node.contact + setting)
        job = session.run(SHOW, v_env=["GIVEN=given"], native_specification=native, output_path=":out")
        assert session.wait(job).end == 0
        assert Path("out").read_text() == f"{node.home} /usr/local/bin:/usr/bin:/bin:/usr/games {sent} given\n"
        session.close()


def test_a_retry_gets_no_variable_that_the_first_try_did_not(node, built, monkeypatch):
    monkeypatch.setenv("DRMAA_CONTACT", f"{node.contact},env=ASKED")
    monkeypatch.setenv("ASKED", "asked")
    assert drmaa("run", "--session", "s", "--array", "1", "sh", "-c", 'echo "$HOME $ASKED" >>tries; false').returncode
    succeed("retry", "s", env=os.environ | {"HOME": "/changed", "ASKED": "changed", "LANG": "C"})
    drmaa("wait", "s")
    variables = {"PYTHONPATH": str(ROOT / "python"), "DRMAA_LIBRARY_PATH": str(built / "libdrmaa.so")}
    run("python3", "-c", RETRIED, env=os.environ | variables)
    assert Path("tries").read_text() == f"{node.home} asked\n" * 4


@pytest.mark.parametrize("offset", ["-5h", "+5h"])
def test_times_go_by_the_remote_clock(node, built, slurm, offset):
    shifted = ("faketime", "-m", "--exclude-monotonic", "-f", offset)
    began = time.time()
    job = run(*shifted, "drmaa", "run", "--detach", *GATED).strip()
    until(lambda: states(job) == ["running"])
    time.sleep(2)
    minutes, seconds = map(int, run(*shifted, "drmaa", "status", job).splitlines()[1].split()[4].split(":"))
    assert 1 <= 60 * minutes + seconds <= time.time() - began + 3
    warnings = [warning["text"] for warning in json.loads(run(*shifted, "drmaa", "doctor", "--json"))["warnings"]]
    assert any("the clock of login1 differs" in text for text in warnings)
    later = (
        "import datetime as d, libdrmaa; print(libdrmaa.Session().submit('true', start_after=d.timedelta(hours=1)).id)"
    )
    variables = {"PYTHONPATH": str(ROOT / "python"), "DRMAA_LIBRARY_PATH": str(built / "libdrmaa.so")}
    job = run(*shifted, "python3", "-c", later, env=os.environ | variables).strip()
    start = datetime.fromisoformat(slurm.record(job)["EligibleTime"]).timestamp()
    assert began - 3 <= start - 3600 <= time.time() + 3


def test_a_folder_that_only_this_machine_has_is_refused(node, connect, slurm):
    """The server has mounts of its own, so it doesn't see into this one."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        run("mount", "-t", "tmpfs", "here", folder)
        try:
            Path(folder, "only here").mkdir()
            error = refusal(connect().run, "true", wd=f"{folder}/only here")
            doctor = drmaa("doctor", cwd=folder)
            sweep = drmaa("run", "--array", "1", "--session", "s", "true", cwd=folder)
            left = os.listdir(folder)
        finally:
            run("umount", "--lazy", folder)
    assert error.code == Code.INVALID_VALUE and "under the same path" in error.text
    assert doctor.returncode == 1 and "the check of shared files failed" in doctor.stdout
    assert sweep.returncode == 125 and f"{ORDINARY.pw_name} can't enter" in sweep.stderr
    assert left == ["only here"] and not slurm.queue()


def test_slurms_commands_are_forwarded_with_their_own_output_and_status(node, built, slurm):
    [job] = detach("--hold", "true")
    for name in ("scontrol", "sacct"):
        Path(name).symlink_to(built / "drmaa")
    for words in (["scontrol", "-o", "show", "job", job], ["scontrol", "show", "job", "9999999"], ["sacct", "-n"]):
        real = command(*words, env=slurm.env | {"PATH": "/usr/bin"})
        for done in (command(f"./{words[0]}", *words[1:]), drmaa("remote", "--", *words)):
            assert (done.returncode, done.stderr) == (real.returncode, real.stderr)
            assert done.stdout.split("LastSchedEval")[0] == real.stdout.split("LastSchedEval")[0]
    done = command("./scontrol", "ping", env=os.environ | {"DRMAA_CONTACT": "local"})
    assert done.returncode == 125 and "has no host=" in done.stderr


def test_a_forwarder_on_the_cluster_is_passed_over_or_refuses(node, built, slurm):
    node.wrap("squeue", f'exec -a squeue {built}/drmaa "$@"')
    (node.home / "bin/scontrol").symlink_to(built / "drmaa")
    assert "is UP" in succeed("remote", "scontrol", "ping")
    assert "this is the other machine" in drmaa("remote", "squeue").stderr
    (node.home / "bin/squeue").unlink()
    on_the_cluster = slurm.env | {"PATH": f"{node.home}/bin:{os.environ['PATH']}"}
    succeed("--contact", "slurm:transport=commands", "info", env=on_the_cluster)


def test_sharing_a_folder_changes_nobody_elses_rights(node):
    def can_list(folder, uid, gid):
        as_user = ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups"]
        return subprocess.run([*as_user, "ls", folder], capture_output=True).returncode == 0

    colleague, group = 4444, 5555
    os.mkdir("project")
    os.chown("project", 0, group)
    os.chmod("project", 0o2771)
    run("setfacl", "--default", "--set", f"u::rwx,u:{colleague}:rwx,g::-,m::rwx,o::-", "project")
    succeed("run", "--session", "s", "--array", "1", "--logs", "project/logs", "true")
    assert can_list("project/logs", colleague, colleague) and not can_list("project/logs", 6666, group)

    os.mkdir("mine", 0o700)
    refused = drmaa("run", "--session", "t", "--array", "1", "--logs", "new/../mine", "true")
    assert "can't enter" in refused.stderr and not os.path.exists("new")
    assert not can_list("mine", ORDINARY.pw_uid, ORDINARY.pw_gid)
