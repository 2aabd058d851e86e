//! Jobs as Slurm batch jobs.

pub mod commands;
pub mod errors;
pub mod hostlist;
mod reservation;
mod snapshot;

use std::sync::Arc;
use std::time::Duration;

use super::{About, Backend, Contact, Cue, Report, Submitted};
use crate::cluster::Cluster;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Action, JobId, JobSpec, Status};
use crate::reservation::Reservations;
pub use commands::trace;

pub const HELPER_ARGUMENT: &str = "--slurm-helper";

pub fn helper_main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}

pub struct Slurm {
    commands: commands::Commands,
}

impl Slurm {
    pub fn open(_contact: &Contact, _config: &Config, _cue: Cue) -> Result<Self> {
        Ok(Self { commands: commands::Commands::find()? })
    }
}

impl Backend for Slurm {
    fn about(&self) -> About {
        About::default()
    }
    fn submit(&self, _spec: &JobSpec) -> Result<Submitted> {
        Err(ErrorKind::Unsupported.because("submit"))
    }
    fn look_up(&self, _jobs: &[JobId], _max_age: Duration) -> Result<Vec<(JobId, Report)>> {
        Err(ErrorKind::Unsupported.because("look up"))
    }
    fn control(&self, _jobs: &[JobId], _action: Action) -> Result<Vec<(JobId, Error)>> {
        Err(ErrorKind::Unsupported.because("control"))
    }
    fn jobs(&self, _all_users: bool) -> Result<Vec<(JobId, Arc<Status>)>> {
        Err(ErrorKind::Unsupported.because("jobs"))
    }
    fn cluster(&self) -> Result<Cluster> {
        snapshot::take(&self.commands)
    }
    fn reservations(&self) -> Result<&dyn Reservations> {
        Ok(&self.commands)
    }
}
