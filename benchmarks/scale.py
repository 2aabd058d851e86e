"""Time and memory for each job in one large session, against a session a tenth of its size.

    python3 benchmarks/scale.py

Each session, in scale.c, submits held jobs, asks for each one's state, terminates them all and reaps them with
wait(ANY). On dummy they run instead. Memory is the growth of the process's peak.
"""

import argparse
import contextlib
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from harness import BUILD, run
from harness.cluster import Cluster
from harness.programs import compile_program

# Name: contact, jobs, and how they are submitted.
ROWS = {
    "Array tasks on Slurm": ("slurm", 100_000, "array"),
    "Single jobs on Slurm": ("slurm", 10_000, "single"),
    "Array tasks on `dummy`": ("dummy", 1_000_000, "array"),
    "Single jobs on `dummy`": ("dummy", 1_000_000, "single"),
}


def measure(program: Path, contact: str, count: int, kind: str) -> list[float]:
    """Microseconds and bytes for each job."""
    with contextlib.ExitStack() as stack:
        environment = os.environ | {"HOME": str(program.parent)}
        if contact == "slurm":
            environment["SLURM_CONF"] = str(stack.enter_context(contextlib.closing(Cluster())).conf)
        return [float(figure) for figure in run(program, contact, str(count), kind, env=environment).split()]


def table(program: Path, runs: int, only: str) -> None:
    print("| Work | Jobs | For each job | At a tenth | Time | Memory |\n|---|---|---|---|---|---|")
    for name, (contact, count, kind) in ROWS.items():
        if only not in name:
            continue
        # The sizes take turns, so that a drift in the machine's speed falls on both.
        trials = [
            measure(program, contact, count, kind) + measure(program, contact, count // 10, kind) for _ in range(runs)
        ]
        time, memory, small_time, small_memory = map(statistics.median, zip(*trials, strict=True))
        each = f"{time:,.1f} µs, {memory:,.0f} B | {small_time:,.1f} µs, {small_memory:,.0f} B"
        print(f"| {name} | {count:,} | {each} | {time / small_time:.2f}x | {memory / small_memory:.2f}x |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=3, help="the figures are medians of this many")
    parser.add_argument("--only", default="", help="only the rows whose name has this text")
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(BUILD / "drmaa", folder)
        shutil.copy(BUILD / "libdrmaa.so", folder)
        Path(folder, "libdrmaa.so.1").symlink_to("libdrmaa.so")
        table(compile_program("benchmarks/scale.c", folder, folder), **vars(parser.parse_args()))
