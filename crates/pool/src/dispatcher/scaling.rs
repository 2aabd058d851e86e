//! Ordering workers for the jobs that wait, and releasing those that nothing needs.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use drmaa_core::job::Cause;

use super::job_table::Ledger;
use super::worker_handle::{Hand, Phase};
use super::workers::Fleet;
use crate::features::Constraint;
use crate::provider::Provider;
use crate::work::{Digest, Needs, Order, Route, Source, Supply};

/// After this many failures in a row, not counting outages, jobs that have no other worker to hope for fail.
const MAX_FAILURES: u32 = 5;
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// One round orders workers for no more than this many classes of jobs, the oldest.
const MAX_CLASSES: usize = 1000;

/// An order that has failed, and is not repeated before a pause that doubles each time.
pub struct Setback {
    source: String,
    failures: u32,
    /// The failures that no outage explains.
    strikes: u32,
    retry_at: Instant,
    why: String,
}

impl fmt::Display for Setback {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let plural = if self.failures == 1 { "" } else { "s" };
        write!(out, "{} failed request{plural} in pool {}: {}", self.failures, self.source, self.why)
    }
}

/// A source, the arguments of an order, and the capabilities that were hoped for.
type Attempt = (Digest, Vec<OsString>, Constraint);

fn attempt(digest: Digest, order: &Order, needs: &Needs, source: &Source) -> Attempt {
    let is_tailored = matches!(source.supply, Supply::OnDemand { .. });
    (
        digest,
        order.arguments.clone(),
        if is_tailored { needs.constraint.clone() } else { Constraint::default() },
    )
}

#[derive(Default)]
pub struct Setbacks(HashMap<Attempt, Setback>);

impl Setbacks {
    fn add(&mut self, provider: &dyn Provider, attempt: Attempt, source: &Source, why: String) {
        let now = Instant::now();
        let fresh = || Setback {
            source: source.name.clone(),
            failures: 0,
            strikes: 0,
            retry_at: now,
            why: String::new(),
        };
        let setback = self.0.entry(attempt).or_insert_with(fresh);
        // Orders that were placed together fail together.
        if setback.retry_at <= now {
            setback.retry_at =
                now + (Duration::from_millis(500) * 2u32.pow(setback.failures.min(16))).min(MAX_PAUSE);
            setback.failures += 1;
            setback.strikes += u32::from(!provider.is_transient(&why));
        }
        setback.why = why;
    }

    pub fn judge_arrival(&mut self, hand: &Hand) {
        let (attempt, needs) =
            (attempt(hand.digest, &hand.order, &hand.purpose, &hand.source), &hand.purpose);
        let Some(offer) = hand.offer(Instant::now()) else { return };
        if offer.suits(needs) || matches!(hand.source.supply, Supply::Fixed(_)) {
            self.0.remove(&attempt);
        } else {
            let lack = if !needs.constraint.is_met_by(offer.capabilities) {
                needs.constraint.to_string()
            } else if needs.resources.fit_in(offer.total) {
                "the time".into()
            } else {
                needs.resources.to_string()
            };
            self.add(hand.provider, attempt, &hand.source, format!("{} lacks {lack}", hand.title()));
        }
    }

    pub fn judge_departure(&mut self, hand: &Hand) {
        if hand.node.is_none() && hand.dismissal.is_none() {
            let why = Some(hand.stderr_summary())
                .filter(|text| !text.is_empty())
                .unwrap_or("the worker did not start".into());
            self.add(
                hand.provider,
                attempt(hand.digest, &hand.order, &hand.purpose, &hand.source),
                &hand.source,
                why,
            );
        }
    }

    /// One that is keeping a worker from these jobs.
    pub fn concerning(&self, needs: &Needs) -> Option<&Setback> {
        let is_on = |route: &Route, (source, arguments, constraint): &Attempt| {
            let is_same = |order: &Order| order.arguments == *arguments && needs.constraint == *constraint;
            route.source == *source && route.order.as_ref().is_none_or(is_same)
        };
        self.0
            .iter()
            .find(|(attempt, _)| needs.routes.iter().any(|route| is_on(route, attempt)))
            .map(|(_, setback)| setback)
    }

    pub fn all(&self) -> impl Iterator<Item = String> {
        self.0.values().map(Setback::to_string)
    }
}

impl Hand {
    /// Whether this worker, which has not arrived yet, is expected to suit these jobs. One in Slurm's queue
    /// may be waiting for something that they don't need, so it counts only if they would order the same.
    pub fn promises(&self, needs: &Needs) -> bool {
        let Some(route) = needs.routes.iter().find(|route| route.source == self.digest) else { return false };
        matches!(self.source.supply, Supply::Fixed(_))
            || (needs.constraint.is_empty() || needs.constraint == self.purpose.constraint)
                && needs.resources.fit_in(self.order.room)
                && (self.phase != Phase::Pending || route.order.as_ref() == Some(&self.order))
    }

    fn serves(&self, needs: &Needs, now: Instant) -> bool {
        self.is_coming() && self.promises(needs) || self.offer(now).is_some_and(|offer| offer.suits(needs))
    }
}

/// What came of ordering from one source.
#[derive(PartialEq)]
enum Answer {
    Ordered,
    /// It has all the workers that it may have.
    Full,
    Later,
    /// It has nothing more to offer these jobs.
    Exhausted,
}

impl Fleet {
    /// Orders workers for the waiting jobs that those on their way won't have room for.
    pub fn provide(&mut self, ledger: &mut Ledger, now: Instant) {
        let mut demand = ledger.queue.demand();
        demand.truncate(MAX_CLASSES);
        // Each class gets a first worker before any gets a second.
        for (needs, _) in &demand {
            if !self.hands.iter().any(|hand| hand.serves(needs, now)) {
                needs.routes.iter().any(|route| self.order(route, needs, ledger, now) == Answer::Ordered);
            }
        }
        // Workers that are on their way, each with the room that older jobs won't take.
        let mut rooms: Vec<_> = self.hands.iter().map(|hand| hand.order.room).collect();
        let mut is_oldest = true;
        for (needs, count) in demand {
            let mut left = u32::try_from(count).unwrap_or(u32::MAX);
            let (mut routes, mut answers, mut next) = (needs.routes.iter().peekable(), Vec::new(), 0);
            while left > 0 {
                if let Some(hand) = self.hands.get_mut(next) {
                    rooms.resize(rooms.len().max(next + 1), hand.order.room);
                    if hand.is_coming() && hand.promises(&needs) {
                        let times = needs.resources.times_in(rooms[next]).min(left);
                        (rooms[next], left) = (rooms[next].without(needs.resources, times), left - times);
                        hand.since = if hand.phase == Phase::Pending && times > 0 { now } else { hand.since };
                    }
                    next += 1;
                } else if let Some(route) = routes.peek() {
                    let answer = self.order(route, &needs, ledger, now);
                    if answer != Answer::Ordered {
                        answers.push((route.source, answer));
                        routes.next();
                    }
                } else {
                    break;
                }
            }
            if self.hands.iter().any(|hand| hand.serves(&needs, now)) {
                is_oldest = false;
            } else if answers.iter().all(|(_, answer)| *answer == Answer::Exhausted) {
                let why = self
                    .setbacks
                    .concerning(&needs)
                    .map_or("none of the pool's workers suits it".into(), Setback::to_string);
                for job in ledger.queue.jobs_with(&needs) {
                    ledger.abort(job, Cause::LaunchFailure, &format!("no worker could be had: {why}"));
                }
            } else if let Some((source, _)) = answers.iter().find(|(_, answer)| *answer == Answer::Full) {
                self.make_way(*source, is_oldest, now);
            }
        }
    }

    fn order(&mut self, route: &Route, needs: &Rc<Needs>, ledger: &Ledger, now: Instant) -> Answer {
        let Some(source) = ledger.sources.get(&route.source) else { return Answer::Exhausted };
        let present: Vec<_> = self.hands.iter().filter(|hand| hand.digest == route.source).collect();
        let (orders, is_full): (Vec<_>, _) = match &source.supply {
            Supply::Fixed(orders) => {
                if present.iter().any(|hand| hand.phase == Phase::Leaving) {
                    return Answer::Later;
                }
                (
                    orders.iter().filter(|order| present.iter().all(|hand| hand.order != **order)).collect(),
                    false,
                )
            }
            Supply::OnDemand { most } => (route.order.iter().collect(), present.len() >= *most as usize),
        };
        let mut answer = Answer::Exhausted;
        for order in orders {
            let attempt = attempt(route.source, order, needs, source);
            let setback = self.setbacks.0.get(&attempt);
            if let Some(setback) = setback.filter(|setback| now < setback.retry_at) {
                answer = if setback.strikes < MAX_FAILURES { Answer::Later } else { answer };
            } else if is_full {
                return Answer::Full;
            } else if setback.is_some() && present.iter().any(|hand| hand.is_coming() && hand.order == *order)
            {
                // One at a time finds out whether the trouble is over.
                return Answer::Later;
            } else {
                return match Hand::launch(
                    self.provider,
                    route.source,
                    source.clone(),
                    order.clone(),
                    needs.clone(),
                ) {
                    Ok(hand) => {
                        self.hands.push(hand);
                        Answer::Ordered
                    }
                    Err(error) => {
                        self.setbacks.add(self.provider, attempt, source, error.to_string());
                        Answer::Later
                    }
                };
            }
        }
        answer
    }

    /// Frees a place in a full source for jobs that none of its workers suits. Only the oldest jobs in the
    /// queue displace a worker that is busy.
    fn make_way(&mut self, source: Digest, is_oldest: bool, now: Instant) {
        let own = || self.hands.iter().enumerate().filter(|(_, hand)| hand.digest == source);
        if own().any(|(_, hand)| matches!(hand.phase, Phase::Draining | Phase::Leaving)) {
            return;
        }
        // A pending one whose jobs have gone has not had its time renewed. One with a twin can be spared too.
        let is_unwanted = |hand: &Hand| {
            hand.phase == Phase::Pending
                && (now > hand.since + Duration::from_secs(2)
                    || own().filter(|(_, other)| other.order == hand.order).count() > 1)
        };
        let candidates = own().filter(|(_, hand)| {
            is_unwanted(hand) || hand.phase == Phase::Working && (is_oldest || hand.jobs.is_empty())
        });
        if let Some((position, _)) = candidates.rev().min_by_key(|(_, hand)| hand.jobs.len()) {
            match &mut self.hands[position] {
                hand if hand.jobs.is_empty() => hand.dismiss(Cause::Cancelled, "was released"),
                hand => hand.phase = Phase::Draining,
            }
        }
    }

    /// Releases the workers, arrived or not, that have had nothing to do for their idle time, or for `at_most`.
    pub fn release_idle(&mut self, ledger: &Ledger, at_most: Duration, now: Instant) {
        let mut demand = None;
        for hand in &mut self.hands {
            let idle_time = Duration::from_secs(hand.source.idle_seconds.into()).min(at_most);
            if hand.jobs.is_empty()
                && now >= hand.since + idle_time
                && matches!(hand.phase, Phase::Working | Phase::Pending)
            {
                // Fixed workers stay while jobs wait: only with all of them present is it known that none suits.
                let is_fixed = matches!(hand.source.supply, Supply::Fixed(_));
                let is_needed = |(needs, _): &(Rc<Needs>, usize)| match hand.offer(now) {
                    Some(offer) => is_fixed || offer.suits(needs),
                    None => hand.promises(needs),
                };
                if !demand.get_or_insert_with(|| ledger.queue.demand()).iter().any(is_needed) {
                    hand.dismiss(Cause::Cancelled, "was released");
                }
            }
        }
        self.setbacks.0.retain(|_, setback| now < setback.retry_at + MAX_PAUSE);
    }
}
