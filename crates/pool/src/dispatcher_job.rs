//! The batch job in which a shared pool's dispatcher runs.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::script;
use drmaa_core::sys::{executable, host};
use serde::{Deserialize, Serialize};

use crate::pool_dir::PoolDir;
use crate::protocol::HELPER_ARGUMENT;
use crate::provider::{Allocation, AllocationState, Provider};
use crate::work::{self, Digest, Remote};

/// Gets what the jobs print.
pub const LOG: &str = "dispatcher.log";
const FILE: &str = "dispatcher-job";
/// Holds the [`Attempts`].
const ATTEMPTS: &str = "dispatcher-attempts";
const MAX_COMMANDS: usize = 8;
/// When every command has given a job that is stuck, they are tried again after this long.
const RETRY_SECONDS: i64 = 3600;

/// How to get such a job. A client that submits work stores this in the pool's folder, for the proxies and dispatchers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DispatcherJob {
    /// By which the scheduler lists this pool's, and runs them one at a time.
    pub name: String,
    /// Ways to submit it, the best first. Each takes the job's script on stdin.
    pub submit_commands: Vec<Vec<OsString>>,
    /// The options that the user chose for it.
    pub configured: Vec<OsString>,
    /// The program that starts a relay in the job.
    pub launcher: PathBuf,
    pub remote: Remote,
    /// The client's, for the pilots' launchers.
    pub environment: Vec<(OsString, OsString)>,
}

/// The latest job, and the commands that were tried for it and for the stuck ones that it replaced.
#[derive(Default, Serialize, Deserialize)]
struct Attempts {
    id: String,
    time: i64,
    commands: Vec<Digest>,
}

impl Attempts {
    fn behind(dir: &PoolDir, id: &str) -> Self {
        let stored =
            std::fs::read(dir.file(ATTEMPTS)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        stored.filter(|it: &Self| it.id == id && host::now() - it.time < RETRY_SECONDS).unwrap_or_default()
    }
}

impl DispatcherJob {
    pub fn read(dir: &PoolDir) -> io::Result<Self> {
        postcard::from_bytes(&std::fs::read(dir.file(FILE))?).map_err(io::Error::other)
    }

    /// The earlier ways to submit it are kept, since a partition or a reservation may go before the pool's work does.
    pub fn store(mut self, dir: &PoolDir) -> io::Result<()> {
        if let Some(stored) = Self::read(dir).ok().filter(|stored| stored.configured == self.configured) {
            for command in &stored.submit_commands {
                if !self.submit_commands.contains(command) && self.submit_commands.len() < MAX_COMMANDS {
                    self.submit_commands.push(command.clone());
                }
            }
            if stored == self {
                return Ok(());
            }
        }
        let draft = dir.file(&format!("{FILE}.{:x}", host::random()));
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        file.write_all(&postcard::to_stdvec(&self).map_err(io::Error::other)?)
            .and_then(|()| file.sync_data())?;
        std::fs::rename(draft, dir.file(FILE))
    }

    /// Gives the job's id.
    pub fn submit(&self, dir: &PoolDir, provider: &dyn Provider) -> Result<String> {
        self.submit_after(Attempts::default(), dir, provider)
    }

    fn untried(&self, attempts: &Attempts) -> Vec<&Vec<OsString>> {
        self.submit_commands
            .iter()
            .filter(|command| !attempts.commands.contains(&work::digest(command)))
            .collect()
    }

    /// Whether there is another way to submit it, should the job with this id be stuck.
    pub fn has_alternative(&self, dir: &PoolDir, id: &str) -> bool {
        !self.untried(&Attempts::behind(dir, id)).is_empty()
    }

    /// Replaces a job that waits for something other than its turn, if there is another way. Gives the new one's id.
    pub fn replace_if_stuck(
        &self,
        job: &Allocation,
        dir: &PoolDir,
        provider: &dyn Provider,
    ) -> Option<String> {
        if !matches!(job.state, AllocationState::Blocked | AllocationState::Impossible) {
            return None;
        }
        let id = self.submit_after(Attempts::behind(dir, &job.id), dir, provider).ok()?;
        let _ = provider.release_now(&self.remote, &job.id);
        Some(id)
    }

    fn submit_after(&self, mut attempts: Attempts, dir: &PoolDir, provider: &dyn Provider) -> Result<String> {
        let (script, mut refusal) = (Self::script(dir)?, None);
        for command in self.untried(&attempts) {
            attempts.commands.push(work::digest(command));
            match provider.submit_dispatcher_job(command, &script) {
                Err(error) if error.kind == ErrorKind::Denied => refusal = refusal.or(Some(error)),
                submitted => {
                    (attempts.id, attempts.time) = (submitted?, host::now());
                    let _ =
                        serde_json::to_vec(&attempts).map(|bytes| std::fs::write(dir.file(ATTEMPTS), bytes));
                    return Ok(attempts.id);
                }
            }
        }
        Err(refusal.unwrap_or_else(|| {
            ErrorKind::Denied.because("every way to submit the dispatcher's job has been tried")
        }))
    }

    fn script(dir: &PoolDir) -> Result<String> {
        let program = executable::drmaa().map_err(|why| ErrorKind::Init.because(why))?;
        let [program, folder, log] = [program, dir.folder().into(), dir.file(LOG)]
            .map(|path| script::quote(path.as_os_str().as_encoded_bytes()));
        let run = format!("exec {program} {HELPER_ARGUMENT} dispatcher-job {folder}");
        Ok(format!("#!/bin/bash\numask 077\n{run} 2>>{log}\n"))
    }
}
