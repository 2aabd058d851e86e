#!/usr/bin/env python3
"""The time of one submission over ssh, against Slurm's commands on this machine and against one-line ssh wrappers.

    python3 benchmarks/remote.py

The ways take turns on one cluster, behind an sshd on loopback. It needs root.
"""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from harness import BUILD, drmaa1
from harness.cluster import Cluster
from harness.sshd import LoginNode

COMMANDS = "slurm:transport=commands"


def with_wrappers(folder: Path, ssh: str) -> dict[str, str]:
    """The variables that put a wrapper in the place of each of Slurm's commands."""
    folder.mkdir()
    for name in ("sbatch", "squeue", "scontrol", "scancel", "sacct", "sdiag"):
        (folder / name).write_text(f'#!/bin/bash\nexec {ssh} login1 {name} "${{@@Q}}"\n')
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def turn(contact: str, variables: dict[str, str], jobs: int) -> tuple[float, float]:
    """The seconds until a new session's first job is submitted, and then for each further job."""
    start = time.perf_counter()
    with mock.patch.dict(os.environ, variables):
        session = drmaa1.Session(BUILD / "libdrmaa.so", contact)
        template = session.template("/bin/true", **drmaa1.HELD)
        session.submit(template)
        first = time.perf_counter()
        for _ in range(jobs):
            session.submit(template)
        each = (time.perf_counter() - first) / jobs
        session.close()
    return first - start, each


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--turns", type=int, default=15, help="the figures are medians of this many")
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(contextlib.closing(Cluster()))
        node = stack.enter_context(contextlib.closing(LoginNode(cluster)))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o777)
        stack.enter_context(contextlib.chdir(folder))
        os.environ["SLURM_CONF"] = str(cluster.conf)
        ssh = f"ssh -F {node.config}"
        shared = f"{ssh} -o ControlMaster=auto -o ControlPersist=60 -o ControlPath={folder}/master"
        ways = {
            "`slurm:host=login1`": (node.contact, {}, 100),
            "`transport=commands`, on the cluster": (COMMANDS, {}, 100),
            "ssh wrappers": (COMMANDS, with_wrappers(folder / "plain", ssh), 2),
            "ssh wrappers that share a connection": (COMMANDS, with_wrappers(folder / "shared", shared), 10),
        }
        rounds = [[turn(*way) for way in ways.values()] for _ in range(args.turns)]
    print("| Way | The first submission | Each further one | Speed of `host=` against it |\n|---|---|---|---|")
    for position, name in enumerate(ways):
        first, each = (statistics.median(times[position][part] for times in rounds) for part in (0, 1))
        ratio = statistics.median(times[position][1] / times[0][1] for times in rounds)
        print(f"| {name} | {first * 1e3:.0f} ms | {each * 1e3:.1f} ms | {f'{ratio:.2f}x' if position else ''} |")


if __name__ == "__main__":
    main()
