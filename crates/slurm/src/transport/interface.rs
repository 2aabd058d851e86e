//! The calls that are made for each job, and that a transport can therefore make faster. All other calls go
//! through Slurm's commands.

use drmaa_core::error::{Error, Result};
use drmaa_core::job::{Action, JobId};

use super::batch::BatchJob;
use super::squeue::Scope;
use crate::errors::Complaint;
use crate::record::Record;

/// `cluster` is `None` for the local one. `clusters` may name several, as `--clusters` does.
pub trait Transport: Send + Sync {
    /// Which transport this is, and why, for a person.
    fn describe(&self) -> String;

    /// Makes one request to submit a job, and marks it with `tag`.
    fn submit(&self, batch: &BatchJob, tag: u64) -> Sent;

    /// A whole answer, or an error.
    fn list(&self, clusters: Option<&str>, scope: &Scope) -> Result<Vec<Record>>;

    /// Whether [`Self::list`] runs `squeue`.
    fn uses_squeue(&self, cluster: Option<&str>) -> bool;

    /// Acts on jobs that are named as in `12` or `12_[3-5]`, and gives Slurm's refusals.
    fn control(&self, cluster: Option<&str>, targets: &[String], action: Action) -> Result<Vec<Complaint>>;

    /// The caller waits for jobs, so callbacks at their ends are worth asking for.
    fn expect_waits(&self) {}

    /// The jobs with these tags have ended.
    fn note_ends(&self, _tags: &mut dyn Iterator<Item = u64>) {}
}

/// What came of one request.
#[derive(Debug, PartialEq)]
pub enum SubmitResult {
    Accepted(JobId),
    /// No request was made. The error tells whether to try again.
    NotSent(Error),
    /// There is no job.
    Refused(Error),
    /// There may be a job, now or later.
    Unanswered(Error),
    /// A wrapper around `sbatch` failed, in words that Slurm doesn't use. There may be a job, or it may be a refusal.
    Unclear(Error),
}

impl SubmitResult {
    pub fn error(&self) -> Option<&Error> {
        match self {
            Self::Accepted(_) => None,
            Self::NotSent(error) | Self::Refused(error) | Self::Unanswered(error) | Self::Unclear(error) => {
                Some(error)
            }
        }
    }
}

/// Who made a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    /// libslurm or `sbatch` itself, so the job has the caller's uid and the session id that was sent.
    Slurm,
    /// A wrapper, which may run `sbatch` in another session or as another user, and need not do so for every job.
    Wrapper,
    /// `sbatch --uid`.
    OtherUser,
}

pub struct Sent {
    pub attempt: SubmitResult,
    pub sender: Sender,
    /// It is 0 if it is not known.
    pub session: u32,
}
