//! What a job takes of one machine, and what that leaves.

use crate::cluster::{AllocationUnit, JobShape, Machine, Memory, Queue};
use crate::gres::GresRequest;

/// What jobs can still have of one machine.
#[derive(Clone, Debug)]
pub struct Left {
    pub cpus: u64,
    memory_mb: u64,
    /// In the order of the machine's own list.
    gres: Vec<u64>,
}

/// A machine that a job may use, and the queue through which it would.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub index: usize,
    pub machine: &'a Machine,
    pub queue: &'a Queue,
}

/// What some tasks of one job take of one machine.
pub struct Cost<'a> {
    cpus: u64,
    memory_mb: u64,
    gres: Vec<(&'a GresRequest, u64)>,
}

fn job_memory(machine: &Machine) -> u64 {
    machine.memory_mb.saturating_sub(machine.system_memory_mb)
}

/// `None` if that is more than the machine has or the queue allows.
pub fn cost<'a>(
    request: &'a JobShape,
    Candidate { machine, queue, .. }: Candidate,
    tasks: u64,
) -> Option<Cost<'a>> {
    let gres: Vec<_> = (request.gres_per_machine.iter().map(|gres| (gres, gres.count)))
        .chain(request.gres_per_task.iter().map(|gres| (gres, gres.count.saturating_mul(tasks))))
        .chain(
            request
                .gres_per_job
                .iter()
                .map(|gres| (gres, gres.count.saturating_mul(tasks).div_ceil(request.tasks))),
        )
        .collect();
    let gpus =
        gres.iter().filter(|(gres, _)| gres.name == "gpu").fold(0, |sum, (_, n)| n.saturating_add(sum));
    let asked = tasks.checked_mul(request.cpus_per_task)?.max(request.min_cpus_per_machine);
    let asked = asked.max(gpus.checked_mul(request.cpus_per_gpu)?);
    let grain = match if request.exclusive { AllocationUnit::Machine } else { queue.grain } {
        AllocationUnit::Cpu => 1,
        // A machine may be configured to count each core as one CPU, whatever its threads.
        AllocationUnit::Core => {
            machine.cpus / (u64::from(machine.sockets) * u64::from(machine.cores_per_socket)).max(1)
        }
        AllocationUnit::Socket => machine.cpus / u64::from(machine.sockets).max(1),
        AllocationUnit::Machine => machine.cpus,
    };
    let mut cpus = asked.checked_next_multiple_of(grain.max(1))?.min(machine.cpus).max(asked);
    let memory_mb = match request.memory.or(queue.default_memory) {
        None | Some(Memory::PerMachine(0) | Memory::PerCpu(0)) => job_memory(machine),
        Some(Memory::PerMachine(each)) => each,
        Some(Memory::PerCpu(each)) => each.checked_mul(asked)?,
        Some(Memory::PerGpu(each)) => each.checked_mul(gpus)?,
    };
    match queue.max_memory {
        Some(Memory::PerMachine(limit)) if request.memory.is_some() && memory_mb > limit => return None,
        // Slurm gives such a job as many CPUs as its memory calls for.
        Some(Memory::PerCpu(limit @ 1..)) if request.memory.is_some() => {
            cpus = cpus.max(memory_mb.div_ceil(limit))
        }
        _ => {}
    }
    let counted = if queue.counts_memory { memory_mb } else { 0 };
    (memory_mb <= job_memory(machine)).then_some(Cost { cpus, memory_mb: counted, gres })
}

impl Left {
    /// The machine with no job on it.
    pub fn whole(machine: &Machine) -> Self {
        Self {
            cpus: machine.cpus,
            memory_mb: job_memory(machine),
            gres: machine.gres.iter().map(|gres| gres.count).collect(),
        }
    }

    /// What its jobs leave.
    pub fn idle(machine: &Machine) -> Self {
        Self {
            cpus: machine.cpus.saturating_sub(machine.used_cpus),
            memory_mb: job_memory(machine).saturating_sub(machine.used_memory_mb),
            gres: machine.gres.iter().map(|gres| gres.count.saturating_sub(gres.used)).collect(),
        }
    }

    /// How many times the cost can be paid.
    pub fn room_for(&self, cost: &Cost, Candidate { machine, queue, .. }: Candidate) -> u64 {
        let cpus = self.cpus.min(queue.max_cpus_per_machine.unwrap_or(u64::MAX));
        let gres = cost.gres.iter().map(|(wanted, count)| {
            let matching = machine.gres.iter().zip(&self.gres).filter(|(gres, _)| wanted.is_met_by(gres));
            (matching.map(|(_, left)| left).sum(), *count)
        });
        let pairs = [(cpus, cost.cpus), (self.memory_mb, cost.memory_mb)].into_iter().chain(gres);
        pairs.filter_map(|(left, needed): (u64, u64)| left.checked_div(needed)).min().unwrap_or(0)
    }

    pub fn take(&mut self, cost: &Cost, candidate: Candidate, times: u64) {
        self.cpus -= cost.cpus * times;
        self.memory_mb -= cost.memory_mb * times;
        for (wanted, count) in &cost.gres {
            let mut owed = count * times;
            for (gres, left) in candidate.machine.gres.iter().zip(&mut self.gres) {
                let taken = if wanted.is_met_by(gres) { owed.min(*left) } else { 0 };
                *left -= taken;
                owed -= taken;
            }
        }
    }
}
