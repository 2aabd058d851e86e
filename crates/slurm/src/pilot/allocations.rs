//! What Slurm's records say of pilots and dispatcher jobs.

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::Cause;
use drmaa_core::sys::host;
use drmaa_pool::provider::{Allocation, AllocationState, Obstacle};

use crate::record::Record;
use crate::transport::commands::Commands;
use crate::transport::squeue::{self, Scope};

/// A job that waits for one of these gets its turn. No other would start any sooner, or may get round a hold.
const IN_TURN: [&str; 7] = ["None", "Resources", "Priority", "Dependency", "JobsLimit", "JobsPer", "JobHeld"];
/// A job that waits for one of these asks for more than any job may have.
const IMPOSSIBLE: [&str; 12] = [
    "PartitionTimeLimit",
    "PartitionNodeLimit",
    "PartitionConfig",
    "BadConstraints",
    "InvalidAccount",
    "InvalidQOS",
    "NotAllowed",
    "PerJob",
    "PerNode",
    "MaxMemPerLimit",
    "QOSMin",
    "not permitted",
];

pub fn look_up(commands: &Commands, id: &str, node: Option<&str>) -> Result<Allocation> {
    let number =
        id.parse().map_err(|_| ErrorKind::InvalidJob.because(format!("{id} is no id of Slurm's")))?;
    let records = squeue::list(commands, None, &Scope::Numbers(vec![number]))?;
    let record = records.iter().find(|record| record.raw_number == number);
    let purged = || Allocation::new(id.into(), AllocationState::Gone);
    let mut allocation = record.map_or_else(purged, of);
    // Slurm also ends a job without word from its node, once it takes the node for down.
    if let Some(node) = node.filter(|_| allocation.state == AllocationState::Gone) {
        let is_in_doubt = match commands.run("scontrol", ["show", "node", node]) {
            Err(error) if error.kind == ErrorKind::Permission => {
                record.is_some_and(|it| it.state == "NODE_FAIL")
            }
            shown => super::provider::field(&shown?, "State=")
                .is_none_or(|state| state.contains("NOT_RESPONDING") || state.contains("DOWN")),
        };
        if is_in_doubt {
            allocation.state = AllocationState::Ending;
        }
    }
    Ok(allocation)
}

/// The user's jobs that `is_chosen` accepts, and that wait or run.
pub fn list(commands: &Commands, is_chosen: impl Fn(&Record) -> bool) -> Result<Vec<Allocation>> {
    let records = squeue::list(commands, None, &Scope::Own)?;
    let mut listed: Vec<_> = records.iter().filter(|record| is_chosen(record)).map(of).collect();
    listed.retain(|it| it.state.is_waiting() || it.state.is_granted());
    Ok(listed)
}

fn of(record: &Record) -> Allocation {
    let is_among = |words: &[&str]| words.iter().any(|word| record.reason.contains(word));
    let state = match record.state.as_str() {
        "PENDING" if is_among(&IMPOSSIBLE) => AllocationState::Impossible,
        "PENDING" if is_among(&IN_TURN) => AllocationState::Pending,
        "PENDING" | "REQUEUED" | "REQUEUE_HOLD" | "REQUEUE_FED" | "SPECIAL_EXIT" => AllocationState::Blocked,
        "CONFIGURING" | "POWER_UP_NODE" => AllocationState::Preparing,
        "RUNNING" if record.reason == "Prolog" => AllocationState::Preparing,
        "SUSPENDED" | "STOPPED" => AllocationState::Suspended,
        "COMPLETING" | "STAGE_OUT" => AllocationState::Ending,
        "COMPLETED" | "CANCELLED" | "FAILED" | "TIMEOUT" | "PREEMPTED" | "NODE_FAIL" | "OUT_OF_MEMORY"
        | "BOOT_FAIL" | "DEADLINE" => AllocationState::Gone,
        _ => AllocationState::Running,
    };
    let obstacle = match state {
        AllocationState::Impossible => Some(Obstacle::Place),
        AllocationState::Blocked if is_among(&["ReqNodeNotAvail", "DRAINED"]) => Some(Obstacle::Nodes),
        AllocationState::Blocked if is_among(&["PartitionDown", "PartitionInactive", "Reservation"]) => {
            Some(Obstacle::Place)
        }
        _ => None,
    };
    let end_cause = match record.state.as_str() {
        "TIMEOUT" => Some((Cause::TimedOut, "reached its time limit")),
        "PREEMPTED" => Some((Cause::Preempted, "was preempted")),
        "NODE_FAIL" => Some((Cause::NodeFailure, "lost its node")),
        "OUT_OF_MEMORY" => Some((Cause::OutOfMemory, "ran out of memory")),
        _ => None,
    };
    Allocation {
        id: record.raw_number.to_string(),
        state,
        reason: Some(record.reason.clone()).filter(|reason| state.is_waiting() && reason != "None"),
        obstacle,
        submitted: record.submitted,
        seconds_left: record
            .ended
            .filter(|_| state.is_granted())
            .map(|end| (end - host::now()).max(0) as u64),
        end_cause,
    }
}
