"""The command under the names of slurm-drmaa's tools."""

import os
from pathlib import Path

import pytest

from harness.command import command, detach, drmaa


def test_run_feeds_stdin_prints_output_and_gives_the_status(contact):
    done = command("drmaa-run", "-native=-t 5", "sh", "-c", "tr a b; echo problem >&2; exit 3", input="aaa\n")
    assert (done.returncode, done.stdout, done.stderr, os.listdir()) == (3, "bbb\n", "problem\n", [])


def test_run_takes_shell_text_and_keeps_named_files(local):
    Path("o").write_text("from an earlier run\n")
    done = command("drmaa-run", "-stdout=o", "-stderr=e", "echo one; echo two >&2")
    assert (done.stdout, done.stderr) == (Path("o").read_text(), Path("e").read_text()) == ("one\n", "two\n")


def test_run_leaves_an_earlier_file_alone_and_unshown_unless_the_job_writes_it(local, monkeypatch):
    Path("o").write_text("precious\n")
    for contact, status in (("dummy:refuse=denied", 2), ("dummy:end=abort", 1)):
        done = command("env", f"DRMAA_CONTACT={contact}", "drmaa-run", "-stdout=o", "true")
        assert (done.returncode, done.stdout, Path("o").read_text()) == (status, "", "precious\n")
    command("drmaa-run", "-native=--open-mode=append", "-stdout=o", "echo more")
    assert Path("o").read_text() == "precious\nmore\n"


@pytest.mark.parametrize(("files", "shown"), [("-stdout=f -stderr=f", "one\ntwo\n"), ("-stdout=. -stderr=.", "")])
def test_run_with_one_file_or_a_directory_for_both_streams(local, files, shown):
    done = command("drmaa-run", *files.split(), "echo one; echo two >&2")
    assert (done.returncode, done.stdout, done.stderr) == (0, shown, "")


@pytest.mark.parametrize(
    ("script", "status"), [("signal=KILL", 137), ("end=timeout", 128), ("end=abort", 1), ("refuse=denied", 2)]
)
def test_run_s_other_statuses(monkeypatch, script, status):
    monkeypatch.setenv("DRMAA_CONTACT", f"dummy:{script}")
    assert command("drmaa-run", "true").returncode == status


def test_bulk_leaves_a_file_for_each_task_and_reports_any_failure(contact):
    script = "cat; echo $SLURM_ARRAY_TASK_ID; exit $((SLURM_ARRAY_TASK_ID == 1 ? 6 : 0))"
    done = command("drmaa-run-bulk", "1", "4", "2", "sh", "-c", script, input="task ")
    assert (done.returncode, done.stdout) == (6, "")
    assert sorted(path.read_text() for path in Path().glob(".stdout.*.[13]")) == ["task 1\n", "task 3\n"]


def test_job_ps(contact):
    [job] = detach("--hold", "true")
    assert command("drmaa-job-ps", job).stdout == f"Status of job {job} is (18): user_on_hold\n"
    drmaa("cancel", job)
    drmaa("wait", job)
    assert command("drmaa-job-ps", job).stdout == f"Status of job {job} is (64): failed\n"


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("drmaa-run", 1, "usage: drmaa-run"),
        ("drmaa-run -x true", 1, 'unknown option "-x"'),
        ("drmaa-run-bulk 1 2", 1, "whole numbers"),
        ("drmaa-run-bulk 1 2 1", 1, "the command is missing"),
        ("drmaa-run-bulk 2 1 1 true", 2, "above the last"),
        ("drmaa-job-ps", 1, "usage: drmaa-job-ps"),
        ("drmaa-job-ps x", 2, "not a job id"),
    ],
)
def test_bad_usage(local, line, status, cause):
    done = command(*line.split())
    assert (done.returncode, cause in done.stderr) == (status, True), done.stderr
