import json
import os
import subprocess
from pathlib import Path

import pytest

from harness import until
from harness.backends import dispatcher


class Pool:
    """Looks at the test's pool from outside its session."""

    def __init__(self, built):
        self.command = built / "drmaa"

    @property
    def folder(self):
        (folder,) = Path(os.environ["DRMAA_STATE_DIR"]).glob("pool/*@*")
        return folder

    def dispatcher(self):
        return dispatcher(self.folder)

    def drmaa(self, contact, *args):
        return subprocess.run([self.command, "--contact", contact, *args], capture_output=True, text=True)

    def status(self, contact, *jobs):
        done = self.drmaa(contact, "status", "--json", *jobs)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def reason(self, contact, job):
        return self.status(contact, job)["jobs"][0]["reason"] or ""

    @staticmethod
    def lines(name):
        return Path(name).read_text().splitlines() if Path(name).exists() else []

    def number(self, name):
        """The number that a job writes to a file, once it has."""
        return int(until(lambda: self.lines(name))[0])

    @staticmethod
    def state_of(pid):
        """A process's letter, or None once it has ended."""
        try:
            state = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0]
        except (FileNotFoundError, ProcessLookupError):
            return None
        return None if state == "Z" else state

    @staticmethod
    def gate(name="open"):
        """Shell text that waits until a file exists."""
        return f"until [ -e {name} ]; do sleep 0.05; done"


@pytest.fixture
def pool(built):
    return Pool(built)


@pytest.fixture
def step(workdir, monkeypatch):
    """Sets how far the clock is off, such as `+1h`, for the programs that the test starts."""
    offset = workdir / "offset"

    def set_offset(text):
        offset.with_suffix(".new").write_text(text)
        offset.with_suffix(".new").rename(offset)

    set_offset("+0")
    [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    # Left to itself, libfaketime names a semaphore after each process. One that is killed leaves that behind, and
    # the next process with the same id then exits with 1. The faketime command makes one for all, and removes it.
    holder = ["faketime", "-f", "+0", "sh", "-c", 'echo "$FAKETIME_SHARED"; cat']
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as faketime:
        shared = faketime.stdout.readline().strip()
        assert shared
        set_offset.variables = {
            "LD_PRELOAD": str(library),
            "FAKETIME_SHARED": shared,
            "FAKETIME_TIMESTAMP_FILE": str(offset),
            **dict.fromkeys(["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"], "1"),
        }
        for name, value in set_offset.variables.items():
            monkeypatch.setenv(name, value)
        yield set_offset
