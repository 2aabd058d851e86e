//! Starts Slurm's programs. Everything above it only builds arguments and reads output, so `remote` can start them on
//! another machine.

use std::ffi::OsString;
use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::sys::executable;
use drmaa_core::sys::process::{Command, Environment, Output};

use super::{refusal, wrapper};
use crate::errors;

pub trait Runner: Debug + Send + Sync {
    /// Where a program is, if it is there.
    fn find(&self, program: &str) -> Result<Option<PathBuf>>;

    /// The variables of this process that [`Self::run`] gives a program.
    fn environment(&self) -> &Environment;

    /// A file of the machine that runs the programs.
    fn read(&self, file: &Path) -> Option<Vec<u8>>;

    /// Runs a program to its end, whatever its exit status.
    fn run(&self, program: &str, args: Vec<OsString>, timeout: Duration) -> Result<Output>;

    /// Runs `sbatch`, and kills it if it begins to retry. Also tells whether Slurm saw the submitter's own uid, and the
    /// session id in [`Output`]. After an error there is no job, and [`Error::retryable`] marks one that may pass.
    fn sbatch(&self, sbatch: Sbatch) -> Result<(Output, bool)>;

    fn path(&self, program: &str) -> Result<PathBuf> {
        self.find(program)?
            .ok_or_else(|| ErrorKind::Communication.because(format!("{program} is not on PATH")))
    }
}

/// One run of `sbatch`.
pub struct Sbatch<'a> {
    pub args: Vec<OsString>,
    pub script: String,
    /// Its whole environment, on this machine.
    pub environment: &'a Environment,
    /// A word of its arguments that no other run has.
    pub tag: &'a str,
    pub timeout: Duration,
}

/// Runs the programs on this machine.
#[derive(Debug)]
pub struct LocalRunner {
    /// `PATH` when the session opened. It is searched each time, so that an upgraded Slurm is still found.
    pub folders: Vec<PathBuf>,
    pub environment: Environment,
}

impl Runner for LocalRunner {
    fn find(&self, program: &str) -> Result<Option<PathBuf>> {
        // A link to `drmaa` is for reaching another machine.
        let is_forwarder =
            |path: &Path| path.is_symlink() && path.canonicalize().is_ok_and(|file| file.ends_with("drmaa"));
        let mut paths = self.folders.iter().map(|folder| folder.join(program));
        Ok(paths.find(|path| executable::is_program(path) && !is_forwarder(path)))
    }

    fn read(&self, file: &Path) -> Option<Vec<u8>> {
        std::fs::read(file).ok()
    }

    fn environment(&self) -> &Environment {
        &self.environment
    }

    fn run(&self, program: &str, args: Vec<OsString>, timeout: Duration) -> Result<Output> {
        let command = Command::new(&self.path(program)?, self.environment.clone(), timeout).args(args);
        command.run().map_err(|error| errors::not_started(program, &error))
    }

    fn sbatch(&self, sbatch: Sbatch) -> Result<(Output, bool)> {
        let path = self.path("sbatch").map_err(Error::retryable)?;
        let command = Command::new(&path, sbatch.environment.clone(), sbatch.timeout).args(sbatch.args);
        let output = command
            .feed(sbatch.script.as_bytes(), &refusal::is_retrying)
            .map_err(|error| errors::not_started("sbatch", &error).retryable())?;
        Ok((output, !wrapper::is_wrapper(&path) && !wrapper::has_mapped_users()))
    }
}
