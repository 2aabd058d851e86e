//! One snapshot of a cluster's machines, queues and jobs, and what there is room for in it.
//!
//! Memory is in megabytes and times are in seconds. A limit of `None` is no limit.

pub mod accounting;
mod capacity;
mod constraint;
mod shape;
mod this_machine;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use crate::gres::{Gres, GresRequest};
pub use crate::job::Memory;
pub use capacity::Capacity;
pub use constraint::Constraint;
pub use shape::JobShape;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub name: String,
    /// The scheduler's release.
    pub version: Option<String>,
    pub machines: Vec<Machine>,
    pub queues: Vec<Queue>,
    /// Everybody's unfinished jobs, as far as the scheduler shows them.
    pub jobs: Vec<Jobs>,
    /// A job's limit on virtual memory, as a percentage of its real memory.
    pub virtual_memory_percent: Option<u64>,
    /// Whether there is an accounting database, which may hold limits on users.
    pub has_accounting: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub name: String,
    pub condition: Condition,
    /// The scheduler's own words for the state, such as `idle+drain`.
    pub state: String,
    /// Why it is out of service.
    pub reason: Option<String>,
    /// The reservation that holds it, where the scheduler tells.
    pub reservation: Option<String>,
    /// The names of the queues that it serves.
    pub queues: Vec<String>,
    pub features: Vec<String>,
    /// These three are at least 1.
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    /// The CPUs that jobs can have.
    pub cpus: u64,
    pub used_cpus: u64,
    /// All its physical memory.
    pub memory_mb: u64,
    /// The part of it that is kept from jobs.
    pub system_memory_mb: u64,
    pub used_memory_mb: u64,
    /// Slurm doesn't tell.
    pub swap_mb: Option<u64>,
    pub gres: Vec<Gres>,
    /// The load average.
    pub load: Option<f32>,
    /// As `uname -m`, `-s` and `-r` print them. Unknown for a machine that has never reported.
    pub architecture: Option<String>,
    pub os: Option<String>,
    pub os_release: Option<String>,
}

/// Whether a machine takes new jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    #[default]
    Ready,
    /// Switched off to save power, or on its way off or on.
    Asleep,
    /// Kept free for a waiting job.
    Planned,
    /// In a reservation, or in maintenance.
    Reserved,
    /// Drained or failing: it only finishes what it has.
    Drained,
    /// Down, not responding, or not yet installed.
    Down,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub name: String,
    pub state: QueueState,
    pub is_default: bool,
    pub default_time: Option<u64>,
    pub max_time: Option<u64>,
    /// For one job.
    pub max_machines: Option<u64>,
    /// For all of the queue's jobs together.
    pub max_cpus_per_machine: Option<u64>,
    /// Whether jobs use memory up. If so, one with no amount and no default takes a whole machine's.
    pub counts_memory: bool,
    pub default_memory: Option<Memory>,
    pub max_memory: Option<Memory>,
    pub grain: AllocationUnit,
    /// The quality of service whose limits apply to all its jobs.
    pub qos: Option<String>,
    pub groups: Access,
    pub accounts: Access,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueState {
    #[default]
    Up,
    /// Takes jobs, but starts none.
    Down,
    /// Starts jobs, but takes none.
    Drain,
    /// Does neither.
    Inactive,
}

/// The smallest part of a machine that a job gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum AllocationUnit {
    #[default]
    Cpu,
    Core,
    Socket,
    Machine,
}

/// Which groups or accounts may use a queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    #[default]
    All,
    Only(Vec<String>),
    Except(Vec<String>),
}

/// A number of jobs that are alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Jobs {
    pub count: u64,
    pub phase: Phase,
    /// The owner's group id.
    pub group: Option<u32>,
    /// What each asks for. A job that waits may name several queues.
    pub request: JobShape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Waiting for room alone.
    Queued,
    /// Waiting for something else: a release, a time, another job or a limit.
    Blocked,
    Running,
    Suspended,
}

/// Each task of an array counts as a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct JobCounts {
    pub running: u64,
    pub waiting: u64,
    pub suspended: u64,
}

/// CPUs or GPUs by what they are doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    pub free: u64,
    pub used: u64,
    pub unavailable: u64,
}

impl Tally {
    pub fn total(self) -> u64 {
        self.free + self.used + self.unavailable
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |a, b| Self {
            free: a.free + b.free,
            used: a.used + b.used,
            unavailable: a.unavailable + b.unavailable,
        })
    }
}

impl Cluster {
    pub fn queue(&self, name: &str) -> Option<&Queue> {
        self.queues.iter().find(|queue| queue.name == name)
    }

    pub fn machines_of<'a>(&'a self, queue: &'a Queue) -> impl Iterator<Item = &'a Machine> + Clone {
        self.machines.iter().filter(|machine| machine.queues.contains(&queue.name))
    }

    /// The machines that are built alike, under names such as `x86_64-2s-64c-256000mb-4g`.
    pub fn kinds(&self) -> BTreeMap<String, Vec<&Machine>> {
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        for machine in &self.machines {
            let Machine { architecture, sockets, cpus, memory_mb, .. } = machine;
            let (architecture, gpus) =
                (architecture.as_deref().unwrap_or("unknown"), machine.gpu_tally().total());
            kinds
                .entry(format!("{architecture}-{sockets}s-{cpus}c-{memory_mb}mb-{gpus}g"))
                .or_default()
                .push(machine);
        }
        kinds
    }

    pub fn jobs_of<'a>(&'a self, queue: &'a Queue) -> impl Iterator<Item = &'a Jobs> + Clone {
        self.jobs.iter().filter(|jobs| jobs.request.queues.contains(&queue.name))
    }
}

impl Machine {
    /// Whether any job may expect to run here, now or when there is room.
    pub fn is_available(&self) -> bool {
        matches!(self.condition, Condition::Ready | Condition::Asleep | Condition::Planned)
    }

    pub fn cpu_tally(&self) -> Tally {
        self.tally(self.cpus, self.used_cpus)
    }

    /// GPUs of all types together.
    pub fn gpu_tally(&self) -> Tally {
        self.gres.iter().filter(|gres| gres.name == "gpu").map(|gres| self.tally(gres.count, gres.used)).sum()
    }

    fn tally(&self, total: u64, used: u64) -> Tally {
        let (used, idle) = (used.min(total), total.saturating_sub(used));
        let free = if self.is_available() { idle } else { 0 };
        Tally { free, used, unavailable: idle - free }
    }
}

impl QueueState {
    pub fn word(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Down => "down",
            Self::Drain => "drain",
            Self::Inactive => "inactive",
        }
    }
}

impl Access {
    pub fn admits_all(&self) -> bool {
        match self {
            Self::All => true,
            Self::Only(_) => false,
            Self::Except(names) => names.is_empty(),
        }
    }

    pub fn admits(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.iter().any(|listed| listed == name),
            Self::Except(names) => names.iter().all(|listed| listed != name),
        }
    }
}

impl Phase {
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Queued | Self::Blocked)
    }
}

impl JobCounts {
    pub fn of<'a>(jobs: impl IntoIterator<Item = &'a Jobs>) -> Self {
        let mut counts = Self::default();
        for jobs in jobs {
            *match jobs.phase {
                Phase::Running => &mut counts.running,
                Phase::Queued | Phase::Blocked => &mut counts.waiting,
                Phase::Suspended => &mut counts.suspended,
            } += jobs.count;
        }
        counts
    }

    pub fn total(self) -> u64 {
        self.running + self.waiting + self.suspended
    }
}
