//! Reads what a job's `sbatch` options ask of one machine.

use std::ffi::OsString;

use drmaa_core::error::Result;
use drmaa_core::gres::GresRequest;
use drmaa_core::job::Array;
use drmaa_core::job::dependency::Dependency;
use drmaa_core::job::options::{Options, moment, values};

use crate::work::{Resources, Terms};

/// The options that a pool acts on, wherever its workers are.
pub const HONOURED: &str = "begin chdir cpus-per-task deadline dependency error export hold input job-name \
    kill-on-invalid-dep mem mem-per-cpu mincpus nice no-requeue ntasks ntasks-per-node open-mode output requeue time";

pub fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|other| other == name)
}

/// Capabilities, listed with commas or white space between them.
pub fn capabilities(list: &str) -> impl Iterator<Item = String> {
    list.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty()).map(Into::into)
}

fn count(text: &str) -> Option<u32> {
    values::number(text).filter(|&count| count > 0)
}

/// The size of a job, or of a pilot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub resources: Resources,
    pub gpu_type: Option<String>,
    /// It asks for generic resources other than GPUs.
    pub has_other_gres: bool,
    pub least_nodes: u32,
    pub seconds: Option<u64>,
    tasks: Option<u32>,
    cpus_per_task: Option<u32>,
}

impl Size {
    pub fn of(options: &Options) -> Result<Self> {
        let tasks = options.read("ntasks", count)?.or(options.read("ntasks-per-node", count)?);
        let cpus_per_task = options.read("cpus-per-task", count)?;
        let least_nodes = |text: &str| {
            let (least, most) = text.split_once('-').unwrap_or((text, text));
            count(least).filter(|&least| count(most) >= Some(least))
        };
        let mut size = Self {
            least_nodes: options.read("nodes", least_nodes)?.unwrap_or(1),
            seconds: options.read("time", values::time_limit)?.flatten(),
            tasks,
            cpus_per_task,
            ..Self::default()
        };
        let tasks = tasks.unwrap_or(1);
        for (name, times) in [("gres", 1), ("gpus", 1), ("gpus-per-node", 1), ("gpus-per-task", tasks)] {
            let as_gres = |list: &str| format!("gpu:{}", list.replace(',', ",gpu:"));
            let read =
                |list: &str| GresRequest::parse(&if name == "gres" { list.into() } else { as_gres(list) });
            options.read(name, read)?.into_iter().flatten().for_each(|gres| size.add_gres(gres, times));
        }
        let gpus = size.resources.gpus;
        let cpus = tasks
            .saturating_mul(cpus_per_task.unwrap_or(1))
            .max(options.read("mincpus", count)?.unwrap_or(0))
            .max(options.read("cpus-per-gpu", count)?.unwrap_or(0).saturating_mul(gpus));
        size.resources.cpus = cpus;
        for (name, times) in [("mem", 1), ("mem-per-cpu", cpus), ("mem-per-gpu", gpus)] {
            if let Some(megabytes) = options.read(name, values::megabytes)? {
                size.resources.megabytes = megabytes.saturating_mul(times.into());
            }
        }
        Ok(size)
    }

    fn add_gres(&mut self, gres: GresRequest, times: u32) {
        // Two types at once are more than a count of devices can express.
        self.has_other_gres |= gres.name != "gpu" || self.resources.gpus > 0;
        if gres.name == "gpu" {
            self.resources.gpus = u32::try_from(gres.count).unwrap_or(u32::MAX).saturating_mul(times);
            self.gpu_type = gres.model;
        }
    }

    /// The variables in which a Slurm job finds its size.
    pub fn variables(&self, array: Option<&Array>) -> Vec<(String, OsString)> {
        let indices = array.map(|array| &array.indices[..]);
        let step = indices.map(|indices| indices.get(1).map_or(1, |second| second - indices[0]));
        let values = [
            ("SLURM_CPUS_ON_NODE", Some(self.resources.cpus.into())),
            ("SLURM_CPUS_PER_TASK", self.cpus_per_task.map(u64::from)),
            ("SLURM_NTASKS", self.tasks.map(u64::from)),
            ("SLURM_MEM_PER_NODE", Some(self.resources.megabytes).filter(|&megabytes| megabytes > 0)),
            ("SLURM_ARRAY_TASK_COUNT", indices.map(|indices| indices.len() as u64)),
            ("SLURM_ARRAY_TASK_MIN", indices.and_then(|indices| Some((*indices.first()?).into()))),
            ("SLURM_ARRAY_TASK_MAX", indices.and_then(|indices| Some((*indices.last()?).into()))),
            ("SLURM_ARRAY_TASK_STEP", step.map(u64::from)),
        ];
        values
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?.to_string().into())))
            .collect()
    }
}

pub fn terms(options: &Options, queue: &str) -> Result<Terms> {
    let is_no =
        |text: &str| ["yes", "no"].iter().position(|word| word.eq_ignore_ascii_case(text)).map(|at| at == 1);
    let mode = |text: &str| text.starts_with(['a', 'A', 't', 'T']).then_some(());
    options.read("open-mode", mode)?;
    let bare_nice = if options.has("nice") { 100 } else { 0 };
    Ok(Terms {
        name: options.value("job-name").unwrap_or_default().to_string_lossy().into_owned(),
        queue: queue.into(),
        hold: options.has("hold"),
        rerunnable: options.has("requeue"),
        nice: options.read("nice", |text| text.parse().ok())?.unwrap_or(bare_nice),
        start_after: options.read("begin", moment::read)?,
        deadline: options.read("deadline", moment::read)?,
        dependency: Dependency {
            is_patient: options.read("kill-on-invalid-dep", is_no)?.unwrap_or(false),
            ..options.read("dependency", Dependency::parse)?.unwrap_or_default()
        },
    })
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

    fn size(text: &str) -> Result<Size> {
        Size::of(&Options::parse(text).unwrap())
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
            assert_eq!(size(text).unwrap().resources.to_string(), shown);
        }
    }

    #[test]
    fn nonsense_names_its_option() {
        for (text, name) in [
            ("-c0", "cpus-per-task"),
            ("-N3-2", "nodes"),
            ("--mem=lots", "mem"),
            ("--gres=gpu:a:b", "gres"),
            ("-tx", "time"),
        ] {
            assert!(size(text).unwrap_err().message.contains(name));
        }
    }
}
