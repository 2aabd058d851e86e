"""drmaa info's table and JSON."""

import json
import os
import socket
import subprocess

import pytest

from harness import run, until


def tally(free, used, unavailable):
    return {"free": free, "used": used, "unavailable": unavailable, "total": free + used + unavailable}


@pytest.fixture
def busy(new_slurm):
    cluster = new_slurm("PartitionName=tight Nodes=n3 State=INACTIVE MaxNodes=1 MaxMemPerCPU=500 DefaultTime=5")
    cluster.run("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=new \x1b[2J fan, State=IDLE")
    for options in (["-pgpu", "--gres=gpu:1"], ["-wn1", "-c2"], ["-H", "-pmain,short", "--array=1-99:2"]):
        cluster.run("sbatch", "-o/dev/null", *options, "--wrap", "sleep 600")
    until(lambda: len(cluster.queue("-t", "R")) == 2)


@pytest.mark.unprivileged
def test_a_busy_cluster(built, busy):
    info = json.loads(run(built / "drmaa", "info", "--format", "json"))
    partitions, nodes = ({item["name"]: item for item in info[key]} for key in ("partitions", "nodes"))
    assert (info["cluster"], info["cpus"], info["gpus"]) == ("sandbox", tally(9, 3, 4), tally(1, 1, 0))
    assert info["jobs"] == {"running": 2, "waiting": 50, "suspended": 0}
    assert partitions["short"]["jobs"]["waiting"] == 50 and partitions["short"]["cpus"] == tally(2, 2, 4)
    assert partitions["tight"]["limits"] == {
        "default_time": 300,
        "max_time": None,
        "max_nodes": 1,
        "max_cpus_per_node": None,
        "max_memory_mb_per_node": None,
        "max_memory_mb_per_cpu": 500,
    }
    assert (nodes["n2"]["available"], nodes["n2"]["reason"]) == (False, "new \x1b[2J fan, State=IDLE")
    assert nodes["n4"]["gres"] == [{"name": "gpu", "type": None, "total": 2, "used": 1}]
    assert (nodes["n1"]["architecture"], nodes["n1"]["os_release"]) == (os.uname().machine, os.uname().release)

    text = run(built / "drmaa", "info")
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in text.splitlines() if line}
    assert rows["main*"] == "up 4 [#.......xx] 9/3/4 1/1/0 1 50 2d"
    assert rows["tight"] == "inactive 1 [..........] 4/0/0 - 0 0 1 node, 500 MB/CPU"
    assert rows["n2"].startswith("idle+drain [xxxxxxxxxx] 0/0/4 - 0/4000") and "\x1b" not in text

    only = json.loads(run(built / "drmaa", "info", "--json", "-p", "gpu"))
    assert [node["name"] for node in only["nodes"]] == ["n4"] and only["jobs"]["waiting"] == 0
    assert "idle+drain" not in run(built / "drmaa", "info", "--summary")
    done = subprocess.run([built / "drmaa", "info", "-p", "gpus"], capture_output=True, text=True)
    assert done.returncode and 'no partition "gpus"; there are: main, short' in done.stderr


@pytest.fixture
def dead_port():
    """A port of ours that refuses connections, for nodes without a slurmd."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield unheard.getsockname()[1]


def test_requests_do_not_grow_with_the_cluster(built, new_slurm, dead_port):
    def requests(cluster):
        before = cluster.requests()
        nodes = json.loads(run(built / "drmaa", "info", "--json"))["nodes"]
        return cluster.requests() - before, len(nodes)

    few, nodes = requests(new_slurm())
    assert nodes == 4
    more = "".join(f"NodeName=x{n} NodeAddr=127.0.0.1 Port={dead_port} State=DOWN\n" for n in range(1, 501))
    large = new_slurm(more + "".join(f"PartitionName=p{n} Nodes=x[{n}-500]\n" for n in range(1, 20)))
    for _ in range(10):
        large.run("sbatch", "-H", "--wrap", "true")
    assert requests(large) == (few, 504)


@pytest.mark.parametrize("form", ["table", "json", "glue1", "glue2"])
def test_without_slurm_it_describes_this_machine(built, form):
    assert os.uname().nodename in run(built / "drmaa", "--contact", "dummy", "info", "--format", form)
