//! What DRMAA 1.0 adds to a submission, for programs that were written against slurm-drmaa.

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::{JobId, JobSpec};
use drmaa_registry::Session;

/// Options that only a cluster can honour.
const FOR_A_CLUSTER: [&str; 4] = ["partition", "account", "qos", "clusters"];

/// How the options begin with which `sbatch` may give a job several nodes, and so a task on each.
const FOR_SEVERAL_NODES: [&str; 5] = ["node", "gpus", "cpus-per-gpu", "spread", "segment"];

pub fn submit(session: &Session, spec: &JobSpec) -> Result<Vec<JobId>> {
    let mut spec = session.prepare(spec)?;
    if session.choice().is_fallback
        && let Some(option) = FOR_A_CLUSTER.iter().find(|name| spec.options.has(name))
    {
        return Err(ErrorKind::Denied.because(format!(
            "the job has --{option}, but no Slurm was found; put sbatch on PATH, or set DRMAA_CONTACT=local to run \
             such jobs on this machine"
        )));
    }
    // sbatch leaves these unset unless it is given --ntasks, and slurm-drmaa's users rely on them.
    if has_one_task_by_default(&spec) {
        spec.env.splice(..0, ["SLURM_NTASKS", "SLURM_NPROCS"].map(|name| (name.into(), "1".into())));
    }
    session.submit_retrying(&spec)
}

fn has_one_task_by_default(spec: &JobSpec) -> bool {
    let has_option = |start: &str| spec.options.iter().any(|(name, _)| name.starts_with(start));
    let is_on_one_node = match (spec.options.text("nodes"), spec.options.text("nodelist")) {
        (Some(count), _) => matches!(count, "1" | "1-1"),
        (None, Some(hosts)) => !hosts.contains([',', '[', '/', ' ']),
        (None, None) => !FOR_SEVERAL_NODES.into_iter().any(has_option),
    };
    is_on_one_node && spec.placements.is_empty() && !has_option("ntasks")
}
