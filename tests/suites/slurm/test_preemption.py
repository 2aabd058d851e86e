"""Jobs that are preempted with a grace time."""

from pathlib import Path

from harness import until
from harness.drmaa1 import DONE, FAILED

CONF = """PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=low Nodes=n1 PriorityTier=1 GraceTime=600
PartitionName=high Nodes=n1 PriorityTier=2
"""
STEP = "trap 'exit 0' TERM; touch started; while :; do sleep 0.1; done"


def test_a_step_that_exits_cleanly_in_its_grace_time_shows_the_preemption(new_slurm, connect, contact):
    cluster = new_slurm(CONF)
    session = connect(contact)
    undisturbed = session.wait(session.run("/bin/true", native_specification="-p low"))
    assert "preempt" not in undisturbed.usage.get("reason", "").lower()
    job = session.run("srun", "/bin/sh", "-c", STEP, native_specification="-p low --exclusive")
    until(Path("started").exists)
    cluster.run("sbatch", "-p", "high", "--exclusive", "-o", "/dev/null", "--wrap=true")
    result, record = session.wait(job), cluster.record(job)
    assert record["PreemptTime"] != "None"
    if session.text("get_DRM_system") < "SLURM 24.05":
        assert (record["JobState"], result.end, session.state(job)) == ("COMPLETED", 0, DONE)
        assert "preempt" in result.usage.get("reason", "").lower(), result.usage
    else:
        # From 24.05 Slurm counts any end in the grace time as a preemption.
        assert (record["JobState"], session.state(job)) == ("PREEMPTED", FAILED)
        assert result.end in ("SIGTERM", "SIGKILL") and "preempt" in result.usage["outcome"]
