//! The jobs that a worker is running, from their start until their last process is gone.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use drmaa_core::job::script::LAUNCH_FAILURE_SIGNAL;
use drmaa_core::job::{Cause, JobKey, Outcome, Usage};
use drmaa_core::sys::supervise::{self, kill};

use super::environment::Inherited;
use super::start::start;
use super::tree::{self, ProcessTree};
use crate::channel::{FromWorker, Node, Run};

/// From SIGTERM to SIGKILL.
pub const GRACE: Duration = Duration::from_secs(5);
/// How often the processes that outlive a job's first one are looked for.
const RECHECK: Duration = Duration::from_millis(50);

struct RunningJob {
    leader: u32,
    /// The leader's, once it has ended.
    status: Option<i32>,
    /// Its processes at the last look.
    seen: Vec<u32>,
    gpus: Vec<usize>,
    started: Instant,
    time_limit: Option<Instant>,
    /// Why it is being ended, and when SIGKILL is due.
    stopping: Option<(Cause, Instant)>,
    cpu_seconds: f64,
    peak_bytes: u64,
}

impl RunningJob {
    fn signal(&mut self, key: JobKey, processes: &ProcessTree, signals: &[i32]) {
        self.seen = processes.of_job(key, self.leader, &self.seen);
        for &signal in signals {
            self.seen.iter().for_each(|&pid| kill(pid, signal));
        }
    }

    fn report(&self, job: JobKey, status: i32) -> FromWorker {
        let cause = self.stopping.map_or(Cause::Finished, |(cause, _)| cause);
        let usage = Usage {
            cpu_seconds: Some(self.cpu_seconds),
            memory: Some(self.peak_bytes),
            virtual_memory: None,
        };
        if cause == Cause::Finished && status == LAUNCH_FAILURE_SIGNAL {
            return failed_to_start(job, "a stream, a limit or a file to stage in was unusable".into());
        }
        FromWorker::Ended { job, outcome: Outcome::from_wait_status(status, cause), usage, reason: None }
    }
}

fn failed_to_start(job: JobKey, reason: String) -> FromWorker {
    let outcome = Outcome::aborted(Cause::LaunchFailure);
    FromWorker::Ended { job, outcome, usage: Usage::default(), reason: Some(reason) }
}

#[derive(Default)]
pub struct RunningJobs {
    running: BTreeMap<JobKey, RunningJob>,
    /// Signals to send at the next [`Self::advance`], which looks at the processes once for all of them.
    pending_signals: Vec<(JobKey, &'static [i32])>,
}

impl RunningJobs {
    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = JobKey> {
        self.running.keys().copied()
    }

    pub fn extend_time_limits(&mut self, by: Duration) {
        self.running.values_mut().for_each(|job| job.time_limit = job.time_limit.map(|limit| limit + by));
    }

    /// Gives the report if the job is over already.
    pub fn start(&mut self, run: &Run, base: &Inherited, node: &Node) -> Option<FromWorker> {
        let devices = node.room.map_or(0, |room| room.gpus as usize);
        let is_free = |position: &usize| self.running.values().all(|job| !job.gpus.contains(position));
        let gpus: Vec<_> = (0..devices).filter(is_free).take(run.resources.gpus as usize).collect();
        let leader = match start(run, base, (devices > 0).then_some(&gpus), node) {
            Ok(leader) => leader,
            Err(reason) => return Some(failed_to_start(run.job, reason)),
        };
        let time_limit =
            run.seconds.and_then(|seconds| Instant::now().checked_add(Duration::from_secs(seconds)));
        let job = RunningJob {
            leader,
            status: None,
            seen: Vec::new(),
            gpus,
            started: Instant::now(),
            time_limit,
            stopping: None,
            cpu_seconds: 0.0,
            peak_bytes: 0,
        };
        self.running.insert(run.job, job);
        None
    }

    pub fn stop(&mut self, key: JobKey, cause: Cause) {
        if let Some(job) =
            self.running.get_mut(&key).filter(|job| job.stopping.is_none() && job.status.is_none())
        {
            job.stopping = Some((cause, Instant::now() + GRACE));
            self.pending_signals.push((key, &[libc::SIGTERM, libc::SIGCONT]));
        }
    }

    pub fn stop_all(&mut self) {
        for key in self.keys().collect::<Vec<_>>() {
            self.stop(key, Cause::Cancelled);
        }
    }

    pub fn suspend(&mut self, key: JobKey) {
        if let Some(job) = self.running.get(&key).filter(|job| job.stopping.is_none() && job.status.is_none())
        {
            // The group stops at once, so that it can't start a process between the look and the signals.
            supervise::kill_group(job.leader, libc::SIGSTOP);
            self.pending_signals.push((key, &[libc::SIGSTOP]));
        }
    }

    pub fn resume(&mut self, key: JobKey) {
        self.pending_signals.push((key, &[libc::SIGCONT]));
    }

    /// Collects the children that have ended.
    pub fn reap(&mut self) {
        while let Some(child) = supervise::reap() {
            let is_owner = |job: &&mut RunningJob| {
                job.status.is_none() && job.leader == child.pid || job.seen.contains(&child.pid)
            };
            if let Some(job) = self.running.values_mut().find(is_owner) {
                job.status = job.status.or((job.leader == child.pid).then_some(child.status));
                job.cpu_seconds += child.cpu_seconds;
                job.peak_bytes = job.peak_bytes.max(child.peak_bytes);
            }
        }
    }

    /// Sends the signals that are due, and reports the jobs that are over, each with how long it ran.
    pub fn advance(&mut self, now: Instant) -> Vec<(FromWorker, Duration)> {
        let overdue = self.running.iter().filter(|(_, job)| job.time_limit.is_some_and(|limit| limit <= now));
        for key in overdue.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.stop(key, Cause::TimedOut);
        }
        let processes = std::cell::LazyCell::new(ProcessTree::read);
        for (key, signals) in self.pending_signals.drain(..) {
            if let Some(job) = self.running.get_mut(&key) {
                job.signal(key, &processes, signals);
            }
        }
        // Nearly always the worker has no children but running leaders, and need not look at every process.
        let leaders: Vec<_> =
            self.running.values().filter(|job| job.status.is_none()).map(|job| job.leader).collect();
        let has_orphans = leaders.len() < self.running.len()
            && tree::children().is_none_or(|children| {
                children.iter().any(|child| !leaders.contains(child) && !tree::is_dispatcher(*child))
            });
        let mut reports = Vec::new();
        self.running.retain(|&key, job| {
            let kill_at = job.stopping.map(|(_, kill_at)| kill_at);
            let is_due = kill_at.map_or(job.status.is_some(), |kill_at| kill_at <= now);
            if job.status.is_some() && !has_orphans {
                job.seen.clear();
            } else if job.status.is_some() || is_due {
                job.signal(key, &processes, if is_due { &[libc::SIGKILL] } else { &[] });
            }
            let Some(status) = job.status else { return true };
            // A process that SIGKILL can't end must not keep the job for ever.
            let (_, kill_at) = *job.stopping.get_or_insert((Cause::Finished, now));
            let is_over = job.seen.is_empty() || now > kill_at + GRACE;
            reports.extend(is_over.then(|| (job.report(key, status), now - job.started)));
            !is_over
        });
        if has_orphans && self.running.is_empty() {
            processes.all_but(&[]).into_iter().for_each(|pid| kill(pid, libc::SIGKILL));
        }
        reports
    }

    /// When [`Self::advance`] next has something to do.
    pub fn next_event(&self, now: Instant) -> Option<Instant> {
        let next = |job: &RunningJob| match job.stopping {
            Some((_, kill_at)) if job.status.is_none() && kill_at > now => Some(kill_at),
            Some(_) => Some(now + RECHECK),
            None => job.time_limit,
        };
        self.running.values().filter_map(next).min()
    }
}
