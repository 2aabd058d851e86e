//! The dispatcher: the one process that holds a pool's jobs and workers. It is detached from a client, or is a batch job.

mod backoff;
mod clients;
mod job;
mod job_table;
pub mod journal;
mod liveness;
mod own_job;
pub(crate) mod queries;
mod queue;
mod recovery;
mod releases;
mod scaling;
pub(crate) mod view;
mod waiting;
mod worker_handle;
mod workers;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use drmaa_core::job::Cause;
use drmaa_core::sys::host;
use drmaa_core::sys::supervise::{self, Signals};

use crate::client_connection::{ClientConnection, start_serving};
use crate::ownership::{Address, Departure, Ownership};
use crate::pool_dir::PoolDir;
use crate::provider::Provider;
use crate::work::Digest;
use crate::{inbox, relay};
use clients::RequestHandler;
use job_table::PoolJobTable;
use own_job::OwnJob;
use worker_handle::WorkerPhase;
use workers::Workers;

/// How long workers and the dispatcher stay once there is no client, for the next command of a script.
pub(crate) const LINGER: Duration = Duration::from_secs(2);
/// Workers are requested at most this often.
const SCALING_INTERVAL: Duration = Duration::from_millis(50);
/// After giving out jobs, a pilot pool waits this many times as long as that took.
const DISPATCH_SHARE: u32 = 3;
/// The longest sleep while there are workers or queued jobs. Without any it is [`LINGER`].
const TICK: Duration = Duration::from_millis(500);
/// The lock's time is renewed this often, to show other machines that the pool is in use.
const TOUCH_INTERVAL: Duration = Duration::from_secs(3600);
/// A pilot pool's journal is forced to the disk this long after a change, if no start has done that.
const SYNC_DELAY: Duration = Duration::from_millis(50);
/// If a round takes this long, the dispatcher has been held up, and its workers can't be blamed for their silence.
const STALL: Duration = Duration::from_secs(3);
/// The scheduler may stay silent, and then the next dispatcher settles the jobs of the lost workers.
const MAX_STOPPING: Duration = Duration::from_secs(20);
const SIGNALS: [i32; 6] =
    [libc::SIGCHLD, libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGXFSZ, libc::SIGURG];

struct Dispatcher {
    seat: Seat,
    listener: UnixListener,
    signals: Signals,
    table: PoolJobTable,
    workers: Workers,
    clients: Vec<ClientConnection>,
    had_client: Instant,
    last_round: Instant,
    next_tick: Instant,
    next_touch: Instant,
    next_scaling: Instant,
    next_dispatch: Instant,
    sync_at: Option<Instant>,
    /// Jobs or workers have changed since jobs were last given out, and since workers were last requested.
    must_dispatch: bool,
    must_scale: bool,
    /// Since then it takes no more requests. It exits once its workers have.
    stopping: Option<Instant>,
}

enum Seat {
    /// On its clients' machine. The lock makes it the pool's only dispatcher.
    Machine(File),
    Job(Box<OwnJob>),
}

/// The `main` of a dispatcher that a client starts.
pub fn main(folder: &Path, provider: &'static dyn Provider) -> io::Result<()> {
    let open = |dir: PoolDir, lock| {
        let signals = Signals::catch(&SIGNALS)?;
        let table = PoolJobTable::recover(dir.clone(), None)?;
        Ok(Dispatcher::new(Seat::Machine(lock), dir.listen()?, signals, table, provider))
    };
    start_serving(folder, open)?.map_or(Ok(()), Dispatcher::run)
}

/// The `main` of a dispatcher that is a batch job, which `command` submitted.
pub(crate) fn main_in_job(
    folder: &Path,
    command: Option<Digest>,
    provider: &'static dyn Provider,
) -> io::Result<()> {
    supervise::take_charge();
    let (signals, dir) = (Signals::catch(&SIGNALS)?, PoolDir::at(folder));
    let (allocation, node) =
        provider.own_place().ok_or(io::Error::other("this helper runs only as a batch job"))?;
    let address = Address { allocation, node, id: host::random() };
    let (listener, mut ownership) = (relay::listen(address.id)?, Ownership::claim(&dir, &address)?);
    let mut job = OwnJob::new(provider, dir.clone(), address.allocation, command, ownership.failures);
    job.advance(Instant::now());
    ownership.await_predecessors()?;
    ownership.verify()?;
    let table = PoolJobTable::recover(dir, Some(ownership))?;
    Dispatcher::new(Seat::Job(Box::new(job)), listener, signals, table, provider).run()
}

impl Dispatcher {
    fn new(
        seat: Seat,
        listener: UnixListener,
        signals: Signals,
        table: PoolJobTable,
        provider: &'static dyn Provider,
    ) -> Self {
        let now = Instant::now();
        Self {
            seat,
            listener,
            signals,
            workers: Workers::new(provider, &table),
            table,
            clients: Vec::new(),
            had_client: now,
            last_round: now,
            next_tick: now,
            next_touch: now + TOUCH_INTERVAL,
            next_scaling: now,
            next_dispatch: now,
            sync_at: None,
            must_dispatch: true,
            must_scale: true,
            stopping: None,
        }
    }

    fn run(mut self) -> io::Result<()> {
        loop {
            let now = Instant::now();
            self.advance(now);
            let _ = self.table.record(self.sync_at.take_if(|moment| *moment <= now).is_some());
            if self.must_hand_over(now) {
                return self.hand_over();
            }
            let wake = self.send(now);
            let has_no_workers = self.workers.handles.is_empty();
            if self.stopping.map_or(has_no_workers && self.is_idle(now), |since| {
                has_no_workers || now > since + MAX_STOPPING
            }) {
                return self.close();
            }
            self.receive(wake.saturating_duration_since(Instant::now()));
        }
    }

    fn close(mut self) -> io::Result<()> {
        drop((self.listener, self.clients));
        let job = match &mut self.seat {
            Seat::Machine(lock) => {
                let _ = std::fs::remove_file(self.table.dir.file("socket"));
                return self.table.compact(true).and_then(|()| lock.set_len(0));
            }
            Seat::Job(job) => job,
        };
        self.table.compact(true)?;
        let was_idle = self.stopping.is_none();
        let departure =
            Departure { was_idle, cancels: Vec::from_iter(job.last_successor().filter(|_| was_idle)) };
        self.table.ownership.iter().try_for_each(|ownership| ownership.leave(&departure))?;
        // A client that writes to the inbox after this look sees the departure, and submits another job.
        let unread = inbox::read(&self.table.dir.inbox(), &self.table.inbox_positions)?;
        if unread.iter().all(|file| file.entries.is_empty()) {
            departure.cancels.iter().try_for_each(|id| job.cancel(id))?;
        }
        Ok(())
    }

    fn must_hand_over(&self, now: Instant) -> bool {
        self.table.ownership.as_ref().is_some_and(|ownership| ownership.is_superseded)
            || matches!(&self.seat, Seat::Job(job) if job.is_out_of_time(now) && self.stopping.is_none())
    }

    /// Leaves the pilots at work, for the next dispatcher to connect to.
    fn hand_over(mut self) -> io::Result<()> {
        for worker in self.workers.handles {
            match worker.link {
                Some(link) if worker.record.is_some() && worker.phase != WorkerPhase::Leaving => {
                    link.abandon()
                }
                // It ends with this process.
                _ => {}
            }
        }
        let _ = self.table.journal.sync();
        self.table.ownership.iter().try_for_each(|ownership| ownership.leave(&Departure::default()))
    }

    fn has_no_clients(&self, now: Instant) -> bool {
        self.clients.is_empty() && now > self.had_client + LINGER
    }

    /// Whether the dispatcher can exit. Any jobs that are left wait for a client to act, and the journal keeps
    /// them. A batch job doesn't stay for clients that only look on.
    fn is_idle(&self, now: Instant) -> bool {
        (self.has_no_clients(now) || matches!(self.seat, Seat::Job(_)) && now > self.had_client + LINGER)
            && self.table.queue.is_empty()
            && !self.table.awaits_a_time()
            && self.workers.releases.is_empty()
    }

    fn stop(&mut self) {
        self.stopping.get_or_insert_with(Instant::now);
        self.clients.clear();
        self.workers
            .handles
            .iter_mut()
            .for_each(|worker| worker.dismiss(Cause::Lost, "was stopped with the dispatcher"));
    }

    /// Waits for input, and acts on it.
    fn receive(&mut self, timeout: Duration) {
        let listener = if self.stopping.is_some() { -1 } else { self.listener.as_raw_fd() };
        let own = [(self.signals.fd(), false), (listener, false)];
        let clients = self.clients.iter().map(|client| client.socket.interest());
        let interests: Vec<_> = own.into_iter().chain(clients).chain(self.workers.interests()).collect();
        let readable = supervise::wait_for(&interests, timeout);
        let (from_clients, from_workers) = readable[own.len()..].split_at(self.clients.len());
        let is_in_job = matches!(self.seat, Seat::Job(_));

        self.workers.read_output(from_workers, &mut self.table);
        let mut handler = RequestHandler { table: &mut self.table, workers: &mut self.workers };
        for (client, _) in self.clients.iter_mut().zip(from_clients).filter(|(_, is_readable)| **is_readable)
        {
            for request in client.receive() {
                if request.changes_jobs() {
                    self.had_client = Instant::now();
                }
                client.reply(&handler.answer(request));
            }
        }
        if !self.clients.is_empty() && (!is_in_job || !self.workers.handles.is_empty()) {
            self.had_client = Instant::now();
        }
        self.clients.retain(|client| !client.socket.is_closed);
        while let Some(stream) = readable[1].then(|| relay::accept(&self.listener)).flatten() {
            if is_in_job {
                // The proxy's earlier requests come first.
                self.workers.read_inbox(&mut self.table);
                self.clients.extend(ClientConnection::of_proxy(stream));
            } else {
                self.clients.extend(ClientConnection::of_client(stream));
            }
        }
        for signal in readable[0].then(|| self.signals.take()).into_iter().flatten() {
            match (signal, &mut self.seat) {
                (libc::SIGCHLD, _) => self.workers.reap(),
                (libc::SIGURG, Seat::Job(job)) => job.on_warning(),
                (libc::SIGXFSZ | libc::SIGURG, _) => {}
                _ => self.stop(),
            }
        }
    }

    /// Moves jobs and workers on.
    fn advance(&mut self, now: Instant) {
        if now > std::mem::replace(&mut self.last_round, now) + STALL {
            self.workers.handles.iter_mut().for_each(|worker| worker.liveness.excused = now);
        }
        let (is_tick, is_stopping) = (now >= self.next_tick, self.stopping.is_some());
        if is_tick {
            self.look_at_files();
        }
        self.table.move_waiting_jobs();
        self.workers.check(&mut self.table, now);
        self.table.move_waiting_jobs();
        self.must_dispatch |= std::mem::take(&mut self.table.queue.has_changed)
            | std::mem::take(&mut self.workers.has_changed)
            | is_tick;
        if self.must_dispatch && now >= self.next_dispatch {
            let began = Instant::now();
            if !is_stopping {
                self.workers.dispatch(&mut self.table, now);
            }
            if !self.table.dir.is_local() && self.table.journal.is_synced() {
                // Starts wait for the disk, so those that come meanwhile share the next wait.
                self.next_dispatch =
                    Instant::now() + (DISPATCH_SHARE * began.elapsed()).min(SCALING_INTERVAL);
            }
            self.table.move_waiting_jobs();
            (self.must_dispatch, self.must_scale) = (false, !self.table.queue.is_empty());
        }
        let is_asking = self
            .workers
            .handles
            .iter()
            .any(|worker| worker.phase == WorkerPhase::Working && worker.awaits_pong(now));
        let mut may_scale = !is_asking && !is_stopping && !self.must_dispatch;
        if let (Seat::Job(job), false) = (&mut self.seat, is_stopping) {
            job.advance(now);
            may_scale &= !job.holds_back_pilots(!self.workers.handles.is_empty());
            if job.needs_a_pilots_place() && self.workers.give_up_a_place() {
                job.note_freed_place();
            }
        }
        if self.must_scale && now >= self.next_scaling && may_scale {
            self.workers.scale_up(&mut self.table, now);
            self.table.move_waiting_jobs();
            (self.must_scale, self.next_scaling) = (false, now + SCALING_INTERVAL.max(20 * now.elapsed()));
        }
        if is_tick {
            self.tidy_up(now);
        }
        let is_quiet =
            self.workers.handles.is_empty() && self.table.queue.is_empty() && self.table.ownership.is_none();
        let next_tick = now + if is_quiet { LINGER } else { TICK };
        self.next_tick = if is_tick { next_tick } else { self.next_tick.min(next_tick) };
    }

    fn look_at_files(&mut self) {
        let sign = match self.seat {
            Seat::Machine(_) => self.table.dir.file("socket"),
            Seat::Job(_) => self.table.dir.folder().into(),
        };
        if self.stopping.is_none() && !sign.try_exists().unwrap_or(true) {
            // Its folder has been removed, so nobody can reach it any more.
            self.stop();
        } else if !self.table.dir.is_local() {
            self.workers.read_inbox(&mut self.table);
        }
    }

    fn tidy_up(&mut self, now: Instant) {
        let longest_idle = if self.has_no_clients(now) { Duration::ZERO } else { Duration::MAX };
        self.workers.release_idle(&self.table, longest_idle, now);
        if self.table.journal.is_bloated() {
            let _ = self.table.compact(false);
        }
        if self.table.record(!self.table.dir.is_local()).is_ok() {
            self.workers.handles.iter_mut().for_each(|worker| worker.acknowledge());
        }
        if let (Seat::Machine(lock), true) = (&self.seat, now >= self.next_touch) {
            let _ = lock.set_modified(SystemTime::now());
            self.next_touch = now + TOUCH_INTERVAL;
        }
    }

    /// Sends what is due, and tells when there is next something to do.
    fn send(&mut self, now: Instant) -> Instant {
        self.workers.links().for_each(|link| link.flush());
        let is_at_risk = !self.table.dir.is_local() && !self.table.journal.is_synced();
        self.sync_at = self.sync_at.or(Some(now + SYNC_DELAY)).filter(|_| is_at_risk);
        let has_work = self.must_dispatch || self.table.queue.has_changed;
        let dispatch = Some(self.next_dispatch).filter(|_| has_work && self.table.journal.trouble.is_none());
        // A question to the scheduler wakes nobody when it is answered.
        let is_asking = self.workers.handles.iter().any(|worker| worker.liveness.is_asking())
            || matches!(&self.seat, Seat::Job(job) if job.is_checking());
        let answer = is_asking.then(|| now + SCALING_INTERVAL);
        let mut wake =
            [dispatch, answer, self.sync_at].into_iter().flatten().fold(self.next_tick, Instant::min);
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
