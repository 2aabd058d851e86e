//! The batch job that `pilot:dispatcher=job` asks for.

use std::ffi::OsString;

use drmaa_core::config::Config;
use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::options::Options;
use drmaa_core::job::{ResourceRequest, enclosing};
use drmaa_pool::dispatcher_job::DispatcherJob;
use drmaa_pool::request::{is_among, on_one_machine};
use drmaa_pool::work::{Remote, Resources};

use super::placement::SCOPE;
use super::pools::Pool;
use super::provider;
use super::site::Site;

/// What such jobs are called in Slurm. A number for the pool follows.
pub const NAME: &str = "drmaa-dispatcher";
const SECONDS: u64 = 24 * 3600;
const LEAST_MINUTES: u64 = 10;
/// A dispatcher needs about 70 MB for 100,000 waiting jobs, and each pilot's `srun` a few more.
const MEGABYTES: u64 = 500;

/// The options in the configuration.
pub fn configured(config: &Config) -> Result<Options> {
    config.pilot_dispatcher.as_ref().map_or(Ok(Options::default()), |pair| Ok(Pool::read(pair)?.options))
}

/// The job's options but for its time: the account and partition of `pool`, unless `configured` has others.
///
/// It keeps out of the pool's reservation, at whose end Slurm would kill it, and the other pools' pilots with it.
fn options(configured: &Options, pool: &Pool, site: &Site) -> Options {
    let mut options = Options::default();
    for (name, value) in
        pool.options.iter().filter(|(name, _)| is_among(name, SCOPE) && *name != "reservation")
    {
        options.set(name, value.map(Into::into));
    }
    if on_one_machine(&pool.request).gpus > 0 {
        options.remove("partition");
    }
    // A node whose memory is not configured has 1 MB.
    let machines = &site.cluster.machines;
    if machines.is_empty() || machines.iter().any(|machine| machine.memory_mb >= MEGABYTES) {
        options.set("mem", Some(MEGABYTES.to_string().into()));
    }
    options.overlay(configured.clone());
    options
}

/// What the job takes from a pool's limits, and the names of the nodes that it may run on.
pub fn share<'a>(configured: &Options, pool: &Pool, site: &'a Site) -> Result<(Resources, Vec<&'a str>)> {
    let options = options(configured, pool, site);
    let machines = site.queues(&options).into_iter().flat_map(|queue| site.cluster.machines_of(queue));
    let amounts = on_one_machine(&ResourceRequest::default().with(&options)?);
    Ok((amounts, machines.map(|machine| machine.name.as_str()).collect()))
}

pub fn describe(name: String, configured: &Options, pool: &Pool, site: &Site) -> Result<DispatcherJob> {
    let mut options = options(configured, pool, site);
    // For when it can't start, as before maintenance.
    let mut concessions = Options::default();
    if let Some(name) = pool.options.text("reservation").filter(|_| !options.has("reservation")) {
        concessions.set("reservation", Some(name.into()));
    }
    let is_refused =
        |options: &Options| site.check(options).err().filter(|error| error.kind == ErrorKind::Denied);
    if !options.has("time") {
        let limits = site.limits(&options);
        let mut minutes =
            (limits.wall_time.into_iter().chain(limits.cpu_time).fold(SECONDS, u64::min) / 60).max(1);
        options.set("time", Some(minutes.to_string().into()));
        while !site.is_predictable() && minutes > 1 && is_refused(&options).is_some() {
            minutes = (minutes / 4).max(1);
            options.set("time", Some(minutes.to_string().into()));
        }
        concessions.set("time-min", Some(minutes.min(LEAST_MINUTES).to_string().into()));
    }
    if configured.iter().next().is_some()
        && let Some(error) = is_refused(&options)
    {
        return Err(error
            .kind
            .because(format!("the key pilot_dispatcher asks for a job that can't run: {error}")));
    }
    if site.limits(&options).submitted_jobs.is_some_and(|most| most < 2) {
        return Err(ErrorKind::Denied.because(
            "the dispatcher's job needs a successor, and its limits allow one submitted job; the key pilot_dispatcher sets its QOS",
        ));
    }
    let mut second_choice = options.clone();
    second_choice.overlay(concessions);
    // Its default is to be ignored, so it may come at any time.
    let warning = "--signal=B:URG@60";
    let always = [
        "--parsable",
        "--dependency=singleton",
        "--no-requeue",
        "--nodes=1",
        "--ntasks=1",
        "--chdir=/",
        warning,
    ];
    let commands = &site.commands;
    let words: [OsString; 3] =
        [commands.path("sbatch")?.into(), format!("--job-name={name}").into(), "--output=/dev/null".into()];
    let command = |options: Options| {
        words.iter().cloned().chain(always.map(OsString::from)).chain(options.arguments()).collect()
    };
    let mut submit_commands = vec![command(options), command(second_choice)];
    submit_commands.dedup();
    Ok(DispatcherJob {
        name,
        submit_commands,
        configured: configured.arguments(),
        launcher: commands.path("srun")?,
        remote: Remote {
            scontrol: commands.path("scontrol")?,
            scancel: Some(commands.path("scancel")?),
            probe: None,
            patience_seconds: pool.patience_seconds,
        },
        environment: enclosing::variables_to_pass_on()
            .filter(|(name, _)| !provider::is_withheld(name))
            .collect(),
    })
}
