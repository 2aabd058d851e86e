//! Single jobs that are submitted but not yet in the database: one line of JSON each, in a file beside it.
//!
//! Appending a line takes one flush of the disk where a transaction takes several, and those would cost
//! more than the submission itself. The lines number on from the database's revision, and the next
//! transaction takes them all in, which leaves the file's contents out of date. The session's lock covers it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use drmaa_core::job::{Actor, Identity, State, Status};
use rusqlite::{Error, Result, ffi};
use serde::{Deserialize, Serialize};

use super::rows::{MAX_TEMPLATE, to_json, unreadable};
use crate::info::Job;
use crate::template::JobTemplate;

/// A transaction takes the lines in when there are this many, or this many bytes: they are all in memory.
const MAX_LINES: usize = 1000;
const MAX_BYTES: u64 = 4 << 20;
/// What is this long and doesn't start like a line is damage, and is read no further.
const MAX_LINE: u64 = 2 * MAX_TEMPLATE;

/// Its field names are part of the stored format.
#[derive(Serialize, Deserialize)]
pub struct LogLine {
    pub revision: i64,
    id: String,
    held: bool,
    name: Option<String>,
    owner: Option<String>,
    queue: Option<String>,
    submit_host: Option<String>,
    cpus: Option<u32>,
    submitted: Option<i64>,
    /// A library that doesn't know this field passes over it.
    identity: Option<Arc<Identity>>,
    pub template: JobTemplate,
}

impl LogLine {
    pub fn new(revision: i64, job: &Job, template: &JobTemplate) -> Self {
        let Status { state, name, owner, queue, submit_host, cpus, submitted, identity, .. } =
            Status::clone(&job.status);
        let (id, held, template) = (job.id.to_string(), state != State::Queued, template.clone());
        Self { revision, id, held, name, owner, queue, submit_host, cpus, submitted, identity, template }
    }

    fn job(&self) -> Result<Job> {
        let status = Status {
            state: if self.held { State::Held(Actor::User) } else { State::Queued },
            name: self.name.clone(),
            owner: self.owner.clone(),
            queue: self.queue.clone(),
            submit_host: self.submit_host.clone(),
            cpus: self.cpus,
            submitted: self.submitted,
            identity: self.identity.clone(),
            ..Status::default()
        };
        Ok(Job::new(self.id.parse().map_err(unreadable)?, Arc::new(status)))
    }
}

pub struct SubmitLog {
    path: PathBuf,
    /// The database's revision.
    base: i64,
    /// The lines that follow on from it, and their length in bytes.
    lines: Vec<LogLine>,
    length: u64,
}

impl SubmitLog {
    pub fn beside(database: &Path) -> Self {
        Self { path: database.with_extension("inbox"), base: 0, lines: Vec::new(), length: 0 }
    }

    /// Made with the database: NFS is slow to show other machines a file that appears later.
    pub fn create(&self) -> io::Result<()> {
        File::create_new(&self.path).map(drop)
    }

    pub fn base(&self) -> i64 {
        self.base
    }

    /// The latest revision, here or in the database.
    pub fn revision(&self) -> i64 {
        self.base.saturating_add(self.lines.len() as i64)
    }

    pub fn lines(&self) -> &[LogLine] {
        &self.lines
    }

    pub fn template(&self, revision: i64) -> Option<JobTemplate> {
        self.lines.iter().find(|line| line.revision == revision).map(|line| line.template.clone())
    }

    pub fn has_room(&self) -> bool {
        self.lines.len() < MAX_LINES && self.length < MAX_BYTES
    }

    /// The database has moved on to this revision, and so has every earlier line.
    pub fn rebase(&mut self, base: i64) {
        (self.base, self.lines, self.length) = (base, Vec::new(), 0);
    }

    /// Whether there is certainly nothing to fetch.
    pub fn is_current(&self) -> bool {
        matches!(self.next_line(), Ok(None))
    }

    /// The next job that another process has added, with its revision.
    pub fn fetch(&mut self) -> Result<Option<(Job, i64)>> {
        let Some((line, length)) = self.next_line()? else { return Ok(None) };
        let job = line.job()?;
        self.length += length;
        self.lines.push(line);
        Ok(Some((job, self.revision())))
    }

    /// Gives its length too. It opens the file anew, which is what makes NFS show it as it is.
    fn next_line(&self) -> Result<Option<(LogLine, u64)>> {
        let mut text = Vec::new();
        let read = File::open(&self.path).and_then(|mut file| {
            file.seek(SeekFrom::Start(self.length))?;
            let mut file = BufReader::new(file);
            (&mut file).take(MAX_LINE).read_until(b'\n', &mut text)?;
            // The format itself has no limit, so a stored template may be larger than a new one.
            if !text.ends_with(b"\n") && text.starts_with(br#"{"revision":"#) {
                file.read_until(b'\n', &mut text)?;
            }
            Ok(())
        });
        read.map_err(|error| self.failed(&error))?;
        if text.len() as u64 == MAX_LINE && !text.ends_with(b"\n") {
            return Err(unreadable(format!("its inbox has a line over the limit of {} MiB", MAX_LINE >> 20)));
        }
        // A line without its end was never acknowledged.
        if !text.ends_with(b"\n") {
            return Ok(None);
        }
        let line: LogLine =
            serde_json::from_slice(&text).map_err(|error| unreadable(format!("its inbox: {error}")))?;
        if self.lines.is_empty() && line.revision <= self.base {
            return Ok(None);
        }
        if Some(line.revision) != self.revision().checked_add(1) {
            return Err(unreadable("its inbox lacks a line"));
        }
        Ok(Some((line, text.len() as u64)))
    }

    /// If it `flushes`, the line is on the disk when this returns. Everything must have been fetched.
    pub fn append(&mut self, line: LogLine, flushes: bool) -> Result<()> {
        let text = to_json(&line)? + "\n";
        let written = File::options().write(true).open(&self.path).and_then(|file| {
            if file.metadata()?.len() > self.length {
                file.set_len(self.length)?;
            }
            let written = file
                .write_all_at(text.as_bytes(), self.length)
                .and_then(|()| if flushes { file.sync_data() } else { Ok(()) });
            written.inspect_err(|_| drop(file.set_len(self.length)))
        });
        written.map_err(|error| self.failed(&error))?;
        self.length += text.len() as u64;
        self.lines.push(line);
        Ok(())
    }

    /// Worded as SQLite's own, which the database then explains.
    fn failed(&self, error: &io::Error) -> Error {
        let is_full = matches!(error.raw_os_error(), Some(libc::ENOSPC | libc::EDQUOT));
        let code = if is_full { ffi::SQLITE_FULL } else { ffi::SQLITE_IOERR };
        Error::SqliteFailure(ffi::Error::new(code), Some(format!("{}: {error}", self.path.display())))
    }
}
