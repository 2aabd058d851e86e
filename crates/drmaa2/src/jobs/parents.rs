//! The jobs that a submission is to follow. Those that have ended are judged from the store, so the scheduler is
//! asked to wait only for those that it must still know.

use std::collections::BTreeSet;

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::dependency::{Condition, Dependency};
use drmaa_core::job::{JobId, JobKey, JobSpec};

use super::open::OpenJobs;
use super::session::refresh;
use super::timeout::DiskTimeout;
use crate::info::Job;
use crate::storage::keys;
use crate::template::invalid;
use crate::values::Attribute;

#[derive(Default)]
pub struct Parents {
    jobs: Vec<Job>,
    /// The arrays that were named as a whole.
    arrays: BTreeSet<JobId>,
}

impl Parents {
    /// Reads ids of the session's jobs and arrays, separated by spaces or commas.
    pub fn named(open: &OpenJobs, ids: &str) -> Result<Self> {
        let mut parents = Self::default();
        for word in ids.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty()) {
            let id: JobId = word.parse().map_err(|error| invalid(Attribute::AFTER.name, error))?;
            match open.with_state(|state| state.index.get(&id)) {
                Ok(job) => parents.jobs.push(job),
                Err(missing) => {
                    let tasks = match open.storage()?.array(word) {
                        Ok(array) => open.with_state(|state| state.index.of_submission(array))?,
                        Err(error) if error.kind == ErrorKind::InvalidArgument => Vec::new(),
                        Err(error) => return Err(error),
                    };
                    if tasks.is_empty() {
                        return Err(invalid(Attribute::AFTER.name, missing));
                    }
                    parents.arrays.extend(tasks.iter().map(|task| task.id.with_task(None)));
                    parents.jobs.extend(tasks);
                }
            }
        }
        parents.jobs = refresh(open, parents.jobs, DiskTimeout::None)?;
        Ok(parents)
    }

    /// Refuses a job whose options would replace the dependency, or move it away from its parents.
    pub fn check_against(&self, spec: &JobSpec) -> Result<()> {
        let names = ["dependency", "kill-on-invalid-dep", "clusters"];
        match names.into_iter().find(|name| !self.jobs.is_empty() && spec.options.has(name)) {
            Some(name) => Err(ErrorKind::Conflict
                .because(format!("a job that is to follow others can't have the option --{name} too"))),
            None => Ok(()),
        }
    }

    /// Makes sure that the scheduler will notice if a task that is awaited alone is cancelled in the queue.
    pub fn keep_records(&self, open: &OpenJobs) {
        let awaited = self.awaited();
        let is_at_risk =
            |job: &&Job| job.id.task.is_some() && !job.status.has_left_queue() && awaited.contains(&job.id);
        let tasks = self.jobs.iter().filter(is_at_risk).map(Job::tracked);
        open.session.backend().keep_records(&tasks.collect::<Vec<_>>());
    }

    /// Asks the scheduler about those that have not ended.
    pub fn poll(&mut self, open: &OpenJobs) -> Result<()> {
        let unfinished: Vec<_> = self.unfinished().cloned().collect();
        if !unfinished.is_empty() && self.failure().is_none() {
            open.session.poll_now(&unfinished)?;
            self.jobs = refresh(open, self.jobs.clone(), DiskTimeout::None)?;
        }
        Ok(())
    }

    /// Why the submission can never run, if a parent has failed.
    pub fn failure(&self) -> Option<String> {
        let failed = self.jobs.iter().find(|job| job.status.has_failed())?;
        Some(format!("it was to follow job {}, which failed", failed.id))
    }

    /// The jobs and whole arrays that the scheduler has to wait for.
    pub fn awaited(&self) -> BTreeSet<JobId> {
        let widen = |id: &JobId| {
            Some(id.with_task(None)).filter(|all| self.arrays.contains(all)).unwrap_or(id.clone())
        };
        if self.failure().is_some() { BTreeSet::new() } else { self.unfinished().map(widen).collect() }
    }

    pub fn dependency(&self) -> Result<Option<Dependency>> {
        let condition = |id: JobId| {
            let elsewhere = || invalid(Attribute::AFTER.name, format!("job {id} is on another cluster"));
            JobKey::of(&id).map(Condition::Succeeded).ok_or_else(elsewhere)
        };
        let conditions: Vec<_> = self.awaited().into_iter().map(condition).collect::<Result<_>>()?;
        Ok((!conditions.is_empty()).then(|| Dependency { conditions, ..Dependency::default() }))
    }

    fn unfinished(&self) -> impl Iterator<Item = &JobId> {
        self.jobs.iter().filter(|job| !job.status.has_ended()).map(|job| &job.id)
    }
}

/// The unfinished jobs that wait for those of these tasks that are still in the queue. Slurm keeps no record of a task
/// that is cancelled there, and would let them run.
pub fn children_of_queued_tasks(open: &OpenJobs, jobs: &[Job]) -> Result<Vec<JobId>> {
    let children_of = |tasks: &[Job]| -> Result<BTreeSet<i64>> {
        let queued = tasks.iter().filter(|job| job.id.task.is_some() && !job.status.has_left_queue());
        let names: BTreeSet<_> = queued.flat_map(|job| [job.id.clone(), job.id.with_task(None)]).collect();
        if names.is_empty() {
            return Ok(BTreeSet::new());
        }
        Ok(open.storage()?.query(|sql| keys::children(sql, &names))?.into_iter().collect())
    };
    if children_of(jobs)?.is_empty() {
        return Ok(Vec::new());
    }
    let mut children = Vec::new();
    for submission in children_of(&refresh(open, jobs.into(), DiskTimeout::None)?)? {
        let jobs = open.with_state(|state| state.index.of_submission(submission))?;
        children.extend(jobs.into_iter().filter(|job| !job.status.has_ended()).map(|job| job.id));
    }
    Ok(children)
}
