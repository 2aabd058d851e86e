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
from comparison import Figures, options, print_table

from harness import drmaa1
from harness.cluster import Cluster


class Trial:
    """One library on one cluster. Each public method is a row, and its docstring the row's name.

    The cluster has slurmdbd if the method's name says `accounting`.
    """

    def __init__(self, library: str, cluster: Cluster, jobs: int, ends: int) -> None:
        self._library, self._cluster, self._jobs, self._ends = library, cluster, jobs, ends
        self._session = drmaa1.Session(library)
        self.figures: Figures = {}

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
        """Submit {jobs:,}"""
        with self._measured():
            self._held(self._jobs)

    def threads(self) -> None:
        """The same from 8 threads"""
        with self._measured(), ThreadPoolExecutor(8) as threads:
            list(threads.map(self._held, [self._jobs // 8] * 8))

    def sweep(self) -> None:
        """`job_ps` on {jobs:,} jobs"""
        self._sweep(self._held(self._jobs))

    def sweep_array(self) -> None:
        """`job_ps` on {tasks:,} array tasks"""
        self._sweep(self._session.bulk(self._session.template("/bin/true", **drmaa1.HELD), 1, 10 * self._jobs))
        self.figures["MB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    def idle(self) -> None:
        """20 s waiting on {jobs:,} jobs"""
        self._held(self._jobs)
        with self._measured():
            assert drmaa1.refusal(self._session.wait, drmaa1.ANY, 20).code == drmaa1.Code.TIMEOUT
        del self.figures["s"]

    def terminate(self) -> None:
        """Terminate {jobs:,}"""
        self._held(self._jobs)
        with self._measured():
            self._session.control(drmaa1.ALL, drmaa1.TERMINATE)
        assert not self._cluster.queue()

    def reap(self) -> None:
        """`wait(ANY)` over {quarter:,} ended jobs"""
        jobs = self._held(self._jobs // 4)
        self._cluster.run("scancel", *jobs)
        with self._measured():
            assert {self._session.wait(drmaa1.ANY, 300).job for _ in jobs} == set(jobs)

    def notice(self) -> None:
        """A job's end to the return of `wait`"""
        delays, lengths = [], random.Random(1)
        for _ in range(self._ends):
            job = self._session.run("/bin/sh", "-c", f"sleep {lengths.uniform(1, 5):.2f}; date +%s.%N >end")
            assert self._session.wait(job).end == 0
            delays.append(time.time() - float(Path("end").read_text()))
        self.figures["s"] = statistics.mean(delays)

    def notice_by_commands(self) -> None:
        """The same with `transport=commands`"""
        self._session.close()
        self._session = drmaa1.Session(self._library, "slurm:transport=commands")
        self.notice()

    def notice_with_accounting(self) -> None:
        """A job's end to the return of `wait`, with accounting"""
        self.notice()

    def notice_with_accounting_by_commands(self) -> None:
        """The same with `transport=commands`"""
        self.notice_by_commands()


ROWS: dict[str, Callable[[Trial], None]] = {name: row for name, row in vars(Trial).items() if name[0] != "_"}


def trial(args: argparse.Namespace) -> None:
    cluster = Cluster(quick=False, accounting="accounting" in args.trial)
    with contextlib.closing(cluster), tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(SLURM_CONF=str(cluster.conf), HOME=folder)
        subject = Trial(args.libraries[0], cluster, args.jobs, args.ends)
        ROWS[args.trial](subject)
        print(json.dumps(subject.figures))


def main() -> None:
    parser = options(__doc__, ROWS)
    parser.add_argument("--jobs", type=int, default=1000, help="the size of the rows that hold their jobs")
    parser.add_argument("--ends", type=int, default=4, help="how many jobs each `notice` row takes the mean of")
    parser.add_argument("--trial", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.trial:
        return trial(args)

    def title(row: str) -> str:
        return str(ROWS[row].__doc__).format(jobs=args.jobs, tasks=10 * args.jobs, quarter=args.jobs // 4)

    def measure(library: str, row: str) -> Figures:
        """A process holds only one DRMAA library, so each trial gets its own."""
        sizes = [f"--jobs={args.jobs}", f"--ends={args.ends}"]
        output = subprocess.check_output([sys.executable, __file__, "--trial", row, *sizes, library])
        figures: Figures = json.loads(output)
        return figures

    print_table(args, title, measure, "s")


if __name__ == "__main__":
    main()
