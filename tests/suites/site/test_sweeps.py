"""A sweep on a site with two login nodes."""

import subprocess

import pytest

from harness.pilots import IN_JOB
from harness.site import SANDBOX

pytestmark = pytest.mark.site


def drmaa(site, host, *words):
    return subprocess.run([SANDBOX, "on", site.folder, host, "user1", "drmaa", *words], capture_output=True, text=True)


def test_another_login_node_gives_the_same_answers_and_carries_the_sweep_on(new_site):
    site = new_site("MaxArraySize=4", accounting=True)
    script = "echo try $SLURM_ARRAY_TASK_ID; echo >>runs-$0; [ $SLURM_ARRAY_TASK_ID != 2 ] || [ -e fixed-$0 ]"
    sweeps = {"a": "slurm", "b": "pilot", "c": IN_JOB}
    for name, contact in sweeps.items():
        words = ("--contact", contact, "run", "--session", name, "--array", "1-5", "--detach", "sh", "-c", script, name)
        assert drmaa(site, "login1", *words).stdout == f"{name}\n"
    answers = {name: drmaa(site, "login1", "wait", name).stdout for name in sweeps}
    site.sandbox("crash", "login1")
    for name, answer in answers.items():
        assert answer.startswith(f"{name}: 5 tasks: 4 done, 1 failed\n")
        assert drmaa(site, "login2", "status", name).stdout == answer
        assert drmaa(site, "login2", "logs", name, "5").stdout == "try 5\n"
        (site.folder / f"home/user1/fixed-{name}").touch()
        assert drmaa(site, "login2", "retry", name).stdout == "Retrying 1 task: 2\n"
        assert drmaa(site, "login2", "wait", name).stdout.startswith(f"{name}: 5 tasks: 5 done\n")
        assert (site.folder / f"home/user1/runs-{name}").read_text() == "\n" * 6
