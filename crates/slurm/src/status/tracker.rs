//! What is remembered between queries about jobs. The other files of this folder add the steps of a query.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use drmaa_core::backend::Tracked;
use drmaa_core::error::Result;
use drmaa_core::job::{Identity, JobId};
use drmaa_core::sys::sync::Mutex;

use super::cost::OwnerStats;
use super::history::History;
use super::rotation::Rotation;
use super::whole_array::WholeArray;
use crate::api::{SlurmApi, is_federated};
use crate::listing::Listing;

pub struct Tracker {
    pub api: Arc<dyn SlurmApi>,
    pub state: Mutex<TrackerState>,
}

/// What is kept between queries.
#[derive(Default)]
pub struct TrackerState {
    pub controllers: BTreeMap<Option<String>, Controller>,
    pub whole_arrays: BTreeMap<(JobId, Identity), WholeArray>,
    /// Waiting tasks that we terminated and have not seen end, each with a moment at which it was still unfinished.
    pub terminated: BTreeMap<JobId, (Instant, Tracked)>,
    /// Requeued runs that accounting has shown to be those of a job: its identity, and their id and time of submission.
    pub confirmed_runs: BTreeSet<(Option<Identity>, JobId, Option<i64>)>,
    /// Since when `sdiag` has not told how far accounting is behind.
    pub backlog_unknown: Option<Instant>,
    /// When accounting is next asked what jobs used, and how long the pause until then is.
    pub usage_pause: Option<(Instant, Duration)>,
    /// The most requests that another cluster has got since the last poll. Polls set the pace for those too.
    pub requests_elsewhere: u64,
    /// When each set of clusters was last seen to have handed all its records to accounting.
    pub caught_up: BTreeMap<Vec<Option<String>>, Instant>,
    /// What it took, and the site's longest gap.
    pub last_poll: (QueryCost, Option<Duration>),
}

/// What is kept between queries to one controller.
#[derive(Default)]
pub struct Controller {
    pub table: Option<(Instant, u64)>,
    pub owners: BTreeMap<u32, OwnerStats>,
    /// The latest answers. They can show that a job exists, but never that it doesn't.
    pub answers: VecDeque<(Instant, Arc<Listing>)>,
    /// For each owner, how many of their jobs have just been looked up one by one, and when the last was.
    pub streaks: BTreeMap<u32, (Instant, u64)>,
    pub rotation: Rotation,
}

/// What a query cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueryCost {
    pub requests: u64,
    /// In the units of [`cost`].
    pub cost: f64,
    /// How many more such polls it takes to get round all the jobs.
    pub polls_left: u64,
    /// It went past the budget, as otherwise jobs would have ended and been forgotten unseen.
    pub exceeds_budget: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum QueryPurpose {
    /// For a poll. Accounting may stall, so it must not be asked.
    Poll,
    Report,
    /// Before a control call. Nothing is remembered of arrays. If they are few each is looked up, which also
    /// shows other users' tasks under its number.
    Control,
}

pub fn by_cluster(jobs: impl IntoIterator<Item = Tracked>) -> BTreeMap<Option<Arc<str>>, Vec<Tracked>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    jobs.into_iter().for_each(|job| groups.entry(job.id.cluster.clone()).or_default().push(job));
    groups
}

impl Tracker {
    pub fn new(api: Arc<dyn SlurmApi>) -> Self {
        Self { api, state: Mutex::default() }
    }

    pub fn owner_of(&self, job: &Tracked) -> Option<u32> {
        let last = job.last.as_ref()?;
        let by_name = || {
            self.api.user().ok().filter(|(_, name)| last.owner.as_deref() == Some(name)).map(|(uid, _)| uid)
        };
        last.identity.as_ref().map_or_else(by_name, |known| known.uid)
    }

    /// The clusters that may have records of the job. `None` is the local one.
    pub fn clusters_of(&self, id: &JobId) -> Result<Vec<Option<String>>> {
        let cluster = id.cluster.as_deref();
        let members = if is_federated(id.number) { self.api.federation(cluster)? } else { Vec::new() };
        Ok(if members.is_empty() {
            vec![cluster.map(Into::into)]
        } else {
            members.into_iter().map(Some).collect()
        })
    }

    pub fn history(
        &self,
        clusters: &[Option<String>],
        ids: &[String],
        with_steps: bool,
        timeout: Duration,
    ) -> Result<History> {
        let names = clusters.iter().cloned().collect::<Option<Vec<_>>>().map(|names| names.join(","));
        self.api.accounting_rows(names.as_deref(), ids, with_steps, timeout).map(History::new)
    }

    pub fn is_whole_array(&self, job: &Tracked) -> bool {
        let arrays = &self.state.lock().whole_arrays;
        !arrays.is_empty()
            && job.identity().is_some_and(|known| arrays.contains_key(&(job.id.clone(), known.clone())))
    }
}
