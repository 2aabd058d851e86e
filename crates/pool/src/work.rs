//! What a client hands to the dispatcher. The journal stores these types, so a change needs a new version of it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::time::Duration;

use drmaa_core::job::Array;
use drmaa_core::job::dependency::Dependency;
use drmaa_core::job::launch::Launch;
use serde::{Deserialize, Serialize};

use crate::features::FeatureSets;

/// Stands for a value in messages, so that the value itself is sent once.
pub type Digest = u64;

pub fn digest(value: &impl Hash) -> Digest {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resources {
    pub cpus: u32,
    pub megabytes: u64,
    pub gpus: u32,
}

impl Resources {
    pub fn fit_in(self, room: Self) -> bool {
        self.cpus <= room.cpus && self.megabytes <= room.megabytes && self.gpus <= room.gpus
    }

    /// How many times they fit.
    pub fn times_in(self, room: Self) -> u32 {
        let by_memory = room.megabytes.checked_div(self.megabytes).and_then(|times| times.try_into().ok());
        let each = [room.cpus.checked_div(self.cpus), by_memory, room.gpus.checked_div(self.gpus)];
        each.into_iter().flatten().min().unwrap_or(u32::MAX)
    }

    /// What is left after `times` times `taken`, and never less than nothing.
    pub fn without(self, taken: Self, times: u32) -> Self {
        Self {
            cpus: self.cpus.saturating_sub(taken.cpus.saturating_mul(times)),
            megabytes: self.megabytes.saturating_sub(taken.megabytes.saturating_mul(times.into())),
            gpus: self.gpus.saturating_sub(taken.gpus.saturating_mul(times)),
        }
    }

    pub fn with(self, more: Self) -> Self {
        Self {
            cpus: self.cpus + more.cpus,
            megabytes: self.megabytes + more.megabytes,
            gpus: self.gpus + more.gpus,
        }
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let plural = |count| if count == 1 { "" } else { "s" };
        write!(out, "{} CPU{}", self.cpus, plural(self.cpus))?;
        if self.megabytes > 0 {
            write!(out, ", {} MB", self.megabytes)?;
        }
        if self.gpus > 0 {
            write!(out, ", {} GPU{}", self.gpus, plural(self.gpus))?;
        }
        Ok(())
    }
}

/// What a job asks of a worker. Jobs with equal needs are interchangeable to the queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Requirements {
    pub resources: Resources,
    pub seconds: Option<u64>,
    pub constraint: FeatureSets,
    /// The sources whose workers may take it, best first.
    pub routes: Vec<Route>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Route {
    pub source: Digest,
    /// How to get a worker that suits the job, from a source that makes them on demand.
    pub order: Option<AllocationRequest>,
}

/// A request for one worker.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AllocationRequest {
    /// They follow the source's launcher.
    pub arguments: Vec<OsString>,
    /// What the worker will have at least.
    pub room: Resources,
}

/// Where workers come from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WorkerSource {
    pub name: String,
    /// The command that starts a worker elsewhere and carries its standard streams. Empty for this machine.
    pub launcher: Vec<OsString>,
    pub supply: Scaling,
    pub lifetime: Lifetime,
    /// A worker is released after this long without a job.
    pub idle_seconds: u32,
    /// Capabilities of each of its workers.
    pub tags: BTreeSet<String>,
    pub remote: Option<Remote>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Scaling {
    /// These workers, and no others.
    Fixed(Vec<AllocationRequest>),
    /// Up to `most` workers, as the waiting jobs' routes request them.
    OnDemand { most: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Lifetime {
    Endless,
    /// From each worker's start.
    Seconds(u64),
    /// In seconds since the epoch.
    Until(i64),
}

/// What a worker on a node of a cluster needs to know.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Remote {
    pub scontrol: PathBuf,
    /// Given if the worker's allocation is its own, and must end with it.
    pub scancel: Option<PathBuf>,
    /// Shell text that prints more capabilities.
    pub probe: Option<String>,
    /// A worker that doesn't answer for this long is lost.
    pub patience_seconds: u32,
}

impl Remote {
    pub(crate) fn lost_after(&self) -> Duration {
        Duration::from_secs(self.patience_seconds.into())
    }

    pub(crate) fn owns_allocation(&self) -> bool {
        self.scancel.is_some()
    }
}

/// What jobs inherit from the process that submits them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Inheritance {
    pub environment: Vec<(OsString, OsString)>,
    pub umask: u32,
    pub niceness: i32,
    pub limits: Vec<(String, u64)>,
}

/// What many submissions share.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Context {
    pub inheritance: Inheritance,
    pub sources: Vec<(Digest, WorkerSource)>,
}

/// The part of a submission that only the worker reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    pub launch: Launch,
    /// Variables that describe the job, below its own.
    pub variables: Vec<(String, OsString)>,
}

/// When and how often a submission's jobs may run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchedulingParams {
    pub name: String,
    pub queue: String,
    pub hold: bool,
    pub rerunnable: bool,
    pub nice: i32,
    pub start_after: Option<i64>,
    pub deadline: Option<i64>,
    pub dependency: Dependency,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Submission {
    /// Random, so that a submission that is sent twice is accepted once.
    pub token: u64,
    pub context: Digest,
    pub array: Option<Array>,
    pub terms: SchedulingParams,
    pub needs: Requirements,
    /// A [`Program`], encoded: it takes a fraction of the memory.
    pub program: Vec<u8>,
}

#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NumberedSubmission {
    pub number: u64,
    pub time: i64,
    pub submission: Submission,
    /// An earlier attempt may have arrived under another number.
    pub is_repeat: bool,
}
