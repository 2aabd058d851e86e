//! An array that is followed by its number alone. It has the state of its most active task, and it fails if any
//! task fails.

use std::collections::BTreeSet;
use std::sync::Arc;

use drmaa_core::job::{Cause, JobId, Outcome, State, Status};

/// What has to be remembered between polls, because Slurm purges tasks one by one and drops those
/// that are cancelled while they wait.
#[derive(Clone, Default)]
pub struct WholeArray {
    failure: Option<Arc<Status>>,
    /// The tasks that have been seen, but not seen to end.
    unfinished: BTreeSet<Option<u32>>,
    ended: BTreeSet<Option<u32>>,
}

type Tasks = [(JobId, Arc<Status>)];

impl WholeArray {
    /// Takes in the tasks that are listed now. A success is not the array's until [`Self::conclude`] agrees.
    pub fn update(&mut self, tasks: &Tasks) -> Option<Arc<Status>> {
        self.unfinished.extend(tasks.iter().filter(|(_, status)| !status.has_ended()).map(|(id, _)| id.task));
        self.note_ends(tasks);
        let statuses = || tasks.iter().map(|(_, status)| status);
        let unfinished = statuses().filter(|status| !status.has_ended());
        let most_active =
            unfinished.max_by_key(|status| (status.state == State::Running, status.state == State::Queued));
        most_active.or(self.failure.as_ref()).or(statuses().next_back()).cloned()
    }

    fn note_ends(&mut self, tasks: &Tasks) {
        for (id, status) in tasks.iter().filter(|(_, status)| status.has_ended()) {
            self.unfinished.remove(&id.task);
            self.ended.insert(id.task);
            if !status.is_success() {
                self.failure.get_or_insert(status.clone());
            }
        }
    }

    /// The outcome, once no task is left to run. `recorded` is what accounting has, and `listed` the last
    /// status from the controller. It is `None` if nothing is known of any task's end.
    pub fn conclude(mut self, recorded: &Tasks, listed: Option<&Arc<Status>>) -> Option<Arc<Status>> {
        // Where the controller has shown a task's end, accounting's record of it is not used.
        let news: Vec<_> =
            recorded.iter().filter(|(id, _)| !self.ended.contains(&id.task)).cloned().collect();
        self.unfinished.extend(news.iter().map(|(id, _)| id.task));
        self.note_ends(&news);
        let last = listed.or(recorded.iter().map(|(_, status)| status).rfind(|status| status.has_ended()));
        let lost = |task: &Option<u32>| {
            let (state, task) = (State::Ended(Outcome::aborted(Cause::Lost)), task.unwrap_or_default());
            let reason = Some(format!("task {task} was lost"));
            Some(Arc::new(Status { state, reason, native_state: None, ..Status::clone(last?) }))
        };
        self.failure.or_else(|| self.unfinished.first().map_or(last.cloned(), lost))
    }
}
