"""Submissions and terminations that outlast an outage, and what the log says of it."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import thread_names, until
from harness.drmaa1 import FAILED, HELD, TERMINATE, Code, refusal

pytestmark = pytest.mark.isolated

IMPATIENT = "MessageTimeout=2"


class Log:
    """What the library has written to stderr."""

    def __init__(self, capfd):
        self.capfd, self.text = capfd, ""

    def lines(self):
        self.text += self.capfd.readouterr().err
        return re.findall(r"drmaa\[\d+\] \w+: (.*)", self.text)

    def count(self, words):
        return sum(words in line for line in self.lines())


@pytest.fixture
def log(capfd):
    return Log(capfd)


def test_submissions_ride_out_an_outage(new_slurm, connect, contact, log, monkeypatch):
    cluster = new_slurm(IMPATIENT)
    monkeypatch.setenv("DRMAA_LOG_LEVEL", "INFO")
    session = connect(contact)
    template = session.template("/bin/true", **HELD)
    with ThreadPoolExecutor(2) as threads:
        with cluster.controller_down():
            job, tasks = threads.submit(session.submit, template), threads.submit(session.bulk, template, 1, 2)
            until(lambda: log.count("will be tried again") >= 4)
        assert sorted([job.result(), *tasks.result()]) == sorted(cluster.queue("-t", "all"))


def test_a_submission_gives_up_at_its_timeout_or_at_exit(new_slurm, connect, contact, log, monkeypatch):
    cluster = new_slurm(IMPATIENT)
    monkeypatch.setenv("DRMAA_LOG_LEVEL", "INFO")
    session = connect(contact, conf="submit_timeout: 4")
    with cluster.controller_down(), ThreadPoolExecutor(1) as thread:
        began = time.monotonic()
        assert refusal(session.run, "/bin/true").code == Code.COMMUNICATION
        assert time.monotonic() - began >= 4
        session.configure("submit_timeout: 9999")
        before, refused = log.count("will be tried again"), thread.submit(refusal, session.run, "/bin/true")
        until(lambda: log.count("will be tried again") > before)
        session.close()
        assert refused.result().code == Code.NO_SESSION
    assert cluster.queue("-t", "all") == []


def test_exit_ends_the_search_for_an_unanswered_submission(new_slurm, connect, contact, log, monkeypatch):
    cluster = new_slurm(IMPATIENT)
    monkeypatch.setenv("DRMAA_LOG_LEVEL", "WARNING")
    session = connect(contact, conf="submit_timeout: 9999")
    with cluster.stalled(), ThreadPoolExecutor(1) as thread:
        refused = thread.submit(refusal, session.run, "/bin/true", **HELD)
        until(lambda: log.count("got no answer"))
        session.close()
        assert "may have been submitted" in refused.result().text
    until(lambda: cluster.queue("-t", "cancelled"))
    assert len(cluster.queue("-t", "all")) == 1


def test_a_termination_outlasts_an_outage(new_slurm, connect, contact, log):
    cluster = new_slurm(IMPATIENT)
    session = connect(contact)
    own, spared = (session.run("/bin/true", **HELD) for _ in range(2))
    # As after a portal's restart, the session has never seen this one.
    other = cluster.run("sbatch", "--parsable", "-H", "--wrap=true").strip()
    # And this number is given only after the call.
    later = str(int(other) + 1)
    with cluster.controller_down():
        for job in (later, own, other):
            error = refusal(session.control, job, TERMINATE)
            assert (error.code, "keeps trying" in error.text) == (Code.COMMUNICATION, True)
        # The session can't find the controller on this port, so the job is there before it gets an answer.
        moved = cluster.folder / "moved.conf"
        moved.write_text(f"{cluster.conf.read_text()}\nSlurmctldPort={cluster.port + 7}\n")
        cluster.run("env", f"SLURM_CONF={moved}", "slurmctld")
        submit = ["env", f"SLURM_CONF={moved}", "sbatch", "--parsable", "-H", "--wrap=true"]
        until(lambda: subprocess.run([*submit[:2], "sinfo"], capture_output=True).returncode == 0)
        assert cluster.run(*submit).strip() == later
        cluster.sandbox("stop-ctld")
    until(lambda: "drmaa-terminate" not in thread_names().values())
    assert cluster.queue() in ([spared, later], [later, spared])
    assert session.wait(own).usage["outcome"] == "cancelled"
    assert (log.count("will terminate"), log.count(f"did not terminate job {later}: a newer job")) == (3, 1)
    # On a busy machine one more request may time out.
    assert log.count("can't be reached") == log.count("answers again") in (1, 2)


def test_jobs_that_name_their_cluster(new_slurm, connect, log, monkeypatch):
    cluster = new_slurm(IMPATIENT, accounting=True)
    monkeypatch.setenv("DRMAA_LOG_LEVEL", "INFO")
    session, named = connect("slurm"), {"native_specification": "-M sandbox", **HELD}
    assert refusal(session.run, "/bin/true", native_specification="-M nowhere").code == Code.INVALID_VALUE
    plain = session.run("/bin/true", **HELD)
    with ThreadPoolExecutor(1) as thread:
        with cluster.controller_down():
            submitted = thread.submit(session.run, "/bin/true", **named)
            until(lambda: submitted.done() or log.count("will be tried again"))
        job = submitted.result()
    # Without slurmdbd no named cluster can be reached, which must hold up no other job.
    with cluster.accounting_down():
        with cluster.controller_down():
            assert {refusal(session.control, each, TERMINATE).code for each in (job, plain)} == {Code.COMMUNICATION}
        until(lambda: cluster.queue() == [job.removesuffix(".sandbox")], 120)
    until(lambda: not cluster.queue(), 120)


def test_a_termination_that_never_happened_is_logged(new_slurm, connect, contact, log):
    cluster = new_slurm(IMPATIENT)
    session = connect(contact)
    job = session.run("/bin/true", **HELD)
    with cluster.controller_down():
        refusal(session.control, job, TERMINATE)
        session.close()
        until(lambda: "drmaa-terminate" not in thread_names().values())
    assert (log.count(f"did not terminate job {job}"), cluster.queue()) == (1, [job])


def test_lost_jobs_are_logged_once(new_slurm, connect, contact, log):
    cluster = new_slurm(IMPATIENT)
    session = connect(contact)
    jobs = [session.run("/bin/true", **HELD) for _ in range(2)]
    with cluster.controller_down():
        for file in (cluster.folder / "state").glob("job_state*"):
            file.unlink()
    until(lambda: {session.state(job) for job in [*jobs, "9999999"]} == {FAILED})
    session.synchronize(jobs)
    lost = [re.findall(r"\d+", line) for line in log.lines() if line.startswith("lost job")]
    assert sorted(job for named in lost for job in named) == [*jobs, "9999999"]


@pytest.mark.native
def test_giving_up_the_native_transport_is_logged(new_slurm, connect, log):
    cluster = new_slurm()
    session = connect("slurm:transport=native")
    with cluster.conf.open("a") as conf:
        conf.write("# changed\n")
    assert [session.wait(session.run("/bin/true")).end for _ in range(2)] == [0, 0]
    assert log.count("in place of the native transport") == len(log.lines()) == 1
