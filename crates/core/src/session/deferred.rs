//! Runs the slow part of polls, such as questions to accounting, in a thread of its own. A service that stalls
//! then holds up only the jobs that need it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::monitor::{Monitor, catch_panic};
use super::monitor_state::MonitorState;
use crate::backend::Deferred;
use crate::job::JobId;
use crate::sys::signal;
use crate::sys::sync::Guard;

impl Monitor {
    /// Takes on the work of a poll that began at `began`.
    pub fn defer<'a>(
        self: &'a Arc<Self>,
        mut state: Guard<'a, MonitorState>,
        jobs: Vec<JobId>,
        work: Deferred,
        began: Instant,
    ) -> Guard<'a, MonitorState> {
        state.deferred.jobs.extend(jobs);
        state.deferred.next = Some((work, began));
        if state.deferred.running.is_some() {
            return state;
        }
        state.deferred.running = Some(Instant::now());
        let monitor = self.clone();
        match signal::spawn_thread("drmaa-deferred", move || drop(monitor.run_deferred(monitor.lock()))) {
            Ok(_) => state,
            Err(_) => self.run_deferred(state),
        }
    }

    fn run_deferred<'a>(self: &'a Arc<Self>, mut state: Guard<'a, MonitorState>) -> Guard<'a, MonitorState> {
        while let Some((work, began)) = state.deferred.next.take().filter(|_| !state.tables.is_empty()) {
            state.deferred.running = Some(Instant::now());
            drop(state);
            let reports =
                catch_panic(work).inspect_err(|error| log::warn!("can't refresh some jobs: {error}"));
            state = self.lock();
            if let Ok(reports) = &reports
                && let (true, urgency) = state.apply(reports, began)
            {
                self.schedule_poll(&mut state, &[], urgency);
            }
            state.deferred.failure = reports.err();
            state = self.log_lost(state);
            self.wake_callers();
        }
        (state.deferred.running, state.deferred.jobs) = (None, BTreeSet::new());
        self.wake_callers();
        state
    }
}
