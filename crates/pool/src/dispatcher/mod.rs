//! The dispatcher: one detached process with one thread, which holds a pool's jobs and workers.

mod clients;
mod job_table;
pub mod journal;
mod queue;
mod recovery;
mod releases;
mod scaling;
mod socket;
mod waiting;
mod worker_handle;
mod workers;

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::Cause;
use drmaa_core::sys::supervise::{self, Signals};
use drmaa_core::sys::{host, process};
use drmaa_core::wire;

use crate::pool_dir::Home;
use crate::provider::Provider;
use clients::{Client, Desk};
use job_table::Ledger;
use socket::Link;
use worker_handle::Phase;
use workers::Fleet;

/// How long workers and the dispatcher stay once there is no client, for the next command of a script.
const LINGER: Duration = Duration::from_secs(2);
/// Workers are ordered at most this often.
const ORDER_INTERVAL: Duration = Duration::from_millis(50);
/// The longest sleep while there are workers or queued jobs. Without any it is [`LINGER`].
const TICK: Duration = Duration::from_millis(500);
/// The lock's time is renewed this often, to show other machines that the pool is in use.
const TOUCH_INTERVAL: Duration = Duration::from_secs(3600);

struct Dispatcher {
    /// Its lock makes this the pool's only dispatcher, and it holds the process's id.
    lock: File,
    listener: UnixListener,
    signals: Signals,
    ledger: Ledger,
    fleet: Fleet,
    clients: Vec<Client>,
    owner: String,
    host: String,
    had_client: Instant,
    next_tick: Instant,
    next_touch: Instant,
    next_order: Instant,
    /// Jobs or workers have changed since workers were last ordered.
    owes_order: bool,
    /// It takes no more requests, and exits once its workers have.
    is_stopping: bool,
}

/// Descriptor 3 gets the verdict for the client that started it.
pub fn main(folder: &Path, provider: &'static dyn Provider) -> io::Result<()> {
    let mut verdict = UnixStream::from(process::detach(1)?.remove(0));
    let opened = Dispatcher::open(Home::at(folder), provider);
    let answer: Result<()> = opened.as_ref().map(|_| ()).map_err(|error| {
        let is_full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        let kind = if is_full { ErrorKind::OutOfResource } else { ErrorKind::Init };
        kind.because(format!("can't open the pool's journal in {}: {error}", folder.display()))
    });
    let _ = wire::send(&mut verdict, &answer);
    drop(verdict);
    opened?.map_or(Ok(()), Dispatcher::run)
}

impl Dispatcher {
    /// `None` if the pool has a dispatcher already.
    fn open(home: Home, provider: &'static dyn Provider) -> io::Result<Option<Self>> {
        std::env::set_current_dir("/")?;
        supervise::take_charge();
        let signals =
            Signals::catch(&[libc::SIGCHLD, libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGXFSZ])?;
        let mut lock = File::options().write(true).create(true).truncate(false).open(home.file("lock"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        lock.set_len(0)?;
        lock.write_all(format!("{}\n", std::process::id()).as_bytes())?;
        let report = home.file("crash");
        std::panic::set_hook(Box::new(move |panic| drop(std::fs::write(&report, format!("{panic}\n")))));
        home.sweep();
        let ledger = Ledger::recover(home.clone())?;
        let _ = std::fs::remove_file(home.file("socket"));
        let listener = home.with_socket(|path| UnixListener::bind(path))?;
        listener.set_nonblocking(true)?;
        let now = Instant::now();
        Ok(Some(Self {
            lock,
            listener,
            signals,
            ledger,
            fleet: Fleet::new(provider),
            clients: Vec::new(),
            owner: host::user_name(host::uid()),
            host: host::hostname(),
            had_client: now,
            next_tick: now,
            next_touch: now + TOUCH_INTERVAL,
            next_order: now,
            owes_order: true,
            is_stopping: false,
        }))
    }

    fn run(mut self) -> io::Result<()> {
        loop {
            let now = Instant::now();
            self.advance(now);
            let wake = self.send(now);
            if self.fleet.hands.is_empty() && (self.is_stopping || self.is_idle(now)) {
                break;
            }
            self.receive(wake.saturating_duration_since(Instant::now()));
        }
        let _ = std::fs::remove_file(self.ledger.home.file("socket"));
        drop(self.listener);
        self.ledger.compact(true)?;
        self.lock.set_len(0)
    }

    fn is_deserted(&self, now: Instant) -> bool {
        self.clients.is_empty() && now > self.had_client + LINGER
    }

    /// Whatever jobs are left wait for a client's word, and can do that in the journal.
    fn is_idle(&self, now: Instant) -> bool {
        self.is_deserted(now)
            && self.ledger.queue.is_empty()
            && !self.ledger.awaits_a_time()
            && self.fleet.releases.is_empty()
    }

    fn stop(&mut self) {
        self.is_stopping = true;
        self.clients.clear();
        self.fleet
            .hands
            .iter_mut()
            .for_each(|hand| hand.dismiss(Cause::Lost, "was stopped with the dispatcher"));
    }

    /// Waits for input, and acts on it.
    fn receive(&mut self, timeout: Duration) {
        let listener = if self.is_stopping { -1 } else { self.listener.as_raw_fd() };
        let own = [(self.signals.fd(), false), (listener, false)];
        let clients = self.clients.iter().map(|client| client.link.interest());
        let interests: Vec<_> = own.into_iter().chain(clients).chain(self.fleet.interests()).collect();
        let readable = supervise::wait_for(&interests, timeout);
        let (from_clients, from_workers) = readable[own.len()..].split_at(self.clients.len());

        self.fleet.listen(from_workers, &mut self.ledger);
        let mut desk =
            Desk { ledger: &mut self.ledger, fleet: &mut self.fleet, owner: &self.owner, host: &self.host };
        for (client, _) in self.clients.iter_mut().zip(from_clients).filter(|(_, is_readable)| **is_readable)
        {
            client.serve(&mut desk);
        }
        if !self.clients.is_empty() {
            self.had_client = Instant::now();
        }
        self.clients.retain(|client| !client.link.is_closed);
        while let Some((stream, _)) = readable[1].then(|| self.listener.accept().ok()).flatten() {
            if supervise::peer_uid(&stream) == Some(host::uid()) {
                self.clients.extend(Link::new(stream).map(Client::greet));
            }
        }
        for signal in readable[0].then(|| self.signals.take()).into_iter().flatten() {
            match signal {
                libc::SIGCHLD => self.fleet.reap(),
                libc::SIGXFSZ => {}
                _ => self.stop(),
            }
        }
    }

    /// Moves jobs and workers on.
    fn advance(&mut self, now: Instant) {
        let is_tick = now >= self.next_tick;
        if is_tick && !self.is_stopping && !self.ledger.home.file("socket").try_exists().unwrap_or(true) {
            // Its folder has been removed, so nobody can reach it any more.
            self.stop();
        }
        self.ledger.settle();
        self.fleet.check(&mut self.ledger, now);
        self.ledger.settle();
        let has_changed =
            std::mem::take(&mut self.ledger.queue.has_changed) | std::mem::take(&mut self.fleet.has_changed);
        if (has_changed || is_tick) && !self.is_stopping {
            self.fleet.dispatch(&mut self.ledger, now);
            self.ledger.settle();
            self.owes_order = !self.ledger.queue.is_empty();
        }
        let is_asking =
            self.fleet.hands.iter().any(|hand| hand.phase == Phase::Working && hand.is_being_asked(now));
        if self.owes_order && now >= self.next_order && !is_asking && !self.is_stopping {
            self.fleet.provide(&mut self.ledger, now);
            self.ledger.settle();
            (self.owes_order, self.next_order) = (false, now + ORDER_INTERVAL.max(20 * now.elapsed()));
        }
        if is_tick {
            self.tidy_up(now);
        }
        let is_quiet = self.fleet.hands.is_empty() && self.ledger.queue.is_empty();
        let next_tick = now + if is_quiet { LINGER } else { TICK };
        self.next_tick = if is_tick { next_tick } else { self.next_tick.min(next_tick) };
    }

    fn tidy_up(&mut self, now: Instant) {
        let longest_idle = if self.is_deserted(now) { Duration::ZERO } else { Duration::MAX };
        self.fleet.release_idle(&self.ledger, longest_idle, now);
        if self.ledger.journal.is_bloated() {
            let _ = self.ledger.compact(false);
        }
        if now >= self.next_touch {
            let _ = self.lock.set_modified(SystemTime::now());
            self.next_touch = now + TOUCH_INTERVAL;
        }
    }

    /// Writes out what has changed, and tells when there is next something to do.
    fn send(&mut self, now: Instant) -> Instant {
        let _ = self.ledger.journal.flush();
        self.fleet.hands.iter_mut().for_each(|hand| hand.input.flush());
        let mut wake = if self.ledger.queue.has_changed && self.ledger.journal.trouble.is_none() {
            now
        } else {
            self.next_tick
        };
        for client in &mut self.clients {
            wake = wake.min(client.cue(self.ledger.cursor.position, now).unwrap_or(wake));
            client.link.flush();
        }
        if self.owes_order && self.next_order > now {
            wake = wake.min(self.next_order);
        }
        if let Some(alarm) = self.ledger.next_alarm() {
            let left = alarm.saturating_mul(1000) - jiff::Timestamp::now().as_millisecond();
            wake = wake.min(now + Duration::from_millis(left.clamp(1, 60_000) as u64));
        }
        wake
    }
}
