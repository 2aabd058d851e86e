//! Finding a way to submit a dispatcher's job in which it can start.
//!
//! A job that is stuck is replaced by one that is submitted in the next way. When all have been stuck, the best whose
//! trouble may pass is submitted again, and stays.

use std::ffi::OsString;

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::sys::host;
use serde::{Deserialize, Serialize};

use crate::dispatcher_job::DispatcherJob;
use crate::pool_dir::PoolDir;
use crate::provider::{Allocation, Obstacle, Provider};
use crate::work::{self, Digest};

const FILE: &str = "dispatcher-attempts";
/// A job that stays is given up after this long if its partition or reservation is what it waits for.
const RETRY_SECONDS: i64 = 600;

/// The latest job, and the commands that were tried for it and for the stuck ones that it replaced.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    id: String,
    time: i64,
    /// The last is that job's own.
    commands: Vec<Digest>,
    /// The first whose job waited only for nodes.
    hopeful: Option<Digest>,
    /// It is the one that stays.
    is_final: bool,
}

pub struct Attempts<'a> {
    pub job: &'a DispatcherJob,
    pub dir: &'a PoolDir,
    pub provider: &'a dyn Provider,
}

fn digest(command: &[OsString]) -> Digest {
    work::digest(&command)
}

impl Attempts<'_> {
    /// Gives the job's id. The `preferred` command is tried first.
    pub fn submit(&self, preferred: Option<Digest>) -> Result<String> {
        let mut commands = self.untried(&Record::default());
        commands.sort_by_key(|command| Some(digest(command)) != preferred);
        self.submit_one_of(commands, Record::default())
    }

    /// Whether the job with this id would be replaced if it turned out to be stuck.
    pub fn may_replace(&self, id: &str) -> bool {
        self.job.submit_commands.len() > 1 && !self.record_of(id).is_final
    }

    /// Gives the new job's id.
    pub fn replace_if_stuck(&self, stuck: &Allocation) -> Option<String> {
        let (obstacle, mut record) = (stuck.obstacle?, self.record_of(&stuck.id));
        let own = record.commands.last().copied();
        if record.is_final && obstacle == Obstacle::Place && host::now() - record.time > RETRY_SECONDS {
            record = Record { commands: Vec::from_iter(own), ..Record::default() };
        }
        record.hopeful = record.hopeful.or(own.filter(|_| obstacle == Obstacle::Nodes));
        let mut commands = self.untried(&record);
        let best = record.hopeful.or(record.commands.first().copied());
        if !record.is_final && best != own {
            commands.extend(
                self.job.submit_commands.iter().map(Vec::as_slice).filter(|it| Some(digest(it)) == best),
            );
        }
        let id = self.submit_one_of(commands, record).ok()?;
        let _ = self.provider.withdraw(&self.job.remote, &stuck.id);
        Some(id)
    }

    fn record_of(&self, id: &str) -> Record {
        let stored =
            std::fs::read(self.dir.file(FILE)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        stored.filter(|record: &Record| record.id == id).unwrap_or_default()
    }

    fn untried(&self, record: &Record) -> Vec<&[OsString]> {
        let all = self.job.submit_commands.iter().map(Vec::as_slice);
        all.filter(|command| !record.commands.contains(&digest(command))).collect()
    }

    fn submit_one_of(&self, commands: Vec<&[OsString]>, mut record: Record) -> Result<String> {
        let mut refusal = None;
        for command in commands {
            record.is_final = record.commands.contains(&digest(command));
            record.commands.push(digest(command));
            match self.job.submit(command, self.dir, self.provider) {
                Err(error) if error.kind == ErrorKind::Denied => refusal = refusal.or(Some(error)),
                submitted => {
                    (record.id, record.time) = (submitted?, host::now());
                    let _ =
                        serde_json::to_vec(&record).map(|bytes| std::fs::write(self.dir.file(FILE), bytes));
                    return Ok(record.id);
                }
            }
        }
        Err(refusal.unwrap_or_else(|| {
            ErrorKind::Denied.because("there is no other way to submit the dispatcher's job")
        }))
    }
}
