//! `pilot:here`: one worker on each node of the allocation that the client runs in.

use std::collections::BTreeSet;
use std::time::Instant;

use drmaa_core::cluster::Cluster;
use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::hostlist;
use drmaa_core::job::options::{Options, values};
use drmaa_core::sys::host;
use drmaa_pool::pool_dir::PoolDir;
use drmaa_pool::provider::AllocationState;
use drmaa_pool::work::{AllocationRequest, Digest, Lifetime, Resources, Route, Scaling, WorkerSource};

use super::allocations;
use super::placement::{self, OVERHEAD_SECONDS, Placement, PlacementRequest, Rejection};
use super::pools::Pool;
use crate::transport::commands::Commands;

/// The configured pool of this name gives its capabilities, probe and times.
pub const POOL_NAME: &str = "here";

/// What the environment says of the allocation.
pub struct OwnAllocation {
    pub id: u64,
    nodes: Vec<(String, Resources)>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// Reads a list such as `4(x2),8`, as far as `count` entries.
fn cpus_per_node(list: &str, count: usize) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for item in list.split(',') {
        let (each, times) =
            item.strip_suffix(')').and_then(|item| item.split_once("(x")).unwrap_or((item, "1"));
        cpus.extend(
            std::iter::repeat_n(values::number::<u32>(each)?, values::number(times)?)
                .take(count - cpus.len()),
        );
    }
    (cpus.len() == count).then_some(cpus)
}

impl OwnAllocation {
    pub fn from_environment() -> Result<Self> {
        let missing = |name| {
            ErrorKind::Init.because(format!(
                "pilot:here works only inside a Slurm allocation, and {name} doesn't describe one"
            ))
        };
        let number = |name| values::number::<u64>(&variable(name)?);
        let id = number("SLURM_JOB_ID").ok_or_else(|| missing("SLURM_JOB_ID"))?;
        let names = variable("SLURM_JOB_NODELIST")
            .and_then(|list| hostlist::expand(&list))
            .ok_or_else(|| missing("SLURM_JOB_NODELIST"))?;
        let cpus = variable("SLURM_JOB_CPUS_PER_NODE")
            .and_then(|list| cpus_per_node(&list, names.len()))
            .ok_or_else(|| missing("SLURM_JOB_CPUS_PER_NODE"))?;
        let room = |cpus: u32| Resources {
            cpus,
            megabytes: number("SLURM_MEM_PER_NODE")
                .or_else(|| Some(number("SLURM_MEM_PER_CPU")? * u64::from(cpus)))
                .or_else(|| Some(number("SLURM_MEM_PER_GPU")? * number("SLURM_GPUS_ON_NODE")?))
                .unwrap_or(0),
            gpus: number("SLURM_GPUS_ON_NODE").unwrap_or(0) as u32,
        };
        Ok(Self { id, nodes: names.into_iter().zip(cpus.into_iter().map(room)).collect() })
    }
}

/// Holds the cluster's name and the allocation's id, in the pool's folder.
const MARK: &str = "allocation";

/// Lets other machines learn when a pool that was opened inside an allocation has ended with it.
pub fn mark(dir: &PoolDir, cluster: &str) {
    if let Some(id) = variable("SLURM_JOB_ID").filter(|_| dir.serves_one_job()) {
        let _ = std::fs::write(dir.file(MARK), format!("{cluster} {id}"));
    }
}

/// Whether that is the folder of such a pool on this cluster, and its allocation is over.
pub fn has_ended(dir: &PoolDir, commands: &Commands) -> bool {
    let text = std::fs::read_to_string(dir.file(MARK)).unwrap_or_default();
    text.rsplit_once(' ').is_some_and(|(cluster, id)| {
        allocations::look_up(commands, id, None)
            .is_ok_and(|allocation| allocation.state == AllocationState::Gone)
            && commands
                .settings()
                .is_ok_and(|settings| settings.get("ClusterName").is_some_and(|name| name == cluster))
    })
}

pub struct Here {
    /// The allocation's partition, account and quality of service.
    options: Options,
    /// What was left of the allocation when the session opened.
    seconds_left: Option<u64>,
    opened: Instant,
    pool: Pool,
    /// Each node's room and capabilities, as far as they are known before its worker reports.
    nodes: Vec<(Resources, BTreeSet<String>)>,
    source: (Digest, WorkerSource),
}

impl Here {
    pub fn new(
        allocation: &OwnAllocation,
        pool: &Pool,
        cluster: &Cluster,
        commands: &Commands,
    ) -> Result<Self> {
        let record = commands.run(
            "squeue",
            ["--all", "--noheader", "--format=%e|%P|%a|%q", &format!("--jobs={}", allocation.id)],
        )?;
        let mut fields = record.lines().next().unwrap_or_default().split('|');
        let end: Option<i64> = fields.next().and_then(values::number);
        let mut options = Options::default();
        for (name, value) in ["partition", "account", "qos"].into_iter().zip(fields) {
            options.set(name, Some(value.into()));
        }
        let (mut orders, mut nodes) = (Vec::new(), Vec::new());
        for (name, room) in &allocation.nodes {
            let arguments = [
                format!("--nodelist={name}"),
                format!("--cpus-per-task={}", room.cpus),
                format!("--mem={}", room.megabytes),
            ];
            let machine = cluster.machines.iter().find(|machine| machine.name == *name);
            let megabytes = if room.megabytes > 0 {
                room.megabytes
            } else {
                machine.map_or(0, |machine| machine.memory_mb)
            };
            let room = Resources { megabytes, ..*room };
            let features =
                machine.into_iter().flat_map(|machine| &machine.features).chain(&pool.tags).cloned();
            nodes.push((room, features.chain((room.gpus > 0).then(|| "gpu".into())).collect()));
            orders.push(AllocationRequest { arguments: arguments.map(Into::into).into(), room });
        }
        let mut step = Options::default();
        step.set("jobid", Some(allocation.id.to_string().into()));
        step.set("overlap", None);
        let source = placement::source(
            pool,
            commands,
            &step,
            Scaling::Fixed(orders),
            end.map_or(Lifetime::Endless, Lifetime::Until),
        )?;
        let seconds_left = end.map(|end| end.saturating_sub(host::now()).max(0) as u64);
        Ok(Self { options, seconds_left, opened: Instant::now(), pool: pool.clone(), nodes, source })
    }

    pub fn place(&self, job: &PlacementRequest) -> Result<Placement, Rejection> {
        job.agrees_with(&self.options)?;
        let ends_too_soon = |(left, seconds): (u64, u64)| {
            seconds.saturating_add(self.opened.elapsed().as_secs() + OVERHEAD_SECONDS) > left
        };
        if self.seconds_left.zip(job.time_limit).is_some_and(ends_too_soon) {
            return Err("it is too long for what is left of the allocation".into());
        }
        let suits = |(room, capabilities): &(Resources, BTreeSet<String>)| {
            job.amounts.fit_in(*room) && (self.pool.probe.is_some() || job.constraint.is_met_by(capabilities))
        };
        if job.gpu_model.is_some() || !self.nodes.iter().any(suits) {
            return Err("no node of the allocation suits it".into());
        }
        let needs = job.needs(vec![Route { source: self.source.0, order: None }]);
        let partition = self.options.text("partition").unwrap_or_default().into();
        Ok(Placement {
            needs,
            partition,
            sources: vec![self.source.clone()],
            pool: self.pool.clone(),
            has_dispatcher_job: false.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpus_are_listed_for_each_node() {
        assert_eq!(cpus_per_node("4(x2),8", 3), Some(vec![4, 4, 8]));
        assert_eq!(cpus_per_node("4(x99999999999)", 1), Some(vec![4]));
        assert_eq!([cpus_per_node("4", 2), cpus_per_node("4(x", 1)], [None, None]);
    }
}
