//! Picking our job out of a controller's answer, which may have other jobs under the same id.

use std::collections::BTreeMap;
use std::sync::Arc;

use drmaa_core::backend::Tracked;
use drmaa_core::job::{Identity, JobId, Status};

use super::history::History;
use super::tracker::{QueryPurpose, Tracker};
use super::whole_array::WholeArray;
use crate::api::{SETTINGS_MAX_AGE, Script, is_federated};
use crate::identity::{self, Location, Match};
use crate::listing::{ListedRecord, Listing};
use crate::record::Record;
use crate::transport::sacct;
use crate::transport::squeue::Scope;

/// How many requeued runs are remembered as confirmed.
const MAX_CONFIRMED: usize = 10_000;

/// What one controller says of a job.
#[derive(Clone, Debug)]
pub enum Observation {
    Listed(Arc<Status>),
    /// It is an array, and each task that is still listed has succeeded. The status is one of theirs.
    ArrayEnded(Arc<Status>),
    /// Another cluster of the federation has it, or had it. This is the job to ask that one about.
    Revoked(Tracked),
    Absent,
    /// Accounting has to tell whether the record is its own, and the caller can't wait for that.
    NeedsAccounting,
    /// It wasn't asked about, or the answer was in doubt.
    Undecided,
}

pub struct Recogniser<'a> {
    tracker: &'a Tracker,
    cluster: Option<&'a str>,
    /// By tag and record. It is `None` where the request failed.
    scripts: BTreeMap<(u64, Option<Arc<Identity>>), Option<Script>>,
    /// What accounting has under each number, and whether that is all. It is `None` where it gave no answer.
    histories: BTreeMap<u64, Option<(History, bool)>>,
    /// The last record that got an identity, and the result. An array's waiting tasks all share one.
    latest: Option<(Arc<Status>, Arc<Status>)>,
    purpose: QueryPurpose,
    /// The unfinished tasks of the last job, if that was an array as a whole.
    pub tasks: Vec<u32>,
    pub requests: u64,
}

impl<'a> Recogniser<'a> {
    pub fn new(tracker: &'a Tracker, cluster: Option<&'a str>, purpose: QueryPurpose) -> Self {
        Self {
            tracker,
            cluster,
            scripts: BTreeMap::new(),
            histories: BTreeMap::new(),
            latest: None,
            purpose,
            tasks: Vec::new(),
            requests: 0,
        }
    }

    pub fn find(&mut self, job: &Tracked, listing: &Listing) -> Observation {
        let id = job.id.local();
        let mut candidates: Vec<_> = listing.candidates(&id).collect();
        if id.task.is_none() && (candidates.is_empty() || self.tracker.is_whole_array(job)) {
            return self.find_array(job, listing.entries(&id)).unwrap_or_else(|undecided| undecided);
        }
        candidates.sort_by_key(|entry| std::cmp::Reverse(entry.status.submitted));
        for entry in candidates {
            match self.is_same(job, &id, entry) {
                Err(undecided) => return undecided,
                Ok(false) => {}
                Ok(true) if entry.status.native_state.as_deref() == Some("REVOKED") => {
                    let status = identity::on_a_sibling(&self.with_identity(job, &entry.status));
                    return Observation::Revoked(Tracked::new(job.id.clone(), Arc::new(status)));
                }
                Ok(true) => return Observation::Listed(self.with_identity(job, &entry.status)),
            }
        }
        Observation::Absent
    }

    /// An `Err` means that this can't be decided now, and holds the observation to give.
    fn find_array(
        &mut self,
        job: &Tracked,
        entries: Vec<(JobId, &ListedRecord)>,
    ) -> Result<Observation, Observation> {
        let rank = |entry: &&ListedRecord| (entry.raw_number == job.id.number, entry.status.submitted);
        let newest = entries.iter().map(|(_, entry)| *entry).max_by_key(rank);
        let mut tasks = Vec::with_capacity(entries.len());
        for (id, entry) in &entries {
            let is_ours = match job.last {
                Some(_) => self.is_same(job, id, entry)?,
                None => {
                    newest.is_some_and(|newest| identity::have_same_origin(&newest.status, &entry.status))
                }
            };
            tasks.extend(is_ours.then(|| (id.clone(), entry.status.clone())));
        }
        // The tasks that were never requeued have the array's own time of submission.
        let first = tasks.iter().map(|(_, status)| status).min_by_key(|status| status.restarts);
        let Some(seen) = first.and_then(|status| status.identity.as_deref()) else {
            return Ok(Observation::Absent);
        };
        // A plain job, beside the tasks that are left of an earlier array.
        if let [(JobId { task: None, .. }, status)] = &tasks[..]
            && !self.tracker.is_whole_array(job)
        {
            return Ok(Observation::Listed(self.with_identity(job, status)));
        }
        self.tasks =
            tasks.iter().filter(|(_, status)| !status.has_ended()).filter_map(|(id, _)| id.task).collect();
        let known = job.identity().filter(|known| known.submitted.is_some()).cloned();
        let identity = known.unwrap_or_else(|| identity::merged(job.identity(), seen, Location::Standalone));
        let key = (job.id.clone(), identity.clone());
        let status = match self.purpose {
            QueryPurpose::Control => WholeArray::default().update(&tasks),
            _ => self.tracker.state.lock().whole_arrays.entry(key).or_default().update(&tasks),
        };
        let status = status.ok_or(Observation::Undecided)?;
        let status = Arc::new(Status { identity: Some(Arc::new(identity)), ..Status::clone(&status) });
        Ok(if status.is_success() { Observation::ArrayEnded(status) } else { Observation::Listed(status) })
    }

    fn place(&self, job: &Tracked) -> Location {
        match is_federated(job.id.number) {
            false => Location::Standalone,
            true if job.id.cluster.as_deref() == self.cluster => Location::Home,
            true => Location::Sibling,
        }
    }

    /// Whether the record, which is listed as `id`, is the job's. An `Err` means that this can't be decided now,
    /// and holds the observation to give.
    fn is_same(&mut self, job: &Tracked, id: &JobId, entry: &ListedRecord) -> Result<bool, Observation> {
        let Some(last) = &job.last else { return Ok(true) };
        match identity::match_record(last, &entry.status, self.place(job)) {
            Match::Same => Ok(true),
            Match::Other => Ok(false),
            Match::AskScript(tag) => match self.script(entry, tag) {
                None | Some(Script::NoSuchJob) => Err(Observation::Undecided),
                Some(Script::Text(text)) => Ok(text.contains(&identity::tag_text(tag))),
                // A wrapper has submitted ours as another user, so we can't read its script either.
                Some(Script::OfAnotherUser)
                    if entry.status.restarts > 0 && identity::have_same_origin(last, &entry.status) =>
                {
                    self.is_later_run(job, id, entry)
                }
                Some(Script::OfAnotherUser) => Ok(false),
            },
            Match::AskAccounting => self.is_later_run(job, id, entry),
        }
    }

    fn script(&mut self, entry: &ListedRecord, tag: u64) -> Option<Script> {
        let read = || {
            self.requests += 1;
            let (api, number) = (&self.tracker.api, entry.raw_number);
            let script = api.script(self.cluster, number).ok()?;
            if matches!(&script, Script::Text(text) if text.contains(&identity::tag_text(tag))) {
                return Some(script);
            }
            // It is this record's script only if the record still has the number.
            self.requests += 1;
            let is_it = |record: &Record| {
                record.raw_number == number && entry.status.identity.as_deref() == Some(&record.identity())
            };
            api.list(self.cluster, &Scope::Numbers(vec![number])).ok()?.iter().any(is_it).then_some(script)
        };
        self.scripts.entry((tag, entry.status.identity.clone())).or_insert_with(read).clone()
    }

    /// Asks accounting whether a requeued record is a later run of the job. Without accounting it is taken to be,
    /// since that is far likelier than a reused number.
    fn is_later_run(&mut self, job: &Tracked, id: &JobId, entry: &ListedRecord) -> Result<bool, Observation> {
        let tracker = self.tracker;
        let key = (job.identity().cloned(), id.clone(), entry.status.submitted);
        let site = tracker.api.site(SETTINGS_MAX_AGE).map_err(|_| Observation::Undecided)?;
        if !site.has_accounting || tracker.state.lock().confirmed_runs.contains(&key) {
            return Ok(true);
        } else if self.purpose == QueryPurpose::Poll {
            return Err(Observation::NeedsAccounting);
        }
        let ask = || {
            let clusters = tracker.clusters_of(&job.id).ok()?;
            let is_current = tracker.accounting_catches_up(&clusters, true);
            Some((
                tracker.history(&clusters, &[id.number.to_string()], false, sacct::TIMEOUT).ok()?,
                is_current,
            ))
        };
        let is_same = match self.histories.entry(id.number).or_insert_with(ask) {
            // Until it has caught up, another job's runs may be on their way.
            Some((history, true)) => history.has_run(job, id, entry),
            _ => return Err(Observation::Undecided),
        };
        let confirmed = &mut tracker.state.lock().confirmed_runs;
        if confirmed.len() == MAX_CONFIRMED {
            confirmed.pop_first();
        }
        confirmed.extend(is_same.then_some(key));
        Ok(is_same)
    }

    /// The record's status, with what only we know of the job's identity.
    fn with_identity(&mut self, job: &Tracked, status: &Arc<Status>) -> Arc<Status> {
        let Some(seen) = &status.identity else { return status.clone() };
        let identity = identity::merged(job.identity(), seen, self.place(job));
        match &self.latest {
            _ if identity == **seen => status.clone(),
            Some((record, known))
                if Arc::ptr_eq(record, status) && known.identity.as_deref() == Some(&identity) =>
            {
                known.clone()
            }
            _ => {
                let known = Arc::new(Status { identity: Some(Arc::new(identity)), ..Status::clone(status) });
                self.latest.insert((status.clone(), known)).1.clone()
            }
        }
    }
}
