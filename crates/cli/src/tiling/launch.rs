//! The `mpirun` or `srun` command that puts a run on its tile.

use std::ffi::OsString;
use std::ops::Range;
use std::process::Command;

use drmaa_core::sys::host;

use super::Allocation;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Launcher {
    /// Open MPI's.
    #[default]
    Mpirun,
    Srun,
}

/// One program of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    pub ranks: u64,
    /// For the launcher.
    pub options: Vec<OsString>,
    /// The program and its arguments.
    pub command: Vec<OsString>,
}

impl Launcher {
    /// The tile must have a slot for each rank.
    pub fn command(self, allocation: &Allocation, tile: &Range<u64>, segments: &[Segment]) -> Command {
        match self {
            Self::Mpirun => mpirun(allocation, tile, segments),
            Self::Srun => srun(allocation, tile, segments),
        }
    }
}

fn mpirun(allocation: &Allocation, tile: &Range<u64>, segments: &[Segment]) -> Command {
    let hosts: Vec<_> =
        allocation.hosts(tile).iter().map(|(name, slots)| format!("{name}:{slots}")).collect();
    let mut command = Command::new("mpirun");
    for (position, segment) in segments.iter().enumerate() {
        // Every segment gets the whole tile: Open MPI counts the ranks of earlier ones against its slots.
        command.args((position > 0).then_some(":"));
        command.args(["-host", &hosts.join(","), "-np", &segment.ranks.to_string()]);
        // Left alone, each run on a node would bind to the same first CPUs.
        if position == 0 && allocation.shares_a_node(tile) && !sets_binding(segments) {
            command.args(["--bind-to", "none"]);
        }
        command.args(&segment.options).args(&segment.command);
    }
    // mpirun reaches other nodes through a job step that takes them whole, and other runs would wait for it.
    if host::variable("SLURM_OVERLAP").is_none() {
        command.env("SLURM_OVERLAP", "1");
    }
    command
}

fn sets_binding(segments: &[Segment]) -> bool {
    const SIGNS: [&str; 8] = [
        "-bind-to",
        "-cpu-set",
        "-cpu-list",
        "-cpus-per-",
        "-rankfile",
        ":pe=",
        ":pe-list=",
        "binding_policy",
    ];
    let mut words = segments
        .iter()
        .flat_map(|segment| &segment.options)
        .map(|word| word.to_string_lossy().to_lowercase());
    words.any(|word| word == "-rf" || SIGNS.iter().any(|sign| word.contains(sign)))
        || ["OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy"]
            .iter()
            .any(|name| host::variable(name).is_some())
}

fn srun(allocation: &Allocation, tile: &Range<u64>, segments: &[Segment]) -> Command {
    let ranks: u64 = segments.iter().map(|segment| segment.ranks).sum();
    let hosts = allocation.hosts(&(tile.start..tile.start + ranks));
    // This distribution takes each rank's node from the list.
    let list: Vec<_> =
        hosts.iter().flat_map(|(name, slots)| std::iter::repeat_n(*name, *slots as usize)).collect();
    let cpus = host::variable("SLURM_CPUS_PER_TASK").and_then(|cpus| cpus.into_string().ok());
    let mut command = Command::new("srun");
    command.args(["--exact", "--distribution=arbitrary"]);
    command.args([format!("--ntasks={ranks}"), format!("--nodelist={}", list.join(","))]);
    command.arg(format!("--cpus-per-task={}", cpus.as_deref().unwrap_or("1")));
    // The step would otherwise keep all of the job's memory from other runs.
    let options = segments.iter().flat_map(|segment| &segment.options);
    let sets_memory = options.clone().any(|word| {
        word.to_str().is_some_and(|word| {
            word.starts_with("--mem=") || word == "--mem" || word.starts_with("--mem-per-")
        })
    });
    if !sets_memory && host::variable("SLURM_MEM_PER_NODE").is_some() {
        command.arg("--mem=0");
    }
    // These describe the whole allocation, and srun would read them as its options.
    for name in ["SLURM_NNODES", "SLURM_JOB_NUM_NODES", "SLURM_NTASKS_PER_NODE", "SLURM_HOSTFILE"] {
        command.env_remove(name);
    }
    command.args(options);
    if segments.len() > 1 {
        command.args(["/bin/sh", "-c", &chooser(segments), "sh"]);
    }
    command.args(segments.iter().flat_map(|segment| &segment.command));
    command
}

/// A script that gets the words of all segments as its arguments, and runs those of its own rank.
fn chooser(segments: &[Segment]) -> String {
    let (mut script, mut ranks) = (String::new(), 0);
    for Segment { ranks: own, command, .. } in segments {
        ranks += own;
        let words: String = (1..=command.len()).map(|position| format!(" \"${{{position}}}\"")).collect();
        script += &format!("[ \"$SLURM_PROCID\" -ge {ranks} ] || exec{words}; shift {}; ", command.len());
    }
    script
}
