//! Telling a refused submission from one whose fate is unknown. Only Slurm's own error code counts: the text
//! around it is the site's or the user's, and may say anything.

use drmaa_core::error::{Error, ErrorKind};
use drmaa_core::job::JobId;
use drmaa_core::sys::process::Output;

use super::commands::{Commands, cluster_argument};
use super::interface::SubmitResult;
use crate::errors::{self, VERDICT};

const OVER_A_LIMIT: &str = "Job violates accounting/QOS policy";
/// `sbatch` prints one of these, and then would go on trying for two minutes.
const RETRIES: [&str; 3] = [
    "Slurm job queue full, sleeping and retrying",
    "Job creation temporarily disabled, retrying",
    "Slurm temporarily unable to accept job, sleeping and retrying",
];
/// How `sbatch`'s own lines begin when it can't reach its configuration, slurmdbd or the clusters that it was given.
const OUTAGES: [&str; 5] = [
    "fatal: ",
    "Sending PersistInit msg",
    "Problem talking to",
    "There is a problem talking to",
    "Can't run on any of the specified clusters",
];
/// The reasons that the controller gives for the limits on queued jobs, each with its name in `scontrol show assoc_mgr`
/// and the records that have it.
const SUBMIT_LIMITS: [(&str, &str, &str); 5] = [
    ("AssocMaxSubmitJobLimit", "MaxSubmitJobs=", "assoc"),
    ("AssocGrpSubmitJobsLimit", "GrpSubmitJobs=", "assoc"),
    ("QOSMaxSubmitJobPerUserLimit", "MaxSubmitJobsPU=", "qos"),
    ("MaxSubmitJobsPerAccount", "MaxSubmitJobsPA=", "qos"),
    ("QOSGrpSubmitJobsLimit", "GrpSubmitJobs=", "qos"),
];

/// The lines of Slurm's log, without the program's name and the level.
fn lines(stderr: &str) -> impl Iterator<Item = &str> {
    stderr.lines().map(|line| {
        line.split_once("error: ").map_or(line.trim_start_matches("sbatch: "), |(_, text)| text).trim()
    })
}

pub fn is_retrying(stderr: &str) -> bool {
    lines(stderr).any(|line| RETRIES.contains(&line.trim_end_matches('.')))
}

/// slurmdbd has no address for a controller that was shut down. `sbatch` uses the same line for a wrong name, but adds another.
fn is_cluster_down(stderr: &str) -> bool {
    stderr.contains("' can't be reached now, or it is an invalid entry")
        && !stderr.contains(errors::UNKNOWN_CLUSTER)
}

/// `verdict` is the text of Slurm's error code, and `stderr` all that came with it.
pub fn judge(verdict: &str, stderr: &str, message: String) -> SubmitResult {
    let is_at_limit = || lines(stderr).any(|line| SUBMIT_LIMITS.iter().any(|(reason, ..)| line == *reason));
    let kind = match errors::kind_of(verdict) {
        _ if verdict.starts_with("Rejecting authentication") => ErrorKind::Denied,
        _ if verdict == "No error" || errors::leaves_doubt(verdict) => {
            return SubmitResult::Unanswered(ErrorKind::Communication.because(message));
        }
        Some(kind @ (ErrorKind::Communication | ErrorKind::TryLater)) => kind,
        _ if verdict.starts_with(OVER_A_LIMIT) && is_at_limit() => {
            return SubmitResult::Refused(Error {
                is_at_submit_limit: true,
                ..ErrorKind::TryLater.because(message)
            });
        }
        _ => ErrorKind::Denied,
    };
    SubmitResult::Refused(kind.because(message))
}

/// `was_slow` tells whether it ran for over a second, which is how long it sleeps before another try.
pub fn of_sbatch(output: &Output, was_slow: bool) -> SubmitResult {
    let (stderr, words) = (&output.stderr, errors::tidy(&output.stderr));
    let no_answer = || ErrorKind::Communication.because(format!("sbatch ended without an answer: {words}"));
    let is_own = |line: &str| {
        line.contains("sbatch: ")
            && (line.contains("error: ") || line.contains("fatal: ") || line.contains(" option "))
    };
    if let Some(id) = submitted_id(&String::from_utf8_lossy(&output.stdout)) {
        if !words.is_empty() {
            log::info!("job {id}: {words}");
        }
        SubmitResult::Accepted(id)
    } else if let Some(verdict) = lines(stderr).filter_map(|line| line.strip_prefix(VERDICT)).last() {
        judge(verdict, stderr, words)
    } else if is_retrying(stderr) {
        (if was_slow { SubmitResult::Unanswered } else { SubmitResult::Refused })(
            ErrorKind::TryLater.because(words),
        )
    } else if output.timed_out
        || output.status.map_or(words.is_empty(), |status| status > 128 && status < 255)
    {
        SubmitResult::Unanswered(no_answer())
    } else if output.status == Some(0) || words.is_empty() {
        SubmitResult::Unclear(no_answer())
    } else if !stderr.lines().any(is_own) {
        // ssh, in a wrapper, gives this status for a failure of its own.
        SubmitResult::Unclear(if output.status == Some(255) {
            no_answer()
        } else {
            ErrorKind::Denied.because(words)
        })
    } else if lines(stderr).any(|line| OUTAGES.iter().any(|start| line.starts_with(start)))
        || is_cluster_down(stderr)
    {
        SubmitResult::Refused(ErrorKind::Communication.because(words))
    } else {
        SubmitResult::Refused(ErrorKind::InvalidValue.because(words))
    }
}

/// The id in `sbatch --parsable`'s output, around which a site's plugins may print anything.
fn submitted_id(stdout: &str) -> Option<JobId> {
    let id = |line: &str| {
        line.trim().trim_start_matches("Submitted batch job ").replacen(';', ".", 1).parse().ok()
    };
    stdout.lines().rev().find_map(id)
}

/// Slurm refuses an array that is over a limit by itself in the same words as one that has to wait for room.
/// This gives the limit, if it is the former.
pub fn limit_below(
    commands: &Commands,
    cluster: Option<&str>,
    error: &Error,
    tasks: usize,
    user: &str,
) -> Option<String> {
    let (_, name, records) = SUBMIT_LIMITS.iter().find(|(reason, ..)| error.message.contains(reason))?;
    let mut words = vec!["show".into(), "assoc_mgr".into(), format!("flags={records}")];
    // A group's limit may be on any of the accounts above the user.
    words.extend((!name.starts_with("Grp")).then(|| format!("users={user}")));
    let report = commands
        .run("scontrol", cluster_argument(cluster).into_iter().chain(words.into_iter().map(Into::into)))
        .ok()?;
    largest_limit_met(&report, name, tasks)
        .filter(|limit| *limit < tasks)
        .map(|limit| format!("{name}{limit}"))
}

/// Each limit is written with what is in use, as in `MaxSubmitJobs=5(2)`. The report doesn't tell which of them
/// applied, so this is the largest that has no room for the tasks.
fn largest_limit_met(report: &str, name: &str, tasks: usize) -> Option<usize> {
    let limit_met = |word: &str| {
        let (limit, used) = word.strip_prefix(name)?.strip_suffix(')')?.split_once('(')?;
        limit.parse().ok().filter(|limit| used.parse::<usize>().is_ok_and(|used| used + tasks > *limit))
    };
    report.split_whitespace().filter_map(limit_met).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(status: Option<i32>, stderr: &str) -> String {
        match of_sbatch(&Output { status, stderr: stderr.into(), ..Output::default() }, false) {
            SubmitResult::Accepted(id) => id.to_string(),
            SubmitResult::NotSent(error) | SubmitResult::Refused(error) => format!("{:?}", error.kind),
            SubmitResult::Unanswered(_) => "unanswered".into(),
            SubmitResult::Unclear(error) => format!("unclear {:?}", error.kind),
        }
    }

    #[test]
    fn only_slurms_verdict_counts() {
        let refused = |text, verdict| {
            read(Some(1), &format!("sbatch: error: {text}\nsbatch: error: {VERDICT}{verdict}\n"))
        };
        for text in [
            "your credential timed out, try again",
            "unpack",
            "Connection refused",
            "is retrying",
            "AssocMaxSubmitJobLimit",
        ] {
            for verdict in [
                "Unspecified error",
                "Invalid partition name specified",
                "Access/permission denied",
                "Unknown error 8000",
            ] {
                assert_eq!(refused(text, verdict), "Denied", "{text}: {verdict}");
            }
            assert_eq!(refused(text, "Socket timed out on send/recv operation"), "unanswered");
            assert_eq!(
                refused(text, "Unable to contact slurm controller (connect failure)"),
                "Communication"
            );
        }
        assert_eq!(refused("AssocMaxSubmitJobLimit", OVER_A_LIMIT), "TryLater");
        assert_eq!(refused("QOSMaxWallDurationPerJobLimit", OVER_A_LIMIT), "Denied");
        assert_eq!(refused(&format!("{VERDICT}Socket timed out"), "Unspecified error"), "Denied");
    }

    #[test]
    fn failures_without_a_verdict() {
        for (status, stderr, meaning) in [
            (Some(255), "sbatch: unrecognized option '--timed out'", "InvalidValue"),
            (Some(255), "sbatch: error: Invalid --mem specification: configuration", "InvalidValue"),
            (Some(1), "sbatch: fatal: Unable to process configuration file", "Communication"),
            (
                None,
                "sbatch: error: Slurm temporarily unable to accept job, sleeping and retrying.",
                "TryLater",
            ),
            (Some(137), "sbatch: error: a warning", "unanswered"),
            (None, "", "unanswered"),
            (Some(1), "Your project has expired", "unclear Denied"),
            (Some(255), "ssh: connect to host login1: Connection timed out", "unclear Communication"),
            (Some(0), "", "unclear Communication"),
        ] {
            assert_eq!(read(status, stderr), meaning, "{stderr}");
        }
    }

    #[test]
    fn ids_in_sbatch_output() {
        let id = |text| submitted_id(text).map(|id| id.to_string());
        assert_eq!(id("quota: 5 left\n12;west\nthanks\n").unwrap(), "12.west");
        assert_eq!(id("Submitted batch job 12\n").unwrap(), "12");
        assert_eq!(id("nothing\n"), None);
    }

    #[test]
    fn limits_with_room_did_not_refuse_the_array() {
        let report =
            "MaxSubmitJobs= MaxSubmitJobs=5(0) MaxSubmitJobs=100(3) GrpSubmitJobs=N(3) MaxSubmitJobs=20(15)";
        assert_eq!(
            [5, 6, 98].map(|tasks| largest_limit_met(report, "MaxSubmitJobs=", tasks)),
            [None, Some(20), Some(100)]
        );
    }
}
