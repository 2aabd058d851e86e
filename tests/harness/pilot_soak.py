"""Runs jobs through pilots on a site of several hosts that keeps breaking, and checks each against what it recorded.

    PYTHONPATH=tests python3 -m harness.pilot_soak [--jobs 20000] [--seed 1]

Each round submits some jobs, causes one fault, and waits for them all. Some rounds have the dispatcher on
the login node, and some in a job. It needs root.
"""

import argparse
import contextlib
import fcntl
import json
import random
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import until
from .pilots import IN_JOB
from .site import SANDBOX, Site

ON_LOGIN = "pilot"
LOST_AFTER = 12
CONFIGURATION = f'pilot_pools: {{ soak: {{ options: "-c 3 --time=60", max_pilots: 2, lost_after: {LOST_AFTER} }} }}'
# A job's lock and record are outside the home, on the real disk. Its processes hold the lock while they live.
JOB = """
exec 9>>/srv/runs/$DRMAA_POOL_JOB_ID
flock -n 9 || echo overlap >&9
echo start >&9
trap 'exit 0' TERM
[ $((SLURM_ARRAY_TASK_ID % $1)) != 1 ] || sleep $2 || exit 0
echo end >&9
exit $((SLURM_ARRAY_TASK_ID % 7 == 0 ? 3 : 0))
"""


@dataclass
class Fault:
    cause: Callable[["Soak"], object]
    # It must fail no job, and run none again.
    is_harmless: bool
    contacts: tuple[str, ...] = (ON_LOGIN, IN_JOB)


class Soak:
    def __init__(self, site: Site, seed: int) -> None:
        self.site, self.random, self.contact = site, random.Random(seed), ON_LOGIN
        self.runs, self.tally = site.folder / "runs", Counter[str]()
        self.runs.mkdir()
        self.runs.chmod(0o777)
        (site.folder / "home/user1/.slurm_drmaa.conf").write_text(CONFIGURATION)

    def drmaa(self, host: str, *words: str) -> subprocess.CompletedProcess[str]:
        command = [SANDBOX, "on", self.site.folder, host, "user1", "drmaa", "--contact", self.contact, *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    def allocations(self, name: str) -> list[list[str]]:
        """The id and node of each running job whose name begins so."""
        rows = self.site.run("squeue", "-h", "-t", "running", "-o", "%j %i %N").splitlines()
        return [row.split()[1:] for row in rows if row.startswith(name)]

    def any_pilot(self) -> list[str]:
        return self.random.choice(until(lambda: self.allocations("drmaa-pilot")))

    def cut(self, host: str, seconds: float) -> None:
        self.site.sandbox("cut", host)
        time.sleep(seconds)
        self.site.sandbox("mend", host)

    def crash(self, host: str) -> None:
        self.site.sandbox("crash", host)
        time.sleep(self.random.uniform(1, 6))
        self.site.sandbox("boot", host)

    def suspend(self, job: str) -> None:
        self.site.run("scontrol", "suspend", job)
        time.sleep(LOST_AFTER * self.random.uniform(1.3, 1.6))
        self.site.run("scontrol", "resume", job)

    def stall_home(self) -> None:
        with self.site.home_stalled("login1", "login2", "n1", "n2"):
            time.sleep(LOST_AFTER * self.random.uniform(1.3, 1.6))

    def kill_dispatcher(self) -> None:
        host = "login1" if self.contact == ON_LOGIN else self.allocations("drmaa-dispatcher")[0][1]
        # The host has its own process ids, and only this test's processes.
        for line in self.site.run("ps", "-e", "-o", "pid=,args=", host=host).splitlines():
            if "--pool-helper dispatcher" in line:
                self.site.run("kill", "-KILL", line.split()[0], host=host)

    def end_dispatchers_time(self) -> None:
        [[job, _]] = self.allocations("drmaa-dispatcher")
        self.site.run("scontrol", "update", f"JobId={job}", "EndTime=now+20")
        # Slurm sends this too, but only twice a minute.
        self.site.run("scancel", "--batch", "--signal=URG", job)
        until(lambda: job not in [row[0] for row in self.allocations("drmaa-dispatcher")])

    def submit(self, count: int, option: str) -> str:
        """Two of the tasks are long enough for the fault to find them running."""
        script = ["sh", "-c", JOB, "-", str(count // 2), f"{self.random.uniform(8, 14):.1f}"]
        options = ["--detach", "--output=output", f"--array=1-{count}", f"--native={option} --open-mode=append"]
        done = self.drmaa("login1", "run", *options, "--", *script)
        assert done.returncode == 0, done.stderr
        return done.stdout.split("_")[0]

    def outcomes(self, arrays: list[str], count: int) -> dict[str, Any]:
        """Follows the jobs, and checks that none still runs when it is first shown as ended."""
        ended: dict[str, Any] = {}

        def have_ended() -> bool:
            done = self.drmaa("login1" if self.contact == ON_LOGIN else "login2", "status", "--json", *arrays)
            listing = json.loads(done.stdout or "{}")
            assert not listing.get("unknown"), f"unknown jobs: {listing['unknown']}"
            for job in listing.get("jobs", []):
                if job["id"] in ended:
                    assert job["cause"] == ended[job["id"]]["cause"], f"{ended[job['id']]} became {job}"
                elif job["cause"]:
                    assert not self.is_running(job["id"]), f"it still runs: {job}"
                    ended[job["id"]] = job
            return len(ended) == count

        until(have_ended, 400, pause=0.5)
        return ended

    def is_running(self, job: str) -> bool:
        try:
            with open(self.runs / job) as record:
                fcntl.flock(record, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def judge(self, job: dict[str, Any], is_rerunnable: bool, is_harmless: bool) -> str:
        record = self.runs / job["id"]
        lines = record.read_text().split() if record.exists() else []
        about, starts = f"{job} recorded {lines}", lines.count("start")
        assert "overlap" not in lines, about
        assert starts <= (1 + job["restarts"] if is_rerunnable and not is_harmless else 1), about
        if job["cause"] == "finished":
            assert lines[-1:] == ["end"] and job["exit_status"] == 3 * (int(job["id"].split("_")[1]) % 7 == 0), about
            return "ended as intended" + ", after a restart" * (job["restarts"] > 0)
        assert not is_harmless and (not is_rerunnable or job["restarts"] == 3), about
        return "failed by a fault" + ", at their very end" * (lines[-1:] == ["end"])

    def round(self, name: str, contact: str, count: int) -> None:
        self.contact, fault = contact, FAULTS[name]
        rerunnable, plain = (self.submit(count // 2, option) for option in ("--requeue", "--no-requeue"))
        until((self.runs / f"{plain}_1").exists, 120)
        time.sleep(self.random.uniform(0, 0.5))
        fault.cause(self)
        for job in self.outcomes([rerunnable, plain], count // 2 * 2).values():
            self.tally[self.judge(job, job["id"].startswith(rerunnable), fault.is_harmless)] += 1
        until(lambda: not self.site.run("squeue", "-h"), 200, pause=0.5)
        until(lambda: self.site.run("sinfo", "-h", "-o", "%t %D").split() == ["idle", "2"], 120, pause=0.5)


FAULTS = {
    "short cut of a node": Fault(lambda soak: soak.cut(soak.any_pilot()[1], LOST_AFTER / 3), True),
    "long cut of a node": Fault(lambda soak: soak.cut(soak.any_pilot()[1], LOST_AFTER * 3.5), False),
    "long cut of the login node": Fault(lambda soak: soak.cut("login1", LOST_AFTER * 1.5), True),
    "crash of a node": Fault(lambda soak: soak.crash(soak.any_pilot()[1]), False),
    "crash of the login node": Fault(lambda soak: soak.crash("login1"), True),
    "suspension of a pilot": Fault(lambda soak: soak.suspend(soak.any_pilot()[0]), True),
    "suspension of the dispatcher": Fault(
        lambda soak: soak.suspend(soak.allocations("drmaa-dispatcher")[0][0]), True, (IN_JOB,)
    ),
    "cancellation of a pilot": Fault(lambda soak: soak.site.run("scancel", soak.any_pilot()[0]), False),
    "stall of the home": Fault(Soak.stall_home, True),
    "kill of the dispatcher": Fault(Soak.kill_dispatcher, False),
    "time limit of the dispatcher": Fault(Soak.end_dispatchers_time, True, (IN_JOB,)),
}
CASES = [(name, contact) for name, fault in FAULTS.items() for contact in fault.contacts]


def cases(order: random.Random) -> Iterator[tuple[str, str]]:
    """Each case once, in a random order, and then again."""
    while True:
        yield from order.sample(CASES, len(CASES))


@contextlib.contextmanager
def soaked_site(seed: int) -> Iterator[Soak]:
    """After a failure, the site's logs and state are kept."""
    with contextlib.closing(Site("SlurmdTimeout=60\nMessageTimeout=4", home_fs="attr_timeout=0")) as site:
        try:
            yield Soak(site, seed)
        except BaseException:
            kept = Path(f"{site.folder}-kept")
            shutil.copytree(site.folder / "log", kept)
            subprocess.run(["cp", "-a", site.folder / "home/user1", kept])
            print(f"The logs are in {kept}. The queue:\n{site.run('squeue')}")
            raise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=len(CASES), help="by default, enough for each case once")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="only the cases whose fault or contact has these words")
    args = parser.parse_args()
    with soaked_site(args.seed) as soak:
        chosen = (case for case in cases(soak.random) if args.only in " ".join(case))
        for _, (name, contact) in zip(range(args.rounds), chosen, strict=False):
            print(f"{name}, with {contact}", end="", flush=True)
            began = time.monotonic()
            soak.round(name, contact, args.jobs // args.rounds)
            print(f": {time.monotonic() - began:.0f} s", flush=True)
        for outcome, count in soak.tally.most_common():
            print(f"{count:,} {outcome}")


if __name__ == "__main__":
    main()
