//! Reads Slurm's nodes, partitions and jobs into a [`Cluster`], with four commands whatever its size.

pub mod accounting;
mod jobs;
mod nodes;
mod partitions;

use std::collections::BTreeMap;

use drmaa_core::cluster::Cluster;
use drmaa_core::error::{Error, ErrorKind, Result, quoted};

use crate::transport::commands::Commands;

/// The controller's settings, as [`Commands::settings`] gives them.
pub type Settings = BTreeMap<String, String>;

pub fn take(commands: &Commands) -> Result<Cluster> {
    take_with(commands, || commands.run("squeue", ["--all", "--local", "--noheader", jobs::FORMAT]))
}

pub(crate) fn take_without_jobs(commands: &Commands) -> Result<Cluster> {
    take_with(commands, || Ok(String::new()))
}

fn take_with(commands: &Commands, list_jobs: impl FnOnce() -> Result<String>) -> Result<Cluster> {
    let settings = commands.settings()?;
    let partitions = commands.run("scontrol", ["--all", "--oneliner", "show", "partitions"])?;
    // Jobs before nodes: one that starts in between then counts twice, rather than not at all.
    let jobs = list_jobs()?;
    // Only `--details` tells which GPUs are in use.
    let nodes = commands.run("scontrol", ["--all", "--details", "show", "nodes"])?;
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

/// The `Key=value` pairs that `scontrol` prints for one node or partition.
struct Record<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Record<'a> {
    /// `None` where the value is missing or unset.
    fn text(&self, key: &str) -> Option<&'a str> {
        let (_, value) = self.0.iter().find(|(name, _)| *name == key)?;
        Some(*value).filter(|value| !["", "(null)", "N/A"].contains(value))
    }

    fn list(&self, key: &str) -> Vec<String> {
        self.text(key).iter().flat_map(|list| list.split(',')).map(Into::into).collect()
    }

    /// `None` also for `UNLIMITED`.
    fn number(&self, key: &str) -> Option<u32> {
        self.text(key)?.parse().ok()
    }

    /// A value that every release prints.
    fn required<T>(&self, key: &str, parse: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        self.text(key).and_then(parse).ok_or_else(|| self.unreadable(key))
    }

    fn unreadable(&self, key: &str) -> Error {
        let name = quoted(self.0.first().map_or("", |(_, name)| name));
        ErrorKind::Communication.because(format!("scontrol printed no readable {key} for {name}"))
    }
}

fn pairs(line: &str) -> impl Iterator<Item = (&str, &str)> {
    line.split(' ').filter_map(|word| word.split_once('='))
}

#[cfg(test)]
mod tests;
