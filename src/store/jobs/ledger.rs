//! Keeps a job session's [`Book`] in step with its files, and so with other processes.
//!
//! Each write first takes in what others wrote, so the first outcome to be stored is the one that stays.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::book::Book;
use crate::error::{ErrorKind, Result, quoted};
use crate::job::JobId;
use crate::store::disk::database::Database;
use crate::store::disk::inbox::{Inbox, Line};
use crate::store::disk::rows;
use crate::store::info::Job;
use crate::store::template::JobTemplate;

/// For how many revisions the ids of reaped jobs are kept. A process that is further behind reads all anew.
const REAPED_REVISIONS: i64 = 10_000;

pub struct Ledger {
    pub book: Book,
    database: Database,
    inbox: Inbox,
    /// When it last looked for changes by other processes.
    synced: Instant,
}

impl Ledger {
    /// The book is filled by the first [`Self::sync`].
    pub fn new(database: Database, book: Book) -> Self {
        Self { book, inbox: Inbox::beside(database.path()), database, synced: Instant::now() }
    }

    /// Takes in what other processes have stored, unless it did so within `max_age`.
    pub fn sync(&mut self, max_age: Duration) -> Result<()> {
        if self.synced.elapsed() >= max_age {
            self.database.read(|sql| catch_up(sql, &mut self.inbox, &mut self.book))?;
            self.synced = Instant::now();
        }
        Ok(())
    }

    /// Stores and enters the jobs of one submission, which has an id of its own if it is an array.
    pub fn add(&mut self, template: &JobTemplate, array_id: Option<&str>, jobs: &[Job]) -> Result<()> {
        let submission = match jobs {
            [job] if array_id.is_none() && !job.status.has_left_queue() && self.inbox.has_room() => {
                self.append(job, template)?
            }
            _ => self.write(|sql, _, revision| {
                rows::put_submission(sql, revision, array_id, template)?;
                jobs.iter().try_for_each(|job| rows::put(sql, job, revision, revision))
            })?,
        };
        self.book.enter(jobs, submission);
        Ok(())
    }

    /// Stores that the jobs are about to be terminated, or that they were not after all.
    pub fn set_terminating(&mut self, ids: &[JobId], terminating: bool) -> Result<()> {
        ids.iter().for_each(|id| self.book.set_terminating(id, terminating));
        self.save_if_there_is_room()
    }

    pub fn save(&mut self) -> Result<()> {
        if self.book.unsaved.is_empty() { Ok(()) } else { self.write(|_, _, _| Ok(())).map(drop) }
    }

    /// What can't be stored is true all the same. It stays unsaved, and closing the session says so.
    pub fn save_if_there_is_room(&mut self) -> Result<()> {
        match self.save() {
            Err(error) if error.kind == ErrorKind::OutOfResource => log::warn!("{error}"),
            saved => saved?,
        }
        Ok(())
    }

    /// Drops jobs from the session.
    pub fn reap(&mut self, ids: &[JobId]) -> Result<()> {
        self.write(|sql, book, revision| {
            for (job, submission) in book.with_submissions(ids) {
                rows::reap(sql, &job.id, submission, revision)?;
            }
            rows::forget_reaped_up_to(sql, revision - REAPED_REVISIONS)
        })?;
        self.book.remove(ids);
        Ok(())
    }

    /// The number of the submission that made an array.
    pub fn array(&mut self, array_id: &str) -> Result<i64> {
        self.database.read(|sql| rows::submission_of_array(sql, array_id))?.ok_or_else(|| {
            let (name, array_id) = (quoted(&self.book.name), quoted(array_id));
            ErrorKind::InvalidArgument.because(format!("the session {name} has no array {array_id}"))
        })
    }

    pub fn template(&mut self, submission: i64) -> Result<JobTemplate> {
        if let Some(line) = self.inbox.lines().iter().find(|line| line.revision == submission) {
            return Ok(line.template.clone());
        }
        let found = self.database.read(|sql| rows::template(sql, submission))?;
        found.ok_or_else(|| ErrorKind::InvalidJob.because("the job has been reaped"))
    }

    /// Puts a job in the inbox, and gives the number of its submission.
    fn append(&mut self, job: &Job, template: &JobTemplate) -> Result<i64> {
        let Self { book, database, inbox, .. } = self;
        database.write(|sql| {
            catch_up(sql, inbox, book)?;
            inbox.append(Line::new(inbox.revision().saturating_add(1), job, template))?;
            book.unsaved.insert(job.id.clone());
            Ok(inbox.revision())
        })
    }

    /// Stores all that is unsaved and the result of `work` as one revision, and gives its number.
    fn write(&mut self, work: impl FnOnce(&Connection, &Book, i64) -> rusqlite::Result<()>) -> Result<i64> {
        let Self { book, database, inbox, synced } = self;
        let revision = database.write(|sql| {
            catch_up(sql, inbox, book)?;
            let revision = inbox.revision().saturating_add(1);
            for line in inbox.lines() {
                rows::put_submission(sql, line.revision, None, &line.template)?;
            }
            for (job, submission) in book.with_submissions(&book.unsaved) {
                rows::put(sql, job, submission, revision)?;
            }
            work(sql, book, revision)?;
            rows::set_revision(sql, revision).map(|()| revision)
        })?;
        inbox.rebase(revision);
        book.unsaved.clear();
        *synced = Instant::now();
        Ok(revision)
    }
}

/// Reads what has changed in the tables, and then what is new in the inbox.
fn catch_up(sql: &Connection, inbox: &mut Inbox, book: &mut Book) -> rusqlite::Result<()> {
    let (seen, revision) = (inbox.base(), rows::revision(sql)?);
    if revision != seen {
        let (changed, reaped);
        if seen > 0 && (0..REAPED_REVISIONS).contains(&revision.saturating_sub(seen)) {
            (changed, reaped) = (rows::changed_after(sql, seen)?, rows::reaped_after(sql, seen)?);
        } else {
            changed = rows::changed_after(sql, 0)?;
            let present: BTreeSet<_> = changed.iter().map(|(job, _)| &job.id).collect();
            reaped = book.jobs().map(|job| &job.id).filter(|id| !present.contains(id)).cloned().collect();
        }
        book.remove(&reaped);
        book.merge_all(changed);
        inbox.rebase(revision);
    }
    while let Some((job, submission)) = inbox.fetch()? {
        let id = job.id.clone();
        book.merge_all([(job, submission)]);
        book.unsaved.insert(id);
    }
    Ok(())
}
