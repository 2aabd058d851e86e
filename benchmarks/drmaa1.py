"""Times DRMAA 1.0 libraries side by side on Slurm, each measurement on a fresh private cluster.

    python3 benchmarks/drmaa1.py target/release/libdrmaa.so [OTHER_LIBRARY] [--runs 3] [--only sweep,reap]

Both run with their default settings. Requests are as the controller counted them.
"""

import argparse
import contextlib
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from harness import drmaa1
from harness.cluster import Cluster

JOBS = 1000


class Trial:
    """One library on one cluster. Each public method is a row, and its docstring the row's name."""

    def __init__(self, library: str, cluster: Cluster) -> None:
        self._library, self._cluster = library, cluster
        self._session = drmaa1.Session(library)
        self.figures: dict[str, float] = {}

    @contextlib.contextmanager
    def _measured(self) -> Iterator[None]:
        requests, start = self._cluster.requests(), time.perf_counter()
        yield
        self.figures["s"] = time.perf_counter() - start
        self.figures["requests"] = self._cluster.requests() - requests

    def _held(self, count: int) -> list[str]:
        template = self._session.template("/bin/true", **drmaa1.HELD)
        return [self._session.submit(template) for _ in range(count)]

    def _sweep(self, jobs: list[str]) -> None:
        time.sleep(2)  # whatever was cached is stale by now
        with self._measured():
            assert {self._session.state(job) for job in jobs} <= {drmaa1.USER_HOLD, drmaa1.SYSTEM_HOLD}

    def submit(self) -> None:
        """Submit 1,000"""
        with self._measured():
            self._held(JOBS)

    def threads(self) -> None:
        """The same from 8 threads"""
        with self._measured(), ThreadPoolExecutor(8) as threads:
            list(threads.map(self._held, [JOBS // 8] * 8))

    def sweep(self) -> None:
        """`job_ps` on 1,000 jobs"""
        self._sweep(self._held(JOBS))

    def sweep_array(self) -> None:
        """`job_ps` on 10,000 array tasks"""
        self._sweep(self._session.bulk(self._session.template("/bin/true", **drmaa1.HELD), 1, 10 * JOBS))
        self.figures["MB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    def idle(self) -> None:
        """20 s waiting on 1,000 jobs"""
        self._held(JOBS)
        with self._measured():
            assert drmaa1.refusal(self._session.wait, drmaa1.ANY, 20).code == drmaa1.Code.TIMEOUT
        del self.figures["s"]

    def terminate(self) -> None:
        """Terminate 1,000"""
        self._held(JOBS)
        with self._measured():
            self._session.control(drmaa1.ALL, drmaa1.TERMINATE)
        assert not self._cluster.queue()

    def reap(self) -> None:
        """`wait(ANY)` over 250 ended jobs"""
        jobs = self._held(JOBS // 4)
        self._cluster.run("scancel", *jobs)
        with self._measured():
            assert {self._session.wait(drmaa1.ANY, 300).job for _ in jobs} == set(jobs)

    def notice(self) -> None:
        """A job's end to the return of `wait`"""
        delays, lengths = [], random.Random(1)
        for _ in range(4):
            job = self._session.run("/bin/sh", "-c", f"sleep {lengths.uniform(1, 5):.2f}; date +%s.%N >end")
            assert self._session.wait(job).end == 0
            delays.append(time.time() - float(Path("end").read_text()))
        self.figures["s"] = statistics.mean(delays)

    def notice_by_commands(self) -> None:
        """The same with `transport=commands`"""
        self._session.close()
        self._session = drmaa1.Session(self._library, "slurm:transport=commands")
        self.notice()


ROWS: dict[str, Callable[[Trial], None]] = {name: row for name, row in vars(Trial).items() if name[0] != "_"}


def measure(library: str, row: str) -> dict[str, float]:
    """A process holds only one DRMAA library, so each trial gets its own."""
    output = subprocess.check_output([sys.executable, __file__, "--trial", row, library])
    figures: dict[str, float] = json.loads(output)
    return figures


def trial(library: str, row: str) -> None:
    with contextlib.closing(Cluster(quick=False)) as cluster, tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(SLURM_CONF=str(cluster.conf), HOME=folder)
        subject = Trial(library, cluster)
        ROWS[row](subject)
        print(json.dumps(subject.figures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("libraries", nargs="+", type=os.path.abspath)
    parser.add_argument("--runs", type=int, default=1, help="the table has medians")
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(ROWS), help=",".join(ROWS))
    parser.add_argument("--trial", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.trial:
        return trial(args.libraries[0], args.trial)
    print("| Work |", " | ".join(args.libraries), "| First against last |\n|---|---|" + "---|" * len(args.libraries))
    for row in args.only:
        runs = [[measure(library, row) for library in args.libraries] for _ in range(args.runs)]
        medians = [
            {unit: statistics.median(run[unit] for run in each) for unit in each[0]} for each in zip(*runs, strict=True)
        ]
        cells = [
            ", ".join(
                f"{value:,.0f} {unit}" if unit == "requests" else f"{value:.3g} {unit}" for unit, value in each.items()
            )
            for each in medians
        ]
        ratio = f"{medians[-1]['s'] / medians[0]['s']:,.2f}x" if "s" in medians[0] else ""
        print(f"| {ROWS[row].__doc__} |", " | ".join(cells), f"| {ratio} |", flush=True)


if __name__ == "__main__":
    main()
