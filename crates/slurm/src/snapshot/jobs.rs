//! Everybody's unfinished jobs, from `squeue`.

use std::collections::BTreeMap;

use drmaa_core::cluster::{Constraint, JobShape, Jobs, Memory, Phase, Queue};
use drmaa_core::gres::GresRequest;
use drmaa_core::hostlist;

/// The short form, because Slurm 22.05 has no long name for `%x`.
pub const FORMAT: &str = "--format=%T\t%K\t%C\t%G\t%P\t%r\t%f\t%b\t%n\t%x";

/// State, array tasks, CPUs, group id, partitions, reason, features, GRES, required and excluded nodes.
type Fields<'a> = [&'a str; 10];

/// Jobs that are alike come as one entry. A line that can't be read is left out, as any user may have caused it.
pub fn parse(text: &str, queues: &[Queue]) -> Vec<Jobs> {
    let mut counts = BTreeMap::new();
    for line in text.lines() {
        let fields =
            line.split('\t').map(|field| if ["(null)", "N/A"].contains(&field) { "" } else { field });
        match Fields::try_from(fields.collect::<Vec<_>>()) {
            Ok(mut fields) => {
                let tasks = task_count(std::mem::take(&mut fields[1]));
                *counts.entry(fields).or_default() += tasks;
            }
            Err(_) => log::warn!("squeue printed a line that is not a job: {line:?}"),
        }
    }
    counts.into_iter().map(|(fields, count)| jobs(fields, count, queues)).collect()
}

fn jobs(fields: Fields, count: u64, queues: &[Queue]) -> Jobs {
    let [state, _, cpus, group, partitions, reason, features, gres, hosts, excluded] = fields;
    let phase = match (state, reason) {
        ("PENDING", "None" | "Resources" | "Priority") => Phase::Queued,
        ("PENDING" | "SPECIAL_EXIT" | "RESV_DEL_HOLD", _) => Phase::Blocked,
        _ if state.starts_with("REQUEUE") => Phase::Blocked,
        ("SUSPENDED" | "STOPPED", _) => Phase::Suspended,
        _ => Phase::Running,
    };
    let is_one_name = queues.iter().any(|queue| queue.name == partitions);
    let mut request = JobShape {
        queues: partitions.split(|c| c == ',' && !is_one_name).map(Into::into).collect(),
        tasks: cpus.parse::<u32>().unwrap_or(1).max(1).into(),
        // squeue doesn't tell memory for each CPU from memory for each node, so none is counted.
        memory: Some(Memory::PerGpu(0)),
        ..JobShape::default()
    };
    if phase == Phase::Queued {
        request.constraint = Constraint::parse(features).unwrap_or_default();
        request.gres_per_machine = GresRequest::parse(gres).unwrap_or_default();
        request.hosts = hostlist::expand(hosts).into_iter().flatten().collect();
        request.excluded_hosts = hostlist::expand(excluded).into_iter().flatten().collect();
    }
    Jobs { count, phase, group: group.parse().ok(), request }
}

/// The number of tasks in a list such as `1-5,9-15:2%2`. A job that is no array has an empty one.
fn task_count(list: &str) -> u64 {
    let count = |range: &str| {
        let (range, step) = range.split_once(':').unwrap_or((range, "1"));
        let (first, last) = range.split_once('-')?;
        let span = last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?;
        Some(u64::from(span.checked_div(step.parse().ok()?)?) + 1)
    };
    let list = list.split_once('%').map_or(list, |(list, _at_once)| list);
    list.split(',').map(|range| count(range).unwrap_or(1)).sum()
}
