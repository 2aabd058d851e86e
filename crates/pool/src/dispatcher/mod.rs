//! The dispatcher: one detached process with one thread, which holds a pool's jobs and workers.

mod backoff;
mod clients;
mod job;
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

use crate::pool_dir::PoolDir;
use crate::provider::Provider;
use clients::{ClientConnection, RequestHandler};
use job_table::PoolJobTable;
use socket::BufferedSocket;
use worker_handle::WorkerPhase;
use workers::Workers;

/// How long workers and the dispatcher stay once there is no client, for the next command of a script.
const LINGER: Duration = Duration::from_secs(2);
/// Workers are requested at most this often.
const SCALING_INTERVAL: Duration = Duration::from_millis(50);
/// The longest sleep while there are workers or queued jobs. Without any it is [`LINGER`].
const TICK: Duration = Duration::from_millis(500);
/// The lock's time is renewed this often, to show other machines that the pool is in use.
const TOUCH_INTERVAL: Duration = Duration::from_secs(3600);

struct Dispatcher {
    /// Its lock makes this the pool's only dispatcher, and it holds the process's id.
    lock: File,
    listener: UnixListener,
    signals: Signals,
    table: PoolJobTable,
    workers: Workers,
    clients: Vec<ClientConnection>,
    owner: String,
    host: String,
    had_client: Instant,
    next_tick: Instant,
    next_touch: Instant,
    next_scaling: Instant,
    /// Jobs or workers have changed since workers were last requested.
    must_scale: bool,
    /// It takes no more requests, and exits once its workers have.
    is_stopping: bool,
}

/// The dispatcher's `main`. It writes to descriptor 3 whether it could start.
pub fn main(folder: &Path, provider: &'static dyn Provider) -> io::Result<()> {
    // SAFETY: this is the first step of a helper process.
    #[allow(unsafe_code)]
    let mut verdict = UnixStream::from(unsafe { process::detach(1) }?.remove(0));
    let opened = Dispatcher::open(PoolDir::at(folder), provider);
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
    fn open(dir: PoolDir, provider: &'static dyn Provider) -> io::Result<Option<Self>> {
        std::env::set_current_dir("/")?;
        supervise::take_charge();
        let signals =
            Signals::catch(&[libc::SIGCHLD, libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGXFSZ])?;
        let mut lock = File::options().write(true).create(true).truncate(false).open(dir.file("lock"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        lock.set_len(0)?;
        lock.write_all(format!("{}\n", std::process::id()).as_bytes())?;
        let report = dir.file("crash");
        std::panic::set_hook(Box::new(move |panic| drop(std::fs::write(&report, format!("{panic}\n")))));
        dir.sweep();
        let table = PoolJobTable::recover(dir.clone())?;
        let _ = std::fs::remove_file(dir.file("socket"));
        let listener = dir.with_socket(|path| UnixListener::bind(path))?;
        listener.set_nonblocking(true)?;
        let now = Instant::now();
        Ok(Some(Self {
            lock,
            listener,
            signals,
            table,
            workers: Workers::new(provider),
            clients: Vec::new(),
            owner: host::user_name(host::uid()),
            host: host::hostname(),
            had_client: now,
            next_tick: now,
            next_touch: now + TOUCH_INTERVAL,
            next_scaling: now,
            must_scale: true,
            is_stopping: false,
        }))
    }

    fn run(mut self) -> io::Result<()> {
        loop {
            let now = Instant::now();
            self.advance(now);
            let wake = self.send(now);
            if self.workers.handles.is_empty() && (self.is_stopping || self.is_idle(now)) {
                break;
            }
            self.receive(wake.saturating_duration_since(Instant::now()));
        }
        let _ = std::fs::remove_file(self.table.dir.file("socket"));
        drop(self.listener);
        self.table.compact(true)?;
        self.lock.set_len(0)
    }

    fn has_no_clients(&self, now: Instant) -> bool {
        self.clients.is_empty() && now > self.had_client + LINGER
    }

    /// Whether the dispatcher can exit. Any jobs that are left wait for a client to act, and the journal keeps
    /// them.
    fn is_idle(&self, now: Instant) -> bool {
        self.has_no_clients(now)
            && self.table.queue.is_empty()
            && !self.table.awaits_a_time()
            && self.workers.releases.is_empty()
    }

    fn stop(&mut self) {
        self.is_stopping = true;
        self.clients.clear();
        self.workers
            .handles
            .iter_mut()
            .for_each(|worker| worker.dismiss(Cause::Lost, "was stopped with the dispatcher"));
    }

    /// Waits for input, and acts on it.
    fn receive(&mut self, timeout: Duration) {
        let listener = if self.is_stopping { -1 } else { self.listener.as_raw_fd() };
        let own = [(self.signals.fd(), false), (listener, false)];
        let clients = self.clients.iter().map(|client| client.socket.interest());
        let interests: Vec<_> = own.into_iter().chain(clients).chain(self.workers.interests()).collect();
        let readable = supervise::wait_for(&interests, timeout);
        let (from_clients, from_workers) = readable[own.len()..].split_at(self.clients.len());

        self.workers.read_output(from_workers, &mut self.table);
        let mut handler = RequestHandler {
            table: &mut self.table,
            workers: &mut self.workers,
            owner: &self.owner,
            host: &self.host,
        };
        for (client, _) in self.clients.iter_mut().zip(from_clients).filter(|(_, is_readable)| **is_readable)
        {
            client.serve(&mut handler);
        }
        if !self.clients.is_empty() {
            self.had_client = Instant::now();
        }
        self.clients.retain(|client| !client.socket.is_closed);
        while let Some((stream, _)) = readable[1].then(|| self.listener.accept().ok()).flatten() {
            if supervise::peer_uid(&stream) == Some(host::uid()) {
                self.clients.extend(BufferedSocket::new(stream).map(ClientConnection::greet));
            }
        }
        for signal in readable[0].then(|| self.signals.take()).into_iter().flatten() {
            match signal {
                libc::SIGCHLD => self.workers.reap(),
                libc::SIGXFSZ => {}
                _ => self.stop(),
            }
        }
    }

    /// Moves jobs and workers on.
    fn advance(&mut self, now: Instant) {
        let is_tick = now >= self.next_tick;
        if is_tick && !self.is_stopping && !self.table.dir.file("socket").try_exists().unwrap_or(true) {
            // Its folder has been removed, so nobody can reach it any more.
            self.stop();
        }
        self.table.move_waiting_jobs();
        self.workers.check(&mut self.table, now);
        self.table.move_waiting_jobs();
        let has_changed =
            std::mem::take(&mut self.table.queue.has_changed) | std::mem::take(&mut self.workers.has_changed);
        if (has_changed || is_tick) && !self.is_stopping {
            self.workers.dispatch(&mut self.table, now);
            self.table.move_waiting_jobs();
            self.must_scale = !self.table.queue.is_empty();
        }
        let is_asking = self
            .workers
            .handles
            .iter()
            .any(|worker| worker.phase == WorkerPhase::Working && worker.awaits_pong(now));
        if self.must_scale && now >= self.next_scaling && !is_asking && !self.is_stopping {
            self.workers.scale_up(&mut self.table, now);
            self.table.move_waiting_jobs();
            (self.must_scale, self.next_scaling) = (false, now + SCALING_INTERVAL.max(20 * now.elapsed()));
        }
        if is_tick {
            self.tidy_up(now);
        }
        let is_quiet = self.workers.handles.is_empty() && self.table.queue.is_empty();
        let next_tick = now + if is_quiet { LINGER } else { TICK };
        self.next_tick = if is_tick { next_tick } else { self.next_tick.min(next_tick) };
    }

    fn tidy_up(&mut self, now: Instant) {
        let longest_idle = if self.has_no_clients(now) { Duration::ZERO } else { Duration::MAX };
        self.workers.release_idle(&self.table, longest_idle, now);
        if self.table.journal.is_bloated() {
            let _ = self.table.compact(false);
        }
        if now >= self.next_touch {
            let _ = self.lock.set_modified(SystemTime::now());
            self.next_touch = now + TOUCH_INTERVAL;
        }
    }

    /// Writes out what has changed, and tells when there is next something to do.
    fn send(&mut self, now: Instant) -> Instant {
        let _ = self.table.journal.flush();
        self.workers.handles.iter_mut().for_each(|worker| worker.input.flush());
        let mut wake = if self.table.queue.has_changed && self.table.journal.trouble.is_none() {
            now
        } else {
            self.next_tick
        };
        for client in &mut self.clients {
            wake = wake.min(client.notify(self.table.cursor.position, now).unwrap_or(wake));
            client.socket.flush();
        }
        if self.must_scale && self.next_scaling > now {
            wake = wake.min(self.next_scaling);
        }
        if let Some(alarm) = self.table.next_alarm() {
            let left = alarm.saturating_mul(1000) - jiff::Timestamp::now().as_millisecond();
            wake = wake.min(now + Duration::from_millis(left.clamp(1, 60_000) as u64));
        }
        wake
    }
}
