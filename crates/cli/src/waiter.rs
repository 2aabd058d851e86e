//! The command's one thread of its own. It waits for the jobs and cancels them at a signal, which the main
//! thread can't do while it is stuck writing to a pager.

use std::collections::BTreeSet;
use std::slice;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::{Action, JobId};
use drmaa_core::session::Stage;
use drmaa_core::sys::signal;
use drmaa_registry::Session;

use crate::report::{self, Job};
use crate::signals::{Interrupt, SIGNAL_CHECK_INTERVAL};

pub enum WaitPurpose {
    /// Cancel the jobs at a signal. What they used is not asked.
    Foreground(Interrupt),
    /// Find out what each job used, by the deadline if there is one.
    Measure(Option<Instant>),
}

pub struct Waiter {
    jobs: Sender<Arc<[JobId]>>,
    ends: Receiver<Result<Job>>,
}

impl Waiter {
    /// It is separate from [`Self::follow`], so that it can fail before there is a job.
    pub fn start(session: &Arc<Session>, purpose: WaitPurpose) -> Result<Self> {
        let ((jobs, given), (sender, ends)) = (mpsc::channel::<Arc<[JobId]>>(), mpsc::channel());
        let session = session.clone();
        let work = move || {
            let Ok(jobs) = given.recv() else { return };
            let waited = match purpose {
                WaitPurpose::Foreground(interrupt) => run_in_foreground(&session, &jobs, &interrupt, &sender),
                WaitPurpose::Measure(deadline) => measure(&session, jobs.len(), deadline, &sender),
            };
            if let Err(error) = waited {
                let _ = sender.send(Err(error));
            }
        };
        start_thread(work)?;
        Ok(Self { jobs, ends })
    }

    /// `jobs` are the session's members.
    pub fn follow(&self, jobs: Arc<[JobId]>) {
        let _ = self.jobs.send(jobs);
    }

    /// The next job to end, or `None` at the timeout.
    pub fn next_end(&self, timeout: Duration) -> Result<Option<Job>> {
        match self.ends.recv_timeout(timeout) {
            Ok(job) => job.map(Some),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => {
                Err(ErrorKind::Internal.because("the thread that waits for the jobs has stopped"))
            }
        }
    }
}

fn start_thread(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    signal::spawn_thread("drmaa-follow", work).map_err(|error| {
        ErrorKind::OutOfResource
            .because(format!("can't start a thread: {error}; see the limit on processes, `ulimit -u`"))
    })
}

/// Fails unless `count` more processes could run at once. Threads count against the same limit.
pub fn check_room(count: usize) -> Result<()> {
    let hold = |_| {
        let (release, released) = mpsc::channel::<()>();
        Ok((release, start_thread(move || _ = released.recv())?))
    };
    for (release, thread) in (0..count).map(hold).collect::<Result<Vec<_>>>()? {
        drop(release);
        let _ = thread.join();
    }
    Ok(())
}

fn measure(
    session: &Session,
    mut left: usize,
    deadline: Option<Instant>,
    ends: &Sender<Result<Job>>,
) -> Result<()> {
    while left > 0 {
        let timeout = deadline
            .map(|deadline| deadline.saturating_duration_since(Instant::now()).max(SIGNAL_CHECK_INTERVAL));
        match session.wait_next(timeout) {
            Err(error) if error.kind == ErrorKind::Timeout => {}
            ended => left = if ends.send(Ok(ended?)).is_ok() { left - 1 } else { 0 },
        }
    }
    Ok(())
}

/// It goes by the recorded changes, since reaping a job would wait for its usage.
fn run_in_foreground(
    session: &Session,
    jobs: &[JobId],
    interrupt: &Interrupt,
    ends: &Sender<Result<Job>>,
) -> Result<()> {
    session.record_changes()?;
    let known = jobs.iter().cloned().zip(session.last_known(jobs)?);
    let mut status_line: Vec<_> = known.filter_map(|(id, status)| Some((id, status?))).collect();
    let (mut left, mut is_cancelled) = (BTreeSet::from_iter(jobs), false);
    loop {
        for (id, status) in
            status_line.into_iter().filter(|(id, status)| status.has_ended() && left.remove(id))
        {
            // It fails for a lost job if `missing_jobs` says so.
            session.wait_all(slice::from_ref(&id), Stage::Ended, None)?;
            if ends.send(Ok((id, status))).is_err() {
                return Ok(());
            }
        }
        let Some(first) = left.first() else { return Ok(()) };
        if interrupt.signal().is_some() && !std::mem::replace(&mut is_cancelled, true) {
            cancel(session, jobs)
                .map_err(|error| error.within(format!("job {} was not cancelled", report::ids(jobs))))?;
        }
        // The session takes waits that follow each other at once for one long wait, so they cause no more polls.
        match session.wait_all(slice::from_ref(first), Stage::Ended, Some(SIGNAL_CHECK_INTERVAL)) {
            Err(error) if error.kind != ErrorKind::Timeout => return Err(error),
            _ => status_line = session.next_changes(Some(Duration::ZERO))?,
        }
    }
}

fn cancel(session: &Session, jobs: &[JobId]) -> Result<()> {
    let refused = session.control_many(jobs, Action::Terminate)?.refused;
    let has_ended = |error: &Error| matches!(error.kind, ErrorKind::InvalidState | ErrorKind::InvalidJob);
    refused.into_iter().map(|(_, error)| error).find(|error| !has_ended(error)).map_or(Ok(()), Err)
}
