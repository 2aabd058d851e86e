//! A worker: runs the jobs that arrive on stdin, and reports their ends on stderr.

pub mod environment;
pub mod guard;
mod input;
mod jobs;
mod lease;
mod reports;
mod start;
pub mod tree;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use drmaa_core::job::{Cause, Ending, JobKey};
use drmaa_core::sys::host;
use drmaa_core::sys::supervise::{self, Signals};

use crate::channel::{self, Decoder, FromWorker, Line, Node, StopReason, ToWorker};
use crate::inbox::{self, Entry};
use crate::provider::Provider;
use crate::relay;
use crate::work::{Digest, Remote};
use environment::{Inherited, SiteChanges};
use input::Input;
use jobs::RunningJobs;
use lease::{Channel, Lease};
use reports::Reports;

pub use jobs::GRACE;

/// A signal to the whole pilot may end a job before it reaches the worker. Slurm's notice exposes most such ends
/// (see [`channel`]). For signals that come without one, a report is held back for up to this long.
const REPORT_DELAY: Duration = Duration::from_millis(300);
/// The report of a job that ran for less is not held back without a reason, so that short jobs stay fast.
const SHORT: Duration = Duration::from_millis(50);
/// If no dispatcher has ended it by then, a pilot ends itself this long before its allocation does.
const LAST_MOMENT: Duration = Duration::from_secs(6);

struct Worker {
    provider: &'static dyn Provider,
    /// The dispatcher's version of the channel.
    version: u32,
    remote: Option<Remote>,
    pilot: Option<Pilot>,
    node: Node,
    site: SiteChanges,
    bases: HashMap<Digest, Inherited>,
    jobs: RunningJobs,
    reports: Reports,
    connection: Connection,
    /// Slurm sends SIGCONT just before it cancels.
    delay_reports_until: Instant,
    /// It takes no more jobs and reports no more ends.
    leaving: Option<Leaving>,
}

struct Connection {
    input: Arc<Input>,
    output: Arc<File>,
    decoder: Decoder,
    outbox: Vec<u8>,
    /// When `Ready` was sent.
    began: Instant,
    last_received: Instant,
}

/// What lets a worker outlast its dispatcher.
struct Pilot {
    id: u64,
    listener: UnixListener,
    lease: Lease,
    inbox: inbox::Writer,
    ends: Option<Instant>,
    suspended: Duration,
}

struct Leaving {
    why: StopReason,
    since: Instant,
    /// It waits for `Quit` until then.
    until: Instant,
    /// The jobs that have run, and whose ends the dispatcher may not have.
    started: Vec<JobKey>,
    was_dismissed: bool,
    has_stopped: bool,
}

impl Connection {
    fn new(input: OwnedFd, output: OwnedFd) -> Self {
        let (now, decoder, outbox) = (Instant::now(), Decoder::default(), Vec::new());
        Self {
            input: Arc::new(Input::new(input.into())),
            output: Arc::new(output.into()),
            decoder,
            outbox,
            began: now,
            last_received: now,
        }
    }

    fn channel(&self) -> Channel {
        Channel { input: self.input.clone(), output: self.output.clone(), began: self.began }
    }

    fn flush(&mut self) {
        if self.input.fd().is_some() && (&*self.output).write_all(&self.outbox).is_err() {
            self.input.close();
        }
        self.outbox.clear();
    }
}

pub fn main(provider: &'static dyn Provider) -> io::Result<()> {
    let connection = Connection::new(
        io::stdin().as_fd().try_clone_to_owned()?,
        io::stderr().as_fd().try_clone_to_owned()?,
    );
    let stdout = Arc::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    // A job's /dev/stdin must not be the channel.
    supervise::hide_standard_streams()?;
    supervise::take_charge();
    let mut signals = Signals::catch(&[
        libc::SIGCHLD,
        libc::SIGCONT,
        libc::SIGTERM,
        libc::SIGINT,
        libc::SIGHUP,
        guard::DEATH_SIGNAL,
    ])?;
    let mut worker = Worker {
        provider,
        version: channel::VERSION,
        remote: None,
        pilot: None,
        node: Node::default(),
        site: SiteChanges::default(),
        bases: HashMap::new(),
        jobs: RunningJobs::default(),
        reports: Reports::default(),
        connection,
        delay_reports_until: Instant::now(),
        leaving: None,
    };
    while !worker.is_done() {
        let listener =
            worker.pilot.as_ref().filter(|_| worker.leaving.is_none()).map(|pilot| &pilot.listener);
        let others = [worker.connection.input.fd(), listener.map(AsRawFd::as_raw_fd)];
        let watched = [Some(signals.fd()), others[0], others[1]].map(|fd| (fd.unwrap_or(-1), false));
        let ready = supervise::wait_for(&watched, worker.time_to_sleep());
        let relay = listener.filter(|_| ready[2]).and_then(relay::accept);
        if ready[0] {
            // In this order, a signal that came before a job's end is known when the end is judged.
            let early = signals.take();
            worker.jobs.reap();
            let late = signals.take();
            if late.contains(&libc::SIGCHLD) {
                worker.jobs.reap();
            }
            if early.iter().chain(&late).any(|signal| *signal == guard::DEATH_SIGNAL) {
                guard::kill_descendants();
                return Err(io::Error::other("the pilot's first process was killed"));
            }
            early.into_iter().chain(late).for_each(|signal| worker.signalled(signal));
        }
        if let Some(stream) = relay.filter(|_| worker.leaving.is_none()) {
            worker.reconnect(stream)?;
        } else {
            worker.receive(ready[1])?;
        }
        worker.advance();
        if worker.version == 1 {
            worker.connection.output = stdout.clone();
        }
        worker.connection.flush();
        worker.check_dispatcher();
    }
    worker.finish()
}

impl Worker {
    fn send(&mut self, message: &FromWorker) {
        channel::encode(message, &mut self.connection.outbox);
    }

    fn receive(&mut self, is_readable: bool) -> io::Result<()> {
        let bytes = self.connection.input.take(is_readable);
        if is_readable || !bytes.is_empty() {
            self.connection.last_received = Instant::now();
        }
        for line in self.connection.decoder.feed(&bytes) {
            if let Line::Message(message) = line? {
                self.on_message(message)?;
            }
        }
        Ok(())
    }

    fn on_message(&mut self, message: ToWorker) -> io::Result<()> {
        match message {
            ToWorker::Setup { version: version @ 1..=channel::VERSION, remote } => {
                self.version = version;
                if version >= 3 {
                    // The launch has worked, however long the rest takes.
                    self.send(&FromWorker::Pong);
                    self.connection.flush();
                }
                self.node = match &remote {
                    Some(remote) => self.provider.describe_node(remote)?,
                    None => Node { host: host::hostname(), ..Node::default() },
                };
                self.remote = remote;
                self.greet(self.node.seconds_left);
            }
            ToWorker::Setup { .. } => {
                return Err(io::Error::other("the worker and the dispatcher are of different releases"));
            }
            ToWorker::Configure { id, inbox, environment } => {
                supervise::follow_parent(guard::DEATH_SIGNAL);
                let remote = self.remote.clone().ok_or(io::ErrorKind::InvalidData)?;
                let allocation = self.node.allocation.clone().filter(|_| remote.owns_allocation());
                let left = self.node.seconds_left.map(Duration::from_secs);
                self.site = SiteChanges::since(environment);
                self.pilot = Some(Pilot {
                    id,
                    listener: relay::listen(id)?,
                    lease: Lease::start(self.provider, remote, allocation, self.connection.channel())?,
                    inbox: inbox::Writer::new(inbox),
                    ends: left.and_then(|left| self.connection.began.checked_add(left)),
                    suspended: Duration::ZERO,
                });
            }
            ToWorker::Heartbeat(milliseconds) => {
                let sent = self.connection.began + Duration::from_millis(milliseconds);
                self.pilot.iter().for_each(|pilot| pilot.lease.confirm(sent));
            }
            ToWorker::Acknowledge(count) => self.reports.acknowledge(count),
            ToWorker::Remember(digest, inheritance) => {
                let site = self.remote.as_ref().map(|_| &self.site);
                self.bases.insert(digest, Inherited::new(&inheritance, site));
            }
            ToWorker::ForgetAll => self.bases.clear(),
            ToWorker::Run(run) => {
                let may_start = self.leaving.is_none() && !self.has_lost_lease();
                match self.bases.get(&run.inheritance).filter(|_| may_start) {
                    Some(base) => {
                        if let Some(report) = self.jobs.start(&run, base, &self.node) {
                            self.reports.hold(report, self.connection.began);
                        }
                    }
                    None => self.send(&FromWorker::Returned(run.job)),
                }
            }
            ToWorker::Stop(job, cause) => self.jobs.stop(job, cause),
            ToWorker::Suspend(job) => self.jobs.suspend(job),
            ToWorker::Resume(job) => self.jobs.resume(job),
            ToWorker::Ping => {
                self.leave_out_suspensions(Instant::now());
                self.send(&self.pilot.as_ref().map_or(FromWorker::Pong, |pilot| pilot.lease.alive()));
            }
            ToWorker::Quit => self.leave(StopReason::Dismissed, Duration::ZERO),
        }
        Ok(())
    }

    fn greet(&mut self, seconds_left: Option<u64>) {
        (self.connection.began, self.connection.last_received) = (Instant::now(), Instant::now());
        self.send(&FromWorker::Ready(Node { seconds_left, ..self.node.clone() }));
    }

    /// Serves the dispatcher at the other end of a relay from now on.
    fn reconnect(&mut self, stream: UnixStream) -> io::Result<()> {
        self.leave_out_suspensions(Instant::now());
        let Some(pilot) = &self.pilot else { return Ok(()) };
        self.connection = Connection::new(stream.try_clone()?.into(), stream.into());
        self.greet(pilot.ends.map(|ends| ends.saturating_duration_since(Instant::now()).as_secs()));
        self.pilot.iter().for_each(|pilot| pilot.lease.reconnect(self.connection.channel()));
        self.bases.clear();
        self.reports.start_over();
        self.send(&FromWorker::Holds(self.jobs.keys().chain(self.reports.jobs()).collect()));
        Ok(())
    }

    fn has_lost_lease(&self) -> bool {
        self.pilot.as_ref().is_some_and(|pilot| pilot.lease.has_expired())
    }

    fn signalled(&mut self, signal: i32) {
        match signal {
            libc::SIGCHLD => {}
            libc::SIGCONT => self.delay_reports_until = Instant::now() + REPORT_DELAY,
            _ if self.has_lost_lease() => self.leave(StopReason::CutOff, Duration::ZERO),
            _ => self.leave(StopReason::Signalled, GRACE),
        }
    }

    fn leave(&mut self, why: StopReason, timeout: Duration) {
        let (since, until) = (Instant::now(), Instant::now() + timeout);
        if self.leaving.is_none() {
            self.send(&FromWorker::Leaving);
            let started = self.jobs.keys().chain(self.reports.jobs()).collect();
            self.leaving =
                Some(Leaving { why, since, until, started, was_dismissed: false, has_stopped: false });
            self.jobs.stop_all();
            self.reports.drop_held();
        }
        if let Some(leaving) = &mut self.leaving {
            leaving.until = leaving.until.min(until);
            leaving.was_dismissed |= why == StopReason::Dismissed;
        }
    }

    /// The time for which Slurm has suspended the pilot counts against no limit, as for any other job.
    fn leave_out_suspensions(&mut self, now: Instant) {
        let Some(pilot) = &mut self.pilot else { return };
        let more = pilot.lease.wake(now) - pilot.suspended;
        if !more.is_zero() {
            pilot.suspended += more;
            pilot.ends = pilot.ends.map(|ends| ends + more);
            self.connection.last_received += more;
            self.jobs.extend_time_limits(more);
        }
    }

    fn advance(&mut self) {
        let now = Instant::now();
        self.leave_out_suspensions(now);
        if self.has_lost_lease() {
            self.leave(StopReason::CutOff, Duration::ZERO);
        } else if self
            .pilot
            .as_ref()
            .and_then(|pilot| pilot.ends)
            .is_some_and(|ends| ends <= now + LAST_MOMENT)
        {
            self.leave(StopReason::OutOfTime, Duration::ZERO);
        }
        for (report, ran) in self.jobs.advance(now).into_iter().filter(|_| self.leaving.is_none()) {
            let delay = self.time_to_hold(&report, ran, now);
            self.reports.hold(report, now + delay);
        }
        for report in self.reports.take_due(now, self.version >= 3) {
            self.send(&report);
        }
        let has_no_jobs = self.jobs.is_empty() && self.version >= 3;
        if let Some(leaving) = self.leaving.as_mut().filter(|leaving| has_no_jobs && !leaving.has_stopped) {
            leaving.has_stopped = true;
            let stopped = leaving.last_message();
            self.send(&stopped);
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

    /// A pilot finishes its jobs without a dispatcher, and waits a while for the next one. Any other worker leaves.
    fn check_dispatcher(&mut self) {
        if self.connection.input.has_unread() {
            return;
        }
        let silence = self.connection.last_received.elapsed();
        let lost_after = self.remote.as_ref().map_or(Duration::MAX, Remote::lost_after);
        let is_lost = match self.pilot {
            Some(_) => {
                silence > lost_after && self.jobs.is_empty() && self.reports.are_settled(Instant::now())
            }
            None => self.connection.input.fd().is_none() || silence / 2 > lost_after,
        };
        if is_lost {
            self.leave(StopReason::CutOff, Duration::ZERO);
        } else if silence > lost_after / 4 && self.leaving.is_none() {
            self.save_reports(Instant::now(), None);
        }
    }

    /// Leaves the reports that were beyond doubt at `moment` in the inbox, if this node can reach it.
    fn save_reports(&mut self, moment: Instant, last_message: Option<FromWorker>) {
        let Some(pilot) = &mut self.pilot else { return };
        let count = self.reports.unsaved(moment).count();
        let messages = self.reports.unsaved(moment).cloned().chain(last_message);
        let entries: Vec<_> = messages.map(|message| Entry::Report(pilot.id, message)).collect();
        if !entries.is_empty() && pilot.inbox.append(&entries, None).is_ok() {
            pilot.inbox.finish();
            self.reports.note_saved(count);
        }
    }

    fn is_done(&self) -> bool {
        self.jobs.is_empty() && self.leaving.as_ref().is_some_and(|leaving| leaving.until <= Instant::now())
    }

    fn time_to_sleep(&self) -> Duration {
        if self.connection.input.has_unread() {
            return Duration::ZERO;
        }
        let now = Instant::now();
        let until = self.leaving.as_ref().map(|leaving| leaving.until).filter(|until| *until > now);
        let next = self.reports.next_due().into_iter().chain(until).chain(self.jobs.next_event(now)).min();
        let longest = Duration::from_millis(if self.pilot.is_some() { 500 } else { 2000 });
        next.map_or(longest, |next| next.saturating_duration_since(now).min(longest))
    }

    /// Where the dispatcher is gone, nothing else would pass on the outcomes, or end the allocation before its time limit.
    fn finish(mut self) -> io::Result<()> {
        let Some(leaving) = self.leaving.take().filter(|leaving| !leaving.was_dismissed) else {
            return Ok(());
        };
        self.save_reports(leaving.since, Some(leaving.last_message()));
        match (&self.remote, &self.node.allocation) {
            (Some(remote), Some(allocation)) => self.provider.release_now(remote, allocation),
            _ => Ok(()),
        }
    }
}

impl Leaving {
    fn last_message(&self) -> FromWorker {
        FromWorker::Stopped { why: self.why, started: self.started.clone() }
    }
}
