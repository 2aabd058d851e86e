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
use crate::work::Remote;

const FILE: &str = "dispatcher-job";

/// How to get such a job. A client that submits work stores this in the pool's folder, for the proxies and dispatchers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DispatcherJob {
    /// By which the scheduler lists this pool's, and runs them one at a time.
    pub name: String,
    /// It takes the job's script on stdin.
    pub submit_command: Vec<OsString>,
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

    pub fn store(&self, dir: &PoolDir) -> io::Result<()> {
        if Self::read(dir).is_ok_and(|stored| stored == *self) {
            return Ok(());
        }
        let draft = dir.file(&format!("{FILE}.{:x}", host::random()));
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        file.write_all(&postcard::to_stdvec(self).map_err(io::Error::other)?)
            .and_then(|()| file.sync_data())?;
        std::fs::rename(draft, dir.file(FILE))
    }

    /// Gives the job's id.
    pub fn submit(&self, dir: &PoolDir, provider: &dyn Provider) -> Result<String> {
        let program = executable::drmaa().map_err(|why| ErrorKind::Init.because(why))?;
        let [program, folder, log] = [program, dir.folder().into(), dir.file("dispatcher.log")]
            .map(|path| script::quote(path.as_os_str().as_encoded_bytes()));
        let run = format!("exec {program} {HELPER_ARGUMENT} dispatcher-job {folder}");
        provider.submit_dispatcher_job(self, &format!("#!/bin/bash\numask 077\n{run} 2>>{log}\n"))
    }
}
