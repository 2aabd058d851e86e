"""Starting the command, through pipes or on a terminal."""

import contextlib
import fcntl
import json
import os
import pty
import struct
import subprocess
import termios
from pathlib import Path

from . import until

# A job that says that it has started, and goes on until the file `go` exists.
GATED = ("sh", "-c", "echo started; until [ -e go ]; do sleep 0.1; done; echo finished")


def command(*words, input="", **keywords):
    return subprocess.run(words, input=input, capture_output=True, text=True, errors="surrogateescape", **keywords)


def drmaa(*words, **keywords):
    return command("drmaa", *words, **keywords)


def detach(*words):
    done = drmaa("run", "--detach", *words)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def jobs(*ids):
    return json.loads(drmaa("status", "--json", *ids).stdout)["jobs"]


def states(*ids):
    return [job["state"] for job in jobs(*ids)]


def succeed(*words, **keywords):
    """The stdout of a command that must succeed."""
    done = drmaa(*words, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def report(*words):
    return json.loads(succeed("status", "--json", *words))


def fits_a_screen(text):
    return len(text.splitlines()) <= 24 and max(map(len, text.splitlines())) <= 80


def spools():
    return list(Path.cwd().parent.rglob(".drmaa-run-*"))


class Terminal:
    """The command with a terminal of its own."""

    def __init__(self, *words, columns=120, **variables):
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 40, columns, 0, 0))
        os.set_blocking(self.master, False)
        env = os.environ | {"TERM": "xterm"} | variables
        self.process = subprocess.Popen(
            ["env", "--default-signal", "setsid", "--ctty", "drmaa", *words],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env=env,
        )
        os.close(slave)
        self.received = b""

    def text(self):
        with contextlib.suppress(OSError):
            while data := os.read(self.master, 65536):
                self.received += data
        return self.received.decode(errors="replace")

    def expect(self, text):
        until(lambda: text in self.text())

    def press(self, keys):
        os.write(self.master, keys)

    def finish(self):
        """The exit status, and all that was written."""
        until(lambda: self.text() is not None and self.process.poll() is not None)
        text = self.text()
        os.close(self.master)
        return self.process.returncode, text
