"""The backends that the behaviour suite runs on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Backend:
    contact: str
    needs_slurm: bool = True
    runs_processes: bool = True
    # The test runs as an ordinary user, who has no rights over Slurm.
    unprivileged: bool = False


BACKENDS = {
    "dummy": Backend("dummy", needs_slurm=False, runs_processes=False),
    "native": Backend("slurm:transport=native"),
    "commands": Backend("slurm:transport=commands"),
    "native-user": Backend("slurm:transport=native", unprivileged=True),
    "commands-user": Backend("slurm:transport=commands", unprivileged=True),
}


def stop_pools(state_dir):
    """Ends whatever a test's sessions left running for that DRMAA_STATE_DIR."""
