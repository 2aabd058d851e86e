#!/usr/bin/env python3
"""Times mapping Python functions against submitit, and `drmaa status` of large sweeps. Prints Markdown tables."""

import argparse
import contextlib
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from harness import BUILD, ROOT, run  # noqa: E402
from harness.backends import stop_pools  # noqa: E402
from harness.cluster import Cluster  # noqa: E402

DRMAA = BUILD / "drmaa"
# Each prints the seconds from before its import until it has every value.
TIMED = """
import time
start = time.perf_counter()
{}
assert values == [x * x for x in range({})]
print(time.perf_counter() - start)
"""
OURS = """
import libdrmaa
with libdrmaa.Executor(contact="{}", time_limit=600, memory="100M") as executor:
    values = list(executor.map(lambda x: x * x, range({})))
"""
SUBMITIT = """
import submitit
executor = submitit.SlurmExecutor(folder="logs")
executor.update_parameters(time=10, mem="100M", array_parallelism={0})
values = [job.result() for job in executor.map_array(lambda x: x * x, range({0}))]
"""


@contextlib.contextmanager
def fresh_cluster(conf: str = "", quick: bool = False) -> Iterator[Cluster]:
    with (
        contextlib.closing(Cluster(conf, accounting=True, quick=quick)) as cluster,
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
    ):
        os.environ.update(HOME=folder, DRMAA_STATE_DIR=folder, SLURM_CONF=str(cluster.conf))
        try:
            yield cluster
        finally:
            stop_pools(folder)


def functions(python: Path, count: int, quick: bool) -> None:
    os.environ.update(PYTHONPATH=str(ROOT / "python"), DRMAA_LIBRARY_PATH=str(BUILD / "libdrmaa.so"))

    def seconds(code: str) -> float:
        with fresh_cluster(quick=quick):
            return float(run(python, "-c", TIMED.format(code, count)))

    theirs = seconds(SUBMITIT.format(count))
    print(f"| Mapping {count} functions | libdrmaa | submitit | Speed |\n|---|---|---|---|")
    for contact in ("slurm", "pilot"):
        ours = seconds(OURS.format(contact, count))
        print(f"| `{contact}` | {ours:.1f} s | {theirs:.1f} s | {theirs / ours:.2f}x |", flush=True)


def time_status(cluster: Cluster, name: str, tasks: int) -> str:
    times, before = [], cluster.requests()
    for _ in range(3):
        start = time.perf_counter()
        text = run(DRMAA, "status", name)
        times.append(time.perf_counter() - start)
        assert f" {tasks} tasks: " in text, text
    return f"{statistics.median(times):.2f} s, {(cluster.requests() - before) / 3:.0f} requests"


def status(sizes: list[int]) -> None:
    print("| `drmaa status` of | A sweep in arrays of 1,000 | One array, by its number | Ended, on `local` |")
    print("|---|---|---|---|")
    for tasks in sizes:
        with fresh_cluster("MaxJobCount=1000000") as cluster:
            Path("table.csv").write_text("name,alpha\n" + "".join(f"run{row},{row}\n" for row in range(tasks)))
            run(DRMAA, "run", "--session", "big", "--each", "table.csv", "--hold", "--detach", "echo", "{alpha}")
            of_sweep = time_status(cluster, "big", tasks)
        with fresh_cluster("MaxJobCount=1000000\nMaxArraySize=1000001") as cluster:
            jobs = json.loads(run(DRMAA, "run", "--array", f"1-{tasks}", "--hold", "--detach", "--json", "true"))[
                "jobs"
            ]
            of_array = time_status(cluster, jobs[0]["id"].split("_")[0], tasks)
            run(DRMAA, "--contact", "local", "run", "--session", "ended", "--array", f"1-{tasks}", "true")
            of_ended = time_status(cluster, "ended", tasks).partition(",")[0]
        print(f"| {tasks:,} tasks | {of_sweep} | {of_array} | {of_ended} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--submitit", type=Path, metavar="PYTHON", help="a Python that has PyPI's submitit")
    parser.add_argument("--functions", type=int, default=500)
    parser.add_argument("--quick", action="store_true", help="with Slurm's batch_sched_delay=0")
    parser.add_argument("--tasks", type=int, nargs="*", default=[10_000, 30_000, 100_000])
    args = parser.parse_args()
    if args.submitit:
        functions(args.submitit.absolute(), args.functions, args.quick)
        print()
    if args.tasks:
        status(args.tasks)


if __name__ == "__main__":
    main()
