//! A job reduced to what decides where it fits: the machines that it may use, and its resources with the defaults
//! filled in.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::constraint::{self, Constraint};
use crate::error::Result;
use crate::gres::GresRequest;
use crate::hostlist;
use crate::job::options::{Options, values};
use crate::job::{Memory, ResourceRequest};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobShape {
    /// Any of these queues; with none, the default one.
    pub queues: Vec<String>,
    pub constraint: Constraint,
    /// If not empty, only these machines, unless the job is too large for them: then these and any others.
    pub hosts: BTreeSet<String>,
    pub excluded_hosts: BTreeSet<String>,
    pub reservation: Option<String>,
    /// Left out where the job's quality of service might lift the queue's limit.
    pub time: Option<u64>,
    pub min_machines: u64,
    pub max_machines: Option<u64>,
    pub tasks: u64,
    pub max_tasks_per_machine: Option<u64>,
    pub cpus_per_task: u64,
    pub min_cpus_per_machine: u64,
    pub cpus_per_gpu: u64,
    /// `PerMachine(0)` is all of it.
    pub memory: Option<Memory>,
    pub gres_per_machine: Vec<GresRequest>,
    pub gres_per_task: Vec<GresRequest>,
    pub gres_per_job: Vec<GresRequest>,
    pub exclusive: bool,
}

/// One CPU anywhere in the default queue.
impl Default for JobShape {
    fn default() -> Self {
        Self {
            queues: Vec::new(),
            constraint: Constraint::default(),
            hosts: BTreeSet::new(),
            excluded_hosts: BTreeSet::new(),
            reservation: None,
            time: None,
            min_machines: 1,
            max_machines: None,
            tasks: 1,
            max_tasks_per_machine: None,
            cpus_per_task: 1,
            min_cpus_per_machine: 1,
            cpus_per_gpu: 0,
            memory: None,
            gres_per_machine: Vec::new(),
            gres_per_task: Vec::new(),
            gres_per_job: Vec::new(),
            exclusive: false,
        }
    }
}

impl JobShape {
    pub fn of(options: &Options) -> Result<Self> {
        let asked = ResourceRequest::default().with(options)?;
        let constraint = options
            .read("constraint", Constraint::parse)
            .map_err(|error| error.or_over(constraint::MAX_LENGTH, "bytes"))?;
        let hosts = |name| {
            // With a slash it names a file, which only Slurm reads.
            let read =
                |list: &str| if list.contains('/') { Some(Vec::new()) } else { hostlist::expand(list) };
            options.read(name, read).map(|hosts| hosts.into_iter().flatten().collect::<BTreeSet<_>>())
        };
        let (listed, tasks, per_machine) =
            (hosts("nodelist")?, asked.tasks.map(u64::from), asked.tasks_per_node.map(u64::from));
        let min_machines = asked.nodes.map_or((listed.len() as u64).max(1), |(least, _)| least.into());
        let mut request = Self {
            queues: options
                .text("partition")
                .iter()
                .flat_map(|list| list.split(','))
                .map(Into::into)
                .collect(),
            constraint: constraint.unwrap_or_default(),
            hosts: listed,
            excluded_hosts: hosts("exclude")?,
            reservation: options.text("reservation").map(Into::into),
            time: options
                .read("time-min", values::time_limit)?
                .unwrap_or(asked.time_limit)
                .filter(|_| !options.has("qos")),
            min_machines: min_machines.min(tasks.unwrap_or(u64::MAX)),
            max_machines: asked.nodes.map(|(_, most)| most.into()),
            tasks: tasks.unwrap_or(min_machines * per_machine.unwrap_or(1)),
            max_tasks_per_machine: per_machine,
            cpus_per_task: asked.cpus_per_task.unwrap_or(1).into(),
            min_cpus_per_machine: asked.min_cpus_per_node.unwrap_or(1).into(),
            cpus_per_gpu: asked.cpus_per_gpu.unwrap_or(0).into(),
            memory: asked.memory,
            gres_per_machine: [asked.gres_per_node, asked.gpus_per_node].concat(),
            gres_per_task: asked.gpus_per_task,
            gres_per_job: asked.gpus_per_job,
            // `--exclusive=user` and the like leave room for the user's other jobs.
            exclusive: options.has("exclusive") && options.value("exclusive").is_none(),
        };
        // `--gpus=8` alone takes as many machines as it needs, so each GPU is placed like a task without CPUs.
        let gpu_count: u64 = request.gres_per_job.iter().map(|gres| gres.count).sum();
        let is_free_to_split = tasks.or(per_machine).is_none() && request.gres_per_task.is_empty();
        let splits_gpus = is_free_to_split && gpu_count > request.tasks;
        if splits_gpus {
            request.tasks = gpu_count;
        }
        if splits_gpus || options.has("overcommit") {
            request.min_cpus_per_machine = request.min_cpus_per_machine.max(request.cpus_per_task);
            request.cpus_per_task = 0;
        }
        Ok(request)
    }

    /// The CPUs of the whole job, before any rounding to cores.
    pub fn cpus(&self) -> u64 {
        (self.tasks.saturating_mul(self.cpus_per_task))
            .max(self.min_machines.saturating_mul(self.min_cpus_per_machine))
    }
}
