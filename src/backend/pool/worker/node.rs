//! What a worker has to offer.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::time::Duration;

use super::environment::DEVICE_LISTS;
use crate::backend::options::values;
use crate::backend::pool::channel::Node;
use crate::backend::pool::wishes;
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
    let inherited = std::env::vars_os().filter(|(name, _)| !commands::steers_commands(name));
    let environment = inherited.chain([("SLURM_TIME_FORMAT".into(), "%s".into())]).collect();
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
    let devices = DEVICE_LISTS.split(' ').find_map(variable::<String>).filter(|list| list != "NoDevFiles");
    let gpus = devices.map_or(0, |list| list.split_terminator(',').count() as u32);

    let allocation: String =
        variable("SLURM_JOB_ID").ok_or(io::Error::other("the worker is in no allocation"))?;
    let job = run("scontrol", &remote.scontrol, &["show", "job", &allocation])?;
    let node = run("scontrol", &remote.scontrol, &["show", "node", &host])?;
    let mut capabilities =
        words(field(&node, "ActiveFeatures=").filter(|list| *list != "(null)").unwrap_or_default());
    capabilities.extend((gpus > 0).then(|| "gpu".into()));
    if let Some(probe) = &remote.probe {
        capabilities.extend(words(&run("the pool's probe", "/bin/sh".as_ref(), &["-c", probe])?));
    }
    // Not from variables, which srun sets only in later releases. Zero means the whole node.
    let per_cpu = || Some(values::printed_megabytes(field(&job, "MinMemoryCPU=")?)? * u64::from(cpus));
    let given = field(&job, "MinMemoryNode=")
        .and_then(values::printed_megabytes)
        .or_else(per_cpu)
        .filter(|&given| given > 0);
    let megabytes = given.or_else(|| field(&node, "RealMemory=")?.parse().ok()).unwrap_or(0);
    let end = field(&job, "EndTime=").and_then(|end| end.parse::<i64>().ok());
    Ok(Node {
        host,
        allocation: Some(allocation),
        capabilities,
        room: Some(Resources { cpus, megabytes, gpus }),
        seconds_left: end.and_then(|end| (end - host::now()).try_into().ok()),
    })
}

fn field<'a>(record: &'a str, name: &str) -> Option<&'a str> {
    record.split_whitespace().find_map(|field| field.strip_prefix(name))
}

fn words(text: &str) -> BTreeSet<String> {
    wishes::capabilities(text).take(MAX_CAPABILITIES).collect()
}
