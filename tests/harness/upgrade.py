"""Upgrades Slurm under an open session. scripts/test-on-debian runs it, in a mount namespace of its own.

    PYTHONPATH=tests python3 -m harness.upgrade ROOT

ROOT is a folder with a later Debian. Its /usr takes the place of this machine's.
"""

import contextlib
import os
import shutil
import sys
import tempfile

from . import BUILD, drmaa1, run
from .cluster import Cluster


def main(root: str) -> None:
    assert os.readlink("/proc/self/ns/mnt") != os.readlink(f"/proc/{os.getppid()}/ns/mnt"), "run it under unshare -m"
    with contextlib.closing(Cluster("MessageTimeout=3")) as cluster, tempfile.TemporaryDirectory() as folder:
        library = BUILD / "libdrmaa.so"
        os.chdir(folder)
        os.environ.update(SLURM_CONF=str(cluster.conf), HOME=folder)
        session = drmaa1.Session(library, "slurm:transport=native")
        before = session.text("get_DRM_system")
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
        held = session.run("/bin/true", **drmaa1.HELD)
        session.control(held, drmaa1.TERMINATE)
        assert session.wait(held).end == "aborted"
        session.close()
        print(f"one session went from {before} to {after}")


if __name__ == "__main__":
    main(sys.argv[1])
