//! Job records from one query, indexed by the ids that callers use.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeBounds;
use std::sync::Arc;

use super::record::Record;
use crate::job::tasks::Tasks;
use crate::job::{JobId, Status};

/// The tasks of one record, where it still says which they are.
type Fold = (Option<Tasks>, Arc<Status>);

#[derive(Debug, Default)]
pub struct Listing {
    /// Jobs, and tasks that have a record of their own.
    single: BTreeMap<JobId, Arc<Status>>,
    /// Tasks that share a record, by their array.
    folded: BTreeMap<JobId, Vec<Fold>>,
    /// Started tasks, by their own numbers.
    raw: HashMap<JobId, Arc<Status>>,
}

impl Listing {
    /// With `name_clusters`, ids carry the name of their cluster.
    pub fn new(records: impl IntoIterator<Item = Record>, name_clusters: bool) -> Self {
        let mut listing = Self::default();
        for mut record in records {
            let cluster = name_clusters.then(|| record.cluster.as_str().into());
            let id = JobId { cluster, number: record.number, task: None };
            let (tasks, raw_number) = (std::mem::take(&mut record.tasks), record.raw_number);
            let status = Arc::new(record.into_status());
            let parsed = Tasks::parse(&tasks);
            if let Some(task) = parsed.as_ref().and_then(Tasks::single) {
                if raw_number != id.number {
                    listing.raw.insert(JobId { number: raw_number, ..id.clone() }, status.clone());
                }
                listing.single.insert(id.with_task(Some(task)), status);
            } else if tasks.is_empty() {
                listing.single.insert(id, status);
            } else {
                listing.folded.entry(id).or_default().push((parsed, status));
            }
        }
        listing
    }

    /// The status of a job or a task. See [`Self::tasks`] for an array as a whole.
    pub fn get(&self, id: &JobId) -> Option<&Arc<Status>> {
        let in_fold = || {
            let (task, folds) = (id.task?, self.folded.get(&id.with_task(None))?);
            folds
                .iter()
                .find(|(tasks, _)| tasks.as_ref().is_some_and(|tasks| tasks.contains(task)))
                .map(|(_, status)| status)
        };
        // Cancelling an array's waiting tasks one by one leaves a record that looks like a plain job's.
        self.single
            .get(id)
            .filter(|_| id.task.is_some() || !self.is_array(id))
            .or_else(in_fold)
            .or(self.raw.get(id))
    }

    fn is_array(&self, array: &JobId) -> bool {
        let mut tasks = self.single.range(array.with_task(Some(0))..=array.with_task(Some(u32::MAX)));
        self.folded.contains_key(array) || tasks.next().is_some()
    }

    /// Whether there is any record under the number in `id`.
    pub fn has_number(&self, id: &JobId) -> bool {
        let array = id.with_task(None);
        self.single.contains_key(&array) || self.is_array(&array)
    }

    /// Whether the array is listed, and has no unfinished task but these, which are in rising order.
    pub fn has_only(&self, array: &JobId, tasks: &[u32]) -> bool {
        let is_named = |id: &JobId| id.task.is_some_and(|task| tasks.binary_search(&task).is_ok());
        let is_readable = self.folded.get(array).into_iter().flatten().all(|(tasks, _)| tasks.is_some());
        self.is_array(array)
            && is_readable
            && self.tasks(array).iter().all(|(id, status)| status.has_ended() || is_named(id))
    }

    /// Every job and task, in order of id.
    pub fn jobs(&self) -> Vec<(JobId, Arc<Status>)> {
        self.unfold(..)
    }

    /// The tasks of one array, in order.
    pub fn tasks(&self, array: &JobId) -> Vec<(JobId, Arc<Status>)> {
        self.unfold(array.clone()..=array.with_task(Some(u32::MAX)))
    }

    fn unfold(&self, ids: impl RangeBounds<JobId> + Clone) -> Vec<(JobId, Arc<Status>)> {
        let mut jobs: Vec<_> =
            self.single.range(ids.clone()).map(|(id, status)| (id.clone(), status.clone())).collect();
        for (array, folds) in self.folded.range(ids) {
            for (tasks, status) in folds {
                jobs.extend(
                    tasks
                        .iter()
                        .flat_map(Tasks::iter)
                        .map(|task| (array.with_task(Some(task)), status.clone())),
                );
            }
        }
        jobs.sort_by(|(a, _), (b, _)| a.cmp(b));
        jobs
    }

    /// Each job or array once, with the time of its submission.
    pub fn submissions(&self) -> BTreeMap<JobId, Option<i64>> {
        let folded = self.folded.iter().map(|(id, folds)| (id, &folds[0].1));
        self.single.iter().chain(folded).map(|(id, status)| (id.with_task(None), status.submitted)).collect()
    }
}
