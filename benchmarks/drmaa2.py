"""Times DRMAA 2's stored sessions, beside DRMAA 1.0 in the same run.

    python3 benchmarks/drmaa2.py target/release/libdrmaa.so [--runs 3]

The sessions are stored below TMPDIR, so that decides which disk is measured.
"""

import argparse
import contextlib
import ctypes as c
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

sys.path.insert(0, os.path.join(os.path.dirname(os.path.abspath(__file__)), "../tests"))
from harness import drmaa1
from harness.cluster import Cluster

SUBMISSIONS = 500
ENDED = 10_000


class Template(c.Structure):
    """The start of drmaa2_jtemplate_s."""

    _fields_ = [("remoteCommand", c.c_char_p), ("args", c.c_void_p), ("submitAsHold", c.c_int)]


class Library:
    def __init__(self, path: str) -> None:
        self.path, self._library = path, c.CDLL(path)
        self.held = self.get("jtemplate_create")
        fields = c.cast(self.held, c.POINTER(Template)).contents
        fields.remoteCommand, fields.submitAsHold = b"/bin/true", 1

    def call(self, name: str, *args: Any, gives: Any = c.c_int) -> Any:
        function = getattr(self._library, f"drmaa2_{name}")
        function.restype = gives
        return function(*(c.c_long(arg) if isinstance(arg, int) else arg for arg in args))

    def get(self, name: str, *args: Any) -> c.c_void_p:
        pointer = self.call(name, *args, gives=c.c_void_p)
        assert pointer, self.call("lasterror_text", gives=c.c_char_p)
        return c.c_void_p(pointer)

    def do(self, name: str, *args: Any) -> None:
        assert self.call(name, *args) == 0, self.call("lasterror_text", gives=c.c_char_p)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def submitting(library: Library, contact: str) -> tuple[float, float]:
    """Jobs a second through DRMAA 1.0, and through a stored session, in alternating batches."""
    with contextlib.closing(drmaa1.Session(library.path, contact)) as old:
        template, new = old.template("/bin/true", **drmaa1.HELD), library.get("create_jsession", None, contact.encode())
        calls = (lambda: old.submit(template), lambda: library.get("jsession_run_job", new, library.held))
        spent = [0.0, 0.0]
        for _ in range(10):
            for which, call in enumerate(calls):
                spent[which] += seconds(lambda call=call: [call() for _ in range(SUBMISSIONS // 10)])
        library.do("close_jsession", new)
    return SUBMISSIONS / spent[0], SUBMISSIONS / spent[1]


def stored_array(library: Library, name: bytes, contact: bytes, count: int) -> None:
    session = library.get("create_jsession", name, contact)
    array = library.get("jsession_run_bulk_jobs", session, library.held, 1, count, 1, -1)
    library.call("jarray_free", c.byref(array))
    library.do("close_jsession", session)


def reopening(library: Library, count: int) -> float:
    """Seconds to open a session of held jobs and list them."""
    stored_array(library, b"large", b"dummy", count)
    start = time.perf_counter()
    session = library.get("open_jsession", b"large")
    jobs = library.get("jsession_get_jobs", session, None)
    spent = time.perf_counter() - start
    assert library.call("list_size", jobs) == count
    library.call("list_free", c.byref(jobs))
    library.do("destroy_jsession", b"large")
    library.call("jsession_free", c.byref(session))
    return spent


def draining(library: Library, cluster: Cluster) -> tuple[float, int]:
    """Seconds and requests to take jobs that ended while their session was closed, one by one."""
    stored_array(library, b"ended", b"slurm", ENDED)
    cluster.cancel_all()
    requests, start = cluster.requests(), time.perf_counter()
    session = library.get("open_jsession", b"ended")
    jobs = library.get("jsession_get_jobs", session, None)
    for _ in range(ENDED):
        job, position = library.get("jsession_wait_any_terminated", session, jobs, -1), 0
        while library.get("list_get", jobs, position).value != job.value:
            position += 1
        library.do("list_del", jobs, position)
    figures = time.perf_counter() - start, cluster.requests() - requests
    library.do("destroy_jsession", b"ended")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=os.path.abspath)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    library, runs = Library(options.library), range(options.runs)
    print("| Measurement | Result | Compared with | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Cluster()) as cluster:
        os.environ.update(DRMAA_STATE_DIR=folder, SLURM_CONF=str(cluster.conf))
        spent, requests = draining(library, cluster)
        each = f"{requests / ENDED:.4f} requests a job"
        print(f"| `wait_any` over {ENDED:,} ended jobs | {spent:.2f} s, {requests} requests | | {each} |")
        for transport in ("native", "commands"):
            rates = sorted(
                (submitting(library, f"slurm:transport={transport}") for _ in runs), key=lambda r: r[1] / r[0]
            )
            old, new = rates[len(rates) // 2]
            print(f"| Stored submissions, {transport} | {new:.0f}/s | DRMAA 1.0: {old:.0f}/s | {new / old:.2f}x |")
        small, large = (statistics.median(reopening(library, count) for _ in runs) for count in (10_000, 100_000))
        print(f"| Reopen and list 100,000 jobs | {large:.3f} s | 10,000 jobs: {small:.3f} s | {large / small:.1f}x |")


if __name__ == "__main__":
    main()
