//! A dispatcher that runs in a batch job: keeping a successor in the queue, and knowing when to make way for it.

use std::io;
use std::time::{Duration, Instant};

use drmaa_core::error::ErrorKind;
use drmaa_core::logging;

use crate::background::Background;
use crate::dispatcher_attempts::Attempts;
use crate::dispatcher_job::DispatcherJob;
use crate::ownership::MAX_FAILURES;
use crate::pool_dir::PoolDir;
use crate::provider::Provider;
use crate::work::Digest;

/// It leaves this long before its time limit, even if no successor has started.
const MARGIN: Duration = Duration::from_secs(12);
/// The successor may start in the last third of this job's time, but no earlier than this before its end.
const LONGEST_LEAD: Duration = Duration::from_secs(3600);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// For the last dispatcher's job to leave the queue.
const SETTLING: Duration = Duration::from_secs(30);
/// If that many pilots' places make no room for a successor, it is under another limit.
const MAX_PLACES_FREED: u32 = 2;

pub struct OwnJob {
    provider: &'static dyn Provider,
    dir: PoolDir,
    id: String,
    wants_successor: bool,
    began: Instant,
    known: Known,
    has_checked: bool,
    places_freed: u32,
    check: Background<io::Result<Known>>,
    next_check: Instant,
}

#[derive(Clone, Default)]
struct Known {
    /// The one that submitted this job, and so is likely to give a successor that can start.
    command: Option<Digest>,
    ends: Option<Instant>,
    /// It starts when this job ends, however that happens.
    successor: Option<String>,
    /// The successor that has been told not to wait for that.
    summoned: Option<String>,
    /// Why the scheduler took no successor.
    refusal: Option<ErrorKind>,
    is_near_the_end: bool,
}

impl OwnJob {
    pub fn new(
        provider: &'static dyn Provider,
        dir: PoolDir,
        id: String,
        command: Option<Digest>,
        earlier_failures: u32,
    ) -> Self {
        let (now, wants_successor) = (Instant::now(), earlier_failures < MAX_FAILURES);
        let (known, check) = (Known { command, ..Known::default() }, Background::default());
        Self {
            provider,
            dir,
            id,
            wants_successor,
            began: now,
            known,
            has_checked: false,
            places_freed: 0,
            check,
            next_check: now,
        }
    }

    /// The scheduler has warned that the end is near, perhaps because the limit has been cut.
    pub fn on_warning(&mut self) {
        self.next_check = Instant::now();
    }

    pub fn is_out_of_time(&self, now: Instant) -> bool {
        self.known.ends.is_some_and(|ends| ends <= now + MARGIN)
    }

    /// Under a limit on submitted jobs, the successor's place comes before a pilot's at the start and near the end.
    pub fn holds_back_pilots(&self, has_pilots: bool) -> bool {
        let is_due = self.began.elapsed() < SETTLING || self.known.is_near_the_end;
        !self.has_checked || self.is_at_limit() && is_due && has_pilots
    }

    /// Whether a pilot has to give up its place, if the work is not to stop with this job.
    pub fn needs_a_pilots_place(&self) -> bool {
        self.is_at_limit() && self.known.is_near_the_end && self.places_freed < MAX_PLACES_FREED
    }

    pub fn note_freed_place(&mut self) {
        self.places_freed += 1;
    }

    fn is_at_limit(&self) -> bool {
        self.known.refusal == Some(ErrorKind::TryLater)
    }

    pub fn is_checking(&self) -> bool {
        self.check.is_busy()
    }

    pub fn advance(&mut self, now: Instant) {
        let result = self.check.take();
        self.has_checked |= result.is_some();
        match result {
            Some(Ok(known)) => {
                let left = known.ends.map_or(Duration::MAX, |ends| ends.saturating_duration_since(now));
                let pause = (left / 8).min(known.refusal.map_or(Duration::MAX, |_| (now - self.began) / 4));
                self.next_check =
                    self.next_check.min(now + pause.clamp(Duration::from_secs(1), LONGEST_PAUSE));
                self.known = known;
            }
            Some(Err(_)) => self.next_check = self.next_check.min(now + PAUSE_AFTER_FAILURE),
            None => {}
        }
        if now >= self.next_check && !self.check.is_busy() {
            self.next_check = now + LONGEST_PAUSE;
            let (provider, dir, id, known) =
                (self.provider, self.dir.clone(), self.id.clone(), self.known.clone());
            let (began, wants_successor) = (self.began, self.wants_successor);
            self.check.start(move || known.refreshed(provider, &dir, &id, began, wants_successor));
        }
    }

    /// The job that would follow this one. No other is submitted after this call.
    pub fn last_successor(&mut self) -> Option<String> {
        self.check.wait().and_then(Result::ok).unwrap_or_else(|| self.known.clone()).successor
    }

    pub fn cancel(&self, id: &str) -> io::Result<()> {
        self.provider.release_now(&DispatcherJob::read(&self.dir)?.remote, id)
    }
}

impl Known {
    fn refreshed(
        mut self,
        provider: &dyn Provider,
        dir: &PoolDir,
        own_id: &str,
        began: Instant,
        wants_successor: bool,
    ) -> io::Result<Self> {
        let (job, now) = (DispatcherJob::read(dir)?, Instant::now());
        let listed = provider.dispatcher_jobs(&job).map_err(io::Error::other)?;
        let left = listed
            .iter()
            .find(|it| it.id == own_id)
            .and_then(|own| own.seconds_left)
            .map(Duration::from_secs);
        self.ends = left.and_then(|left| now.checked_add(left));
        let waiting = listed.into_iter().find(|it| it.state.is_waiting());
        let attempts = Attempts { job: &job, dir, provider };
        self.successor = waiting.map(|it| attempts.replace_if_stuck(&it).unwrap_or(it.id));
        let earlier_refusal = self.refusal.take();
        if self.successor.is_none() && self.summoned.is_none() && wants_successor {
            let submitted = attempts.submit(self.command);
            self.refusal = submitted.as_ref().err().map(|error| error.kind);
            match submitted {
                Err(error) if self.refusal != earlier_refusal => {
                    logging::to_stderr(&format!("drmaa: job {own_id} has no successor yet: {error}"))
                }
                submitted => self.successor = submitted.ok(),
            }
        }
        self.is_near_the_end = left.is_some_and(|left| left < LONGEST_LEAD.min((now - began) / 2) + MARGIN);
        if let Some(id) =
            self.successor.clone().filter(|id| self.is_near_the_end && self.summoned.as_ref() != Some(id))
        {
            self.summoned = provider.let_start(&job.remote, &id).ok().map(|()| id);
        } else if self.successor.is_none() {
            // It has started, and will take over before the next look, or else it has been cancelled.
            self.summoned = None;
        }
        Ok(self)
    }
}
