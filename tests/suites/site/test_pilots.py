"""Pilots and several login nodes."""

import json
import subprocess
import time

import pytest

from harness import until
from harness.pilots import IN_JOB
from harness.site import SANDBOX

pytestmark = pytest.mark.site

JOB_PS = """
import ctypes, sys
library = ctypes.CDLL("/run/sw/lib/libdrmaa.so")
assert library.drmaa_init(b"pilot", None, 0) == 0
print(library.drmaa_job_ps(sys.argv[1].encode(), ctypes.byref(ctypes.c_int()), None, 0))
"""


def drmaa(site, host, contact, *words):
    command = [SANDBOX, "on", site.folder, host, "user1", "drmaa", "--contact", contact, *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=200)


def submit(site, contact, script, *options, host="login1"):
    done = drmaa(site, host, contact, "run", "--detach", *options, "--", "sh", "-c", script)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_another_login_node_reads_outcomes_and_never_calls_a_job_unknown(new_site):
    site = new_site(configless=True)
    home, gated = site.folder / "home/user1", "touch started; until [ -e open ]; do sleep 0.1; done; exit 3"
    job = submit(site, "pilot", gated)
    until((home / "started").exists)
    assert site.run("python3", "-c", JOB_PS, job, host="login2", user="user1") == "2\n"
    for command in ("status", "cancel"):
        assert "ask on login1" in drmaa(site, "login2", "pilot", command, job).stderr
    # The pilot finishes its job without the dispatcher, and leaves the outcome in the home.
    site.sandbox("crash", "login1")
    (home / "open").touch()
    site.sandbox("boot", "login1")
    assert (
        drmaa(site, "login1", "pilot", "wait", job).returncode
        == drmaa(site, "login2", "pilot", "wait", job).returncode
        == 3
    )

    here = "drmaa --contact pilot:here run --detach"
    script = f"{here} -- sh -c 'exit 4' >ids; drmaa --contact pilot:here wait $(cat ids); {here} --hold true >>ids"
    site.run("sbatch", "--wait", "--wrap", script, host="login1", user="user1")
    ids = (home / "ids").read_text().split()
    drmaa(site, "login2", "pilot", "wait", *ids)
    jobs = json.loads(drmaa(site, "login2", "pilot", "status", "--json", *ids).stdout)["jobs"]
    assert [(job["cause"], job["exit_status"]) for job in jobs] == [("finished", 4), ("lost", None)]

    # The next crash must find no pilot of login1's. A relay that it cuts off counts as a client, for which pilots idle.
    until(lambda: not site.run("squeue", "-h"))
    (home / ".slurm_drmaa.conf").write_text("pilot_pools: {any: {idle_time: 1}}")
    jobs = [submit(site, IN_JOB, script) for script in ("touch running; sleep 600", "exit 5")]
    site.sandbox("crash", "login1")
    until((home / "running").exists)
    assert drmaa(site, "login2", IN_JOB, "cancel", jobs[0]).returncode == 0
    assert [drmaa(site, "login2", IN_JOB, "wait", job).returncode for job in jobs] == [128 + 15, 5]
    until(lambda: not site.run("squeue", "-h"))


@pytest.mark.longest
def test_a_launch_that_hangs_is_given_up(new_site):
    site = new_site()
    site.sandbox("firewall", "login1", "on")
    job = submit(site, "pilot", "exit 3")
    [first] = until(lambda: site.run("squeue", "-h", "-t", "running", "-o", "%i").split())
    # With its dispatcher in a job, the pool needs no connection to the login node.
    assert drmaa(site, "login1", IN_JOB, "run", "--", "echo", "hello").stdout == "hello\n"
    site.sandbox("firewall", "login1", "off")
    assert drmaa(site, "login1", "pilot", "wait", "--timeout", "120", job).returncode == 3
    until(lambda: first not in site.run("squeue", "-h", "-o", "%i").split())


def test_two_login_nodes_share_one_queue_through_stale_caches(new_site):
    site = new_site(home_fs="attr_timeout=3")
    home, alone = site.folder / "home/user1", "--native=-J one --dependency=singleton"
    # Its jobs reach the dispatcher only through files.
    site.sandbox("firewall", "login2", "on")
    submit(site, IN_JOB, "sleep 600")
    for _ in range(6):
        job = submit(site, IN_JOB, "true", host="login2")
        done = drmaa(site, "login1", IN_JOB, "status", "--json", job)
        assert json.loads(done.stdout).get("jobs") or "ask again in a minute" in done.stderr, done

    # The second job has the lower number.
    first = submit(site, IN_JOB, "touch started; sleep 4", alone, host="login2")
    until((home / "started").exists)
    second = submit(site, IN_JOB, "true", alone)
    assert int(second) < int(first) and drmaa(site, "login1", IN_JOB, "wait", first, second).returncode == 0
    jobs = {job["id"]: job for job in json.loads(drmaa(site, "login1", IN_JOB, "status", "--json").stdout)["jobs"]}
    assert jobs[second]["started"] >= jobs[first]["ended"]


@pytest.mark.longest
def test_a_job_that_starts_in_a_stalled_home_harms_no_other(new_site):
    site = new_site(home_fs="attr_timeout=0")
    home = site.folder / "home/user1"
    (home / ".slurm_drmaa.conf").write_text("pilot_pools: {here: {lost_after: 5}}")
    script = """export DRMAA_CONTACT=pilot:here
        old=$(drmaa run --detach --array=1-6 --output=/dev/null --native=--chdir=/tmp -- sleep 18)
        sleep 1; touch ready; sleep 2
        drmaa wait $old $(drmaa run --detach --array=1-2 -- sleep 1); echo $? >status"""
    site.run("sbatch", "-N2", "--exclusive", "--wrap", script, host="login1", user="user1")
    until((home / "ready").exists)
    with site.home_stalled("n2"):
        time.sleep(14)
    assert until(lambda: (home / "status").exists() and (home / "status").read_text()) == "0\n"
