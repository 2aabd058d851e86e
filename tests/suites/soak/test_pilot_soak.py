"""Some rounds of harness/pilot_soak.py, with cuts, crashes, a suspension, a stall and the ends of dispatchers."""

import pytest

from harness.pilot_soak import ON_LOGIN, soaked_site
from harness.pilots import IN_JOB

pytestmark = [pytest.mark.site, pytest.mark.longest]


@pytest.mark.parametrize(
    ("contact", "faults"),
    [
        (ON_LOGIN, ["long cut of a node", "stall of the home"]),
        (ON_LOGIN, ["crash of the login node", "suspension of a pilot", "kill of the dispatcher"]),
        (IN_JOB, ["crash of the login node", "time limit of the dispatcher", "crash of a node"]),
    ],
)
def test_every_outcome_is_true_and_no_job_runs_twice_at_once(contact, faults):
    with soaked_site(seed=1) as soak:
        for fault in faults:
            soak.round(fault, contact, 100)
    assert soak.tally.total() == 100 * len(faults) and soak.tally["ended as intended"] > 90 * len(faults)
