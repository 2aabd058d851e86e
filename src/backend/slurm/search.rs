//! Finding the job of a submission that got no answer, so that it is neither duplicated nor left astray.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::commands::{Commands, cluster_argument};
use super::listing::Listing;
use super::squeue::{self, Scope};
use super::{Site, Slurm, accounting, errors};
use crate::error::{ErrorKind, Result};
use crate::job::JobId;
use crate::sys::sync::Mutex;
use crate::sys::{host, signal};

/// A request can't be accepted once its MUNGE credential has expired, by default after 300 s.
const CREDENTIAL_LIFE: Duration = Duration::from_secs(330);
/// A controller that answers again may still be working through what piled up.
const SETTLING: Duration = Duration::from_secs(2);
/// How far the controller's clock may be behind ours, in seconds.
const CLOCK_SKEW: i64 = 60;

/// The jobs that this process lately submitted, which a search can pass over.
#[derive(Default)]
pub struct Recent(Mutex<VecDeque<JobId>>);

impl Recent {
    pub fn add(&self, id: &JobId) {
        let mut recent = self.0.lock();
        if recent.len() == 10_000 {
            recent.pop_front();
        }
        recent.push_back(id.clone());
    }
}

/// A search for the job of one request, which carries `tag`.
pub struct Search {
    pub tag: String,
    commands: Commands,
    recent: Arc<Recent>,
    /// When the request was sent, in seconds since the epoch.
    since: i64,
    /// Where it was sent, as in `--clusters`.
    clusters: Option<String>,
    checked: BTreeSet<JobId>,
}

impl Slurm {
    /// The job, or `None` once it is certain that the request has made none so far.
    pub(super) fn settle(&self, search: &mut Search) -> Result<Option<JobId>> {
        let (began, mut answered) = (Instant::now(), false);
        loop {
            let found = match search.look() {
                Ok(None) if answered => self.site().and_then(|site| search.look_among_purged(&site)),
                found => found,
            };
            match found {
                Ok(None) if !answered => answered = true,
                Err(error)
                    if error.kind != ErrorKind::Unsupported && began.elapsed() < self.submit_patience =>
                {
                    answered = false
                }
                settled => return settled,
            }
            std::thread::sleep(SETTLING);
        }
    }
}

impl Search {
    /// For a request that is about to be sent.
    pub fn new(commands: &Commands, recent: &Arc<Recent>, clusters: Option<&str>) -> Self {
        Self {
            tag: format!("libdrmaa-{:016x}", super::random()),
            commands: commands.clone(),
            recent: recent.clone(),
            since: host::now(),
            clusters: clusters.map(Into::into),
            checked: BTreeSet::new(),
        }
    }

    /// Looks among the jobs that the controller lists.
    fn look(&mut self) -> Result<Option<JobId>> {
        let records = squeue::list(&self.commands, self.clusters.as_deref(), &Scope::Own)?;
        self.checked.extend(self.recent.0.lock().iter().cloned());
        for (id, submitted) in Listing::new(records, self.clusters.is_some()).submissions().into_iter().rev()
        {
            if submitted.is_some_and(|time| time < self.since - CLOCK_SKEW) || self.checked.contains(&id) {
                continue;
            }
            let request = ["write", "batch_script", &id.number.to_string(), "-"].map(OsString::from);
            let output = self
                .commands
                .output("scontrol", cluster_argument(id.cluster.as_deref()).into_iter().chain(request))?;
            if String::from_utf8_lossy(&output.stdout)
                .lines()
                .nth(1)
                .is_some_and(|line| line.ends_with(&self.tag))
            {
                return Ok(Some(id));
            }
            if output.status.is_none() || errors::kind_of(&output.stderr) == Some(ErrorKind::Communication) {
                return Err(errors::of_command("scontrol", &output));
            }
            self.checked.insert(id);
        }
        Ok(None)
    }

    /// A short job may have come and gone, if the request is as old as `MinJobAge`.
    fn look_among_purged(&self, site: &Site) -> Result<Option<JobId>> {
        let is_young = site.min_job_age.is_none_or(|age| host::now() - self.since < age.as_secs() as i64);
        // Another cluster has a `MinJobAge` of its own.
        if is_young && self.clusters.is_none() {
            return Ok(None);
        }
        if !site.has_accounting {
            return Err(ErrorKind::Unsupported.because("Slurm could have run and forgotten it by now"));
        }
        let (commands, clusters) = (self.commands.within(Duration::from_secs(30)), self.clusters.as_deref());
        let is_current = match clusters {
            Some(names) => names.split(',').all(|name| accounting::is_up_to_date(&commands, Some(name))),
            None => accounting::is_up_to_date(&commands, None),
        };
        let period = self.since - CLOCK_SKEW..host::now() + CLOCK_SKEW;
        match accounting::submitted_with(&commands, clusters, &self.tag, period)? {
            None if !is_current => {
                Err(ErrorKind::Communication.because("accounting is behind the controller"))
            }
            found => Ok(found),
        }
    }

    /// Goes on looking in the background. The caller has no id for the job, so it must not run.
    pub fn cancel_if_it_appears(mut self) {
        let began = Instant::now();
        let watch = move || {
            while began.elapsed() < 10 * CREDENTIAL_LIFE {
                match self.look() {
                    Ok(Some(id)) => {
                        let args = cluster_argument(id.cluster.as_deref())
                            .into_iter()
                            .chain([id.number.to_string().into()]);
                        if self.commands.run("scancel", args).is_ok() {
                            return log::error!(
                                "cancelled job {id}, which appeared after its submission had failed"
                            );
                        }
                    }
                    Ok(None) if began.elapsed() > CREDENTIAL_LIFE => return,
                    Ok(None) => std::thread::sleep(began.elapsed().min(Duration::from_secs(60)) / 2),
                    Err(_) => {}
                }
                std::thread::sleep(Duration::from_secs(1));
            }
        };
        if let Err(error) = signal::spawn_thread("drmaa-stray", watch) {
            log::error!("can't watch for a job whose submission failed: {error}");
        }
    }
}
