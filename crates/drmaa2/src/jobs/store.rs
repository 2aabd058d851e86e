//! Keeps a job session's table and [`JobIndex`] in step with its files, and so with other processes.
//!
//! Each write first takes in what others wrote, so the first outcome to be stored is the one that stays.
//! One thread at a time has the files. It locks the index only between file operations, so that other calls
//! and the host's `fork` go on while the disk stalls.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use drmaa_core::error::{ErrorKind, Result, quoted};
use drmaa_core::job::JobId;
use drmaa_core::sys::sync::Mutex;
use drmaa_registry::Session;
use rusqlite::Connection;

use super::index::JobIndex;
use super::timeout::DiskTimeout;
use crate::info::Job;
use crate::storage::database::Database;
use crate::storage::keys::{self, Entry};
use crate::storage::path_lock::PathLock;
use crate::storage::rows;
use crate::storage::submit_log::{LogLine, SubmitLog};
use crate::template::JobTemplate;

/// For how many revisions the ids of reaped jobs are kept. A process that is further behind reads all anew.
const REAPED_REVISIONS: i64 = 10_000;

/// The index, and how much of the files it has read.
pub struct StoreState {
    pub index: JobIndex,
    /// How far the index has read. The thread that has the files takes it out, so a child that is forked
    /// meanwhile finds none, and reads all anew.
    submit_log: Option<SubmitLog>,
    /// When it last looked for changes by other processes.
    synced: Instant,
    /// Since when such a look has been waiting for the disk.
    asked: Option<Instant>,
}

pub struct SessionStore {
    pub state: Mutex<StoreState>,
    database: Database,
    /// Closed when the stored session turns out to be destroyed.
    session: Arc<Session>,
    destroyed: AtomicBool,
}

impl SessionStore {
    /// The index is filled by the first [`Self::sync`].
    pub fn new(database: Database, index: JobIndex, session: Arc<Session>) -> Self {
        let state = Mutex::new(StoreState { index, submit_log: None, synced: Instant::now(), asked: None });
        Self { state, database, session, destroyed: AtomicBool::new(false) }
    }

    pub fn is_destroyed(&self) -> bool {
        self.destroyed.load(SeqCst)
    }

    pub fn mark_destroyed(&self) {
        self.destroyed.store(true, SeqCst);
        self.session.close();
    }

    pub fn set_temporary(&self) {
        self.database.set_temporary();
    }

    pub fn is_temporary(&self) -> bool {
        self.database.is_temporary()
    }

    pub fn disconnect(&self) {
        self.database.disconnect();
    }

    /// Takes in what other processes have stored.
    pub fn sync(self: &Arc<Self>, limit: DiskTimeout) -> Result<()> {
        self.with_files_within(limit, |this, submit_log| {
            if this.database.is_unchanged(|| submit_log.is_current()) {
                this.state.lock().synced = Instant::now();
                return Ok(());
            }
            this.read(submit_log, |_| Ok(()))
        })
    }

    /// [`Self::sync`] for a call that can do without it: if the last was within `max_age`, or if the disk has not
    /// answered for `stall_time`. Calls share that time, so that a loop over many jobs waits only once.
    pub fn try_sync(
        self: &Arc<Self>,
        max_age: Duration,
        stall_time: Duration,
        limit: DiskTimeout,
    ) -> Result<()> {
        let mut state = self.state.lock();
        if state.synced.elapsed() < max_age {
            return Ok(());
        }
        let stalled = *state.asked.get_or_insert_with(Instant::now) + stall_time;
        drop(state);
        match self.sync(DiskTimeout::At(limit.deadline().map_or(stalled, |deadline| deadline.min(stalled)))) {
            Err(error) if error.kind == ErrorKind::Timeout => Ok(()),
            synced => synced,
        }
    }

    /// Stores and enters the jobs of one submission, which has an id of its own if it is an array.
    pub fn add(&self, template: &JobTemplate, array_id: Option<&str>, jobs: &[Job]) -> Result<()> {
        self.with_files(|submit_log| {
            // A reused id changes the format's version, which has to be in the same transaction.
            let fits_a_line = |job: &Job| !job.status.has_left_queue() && job.id.reuse == 0;
            match jobs {
                [job] if array_id.is_none() && fits_a_line(job) && submit_log.has_room() => {
                    self.database.write(|sql| {
                        self.catch_up(sql, submit_log)?;
                        submit_log.append(
                            LogLine::new(submit_log.revision().saturating_add(1), job, template),
                            !self.database.is_temporary(),
                        )
                    })?;
                    self.state.lock().index.unsaved.insert(job.id.clone());
                }
                _ => {
                    self.write(submit_log, |sql, revision| put_all(sql, revision, template, array_id, jobs))?
                }
            }
            self.state.lock().index.enter(jobs, submit_log.revision());
            Ok(())
        })
    }

    /// [`Self::add`] under a key, unless that is taken. `finish` runs in the same transaction, and gets the
    /// submission's number if it was added. Gives what the key stands for now.
    pub fn add_under_key(
        &self,
        (key, entry): (&str, Entry),
        (template, array_id, jobs): (&JobTemplate, Option<&str>, &[Job]),
        finish: impl FnOnce(&Connection, Option<i64>) -> rusqlite::Result<()>,
    ) -> Result<Entry> {
        self.with_files(|submit_log| {
            let (entry, added) = self.write(submit_log, |sql, revision| {
                let entry = keys::put_if_absent(sql, key, Entry { submission: Some(revision), ..entry })?;
                let added = entry.submission.filter(|submission| *submission == revision);
                if added.is_some() {
                    put_all(sql, revision, template, array_id, jobs)?;
                }
                finish(sql, added).map(|()| (entry, added))
            })?;
            if let Some(submission) = added {
                self.state.lock().index.enter(jobs, submission);
            }
            Ok(entry)
        })
    }

    /// Reads the tables. The index then has every job that they name.
    pub fn query<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.with_files(|submit_log| self.read(submit_log, work))
    }

    /// Changes tables that hold no jobs.
    pub fn change<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.with_files(|submit_log| {
            self.database.write(|sql| self.catch_up(sql, submit_log).and_then(|()| work(sql)))
        })
    }

    /// Stores that the jobs are about to be terminated, or that they were not after all.
    pub fn set_terminating(&self, ids: &[JobId], terminating: bool) -> Result<()> {
        unless_full(self.with_files(|submit_log| {
            self.state.lock().index.set_terminating(ids, terminating)?;
            self.write_unsaved(submit_log)
        }))
    }

    pub fn save(&self) -> Result<()> {
        if self.is_saved() { Ok(()) } else { self.with_files(|submit_log| self.write_unsaved(submit_log)) }
    }

    pub fn save_if_there_is_room(self: &Arc<Self>, limit: DiskTimeout) -> Result<()> {
        unless_full(self.with_files_within(limit, Self::write_unsaved))
    }

    /// Drops jobs from the session.
    pub fn reap(&self, ids: &[JobId]) -> Result<()> {
        self.with_files(|submit_log| {
            self.write(submit_log, |sql, revision| {
                for id in ids {
                    let submission = self.state.lock().index.submission_of(id);
                    submission.map_or(Ok(()), |submission| rows::reap(sql, id, submission, revision))?;
                }
                rows::forget_reaped_up_to(sql, revision - REAPED_REVISIONS)
            })?;
            self.state.lock().index.remove(ids);
            Ok(())
        })
    }

    /// The number of the submission that made an array.
    pub fn array(&self, array_id: &str) -> Result<i64> {
        self.query(|sql| rows::submission_of_array(sql, array_id))?.ok_or_else(|| {
            let (name, array_id) = (quoted(&self.state.lock().index.name), quoted(array_id));
            ErrorKind::InvalidArgument.because(format!("the session {name} has no array {array_id}"))
        })
    }

    pub fn template(&self, submission: i64) -> Result<JobTemplate> {
        let found = self.with_files(|submit_log| match submit_log.template(submission) {
            None => Ok(self
                .read(submit_log, |sql| rows::template(sql, submission))?
                .or_else(|| submit_log.template(submission))),
            listed => Ok(listed),
        })?;
        found.ok_or_else(|| ErrorKind::InvalidJob.because("the job has been reaped"))
    }

    fn is_saved(&self) -> bool {
        let index = &mut self.state.lock().index;
        index.take_changes();
        index.unsaved.is_empty()
    }

    fn with_files<T>(&self, work: impl FnOnce(&mut SubmitLog) -> Result<T>) -> Result<T> {
        let _lock = PathLock::take(self.database.path());
        self.with_submit_log(work)
    }

    fn with_files_within(
        self: &Arc<Self>,
        limit: DiskTimeout,
        work: fn(&Self, &mut SubmitLog) -> Result<()>,
    ) -> Result<()> {
        let this = self.clone();
        limit.run(self.database.path(), move || this.with_submit_log(|submit_log| work(&this, submit_log)))
    }

    /// The caller holds the lock on the database's path.
    fn with_submit_log<T>(&self, work: impl FnOnce(&mut SubmitLog) -> Result<T>) -> Result<T> {
        let submit_log = self.state.lock().submit_log.take();
        let mut submit_log = submit_log.unwrap_or_else(|| {
            self.database.assume_changed();
            SubmitLog::beside(self.database.path())
        });
        let result = work(&mut submit_log);
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::NoSession) {
            self.mark_destroyed();
        }
        let mut state = self.state.lock();
        (state.submit_log, state.asked) = (Some(submit_log), None);
        result
    }

    /// Every transaction catches up, as [`Self::sync`] looks only for changes since the last one.
    fn read<T>(
        &self,
        submit_log: &mut SubmitLog,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        self.database.read(|sql| self.catch_up(sql, submit_log).and_then(|()| work(sql)))
    }

    fn write_unsaved(&self, submit_log: &mut SubmitLog) -> Result<()> {
        if self.is_saved() { Ok(()) } else { self.write(submit_log, |_, _| Ok(())) }
    }

    /// Stores all that is unsaved and the result of `work` as one revision, whose number `work` gets.
    fn write<T>(
        &self,
        submit_log: &mut SubmitLog,
        work: impl FnOnce(&Connection, i64) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let (revision, saved, value) = self.database.write(|sql| {
            self.catch_up(sql, submit_log)?;
            let revision = submit_log.revision().saturating_add(1);
            for line in submit_log.lines() {
                rows::put_submission(sql, line.revision, None, &line.template)?;
            }
            let unsaved = self.state.lock().index.unsaved_jobs();
            for (job, submission) in &unsaved {
                rows::put(sql, job, *submission, revision)?;
            }
            let value = work(sql, revision)?;
            rows::set_revision(sql, revision).map(|()| (revision, unsaved, value))
        })?;
        submit_log.rebase(revision);
        self.state.lock().index.mark_saved(&saved);
        Ok(value)
    }

    /// Reads what has changed in the tables and what is new in the submit log, and gives it to the index at once.
    fn catch_up(&self, sql: &Connection, submit_log: &mut SubmitLog) -> rusqlite::Result<()> {
        let (seen, revision) = (submit_log.base(), rows::revision(sql)?);
        let (changed, reaped) = if revision == seen {
            (Vec::new(), Some(Vec::new()))
        } else if seen > 0 && (0..REAPED_REVISIONS).contains(&revision.saturating_sub(seen)) {
            (rows::changed_after(sql, seen)?, Some(rows::reaped_after(sql, seen)?))
        } else {
            (rows::changed_after(sql, 0)?, None)
        };
        if revision != seen {
            submit_log.rebase(revision);
        }
        // The submit log has moved past the lines before a bad one, so the index needs those too.
        let mut added = Vec::new();
        let fetched = std::iter::from_fn(|| submit_log.fetch().transpose())
            .try_for_each(|job| job.map(|job| added.push(job)));
        let StoreState { index, synced, .. } = &mut *self.state.lock();
        let reaped = reaped.unwrap_or_else(|| {
            let present: BTreeSet<_> = changed.iter().chain(&added).map(|(job, _)| &job.id).collect();
            index.ids().filter(|id| !present.contains(id)).cloned().collect()
        });
        let unsaved: Vec<_> = added.iter().map(|(job, _)| job.id.clone()).collect();
        if !reaped.is_empty() {
            index.remove(&reaped);
        }
        for stored in [changed, added].into_iter().filter(|stored| !stored.is_empty()) {
            index.merge(stored);
        }
        index.unsaved.extend(unsaved);
        fetched.map(|()| *synced = Instant::now())
    }
}

fn put_all(
    sql: &Connection,
    revision: i64,
    template: &JobTemplate,
    array_id: Option<&str>,
    jobs: &[Job],
) -> rusqlite::Result<()> {
    rows::put_submission(sql, revision, array_id, template)?;
    jobs.iter().try_for_each(|job| rows::put(sql, job, revision, revision))
}

/// A full disk is no reason to fail the call, since the status is still right. It stays unsaved, and closing the
/// session says so.
fn unless_full(saved: Result<()>) -> Result<()> {
    match saved {
        Err(error) if error.kind == ErrorKind::OutOfResource => log::warn!("{error}"),
        saved => saved?,
    }
    Ok(())
}
