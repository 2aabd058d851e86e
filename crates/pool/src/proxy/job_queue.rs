//! A pool's dispatcher jobs in the scheduler's queue, as a proxy sees them.

use std::io;
use std::time::{Duration, Instant};

use drmaa_core::error::{Error, ErrorKind, Result};

use crate::dispatcher_job::DispatcherJob;
use crate::ownership::Owner;
use crate::pool_dir::PoolDir;
use crate::protocol::WorkerSummary;
use crate::provider::{Allocation, AllocationState, Provider};

/// While nothing changes, the queue is listed at intervals that double from the first to the second.
const PAUSES: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(60));

pub struct JobQueue {
    provider: &'static dyn Provider,
    pool: PoolDir,
    /// The jobs that will read the inbox, and the pool's owner when they were listed.
    coming: Vec<Allocation>,
    owner: Option<Owner>,
    next_listing: Instant,
    pause: Duration,
    /// The last one that this proxy submitted, until a dispatcher starts.
    submitted: Option<String>,
    trouble: Option<Error>,
}

impl JobQueue {
    pub fn new(provider: &'static dyn Provider, pool: PoolDir) -> Self {
        let (next_listing, pause) = (Instant::now(), PAUSES.0);
        Self {
            provider,
            pool,
            coming: Vec::new(),
            owner: None,
            next_listing,
            pause,
            submitted: None,
            trouble: None,
        }
    }

    /// Whether there was a dispatcher job at the last look.
    pub fn is_known(&self) -> bool {
        !self.coming.is_empty()
    }

    fn job(&self) -> Result<DispatcherJob> {
        DispatcherJob::read(&self.pool).map_err(|error| self.unreadable(&error))
    }

    fn unreadable(&self, error: &io::Error) -> Error {
        ErrorKind::Communication
            .because(format!("can't read the pool in {}: {error}", self.pool.folder().display()))
    }

    /// Makes sure that some dispatcher will read what is in the inbox now. Unless it `is_urgent`, a failure is not
    /// tried again before a pause.
    pub fn ensure(&mut self, is_urgent: bool) -> Result<()> {
        let owner = Owner::of(&self.pool).map_err(|error| self.unreadable(&error))?;
        if owner != self.owner {
            let is_ours = |owner: &Owner| {
                owner.departure.is_none() && self.submitted.as_ref() == Some(&owner.address().allocation)
            };
            if !owner.as_ref().is_some_and(is_ours) {
                self.coming.clear();
                self.next_listing = Instant::now();
            }
            (self.owner, self.pause, self.submitted, self.trouble) = (owner, PAUSES.0, None, None);
        }
        if Instant::now() >= self.next_listing || is_urgent && !self.is_known() {
            let renewed = self.renew();
            self.trouble = renewed.clone().err().or(self.trouble.take());
            (self.next_listing, self.pause) = (Instant::now() + self.pause, PAUSES.1.min(2 * self.pause));
            if renewed.is_ok() && self.submitted.is_none() {
                self.trouble = None;
            }
        }
        self.trouble.clone().filter(|_| !self.is_known()).map_or(Ok(()), Err)
    }

    fn renew(&mut self) -> Result<()> {
        let job = self.job()?;
        self.coming = self.provider.dispatcher_jobs(&job)?;
        if let Some((owner, departure)) =
            self.owner.as_ref().and_then(|owner| Some((owner, owner.departure.as_ref()?)))
        {
            self.coming
                .retain(|it| it.id != owner.address().allocation && !departure.cancels.contains(&it.id));
        }
        if self.coming.is_empty() {
            let id = job.submit(&self.pool, self.provider)?;
            self.trouble = self.submitted.replace(id.clone()).map(|earlier| {
                let log = self.pool.file("dispatcher.log");
                let text = format!(
                    "job {earlier} ended before it began; can the nodes see the drmaa command and {}?",
                    log.display()
                );
                ErrorKind::Init.because(text)
            });
            let state = AllocationState::Pending;
            self.coming.push(Allocation {
                id,
                state,
                reason: None,
                submitted: None,
                seconds_left: None,
                end_cause: None,
            });
        }
        Ok(())
    }

    /// The ids of those that have not started.
    pub fn waiting(&self) -> Result<Vec<String>> {
        let listed = self.provider.dispatcher_jobs(&self.job()?)?;
        Ok(listed.into_iter().filter(|it| it.state.is_waiting()).map(|it| it.id).collect())
    }

    pub fn cancel(&self, ids: &[String]) -> io::Result<()> {
        let remote = DispatcherJob::read(&self.pool)?.remote;
        ids.iter().try_for_each(|id| self.provider.release_now(&remote, id))
    }

    /// Why a job has not started, as far as a proxy can tell.
    pub fn explain(&self) -> String {
        let running = self.coming.iter().find(|it| it.state.is_granted());
        match (&self.trouble, running, self.coming.first()) {
            (Some(error), ..) => format!("waiting for a dispatcher: {error}"),
            (_, Some(it), _) => format!("waiting in the queue of the dispatcher in job {}", it.id),
            (_, _, Some(it)) => {
                format!(
                    "waiting for the dispatcher's job {}, which is in Slurm's queue{}",
                    it.id,
                    it.reason_in_brackets()
                )
            }
            _ => "waiting for its dependency, or for a dispatcher".into(),
        }
    }

    pub fn summaries(&self) -> Vec<WorkerSummary> {
        let summary = |it: &Allocation| {
            let state = if it.state.is_waiting() {
                format!("pending{}", it.reason_in_brackets())
            } else {
                "out of reach".into()
            };
            WorkerSummary::of_dispatcher(&it.id, &state)
        };
        self.coming.iter().map(summary).collect()
    }
}
