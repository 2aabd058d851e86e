//! Where jobs are just before a control call. Slurm acts on whichever job has an id, so an id goes to it only
//! while a fresh answer shows that it is our job's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use drmaa_core::backend::Tracked;
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::{Action, JobId, State};

use super::absent::hidden;
use super::history::History;
use super::query::{ControllerQuery, Finding, NUMBERS};
use super::recognise::Observation;
use super::tracker::{QueryPurpose, Tracker, by_cluster};
use crate::api::{SETTINGS_MAX_AGE, is_federated};
use crate::listing::Listing;
use crate::transport::sacct;

/// How long the answers about arrays serve the questions about their tasks that follow.
const TASKS_LIFE: Duration = Duration::from_secs(1);

/// An unfinished job.
pub struct Target {
    pub job: Tracked,
    pub state: State,
    /// The task that it is, or the unfinished tasks of the array that it is.
    tasks: Vec<u32>,
    listing: Arc<Listing>,
}

/// By the cluster that has them.
pub type Targets = BTreeMap<Option<Arc<str>>, Vec<Target>>;

impl Tracker {
    /// The jobs that are there to be acted on, and why each of the others isn't.
    pub fn locate(&self, jobs: &[Tracked], action: Action) -> Result<(Targets, Vec<(JobId, Error)>)> {
        let life = self.api.site(SETTINGS_MAX_AGE)?.number_is_safe_for();
        for _ in 0..2 {
            let (began, located) = (self.api.now(), self.locate_once(jobs, action)?);
            if self.api.now() - began < life {
                return Ok(located);
            }
        }
        Err(ErrorKind::Communication
            .because(format!("can't {action}: Slurm is too slow to tell which jobs are meant")))
    }

    fn locate_once(&self, jobs: &[Tracked], action: Action) -> Result<(Targets, Vec<(JobId, Error)>)> {
        let (mut targets, mut failures) = (Targets::new(), Vec::new());
        for (cluster, mut left) in by_cluster(jobs.iter().cloned()) {
            let federated = left.iter().find(|job| is_federated(job.id.number));
            let siblings =
                federated.map(|job| self.clusters_of(&job.id)).transpose()?.into_iter().flatten().skip(1);
            let clusters: Vec<_> =
                [cluster].into_iter().chain(siblings.map(|name| name.map(Into::into))).collect();
            let mut moving = Vec::new();
            for cluster in clusters {
                let mut query = ControllerQuery::new(self, cluster.as_deref(), Duration::ZERO);
                query.purpose = QueryPurpose::Control;
                for found in query.run(std::mem::take(&mut left), None)? {
                    let id = found.job.id.clone();
                    let refusal = |kind: ErrorKind, why| {
                        (id.clone(), kind.because(format!("can't {action} job {id}: {why}")))
                    };
                    match &found.observation {
                        Observation::Listed(status) if !status.has_ended() => {
                            match Target::new(status.state, found) {
                                Some(target) => targets.entry(cluster.clone()).or_default().push(target),
                                None => {
                                    failures.push(refusal(ErrorKind::TryLater, "another job has the same id"))
                                }
                            }
                        }
                        Observation::Undecided => {
                            failures.push(refusal(ErrorKind::Communication, "Slurm doesn't tell whose it is"))
                        }
                        Observation::Revoked(job) => {
                            moving.push(id);
                            left.push(job.clone());
                        }
                        Observation::Absent if is_federated(id.number) => left.push(found.job),
                        Observation::Absent
                            if self.may_be_hidden(&found, &self.api.site(SETTINGS_MAX_AGE)?) =>
                        {
                            failures.push((id, hidden(&found.job)));
                        }
                        _ => failures.push(refusal(ErrorKind::InvalidState, "it has ended")),
                    }
                }
            }
            failures.extend(left.into_iter().map(|Tracked { id, .. }| {
                let (kind, why) = match moving.contains(&id) {
                    true => (ErrorKind::TryLater, "it is between two clusters of the federation"),
                    false => (ErrorKind::InvalidState, "it has ended"),
                };
                (id.clone(), kind.because(format!("can't {action} job {id}: {why}")))
            }));
        }
        Ok((targets, failures))
    }

    /// The listed tasks of these arrays, and those in accounting if it `asks_accounting`. An id that is no array is
    /// passed over.
    pub fn tasks(&self, arrays: Vec<Tracked>, asks_accounting: bool) -> Result<Vec<JobId>> {
        let mut tasks = BTreeSet::new();
        for (cluster, arrays) in by_cluster(arrays) {
            let mut query = ControllerQuery::new(self, cluster.as_deref(), TASKS_LIFE);
            query.purpose = QueryPurpose::Control;
            let found = query.run(arrays, None)?;
            let history = if asks_accounting { self.history_of_arrays(&found)? } else { History::default() };
            for Finding { job, listing, .. } in &found {
                let id = job.id.local();
                let recorded = history.of(job, listing.array_status(&id)).map(|recorded| &recorded.runs);
                let entries =
                    [&**listing].into_iter().chain(recorded).flat_map(|listing| listing.entries(&id));
                tasks.extend(entries.filter_map(|(id, _)| id.task).map(|task| job.id.with_task(Some(task))));
            }
        }
        Ok(tasks.into_iter().collect())
    }

    /// Accounting's rows for those of the ids, all of one cluster, that may be arrays'.
    fn history_of_arrays(&self, found: &[Finding]) -> Result<History> {
        let may_be_array = |Finding { job, listing, .. }: &&Finding| {
            NUMBERS.contains(&job.id.number) && listing.get(&job.id.local()).is_none()
        };
        let arrays: Vec<_> = found.iter().filter(may_be_array).map(|found| &found.job.id).collect();
        if arrays.is_empty() || !self.api.site(SETTINGS_MAX_AGE)?.has_accounting {
            return Ok(History::default());
        }
        let numbers: Vec<_> = arrays.iter().map(|id| id.number.to_string()).collect();
        self.history(&self.clusters_of(arrays[0])?, &numbers, false, sacct::TIMEOUT)
    }
}

impl Target {
    /// `None` for a task that Slurm can't tell from one of another array.
    fn new(state: State, Finding { job, tasks, listing, .. }: Finding) -> Option<Self> {
        let (id, tasks) = (job.id.local(), job.id.task.map_or(tasks, |task| vec![task]));
        let is_alone = |task: &u32| listing.candidates(&id.with_task(Some(*task))).count() == 1;
        tasks.iter().all(is_alone).then_some(Self { job, state, tasks, listing })
    }

    /// The ids to give Slurm. Waiting tasks that are cancelled by index vanish, whereas a whole array stays on
    /// record as cancelled, so an array is named whole where that is the same.
    pub fn names(targets: &[Self], action: Action) -> Vec<JobId> {
        let mut arrays: BTreeMap<u64, (&Self, Vec<u32>)> = BTreeMap::new();
        let mut names = Vec::new();
        for target in targets {
            match target.tasks.is_empty() {
                true => names.push(target.job.id.local()),
                false => {
                    arrays.entry(target.job.id.number).or_insert((target, Vec::new())).1.extend(&target.tasks)
                }
            }
        }
        for (number, (Self { job, listing, .. }, mut tasks)) in arrays {
            let array = JobId::new(number);
            tasks.sort_unstable();
            tasks.dedup();
            // The bare number means the array only for as long as the array's first record is there.
            let has_number = || {
                listing
                    .entries(&array)
                    .iter()
                    .any(|(id, entry)| id.task.is_some() && entry.raw_number == number)
            };
            let prefers_whole = job.id.task.is_none() || action == Action::Terminate && tasks.len() > 1;
            if prefers_whole && listing.has_only(&array, &tasks) && has_number() {
                names.push(array);
            } else {
                names.extend(tasks.into_iter().map(|task| array.with_task(Some(task))));
            }
        }
        names
    }
}
