//! The CPUs, memory, GPUs and time that a job asks for. This is the only code that reads them from options.

use serde::{Deserialize, Serialize};

use super::options::{Options, values};
use crate::error::Result;
use crate::gres::{self, GresRequest};

/// An amount of memory in megabytes. `PerMachine(0)` is all that a machine has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Memory {
    PerMachine(u64),
    PerCpu(u64),
    PerGpu(u64),
}

/// What a job asks of its machines. `None` and an empty list leave the choice to the scheduler.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResourceRequest {
    /// The least and the most.
    pub nodes: Option<(u32, u32)>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub min_cpus_per_node: Option<u32>,
    pub cpus_per_gpu: Option<u32>,
    pub memory: Option<Memory>,
    pub gpus_per_job: Vec<GresRequest>,
    pub gpus_per_node: Vec<GresRequest>,
    pub gpus_per_task: Vec<GresRequest>,
    /// Generic resources on each node, which may be GPUs too.
    pub gres_per_node: Vec<GresRequest>,
    /// In seconds.
    pub time_limit: Option<u64>,
}

impl ResourceRequest {
    /// The request with whatever the options set in place of its own values.
    pub fn with(self, options: &Options) -> Result<Self> {
        let count = |name| options.read(name, positive);
        let megabytes = |name| options.read(name, values::megabytes);
        let gres = |name, prefix: &str| {
            let read = |list: &str| {
                GresRequest::parse(&format!("{prefix}{}", list.replace(',', &format!(",{prefix}"))))
            };
            options.read(name, read).map_err(|error| error.or_over(gres::MAX_ITEMS, "items"))
        };
        Ok(Self {
            nodes: options.read("nodes", node_range)?.or(self.nodes),
            tasks: count("ntasks")?.or(self.tasks),
            tasks_per_node: count("ntasks-per-node")?.or(self.tasks_per_node),
            cpus_per_task: count("cpus-per-task")?.or(self.cpus_per_task),
            min_cpus_per_node: count("mincpus")?.or(self.min_cpus_per_node),
            cpus_per_gpu: count("cpus-per-gpu")?.or(self.cpus_per_gpu),
            memory: (megabytes("mem-per-gpu")?.map(Memory::PerGpu))
                .or(megabytes("mem-per-cpu")?.map(Memory::PerCpu))
                .or(megabytes("mem")?.map(Memory::PerMachine))
                .or(self.memory),
            gpus_per_job: gres("gpus", "gpu:")?.unwrap_or(self.gpus_per_job),
            gpus_per_node: gres("gpus-per-node", "gpu:")?.unwrap_or(self.gpus_per_node),
            gpus_per_task: gres("gpus-per-task", "gpu:")?.unwrap_or(self.gpus_per_task),
            gres_per_node: gres("gres", "")?.unwrap_or(self.gres_per_node),
            time_limit: options.read("time", values::time_limit)?.unwrap_or(self.time_limit),
        })
    }

    pub fn min_nodes(&self) -> u32 {
        self.nodes.map_or(1, |(least, _)| least)
    }

    /// The number of tasks if all run on one node, where the job gives one.
    pub fn tasks_on_one_node(&self) -> Option<u32> {
        self.tasks.or(self.tasks_per_node)
    }

    /// The GPUs if all tasks run on one node. Of several requests for GPUs, the last counts.
    pub fn gpus_on_one_node(&self) -> Option<GresRequest> {
        let gpus = self.all_gres().filter(|gres| gres.name == "gpu").last()?;
        let times = if self.gpus_per_task.is_empty() { 1 } else { self.tasks_on_one_node().unwrap_or(1) };
        Some(GresRequest { count: gpus.count.saturating_mul(times.into()), ..gpus.clone() })
    }

    /// Whether it asks for generic resources that one number of GPUs can't express.
    pub fn has_other_gres(&self) -> bool {
        self.all_gres().any(|gres| gres.name != "gpu")
            || self.all_gres().skip_while(|gres| gres.count == 0).count() > 1
    }

    fn all_gres(&self) -> impl Iterator<Item = &GresRequest> {
        [&self.gres_per_node, &self.gpus_per_job, &self.gpus_per_node, &self.gpus_per_task]
            .into_iter()
            .flatten()
    }
}

fn positive(text: &str) -> Option<u32> {
    values::number(text).filter(|count| *count > 0)
}

/// The least and most of `2`, `2-4`, `2-8:2` or `2,4,8`.
fn node_range(text: &str) -> Option<(u32, u32)> {
    let is_valid = |(first, last, _): &(u32, u32, u32)| (1..=*last).contains(first);
    let ranges: Vec<_> =
        text.split(',').map(|range| values::range(range).filter(is_valid)).collect::<Option<_>>()?;
    Some((ranges.iter().map(|range| range.0).min()?, ranges.iter().map(|range| range.1).max()?))
}
