//! How long ago a date was, even if the machine's clock has been set since.
//!
//! The journal holds dates. So a pool also keeps, in its file `clock`, the difference between the date and the
//! machine's uptime, which setting the clock doesn't change. The file is good for one run of the machine, and
//! without it dates are trusted.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use drmaa_core::sys::host;
use serde::{Deserialize, Serialize};

/// A difference of no more seconds than this comes from rounding.
const TOLERANCE: i64 = 2;
const MAX_PERIODS: usize = 1000;

/// A time without a step. It lasts until the next one begins.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Period {
    /// The uptime at which it was noticed.
    from: i64,
    /// The date less the uptime.
    offset: i64,
}

pub struct Clock {
    path: PathBuf,
    /// Oldest first, and never empty.
    periods: Vec<Period>,
    /// The uptime at an instant, which saves reading it each time.
    uptime: (i64, Instant),
    /// The offset when it was opened.
    first_offset: i64,
    /// Whether there has been a step since this was last cleared.
    pub has_stepped: bool,
}

pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// In seconds, with the time for which the machine was suspended.
fn read_uptime() -> (i64, Instant) {
    let text = fs::read_to_string("/proc/uptime").unwrap_or_default();
    (text.split('.').next().and_then(|seconds| seconds.parse().ok()).unwrap_or(0), Instant::now())
}

impl Clock {
    /// It writes nothing.
    pub fn open(path: PathBuf) -> Self {
        let uptime = read_uptime();
        let current = Period { from: uptime.0, offset: host::now() - uptime.0 };
        let stored = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let is_of_this_run = |(boot, periods): &(String, Vec<Period>)| {
            *boot == boot_id() && periods.last().is_some_and(|last| last.from <= current.from + TOLERANCE)
        };
        let periods = stored.filter(is_of_this_run).map_or_else(|| vec![current], |(_, periods)| periods);
        let mut clock = Self { path, periods, uptime, first_offset: current.offset, has_stepped: false };
        clock.note(current.offset);
        clock
    }

    /// A failure is no worse than a restart of the machine.
    pub fn save(&self) {
        let (draft, text) = (self.path.with_extension("new"), serde_json::json!([boot_id(), self.periods]));
        let _ = fs::write(&draft, text.to_string()).and_then(|()| fs::rename(&draft, &self.path));
    }

    /// The date, in seconds since the epoch. Only a date from here has an [`Self::age`] that is sure.
    pub fn now(&mut self) -> i64 {
        let date = host::now();
        if self.is_a_step(date - self.uptime()) {
            // An `Instant` stands still while the machine is suspended.
            self.uptime = read_uptime();
            if self.note(date - self.uptime()) {
                self.save();
            }
        }
        date
    }

    /// What the date would be if there had been no step since the clock was opened.
    pub fn steady_now(&self) -> i64 {
        self.uptime() + self.first_offset
    }

    /// The seconds from `date` to [`Self::now`]. A date that the clock has shown twice counts as the later one.
    pub fn age(&self, date: i64, now: i64) -> i64 {
        let uptime = now - self.periods[self.periods.len() - 1].offset;
        let mut until = uptime;
        let period = self.periods.iter().rfind(|period| {
            let end = std::mem::replace(&mut until, period.from);
            (period.from - TOLERANCE..=end + TOLERANCE).contains(&date.saturating_sub(period.offset))
        });
        (uptime + period.unwrap_or(&self.periods[0]).offset).saturating_sub(date).max(0)
    }

    fn uptime(&self) -> i64 {
        self.uptime.0 + self.uptime.1.elapsed().as_secs() as i64
    }

    fn is_a_step(&self, offset: i64) -> bool {
        self.periods.last().is_none_or(|last| last.offset.abs_diff(offset) > TOLERANCE as u64)
    }

    /// Tells whether the offset begins a new period.
    fn note(&mut self, offset: i64) -> bool {
        let is_a_step = self.is_a_step(offset);
        if is_a_step {
            self.periods.push(Period { from: self.uptime(), offset });
            self.periods.drain(..self.periods.len().saturating_sub(MAX_PERIODS));
            self.has_stepped = true;
        }
        is_a_step
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const YEAR: i64 = 365 * 86_400;

    /// Each period is an uptime and an offset.
    fn clock(periods: &[(i64, i64)]) -> Clock {
        let periods = periods.iter().map(|&(from, offset)| Period { from, offset }).collect();
        Clock { periods, ..Clock::open(PathBuf::new()) }
    }

    #[test]
    fn ages_leave_out_steps() {
        let clock = clock(&[(100, 5 * YEAR), (200, 0), (300, 6 * YEAR)]);
        let dates = [4 * YEAR, 5 * YEAR + 150, 250, 6 * YEAR + 350, 7 * YEAR];
        assert_eq!(dates.map(|date| clock.age(date, 6 * YEAR + 400)), [YEAR + 400, 250, 150, 50, 0]);
    }

    #[test]
    fn a_date_that_came_twice_is_never_taken_for_too_old() {
        let clock = clock(&[(0, 1000), (200, 900)]);
        assert_eq!([1110, 1190].map(|now| clock.age(1150, now)), [60, 40]);
    }

    #[test]
    fn steps_are_remembered_until_the_machine_restarts() {
        let folder = tempfile::tempdir().unwrap();
        let (path, now) = (folder.path().join("clock"), host::now());
        let earlier = Clock { path: path.clone(), ..clock(&[(0, now - read_uptime().0 - YEAR)]) };
        earlier.save();
        assert!(Clock::open(path.clone()).age(now - YEAR, now) <= 2 * TOLERANCE);
        fs::write(&path, fs::read_to_string(&path).unwrap().replace(boot_id().trim(), "another")).unwrap();
        assert_eq!(Clock::open(path).age(now - YEAR, now), YEAR);
    }
}
