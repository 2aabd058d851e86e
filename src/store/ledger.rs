//! A job session's jobs in memory, kept in step with its database and so with other processes.
//!
//! Each write first takes in what others wrote, so the first outcome to be stored is the one that stays.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::{Connection, OptionalExtension};

use super::database::Database;
use super::events::{self, Event};
use super::inbox::{Inbox, Line};
use super::info::{Job, JobState};
use super::rows;
use super::template::JobTemplate;
use crate::config::MissingJobs;
use crate::error::{ErrorKind, Result, quoted};
use crate::job::{Cause, JobId, Outcome, State, Status, Usage};
use crate::session::{Session, was_given_up};

/// For how many revisions the ids of reaped jobs are kept. A process that is further behind reads all anew.
const REAPED_REVISIONS: i64 = 10_000;

struct Record {
    job: Job,
    submission: i64,
    /// The state in its last event.
    announced: JobState,
    /// This process has asked what it used.
    measured: bool,
}

pub struct Ledger {
    database: Database,
    book: Book,
    /// When it last looked for changes by other processes.
    synced: Instant,
}

struct Book {
    name: Arc<str>,
    /// Follows the unfinished jobs.
    session: Arc<Session>,
    missing_jobs: MissingJobs,
    inbox: Inbox,
    records: BTreeMap<JobId, Record>,
    /// The tasks of arrays, by submission.
    tasks: BTreeSet<(i64, JobId)>,
    /// Jobs whose row is out of date, or that are still in the inbox.
    unsaved: BTreeSet<JobId>,
    /// News of jobs whose submitter has yet to enter them.
    early: BTreeMap<JobId, Arc<Status>>,
}

impl Ledger {
    /// It is empty until the first [`Self::sync`].
    pub fn new(name: &str, database: Database, session: Arc<Session>, missing_jobs: MissingJobs) -> Self {
        let book = Book {
            name: name.into(),
            session,
            missing_jobs,
            inbox: Inbox::beside(database.path()),
            records: BTreeMap::new(),
            tasks: BTreeSet::new(),
            unsaved: BTreeSet::new(),
            early: BTreeMap::new(),
        };
        Self { database, book, synced: Instant::now() }
    }

    /// Takes in what other processes have stored, unless it did so within `max_age`.
    pub fn sync(&mut self, max_age: Duration) -> Result<()> {
        if self.synced.elapsed() >= max_age {
            self.database.read(|sql| self.book.catch_up(sql))?;
            self.synced = Instant::now();
        }
        Ok(())
    }

    pub fn has(&self, id: &JobId) -> bool {
        self.book.records.contains_key(id)
    }

    pub fn get(&self, id: &JobId) -> Result<&Job> {
        self.book.record(id).map(|record| &record.job)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.book.records.values().map(|record| &record.job)
    }

    /// Enters the jobs of one submission, which has an id of its own if it is an array.
    pub fn add(&mut self, template: &JobTemplate, array_id: Option<&str>, jobs: &[Job]) -> Result<()> {
        let submission = match jobs {
            [job] if array_id.is_none() && !job.status.has_left_queue() && self.book.inbox.has_room() => {
                self.database.write(|sql| self.book.append(sql, job, template))?
            }
            _ => self.write(|sql, _, revision| {
                rows::put_submission(sql, revision, array_id, template)?;
                jobs.iter().try_for_each(|job| rows::put(sql, job, revision, revision))
            })?,
        };
        for job in jobs {
            let first = if job.state() == JobState::QueuedHeld { job.state() } else { JobState::Queued };
            events::publish(|| Event { job: job.id.clone(), session: self.book.name.clone(), state: first });
            self.book.insert(job.clone(), submission, first);
            self.book.announce(&job.id);
            if let Some(status) = self.book.early.remove(&job.id) {
                self.note(&job.id, status);
            }
        }
        Ok(())
    }

    /// Takes in a status, unless it is from before the job's start or end. [`Self::save`] stores it.
    fn note(&mut self, id: &JobId, status: Arc<Status>) {
        let book = &mut self.book;
        let Some(Record { job, .. }) = book.records.get_mut(id) else {
            book.early.insert(id.clone(), status);
            return;
        };
        if job.status.has_ended() || job.status.has_left_queue() && !status.has_left_queue() {
            return;
        }
        job.undetermined = matches!(status.state, State::Ended(outcome) if outcome.cause == Cause::Lost)
            && match book.missing_jobs {
                MissingJobs::Reveal => true,
                MissingJobs::IgnoreQueued => job.status.has_left_queue(),
                MissingJobs::Fail | MissingJobs::Ignore => false,
            };
        (job.dispatched, job.status) = (job.dispatched.or(status.started), status);
        credit_termination(job);
        book.unsaved.insert(id.clone());
        book.announce(id);
    }

    /// Stores that the jobs are about to be terminated, or that they were not after all.
    pub fn set_terminating(&mut self, ids: &[JobId], terminating: bool) -> Result<()> {
        for id in ids {
            if let Some(record) =
                self.book.records.get_mut(id).filter(|record| !record.job.status.has_ended())
            {
                record.job.terminating = terminating;
                self.book.unsaved.insert(id.clone());
            }
        }
        self.save_if_there_is_room()
    }

    /// What can't be stored is true all the same. It stays unsaved, and closing the session says so.
    pub fn save_if_there_is_room(&mut self) -> Result<()> {
        match self.save() {
            Err(error) if error.kind == ErrorKind::OutOfResource => log::warn!("{error}"),
            saved => saved?,
        }
        Ok(())
    }

    pub fn note_all(&mut self, changes: Vec<(JobId, Arc<Status>)>) {
        changes.into_iter().for_each(|(id, status)| self.note(&id, status));
    }

    /// Takes in the changes that polls have found and nobody has fetched.
    pub fn take_changes(&mut self) -> Result<()> {
        self.book.session.next_changes(Some(Duration::ZERO)).map(|changes| self.note_all(changes))
    }

    /// Takes in a job's first start or its end, ahead of the recorded changes. Tells whether either is unsaved.
    /// The start matters because `missing_jobs` goes by it.
    pub fn note_milestone(&mut self, job: &Job) -> bool {
        let Ok(known) = self.get(&job.id) else { return false };
        if job.status.has_ended() || job.status.has_left_queue() && !known.status.has_left_queue() {
            self.note(&job.id, job.status.clone());
        }
        job.status.has_left_queue() && self.book.unsaved.contains(&job.id)
    }

    pub fn save(&mut self) -> Result<()> {
        if self.book.unsaved.is_empty() { Ok(()) } else { self.write(|_, _, _| Ok(())).map(drop) }
    }

    /// Drops jobs, and a single job's template with it. An array stays when its tasks are gone.
    pub fn reap(&mut self, ids: &[JobId]) -> Result<()> {
        self.write(|sql, book, revision| {
            for Record { job, submission, .. } in ids.iter().filter_map(|id| book.records.get(id)) {
                let id = job.id.to_string();
                sql.prepare_cached("DELETE FROM jobs WHERE id = ?")?.execute([&id])?;
                sql.prepare_cached("INSERT OR IGNORE INTO reaped VALUES (?, ?)")?.execute((revision, &id))?;
                sql.prepare_cached("DELETE FROM submissions WHERE number = ? AND array_id IS NULL")?
                    .execute([submission])?;
            }
            sql.execute("DELETE FROM reaped WHERE revision <= ?", [revision - REAPED_REVISIONS]).map(drop)
        })?;
        self.book.remove(ids);
        Ok(())
    }

    /// The number of the submission that made a job.
    pub fn submission_of(&self, id: &JobId) -> Result<i64> {
        self.book.record(id).map(|record| record.submission)
    }

    /// The number of the submission that made an array.
    pub fn array(&mut self, array_id: &str) -> Result<i64> {
        let query = "SELECT number FROM submissions WHERE array_id = ? ORDER BY number DESC";
        let found =
            self.database.read(|sql| sql.query_row(query, [array_id], |row| row.get(0)).optional())?;
        found.ok_or_else(|| {
            let (name, array_id) = (quoted(&self.book.name), quoted(array_id));
            ErrorKind::InvalidArgument.because(format!("the session {name} has no array {array_id}"))
        })
    }

    /// An array's tasks, in the order of their indices.
    pub fn tasks(&self, submission: i64) -> Vec<Job> {
        let ids = self.book.tasks.range((submission, JobId::new(0))..(submission + 1, JobId::new(0)));
        let mut tasks: Vec<_> = ids.filter_map(|(_, id)| self.get(id).ok().cloned()).collect();
        tasks.sort_by_key(|job| job.id.task);
        tasks
    }

    pub fn template(&mut self, submission: i64) -> Result<JobTemplate> {
        if let Some(line) = self.book.inbox.lines().iter().find(|line| line.revision == submission) {
            return Ok(line.template.clone());
        }
        let query = "SELECT template FROM submissions WHERE number = ?";
        let found =
            self.database.read(|sql| sql.query_row(query, [submission], rows::from_json).optional())?;
        found.ok_or_else(|| ErrorKind::InvalidJob.because("the job has been reaped"))
    }

    /// The jobs to ask the scheduler's accounting about, if `id` is one: it, and up to `count` in all.
    pub fn unmeasured(&self, id: &JobId, count: usize) -> Vec<JobId> {
        let is_due = |Record { job, measured, .. }: &Record| {
            !measured
                && job.status.has_ended()
                && job.status.started.is_some()
                && job.status.usage == Usage::default()
        };
        if !self.book.records.get(id).is_some_and(is_due) {
            return Vec::new();
        }
        let from_here = self.book.records.range(id..).chain(self.book.records.range(..id));
        from_here.filter(|(_, record)| is_due(record)).map(|(id, _)| id.clone()).take(count).collect()
    }

    pub fn set_usage(&mut self, id: &JobId, usage: Option<Usage>) {
        let Some(record) = self.book.records.get_mut(id) else { return };
        record.measured = true;
        if let Some(usage) = usage {
            Arc::make_mut(&mut record.job.status).usage = usage;
            self.book.unsaved.insert(id.clone());
        }
    }

    /// Stores all that is unsaved and the result of `work` as one revision, and gives its number.
    fn write(&mut self, work: impl FnOnce(&Connection, &Book, i64) -> rusqlite::Result<()>) -> Result<i64> {
        let book = &mut self.book;
        let revision = self.database.write(|sql| {
            book.catch_up(sql)?;
            let revision = book.inbox.revision().saturating_add(1);
            for line in book.inbox.lines() {
                rows::put_submission(sql, line.revision, None, &line.template)?;
            }
            for record in book.unsaved.iter().filter_map(|id| book.records.get(id)) {
                rows::put(sql, &record.job, record.submission, revision)?;
            }
            work(sql, book, revision)?;
            sql.prepare_cached("UPDATE session SET revision = ?")?.execute([revision])?;
            Ok(revision)
        })?;
        book.inbox.rebase(revision);
        book.unsaved.clear();
        self.synced = Instant::now();
        Ok(revision)
    }
}

impl Book {
    fn record(&self, id: &JobId) -> Result<&Record> {
        self.records.get(id).ok_or_else(|| {
            let name = quoted(&self.name);
            ErrorKind::InvalidJob
                .because(format!("job {id} is not in the session {name}, or has been reaped"))
        })
    }

    /// Puts a job in the inbox, and gives the number of its submission.
    fn append(&mut self, sql: &Connection, job: &Job, template: &JobTemplate) -> rusqlite::Result<i64> {
        self.catch_up(sql)?;
        self.inbox.append(Line::new(self.inbox.revision().saturating_add(1), job, template))?;
        self.unsaved.insert(job.id.clone());
        Ok(self.inbox.revision())
    }

    fn catch_up(&mut self, sql: &Connection) -> rusqlite::Result<()> {
        self.read_tables(sql)?;
        while let Some((job, submission)) = self.inbox.fetch()? {
            let id = job.id.clone();
            let new = self.merge(job, submission);
            self.unsaved.insert(id);
            let _ = self.session.restore(new);
        }
        Ok(())
    }

    fn read_tables(&mut self, sql: &Connection) -> rusqlite::Result<()> {
        let seen = self.inbox.base();
        let revision: i64 =
            sql.prepare_cached("SELECT revision FROM session")?.query_row([], |row| row.get(0))?;
        if revision == seen {
            return Ok(());
        }
        let (changed, reaped);
        if seen > 0 && (0..REAPED_REVISIONS).contains(&revision.saturating_sub(seen)) {
            changed = rows::changed_after(sql, seen)?;
            let mut ids = sql.prepare_cached("SELECT id FROM reaped WHERE revision > ?")?;
            let id = |row: &rusqlite::Row| row.get_ref(0)?.as_str()?.parse().map_err(rows::unreadable);
            reaped = ids.query_map([seen], id)?.collect::<rusqlite::Result<Vec<_>>>()?;
        } else {
            changed = rows::changed_after(sql, 0)?;
            let present: BTreeSet<_> = changed.iter().map(|(job, _)| &job.id).collect();
            reaped = self.records.keys().filter(|id| !present.contains(id)).cloned().collect();
        }
        self.remove(&reaped);
        let new = changed.into_iter().filter_map(|(job, submission)| self.merge(job, submission));
        let new: Vec<_> = new.collect();
        // It fails only once the session is closed, when nothing needs following.
        let _ = self.session.restore(new);
        self.inbox.rebase(revision);
        Ok(())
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

    /// A scheduler that has started its numbers anew can give an id twice. The later job then has it.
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

    fn remove(&mut self, ids: &[JobId]) {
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
            events::publish(|| Event { job: id.clone(), session: self.name.clone(), state });
            *announced = state;
        }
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
