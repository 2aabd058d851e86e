//! The end of a job that the scheduler no longer knows.

use std::sync::Arc;

use crate::config::MissingJobs;
use crate::job::{Action, Cause, JobId, Outcome, State, Status};
use crate::logging;

const ASSUMED: &str = "lost after it started; missing_jobs says to assume success";

/// Whether the job's outcome comes from the `missing_jobs` policy, and not from the scheduler.
pub fn was_given_up(status: &Status) -> bool {
    status.outcome().is_some_and(|outcome| outcome.cause == Cause::Lost)
        || status.reason.as_deref() == Some(ASSUMED)
}

/// Its final status. `action` is the last that this session took on it.
pub fn conclude(last: &Status, action: Option<Action>, policy: MissingJobs) -> Status {
    let (ran, cancelled) = (last.has_left_queue(), action == Some(Action::Terminate));
    let lost = "lost: the scheduler has no record of the job, so its outcome is unknown";
    let (outcome, reason) = match policy {
        // A scheduler need not keep a record of a waiting task that is cancelled.
        _ if cancelled && !ran => (Outcome::aborted(Cause::Cancelled), "cancelled before it started"),
        MissingJobs::Ignore if cancelled => (Outcome::signalled(libc::SIGTERM, Cause::Cancelled), lost),
        MissingJobs::Ignore if ran => (Outcome::exited(0), ASSUMED),
        _ => (Outcome::aborted(Cause::Lost), lost),
    };
    Status { state: State::Ended(outcome), native_state: None, reason: Some(reason.into()), ..last.clone() }
}

/// Whether the job is lost, and the policy says that this must not pass for an ordinary failure.
pub fn must_reveal(last: &Status, new: &Status, policy: MissingJobs) -> bool {
    new.outcome().is_some_and(|outcome| outcome.cause == Cause::Lost)
        && (policy == MissingJobs::Reveal || policy == MissingJobs::IgnoreQueued && last.has_left_queue())
}

/// The status of a job that was given up, where some process is known to have terminated it.
pub fn cancelled(given_up: &Status) -> Arc<Status> {
    let reason = Some("cancelled; the scheduler has no record of its end".into());
    Arc::new(Status { state: State::Ended(Outcome::aborted(Cause::Cancelled)), reason, ..given_up.clone() })
}

pub fn log_lost(jobs: &[JobId]) {
    if !jobs.is_empty() {
        logging::notice(format_args!("lost {}, whose outcome is unknown", JobId::name_some(jobs)));
    }
}
