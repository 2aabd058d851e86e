"""A real four-node Slurm on loopback, started by scripts/slurm-sandbox."""

import contextlib
import fcntl
import os
import re
import shutil
import signal
import socket
import tempfile
from pathlib import Path
from typing import NamedTuple

from . import ROOT, run, until

SANDBOX = ROOT / "scripts/slurm-sandbox"
NOT_FROM_CLIENTS = re.compile("STATS_INFO|COMPLETE_|EPILOG|REGISTRATION|PING|CONTROL_STATUS|ACCOUNTING_")


class Load(NamedTuple):
    requests: int
    microseconds: int


def client_load(sdiag):
    """How many requests clients have sent to the controller, and how long it took over them, by sdiag's output."""
    by_type = sdiag.split("by message type")[1].split("by user")[0]
    rows = re.findall(r"(\w+)\s+\(\s*\d+\) count:(\d+).* total_time:(\d+)", by_type)
    rows = [(int(count), int(time)) for name, count, time in rows if not NOT_FROM_CLIENTS.search(name)]
    return Load(sum(count for count, _ in rows), sum(time for _, time in rows))


def claim_ports():
    """The first of ten free ports, and the lock that keeps other test runs off them."""
    for first in range(18000, 22000, 10):
        lock = os.open(f"/tmp/drmaa-test-ports-{first}", os.O_RDONLY | os.O_CREAT, 0o644)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for port in range(first, first + 10):
                socket.create_server(("127.0.0.1", port)).close()
            return first, lock
        except OSError:
            os.close(lock)
    raise RuntimeError("no free ports for a cluster")


class Cluster:
    """Nodes n1 to n4 with 4 CPUs each; see the script for features, GPUs and partitions."""

    def __init__(self, conf="", accounting=False, quick=True, files=None, sibling_of=None):
        """`conf` is more lines of slurm.conf. `quick` starts jobs without Slurm's usual 3 s pause.

        `files` is a folder to copy beside slurm.conf, and `sibling_of` a cluster with accounting to federate with.
        """
        self.folder = Path(tempfile.mkdtemp(prefix="drmaa-slurm-"))
        self.folder.chmod(0o755)
        self.conf = self.folder / "slurm.conf"
        self.port, self._lock = claim_ports()
        self.env = os.environ | {
            "SLURM_CONF": str(self.conf),
            "PORT": str(self.port),
            "ACCOUNTING": "1" if accounting else "",
            "FILES": os.path.abspath(files) if files else "",
            "SIBLING_OF": str(sibling_of.folder) if sibling_of else "",
            "EXTRA_CONF": ("SchedulerParameters=batch_sched_delay=0\n" if quick else "") + conf,
        }
        try:
            self.sandbox("up")
        except BaseException:
            self.close()
            raise

    def __getstate__(self):
        """The lock on the ports stays with the process that took it."""
        return vars(self) | {"_lock": None}

    def sandbox(self, verb):
        run(SANDBOX, verb, self.folder, env=self.env, cwd="/")

    def close(self):
        try:
            self.sandbox("down")
        finally:
            if self._lock is not None:
                os.close(self._lock)
            shutil.rmtree(self.folder, ignore_errors=True)

    def run(self, *command):
        return run(*command, env=self.env)

    def log(self):
        """The controller's log."""
        return (self.folder / "log/slurmctld.log").read_text(errors="replace")

    def record(self, job):
        """The fields of `scontrol show job` whose values have no spaces."""
        text = re.sub("SubmitLine=.*", "", self.run("scontrol", "show", "job", str(job)))
        return dict(re.findall(r"(\S+?)=(\S*)", text))

    def queue(self, *options):
        """The ids of unfinished jobs, or of those that squeue's `options` pick."""
        return self.run("squeue", "-h", "-r", "-o", "%i", *options).split()

    def cancel_all(self):
        for state in ("PENDING", "SUSPENDED", "RUNNING"):
            with contextlib.suppress(AssertionError):
                self.run("scancel", f"--state={state}")
        until(lambda: not self.queue())

    def requests(self):
        """How many requests clients have sent to the controller."""
        return client_load(self.run("sdiag")).requests

    def pid(self, daemon):
        return int((self.folder / "run" / f"{daemon}.pid").read_text())

    @contextlib.contextmanager
    def controller_down(self):
        self.sandbox("stop-ctld")
        try:
            yield
        finally:
            self.sandbox("start-ctld")

    @contextlib.contextmanager
    def stalled(self, daemon="slurmctld"):
        """The daemon's port still takes connections, but nothing answers."""
        pid = self.pid(daemon)
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    @contextlib.contextmanager
    def accounting_down(self):
        self.sandbox("stop-dbd")
        try:
            yield
        finally:
            self.sandbox("start-dbd")


class Federation:
    """The clusters `sandbox` and `sibling` on one slurmdbd. Both forget a job within 12 s of its end.

    A job in the partition `here` can start only at the origin, and one in `away` only at the sibling.
    """

    def __init__(self):
        conf = (
            "MinJobAge=2\nSchedulerParameters=batch_sched_delay=0,sched_interval=1\n"
            "PartitionName=here Nodes=n[1-4] State={}\nPartitionName=away Nodes=n[1-4] State={}"
        )
        self.origin = Cluster(conf.format("UP", "DOWN"), accounting=True)
        try:
            self.sibling = Cluster(conf.format("DOWN", "UP"), sibling_of=self.origin)
        except BaseException:
            self.origin.close()
            raise

    def close(self):
        with contextlib.closing(self.origin):
            self.sibling.close()
