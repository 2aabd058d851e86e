//! The variables that a job gets. Lowest first: the submitter's, the site's, the allocation's, the job's description, its own.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use drmaa_core::job::enclosing;
use drmaa_core::sys::{host, supervise};

use crate::channel::{Node, Run};
use crate::request::is_among;
use crate::work::{Inheritance, Program, Resources};

/// Holds the job's id.
pub const JOB_VARIABLE: &str = "DRMAA_POOL_JOB_ID";
/// Holds the folder of the job's pool.
pub const POOL_VARIABLE: &str = "DRMAA_POOL";
pub const INDEX_VARIABLE: &str = "SLURM_ARRAY_TASK_ID";

/// Each lists a process's GPUs, in the same order.
pub const DEVICE_LISTS: &str =
    "CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK";

/// They say how to reach Slurm, and nothing about a job.
pub const SETTINGS: &str =
    "SLURM_CONF SLURM_CONF_SERVER SLURM_SACK_SOCKET SLURM_JWT SLURM_DRMAA_CONF SLURM_TIME_FORMAT";

/// They describe a pilot's allocation, and hold for each job in it.
const ALLOCATION: &str = "SLURM_JOB_ID SLURM_JOBID SLURM_CLUSTER_NAME SLURM_CONF SLURM_JOB_ACCOUNT SLURM_JOB_QOS \
    SLURM_JOB_PARTITION SLURM_JOB_RESERVATION SLURM_JOB_USER SLURM_JOB_UID SLURM_JOB_GID SLURM_JOB_END_TIME \
    SLURM_JOB_START_TIME SLURM_SUBMIT_HOST SLURM_TMPDIR SLURM_TOPOLOGY_ADDR SLURM_TOPOLOGY_ADDR_PATTERN \
    SLURM_WORKING_CLUSTER SLURMD_NODENAME";

/// They tell of how the worker was started, where they differ from its launcher's.
const OF_THE_LAUNCH: &str = "SLURM_MPI_TYPE SLURM_UMASK PWD OLDPWD SHLVL _";

/// Galaxy's job script would otherwise ask Slurm, and get the whole pilot's.
const GALAXY_MEMORY: &str = "GALAXY_MEMORY_MB";

/// Each job would bind its ranks to the pilot's first cores. These are Open MPI 4's and 5's.
const MPI_BINDING: [&str; 2] =
    ["OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy"];

/// What a site's prolog and plugins did to the worker's environment: each name, its value before, and its value after.
#[derive(Default)]
pub struct SiteChanges(Vec<(OsString, Option<OsString>, Option<OsString>)>);

impl SiteChanges {
    pub fn since(launched_with: Vec<(OsString, OsString)>) -> Self {
        let (mut before, mut changes) = (BTreeMap::from_iter(launched_with), Vec::new());
        for (name, value) in std::env::vars_os() {
            let old = before.remove(&name);
            changes.push((name, old, Some(value)));
        }
        changes.extend(before.into_iter().map(|(name, old)| (name, Some(old), None)));
        // Sites name variables of their own like these. Slurm's hold for each job, or are set again for it.
        let is_kept = |name: &str| name.starts_with("SLURM_JOB") && name != "SLURM_JOB_GPUS";
        let is_slurms =
            |name: &str| enclosing::describes_job(name) && !is_kept(name) || is_among(name, OF_THE_LAUNCH);
        changes.retain(|(name, old, new)| old != new && !name.to_str().is_some_and(is_slurms));
        Self(changes)
    }

    fn apply(&self, variables: &mut Variables) {
        for (name, old, new) in &self.0 {
            let own = name.to_str().and_then(|name| variables.get(name)).map(OsStr::to_owned);
            match (old, new, own) {
                // Slurm replaces a TMPDIR that the node lacks. The submitter's may be there.
                (_, Some(new), Some(own))
                    if name == "TMPDIR" && new == "/tmp" && Path::new(&own).is_dir() => {}
                (Some(old), Some(new), Some(own)) => variables.set(name, rebase(old, new, &own)),
                (_, Some(new), _) => variables.set(name, new),
                (_, None, _) => _ = variables.0.remove(name),
            }
        }
    }
}

/// If `new` is the list `old` with more entries around it, as in a `PATH`, this is `own` with those. Otherwise it is `new`.
fn rebase(old: &OsStr, new: &OsStr, own: &OsStr) -> OsString {
    let [old_entries, mut entries] =
        [old, new].map(|list| Vec::from_iter(list.as_bytes().split(|&byte| byte == b':')));
    if let Some(at) = entries.windows(old_entries.len()).position(|window| window == old_entries) {
        entries.splice(at..at + old_entries.len(), [own.as_bytes()]);
    }
    OsStr::from_bytes(&entries.join(&b':')).into()
}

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

    /// Makes them those of a batch job on this pilot's node.
    fn add_allocation(&mut self) {
        for name in ALLOCATION.split(' ') {
            host::variable(name).into_iter().for_each(|value| self.set(name, value));
        }
        if !self.get("TMPDIR").is_some_and(|path| Path::new(path).is_dir()) {
            self.set("TMPDIR", "/tmp");
        }
        if let Some(node) = host::variable("SLURMD_NODENAME") {
            ["SLURM_JOB_NODELIST", "SLURM_NODELIST", "HOSTNAME"]
                .into_iter()
                .for_each(|name| self.set(name, &node));
        }
        self.set("ENVIRONMENT", "BATCH");
        // Without SLURM_OVERLAP, the job's srun would wait for the CPUs that the worker's step holds.
        ["SLURM_JOB_NUM_NODES", "SLURM_NNODES", "SLURM_OVERLAP"]
            .into_iter()
            .for_each(|name| self.set(name, "1"));
        ["SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS"]
            .into_iter()
            .for_each(|name| self.set(name, "0"));
        for name in MPI_BINDING {
            if self.get(name).is_none() {
                self.set(name, "none");
            }
        }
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
    /// `site` is given in a pilot.
    pub fn new(inheritance: &Inheritance, site: Option<&SiteChanges>) -> Self {
        let is_from_a_pool = inheritance.environment.iter().any(|(name, _)| name == JOB_VARIABLE);
        let is_stale = |name: &str| {
            enclosing::describes_task(name)
                || name == GALAXY_MEMORY && is_from_a_pool
                || site.is_some()
                    && name != POOL_VARIABLE
                    && name != GALAXY_MEMORY
                    && enclosing::describes_job(name)
        };
        let mut variables = Variables::default();
        for (name, value) in
            inheritance.environment.iter().filter(|(name, _)| !name.to_str().is_some_and(is_stale))
        {
            variables.set(name, value);
        }
        variables.set("DRMAA_JOB_ID", JOB_VARIABLE);
        if let Some(site) = site {
            site.apply(&mut variables);
            variables.add_allocation();
        }
        let own = host::soft_limits();
        let limits = inheritance.limits.iter().filter(|(name, value)| !own.contains(&(name, *value)));
        let limits = limits.filter_map(|(name, value)| Some((supervise::resource(name)?, *value))).collect();
        let niceness = if site.is_some() { host::niceness() } else { inheritance.niceness };
        Self { variables, umask: inheritance.umask, niceness, limits }
    }
}

/// The variables that describe one job. `gpus` are positions in the worker's own lists of devices.
pub fn describe(
    run: &Run,
    program: &Program,
    base: &Inherited,
    gpus: Option<&[usize]>,
    node: &Node,
) -> Variables {
    let mut variables = Variables::default();
    for (name, value) in &program.variables {
        variables.set(name, value);
    }
    let Resources { cpus, mut megabytes, .. } = run.resources;
    if let Some(room) = node.room {
        let tasks = variables.get("SLURM_NTASKS").map(OsStr::to_owned);
        tasks.iter().for_each(|tasks| variables.set("SLURM_NPROCS", tasks));
        // As in a batch job, each CPU is a task unless the job says otherwise.
        let is_one_task = variables.get("SLURM_CPUS_PER_TASK").is_some();
        variables.set(
            "SLURM_TASKS_PER_NODE",
            tasks.unwrap_or(if is_one_task { 1 } else { cpus }.to_string().into()),
        );
        variables.set("SLURM_JOB_CPUS_PER_NODE", cpus.to_string());
        if megabytes == 0 {
            megabytes = room.megabytes / u64::from(room.cpus.max(1)) * u64::from(cpus);
        }
    }
    if megabytes > 0 && base.variables.get(GALAXY_MEMORY).is_none() {
        variables.set(GALAXY_MEMORY, megabytes.to_string());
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_that_a_site_adds_to_a_list_go_around_the_jobs_own() {
        let rebased = |new: &str| rebase("/bin:/usr/bin".as_ref(), new.as_ref(), "/own".as_ref());
        assert_eq!(rebased("/site:/bin:/usr/bin:/last"), "/site:/own:/last");
        assert_eq!(rebased("/site/bin:/usr/bin"), "/site/bin:/usr/bin");
    }
}
