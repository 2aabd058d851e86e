//! What a worker has to offer.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::time::Duration;

use super::environment::DEVICE_LISTS;
use crate::backend::pool::channel::Node;
use crate::backend::pool::work::{Remote, Resources};
use crate::backend::slurm::{commands, errors};
use crate::sys::host;
use crate::sys::process::Command;

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_CAPABILITIES: usize = 10_000;

fn variable<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}

/// The stdout of a command that has to succeed.
pub fn run(what: &str, program: &Path, args: &[&str]) -> io::Result<String> {
    let environment = std::env::vars_os().filter(|(name, _)| !commands::steers_commands(name)).collect();
    let output = Command::new(program, environment, TIMEOUT).args(args).run()?;
    if output.status != Some(0) {
        return Err(io::Error::other(errors::of_command(what, &output)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn survey(remote: Option<&Remote>) -> io::Result<Node> {
    let Some(remote) = remote else { return Ok(Node { host: host::hostname(), ..Node::default() }) };
    let host = variable("SLURMD_NODENAME").unwrap_or_else(host::hostname);
    let cpus = variable("SLURM_CPUS_ON_NODE").unwrap_or(1);
    let per_cpu = || variable::<u64>("SLURM_MEM_PER_CPU").map(|megabytes| megabytes * u64::from(cpus));
    // Zero means the whole node, and nothing means that Slurm doesn't count memory.
    let megabytes = variable("SLURM_MEM_PER_NODE").or_else(per_cpu).filter(|&megabytes| megabytes > 0);
    let devices = DEVICE_LISTS.split(' ').find_map(variable::<String>).filter(|list| list != "NoDevFiles");
    let gpus = devices.map_or(0, |list| list.split_terminator(',').count() as u32);

    let record = run("scontrol", &remote.scontrol, &["show", "node", &host])?;
    let field = |name: &str| record.split_whitespace().find_map(|field| field.strip_prefix(name));
    let mut capabilities =
        words(field("ActiveFeatures=").filter(|list| *list != "(null)").unwrap_or_default());
    capabilities.extend((gpus > 0).then(|| "gpu".into()));
    if let Some(probe) = &remote.probe {
        capabilities.extend(words(&run("the pool's probe", "/bin/sh".as_ref(), &["-c", probe])?));
    }
    let megabytes = megabytes.or_else(|| field("RealMemory=")?.parse().ok()).unwrap_or(0);
    Ok(Node {
        allocation: variable("SLURM_JOB_ID"),
        capabilities,
        room: Some(Resources { cpus, megabytes, gpus }),
        seconds_left: variable::<i64>("SLURM_JOB_END_TIME")
            .and_then(|end| (end - host::now()).try_into().ok()),
        host,
    })
}

fn words(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    words.take(MAX_CAPABILITIES).map(Into::into).collect()
}
