"""Has an installed release write the pool journals in tests/data/stored. Run it as root.

    PYTHONPATH=tests:python unshare --uts --mount python3 -m harness.record_journal PREFIX FOLDER

PREFIX is where that release is installed. FOLDER gets three files:

    closed       the journal after the dispatcher has left in good order
    interrupted  the journal a moment earlier, as a crash of the machine would leave it
    status.json  what the release itself reads from the closed journal

The host name and the boot id are made up, so no machine that runs the tests has them.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from . import run, until
from .backends import dispatcher, stop_pools

# The folder that a test will run in is not known yet, so a job checks what it got, and reports by its exit status.
CHECK_INHERITED = '[ "$INHERITED $(umask) $(ulimit -n) $PWD" = "inherited 0027 512 /" ]'
CHECK_RESOURCES = '[ "$SLURM_NTASKS $SLURM_CPUS_PER_TASK $SLURM_CPUS_ON_NODE $SLURM_MEM_PER_NODE" = "2 2 4 40" ]'
MAIL = "--mail-type=END,FAIL --mail-user=a@example.org"

# Each job's name, sbatch options, script and array indices. Jobs are numbered from 1, in this order.
ENDED = [
    ("success", f"-c 2 --mem=20M -t 5 --requeue {MAIL}", "true", ""),
    ("failure", "", "exit 3", ""),
    ("signal", "", "kill -USR1 $$", ""),
    ("timeout", "-t 0:01", "exec sleep 600", ""),
    ("no-input", "-i /nonexistent", "true", ""),
    ("never", "-d afterok:2", "true", ""),
    ("ended-array", "", "exit $((SLURM_ARRAY_TASK_ID - 1))", "1-3"),
]
UNFINISHED = [
    ("cancelled", "-H", "true", ""),
    ("running", "-c 4", "exec sleep 600", ""),
    ("queued", "--nice=5", f"{CHECK_INHERITED} && exit 5", ""),
    ("held", f"-H -n 2 -c 2 --mem-per-cpu=10M -t 5 --requeue {MAIL}", f"{CHECK_RESOURCES} && exit 4", ""),
    ("afternotok", "-d afternotok:11,afterok:1", "true", ""),
    ("afterok", "-d afterok:11", "true", ""),
    ("held-array", "-H", "exit $((SLURM_ARRAY_TASK_ID % 3))", "1-7:2%2"),
    ("aftercorr", "-d aftercorr:14", "true", "1-3:2"),
    ("held-timeout", "-H -t 0:01", "exec sleep 600", ""),
    ("begin", "--begin=now+10days", "true", ""),
    ("deadline", "-H --deadline=now+10days", "true", ""),
]


def record(prefix: Path, destination: Path, state: Path) -> None:
    command = [prefix / "bin/drmaa", "--contact", "local:slots=4"]

    def submit(name: str, options: str, script: str, indices: str) -> list[str]:
        words = ["--name", name, "--output", "/dev/null", f"--native={options}", *["--array", indices] * bool(indices)]
        limited = ["prlimit", "--nofile=512:"]
        return run(*limited, *command, "run", "--detach", *words, "--", "sh", "-c", script, umask=0o027).split()

    def status(*jobs: str) -> str:
        return subprocess.run([*command, "status", "--json", *jobs], capture_output=True, text=True).stdout

    jobs = [job for each in ENDED for job in submit(*each)]
    subprocess.run([*command, "wait", *jobs], capture_output=True)
    jobs += [job for each in UNFINISHED for job in submit(*each)]
    run(*command, "cancel", "8", "14_7")

    # Only a program can put a task's index into an argument, or give a job variables of its own.
    os.environ["DRMAA_LIBRARY_PATH"] = str(prefix / "lib/libdrmaa.so")
    import libdrmaa

    # This loads the library, so that its path need not stay in the environment that the journal stores.
    libdrmaa.session_names()
    del os.environ["DRMAA_LIBRARY_PATH"]
    with libdrmaa.Session(contact="local:slots=4") as session:
        words = ["sh", "-c", "exit $(($1 + OWN))", "-", libdrmaa.INDEX]
        options = {"env": {"OWN": "10"}, "rerunnable": True, "stdout": "/dev/null"}
        jobs += [job.id for job in session.submit_array(2, *words, name="program", hold=True, **options)]

    until(lambda: json.loads(status("9"))["jobs"][0]["state"] == "running")
    [pool] = state.glob("pool/local@*")
    shutil.copyfile(pool / "journal", destination / "interrupted")
    os.kill(dispatcher(pool), signal.SIGTERM)
    until(lambda: not dispatcher(pool))
    shutil.copyfile(pool / "journal", destination / "closed")
    # The queued job starts as soon as the journal is opened, so its status would be a matter of chance.
    jobs.remove("10")
    rows = ",\n".join(map(json.dumps, json.loads(status(*jobs))["jobs"]))
    (destination / "status.json").write_text(f"[\n{rows}\n]\n")


def main(prefix: Path, destination: Path) -> None:
    for kind in ("uts", "mnt"):
        own, parents = (os.readlink(f"/proc/{pid}/ns/{kind}") for pid in ("self", os.getppid()))
        assert own != parents, "run it under unshare --uts --mount"
    destination.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as state:
        socket.sethostname("recording-host")
        Path(state, "boot_id").write_text("00000000-0000-0000-0000-000000000000\n")
        run("mount", "--bind", f"{state}/boot_id", "/proc/sys/kernel/random/boot_id")
        os.chdir("/")
        os.environ.clear()
        os.environ.update(PATH="/usr/bin:/bin", HOME=state, DRMAA_STATE_DIR=state, INHERITED="inherited")
        try:
            record(prefix, destination, Path(state))
        finally:
            stop_pools(state)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
