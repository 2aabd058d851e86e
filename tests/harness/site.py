"""A controller, two login nodes and two compute nodes in namespaces of their own, started by scripts/site-sandbox."""

import contextlib
import ctypes
import os
import pwd
import re
import shutil
import tempfile
from pathlib import Path

from . import BUILD, ROOT, run
from .users import in_child

SANDBOX = ROOT / "scripts/site-sandbox"
# CLONE_NEWNS, CLONE_NEWUTS, CLONE_NEWIPC, CLONE_NEWPID and CLONE_NEWNET
NAMESPACES = 0x20000 | 0x4000000 | 0x8000000 | 0x20000000 | 0x40000000


class Site:
    """The hosts are ctl, login1, login2, n1 and n2, and the users root, user1 and user2. The build is installed."""

    def __init__(self, conf="", accounting=False, configless=False, files=None, build=BUILD, home_fs=""):
        """`conf` is more lines of slurm.conf, and `files` a folder to copy into /etc/slurm. See the script."""
        self.folder = Path(tempfile.mkdtemp(prefix="drmaa-site-"))
        prefix = self.folder / "prefix"
        settings = {
            "PREFIX": str(prefix),
            "ACCOUNTING": "1" if accounting else "",
            "CONFIGLESS": "1" if configless else "",
            "HOME_FS": home_fs,
            "FILES": os.path.abspath(files) if files else "",
            "EXTRA_CONF": f"SchedulerParameters=batch_sched_delay=0\n{conf}",
        }
        try:
            run(ROOT / "scripts/install", "--from", build, "--without-gridengine", "--prefix", prefix)
            self.sandbox("up", env=os.environ | settings)
        except BaseException:
            self.close()
            raise

    def sandbox(self, verb, *args, env=None):
        return run(SANDBOX, verb, self.folder, *args, env=env, cwd="/")

    def close(self):
        try:
            if (self.folder / "settings").exists():
                self.sandbox("down")
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)

    def run(self, *command, host="ctl", user="root"):
        """The stdout of a command that must succeed."""
        return self.sandbox("on", host, user, *command)

    def log(self):
        """The controller's log."""
        return (self.folder / "log/slurmctld.log").read_text(errors="replace")

    @contextlib.contextmanager
    def home_stalled(self, *hosts):
        """Every access to /home on these hosts waits. It needs `home_fs`."""
        # Each host has its own process ids, and one bindfs.
        mounts = {host: self.run("pidof", "bindfs", host=host).strip() for host in hosts}

        def signal_all(name):
            for host, pid in mounts.items():
                run("nsenter", "-t", (self.folder / "run" / f"{host}.pid").read_text().strip(), "-p", "kill", name, pid)

        try:
            signal_all("-STOP")
            yield
        finally:
            signal_all("-CONT")

    def call(self, work, host="login1", user="user1"):
        """Runs `work` in a forked process on a host, and fails if it does.

        It gets an empty home and working directory that all hosts see, and `connect` opens the installed library.
        The jobs that it leaves are cancelled. On the portal, the user shares these folders with user2 through a group.
        """
        folder = Path(self.run("mktemp", "-d", "-p", f"/home/{user}", user=user).strip())
        environment = dict(line.split("=", 1) for line in self.run("env", host=host, user=user).splitlines())

        def as_user():
            account = pwd.getpwnam(user)
            groups = [pwd.getpwnam("user2").pw_gid] if host == "portal" else []
            os.setgroups(groups)
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)
            for group in groups:
                os.chown(folder, -1, group)
                folder.chmod(0o2770)
                os.umask(0o002)
            for name in ("home", "work"):
                (folder / name).mkdir()
            os.chdir(folder / "work")
            os.environ.clear()
            os.environ.update(environment, HOME=str(folder / "home"), DRMAA_TEST_LIBRARY="/run/sw/lib/libdrmaa.so")
            work()

        def on_host():
            first_process = os.pidfd_open(int((self.folder / "run" / f"{host}.pid").read_text()))
            if ctypes.CDLL(None, use_errno=True).setns(first_process, NAMESPACES):
                raise OSError(ctypes.get_errno(), f"can't enter {host}")
            # Only a child gets a process id there.
            in_child(as_user)

        try:
            in_child(on_host)
        finally:
            if jobs := re.findall(rf"^(\d+) {folder}/", self.run("squeue", "-h", "-o", "%F %Z"), re.M):
                self.run("scancel", "--quiet", *jobs)


def strict_site():
    """A site with accounting, enforced limits, PrivateData, a portal, and a firewall in front of login1."""
    conf = "AccountingStorageEnforce=associations,limits,qos\nPrivateData=jobs,usage,users,accounts"
    with contextlib.ExitStack() as on_failure:
        site = on_failure.enter_context(contextlib.closing(Site(conf, accounting=True)))
        site.run("sacctmgr", "-i", "modify", "user", "user1,user2", "set", "MaxJobs=6", "MaxSubmitJobs=200")
        site.sandbox("firewall", "login1", "on")
        site.sandbox("portal")
        on_failure.pop_all()
    return site
