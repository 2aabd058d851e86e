"""With PrivateData=jobs, Slurm shows another user's job no more than one that never was."""

import subprocess

import pytest

from harness import until
from harness.drmaa1 import TERMINATE, Code, refusal

pytestmark = pytest.mark.site


@pytest.fixture
def hidden(site):
    """A job of user1's, which runs all through the test."""
    job = site.run("sbatch", "--parsable", "-o", "/dev/null", "--wrap=sleep 600", host="login1", user="user1").strip()

    def is_running():
        return site.run("squeue", "-h", "-j", job, "-o", "%T") == "RUNNING\n"

    until(is_running)
    yield job
    assert is_running()
    site.run("scancel", job)


def test_a_hidden_job_has_no_state(site, hidden, connect, contact):
    def ask():
        session = connect(contact, conf="cache_job_state: 0")
        for _ in range(2):
            error = refusal(session.state, hidden)
            assert error.code == Code.COMMUNICATION and "PrivateData" in error.text, error

    site.call(ask, user="user2")


def test_a_hidden_job_cannot_be_waited_for_or_controlled(site, hidden, connect, contact):
    def ask():
        session = connect(contact)
        codes = refusal(session.wait, hidden, 30).code, refusal(session.control, hidden, TERMINATE).code
        assert codes == (Code.AUTH, Code.AUTH)
        assert refusal(session.state, hidden).code == Code.COMMUNICATION

    site.call(ask, user="user2")


def test_the_doctor_mentions_it(site, contact):
    def ask():
        done = subprocess.run(["drmaa", "--contact", contact, "doctor"], capture_output=True, text=True)
        assert "PrivateData" in done.stdout, done.stdout + done.stderr

    site.call(ask, user="user2")
