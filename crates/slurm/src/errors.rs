//! What Slurm's error messages mean. Both transports go by the text, which is steadier across releases
//! than the numbers behind it.

use drmaa_core::error::{Error, ErrorKind};
use drmaa_core::sys::process::Output;

/// What `sbatch` puts before the text of Slurm's error code.
pub(crate) const VERDICT: &str = "Batch job submission failed: ";

/// How Slurm's commands end the line about a `--clusters` that names no cluster.
pub(crate) const UNKNOWN_CLUSTER: &str = "known by database";

/// The request never reached the controller, or was turned away unread.
const NOT_DELIVERED: &[&str] = &[
    "connect failure",
    "connection refused",
    "communication connection failure",
    "in standby mode",
    "persistent connection",
    "problem talking to",
    "unable to connect",
];

/// The request may have arrived, but no answer that could be read did. These cover every error of
/// Slurm's transport, protocol and authentication layers.
const UNANSWERED: &[&str] = &[
    "timed out",
    "authenticat",
    "credential",
    "header lengths",
    "message length",
    "zero length message",
    "entire message",
    "incompatible versions",
    "protocol version",
    "unpack",
    "transport endpoint",
    "connection abort",
    "unreachable",
    "no route to host",
    "zero bytes were",
    "send failure",
    "receive failure",
    "shutdown failure",
    "unexpected message received",
    "connection reset",
    "broken pipe",
    "missing socket",
    "connection forced closed",
];

const KINDS: &[(ErrorKind, &[&str])] = &[
    (ErrorKind::Communication, UNANSWERED),
    (ErrorKind::Communication, NOT_DELIVERED),
    (
        ErrorKind::TryLater,
        &[
            "and retrying",
            "disabled, retrying",
            "temporarily",
            "try again",
            "maxjobcount",
            "maxsubmitjob",
            "grpsubmitjob",
            "requested nodes are busy",
            "rate limit",
        ],
    ),
    (ErrorKind::Permission, &["access/permission denied", "invalid user id", "access denied"]),
    (ErrorKind::InvalidJob, &["invalid job id"]),
    (ErrorKind::InvalidValue, &[UNKNOWN_CLUSTER]),
    (
        ErrorKind::InvalidState,
        &[
            "already completing or completed",
            "already finished",
            "no longer pending",
            "is pending execution",
            "is not running",
            "is not suspended",
            "is current suspended",
            "not in held state",
        ],
    ),
];

fn mentions(message: &str, phrases: &[&str]) -> bool {
    let message = message.to_lowercase();
    phrases.iter().any(|phrase| message.contains(phrase))
}

/// The kind of error that a message tells of, if it is one that we know.
pub fn kind_of(message: &str) -> Option<ErrorKind> {
    KINDS.iter().find(|(_, phrases)| mentions(message, phrases)).map(|(kind, _)| *kind)
}

/// Whether the controller may have acted on the request all the same.
pub fn leaves_doubt(message: &str) -> bool {
    mentions(message, UNANSWERED)
}

/// Whether a command that exited with 0 says that it could not get all that it was asked for. Slurm also logs
/// harmless errors, as about an outdated setting.
pub(crate) fn was_cut_short(stderr: &str) -> bool {
    stderr.lines().any(|line| line.contains("error: ") && kind_of(line) == Some(ErrorKind::Communication))
}

/// Slurm's message on one line.
pub fn tidy(stderr: &str) -> String {
    let lines = stderr.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("Try \""));
    lines.take(20).collect::<Vec<_>>().join("; ")
}

/// The error for a command that failed. One that gives no reason that we know counts as
/// [`ErrorKind::Communication`]: whatever is wrong, it says nothing about any job.
pub fn of_command(program: &str, output: &Output) -> Error {
    let mut words = tidy(&output.stderr);
    if words.is_empty() {
        words = tidy(&String::from_utf8_lossy(&output.stdout[..output.stdout.len().min(500)]));
    }
    let message = match output.status {
        _ if output.timed_out => format!("{program} gave no answer in time"),
        Some(status) => format!("{program} failed with status {status}: {words}"),
        None => format!("{program} was killed: {words}"),
    };
    kind_of(&words).unwrap_or(ErrorKind::Communication).because(message)
}

pub fn not_started(program: &str, error: &std::io::Error) -> Error {
    let kind = match error.raw_os_error() {
        Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => ErrorKind::TryLater,
        Some(libc::E2BIG) => ErrorKind::InvalidValue,
        _ => ErrorKind::Communication,
    };
    kind.because(format!("can't start {program}: {error}"))
}

/// Slurm's refusal for some jobs, named as in `12`, `12_3` or `12_[3-5]`.
pub type Complaint = (String, String);

/// Finds the complaints in what `scancel -v` or `scontrol` printed.
pub fn complaints(stderr: &str) -> Vec<Complaint> {
    let complaint = |line: &str| {
        let line = line.rsplit("Kill job error on job id ").next()?;
        let (jobs, why) =
            line.rsplit_once(" for job ").map(|(why, jobs)| (jobs, why)).or(line.split_once(": "))?;
        jobs.starts_with(|c: char| c.is_ascii_digit()).then(|| (jobs.trim().into(), why.trim().into()))
    };
    stderr.lines().filter_map(complaint).collect()
}
