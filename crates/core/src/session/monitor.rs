//! A backend and its polling, shared by every open session with the same contact and configuration.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use super::missing;
use super::monitor_state::{DeferredWork, MonitorState};
use super::schedule::{Schedule, Urgency};
use crate::backend::{Backend, Notifier, Query, Tracked};
use crate::config::Config;
use crate::error::{ErrorKind, Result};
use crate::job::JobId;
use crate::sys::signal;
use crate::sys::sync::{self, Condvar, Guard, Mutex};

pub struct Monitor {
    pub backend: Arc<dyn Backend>,
    shared: Arc<SharedState>,
}

struct SharedState {
    state: Mutex<MonitorState>,
    /// Wakes callers: a poll ended, or a session closed.
    changed: Condvar,
    /// Wakes the wait thread: a poll is due sooner than it thought.
    rescheduled: Condvar,
}

struct MonitorQuery<'a> {
    shared: &'a SharedState,
    touched: &'a [JobId],
    required: Vec<JobId>,
    awaited: Vec<JobId>,
}

impl Query for MonitorQuery<'_> {
    fn unfinished(&self) -> Vec<JobId> {
        let state = self.shared.state.lock();
        let mut jobs = Vec::with_capacity(state.tables.values().map(|table| table.unfinished().len()).sum());
        jobs.extend(state.tables.values().flat_map(|table| table.unfinished().keys().cloned()));
        jobs.sort_unstable();
        jobs.dedup();
        jobs
    }

    fn touched(&self) -> &[JobId] {
        self.touched
    }

    fn tracked(&self) -> Vec<Tracked> {
        let state = self.shared.state.lock();
        let mut jobs = Vec::with_capacity(state.tables.values().map(|table| table.unfinished().len()).sum());
        for table in state.tables.values() {
            jobs.extend(table.unfinished().keys().filter_map(|id| table.tracked(id)));
        }
        drop(state);
        jobs.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        jobs
    }

    fn required(&self) -> &[JobId] {
        &self.required
    }

    fn awaited(&self) -> &[JobId] {
        &self.awaited
    }
}

impl Monitor {
    pub fn start(
        config: &Config,
        open: impl FnOnce(Notifier) -> Result<Arc<dyn Backend>>,
    ) -> Result<Arc<Self>> {
        let shared = Arc::new(SharedState {
            state: Mutex::new(MonitorState::new(config)),
            changed: Condvar::new(),
            rescheduled: Condvar::new(),
        });
        let weak = Arc::downgrade(&shared);
        let notify = move || {
            if let Some(shared) = weak.upgrade() {
                shared.reschedule(&mut shared.state.lock(), |schedule| schedule.on_notified(Instant::now()));
            }
        };
        let backend = open(Arc::new(notify))?;
        let pace = backend.pace();
        shared.state.lock().schedule.set_pace(pace);
        Ok(Arc::new(Self { backend, shared }))
    }

    /// Drops a session's table, and wakes its waiters. The wait thread ends with the last table.
    pub fn leave(self: &Arc<Self>, key: u64) {
        let mut state = self.lock();
        let table = state.tables.remove(&key);
        state.apply_configs();
        // A thread that is inside a slow request is left to finish by itself.
        let thread = if state.tables.is_empty() {
            state.thread.take().filter(|_| state.polling.is_none())
        } else {
            None
        };
        let was_last = table.is_some() && state.tables.is_empty();
        drop(state);
        self.shared.changed.notify_all();
        self.shared.rescheduled.notify_all();
        if was_last {
            self.backend.close();
        }
        if let Some(mut table) = table {
            table.pending_terminations.give_up("the session closed before the scheduler answered");
        }
        if let Some(thread) = thread {
            let _ = thread.join();
        }
    }

    /// Takes the lock. It also starts the wait thread when it is first needed, and anew after a fork.
    pub fn lock(self: &Arc<Self>) -> Guard<'_, MonitorState> {
        let mut state = self.shared.state.lock();
        if state.generation != sync::generation() {
            state.generation = sync::generation();
            std::mem::forget(state.thread.take());
            (state.polling, state.polled, state.deferred) = (None, None, DeferredWork::default());
            state.touched =
                state.tables.values().flat_map(|table| table.unfinished().keys().cloned()).collect();
            state.schedule.forked(Instant::now());
        }
        self.ensure_thread(&mut state);
        state
    }

    fn ensure_thread(self: &Arc<Self>, state: &mut MonitorState) {
        if state.wants_thread && !state.has_thread() && state.has_unfinished() {
            let monitor = self.clone();
            match signal::spawn_thread("drmaa-wait", move || monitor.run()) {
                Ok(thread) => state.thread = Some(thread),
                Err(error) => {
                    log::error!("can't start the wait thread, so only waiting calls will poll: {error}");
                    state.wants_thread = false;
                }
            }
        }
    }

    fn run(self: &Arc<Self>) {
        let mut state = self.shared.state.lock();
        while !state.tables.is_empty() {
            if !state.wants_thread {
                state.thread = None;
                return self.shared.changed.notify_all();
            }
            state = self.poll_or_sleep(state, &self.shared.rescheduled, None);
        }
    }

    fn poll_or_sleep<'a>(
        self: &'a Arc<Self>,
        mut state: Guard<'a, MonitorState>,
        wake_up: &Condvar,
        deadline: Option<Instant>,
    ) -> Guard<'a, MonitorState> {
        // The length of the sleep depends only on the schedule, so only a change to the schedule has to wake it.
        let due = state.schedule.due().filter(|_| state.polling.is_none());
        if due.is_none_or(|due| due > Instant::now()) {
            return wake_up.wait(state, due.into_iter().chain(deadline).min());
        }
        if state.has_unfinished() {
            return self.poll(state, deadline);
        }
        state.schedule.clear();
        state
    }

    /// Sleeps until something may have changed. Without a wait thread, the caller takes its place.
    pub fn wait_or_poll<'a>(
        self: &'a Arc<Self>,
        state: Guard<'a, MonitorState>,
        deadline: Option<Instant>,
    ) -> Guard<'a, MonitorState> {
        if state.has_thread() {
            self.sleep(state, deadline)
        } else {
            self.poll_or_sleep(state, &self.shared.changed, deadline)
        }
    }

    pub fn sleep<'a>(
        &'a self,
        state: Guard<'a, MonitorState>,
        deadline: Option<Instant>,
    ) -> Guard<'a, MonitorState> {
        self.shared.changed.wait(state, deadline)
    }

    pub fn reschedule(&self, state: &mut MonitorState, change: impl FnOnce(&mut Schedule)) {
        self.shared.reschedule(state, change);
    }

    /// Schedules a poll for jobs that were just added or controlled.
    pub fn schedule_poll(self: &Arc<Self>, state: &mut MonitorState, jobs: &[JobId], urgency: Urgency) {
        state.touched.extend_from_slice(jobs);
        self.ensure_thread(state);
        self.reschedule(state, |schedule| schedule.on_activity(urgency, Instant::now()));
    }

    /// Logs the jobs that reports have just shown to be lost. The lock is released meanwhile.
    pub fn log_lost<'a>(&'a self, mut state: Guard<'a, MonitorState>) -> Guard<'a, MonitorState> {
        let lost: Vec<_> =
            state.tables.values_mut().flat_map(|table| std::mem::take(&mut table.newly_lost)).collect();
        if lost.is_empty() {
            return state;
        }
        drop(state);
        missing::log_lost(&lost);
        self.shared.state.lock()
    }

    pub fn wake_callers(&self) {
        self.shared.changed.notify_all();
    }

    /// Polls once, with the lock released. Nobody else may be polling. A caller with a deadline can't wait for
    /// a scheduler that stalls, so its poll goes on in a thread, and this returns at once.
    pub fn poll<'a>(
        self: &'a Arc<Self>,
        mut state: Guard<'a, MonitorState>,
        deadline: Option<Instant>,
    ) -> Guard<'a, MonitorState> {
        state.polling = Some(Instant::now());
        let monitor = self.clone();
        let in_background = move || drop(monitor.poll_here(monitor.shared.state.lock()));
        if deadline.is_some() && signal::spawn_thread("drmaa-poll", in_background).is_ok() {
            return state;
        }
        self.poll_here(state)
    }

    fn poll_here<'a>(self: &'a Arc<Self>, mut state: Guard<'a, MonitorState>) -> Guard<'a, MonitorState> {
        state.schedule.clear();
        let mut touched = std::mem::take(&mut state.touched);
        touched.retain(|id| state.tables.values().any(|table| table.unfinished().contains(id)));
        touched.sort_unstable();
        touched.dedup();
        let query = MonitorQuery {
            shared: &self.shared,
            touched: &touched,
            required: std::mem::take(&mut state.required),
            awaited: std::mem::take(&mut state.awaited).into_iter().collect(),
        };
        let began = Instant::now();
        drop(state);

        let polled = catch_panic(|| self.backend.poll_tracked(&query))
            .inspect_err(|error| log::warn!("can't refresh the jobs' states: {error}"));
        let pace = self.backend.pace();

        let mut state = self.shared.state.lock();
        let (changed, urgency, deferred) = match polled {
            Ok(polled) => {
                let (changed, mut urgency) = state.apply(&polled.reports, began);
                for id in polled.skipped.iter().chain(polled.deferred.iter().flat_map(|(jobs, _)| jobs)) {
                    let entries = state.tables.values().filter_map(|table| table.get(id));
                    urgency = entries.map(|entry| Urgency::of(entry.status.state)).fold(urgency, Ord::max);
                }
                (state.polled, state.failure) = (Some((began, Instant::now())), None);
                state.skipped = polled.skipped.into_iter().collect();
                (changed, urgency, polled.deferred)
            }
            Err(error) => {
                state.touched.extend(touched);
                state.failure = Some((Instant::now(), error));
                (false, Urgency::Running, None)
            }
        };
        state = self.log_lost(state);
        if let Some((jobs, work)) = deferred {
            state = self.defer(state, jobs, work, began);
        }
        let urgency = state.has_unfinished().then_some(urgency);
        (state.polling, state.polls_ended) = (None, state.polls_ended + 1);
        state.schedule.set_pace(pace);
        state.schedule.poll_ended(began, Instant::now(), changed, urgency);
        self.shared.changed.notify_all();
        self.shared.rescheduled.notify_all();
        state
    }
}

/// Runs a backend's work where no caller is there to catch a panic.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(ErrorKind::Internal.because("the backend panicked")))
}

impl SharedState {
    fn reschedule(&self, state: &mut MonitorState, change: impl FnOnce(&mut Schedule)) {
        let before = state.schedule.due();
        change(&mut state.schedule);
        if state.schedule.due() != before {
            if state.has_thread() { &self.rescheduled } else { &self.changed }.notify_all();
        }
    }
}
