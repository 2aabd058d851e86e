//! Fitting a pool to the site, and a request for a pilot to a job.

use std::collections::BTreeSet;

use drmaa_core::cluster::Memory;
use drmaa_core::cluster::accounting::{Limits, stricter};
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::ResourceRequest;
use drmaa_core::job::options::Options;
use drmaa_pool::features::FeatureSets;
use drmaa_pool::request::on_one_machine;
use drmaa_pool::work::{AllocationRequest, Digest, Lifetime, Resources, Scaling, WorkerSource};

use super::dispatcher_job;
use super::placement::{self, OVERHEAD_SECONDS, PlacementRequest, gpu_model};
use super::pools::Pool;
use super::site::Site;

const DEFAULT_CPUS: u32 = 8;
const DEFAULT_SECONDS: u64 = 2 * 3600;
/// The least time that a pilot accepts is a multiple of this, so that jobs of about one length ask for the same pilot.
const LEAST_TIME_STEP: u64 = 15 * 60;

/// A pool with what it leaves open filled in for this cluster.
pub struct PoolPlan {
    pub pool: Pool,
    seconds: u64,
    /// What its pilots get when no job asks for more memory.
    pub room: Resources,
    has_fixed_memory: bool,
    /// What is left of them for a pilot.
    limits: Limits,
    /// What the dispatcher's job takes, if there is one.
    beside: Option<Resources>,
    pub source: (Digest, WorkerSource),
}

fn denied(why: String) -> Error {
    ErrorKind::Denied.because(why)
}

/// How long a pilot should be for jobs of that length: two hours, doubled until it is twice as long as they are.
pub fn seconds_for(job_seconds: u64) -> u64 {
    DEFAULT_SECONDS.saturating_mul(
        job_seconds.div_ceil(DEFAULT_SECONDS / 2).checked_next_power_of_two().unwrap_or(u64::MAX),
    )
}

fn set_number(options: &mut Options, name: &str, value: impl ToString) {
    options.set(name, Some(value.to_string().into()));
}

impl PoolPlan {
    /// Unless the pool has a time of its own, it is made for jobs of `job_seconds`. Its pilots leave room for a
    /// `dispatcher_job`, which has those configured options.
    pub fn new(
        pool: &Pool,
        site: &Site,
        job_seconds: Option<u64>,
        dispatcher_job: Option<&Options>,
    ) -> Result<Self> {
        let (mut pool, queues) = (pool.clone(), site.queues(&pool.options));
        if queues.is_empty() && site.is_predictable() {
            let name = pool.options.text("partition").unwrap_or("default");
            return Err(denied(format!("the cluster has no {name} partition")));
        }
        if let ([queue], false) = (&queues[..], site.has_filters()) {
            pool.options.set("partition", Some(queue.name.as_str().into()));
        }
        let machines = || queues.iter().flat_map(|queue| site.cluster.machines_of(queue));
        let (mut limits, default_memory) =
            (site.limits(&pool.options), queues.first().and_then(|queue| queue.default_memory));
        let core = machines().map(|machine| u64::from(machine.threads_per_core)).max().unwrap_or(1);
        let mut beside = None;
        if let Some(configured) = dispatcher_job {
            let (mut taken, nodes) = dispatcher_job::share(configured, &pool, site)?;
            taken.cpus = taken.cpus.next_multiple_of(core.max(1) as u32);
            let mut shared = site.shared_limits(&pool.options);
            if let [only] = Vec::from_iter(machines())[..]
                && nodes.contains(&only.name.as_str())
            {
                shared.cpus = stricter(shared.cpus, Some(only.cpus));
                shared.memory_mb = stricter(shared.memory_mb, Some(only.memory_mb));
                let has_memory =
                    ["mem", "mem-per-cpu", "mem-per-gpu"].iter().any(|name| pool.options.has(name));
                if default_memory.is_none() && !has_memory && taken.megabytes > 0 {
                    // It would get all of the node's.
                    set_number(
                        &mut pool.options,
                        "mem",
                        only.memory_mb.saturating_sub(taken.megabytes).max(1),
                    );
                }
            }
            limits.cpus = stricter(limits.cpus, shared.cpus.map(|all| all.saturating_sub(taken.cpus.into())));
            limits.memory_mb =
                stricter(limits.memory_mb, shared.memory_mb.map(|all| all.saturating_sub(taken.megabytes)));
            beside = Some(taken);
        }

        let usual = job_seconds.or(queues.iter().filter_map(|queue| queue.default_time).min()).unwrap_or(0);
        let longest = limits.wall_time.into_iter().chain(limits.cpu_time).min().unwrap_or(u64::MAX);
        let mut minutes = pool
            .request
            .time_limit
            .map_or(seconds_for(usual).min(longest) / 60, |own| own.div_ceil(60))
            .max(1);
        set_number(&mut pool.options, "time", minutes);

        let is_width_open = !pool.options.has("cpus-per-task") && !pool.options.has("cpus-per-gpu");
        let spare = beside.filter(|_| !pool.options.has("exclusive")).map_or(0, |taken| taken.cpus.into());
        let mut width = match (pool.options.has("exclusive"), machines().map(|machine| machine.cpus)) {
            (true, widths) => widths.min().unwrap_or(1),
            (false, widths) => {
                let by_memory = match default_memory {
                    Some(Memory::PerCpu(each)) => limits.memory_mb.and_then(|all| all.checked_div(each)),
                    _ => None,
                };
                let most = [widths.max().map(|all| all.saturating_sub(spare)), limits.cpus, by_memory]
                    .into_iter()
                    .flatten()
                    .chain(limits.cpu_time.map(|all| all / (60 * minutes)))
                    .fold(DEFAULT_CPUS.into(), u64::min);
                (most - most % core).max(1)
            }
        };
        if is_width_open {
            set_number(&mut pool.options, "cpus-per-task", width);
        }

        // Where the site doesn't show what it allows, the pilot shrinks until Slurm would take it.
        let least_minutes = (job_seconds.unwrap_or(0) + OVERHEAD_SECONDS).div_ceil(60);
        let passes = |name: &str, value: u64, options: &Options| {
            let mut tried = options.clone();
            set_number(&mut tried, name, value);
            site.check(&tried)
                .map(|()| true)
                .or_else(|error| if error.kind == ErrorKind::Denied { Ok(false) } else { Err(error) })
        };
        if !site.is_predictable() && !passes("time", minutes, &pool.options)? {
            let mut narrowest = pool.options.clone();
            if is_width_open {
                set_number(&mut narrowest, "cpus-per-task", 1);
            }
            if pool.request.time_limit.is_none()
                && least_minutes < minutes
                && passes("time", least_minutes, &narrowest)?
            {
                while !passes("time", minutes, &narrowest)? && minutes > least_minutes {
                    minutes = least_minutes.max(minutes / 2);
                }
                set_number(&mut pool.options, "time", minutes);
            }
            while is_width_open && width > 1 && !passes("cpus-per-task", width + spare, &pool.options)? {
                width = if width > 4 { width / 2 } else { width - 1 };
                set_number(&mut pool.options, "cpus-per-task", width);
            }
        }

        let mut room = on_one_machine(&ResourceRequest::default().with(&pool.options)?);
        let has_fixed_memory = room.megabytes > 0 || pool.options.has("mem");
        room.megabytes = match default_memory {
            _ if room.megabytes > 0 => room.megabytes,
            _ if has_fixed_memory => machines().map(|machine| machine.memory_mb).min().unwrap_or(0),
            Some(Memory::PerCpu(each)) => each * u64::from(room.cpus),
            Some(Memory::PerGpu(each)) => each * u64::from(room.gpus),
            Some(Memory::PerMachine(all)) => all,
            None => 0,
        };
        let mut common = pool.options.clone();
        common.remove("constraint");
        if queues.is_empty() && pool.request.time_limit.is_none() && job_seconds.is_none() {
            // The pilot gets what such a job would get.
            common.remove("time");
        }
        let supply = Scaling::OnDemand { most: pool.max_pilots };
        let source =
            placement::source(&pool, &site.commands, &common, supply, Lifetime::Seconds(60 * minutes))?;
        Ok(Self { pool, seconds: 60 * minutes, room, has_fixed_memory, limits, beside, source })
    }

    /// The pilot that would suit the job. Fails with [`ErrorKind::Denied`] if there is none.
    pub fn order(&self, job: &PlacementRequest, site: &Site) -> Result<AllocationRequest> {
        let (pool, wanted) = (&self.pool, job.amounts);
        job.agrees_with(&pool.options).map_err(denied)?;
        if job.time_limit.is_some_and(|seconds| seconds.saturating_add(OVERHEAD_SECONDS) > self.seconds) {
            return Err(denied(format!("it is too long for pilots of {} minutes", self.seconds / 60)));
        }
        if self.beside.is_some() && !self.has_room_for_dispatcher() {
            return Err(denied("there is no room for a pilot beside the dispatcher's job".into()));
        }
        let most_memory =
            if self.has_fixed_memory { Some(self.room.megabytes) } else { self.limits.memory_mb };
        let mut room = Resources { megabytes: most_memory.unwrap_or(u64::MAX), ..self.room };
        let largest = Resources { megabytes: most_memory.unwrap_or(self.room.megabytes), ..room };
        if !wanted.fit_in(room) || job.gpu_model.is_some() && job.gpu_model != gpu_model(&pool.request) {
            return Err(denied(format!("it needs {wanted}, and a pilot has {largest}")));
        }
        let mut own = Options::default();
        let features = self
            .features(&job.constraint, site)
            .ok_or_else(|| denied(format!("no pilot would have {}", job.constraint)))?;
        if !features.is_empty() {
            own.set("constraint", Some(features.to_string().into()));
        }
        // Slurm may cut a time that we chose, to start the pilot before maintenance or to meet a limit that we can't see.
        if let Some(seconds) = job.time_limit.filter(|_| pool.request.time_limit.is_none()) {
            let step = if site.is_predictable() { LEAST_TIME_STEP } else { 60 };
            let least = (seconds + OVERHEAD_SECONDS).next_multiple_of(step).min(self.seconds);
            set_number(&mut own, "time-min", least / 60);
        }
        // Memory for as many such jobs as the CPUs allow, or else as a node has room for.
        let mut times = wanted.times_in(room);
        loop {
            room.megabytes = self.room.megabytes;
            own.remove("mem");
            if !self.has_fixed_memory && wanted.megabytes.saturating_mul(times.into()) > room.megabytes {
                room.megabytes = wanted.megabytes.saturating_mul(times.into());
                set_number(&mut own, "mem", room.megabytes);
            }
            let mut all = pool.options.clone();
            all.overlay(own.clone());
            if let Some(taken) = self.beside.filter(|_| times > 1 && own.has("mem")) {
                // The dispatcher may be on the only node that suits.
                set_number(&mut all, "mem", room.megabytes.saturating_add(taken.megabytes));
            }
            match site.check(&all) {
                Err(error) if error.kind == ErrorKind::Denied && times > 1 && own.has("mem") => {
                    times -= times.div_ceil(4)
                }
                checked => return checked.map(|()| AllocationRequest { arguments: own.arguments(), room }),
            }
        }
    }

    /// Otherwise the dispatcher's job and its successor would keep the pilots waiting for ever.
    fn has_room_for_dispatcher(&self) -> bool {
        let Limits { running_jobs, submitted_jobs, cpus, memory_mb, .. } = self.limits;
        [
            (running_jobs, 2),
            (submitted_jobs, 3),
            (cpus, self.room.cpus.into()),
            (memory_mb, self.room.megabytes),
        ]
        .into_iter()
        .all(|(limit, needed)| limit.is_none_or(|limit| limit >= needed))
    }

    /// What to ask of a pilot's node. `None` if the pool can't meet the constraint.
    fn features(&self, constraint: &FeatureSets, site: &Site) -> Option<FeatureSets> {
        let known: BTreeSet<&str> =
            site.cluster.machines.iter().flat_map(|machine| &machine.features).map(String::as_str).collect();
        let is_feature = |name: &str| known.contains(name);
        let rest =
            constraint.without(|name| self.pool.tags.contains(name) || name == "gpu" && self.room.gpus > 0);
        // Only a running pilot can tell what its probe prints.
        let possible =
            rest.narrowed(|names| self.pool.probe.is_some() || names.iter().all(|name| is_feature(name)))?;
        possible.without(|name| !is_feature(name)).and(&self.pool.constraint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pilot_is_at_least_twice_as_long_as_its_jobs() {
        assert_eq!([0, 60, 61, 120, 121].map(|minutes| seconds_for(60 * minutes) / 3600), [2, 2, 4, 4, 8]);
        assert_eq!(seconds_for(u64::MAX), u64::MAX);
    }
}
