//! Where jobs run. The session core sees only the [`Backend`] trait.

mod contact;
pub mod dummy;
pub mod launch;
pub mod options;
pub mod pool;
pub mod script;
pub mod slurm;

use std::sync::Arc;
use std::time::Duration;

pub use contact::{Choice, Contact};

use crate::cluster::Cluster;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Action, JobId, JobSpec, Status};
use crate::reservation::Reservations;

/// A backend calls this, from any thread and with none of its locks held, when a poll is worth making.
pub type Cue = Arc<dyn Fn() + Send + Sync>;

#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    Known(Arc<Status>),
    /// The scheduler certainly has no record of the job. A backend that can't tell reports nothing.
    Missing,
}

pub struct Submitted {
    /// One for each of [`JobSpec::tasks`], in that order.
    pub ids: Vec<JobId>,
    /// What they all start as.
    pub status: Arc<Status>,
}

/// The jobs that a poll is about.
pub trait Query {
    /// Every job without an outcome. Take this before asking the scheduler, so that it knows them all.
    fn unfinished(&self) -> Vec<JobId>;
    /// Those of them that were added or controlled since the last poll that succeeded.
    fn touched(&self) -> &[JobId];
}

/// What polling costs and needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// Requests to a shared controller in one poll. With 0, polls are not rationed.
    pub requests: u32,
    /// A longer gap between polls could miss an outcome.
    pub longest_gap: Option<Duration>,
}

/// A backend's account of itself.
#[derive(Clone, Debug, Default)]
pub struct About {
    /// The scheduler's name, such as `SLURM`.
    pub system: String,
    pub version: Option<String>,
    /// Further facts as (topic, text), for `drmaa doctor`.
    pub facts: Vec<(String, String)>,
}

/// A scheduler. Calls come from many threads, and after a fork from the child too (see `sys::sync`).
pub trait Backend: Send + Sync {
    fn about(&self) -> About;

    /// Submits a job or an array: all of it, or nothing. The category is already part of `spec.native`.
    fn submit(&self, spec: &JobSpec) -> Result<Submitted>;

    /// Reports on any jobs, whoever submitted them, from data at most `max_age` old.
    fn look_up(&self, jobs: &[JobId], max_age: Duration) -> Result<Vec<(JobId, Report)>>;

    /// Refreshes the followed jobs with one query; calls never overlap. A backend that knows what changed
    /// may report only that and [`Query::touched`]. Reports on other jobs are ignored.
    fn poll(&self, query: &dyn Query) -> Result<Vec<(JobId, Report)>> {
        self.look_up(&query.unfinished(), Duration::ZERO)
    }

    /// Acts on jobs, and gives those that it could not act on.
    fn control(&self, jobs: &[JobId], action: Action) -> Result<Vec<(JobId, Error)>>;

    /// The jobs that the scheduler lists: the user's own, or everybody's.
    fn jobs(&self, all_users: bool) -> Result<Vec<(JobId, Arc<Status>)>>;

    /// One snapshot of the machines and queues.
    fn cluster(&self) -> Result<Cluster>;

    /// What ended jobs used, where that takes a query of its own. A job may be left out; so may all, on a failure.
    /// The first job is needed now, and the others if they cost nothing more.
    fn usage(&self, _jobs: &[JobId]) -> Vec<(JobId, crate::job::Usage)> {
        Vec::new()
    }

    fn reservations(&self) -> Result<&dyn Reservations> {
        Err(ErrorKind::Unsupported
            .because(format!("the {} backend has no reservations", self.about().system)))
    }

    fn pace(&self) -> Pace {
        Pace::default()
    }
}

/// Starts the backend that a contact names.
pub fn open(contact: &Contact, config: &Config, cue: Cue) -> Result<Arc<dyn Backend>> {
    match contact.name() {
        "slurm" => Ok(Arc::new(slurm::Slurm::open(contact, config, cue)?)),
        "dummy" => Ok(Arc::new(dummy::Dummy::open(contact, config, cue)?)),
        _ => pool::open(contact, config, cue),
    }
}
