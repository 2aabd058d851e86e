"""Spreading on real Slurm. n1 and n2 are old; n3 and n4 are new."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, drmaa1, run, until

BOTH = ["--across", "-C old", "--across", "-C new"]
CATEGORY = 'job_categories: { any: { old: "-C old", new: "-C new" } }'
KIND = {"n1": "old", "n2": "old", "n3": "new", "n4": "new"}


@pytest.fixture(autouse=True)
def command(built, monkeypatch):
    monkeypatch.setenv("PATH", f"{built}:/usr/bin:/bin")


@pytest.fixture
def drain(slurm):
    drained = []

    def drain_nodes(nodes):
        drained.append(nodes)
        slurm.run("scontrol", "update", f"NodeName={nodes}", "State=DRAIN", "Reason=test")

    yield drain_nodes
    slurm.cancel_all()
    for nodes in drained:
        slurm.run("scontrol", "update", f"NodeName={nodes}", "State=UNDRAIN")
    await_idle(slurm)


def await_idle(cluster):
    """A node counts as not responding until the controller has heard from it again."""
    until(lambda: set(cluster.run("sinfo", "-h", "-o", "%T").split()) == {"idle"})


def occupy(cluster, *options):
    job = cluster.run("sbatch", "--parsable", "-o/dev/null", *options, "--wrap", "sleep 600").strip()
    until(lambda: job in cluster.queue("-t", "R"))


def plan(*options):
    """Each placement's free and live room and its number of tasks."""
    text = run("drmaa", "run", "--dry-run", *options, "--", "true")
    return [tuple(map(int, row)) for row in re.findall(r"(?m)  (\d+) +(\d+) +(\d+)(?:  .*)?$", text)]


def detach(*options):
    return run("drmaa", "run", "--detach", *options, "--", "true").split()


def refusal(*options):
    done = subprocess.run(["drmaa", "run", *options, "--", "touch", "ran"], capture_output=True, text=True)
    assert done.returncode == 125
    return done.stderr


def field(cluster, code):
    """One of squeue's fields for each waiting task, by id."""
    lines = cluster.run("squeue", "-h", "-r", "-t", "PD", "-o", f"%i %{code}").splitlines()
    return dict(line.split(" ", 1) for line in lines)


def kinds_run_on(count, *options):
    script = 'echo "$SLURM_ARRAY_TASK_ID $SLURMD_NODENAME" >>where'
    run("drmaa", "run", "--array", f"1-{count}", *options, "--", "sh", "-c", script)
    nodes = dict(line.split() for line in Path("where").read_text().splitlines())
    Path("where").unlink()
    return " ".join(KIND[nodes[str(index)]] for index in range(1, count + 1))


def test_worked_examples(new_slurm):
    """Each placement is one node, on which memory alone decides the room."""
    cluster = new_slurm()
    with cluster.controller_down():
        cluster.conf.write_text(cluster.conf.read_text().replace("CoresPerSocket=4", "CoresPerSocket=100"))
    await_idle(cluster)

    def across(*rooms):
        cluster.cancel_all()
        options = []
        for node, (free, live) in enumerate(rooms, 1):
            each = 4000 // live if live else 5000
            options += ["--across", f"-w n{node} --mem={each}"]
            if free < live:
                occupy(cluster, f"-wn{node}", f"--mem={each * (live - free)}")
        assert [row[:2] for row in plan(*options)] == list(rooms)
        return options

    def chosen(count, options):
        ids, nodes = detach("--hold", "--array", f"1-{count}", *options), field(cluster, "n")
        return [int(nodes[id][1]) - 1 for id in ids]

    assert chosen(2, across((1, 1), (1, 1))) == [0, 1]
    assert chosen(4, across((3, 10), (1, 10))) == [0, 0, 0, 1]
    assert chosen(6, across((2, 5), (5, 5), (0, 20))) == [1, 1, 1, 0, 1, 0]
    assert chosen(5, ["--seed", "127", *across((1, 3), (2, 7))]) == [1, 0, 1, 0, 1]
    assert chosen(2, across((0, 0), (0, 4))) == [1, 1]
    options = across((0, 75), (0, 25))
    assert chosen(4, ["--seed", "4", *options]) == [0, 0, 1, 1]
    assert abs(plan("--array", "1-100000", "--seed", "1", *options)[0][2] - 75_000) < 500
    assert "no placement has live capacity" in refusal("--across", "-w n1 --mem=5000", "--across", "-C newest")


def test_tasks_run_where_there_is_room(slurm, drain):
    drain("n1")
    occupy(slurm, "-wn3", "-c2")
    assert plan("--array", "1-6", *BOTH) == [(4, 4, 2), (6, 8, 4)]
    assert kinds_run_on(6, *BOTH) == "new new old new old new"
    drain("n[3-4]")
    assert kinds_run_on(5, *BOTH) == "old old old old old"
    drain("n2")
    assert refusal(*BOTH).count("down, drained or reserved") == 2


def test_tasks_see_the_whole_array(slurm):
    script = "echo $SLURM_ARRAY_TASK_COUNT $SLURM_ARRAY_TASK_MIN $SLURM_ARRAY_TASK_MAX $SLURM_ARRAY_TASK_STEP >>seen"
    run("drmaa", "run", "--array", "3-12:3", *BOTH, "--", "sh", "-c", script)
    assert Path("seen").read_text() == "4 3 12 3\n" * 4


def test_a_job_may_need_more_nodes_than_it_names(slurm, drain):
    run("drmaa", "run", "--native=-n6", "--across=-C old -w n1", "--", "sh", "-c", "echo $SLURM_NODELIST >nodes")
    assert Path("nodes").read_text() == "n[1-2]\n"
    drain("n1")
    assert [row[2] for row in plan("--array", "1-2", "--native=-N2", "--across=-w n1", "--across=-w n3")] == [0, 2]


def test_what_counts_as_room(slurm):
    assert plan() == [(16, 16, 1)]
    assert plan("--native=-c3", *BOTH) == [(2, 2, 1), (2, 2, 0)]
    # A node counts once, and what GPU jobs leave of it is still there for others.
    assert plan("--across=-p main", "--across=-C new") == [(8, 8, 1), (8, 8, 0)]
    assert plan("--across=-C new", "--across=--gres=gpu:1") == [(6, 6, 1), (2, 2, 0)]
    assert plan("--native=-t 1:00", "--across=-p short", "--across=-p gpu") == [(0, 0, 0), (4, 4, 1)]
    # The job's own constraint gives way if any placement has one. Its partition stays.
    assert plan("--native=-p short -C new", "--across=-C old -w n1", "--across=-w n2") == [(4, 4, 1), (4, 4, 0)]
    # Jobs that wait for room come first.
    occupy(slurm, "-wn1", "--mem=4000")
    slurm.run("sbatch", "-wn1", "-c2", "--wrap", "true")
    until(lambda: plan("--across=-C old") == [(4, 8, 1)])


@pytest.mark.unprivileged
def test_a_category_spreads_an_unchanged_clients_array(slurm, connect):
    session = connect("slurm", CATEGORY)
    template = session.template("sh", "-c", "exit $SLURM_ARRAY_TASK_ID", job_category="any", js_state="drmaa_hold")
    ids = session.bulk(template, 3, 18, 3)
    assert [id.split("_")[1] for id in ids] == ["3", "6", "9", "12", "15", "18"]
    assert len({id.split("_")[0] for id in ids}) == 2
    assert [field(slurm, "f")[id] for id in ids] == ["old", "new"] * 3

    session.control(drmaa1.ALL, drmaa1.RELEASE)
    session.synchronize(ids)
    assert [session.wait(id).end for id in ids] == [3, 6, 9, 12, 15, 18]


def test_single_jobs_see_those_before_them_and_share_a_snapshot(slurm, connect):
    session = connect("slurm", CATEGORY + ", cache_job_state: 600, wait_thread: 0")
    before = slurm.requests()
    ids = [session.run("sleep", "600", job_category="any") for _ in range(16)]
    assert slurm.requests() - before < 16 * 3
    assert [slurm.record(id)["Features"] for id in ids] == ["old", "new"] * 8


def test_a_refused_placement_withdraws_the_others_before_they_run(slurm):
    message = refusal("--array", "1-8", "--name", "withdrawn", "--across=-C old", "--across=-C new -L absent")
    assert 'placement "-C new -L absent"' in message and "license" in message
    assert not slurm.queue() and not Path("ran").exists()
    assert set(slurm.run("squeue", "-h", "-t", "all", "-n", "withdrawn", "-o", "%T %N").split()) == {"CANCELLED"}


def test_the_draw_can_be_repeated(slurm):
    def dry_run(*seed):
        return run("drmaa", "run", "--dry-run", "--array", "1-100", *BOTH, *seed, "--", "true")

    first = dry_run()
    seed = first.split()[-1]
    assert dry_run("--seed", seed) == first != dry_run() and not slurm.queue()
    ids, features = detach("--hold", "--array", "1-100", *BOTH, "--seed", seed), field(slurm, "f")
    ranges = re.findall(r"(\d+)(?:-(\d+))?", first.splitlines()[1].split()[-1])
    planned = [index for low, high in ranges for index in range(int(low), int(high or low) + 1)]
    assert [index for index, id in enumerate(ids, 1) if features[id] == "old"] == planned


def test_a_large_array_costs_one_array_for_each_placement(slurm):
    before = slurm.requests()
    options = ["--json", "--native=--begin=now+1hour", "--array", "1-30000:3%9", *BOTH]
    ids = [job["id"] for job in json.loads("".join(detach(*options)))["jobs"]]
    assert slurm.requests() - before < 20
    assert [int(id.split("_")[1]) for id in ids] == list(range(1, 30000, 3))
    rows = [line.split() for line in slurm.run("squeue", "-h", "-o", "%F %Q").splitlines()]
    assert len(rows) == 2 and all(int(priority) > 0 for _, priority in rows)
    assert sum(int(slurm.record(job)["ArrayTaskThrottle"]) for job, _ in rows) == 9


def test_a_limit_of_one_running_task_uses_one_placement(slurm):
    assert plan("--array", "1-20%1", "--across=-w n1", "--across=-C new") == [(4, 4, 0), (8, 8, 20)]


PYTHON = """
import subprocess, libdrmaa

both = ["-C old", "-C new"]
with libdrmaa.Session(name="spread") as session:
    tasks = session.submit_array(range(2, 14, 2), "test", libdrmaa.INDEX, "-ne", 4, across=both, seed=1, hold=True)
    doomed = session.submit_array(4, "true", across=both, hold=True)
    assert [task.index for task in tasks] == [2, 4, 6, 8, 10, 12]
    assert len({task.id.split("_")[0] for task in tasks}) == 2
    doomed.terminate()
    assert not any(result.ok for result in doomed.results())
    tasks.release()
    assert [result.exit_status for result in tasks.results()] == [0, 1, 0, 0, 0, 0]
    single = session.submit("true", across=["-C newest", "-C avx512"])
    assert single.result().ok
    print(*(task.id for task in [*tasks, single]))
"""


def test_python_and_drmaa2_take_placements(slurm, built, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("DRMAA_LIBRARY_PATH", str(built / "libdrmaa.so"))
    nodes = [slurm.record(id)["NodeList"] for id in run(sys.executable, "-c", PYTHON).split()]
    assert [KIND[node] for node in nodes[:-1]] == ["old", "new"] * 3 and nodes[-1] == "n3"


def test_the_local_backend_spreads_too():
    options = ["--contact", "local:slots=3", "--array", "1-2", "--across=-c2", "--across=-c1"]
    assert plan(*options) == [(1, 1, 1), (1, 1, 1)]
    assert sorted(run("drmaa", "run", *options, "--", "echo", "ran").split()) == ["ran", "ran"]
