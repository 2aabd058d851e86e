"""Runs jobs with known outcomes from several threads while the cluster breaks around them.

    PYTHONPATH=tests python3 -m harness.soak --jobs 5000 --seed 1

The seed fixes the jobs and the order of the faults. It fails on a false or wrong outcome, on a job that
is lost, duplicated or unknown to the session, on a hang, and on growth in threads, descriptors or memory.
A failed run leaves a folder with the logs of Slurm and the library, and what each job noted.
"""

import argparse
import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from . import BUILD, allocated_bytes, drmaa1, thread_names, until
from .cluster import Cluster
from .drmaa1 import Code
from .users import ORDINARY

THREADS, BATCH = 4, 12
# Fewer than the threads keep in flight, so that the controller is often full.
SLURM_CONF = "MinJobAge=2\nMaxJobCount=70\nMaxArraySize=20\nMessageTimeout=3\nJobRequeue=1\n"
ENDS: list[tuple[int | str, str]] = [
    (0, "exit 0"),
    (0, "exit 0"),
    (1, "exit 1"),
    (42, "exit 42"),
    ("SIGSEGV", "kill -SEGV $$"),
]
# Seconds after which a wait is logged with Slurm's view of the job, and after which it counts as hung.
SLOW, HANG = 50, 400
# One outage follows another here, so it can take minutes to learn what came of a submission. And a session
# grows until it holds `keep_ended_jobs`, which by default is more than this runs.
DRMAA_CONF = f"submit_timeout: {HANG}, keep_ended_jobs: 100"


class Faults:
    """Breaks the cluster, one way after another, until told to stop."""

    def __init__(self, cluster: Cluster, seed: int, cancelled: Path) -> None:
        """Each job that is cancelled is first noted in `cancelled`."""
        self.cluster, self.random, self.cancelled = cluster, random.Random(seed), cancelled
        self.done: Counter[str] = Counter()
        self.stop = threading.Event()
        self.kinds: list[Callable[[], None]] = [
            self.restart,
            self.stall,
            self.no_accounting,
            self.node_failure,
            self.requeue,
            self.cancel,
            self.kill_helper,
        ]

    def run(self) -> None:
        while not self.stop.is_set():
            for fault in self.random.sample(self.kinds, len(self.kinds)):
                if not self.stop.wait(self.random.uniform(1, 3)):
                    with (self.cluster.folder / "log/faults.log").open("a") as log:
                        print(time.strftime("%T"), fault.__name__, file=log)
                    fault()
                    self.done[fault.__name__] += 1

    def slurm(self, *command: str) -> str:
        return subprocess.run(command, env=self.cluster.env, capture_output=True, text=True).stdout

    def first_job(self, states: str) -> list[str]:
        return self.slurm("squeue", "-h", "-r", "-o", "%i", "-t", states).split()[:1]

    def restart(self) -> None:
        with self.cluster.controller_down():
            time.sleep(self.random.uniform(0, 5))

    def stall(self) -> None:
        with self.cluster.stalled():
            time.sleep(self.random.uniform(2, 6))

    def no_accounting(self) -> None:
        with self.cluster.accounting_down():
            time.sleep(self.random.uniform(1, 5))

    def node_failure(self) -> None:
        node = f"nodename=n{self.random.randint(1, 4)}"
        self.slurm("scontrol", "update", node, "state=down", "reason=soak")
        self.slurm("scontrol", "update", node, "state=resume")

    def requeue(self) -> None:
        for job in self.first_job("running"):
            self.slurm("scontrol", "requeue", job)

    def cancel(self) -> None:
        for job in self.first_job("running,pending"):
            with self.cancelled.open("a") as cancelled:
                print(job, file=cancelled)
            self.slurm("scancel", job)

    def kill_helper(self) -> None:
        """Ours is the helper whose environment names this cluster."""
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                is_helper = b"--slurm-helper" in (process / "cmdline").read_bytes()
                if is_helper and f"SLURM_CONF={self.cluster.conf}\0".encode() in (process / "environ").read_bytes():
                    os.kill(int(process.name), signal.SIGKILL)

    def release_requeued_jobs(self) -> None:
        """Slurm would have each of them wait two minutes, and holds for good one whose launch failed."""
        lines: set[str] = set()
        while not self.stop.wait(2):
            earlier, lines = lines, set(self.slurm("squeue", "-h", "-r", "-t", "pending", "-o", "%i %r").splitlines())
            # A node refuses a job in the second in which it killed that job's last run.
            for line in lines & earlier:
                if line.endswith(" BeginTime"):
                    self.slurm("scontrol", "update", f"job={line.split()[0]}", "StartTime=now")
                elif "held" in line.lower() or "hold" in line.lower():
                    self.slurm("scontrol", "release", line.split()[0])


def footprint() -> tuple[int, int, int]:
    """Threads, descriptors and allocated kilobytes."""
    return len(thread_names()), len(os.listdir("/proc/self/fd")), allocated_bytes() // 1024


def client(library: Path, jobs: int, seed: int, enough_faults: Path) -> None:
    """The DRMAA program. Each job notes its name and its id in `runs` as it starts, and in `ends` as it ends."""
    Path(".slurm_drmaa.conf").write_text(DRMAA_CONF)
    session = drmaa1.Session(library, "slurm")
    counts: Counter[str] = Counter()
    submitted: dict[str, tuple[str, int | str]] = {}
    results: dict[str, drmaa1.Result] = {}
    footprints = []

    def submit(name: str, chance: random.Random) -> list[str]:
        (end, last), tasks = chance.choice(ENDS), chance.choice([0, 0, 0, 3])
        note = f'echo "{name} ${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}${{SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}}"'
        script = f"{note} >>runs; sleep {chance.choice([0, 0, 0.2, 1])}; {note} >>ends; {last}"
        template = session.template("/bin/sh", "-c", script, job_name=name)
        while True:
            try:
                ids = session.bulk(template, 1, tasks) if tasks else [session.submit(template)]
                submitted.update(dict.fromkeys(ids, (name, end)))
                session.call("delete_job_template", template)
                return ids
            except drmaa1.Error as error:
                assert error.code in (Code.TRY_LATER, Code.COMMUNICATION), error
                counts[f"submission refused: {error.code.name}"] += 1
                time.sleep(0.5)

    def wait(job: str) -> drmaa1.Result:
        for waited in range(SLOW, HANG + 1, SLOW):
            try:
                return session.wait(job, SLOW)
            except drmaa1.Error as error:
                assert error.code == Code.TIMEOUT, f"job {job}: {error}"
                record = subprocess.run(["scontrol", "show", "job", job], capture_output=True, text=True)
                print(f"job {job} after {waited} s: {record.stdout}{record.stderr}", file=sys.stderr, flush=True)
        raise AssertionError(f"the wait for job {job} hung")

    def work(thread: int) -> None:
        chance, waiting, made = random.Random(seed * 100 + thread), [], 0
        while waiting or len(submitted) < jobs or not enough_faults.exists():
            while len(waiting) < BATCH and (len(submitted) < jobs or not enough_faults.exists()):
                waiting += submit(f"t{thread}-{(made := made + 1)}", chance)
            if waiting:
                state = session.state(job := waiting.pop(0))
                result = wait(job)
                footprints.append(footprint())
                print(submitted[job], result, footprints[-1], file=sys.stderr)
                # All of it would take more memory than the growth that is looked for.
                results[job] = drmaa1.Result(
                    job, result.end, {key: result.usage.get(key) for key in ("outcome", "state")}
                )
                assert state != drmaa1.DONE or result.end == 0

    threads = ThreadPoolExecutor(THREADS)
    for done in as_completed(threads.submit(work, thread) for thread in range(THREADS)):
        done.result()
    ran, ended = ({tuple(line.split()) for line in Path(name).read_text().splitlines()} for name in ("runs", "ends"))
    unknown = {(name, job) for name, job in ran if submitted.get(job, [None])[0] != name}
    assert not unknown, f"jobs ran that the session never gave an id for: {unknown}"
    cancelled = Path("cancelled").read_text().split()
    for job, (name, end) in submitted.items():
        result = results[job]
        if result.end == end:
            assert (name, job) in ended, f"false outcome: {result}"
            counts["ended as intended"] += 1
            continue
        assert job in cancelled, f"wanted {end}: {result}"
        if result.usage["outcome"] == "lost":
            # Slurm keeps no trace of an array's task that is cancelled while it waits.
            assert "_" in job and (name, job) not in ran, f"lost: {result}"
            counts["waiting task cancelled from outside"] += 1
        else:
            assert result.end != 0 and result.usage["state"] == "CANCELLED", f"wanted {end} or cancelled: {result}"
            counts["cancelled from outside"] += 1
    quarter = len(footprints) // 4
    early, late = (
        [min(column) for column in zip(*part, strict=True)]
        for part in (footprints[quarter : 2 * quarter], footprints[-quarter:])
    )
    print(f"{len(submitted)} jobs: {dict(counts)}\nthreads, descriptors, kB: {early} early and {late} late", flush=True)
    # The helper's thread and the one that watches for orphaned jobs may be new. This program's records take memory too.
    allowed = [2, 8, 500 + len(submitted) // 10]
    assert all(after <= before + more for before, after, more in zip(early, late, allowed, strict=True)), "it grew"


@contextlib.contextmanager
def folder_kept_on_failure(cluster: Cluster) -> Iterator[str]:
    folder = tempfile.mkdtemp(prefix="drmaa-soak-")
    try:
        yield folder
    except BaseException:
        shutil.copytree(cluster.folder / "log", Path(folder, "slurm"))
        print(f"The logs are in {folder}")
        raise
    shutil.rmtree(folder)


def soak(jobs: int, seed: int) -> None:
    with contextlib.closing(Cluster(SLURM_CONF, accounting=True)) as cluster, folder_kept_on_failure(cluster) as folder:
        if not cluster.run("sbatch", "--version").split()[1].startswith("22."):
            with cluster.controller_down(), cluster.conf.open("a") as conf:
                conf.write("SlurmctldParameters=rl_enable,rl_refill_rate=10\n")
                conf.flush()
        os.chmod(folder, 0o777)
        for name in ("libdrmaa.so", "drmaa"):
            shutil.copy(BUILD / name, folder)
        enough_faults = Path(folder, "enough-faults")
        Path(folder, "cancelled").touch()
        # The rate limit spares root, so the client is an ordinary user.
        if (pid := os.fork()) == 0:
            try:
                os.chdir(folder)
                os.environ.update(SLURM_CONF=str(cluster.conf), HOME=folder, DRMAA_LOG_LEVEL="debug")
                os.dup2(os.open("library.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644), 2)
                os.setgid(ORDINARY.pw_gid)
                os.setuid(ORDINARY.pw_uid)
                client(Path(folder, "libdrmaa.so"), jobs, seed, enough_faults)
            except BaseException as failure:
                print(repr(failure), flush=True)
                os._exit(1)
            os._exit(0)
        faults = Faults(cluster, seed, Path(folder, "cancelled"))
        with ThreadPoolExecutor(2) as threads:
            running = [threads.submit(faults.run), threads.submit(faults.release_requeued_jobs)]
            try:
                until(lambda: len(faults.done) == len(faults.kinds) or running[0].done(), 600)
            finally:
                enough_faults.touch()
                status = os.waitpid(pid, 0)[1]
                faults.stop.set()
        for thread in running:
            thread.result()
        print(f"faults: {dict(faults.done)}")
        assert status == 0, "the client failed"
        until(lambda: not cluster.queue())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    # What lies free in malloc's caches for each thread counts as allocated, and grows for a thousand jobs.
    without_caches = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    if not without_caches.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | without_caches)
    soak(**vars(arguments))
