"""Measures what DRMAA 1.0 libraries cost a busy controller, side by side on one site. As root:

    python3 benchmarks/busy.py target/release/libdrmaa.so [OTHER_LIBRARY] [--runs 3] [--only one,others]

The first library is this project's, in Cargo's output folder. It fills the queue with held jobs of user1's. Each
measurement is a new process of an ordinary user on a login node, with default settings. Requests and the controller's
time are from sdiag, and bytes are all that the login node received. The last column compares the controller's time.
"""

import argparse
import contextlib
import multiprocessing
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from comparison import Figures, options, print_table

from harness import drmaa1, run
from harness.cluster import client_load
from harness.site import Site

T = TypeVar("T")
ROWS = {
    "one": "Submit and wait for a job of {seconds} s, among {jobs:,} of the user's own",
    "others": "`job_ps` on six jobs of other users among {jobs:,}, {sweeps} times",
    "many": "`job_ps` on {followed:,} of the user's {jobs:,} jobs, {sweeps} times",
}
SECONDS_BETWEEN_SWEEPS = 2


def result_of(site: Site, user: str, work: Callable[[], T]) -> T:
    """What `work` returns on a login node. It must be small, since nothing reads it before the process has ended."""
    reader, writer = multiprocessing.Pipe(duplex=False)
    site.call(lambda: writer.send(work()), user=user)
    result: T = reader.recv()
    return result


def install(site: Site, library: str, name: str) -> str:
    """Copies a library to where the site's hosts see it, with the command that it needs, and gives its path there."""
    (site.folder / name).mkdir()
    shutil.copy(library, site.folder / name / "libdrmaa.so")
    for command in (Path(library).with_name("drmaa"), Path(library).parents[1] / "bin/drmaa"):
        if command.is_file():
            shutil.copy(command, site.folder / name)
            break
    return f"/srv/{name}/libdrmaa.so"


def fill_queue(site: Site, library: str, user: str, count: int) -> list[str]:
    def submit() -> None:
        session = drmaa1.Session(library)
        # Jobs in the process's own directory would be cancelled when it ends.
        template = session.template("/bin/true", wd="/tmp", **drmaa1.HELD)
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(session.submit, [template] * count))

    site.call(submit, user=user)
    jobs: list[str] = site.run("squeue", "-h", "-u", user, "-S", "i", "-o", "%i").split()
    assert len(jobs) == count
    return jobs


def received_bytes() -> int:
    return int(Path("/proc/net/dev").read_text().split("eth0:")[1].split()[0])


def cost(library: str, work: Callable[[drmaa1.Session], None]) -> Figures:
    """The cost of a whole session."""
    before, start = client_load(run("sdiag")), received_bytes()
    with contextlib.closing(drmaa1.Session(library)) as session:
        work(session)
    received, after = received_bytes() - start, client_load(run("sdiag"))
    return {
        "requests": after.requests - before.requests,
        "KiB": received / 1024,
        "ms": (after.microseconds - before.microseconds) / 1000,
    }


def compare(site: Site, args: argparse.Namespace) -> None:
    paths = {library: install(site, library, f"library{index}") for index, library in enumerate(args.libraries)}
    queued = fill_queue(site, paths[args.libraries[0]], "user1", args.jobs)
    roots = fill_queue(site, paths[args.libraries[0]], "root", 3)
    sweeps = max(1, args.seconds // SECONDS_BETWEEN_SWEEPS)

    def wait(session: drmaa1.Session) -> None:
        assert session.wait(session.run("/bin/sleep", str(args.seconds)), args.seconds + 600).end == 0

    def poll(session: drmaa1.Session, jobs: list[str]) -> None:
        for _ in range(sweeps):
            assert {session.state(job) for job in jobs} <= {drmaa1.USER_HOLD, drmaa1.SYSTEM_HOLD}
            time.sleep(SECONDS_BETWEEN_SWEEPS)

    rows: dict[str, tuple[str, Callable[[drmaa1.Session], None]]] = {
        "one": ("user1", wait),
        "others": ("user2", lambda session: poll(session, queued[-3:] + roots)),
        "many": ("user1", lambda session: poll(session, queued[-args.followed :])),
    }

    def measure(library: str, row: str) -> Figures:
        user, work = rows[row]
        return result_of(site, user, lambda: cost(paths[library], work))

    print_table(args, lambda row: ROWS[row].format(sweeps=sweeps, **vars(args)), measure, "ms")


def main() -> None:
    parser = options(__doc__, ROWS)
    parser.add_argument("--jobs", type=int, default=20_000, help="in the queue")
    parser.add_argument("--followed", type=int, default=1000, help="in the row `many`")
    parser.add_argument("--seconds", type=int, default=20, help="for which jobs are followed")
    args = parser.parse_args()
    if args.jobs < 3 or not 0 < args.followed <= args.jobs:
        parser.error("--jobs must be at least 3, and --followed from 1 to --jobs")
    with contextlib.closing(Site(build=Path(args.libraries[0]).parent)) as site:
        compare(site, args)


if __name__ == "__main__":
    main()
