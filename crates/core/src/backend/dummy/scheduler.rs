//! The dummy backend's jobs, as events on a clock.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::behaviour::Behaviour;
use crate::backend::Report;
use crate::error::{ErrorKind, Result};
use crate::job::{Action, Cause, Ending, JobId, Outcome, State, Status};
use crate::ordered::{OrderedMap, OrderedSet};
use crate::sys::host;

/// How many ended jobs are remembered once they have been reported, as a real scheduler purges too.
const KEEP_ENDED: usize = 10_000;

struct DummyJob {
    status: Arc<Status>,
    outcome: Option<Outcome>,
    /// When it may start.
    eligible: Instant,
    /// How long it still has to run.
    left: Duration,
    /// When it next changes by itself.
    due: Option<Instant>,
}

/// An array that limits how many of its tasks run at once.
struct Throttle {
    free: u32,
    waiting: BTreeSet<JobId>,
    unfinished: usize,
}

#[derive(Default)]
pub struct Scheduler {
    jobs: OrderedMap<JobId, DummyJob>,
    events: OrderedSet<(Instant, JobId)>,
    throttles: BTreeMap<u64, Throttle>,
    changed: OrderedSet<JobId>,
    ended: VecDeque<JobId>,
}

/// Numbers rise from the clock, so that a stored id from an earlier process names none of this one's jobs.
fn next_number() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_max(jiff::Timestamp::now().as_microsecond() as u64, Ordering::SeqCst);
    LAST.fetch_add(1, Ordering::SeqCst)
}

impl Scheduler {
    pub fn add(
        &mut self,
        tasks: &[Option<u32>],
        max_parallel: Option<u32>,
        behaviour: Behaviour,
        status: &Arc<Status>,
        now: Instant,
    ) -> Vec<JobId> {
        let array = JobId::new(next_number());
        if let Some(free) = max_parallel {
            self.throttles
                .insert(array.number, Throttle { free, waiting: BTreeSet::new(), unfinished: tasks.len() });
        }
        let ids: Vec<_> = tasks.iter().map(|task| array.with_task(*task)).collect();
        for id in &ids {
            let (outcome, eligible) = (behaviour.outcome, now + behaviour.queue);
            self.jobs.insert(
                id.clone(),
                DummyJob { status: status.clone(), outcome, eligible, left: behaviour.run, due: None },
            );
            self.set_due(id, (status.state == State::Queued).then_some(eligible));
        }
        ids
    }

    pub fn next_event(&self) -> Option<Instant> {
        self.events.first_key().map(|(moment, _)| *moment)
    }

    /// Processes every event up to `now`, and tells whether there was one.
    pub fn advance(&mut self, now: Instant) -> bool {
        let mut any = false;
        while let Some((moment, id)) = self.events.first_key().filter(|(moment, _)| *moment <= now).cloned() {
            any = true;
            self.set_due(&id, None);
            let DummyJob { status, outcome, left, .. } = &self.jobs[&id];
            let (outcome, left) = (*outcome, *left);
            if status.state != State::Queued
                || outcome.is_some_and(|outcome| outcome.ending == Ending::Aborted)
            {
                self.end(&id, outcome, moment);
            } else if let Some(throttle) =
                self.throttles.get_mut(&id.number).filter(|throttle| throttle.free == 0)
            {
                throttle.waiting.insert(id);
            } else {
                self.throttles.entry(id.number).and_modify(|throttle| throttle.free -= 1);
                self.edit(&id, |status| {
                    (status.state, status.started, status.hosts) =
                        (State::Running, Some(host::now()), vec![host::hostname()]);
                });
                self.set_due(&id, Some(moment + left));
            }
        }
        any
    }

    pub fn control(&mut self, id: &JobId, action: Action, now: Instant) -> Result<()> {
        let job = self
            .jobs
            .get_mut(id)
            .ok_or_else(|| ErrorKind::InvalidJob.because(format!("there is no job {id}")))?;
        if !action.applies_to(job.status.state) {
            return Err(ErrorKind::InvalidState
                .because(format!("can't {action} job {id}: it is {}", job.status.state)));
        }
        if action == Action::Suspend {
            job.left = job.due.map_or(job.left, |due| due.saturating_duration_since(now));
        }
        let due = match action {
            Action::Release => Some(job.eligible.max(now)),
            Action::Resume => Some(now + job.left),
            _ => None,
        };
        let ran = job.status.started.is_some();
        self.set_due(id, due);
        self.throttles.entry(id.number).and_modify(|throttle| _ = throttle.waiting.remove(id));
        match action.leads_to() {
            Some(state) => self.edit(id, |status| status.state = state),
            None if ran => self.end(id, Some(Outcome::signalled(libc::SIGTERM, Cause::Cancelled)), now),
            None => self.end(id, Some(Outcome::aborted(Cause::Cancelled)), now),
        }
        Ok(())
    }

    pub fn report(&self, id: &JobId) -> Report {
        self.jobs.get(id).map_or(Report::Missing, |job| Report::Known(job.status.clone()))
    }

    /// Reports on the jobs that changed since the last call, and on `also`.
    pub fn take_changes(&mut self, also: &[JobId]) -> Vec<(JobId, Report)> {
        let mut changed = std::mem::take(&mut self.changed);
        also.iter().for_each(|id| changed.insert(id.clone(), ()));
        let reports = changed.keys().map(|id| (id.clone(), self.report(id))).collect();
        // An array can end before its submitter has entered it in the session, which then asks for it
        // as touched. So purge only what such a poll has covered, or what is older than that.
        let newest = also.iter().map(|id| id.number).max();
        while self.ended.len() > KEEP_ENDED
            && let Some(oldest) = self.ended.front().filter(|id| Some(id.number) <= newest)
        {
            self.jobs.remove(oldest);
            self.ended.pop_front();
        }
        reports
    }

    pub fn list(&self) -> Vec<(JobId, Arc<Status>)> {
        self.jobs.iter().map(|(id, job)| (id.clone(), job.status.clone())).collect()
    }

    fn set_due(&mut self, id: &JobId, due: Option<Instant>) {
        let Some(job) = self.jobs.get_mut(id) else { return };
        if let Some(before) = std::mem::replace(&mut job.due, due) {
            self.events.remove(&(before, id.clone()));
        }
        if let Some(due) = due {
            self.events.insert((due, id.clone()), ());
        }
    }

    fn edit(&mut self, id: &JobId, change: impl FnOnce(&mut Status)) {
        if let Some(job) = self.jobs.get_mut(id) {
            change(Arc::make_mut(&mut job.status));
            self.changed.insert(id.clone(), ());
        }
    }

    fn end(&mut self, id: &JobId, outcome: Option<Outcome>, moment: Instant) {
        let ran = self.jobs[id].status.started.is_some();
        if let Some(outcome) = outcome {
            self.edit(id, |status| (status.state, status.ended) = (State::Ended(outcome), Some(host::now())));
            self.ended.push_back(id.clone());
        } else {
            self.jobs.remove(id);
            self.changed.insert(id.clone(), ());
        }
        let Some(throttle) = self.throttles.get_mut(&id.number) else { return };
        throttle.free += u32::from(ran);
        throttle.unfinished -= 1;
        if throttle.unfinished == 0 {
            self.throttles.remove(&id.number);
        } else if let Some(next) = throttle.waiting.pop_first() {
            self.set_due(&next, Some(moment));
        }
    }
}
