"""A real sshd on loopback in front of a cluster, started by scripts/sshd-sandbox."""

import contextlib
import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

from . import ROOT, run
from .cluster import claim_ports
from .users import ORDINARY

SANDBOX = ROOT / "scripts/sshd-sandbox"


def children(pid):
    with contextlib.suppress(OSError):
        return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    return []


def descendants(pid):
    return [each for child in children(pid) for each in (child, *descendants(child))]


def name_of(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text().strip()
    return ""


def send(number, pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


class LoginNode:
    """`ssh -F config login1` logs in as the ordinary user, who has an empty home and this shell."""

    def __init__(self, cluster, shell="/bin/bash", conf=""):
        self.folder = Path(tempfile.mkdtemp(prefix="drmaa-sshd-"))
        self.folder.chmod(0o755)
        self.home, self.config = self.folder / "home", self.folder / "ssh_config"
        self.home.mkdir()
        os.chown(self.home, ORDINARY.pw_uid, ORDINARY.pw_gid)
        self.port, self._lock = claim_ports()
        self.contact = f"slurm:host=login1,command=ssh -F {self.config}"
        settings = {"PORT": str(self.port), "SLURM_CONF": str(cluster.conf), "EXTRA_CONF": conf}
        settings |= {"LOGIN": ORDINARY.pw_name, "LOGIN_HOME": str(self.home), "LOGIN_SHELL": shell}
        try:
            self.sandbox("up", env=os.environ | settings)
        except BaseException:
            self.close()
            raise

    def sandbox(self, verb, env=None):
        run(SANDBOX, verb, self.folder, env=env, cwd="/", umask=0o022)

    def close(self):
        try:
            self.sandbox("down")
        finally:
            os.close(self._lock)
            shutil.rmtree(self.folder, ignore_errors=True)

    def connections(self):
        """How many clients have connected, whether or not they were let in."""
        return len(re.findall(r"^Connection from \S+ port \d+ on ", (self.folder / "sshd.log").read_text(), re.M))

    def processes(self):
        """Those that serve connections, and all that they have started."""
        return descendants(int((self.folder / "sshd.pid").read_text()))

    def servers(self):
        return [pid for pid in self.processes() if name_of(pid).startswith("sshd")]

    def cut(self):
        """Ends every connection. What it was running goes on."""
        send(signal.SIGKILL, self.servers())

    def wrap(self, program, script):
        """Puts a script in a program's place there. In it, `real` runs the program."""
        folder = self.home / "bin"
        folder.mkdir(exist_ok=True)
        # The old script may be running.
        (folder / "new").write_text(f'#!/bin/bash\nreal() {{ {shutil.which(program)} "$@"; }}\n{script}\n')
        (folder / "new").chmod(0o755)
        (folder / "new").replace(folder / program)
        (self.home / ".profile").write_text("PATH=$HOME/bin:$PATH\n")

    def refuse_the_key(self):
        (self.folder / "key.pub").rename(self.folder / "refused.pub")

    def accept_the_key(self):
        (self.folder / "refused.pub").rename(self.folder / "key.pub")
