//! Starts Slurm's programs. Everything above it only builds arguments and reads output, so another runner could
//! start them somewhere else.

use std::ffi::OsString;
use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Duration;

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::sys::executable;
use drmaa_core::sys::process::{Command, Environment, Output};

use super::wrapper;
use crate::errors;

pub trait Runner: Debug + Send + Sync {
    /// Where a program is.
    fn path(&self, program: &str) -> Result<PathBuf>;

    /// The environment that [`Self::run`] gives a program.
    fn environment(&self) -> &Environment;

    /// Runs a program to its end, whatever its exit status.
    fn run(&self, program: &str, args: Vec<OsString>, timeout: Duration) -> Result<Output>;

    /// Runs a program with this stdin and environment. It is killed as soon as `kill_if_stderr` accepts its stderr so far.
    fn run_with_stdin(
        &self,
        program: &str,
        args: Vec<OsString>,
        input: (String, Environment),
        timeout: Duration,
        kill_if_stderr: &dyn Fn(&str) -> bool,
    ) -> Result<Output>;

    /// Whether Slurm sees the caller's own uid, and the session id in [`Output`], when `sbatch` is run.
    fn submits_directly(&self) -> bool;
}

/// Runs the programs on this machine.
#[derive(Debug)]
pub struct LocalRunner {
    /// `PATH` when the session opened. It is searched each time, so that an upgraded Slurm is still found.
    pub folders: Vec<PathBuf>,
    pub environment: Environment,
}

impl Runner for LocalRunner {
    fn path(&self, program: &str) -> Result<PathBuf> {
        let found =
            self.folders.iter().map(|folder| folder.join(program)).find(|path| executable::is_program(path));
        found.ok_or_else(|| ErrorKind::Communication.because(format!("{program} is not on PATH")))
    }

    fn environment(&self) -> &Environment {
        &self.environment
    }

    fn run(&self, program: &str, args: Vec<OsString>, timeout: Duration) -> Result<Output> {
        let command = Command::new(&self.path(program)?, self.environment.clone(), timeout).args(args);
        command.run().map_err(|error| errors::not_started(program, &error))
    }

    fn run_with_stdin(
        &self,
        program: &str,
        args: Vec<OsString>,
        (stdin, environment): (String, Environment),
        timeout: Duration,
        kill_if_stderr: &dyn Fn(&str) -> bool,
    ) -> Result<Output> {
        let command = Command::new(&self.path(program)?, environment, timeout).args(args);
        command.feed(stdin.as_bytes(), kill_if_stderr).map_err(|error| errors::not_started(program, &error))
    }

    fn submits_directly(&self) -> bool {
        self.path("sbatch").is_ok_and(|sbatch| !wrapper::is_wrapper(&sbatch)) && !wrapper::has_mapped_users()
    }
}
