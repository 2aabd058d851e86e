//! The figures that both schemas publish for a queue.

use drmaa_core::cluster::accounting::{Limits, stricter};
use drmaa_core::cluster::{Cluster, JobCounts, Jobs, Machine, Memory, Queue, QueueState, Tally};

/// The default is a queue that doesn't exist.
#[derive(Clone, Debug, Default)]
pub struct Share {
    pub state: ServingState,
    pub cpus: Option<Tally>,
    pub gpus: Tally,
    pub jobs: JobCounts,
    /// The CPUs that waiting jobs ask for.
    pub requested_cpus: u64,
    /// Those of accounting, capped by the queue's.
    pub limits: Limits,
    pub default_time: Option<u64>,
    pub virtual_memory_percent: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ServingState {
    Production,
    Queueing,
    Draining,
    #[default]
    Closed,
}

impl Share {
    pub fn new<'a>(
        cluster: &Cluster,
        queue: &Queue,
        policy: Limits,
        jobs: impl Iterator<Item = &'a Jobs> + Clone,
    ) -> Self {
        let machines = cluster.machines_of(queue);
        let per_machine =
            stricter(queue.max_cpus_per_machine, machines.clone().map(|machine| machine.cpus).max());
        let cpus = stricter(policy.cpus, product(queue.max_machines, per_machine));
        let memory_mb = match queue.max_memory {
            Some(Memory::PerMachine(each)) => product(queue.max_machines, Some(each)),
            Some(Memory::PerCpu(each)) => product(cpus, Some(each)),
            _ => None,
        };
        let wall_time = stricter(policy.wall_time, queue.max_time);
        let waiting = jobs.clone().filter(|jobs| jobs.phase.is_waiting());
        Self {
            state: match queue.state {
                QueueState::Up => ServingState::Production,
                QueueState::Down => ServingState::Queueing,
                QueueState::Drain => ServingState::Draining,
                QueueState::Inactive => ServingState::Closed,
            },
            cpus: Some(machines.clone().map(Machine::cpu_tally).sum()),
            gpus: machines.map(Machine::gpu_tally).sum(),
            jobs: JobCounts::of(jobs),
            requested_cpus: waiting
                .fold(0, |sum, jobs| jobs.count.saturating_mul(jobs.request.cpus()).saturating_add(sum)),
            limits: Limits { wall_time, cpus, memory_mb: stricter(policy.memory_mb, memory_mb), ..policy },
            default_time: stricter(queue.default_time, wall_time),
            virtual_memory_percent: cluster.virtual_memory_percent,
        }
    }

    pub fn max_waiting_jobs(&self) -> Option<u64> {
        self.limits.submitted_jobs?.checked_sub(self.limits.running_jobs?).filter(|jobs| *jobs > 0)
    }

    /// The GPUs as `key=value` notes, since neither schema has an attribute for them.
    pub fn gpu_notes(&self) -> impl Iterator<Item = String> {
        let counts = [("Total", self.gpus.total()), ("Free", self.gpus.free), ("Used", self.gpus.used)];
        let counts = counts.into_iter().filter(|_| self.gpus.total() > 0);
        counts.map(|(kind, count)| format!("{kind}AcceleratorSlots=GPU:{count}"))
    }
}

impl ServingState {
    /// As GLUE 1.3 spells it. GLUE 2 has it in lower case.
    pub fn word(self) -> &'static str {
        match self {
            Self::Production => "Production",
            Self::Queueing => "Queueing",
            Self::Draining => "Draining",
            Self::Closed => "Closed",
        }
    }
}

fn product(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a?.checked_mul(b?)
}
