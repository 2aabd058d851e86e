"""Configuration files, contacts and the missing-job policies, on the dummy backend."""

import codecs
import ctypes
from pathlib import Path

import pytest

from harness import allocated_bytes, until
from harness.drmaa1 import ANY, DONE, FAILED, QUEUED, RUNNING, TERMINATE, Code, refusal

CLEAN = "# site\ndummy_jobs: {\n  a: 'exit=3',\n},\njob_categories: {\n  big: \"-J a\"\n}\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", " \t\n\n"),
        CLEAN.replace("job_cat", "Job_Cat"),
    ],
    ids=["clean", "crlf", "bom", "blank lines", "case"],
)
def test_files_as_people_save_them(connect, text):
    session = connect("dummy", conf=text)
    assert session.wait(session.run("x", job_category="big")).end == 3


def test_bad_files_are_named(connect, monkeypatch):
    monkeypatch.setenv("SLURM_DRMAA_CONF", "my.conf")
    for content, cause in (
        (None, "can't read my.conf"),
        (b"pool_delay: 1\n  wait_thread: 0", "my.conf:2:3: expected ','"),
        (b"\nmissing_jobs: maybe", "my.conf:2:15: missing_jobs must be fail, reveal"),
        (codecs.BOM_UTF16_LE + CLEAN.encode("utf-16-le"), "must be saved as UTF-8"),
    ):
        if content:
            Path("my.conf").write_bytes(content)
        error = refusal(connect, "dummy")
        assert (error.code, cause in error.text) == (Code.INTERNAL, True), error


def test_who_chooses_the_contact(connect, monkeypatch):
    def chosen(contact=None, conf=None):
        session = connect(contact, conf)
        text = session.text("get_contact")
        session.close()
        return text

    assert chosen(conf="contact: 'dummy:exit=1'") == "dummy:exit=1"
    Path("later.conf").write_text("contact: 'dummy:exit=2'")
    monkeypatch.setenv("SLURM_DRMAA_CONF", "later.conf")
    assert chosen() == "dummy:exit=2"
    monkeypatch.setenv("DRMAA_CONTACT", "dummy:exit=3")
    assert (chosen(), chosen("Dummy")) == ("dummy:exit=3", "dummy")
    assert chosen("session=1") == chosen("slurm,local,pilot,dummy") == "dummy:exit=3"
    for contact in ("slrum", "slurm:transport=pigeon", "slurm:colour=red", "dummy:exit=256"):
        assert refusal(connect, contact).code == Code.INVALID_CONTACT
    monkeypatch.setenv("DRMAA_CONTACT", "sge")
    assert refusal(connect).code == Code.DEFAULT_CONTACT


def test_configuration_read_into_a_session(connect):
    session = connect("dummy", conf="dummy_jobs: {a: 'exit=1', b: 'exit=2'}, job_categories: {one: '-J a'}")
    assert "configured: one" in refusal(session.run, "x", job_category="two").text
    session.configure("job_categories: {two: '-J b'}, wait_thread: 0")
    Path("more.conf").write_text("job_categories: {default: '-J a'}")
    session.call("read_configuration_file", b"more.conf", ctypes.c_int(1))
    session.call("read_configuration_file", b"absent.conf", ctypes.c_int(0))
    assert refusal(session.call, "read_configuration_file", b"absent.conf", ctypes.c_int(1)).code == Code.INTERNAL
    assert "configuration:1:3" in refusal(session.configure, "a b").text
    assert [session.wait(session.run("x", job_category=name)).end for name in ("one", "two", None)] == [1, 2, 1]


def test_the_log_is_quiet_unless_asked_for(connect, capfd, monkeypatch):
    session = connect("dummy")
    session.wait(session.run("x"))
    session.close()
    assert tuple(capfd.readouterr()) == ("", "")
    monkeypatch.setenv("DRMAA_LOG_LEVEL", "debug")
    job = connect("dummy").run("x")
    out, err = capfd.readouterr()
    assert (out, job in err) == ("", True)


@pytest.mark.parametrize(
    ("policy", "if_it_ran", "if_it_waited"),
    [
        ("fail", "aborted", "aborted"),
        ("reveal", "error", "error"),
        ("ignore", 0, "aborted"),
        ("ignore-queued", "error", "aborted"),
    ],
)
def test_missing_jobs(connect, policy, if_it_ran, if_it_waited):
    # Without the wait thread, the session knows only what we let it see.
    session = connect("dummy:end=vanish", conf=f"missing_jobs: {policy}, wait_thread: 0, cache_job_state: 0")
    ran = session.run("x", v_env=["DRMAA_DUMMY=run=2"])
    assert session.state(ran) == RUNNING
    for job, end in ((session.run("x"), if_it_waited), (ran, if_it_ran)):
        if end == "error":
            error = refusal(session.wait, job)
            assert (error.code, job in error.text) == (Code.INTERNAL, True)
        assert session.wait(job).end == (0 if end == 0 else "aborted")
        assert session.state(job) == (DONE if end == 0 else FAILED)


def test_what_the_dummy_can_be_told(connect):
    session = connect("dummy")

    def run(script, **attributes):
        return session.run("x", v_env=[f"DRMAA_DUMMY={script}"], **attributes)

    for script, outcome in (
        ("end=abort", "could not start"),
        ("end=oom", "out of memory (SIGKILL)"),
        ("signal=9", "killed by SIGKILL"),
    ):
        assert session.wait(run(script)).usage["outcome"] == outcome
    assert session.wait(run("run=600", wct_hlimit="1")).usage["outcome"] == "timed out (SIGTERM)"
    for script, code in (
        ("refuse=later", Code.TRY_LATER),
        ("refuse=denied", Code.DENIED),
        ("run=-1", Code.INVALID_VALUE),
    ):
        assert refusal(run, script).code == code
    waiting, job = run("queue=600"), run("outage=3,exit=6")
    assert refusal(run, "").code == refusal(session.control, waiting, TERMINATE).code == Code.COMMUNICATION
    assert session.state(waiting) == QUEUED
    ends = {result.job: result.end for result in (session.wait(ANY) for _ in range(2))}
    assert ends == {job: 6, waiting: "aborted"}


def test_a_loop_that_only_polls_stays_the_same_size(connect):
    session = connect("dummy", conf="keep_ended_jobs: 1000, cache_job_state: 0")
    template = session.template("x")

    def allocated_after(rounds):
        for _ in range(rounds):
            for job in session.bulk(template, 1, 1000):
                until(lambda job=job: session.state(job) == DONE)
        return allocated_bytes()

    warm = allocated_after(15)
    assert allocated_after(40) - warm < 2 << 20


@pytest.mark.unprivileged
def test_a_file_that_may_not_be_read_is_skipped_unless_it_was_named(connect, capfd, monkeypatch):
    file = Path.home() / ".slurm_drmaa.conf"
    file.touch(0)
    connect("dummy").close()
    assert f"can't read {file}" in capfd.readouterr().err
    monkeypatch.setenv("SLURM_DRMAA_CONF", str(file))
    assert refusal(connect, "dummy").code == Code.INTERNAL


def test_what_is_ignored_is_logged(connect, capfd, monkeypatch):
    ignored = {"wct_slimit": "1:00", "transfer_files": "o", "deadline_time": "soon", "v_env": ["PATH"]}
    for level in ("", "WARNING"):
        monkeypatch.setenv("DRMAA_LOG_LEVEL", level)
        session = connect("dummy")
        assert session.wait(session.run("x", **ignored)).end == 0
        session.close()
        log = capfd.readouterr().err
        assert {f"drmaa_{name}" in log for name in ignored} == {bool(level)}
