//! The part of a job that decides which pools could run it, and the answer.

use std::ffi::OsString;
use std::sync::atomic::AtomicBool;

use drmaa_core::error::Result;
use drmaa_core::job::ResourceRequest;
use drmaa_core::job::options::Options;
use drmaa_pool::features::FeatureSets;
use drmaa_pool::request::{self, is_among, on_one_machine};
use drmaa_pool::work::{
    self, Digest, Lifetime, Remote, Requirements, Resources, Route, Scaling, WorkerSource,
};

use super::pools::Pool;
use crate::transport::commands::Commands;

/// What pilots are called in Slurm.
pub const PILOT_NAME: &str = "drmaa-pilot";
/// They say where and on whose account a job runs. Each set of their values has its own default pool.
pub const SCOPE: &str = "account partition qos reservation wckey";
/// Of a pilot's time, this much is for starting and ending it.
pub const OVERHEAD_SECONDS: u64 = 30;

/// A pilot can give these to a job, or they make no difference on one node.
const ANY_PILOT_CAN_SERVE: &str = "comment constraint contiguous cpus-per-gpu gpus gpus-per-node gpus-per-task gres mail-user \
    mem-per-gpu no-kill nodes oversubscribe partition";

/// Why no pilot can run a job.
pub type Rejection = String;

/// The part of a job that decides which pilots can run it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlacementRequest {
    pub amounts: Resources,
    pub gpu_model: Option<String>,
    pub time_limit: Option<u64>,
    pub constraint: FeatureSets,
    partition: Option<String>,
    /// Options that a pilot must have been allocated with.
    others: Vec<(String, Option<OsString>)>,
}

impl PlacementRequest {
    pub fn of(options: &Options, request: &ResourceRequest) -> Result<Self, Rejection> {
        if request.min_nodes() > 1 {
            return Err("it needs several nodes".into());
        }
        if request.has_other_gres() {
            return Err("it needs generic resources other than GPUs of one type".into());
        }
        if options.has("mem") && on_one_machine(request).megabytes == 0 {
            return Err("it needs all of a node's memory".into());
        }
        let others = options
            .iter()
            .filter(|(name, _)| !is_among(name, request::HONOURED) && !is_among(name, ANY_PILOT_CAN_SERVE));
        Ok(Self {
            amounts: on_one_machine(request),
            gpu_model: gpu_model(request),
            time_limit: request.time_limit,
            constraint: options
                .read("constraint", FeatureSets::parse)
                .map_err(|error| error.message)?
                .unwrap_or_default(),
            partition: options.text("partition").map(Into::into),
            others: others.map(|(name, value)| (name.into(), value.map(Into::into))).collect(),
        })
    }

    /// Its options that are among [`SCOPE`].
    pub fn scope(&self) -> Options {
        let mut options = Options::default();
        for name in SCOPE.split(' ') {
            let own =
                self.others.iter().find(|(other, _)| other == name).and_then(|(_, value)| value.clone());
            let value = if name == "partition" { self.partition.clone().map(Into::into) } else { own };
            value.into_iter().for_each(|value| options.set(name, Some(value)));
        }
        options
    }

    /// Checks the partition, the account and so on against those of an allocation.
    pub fn agrees_with(&self, allocation: &Options) -> Result<(), Rejection> {
        let offered = allocation.text("partition").unwrap_or_default();
        if let Some(wanted) = &self.partition
            && !offered.split(',').all(|name| wanted.split(',').any(|other| other == name))
        {
            return Err(format!("it is for partition {wanted}"));
        }
        let differs = |(name, value): &&(String, Option<OsString>)| {
            !allocation.iter().any(|option| option == (name, value.as_deref()))
        };
        self.others
            .iter()
            .find(differs)
            .map_or(Ok(()), |(name, _)| Err(format!("it has a --{name} of its own")))
    }

    pub fn needs(&self, routes: Vec<Route>) -> Requirements {
        Requirements {
            resources: self.amounts,
            seconds: self.time_limit,
            constraint: self.constraint.clone(),
            routes,
        }
    }
}

#[derive(Debug)]
pub struct Placement {
    pub needs: Requirements,
    pub partition: String,
    /// They include those of its routes.
    pub sources: Vec<(Digest, WorkerSource)>,
    /// The best of its pools.
    pub pool: Pool,
    /// A dispatcher's job that suits that pool has been described.
    pub has_dispatcher_job: AtomicBool,
}

/// How a pool's workers are started.
pub fn source(
    pool: &Pool,
    commands: &Commands,
    options: &Options,
    supply: Scaling,
    lifetime: Lifetime,
) -> Result<(Digest, WorkerSource)> {
    let name = format!("--job-name={PILOT_NAME}");
    let always =
        [&name, "--nodes=1", "--ntasks=1", "--mpi=none", "--chdir=/", "--propagate=NONE"].map(OsString::from);
    let owns_allocations = matches!(supply, Scaling::OnDemand { .. });
    let source = WorkerSource {
        name: pool.name.clone(),
        launcher: [commands.path("srun")?.into()]
            .into_iter()
            .chain(always)
            .chain(options.arguments())
            .collect(),
        supply,
        lifetime,
        idle_seconds: pool.idle_seconds,
        tags: pool.tags.clone(),
        remote: Some(Remote {
            scontrol: commands.path("scontrol")?,
            scancel: owns_allocations.then(|| commands.path("scancel")).transpose()?,
            probe: pool.probe.clone(),
            patience_seconds: pool.patience_seconds,
        }),
    };
    Ok((work::digest(&source), source))
}

pub fn gpu_model(request: &ResourceRequest) -> Option<String> {
    request.gpus_on_one_node()?.model
}
