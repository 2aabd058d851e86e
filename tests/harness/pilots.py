"""Short cuts for the tests of pilots."""

import os
from pathlib import Path

from .backends import dispatcher

IN_JOB = "pilot:dispatcher=job"


def sh(session, script, native="", **attributes):
    return session.run("/bin/sh", "-c", script, native_specification=native, **attributes)


def in_pilot(job):
    return int(job.split("_")[0]) >= 2**32


def pilots(slurm, *options):
    return slurm.queue("--name=drmaa-pilot", *options)


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def parent(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().split()[3])


def one_pool(options="-c 1", more=""):
    return f"pilot_pools: {{only: {{options: '{options}', max_pilots: 1, {more}}}}}"


def dispatchers(cluster, state):
    rows = cluster.run("squeue", "-h", "-t", state, "-o", "%j %i").splitlines()
    return [row.split()[1] for row in rows if row.startswith("drmaa-dispatcher")]


def proxies():
    return [pid for folder in Path(os.environ["DRMAA_STATE_DIR"]).glob("pool/*@*") if (pid := dispatcher(folder))]
