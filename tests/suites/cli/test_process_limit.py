"""The command at the limit on processes, which counts threads too."""

from pathlib import Path

import pytest

from harness.command import GATED, command, detach, drmaa, jobs, spools

pytestmark = pytest.mark.unprivileged


def limited(count, *words, **keywords):
    """In a user namespace of its own, the user's other processes don't count."""
    limit = ("unshare", "--map-current-user", "prlimit", f"--nproc={count}")
    return command(*limit, "drmaa", *words, timeout=60, **keywords)


@pytest.fixture
def two_slots(monkeypatch):
    monkeypatch.setenv("DRMAA_CONTACT", "local:slots=2")


def test_without_a_thread_nothing_is_submitted(two_slots):
    # It keeps the dispatcher there.
    detach(*GATED)
    done = limited(1, "run", "true")
    assert (done.returncode, "not submitted: can't start a thread" in done.stderr) == (125, True), done.stderr
    assert (len(jobs()), spools()) == (1, [])


def test_one_thread_is_enough(two_slots):
    detach(*GATED)
    done = limited(2, "run", "--input", "-", "cat", input="data\n")
    assert (done.returncode, done.stdout, done.stderr, spools()) == (0, "data\n", "", [])


@pytest.mark.parametrize("transport", ["commands", "native"])
def test_on_slurm_a_job_is_followed_or_never_submitted(slurm, transport):
    job = ("--native", "--propagate=NONE", "sh", "-c", "echo ran | tee -a count")
    words = ("--contact", f"slurm:transport={transport}", "run", *job)
    runs = [limited(count, *words) for count in range(1, 12)]
    assert {(done.returncode, done.stdout) for done in runs} == {(125, ""), (0, "ran\n")}, runs
    assert (Path("count").read_text(), spools()) == ("".join(done.stdout for done in runs), [])


def test_wait_fails_and_leaves_the_job_alone(two_slots):
    [job] = detach(*GATED)
    done = limited(1, "wait", job)
    assert (done.returncode, "can't start a thread" in done.stderr) == (125, True), done.stderr
    Path("go").touch()
    assert drmaa("wait", job).returncode == 0
