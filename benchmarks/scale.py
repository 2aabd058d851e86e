"""Time and memory for each job in one large session, against a session a tenth of its size.

    python3 benchmarks/scale.py [LIBRARY]

Each session submits held jobs, asks for each one's state, terminates them all and reaps them with wait(ANY).
On dummy they run instead. Memory is the growth of the process's peak.
"""

import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from harness import BUILD, drmaa1
from harness.cluster import Cluster

# Name: contact, jobs, and whether they are one array.
ROWS = {
    "Array tasks on Slurm": ("slurm", 100_000, True),
    "Single jobs on Slurm": ("slurm", 10_000, False),
    "Array tasks on `dummy`": ("dummy", 1_000_000, True),
    "Single jobs on `dummy`": ("dummy", 1_000_000, False),
}


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def trial(library: str, contact: str, count: int, as_array: bool) -> tuple[float, float]:
    session, on_slurm = drmaa1.Session(library, contact), contact == "slurm"
    template = session.template("/bin/true", **(drmaa1.HELD if on_slurm else {}))
    memory, start = peak_bytes(), time.perf_counter()
    jobs = session.bulk(template, 1, count) if as_array else [session.submit(template) for _ in range(count)]
    assert drmaa1.FAILED not in {session.state(job) for job in jobs}
    if on_slurm:
        session.control(drmaa1.ALL, drmaa1.TERMINATE)
    assert {session.wait(drmaa1.ANY).end for _ in jobs} == {"aborted" if on_slurm else 0}
    return (time.perf_counter() - start) / count * 1e6, (peak_bytes() - memory) / count


def measure(library: str, contact: str, count: int, as_array: bool) -> list[float]:
    with contextlib.ExitStack() as stack:
        environment = os.environ | {"HOME": stack.enter_context(tempfile.TemporaryDirectory())}
        if contact == "slurm":
            environment["SLURM_CONF"] = str(stack.enter_context(contextlib.closing(Cluster())).conf)
        command = [sys.executable, __file__, "--trial", json.dumps([library, contact, count, as_array])]
        figures: list[float] = json.loads(subprocess.check_output(command, env=environment))
        return figures


def main(library: str = str(BUILD / "libdrmaa.so")) -> None:
    print("| Work | Jobs | For each job | At a tenth | Time | Memory |\n|---|---|---|---|---|---|")
    for name, (contact, count, as_array) in ROWS.items():
        large, small = (measure(os.path.abspath(library), contact, size, as_array) for size in (count, count // 10))
        each = " | ".join(f"{micros:,.0f} µs, {size:,.0f} B" for micros, size in (large, small))
        print(f"| {name} | {count:,} | {each} | {large[0] / small[0]:.2f}x | {large[1] / small[1]:.2f}x |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--trial"]:
        print(json.dumps(trial(*json.loads(sys.argv[2]))))
    else:
        main(*sys.argv[1:])
