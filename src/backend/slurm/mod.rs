//! Jobs as Slurm batch jobs.
//!
//! Slurm's commands define what is right. The [`native`] transport takes over single calls where it
//! can do exactly the same, faster.

pub mod accounting;
mod batch;
pub mod commands;
pub mod control;
pub mod errors;
mod follow;
pub mod listing;
mod native;
pub mod record;
pub mod reservation;
mod rows;
mod search;
pub mod snapshot;
pub mod squeue;
mod strays;
mod submit;
mod usage;
mod whole_array;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use crate::cluster::hostlist;
pub use commands::trace;
pub use native::{HELPER_ARGUMENT, helper_main};

use super::{About, Backend, Contact, Cue, Pace, Report, Submitted};
use crate::cluster::Cluster;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Action, JobId, JobSpec, Status, Usage};
use crate::reservation::Reservations;
use crate::sys::host;
use crate::sys::sync::Mutex;
use commands::Commands;
use native::Native;

/// How long the controller's settings are trusted.
const SITE_LIFE: Duration = Duration::from_secs(600);

pub struct Slurm {
    commands: Commands,
    /// `None` with `transport=commands`.
    native: Option<Native>,
    user: String,
    submit_patience: Duration,
    site: Mutex<Option<Site>>,
    memory: Mutex<follow::Memory>,
    recent: Arc<search::Recent>,
    strays: Arc<strays::Strays>,
    usage_failed: Mutex<Option<Instant>>,
}

/// The controller's settings that following jobs depends on.
#[derive(Clone)]
struct Site {
    read: Instant,
    cluster: Option<String>,
    has_accounting: bool,
    /// How long an ended job stays listed. `None` is for ever.
    min_job_age: Option<Duration>,
}

/// A number that no other call gives, in this process or in a fork of it.
fn random() -> u64 {
    use std::hash::BuildHasher;
    std::hash::RandomState::new().hash_one((std::process::id(), Instant::now()))
}

impl Slurm {
    pub fn open(contact: &Contact, config: &Config, cue: Cue) -> Result<Self> {
        let mut transport = "auto".to_string();
        for (key, value) in contact.settings() {
            transport = value.to_ascii_lowercase();
            if key != "transport" || !["auto", "native", "commands"].contains(&transport.as_str()) {
                return Err(contact.refuse(key, value, "transport=auto, native or commands"));
            }
        }
        let commands = Commands::find()?;
        let cue = (config.job_end_cue && config.wait_thread).then_some(cue);
        let native = (transport != "commands").then(|| Native::start(&commands, cue));
        if let Some(why) = native.as_ref().and_then(Native::why_unavailable).filter(|_| transport == "native")
        {
            return Err(ErrorKind::Init.because(format!("the native transport is not available: {why}")));
        }
        Ok(Self {
            commands,
            native,
            user: host::user_name(host::uid()),
            submit_patience: config.submit_patience,
            site: Mutex::default(),
            memory: Mutex::default(),
            recent: Arc::default(),
            strays: Arc::default(),
            usage_failed: Mutex::default(),
        })
    }

    fn site(&self) -> Result<Site> {
        let known = self.site.lock().clone();
        if let Some(site) = known.clone().filter(|site| site.read.elapsed() < SITE_LIFE) {
            return Ok(site);
        }
        let settings = match self.commands.settings() {
            Ok(settings) => settings,
            Err(error) => return known.ok_or(error),
        };
        let seconds = settings.get("MinJobAge").and_then(|text| text.split(' ').next()?.parse().ok());
        let site = Site {
            read: Instant::now(),
            cluster: settings.get("ClusterName").cloned(),
            has_accounting: settings
                .get("AccountingStorageType")
                .is_some_and(|plugin| plugin.contains("slurmdbd")),
            min_job_age: seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs),
        };
        *self.site.lock() = Some(site.clone());
        Ok(site)
    }
}

impl Backend for Slurm {
    fn about(&self) -> About {
        let transport = self.native.as_ref().map_or("commands, as the contact asks".into(), Native::describe);
        let mut facts = vec![("transport".into(), transport)];
        facts.extend(self.commands.path("sbatch").map(|path| ("sbatch".into(), path.display().to_string())));
        facts.extend(
            self.commands.configuration_file().map(|file| ("slurm.conf".into(), file.display().to_string())),
        );
        if let Ok(site) = self.site() {
            facts.extend(site.cluster.map(|name| ("cluster".into(), name)));
            let accounting = if site.has_accounting {
                "slurmdbd"
            } else {
                "none, so CPU time, memory and the outcomes of purged jobs are unknown"
            };
            facts.push(("accounting".into(), accounting.into()));
        } else {
            facts.extend(self.commands.configured_cluster().map(|name| ("configured cluster".into(), name)));
        }
        About { system: "SLURM".into(), version: self.commands.version().ok(), facts }
    }

    fn submit(&self, spec: &JobSpec) -> Result<Submitted> {
        self.submit_job(spec)
    }

    fn look_up(&self, jobs: &[JobId], max_age: Duration) -> Result<Vec<(JobId, Report)>> {
        self.report_on(jobs, max_age)
    }

    fn control(&self, jobs: &[JobId], action: Action) -> Result<Vec<(JobId, Error)>> {
        self.control_jobs(jobs, action)
    }

    fn jobs(&self, all_users: bool) -> Result<Vec<(JobId, Arc<Status>)>> {
        if all_users {
            return Ok(listing::Listing::new(
                squeue::list(&self.commands, None, &squeue::Scope::Everybody)?,
                false,
            )
            .jobs());
        }
        Ok(self.own_jobs(&None, Duration::ZERO)?.jobs())
    }

    fn cluster(&self) -> Result<Cluster> {
        snapshot::take(&self.commands)
    }

    fn usage(&self, jobs: &[JobId]) -> Vec<(JobId, Usage)> {
        self.usage_of(jobs)
    }

    fn reservations(&self) -> Result<&dyn Reservations> {
        Ok(&self.commands)
    }

    fn pace(&self) -> Pace {
        // squeue asks for the partitions too.
        let requests =
            if self.native.as_ref().is_some_and(|native| native.why_unavailable().is_none()) { 1 } else { 2 };
        Pace {
            requests,
            longest_gap: self.site.lock().as_ref().and_then(|site| site.min_job_age).map(|age| age / 3),
        }
    }
}
