//! Turns a job into what a pool works with: amounts on one machine, scheduling parameters and variables.

use std::ffi::OsString;

use drmaa_core::error::Result;
pub use drmaa_core::job::options::is_among;
use drmaa_core::job::options::{Options, moment};
use drmaa_core::job::{Array, JobSpec, Memory, ResourceRequest};

use crate::work::{Resources, SchedulingParams};

/// The options that a pool acts on, wherever its workers are.
pub const HONOURED: &str = "begin chdir cpus-per-task deadline dependency error export hold input job-name \
    kill-on-invalid-dep mem mem-per-cpu mincpus nice no-requeue ntasks ntasks-per-node open-mode output requeue time";

/// Capabilities, listed with commas or white space between them.
pub fn capabilities(list: &str) -> impl Iterator<Item = String> {
    list.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty()).map(Into::into)
}

/// What a job takes if it runs on one machine.
pub fn on_one_machine(request: &ResourceRequest) -> Resources {
    let gpus = request.gpus_on_one_node().map_or(0, |gpus| u32::try_from(gpus.count).unwrap_or(u32::MAX));
    let cpus = (request.tasks_on_one_node().unwrap_or(1).saturating_mul(request.cpus_per_task.unwrap_or(1)))
        .max(request.min_cpus_per_node.unwrap_or(0))
        .max(request.cpus_per_gpu.unwrap_or(0).saturating_mul(gpus));
    let megabytes = match request.memory {
        None => 0,
        Some(Memory::PerMachine(all)) => all,
        Some(Memory::PerCpu(each)) => each.saturating_mul(cpus.into()),
        Some(Memory::PerGpu(each)) => each.saturating_mul(gpus.into()),
    };
    Resources { cpus, megabytes, gpus }
}

/// The variables in which a Slurm job finds its size.
pub fn size_variables(request: &ResourceRequest, array: Option<&Array>) -> Vec<(String, OsString)> {
    let (amounts, indices) = (on_one_machine(request), array.map(|array| &array.indices[..]));
    let step = indices.map(|indices| indices.get(1).map_or(1, |second| second - indices[0]));
    let memory = match request.memory {
        Some(Memory::PerCpu(each)) => ("SLURM_MEM_PER_CPU", each),
        _ => ("SLURM_MEM_PER_NODE", amounts.megabytes),
    };
    let values = [
        ("SLURM_CPUS_ON_NODE", Some(amounts.cpus.into())),
        ("SLURM_CPUS_PER_TASK", request.cpus_per_task.map(u64::from)),
        ("SLURM_NTASKS", request.tasks_on_one_node().map(u64::from)),
        (memory.0, Some(memory.1).filter(|&megabytes| megabytes > 0)),
        ("SLURM_ARRAY_TASK_COUNT", indices.map(|indices| indices.len() as u64)),
        ("SLURM_ARRAY_TASK_MIN", indices.and_then(|indices| Some((*indices.first()?).into()))),
        ("SLURM_ARRAY_TASK_MAX", indices.and_then(|indices| Some((*indices.last()?).into()))),
        ("SLURM_ARRAY_TASK_STEP", step.map(u64::from)),
    ];
    values.into_iter().filter_map(|(name, value)| Some((name.into(), value?.to_string().into()))).collect()
}

pub fn scheduling_params(spec: &JobSpec, queue: &str) -> Result<SchedulingParams> {
    let options = spec.native_options()?;
    options.read("open-mode", |mode| mode.starts_with(['a', 'A', 't', 'T']).then_some(()))?;
    let nice = if options.has("nice") { 100 } else { spec.nice.unwrap_or(0) };
    Ok(SchedulingParams {
        name: job_name(spec, &options).to_string_lossy().into_owned(),
        queue: queue.into(),
        hold: spec.hold || options.has("hold"),
        rerunnable: options.has("requeue") || spec.rerunnable == Some(true) && !options.has("no-requeue"),
        nice: options.read("nice", |text| text.parse().ok())?.unwrap_or(nice),
        start_after: options.read("begin", moment::read)?.or(spec.start_after),
        deadline: options.read("deadline", moment::read)?.or(spec.deadline),
        dependency: spec.dependencies()?,
    })
}

pub fn job_name(spec: &JobSpec, options: &Options) -> OsString {
    options.value("job-name").map_or_else(|| spec.name_or_default(), Into::into)
}

/// The caller's variables, as `--export` selects and adds to them.
pub fn exported(options: &Options, mut all: Vec<(OsString, OsString)>) -> Vec<(OsString, OsString)> {
    let Some(list) = options.text("export") else { return all };
    let items: Vec<_> = list.split(',').collect();
    if !items.iter().any(|item| item.eq_ignore_ascii_case("all")) {
        // Slurm would add a login's variables.
        let is_kept =
            |name: &str| items.contains(&name) || is_among(name, "HOME LOGNAME PATH SHELL SLURM_CONF USER");
        all.retain(|(name, _)| name.to_str().is_some_and(is_kept));
    }
    for (name, value) in items.iter().filter_map(|item| item.split_once('=')) {
        all.retain(|(other, _)| other != name);
        all.push((name.into(), value.into()));
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size(text: &str) -> Result<Resources> {
        Ok(on_one_machine(&JobSpec { native: vec![text.into()], ..JobSpec::default() }.resources()?))
    }

    #[test]
    fn sizes() {
        for (text, shown) in [
            ("", "1 CPU"),
            ("-n2 -c3 --mem-per-cpu=1G", "6 CPUs, 6144 MB"),
            ("--ntasks-per-node=2 --mincpus=3 --mem=5", "3 CPUs, 5 MB"),
            ("--gres=gpu:a100:2 --cpus-per-gpu=4 --mem-per-gpu=10", "8 CPUs, 20 MB, 2 GPUs"),
            ("-n2 --gpus-per-task=1", "2 CPUs, 2 GPUs"),
            ("--gres=gpu,tmp:5G", "1 CPU, 1 GPU"),
        ] {
            assert_eq!(size(text).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn nonsense_names_its_option() {
        for (text, name) in [
            ("-c-1", "cpus-per-task"),
            ("-N3-2", "nodes"),
            ("--mem=lots", "mem"),
            ("--gres=gpu:a:b", "gres"),
            ("-tx", "time"),
        ] {
            assert!(size(text).unwrap_err().message.contains(name));
        }
    }
}
