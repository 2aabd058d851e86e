//! Deciding which pools could run a job, and what pilot each would have to request for it.

use std::collections::BTreeSet;
use std::ffi::OsString;

use drmaa_core::cluster::{Cluster, JobShape, Memory, Queue};
use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::ResourceRequest;
use drmaa_core::job::options::Options;
use drmaa_pool::features::FeatureSets;
use drmaa_pool::request::{self, is_among, on_one_machine};
use drmaa_pool::work::{
    self, AllocationRequest, Digest, Lifetime, Remote, Requirements, Resources, Route, Scaling, WorkerSource,
};

use super::pools::Pool;
use crate::transport::commands::Commands;

/// What pilots are called in Slurm.
pub const PILOT_NAME: &str = "drmaa-pilot";
const DEFAULT_CPUS: u32 = 8;
const DEFAULT_SECONDS: u64 = 2 * 3600;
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

#[derive(Clone, Debug)]
pub struct Placement {
    pub needs: Requirements,
    pub partition: String,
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

/// A pool with what it leaves open filled in for this cluster.
pub struct PoolPlan {
    pool: Pool,
    seconds: u64,
    /// What its pilots get when no job asks for more memory.
    room: Resources,
    has_fixed_memory: bool,
    pub source: (Digest, WorkerSource),
}

fn gpu_model(request: &ResourceRequest) -> Option<String> {
    request.gpus_on_one_node()?.model
}

fn fits(cluster: &Cluster, options: &Options) -> Result<(), Rejection> {
    JobShape::of(options).map_err(|error| error.message).and_then(|request| cluster.fits(&request))
}

impl PoolPlan {
    pub fn new(pool: &Pool, cluster: &Cluster, commands: &Commands) -> Result<Self> {
        let unusable =
            |why: String| ErrorKind::Configuration.because(format!("pilot pool {}: {why}", pool.name));
        let queues: Vec<&Queue> = match pool.options.text("partition") {
            Some(names) => names.split(',').filter_map(|name| cluster.queue(name)).collect(),
            None => cluster.queues.iter().filter(|queue| queue.is_default).collect(),
        };
        let mut pool = pool.clone();
        if let [queue] = queues[..] {
            pool.options.set("partition", Some(queue.name.as_str().into()));
        }
        let longest = queues.iter().filter_map(|queue| queue.max_time).min();
        let minutes =
            pool.request.time_limit.unwrap_or(DEFAULT_SECONDS.min(longest.unwrap_or(u64::MAX))).div_ceil(60);
        pool.options.set("time", Some(minutes.to_string().into()));
        let mut room = on_one_machine(&pool.request);
        if !pool.options.has("cpus-per-task") && !pool.options.has("cpus-per-gpu") {
            let widths =
                queues.iter().flat_map(|queue| cluster.machines_of(queue)).map(|machine| machine.cpus as u32);
            let width = if pool.options.has("exclusive") {
                widths.min()
            } else {
                widths.max().map(|most| most.min(DEFAULT_CPUS))
            };
            pool.options.set("cpus-per-task", Some(width.unwrap_or(1).to_string().into()));
            room = on_one_machine(&ResourceRequest::default().with(&pool.options)?);
        }
        let has_fixed_memory = room.megabytes > 0;
        let smallest = || {
            queues.iter().flat_map(|queue| cluster.machines_of(queue)).map(|machine| machine.memory_mb).min()
        };
        room.megabytes = match queues.first().and_then(|queue| queue.default_memory) {
            _ if has_fixed_memory => room.megabytes,
            _ if pool.options.has("mem") => smallest().unwrap_or(0),
            Some(Memory::PerCpu(each)) => each * u64::from(room.cpus),
            Some(Memory::PerGpu(each)) => each * u64::from(room.gpus),
            Some(Memory::PerMachine(all)) => all,
            None => 0,
        };
        if queues.is_empty() {
            return Err(unusable(format!(
                "the cluster has no {} partition",
                pool.options.text("partition").unwrap_or("default")
            )));
        }
        let mut common = pool.options.clone();
        common.remove("constraint");
        let supply = Scaling::OnDemand { most: pool.max_pilots };
        let source = source(&pool, commands, &common, supply, Lifetime::Seconds(60 * minutes))?;
        let has_fixed_memory = has_fixed_memory || pool.options.has("mem");
        Ok(Self { pool, seconds: 60 * minutes, room, has_fixed_memory, source })
    }

    /// The pilot that would suit the job.
    fn order(&self, job: &PlacementRequest, cluster: &Cluster) -> Result<AllocationRequest, Rejection> {
        let (pool, wanted) = (&self.pool, job.amounts);
        job.agrees_with(&pool.options)?;
        if job.time_limit.is_some_and(|seconds| seconds.saturating_add(OVERHEAD_SECONDS) > self.seconds) {
            return Err(format!("it is too long for pilots of {} minutes", self.seconds / 60));
        }
        let mut room = Resources {
            megabytes: if self.has_fixed_memory { self.room.megabytes } else { u64::MAX },
            ..self.room
        };
        if !wanted.fit_in(room) || job.gpu_model.is_some() && job.gpu_model != gpu_model(&pool.request) {
            return Err(format!("it needs {wanted}, and a pilot has {}", self.room));
        }
        let mut own = Options::default();
        let features = self
            .features(&job.constraint, cluster)
            .ok_or_else(|| format!("no pilot would have {}", job.constraint))?;
        if !features.is_empty() {
            own.set("constraint", Some(features.to_string().into()));
        }
        // Memory for as many such jobs as the CPUs allow, or else as a node has room for.
        let mut times = wanted.times_in(room);
        loop {
            room.megabytes = self.room.megabytes;
            own.remove("mem");
            if !self.has_fixed_memory && wanted.megabytes.saturating_mul(times.into()) > room.megabytes {
                room.megabytes = wanted.megabytes.saturating_mul(times.into());
                own.set("mem", Some(room.megabytes.to_string().into()));
            }
            let mut all = pool.options.clone();
            all.overlay(own.clone());
            match fits(cluster, &all) {
                Ok(()) => return Ok(AllocationRequest { arguments: own.arguments(), room }),
                Err(why) if times == 1 || !own.has("mem") => return Err(why),
                Err(_) => times -= times.div_ceil(4),
            }
        }
    }

    /// What to ask of a pilot's node. `None` if the pool can't meet the constraint.
    fn features(&self, constraint: &FeatureSets, cluster: &Cluster) -> Option<FeatureSets> {
        let known: BTreeSet<&str> =
            cluster.machines.iter().flat_map(|machine| &machine.features).map(String::as_str).collect();
        let is_feature = |name: &str| known.contains(name);
        let rest =
            constraint.without(|name| self.pool.tags.contains(name) || name == "gpu" && self.room.gpus > 0);
        // Only a running pilot can tell what its probe prints.
        let possible =
            rest.narrowed(|names| self.pool.probe.is_some() || names.iter().all(|name| is_feature(name)))?;
        possible.without(|name| !is_feature(name)).and(&self.pool.constraint)
    }
}

pub fn place(job: &PlacementRequest, plans: &[PoolPlan], cluster: &Cluster) -> Result<Placement, Rejection> {
    let (mut routes, mut rejections, mut first) = (Vec::new(), Vec::new(), None);
    for plan in plans {
        match plan.order(job, cluster) {
            Ok(order) => {
                let first: &PoolPlan = first.get_or_insert(plan);
                // A job may use a GPU pilot's spare CPUs, but no GPU is allocated for it where another pool would do.
                let is_wasteful = job.amounts.gpus == 0 && plan.room.gpus > 0 && first.room.gpus == 0;
                routes.push(Route { source: plan.source.0, order: (!is_wasteful).then_some(order) });
            }
            Err(why) => rejections.push(format!("pool {}: {why}", plan.pool.name)),
        }
    }
    let first = first
        .ok_or_else(|| if plans.is_empty() { "there is no pool".into() } else { rejections.join("; ") })?;
    Ok(Placement {
        needs: job.needs(routes),
        partition: first.pool.options.text("partition").unwrap_or_default().into(),
    })
}
