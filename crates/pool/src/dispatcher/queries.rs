//! The requests that only read the job table.

use std::sync::Arc;

use drmaa_core::job::{JobKey, State, Status};

use super::job::{Batch, PoolTask, WaitReason};
use super::job_table::PoolJobTable;
use crate::protocol::{Cursor, Found, Reply};
use crate::work::{NumberedSubmission, Requirements, Submission};

/// An ended job is listed for this long, as it is by default in Slurm.
const LISTED_SECONDS: i64 = 300;
const HELD: &str = "held by the user";

/// The reply to a submission that no table has yet.
pub fn accepted(numbered: &NumberedSubmission, user: &str) -> Reply {
    let Submission { terms, needs, .. } = &numbered.submission;
    let status = Status {
        state: Batch::initial_progress(terms).state,
        reason: terms.hold.then(|| HELD.into()),
        name: Some(terms.name.clone()),
        owner: Some(user.into()),
        queue: Some(terms.queue.clone()),
        cpus: Some(needs.resources.cpus),
        submitted: Some(numbered.time),
        ..Status::default()
    };
    Reply::Submitted(numbered.number, Arc::new(status))
}

pub struct Queries<'a> {
    pub table: &'a PoolJobTable,
    /// Why a job that is ready to run has not started.
    pub explain: &'a dyn Fn(&Requirements) -> String,
}

impl Queries<'_> {
    pub fn look(&self, mut jobs: Vec<JobKey>, since: Option<Cursor>) -> Reply {
        if let Some(since) = since {
            let Some(changed) = self.table.changed_since(since) else { return Reply::OutOfDate };
            jobs.extend(changed);
            jobs.sort();
            jobs.dedup();
        }
        self.report(jobs.into_iter())
    }

    pub fn list(&self, now: i64) -> Reply {
        let is_recent = |ended| self.table.clock.age(ended, now) <= LISTED_SECONDS;
        let all = self.table.batches.iter().flat_map(|(number, batch)| batch.keys(*number));
        self.report(all.filter(|(_, task)| task.progress.ended.is_none_or(is_recent)).map(|(key, _)| key))
    }

    /// An array of another pool's is reported by its number.
    pub fn tasks(&self, arrays: &[u64]) -> Reply {
        self.report(arrays.iter().flat_map(|&number| match self.table.batches.get(&number) {
            Some(batch) => batch.keys(number).map(|(key, _)| key).filter(|key| key.task.is_some()).collect(),
            None => vec![JobKey { number, task: None }],
        }))
    }

    pub fn find(&self, token: u64) -> Reply {
        let keys = |number| self.table.batches[&number].keys(number).map(|(key, _)| key);
        self.report(self.table.number_of(token).into_iter().flat_map(keys))
    }

    pub fn submitted(&self, number: u64) -> Reply {
        let batch = &self.table.batches[&number];
        let new =
            PoolTask { progress: Batch::initial_progress(&batch.terms).into(), wait: WaitReason::NotWaiting };
        Reply::Submitted(number, self.status(batch, &new))
    }

    fn report(&self, jobs: impl Iterator<Item = JobKey>) -> Reply {
        let find = |key: JobKey| match self.table.get(key) {
            Some((batch, task)) => Found::Here(self.status(batch, task)),
            None if self.table.batches.contains_key(&key.number) => Found::Nowhere,
            None => self.table.dir.other_owner(key.number).map_or(Found::Nowhere, Found::Elsewhere),
        };
        Reply::Jobs(jobs.map(|key| (key, find(key))).collect(), self.table.cursor)
    }

    pub fn status(&self, batch: &Batch, task: &PoolTask) -> Arc<Status> {
        let progress = &task.progress;
        let reason = match task.wait {
            WaitReason::NotWaiting if matches!(progress.state, State::Held(_)) => Some(HELD.into()),
            WaitReason::NotWaiting => progress.reason.clone(),
            WaitReason::StartTime => Some("waiting for its start time".into()),
            WaitReason::Dependency => Some("waiting for its dependency".into()),
            WaitReason::ImpossibleDependency => Some("its dependency can never be met".into()),
            WaitReason::ArrayLimit => Some("waiting for other tasks of its array to end".into()),
            WaitReason::Worker => {
                self.table.journal.trouble.clone().or_else(|| Some((self.explain)(&batch.needs)))
            }
        };
        Arc::new(Status {
            state: progress.state,
            native_state: None,
            reason,
            name: Some(batch.terms.name.clone()),
            owner: Some(self.table.user.clone()),
            queue: Some(batch.terms.queue.clone()),
            submit_host: self.table.submit_host.clone(),
            hosts: progress.host.iter().cloned().collect(),
            cpus: Some(batch.needs.resources.cpus),
            submitted: Some(batch.submitted),
            started: progress.started,
            ended: progress.ended,
            restarts: progress.restarts,
            usage: progress.usage,
            identity: None,
        })
    }
}
