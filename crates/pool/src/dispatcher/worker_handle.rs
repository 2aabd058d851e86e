//! One worker, as the dispatcher sees it: a launcher process, a channel, and the jobs that it was given.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::rc::Rc;
use std::time::{Duration, Instant};

use drmaa_core::job::{Cause, JobKey, Outcome};
use drmaa_core::sys::{executable, host, supervise};

use super::job_table::PoolJobTable;
use super::queue::Offer;
use super::socket::BufferedSocket;
use crate::channel::{self, Decoder, FromWorker, Line, Node, Run, ToWorker};
use crate::protocol::HELPER_ARGUMENT;
use crate::provider::{LauncherEvent, Provider};
use crate::work::{AllocationRequest, Digest, Lifetime, Requirements, Resources, Scaling, WorkerSource};

/// A remote worker gets a job only if it has sent a message within this time, so that one that died silently gets
/// none.
const FRESH: Duration = Duration::from_millis(250);
/// A worker remembers this many inheritances.
const MAX_REMEMBERED: usize = 64;
/// A pilot is ended this long before Slurm would end it, so that its jobs are not taken to have ended by themselves.
pub const MARGIN_SECONDS: u64 = 10;
const KEPT_LINES: usize = 12;
const KEPT_LINE_LENGTH: usize = 300;
/// For an allocated node to power up and start the worker.
const MAX_START: Duration = Duration::from_secs(1800);
/// For a worker to end its jobs, and Slurm to clear up after it.
const MAX_SHUTDOWN: Duration = Duration::from_secs(15);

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
}

pub struct WorkerHandle {
    pub provider: &'static dyn Provider,
    pub digest: Digest,
    pub source: Rc<WorkerSource>,
    pub order: AllocationRequest,
    /// The jobs that it was requested for.
    pub requested_for: Rc<Requirements>,
    pub phase: WorkerPhase,
    /// When it entered its phase, or last had a job.
    pub since: Instant,
    pub node: Option<Node>,
    pub allocation: Option<String>,
    pub total: Resources,
    pub free: Resources,
    pub jobs: BTreeMap<JobKey, Resources>,
    /// The launcher, until it is reaped.
    pub pid: Option<u32>,
    /// Its stdin.
    pub input: BufferedSocket,
    /// Its stderr, and the launcher's.
    pub output: BufferedSocket,
    /// The last lines of that which are no messages. They may explain the worker's end.
    stderr_lines: VecDeque<String>,
    decoder: Decoder,
    remembered: HashSet<Digest>,
    ends: Option<Instant>,
    last_received: Instant,
    /// A worker that hears nothing for long takes the dispatcher for gone.
    last_sent: Instant,
    pinged: Option<Instant>,
    /// The dispatcher chose to end it, for this reason.
    pub dismissal: Option<(Cause, &'static str)>,
    /// Its jobs got SIGTERM, from Slurm or from the worker.
    was_signalled: bool,
    /// Slurm has given notice that it is ending the allocation.
    is_being_ended: bool,
}

impl WorkerHandle {
    pub fn launch(
        provider: &'static dyn Provider,
        digest: Digest,
        source: Rc<WorkerSource>,
        order: AllocationRequest,
        requested_for: Rc<Requirements>,
    ) -> io::Result<Self> {
        let mut program = executable::drmaa().map_err(io::Error::other)?;
        if source.launcher.is_empty() && !executable::is_program(&program) {
            // The package has been removed, and the jobs that are queued here can still run.
            program = "/proc/self/exe".into();
        }
        let worker = [program.into(), HELPER_ARGUMENT.into(), "worker".into()];
        let argv: Vec<_> = source.launcher.iter().chain(&order.arguments).chain(&worker).collect();
        let ((input, stdin), (output, stderr)) = (UnixStream::pair()?, UnixStream::pair()?);
        let (input, output) = (BufferedSocket::new(input)?, BufferedSocket::new(output)?);
        let mut command = provider.command(argv[0]);
        command
            .args(&argv[1..])
            .stdin(OwnedFd::from(stdin))
            .stdout(Stdio::null())
            .stderr(OwnedFd::from(stderr));
        let pid = supervise::spawn_helper(&mut command, true)
            .map_err(|error| io::Error::other(format!("can't start {}: {error}", argv[0].display())))?;
        let (now, setup) =
            (Instant::now(), ToWorker::Setup { version: channel::VERSION, remote: source.remote.clone() });
        let mut worker = Self {
            provider,
            digest,
            source,
            order,
            requested_for,
            phase: WorkerPhase::Starting,
            since: now,
            node: None,
            allocation: None,
            total: Resources::default(),
            free: Resources::default(),
            jobs: BTreeMap::new(),
            pid: Some(pid),
            input,
            output,
            stderr_lines: VecDeque::new(),
            decoder: Decoder::default(),
            remembered: HashSet::new(),
            ends: None,
            last_received: now,
            last_sent: now,
            pinged: None,
            dismissal: None,
            was_signalled: false,
            is_being_ended: false,
        };
        worker.send(&setup);
        Ok(worker)
    }

    pub fn send(&mut self, message: &ToWorker) {
        channel::encode(message, &mut self.input.outbox);
        self.last_sent = Instant::now();
    }

    fn enter(&mut self, phase: WorkerPhase) {
        (self.phase, self.since) = (phase, Instant::now());
    }

    pub fn is_coming(&self) -> bool {
        matches!(self.phase, WorkerPhase::Pending | WorkerPhase::Starting)
    }

    /// What it can take, if it takes jobs.
    pub fn offer(&self, now: Instant) -> Option<Offer<'_>> {
        let node = self.node.as_ref().filter(|_| self.phase == WorkerPhase::Working)?;
        let seconds_left = self.ends.map_or(u64::MAX, |ends| ends.saturating_duration_since(now).as_secs());
        Some(Offer {
            source: self.digest,
            capabilities: &node.capabilities,
            total: self.total,
            free: if self.is_fresh(now) { self.free } else { Resources::default() },
            seconds_left,
            takes_unlimited: !matches!(self.source.lifetime, Lifetime::Seconds(whole) if seconds_left < whole / 2),
        })
    }

    /// Whether this worker, which has not arrived yet, is expected to suit these jobs. One in Slurm's queue may
    /// be waiting for something that they don't need, so it counts only if they would request the same.
    pub fn is_expected_to_suit(&self, needs: &Requirements) -> bool {
        let Some(route) = needs.routes.iter().find(|route| route.source == self.digest) else { return false };
        matches!(self.source.supply, Scaling::Fixed(_))
            || (needs.constraint.is_empty() || needs.constraint == self.requested_for.constraint)
                && needs.resources.fit_in(self.order.room)
                && (self.phase != WorkerPhase::Pending || route.order.as_ref() == Some(&self.order))
    }

    pub fn serves(&self, needs: &Requirements, now: Instant) -> bool {
        self.is_coming() && self.is_expected_to_suit(needs)
            || self.offer(now).is_some_and(|offer| offer.suits(needs))
    }

    fn is_fresh(&self, now: Instant) -> bool {
        self.source.remote.is_none() || now < self.last_received + FRESH
    }

    /// Whether it has free CPUs and a ping is under way. Once it answers, it can take jobs again.
    pub fn awaits_pong(&self, now: Instant) -> bool {
        self.free.cpus > 0 && self.pinged.is_some_and(|pinged| now < pinged + 4 * FRESH)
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
        self.since = if self.phase == WorkerPhase::Leaving { self.since } else { Instant::now() };
        true
    }

    /// Acts on what the worker has sent. Tells whether it has just arrived.
    pub fn read_output(&mut self, table: &mut PoolJobTable) -> bool {
        self.output.fill();
        if self.output.is_closed {
            self.output.inbox.push(b'\n');
        }
        let lines = self.decoder.feed(&self.output.inbox);
        self.output.inbox.clear();
        let was_coming = self.is_coming();
        for line in lines {
            match line {
                Ok(Line::Message(message)) => self.on_message(message, table),
                Ok(Line::Text(text)) => self.on_stderr_line(&text),
                Err(error) => {
                    self.keep_line(&error.to_string());
                    self.output.is_closed = true;
                    break;
                }
            }
        }
        was_coming && self.node.is_some()
    }

    fn on_message(&mut self, message: FromWorker, table: &mut PoolJobTable) {
        (self.last_received, self.pinged) = (Instant::now(), None);
        match message {
            FromWorker::Ready(node) if self.is_coming() => self.on_ready(node, table.clock.steady_now()),
            // The job may have caught Slurm's signal and exited, before the worker got its own.
            FromWorker::Ended { .. } if self.is_being_ended => {}
            FromWorker::Ended { job, outcome, usage, reason } if self.release(job) => {
                table.end(job, outcome, usage, reason)
            }
            FromWorker::Returned(job) if self.release(job) => table.requeue_unstarted(job),
            FromWorker::Leaving => {
                self.was_signalled = true;
                self.shut_down();
            }
            _ => {}
        }
    }

    fn on_stderr_line(&mut self, line: &str) {
        match self.provider.read_line(line) {
            LauncherEvent::Queued(id) if self.is_coming() => {
                self.allocation = Some(id.into());
                self.enter(WorkerPhase::Pending);
            }
            LauncherEvent::Allocated if self.is_coming() => self.enter(WorkerPhase::Starting),
            LauncherEvent::Ending => {
                self.keep_line(line);
                (self.is_being_ended, self.was_signalled) = (true, true);
                self.shut_down();
            }
            _ => self.keep_line(line),
        }
    }

    fn keep_line(&mut self, line: &str) {
        if self.stderr_lines.len() == KEPT_LINES {
            self.stderr_lines.pop_front();
        }
        self.stderr_lines.push_back(line.chars().take(KEPT_LINE_LENGTH).collect());
    }

    pub fn stderr_summary(&self) -> String {
        self.provider.summarise(&Vec::from(self.stderr_lines.clone()).join("\n"))
    }

    fn on_ready(&mut self, mut node: Node, now: i64) {
        node.capabilities.extend(self.source.tags.iter().cloned());
        let seconds_left = match self.source.lifetime {
            Lifetime::Endless => None,
            Lifetime::Seconds(seconds) => Some(node.seconds_left.unwrap_or(seconds)),
            Lifetime::Until(end) => Some((end - now).max(0) as u64),
        };
        self.ends = seconds_left
            .map(|seconds| Instant::now() + Duration::from_secs(seconds.saturating_sub(MARGIN_SECONDS)));
        self.total = node.room.unwrap_or(self.order.room);
        (self.free, self.allocation, self.node) = (self.total, node.allocation.clone(), Some(node));
        self.enter(WorkerPhase::Working);
    }

    fn shut_down(&mut self) {
        if self.phase != WorkerPhase::Leaving {
            self.send(&ToWorker::Quit);
            self.enter(WorkerPhase::Leaving);
        }
    }

    /// Ends the worker, and any jobs that it has. `why` completes "the worker ...".
    pub fn dismiss(&mut self, cause: Cause, why: &'static str) {
        if self.phase != WorkerPhase::Leaving {
            self.dismissal = Some((cause, why));
            if let Some(pid) = self.pid.filter(|_| self.phase == WorkerPhase::Pending) {
                supervise::kill(pid, libc::SIGTERM);
            }
            self.shut_down();
        }
    }

    /// Applies the worker's time limits, and pings it if that is due. `is_wanted` says that jobs are waiting.
    /// Tells whether the worker is to be given up.
    pub fn check(&mut self, now: Instant, is_wanted: bool) -> bool {
        if self.ends.is_some_and(|ends| ends <= now) {
            self.dismiss(Cause::TimedOut, "reached its time limit");
        }
        if self.phase == WorkerPhase::Draining && self.jobs.is_empty() {
            self.dismiss(Cause::Cancelled, "was released");
        }
        let timeout =
            self.source.remote.as_ref().map(|remote| Duration::from_secs(remote.patience_seconds.into()));
        match (self.phase, timeout) {
            (WorkerPhase::Starting, _) => now > self.since + MAX_START,
            (WorkerPhase::Leaving, _) => now > self.since + MAX_SHUTDOWN,
            (WorkerPhase::Working | WorkerPhase::Draining, Some(timeout)) => {
                let is_due = now > self.last_received.min(self.last_sent) + timeout / 4
                    || is_wanted && self.free.cpus > 0 && !self.is_fresh(now);
                if is_due && self.pinged.is_none() {
                    self.pinged = Some(now);
                    self.send(&ToWorker::Ping);
                }
                self.pinged.is_some_and(|pinged| now > pinged + timeout)
            }
            _ => false,
        }
    }

    /// Its name in messages.
    pub fn title(&self) -> String {
        match (&self.allocation, &self.node) {
            (Some(id), Some(node)) => format!("pilot {id} on {}", node.host),
            (Some(id), None) => format!("pilot {id}"),
            (None, _) => if self.source.remote.is_some() { "the pilot" } else { "the worker" }.into(),
        }
    }

    /// Cleans up after a worker that has gone or been given up, and ends or requeues its jobs.
    pub fn on_exit(&mut self, table: &mut PoolJobTable) {
        let is_silent = !self.output.is_closed;
        if let Some(pid) = self.pid.filter(|_| is_silent || self.phase != WorkerPhase::Leaving) {
            supervise::kill(pid, libc::SIGKILL);
        }
        let unexplained = if self.was_signalled {
            (Cause::Cancelled, "was cancelled")
        } else {
            (Cause::NodeFailure, if is_silent { "went silent" } else { "died" })
        };
        let (cause, why) = match self.dismissal {
            Some(dismissal) => dismissal,
            None if self.source.remote.is_none() => (Cause::Lost, "was killed"),
            None => self.provider.end_cause(&self.stderr_summary()).unwrap_or(unexplained),
        };
        let outcome = if self.was_signalled {
            Outcome::signalled(libc::SIGTERM, cause)
        } else {
            Outcome::aborted(cause)
        };
        let reason = format!("{} {why} while the job ran", self.title());
        for job in std::mem::take(&mut self.jobs).into_keys() {
            table.interrupt(job, outcome, &reason);
        }
    }
}
