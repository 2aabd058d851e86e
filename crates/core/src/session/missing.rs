//! The end of a job that the scheduler no longer knows.

use crate::config::MissingJobs;
use crate::job::{Action, Cause, Outcome, State, Status};

const ASSUMED: &str = "lost after it started; missing_jobs says to assume success";

/// Whether the job's outcome is the policy's guess rather than the scheduler's word.
pub fn was_given_up(status: &Status) -> bool {
    status.outcome().is_some_and(|outcome| outcome.cause == Cause::Lost)
        || status.reason.as_deref() == Some(ASSUMED)
}

/// Its final status, and whether the next wait for it owes an error.
pub fn conclude(last: &Status, action: Option<Action>, policy: MissingJobs) -> (Status, bool) {
    let ran = last.has_left_queue();
    let cancelled = action == Some(Action::Terminate);
    let lost = "lost: the scheduler has no record of the job, so its outcome is unknown";
    let (outcome, reason, owes_error) = match policy {
        // Slurm keeps no record of an array's waiting task once it is cancelled.
        _ if cancelled && !ran => (Outcome::aborted(Cause::Cancelled), "cancelled before it started", false),
        MissingJobs::Ignore if cancelled => {
            (Outcome::signalled(libc::SIGTERM, Cause::Cancelled), lost, false)
        }
        MissingJobs::Ignore if ran => (Outcome::exited(0), ASSUMED, false),
        MissingJobs::Reveal => (Outcome::aborted(Cause::Lost), lost, true),
        MissingJobs::IgnoreQueued => (Outcome::aborted(Cause::Lost), lost, ran),
        MissingJobs::Fail | MissingJobs::Ignore => (Outcome::aborted(Cause::Lost), lost, false),
    };
    let status = Status {
        state: State::Ended(outcome),
        native_state: None,
        reason: Some(reason.into()),
        ..last.clone()
    };
    (status, owes_error)
}
