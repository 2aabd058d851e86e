//! Slurm as the provider of a pool's workers. This code runs in the dispatcher and in the workers.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;
use std::{io, process};

use drmaa_core::error::ErrorKind;
use drmaa_core::job::Cause;
use drmaa_core::job::options::values;
use drmaa_core::sys::host;
use drmaa_core::sys::process::Command;
use drmaa_pool::channel::Node;
use drmaa_pool::provider::{LauncherEvent, Provider};
use drmaa_pool::request::{self, is_among};
use drmaa_pool::work::{Remote, Resources};
use drmaa_pool::worker::environment::{DEVICE_LISTS, SETTINGS};

use super::srun_output;
use crate::errors;
use crate::transport::commands;

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_CAPABILITIES: usize = 10_000;

pub struct SlurmProvider;

impl Provider for SlurmProvider {
    fn command(&self, program: &OsStr) -> process::Command {
        let mut command = process::Command::new(program);
        for (name, _) in std::env::vars_os() {
            let is_slurms = ["SLURM", "SRUN_", "SALLOC_"]
                .iter()
                .any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()));
            let is_in = |names| name.to_str().is_some_and(|name| is_among(name, names));
            if is_slurms && !is_in(SETTINGS) || is_in(DEVICE_LISTS) || commands::steers_commands(&name) {
                command.env_remove(name);
            }
        }
        command.process_group(0);
        command
    }

    fn read_line<'a>(&self, line: &'a str) -> LauncherEvent<'a> {
        srun_output::read_line(line)
    }

    fn summarise(&self, output: &str) -> String {
        errors::tidy(output)
    }

    fn end_cause(&self, output: &str) -> Option<(Cause, &'static str)> {
        srun_output::end_cause(output)
    }

    fn is_transient(&self, output: &str) -> bool {
        matches!(errors::kind_of(output), Some(ErrorKind::Communication | ErrorKind::TryLater))
    }

    fn release_command(&self, remote: &Remote, allocation: &str) -> Option<process::Command> {
        let mut command = self.command(remote.scancel.as_ref()?.as_ref());
        command.arg(allocation);
        Some(command)
    }

    fn describe_node(&self, remote: &Remote) -> io::Result<Node> {
        describe_node(remote)
    }

    fn release_from_inside(&self, remote: &Remote, allocation: &str) -> io::Result<()> {
        remote.scancel.iter().try_for_each(|scancel| run("scancel", scancel, &[allocation]).map(drop))
    }
}

fn variable<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}

/// The stdout of a command that has to succeed.
fn run(what: &str, program: &Path, args: &[&str]) -> io::Result<String> {
    let inherited = std::env::vars_os().filter(|(name, _)| !commands::steers_commands(name));
    let environment = inherited.chain([("SLURM_TIME_FORMAT".into(), "%s".into())]).collect();
    let output = Command::new(program, environment, TIMEOUT).args(args).run()?;
    if output.status != Some(0) {
        return Err(io::Error::other(errors::of_command(what, &output)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn describe_node(remote: &Remote) -> io::Result<Node> {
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
    request::capabilities(text).take(MAX_CAPABILITIES).collect()
}
