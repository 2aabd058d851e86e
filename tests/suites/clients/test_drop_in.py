"""What works under slurm-drmaa gives the same job here, or has a reason not to."""

import pytest

from harness.cluster import Cluster
from harness.drop_in import CLUSTER, changes, groups, name_of, recorded, result_of

GROUPS = groups()


def difference(theirs, ours, plain):
    """Where slurm-drmaa refused, our job is compared with a plain one."""
    return ours if "error" in ours else changes(plain if "error" in theirs else theirs, ours)


@pytest.mark.parametrize("group", GROUPS, ids=range(len(GROUPS)))
def test_beside_slurm_drmaa(group, once, built):
    cluster, theirs = once("drop-in", lambda: Cluster(CLUSTER)), recorded()
    found, expected, plain = {}, {}, theirs[name_of({"native": ""})]
    for case in group["cases"]:
        assert ("ours" in case) == ("because" in group), f"{case} needs both a reason and its difference"
        name = name_of(case)
        found[name] = difference(theirs[name], result_of(built / "libdrmaa.so", cluster, case), plain)
        expected[name] = case.get("ours", {})
    assert found == expected
