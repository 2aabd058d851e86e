//! Where jobs run. The session core sees only the [`Backend`] trait.

pub mod dummy;
mod kind;
mod remote;
mod settings;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cluster::Cluster;
use crate::cluster::accounting::Accounting;
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Action, Identity, JobId, JobSpec, Status, Usage};
use crate::reservation::Reservations;

pub use kind::{BackendKind, Capabilities, IdScope, Warning};
pub use remote::{Account, FORWARDED, RemoteHost};
pub use settings::ContactSettings;

/// A backend calls this when a job may have changed, so that the session polls at once. It may do so from any
/// thread, but with none of its locks held.
pub type Notifier = Arc<dyn Fn() + Send + Sync>;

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

/// What is noted of a submission before it is sent. Stored sessions keep it as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SentSubmission {
    /// Its [`JobSpec::token`].
    pub token: u64,
    /// In seconds since the epoch.
    pub time: i64,
    /// Its `--clusters`.
    pub clusters: Option<String>,
}

/// The scheduler's limits on arrays. `None` is no limit.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ArrayLimits {
    /// Every index must be below this.
    pub index_bound: Option<u32>,
    /// How many jobs and tasks the scheduler can hold, for all its users together.
    pub capacity: Option<usize>,
}

/// A job with its last status, by which a backend tells it from other jobs that have the same id.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tracked {
    pub id: JobId,
    /// `None` stands for whichever job has the id now, or had it last.
    pub last: Option<Arc<Status>>,
}

impl Tracked {
    pub fn new(id: JobId, last: Arc<Status>) -> Self {
        Self { id, last: Some(last) }
    }

    pub fn from_ids(jobs: &[JobId]) -> Vec<Self> {
        jobs.iter().cloned().map(Into::into).collect()
    }

    pub fn identity(&self) -> Option<&Identity> {
        self.last.as_ref()?.identity.as_deref()
    }

    /// Whether a status that is held under the same id is this job's.
    pub fn is_job_of(&self, status: &Status) -> bool {
        self.last.as_ref().is_none_or(|last| match (&last.identity, &status.identity) {
            (Some(ours), Some(theirs)) => ours.is_same(theirs),
            _ => last.submitted == status.submitted && last.owner == status.owner,
        })
    }
}

impl From<JobId> for Tracked {
    fn from(id: JobId) -> Self {
        Self { id, last: None }
    }
}

/// The part of a poll that needs a service which may be slow, such as accounting.
pub type Deferred = Box<dyn FnOnce() -> Result<Vec<(Tracked, Report)>> + Send>;

/// What a poll found.
#[derive(Default)]
#[non_exhaustive]
pub struct Polled {
    pub reports: Vec<(Tracked, Report)>,
    /// The jobs that the scheduler's budget left for a later poll.
    pub skipped: Vec<JobId>,
    /// More jobs, and the work that reports on them. It runs in a thread of its own. If it has not started by the
    /// next poll, that poll's work replaces it.
    pub deferred: Option<(Vec<JobId>, Deferred)>,
}

impl From<Vec<(JobId, Report)>> for Polled {
    fn from(reports: Vec<(JobId, Report)>) -> Self {
        Self {
            reports: reports.into_iter().map(|(id, report)| (id.into(), report)).collect(),
            ..Self::default()
        }
    }
}

pub fn ids_of(jobs: &[Tracked]) -> Vec<JobId> {
    jobs.iter().map(|job| job.id.clone()).collect()
}

pub fn tasks_among(jobs: Vec<(JobId, Arc<Status>)>, arrays: &[JobId]) -> Vec<JobId> {
    let arrays: BTreeSet<_> = arrays.iter().collect();
    jobs.into_iter()
        .map(|(id, _)| id)
        .filter(|id| id.task.is_some() && arrays.contains(&id.with_task(None)))
        .collect()
}

/// The jobs that a poll is about.
pub trait Query {
    /// Every job without an outcome. Take this before asking the scheduler, so that it knows them all.
    fn unfinished(&self) -> Vec<JobId>;
    /// Those of them that were added, controlled or asked about since the last poll that succeeded.
    fn touched(&self) -> &[JobId];

    /// [`Self::unfinished`] with their statuses, in order of id.
    fn tracked(&self) -> Vec<Tracked> {
        self.unfinished().into_iter().map(Into::into).collect()
    }

    /// The jobs that this poll must not skip.
    fn required(&self) -> &[JobId] {
        &[]
    }

    /// The jobs that a caller waits for, if they are few.
    fn awaited(&self) -> &[JobId] {
        &[]
    }
}

/// How often a backend may be polled, and how often it must be.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// Requests to a shared controller in one poll. With 0, a poll costs nothing, and follows a submission or a
    /// notification at once.
    pub requests: u32,
    /// A longer gap between polls could miss an outcome.
    pub longest_gap: Option<Duration>,
    /// A shorter gap would take too much of the controller's time.
    pub shortest_gap: Duration,
    /// How many of those requests the controller allows. Without it, they are not counted.
    pub rate_limit: Option<RateLimit>,
}

/// Polls may make `burst` requests at once, and after that `per_second`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RateLimit {
    pub burst: u32,
    pub per_second: u32,
}

impl RateLimit {
    pub const fn new(burst: u32, per_second: u32) -> Self {
        Self { burst, per_second }
    }

    /// The time in which that many requests are earned.
    pub fn time_for(self, requests: f64) -> Duration {
        Duration::from_secs_f64(requests.max(0.0) / f64::from(self.per_second.max(1)))
    }
}

/// What a backend says about itself.
#[derive(Clone, Debug, Default)]
pub struct About {
    /// The scheduler's name, such as `SLURM`.
    pub system: String,
    pub version: Option<String>,
    /// Further facts as (topic, text). They are for people to read, and their wording may change.
    pub facts: Vec<(String, String)>,
    /// What the scheduler's setup means for its users.
    pub warnings: Vec<Warning>,
}

/// The name of the cluster that a backend's job ids belong to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClusterName {
    /// The scheduler has said so.
    Confirmed(String),
    /// The scheduler doesn't answer, and this machine's configuration says so.
    Configured(String),
}

/// A scheduler. Calls come from many threads, and after a fork from the child too (see `sys::sync`).
pub trait Backend: Send + Sync {
    fn about(&self) -> About;

    /// Submits a job or an array: all of it, or nothing. A session has already parsed the job's category and
    /// native specification into `spec.options`. DRMAA 1.0 tries again after an error that is [`Error::retryable`].
    fn submit(&self, spec: &JobSpec) -> Result<Submitted>;

    /// Reports on any jobs, whoever submitted them, from data at most `max_age` old.
    fn look_up(&self, jobs: &[JobId], max_age: Duration) -> Result<Vec<(JobId, Report)>>;

    /// Refreshes the followed jobs with one query; calls never overlap. A backend that knows what changed
    /// may report only that and [`Query::touched`]. Reports on other jobs are ignored.
    fn poll(&self, query: &dyn Query) -> Result<Vec<(JobId, Report)>> {
        self.look_up(&query.unfinished(), Duration::ZERO)
    }

    /// What a session calls for [`Self::poll`]. A backend whose ids come round again implements this and the
    /// other two `_tracked` methods.
    fn poll_tracked(&self, query: &dyn Query) -> Result<Polled> {
        self.poll(query).map(Into::into)
    }

    /// Acts on jobs, and gives those that it could not act on.
    fn control(&self, jobs: &[JobId], action: Action) -> Result<Vec<(JobId, Error)>>;

    /// [`Self::control`] that leaves alone any other job with one of the ids.
    fn control_tracked(&self, jobs: &[Tracked], action: Action) -> Result<Vec<(JobId, Error)>> {
        self.control(&ids_of(jobs), action)
    }

    /// The jobs that the scheduler lists: the user's own, or everybody's.
    fn jobs(&self, all_users: bool) -> Result<Vec<(JobId, Arc<Status>)>>;

    /// The listed tasks of these arrays. An id that is no array is passed over.
    fn tasks(&self, arrays: &[JobId]) -> Result<Vec<JobId>> {
        Ok(tasks_among(self.jobs(false)?, arrays))
    }

    /// [`Self::tasks`] together with those that only the scheduler's records of ended jobs still have.
    fn recorded_tasks(&self, arrays: &[JobId]) -> Result<Vec<JobId>> {
        self.tasks(arrays)
    }

    /// The job or the tasks that a submission made, if it was sent held and they still are.
    fn find_held(&self, _sent: &SentSubmission) -> Result<Vec<(JobId, Arc<Status>)>> {
        Ok(Vec::new())
    }

    /// Asks that each of these queued tasks leave a record even if it is cancelled before it starts.
    fn keep_records(&self, _tasks: &[Tracked]) {}

    fn array_limits(&self) -> Result<ArrayLimits> {
        Ok(ArrayLimits::default())
    }

    /// Whether the job's outcome can be learned long after its end, by a process that didn't follow it.
    fn keeps_outcome(&self, _job: &JobId) -> bool {
        true
    }

    /// The files of a listed job's output and errors, where its status doesn't name one that it failed to open.
    fn output_files(&self, _job: &JobId) -> Vec<PathBuf> {
        Vec::new()
    }

    /// One snapshot of the machines and queues.
    fn cluster(&self) -> Result<Cluster>;

    /// [`Self::cluster`] for a caller that doesn't read its jobs, which are costly to list.
    fn machines(&self) -> Result<Cluster> {
        self.cluster()
    }

    /// What ended jobs used, where that takes a query of its own. A job may be left out; so may all, on a failure.
    /// The first job is needed now, and the others if they cost nothing more.
    fn usage(&self, _jobs: &[JobId]) -> Vec<(JobId, Usage)> {
        Vec::new()
    }

    /// [`Self::usage`] that never gives the figures of another job with one of the ids.
    fn usage_tracked(&self, jobs: &[Tracked]) -> Vec<(JobId, Usage)> {
        self.usage(&ids_of(jobs))
    }

    /// Whether [`Self::usage`] may keep a caller waiting for this job.
    fn usage_may_block(&self, _job: &JobId) -> bool {
        false
    }

    /// The caller waits for jobs, so it is worth hearing of their ends at once.
    fn expect_waits(&self) {}

    /// Its last session has closed, so calls that are under way should give up waiting.
    fn close(&self) {}

    /// Whether a job that [`Self::jobs`] lists is, as far as its record shows, the one that had the status `known`.
    fn is_same_job(&self, known: &Status, listed: &Status) -> bool {
        known
            .identity
            .as_ref()
            .zip(listed.identity.as_ref())
            .is_none_or(|(ours, theirs)| ours.is_same(theirs))
    }

    /// The other machine, if the scheduler is reached through a login on one.
    fn remote(&self) -> Option<&dyn RemoteHost> {
        None
    }

    fn cluster_name(&self) -> Option<ClusterName> {
        None
    }

    /// The limits that the scheduler puts on the users of a cluster.
    fn accounting(&self, _cluster: &Cluster) -> Result<Accounting> {
        Ok(Accounting::default())
    }

    /// A title and a description for each pilot that runs the user's jobs, or that fails to start.
    fn pilots(&self) -> Vec<(String, String)> {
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
