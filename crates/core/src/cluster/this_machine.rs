//! The machine that we run on, as `/proc` describes it.

use std::collections::BTreeSet;

use super::{Cluster, Machine, Queue};
use crate::sys::host;

impl Cluster {
    /// A cluster of this machine alone, with one queue, for backends that have no other.
    pub fn this_machine(queue: &str, slots: u32, used_slots: u32) -> Self {
        let read = |file: &str| std::fs::read_to_string(file).ok().map(|text| text.trim().to_owned());
        let (sockets, cores_per_socket, threads_per_core) =
            topology(&read("/proc/cpuinfo").unwrap_or_default());
        let state = match used_slots {
            0 => "idle",
            used if used < slots => "mixed",
            _ => "allocated",
        };
        let machine = Machine {
            name: host::hostname(),
            state: state.into(),
            queues: vec![queue.into()],
            sockets,
            cores_per_socket,
            threads_per_core,
            cpus: slots.into(),
            used_cpus: used_slots.into(),
            memory_mb: host::memory_mb("MemTotal").unwrap_or(0),
            swap_mb: host::memory_mb("SwapTotal"),
            load: read("/proc/loadavg").and_then(|text| text.split(' ').next()?.parse().ok()),
            architecture: Some(std::env::consts::ARCH.replace("powerpc", "ppc")),
            os: Some("Linux".into()),
            os_release: read("/proc/sys/kernel/osrelease"),
            ..Machine::default()
        };
        Self {
            name: machine.name.clone(),
            machines: vec![machine],
            queues: vec![Queue { name: queue.into(), is_default: true, ..Queue::default() }],
            ..Self::default()
        }
    }
}

/// The value of each `key: value` line with that key.
fn values<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.filter(move |(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}

/// Sockets, cores on each, and threads on each core. Some architectures list only their processors.
fn topology(cpuinfo: &str) -> (u32, u32, u32) {
    let processors = values(cpuinfo, "processor").count().max(1);
    let sockets = values(cpuinfo, "physical id").collect::<BTreeSet<_>>().len().max(1);
    let cores: BTreeSet<_> = values(cpuinfo, "physical id").zip(values(cpuinfo, "core id")).collect();
    let cores = if cores.is_empty() { processors } else { cores.len() };
    (sockets as u32, (cores / sockets).max(1) as u32, (processors / cores).max(1) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn topologies() {
        let processor = |n| format!("processor\t: {n}\nphysical id\t: {}\ncore id\t\t: {}\n\n", n % 2, n / 4);
        assert_eq!(topology(&(0..12).map(processor).collect::<String>()), (2, 3, 2));
        assert_eq!(topology("processor\t: 0\n\nprocessor\t: 1\n"), (1, 2, 1));
        assert_eq!(topology(""), (1, 1, 1));
    }

    #[test]
    fn slots_are_its_cpus() {
        let cluster = Cluster::this_machine("local", 5, 2);
        let machine = cluster.machines_of(&cluster.queues[0]).next().unwrap();
        assert_eq!((machine.cpu_tally().free, machine.cpu_tally().used), (3, 2));
        assert!(machine.memory_mb > 0 && machine.os_release.is_some() && machine.load.is_some());
    }
}
