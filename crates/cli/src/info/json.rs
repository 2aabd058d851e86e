//! The JSON form, whose keys are part of the command's interface.

use drmaa_core::cluster::{Cluster, JobCounts, Machine, Memory, Queue, Tally};
use serde_json::{Value, json};

pub fn describe(cluster: &Cluster) -> Value {
    let machines = cluster.machines.iter();
    let mut whole = json!({
        "cluster": cluster.name,
        "version": cluster.version,
        "cpus": tally(machines.clone().map(Machine::cpu_tally).sum()),
        "gpus": tally(machines.clone().map(Machine::gpu_tally).sum()),
        "jobs": JobCounts::of(&cluster.jobs),
    });
    whole["partitions"] = cluster.queues.iter().map(|queue| partition(cluster, queue)).collect();
    whole["nodes"] = machines.map(node).collect();
    whole
}

fn partition(cluster: &Cluster, queue: &Queue) -> Value {
    let machines = cluster.machines_of(queue);
    let (per_node, per_cpu) = match queue.max_memory {
        Some(Memory::PerMachine(megabytes)) => (Some(megabytes), None),
        Some(Memory::PerCpu(megabytes)) => (None, Some(megabytes)),
        _ => (None, None),
    };
    json!({
        "name": queue.name,
        "state": queue.state.word(),
        "default": queue.is_default,
        "nodes": machines.clone().map(|machine| &machine.name).collect::<Vec<_>>(),
        "cpus": tally(machines.clone().map(Machine::cpu_tally).sum()),
        "gpus": tally(machines.map(Machine::gpu_tally).sum()),
        "jobs": JobCounts::of(cluster.jobs_of(queue)),
        "limits": {
            "default_time": queue.default_time,
            "max_time": queue.max_time,
            "max_nodes": queue.max_machines,
            "max_cpus_per_node": queue.max_cpus_per_machine,
            "max_memory_mb_per_node": per_node,
            "max_memory_mb_per_cpu": per_cpu,
        },
    })
}

fn node(machine: &Machine) -> Value {
    let gres = machine.gres.iter();
    let gres = gres
        .map(|gres| json!({"name": gres.name, "type": gres.model, "total": gres.count, "used": gres.used}));
    json!({
        "name": machine.name,
        "state": machine.state,
        "available": machine.is_available(),
        "reason": machine.reason,
        "partitions": machine.queues,
        "features": machine.features,
        "cpus": tally(machine.cpu_tally()),
        "gpus": tally(machine.gpu_tally()),
        "gres": gres.collect::<Vec<_>>(),
        "memory_mb": {"total": machine.memory_mb, "used": machine.used_memory_mb},
        "sockets": machine.sockets,
        "cores_per_socket": machine.cores_per_socket,
        "threads_per_core": machine.threads_per_core,
        // Widening alone would print 0.36 as 0.36000001430511475.
        "load": machine.load.map(|load| (f64::from(load) * 100.0).round() / 100.0),
        "architecture": machine.architecture,
        "os": machine.os,
        "os_release": machine.os_release,
    })
}

fn tally(tally: Tally) -> Value {
    json!({"free": tally.free, "used": tally.used, "unavailable": tally.unavailable, "total": tally.total()})
}
