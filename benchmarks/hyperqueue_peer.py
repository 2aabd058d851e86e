#!/usr/bin/env python3
"""Prints the seconds that HyperQueue takes for some runs of /bin/true on two cores. pool.py runs this.

It needs PyPI's hyperqueue. That server listens on every address, so run it in a network namespace of its own.
"""

import contextlib
import multiprocessing
import signal
import sys
import tempfile
import time
from multiprocessing.synchronize import Event
from pathlib import Path

from hyperqueue import Client, Job
from hyperqueue.cluster import LocalCluster, WorkerConfig


class Unfinished(Exception):
    pass


def serve(folder: Path, ready: Event) -> None:
    """It is slower in the client's process."""
    with LocalCluster(str(folder), WorkerConfig(cores=2)):
        ready.set()
        signal.pause()


def give_up_unless_over(progress: dict[int, dict[str, int]]) -> None:
    if any(job["finished"] + job["failed"] < job["total"] for job in progress.values()):
        raise Unfinished


def run_all(folder: Path, count: int) -> float:
    client, job = Client(str(folder)), Job(default_workdir=folder)
    start = time.perf_counter()
    for _ in range(count):
        job.program(["/bin/true"], stdout=None, stderr=None)
    submitted = client.submit(job)
    # Its own wait looks only once a second.
    while True:
        with contextlib.suppress(Unfinished):
            assert not client.connection.wait_for_jobs([submitted.id], give_up_unless_over)
            return time.perf_counter() - start
        time.sleep(0.05)


def main() -> None:
    ready = multiprocessing.Event()
    with tempfile.TemporaryDirectory() as folder:
        server = multiprocessing.Process(target=serve, args=(Path(folder), ready))
        server.start()
        try:
            assert ready.wait(60)
            print(run_all(Path(folder), int(sys.argv[1])))
        finally:
            server.kill()


if __name__ == "__main__":
    main()
