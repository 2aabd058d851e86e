//! All that the code which decides about jobs may ask of Slurm and of the clock. The simulation answers in
//! place of a real cluster.

use std::ops::Range;
use std::time::{Duration, Instant};

use drmaa_core::error::Result;
use drmaa_core::job::JobId;

use crate::record::Record;
use crate::transport::sacct::Account;
use crate::transport::sdiag::Statistics;
use crate::transport::squeue::Scope;

/// How long the controller's settings are trusted.
pub const SETTINGS_MAX_AGE: Duration = Duration::from_secs(600);

/// The controller's settings that following jobs depends on.
#[derive(Clone, Debug, Default)]
pub struct SiteSettings {
    pub cluster: Option<String>,
    /// Only slurmdbd knows of other clusters.
    pub has_slurmdbd: bool,
    /// slurmdbd keeps a record of each job.
    pub has_accounting: bool,
    /// How long an ended job stays listed. `None` is for ever.
    pub min_job_age: Option<Duration>,
    /// `PrivateData` hides other users' jobs.
    pub has_private_jobs: bool,
    pub max_job_count: Option<usize>,
    pub max_array_size: Option<u32>,
    pub next_number: Option<u64>,
}

impl SiteSettings {
    /// Each job must be asked about this often, or its end could be missed.
    pub fn longest_gap(&self) -> Option<Duration> {
        self.min_job_age.map(|age| age / 3)
    }

    /// How long a job that was seen unfinished keeps its number. That is `MinJobAge`, but at least 20 s, since no
    /// controller uses up all its numbers faster.
    pub fn number_is_safe_for(&self) -> Duration {
        self.min_job_age.map_or(Duration::MAX, |age| age.max(Duration::from_secs(20)))
    }
}

/// The answer to a request for a job's script. It comes even for a job that `PrivateData` hides.
#[derive(Clone, Debug, PartialEq)]
pub enum Script {
    /// It is empty for a job that has none.
    Text(String),
    OfAnotherUser,
    NoSuchJob,
}

/// `cluster` is `None` for the local one. `clusters` may name several, as `--clusters` does.
pub trait SlurmApi: Send + Sync {
    fn now(&self) -> Instant;
    /// The submitting machine's clock, which may be wrong or be stepped. It can make an answer cheaper, but never decides one.
    fn wall_clock(&self) -> i64;
    fn sleep(&self, time: Duration);
    /// Whether the last session has closed, so that nothing is worth waiting for.
    fn is_closed(&self) -> bool {
        false
    }
    fn random(&self) -> u64;
    /// The submitter's uid and name. On another machine, it may take a login to learn them.
    fn user(&self) -> Result<(u32, &str)>;
    /// Stops the submission with this tag, which got no answer. Tells whether it certainly can't be sent any more.
    fn end_submission(&self, _tag: u64) -> bool {
        true
    }

    fn site(&self, max_age: Duration) -> Result<SiteSettings>;
    fn statistics(&self, cluster: Option<&str>) -> Result<Statistics>;
    /// The cluster's own name and then its siblings', or nothing if it is in no federation.
    fn federation(&self, cluster: Option<&str>) -> Result<Vec<String>>;

    /// Whether [`Self::list`] runs `squeue`, which takes two requests and can't ask for root's jobs alone.
    fn uses_squeue(&self, cluster: Option<&str>) -> bool;
    /// A whole answer, or an error.
    fn list(&self, clusters: Option<&str>, scope: &Scope) -> Result<Vec<Record>>;
    /// `number` is the record's own.
    fn script(&self, cluster: Option<&str>, number: u64) -> Result<Script>;
    fn cancel(&self, job: &JobId) -> Result<()>;

    /// Every run of every job that ever had one of the ids. See [`crate::transport::sacct::query`].
    fn accounting_rows(
        &self,
        clusters: Option<&str>,
        ids: &[String],
        with_steps: bool,
        timeout: Duration,
    ) -> Result<Vec<Account>>;
    /// See [`crate::transport::sacct::submitted_with`].
    fn submitted_with(&self, clusters: Option<&str>, tag: &str, period: Range<i64>) -> Result<Option<JobId>>;
}

/// Jobs of a federation have their first cluster's id in the top six bits, and no other job has any of those.
pub fn is_federated(number: u64) -> bool {
    (1 << 26..0xffff_fff0).contains(&number)
}
