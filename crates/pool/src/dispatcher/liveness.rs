//! Telling a worker that is slow, suspended or briefly cut off from one that is gone.
//!
//! Silence alone never ends a job. A silent pilot is given up only if the scheduler says that it should be running. Its
//! jobs then wait until they have certainly stopped: the worker says so, or its node does, or its lease has run out.

use std::io;
use std::time::{Duration, Instant};

use drmaa_core::job::Cause;
use drmaa_core::sys::supervise;

use super::releases::Releases;
use super::worker_handle::{WorkerHandle, WorkerPhase};
use crate::background::Background;
use crate::channel::ToWorker;
use crate::pool_dir::PoolDir;
use crate::provider::{Allocation, AllocationState};
use crate::work::Remote;
use crate::worker::GRACE;
use crate::worker::tree::ProcessTree;

/// For a launcher to start a process on a node that is ready. It doubles after a failure, up to four times this.
const LAUNCH: Duration = Duration::from_secs(30);
/// For an allocated node to power up and start the worker.
const MAX_START: Duration = Duration::from_secs(1800);
/// For a worker to end its jobs, and Slurm to clear up after it.
const MAX_SHUTDOWN: Duration = Duration::from_secs(15);
/// From the end of a lease until the worker has killed its jobs.
const TO_KILL: Duration = GRACE.saturating_add(Duration::from_secs(3));
/// The scheduler is asked about a worker less and less often, and in the end at this interval.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// An allocation that was submitted this long after a worker arrived only has the same number.
const CLOCK_SKEW_SECONDS: i64 = 300;

pub struct Liveness {
    pub heard: Instant,
    pub pinged: Option<Instant>,
    has_spoken: bool,
    /// Until then, its silence had an explanation.
    pub excused: Instant,
    /// The scheduler's last word.
    pub allocation: Option<Allocation>,
    question: Background<Answer>,
    /// When the scheduler was last asked.
    asked: Option<Instant>,
    /// From when nothing can have renewed its lease.
    lease_from: Option<Instant>,
    /// How many launches like it have failed in a row.
    pub earlier_failures: u32,
}

struct Answer {
    asked: Instant,
    allocation: io::Result<Option<Allocation>>,
}

impl Liveness {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            heard: now,
            pinged: None,
            has_spoken: false,
            excused: now,
            allocation: None,
            question: Background::default(),
            asked: None,
            lease_from: None,
            earlier_failures: 0,
        }
    }

    pub fn on_message(&mut self) {
        (self.heard, self.pinged, self.has_spoken, self.allocation) = (Instant::now(), None, true, None);
    }

    pub fn state(&self) -> Option<AllocationState> {
        self.allocation.as_ref().map(|allocation| allocation.state)
    }

    /// The scheduler's reason for making it wait, in brackets, or nothing.
    pub fn reason(&self) -> String {
        self.allocation.as_ref().map(Allocation::reason_in_brackets).unwrap_or_default()
    }

    pub fn is_asking(&self) -> bool {
        self.question.is_busy()
    }

    fn silent_since(&self) -> Instant {
        self.heard.max(self.excused)
    }
}

impl WorkerHandle {
    /// Applies the worker's time limits. `is_wanted` says that jobs are waiting. Tells whether the worker is over.
    pub fn check(&mut self, now: Instant, is_wanted: bool, dir: &PoolDir, releases: &mut Releases) -> bool {
        if self.link.as_ref().is_some_and(|link| link.is_closed()) {
            let may_be_at_work = self.phase != WorkerPhase::Leaving && self.source.remote.is_some();
            self.drop_link(self.phase != WorkerPhase::Leaving);
            if may_be_at_work && !self.jobs.is_empty() && !self.has_stopped {
                self.enter(WorkerPhase::Disconnected);
            } else {
                self.give_up(releases, now);
            }
        }
        let source = self.source.clone();
        let answer = self.take_answer(now);
        let waited = now.saturating_duration_since(self.since.max(self.liveness.excused));
        match (self.phase, &source.remote) {
            (WorkerPhase::Pending, Some(remote)) => self.check_pending(remote, now),
            (WorkerPhase::Starting, _) if now > self.since + MAX_START => self.give_up(releases, now),
            (WorkerPhase::Starting, Some(remote)) if !self.liveness.has_spoken => {
                self.check_launch(remote, waited, releases, now)
            }
            (WorkerPhase::Draining, _) if self.jobs.is_empty() => {
                self.dismiss(Cause::Cancelled, "was released")
            }
            (WorkerPhase::Working | WorkerPhase::Draining, Some(remote)) => {
                self.check_working(remote, now, is_wanted);
                self.act_on(answer, remote, releases, now);
            }
            (WorkerPhase::Leaving, _) if waited > MAX_SHUTDOWN => self.give_up(releases, now),
            (WorkerPhase::Connecting, Some(remote)) if waited > LAUNCH.min(remote.lost_after()) => {
                self.drop_link(true);
                self.enter(WorkerPhase::Disconnected);
            }
            (WorkerPhase::Disconnected, _) if self.has_stopped => self.enter(WorkerPhase::Lost),
            (WorkerPhase::Disconnected, Some(remote)) => {
                self.act_on(answer, remote, releases, now);
                if self.phase == WorkerPhase::Disconnected {
                    self.ask(remote, now, self.liveness.heard, remote.lost_after() / 8);
                }
            }
            _ => {}
        }
        self.phase == WorkerPhase::Lost
            && (self.jobs.is_empty() || self.has_stopped || self.has_lapsed(dir, now))
    }

    fn drop_link(&mut self, kills_launcher: bool) {
        if let Some(link) = self.link.take() {
            self.last_words = link.summary();
            if kills_launcher {
                link.signal(libc::SIGKILL);
            }
        }
        self.liveness.pinged = None;
    }

    fn give_up(&mut self, releases: &mut Releases, now: Instant) {
        self.drop_link(true);
        // An old allocation's number may be another's by now.
        if self.liveness.state().map_or(!self.is_inherited, |state| state != AllocationState::Gone) {
            releases.add(self, now);
        }
        self.liveness.asked = None;
        self.enter(WorkerPhase::Lost);
    }

    /// Asks the scheduler about it, at intervals that grow with the time `since` the doubt began.
    fn ask(&mut self, remote: &Remote, now: Instant, since: Instant, longest_pause: Duration) {
        let pause = (now.saturating_duration_since(since) / 2)
            .min(longest_pause)
            .clamp(Duration::from_millis(500), LONGEST_PAUSE);
        if self.liveness.is_asking() || self.liveness.asked.is_some_and(|asked| now < asked + pause) {
            return;
        }
        let (provider, remote, id) = (self.provider, remote.clone(), self.allocation.clone());
        let node = self.record.as_ref().map(|record| record.host.clone());
        let launcher = self.link.as_ref().and_then(|link| link.pid);
        self.liveness.asked = Some(now);
        self.liveness.question.start(move || {
            let allocation = match (id, launcher) {
                (Some(id), _) => provider.allocation(&remote, &id, node.as_deref()).map(Some),
                (None, Some(pid)) => provider.allocation_of_launcher(&remote, pid),
                (None, None) => Ok(None),
            };
            Answer { asked: now, allocation }
        });
    }

    /// The state that has just been learnt, and when it was asked for.
    fn take_answer(&mut self, now: Instant) -> Option<(AllocationState, Instant)> {
        let Answer { asked, allocation } = self.liveness.question.take()?;
        let Ok(Some(mut allocation)) = allocation else {
            // The trouble may be at this end.
            self.liveness.excused = now;
            return None;
        };
        let arrived = self.record.as_ref().map(|record| record.arrived);
        if allocation
            .submitted
            .zip(arrived)
            .is_some_and(|(submitted, arrived)| submitted > arrived + CLOCK_SKEW_SECONDS)
        {
            (allocation.state, allocation.end_cause) = (AllocationState::Gone, None);
        }
        let state = allocation.state;
        if state.is_waiting() || matches!(state, AllocationState::Preparing | AllocationState::Suspended) {
            self.liveness.excused = now;
        }
        self.allocation = Some(allocation.id.clone());
        self.liveness.allocation = Some(allocation);
        Some((state, asked))
    }

    fn check_pending(&mut self, remote: &Remote, now: Instant) {
        let impossible =
            self.liveness.allocation.as_ref().filter(|it| it.state == AllocationState::Impossible);
        if let Some((allocation, link)) = impossible.zip(self.link.as_mut()) {
            link.keep_line(&format!(
                "Slurm can never start it ({})",
                allocation.reason.as_deref().unwrap_or_default()
            ));
            link.signal(libc::SIGTERM);
            self.enter(WorkerPhase::Leaving);
        } else if now > self.liveness.heard + Duration::from_secs(1) {
            self.ask(remote, now, self.liveness.heard, LONGEST_PAUSE);
        }
    }

    /// A launcher waits for many minutes if the node can't connect back to it.
    fn check_launch(&mut self, remote: &Remote, waited: Duration, releases: &mut Releases, now: Instant) {
        let limit = LAUNCH * 2u32.pow(self.liveness.earlier_failures.min(2));
        if waited > limit && !self.liveness.is_asking() {
            let why =
                format!("it did not start in {} s; can the nodes connect to this machine?", limit.as_secs());
            self.link.iter_mut().for_each(|link| link.keep_line(&why));
            self.give_up(releases, now);
        } else if remote.owns_allocation() && waited <= limit && now > self.since + LAUNCH / 6 {
            self.ask(remote, now, self.since, LAUNCH / 2);
        }
    }

    fn check_working(&mut self, remote: &Remote, now: Instant, is_wanted: bool) {
        let (heard, lost_after) = (self.liveness.heard, remote.lost_after());
        // Only the worker knows how long it has been suspended.
        if self.ends().is_some_and(|ends| ends <= heard) {
            return self.dismiss(Cause::TimedOut, "reached its time limit");
        }
        let is_due = now > heard + lost_after / 4
            || self.ends().is_some_and(|ends| ends <= now)
            || is_wanted && self.free.cpus > 0 && !self.is_fresh(now);
        if is_due && self.liveness.pinged.is_none() {
            self.liveness.pinged = Some(now);
            self.send(&ToWorker::Ping);
        }
        if let Some(pinged) =
            self.liveness.pinged.filter(|pinged| now > *pinged + (lost_after / 4).min(LAUNCH / 6))
        {
            self.ask(remote, now, pinged, lost_after / 8);
        }
    }

    /// Decides about a silent worker, by what the scheduler has just said.
    fn act_on(
        &mut self,
        answer: Option<(AllocationState, Instant)>,
        remote: &Remote,
        releases: &mut Releases,
        now: Instant,
    ) {
        let Some((state, asked)) = answer.filter(|(_, asked)| *asked > self.liveness.heard) else { return };
        match state {
            AllocationState::Ending | AllocationState::Gone => self.give_up(releases, now),
            AllocationState::Running if asked > self.liveness.silent_since() + remote.lost_after() => {
                self.dismissal = Some((Cause::NodeFailure, "went silent"));
                self.give_up(releases, now);
            }
            AllocationState::Running if self.phase == WorkerPhase::Disconnected => {
                if let Err(error) = self.connect() {
                    self.last_words = error.to_string();
                }
            }
            _ => {}
        }
    }

    /// Whether the jobs of a lost worker have certainly stopped, though it has not said so.
    fn has_lapsed(&mut self, dir: &PoolDir, now: Instant) -> bool {
        let source = self.source.clone();
        let Some(remote) = &source.remote else {
            let left = ProcessTree::read().left_by(dir.folder(), &Vec::from_iter(self.jobs.keys().copied()));
            left.iter().for_each(|&pid| supervise::kill(pid, libc::SIGKILL));
            return left.is_empty() || now > self.since + MAX_SHUTDOWN;
        };
        let may_renew = match self.liveness.state() {
            Some(AllocationState::Gone) => return true,
            Some(AllocationState::Ending) => false,
            Some(AllocationState::Running) => remote.owns_allocation(),
            _ => true,
        };
        self.liveness.lease_from = self.liveness.lease_from.or(Some(now)).filter(|_| !may_renew);
        self.ask(remote, now, self.since, remote.lost_after() / 8);
        self.liveness.lease_from.is_some_and(|from| now > from + remote.lost_after() + TO_KILL)
    }
}
