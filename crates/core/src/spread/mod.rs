//! Spreads a job or an array over several placements. Tasks go to free room first, and the rest are placed at
//! random.

mod choose;
mod plan;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::{Backend, Submitted, Tracked};
use crate::cache::Cached;
use crate::cluster::{Cluster, Jobs, Phase};
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::job::{Action, JobId, JobSpec, State, Status};
use crate::sys::sync::Mutex;

pub use choose::Room;
pub use plan::{Part, Plan};

type Task = (JobId, Arc<Status>);

/// What [`Spreader::submit`] would do now. The category must already be part of `spec`.
/// A job without placements is shown as having one that adds nothing.
pub fn plan(backend: &dyn Backend, spec: &JobSpec) -> Result<Plan> {
    let placements = if spec.placements.is_empty() { vec![String::new()] } else { spec.placements.clone() };
    Plan::new(&backend.cluster()?, &JobSpec { placements, ..spec.clone() }.with_native_parsed()?)
}

/// Spreads a run of jobs on one backend, from one snapshot for as long as that is fresh.
#[derive(Debug, Default)]
pub struct Spreader {
    /// The latest snapshot, with the jobs that were placed since.
    recent: Cached<Arc<Mutex<Cluster>>>,
}

impl Spreader {
    /// Submits one array for each placement that gets tasks: all of them, or none.
    /// The snapshot is at most `max_age` old.
    pub fn submit(&self, backend: &dyn Backend, spec: &JobSpec, max_age: Duration) -> Result<Submitted> {
        let (ids, mut statuses): (_, Vec<_>) = self.submit_tasks(backend, spec, max_age)?.into_iter().unzip();
        Ok(Submitted { ids, status: statuses.pop().unwrap_or_default() })
    }

    /// [`Self::submit`] with each task's own status, which has the identity of its array.
    pub(crate) fn submit_tasks(
        &self,
        backend: &dyn Backend,
        spec: &JobSpec,
        max_age: Duration,
    ) -> Result<Vec<Task>> {
        let fetch = || backend.cluster().map(|cluster| Arc::new(Mutex::new(cluster)));
        let fetched = self.recent.get(max_age, fetch).map_err(Error::retryable)?;
        let mut cluster = fetched.lock();
        let plan = Plan::new(&cluster, spec)?;
        for part in plan.parts.iter().filter(|part| !part.is_held) {
            let count = part.tasks.len() as u64;
            let is_alike = |jobs: &&mut Jobs| jobs.phase == Phase::Queued && jobs.request == part.request;
            match cluster.jobs.iter_mut().find(is_alike) {
                Some(jobs) => jobs.count += count,
                None => cluster.jobs.push(Jobs {
                    count,
                    phase: Phase::Queued,
                    group: None,
                    request: part.request.clone(),
                }),
            }
        }
        drop(cluster);
        submit_plan(backend, spec, &plan)
    }
}

fn submit_plan(backend: &dyn Backend, spec: &JobSpec, plan: &Plan) -> Result<Vec<Task>> {
    log::debug!("spreading:\n{plan}");
    let mut tasks = Vec::new();
    submit_parts(backend, plan, &mut tasks).map_err(|error| cancel_after_error(backend, &tasks, error))?;
    let mut by_index: HashMap<_, _> = tasks.into_iter().map(|task| (task.0.task, task)).collect();
    Ok(spec.tasks().iter().filter_map(|index| by_index.remove(index)).collect())
}

/// Adds every job that it makes to `tasks`, also when it fails.
///
/// All parts but the last are held until that is accepted, so that no task has run if one is refused. The parts'
/// tokens count up from the job's.
fn submit_parts(backend: &dyn Backend, plan: &Plan, tasks: &mut Vec<Task>) -> Result<()> {
    let mut parts = plan.parts.iter().filter_map(|part| Some((part, part.spec()?))).peekable();
    let (mut held, mut submitted) = (Vec::new(), 0);
    while let Some((part, mut spec)) = parts.next() {
        let is_last = parts.peek().is_none();
        let holds_for_now = !is_last && !part.is_held;
        spec.hold |= holds_for_now;
        spec.token = spec.token.map(|token| token.wrapping_add(submitted));
        submitted += 1;
        let Submitted { ids, mut status } = backend
            .submit(&spec)
            .map_err(|error| error.within(format!("placement {}", quoted(&part.placement))))?;
        if holds_for_now {
            Arc::make_mut(&mut status).state = State::Queued;
            held.extend(ids.iter().map(|id| (id.clone(), status.clone())));
        }
        tasks.extend(ids.into_iter().map(|id| (id, status.clone())));
        if is_last {
            return control_all(backend, &held, Action::Release);
        }
    }
    Err(ErrorKind::InvalidValue.because("the array has no task"))
}

/// Cancels the jobs and gives `cause`, with a note if some could not be cancelled.
fn cancel_after_error(backend: &dyn Backend, tasks: &[Task], cause: Error) -> Error {
    // Each further attempt would leave more cancelled jobs in the scheduler's table.
    let cause = Error { may_retry: cause.may_retry && tasks.is_empty(), ..cause };
    let Err(failure) = control_all(backend, tasks, Action::Terminate) else { return cause };
    let arrays: Vec<_> = arrays(tasks).iter().map(|array| array.id.to_string()).collect();
    cause.kind.because(format!("{cause}; job {} could not be withdrawn: {failure}", arrays.join(", ")))
}

/// The array as a whole, for each run of tasks.
fn arrays(tasks: &[Task]) -> Vec<Tracked> {
    let whole = |(id, status): &Task| Tracked::new(id.with_task(None), status.clone());
    tasks.chunk_by(|a, b| a.0.number == b.0.number).map(|tasks| whole(&tasks[0])).collect()
}

fn control_all(backend: &dyn Backend, tasks: &[Task], action: Action) -> Result<()> {
    // Slurm takes a whole array in one request, where a list of its tasks may split it into single jobs.
    if tasks.is_empty() || backend.control_tracked(&arrays(tasks), action)?.is_empty() {
        return Ok(());
    }
    let tasks: Vec<_> = tasks.iter().cloned().map(|(id, status)| Tracked::new(id, status)).collect();
    backend.control_tracked(&tasks, action)?.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))
}
