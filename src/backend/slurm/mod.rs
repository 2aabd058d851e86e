//! Jobs as Slurm batch jobs.
//!
//! Slurm's commands define what is right. The [`native`] transport takes over single calls where it
//! can do exactly the same, faster.

mod absent;
pub mod accounting;
mod batch;
pub mod commands;
pub mod control;
mod cost;
pub mod errors;
mod follow;
mod history;
mod identity;
mod inquiry;
pub mod listing;
mod live;
mod locate;
mod native;
mod place;
mod recognise;
pub mod record;
mod refusal;
pub mod reservation;
mod rows;
mod search;
#[cfg(test)]
mod simulation;
pub mod snapshot;
mod source;
pub mod squeue;
mod strays;
mod submit;
mod turns;
mod usage;
mod whole_array;
mod wrapper;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use crate::cluster::hostlist;
pub use commands::trace;
pub use native::{HELPER_ARGUMENT, helper_main};

use super::{About, Backend, Contact, Cue, Pace, Polled, Query, Report, Submitted, Tracked};
use crate::cluster::Cluster;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Action, JobId, JobSpec, State, Status, Usage};
use crate::reservation::Reservations;
use commands::Commands;
use follow::Follower;
use live::Live;
use native::Native;
use source::{SITE_LIFE, Source};
use squeue::Scope;
use turns::Priorities;

/// The topic among [`About::facts`] that is there where the site hides other users' jobs.
pub(crate) const PRIVATE_DATA: &str = "PrivateData";

pub struct Slurm {
    live: Arc<Live>,
    follower: Arc<Follower>,
    placer: place::Placer,
    strays: Arc<strays::Strays>,
}

/// Whether a listed job is, as far as its record shows, the one that had the status `known`.
pub(crate) fn is_same_job(known: &Status, listed: &Status) -> bool {
    match identity::judge(known, listed, identity::Place::Alone) {
        identity::Verdict::Same => true,
        identity::Verdict::Other => false,
        _ => listed.restarts > 0 && identity::have_same_origin(known, listed),
    }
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
        let why_not_native = native.as_ref().and_then(Native::why_unavailable);
        if let Some(why) = why_not_native.as_ref().filter(|_| transport == "native") {
            return Err(ErrorKind::Init.because(format!("the native transport is not available: {why}")));
        } else if native.is_none() || why_not_native.is_some() {
            commands.check_configuration()?;
        }
        let live = Arc::new(Live::new(commands, native));
        let follower = Arc::new(Follower::new(live.clone()));
        Ok(Self {
            placer: place::Placer::new(live.clone(), config.submit_patience),
            strays: Arc::new(strays::Strays::new(follower.clone())),
            follower,
            live,
        })
    }

    /// [`Backend::poll_tracked`] for some of the query's jobs.
    pub(crate) fn poll_jobs(&self, jobs: Vec<Tracked>, query: &dyn Query) -> Result<Polled> {
        let is_completing =
            |job: &&Tracked| job.last.as_ref().is_some_and(|last| last.state == State::Completing);
        let completing = jobs.iter().filter(is_completing).map(|job| &job.id);
        let priorities = Priorities {
            required: query.required().iter().map(|id| id.number).collect(),
            preferred: query.touched().iter().chain(completing).map(|id| id.number).collect(),
            awaited: query.awaited().iter().map(|id| id.number).collect(),
        };
        let mut polled = self.follower.poll(jobs, priorities)?;
        self.live.note_ends(&polled.reports);
        polled.deferred = polled.deferred.take().map(|(jobs, work)| {
            let live = self.live.clone();
            (jobs, Box::new(move || work().inspect(|reports| live.note_ends(reports))) as _)
        });
        Ok(polled)
    }
}

impl Backend for Slurm {
    fn about(&self) -> About {
        let commands = &self.live.commands;
        let transport =
            self.live.native.as_ref().map_or("commands, as the contact asks".into(), Native::describe);
        let mut facts = vec![("transport".into(), transport)];
        facts.extend(commands.path("sbatch").map(|path| ("sbatch".into(), path.display().to_string())));
        facts.extend(
            commands.configuration_file().map(|file| ("slurm.conf".into(), file.display().to_string())),
        );
        if let Ok(site) = self.live.site(SITE_LIFE) {
            facts.extend(site.cluster.map(|name| ("cluster".into(), name)));
            let accounting = if site.has_accounting {
                "slurmdbd"
            } else {
                "none, so CPU time, memory and the outcomes of purged jobs are unknown"
            };
            facts.push(("accounting".into(), accounting.into()));
            facts.extend(site.has_private_jobs.then(|| (PRIVATE_DATA.into(), "jobs".into())));
        } else {
            facts.extend(commands.configured_cluster().map(|name| ("configured cluster".into(), name)));
        }
        About { system: "SLURM".into(), version: commands.version().ok(), facts }
    }

    fn submit(&self, spec: &JobSpec) -> Result<Submitted> {
        self.submit_job(spec)
    }

    fn look_up(&self, jobs: &[JobId], max_age: Duration) -> Result<Vec<(JobId, Report)>> {
        let reports = self.follower.look_up(Tracked::bare(jobs), max_age)?;
        Ok(reports.into_iter().map(|(job, report)| (job.id, report)).collect())
    }

    fn poll_tracked(&self, query: &dyn Query) -> Result<Polled> {
        self.poll_jobs(query.tracked(), query)
    }

    fn control(&self, jobs: &[JobId], action: Action) -> Result<Vec<(JobId, Error)>> {
        self.control_jobs(&Tracked::bare(jobs), action)
    }

    fn control_tracked(&self, jobs: &[Tracked], action: Action) -> Result<Vec<(JobId, Error)>> {
        self.control_jobs(jobs, action)
    }

    fn jobs(&self, all_users: bool) -> Result<Vec<(JobId, Arc<Status>)>> {
        let records = self.live.list(None, if all_users { &Scope::Everybody } else { &Scope::Own })?;
        Ok(listing::Listing::new(records, false).jobs())
    }

    fn tasks(&self, arrays: &[JobId]) -> Result<Vec<JobId>> {
        self.follower.tasks(Tracked::bare(arrays))
    }

    fn cluster(&self) -> Result<Cluster> {
        snapshot::take(&self.live.commands)
    }

    fn machines(&self) -> Result<Cluster> {
        snapshot::take_without_jobs(&self.live.commands)
    }

    fn usage(&self, jobs: &[JobId]) -> Vec<(JobId, Usage)> {
        self.follower.usage(&Tracked::bare(jobs))
    }

    fn usage_tracked(&self, jobs: &[Tracked]) -> Vec<(JobId, Usage)> {
        self.follower.usage(jobs)
    }

    fn is_slow_to_measure(&self, _: &JobId) -> bool {
        true
    }

    fn expect_waits(&self) {
        self.live.native.as_ref().inspect(|native| native.expect_waits());
    }

    fn reservations(&self) -> Result<&dyn Reservations> {
        Ok(&self.live.commands)
    }

    fn pace(&self) -> Pace {
        self.follower.pace()
    }
}
