//! Waiting for jobs, and reaping them. A timeout of `None` has no limit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::SessionCore;
use super::table::JobSet;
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
    fn reached_by(self, set: &JobSet, id: &JobId) -> bool {
        set.get(id).is_none_or(|entry| {
            if self == Self::Ended { entry.status.has_ended() } else { entry.status.has_left_queue() }
        })
    }
}

pub(super) fn deadline(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}

pub(super) fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

fn timed_out(failure: Option<&Error>) -> Error {
    let why = failure.map_or(String::new(), |error| format!("; the scheduler is not answering: {error}"));
    ErrorKind::Timeout.because(format!("the wait timed out{why}"))
}

fn reveal(set: &mut JobSet, id: &JobId) -> Result<()> {
    if set.take_owed_error(id) {
        return Err(
            ErrorKind::Internal.because(format!("job {id} is missing: the scheduler has no record of it"))
        );
    }
    Ok(())
}

impl SessionCore {
    /// Waits for any job to end, and reaps it: a second wait for it fails.
    pub fn wait(&self, job: &JobId, timeout: Option<Duration>) -> Result<Arc<Status>> {
        let (jobs, deadline) = (std::slice::from_ref(job), deadline(timeout));
        if !self.adopt_patiently(jobs, deadline)?.is_empty() {
            return Err(ErrorKind::InvalidJob.because(format!("the scheduler has no record of a job {job}")));
        }
        self.block(deadline, Some(jobs), |set| Ok(Stage::Ended.reached_by(set, job).then_some(())))?;
        self.reap(job, deadline)?
            .ok_or_else(|| ErrorKind::InvalidJob.because(format!("job {job} has already been reaped")))
    }

    /// Waits for one of the members to end, and reaps it.
    pub fn wait_next(&self, timeout: Option<Duration>) -> Result<(JobId, Arc<Status>)> {
        let deadline = deadline(timeout);
        loop {
            let job = self.block(deadline, None, |set| match set.next_reapable() {
                None if !set.has_unfinished_members() => {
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
        let deadline = deadline(timeout);
        self.adopt_patiently(jobs, deadline)?;
        let mut left = jobs;
        self.block(deadline, Some(jobs), |set| {
            while let Some((id, rest)) = left.split_first().filter(|(id, _)| stage.reached_by(set, id)) {
                reveal(set, id)?;
                left = rest;
            }
            Ok(left.is_empty().then_some(()))
        })
    }

    /// Waits until one of `jobs` has reached the stage, and gives its position. Nothing is reaped.
    pub fn wait_any(&self, jobs: &[JobId], stage: Stage, timeout: Option<Duration>) -> Result<usize> {
        let deadline = deadline(timeout);
        self.adopt_patiently(jobs, deadline)?;
        self.block(deadline, Some(jobs), |set| {
            let found = jobs.iter().position(|id| stage.reached_by(set, id));
            found.map(|position| reveal(set, &jobs[position]).map(|()| position)).transpose()
        })
    }

    /// Reaps those of `jobs` that have ended, without looking at them.
    pub fn dispose(&self, jobs: &[JobId]) -> Result<()> {
        self.with_set(|set| jobs.iter().for_each(|id| drop(set.reap(id))))
    }

    fn reap(&self, job: &JobId, deadline: Option<Instant>) -> Result<Option<Arc<Status>>> {
        self.measure_by(job, deadline)?;
        self.with_set(|set| reveal(set, job).map(|()| set.reap(job)))?
    }

    /// Adopts jobs, and sits out an outage to do so.
    fn adopt_patiently(&self, jobs: &[JobId], deadline: Option<Instant>) -> Result<Vec<JobId>> {
        loop {
            match self.adopt(jobs, deadline) {
                Err(error) if error.kind == ErrorKind::Communication => {
                    let retry = deadline.into_iter().chain([Instant::now() + Duration::from_secs(2)]).min();
                    let mut board = self.monitor.lock();
                    while self.set(&mut board).is_ok() && !has_passed(retry) {
                        board = self.monitor.sleep(board, retry);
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
        mut check: impl FnMut(&mut JobSet) -> Result<Option<T>>,
    ) -> Result<T> {
        let is_a_glance = has_passed(deadline);
        if !is_a_glance {
            self.expect_waits();
        }
        let mut board = self.monitor.lock();
        if let Some(answer) = check(self.set(&mut board)?)? {
            return Ok(answer);
        }
        if is_a_glance {
            let all: Vec<_> = if jobs.is_none() {
                self.set(&mut board)?.unfinished().iter().cloned().collect()
            } else {
                Vec::new()
            };
            board = self.refresh(board, jobs.unwrap_or(&all), Instant::now(), None, deadline)?;
        } else {
            self.monitor.reschedule(&mut board, |schedule| schedule.wait_begins(Instant::now()));
        }
        let answer = loop {
            match self.set(&mut board).and_then(&mut check).transpose() {
                Some(answer) => break answer,
                None if has_passed(deadline) => break Err(timed_out(board.last_error())),
                None => {
                    board.note_awaited(jobs.unwrap_or_default());
                    board = self.monitor.advance(board, deadline);
                }
            }
        };
        if !is_a_glance {
            board.schedule.wait_ends(Instant::now());
        }
        answer
    }
}
