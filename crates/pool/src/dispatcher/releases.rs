//! Making sure that a pilot's allocation ends: `srun` doesn't tell if it failed to, as it does in an outage.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use drmaa_core::sys::supervise::{self, Reaped};

use super::worker_handle::WorkerHandle;
use crate::work::Lifetime;

const PAUSE: Duration = Duration::from_secs(5);

struct Release {
    command: Command,
    /// The run of the command that is under way.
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
    pub fn add(&mut self, worker: &WorkerHandle, now: Instant) {
        if let (Some(remote), Some(allocation), Lifetime::Seconds(seconds)) =
            (&worker.source.remote, &worker.allocation, worker.source.lifetime)
            && let Some(command) = worker.provider.release_command(remote, allocation)
        {
            self.0.push(Release {
                command,
                pid: None,
                next_try: now,
                until: now + Duration::from_secs(seconds),
            });
        }
    }

    pub fn advance(&mut self, now: Instant) {
        self.0.retain(|release| now < release.until);
        for release in self.0.iter_mut().filter(|release| release.pid.is_none() && release.next_try <= now) {
            release.pid = supervise::spawn_helper(release.command.stdin(Stdio::null()), false).ok();
            release.next_try = now + PAUSE;
        }
    }

    pub fn reaped(&mut self, child: &Reaped) {
        self.0.retain_mut(|release| {
            release.pid.take_if(|pid| *pid == child.pid).is_none() || child.status != 0
        });
    }
}
