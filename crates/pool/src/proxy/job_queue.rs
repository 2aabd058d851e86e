//! A pool's dispatcher jobs in the scheduler's queue, as a proxy sees them.
//!
//! The scheduler is asked from a thread, so that an outage never keeps a client waiting past its own timeout.

use std::io;
use std::time::{Duration, Instant};

use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::sys::host;

use crate::background::Background;
use crate::dispatcher::view::View;
use crate::dispatcher_attempts::Attempts;
use crate::dispatcher_job::{self, DispatcherJob};
use crate::ownership::{Address, Departure, MAX_FAILURES, Owner, Ownership};
use crate::pool_dir::PoolDir;
use crate::protocol::WorkerSummary;
use crate::provider::{Allocation, AllocationState, Provider};

/// While nothing changes, the queue is listed at intervals that double from the first to the second.
const PAUSES: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(60));
/// Requests wait for an answer of the scheduler's until it has taken this long.
const PATIENCE: Duration = Duration::from_secs(3);
/// From the start of one dispatcher to the submission of the next, once [`MAX_FAILURES`] have died young.
const SECONDS_BETWEEN_FAILURES: i64 = 240;

pub struct JobQueue {
    provider: &'static dyn Provider,
    pool: PoolDir,
    /// The pool's owner at the last look. The rest of what is known holds only for it.
    owner: Option<Owner>,
    known: Listing,
    listing: Background<(Option<Owner>, Listing)>,
    withdrawal: Background<io::Result<()>>,
    patient_until: Instant,
    next_listing: Instant,
    pause: Duration,
}

#[derive(Clone, Default)]
struct Listing {
    /// The jobs that will read the inbox.
    coming: Vec<Allocation>,
    /// The last one that this proxy submitted, until a dispatcher starts.
    submitted: Option<String>,
    /// The scheduler has yet to say why one waits, and there is another way to submit it.
    may_need_replacing: bool,
    trouble: Option<Error>,
}

pub fn unreadable(pool: &PoolDir, error: &io::Error) -> Error {
    ErrorKind::Communication.because(format!("can't read the pool in {}: {error}", pool.folder().display()))
}

impl JobQueue {
    pub fn new(provider: &'static dyn Provider, pool: PoolDir) -> Self {
        let (now, (owner, known, listing, withdrawal)) = (Instant::now(), Default::default());
        Self {
            provider,
            pool,
            owner,
            known,
            listing,
            withdrawal,
            patient_until: now,
            next_listing: now,
            pause: PAUSES.0,
        }
    }

    /// Whether there was a dispatcher job at the last look.
    pub fn is_known(&self) -> bool {
        !self.known.coming.is_empty()
    }

    /// Whether that job can be left to itself.
    pub fn is_settled(&self) -> bool {
        self.is_known() && !self.known.may_need_replacing
    }

    /// Sees to it that some dispatcher will read what is in the inbox now. Fails if none could be had at the last
    /// try. Unless it `is_urgent`, that is not repeated before a pause.
    pub fn ensure(&mut self, is_urgent: bool) -> Result<()> {
        self.collect();
        let owner = Owner::of(&self.pool).map_err(|error| unreadable(&self.pool, &error))?;
        if owner != self.owner {
            let is_ours = |owner: &Owner| {
                owner.departure.is_none()
                    && self.known.submitted.as_ref() == Some(&owner.address().allocation)
            };
            let coming =
                if owner.as_ref().is_some_and(is_ours) { self.known.coming.clone() } else { Vec::new() };
            (self.owner, self.pause, self.known) =
                (owner, PAUSES.0, Listing { coming, ..Listing::default() });
            self.next_listing = if self.is_known() { self.next_listing } else { Instant::now() };
        }
        let now = Instant::now();
        if !self.listing.is_busy() && (now >= self.next_listing || is_urgent && !self.is_known()) {
            let (provider, pool, owner, mut listing) =
                (self.provider, self.pool.clone(), self.owner.clone(), self.known.clone());
            self.listing.start(move || {
                if let Err(error) = listing.renew(provider, &pool, owner.as_ref()) {
                    listing.trouble = Some(error);
                }
                (owner, listing)
            });
            (self.next_listing, self.pause) = (now + self.pause, PAUSES.1.min(2 * self.pause));
            // In an outage, only the first question is waited for.
            let is_down = self.known.trouble.as_ref().is_some_and(|it| it.kind == ErrorKind::Communication);
            self.patient_until = now + if is_down && !is_urgent { Duration::ZERO } else { PATIENCE };
            self.collect();
        }
        self.known.trouble.clone().filter(|_| !self.is_known()).map_or(Ok(()), Err)
    }

    fn collect(&mut self) {
        match self.listing.take_by(self.patient_until) {
            Some((owner, listing)) if owner == self.owner => self.known = listing,
            Some(_) => self.next_listing = Instant::now(),
            None => {}
        }
    }

    /// Takes the dispatcher jobs out of the queue, if they have nothing left to do.
    pub fn withdraw(&mut self) {
        let (provider, pool, mut listing) =
            (self.provider, self.pool.clone(), std::mem::take(&mut self.listing));
        self.withdrawal.take();
        self.withdrawal.start(move || {
            // It may be submitting one.
            listing.wait();
            withdraw(provider, &pool)
        });
        self.withdrawal.take_by(Instant::now() + PATIENCE);
    }

    /// Waits for what is under way.
    pub fn finish(&mut self) {
        self.listing.wait();
        self.withdrawal.wait();
    }

    /// Why a job has not started, as far as a proxy can tell.
    pub fn explain(&self) -> String {
        let running = self.known.coming.iter().find(|it| it.state.is_granted());
        match (&self.known.trouble, running, self.known.coming.first()) {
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
        self.known.coming.iter().map(summary).collect()
    }
}

impl Listing {
    /// Lists the jobs, and submits one if there is none or if it is stuck.
    fn renew(&mut self, provider: &dyn Provider, pool: &PoolDir, owner: Option<&Owner>) -> Result<()> {
        let job = DispatcherJob::read(pool).map_err(|error| unreadable(pool, &error))?;
        self.coming = provider.dispatcher_jobs(&job)?;
        let mut failures = None;
        if let Some(owner) = owner {
            let id = &owner.address().allocation;
            if let Some(departure) = &owner.departure {
                self.coming.retain(|it| it.id != *id && !departure.cancels.contains(&it.id));
            }
            failures =
                owner.failures().filter(|(count, _)| *count > 1 && self.coming.iter().all(|it| it.id != *id));
        }
        let log = pool.file(dispatcher_job::LOG);
        if let Some((count, started)) = failures {
            let text = std::fs::read_to_string(&log).unwrap_or_default();
            let last_line = text.lines().last().unwrap_or("nothing");
            let error = ErrorKind::Init.because(format!(
                "{count} dispatchers in a row ended soon after their start; {} says: {last_line}",
                log.display()
            ));
            if count > MAX_FAILURES && host::now() < started + SECONDS_BETWEEN_FAILURES {
                return Err(error);
            }
            self.trouble = Some(error);
        } else if self.submitted.is_none()
            || self.trouble.as_ref().is_some_and(|it| it.kind != ErrorKind::Init)
        {
            self.trouble = None;
        }
        let attempts = Attempts { job: &job, dir: pool, provider };
        // Two machines may each have submitted one, and the second waits for the first.
        if self.coming.len() > 1
            && self.coming.iter().all(|it| it.state.is_waiting())
            && let Some(stuck) = self.coming.iter().position(|it| it.obstacle.is_some())
        {
            let _ = provider.withdraw(&job.remote, &self.coming.remove(stuck).id);
        }
        let new = match &self.coming[..] {
            [] => {
                let id = attempts.submit(None)?;
                if let Some(earlier) = &self.submitted {
                    self.trouble = Some(ErrorKind::Init.because(format!(
                        "job {earlier} ended before it began; can the nodes see the drmaa command and {}?",
                        log.display()
                    )));
                }
                Some(id)
            }
            [only] => attempts.replace_if_stuck(only),
            _ => None,
        };
        if let Some(id) = new {
            self.submitted = Some(id.clone());
            self.coming = vec![Allocation::new(id, AllocationState::Pending)];
        }
        self.may_need_replacing = matches!(&self.coming[..], [only]
            if only.state.is_waiting() && only.reason.is_none() && attempts.may_replace(&only.id));
        Ok(())
    }
}

/// It goes about it as a dispatcher does when it leaves, so that no other machine goes on counting on those jobs.
fn withdraw(provider: &dyn Provider, pool: &PoolDir) -> io::Result<()> {
    let (owner, job) = (Owner::of(pool)?, DispatcherJob::read(pool)?);
    let listed = provider.dispatcher_jobs(&job).map_err(io::Error::other)?;
    let cancels = Vec::from_iter(listed.into_iter().filter(|it| it.state.is_waiting()).map(|it| it.id));
    if !cancels.is_empty()
        && owner.as_ref().is_none_or(|owner| owner.departure.is_some())
        && let Some(claim) = Ownership::claim_after(pool, owner.as_ref(), Address::default())?
    {
        let departure = Departure { was_idle: false, cancels };
        claim.leave(&departure)?;
        if !View::read(pool)?.has_unfinished() && !claim.is_superseded {
            departure.cancels.iter().try_for_each(|id| provider.withdraw(&job.remote, id))?;
        }
    }
    Ok(())
}
