"""Records what squeue and sacct tell the library about a fixed set of jobs, for tests/rust/recordings.rs.

PYTHONPATH=tests python3 -m harness.record_jobs
scripts/test-on-debian trixie -- env PYTHONPATH=tests python3 -m harness.record_jobs
"""

import contextlib
import os
import re
import shutil
import socket
import tempfile
import time
from pathlib import Path

from . import BUILD, DATA, drmaa1, until
from .cluster import Cluster

ENDED = {
    "success": "true",
    "exit 3": "exit 3",
    "exit 139": "exit 139",
    "segv": "kill -SEGV $$",
    "odd|name\n~, with: everything": "exit 1",
}


def main() -> None:
    destination = DATA / "recordings"
    with contextlib.closing(Cluster(accounting=True)) as cluster, tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for program in ("squeue", "sacct"):
            Path(program).write_text(
                f'#!/bin/sh\nprintf "%s\\0" "$@" >{program}.args\nexec {shutil.which(program)} "$@"\n'
            )
            Path(program).chmod(0o755)
        os.environ.update(SLURM_CONF=str(cluster.conf), HOME=folder, PATH=f"{folder}:{os.environ['PATH']}")
        session = drmaa1.Session(BUILD / "libdrmaa.so", "slurm:transport=commands")
        ended = [session.run("/bin/sh", "-c", script, job_name=name) for name, script in ENDED.items()]
        ended.append(session.run("true", job_name="no input", input_path=":missing"))
        ended.append(session.run("true", job_name="no directory", wd="missing"))
        ended.append(session.run("true", job_name="cancelled early", **drmaa1.HELD))
        ended.append(session.run("/bin/sh", "-c", "touch started; exec sleep 600", job_name="cancelled late"))
        running = session.run("sleep", "600", job_name="running", native_specification="-N 2 -w n[1-2]")
        tasks = session.bulk(session.template("true", job_name="array", **drmaa1.HELD), 1, 199, 2)
        until(lambda: Path("started").exists() and session.state(running) == drmaa1.RUNNING)
        for job in ended[-2:]:
            session.control(job, drmaa1.TERMINATE)
        session.control(tasks[1], drmaa1.RELEASE)
        for job in [tasks[1], *ended]:
            session.wait(job)
        session.close()
        time.sleep(8)
        release = cluster.run("sbatch", "--version").split()[1][:5]
        for program in ("squeue", "sacct"):
            args = [arg for arg in Path(f"{program}.args").read_text().split("\0")[:-1] if not arg.startswith("--jobs")]
            args += ["--jobs=" + ",".join(map(str, range(1, 12)))] if program == "sacct" else []
            text = cluster.run("env", "SLURM_TIME_FORMAT=%s", "SLURM_BITSTR_LEN=0", program, *args)
            text = re.sub("~[0-9a-f]{8}~", "~|~", text).replace(f"~{socket.gethostname()}~", "~localhost~")
            (destination / f"{program}-{release}.txt").write_text(text)


if __name__ == "__main__":
    main()
