"""mpitile's arguments, statuses, locks and signals, with a launcher that only prints its arguments."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import DATA, until

PARAMETERS = DATA / "parameters"
LAUNCHER = f"""#!{sys.executable} -S
import os, signal, sys
log = lambda number, frame: os.write(1, b"signal %d\\n" % number)
for number in os.environ.get("TRAP", "").split():
    signal.signal(int(number), log)
os.write(1, " ".join(sys.argv[1:]).encode() + b"\\n")
os.read(0, 1)
sys.exit(int(os.environ.get("STATUS", 0)))
"""


@pytest.fixture(autouse=True)
def allocation(built, workdir, monkeypatch):
    """Four nodes of four slots. The launcher ends when its input does."""
    (workdir / "mpitile").symlink_to(built / "drmaa")
    (workdir / "mpirun").write_text(LAUNCHER)
    (workdir / "mpirun").chmod(0o755)
    monkeypatch.setenv("PATH", f"{workdir}:{built}:/usr/bin")
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    monkeypatch.setenv("SLURM_JOB_NODELIST", "n[0-3]")
    monkeypatch.setenv("SLURM_TASKS_PER_NODE", "4(x4)")


def mpitile(line, **variables):
    return subprocess.run(
        ["mpitile", *line.split()], input="", capture_output=True, text=True, env=os.environ | variables
    )


@pytest.fixture
def start():
    """Starts a run that lasts until its stdin is closed."""
    runs = []

    def start_run(line, before=(), **variables):
        command = [*before, "drmaa", "tile", *line.split()]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        runs.append(subprocess.Popen(command, **pipes, text=True, env=os.environ | variables))
        return runs[-1]

    yield start_run
    for run in runs:
        run.stdin.close()
    for run in runs:
        run.wait()
        run.stdout.close()


def hosts(run):
    return run.stdout.readline().split()[1]


@pytest.mark.parametrize(
    ("line", "launched"),
    [
        ("-np 2 --bind-to core sim in", "-host n0:2 -np 2 --bind-to core sim in"),
        ("-np 2 --bind-to none -- sim -m foo", "-host n0:2 -np 2 --bind-to none sim -m foo"),
        ("-np 4 sim -- -m foo", "-host n0:4 -np 4 sim -m foo"),
        ("-n2 sim", "-host n0:2 -np 2 --bind-to none sim"),
        ("--n=4 sim -n 3 -t 8 -log", "-host n0:4 -np 4 sim -n 3 -t 8 -log"),
        ("-mca a b -tag-output -x V -c 4 sim", "-host n0:4 -np 4 -mca a b -tag-output -x V sim"),
        ("-np 4 -tag-output sim -t 8", "-host n0:4 -np 4 -tag-output sim -t 8"),
        ("--new value -np 4 --newer value -m NODE -- sim", "-host n1:4 -np 4 --new value --newer value sim"),
        ("-np 1 a : -np 1 b : -np 2 c", "-host n0:4 -np 1 a : -host n0:4 -np 1 b : -host n0:4 -np 2 c"),
        (
            "-np 1 a : --bind-to none -np 1 -- b -n 7",
            "-host n0:2 -np 1 a : -host n0:2 -np 1 --bind-to none b -n 7",
        ),
        ("--static --eval=2 --tile 4 -np 3 sim", "-host n1:4 -np 3 sim"),
        ("-s -e 2 -p absent -np 6 sim", "-host n1:2,n2:4 -np 6 --bind-to none sim"),
        ("-s -e 2 --dedicated-master=TILE -np 8 sim", "-host n2:4,n3:4 -np 8 sim"),
        ("-e 0 -p absent -t 0 -mTILE -np 4 sim", "-host n1:4 -np 4 sim"),
    ],
)
def test_arguments(line, launched):
    done = mpitile(line)
    assert (done.returncode, done.stdout, done.stderr) == (0, launched + "\n", "")


@pytest.mark.parametrize(
    ("line", "variables", "status", "cause"),
    [
        ("sim", {}, 2, "-np N must come"),
        ("-np 1 a :", {}, 2, "after `:`"),
        ("-np 1", {}, 2, "no program"),
        ("-np two sim", {}, 2, "whole number"),
        ("-np 1 -m node sim", {}, 2, "NODE or TILE"),
        ("--lock x -np 1 sim", {}, 2, "--lock-id or --lock-dir"),
        ("-np 1 -t", {}, 2, "needs a value"),
        ("-np 1 -- a -- b", {}, 255, "only one `--`"),
        ("-np 0 sim", {}, 1, "at least 1"),
        ("-np 4 -t 3 sim", {}, 1, "too small"),
        ("-np 17 sim", {}, 1, "the allocation has 16"),
        ("-s -e 1 -np 32 -m TILE sim", {}, 1, "master's tile"),
        ("-s -np 1 sim", {}, 1, "--eval-num or --params-file"),
        ("-s -e -1 -np 1 sim", {}, 1, "at least 1"),
        ("-s -p absent -np 1 sim", {}, 1, "can't read absent"),
        ("-s -p mpirun -np 1 sim", {}, 1, "mpirun: line 1"),
        ("-s -p /dev/zero -np 1 sim", {}, 1, "limit"),
        ("-u ../x -np 1 sim", {}, 1, "lock id"),
        ("-l mpirun/x -np 1 sim", {}, 1, "can't lock mpirun/x/77.slots"),
        ("-np 1 sim", {"SLURM_JOB_ID": ""}, 1, "not inside a Slurm allocation"),
        ("-np 1 sim", {"SLURM_TASKS_PER_NODE": "4(x2),3"}, 1, "one count for each"),
        ("-m NODE -np 1 sim", {"SLURM_JOB_NODELIST": "n0", "SLURM_TASKS_PER_NODE": "8"}, 1, "master's node"),
        ("-np 1 sim", {"PATH": "."}, 0, ""),
        ("--launcher srun -np 1 sim", {"PATH": "."}, 1, "can't run srun"),
        ("-np 1 sim", {"STATUS": "42"}, 42, ""),
    ],
)
def test_statuses(line, variables, status, cause):
    done = mpitile(line, **variables)
    assert done.returncode == status and cause in done.stderr
    assert bool(done.stdout) == (not cause)


def test_help():
    done = mpitile("--he")
    assert done.returncode == 0 and "Usage: mpitile" in done.stdout


SAVED = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "other case": lambda text: text if is_json(text) else text.swapcase(),
}


def is_json(text):
    try:
        return bool(json.loads(text))
    except ValueError:
        return False


@pytest.mark.parametrize("form", ["standard", "aprepro", "json"])
def test_parameters_files_however_saved(form):
    for name, save in SAVED.items():
        Path("params").write_bytes(save((PARAMETERS / f"{form}.in").read_text()).encode())
        assert mpitile("--static -p params -np 4 sim").stdout == "-host n2:4 -np 4 sim\n", name


def test_mixed_sizes_never_overlap_and_a_run_may_wait(start):
    runs = []
    for ranks, expected in [(2, "n0:2"), (8, "n2:4,n3:4"), (3, "n0:1,n1:2"), (2, "n1:2")]:
        runs.append(start(f"-np {ranks} sim"))
        assert hosts(runs[-1]) == expected
    for line in ("-np 2 sim", "--wait=1 -np 2 sim", "-s -e 1 --wait=0 -np 2 sim"):
        done = mpitile(line)
        assert done.returncode == 1 and "no tile is free" in done.stderr
    assert mpitile("-u other -l new/folder -np 16 sim").returncode == 0

    waiting = start("--wait -np 4 sim")
    runs[1].stdin.close()
    assert hosts(waiting) == "n2:4"
    for run in [*runs, waiting]:
        run.stdin.close()
        assert run.wait() == 0
    assert not list((Path.home() / ".DakotaEvalTiling").iterdir())


def test_signals_reach_the_launcher(start):
    numbers = [signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2]
    run = start("-np 1 sim", before=["env", "--default-signal"], TRAP=" ".join(str(int(n)) for n in numbers))
    hosts(run)
    for number in numbers:
        run.send_signal(number)
        assert run.stdout.readline() == f"signal {int(number)}\n"
    run.terminate()
    assert run.wait() == 128 + signal.SIGTERM


def test_a_hangup_stays_ignored_under_nohup(start):
    run = start("-np 1 sim", before=["nohup"], TRAP=str(int(signal.SIGUSR1)))
    hosts(run)
    run.send_signal(signal.SIGHUP)
    run.send_signal(signal.SIGUSR1)
    assert run.stdout.readline() == f"signal {int(signal.SIGUSR1)}\n"
    run.stdin.close()
    assert run.wait() == 0


@pytest.mark.parametrize("how", ["block", "ignore"])
def test_the_launchers_end_is_seen_whatever_the_caller_did_with_sigchld(start, how):
    run = start("-np 1 sim", before=["env", f"--{how}-signal=CHLD"], STATUS="3")
    hosts(run)
    run.stdin.close()
    try:
        assert run.wait(timeout=60) == 3
    finally:
        run.kill()


def test_ctrl_c_reaches_the_launcher_once():
    ours, theirs = pty.openpty()
    command = ["env", "--default-signal", "TRAP=2 10", "setsid", "--ctty", "mpitile", "-np", "1", "sim"]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, text=True) as run:
        hosts(run)
        os.write(ours, b"\x03")
        first = run.stdout.readline()
        run.send_signal(signal.SIGUSR1)
        second = run.stdout.readline()
        os.write(ours, b"\n")
    os.close(ours)
    os.close(theirs)
    assert (first, second) == ("signal 2\n", "signal 10\n")


def test_a_killed_runs_tile_is_free_once_its_launcher_has_ended(start):
    run = start("-np 16 sim", TRAP=str(int(signal.SIGTERM)))
    hosts(run)
    run.kill()
    assert run.stdout.readline() == f"signal {int(signal.SIGTERM)}\n"
    assert mpitile("-np 1 sim").returncode == 1
    run.stdin.close()
    until(lambda: mpitile("-np 16 sim").returncode == 0)
