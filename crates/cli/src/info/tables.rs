//! The form for people: a table of partitions and one of nodes.

use drmaa_core::cluster::{Cluster, Condition, JobCounts, Machine, Memory, Queue, QueueState, Tally};

use crate::table::{Cell, Table, Tone, printable};

const BAR_WIDTH: u64 = 10;

pub fn show(cluster: &Cluster, with_nodes: bool) -> String {
    let version = cluster.version.as_ref().map_or(String::new(), |version| format!(" ({version})"));
    let jobs = JobCounts::of(&cluster.jobs);
    let nodes = if with_nodes { format!("{}\n", nodes(cluster)) } else { String::new() };
    format!(
        "{}{version}: {} running, {} waiting, {} suspended\n\n{}\n{nodes}\
         CPUS and GPUS are free/used/unavailable. In a bar, # is used, . is free and x is unavailable.\n",
        Tone::Heading.paint(printable(&cluster.name)),
        jobs.running,
        jobs.waiting,
        jobs.suspended,
        partitions(cluster),
    )
}

fn partitions(cluster: &Cluster) -> Table {
    let header = ["PARTITION", "STATE", "NODES", "USAGE", "CPUS", "GPUS", "RUNNING", "WAITING", "LIMITS"];
    let mut table = Table::new(&header).right_align(&[2, 4, 5, 6, 7]);
    for queue in &cluster.queues {
        let (machines, jobs) = (cluster.machines_of(queue), JobCounts::of(cluster.jobs_of(queue)));
        let cpus = machines.clone().map(Machine::cpu_tally).sum();
        let tone = match queue.state {
            QueueState::Up => Tone::Good,
            QueueState::Down | QueueState::Drain => Tone::Warning,
            QueueState::Inactive => Tone::Bad,
        };
        table.row([
            format!("{}{}", queue.name, if queue.is_default { "*" } else { "" }).into(),
            tone.cell(queue.state.word()),
            machines.clone().count().into(),
            Tone::Active.cell(bar(cpus)),
            counts(cpus),
            counts(machines.map(Machine::gpu_tally).sum()),
            jobs.running.into(),
            jobs.waiting.into(),
            limits(queue).into(),
        ]);
    }
    table
}

fn nodes(cluster: &Cluster) -> Table {
    let header = ["NODE", "STATE", "USAGE", "CPUS", "GPUS", "MB USED", "LOAD", "FEATURES", "REASON"];
    let mut table = Table::new(&header).right_align(&[3, 4, 5, 6]);
    for machine in &cluster.machines {
        let tone = match machine.condition {
            Condition::Ready => Tone::Good,
            Condition::Asleep | Condition::Planned => Tone::Plain,
            Condition::Reserved | Condition::Drained => Tone::Warning,
            Condition::Down => Tone::Bad,
        };
        table.row([
            (&machine.name).into(),
            tone.cell(&machine.state),
            Tone::Active.cell(bar(machine.cpu_tally())),
            counts(machine.cpu_tally()),
            counts(machine.gpu_tally()),
            format!("{}/{}", machine.used_memory_mb, machine.memory_mb).into(),
            machine.load.map_or("-".into(), |load| format!("{load:.2}").into()),
            machine.features.join(",").into(),
            machine.reason.as_deref().unwrap_or_default().into(),
        ]);
    }
    table
}

fn counts(tally: Tally) -> Cell {
    let Tally { free, used, unavailable } = tally;
    if tally.total() == 0 { "-".into() } else { format!("{free}/{used}/{unavailable}").into() }
}

/// Whatever is not zero gets at least one character.
fn bar(tally: Tally) -> String {
    let amounts = [tally.used, tally.free, tally.unavailable];
    let mut widths = amounts.map(|amount| (amount * BAR_WIDTH / tally.total().max(1)).max(amount.min(1)));
    if let Some(largest) = (0..3).rev().max_by_key(|at| amounts[*at]).filter(|_| tally.total() > 0) {
        widths[largest] = BAR_WIDTH - (widths.iter().sum::<u64>() - widths[largest]);
    }
    let filled: String =
        ["#", ".", "x"].iter().zip(widths).map(|(mark, width)| mark.repeat(width as usize)).collect();
    format!("[{filled:0$}]", BAR_WIDTH as usize)
}

fn limits(queue: &Queue) -> String {
    let memory = queue.max_memory.map(|limit| match limit {
        Memory::PerMachine(megabytes) => format!("{megabytes} MB/node"),
        Memory::PerCpu(megabytes) => format!("{megabytes} MB/CPU"),
        Memory::PerGpu(megabytes) => format!("{megabytes} MB/GPU"),
    });
    let limits = [
        queue.max_time.map(duration),
        queue.max_machines.map(|count| format!("{count} node{}", if count == 1 { "" } else { "s" })),
        queue.max_cpus_per_machine.map(|count| format!("{count} CPUs/node")),
        memory,
    ];
    limits.into_iter().flatten().reduce(|list, limit| format!("{list}, {limit}")).unwrap_or("-".into())
}

/// Such as `1d12h`.
fn duration(seconds: u64) -> String {
    let parts =
        [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    parts.iter().filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count}{unit}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_keep_their_width_and_hide_nothing() {
        let bar = |used, free, unavailable| bar(Tally { free, used, unavailable });
        assert_eq!(
            [bar(2, 2, 0), bar(0, 0, 4), bar(0, 0, 0)],
            ["[#####.....]", "[xxxxxxxxxx]", "[          ]"]
        );
        assert_eq!([bar(9998, 1, 1), bar(1, 1, 1)], ["[########.x]", "[####...xxx]"]);
    }
}
