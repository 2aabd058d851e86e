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
use crate::provider::Provider;
use crate::work::{self, Digest, Remote};

/// Gets what the jobs print.
pub const LOG: &str = "dispatcher.log";
const FILE: &str = "dispatcher-job";
const MAX_COMMANDS: usize = 8;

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

    /// Submits it in one of the ways, and gives its id.
    pub fn submit(&self, command: &[OsString], dir: &PoolDir, provider: &dyn Provider) -> Result<String> {
        provider.submit_dispatcher_job(command, &Self::script(dir, work::digest(&command))?)
    }

    fn script(dir: &PoolDir, command: Digest) -> Result<String> {
        let program = executable::drmaa().map_err(|why| ErrorKind::Init.because(why))?;
        let [program, folder, log] = [program, dir.folder().into(), dir.file(LOG)]
            .map(|path| script::quote(path.as_os_str().as_encoded_bytes()));
        let run = format!("exec {program} {HELPER_ARGUMENT} dispatcher-job {folder} {command}");
        Ok(format!("#!/bin/bash\numask 077\n{run} 2>>{log}\n"))
    }
}
