//! The variables that describe the job in which the caller itself runs. They would mislead a job that it submits:
//! `srun` would take the old job's memory or number of tasks, and a plain job would look like an array's task.

use std::ffi::OsString;

use crate::sys::host;

/// The job's size, its place in an array, and its step. Here and below, a `*` stands for any ending.
const OF_THE_TASK: &str = "SLURM_ARRAY_* SLURM_CPUS_PER_* SLURM_MEM_PER_* SLURM_NTASKS* SLURM_NPROCS SLURM_TRES_PER_TASK \
    SLURM_RESTART_COUNT SLURM_STEP_* SLURM_STEPID SLURM_PROCID SLURM_LOCALID SLURM_GTIDS SLURM_TASK_PID SLURM_SRUN_* \
    SLURM_LAUNCH_NODE_IPADDR SLURM_PMI* SLURM_PTY_* PMI_FD PMI_JOBID PMI_RANK PMI_SIZE PMIX_BFROP_* PMIX_DSTORE_* \
    PMIX_GDS_MODULE PMIX_HOSTNAME PMIX_NAMESPACE PMIX_PTL_MODULE PMIX_RANK PMIX_SECURITY_MODE PMIX_SERVER_* \
    PMIX_SYSTEM_TMPDIR PMIX_VERSION OMPI_COMM_WORLD_* OMPI_UNIVERSE_SIZE OMPI_MCA_ess* \
    OMPI_MCA_orte_hnp_uri OMPI_MCA_orte_local_daemon_uri SRUN_CPUS_PER_TASK DRMAA_INDEX_VAR";

/// Where the job runs, what it was given, and the options that `sbatch` and `srun` pass on to its steps.
const OF_THE_ALLOCATION: &str = "SLURM_JOB* SLURM_HET_* SLURM_PACK_* SLURM_NODE* SLURM_NNODES SLURM_CLUSTER_NAME \
    SLURM_WORKING_CLUSTER SLURMD_* SLURM_TOPOLOGY_* SLURM_SUBMIT_* SLURM_RLIMIT_* SLURM_PRIO_PROCESS SLURM_CPU* \
    SLURM_MEM_* SLURM_GPU* SLURM_SHARDS_* SLURM_TRES_* SLURM_TASKS_PER_NODE SLURM_THREADS_PER_CORE SLURM_CORE* \
    SLURM_SOCKETS_* SLURM_DIST* SLURM_ARBITRARY_NODELIST SLURM_CONTAINER* SLURM_EXPORT_ENV SLURM_GET_USER_ENV \
    SLURM_OVERCOMMIT SLURM_OVERLAP SLURM_OPEN_MODE SLURM_NETWORK SLURM_PROFILE SLURM_ACCTG_FREQ SLURM_NO_KILL \
    SLURM_OOM_KILL_STEP SLURM_WCKEY SLURM_SCRIPT_CONTEXT SLURM_LABELIO SLURM_UNBUFFEREDIO SLURM_STD* SLURM_TMPDIR \
    SBATCH_MEM_BIND* SRUN_DEBUG CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL \
    ZE_AFFINITY_MASK CUDA_MPS_ACTIVE_THREAD_PERCENTAGE DRMAA_JOB_ID DRMAA_POOL DRMAA_POOL_JOB_ID GALAXY_MEMORY_MB";

/// Whether a name is in a list of names with spaces between them.
pub fn is_listed(name: &str, list: &str) -> bool {
    list.split(' ')
        .any(|entry| entry.strip_suffix('*').map_or(entry == name, |start| name.starts_with(start)))
}

/// Whether a variable is wrong even for a job that runs in the caller's own allocation.
pub fn describes_task(name: &str) -> bool {
    name.starts_with(['S', 'P', 'O', 'D']) && is_listed(name, OF_THE_TASK)
}

/// Whether a variable tells of a job's task or of its allocation.
pub fn describes_job(name: &str) -> bool {
    name.starts_with(['S', 'P', 'O', 'D', 'C', 'R', 'G', 'Z'])
        && (describes_task(name) || is_listed(name, OF_THE_ALLOCATION))
}

/// The caller's variables, for a job that doesn't run in the caller's allocation. Outside a job, that is all of them.
pub fn variables_to_pass_on() -> impl Iterator<Item = (OsString, OsString)> {
    let slurm_id = host::variable("SLURM_JOB_ID").and_then(|id| id.into_string().ok());
    let job =
        (slurm_id.is_some() || host::variable("DRMAA_JOB_ID").is_some()).then_some(EnclosingJob { slurm_id });
    std::env::vars_os().filter(move |(name, value)| {
        job.as_ref().is_none_or(|job| !job.is_described_by(&name.to_string_lossy(), &value.to_string_lossy()))
    })
}

/// The job in which the caller runs.
struct EnclosingJob {
    slurm_id: Option<String>,
}

impl EnclosingJob {
    /// Whether a variable is wrong for a job that gets an allocation of its own.
    fn is_described_by(&self, name: &str, value: &str) -> bool {
        match name {
            // Many sites give each job a folder that is named after it, and remove it at the job's end.
            "TMPDIR" => value
                .split(|c: char| !c.is_ascii_digit())
                .any(|number| Some(number) == self.slurm_id.as_deref()),
            _ => describes_job(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_and_the_users_own_variables_stay() {
        let job = EnclosingJob { slurm_id: Some("412".into()) };
        for name in [
            "SLURM_CONF",
            "SLURM_JWT",
            "SLURM_DRMAA_CONF",
            "SLURM_MPI_TYPE",
            "PMIX_MCA_psec",
            "DRMAA_CONTACT",
        ] {
            assert!(!job.is_described_by(name, "412"), "{name}");
        }
        let folders = ["/scratch/ann.412/tmp", "/scratch/4120", "/tmp"];
        assert_eq!(folders.map(|folder| job.is_described_by("TMPDIR", folder)), [true, false, false]);
    }

    #[test]
    fn every_listed_variable_is_recognised() {
        for entry in OF_THE_TASK.split(' ').chain(OF_THE_ALLOCATION.split(' ')) {
            assert!(EnclosingJob { slurm_id: None }.is_described_by(&entry.replace('*', "X"), ""), "{entry}");
        }
    }
}
