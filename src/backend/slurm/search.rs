//! Finding the job of a submission that got no answer, so that it is not submitted twice.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::commands::{Commands, cluster_argument};
use super::listing::Listing;
use super::squeue::{self, Scope};
use super::{Site, Slurm, accounting, errors};
use crate::error::{ErrorKind, Result};
use crate::job::JobId;
use crate::sys::host;
use crate::sys::sync::Mutex;

/// A controller that answers again may still be working through what piled up.
const SETTLING: Duration = Duration::from_secs(2);
/// How far the controller's clock may be behind ours, in seconds.
const CLOCK_SKEW: i64 = 60;

/// The jobs that this process lately submitted, which a search can pass over.
#[derive(Default)]
pub struct Recent(Mutex<VecDeque<(Instant, JobId)>>);

impl Recent {
    /// A search looks back by [`CLOCK_SKEW`], and again within a minute. Later, an id could be another job's.
    const LIFE: Duration = Duration::from_secs(180);
    const MOST: usize = 10_000;

    pub fn add(&self, id: &JobId) {
        let mut recent = self.0.lock();
        let outdated = recent.partition_point(|(added, _)| added.elapsed() > Self::LIFE);
        let excess = outdated.max(usize::from(recent.len() == Self::MOST));
        recent.drain(..excess);
        recent.push_back((Instant::now(), id.clone()));
    }

    fn ids(&self) -> Vec<JobId> {
        let recent = self.0.lock();
        recent.iter().filter(|(added, _)| added.elapsed() <= Self::LIFE).map(|(_, id)| id.clone()).collect()
    }
}

/// The user's jobs and arrays that the controller lists, each with the time of its submission.
pub type Listed = BTreeMap<JobId, Option<i64>>;

/// A search for the job of one request, which carries `tag`.
pub struct Search {
    pub tag: String,
    pub commands: Commands,
    recent: Arc<Recent>,
    /// When the request was sent, in seconds since the epoch.
    since: i64,
    /// Where it was sent, as in `--clusters`.
    pub clusters: Option<String>,
    /// Listed jobs that are not the one.
    checked: BTreeSet<JobId>,
}

impl Slurm {
    /// The job, or `None` once it is certain that the request has made none so far.
    pub(super) fn settle(&self, search: &mut Search) -> Result<Option<JobId>> {
        let (began, mut answered) = (Instant::now(), false);
        loop {
            let found = match search.list().and_then(|listed| search.look_among(&listed)) {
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

    pub fn list(&self) -> Result<Listed> {
        let records = squeue::list(&self.commands, self.clusters.as_deref(), &Scope::Own)?;
        Ok(Listing::new(records, self.clusters.is_some()).submissions())
    }

    pub fn look_among(&mut self, listed: &Listed) -> Result<Option<JobId>> {
        self.checked.retain(|id| listed.contains_key(id));
        self.checked.extend(self.recent.ids().into_iter().filter(|id| listed.contains_key(id)));
        for (id, submitted) in listed.iter().rev() {
            if submitted.is_some_and(|time| time < self.since - CLOCK_SKEW) || self.checked.contains(id) {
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
                return Ok(Some(id.clone()));
            }
            if output.status.is_none() || errors::kind_of(&output.stderr) == Some(ErrorKind::Communication) {
                return Err(errors::of_command("scontrol", &output));
            }
            self.checked.insert(id.clone());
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
}
