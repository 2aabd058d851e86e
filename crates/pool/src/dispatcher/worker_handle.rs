//! One worker, as the dispatcher sees it: a launcher process, a channel, and the jobs that it was given.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::rc::Rc;
use std::time::{Duration, Instant};

use drmaa_core::job::{Cause, Key, Outcome};
use drmaa_core::sys::{executable, host, supervise};

use super::job_table::Ledger;
use super::queue::Offer;
use super::socket::Link;
use crate::HELPER_ARGUMENT;
use crate::channel::{self, Decoder, FromWorker, Line, Node, Run, ToWorker};
use crate::provider::{LauncherEvent, Provider};
use crate::work::{Digest, Lifetime, Needs, Order, Resources, Source};

/// A remote worker gets a job only if it has been heard from this lately. One that died quietly thus gets none.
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
const MAX_GOODBYE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Slurm has queued the request.
    Pending,
    Starting,
    Working,
    /// It gets no more jobs, and is dismissed when it has none.
    Draining,
    /// It has been told to quit.
    Leaving,
}

pub struct Hand {
    pub provider: &'static dyn Provider,
    pub digest: Digest,
    pub source: Rc<Source>,
    pub order: Order,
    /// The jobs that it was ordered for.
    pub purpose: Rc<Needs>,
    pub phase: Phase,
    /// When it entered its phase, or last had a job.
    pub since: Instant,
    pub node: Option<Node>,
    pub allocation: Option<String>,
    pub total: Resources,
    pub free: Resources,
    pub jobs: BTreeMap<Key, Resources>,
    /// The launcher, until it is reaped.
    pub pid: Option<u32>,
    /// Its stdin.
    pub input: Link,
    /// Its stderr, and the launcher's.
    pub output: Link,
    /// The last lines of that which are no messages. They may explain the worker's end.
    stderr_lines: VecDeque<String>,
    decoder: Decoder,
    remembered: HashSet<Digest>,
    ends: Option<Instant>,
    heard: Instant,
    /// A worker that hears nothing for long takes the dispatcher for gone.
    spoke: Instant,
    pinged: Option<Instant>,
    /// The dispatcher chose to end it, for this reason.
    pub dismissal: Option<(Cause, &'static str)>,
    /// Its jobs got SIGTERM, from Slurm or from the worker.
    was_signalled: bool,
    /// Slurm has given notice that it is ending the allocation.
    is_condemned: bool,
}

impl Hand {
    pub fn launch(
        provider: &'static dyn Provider,
        digest: Digest,
        source: Rc<Source>,
        order: Order,
        purpose: Rc<Needs>,
    ) -> io::Result<Self> {
        let worker =
            [executable::drmaa().map_err(io::Error::other)?.into(), HELPER_ARGUMENT.into(), "worker".into()];
        let argv: Vec<_> = source.launcher.iter().chain(&order.arguments).chain(&worker).collect();
        let ((input, stdin), (output, stderr)) = (UnixStream::pair()?, UnixStream::pair()?);
        let (input, output) = (Link::new(input)?, Link::new(output)?);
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
        let mut hand = Self {
            provider,
            digest,
            source,
            order,
            purpose,
            phase: Phase::Starting,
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
            heard: now,
            spoke: now,
            pinged: None,
            dismissal: None,
            was_signalled: false,
            is_condemned: false,
        };
        hand.send(&setup);
        Ok(hand)
    }

    pub fn send(&mut self, message: &ToWorker) {
        channel::encode(message, &mut self.input.outbox);
        self.spoke = Instant::now();
    }

    fn enter(&mut self, phase: Phase) {
        (self.phase, self.since) = (phase, Instant::now());
    }

    pub fn is_coming(&self) -> bool {
        matches!(self.phase, Phase::Pending | Phase::Starting)
    }

    /// What it can take, if it takes jobs.
    pub fn offer(&self, now: Instant) -> Option<Offer<'_>> {
        let node = self.node.as_ref().filter(|_| self.phase == Phase::Working)?;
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

    fn is_fresh(&self, now: Instant) -> bool {
        self.source.remote.is_none() || now < self.heard + FRESH
    }

    /// It has room, which it may be offering again in a moment.
    pub fn is_being_asked(&self, now: Instant) -> bool {
        self.free.cpus > 0 && self.pinged.is_some_and(|pinged| now < pinged + 4 * FRESH)
    }

    /// Sends a job that the ledger has as started.
    pub fn give(&mut self, job: Key, ledger: &Ledger) {
        let Some((batch, task)) = ledger.get(job) else { return };
        if let Some(context) =
            ledger.contexts.get(&batch.context).filter(|_| !self.remembered.contains(&batch.context))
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

    fn release(&mut self, job: Key) -> bool {
        let Some(resources) = self.jobs.remove(&job) else { return false };
        self.free = self.free.with(resources);
        self.since = if self.phase == Phase::Leaving { self.since } else { Instant::now() };
        true
    }

    /// Acts on what the worker has sent. Tells whether it has just arrived.
    pub fn listen(&mut self, ledger: &mut Ledger) -> bool {
        self.output.fill();
        if self.output.is_closed {
            self.output.inbox.push(b'\n');
        }
        let lines = self.decoder.feed(&self.output.inbox);
        self.output.inbox.clear();
        let was_coming = self.is_coming();
        for line in lines {
            match line {
                Ok(Line::Message(message)) => self.hear(message, ledger),
                Ok(Line::Text(text)) => self.overhear(&text),
                Err(error) => {
                    self.keep_line(&error.to_string());
                    self.output.is_closed = true;
                    break;
                }
            }
        }
        was_coming && self.node.is_some()
    }

    fn hear(&mut self, message: FromWorker, ledger: &mut Ledger) {
        (self.heard, self.pinged) = (Instant::now(), None);
        match message {
            FromWorker::Ready(node) if self.is_coming() => self.welcome(node, ledger.clock.steady_now()),
            // The job may have caught Slurm's signal and exited, before the worker got its own.
            FromWorker::Ended { .. } if self.is_condemned => {}
            FromWorker::Ended { job, outcome, usage, reason } if self.release(job) => {
                ledger.end(job, outcome, usage, reason)
            }
            FromWorker::Returned(job) if self.release(job) => ledger.take_back(job),
            FromWorker::Leaving => {
                self.was_signalled = true;
                self.say_goodbye();
            }
            _ => {}
        }
    }

    fn overhear(&mut self, line: &str) {
        match self.provider.read_line(line) {
            LauncherEvent::Queued(id) if self.is_coming() => {
                self.allocation = Some(id.into());
                self.enter(Phase::Pending);
            }
            LauncherEvent::Allocated if self.is_coming() => self.enter(Phase::Starting),
            LauncherEvent::Ending => {
                self.keep_line(line);
                (self.is_condemned, self.was_signalled) = (true, true);
                self.say_goodbye();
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

    fn welcome(&mut self, mut node: Node, now: i64) {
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
        self.enter(Phase::Working);
    }

    fn say_goodbye(&mut self) {
        if self.phase != Phase::Leaving {
            self.send(&ToWorker::Quit);
            self.enter(Phase::Leaving);
        }
    }

    /// Ends the worker, and any jobs that it has. `why` completes "the worker ...".
    pub fn dismiss(&mut self, cause: Cause, why: &'static str) {
        if self.phase != Phase::Leaving {
            self.dismissal = Some((cause, why));
            if let Some(pid) = self.pid.filter(|_| self.phase == Phase::Pending) {
                supervise::kill(pid, libc::SIGTERM);
            }
            self.say_goodbye();
        }
    }

    /// Looks at the clock. `is_wanted` says that jobs are waiting. Tells whether the worker is to be given up.
    pub fn check(&mut self, now: Instant, is_wanted: bool) -> bool {
        if self.ends.is_some_and(|ends| ends <= now) {
            self.dismiss(Cause::TimedOut, "reached its time limit");
        }
        if self.phase == Phase::Draining && self.jobs.is_empty() {
            self.dismiss(Cause::Cancelled, "was released");
        }
        let patience =
            self.source.remote.as_ref().map(|remote| Duration::from_secs(remote.patience_seconds.into()));
        match (self.phase, patience) {
            (Phase::Starting, _) => now > self.since + MAX_START,
            (Phase::Leaving, _) => now > self.since + MAX_GOODBYE,
            (Phase::Working | Phase::Draining, Some(patience)) => {
                let is_due = now > self.heard.min(self.spoke) + patience / 4
                    || is_wanted && self.free.cpus > 0 && !self.is_fresh(now);
                if is_due && self.pinged.is_none() {
                    self.pinged = Some(now);
                    self.send(&ToWorker::Ping);
                }
                self.pinged.is_some_and(|pinged| now > pinged + patience)
            }
            _ => false,
        }
    }

    /// How it is called in messages.
    pub fn title(&self) -> String {
        match (&self.allocation, &self.node) {
            (Some(id), Some(node)) => format!("pilot {id} on {}", node.host),
            (Some(id), None) => format!("pilot {id}"),
            (None, _) => if self.source.remote.is_some() { "the pilot" } else { "the worker" }.into(),
        }
    }

    /// Clears up after a worker that has gone or been given up, and settles its jobs.
    pub fn bury(&mut self, ledger: &mut Ledger) {
        let is_silent = !self.output.is_closed;
        if let Some(pid) = self.pid.filter(|_| is_silent || self.phase != Phase::Leaving) {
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
            ledger.interrupt(job, outcome, &reason);
        }
    }
}
