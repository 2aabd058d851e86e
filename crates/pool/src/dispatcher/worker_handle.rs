//! One worker, as the dispatcher sees it: its link, and the jobs that it was given.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use drmaa_core::job::{Cause, JobKey, Outcome, State};
use drmaa_core::sys::process::Environment;
use drmaa_core::sys::{executable, host};

use super::job::WorkerRecord;
use super::job_table::PoolJobTable;
use super::liveness::Liveness;
use super::queue::Offer;
use crate::channel::{self, FromWorker, Line, Node, Run, StopReason, ToWorker};
use crate::dispatcher_job::DispatcherJob;
use crate::link::Link;
use crate::pool_dir::PoolDir;
use crate::protocol::HELPER_ARGUMENT;
use crate::provider::{LauncherEvent, Provider};
use crate::relay;
use crate::request::is_among;
use crate::work::{AllocationRequest, Digest, Lifetime, Requirements, Resources, Scaling, WorkerSource};
use crate::worker::environment::SETTINGS;

/// A remote worker gets a job only if it has sent a message within this time, so that one that died silently gets
/// none.
const FRESH: Duration = Duration::from_millis(250);
/// A worker remembers this many inheritances.
const MAX_REMEMBERED: usize = 64;
/// A pilot is ended this long before Slurm would end it, so that its jobs are not taken to have ended by themselves.
pub const MARGIN_SECONDS: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerPhase {
    /// Slurm has queued the request.
    Pending,
    Starting,
    Working,
    /// It gets no more jobs, and is dismissed when it has none.
    Draining,
    /// It has been told to quit.
    Leaving,
    /// It has no link, and may still be at work.
    Disconnected,
    /// A relay to it is starting.
    Connecting,
    /// It has been given up, and its jobs wait until they have certainly stopped.
    Lost,
}

pub struct WorkerHandle {
    pub provider: &'static dyn Provider,
    /// Random. The journal and relays know it by this.
    pub id: u64,
    pub digest: Digest,
    pub source: Rc<WorkerSource>,
    pub order: AllocationRequest,
    /// The jobs that it was requested for.
    pub requested_for: Rc<Requirements>,
    pub phase: WorkerPhase,
    /// When it entered its phase, or last had a job.
    pub since: Instant,
    /// It is there once the worker has arrived.
    pub record: Option<WorkerRecord>,
    pub node: Option<Node>,
    pub allocation: Option<String>,
    pub total: Resources,
    pub free: Resources,
    pub jobs: BTreeMap<JobKey, Resources>,
    pub link: Option<Link>,
    pub liveness: Liveness,
    /// What its last launcher printed, or why that was given up.
    pub last_words: String,
    remembered: HashSet<Digest>,
    /// How many ends it has reported on this link, and how many of those it knows to be recorded.
    reported: u64,
    acknowledged: u64,
    /// When it has to be ended, if it is never suspended, and how long it has been.
    ends: Option<Instant>,
    suspended: Duration,
    /// The dispatcher chose to end it, for this reason.
    pub dismissal: Option<(Cause, &'static str)>,
    /// Its jobs got SIGTERM, from Slurm or from the worker.
    was_signalled: bool,
    /// Slurm has given notice that it is ending the allocation.
    is_being_ended: bool,
    /// It runs nothing any more.
    pub has_stopped: bool,
    stop_reason: Option<StopReason>,
    /// It is an earlier dispatcher's, and this one has not heard from it.
    pub is_inherited: bool,
}

/// What a pilot's launcher starts with. A dispatcher in a batch job takes its client's, since its own has been through the
/// site's prolog, and then the worker could not tell what that sets. It keeps what leads to the scheduler from here.
fn launch_environment(provider: &dyn Provider, dir: &PoolDir) -> Environment {
    let mut own: Environment = std::env::vars_os().filter(|(name, _)| !provider.withholds(name)).collect();
    if let Ok(job) = DispatcherJob::read(dir) {
        let is_of_this_node =
            |name: &OsStr| name.to_str().is_some_and(|name| is_among(name, SETTINGS) || name == "KRB5CCNAME");
        own.retain(|(name, _)| is_of_this_node(name));
        own.extend(job.environment.into_iter().filter(|(name, _)| !is_of_this_node(name)));
    }
    own
}

impl WorkerHandle {
    fn new(
        provider: &'static dyn Provider,
        digest: Digest,
        source: Rc<WorkerSource>,
        order: AllocationRequest,
    ) -> Self {
        Self {
            provider,
            id: host::random(),
            digest,
            source,
            order,
            requested_for: Rc::default(),
            phase: WorkerPhase::Starting,
            since: Instant::now(),
            record: None,
            node: None,
            allocation: None,
            total: Resources::default(),
            free: Resources::default(),
            jobs: BTreeMap::new(),
            link: None,
            liveness: Liveness::new(),
            last_words: String::new(),
            remembered: HashSet::new(),
            reported: 0,
            acknowledged: 0,
            ends: None,
            suspended: Duration::ZERO,
            dismissal: None,
            was_signalled: false,
            is_being_ended: false,
            has_stopped: false,
            stop_reason: None,
            is_inherited: false,
        }
    }

    pub fn launch(
        provider: &'static dyn Provider,
        digest: Digest,
        source: Rc<WorkerSource>,
        order: AllocationRequest,
        dir: &PoolDir,
    ) -> io::Result<Self> {
        let mut program = executable::drmaa().map_err(io::Error::other)?;
        if source.launcher.is_empty() && !executable::is_program(&program) {
            // The package has been removed, and the jobs that are queued here can still run.
            program = "/proc/self/exe".into();
        }
        let role = if source.remote.is_some() { "pilot" } else { "worker" };
        let command = [program.into(), HELPER_ARGUMENT.into(), role.into()];
        let argv: Vec<_> = source.launcher.iter().chain(&order.arguments).chain(&command).cloned().collect();
        let environment = source.remote.as_ref().map(|_| launch_environment(provider, dir));
        let link = Some(Link::start(provider, &argv, environment.as_ref())?);
        let worker = Self { link, ..Self::new(provider, digest, source, order) };
        worker.send(&ToWorker::Setup { version: channel::VERSION, remote: worker.source.remote.clone() });
        if let Some(environment) = environment {
            worker.send(&ToWorker::Configure { id: worker.id, inbox: dir.inbox(), environment });
        }
        Ok(worker)
    }

    /// A worker that an earlier dispatcher left, with the jobs that it was given.
    pub fn inherit(provider: &'static dyn Provider, record: &WorkerRecord, table: &PoolJobTable) -> Self {
        let own = table.assigned.iter().filter(|(_, worker)| **worker == record.id);
        let running = |(&job, _): (&JobKey, &u64)| {
            table
                .get(job)
                .filter(|(_, task)| !task.progress.is_waiting())
                .map(|(batch, _)| (job, batch.needs.resources))
        };
        Self {
            id: record.id,
            phase: if record.source.remote.is_some() { WorkerPhase::Disconnected } else { WorkerPhase::Lost },
            record: Some(record.clone()),
            allocation: record.allocation.clone(),
            jobs: own.filter_map(running).collect(),
            is_inherited: true,
            ..Self::new(provider, record.digest, Rc::new(record.source.clone()), record.order.clone())
        }
    }

    /// Starts a relay to it.
    pub fn connect(&mut self) -> io::Result<()> {
        let (Some(record), Some(allocation)) = (&self.record, &self.allocation) else { return Ok(()) };
        let launcher = self.source.launcher.iter().take(1).cloned();
        let arguments = self.provider.arguments_to_join(allocation, &record.host);
        let argv: Vec<_> = launcher.chain(arguments).chain(relay::command(self.id)?).collect();
        self.link = Some(Link::start(self.provider, &argv, None)?);
        (self.reported, self.acknowledged) = (0, 0);
        self.remembered.clear();
        self.enter(WorkerPhase::Connecting);
        Ok(())
    }

    pub fn send(&self, message: &ToWorker) {
        self.link.iter().for_each(|link| link.send(message));
    }

    pub fn enter(&mut self, phase: WorkerPhase) {
        (self.phase, self.since) = (phase, Instant::now());
    }

    pub fn is_coming(&self) -> bool {
        use WorkerPhase::*;
        matches!(self.phase, Pending | Starting | Disconnected | Connecting)
    }

    /// When it has to be ended.
    pub fn ends(&self) -> Option<Instant> {
        self.ends.map(|ends| ends + self.suspended)
    }

    /// What it can take, if it takes jobs.
    pub fn offer(&self, now: Instant) -> Option<Offer<'_>> {
        let node = self.node.as_ref().filter(|_| self.phase == WorkerPhase::Working)?;
        let seconds_left = self.ends().map_or(u64::MAX, |ends| ends.saturating_duration_since(now).as_secs());
        let whole = self.record.as_ref().and_then(|record| record.seconds);
        Some(Offer {
            source: self.digest,
            capabilities: &node.capabilities,
            total: self.total,
            free: if self.is_fresh(now) { self.free } else { Resources::default() },
            seconds_left,
            takes_unlimited: whole.is_none_or(|whole| seconds_left >= whole / 2),
        })
    }

    /// Whether this worker, which has not arrived yet, is expected to suit these jobs. One in Slurm's queue may
    /// be waiting for something that they don't need, so it counts only if they would request the same.
    pub fn is_expected_to_suit(&self, needs: &Requirements) -> bool {
        let Some(route) = needs.routes.iter().find(|route| route.source == self.digest) else { return false };
        let is_as_ordered = route.order.as_ref() == Some(&self.order);
        matches!(self.source.supply, Scaling::Fixed(_))
            || self.is_inherited && is_as_ordered
            || (needs.constraint.is_empty() || needs.constraint == self.requested_for.constraint)
                && needs.resources.fit_in(self.order.room)
                && (self.phase != WorkerPhase::Pending || is_as_ordered)
    }

    pub fn serves(&self, needs: &Requirements, now: Instant) -> bool {
        self.is_coming() && self.is_expected_to_suit(needs)
            || self.offer(now).is_some_and(|offer| offer.suits(needs))
    }

    pub fn is_fresh(&self, now: Instant) -> bool {
        self.source.remote.is_none() || now < self.liveness.heard + FRESH
    }

    /// Whether it has free CPUs and a ping is under way. Once it answers, it can take jobs again.
    pub fn awaits_pong(&self, now: Instant) -> bool {
        self.free.cpus > 0 && self.liveness.pinged.is_some_and(|pinged| now < pinged + 4 * FRESH)
    }

    /// Sends a job to the worker. The table must already have it as started.
    pub fn give(&mut self, job: JobKey, table: &PoolJobTable) {
        let Some((batch, task)) = table.get(job) else { return };
        if let Some(context) =
            table.contexts.get(&batch.context).filter(|_| !self.remembered.contains(&batch.context))
        {
            if self.remembered.len() == MAX_REMEMBERED {
                self.remembered.clear();
                self.send(&ToWorker::ForgetAll);
            }
            self.remembered.insert(batch.context);
            self.send(&ToWorker::Remember(batch.context, Rc::new(context.inheritance.clone())));
        }
        let to_deadline = batch.terms.deadline.map(|deadline| (deadline - host::now()).max(0) as u64);
        let resources = batch.needs.resources;
        self.send(&ToWorker::Run(Run {
            job,
            inheritance: batch.context,
            program: batch.program.clone(),
            resources,
            seconds: batch.needs.seconds.into_iter().chain(to_deadline).min(),
            restarts: task.progress.restarts,
        }));
        self.free = self.free.without(resources, 1);
        self.jobs.insert(job, resources);
    }

    fn release(&mut self, job: JobKey) -> bool {
        let Some(resources) = self.jobs.remove(&job) else { return false };
        self.free = self.free.with(resources);
        if matches!(self.phase, WorkerPhase::Working | WorkerPhase::Draining) {
            self.since = Instant::now();
        }
        true
    }

    /// Tells the worker that it can forget its reports. The journal must be on the disk.
    pub fn acknowledge(&mut self) {
        if self.acknowledged < self.reported && !self.is_being_ended {
            self.acknowledged = self.reported;
            self.send(&ToWorker::Acknowledge(self.reported));
        }
    }

    /// Acts on what the worker has sent. Tells whether it has just begun to take jobs.
    pub fn read_output(&mut self, readable: &[bool], table: &mut PoolJobTable) -> bool {
        let was_coming = self.is_coming();
        for line in self.link.as_mut().map(|link| link.read(readable)).unwrap_or_default() {
            match line {
                Line::Message(message) => {
                    self.liveness.on_message();
                    self.reported += u64::from(matches!(message, FromWorker::Ended { .. }));
                    self.on_message(message, table);
                }
                Line::Text(text) => self.on_stderr_line(&text),
            }
        }
        was_coming && self.phase == WorkerPhase::Working
    }

    /// It comes through the link or through the inbox.
    pub fn on_message(&mut self, message: FromWorker, table: &mut PoolJobTable) {
        match message {
            FromWorker::Ready(node) if self.is_coming() => self.on_ready(node, table),
            FromWorker::Holds(jobs) if self.phase == WorkerPhase::Connecting => {
                self.on_reconnected(&jobs, table)
            }
            // The job may have caught Slurm's signal and exited, before the worker got its own.
            FromWorker::Ended { .. } if self.is_being_ended => {}
            FromWorker::Ended { job, outcome, usage, reason } if self.release(job) => {
                table.end(job, outcome, usage, reason)
            }
            FromWorker::Returned(job) if self.release(job) => table.requeue_unstarted(job),
            FromWorker::Alive { suspended_seconds } => {
                self.suspended = Duration::from_secs(suspended_seconds)
            }
            FromWorker::Leaving => {
                self.was_signalled = true;
                self.shut_down();
            }
            FromWorker::Stopped { why, started } => {
                (self.has_stopped, self.was_signalled, self.stop_reason) = (true, true, Some(why));
                self.take_back_all_but(&started, table);
                self.shut_down();
            }
            _ => {}
        }
    }

    fn take_back_all_but(&mut self, kept: &[JobKey], table: &mut PoolJobTable) {
        let kept: HashSet<_> = kept.iter().collect();
        for job in self.jobs.keys().filter(|job| !kept.contains(job)).copied().collect::<Vec<_>>() {
            self.release(job);
            table.requeue_unstarted(job);
        }
    }

    fn on_stderr_line(&mut self, line: &str) {
        match self.provider.read_line(line) {
            LauncherEvent::Queued(id) if self.record.is_none() && self.is_coming() => {
                self.allocation = Some(id.into());
                return self.enter(WorkerPhase::Pending);
            }
            LauncherEvent::Allocated if self.phase == WorkerPhase::Pending => {
                return self.enter(WorkerPhase::Starting);
            }
            LauncherEvent::Ending => {
                (self.is_being_ended, self.was_signalled) = (true, true);
                self.shut_down();
            }
            _ => self.has_stopped |= self.phase == WorkerPhase::Connecting && line == relay::NOBODY_LISTENS,
        }
        self.link.iter_mut().for_each(|link| link.keep_line(line));
    }

    fn on_ready(&mut self, mut node: Node, table: &mut PoolJobTable) {
        node.capabilities.extend(self.source.tags.iter().cloned());
        let seconds_left = match self.source.lifetime {
            Lifetime::Endless => None,
            Lifetime::Seconds(seconds) => Some(node.seconds_left.unwrap_or(seconds)),
            Lifetime::Until(end) => Some((end - table.clock.steady_now()).max(0) as u64),
        };
        self.ends = seconds_left
            .map(|seconds| Instant::now() + Duration::from_secs(seconds.saturating_sub(MARGIN_SECONDS)));
        self.suspended = Duration::ZERO;
        self.total = match (node.room, &self.source.supply) {
            // The allocation's memory may be that of several nodes.
            (Some(room), Scaling::Fixed(_)) => Resources { megabytes: self.order.room.megabytes, ..room },
            (room, _) => room.unwrap_or(self.order.room),
        };
        self.free = self.jobs.values().fold(self.total, |free, taken| free.without(*taken, 1));
        self.allocation = node.allocation.clone();
        if let (Some(link), Some(remote)) = (&self.link, &self.source.remote) {
            link.start_heartbeats(remote.lost_after() / 8);
        }
        if self.record.is_none() {
            let record = WorkerRecord {
                id: self.id,
                digest: self.digest,
                source: WorkerSource::clone(&self.source),
                order: self.order.clone(),
                allocation: self.allocation.clone(),
                host: node.host.clone(),
                arrived: table.clock.now(),
                seconds: match self.source.lifetime {
                    // Slurm may have cut its time to suit such jobs, and others must not count on that.
                    Lifetime::Seconds(asked) if self.requested_for.seconds.is_some() => {
                        seconds_left.max(Some(asked))
                    }
                    Lifetime::Seconds(_) => seconds_left,
                    _ => None,
                },
            };
            table.add_worker(record.clone());
            self.record = Some(record);
            self.enter(WorkerPhase::Working);
        }
        self.node = Some(node);
    }

    /// Agrees with the worker on its jobs, and repeats the orders that it may have missed.
    fn on_reconnected(&mut self, held: &[JobKey], table: &mut PoolJobTable) {
        self.take_back_all_but(held, table);
        for &job in held {
            self.send(&match table
                .get(job)
                .filter(|_| self.jobs.contains_key(&job))
                .map(|(_, task)| task.progress.state)
            {
                Some(State::Running) => ToWorker::Resume(job),
                Some(State::Suspended(_)) => ToWorker::Suspend(job),
                _ => ToWorker::Stop(job, Cause::Cancelled),
            });
        }
        self.is_inherited = false;
        self.enter(WorkerPhase::Working);
    }

    fn shut_down(&mut self) {
        if self.phase != WorkerPhase::Leaving && self.link.is_some() {
            self.send(&ToWorker::Quit);
            self.enter(WorkerPhase::Leaving);
        }
    }

    /// Ends the worker, and any jobs that it has. `why` completes "the worker ...".
    pub fn dismiss(&mut self, cause: Cause, why: &'static str) {
        if let Some(link) = self.link.as_ref().filter(|_| self.phase != WorkerPhase::Leaving) {
            self.dismissal = Some((cause, why));
            if self.phase == WorkerPhase::Pending {
                link.signal(libc::SIGTERM);
            }
            self.shut_down();
        }
    }

    /// Ends the worker once it has no jobs.
    pub fn retire(&mut self) {
        if self.jobs.is_empty() {
            self.dismiss(Cause::Cancelled, "was released")
        } else {
            self.phase = WorkerPhase::Draining
        }
    }

    /// Its name in messages.
    pub fn title(&self) -> String {
        match (&self.allocation, &self.record) {
            (Some(id), Some(record)) => format!("pilot {id} on {}", record.host),
            (Some(id), None) => format!("pilot {id}"),
            (None, _) => if self.source.remote.is_some() { "the pilot" } else { "the worker" }.into(),
        }
    }

    /// Why it ended. The text completes "the worker ...".
    fn end_cause(&self) -> (Cause, &'static str) {
        let own_word = match self.stop_reason {
            Some(StopReason::OutOfTime) => Some((Cause::TimedOut, "reached its time limit")),
            Some(StopReason::CutOff) => Some((Cause::NodeFailure, "was cut off")),
            _ => None,
        };
        // Slurm also calls it cancelled when a launcher or a worker is killed.
        let of_slurm = self
            .liveness
            .allocation
            .as_ref()
            .and_then(|it| it.end_cause)
            .filter(|it| it.0 != Cause::Cancelled);
        match self.dismissal.or(own_word).or_else(|| self.provider.end_cause(&self.last_words)).or(of_slurm) {
            None | Some((Cause::Cancelled, _)) if self.is_inherited => (Cause::Lost, "lost its dispatcher"),
            Some(known) => known,
            None if self.source.remote.is_none() => (Cause::Lost, "was killed"),
            None if self.was_signalled => (Cause::Cancelled, "was cancelled"),
            None => (Cause::NodeFailure, "died"),
        }
    }

    /// Ends or requeues the jobs of a worker that has certainly stopped.
    pub fn conclude(&mut self, table: &mut PoolJobTable) {
        let (cause, why) = self.end_cause();
        let outcome = if self.was_signalled && cause != Cause::Lost {
            Outcome::signalled(libc::SIGTERM, cause)
        } else {
            Outcome::aborted(cause)
        };
        let reason = format!("{} {why} while the job ran", self.title());
        for job in std::mem::take(&mut self.jobs).into_keys() {
            table.interrupt(job, outcome, &reason);
        }
        table.remove_worker(self.id);
    }
}
