//! Job records from one query, indexed by the ids that callers use.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeBounds;
use std::sync::Arc;

use drmaa_core::job::tasks::Tasks;
use drmaa_core::job::{JobId, Status};

use crate::record::Record;

/// One record.
#[derive(Clone, Debug)]
pub(crate) struct ListedRecord {
    pub status: Arc<Status>,
    pub raw_number: u64,
}

/// The tasks of one record, where it still says which they are.
type TaskGroup = (Option<Tasks>, ListedRecord);

#[derive(Debug, Default)]
pub struct Listing {
    /// Jobs, and tasks that have a record of their own.
    single: BTreeMap<JobId, ListedRecord>,
    /// Earlier records with one of those ids. An array's tasks can outlast the record that keeps its number in use.
    shadowed: Vec<(JobId, ListedRecord)>,
    /// Tasks that share a record, by their array.
    folded: BTreeMap<JobId, Vec<TaskGroup>>,
    /// Started tasks, by their own numbers.
    raw: HashMap<JobId, ListedRecord>,
}

impl Listing {
    /// With `name_clusters`, ids carry the name of their cluster.
    pub fn new(records: impl IntoIterator<Item = Record>, name_clusters: bool) -> Self {
        let mut listing = Self::default();
        for mut record in records {
            let id = JobId {
                cluster: name_clusters.then(|| record.cluster.as_str().into()),
                ..JobId::new(record.number)
            };
            let (tasks, raw_number) = (std::mem::take(&mut record.tasks), record.raw_number);
            let entry = ListedRecord { status: Arc::new(record.into_status()), raw_number };
            let parsed = Tasks::parse(&tasks);
            let task = parsed.as_ref().and_then(Tasks::single);
            if task.is_none() && !tasks.is_empty() {
                listing.folded.entry(id).or_default().push((parsed, entry));
                continue;
            } else if raw_number != id.number {
                listing.raw.insert(JobId { number: raw_number, ..id.clone() }, entry.clone());
            }
            let id = JobId { task, ..id };
            listing.shadowed.extend(listing.single.insert(id.clone(), entry).map(|earlier| (id, earlier)));
        }
        listing
    }

    /// The status of a job or a task. See [`Self::tasks`] for an array as a whole.
    pub fn get(&self, id: &JobId) -> Option<&Arc<Status>> {
        self.candidates(id).next().map(|entry| &entry.status)
    }

    /// The records of all the jobs or tasks that have the id.
    pub(crate) fn candidates(&self, id: &JobId) -> impl Iterator<Item = &ListedRecord> + use<'_> {
        let (task, wanted) = (id.task, id.clone());
        let folds = task.and_then(|_| self.folded.get(&id.with_task(None))).into_iter().flatten();
        let folds = folds.filter(move |(tasks, _)| {
            tasks.as_ref().zip(task).is_some_and(|(tasks, task)| tasks.contains(task))
        });
        let shadowed =
            self.shadowed.iter().filter(move |(other, _)| *other == wanted).map(|(_, entry)| entry);
        // Cancelling an array's waiting tasks one by one leaves a record that looks like a plain job's.
        let single = self.single.get(id).filter(|_| task.is_some() || !self.is_array(id));
        single.into_iter().chain(shadowed).chain(folds.map(|(_, entry)| entry)).chain(self.raw.get(id))
    }

    pub(crate) fn is_array(&self, array: &JobId) -> bool {
        self.array_status(array).is_some()
    }

    /// The status of one of the records of the array that has the number in `id`.
    pub(crate) fn array_status(&self, id: &JobId) -> Option<&Arc<Status>> {
        let mut tasks =
            self.single.range(id.with_task(Some(0))..=id.with_task(Some(u32::MAX))).map(|(_, entry)| entry);
        let fold = self.folded.get(&id.with_task(None)).map(|folds| &folds[0].1);
        fold.or_else(|| tasks.next()).map(|entry| &entry.status)
    }

    /// Whether there is any record under the number in `id`.
    pub fn has_number(&self, id: &JobId) -> bool {
        let array = id.with_task(None);
        self.single.contains_key(&array) || self.is_array(&array)
    }

    /// Whether a job, task or array has the id.
    pub(crate) fn has(&self, id: &JobId) -> bool {
        self.get(id).is_some() || id.task.is_none() && self.is_array(id)
    }

    /// The status of the array's record whose list of tasks can't be read, if it has one.
    pub(crate) fn cut_status(&self, id: &JobId) -> Option<&Arc<Status>> {
        let mut folds = self.folded.get(&id.with_task(None)).into_iter().flatten();
        folds.find(|(tasks, _)| tasks.is_none()).map(|(_, entry)| &entry.status)
    }

    pub(crate) fn any_owner(&self) -> Option<u32> {
        let entry =
            self.single.values().chain(self.folded.values().flatten().map(|(_, entry)| entry)).next()?;
        entry.status.identity.as_ref()?.uid
    }

    /// Whether the array is listed, and has no unfinished task but these, which are in rising order.
    pub fn has_only(&self, array: &JobId, tasks: &[u32]) -> bool {
        let is_named = |id: &JobId| id.task.is_some_and(|task| tasks.binary_search(&task).is_ok());
        self.is_array(array)
            && self.cut_status(array).is_none()
            && self.entries(array).iter().all(|(id, entry)| entry.status.has_ended() || is_named(id))
    }

    /// Every job and task, in order of id.
    pub fn jobs(&self) -> Vec<(JobId, Arc<Status>)> {
        statuses(self.unfold(..))
    }

    /// The tasks of one array, in order.
    pub fn tasks(&self, array: &JobId) -> Vec<(JobId, Arc<Status>)> {
        statuses(self.entries(array))
    }

    /// All that is listed under an array's number, in order.
    pub(crate) fn entries(&self, array: &JobId) -> Vec<(JobId, &ListedRecord)> {
        self.unfold(array.clone()..=array.with_task(Some(u32::MAX)))
    }

    fn unfold(&self, ids: impl RangeBounds<JobId> + Clone) -> Vec<(JobId, &ListedRecord)> {
        let shadowed = self.shadowed.iter().filter(|(id, _)| ids.contains(id)).map(|(id, entry)| (id, entry));
        let mut jobs: Vec<_> =
            shadowed.chain(self.single.range(ids.clone())).map(|(id, entry)| (id.clone(), entry)).collect();
        for (array, folds) in self.folded.range(ids.clone()) {
            for (tasks, entry) in folds {
                jobs.extend(
                    tasks.iter().flat_map(Tasks::iter).map(|task| (array.with_task(Some(task)), entry)),
                );
            }
        }
        jobs.sort_by(|(a, _), (b, _)| a.cmp(b));
        jobs
    }

    /// Each job or array once, with the time of its submission.
    pub fn submissions(&self) -> BTreeMap<JobId, Option<i64>> {
        let folded = self.folded.iter().map(|(id, folds)| (id, &folds[0].1));
        self.single
            .iter()
            .chain(folded)
            .map(|(id, entry)| (id.with_task(None), entry.status.submitted))
            .collect()
    }
}

fn statuses(entries: Vec<(JobId, &ListedRecord)>) -> Vec<(JobId, Arc<Status>)> {
    entries.into_iter().map(|(id, entry)| (id, entry.status.clone())).collect()
}
