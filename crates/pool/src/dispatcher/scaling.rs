//! Ordering workers for the jobs that wait, and releasing those that nothing needs.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use drmaa_core::job::Cause;

use super::job_table::PoolJobTable;
use super::worker_handle::{WorkerHandle, WorkerPhase};
use super::workers::Workers;
use crate::features::FeatureSets;
use crate::provider::Provider;
use crate::work::{AllocationRequest, Digest, Requirements, Route, Scaling, WorkerSource};

/// After this many failures in a row, not counting outages, jobs that have no other worker to hope for fail.
const MAX_FAILURES: u32 = 5;
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// One round orders workers for no more than this many classes of jobs, the oldest.
const MAX_CLASSES: usize = 1000;

/// An order that has failed, and is not repeated before a pause that doubles each time.
pub struct Backoff {
    source: String,
    failures: u32,
    /// The failures that no outage explains.
    lasting_failures: u32,
    retry_at: Instant,
    why: String,
}

impl fmt::Display for Backoff {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let plural = if self.failures == 1 { "" } else { "s" };
        write!(out, "{} failed request{plural} in pool {}: {}", self.failures, self.source, self.why)
    }
}

/// A source, the arguments of an order, and the capabilities that were hoped for.
type BackoffKey = (Digest, Vec<OsString>, FeatureSets);

fn backoff_key(
    digest: Digest,
    order: &AllocationRequest,
    needs: &Requirements,
    source: &WorkerSource,
) -> BackoffKey {
    let is_tailored = matches!(source.supply, Scaling::OnDemand { .. });
    (
        digest,
        order.arguments.clone(),
        if is_tailored { needs.constraint.clone() } else { FeatureSets::default() },
    )
}

#[derive(Default)]
pub struct Backoffs(HashMap<BackoffKey, Backoff>);

impl Backoffs {
    fn add(&mut self, provider: &dyn Provider, backoff_key: BackoffKey, source: &WorkerSource, why: String) {
        let now = Instant::now();
        let fresh = || Backoff {
            source: source.name.clone(),
            failures: 0,
            lasting_failures: 0,
            retry_at: now,
            why: String::new(),
        };
        let backoff = self.0.entry(backoff_key).or_insert_with(fresh);
        // Orders that were placed together fail together.
        if backoff.retry_at <= now {
            backoff.retry_at =
                now + (Duration::from_millis(500) * 2u32.pow(backoff.failures.min(16))).min(MAX_PAUSE);
            backoff.failures += 1;
            backoff.lasting_failures += u32::from(!provider.is_transient(&why));
        }
        backoff.why = why;
    }

    pub fn on_ready(&mut self, worker: &WorkerHandle) {
        let (backoff_key, needs) =
            (backoff_key(worker.digest, &worker.order, &worker.purpose, &worker.source), &worker.purpose);
        let Some(offer) = worker.offer(Instant::now()) else { return };
        if offer.suits(needs) || matches!(worker.source.supply, Scaling::Fixed(_)) {
            self.0.remove(&backoff_key);
        } else {
            let lack = if !needs.constraint.is_met_by(offer.capabilities) {
                needs.constraint.to_string()
            } else if needs.resources.fit_in(offer.total) {
                "the time".into()
            } else {
                needs.resources.to_string()
            };
            self.add(
                worker.provider,
                backoff_key,
                &worker.source,
                format!("{} lacks {lack}", worker.title()),
            );
        }
    }

    pub fn on_exit(&mut self, worker: &WorkerHandle) {
        if worker.node.is_none() && worker.dismissal.is_none() {
            let why = Some(worker.stderr_summary())
                .filter(|text| !text.is_empty())
                .unwrap_or("the worker did not start".into());
            self.add(
                worker.provider,
                backoff_key(worker.digest, &worker.order, &worker.purpose, &worker.source),
                &worker.source,
                why,
            );
        }
    }

    /// One that is keeping a worker from these jobs.
    pub fn concerning(&self, needs: &Requirements) -> Option<&Backoff> {
        let is_on = |route: &Route, (source, arguments, constraint): &BackoffKey| {
            let is_same =
                |order: &AllocationRequest| order.arguments == *arguments && needs.constraint == *constraint;
            route.source == *source && route.order.as_ref().is_none_or(is_same)
        };
        self.0
            .iter()
            .find(|(backoff_key, _)| needs.routes.iter().any(|route| is_on(route, backoff_key)))
            .map(|(_, backoff)| backoff)
    }

    pub fn all(&self) -> impl Iterator<Item = String> {
        self.0.values().map(Backoff::to_string)
    }
}

impl WorkerHandle {
    /// Whether this worker, which has not arrived yet, is expected to suit these jobs. One in Slurm's queue
    /// may be waiting for something that they don't need, so it counts only if they would order the same.
    pub fn is_expected_to_suit(&self, needs: &Requirements) -> bool {
        let Some(route) = needs.routes.iter().find(|route| route.source == self.digest) else { return false };
        matches!(self.source.supply, Scaling::Fixed(_))
            || (needs.constraint.is_empty() || needs.constraint == self.purpose.constraint)
                && needs.resources.fit_in(self.order.room)
                && (self.phase != WorkerPhase::Pending || route.order.as_ref() == Some(&self.order))
    }

    fn serves(&self, needs: &Requirements, now: Instant) -> bool {
        self.is_coming() && self.is_expected_to_suit(needs)
            || self.offer(now).is_some_and(|offer| offer.suits(needs))
    }
}

/// What came of ordering from one source.
#[derive(PartialEq)]
enum ScaleResult {
    Ordered,
    /// It has all the workers that it may have.
    Full,
    Later,
    /// It has nothing more to offer these jobs.
    Exhausted,
}

impl Workers {
    /// Orders workers for the waiting jobs that those on their way won't have room for.
    pub fn scale_up(&mut self, table: &mut PoolJobTable, now: Instant) {
        let mut demand = table.queue.demand();
        demand.truncate(MAX_CLASSES);
        // Each class gets a first worker before any gets a second.
        for (needs, _) in &demand {
            if !self.handles.iter().any(|worker| worker.serves(needs, now)) {
                needs.routes.iter().any(|route| self.order(route, needs, table, now) == ScaleResult::Ordered);
            }
        }
        // Workers that are on their way, each with the room that older jobs won't take.
        let mut rooms: Vec<_> = self.handles.iter().map(|worker| worker.order.room).collect();
        let mut is_oldest = true;
        for (needs, count) in demand {
            let mut left = u32::try_from(count).unwrap_or(u32::MAX);
            let (mut routes, mut answers, mut next) = (needs.routes.iter().peekable(), Vec::new(), 0);
            while left > 0 {
                if let Some(worker) = self.handles.get_mut(next) {
                    rooms.resize(rooms.len().max(next + 1), worker.order.room);
                    if worker.is_coming() && worker.is_expected_to_suit(&needs) {
                        let times = needs.resources.times_in(rooms[next]).min(left);
                        (rooms[next], left) = (rooms[next].without(needs.resources, times), left - times);
                        worker.since = if worker.phase == WorkerPhase::Pending && times > 0 {
                            now
                        } else {
                            worker.since
                        };
                    }
                    next += 1;
                } else if let Some(route) = routes.peek() {
                    let answer = self.order(route, &needs, table, now);
                    if answer != ScaleResult::Ordered {
                        answers.push((route.source, answer));
                        routes.next();
                    }
                } else {
                    break;
                }
            }
            if self.handles.iter().any(|worker| worker.serves(&needs, now)) {
                is_oldest = false;
            } else if answers.iter().all(|(_, answer)| *answer == ScaleResult::Exhausted) {
                let why = self
                    .backoffs
                    .concerning(&needs)
                    .map_or("none of the pool's workers suits it".into(), Backoff::to_string);
                for job in table.queue.jobs_with(&needs) {
                    table.abort(job, Cause::LaunchFailure, &format!("no worker could be had: {why}"));
                }
            } else if let Some((source, _)) = answers.iter().find(|(_, answer)| *answer == ScaleResult::Full)
            {
                self.free_a_place(*source, is_oldest, now);
            }
        }
    }

    fn order(
        &mut self,
        route: &Route,
        needs: &Rc<Requirements>,
        table: &PoolJobTable,
        now: Instant,
    ) -> ScaleResult {
        let Some(source) = table.sources.get(&route.source) else { return ScaleResult::Exhausted };
        let present: Vec<_> = self.handles.iter().filter(|worker| worker.digest == route.source).collect();
        let (orders, is_full): (Vec<_>, _) = match &source.supply {
            Scaling::Fixed(orders) => {
                if present.iter().any(|worker| worker.phase == WorkerPhase::Leaving) {
                    return ScaleResult::Later;
                }
                (
                    orders
                        .iter()
                        .filter(|order| present.iter().all(|worker| worker.order != **order))
                        .collect(),
                    false,
                )
            }
            Scaling::OnDemand { most } => (route.order.iter().collect(), present.len() >= *most as usize),
        };
        let mut answer = ScaleResult::Exhausted;
        for order in orders {
            let backoff_key = backoff_key(route.source, order, needs, source);
            let backoff = self.backoffs.0.get(&backoff_key);
            if let Some(backoff) = backoff.filter(|backoff| now < backoff.retry_at) {
                answer = if backoff.lasting_failures < MAX_FAILURES { ScaleResult::Later } else { answer };
            } else if is_full {
                return ScaleResult::Full;
            } else if backoff.is_some()
                && present.iter().any(|worker| worker.is_coming() && worker.order == *order)
            {
                // One at a time finds out whether the trouble is over.
                return ScaleResult::Later;
            } else {
                return match WorkerHandle::launch(
                    self.provider,
                    route.source,
                    source.clone(),
                    order.clone(),
                    needs.clone(),
                ) {
                    Ok(worker) => {
                        self.handles.push(worker);
                        ScaleResult::Ordered
                    }
                    Err(error) => {
                        self.backoffs.add(self.provider, backoff_key, source, error.to_string());
                        ScaleResult::Later
                    }
                };
            }
        }
        answer
    }

    /// Frees a place in a full source for jobs that none of its workers suits. Only the oldest jobs in the
    /// queue displace a worker that is busy.
    fn free_a_place(&mut self, source: Digest, is_oldest: bool, now: Instant) {
        let own = || self.handles.iter().enumerate().filter(|(_, worker)| worker.digest == source);
        if own().any(|(_, worker)| matches!(worker.phase, WorkerPhase::Draining | WorkerPhase::Leaving)) {
            return;
        }
        // A pending one whose jobs have gone has not had its time renewed. One with a twin can be spared too.
        let is_unwanted = |worker: &WorkerHandle| {
            worker.phase == WorkerPhase::Pending
                && (now > worker.since + Duration::from_secs(2)
                    || own().filter(|(_, other)| other.order == worker.order).count() > 1)
        };
        let candidates = own().filter(|(_, worker)| {
            is_unwanted(worker)
                || worker.phase == WorkerPhase::Working && (is_oldest || worker.jobs.is_empty())
        });
        if let Some((position, _)) = candidates.rev().min_by_key(|(_, worker)| worker.jobs.len()) {
            match &mut self.handles[position] {
                worker if worker.jobs.is_empty() => worker.dismiss(Cause::Cancelled, "was released"),
                worker => worker.phase = WorkerPhase::Draining,
            }
        }
    }

    /// Releases the workers, arrived or not, that have had nothing to do for their idle time, or for `at_most`.
    pub fn release_idle(&mut self, table: &PoolJobTable, at_most: Duration, now: Instant) {
        let mut demand = None;
        for worker in &mut self.handles {
            let idle_time = Duration::from_secs(worker.source.idle_seconds.into()).min(at_most);
            if worker.jobs.is_empty()
                && now >= worker.since + idle_time
                && matches!(worker.phase, WorkerPhase::Working | WorkerPhase::Pending)
            {
                // Fixed workers stay while jobs wait: only with all of them present is it known that none suits.
                let is_fixed = matches!(worker.source.supply, Scaling::Fixed(_));
                let is_needed = |(needs, _): &(Rc<Requirements>, usize)| match worker.offer(now) {
                    Some(offer) => is_fixed || offer.suits(needs),
                    None => worker.is_expected_to_suit(needs),
                };
                if !demand.get_or_insert_with(|| table.queue.demand()).iter().any(is_needed) {
                    worker.dismiss(Cause::Cancelled, "was released");
                }
            }
        }
        self.backoffs.0.retain(|_, backoff| now < backoff.retry_at + MAX_PAUSE);
    }
}
