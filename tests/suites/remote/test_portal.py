"""The command and the Python package, on a host with no Slurm and as another user than the jobs'."""

import json
import os
import shutil
from pathlib import Path

import cloudpickle
import pytest

from harness import ROOT, run
from harness.command import drmaa, spools, succeed
from harness.pages import example

pytestmark = pytest.mark.site

FUNCTIONS = """
import os, sys, cloudpickle, libdrmaa
def square(n):
    import getpass
    return f"{getpass.getuser()}:{n * n}"
with libdrmaa.Executor() as executor:
    # As if this Python's own folders were not on the cluster.
    own, sys.path[:] = sys.path[:], ["/srv/remote-python"]
    squares = executor.map(square, [2, 3])
    sys.path[:] = own
    print(*squares)
    [folder] = [name for name in os.listdir() if name.startswith(".drmaa-run-")]
    print(oct(os.stat(folder).st_mode & 0o007))
with libdrmaa.Session("stored") as session:
    session.submit("pwd", cwd=libdrmaa.HOME, key="home")
"""
LATER = """
import libdrmaa
with libdrmaa.Session("stored") as session:
    [job] = session.jobs()
    print(job.result().owner, job.stdout(), end="")
"""


def on_the_portal(site, work):
    def with_contact():
        assert not shutil.which("sbatch") and not Path("/etc/slurm").exists() and "SLURM_CONF" not in os.environ
        os.environ["DRMAA_CONTACT"] = "slurm:host=user2@login2"
        work()

    site.call(with_contact, host="portal")


def test_the_pages_first_steps(site):
    steps = example("remote.md", __file__).replace("login1", "user2@login2")

    def work():
        output = run("bash", "-ec", steps)
        assert "user2 (uid 47002) on login2" in output and "No problems found" in output
        assert output.endswith(("n1\n", "n2\n"))
        assert [queue["name"] for queue in json.loads(succeed("info", "--json"))["partitions"]] == ["main"]

    on_the_portal(site, work)


def test_private_folders_are_opened_to_the_remote_user_alone(site):
    def work():
        os.umask(0o077)
        done = drmaa("run", "--input", "-", "sh", "-c", "cat; id -un; exit 3", input="fed\n")
        assert (done.returncode, done.stdout, spools()) == (3, "fed\nuser2\n", [])
        done = drmaa("run", "-q", "--array", "1-2", "id", "-un", env=os.environ | {"DRMAA_SPOOL_DIR": "new/spool"})
        assert (done.stdout, done.stderr, spools()) == ("user2\n" * 2, "", [])
        for folder in ("new", "new/spool"):
            Path(folder, "private").touch()
            reads = f"! ls {folder} && ! cat {folder}/private && ! touch {folder}/other && cd {folder}"
            assert drmaa("run", "sh", "-c", reads).returncode == 0

        Path("rows.csv").write_text("name\nann\nbob\n")
        script = "echo {name} $HOME; [ {name} = ann ] || [ -e fixed ]"
        assert drmaa("run", "--session", "fit", "--each", "rows.csv", "sh", "-c", script).returncode == 1
        assert succeed("logs", "fit", "2") == "bob /home/user2\n" and Path("fit.logs").stat().st_mode & 0o007 == 0
        Path("fixed").touch()
        succeed("retry", "fit")
        assert succeed("wait", "fit").startswith("fit: 2 tasks: 2 done\n")

        os.umask(0o002)
        succeed(
            "run", "--session", "named", "--array", "1", "--logs", "new/er/logs", "--output", "%u.out", "echo", "mine"
        )
        assert succeed("logs", "named", "1") == Path("user2.out").read_text() == "mine\n"

    on_the_portal(site, work)


def test_functions_and_stored_sessions(site):
    for package in (ROOT / "python/libdrmaa", Path(cloudpickle.__file__).parent):
        shutil.copytree(package, site.folder / "remote-python" / package.name)

    def work():
        os.environ.update(PYTHONPATH="/srv/remote-python", DRMAA_LIBRARY_PATH=os.environ["DRMAA_TEST_LIBRARY"])
        assert run("python3", "-c", FUNCTIONS) == "user2:4 user2:9\n0o0\n"
        assert run("python3", "-c", LATER) == "user2 /home/user2\n"

    on_the_portal(site, work)


def test_groups_are_the_clusters(site):
    site.run("sed", "-i", "/^user2:/s/^user2/only-here/", "/etc/group", host="portal")

    def work():
        published = succeed("info", "--format", "glue2")
        assert "VO:user2" in published and "only-here" not in published

    on_the_portal(site, work)
