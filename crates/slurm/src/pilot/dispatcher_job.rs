//! The batch job that `pilot:dispatcher=job` asks for.

use std::ffi::OsString;

use drmaa_core::config::Config;
use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::enclosing;
use drmaa_core::job::options::Options;
use drmaa_pool::dispatcher_job::DispatcherJob;
use drmaa_pool::request::{is_among, on_one_machine};
use drmaa_pool::work::Remote;

use super::placement::SCOPE;
use super::pools::Pool;
use super::provider;
use super::site::Site;

/// What such jobs are called in Slurm. A number for the pool follows.
pub const NAME: &str = "drmaa-dispatcher";
const SECONDS: u64 = 24 * 3600;
/// A dispatcher needs about 70 MB for 100,000 waiting jobs, and each pilot's `srun` a few more.
const MEMORY: &str = "500M";

/// The options in the configuration.
pub fn configured(config: &Config) -> Result<Options> {
    config.pilot_dispatcher.as_ref().map_or(Ok(Options::default()), |pair| Ok(Pool::read(pair)?.options))
}

/// A job with the account and partition of `pool`, unless `configured` has others.
pub fn describe(name: String, configured: &Options, pool: &Pool, site: &Site) -> Result<DispatcherJob> {
    let mut options = Options::default();
    for (name, value) in pool.options.iter().filter(|(name, _)| is_among(name, SCOPE)) {
        options.set(name, value.map(Into::into));
    }
    if on_one_machine(&pool.request).gpus > 0 {
        options.remove("partition");
    }
    options.set("mem", Some(MEMORY.into()));
    options.overlay(configured.clone());
    if !options.has("time") {
        let limits = site.limits(&options);
        let mut minutes =
            (limits.wall_time.into_iter().chain(limits.cpu_time).fold(SECONDS, u64::min) / 60).max(1);
        options.set("time", Some(minutes.to_string().into()));
        if !site.is_predictable() {
            while minutes > 1 && site.check(&options).is_err_and(|error| error.kind == ErrorKind::Denied) {
                minutes /= 4;
                options.set("time", Some(minutes.max(1).to_string().into()));
            }
            options.set("time-min", Some(minutes.clamp(1, 10).to_string().into()));
        }
    }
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
    let words =
        [commands.path("sbatch")?.into(), format!("--job-name={name}").into(), "--output=/dev/null".into()];
    Ok(DispatcherJob {
        name,
        submit_command: words
            .into_iter()
            .chain(always.map(OsString::from))
            .chain(options.arguments())
            .collect(),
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
