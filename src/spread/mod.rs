//! One job or array over several placements: free room first, and the rest by lot.

mod choose;
mod plan;

use std::collections::HashMap;
use std::time::{Duration, Instant};

pub use choose::Room;
pub use plan::{Part, Plan};

use crate::backend::{Backend, Submitted};
use crate::cluster::{Cluster, Jobs, Phase};
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::job::{Action, JobId, JobSpec};
use crate::sys::sync::Mutex;

/// What [`Spreader::submit`] would do now. The category must already be part of `spec`.
/// A job without placements is shown as having one that adds nothing.
pub fn plan(backend: &dyn Backend, spec: &JobSpec) -> Result<Plan> {
    let placements = if spec.placements.is_empty() { vec![String::new()] } else { spec.placements.clone() };
    Plan::new(&backend.cluster()?, &JobSpec { placements, ..spec.clone() })
}

/// Spreads a run of jobs on one backend, from one snapshot for as long as that is fresh.
#[derive(Debug, Default)]
pub struct Spreader {
    /// When it was taken, and the snapshot with the jobs that were placed since.
    recent: Mutex<Option<(Instant, Cluster)>>,
}

impl Spreader {
    /// Submits one array for each placement that gets tasks: all of them, or none.
    /// The snapshot is at most `max_age` old.
    pub fn submit(&self, backend: &dyn Backend, spec: &JobSpec, max_age: Duration) -> Result<Submitted> {
        let mut recent = self.recent.lock();
        let cluster = match &mut *recent {
            Some((taken, cluster)) if taken.elapsed() < max_age => cluster,
            _ => {
                drop(recent);
                let cluster = backend.cluster()?;
                recent = self.recent.lock();
                &mut recent.insert((Instant::now(), cluster)).1
            }
        };
        let plan = Plan::new(cluster, spec)?;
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
        drop(recent);
        carry_out(backend, spec, &plan)
    }
}

fn carry_out(backend: &dyn Backend, spec: &JobSpec, plan: &Plan) -> Result<Submitted> {
    log::debug!("spreading:\n{plan}");
    let mut ids = Vec::new();
    let mut submitted =
        submit_parts(backend, plan, &mut ids).map_err(|error| withdraw(backend, &ids, error))?;
    let mut by_task: HashMap<_, _> = ids.into_iter().map(|id| (id.task, id)).collect();
    submitted.ids = spec.tasks().iter().filter_map(|task| by_task.remove(task)).collect();
    Ok(submitted)
}

/// Adds every job that it makes to `ids`, also when it fails, and gives the last part's submission.
///
/// All parts but the last are held until that is accepted, so that no task has run if one is refused.
fn submit_parts(backend: &dyn Backend, plan: &Plan, ids: &mut Vec<JobId>) -> Result<Submitted> {
    let mut parts = plan.parts.iter().filter_map(|part| Some((part, part.spec()?))).peekable();
    let mut held = Vec::new();
    while let Some((part, mut spec)) = parts.next() {
        let is_last = parts.peek().is_none();
        let holds_for_now = !is_last && !part.is_held;
        spec.hold |= holds_for_now;
        let submitted = backend
            .submit(&spec)
            .map_err(|error| error.within(format!("placement {}", quoted(&part.placement))))?;
        ids.extend_from_slice(&submitted.ids);
        if holds_for_now {
            held.extend_from_slice(&submitted.ids);
        }
        if is_last {
            return control_all(backend, &held, Action::Release).map(|()| submitted);
        }
    }
    Err(ErrorKind::InvalidValue.because("the array has no task"))
}

/// Cancels the jobs, and gives `cause` with a word on any that are left.
fn withdraw(backend: &dyn Backend, ids: &[JobId], cause: Error) -> Error {
    let Err(failure) = control_all(backend, ids, Action::Terminate) else { return cause };
    let arrays: Vec<_> = arrays(ids).iter().map(JobId::to_string).collect();
    cause.kind.because(format!("{cause}; job {} could not be withdrawn: {failure}", arrays.join(", ")))
}

/// The id without its task, for each run of tasks.
fn arrays(ids: &[JobId]) -> Vec<JobId> {
    ids.chunk_by(|a, b| a.number == b.number).map(|tasks| tasks[0].with_task(None)).collect()
}

fn control_all(backend: &dyn Backend, ids: &[JobId], action: Action) -> Result<()> {
    // Slurm takes a whole array in one request, where a list of its tasks may split it into single jobs.
    if ids.is_empty() || backend.control(&arrays(ids), action)?.is_empty() {
        return Ok(());
    }
    backend.control(ids, action)?.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))
}
