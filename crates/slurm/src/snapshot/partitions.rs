//! The output of `scontrol --oneliner show partitions`.

use std::collections::HashMap;

use drmaa_core::cluster::{Access, AllocationUnit, Machine, Memory, Queue, QueueState};
use drmaa_core::error::Result;
use drmaa_core::hostlist;
use drmaa_core::job::options::values;

use super::fields::{Fields, Settings, pairs};

/// What a partition leaves unset comes from the cluster's settings.
/// Each machine is told which queues it serves.
pub fn parse(text: &str, settings: &Settings, machines: &mut [Machine]) -> Result<Vec<Queue>> {
    let positions: HashMap<_, usize> = machines.iter().map(|machine| machine.name.clone()).zip(0..).collect();
    let cluster = Fields(settings.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect());
    let mut queues = Vec::new();
    for line in text.lines().filter_map(|line| line.strip_prefix("PartitionName=")) {
        // A name may hold spaces.
        let (name, rest) = line.split_at(line.rfind(" AllowGroups=").unwrap_or(line.len()));
        let record = Fields([("PartitionName", name)].into_iter().chain(pairs(rest)).collect());
        let hosts = hostlist::expand(record.text("Nodes").unwrap_or_default());
        for host in hosts.ok_or_else(|| record.unreadable("Nodes"))? {
            // Nodes in state FUTURE are not listed.
            if let Some(&position) = positions.get(&host) {
                machines[position].queues.push(name.into());
            }
        }
        queues.push(queue(&record, &cluster)?);
    }
    Ok(queues)
}

fn queue(record: &Fields, cluster: &Fields) -> Result<Queue> {
    let memory = |per_cpu, per_node| {
        [record, cluster].into_iter().find_map(|fields| {
            let amount = |key| fields.number(key).filter(|megabytes| *megabytes > 0).map(u64::from);
            amount(per_cpu).map(Memory::PerCpu).or(amount(per_node).map(Memory::PerMachine))
        })
    };
    let selection = [record, cluster]
        .into_iter()
        .find_map(|fields| fields.text("SelectTypeParameters").filter(|text| *text != "NONE"))
        .unwrap_or_default();
    // Slurm 26.05 words it the second way.
    let is_exclusive = record.text("OverSubscribe") == Some("EXCLUSIVE")
        || matches!(record.text("Exclusive"), Some("NODE" | "TOPO"))
        || cluster.text("SelectType") == Some("select/linear");
    let selects =
        |unit| selection.split(',').any(|word| word.strip_suffix("_MEMORY").unwrap_or(word) == unit);
    Ok(Queue {
        name: record.required("PartitionName", Some)?.into(),
        state: match record.required("State", Some)? {
            "UP" => QueueState::Up,
            "DOWN" => QueueState::Down,
            "DRAIN" => QueueState::Drain,
            _ => QueueState::Inactive,
        },
        is_default: record.text("Default") == Some("YES"),
        default_time: record.text("DefaultTime").and_then(values::time_limit).flatten(),
        max_time: record.required("MaxTime", values::time_limit)?,
        max_machines: record.number("MaxNodes").map(u64::from),
        max_cpus_per_machine: record.number("MaxCPUsPerNode").map(u64::from),
        counts_memory: selection.contains("MEMORY"),
        default_memory: memory("DefMemPerCPU", "DefMemPerNode"),
        max_memory: memory("MaxMemPerCPU", "MaxMemPerNode"),
        grain: if is_exclusive {
            AllocationUnit::Machine
        } else if selects("CR_SOCKET") {
            AllocationUnit::Socket
        } else if selects("CR_CORE") {
            AllocationUnit::Core
        } else {
            AllocationUnit::Cpu
        },
        qos: record.text("QoS").map(Into::into),
        groups: allowed(record, "AllowGroups").unwrap_or_default(),
        accounts: allowed(record, "AllowAccounts")
            .unwrap_or_else(|| Access::Except(record.list("DenyAccounts"))),
    })
}

fn allowed(record: &Fields, key: &str) -> Option<Access> {
    record.text(key).filter(|list| *list != "ALL").map(|_| Access::Only(record.list(key)))
}
