//! Trying again after an outage or at a limit: submissions within the call, and terminations in the background.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::monitor::{Monitor, catch_panic};
use super::table::JobTable;
use super::{Controlled, SessionCore};
use crate::backend::Tracked;
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Action, JobId, JobSpec};
use crate::sys::signal;
use crate::sys::sync::PerProcess;
use crate::{deadline, logging};

/// The pauses between attempts.
fn pauses() -> impl Iterator<Item = Duration> {
    [1, 2, 4].into_iter().chain(std::iter::repeat(5)).map(Duration::from_secs)
}

fn may_pass(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::Communication | ErrorKind::TryLater)
}

impl SessionCore {
    /// Submits a job from [`Self::prepare`]. It keeps trying for `submit_timeout` while the scheduler can't be
    /// reached, and for `submit_limit_timeout` at a limit. Closing the session ends that.
    #[doc(hidden)]
    pub fn submit_retrying(&self, spec: &JobSpec) -> Result<Vec<JobId>> {
        let (mut outage_began, mut limit_met, mut pauses) = (None, None, pauses());
        loop {
            let attempted = Instant::now();
            let error = match self.submit_prepared(spec) {
                Err(error) if error.may_retry && may_pass(&error) => error,
                settled => return settled,
            };
            let config = self.config()?;
            let (since, timeout) = match error.kind {
                ErrorKind::TryLater => (&mut limit_met, config.submit_limit_timeout),
                _ => (&mut outage_began, config.submit_patience),
            };
            let left = timeout.saturating_sub(since.get_or_insert(attempted).elapsed());
            if left.is_zero() {
                return Err(error);
            }
            log::info!("a submission will be tried again for up to {} s: {error}", left.as_secs());
            self.monitor.pause(self.key, left.min(pauses.next().unwrap_or_default()))?;
        }
    }
}

/// The jobs that a control call left as they were for a reason that may pass.
pub fn unanswered(jobs: &[JobId], controlled: &Result<Controlled>) -> Vec<JobId> {
    match controlled {
        Ok(Controlled { refused, .. }) => {
            refused.iter().filter(|(_, error)| may_pass(error)).map(|(id, _)| id.clone()).collect()
        }
        Err(error) if may_pass(error) => jobs.into(),
        Err(_) => Vec::new(),
    }
}

/// The terminations that the scheduler has yet to accept. One thread works on them for as long as there are any.
#[derive(Default)]
pub struct PendingTerminations(PerProcess<BTreeMap<JobId, Termination>>);

#[derive(Clone)]
struct Termination {
    job: Tracked,
    /// When the caller asked for it, in seconds since the epoch.
    asked: i64,
}

impl PendingTerminations {
    pub fn give_up(&mut self, why: &str) {
        let jobs: Vec<_> = std::mem::take(self.0.get()).into_keys().collect();
        if !jobs.is_empty() {
            logging::notice(format_args!("did not terminate {}: {why}", JobId::name_some(&jobs)));
        }
    }
}

impl Termination {
    /// Whether the id still means the job that the caller named. One that the session had never seen has no
    /// identity, so it must at least be no newer than the call. A requeue makes it look newer.
    fn is_for_job_in(&self, table: &JobTable) -> bool {
        table.get(&self.job.id).is_some_and(|entry| match self.job.last {
            Some(_) => self.job.is_job_of(&entry.status),
            None => {
                entry.status.restarts > 0
                    || entry.status.submitted.is_some_and(|submitted| submitted <= self.asked)
            }
        })
    }
}

impl Monitor {
    /// Sleeps, and fails as soon as the session closes.
    fn pause(self: &Arc<Self>, key: u64, time: Duration) -> Result<()> {
        let (mut state, end) = (self.lock(), deadline::after(Some(time)));
        loop {
            state.table(key)?;
            if deadline::has_passed(end) {
                return Ok(());
            }
            state = self.sleep(state, end);
        }
    }

    pub(super) fn terminate_later(self: &Arc<Self>, key: u64, jobs: Vec<JobId>) {
        if jobs.is_empty() {
            return;
        }
        let (asked, mut state) = (self.backend.now(), self.lock());
        let Ok(table) = state.table(key) else { return };
        let has_thread = !table.pending_terminations.0.get().is_empty();
        for id in &jobs {
            let job = table.tracked(id).unwrap_or_else(|| id.clone().into());
            table.pending_terminations.0.get().insert(id.clone(), Termination { job, asked });
        }
        let monitor = self.clone();
        let work = move || _ = monitor.retry_terminations(key);
        if !has_thread && let Err(error) = signal::spawn_thread("drmaa-terminate", work) {
            let mut pending = std::mem::take(&mut table.pending_terminations);
            drop(state);
            return pending.give_up(&format!("can't start a thread to try again: {error}"));
        }
        drop(state);
        logging::notice(format_args!(
            "will terminate {} when the scheduler answers",
            JobId::name_some(&jobs)
        ));
    }

    /// Runs until none is pending, or the session closes.
    fn retry_terminations(self: &Arc<Self>, key: u64) -> Result<()> {
        for pause in pauses() {
            self.pause(key, pause)?;
            let mut tried = self.lock().table(key)?.pending_terminations.0.get().clone();
            let all: Vec<_> = tried.values().cloned().collect();
            // A cluster that stays down must hold up no other.
            for terminations in all.chunk_by(|a, b| a.job.id.cluster == b.job.id.cluster) {
                let jobs: Vec<_> = terminations.iter().map(|each| each.job.id.clone()).collect();
                let controlled = catch_panic(|| self.terminate_pending(key, terminations));
                unanswered(&jobs, &controlled).iter().for_each(|id| _ = tried.remove(id));
                log_refusals(&jobs, controlled);
            }
            let mut state = self.lock();
            let pending = state.table(key)?.pending_terminations.0.get();
            pending.retain(|id, now| tried.get(id).is_none_or(|then| then.asked != now.asked));
            if pending.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn terminate_pending(self: &Arc<Self>, key: u64, pending: &[Termination]) -> Result<Controlled> {
        let mut state = self.lock();
        let table = state.table(key)?;
        let is_unseen = |each: &&Termination| each.job.last.is_none() && table.get(&each.job.id).is_none();
        let unseen: Vec<_> = pending.iter().filter(is_unseen).map(|each| each.job.id.clone()).collect();
        drop(state);
        let failure = (!unseen.is_empty()).then(|| self.adopt(key, &unseen, Duration::ZERO).err()).flatten();

        let mut state = self.lock();
        let (table, mut jobs, mut refused) = (state.table(key)?, Vec::new(), Vec::new());
        for termination in pending {
            let id = termination.job.id.clone();
            if termination.is_for_job_in(table) {
                jobs.push(id);
            } else if table.unfinished().contains(&id) {
                refused.push((id, ErrorKind::Denied.because("a newer job has that number")));
            } else if let Some(error) = failure.clone().filter(|_| table.get(&id).is_none()) {
                refused.push((id, error));
            }
        }
        let mut controlled = self.control(state, key, &jobs, Action::Terminate)?;
        controlled.refused.extend(refused);
        Ok(controlled)
    }
}

/// Nobody waits for the result of a later attempt, so only the log can tell that it failed for good.
fn log_refusals(jobs: &[JobId], controlled: Result<Controlled>) {
    let all_refused = |error: Error| jobs.iter().map(|id| (id.clone(), error.clone())).collect();
    let mut refused = controlled.map_or_else(all_refused, |done| done.refused);
    refused.retain(|(_, error)| {
        !may_pass(error)
            && !matches!(error.kind, ErrorKind::InvalidState | ErrorKind::InvalidJob | ErrorKind::NoSession)
    });
    if let Some((_, why)) = refused.first() {
        let jobs: Vec<_> = refused.iter().map(|(id, _)| id.clone()).collect();
        logging::notice(format_args!("did not terminate {}: {why}", JobId::name_some(&jobs)));
    }
}
