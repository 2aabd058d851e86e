"""Times the binaries of scripts/release against a local build, and their two transports against each other.

    python3 benchmarks/release.py [--only transports]

The two sides of a row take short turns, so a change in the machine's load affects both alike.
"""

import argparse
import contextlib
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from drmaa2 import Library

from harness import ROOT, drmaa1
from harness.backends import stop_pools
from harness.cluster import Cluster
from harness.packages import RELEASE_BUILD

Turn = Callable[[], None]


def submit(library: Path, contact: str, stack: contextlib.ExitStack) -> Turn:
    session = stack.enter_context(contextlib.closing(drmaa1.Session(library, contact)))
    template = session.template("/bin/true", **drmaa1.HELD)

    def turn() -> None:
        for _ in range(25):
            session.submit(template)

    return turn


def run_array(library: Path, contact: str, stack: contextlib.ExitStack) -> Turn:
    session = stack.enter_context(contextlib.closing(drmaa1.Session(library, contact)))
    template, tasks = session.template("/bin/true"), 5000 if contact == "dummy" else 100

    def turn() -> None:
        session.bulk(template, 1, tasks)
        session.synchronize([drmaa1.ALL], dispose=True)

    return turn


def store_array(path: Path, contact: str, stack: contextlib.ExitStack) -> Turn:
    library = Library(str(path))

    def turn() -> None:
        session = library.get("create_jsession", b"timed", contact.encode())
        library.get("jsession_run_bulk_jobs", session, library.held, 1, 2000, 1, -1)
        library.do("close_jsession", session)
        library.do("destroy_jsession", b"timed")

    return turn


LOCAL_BUILD, NATIVE, COMMANDS = ROOT / "target/release", "slurm:transport=native", "slurm:transport=commands"
# The title, the work, the release's contact, and the build and contact that it is compared with.
ROWS = {
    "submit": ("Submit 25 jobs natively", submit, NATIVE, LOCAL_BUILD, NATIVE),
    "local": ("Run 100 tasks on `local`", run_array, "local:slots=2", LOCAL_BUILD, "local:slots=2"),
    "dummy": ("Run 5,000 tasks on `dummy`", run_array, "dummy", LOCAL_BUILD, "dummy"),
    "store": ("Store 2,000 tasks in a DRMAA 2 session", store_array, "dummy", LOCAL_BUILD, "dummy"),
    "transports": ("Submit 25 jobs natively, against the commands", submit, NATIVE, RELEASE_BUILD, COMMANDS),
}


def seconds(turn: Turn) -> float:
    start = time.perf_counter()
    turn()
    return time.perf_counter() - start


def measure(row: str, turns: int, stack: contextlib.ExitStack) -> str:
    title, work, contact, other_build, other_contact = ROWS[row]
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    stack.enter_context(contextlib.chdir(folder))
    os.environ["HOME"] = str(folder)
    if contact == NATIVE:
        # One side's polls would run in the other's turns.
        Path(".slurm_drmaa.conf").write_text("wait_thread: 0")
        os.environ["SLURM_CONF"] = str(stack.enter_context(contextlib.closing(Cluster())).conf)
    sides = []
    for name, build, its_contact in (("release", RELEASE_BUILD, contact), ("other", other_build, other_contact)):
        # A copy of a library has a DRMAA 1.0 session of its own, and a state directory has its own dispatcher.
        (folder / name).mkdir()
        for file in ("libdrmaa.so", "drmaa"):
            shutil.copy(build / file, folder / name)
        os.environ["DRMAA_STATE_DIR"] = str(folder / name / "state")
        stack.callback(stop_pools, folder / name / "state")
        sides.append(work(folder / name / "libdrmaa.so", its_contact, stack))
    rounds = [[seconds(side) for side in sides] for _ in range(turns)]
    ours, theirs = (statistics.median(times) * 1e3 for times in zip(*rounds, strict=True))
    return f"| {title} | {ours:.1f} ms | {theirs:.1f} ms | {statistics.median(b / a for a, b in rounds):.2f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=ROWS, action="append")
    parser.add_argument("--turns", type=int, default=100, help="the figures are medians of this many")
    args = parser.parse_args()
    print("| Work | Release | Compared with | Speed |\n|---|---|---|---|")
    for row in args.only or ROWS:
        with contextlib.ExitStack() as stack:
            print(measure(row, args.turns, stack), flush=True)


if __name__ == "__main__":
    main()
