//! Slurm as the provider of a pool's workers. This code runs in the dispatcher and in the workers.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;
use std::{io, process};

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::options::values;
use drmaa_core::job::{Cause, enclosing};
use drmaa_core::sys::host;
use drmaa_core::sys::process::{Command, Environment, Output};
use drmaa_pool::channel::Node;
use drmaa_pool::dispatcher_job::DispatcherJob;
use drmaa_pool::provider::{Allocation, LauncherEvent, Provider};
use drmaa_pool::request::{self, is_among};
use drmaa_pool::work::{Remote, Resources};
use drmaa_pool::worker::environment::{DEVICE_LISTS, SETTINGS};

use super::placement::PILOT_NAME;
use super::{allocations, srun_output};
use crate::errors;
use crate::snapshot::accounting::resource;
use crate::transport::commands::{self, Commands};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_CAPABILITIES: usize = 10_000;

pub struct SlurmProvider;

pub fn is_withheld(name: &OsStr) -> bool {
    let is_slurms =
        ["SLURM", "SRUN_", "SALLOC_"].iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()));
    let is_in = |names| name.to_str().is_some_and(|name| is_among(name, names));
    is_slurms && !is_in(SETTINGS) || is_in(DEVICE_LISTS) || commands::steers_commands(name)
}

/// Runs `srun` in the environment that a pilot's would have.
pub fn try_launch(commands: &Commands, args: impl IntoIterator<Item = OsString>) -> Result<Output> {
    let environment = commands.environment().iter().filter(|(name, _)| !is_withheld(name)).cloned().collect();
    let command = Command::new(&commands.path("srun")?, environment, TIMEOUT).args(args);
    command.run().map_err(|error| errors::not_started("srun", &error))
}

/// Those of the Slurm that the client chose.
fn commands_of(remote: &Remote) -> Result<Commands> {
    Ok(Commands::find_first_in(remote.scontrol.parent())?.within(TIMEOUT))
}

impl Provider for SlurmProvider {
    fn withholds(&self, name: &OsStr) -> bool {
        is_withheld(name)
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
        describe_node(remote).map_err(io::Error::other)
    }

    fn release_now(&self, remote: &Remote, allocation: &str) -> io::Result<()> {
        cancel(remote, &[allocation])
    }

    fn allocation(&self, remote: &Remote, id: &str, node: Option<&str>) -> io::Result<Allocation> {
        commands_of(remote)
            .and_then(|commands| allocations::look_up(&commands, id, node))
            .map_err(io::Error::other)
    }

    fn allocation_of_launcher(&self, remote: &Remote, pid: u32) -> io::Result<Option<Allocation>> {
        let here = host::hostname();
        let is_its = |record: &crate::record::Record| {
            record.name == PILOT_NAME
                && record.session == Some(pid)
                && record.submit_host.split('.').next() == here.split('.').next()
        };
        let listed = commands_of(remote).and_then(|commands| allocations::list(&commands, is_its));
        Ok(listed.map_err(io::Error::other)?.pop())
    }

    fn arguments_to_join(&self, allocation: &str, node: &str) -> Vec<OsString> {
        let place = [format!("--jobid={allocation}"), format!("--nodelist={node}")];
        let always = [
            "--job-name=drmaa-relay",
            "--overlap",
            "--nodes=1",
            "--ntasks=1",
            "--mpi=none",
            "--chdir=/",
            "--propagate=NONE",
        ];
        place.into_iter().map(OsString::from).chain(always.map(OsString::from)).collect()
    }

    fn own_place(&self) -> Option<(String, String)> {
        variable("SLURM_JOB_ID").zip(variable("SLURMD_NODENAME"))
    }

    fn submit_dispatcher_job(&self, command: &[OsString], script: &str) -> Result<String> {
        let environment: Environment =
            enclosing::variables_to_pass_on().filter(|(name, _)| !is_withheld(name)).collect();
        let (program, args) = command.split_first().ok_or(ErrorKind::Internal.because("no command"))?;
        let command = Command::new(program.as_ref(), environment, TIMEOUT).args(args);
        // A full controller makes sbatch try again for minutes.
        let output = command.feed(script.as_bytes(), &|stderr| stderr.contains("retrying"));
        let output = output.map_err(|error| errors::not_started("sbatch", &error))?;
        let stdout = String::from_utf8_lossy(&output.stdout);
        let id = stdout.lines().last().and_then(|line| values::number::<u64>(line.split(';').next()?));
        id.map(|id| id.to_string()).ok_or_else(|| {
            let error = errors::of_command("sbatch", &output);
            let kind = errors::kind_of(&error.message).unwrap_or(if output.timed_out {
                error.kind
            } else {
                ErrorKind::Denied
            });
            kind.because(format!(
                "can't submit the dispatcher's job (the key pilot_dispatcher sets its options): {error}"
            ))
        })
    }

    fn dispatcher_jobs(&self, job: &DispatcherJob) -> Result<Vec<Allocation>> {
        allocations::list(&commands_of(&job.remote)?, |record| record.name == job.name)
    }

    fn withdraw(&self, remote: &Remote, id: &str) -> io::Result<()> {
        cancel(remote, &["--state=PENDING", id])
    }

    fn let_start(&self, remote: &Remote, id: &str) -> io::Result<()> {
        run("scontrol", &remote.scontrol, &["update", &format!("JobId={id}"), "Dependency="])
            .map(drop)
            .map_err(io::Error::other)
    }
}

fn variable<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}

/// The stdout of a command that has to succeed.
fn run(what: &str, program: &Path, args: &[&str]) -> Result<String> {
    let environment = std::env::vars_os().filter(|(name, _)| !commands::steers_commands(name)).collect();
    let output = Command::new(program, environment, TIMEOUT).args(args).run();
    match output.map_err(|error| errors::not_started(what, &error))? {
        output if output.status == Some(0) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        output => Err(errors::of_command(what, &output)),
    }
}

/// Does nothing where the allocation is somebody else's.
fn cancel(remote: &Remote, args: &[&str]) -> io::Result<()> {
    remote
        .scancel
        .iter()
        .try_for_each(|scancel| run("scancel", scancel, args).map(drop))
        .map_err(io::Error::other)
}

fn describe_node(remote: &Remote) -> Result<Node> {
    let host = variable("SLURMD_NODENAME").unwrap_or_else(host::hostname);
    let cpus = variable("SLURM_CPUS_ON_NODE").unwrap_or(1);
    let devices = DEVICE_LISTS.split(' ').find_map(variable::<String>).filter(|list| list != "NoDevFiles");
    let gpus = devices.map_or(0, |list| list.split_terminator(',').count() as u32);

    let allocation: String =
        variable("SLURM_JOB_ID").ok_or(ErrorKind::Init.because("the worker is in no allocation"))?;
    let (commands, jobs) = (commands_of(remote)?, format!("--jobs={allocation}"));
    let job = commands.run("squeue", ["--all", "--noheader", "--Format=EndTime:|,tres-alloc:|", &jobs])?;
    let (end, allocated) = job.trim().trim_end_matches('|').split_once('|').unwrap_or_default();
    let node = match commands.run("scontrol", ["show", "node", &host]) {
        Err(error) if error.kind == ErrorKind::Permission => String::new(),
        shown => shown?,
    };
    let mut capabilities =
        words(field(&node, "ActiveFeatures=").filter(|list| *list != "(null)").unwrap_or_default());
    capabilities.extend((gpus > 0).then(|| "gpu".into()));
    if let Some(probe) = &remote.probe {
        capabilities.extend(words(&run("the pool's probe", "/bin/sh".as_ref(), &["-c", probe])?));
    }
    // Where Slurm doesn't count memory, a job has the whole node's.
    let given = resource(allocated, "mem=").and_then(values::printed_megabytes).filter(|&given| given > 0);
    let installed = || field(&node, "RealMemory=")?.parse().ok();
    let megabytes = given.or_else(installed).or_else(|| host::memory_mb("MemTotal")).unwrap_or(0);
    Ok(Node {
        host,
        allocation: Some(allocation),
        capabilities,
        room: Some(Resources { cpus, megabytes, gpus }),
        seconds_left: end.trim().parse::<i64>().ok().and_then(|end| (end - host::now()).try_into().ok()),
    })
}

pub fn field<'a>(record: &'a str, name: &str) -> Option<&'a str> {
    record.split_whitespace().find_map(|field| field.strip_prefix(name))
}

fn words(text: &str) -> BTreeSet<String> {
    request::capabilities(text).take(MAX_CAPABILITIES).collect()
}
