"""Upgrades Slurm under an open session. scripts/test-on-debian runs it, in a mount namespace of its own.

    PYTHONPATH=tests python3 -m harness.upgrade ROOT

ROOT is a folder with a later Debian. Its /usr takes the place of this machine's.
"""

import contextlib
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from . import BUILD, drmaa1, run, until
from .cluster import Cluster


def loaded_libslurm(cluster: Cluster) -> set[str]:
    """What the helpers that serve this cluster have loaded."""
    loaded = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_helper = b"--slurm-helper" in (process / "cmdline").read_bytes()
            if is_helper and bytes(cluster.conf) in (process / "environ").read_bytes():
                loaded.update(re.findall(r"libslurm\.so\.\d+", (process / "maps").read_text()))
    return loaded


def main(root: str) -> None:
    assert os.readlink("/proc/self/ns/mnt") != os.readlink(f"/proc/{os.getppid()}/ns/mnt"), "run it under unshare -m"
    with contextlib.closing(Cluster("MessageTimeout=3")) as cluster, tempfile.TemporaryDirectory() as folder:
        library = BUILD / "libdrmaa.so"
        os.chdir(folder)
        os.environ.update(SLURM_CONF=str(cluster.conf), HOME=folder)
        session = drmaa1.Session(library, "slurm:transport=native")
        before, old_libslurm = session.text("get_DRM_system"), loaded_libslurm(cluster)
        assert len(old_libslurm) == 1
        assert session.wait(session.run("/bin/sh", "-c", "exit 3")).end == 3
        ended = session.run("/bin/sh", "-c", "exit 4")
        session.synchronize([ended])
        waiting = session.run("/bin/true", **drmaa1.HELD)

        # So large a step is more than Slurm can carry its own state over, so the waiting job is gone.
        cluster.sandbox("down")
        shutil.rmtree(cluster.folder)
        run("mount", "--bind", f"{root}/usr", "/usr")
        cluster.env["EXTRA_CONF"] += "\nFirstJobId=100"
        cluster.sandbox("up")

        after = session.text("get_DRM_system")
        assert after != before
        assert session.wait(session.run("/bin/sh", "-c", "exit 5")).end == 5
        assert [session.wait(ended).end, session.wait(waiting).end] == [4, "aborted"]
        # Any call starts a new helper once that is due.
        until(lambda: session.wait(session.run("/bin/true")) and loaded_libslurm(cluster) - old_libslurm)
        held = session.run("/bin/true", **drmaa1.HELD)
        assert session.state(held) == drmaa1.USER_HOLD
        [new_libslurm] = loaded_libslurm(cluster)
        session.control(held, drmaa1.TERMINATE)
        assert session.wait(held).end == "aborted"
        session.close()
        print(f"one session went from {before} to {after}, and its helper from {old_libslurm.pop()} to {new_libslurm}")


if __name__ == "__main__":
    main(sys.argv[1])
