use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Identity;
use crate::sys::signal;

/// Who held or suspended a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Actor {
    User,
    System,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    #[default]
    Queued,
    Held(Actor),
    Running,
    Suspended(Actor),
    /// The scheduler is cleaning up after it. It may yet be queued again, so there is no outcome.
    Completing,
    Ended(Outcome),
}

/// How a job ended. Once a session has one, it never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub ending: Ending,
    pub cause: Cause,
}

/// What became of the job's process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(u8),
    Signalled {
        signal: i32,
        core_dumped: bool,
    },
    /// The command never ran, or nothing is known of its end.
    Aborted,
}

/// Why it ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// The process ended without the scheduler's doing.
    Finished,
    Cancelled,
    /// Its time limit or deadline passed.
    TimedOut,
    OutOfMemory,
    NodeFailure,
    Preempted,
    /// Its working directory or one of its streams could not be opened.
    LaunchFailure,
    /// The scheduler no longer knows it.
    Lost,
}

impl Cause {
    pub const ALL: [Self; 8] = [
        Self::Finished,
        Self::Cancelled,
        Self::TimedOut,
        Self::OutOfMemory,
        Self::NodeFailure,
        Self::Preempted,
        Self::LaunchFailure,
        Self::Lost,
    ];

    /// Its name in JSON, in DRMAA 2's attributes and in stored sessions.
    pub fn word(self) -> &'static str {
        [
            "finished",
            "cancelled",
            "timed_out",
            "out_of_memory",
            "node_failure",
            "preempted",
            "launch_failure",
            "lost",
        ][self as usize]
    }
}

impl Outcome {
    pub const fn exited(status: u8) -> Self {
        Self { ending: Ending::Exited(status), cause: Cause::Finished }
    }

    pub const fn signalled(signal: i32, cause: Cause) -> Self {
        Self { ending: Ending::Signalled { signal, core_dumped: false }, cause }
    }

    pub const fn aborted(cause: Cause) -> Self {
        Self { ending: Ending::Aborted, cause }
    }

    /// The end of a process that ran, from its `waitpid` status. One that the scheduler ended counts as
    /// signalled even if it caught the signal and exited, so that it can't pass for a success.
    pub fn from_wait_status(status: i32, cause: Cause) -> Self {
        match (status & 0x7f, cause) {
            (0, Cause::Finished) => Self::exited((status >> 8) as u8),
            (0, _) => Self::signalled(libc::SIGTERM, cause),
            (signal, _) => {
                Self { ending: Ending::Signalled { signal, core_dumped: status & 0x80 != 0 }, cause }
            }
        }
    }

    pub fn is_success(self) -> bool {
        self == Self::exited(0)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let cause = match self.cause {
            Cause::Finished => None,
            Cause::Cancelled => Some("cancelled"),
            Cause::TimedOut => Some("timed out"),
            Cause::OutOfMemory => Some("out of memory"),
            Cause::NodeFailure => Some("node failed"),
            Cause::Preempted => Some("preempted"),
            Cause::LaunchFailure => Some("could not start"),
            Cause::Lost => Some("lost"),
        };
        match (self.ending, cause) {
            (Ending::Exited(status), _) => write!(out, "exit status {status}"),
            (Ending::Signalled { signal, .. }, None) => write!(out, "killed by {}", signal::name(signal)),
            (Ending::Signalled { signal, .. }, Some(cause)) => {
                write!(out, "{cause} ({})", signal::name(signal))
            }
            (Ending::Aborted, cause) => out.write_str(cause.unwrap_or("aborted")),
        }
    }
}

/// What a job used. A figure that isn't known is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_seconds: Option<f64>,
    /// Peak resident memory, in bytes.
    pub memory: Option<u64>,
    /// Peak virtual memory, in bytes.
    pub virtual_memory: Option<u64>,
}

/// All that is known of a job at one moment. Times are seconds since the epoch, and never forecasts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub state: State,
    /// The scheduler's own word for the state, such as `TIMEOUT`.
    pub native_state: Option<String>,
    /// Why it waits or why it failed, for a person.
    pub reason: Option<String>,
    pub name: Option<String>,
    pub owner: Option<String>,
    pub queue: Option<String>,
    pub submit_host: Option<String>,
    /// Where it runs or ran.
    pub hosts: Vec<String>,
    pub cpus: Option<u32>,
    pub submitted: Option<i64>,
    /// The start of its latest run.
    pub started: Option<i64>,
    pub ended: Option<i64>,
    /// How often it went back to the queue after starting.
    pub restarts: u32,
    pub usage: Usage,
    /// Given by a scheduler that uses its numbers again. The pool's journal and messages leave it out.
    #[serde(skip)]
    pub identity: Option<Arc<Identity>>,
}

impl Status {
    pub fn outcome(&self) -> Option<Outcome> {
        if let State::Ended(outcome) = self.state { Some(outcome) } else { None }
    }

    pub fn has_ended(&self) -> bool {
        self.outcome().is_some()
    }

    pub fn is_success(&self) -> bool {
        self.outcome().is_some_and(Outcome::is_success)
    }

    pub fn has_failed(&self) -> bool {
        self.has_ended() && !self.is_success()
    }

    /// Whether it is past its first wait in the queue. An ended job is, even if it never ran.
    pub fn has_left_queue(&self) -> bool {
        self.restarts > 0 || !matches!(self.state, State::Queued | State::Held(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Suspend,
    Resume,
    Hold,
    Release,
    Terminate,
}

impl Action {
    pub fn applies_to(self, state: State) -> bool {
        match self {
            Self::Suspend => state == State::Running,
            Self::Resume => matches!(state, State::Suspended(_)),
            Self::Hold => matches!(state, State::Queued | State::Held(_)),
            Self::Release => matches!(state, State::Held(_)),
            Self::Terminate => !matches!(state, State::Ended(_)),
        }
    }

    /// The state that the action leads to, where that is known without asking.
    pub fn leads_to(self) -> Option<State> {
        match self {
            Self::Suspend => Some(State::Suspended(Actor::User)),
            Self::Resume => Some(State::Running),
            Self::Hold => Some(State::Held(Actor::User)),
            Self::Release => Some(State::Queued),
            Self::Terminate => None,
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Queued => "queued",
            Self::Held(_) => "held",
            Self::Running => "running",
            Self::Suspended(_) => "suspended",
            Self::Completing => "completing",
            Self::Ended(outcome) if outcome.is_success() => "done",
            Self::Ended(_) => "failed",
        })
    }
}
