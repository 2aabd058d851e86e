#!/usr/bin/env python3
"""How the time of `drmaa info` grows from 1,000 to 10,000 nodes. The target is at most 12 times.

The clusters are simulated: stand-ins for scontrol and squeue print a recorded node many times over,
with two jobs for each node. With --controller, a real slurmctld holds the nodes, which have no slurmd.
"""

import argparse
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from harness import BUILD, ROOT, run
from harness.cluster import Cluster

SIZES = (1_000, 10_000)
PARTITIONS = 10
RECORDED = ROOT / "tests/data/snapshots/26.05"
COMMANDS = (
    "info",
    "info --format json",
    "info --format glue1",
    "info --format glue2",
    "run --dry-run --array 1-100000 --across=-Cold --across=-Cnew -- true",
)
Environment = dict[str, str]


def partitions(nodes: int) -> dict[str, str]:
    share = nodes // PARTITIONS
    return {"all": f"x[1-{nodes}]"} | {f"p{n}": f"x[{n * share + 1}-{(n + 1) * share}]" for n in range(PARTITIONS)}


@contextlib.contextmanager
def simulated(nodes: int) -> Iterator[Environment]:
    records = [record.split(" ", 1)[1] for record in (RECORDED / "nodes.txt").read_text().strip().split("\n\n")]
    partition = (RECORDED / "partitions.txt").read_text().splitlines(keepends=True)[0]
    lines = (
        partition.replace("=main", f"={name}").replace("n[1-4]", hosts).replace("=YES", "=NO" if at else "=YES")
        for at, (name, hosts) in enumerate(partitions(nodes).items())
    )
    states = ("RUNNING\tN/A\t2\t0\tp{}\tNone", "PENDING\tN/A\t1\t0\tp{}\tPriority")
    files = {
        "nodes": "".join(f"NodeName=x{n + 1} {records[n % len(records)]}\n\n" for n in range(nodes)),
        "partitions": "".join(lines),
        "config": (RECORDED / "config.txt").read_text().replace("slurmdbd", "none"),
        "jobs": "".join(f"{state.format(n % PARTITIONS)}\t(null)\tN/A\t\t\n" for n in range(nodes) for state in states),
        "scontrol": '#!/bin/sh\nfor last; do :; done; exec cat "${0%/*}/$last"\n',
        "squeue": '#!/bin/sh\nexec cat "${0%/*}/jobs"\n',
        "sbatch": "#!/bin/sh\necho slurm 26.05.5\n",
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
            Path(folder, name).chmod(0o755)
        yield os.environ | {"PATH": f"{folder}:{os.environ['PATH']}", "SLURM_CONF": os.devnull}


@contextlib.contextmanager
def controller(nodes: int) -> Iterator[Environment]:
    with socket.socket() as unheard, tempfile.NamedTemporaryFile("w") as included:
        # The nodes get a port of ours that refuses connections.
        unheard.bind(("127.0.0.1", 0))
        node = f"NodeAddr=127.0.0.1 Port={unheard.getsockname()[1]} CPUs=64 State=DOWN"
        lines = [f"NodeName=x{n} {node}" for n in range(1, nodes + 1)]
        lines += [f"PartitionName={name} Nodes={hosts}" for name, hosts in partitions(nodes).items()]
        print(*lines, sep="\n", file=included, flush=True)
        with contextlib.closing(Cluster(f"Include {included.name}")) as cluster:
            yield cluster.env


def seconds(command: str, environment: Environment) -> float:
    began = time.perf_counter()
    words = [BUILD / "drmaa", "--contact", "slurm:transport=commands", *command.split()]
    subprocess.run(words, env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--controller", action="store_true", help="use a real slurmctld")
    is_real = parser.parse_args().controller
    start = controller if is_real else simulated
    with start(SIZES[0]) as small, start(SIZES[1]) as large:
        assert len(json.loads(run(BUILD / "drmaa", "info", "--json", env=large))["nodes"]) >= SIZES[1]
        print("| Command | 1,000 nodes | 10,000 nodes | Ratio |\n|---|--:|--:|--:|")
        # Nodes that are down have no room to spread over.
        for command in COMMANDS[:-1] if is_real else COMMANDS:
            # Taking turns spreads any other load over both sizes.
            rounds = [(seconds(command, small), seconds(command, large)) for _ in range(7)]
            few, many = map(min, zip(*rounds, strict=True))
            print(f"| `drmaa {command}` | {few * 1000:.0f} ms | {many * 1000:.0f} ms | {many / few:.1f} |")


if __name__ == "__main__":
    main()
