//! What `srun`, Slurm's step daemon and a failing worker write between the worker's messages.

use std::collections::VecDeque;

use crate::backend::slurm::errors;
use crate::job::Cause;

const MAX_LINES: usize = 12;
const MAX_CHARACTERS: usize = 300;

/// Words in capitals that tell why a pilot ended, the most telling first. The text completes "the pilot ...".
const ENDINGS: [(&[&str], Cause, &str); 5] = [
    (&["TIME LIMIT"], Cause::TimedOut, "reached its time limit"),
    (&["PREEMPTION"], Cause::Preempted, "was preempted"),
    (&["NODE FAILURE"], Cause::NodeFailure, "lost its node"),
    (&["OOM-KILL", "OOM_KILL", "OUT OF MEMORY"], Cause::OutOfMemory, "ran out of memory"),
    (&["CANCELLED", "FORCE TERMINATED"], Cause::Cancelled, "was cancelled"),
];

#[derive(Debug, PartialEq, Eq)]
pub enum Remark<'a> {
    /// The request waits in Slurm's queue, with this id.
    Queued(&'a str),
    Allocated,
    /// Slurm is about to signal the worker and its jobs.
    Notice,
    Other,
}

impl<'a> Remark<'a> {
    pub fn read(line: &'a str) -> Self {
        match line.strip_prefix("srun: job ").and_then(|rest| rest.split_once(' ')) {
            Some((id, "queued and waiting for resources")) => Self::Queued(id),
            Some((_, "has been allocated resources")) => Self::Allocated,
            // The rest of its wording differs by release and by cause. No signal follows a memory error.
            _ if line.contains("*** STEP ") && !line.contains("UNCORRECTABLE MEMORY ERROR") => Self::Notice,
            _ => Self::Other,
        }
    }
}

/// The last lines that may explain a worker's end.
#[derive(Default)]
pub struct Complaints(VecDeque<String>);

impl Complaints {
    pub fn add(&mut self, line: &str) {
        if self.0.len() == MAX_LINES {
            self.0.pop_front();
        }
        self.0.push_back(line.chars().take(MAX_CHARACTERS).collect());
    }

    /// On one line.
    pub fn text(&self) -> String {
        errors::tidy(&Vec::from(self.0.clone()).join("\n"))
    }

    /// Why Slurm ended the pilot, if they say.
    pub fn ending(&self) -> Option<(Cause, &'static str)> {
        let text = self.text().to_uppercase();
        let (_, cause, why) =
            ENDINGS.iter().find(|(words, ..)| words.iter().any(|word| text.contains(word)))?;
        Some((*cause, why))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notice_is_one_and_gives_its_cause() {
        for (rest, cause) in [
            ("CANCELLED AT 2030-01-01T00:00:00", Some(Cause::Cancelled)),
            ("CANCELLED AT 2030-01-01T00:00:00 DUE to SIGNAL Terminated", Some(Cause::Cancelled)),
            ("CANCELLED AT 2030-01-01T00:00:00 DUE TO TIME LIMIT", Some(Cause::TimedOut)),
            (
                "CANCELLED AT 2030-01-01T00:00:00 DUE TO NODE FAILURE, SEE SLURMCTLD LOG",
                Some(Cause::NodeFailure),
            ),
            ("FAILED (non-zero exit code or other failure mode)", None),
        ] {
            let line = format!("slurmstepd: error: *** STEP 7.0 ON room1 {rest} ***");
            let mut complaints = Complaints::default();
            complaints.add(&line);
            assert_eq!(
                (Remark::read(&line), complaints.ending().map(|(cause, _)| cause)),
                (Remark::Notice, cause)
            );
        }
    }

    #[test]
    fn a_memory_error_ends_nothing() {
        let line =
            "slurmstepd: error: *** STEP 7.0 ON n1 UNCORRECTABLE MEMORY ERROR AT 2030-01-01T00:00:00 ***";
        assert_eq!(Remark::read(line), Remark::Other);
    }
}
