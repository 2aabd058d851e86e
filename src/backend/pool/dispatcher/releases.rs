//! Making sure that a pilot's allocation ends: `srun` doesn't tell if it failed to, as it does in an outage.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::hand::{self, Hand};
use crate::backend::pool::work::Lifetime;
use crate::sys::supervise::{self, Reaped};

const PAUSE: Duration = Duration::from_secs(5);

struct Release {
    scancel: PathBuf,
    allocation: String,
    /// The `scancel` that is running.
    pid: Option<u32>,
    next_try: Instant,
    /// By then the allocation has reached its time limit.
    until: Instant,
}

#[derive(Default)]
pub struct Releases(Vec<Release>);

impl Releases {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For a worker that has gone.
    pub fn add(&mut self, hand: &Hand, now: Instant) {
        let scancel = hand.source.remote.as_ref().and_then(|remote| remote.scancel.clone());
        if let (Some(scancel), Some(allocation), Lifetime::Seconds(seconds)) =
            (scancel, hand.allocation.clone(), hand.source.lifetime)
        {
            let until = now + Duration::from_secs(seconds);
            self.0.push(Release { scancel, allocation, pid: None, next_try: now, until });
        }
    }

    pub fn advance(&mut self, now: Instant) {
        self.0.retain(|release| now < release.until);
        for release in self.0.iter_mut().filter(|release| release.pid.is_none() && release.next_try <= now) {
            let mut command = hand::command(&release.scancel);
            release.pid =
                supervise::spawn_helper(command.arg(&release.allocation).stdin(Stdio::null()), false).ok();
            release.next_try = now + PAUSE;
        }
    }

    pub fn reaped(&mut self, child: &Reaped) {
        self.0.retain_mut(|release| {
            release.pid.take_if(|pid| *pid == child.pid).is_none() || child.status != 0
        });
    }
}
