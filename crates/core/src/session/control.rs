//! Holding, releasing, suspending, resuming and terminating jobs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::monitor::Monitor;
use super::monitor_state::MonitorState;
use super::schedule::Urgency;
use super::table::{JobTable, Origin};
use super::{SessionCore, retry};
use crate::backend::ids_of;
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Action, JobId, State};
use crate::sys::sync::Guard;

/// What came of an action on several jobs.
#[derive(Debug, Default)]
pub struct Controlled {
    pub accepted: usize,
    /// The jobs that were left as they were. [`ErrorKind::InvalidState`] marks those whose state forbade it.
    pub refused: Vec<(JobId, Error)>,
}

fn refusal(table: &JobTable, id: &JobId, action: Action) -> Option<Error> {
    match table.get(id).filter(|entry| entry.origin != Origin::Unknown).map(|entry| entry.status.state) {
        None => Some(ErrorKind::InvalidJob.because(format!("the scheduler has no record of a job {id}"))),
        Some(state) if action.applies_to(state) => None,
        Some(State::Ended(_)) => {
            Some(ErrorKind::InvalidState.because(format!("can't {action} job {id}: it has ended")))
        }
        Some(state) => {
            Some(ErrorKind::InvalidState.because(format!("can't {action} job {id}: it is {state}")))
        }
    }
}

impl SessionCore {
    /// Acts on any job. It returns once the scheduler has accepted the action.
    pub fn control(&self, job: &JobId, action: Action) -> Result<()> {
        self.control_many(std::slice::from_ref(job), action)?
            .refused
            .pop()
            .map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Acts on those of `jobs` whose state allows it. A termination that fails because the scheduler can't be
    /// reached is tried again for as long as the session is open.
    pub fn control_many(&self, jobs: &[JobId], action: Action) -> Result<Controlled> {
        let controlled = self.control_once(jobs, action);
        if action == Action::Terminate {
            self.monitor.terminate_later(self.key, retry::unanswered(jobs, &controlled));
        }
        controlled
    }

    fn control_once(&self, jobs: &[JobId], action: Action) -> Result<Controlled> {
        let asked = Instant::now();
        self.adopt(jobs, None)?;
        let mut state = self.monitor.lock();
        // Any unfinished job can be terminated, so that needs no poll first. The other actions are refused only
        // on a fresh status.
        if action != Action::Terminate {
            let table = self.table(&mut state)?;
            let would_refuse = jobs.iter().any(|id| refusal(table, id, action).is_some());
            state = self.refresh(state, jobs, asked, would_refuse.then_some(Duration::ZERO), None)?;
        }
        self.monitor.control(state, self.key, jobs, action)
    }
}

impl Monitor {
    /// Sends an action for those of a table's jobs whose state allows it.
    pub(super) fn control(
        self: &Arc<Self>,
        mut state: Guard<'_, MonitorState>,
        key: u64,
        jobs: &[JobId],
        action: Action,
    ) -> Result<Controlled> {
        let outage = state.failure.as_ref().map(|(_, error)| error.clone());
        let table = state.table(key)?;
        let (mut targets, mut earlier, mut refused) = (Vec::new(), Vec::new(), Vec::new());
        for id in jobs.iter().collect::<BTreeSet<_>>() {
            match (refusal(table, id, action), &outage) {
                (None, _) => {
                    targets.extend(table.tracked(id));
                    earlier.push(table.note_action(id, Some(action)));
                }
                (Some(_), Some(outage)) if table.unfinished().contains(id) => {
                    refused.push((id.clone(), outage.clone()))
                }
                (Some(error), _) => refused.push((id.clone(), error)),
            }
        }
        drop(state);
        if targets.is_empty() {
            return Ok(Controlled { accepted: 0, refused });
        }

        let answer = self.backend.control_tracked(&targets, action);
        let targets = ids_of(&targets);
        let failed: BTreeSet<_> = match &answer {
            Ok(failures) => failures.iter().map(|(id, _)| id).collect(),
            Err(_) => targets.iter().collect(),
        };
        let (mut state, now) = (self.lock(), Instant::now());
        if let Ok(table) = state.table(key) {
            for (id, earlier) in targets.iter().zip(earlier) {
                if failed.contains(id) {
                    table.note_action(id, earlier);
                    table.mark_stale(id, now);
                } else {
                    table.on_controlled(id, action, now);
                }
            }
            self.schedule_poll(
                &mut state,
                &targets,
                action.leads_to().map_or(Urgency::Completing, Urgency::of),
            );
            self.wake_callers();
        }
        let accepted = targets.len() - failed.len();
        refused.extend(answer?);
        Ok(Controlled { accepted, refused })
    }
}
