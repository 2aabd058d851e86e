//! What a stored session knows of its jobs beyond the session's job table: the submission that made each, whether
//! its row is out of date, and the last event about it. A job's state is only ever in the table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use drmaa_core::error::{Error, ErrorKind, Result, quoted};
use drmaa_core::job::JobId;
use drmaa_core::session::TableAccess;
use drmaa_registry::Session;

use super::events;
use crate::info::{Job, JobState};

struct Indexed {
    submission: i64,
    /// The state in its last event.
    announced: JobState,
}

pub struct JobIndex {
    pub(super) name: Arc<str>,
    session: Arc<Session>,
    jobs: BTreeMap<JobId, Indexed>,
    by_submission: BTreeSet<(i64, JobId)>,
    /// Jobs whose row is out of date, or that are still in the submit log.
    pub(super) unsaved: BTreeSet<JobId>,
}

impl JobIndex {
    pub fn new(name: &str, session: Arc<Session>) -> Self {
        Self {
            name: name.into(),
            session,
            jobs: BTreeMap::new(),
            by_submission: BTreeSet::new(),
            unsaved: BTreeSet::new(),
        }
    }

    pub fn has(&self, id: &JobId) -> bool {
        self.jobs.contains_key(id)
    }

    pub fn ids(&self) -> impl Iterator<Item = &JobId> {
        self.jobs.keys()
    }

    /// Those of the jobs that are in the session, as the table has them now.
    pub fn select<'a>(&self, ids: impl IntoIterator<Item = &'a JobId>) -> Result<Vec<Job>> {
        let records = TableAccess(&self.session).records(ids.into_iter().filter(|id| self.has(id)))?;
        Ok(records.into_iter().map(|(id, record)| Job::of(id.clone(), record)).collect())
    }

    pub fn get(&self, id: &JobId) -> Result<Job> {
        self.select([id])?.pop().ok_or_else(|| self.not_here(id))
    }

    /// The id here of a job that the scheduler lists, unless those with its number are other jobs.
    pub fn id_of(&self, listed: &Job) -> Option<JobId> {
        let same_number = self.jobs.range(listed.id.clone()..=JobId { reuse: u32::MAX, ..listed.id.clone() });
        let is_it = |stored: &Job| match listed.status.identity {
            Some(_) => self.session.backend().is_same_job(&stored.status, &listed.status),
            None => stored.id == listed.id,
        };
        Some(self.select(same_number.map(|(id, _)| id)).ok()?.into_iter().rfind(is_it)?.id)
    }

    /// The number of the submission that made a job.
    pub fn submission_of(&self, id: &JobId) -> Result<i64> {
        self.jobs.get(id).map(|job| job.submission).ok_or_else(|| self.not_here(id))
    }

    /// A submission's job, or its tasks in the order of their indices.
    pub fn of_submission(&self, submission: i64) -> Result<Vec<Job>> {
        let ids = self.by_submission.range((submission, JobId::new(0))..(submission + 1, JobId::new(0)));
        let mut tasks = self.select(ids.map(|(_, id)| id))?;
        tasks.sort_by_key(|job| job.id.task);
        Ok(tasks)
    }

    /// A copy of the unsaved jobs, each with the number of its submission.
    pub(super) fn unsaved_jobs(&mut self) -> Vec<(Job, i64)> {
        self.take_changes();
        let jobs = self.select(&self.unsaved).unwrap_or_default().into_iter();
        jobs.filter_map(|job| self.submission_of(&job.id).ok().map(|submission| (job, submission))).collect()
    }

    /// These copies are on the disk. A job that has changed since it was copied stays unsaved.
    pub(super) fn mark_saved(&mut self, saved: &[(Job, i64)]) {
        self.take_changes();
        for (job, _) in saved {
            if self.get(&job.id).ok().is_none_or(|current| current == *job) {
                self.unsaved.remove(&job.id);
            }
        }
    }

    /// Enters jobs that this process has just submitted, and has stored as they are given.
    pub(super) fn enter(&mut self, stored: &[Job], submission: i64) {
        // Their changes so far are dropped here, as they are not in the index yet. The loop below reads their
        // current state instead.
        self.take_changes();
        for job in stored {
            let first = if job.state() == JobState::QueuedHeld { job.state() } else { JobState::Queued };
            events::publish(&self.name, &job.id, first);
            self.insert(job.id.clone(), submission, first);
            let current = self.get(&job.id).unwrap_or_else(|_| job.clone());
            if (current.status.state, current.status.restarts) != (job.status.state, job.status.restarts) {
                self.unsaved.insert(job.id.clone());
                TableAccess(&self.session).request_save();
            }
            self.announce(&current);
        }
    }

    /// Marks the jobs that have changed in the table as unsaved, and publishes their events.
    pub fn take_changes(&mut self) {
        for (id, status) in self.session.next_changes(Some(Duration::ZERO)).unwrap_or_default() {
            if let Ok(current) = self.get(&id) {
                self.announce(&Job {
                    undetermined: current.undetermined && status.has_ended(),
                    status,
                    ..current
                });
                self.unsaved.insert(id);
            }
        }
    }

    pub(super) fn set_terminating(&mut self, ids: &[JobId], is_terminating: bool) -> Result<()> {
        let ids: Vec<_> = ids.iter().filter(|id| self.has(id)).cloned().collect();
        self.unsaved.extend(TableAccess(&self.session).set_terminating(&ids, is_terminating)?);
        Ok(())
    }

    /// Takes in stored jobs, each with the number of its submission.
    pub(super) fn merge(&mut self, stored: Vec<(Job, i64)>) {
        self.take_changes();
        // A scheduler that keeps nothing between runs may give an id again. The later job then has it.
        let is_replaced = |(job, submission): &&(Job, i64)| {
            self.submission_of(&job.id).is_ok_and(|known| known != *submission)
        };
        self.remove(&stored.iter().filter(is_replaced).map(|(job, _)| job.id.clone()).collect::<Vec<_>>());
        let records = stored.iter().map(|(job, _)| (job.id.clone(), job.record())).collect();
        // It fails only once the session is closed, when nothing needs following.
        let merged = TableAccess(&self.session).merge(records).unwrap_or_default();
        for ((job, submission), is_saved) in stored.into_iter().zip(merged) {
            if !self.has(&job.id) {
                self.insert(job.id.clone(), submission, job.state());
            } else if let Ok(current) = self.get(&job.id) {
                self.announce(&current);
            }
            if is_saved {
                self.unsaved.remove(&job.id);
            }
        }
    }

    fn insert(&mut self, id: JobId, submission: i64, announced: JobState) {
        if let Some(earlier) = self.jobs.insert(id.clone(), Indexed { submission, announced }) {
            self.by_submission.remove(&(earlier.submission, id.clone()));
        }
        self.by_submission.insert((submission, id));
    }

    /// Drops jobs from the index and from the table.
    pub(super) fn remove(&mut self, ids: &[JobId]) {
        self.take_changes();
        for id in ids {
            if let Some(job) = self.jobs.remove(id) {
                self.by_submission.remove(&(job.submission, id.clone()));
                self.unsaved.remove(id);
            }
        }
        let _ = self.session.forget(ids);
    }

    /// Publishes the states on the way to the job's own. Once a start has been published, a status without one is
    /// ignored.
    fn announce(&mut self, job: &Job) {
        let Some(Indexed { announced, .. }) = self.jobs.get_mut(&job.id) else { return };
        if job.status.has_left_queue() || matches!(announced, JobState::Queued | JobState::QueuedHeld) {
            for state in announced.path_to(job.state(), job.dispatched.is_some()) {
                events::publish(&self.name, &job.id, state);
                *announced = state;
            }
        }
    }

    fn not_here(&self, id: &JobId) -> Error {
        let name = quoted(&self.name);
        ErrorKind::InvalidJob.because(format!("job {id} is not in the session {name}, or has been reaped"))
    }
}

#[cfg(test)]
mod tests {
    use drmaa_core::config::Config;
    use drmaa_core::job::{Action, JobSpec, Outcome};
    use drmaa_core::session::Stage;

    use super::*;

    /// An index, and a held job that is in the table but not entered yet.
    fn with_held_job() -> (JobIndex, Job) {
        let session = Session::open_with(Some("dummy:exit=3"), Config::default()).unwrap();
        TableAccess(&session).start_recording().unwrap();
        let index = JobIndex::new("index", Arc::new(session));
        let job = submit_held(&index);
        (index, job)
    }

    fn submit_held(index: &JobIndex) -> Job {
        let id =
            index.session.submit(&JobSpec { hold: true, ..JobSpec::new("true", [""; 0]) }).unwrap().remove(0);
        Job::new(id.clone(), index.session.status(&id).unwrap())
    }

    fn run_to_end(index: &JobIndex, job: &Job) {
        index.session.control(&job.id, Action::Release).unwrap();
        index.session.wait_all(std::slice::from_ref(&job.id), Stage::Ended, None).unwrap();
    }

    #[test]
    fn an_end_that_comes_before_the_job_is_entered_counts() {
        let (mut index, job) = with_held_job();
        run_to_end(&index, &job);
        index.enter(std::slice::from_ref(&job), 1);
        assert_eq!(index.unsaved_jobs()[0].0.status.outcome(), Some(Outcome::exited(3)));
    }

    #[test]
    fn an_end_that_comes_during_a_write_stays_unsaved() {
        let (mut index, first) = with_held_job();
        let jobs = [first, submit_held(&index)];
        index.enter(&jobs, 1);
        index.set_terminating(&jobs.clone().map(|job| job.id), true).unwrap();
        let written = index.unsaved_jobs();
        run_to_end(&index, &jobs[1]);
        index.mark_saved(&written);
        assert_eq!(index.unsaved, BTreeSet::from([jobs[1].id.clone()]));
    }

    #[test]
    fn late_news_of_a_reaped_job_is_not_kept_for_the_next_with_its_id() {
        let (mut index, job) = with_held_job();
        index.enter(std::slice::from_ref(&job), 1);
        run_to_end(&index, &job);
        index.merge(vec![(job.clone(), 2)]);
        assert_eq!(index.jobs[&job.id].announced, JobState::QueuedHeld);
        assert_eq!(index.submission_of(&job.id), Ok(2));
    }
}
