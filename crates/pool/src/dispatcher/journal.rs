//! The file that lets jobs outlive a dispatcher: a header line, then records in `wire`'s frames.
//!
//! A submission is written before it is acknowledged, and a start before it happens. That survives the end of
//! the process. A start in a pilot is also forced to the disk, since the job may outlive the dispatcher's machine.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use drmaa_core::job::JobKey;
use drmaa_core::wire;
use serde::{Deserialize, Serialize};

use super::job::{Progress, WorkerRecord};
use crate::work::{Context, Digest, Submission};

const HEADER: &str = "drmaa pool journal 2\n";
/// It has the records up to `Changed`.
const HEADER_1: &str = "drmaa pool journal 1\n";
/// It is rewritten when it has doubled, and grown by at least this many bytes.
const SLACK: u64 = 16 << 20;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Record<'a> {
    /// A dispatcher of version 1 began, during the machine's run of this id.
    Opened {
        boot: String,
    },
    /// Everything before it is on the disk.
    Closed,
    /// The job numbers that are left to give out.
    Numbers(Range<u64>),
    Context(Digest, Cow<'a, Context>),
    Submitted {
        number: u64,
        time: i64,
        submission: Cow<'a, Submission>,
    },
    Changed(JobKey, Cow<'a, Progress>),
    /// A dispatcher began. If it `syncs_starts`, no job starts before its record is on the disk.
    Began {
        boot: String,
        syncs_starts: bool,
    },
    WorkerArrived(Cow<'a, WorkerRecord>),
    /// None of its jobs runs any more.
    WorkerLeft(u64),
    /// The job is about to start on the worker with this id.
    Assigned(JobKey, u64),
    /// The inbox's file of this name has been read up to this position.
    InboxRead(String, u64),
}

/// How a journal's bytes end.
#[derive(Debug, PartialEq, Eq)]
pub enum Tail {
    /// After the last record, or part of the way through one whose writer was killed.
    Sound,
    Damaged,
}

/// Hands each record to `take`. A record is at most `wire::MAX_MESSAGE` long.
pub fn read(mut from: impl BufRead, mut take: impl FnMut(Record<'static>)) -> io::Result<Tail> {
    let mut header = [0; HEADER.len()];
    if from.read_exact(&mut header).is_err() || !header.starts_with(b"drmaa pool journal ") {
        return Ok(Tail::Damaged);
    }
    if header != HEADER.as_bytes() && header != HEADER_1.as_bytes() {
        return Err(io::Error::other("it was written by a later release"));
    }
    loop {
        match wire::receive(&mut from) {
            Ok(record) => take(record),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(Tail::Sound),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => return Ok(Tail::Damaged),
            Err(error) => return Err(error),
        }
    }
}

pub struct Journal {
    path: PathBuf,
    /// `None` until the first rewrite.
    file: Option<File>,
    length: u64,
    /// How much of it is on the disk.
    synced: u64,
    rewrite_at: u64,
    unwritten: Vec<u8>,
    /// Why the last write failed, if it did.
    pub trouble: Option<String>,
}

impl Journal {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None, length: 0, synced: 0, rewrite_at: 0, unwritten: Vec::new(), trouble: None }
    }

    /// Adds a record at the next flush that succeeds.
    pub fn note(&mut self, record: &Record) {
        wire::send(&mut self.unwritten, record)
            .expect("a record is no larger than the request that caused it");
    }

    /// Adds a record now, or never.
    pub fn commit(&mut self, record: &Record) -> io::Result<()> {
        let before = self.unwritten.len();
        self.note(record);
        self.flush().inspect_err(|_| self.unwritten.truncate(before))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let Some(file) = &self.file else { return Err(io::ErrorKind::NotFound.into()) };
        if let Err(error) = file.write_all_at(&self.unwritten, self.length) {
            let _ = file.set_len(self.length);
            self.trouble = Some(format!("can't write {}: {error}", self.path.display()));
            return Err(error);
        }
        self.length += self.unwritten.len() as u64;
        self.unwritten.clear();
        self.trouble = None;
        Ok(())
    }

    /// Forces what has been flushed to the disk.
    pub(crate) fn sync(&mut self) -> io::Result<()> {
        if let Some(file) = self.file.as_ref().filter(|_| self.synced < self.length) {
            file.sync_data().inspect_err(|error| {
                self.trouble = Some(format!("can't write {}: {error}", self.path.display()))
            })?;
            self.synced = self.length;
        }
        Ok(())
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.synced == self.length && self.unwritten.is_empty()
    }

    pub fn is_bloated(&self) -> bool {
        self.length > self.rewrite_at
    }

    /// Replaces the journal by these records: wholly and on the disk, or not at all.
    pub fn rewrite<'a>(&mut self, records: impl Iterator<Item = Record<'a>>) -> io::Result<()> {
        self.rewrite_at = self.length + SLACK;
        let draft = self.path.with_extension("new");
        let write = || {
            let mut writer = BufWriter::with_capacity(1 << 16, File::create(&draft)?);
            writer.write_all(HEADER.as_bytes())?;
            records.into_iter().try_for_each(|record| wire::send(&mut writer, &record))?;
            let file = writer.into_inner()?;
            file.sync_all()?;
            let length = file.metadata()?.len();
            std::fs::rename(&draft, &self.path)?;
            io::Result::Ok((file, length))
        };
        let (file, length) = write().inspect_err(|_| drop(std::fs::remove_file(&draft)))?;
        let _ = self.path.parent().map(|folder| File::open(folder)?.sync_all());
        (self.file, self.length, self.rewrite_at) = (Some(file), length, 2 * length + SLACK);
        self.synced = length;
        self.unwritten.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;
    use crate::features::FeatureSets;
    use crate::request;
    use crate::work::*;
    use drmaa_core::job::launch::Launch;
    use drmaa_core::job::options::Options;
    use drmaa_core::job::{Array, Cause, JobSpec, Limit, Outcome, State, Usage};

    /// Version 1. If this test fails because a type has changed, the journal needs a new version.
    const STORED: &str = "ZHJtYWEgcG9vbCBqb3VybmFsIDEKAwAAAAABYgMAAAACAQklAAAAAwwBAAFBAAFiAAAAAQoBcAEABHNy\
        dW4BBAEFBgEBdAEBYwAAB1gAAAAEAxoAAAECAQIAAW4BcQEAAAESAAEDAQECAAAAAAAAAgEBYQEBYgEKAQEAAi1hAQID\
        JgEAAXgAAQEAAXkAAQACL3cAAgEAAi93AwEABC93L2UAAQUIAAAAEgAAAAUDAQEFAR4ABwAAAAAAAQsAAAEAAAAB";

    fn records() -> Vec<Record<'static>> {
        let order = AllocationRequest {
            arguments: vec!["-a".into()],
            room: Resources { cpus: 1, megabytes: 2, gpus: 3 },
        };
        let source = WorkerSource {
            name: "p".into(),
            launcher: vec!["srun".into()],
            supply: Scaling::OnDemand { most: 4 },
            lifetime: Lifetime::Seconds(5),
            idle_seconds: 6,
            tags: ["t".into()].into(),
            remote: Some(Remote { scontrol: "c".into(), scancel: None, probe: None, patience_seconds: 7 }),
        };
        let inheritance =
            Inheritance { environment: vec![("A".into(), "b".into())], ..Inheritance::default() };
        let spec = JobSpec {
            working_dir: Some("/w".into()),
            limits: vec![(Limit::StackKb, 8)],
            ..JobSpec::new("x", ["y"])
        };
        let options = Options::parse("-J n -H --begin=uts9 -d afternotok:1_2 -e e").unwrap();
        let program = Program { launch: Launch::resolve(&spec, &options).unwrap(), variables: Vec::new() };
        let constraint = FeatureSets::parse("a|b").unwrap();
        let submission = Submission {
            array: Some(Array::range(1, 2, 1).unwrap()),
            terms: request::scheduling_params(&JobSpec { options, ..JobSpec::default() }, "q").unwrap(),
            needs: Requirements {
                constraint,
                routes: vec![Route { source: 10, order: Some(order) }],
                ..Requirements::default()
            },
            program: postcard::to_stdvec(&program).unwrap(),
            ..Submission::default()
        };
        let state = State::Ended(Outcome::signalled(15, Cause::Lost));
        let progress =
            Progress { state, usage: Usage { memory: Some(11), ..Usage::default() }, ..Progress::default() };
        vec![
            Record::Opened { boot: "b".into() },
            Record::Numbers(1..9),
            Record::Context(12, Cow::Owned(Context { inheritance, sources: vec![(10, source)] })),
            Record::Submitted { number: 3, time: 13, submission: Cow::Owned(submission) },
            Record::Changed(JobKey { number: 3, task: Some(1) }, Cow::Owned(progress)),
            Record::Closed,
        ]
    }

    #[test]
    fn the_stored_form_stays_as_it_is() {
        let mut bytes = HEADER_1.as_bytes().to_vec();
        records().iter().for_each(|record| wire::send(&mut bytes, record).unwrap());
        assert_eq!(BASE64_STANDARD.encode(bytes), STORED);
    }

    #[test]
    fn a_journal_cut_anywhere_gives_its_whole_records() {
        let bytes = BASE64_STANDARD.decode(STORED).unwrap();
        for cut in HEADER.len()..=bytes.len() {
            let mut found = Vec::new();
            assert_eq!(read(&bytes[..cut], |record| found.push(record)).unwrap(), Tail::Sound);
            assert!(records().starts_with(&found) && (found.len() == 6) == (cut == bytes.len()));
        }
    }
}
