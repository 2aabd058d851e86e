//! What DRMAA 1.0 adds to a submission, for programs that were written against slurm-drmaa.

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::{JobId, JobSpec};
use drmaa_registry::Session;

/// Options that only a cluster can honour.
const FOR_A_CLUSTER: [&str; 4] = ["partition", "account", "qos", "clusters"];

/// How the options begin with which `sbatch` may give a job more than one task.
const FOR_SEVERAL_TASKS: [&str; 7] =
    ["ntasks", "node", "gpus", "cpus-per-gpu", "overcommit", "spread", "segment"];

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
    let may_have_several =
        |(name, _): (&str, _)| FOR_SEVERAL_TASKS.iter().any(|start| name.starts_with(start));
    if spec.placements.is_empty() && !spec.options.iter().any(may_have_several) {
        spec.env.splice(..0, ["SLURM_NTASKS", "SLURM_NPROCS"].map(|name| (name.into(), "1".into())));
    }
    session.submit_retrying(&spec)
}
