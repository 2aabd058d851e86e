"""A real MPI program on the tiles of a real allocation."""

import collections
import contextlib
import ctypes
import os
import re
import signal
from pathlib import Path

import pytest

from harness import DATA, ROOT, run, until
from harness.cluster import Cluster
from harness.users import ORDINARY

CLONE_NEWNET = 0x40000000


@contextlib.contextmanager
def loopback_only():
    """Open MPI and srun listen on every address, so their processes get a network with no other."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outer:
        assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            run("ip", "link", "set", "lo", "up")
            # With 127.0.0.1 alone, glibc takes the machine to have no IPv4 and resolves no name to it.
            run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
            yield
        finally:
            assert libc.setns(outer.fileno(), CLONE_NEWNET) == 0


@pytest.fixture(scope="module")
def cluster(built):
    run("mpicc", "-Wall", "-Werror", "-o", built / "ranks", DATA / "clients/ranks.c")
    # PMIx makes a folder named after the step on each node, so the nodes can't share /tmp.
    for node in ("n1", "n2", "n3", "n4"):
        (built / node).mkdir(exist_ok=True)
        (built / node).chmod(0o1777)
    with loopback_only(), contextlib.closing(Cluster(f"TmpFS={built}/%n")) as cluster:
        yield cluster


@pytest.fixture
def job(cluster, built, monkeypatch):
    """Starts a shell script, as an ordinary user, in an allocation of n1 to n3."""
    monkeypatch.setenv("SLURM_CONF", str(cluster.conf))
    monkeypatch.setenv("PATH", f"{built}:/usr/bin:/bin")
    # The nodes share one /dev/shm, and there are more ranks than processors.
    settings = {"btl": "self,tcp", "pml": "ob1", "btl_tcp_if_include": "lo", "mpi_yield_when_idle": "1"}
    for name, value in (settings | {"oob_tcp_if_include": "lo"}).items():
        monkeypatch.setenv(f"OMPI_MCA_{name}", value)
    monkeypatch.setenv("PMIX_MCA_gds", "hash")
    Path("events").touch()
    Path("events").chmod(0o666)

    def submit(script, *options):
        user = {"user": ORDINARY.pw_uid, "group": ORDINARY.pw_gid, "extra_groups": []}
        run("sbatch", "-w", "n[1-3]", "-o", "log", *options, "--wrap", script, **user)

    yield submit
    cluster.cancel_all()
    print(Path("log").read_text())


Rank = collections.namedtuple("Rank", "node name pid")


def events(kind=None):
    """The kind and the ranks of each event so far."""
    lines = [line.split() for line in Path("events").read_text().splitlines()]
    parsed = [(first, [Rank(*place.split("/")) for place in places]) for first, *places in lines]
    return parsed if kind is None else [ranks for first, ranks in parsed if first == kind]


def nodes(ranks):
    return " ".join(rank.node for rank in ranks)


def finish(cluster):
    until(lambda: not cluster.queue(), seconds=240)
    return sorted(line for line in Path("log").read_text().splitlines() if line.startswith("status"))


@pytest.mark.parametrize("launcher", ["mpirun", "srun --mpi=pmix"])
def test_more_runs_than_tiles(cluster, job, launcher):
    script = f"(drmaa tile --wait --launcher {launcher} -np 3 ranks run$n gate; echo status $?) &"
    job(f"for n in 1 2 3 4 5 6; do {script} done; wait", "--ntasks-per-node=4", "--mem=1000")

    # All four tiles are in use at once, also where two share a node.
    until(lambda: len(events()) >= 4, seconds=240)
    tiles = ["n1 n1 n1", "n1 n2 n2", "n2 n2 n3", "n3 n3 n3"]
    assert sorted(map(nodes, events("start"))) == tiles
    Path("gate").touch()
    assert finish(cluster) == ["status 0"] * 6

    busy = set()
    for kind, ranks in events():
        assert nodes(ranks) in tiles and (nodes(ranks) in busy) == (kind == "end")
        busy ^= {nodes(ranks)}
    assert len(events("end")) == 6


def test_a_killed_run_frees_its_tile(cluster, job):
    whole = "drmaa tile -m NODE -t 8 -np 2"
    job(
        f"{whole} ranks victim never & echo $! >pid; until [ -s events ]; do sleep 0.1; done; "
        f"{whole} ranks early; echo status $? | tee refused; {whole} --wait ranks heir; echo status $?",
        "--ntasks-per-node=4",
    )
    until(lambda: Path("refused").exists(), seconds=240)
    os.kill(int(Path("pid").read_text()), signal.SIGKILL)
    assert finish(cluster) == ["status 0", "status 1"]
    victim, heir = events("start")
    assert (heir[0].name, nodes(heir), nodes(victim)) == ("heir", "n2 n2", "n2 n2")
    assert not any(Path("/proc", rank.pid, "cwd").exists() for rank in victim)


@pytest.mark.parametrize("launcher", ["mpirun", "srun --mpi=pmix"])
def test_three_programs_on_uneven_nodes(cluster, job, launcher):
    segments = "-np 1 ranks a : -np 3 ranks 'b;$x' : -np 1 ranks c"
    job(
        f"echo status $SLURM_TASKS_PER_NODE; drmaa tile --launcher {launcher} -s -e 2 {segments}; echo status $?",
        "--ntasks=10",
    )
    assert finish(cluster) == ["status 0", "status 4(x2),2"]
    [ranks] = events("end")
    assert nodes(ranks) == "n2 n2 n2 n3 n3"
    assert [rank.name for rank in ranks] == ["a", "b;$x", "b;$x", "b;$x", "c"]


def test_the_manuals_example(cluster, job, built):
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/tiles.md").read_text(), re.S)[1]
    Path("simulate").symlink_to(built / "ranks")
    job(script, *re.findall(r"#SBATCH (\S+)", script))
    finish(cluster)
    assert sorted(ranks[0].name for ranks in events("end")) == ["a", "b", "c", "d"]
    assert set(map(nodes, events("end"))) <= {"n2 n2 n2 n2", "n3 n3 n3 n3"}
