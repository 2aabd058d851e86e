//! When to poll: soon after anything happens, less and less often while nothing does, and always within the rate
//! limit.

use std::time::{Duration, Instant};

use crate::backend::Pace;
use crate::job::State;

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// How near a job is to its end. Polls go by the job that is nearest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// It is held, suspended or over, so nothing happens by itself.
    #[default]
    Idle,
    Queued,
    Running,
    Completing,
}

impl Urgency {
    pub fn of(state: State) -> Self {
        match state {
            State::Held(_) | State::Suspended(_) | State::Ended(_) => Self::Idle,
            State::Queued => Self::Queued,
            State::Running => Self::Running,
            State::Completing => Self::Completing,
        }
    }
}

#[derive(Debug)]
pub struct Schedule {
    pub pool_delay: Duration,
    pace: Pace,
    /// `None` while there is nothing to poll for.
    next: Option<Instant>,
    /// The earliest that the budget allows.
    affordable: Instant,
    /// The earliest that the budget and the last poll's duration allow.
    not_before: Instant,
    /// How much of the rate limit's burst is used up.
    spent: f64,
    last_end: Instant,
    quiet_since: Instant,
    urgency: Urgency,
    waiters: usize,
    /// When the last waiter left, unless something has been submitted or controlled since.
    waiter_left: Option<Instant>,
}

impl Schedule {
    pub fn new(pool_delay: Duration, now: Instant) -> Self {
        Self {
            pool_delay,
            pace: Pace::default(),
            next: None,
            affordable: now,
            not_before: now,
            spent: 0.0,
            last_end: now,
            quiet_since: now,
            urgency: Urgency::Idle,
            waiters: 0,
            waiter_left: None,
        }
    }

    pub fn set_pace(&mut self, pace: Pace) {
        self.pace = pace;
    }

    pub fn due(&self) -> Option<Instant> {
        self.next.map(|next| next.max(self.not_before))
    }

    pub fn can_afford_poll(&self, now: Instant) -> bool {
        now >= self.affordable
    }

    fn no_later_than(&mut self, moment: Instant) {
        self.next = Some(self.next.map_or(moment, |next| next.min(moment)));
    }

    /// A caller that waits in slices, to stay interruptible, counts as one long wait.
    fn is_watched(&self, now: Instant) -> bool {
        self.waiters > 0 || self.waiter_left.is_some_and(|left| now < left + millis(250))
    }

    /// The time until the next poll. It is a share of the time since the last change, so that the delay in
    /// noticing an end stays small compared with the job's length.
    fn gap(&self, now: Instant) -> Duration {
        let quiet = now.saturating_duration_since(self.quiet_since);
        let gap = match (self.is_watched(now), self.urgency) {
            (false, _) => quiet.max(millis(1000)),
            (true, Urgency::Idle) => quiet.max(millis(500)),
            (true, Urgency::Queued) => (quiet / 3).max(millis(400)),
            (true, Urgency::Running) => (quiet / 8).max(millis(400)),
            (true, Urgency::Completing) => quiet.clamp(millis(20), (quiet / 8).max(millis(400))),
        };
        gap.min(self.pool_delay).min(self.pace.longest_gap.unwrap_or(Duration::MAX))
    }

    /// A job was submitted, adopted or controlled.
    pub fn on_activity(&mut self, urgency: Urgency, now: Instant) {
        (self.quiet_since, self.waiter_left) = (now, None);
        self.urgency = self.urgency.max(urgency);
        self.no_later_than(now + if self.pace.requests == 0 { millis(5) } else { self.gap(now) });
    }

    pub fn on_notified(&mut self, now: Instant) {
        self.quiet_since = now;
        // A shared controller may call back a moment before it shows the end.
        self.no_later_than(if self.pace.requests == 0 { now } else { now + millis(10) });
    }

    pub fn wait_begins(&mut self, now: Instant) {
        if !self.is_watched(now) {
            self.quiet_since = now;
            self.no_later_than(now.max(self.last_end + millis(100)));
        }
        self.waiters += 1;
    }

    pub fn wait_ends(&mut self, now: Instant) {
        self.waiters = self.waiters.saturating_sub(1);
        self.waiter_left = Some(now);
    }

    /// The waiters were threads of the process that this one was forked from.
    pub fn forked(&mut self, now: Instant) {
        self.waiters = 0;
        self.no_later_than(now + self.gap(now));
    }

    /// A poll begins, or there is nothing to poll for.
    pub fn clear(&mut self) {
        (self.next, self.urgency) = (None, Urgency::Idle);
    }

    /// `activity` is `None` when no unfinished job is left.
    pub fn poll_ended(&mut self, began: Instant, now: Instant, changed: bool, urgency: Option<Urgency>) {
        let for_requests = self.pace.rate_limit.map_or(Duration::ZERO, |limit| {
            let (cost, burst) = (f64::from(self.pace.requests), f64::from(limit.burst));
            let earned =
                now.saturating_duration_since(self.last_end).as_secs_f64() * f64::from(limit.per_second);
            self.spent = ((self.spent - earned).max(0.0) + cost).min(burst);
            limit.time_for(cost.min(burst) - (burst - self.spent))
        });
        let for_budget = for_requests.max(self.pace.shortest_gap);
        self.affordable = now + for_budget;
        // A slow answer means a large table or a busy controller: never keep it occupied.
        let for_rest = (now - began).min(self.pool_delay).min(self.pace.longest_gap.unwrap_or(Duration::MAX));
        (self.last_end, self.not_before) = (now, now + for_budget.max(for_rest));
        if changed {
            self.quiet_since = now;
        }
        if let Some(urgency) = urgency {
            self.urgency = self.urgency.max(urgency);
            self.no_later_than(now + self.gap(now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::RateLimit;

    /// The seconds at which a waiter's polls fall, if each finds no change. `each` runs after every poll.
    fn polls(pace: Pace, urgency: Urgency, seconds: u64, each: fn(&mut Schedule, Instant)) -> Vec<f64> {
        let start = Instant::now();
        let mut schedule = Schedule::new(Duration::from_secs(10), start);
        schedule.set_pace(pace);
        schedule.on_activity(urgency, start);
        schedule.wait_begins(start);
        let mut times = Vec::new();
        while let Some(now) = schedule.due().filter(|due| *due - start < Duration::from_secs(seconds)) {
            times.push((now - start).as_secs_f64());
            schedule.clear();
            schedule.poll_ended(now, now, false, Some(urgency));
            each(&mut schedule, now);
        }
        times
    }

    fn longest_gap(times: &[f64]) -> f64 {
        (times.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max) * 1000.0).round() / 1000.0
    }

    const NATIVE: Pace = Pace {
        requests: 1,
        longest_gap: None,
        shortest_gap: Duration::ZERO,
        rate_limit: Some(RateLimit::new(20, 2)),
    };

    #[test]
    fn quiet_jobs_back_off_to_the_pool_delay() {
        assert!(polls(NATIVE, Urgency::Idle, 20, |_, _| {}).len() <= 8);
        assert!(polls(NATIVE, Urgency::Queued, 20, |_, _| {}).len() <= 16);
        for urgency in [Urgency::Idle, Urgency::Running, Urgency::Completing] {
            assert_eq!(longest_gap(&polls(NATIVE, urgency, 600, |_, _| {})), 10.0);
        }
    }

    #[test]
    fn the_scheduler_can_demand_shorter_gaps() {
        let pace = Pace { longest_gap: Some(millis(700)), ..NATIVE };
        assert_eq!(longest_gap(&polls(pace, Urgency::Idle, 60, |_, _| {})), 0.7);
    }

    #[test]
    fn costly_polls_are_rarer() {
        let pace = Pace { shortest_gap: millis(4000), ..NATIVE };
        assert!(polls(pace, Urgency::Running, 100, Schedule::on_notified).len() <= 26);
    }

    #[test]
    fn cues_cannot_exceed_the_budget() {
        for requests in [1, 2] {
            let count =
                polls(Pace { requests, ..NATIVE }, Urgency::Running, 100, Schedule::on_notified).len();
            assert!((200..=221).contains(&(count * requests as usize)), "{count}");
        }
    }

    #[test]
    fn waiting_in_slices_backs_off_too() {
        let sliced = polls(NATIVE, Urgency::Idle, 60, |schedule, now| {
            schedule.wait_ends(now);
            schedule.wait_begins(now);
        });
        assert_eq!(sliced, polls(NATIVE, Urgency::Idle, 60, |_, _| {}));
    }
}
