//! One of Slurm's job records, from whichever source, and what it means.

use std::sync::Arc;

use drmaa_core::hostlist;
use drmaa_core::job::script::LAUNCH_FAILURE_SIGNAL;
use drmaa_core::job::{Actor, Cause, Identity, Outcome, State, Status};
use serde::{Deserialize, Serialize};

const PREEMPTED: &str = "preempted; it ended within the grace time, so its work may be incomplete";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The id of the job, or of the array that it is part of.
    pub number: u64,
    /// The record's own id. Each task of an array gets one when it starts.
    pub raw_number: u64,
    /// The tasks that it stands for; empty if it is no array.
    pub tasks: String,
    pub cluster: String,
    /// Slurm's word, such as `PENDING`.
    pub state: String,
    /// As from `waitpid`.
    pub wait_status: u32,
    pub reason: String,
    /// Its priority is 0.
    pub is_held: bool,
    pub restarts: u32,
    pub submitted: Option<i64>,
    pub started: Option<i64>,
    pub ended: Option<i64>,
    pub nodes: String,
    pub cpus: u32,
    pub partition: String,
    pub owner: String,
    pub submit_host: String,
    pub name: String,
    pub uid: Option<u32>,
    /// `AllocSID`, which accounting doesn't keep.
    pub session: Option<u32>,
    /// When it was told to make way for another job.
    pub preempted: Option<i64>,
}

/// Seconds since the epoch. A wrapper that clears the environment makes Slurm print the local time instead.
pub(crate) fn moment(text: &str) -> Option<i64> {
    let is_iso = text.as_bytes().get(10) == Some(&b'T');
    if is_iso { drmaa_core::job::options::moment::read(text) } else { text.parse().ok() }
}

/// Reads `exit:signal`, or the bare wait status of Slurm 22.05's `squeue`.
pub fn wait_status(text: &str) -> u32 {
    let number = |text: &str| text.parse::<i64>().unwrap_or(0) as u32;
    match text.split_once(':') {
        Some((exit, "0")) => (number(exit) & 0xff) << 8,
        Some((_, signal)) => number(signal) & 0x7f,
        None => number(text),
    }
}

impl Record {
    /// The state decides first: a cancelled job's exit code can be 0, and a failed one's can be a stand-in.
    fn state(&self) -> State {
        let ran = !self.nodes.is_empty();
        let (signal, exit) = (self.wait_status as i32 & 0x7f, self.wait_status >> 8);
        let ended_by = |cause, usual_signal| match ran {
            true => Outcome::signalled(if signal == libc::SIGKILL { signal } else { usual_signal }, cause),
            false => Outcome::aborted(cause),
        };
        // slurmd's own error numbers come in place of a status, and look like an exit and a signal at once.
        let is_from_process =
            signal != LAUNCH_FAILURE_SIGNAL && signal <= 64 && exit <= 0xff && (signal == 0) != (exit == 0);
        State::Ended(match self.state.as_str() {
            "COMPLETED" if self.wait_status == 0 => Outcome::exited(0),
            "COMPLETED" | "FAILED" if ran && is_from_process => {
                Outcome::from_wait_status(self.wait_status as i32, Cause::Finished)
            }
            "COMPLETED" | "FAILED" | "LAUNCH_FAILED" => Outcome::aborted(Cause::LaunchFailure),
            "CANCELLED" => ended_by(Cause::Cancelled, libc::SIGTERM),
            "TIMEOUT" | "DEADLINE" => ended_by(Cause::TimedOut, libc::SIGTERM),
            "PREEMPTED" => ended_by(Cause::Preempted, libc::SIGTERM),
            "OUT_OF_MEMORY" => ended_by(Cause::OutOfMemory, libc::SIGKILL),
            "NODE_FAIL" => ended_by(Cause::NodeFailure, libc::SIGKILL),
            "BOOT_FAIL" => Outcome::aborted(Cause::NodeFailure),
            "COMPLETING" | "STAGE_OUT" => return State::Completing,
            "SUSPENDED" | "STOPPED" => return State::Suspended(Actor::System),
            "RUNNING" | "CONFIGURING" => return State::Running,
            // Slurm's list of states grows, and every new one so far is a step on the way.
            word if ran && !matches!(word, "PENDING" | "SPECIAL_EXIT") && !word.contains("REQUEUE") => {
                return State::Running;
            }
            _ if self.is_held && self.reason.contains("JobHeldUser") => return State::Held(Actor::User),
            _ if self.is_held => return State::Held(Actor::System),
            _ => return State::Queued,
        })
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity::new(self.uid, self.session, self.submitted)
    }

    pub fn into_status(self) -> Status {
        let (state, identity) = (self.state(), Some(Arc::new(self.identity())));
        // A job that ends within a preemption's `GraceTime` has the state of one that ended by itself.
        let was_preempted = matches!(&*self.state, "COMPLETED" | "FAILED")
            && self.preempted.is_some()
            && self.preempted >= self.started;
        let some = |text: String| (!text.is_empty()).then_some(text);
        // Until they have happened, the times are forecasts. A job that never ran has a start all the same.
        let has_started = !self.nodes.is_empty() && !matches!(state, State::Queued | State::Held(_));
        Status {
            state,
            // These two keep the reason for which they last waited.
            reason: was_preempted.then(|| PREEMPTED.into()).or(some(self.reason)
                .filter(|reason| reason != "None" && !matches!(&*self.state, "COMPLETED" | "CANCELLED"))),
            native_state: some(self.state),
            name: some(self.name),
            owner: some(self.owner),
            queue: some(self.partition),
            submit_host: some(self.submit_host),
            hosts: hostlist::expand(&self.nodes).filter(|_| has_started).unwrap_or_default(),
            cpus: (self.cpus > 0).then_some(self.cpus),
            submitted: self.submitted,
            started: self.started.filter(|_| has_started),
            ended: self.ended.filter(|_| matches!(state, State::Ended(_))),
            restarts: self.restarts,
            usage: Default::default(),
            identity,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(state: &str, code: &str, nodes: &str) -> State {
        Record {
            state: state.into(),
            wait_status: wait_status(code),
            nodes: nodes.into(),
            ..Record::default()
        }
        .state()
    }

    #[test]
    fn results() {
        for (state, codes, nodes, meaning) in [
            ("COMPLETED", ["0", "0:0", ""], "n1", "exit status 0"),
            ("FAILED", ["35584", "139:0", "139:0"], "n1", "exit status 139"),
            ("FAILED", ["11", "139", "0:11"], "n1", "killed by SIGSEGV"),
            ("FAILED", ["4021", "0:53", "53"], "n1", "could not start"),
            ("FAILED", ["0", "4020", "-2"], "n1", "could not start"),
            ("FAILED", ["1", "256", "1:0"], "", "could not start"),
            ("CANCELLED", ["0", "0:0", "-2"], "", "cancelled"),
            ("CANCELLED", ["0", "15", "3:0"], "n1", "cancelled (SIGTERM)"),
            ("TIMEOUT", ["9", "0:9", "0:9"], "n1", "timed out (SIGKILL)"),
            ("OUT_OF_MEMORY", ["253", "0:125", "0"], "n1", "out of memory (SIGKILL)"),
            ("NODE_FAIL", ["1", "1:0", "0"], "n1", "node failed (SIGKILL)"),
        ] {
            for code in codes {
                let State::Ended(outcome) = read(state, code, nodes) else { panic!("{state} has not ended") };
                assert_eq!(outcome.to_string(), meaning, "{state} {code}");
            }
        }
    }

    #[test]
    fn other_words_are_unfinished() {
        assert_eq!(read("COMPLETING", "0", "n1"), State::Completing);
        assert_eq!(read("NEW_IN_2030", "0", "n1"), State::Running);
        assert_eq!(read("NEW_IN_2030", "0", ""), State::Queued);
        assert_eq!(read("REQUEUED", "0", "n1"), State::Queued);
    }
}
