#!/usr/bin/env python3
"""The time of one submission, for libraries that take turns on one cluster.

    python3 benchmarks/submit.py target/release/libdrmaa.so OTHER_LIBRARY

Each turn is 25 held jobs, so a change in the machine's load affects all the libraries alike.
"""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from harness import drmaa1
from harness.cluster import Cluster

JOBS_IN_A_TURN = 25


def turn(session: drmaa1.Session) -> float:
    template, start = session.template("/bin/true", **drmaa1.HELD), time.perf_counter()
    for _ in range(JOBS_IN_A_TURN):
        session.submit(template)
    return (time.perf_counter() - start) / JOBS_IN_A_TURN


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("libraries", nargs="+", type=os.path.abspath)
    parser.add_argument("--turns", type=int, default=100, help="the figures are medians of this many")
    args = parser.parse_args()
    with contextlib.closing(Cluster()) as cluster, tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["SLURM_CONF"] = str(cluster.conf)
        sessions = [drmaa1.Session(library) for library in args.libraries]
        rounds = [[turn(session) for session in sessions] for _ in range(args.turns)]
    print("| Library | One submission | Speed against the last |\n|---|---|---|")
    for position, library in enumerate(args.libraries):
        seconds = statistics.median(times[position] for times in rounds)
        ratio = statistics.median(times[-1] / times[position] for times in rounds)
        print(f"| {library} | {seconds * 1e3:.2f} ms | {ratio:.2f}x |")


if __name__ == "__main__":
    main()
