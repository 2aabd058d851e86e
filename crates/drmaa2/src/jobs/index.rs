//! A job session's jobs in memory, and which news of a job stands: the scheduler's, or another process's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use drmaa_core::backend::Tracked;
use drmaa_core::config::MissingJobs;
use drmaa_core::error::{ErrorKind, Result, quoted};
use drmaa_core::job::{Cause, JobId, Outcome, State, Status, Usage};
use drmaa_core::session::was_given_up;
use drmaa_registry::Session;

use super::events;
use crate::info::{Job, JobState};

struct Record {
    job: Job,
    submission: i64,
    /// The state in its last event.
    announced: JobState,
    /// This process has asked what it used.
    measured: bool,
}

pub struct Book {
    pub(super) name: Arc<str>,
    /// Follows the unfinished jobs.
    session: Arc<Session>,
    missing_jobs: MissingJobs,
    records: BTreeMap<JobId, Record>,
    /// The tasks of arrays, by submission.
    tasks: BTreeSet<(i64, JobId)>,
    /// Jobs whose row is out of date, or that are still in the inbox.
    pub(super) unsaved: BTreeSet<JobId>,
}

impl Book {
    pub fn new(name: &str, session: Arc<Session>, missing_jobs: MissingJobs) -> Self {
        Self {
            name: name.into(),
            session,
            missing_jobs,
            records: BTreeMap::new(),
            tasks: BTreeSet::new(),
            unsaved: BTreeSet::new(),
        }
    }

    pub fn has(&self, id: &JobId) -> bool {
        self.records.contains_key(id)
    }

    /// Whether a job or an array here goes by the same number.
    pub fn has_number(&self, id: &JobId) -> bool {
        let from_here = self
            .records
            .range(JobId { cluster: id.cluster.clone(), ..JobId::new(id.number) }..)
            .map(|(other, _)| other);
        from_here
            .take_while(|other| (&other.cluster, other.number) == (&id.cluster, id.number))
            .any(|other| other.reuse == id.reuse)
    }

    /// The id here of a job that the scheduler lists, unless those with its number are other jobs.
    pub fn id_of(&self, listed: &Job) -> Option<&JobId> {
        let namesakes =
            self.records.range(listed.id.clone()..=JobId { reuse: u32::MAX, ..listed.id.clone() });
        let is_it = |stored: &&Job| match listed.status.identity {
            Some(_) => self.session.backend().is_same_job(&stored.status, &listed.status),
            None => stored.id == listed.id,
        };
        namesakes.rev().map(|(_, record)| &record.job).find(is_it).map(|job| &job.id)
    }

    pub fn get(&self, id: &JobId) -> Result<&Job> {
        self.record(id).map(|record| &record.job)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.records.values().map(|record| &record.job)
    }

    /// The number of the submission that made a job.
    pub fn submission_of(&self, id: &JobId) -> Result<i64> {
        self.record(id).map(|record| record.submission)
    }

    /// Those of the jobs that are here, each with the number of its submission.
    pub(super) fn with_submissions<'a>(&self, ids: impl IntoIterator<Item = &'a JobId>) -> Vec<(Job, i64)> {
        let records = ids.into_iter().filter_map(|id| self.records.get(id));
        records.map(|record| (record.job.clone(), record.submission)).collect()
    }

    /// A copy of the unsaved jobs, each with the number of its submission.
    pub(super) fn to_save(&self) -> Vec<(Job, i64)> {
        self.with_submissions(&self.unsaved)
    }

    /// These copies are on the disk. A job that has changed since it was copied stays unsaved.
    pub(super) fn mark_saved(&mut self, saved: &[(Job, i64)]) {
        for (job, _) in saved {
            if self.records.get(&job.id).is_none_or(|record| record.job == *job) {
                self.unsaved.remove(&job.id);
            }
        }
    }

    /// An array's tasks, in the order of their indices.
    pub fn tasks(&self, submission: i64) -> Vec<Job> {
        let ids = self.tasks.range((submission, JobId::new(0))..(submission + 1, JobId::new(0)));
        let mut tasks: Vec<_> = ids.filter_map(|(_, id)| self.get(id).ok().cloned()).collect();
        tasks.sort_by_key(|job| job.id.task);
        tasks
    }

    /// Enters the jobs that this process has just submitted.
    pub(super) fn enter(&mut self, jobs: &[Job], submission: i64) {
        for job in jobs {
            let first = if job.state() == JobState::QueuedHeld { job.state() } else { JobState::Queued };
            events::publish(&self.name, &job.id, first);
            self.insert(job.clone(), submission, first);
            self.announce(&job.id);
        }
        // News that came while they were being stored found no record.
        let ids: Vec<_> = jobs.iter().map(|job| job.id.clone()).collect();
        for (job, latest) in jobs.iter().zip(self.session.last_known(&ids).unwrap_or_default()) {
            if let Some(status) =
                latest.filter(|status| status.state != job.status.state || status.restarts > 0)
            {
                self.note(&job.id, status);
            }
        }
    }

    /// Takes in a status, unless it is from before the job's start or end. It is then unsaved.
    fn note(&mut self, id: &JobId, status: Arc<Status>) {
        let Some(Record { job, .. }) = self.records.get_mut(id) else { return };
        if job.status.has_ended() || job.status.has_left_queue() && !status.has_left_queue() {
            return;
        }
        job.undetermined = matches!(status.state, State::Ended(outcome) if outcome.cause == Cause::Lost)
            && match self.missing_jobs {
                MissingJobs::Reveal => true,
                MissingJobs::IgnoreQueued => job.status.has_left_queue(),
                MissingJobs::Fail | MissingJobs::Ignore => false,
            };
        (job.dispatched, job.status) = (job.dispatched.or(status.started), status);
        credit_termination(job);
        self.unsaved.insert(id.clone());
        self.announce(id);
    }

    pub fn note_all(&mut self, changes: Vec<(JobId, Arc<Status>)>) {
        changes.into_iter().for_each(|(id, status)| self.note(&id, status));
    }

    /// Takes in the changes that polls have found and nobody has fetched.
    pub fn take_changes(&mut self) -> Result<()> {
        self.session.next_changes(Some(Duration::ZERO)).map(|changes| self.note_all(changes))
    }

    /// Takes in a job's first start or its end, ahead of the recorded changes. Tells whether either is unsaved.
    /// The start matters because `missing_jobs` goes by it.
    pub fn note_milestone(&mut self, job: &Job) -> bool {
        let Ok(known) = self.get(&job.id) else { return false };
        if job.status.has_ended() || job.status.has_left_queue() && !known.status.has_left_queue() {
            self.note(&job.id, job.status.clone());
        }
        job.status.has_left_queue() && self.unsaved.contains(&job.id)
    }

    /// The job's outcome if the book has one, and otherwise the job as given.
    pub(super) fn ended_or(&self, job: Job) -> Job {
        self.get(&job.id).ok().filter(|known| known.status.has_ended()).cloned().unwrap_or(job)
    }

    pub(super) fn set_terminating(&mut self, id: &JobId, terminating: bool) {
        if let Some(record) = self.records.get_mut(id).filter(|record| !record.job.status.has_ended()) {
            record.job.terminating = terminating;
            self.unsaved.insert(id.clone());
        }
    }

    /// The jobs to ask the scheduler's accounting about, if `id` is one: it, and up to `count` in all.
    pub fn unmeasured(&self, id: &JobId, count: usize) -> Vec<Tracked> {
        let is_due = |Record { job, measured, .. }: &Record| {
            !measured
                && job.status.has_ended()
                && job.status.started.is_some()
                && job.status.usage == Usage::default()
        };
        if !self.records.get(id).is_some_and(is_due) {
            return Vec::new();
        }
        let from_here = self.records.range(id..).chain(self.records.range(..id));
        from_here
            .filter(|(_, record)| is_due(record))
            .map(|(id, record)| Tracked::new(id.clone(), record.job.status.clone()))
            .take(count)
            .collect()
    }

    pub fn set_usage(&mut self, id: &JobId, usage: Option<Usage>) {
        let Some(record) = self.records.get_mut(id) else { return };
        record.measured = true;
        if let Some(usage) = usage {
            Arc::make_mut(&mut record.job.status).usage = usage;
            self.unsaved.insert(id.clone());
        }
    }

    /// Takes in stored jobs, each with its submission, and follows the new ones that have not ended.
    pub(super) fn merge_all(&mut self, stored: impl IntoIterator<Item = (Job, i64)>) {
        let new: Vec<_> =
            stored.into_iter().filter_map(|(job, submission)| self.merge(job, submission)).collect();
        // It fails only once the session is closed, when nothing needs following.
        let _ = self.session.restore(new);
    }

    /// Takes in a stored job. Gives it back if it is new and has to be followed.
    fn merge(&mut self, stored: Job, submission: i64) -> Option<(JobId, Arc<Status>)> {
        let id = stored.id.clone();
        let Some(Record { job, .. }) =
            self.records.get_mut(&id).filter(|record| record.submission == submission)
        else {
            if self.records.contains_key(&id) {
                self.remove(std::slice::from_ref(&id));
            }
            let (state, status) = (stored.state(), stored.status.clone());
            self.insert(stored, submission, state);
            return (!status.has_ended()).then_some((id, status));
        };
        // What this process knows stands, unless the other's is final or further on.
        if stored.status.has_ended() || stored.status.has_left_queue() && !job.status.has_left_queue() {
            let is_ahead = job.terminating && !stored.terminating && !stored.status.has_ended();
            *job = Job { terminating: job.terminating || stored.terminating, ..stored };
            if !is_ahead {
                self.unsaved.remove(&id);
            }
            self.announce(&id);
        } else if !job.status.has_ended() || self.unsaved.contains(&id) {
            job.dispatched = stored.dispatched.or(job.dispatched);
            job.terminating |= stored.terminating;
            credit_termination(job);
        }
        None
    }

    /// A `dummy` scheduler starts its numbers anew in each process. The later job then has the id.
    fn insert(&mut self, job: Job, submission: i64, announced: JobState) {
        let id = job.id.clone();
        if let Some(earlier) =
            self.records.insert(id.clone(), Record { job, submission, announced, measured: false })
        {
            self.tasks.remove(&(earlier.submission, id.clone()));
        }
        if id.task.is_some() {
            self.tasks.insert((submission, id));
        }
    }

    pub(super) fn remove(&mut self, ids: &[JobId]) {
        for id in ids {
            if let Some(record) = self.records.remove(id) {
                self.tasks.remove(&(record.submission, id.clone()));
                self.unsaved.remove(id);
            }
        }
        let _ = self.session.forget(ids);
    }

    fn announce(&mut self, id: &JobId) {
        let Some(Record { job, announced, .. }) = self.records.get_mut(id) else { return };
        for state in announced.path_to(job.state(), job.dispatched.is_some()) {
            events::publish(&self.name, id, state);
            *announced = state;
        }
    }

    fn record(&self, id: &JobId) -> Result<&Record> {
        self.records.get(id).ok_or_else(|| {
            let name = quoted(&self.name);
            ErrorKind::InvalidJob
                .because(format!("job {id} is not in the session {name}, or has been reaped"))
        })
    }
}

/// The core knows only of the control calls that went through it, and not of another process's. A job that
/// it gives up as lost, whatever `missing_jobs` makes of that, may well have been cancelled.
fn credit_termination(job: &mut Job) {
    if job.terminating && was_given_up(&job.status) {
        let status = Arc::make_mut(&mut job.status);
        status.state = State::Ended(Outcome::aborted(Cause::Cancelled));
        status.reason = Some("cancelled; the scheduler has no record of its end".into());
        job.undetermined = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use drmaa_core::config::Config;
    use drmaa_core::job::JobSpec;
    use drmaa_core::session::Stage;

    fn book() -> Book {
        let session = Session::open_with(Some("dummy:exit=3"), Config::default()).unwrap();
        Book::new("book", Arc::new(session), MissingJobs::Fail)
    }

    #[test]
    fn an_end_that_comes_before_the_job_is_entered_counts() {
        let mut book = book();
        let ids = book.session.submit(&JobSpec::new("true", [""; 0])).unwrap();
        book.session.wait_all(&ids, Stage::Ended, None).unwrap();
        book.enter(&[Job::new(ids[0].clone(), Arc::default())], 1);
        assert_eq!(book.get(&ids[0]).unwrap().status.outcome(), Some(Outcome::exited(3)));
    }

    #[test]
    fn an_end_that_comes_during_a_write_stays_unsaved() {
        let (mut book, ids) = (book(), [JobId::new(1), JobId::new(2)]);
        let news = |id: &JobId, state| (id.clone(), Arc::new(Status { state, ..Status::default() }));
        book.enter(&ids.clone().map(|id| Job::new(id, Arc::default())), 1);
        book.note_all(ids.iter().map(|id| news(id, State::Running)).collect());
        let written = book.to_save();
        book.note_all(vec![news(&ids[1], State::Ended(Outcome::exited(0)))]);
        book.mark_saved(&written);
        assert_eq!(book.unsaved, BTreeSet::from([ids[1].clone()]));
    }

    #[test]
    fn late_news_of_a_reaped_job_is_not_kept_for_the_next_with_its_id() {
        let (mut book, id) = (book(), JobId::new(1));
        let done = Status { state: State::Ended(Outcome::exited(0)), ..Status::default() };
        book.note_all(vec![(id.clone(), Arc::new(done))]);
        book.enter(&[Job::new(id.clone(), Arc::default())], 1);
        assert_eq!(book.get(&id).unwrap().state(), JobState::Queued);
    }
}
