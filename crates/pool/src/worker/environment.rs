//! The variables that a job gets. Lowest first: the submitter's, the allocation's, the job's description, its own.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use drmaa_core::job::enclosing;
use drmaa_core::sys::{host, supervise};

use crate::channel::Run;
use crate::request::is_among;
use crate::work::{Inheritance, Program};

/// Holds the job's id.
pub const JOB_VARIABLE: &str = "DRMAA_POOL_JOB_ID";
/// Holds the folder of the job's pool.
pub const POOL_VARIABLE: &str = "DRMAA_POOL";
pub const INDEX_VARIABLE: &str = "SLURM_ARRAY_TASK_ID";

/// Each lists a process's GPUs, in the same order.
pub const DEVICE_LISTS: &str =
    "CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK";

/// They say how to reach Slurm, and nothing about a job.
pub const SETTINGS: &str = "SLURM_CONF SLURM_CONF_SERVER SLURM_JWT SLURM_DRMAA_CONF SLURM_TIME_FORMAT";

/// They describe a pilot's allocation, and hold for each job in it.
const ALLOCATION: &str = "SLURM_JOB_ID SLURM_JOBID SLURM_CLUSTER_NAME SLURM_CONF SLURM_JOB_ACCOUNT SLURM_JOB_QOS \
    SLURM_JOB_PARTITION SLURM_JOB_RESERVATION SLURM_JOB_USER SLURM_JOB_UID SLURM_JOB_GID SLURM_JOB_END_TIME \
    SLURM_SUBMIT_HOST SLURMD_NODENAME TMPDIR";

/// Variables as `name=value`, by name.
#[derive(Clone, Default)]
pub struct Variables(BTreeMap<OsString, CString>);

impl Variables {
    pub fn set(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) {
        if let Ok(pair) = CString::new([name.as_ref().as_bytes(), value.as_ref().as_bytes()].join(&b'=')) {
            self.0.insert(name.as_ref().into(), pair);
        }
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        Some(OsStr::from_bytes(&self.0.get(OsStr::new(name))?.as_bytes()[name.len() + 1..]))
    }

    /// These, and those of `weaker` that have other names.
    pub fn over<'a>(&'a self, weaker: &'a Self) -> Vec<&'a CStr> {
        let kept = weaker.0.iter().filter(|(name, _)| !self.0.contains_key(*name));
        kept.chain(&self.0).map(|(_, pair)| pair.as_c_str()).collect()
    }
}

/// An [`Inheritance`], ready to be used for many jobs.
pub struct Inherited {
    pub variables: Variables,
    pub umask: u32,
    pub niceness: i32,
    /// Those that differ from the worker's.
    pub limits: Vec<(i32, u64)>,
}

impl Inherited {
    pub fn new(inheritance: &Inheritance, is_remote: bool) -> Self {
        let is_stale = |name: &str| {
            let is_of_an_allocation =
                name.starts_with("SLURM") && !is_among(name, SETTINGS) || is_among(name, DEVICE_LISTS);
            enclosing::describes_task(name) || is_remote && is_of_an_allocation
        };
        let mut variables = Variables::default();
        for (name, value) in
            inheritance.environment.iter().filter(|(name, _)| !name.to_str().is_some_and(is_stale))
        {
            variables.set(name, value);
        }
        variables.set("DRMAA_JOB_ID", JOB_VARIABLE);
        if is_remote {
            for name in ALLOCATION.split(' ') {
                // The worker's TMPDIR may be the dispatcher's, where the submitter's should count.
                let is_given = name == "TMPDIR"
                    && variables.get(name).is_some_and(|path| std::path::Path::new(path).is_dir());
                if let Some(value) = host::variable(name).filter(|_| !is_given) {
                    variables.set(name, value);
                }
            }
            if let Some(node) = host::variable("SLURMD_NODENAME") {
                variables.set("SLURM_JOB_NODELIST", &node);
                variables.set("SLURM_NODELIST", &node);
            }
            // Without SLURM_OVERLAP, the job's srun would wait for the CPUs that the worker's step holds.
            for name in ["SLURM_JOB_NUM_NODES", "SLURM_NNODES", "SLURM_OVERLAP"] {
                variables.set(name, "1");
            }
        }
        let own = host::soft_limits();
        let limits = inheritance.limits.iter().filter(|(name, value)| !own.contains(&(name, *value)));
        let limits = limits.filter_map(|(name, value)| Some((supervise::resource(name)?, *value))).collect();
        let niceness = if is_remote { host::niceness() } else { inheritance.niceness };
        Self { variables, umask: inheritance.umask, niceness, limits }
    }
}

/// The variables that describe one job. `gpus` are positions in the worker's own lists of devices.
pub fn describe(run: &Run, program: &Program, gpus: Option<&[usize]>) -> Variables {
    let mut variables = Variables::default();
    for (name, value) in &program.variables {
        variables.set(name, value);
    }
    variables.set(JOB_VARIABLE, run.job.to_string());
    if let Some(index) = run.job.task {
        variables.set("DRMAA_INDEX_VAR", INDEX_VARIABLE);
        variables.set(INDEX_VARIABLE, index.to_string());
        variables.set("SLURM_ARRAY_JOB_ID", run.job.number.to_string());
    }
    if run.restarts > 0 {
        variables.set("SLURM_RESTART_COUNT", run.restarts.to_string());
    }
    if let Some(gpus) = gpus {
        variables.set("SLURM_GPUS_ON_NODE", gpus.len().to_string());
        for (name, list) in DEVICE_LISTS.split(' ').filter_map(|name| Some((name, std::env::var(name).ok()?)))
        {
            let own: Vec<_> = gpus.iter().filter_map(|&position| list.split(',').nth(position)).collect();
            variables.set(name, own.join(","));
        }
    }
    variables
}
