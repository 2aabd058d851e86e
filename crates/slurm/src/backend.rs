//! Slurm as a [`Backend`]. Each method hands its work to `submit`, `status`, `control` or `snapshot`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use drmaa_core::backend::{
    About, ArrayLimits, Backend, BackendKind, Capabilities, ClusterName, ContactSettings, IdScope, Notifier,
    Pace, Polled, Query, RemoteHost, Report, SentSubmission, Submitted, Tracked, Warning,
};
use drmaa_core::cluster::Cluster;
use drmaa_core::cluster::accounting::Accounting;
use drmaa_core::config::Config;
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::{Action, JobId, JobSpec, State, Status, Usage};
use drmaa_core::reservation::Reservations;
use drmaa_core::sys::process::Environment;

use crate::api::{SETTINGS_MAX_AGE, SlurmApi};
use crate::live::LiveCluster;
use crate::remote::{self, Remote};
use crate::status::rotation::Priorities;
use crate::status::tracker::Tracker;
use crate::submit::{self, orphans, submitter};
use crate::transport::commands::Commands;
use crate::transport::installation;
use crate::transport::interface::Transport;
use crate::transport::native::Native;
use crate::transport::squeue::Scope;
use crate::{control, identity, listing, snapshot};

pub struct Slurm {
    live: Arc<LiveCluster>,
    tracker: Arc<Tracker>,
    submitter: submitter::Submitter,
    orphans: Arc<orphans::Orphans>,
}

/// Users expect these variables to apply, as they do to `sbatch`.
pub(crate) fn sbatch_variables(environment: Environment) -> Vec<Warning> {
    let names = environment.into_iter().filter_map(|(name, _)| name.into_string().ok());
    let names: Vec<_> = names.filter(|name| name.starts_with("SBATCH_")).collect();
    let text = format!("sbatch obeys {}, but DRMAA submissions don't", names.join(", "));
    let advice = "Put those options in the native specification, or in the job category named default.";
    (!names.is_empty()).then(|| Warning::new(text, advice)).into_iter().collect()
}

impl Slurm {
    pub const KIND: BackendKind = BackendKind {
        name: "slurm",
        capabilities: Capabilities {
            runs_on_cluster: true,
            has_reservations: true,
            has_mail: true,
            has_accounts: true,
            id_scope: IdScope::Cluster,
        },
        warnings: || sbatch_variables(std::env::vars_os().collect()),
    };

    pub fn open(contact: &ContactSettings, config: &Config, notify: Notifier) -> Result<Self> {
        let mut transport = "auto".to_string();
        for (key, value) in contact.settings().filter(|(key, _)| !remote::Settings::KEYS.contains(key)) {
            transport = value.to_ascii_lowercase();
            if key != "transport" || !["auto", "native", "commands"].contains(&transport.as_str()) {
                let takes = "transport=auto, native or commands, and host=, command=, path= and env= for another machine";
                return Err(contact.refuse(key, value, takes));
            }
        }
        let (commands, transport) = match remote::Settings::of(contact)? {
            Some(_) if transport == "native" => {
                return Err(ErrorKind::InvalidContact.because(
                    "transport=native needs libslurm on this machine, so it can't go with host= or command=",
                ));
            }
            Some(settings) => {
                let commands = Commands::on(Remote::new(settings)?);
                (commands.clone(), Box::new(commands) as _)
            }
            None => Self::on_this_machine(&transport, config, notify)?,
        };
        let live = Arc::new(LiveCluster::new(commands, transport));
        let tracker = Arc::new(Tracker::new(live.clone()));
        Ok(Self {
            submitter: submitter::Submitter::new(live.clone(), config.submit_patience),
            orphans: Arc::new(orphans::Orphans::new(tracker.clone())),
            tracker,
            live,
        })
    }

    fn on_this_machine(
        transport: &str,
        config: &Config,
        notify: Notifier,
    ) -> Result<(Commands, Box<dyn Transport>)> {
        let commands = Commands::find()?;
        let notify = (config.job_end_cue && config.wait_thread).then_some(notify);
        let transport: Box<dyn Transport> =
            match (transport != "commands").then(|| Native::start(&commands, notify)) {
                None => Box::new(commands.clone()),
                Some(native) => match native.why_unavailable().filter(|_| transport == "native") {
                    Some(why) => {
                        return Err(
                            ErrorKind::Init.because(format!("the native transport is not available: {why}"))
                        );
                    }
                    None => Box::new(native),
                },
            };
        if transport.uses_squeue(None) {
            commands.check_configuration()?;
        }
        Ok((commands, transport))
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
        let mut polled = self.tracker.poll(jobs, priorities)?;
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
        let transport = self.live.transport.describe();
        let (mut facts, mut warnings) = (vec![("transport".into(), transport)], Vec::new());
        facts.extend(commands.remote().into_iter().flat_map(Remote::facts));
        facts.extend(commands.path("sbatch").map(|path| ("sbatch".into(), path.display().to_string())));
        facts.extend(
            commands.configuration_in_use().map(|file| ("slurm.conf".into(), file.display().to_string())),
        );
        if let Ok(site) = self.live.site(SETTINGS_MAX_AGE) {
            facts.extend(site.cluster.map(|name| ("cluster".into(), name)));
            let accounting = if site.has_accounting {
                "slurmdbd"
            } else {
                "none, so CPU time, memory and the outcomes of purged jobs are unknown"
            };
            facts.push(("accounting".into(), accounting.into()));
            if site.has_private_jobs {
                facts.push(("PrivateData".into(), "jobs".into()));
                let text = "PrivateData hides other users' jobs, so asking about one is an error";
                let advice = "A portal that submits as its users must follow their jobs from an account that is \
                              a Slurm operator.";
                warnings.push(Warning::new(text, advice));
            }
            if let Some(age) = site.min_job_age.filter(|_| !site.has_accounting) {
                let text = format!(
                    "without accounting, a job counts as failed if no program follows it within {} s of its end (MinJobAge)",
                    age.as_secs()
                );
                warnings.push(Warning::new(
                    text,
                    "Run slurmdbd, or make MinJobAge longer than a portal's longest restart.",
                ));
            }
        } else {
            facts.extend(commands.configured_cluster().map(|name| ("configured cluster".into(), name)));
        }
        warnings.extend(commands.remote().map_or_else(|| installation::warnings(commands), Remote::warnings));
        About { system: "SLURM".into(), version: commands.version().ok(), facts, warnings }
    }

    fn submit(&self, spec: &JobSpec) -> Result<Submitted> {
        submit::submit(&self.live, &self.submitter, &self.orphans, spec)
    }

    fn look_up(&self, jobs: &[JobId], max_age: Duration) -> Result<Vec<(JobId, Report)>> {
        let reports = self.tracker.look_up(Tracked::from_ids(jobs), max_age)?;
        Ok(reports.into_iter().map(|(job, report)| (job.id, report)).collect())
    }

    fn poll_tracked(&self, query: &dyn Query) -> Result<Polled> {
        self.poll_jobs(query.tracked(), query)
    }

    fn control(&self, jobs: &[JobId], action: Action) -> Result<Vec<(JobId, Error)>> {
        self.control_tracked(&Tracked::from_ids(jobs), action)
    }

    fn control_tracked(&self, jobs: &[Tracked], action: Action) -> Result<Vec<(JobId, Error)>> {
        control::control(&self.live, &self.tracker, jobs, action)
    }

    fn jobs(&self, all_users: bool) -> Result<Vec<(JobId, Arc<Status>)>> {
        let records = self.live.list(None, if all_users { &Scope::Everybody } else { &Scope::Own })?;
        Ok(listing::Listing::new(records, false).jobs())
    }

    fn tasks(&self, arrays: &[JobId]) -> Result<Vec<JobId>> {
        self.tracker.tasks(Tracked::from_ids(arrays), false)
    }

    fn recorded_tasks(&self, arrays: &[JobId]) -> Result<Vec<JobId>> {
        self.tracker.tasks(Tracked::from_ids(arrays), true)
    }

    fn find_held(&self, sent: &SentSubmission) -> Result<Vec<(JobId, Arc<Status>)>> {
        submit::find_held(&*self.live, sent)
    }

    fn keep_records(&self, tasks: &[Tracked]) {
        tasks
            .chunk_by(|a, b| a.id.with_task(None) == b.id.with_task(None))
            .for_each(|tasks| self.live.split_off(tasks));
    }

    fn array_limits(&self) -> Result<ArrayLimits> {
        let (site, mut limits) = (self.live.site(SETTINGS_MAX_AGE)?, ArrayLimits::default());
        (limits.index_bound, limits.capacity) = (site.max_array_size, site.max_job_count);
        Ok(limits)
    }

    fn keeps_outcome(&self, _: &JobId) -> bool {
        self.live.site(SETTINGS_MAX_AGE).is_ok_and(|site| site.has_accounting)
    }

    fn output_files(&self, job: &JobId) -> Vec<PathBuf> {
        self.live.output_files(job)
    }

    fn cluster(&self) -> Result<Cluster> {
        snapshot::take(&self.live.commands)
    }

    fn machines(&self) -> Result<Cluster> {
        snapshot::take_without_jobs(&self.live.commands)
    }

    fn usage(&self, jobs: &[JobId]) -> Vec<(JobId, Usage)> {
        self.tracker.usage(&Tracked::from_ids(jobs))
    }

    fn usage_tracked(&self, jobs: &[Tracked]) -> Vec<(JobId, Usage)> {
        self.tracker.usage(jobs)
    }

    fn usage_may_block(&self, _: &JobId) -> bool {
        true
    }

    fn expect_waits(&self) {
        self.live.transport.expect_waits();
    }

    fn close(&self) {
        self.live.close();
    }

    fn is_same_job(&self, known: &Status, listed: &Status) -> bool {
        match identity::match_record(known, listed, identity::Location::Standalone) {
            identity::Match::Same => true,
            identity::Match::Other => false,
            _ => listed.restarts > 0 && identity::have_same_origin(known, listed),
        }
    }

    fn remote(&self) -> Option<&dyn RemoteHost> {
        self.live.commands.remote().map(|remote| remote as _)
    }

    fn cluster_name(&self) -> Option<ClusterName> {
        match self.live.site(SETTINGS_MAX_AGE) {
            Ok(site) => site.cluster.map(ClusterName::Confirmed),
            Err(_) => self.live.commands.configured_cluster().map(ClusterName::Configured),
        }
    }

    fn accounting(&self, cluster: &Cluster) -> Result<Accounting> {
        if cluster.has_accounting {
            self.live.commands.accounting(cluster)
        } else {
            Ok(Accounting::default())
        }
    }

    fn reservations(&self) -> Result<&dyn Reservations> {
        Ok(&self.live.commands)
    }

    fn pace(&self) -> Pace {
        self.tracker.pace()
    }
}
