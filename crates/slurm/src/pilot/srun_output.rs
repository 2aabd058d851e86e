//! What `srun`, Slurm's step daemon and a failing worker write between the worker's messages.

use drmaa_core::job::Cause;
use drmaa_pool::provider::LauncherEvent;

/// Words in capitals that tell why a pilot ended, the most telling first. The text completes "the pilot ...".
const ENDINGS: [(&[&str], Cause, &str); 5] = [
    (&["TIME LIMIT"], Cause::TimedOut, "reached its time limit"),
    (&["PREEMPTION"], Cause::Preempted, "was preempted"),
    (&["NODE FAILURE"], Cause::NodeFailure, "lost its node"),
    (&["OOM-KILL", "OOM_KILL", "OUT OF MEMORY"], Cause::OutOfMemory, "ran out of memory"),
    (&["CANCELLED", "FORCE TERMINATED"], Cause::Cancelled, "was cancelled"),
];

pub fn read_line(line: &str) -> LauncherEvent<'_> {
    match line.strip_prefix("srun: job ").and_then(|rest| rest.split_once(' ')) {
        Some((id, "queued and waiting for resources")) => LauncherEvent::Queued(id),
        Some((_, "has been allocated resources")) => LauncherEvent::Allocated,
        // The rest of its wording differs by release and by cause. No signal follows a memory error.
        _ if line.contains("*** STEP ") && !line.contains("UNCORRECTABLE MEMORY ERROR") => {
            LauncherEvent::Ending
        }
        _ => LauncherEvent::Other,
    }
}

/// Why Slurm ended the pilot, if the output says.
pub fn end_cause(output: &str) -> Option<(Cause, &'static str)> {
    let text = output.to_uppercase();
    let (_, cause, why) = ENDINGS.iter().find(|(words, ..)| words.iter().any(|word| text.contains(word)))?;
    Some((*cause, why))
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
            assert_eq!(
                (read_line(&line), end_cause(&line).map(|(cause, _)| cause)),
                (LauncherEvent::Ending, cause)
            );
        }
    }

    #[test]
    fn a_memory_error_ends_nothing() {
        let line =
            "slurmstepd: error: *** STEP 7.0 ON n1 UNCORRECTABLE MEMORY ERROR AT 2030-01-01T00:00:00 ***";
        assert_eq!(read_line(line), LauncherEvent::Other);
    }
}
