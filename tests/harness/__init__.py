"""What the tests share: the built files, private Slurm clusters, and a bare DRMAA 1.0 client."""

import contextlib
import ctypes
import os
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data"
# The folder that holds libdrmaa.so and drmaa.
BUILD = Path(os.environ.get("DRMAA_TEST_BUILD", ROOT / "target/release")).resolve()


def until(condition, seconds=60, pause=0.05):
    """Polls until `condition` gives something true, and returns that. The limit only ends a broken run."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(pause)
    return result


def run(*command, **keywords):
    """The stdout of a command that must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, errors="surrogateescape", **keywords)
    assert done.returncode == 0, f"{command} gave {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done.stdout


def thread_names():
    """The name of each of this process's threads, by its folder in /proc."""
    names = {}
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            names[task] = (task / "comm").read_text().strip()
    return names


def allocated_bytes():
    """What this process holds from malloc, in its heaps and in mappings of their own."""
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = type("Info", (ctypes.Structure,), {"_fields_": [("figures", ctypes.c_size_t * 10)]})
    figures = mallinfo().figures
    return figures[4] + figures[7]
