//! Asking the scheduler on a caller's behalf, within the caller's deadline.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::SessionCore;
use super::monitor::{Monitor, catch_panic};
use super::monitor_state::MonitorState;
use super::schedule::Urgency;
use super::table::{Entry, Origin};
use crate::backend::{Report, Tracked};
use crate::deadline::has_passed;
use crate::error::{ErrorKind, Result};
use crate::job::JobId;
use crate::sys::signal;
use crate::sys::sync::{Guard, Mutex};

/// How long the scheduler gets for one answer, however short the caller's timeout.
const GRACE: Duration = Duration::from_secs(2);
/// How long a call without a timeout waits for the deferred part of a poll, before it gives the last known status.
const DEFERRED_TIMEOUT: Duration = Duration::from_secs(5);
/// The most jobs in one question about usage.
const USAGE_BATCH: usize = 2000;

impl SessionCore {
    /// Starts following those of `jobs` that are new to the session. Gives the ones that don't exist.
    pub(super) fn adopt(&self, jobs: &[JobId], deadline: Option<Instant>) -> Result<Vec<JobId>> {
        let (new, max_age): (Vec<_>, _) = self.with_table(|table| {
            (
                jobs.iter().filter(|id| table.get(id).is_none()).cloned().collect(),
                table.config.cache_job_state,
            )
        })?;
        if new.is_empty() {
            return Ok(new);
        }
        let key = self.key;
        let adopted = self.run_by_deadline(deadline, move |monitor| monitor.adopt(key, &new, max_age));
        adopted.unwrap_or_else(|| Err(ErrorKind::Communication.because("its answer is overdue")))
    }

    pub(super) fn measure_by(&self, job: &JobId, deadline: Option<Instant>) -> Result<()> {
        let batch: Vec<_> = self.with_table(|table| match table.get(job) {
            Some(entry) if !entry.measured && entry.status.has_ended() && entry.status.started.is_some() => {
                let ids = std::iter::once(job).chain(table.unmeasured(job).filter(|id| *id != job));
                ids.take(USAGE_BATCH).filter_map(|id| table.tracked(id)).collect()
            }
            _ => Vec::new(),
        })?;
        if batch.is_empty() {
            return Ok(());
        }
        let (key, deadline) = (self.key, deadline.filter(|_| self.backend().usage_may_block(job)));
        self.run_by_deadline(deadline, move |monitor| monitor.measure(key, &batch)).unwrap_or(Ok(()))
    }

    /// The result of `work`, or `None` if it isn't done by the deadline. It then goes on in the background.
    fn run_by_deadline<T: Send + 'static>(
        &self,
        deadline: Option<Instant>,
        work: impl Fn(&Arc<Monitor>) -> Result<T> + Send + Sync + 'static,
    ) -> Option<Result<T>> {
        let Some(deadline) = deadline.map(|deadline| deadline.max(Instant::now() + GRACE)) else {
            return Some(work(&self.monitor));
        };
        let (call, monitor) = (Arc::new((work, Mutex::new(None))), self.monitor.clone());
        let theirs = call.clone();
        let in_background = move || {
            let result = catch_panic(|| (theirs.0)(&monitor));
            *theirs.1.lock() = Some(result);
            // The caller holds this lock from its look at the result until it sleeps.
            drop(monitor.lock());
            monitor.wake_callers();
        };
        if signal::spawn_thread("drmaa-query", in_background).is_err() {
            return Some((call.0)(&self.monitor));
        }
        let mut state = self.monitor.lock();
        loop {
            let result = call.1.lock().take().or_else(|| self.table(&mut state).err().map(Err));
            if result.is_some() || has_passed(Some(deadline)) {
                return result;
            }
            state = self.monitor.sleep(state, Some(deadline));
        }
    }

    /// Polls if the status of one of `jobs` was more than `max_age` old at the moment `asked`, unless the
    /// scheduler is unreachable or its budget is spent. The default age is `cache_job_state`.
    pub(super) fn refresh<'a>(
        &'a self,
        mut state: Guard<'a, MonitorState>,
        jobs: &[JobId],
        asked: Instant,
        max_age: Option<Duration>,
        deadline: Option<Instant>,
    ) -> Result<Guard<'a, MonitorState>> {
        let config = self.table(&mut state)?.config.clone();
        let max_age = max_age.unwrap_or(config.cache_job_state);
        let mut own_poll = u64::MAX;
        while state.polls_ended < own_poll {
            let (outdated, is_any_stale) = self.outdated(&mut state, jobs, asked, max_age)?;
            if outdated.is_empty() {
                break;
            }
            // Each attempt in an outage takes seconds, so a loop over many jobs must not make one per job.
            if let Some((failed, _)) = state.failure
                && (state.has_thread() || state.polling.is_some() || failed.elapsed() < config.pool_delay)
            {
                self.monitor.reschedule(&mut state, |schedule| schedule.on_notified(Instant::now()));
                return Ok(state);
            }
            if let Some(began) = state.polling {
                let limit = deadline.map(|deadline| deadline.max(began + GRACE));
                if has_passed(limit) {
                    return Ok(state);
                }
                state = self.monitor.sleep(state, limit);
                continue;
            }
            state.prefer(&outdated);
            if max_age.is_zero() || is_any_stale {
                state.required.extend(outdated);
            } else if !state.schedule.can_afford_poll(Instant::now()) {
                break;
            }
            own_poll = state.polls_ended + 1;
            state = self.monitor.poll(state, deadline);
        }
        loop {
            self.table(&mut state)?;
            let unfinished = jobs.iter().filter(|id| state.tables[&self.key].unfinished().contains(id));
            let timeout = if deadline.is_some() { GRACE } else { DEFERRED_TIMEOUT };
            let limit = state.deferred.awaited_since(unfinished).map(|since| since.min(asked) + timeout);
            if limit.is_none() || has_passed(limit) {
                return Ok(state);
            }
            state = self.monitor.sleep(state, limit);
        }
    }

    /// Those of `jobs` whose status is older than that, and whether one of them is known to have changed.
    fn outdated(
        &self,
        state: &mut MonitorState,
        jobs: &[JobId],
        asked: Instant,
        max_age: Duration,
    ) -> Result<(Vec<JobId>, bool)> {
        self.table(state)?;
        let is_fresh = |id: &JobId, entry: &Entry| {
            // Counted from its start, a slow poll would be out of date on arrival.
            let polled =
                (state.polled.filter(|(began, _)| *began >= entry.set_at && !state.skipped.contains(id)))
                    .map(|(began, ended)| if max_age.is_zero() { began } else { ended });
            let known_at = polled.or((!entry.stale).then_some(entry.set_at));
            entry.status.has_ended()
                || known_at.is_some_and(|moment| asked.saturating_duration_since(moment) <= max_age)
        };
        let (mut outdated, mut is_any_stale) = (Vec::new(), false);
        for id in jobs {
            if let Some(entry) = state.tables[&self.key].get(id).filter(|entry| !is_fresh(id, entry)) {
                outdated.push(id.clone());
                is_any_stale |= entry.stale;
            }
        }
        Ok((outdated, is_any_stale))
    }
}

impl Monitor {
    pub(super) fn adopt(self: &Arc<Self>, key: u64, new: &[JobId], max_age: Duration) -> Result<Vec<JobId>> {
        let reports = self.backend.look_up(new, max_age)?;
        let is_complete = reports.len() >= new.len();
        let (mut state, now) = (self.lock(), Instant::now());
        let table = state.table(key)?;
        let (mut adopted, mut unknown, mut urgency) = (Vec::new(), Vec::new(), Urgency::Idle);
        for (id, report) in reports {
            match report {
                _ if table.get(&id).is_some() => {}
                Report::Missing => unknown.push(id),
                Report::Known(status) => {
                    urgency = urgency.max(Urgency::of(status.state));
                    adopted.extend((!status.has_ended()).then(|| id.clone()));
                    table.insert(id, status, Origin::Adopted, now);
                }
            }
        }
        if !adopted.is_empty() {
            self.schedule_poll(&mut state, &adopted, urgency);
        }
        let in_doubt =
            || ErrorKind::Communication.because("the scheduler can't tell yet what became of the job");
        is_complete.then_some(unknown).ok_or_else(in_doubt)
    }

    fn measure(self: &Arc<Self>, key: u64, batch: &[Tracked]) -> Result<()> {
        let usage: BTreeMap<_, _> = self.backend.usage_tracked(batch).into_iter().collect();
        let mut state = self.lock();
        let table = state.table(key)?;
        for (position, job) in batch.iter().enumerate() {
            // An empty answer means that there is no such query, or that it is failing: don't repeat it per job.
            if position == 0 || usage.is_empty() || usage.contains_key(&job.id) {
                table.set_usage(job, usage.get(&job.id).copied());
            }
        }
        self.wake_callers();
        Ok(())
    }
}
