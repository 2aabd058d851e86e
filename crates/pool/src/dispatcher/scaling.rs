//! Requesting workers for the jobs that wait, and releasing those that nothing needs.

use std::rc::Rc;
use std::time::{Duration, Instant};

use drmaa_core::job::Cause;

use super::backoff::{Backoff, backoff_key};
use super::job_table::PoolJobTable;
use super::worker_handle::{WorkerHandle, WorkerPhase};
use super::workers::Workers;
use crate::provider::AllocationState;
use crate::work::{Digest, Requirements, Route, Scaling};

/// One round requests workers for no more than this many classes of jobs, the oldest.
const MAX_CLASSES: usize = 1000;

/// What came of requesting a worker from one source.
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
    /// Requests workers for the waiting jobs that those on their way won't have room for.
    pub fn scale_up(&mut self, table: &mut PoolJobTable, now: Instant) {
        let mut demand = table.queue.demand();
        demand.truncate(MAX_CLASSES);
        // Each class of jobs gets a first worker before any gets a second.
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
                if present
                    .iter()
                    .any(|worker| matches!(worker.phase, WorkerPhase::Leaving | WorkerPhase::Lost))
                {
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
            Scaling::OnDemand { most } => {
                // One that waits for a limit or for its node may never start, so it holds up only its like.
                let counts = |worker: &&&WorkerHandle| match worker.phase {
                    WorkerPhase::Lost => false,
                    WorkerPhase::Pending if worker.liveness.state() == Some(AllocationState::Blocked) => {
                        route.order.as_ref() == Some(&worker.order)
                    }
                    _ => true,
                };
                (route.order.iter().collect(), present.iter().filter(counts).count() >= *most as usize)
            }
        };
        let mut answer = ScaleResult::Exhausted;
        for order in orders {
            let backoff_key = backoff_key(route.source, order, needs, source);
            let backoff = self.backoffs.get(&backoff_key);
            if let Some(backoff) = backoff.filter(|backoff| now < backoff.retry_at) {
                answer = if !backoff.is_hopeless() { ScaleResult::Later } else { answer };
            } else if is_full {
                return ScaleResult::Full;
            } else if backoff.is_some()
                && present.iter().any(|worker| worker.is_coming() && worker.order == *order)
            {
                // One at a time finds out whether the trouble is over.
                return ScaleResult::Later;
            } else {
                let failures = backoff.map_or(0, |backoff| backoff.failures);
                return match WorkerHandle::launch(
                    self.provider,
                    route.source,
                    source.clone(),
                    order.clone(),
                    &table.dir,
                ) {
                    Ok(mut worker) => {
                        (worker.requested_for, worker.liveness.earlier_failures) = (needs.clone(), failures);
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
        // A pending worker can go if no waiting job has counted on it lately, or if another has the same request.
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
            self.handles[position].retire();
        }
    }

    /// Lets the least busy worker go, unless one is on its way out. Tells whether it did.
    pub fn give_up_a_place(&mut self) -> bool {
        use WorkerPhase::*;
        let is_under_way = self.handles.iter().any(|worker| matches!(worker.phase, Draining | Leaving));
        let candidates = self
            .handles
            .iter_mut()
            .filter(|worker| !is_under_way && matches!(worker.phase, Pending | Working));
        candidates.rev().min_by_key(|worker| worker.jobs.len()).map(WorkerHandle::retire).is_some()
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
        self.backoffs.forget_old(now);
    }
}
