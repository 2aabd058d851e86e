"""Short cuts for the tests of pilots."""

from pathlib import Path


def sh(session, script, native="", **attributes):
    return session.run("/bin/sh", "-c", script, native_specification=native, **attributes)


def in_pilot(job):
    return int(job.split("_")[0]) >= 2**32


def pilots(slurm, *options):
    return slurm.queue("--name=drmaa-pilot", *options)


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def one_pool(options="-c 1", more=""):
    return f"pilot_pools: {{only: {{options: '{options}', max_pilots: 1, {more}}}}}"
