//! A worker: runs the jobs that arrive on stdin, and reports their ends on stderr.

pub mod environment;
mod jobs;
mod start;
mod streams;
pub mod tree;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use drmaa_core::job::{Cause, Ending};
use drmaa_core::sys::host;
use drmaa_core::sys::supervise::{self, Signals};

use crate::channel::{self, Decoder, FromWorker, Line, Node, ToWorker};
use crate::provider::Provider;
use crate::work::{Digest, Remote};
use environment::Inherited;
use jobs::RunningJobs;

pub use jobs::GRACE;

/// A signal to the whole pilot may end a job before it reaches the worker. Slurm's notice exposes most such ends
/// (see [`channel`]). For signals that come without one, a report is held back for up to this long.
const REPORT_DELAY: Duration = Duration::from_millis(300);
/// The report of a job that ran for less is not held back without a reason, so that short jobs stay fast.
const SHORT: Duration = Duration::from_millis(50);

struct Worker {
    provider: &'static dyn Provider,
    /// The dispatcher's version of the channel.
    version: u32,
    remote: Option<Remote>,
    node: Node,
    bases: HashMap<Digest, Inherited>,
    jobs: RunningJobs,
    output: Vec<u8>,
    /// Reports that are held back, each with the moment from which it can be trusted.
    held: Vec<(Instant, FromWorker)>,
    /// Slurm sends SIGCONT just before it cancels.
    delay_reports_until: Instant,
    last_received: Instant,
    /// It takes no more jobs and reports no more ends, and waits for `Quit` until then.
    leaving: Option<Instant>,
    was_dismissed: bool,
}

pub fn main(provider: &'static dyn Provider) -> io::Result<()> {
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    // A job's /dev/stdin must not be the channel.
    supervise::hide_standard_streams()?;
    supervise::take_charge();
    let mut signals =
        Signals::catch(&[libc::SIGCHLD, libc::SIGCONT, libc::SIGTERM, libc::SIGINT, libc::SIGHUP])?;
    let now = Instant::now();
    let mut worker = Worker {
        provider,
        version: channel::VERSION,
        remote: None,
        node: Node::default(),
        bases: HashMap::new(),
        jobs: RunningJobs::default(),
        output: Vec::new(),
        held: Vec::new(),
        delay_reports_until: now,
        last_received: now,
        leaving: None,
        was_dismissed: false,
    };
    let (mut decoder, mut buffer, mut is_connected) = (Decoder::default(), vec![0; 64 << 10], true);
    while !worker.is_done() {
        let watched = [(signals.fd(), false), (if is_connected { input.as_raw_fd() } else { -1 }, false)];
        let ready = supervise::wait_for(&watched, worker.time_to_sleep());
        if ready[0] {
            // In this order, a signal that came before a job's end is known when the end is judged.
            let early = signals.take();
            worker.jobs.reap();
            let late = signals.take();
            if late.contains(&libc::SIGCHLD) {
                worker.jobs.reap();
            }
            early.into_iter().chain(late).for_each(|signal| worker.signalled(signal));
        }
        if ready[1] {
            let length = input.read(&mut buffer).unwrap_or(0);
            is_connected = length > 0;
            worker.last_received = Instant::now();
            for line in decoder.feed(&buffer[..length]) {
                if let Line::Message(message) = line? {
                    worker.on_message(message)?;
                }
            }
        }
        worker.advance();
        let mut output = if worker.version == 1 { &stdout } else { &stderr };
        is_connected &= output.write_all(&worker.output).is_ok() && !worker.has_lost_dispatcher();
        worker.output.clear();
        if !is_connected {
            worker.leave(Duration::ZERO);
        }
    }
    worker.release_allocation()
}

impl Worker {
    fn send(&mut self, message: &FromWorker) {
        channel::encode(message, &mut self.output);
    }

    fn on_message(&mut self, message: ToWorker) -> io::Result<()> {
        match message {
            ToWorker::Setup { version: version @ 1..=channel::VERSION, remote } => {
                self.version = version;
                self.node = match &remote {
                    Some(remote) => self.provider.describe_node(remote)?,
                    None => Node { host: host::hostname(), ..Node::default() },
                };
                self.remote = remote;
                self.last_received = Instant::now();
                self.send(&FromWorker::Ready(self.node.clone()));
            }
            ToWorker::Setup { .. } => {
                return Err(io::Error::other("the worker and the dispatcher are of different releases"));
            }
            ToWorker::Remember(digest, inheritance) => {
                self.bases.insert(digest, Inherited::new(&inheritance, self.remote.is_some()));
            }
            ToWorker::ForgetAll => self.bases.clear(),
            ToWorker::Run(run) => match self.bases.get(&run.inheritance).filter(|_| self.leaving.is_none()) {
                Some(base) => {
                    self.jobs.start(&run, base, &self.node).iter().for_each(|report| self.send(report))
                }
                None => self.send(&FromWorker::Returned(run.job)),
            },
            ToWorker::Stop(job, cause) => self.jobs.stop(job, cause),
            ToWorker::Suspend(job) => self.jobs.suspend(job),
            ToWorker::Resume(job) => self.jobs.resume(job),
            ToWorker::Ping => self.send(&FromWorker::Pong),
            ToWorker::Quit => {
                self.was_dismissed = true;
                self.leave(Duration::ZERO);
            }
        }
        Ok(())
    }

    fn signalled(&mut self, signal: i32) {
        match signal {
            libc::SIGCHLD => {}
            libc::SIGCONT => self.delay_reports_until = Instant::now() + REPORT_DELAY,
            _ => self.leave(GRACE),
        }
    }

    fn leave(&mut self, timeout: Duration) {
        let until = Instant::now() + timeout;
        if self.leaving.is_none() {
            self.send(&FromWorker::Leaving);
            self.jobs.stop_all();
            self.held.clear();
        }
        self.leaving = Some(self.leaving.map_or(until, |earlier| earlier.min(until)));
    }

    fn advance(&mut self) {
        let now = Instant::now();
        for (report, ran) in self.jobs.advance(now).into_iter().filter(|_| self.leaving.is_none()) {
            self.held.push((now + self.time_to_hold(&report, ran, now), report));
        }
        for (_, report) in self.held.extract_if(.., |(due, _)| *due <= now) {
            channel::encode(&report, &mut self.output);
        }
    }

    /// How long to hold back the report of a job that `ran` for so long.
    fn time_to_hold(&self, report: &FromWorker, ran: Duration, now: Instant) -> Duration {
        let was_signalled = matches!(report, FromWorker::Ended { outcome, .. } if outcome.cause == Cause::Finished
            && matches!(outcome.ending, Ending::Signalled { signal: libc::SIGTERM | libc::SIGKILL, .. }));
        match self.remote {
            None => Duration::ZERO,
            Some(_) if was_signalled || now < self.delay_reports_until => REPORT_DELAY,
            Some(_) if ran < SHORT => Duration::ZERO,
            Some(_) => (ran / 50).min(REPORT_DELAY),
        }
    }

    /// Whether the dispatcher has been silent for so long that it has given up on this worker, or is gone.
    fn has_lost_dispatcher(&self) -> bool {
        self.remote.as_ref().is_some_and(|remote| {
            self.last_received.elapsed().as_secs() > 2 * u64::from(remote.patience_seconds)
        })
    }

    fn is_done(&self) -> bool {
        self.jobs.is_empty() && self.leaving.is_some_and(|until| until <= Instant::now())
    }

    fn time_to_sleep(&self) -> Duration {
        let now = Instant::now();
        let moments = self.held.iter().map(|(due, _)| *due).chain(self.leaving.filter(|until| *until > now));
        let next = moments.chain(self.jobs.next_event(now)).min();
        next.map_or(Duration::MAX, |next| next.saturating_duration_since(now)).min(Duration::from_secs(2))
    }

    /// Where the dispatcher's machine is gone, nothing else would end the allocation before its time limit.
    fn release_allocation(&self) -> io::Result<()> {
        match (&self.remote, &self.node.allocation) {
            (Some(remote), Some(allocation)) if !self.was_dismissed => {
                self.provider.release_from_inside(remote, allocation)
            }
            _ => Ok(()),
        }
    }
}
