"""Stored sessions, across processes and under faults."""

import contextlib
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest

from harness import DATA, run, until

FIXTURE = DATA / "stored/drmaa2-version-1"
UNDETERMINED, HELD, DONE, FAILED = "0", "2", "7", "8"


@pytest.fixture(params=["dummy", "local", "slurm"])
def contact(request, store, monkeypatch):
    if request.param == "slurm":
        request.getfixturevalue("slurm")
    monkeypatch.setenv("DRMAA_CONTACT", request.param)
    return request.param


def jobs(store):
    """Each job's state, exit status, sub-state and script, by id."""
    return {job: rest for job, *rest in (line.split(",") for line in store("list"))}


def database(state):
    return next(state.glob("job-sessions/kept/*.db"))


def configure(text):
    (Path.home() / ".slurm_drmaa.conf").write_text(text)


def test_no_acknowledged_job_is_missing_after_a_kill(store, program, contact):
    chance = random.Random(4)
    told = {word: set() for word in ("submitted", "cancelled", "reaping", "reaped")}
    store("create")
    for _ in range(30 if contact == "dummy" else 8):
        with subprocess.Popen([program("store"), "churn"], stdout=subprocess.PIPE, text=True) as churn:
            lines = [churn.stdout.readline() for _ in range(chance.randrange(16))]
            time.sleep(chance.random() * 0.005)
            churn.kill()
            for word, job in map(str.split, lines + churn.stdout.readlines()):
                told[word].add(job)
        assert churn.returncode == -9
    found = jobs(store)
    assert told["reaped"] and not told["reaped"] & set(found)
    assert told["submitted"] - told["reaping"] <= set(found)
    assert all(found[job] == [FAILED, "-1", "cancelled", "true"] for job in told["cancelled"] - told["reaping"])


@pytest.mark.parametrize("contact", ["local", "slurm"], indirect=True)
def test_processes_and_threads_share_a_session(store, contact):
    store("create", "share")


def test_drmaa1_and_drmaa2_in_one_process(store, contact):
    store("beside_drmaa1")


def test_a_local_job_outlives_its_submitter(store, monkeypatch):
    monkeypatch.setenv("DRMAA_CONTACT", "local")
    store("create", "abandon")
    Path("go").touch()
    until(lambda: [job[:2] for job in jobs(store).values()] == [[FAILED, "3"], [FAILED, "4"]])


def test_outcomes_are_stored_while_the_program_makes_no_call(store, program, state, contact):
    def stored():
        # This read takes no lock, so it can meet a write in progress.
        connection = sqlite3.connect(f"file:{database(state)}?immutable=1", uri=True)
        with contextlib.closing(connection), contextlib.suppress(sqlite3.DatabaseError):
            return [row[0] for row in connection.execute("SELECT state FROM jobs")]

    store("create")
    with subprocess.Popen([program("store"), "submit_and_idle"], stdin=subprocess.PIPE) as idle:
        until(lambda: stored() == ["exited"] * 5, seconds=90)
    assert idle.returncode == 0


def test_outcomes_after_slurm_has_purged_the_jobs(store, new_slurm, monkeypatch):
    """One comes from the store, and the other from accounting."""
    cluster = new_slurm("MinJobAge=2", accounting=True)
    monkeypatch.setenv("DRMAA_CONTACT", "slurm")
    store("create", "abandon")
    Path("go").touch()
    until(lambda: not cluster.queue("--states=all"), seconds=180)
    assert [job[:3] for job in jobs(store).values()] == [[FAILED, "3", ""], [FAILED, "4", ""]]
    cpu_seconds, *_peak_memory = store("usage")[0].split()
    assert int(cpu_seconds) >= 0


@pytest.mark.parametrize(
    "policy, end",
    [
        ("fail", [FAILED, "-1", "lost"]),
        ("ignore", [DONE, "0", ""]),
        ("reveal", [UNDETERMINED, "-1", "lost"]),
        ("ignore-queued", [UNDETERMINED, "-1", "lost"]),
    ],
)
def test_a_forgotten_job_ends_by_the_policy_and_stays_so(store, policy, end):
    configure(f"missing_jobs: {policy}")
    store("create", "abandon")
    if end[0] == UNDETERMINED:
        store("wait_for_the_lost")
    assert [job[:3] for job in jobs(store).values()] == [[FAILED, "3", ""], end]
    configure("")
    assert [job[:3] for job in jobs(store).values()] == [[FAILED, "3", ""], end]


@pytest.mark.parametrize("contact", ["dummy", "slurm"], indirect=True)
@pytest.mark.parametrize("policy", ["ignore", "reveal"])
def test_a_terminated_job_that_vanishes_was_cancelled(store, contact, policy):
    configure(f"missing_jobs: {policy}, wait_thread: 0")
    store("create", "cancel_and_leave")
    until(lambda: [job[:3] for job in jobs(store).values()][:2] == [[FAILED, "-1", "cancelled"]] * 2, seconds=30)


def test_draining_costs_no_request_for_each_job(store, new_slurm, monkeypatch):
    cluster = new_slurm()
    monkeypatch.setenv("DRMAA_CONTACT", "slurm")
    store("create", "submit_many")
    cluster.cancel_all()
    before = cluster.requests()
    store("drain")
    assert cluster.requests() - before < 15


@pytest.mark.parametrize("contact", ["local", "slurm"], indirect=True)
def test_a_session_of_another_site_is_refused(store, state, contact):
    store("create")
    with contextlib.closing(sqlite3.connect(database(state))) as sql, sql:
        sql.execute("UPDATE session SET site = site || '-2'")
    assert store("list")[0].startswith('error 7: the session "kept" belongs to the ')


def test_a_session_opens_while_the_controller_is_down(store, new_slurm, monkeypatch):
    cluster = new_slurm("MessageTimeout=1")
    monkeypatch.setenv("DRMAA_CONTACT", "slurm")
    store("create", "abandon")
    before = jobs(store)
    with cluster.controller_down():
        assert jobs(store) == before
        Path("other.conf").write_text(cluster.conf.read_text() + '\nclustername = "Other" # a comment\n')
        with monkeypatch.context() as elsewhere:
            elsewhere.setenv("SLURM_CONF", "other.conf")
            assert store("list")[0].endswith("and this is the cluster other")
    Path("go").touch()
    until(lambda: [job[:2] for job in jobs(store).values()] == [[FAILED, "3"], [FAILED, "4"]])


def test_a_monitored_job_s_wait_times_out_while_the_controller_stalls(store, new_slurm, monkeypatch):
    """A request would take longer than the program allows itself."""
    cluster = new_slurm("MessageTimeout=600")
    cluster.run("sbatch", "-H", "-o/dev/null", "--wrap=true")
    monkeypatch.setenv("DRMAA_CONTACT", "slurm")
    monkeypatch.setenv("CONTROLLER", str(cluster.pid("slurmctld")))
    try:
        assert store("monitor_in_a_stall") == []
    finally:
        os.kill(cluster.pid("slurmctld"), signal.SIGCONT)


@pytest.mark.parametrize("job_sessions", ["drmaa2-version-1", "drmaa2-version-1-1c4613f"])
def test_format_version_1(store, state, category, slurm, job_sessions):
    shutil.copytree(FIXTURE / "reservation-sessions", state / "reservation-sessions")
    shutil.copytree(DATA / "stored" / job_sessions / "job-sessions", state / "job-sessions")
    store("check_everything", "check_reservation")
    assert list(jobs(store).values()) == [
        [FAILED, "7", "", "every field"],
        [FAILED, "-1", "lost", "every field"],
        [DONE, "0", "", "true"],
        [FAILED, "-1", "lost", "in the inbox"],
    ]
    store("check_everything")


def test_slurm_jobs_leave_version_1_as_it_is(store, state, slurm, monkeypatch):
    """A library that knows no later one may have the session open."""

    def layout(file):
        with contextlib.closing(sqlite3.connect(f"file:{file}?immutable=1", uri=True)) as sql:
            return [sql.execute(f"PRAGMA {what}").fetchall() for what in ("user_version", "table_info(jobs)")]

    monkeypatch.setenv("DRMAA_CONTACT", "slurm")
    store("create", "abandon")
    assert len(jobs(store)) == 2 and layout(database(state)) == layout(database(FIXTURE))


def test_every_field_of_a_template_is_stored(store, state, category):
    store("create", "submit_everything")
    store("check_everything")
    assert (state / "job-sessions").stat().st_mode & 0o777 == 0o700


DAMAGES = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "foreign": lambda data: b"not a database\n" * 500,
    "overwritten": lambda data: data[:8192] + b"\xa5" * (len(data) - 8192),
    "bad state": lambda data: data.replace(b"exited", b"exotic"),
    "newer": lambda data: data[:63] + b"\x03" + data[64:],
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_store_is_named_and_left_alone(store, state, damage):
    shutil.copytree(FIXTURE, state)
    file = database(state)
    damaged = DAMAGES[damage](file.read_bytes())
    file.write_bytes(damaged)
    expected = f"error 13: {file} has format version 3" if damage == "newer" else f"error 6: {file} is damaged"
    assert store("list")[0].startswith(expected)
    assert file.read_bytes() == damaged
    assert store("destroy", "create", "list") == []


def test_a_torn_inbox_line_is_dropped_and_a_garbled_one_reported(store, state):
    shutil.copytree(FIXTURE, state)
    inbox = database(state).with_suffix(".inbox")
    line = inbox.read_bytes()
    inbox.write_bytes(b"?" + line)
    assert "is damaged" in store("list")[0] and inbox.read_bytes() == b"?" + line
    inbox.write_bytes(line + line[:50])
    store("abandon")
    scripts = [job[3] for job in jobs(store).values()]
    assert scripts[3:5] == ["in the inbox", "exit 3"] and len(scripts) == 6


def test_templates_and_the_inbox_are_limited_in_size(store, state):
    store("create", "submit_large_templates")
    inbox = database(state).with_suffix(".inbox")
    assert inbox.stat().st_size < 5 << 20 and len(jobs(store)) == 12
    os.truncate(inbox, 0)
    os.truncate(inbox, 1 << 30)
    assert "a line over the limit of 32 MiB" in store("list")[0]


def test_a_stored_line_opens_whatever_its_length(store, state):
    store("create", "abandon")
    before, inbox = jobs(store).keys(), database(state).with_suffix(".inbox")
    inbox.write_bytes(inbox.read_bytes().replace(b",", b"," + b" " * (33 << 20), 1))
    assert inbox.stat().st_size > 33 << 20 and jobs(store).keys() == before


def on_a_small_disk(state, script, *args):
    state.mkdir()
    mounted = f'mount -t tmpfs -o size=1m small "$DRMAA_STATE_DIR" && {script}'
    return run("unshare", "--mount", "sh", "-ec", mounted, *args).splitlines()


def test_a_job_that_a_full_disk_cannot_store_is_cancelled(store, program, state, slurm, monkeypatch):
    monkeypatch.setenv("DRMAA_CONTACT", "slurm")
    fill = 'cat /dev/zero > "$DRMAA_STATE_DIR/filler" || truncate -s -48K "$DRMAA_STATE_DIR/filler"'
    lines = on_a_small_disk(state, f"$0 create; {fill}; $0 churn; $0 list", program("store"))
    (error,) = [line for line in lines if line.startswith("error")]
    assert error.startswith("error 10: job ") and "was cancelled: the disk has no room" in error
    told = [line.split() for line in lines[: lines.index(error)]]
    live = {job for _, job in told} - {job for word, job in told if word == "cancelled"}
    stored = {line.split(",")[0] for line in lines if f",{HELD},-1,user," in line}
    assert live and stored == live == set(slurm.queue())


def test_outcomes_on_a_full_disk(store, program, state):
    lines = on_a_small_disk(state, "$0 create end_on_a_full_disk; $0 list", program("store"))
    assert [line.split(",")[1] for line in lines] == [DONE] * 2000
