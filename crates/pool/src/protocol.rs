//! What a client and the dispatcher say to each other, in `wire`'s frames. Each request gets one reply.

use std::sync::Arc;

use drmaa_core::error::Error;
use drmaa_core::job::{Action, JobKey, Status};
use serde::{Deserialize, Serialize};

use crate::work::{Context, Submission};

/// Changes with any message here. The dispatcher sends it first on each connection.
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
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Found {
    Here(Arc<Status>),
    /// It belongs to the pool of this name, which shares the state directory.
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

/// The first argument that makes the `drmaa` executable a dispatcher or a worker.
pub const HELPER_ARGUMENT: &str = "--pool-helper";
