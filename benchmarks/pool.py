#!/usr/bin/env python3
"""Times short jobs on the local and pilot backends against xargs and other peers, and prints a Markdown table."""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from harness import BUILD, ROOT, drmaa1, run, until  # noqa: E402
from harness.backends import dispatcher, stop_pools  # noqa: E402
from harness.cluster import Cluster  # noqa: E402

LIBRARY = BUILD / "libdrmaa.so"
LOCAL, IN_JOB = "local:slots=2", "pilot:dispatcher=job"
T = TypeVar("T")


@contextlib.contextmanager
def fresh_session(library: Path, contact: str | None) -> Iterator[tuple[drmaa1.Session, Path]]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ.update(HOME=folder, DRMAA_STATE_DIR=folder)
        session = drmaa1.Session(library, contact)
        try:
            yield session, Path(folder)
        finally:
            session.close()
            stop_pools(folder)


def submit(session: drmaa1.Session, count: int, **attributes: str) -> list[str]:
    template = session.template("/bin/true", **attributes)
    return [session.submit(template) for _ in range(count)]


def run_all(session: drmaa1.Session, count: int) -> float:
    start = time.perf_counter()
    assert all(session.wait(job, 3600).end == 0 for job in submit(session, count))
    return time.perf_counter() - start


def short_jobs(library: Path, contact: str | None, count: int) -> float:
    """Seconds from the first submission to the last wait, with no dispatcher or pilot running beforehand."""
    with fresh_session(library, contact) as (session, _):
        return run_all(session, count)


def python_jobs(count: int) -> float:
    """The same through the Python package, from opening an unnamed session until it has given every result."""
    sys.path.insert(0, str(ROOT / "python"))
    os.environ["DRMAA_LIBRARY_PATH"] = str(LIBRARY)
    import libdrmaa

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ.update(HOME=folder, DRMAA_STATE_DIR=folder)
        try:
            start = time.perf_counter()
            with libdrmaa.Session(contact=LOCAL) as session:
                jobs = [session.submit("/bin/true", stdout=os.devnull) for _ in range(count)]
                assert all(job.result().ok for job in jobs)
                return time.perf_counter() - start
        finally:
            stop_pools(folder)


def peak_megabytes(pid: int | None) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def with_a_queue(count: int, queued: int) -> tuple[float, float, float]:
    """Seconds for `count` jobs while `queued` others wait, and the dispatcher's and the client's peak megabytes."""
    with fresh_session(LIBRARY, LOCAL) as (session, folder):
        gate = session.run("/bin/sleep", "3600", native_specification="-c 2")
        submit(session, queued, native_specification="--nice=1")
        session.control(gate, drmaa1.TERMINATE)
        seconds = run_all(session, count)
        return seconds, peak_megabytes(dispatcher(next(folder.glob("pool/local@*")))), peak_megabytes(os.getpid())


def xargs(count: int) -> float:
    start = time.perf_counter()
    subprocess.run(["xargs", "-P2", "-n1", "/bin/true"], input=b"x\n" * count, check=True)
    return time.perf_counter() - start


def hyperqueue(python: Path, count: int) -> float:
    isolated = ["unshare", "--net", "--uts", "sh", "-ec", 'ip link set lo up; hostname localhost; exec "$@"', "-"]
    return float(run(*isolated, python, ROOT / "benchmarks/hyperqueue_peer.py", str(count)).split()[-1])


def apart(work: Callable[..., T], *args: object) -> T:
    """Runs a measurement in a process of its own, since each loads a library."""
    with ProcessPoolExecutor(1) as process:
        return process.submit(work, *args).result()


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def compare(what: str, other: str, pairs: list[tuple[float, float]], count: int, target: str) -> float:
    ours, theirs = (statistics.median(times) for times in zip(*pairs, strict=True))
    ratio = statistics.median(first / second for first, second in pairs)
    row(f"{what}: {count:,} jobs", f"{ours:.2f} s", f"{other}: {theirs:.2f} s", f"{ratio:.2f}x", target)
    return ours


def against_xargs(what: str, work: Callable[[], float], count: int, runs: int, target: str) -> float:
    return compare(what, "`xargs -P2 -n1`", [(work(), xargs(count)) for _ in range(runs)], count, target)


def local(count: int, runs: int) -> None:
    alone = against_xargs(f"`{LOCAL}`", lambda: apart(short_jobs, LIBRARY, LOCAL, count), count, runs, "at most 1.25x")
    seconds, server, client = apart(with_a_queue, count, 20 * count)
    what = f"The same, with {20 * count:,} more queued"
    row(what, f"{seconds:.2f} s", f"none queued: {alone:.2f} s", f"{seconds / alone:.2f}x", "about 1x")
    row("Peak memory then", f"dispatcher: {server:.0f} MB", f"Python client: {client:.0f} MB", "", "under 200 MB")


def python(count: int, runs: int) -> None:
    against_xargs(f"Python's `submit` on `{LOCAL}`", lambda: apart(python_jobs, count), count, runs, "at most 1.5x")


def pilots(count: int, runs: int, peer: Path | None, hyperqueue_python: Path | None) -> None:
    with contextlib.closing(Cluster(quick=False)) as cluster:
        os.environ["SLURM_CONF"] = str(cluster.conf)
        requests = {}

        def measure(jobs: int, contact: str = "pilot") -> float:
            before = cluster.requests()
            seconds = apart(short_jobs, LIBRARY, contact, jobs)
            requests[jobs, contact] = cluster.requests() - before
            until(lambda: not cluster.queue())
            return seconds

        few = against_xargs("`pilot`", lambda: measure(count), count, runs, "at most 1.1x") / count
        against_xargs(f"`{IN_JOB}`", lambda: measure(count, IN_JOB), count, runs, "at most 1.5x")
        if hyperqueue_python:
            pairs = [(measure(count), hyperqueue(hyperqueue_python, count)) for _ in range(runs)]
            compare("`pilot`", "HyperQueue", pairs, count, "")
        many = measure(10 * count) / (10 * count)
        what = f"`pilot`: each of {10 * count:,} jobs"
        row(what, f"{many * 1000:.2f} ms", f"of {count:,}: {few * 1000:.2f} ms", f"{many / few:.2f}x", "at most 1x")
        counts = (str(requests[jobs, "pilot"]) for jobs in (10 * count, count))
        row("Controller requests for them", *counts, "", "about equal")
        slurm = apart(short_jobs, peer or LIBRARY, None if peer else "slurm", 200) / 200
        other = f"{'slurm-drmaa' if peer else '`slurm`'}, 200 jobs: {1 / slurm:.1f}"
        row("`pilot`: jobs a second", f"{1 / few:.0f}", other, f"{slurm / few:.0f}x", "at least 50x")


def without_batch_delay(count: int, runs: int) -> None:
    with contextlib.closing(Cluster(quick=True)) as cluster:
        os.environ["SLURM_CONF"] = str(cluster.conf)

        def measure() -> float:
            seconds = apart(short_jobs, LIBRARY, IN_JOB, count)
            until(lambda: not cluster.queue())
            return seconds

        against_xargs(f"`{IN_JOB}`, with Slurm's `batch_sched_delay=0`", measure, count, runs, "at most 1.5x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["local", "python", "pilot"])
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peer", type=Path, help="slurm-drmaa's libdrmaa.so, for the figure on plain Slurm")
    parser.add_argument("--hyperqueue", type=Path, metavar="PYTHON", help="a Python that has PyPI's hyperqueue")
    args = parser.parse_args()
    row("Measurement", "libdrmaa", "Compared with", "Ratio", "Target")
    row(*["---"] * 5)
    if args.only in (None, "local"):
        local(args.jobs, args.runs)
    if args.only in (None, "python"):
        python(args.jobs, args.runs)
    if args.only in (None, "pilot"):
        pilots(args.jobs, args.runs, args.peer and args.peer.resolve(), args.hyperqueue)
        without_batch_delay(args.jobs, args.runs)


if __name__ == "__main__":
    main()
