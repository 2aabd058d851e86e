"""Which backend a program gets when its environment says nothing, as under systemd or sudo."""

import ctypes
import json
import os
import shutil
from pathlib import Path

import pytest

from harness import run
from harness.command import command
from harness.drmaa1 import Code, refusal

pytestmark = pytest.mark.isolated

CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000


def become_a_host_without_slurm(workdir, keep_network=False):
    """Gives this process a file system in which Slurm is nowhere, and /etc, /opt and /usr/local are its own.

    Returns a folder that has the real sbatch.
    """
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS | (0 if keep_network else CLONE_NEWNET)) == 0
    run("mount", "--make-rprivate", "/")
    aside = workdir.parent / "aside"
    aside.mkdir()
    run("mount", "-t", "tmpfs", "aside", aside)
    shutil.copy("/usr/bin/sbatch", aside)
    for name in ("upper", "work"):
        (aside / name).mkdir()
    run("mount", "-t", "overlay", "-o", f"lowerdir=/etc,upperdir={aside}/upper,workdir={aside}/work", "etc", "/etc")
    run("rm", "-rf", "/etc/slurm", "/etc/slurm-llnl", "/etc/slurm_drmaa.conf")
    run("mount", "--bind", "/dev/null", "/usr/bin/sbatch")
    for folder in ("/opt", "/usr/local"):
        run("mount", "-t", "tmpfs", "empty", folder)
    return aside


def forget_the_environment():
    os.environ["PATH"] = ""
    del os.environ["SLURM_CONF"]


def test_any_trace_of_slurm_keeps_jobs_off_this_machine(connect, workdir):
    become_a_host_without_slurm(workdir)
    forget_the_environment()
    for trace in ("/opt/slurm-23.11", "/usr/local/slurm", "/etc/slurm_drmaa.conf", "/usr/local/etc/slurm_drmaa.conf"):
        Path(trace).parent.mkdir(exist_ok=True)
        Path(trace).touch()
        error = refusal(connect)
        assert (error.code, "sbatch is not on PATH" in error.text) == (Code.INIT_FAILED, True), trace
        Path(trace).unlink()
    assert connect().text("get_contact") == "local"


def test_after_a_fallback_a_clusters_job_is_refused(connect, built, workdir):
    become_a_host_without_slurm(workdir)
    forget_the_environment()
    session = connect(conf="job_categories: {long: '--qos=long'}")
    for_a_cluster = [{"native_specification": text} for text in ("-p main", "-A lab", "-M west")]
    for attributes in [*for_a_cluster, {"job_category": "long"}]:
        error = refusal(session.run, "touch ran", **attributes)
        assert (error.code, "DRMAA_CONTACT=local" in error.text) == (Code.DENIED, True)
    assert session.wait(session.run("exit 3", native_specification="--mem=10")).end == 3
    assert not Path("ran").exists()
    [warning] = json.loads(command(built / "drmaa", "doctor", "--json").stdout)["warnings"]
    assert "no Slurm was found" in warning["text"]
    session.close()
    session = connect("local")
    assert session.wait(session.run("exit 4", native_specification="-p main -A lab")).end == 4


@pytest.mark.parametrize("folder", ["/opt/slurm/bin", "/usr/local/slurm/current/bin"])
def test_commands_are_found_in_the_usual_prefixes(slurm, connect, workdir, folder):
    aside = become_a_host_without_slurm(workdir, keep_network=True)
    os.makedirs(folder)
    shutil.copy(aside / "sbatch", folder)
    os.environ["PATH"] = ""
    Path("/usr/local/etc").mkdir()
    Path("/usr/local/etc/slurm_drmaa.conf").write_text("job_categories: {default: '-p short'}")
    Path("/etc/slurm_drmaa.conf").write_text("contact: slurm")
    session = connect()
    assert session.wait(session.run("/bin/true")).usage["queue"] == "short"


def test_an_empty_path_hides_no_slurm(connect):
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
    forget_the_environment()
    assert connect(conf="wait_thread: 0").text("get_contact") == "slurm"
