//! An array that is followed by its number alone: as lively as its liveliest task, and in the end as
//! bad as its worst.

use std::sync::Arc;

use crate::job::{Cause, JobId, Outcome, State, Status};

/// What has to be remembered between polls, because Slurm purges tasks one by one and drops those
/// that are cancelled while they wait.
#[derive(Default)]
pub struct WholeArray {
    failure: Option<Arc<Status>>,
    unfinished: Vec<JobId>,
}

impl WholeArray {
    /// Takes in the tasks that are listed now, in order of id.
    pub fn update(&mut self, tasks: &[(JobId, Arc<Status>)]) -> Option<Arc<Status>> {
        let statuses = || tasks.iter().map(|(_, status)| status);
        let last = statuses().next_back()?;
        let failed = statuses().find(|status| status.outcome().is_some_and(|outcome| !outcome.is_success()));
        let vanished =
            self.unfinished.iter().find(|id| tasks.binary_search_by(|(other, _)| other.cmp(id)).is_err());
        let lost = vanished.map(|id| {
            let (state, reason) =
                (State::Ended(Outcome::aborted(Cause::Lost)), Some(format!("task {id} was lost")));
            Arc::new(Status { state, reason, native_state: None, ..Status::clone(last) })
        });
        self.failure = self.failure.take().or(failed.cloned()).or(lost);
        self.unfinished =
            tasks.iter().filter(|(_, status)| !status.has_ended()).map(|(id, _)| id.clone()).collect();
        let unfinished = statuses().filter(|status| !status.has_ended());
        let liveliest =
            unfinished.max_by_key(|status| (status.state == State::Running, status.state == State::Queued));
        Some(liveliest.or(self.failure.as_ref()).unwrap_or(last).clone())
    }
}
