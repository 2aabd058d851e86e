"""drmaa run deletes only output that is known to be whole, and was shown."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import run, until
from harness.backends import pool_id
from harness.command import GATED, command, drmaa, spools


@contextlib.contextmanager
def cached():
    """The words that run a command as if on another host, which keeps this folder's attributes for an hour."""
    mount = 'bindfs -o attr_timeout=3600,entry_timeout=3600 "$PWD" "$PWD" </dev/null >/dev/null'
    script = f'{mount} && echo mounted && cat; umount --lazy "$PWD"'
    words = ["unshare", "--mount", "sh", "-c", script]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        assert host.stdout.readline() == b"mounted\n"
        yield ("nsenter", "--mount", f"--target={host.pid}", "env", f"--chdir={Path.cwd()}")


@pytest.mark.parametrize("words", [("drmaa", "run"), ("drmaa-run",), ("drmaa-run", "-stdout=out")], ids=" ".join)
def test_a_cached_length_hides_no_output(slurm, monkeypatch, words):
    monkeypatch.setenv("DRMAA_SPOOL_DIR", os.getcwd())
    Path("job").write_text("seq 50000; echo problem >&2")
    with cached() as there:
        done = command(*there, *words, "sh", "job")
    assert (done.returncode, done.stderr, spools()) == (0, "problem\n", [])
    assert done.stdout == run("seq", "50000")


def test_a_task_s_cached_length_hides_no_output(slurm, monkeypatch):
    monkeypatch.setenv("DRMAA_SPOOL_DIR", os.getcwd())
    with cached() as there:
        words = [*there, "drmaa", "run", "--quiet", "--array", "1-1", *GATED]
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
            [output] = until(lambda: [path for path in Path().glob(".drmaa-run-*/stdout.1") if path.stat().st_size])
            assert run(*there, "stat", "--format=%s", output) == "8\n"
            Path("go").touch()
            assert process.communicate()[0] == "started\nfinished\n"
    assert (process.returncode, spools()) == (0, [])


def test_a_file_that_somebody_has_open_is_no_failure(local, monkeypatch):
    monkeypatch.setenv("DRMAA_SPOOL_DIR", os.getcwd())
    with cached() as there, subprocess.Popen([*there, "drmaa", "run", *GATED], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"started\n"
        reader = [*there, "sh", "-c", "exec 3<$0; touch go; exec cat", *Path().glob(".drmaa-run-*/stdout.0")]
        with subprocess.Popen(reader, stdin=subprocess.PIPE):
            assert (process.communicate()[0], process.returncode) == (b"finished\n", 0)
            assert list(Path().glob(".drmaa-run-*/.fuse_hidden*"))


@pytest.mark.unprivileged
@pytest.mark.parametrize("options", [(), ("--array", "1-2")])
def test_output_that_can_t_be_read_is_kept(local, options):
    done = drmaa("run", *options, "sh", "-c", "chmod 200 /dev/stdout; echo precious; echo problem >&2")
    [spool] = spools()
    assert (done.returncode, done.stdout) == (125, "")
    assert all(words in done.stderr for words in ("problem\n", "Permission denied", f"is in {spool}\n"))
    for path in spool.iterdir():
        path.chmod(0o600)
    assert {path.read_text() for path in spool.iterdir()} == {"precious\n"}


def test_a_file_that_was_not_seen_is_kept(local):
    done = drmaa("run", "sh", "-c", 'echo precious >"$(readlink /proc/$$/fd/2).late"')
    [spool] = spools()
    assert (done.returncode, str(spool) in done.stderr) == (125, True)
    assert [path.read_text() for path in spool.iterdir()] == ["precious\n"]


def test_output_whose_length_can_t_be_confirmed_is_kept(local):
    """An append-only file takes no change of its times, like a server that fails."""
    try:
        done = drmaa("run", "sh", "-c", 'echo shown; chattr +a "$(readlink /proc/$$/fd/1)"')
    finally:
        for spool in spools():
            run("chattr", "-R", "-a", spool)
    assert (done.returncode, done.stdout) == (0, "shown\n")
    assert "can't confirm the length" in done.stderr and str(spools()[0]) in done.stderr


def test_a_lost_job_keeps_its_folder():
    done = drmaa("--contact", "dummy:end=vanish", "run", "true")
    [spool] = spools()
    assert (done.returncode, "may write more" in done.stderr, str(spool) in done.stderr) == (126, True, True)


@pytest.mark.parametrize("second", ["again", "a longer line"])
def test_a_file_that_is_written_anew_is_shown_from_its_start(local, second):
    script = f"echo first; until [ -e go ]; do sleep 0.1; done; echo {second} 1<>/dev/stdout"
    with subprocess.Popen(["drmaa", "run", "sh", "-c", script], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "first\n"
        Path("go").touch()
        assert process.communicate()[0] == f"{second}\n"


def test_last_words_that_can_t_be_written_are_kept(local):
    script = "trap 'echo precious; exit' TERM; touch started; sleep 600 & wait"
    words = ["drmaa", "run", "sh", "-c", script]
    with open("/dev/full", "w") as full, subprocess.Popen(words, stdout=full, stderr=subprocess.PIPE) as process:
        until(Path("started").exists)
        process.terminate()
        said = process.communicate()[1].decode()
    [spool] = spools()
    assert (process.returncode, str(spool) in said) == (-signal.SIGTERM, True)
    assert (spool / "stdout.0").read_text() == "precious\n"


def test_a_job_that_is_left_running_is_announced(local):
    done = command("sh", "-c", 'drmaa run "$@" >/dev/full', "sh", *GATED)
    assert (done.returncode, f"job {pool_id(1)} may still be running" in done.stderr, len(spools())) == (125, True, 1)


def test_a_closed_pipe_leaves_no_folder(local):
    done = command("sh", "-c", "drmaa run seq 1000000 | head -1")
    assert (done.stdout, done.stderr, spools()) == ("1\n", "", [])
