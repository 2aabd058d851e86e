"""Jobs that ask the controller to call back at their end. A call that can't be delivered delays everybody's jobs."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import run, until
from harness.drmaa1 import DONE, HELD, RELEASE, USER_HOLD, Code, refusal

pytestmark = pytest.mark.site

LOG = Path("/srv/log/slurmctld.log")


@pytest.fixture
def traced_site(new_site):
    """A site whose controller logs each submission's port for callbacks, where its users can read it."""
    site = new_site("SlurmctldDebug=debug3")
    site.run("chmod", "644", LOG)
    return site


def ports():
    """The port for callbacks that each submission or update so far has named, or 0."""
    return [int(port) for port in re.findall(r" other_port=(\d+)", LOG.read_text(errors="replace"))]


def listening():
    """The addresses on which any process of this host listens for TCP."""
    return run("ss", "--no-header", "--listening", "--tcp", "--numeric").splitlines()


def callbacks_of_200_jobs(session):
    """How many of 200 unfinished jobs ask for a callback, if a wait is in progress while they are submitted."""
    before = len(ports())
    first = session.run("/bin/true", **HELD)
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(refusal, session.wait, first, -1)
        try:
            assert refusal(session.wait, first, 1).code == Code.TIMEOUT
            for _ in range(199):
                session.run("/bin/true", **HELD)
        finally:
            session.close()
        assert waiting.result().code == Code.NO_SESSION
    asked = ports()[before:]
    assert len(asked) == 200
    return sum(map(bool, asked))


def test_behind_a_firewall_at_most_one_job_asks(traced_site, connect, contact):
    traced_site.sandbox("firewall", "login1", "on")

    def submit():
        assert callbacks_of_200_jobs(connect(contact)) <= (1 if "native" in contact else 0)

    traced_site.call(submit)


@pytest.mark.native
def test_where_callbacks_arrive_at_most_16_jobs_ask(traced_site, connect):
    def submit():
        session = connect("slurm:transport=native")
        for _ in range(3):
            assert session.wait(session.run("/bin/true")).end == 0
        assert 1 <= callbacks_of_200_jobs(session) <= 16

    traced_site.call(submit)


def test_a_client_that_only_polls_opens_no_port(traced_site, connect, contact):
    def poll():
        session = connect(contact)
        job = session.run("/bin/true", **HELD)
        assert session.state(job) == USER_HOLD
        assert listening() == []
        session.control(job, RELEASE)
        until(lambda: session.state(job) == DONE)
        session.run("/bin/true", **HELD)
        assert (listening(), set(ports())) == ([], {0})

    traced_site.call(poll)


@pytest.mark.native
def test_callbacks_leave_no_error_in_the_controllers_log(traced_site, connect):
    def submit():
        session = connect("slurm:transport=native")
        for _ in range(30):
            assert session.wait(session.run("/bin/true")).end == 0
        assert any(ports())

    traced_site.call(submit)
    # 7004 is the number of SRUN_JOB_COMPLETE.
    assert re.findall(r"error: .*(?:msg_type=7004|SRUN_|slurm_send_only_node_msg).*", traced_site.log()) == []
