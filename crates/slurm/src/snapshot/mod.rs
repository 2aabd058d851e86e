//! Reads Slurm's nodes, partitions and jobs into a [`Cluster`], with four commands whatever its size.

pub mod accounting;
mod fields;
mod jobs;
mod nodes;
mod partitions;

use drmaa_core::cluster::Cluster;
use drmaa_core::error::{ErrorKind, Result};

use crate::transport::commands::Commands;

pub use fields::Settings;

const PARTITIONS: [&str; 4] = ["--all", "--oneliner", "show", "partitions"];
/// Only `--details` tells which GPUs are in use.
const NODES: [&str; 4] = ["--all", "--details", "show", "nodes"];

pub fn take(commands: &Commands) -> Result<Cluster> {
    take_with(commands, || commands.run("squeue", ["--all", "--local", "--noheader", jobs::FORMAT]))
}

pub(crate) fn take_without_jobs(commands: &Commands) -> Result<Cluster> {
    take_with(commands, || Ok(String::new()))
}

/// [`take_without_jobs`] that leaves out what `PrivateData` hides.
pub(crate) fn take_visible(commands: &Commands, settings: &Settings) -> Result<Cluster> {
    let show = |args: [&str; 4]| match commands.run("scontrol", args) {
        Err(error) if error.kind == ErrorKind::Permission => Ok(String::new()),
        shown => shown,
    };
    parse(settings, &show(PARTITIONS)?, &show(NODES)?, "")
}

fn take_with(commands: &Commands, list_jobs: impl FnOnce() -> Result<String>) -> Result<Cluster> {
    let settings = commands.settings()?;
    let partitions = commands.run("scontrol", PARTITIONS)?;
    // Jobs before nodes: one that starts in between then counts twice, rather than not at all.
    let jobs = list_jobs()?;
    let nodes = commands.run("scontrol", NODES)?;
    parse(&settings, &partitions, &nodes, &jobs)
}

/// Reads what the commands of [`take`] printed, in time linear in its length.
pub fn parse(settings: &Settings, partitions: &str, nodes: &str, jobs: &str) -> Result<Cluster> {
    let setting = |key| settings.get(key).map(String::as_str);
    let mut machines = nodes::parse(nodes)?;
    let queues = partitions::parse(partitions, settings, &mut machines)?;
    Ok(Cluster {
        name: setting("ClusterName").unwrap_or_default().into(),
        version: setting("SLURM_VERSION").map(Into::into),
        jobs: jobs::parse(jobs, &queues),
        machines,
        queues,
        virtual_memory_percent: setting("VSizeFactor")
            .and_then(|text| text.split(' ').next()?.parse().ok())
            .filter(|percent| *percent > 0),
        has_accounting: setting("AccountingStorageType").is_some_and(|plugin| plugin.ends_with("slurmdbd")),
    })
}

#[cfg(test)]
mod tests;
