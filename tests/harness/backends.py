"""The backends that the behaviour suite runs on."""

import contextlib
import fcntl
import json
import os
import pwd
import signal
from dataclasses import dataclass
from pathlib import Path

from . import until


@dataclass(frozen=True)
class Backend:
    contact: str
    needs_slurm: bool = True
    runs_processes: bool = True
    # The test runs as an ordinary user, who has no rights over Slurm.
    unprivileged: bool = False
    # The test runs on the strict site's login node.
    on_site: bool = False
    # On the site, the test runs on the portal instead, and its jobs belong to this other user.
    remote_user: str | None = None

    def account(self):
        """The user who runs the jobs."""
        return pwd.getpwnam(self.remote_user) if self.remote_user else pwd.getpwuid(os.getuid())

    def home(self):
        return Path(self.account().pw_dir) if self.remote_user else Path.home()

    def markers(self):
        return ["native"] * ("transport=native" in self.contact) + ["site"] * self.on_site


BACKENDS = {
    "dummy": Backend("dummy", needs_slurm=False, runs_processes=False),
    "native": Backend("slurm:transport=native"),
    "commands": Backend("slurm:transport=commands"),
    "native-user": Backend("slurm:transport=native", unprivileged=True),
    "commands-user": Backend("slurm:transport=commands", unprivileged=True),
    "local": Backend("local:slots=4", needs_slurm=False),
    "local-user": Backend("local:slots=4", needs_slurm=False, unprivileged=True),
    "pilot": Backend("pilot"),
}
# Only the behaviour suite runs on these.
FURTHER_BACKENDS = {
    "pilot-job-user": Backend("pilot:dispatcher=job", unprivileged=True),
    "native-site": Backend("slurm:transport=native", unprivileged=True, on_site=True),
    "commands-site": Backend("slurm:transport=commands", unprivileged=True, on_site=True),
    "ssh-site": Backend("slurm:host=user2@login2,env=*", unprivileged=True, on_site=True, remote_user="user2"),
}


def pool_id(count):
    """The id that a new state directory's pools give out at that count, from 1."""
    return str(5_000_000_000 + count)


def dispatcher(folder):
    """The process id of the dispatcher that holds a pool's folder, if there is one."""
    with contextlib.suppress(FileNotFoundError), open(folder / "lock") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(lock.read() or 0) or None
    return None


def feeders(state_dir):
    """The process ids of the feeders of the sweeps in that DRMAA_STATE_DIR."""
    pids = []
    for heartbeat in Path(state_dir).glob("job-sessions/*/feeder.json"):
        with contextlib.suppress(OSError):
            pid = json.loads(heartbeat.read_text())["pid"]
            if Path(f"/proc/{pid}/cmdline").read_text().endswith(f"\0feed\0--\0{heartbeat.parent.name}\0"):
                pids.append(pid)
    return pids


def stop_feeders(state_dir):
    for pid in feeders(state_dir):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    until(lambda: not feeders(state_dir))


def stop_pools(state_dir):
    """Ends whatever a test's sessions left running for that DRMAA_STATE_DIR."""
    stop_feeders(state_dir)
    for folder in Path(state_dir).glob("pool/*@*"):
        # Once the folder has moved, a session that is still open can't start another dispatcher.
        folder = folder.rename(folder.with_name(f"stopped-{os.urandom(4).hex()}"))
        if pid := dispatcher(folder):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
                os.kill(pid, signal.SIGCONT)
            until(lambda folder=folder: not dispatcher(folder))
