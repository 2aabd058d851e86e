//! What a client and the dispatcher say to each other, in `wire`'s frames. Each request gets one reply.

use std::sync::Arc;

use drmaa_core::error::Error;
use drmaa_core::job::{Action, JobKey, Status};
use serde::{Deserialize, Serialize};

use crate::work::{Context, NumberedSubmission, Submission};

/// The dispatcher sends it first on each connection. Clients and dispatchers outlive upgrades, so messages are only
/// added, at the end. An older dispatcher hangs up on a request that it doesn't know.
pub const VERSION: u32 = 1;

/// A place in one dispatcher's list of changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// Random for each run of the dispatcher.
    pub run: u64,
    pub position: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Submit {
        submission: Box<Submission>,
        /// Sent only after [`Reply::NeedsContext`].
        context: Option<Box<Context>>,
        /// An earlier attempt may have arrived.
        is_repeat: bool,
    },
    /// Reports on `jobs`, and on those that changed after `since`.
    Look {
        jobs: Vec<JobKey>,
        since: Option<Cursor>,
    },
    Control(Vec<JobKey>, Action),
    List,
    Workers,
    /// From now on the connection gets a byte whenever jobs have changed, and nothing else.
    Watch,
    /// Reports on every task of these arrays.
    Tasks(Vec<u64>),
    /// From a proxy, which numbers the jobs itself.
    SubmitNumbered(Box<NumberedSubmission>, Option<Box<Context>>),
    /// Reports on the jobs of the submission with this token.
    Find(u64),
}

impl Request {
    pub(crate) fn changes_jobs(&self) -> bool {
        matches!(self, Self::Submit { .. } | Self::SubmitNumbered(..) | Self::Control(..))
    }

    /// Those of the jobs that it names.
    pub(crate) fn numbers(&self) -> Vec<u64> {
        let awaited = |submission: &Submission| {
            submission
                .terms
                .dependency
                .conditions
                .iter()
                .filter_map(|each| Some(each.target()?.number))
                .collect()
        };
        match self {
            Self::Submit { submission, .. } => awaited(submission),
            Self::SubmitNumbered(numbered, _) => awaited(&numbered.submission),
            Self::Look { jobs, .. } | Self::Control(jobs, _) => jobs.iter().map(|job| job.number).collect(),
            Self::Tasks(arrays) => arrays.clone(),
            Self::List | Self::Workers | Self::Watch | Self::Find(_) => Vec::new(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Submitted(u64, Arc<Status>),
    NeedsContext,
    Refused(Error),
    Jobs(Vec<(JobKey, Found)>, Cursor),
    /// The changes since the cursor are not known.
    OutOfDate,
    /// The jobs that were not acted on.
    Controlled(Vec<(JobKey, Error)>),
    Workers(Vec<WorkerSummary>),
    /// To a proxy, unasked: first when it connects, and then whenever jobs have changed.
    Changed,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Found {
    Here(Arc<Status>),
    /// It belongs to the pool of this name, which shares the state directory. A pool that several machines share
    /// names itself for a job that it can't see yet, or has forgotten.
    Elsewhere(String),
    Nowhere,
}

/// A worker, or a request for one that keeps failing.
#[derive(Debug, Serialize, Deserialize)]
pub struct WorkerSummary {
    /// Slurm's id for its allocation.
    pub allocation: Option<String>,
    pub used_cpus: u32,
    /// For a person.
    pub text: String,
}

impl WorkerSummary {
    const DISPATCHER: &str = "dispatcher: ";

    pub(crate) fn of_dispatcher(allocation: &str, text: &str) -> Self {
        Self {
            allocation: Some(allocation.into()),
            used_cpus: 0,
            text: format!("{}{text}", Self::DISPATCHER),
        }
    }

    /// A title and a description.
    #[doc(hidden)]
    pub fn for_display(&self) -> (String, String) {
        let (kind, text) = self
            .text
            .strip_prefix(Self::DISPATCHER)
            .map_or(("pilot", &*self.text), |text| ("dispatcher", text));
        (self.allocation.as_ref().map_or(kind.into(), |id| format!("{kind} {id}")), text.into())
    }
}

/// The first argument that makes the `drmaa` executable one of a pool's processes.
pub const HELPER_ARGUMENT: &str = "--pool-helper";
