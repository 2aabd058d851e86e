//! Waiting for jobs, and reaping them. A timeout of `None` has no limit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::SessionCore;
use super::table::JobTable;
use crate::deadline::{self, has_passed};
use crate::error::{Error, ErrorKind, Result};
use crate::job::{JobId, Status};

/// How far a job must have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Started, or ended without starting.
    Started,
    Ended,
}

impl Stage {
    /// A job that the session doesn't hold has nothing left to wait for.
    fn reached_by(self, table: &JobTable, id: &JobId) -> bool {
        table.get(id).is_none_or(|entry| {
            if self == Self::Ended { entry.status.has_ended() } else { entry.status.has_left_queue() }
        })
    }
}

fn timed_out(failure: Option<&Error>) -> Error {
    let why = failure.map_or(String::new(), |error| format!("; the scheduler is not answering: {error}"));
    ErrorKind::Timeout.because(format!("the wait timed out{why}"))
}

fn fail_if_lost(table: &mut JobTable, id: &JobId) -> Result<()> {
    if table.take_wait_error(id) {
        return Err(
            ErrorKind::Internal.because(format!("job {id} is missing: the scheduler has no record of it"))
        );
    }
    Ok(())
}

impl SessionCore {
    /// Waits for the job to end, whoever submitted it, and reaps it: a second wait for it fails.
    pub fn wait(&self, job: &JobId, timeout: Option<Duration>) -> Result<Arc<Status>> {
        let (jobs, deadline) = (std::slice::from_ref(job), deadline::after(timeout));
        if !self.adopt_with_retries(jobs, deadline)?.is_empty() {
            return Err(ErrorKind::InvalidJob.because(format!("the scheduler has no record of a job {job}")));
        }
        self.block(deadline, Some(jobs), |table| Ok(Stage::Ended.reached_by(table, job).then_some(())))?;
        self.reap(job, deadline)?
            .ok_or_else(|| ErrorKind::InvalidJob.because(format!("job {job} has already been reaped")))
    }

    /// Waits for one of the members to end, and reaps it.
    pub fn wait_next(&self, timeout: Option<Duration>) -> Result<(JobId, Arc<Status>)> {
        let deadline = deadline::after(timeout);
        loop {
            let job = self.block(deadline, None, |table| match table.next_reapable() {
                None if !table.has_unfinished_members() => {
                    Err(ErrorKind::InvalidJob.because("the session has no job left to wait for"))
                }
                job => Ok(job.cloned()),
            })?;
            // Another thread may have been quicker.
            if let Some(status) = self.reap(&job, deadline)? {
                return Ok((job, status));
            }
        }
    }

    /// Waits until all of `jobs` have reached the stage. Ids that don't exist are passed over.
    pub fn wait_all(&self, jobs: &[JobId], stage: Stage, timeout: Option<Duration>) -> Result<()> {
        let deadline = deadline::after(timeout);
        self.adopt_with_retries(jobs, deadline)?;
        let mut left = jobs;
        self.block(deadline, Some(jobs), |table| {
            while let Some((id, rest)) = left.split_first().filter(|(id, _)| stage.reached_by(table, id)) {
                fail_if_lost(table, id)?;
                left = rest;
            }
            Ok(left.is_empty().then_some(()))
        })
    }

    /// Waits until one of `jobs` has reached the stage, and gives its position. Nothing is reaped.
    pub fn wait_any(&self, jobs: &[JobId], stage: Stage, timeout: Option<Duration>) -> Result<usize> {
        let deadline = deadline::after(timeout);
        self.adopt_with_retries(jobs, deadline)?;
        self.block(deadline, Some(jobs), |table| {
            let found = jobs.iter().position(|id| stage.reached_by(table, id));
            found.map(|position| fail_if_lost(table, &jobs[position]).map(|()| position)).transpose()
        })
    }

    /// Reaps those of `jobs` that have ended, without looking at them.
    pub fn dispose(&self, jobs: &[JobId]) -> Result<()> {
        self.with_table(|table| jobs.iter().for_each(|id| drop(table.reap(id))))
    }

    fn reap(&self, job: &JobId, deadline: Option<Instant>) -> Result<Option<Arc<Status>>> {
        self.measure_by(job, deadline)?;
        self.with_table(|table| fail_if_lost(table, job).map(|()| table.reap(job)))?
    }

    /// Adopts jobs, and keeps trying through an outage.
    fn adopt_with_retries(&self, jobs: &[JobId], deadline: Option<Instant>) -> Result<Vec<JobId>> {
        loop {
            match self.adopt(jobs, deadline) {
                Err(error) if error.kind == ErrorKind::Communication => {
                    let retry = deadline.into_iter().chain([Instant::now() + Duration::from_secs(2)]).min();
                    let mut state = self.monitor.lock();
                    while self.table(&mut state).is_ok() && !has_passed(retry) {
                        state = self.monitor.sleep(state, retry);
                    }
                    if has_passed(deadline) {
                        return Err(timed_out(Some(&error)));
                    }
                }
                other => return other,
            }
        }
    }

    /// Blocks until `check` gives an answer. `jobs` are those that it looks at; `None` means all.
    fn block<T>(
        &self,
        deadline: Option<Instant>,
        jobs: Option<&[JobId]>,
        mut check: impl FnMut(&mut JobTable) -> Result<Option<T>>,
    ) -> Result<T> {
        let is_nonblocking = has_passed(deadline);
        if !is_nonblocking {
            self.expect_waits();
        }
        let mut state = self.monitor.lock();
        if let Some(answer) = check(self.table(&mut state)?)? {
            return Ok(answer);
        }
        if is_nonblocking {
            let all: Vec<_> = if jobs.is_none() {
                self.table(&mut state)?.unfinished().keys().cloned().collect()
            } else {
                Vec::new()
            };
            state = self.refresh(state, jobs.unwrap_or(&all), Instant::now(), None, deadline)?;
        } else {
            self.monitor.reschedule(&mut state, |schedule| schedule.wait_begins(Instant::now()));
        }
        let answer = loop {
            match self.table(&mut state).and_then(&mut check).transpose() {
                Some(answer) => break answer,
                None if has_passed(deadline) => break Err(timed_out(state.last_error())),
                None => {
                    state.note_awaited(jobs.unwrap_or_default());
                    state = self.monitor.wait_or_poll(state, deadline);
                }
            }
        };
        if !is_nonblocking {
            state.schedule.wait_ends(Instant::now());
        }
        answer
    }
}
