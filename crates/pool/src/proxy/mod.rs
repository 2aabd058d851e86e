//! The process that stands between a machine's clients and a dispatcher in a batch job.
//!
//! It passes requests on through one relay. While there is no dispatcher, or none that it can reach, it answers from the
//! pool's files and leaves requests in the inbox. Only the last moments of a [`BURST`] can be lost with its machine.

mod job_queue;
mod offline;
mod uplink;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::{Duration, Instant};

use drmaa_core::sys::host;
use drmaa_core::sys::supervise::{self, Signals};

use crate::client_connection::{ClientConnection, start_serving};
use crate::dispatcher::{LINGER, queries};
use crate::ownership::Owner;
use crate::pool_dir::PoolDir;
use crate::protocol::{Found, Reply, Request};
use crate::provider::Provider;
use crate::relay;
use crate::work::{Context, Digest, NumberedSubmission, Submission};
use offline::Offline;
use uplink::{Event, Uplink};

/// The pool's files are looked at this often after a request, and less often as time passes.
const LOOKS: Range<Duration> = Duration::from_millis(25)..Duration::from_secs(1);
/// Without clients, it keeps trying for this long to get a dispatcher job for the work that waits.
const PERSISTENCE: Duration = Duration::from_secs(600);
/// Holds the job numbers that the last proxy on this machine left unused.
const SPARE_NUMBERS: &str = "spare-numbers";
/// A submission that follows the reply to another within this time is part of a burst.
const BURST: Duration = Duration::from_millis(10);
const MAX_UNANSWERED: usize = 2000;

type ClientId = u64;
/// For a request whose client has had its reply.
const NOBODY: ClientId = 0;

struct Proxy {
    /// This machine's own folder, with the socket.
    dir: PoolDir,
    pool: PoolDir,
    lock: File,
    listener: UnixListener,
    signals: Signals,
    clients: BTreeMap<ClientId, ClientConnection>,
    next_client: ClientId,
    had_client: Instant,
    had_request: Instant,
    last_accepted: Option<Instant>,
    user: String,
    next_look: Instant,
    contexts: HashMap<Digest, Context>,
    numbers: Range<u64>,
    /// How often jobs have changed.
    changes: u64,
    uplink: Uplink,
    offline: Offline,
}

pub fn main(folder: &Path, pool: &Path, provider: &'static dyn Provider) -> io::Result<()> {
    let open = |dir: PoolDir, lock| {
        let (pool, now) = (PoolDir::at(pool), Instant::now());
        // They are removed before use, so that a crash can't lead to their being used twice.
        let spare =
            std::fs::read(dir.file(SPARE_NUMBERS)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let is_taken =
            std::fs::remove_file(dir.file(SPARE_NUMBERS)).and_then(|()| File::open(dir.folder())?.sync_all());
        Ok(Proxy {
            signals: Signals::catch(&[
                libc::SIGCHLD,
                libc::SIGTERM,
                libc::SIGINT,
                libc::SIGHUP,
                libc::SIGXFSZ,
            ])?,
            listener: dir.listen()?,
            lock,
            clients: BTreeMap::new(),
            next_client: 0,
            had_client: now,
            had_request: now,
            last_accepted: None,
            user: host::user_name(host::uid()),
            next_look: now,
            contexts: HashMap::new(),
            numbers: spare.filter(|_| is_taken.is_ok()).unwrap_or_default(),
            changes: 0,
            uplink: Uplink::new(provider, pool.clone()),
            offline: Offline::new(provider, pool.clone()),
            dir,
            pool,
        })
    };
    start_serving(folder, open)?.map_or(Ok(()), Proxy::run)
}

impl Proxy {
    fn run(mut self) -> io::Result<()> {
        loop {
            let now = Instant::now();
            if now >= self.next_look {
                self.look(now);
            }
            let mut wake = self.next_look;
            for client in self.clients.values_mut() {
                wake = wake.min(client.notify(self.changes, now).unwrap_or(wake));
                client.socket.flush();
            }
            self.uplink.flush();
            let stay =
                if self.offline.lacks_a_dispatcher() && !self.uplink.is_up() { PERSISTENCE } else { LINGER };
            let is_idle =
                self.clients.is_empty() && self.uplink.unanswered() == 0 && now > self.had_client + stay;
            if is_idle || !self.receive(wake.saturating_duration_since(now)) {
                break;
            }
        }
        let _ = std::fs::remove_file(self.dir.file("socket"));
        self.offline.finish_file();
        std::fs::write(self.dir.file(SPARE_NUMBERS), serde_json::to_vec(&self.numbers)?)?;
        self.lock.set_len(0)?;
        // The next proxy must not wait for this one's questions to the scheduler.
        drop((self.listener, self.lock));
        self.offline.finish();
        Ok(())
    }

    /// Follows the pool's dispatchers as they come and go.
    fn look(&mut self, now: Instant) {
        if let Ok(owner) = Owner::of(&self.pool) {
            let events = self.uplink.follow(owner.as_ref(), !self.clients.is_empty(), now);
            self.act_on(events);
        }
        if self.uplink.is_up() {
            self.offline.close();
        } else if !self.uplink.holds_requests() {
            self.changes += u64::from(self.offline.refresh());
        }
        if now > self.had_request + LOOKS.end {
            self.offline.finish_file();
        }
        let pause = if self.uplink.is_up() { LOOKS.end } else { (now - self.had_request) / 8 };
        self.next_look = Instant::now() + pause.clamp(LOOKS.start, LOOKS.end);
    }

    /// Waits for input, and acts on it. Tells whether to go on.
    fn receive(&mut self, timeout: Duration) -> bool {
        let own = [(self.signals.fd(), false), (self.listener.as_raw_fd(), false)];
        let clients = self.clients.values().map(|client| client.socket.interest());
        let interests: Vec<_> = own.into_iter().chain(self.uplink.interests()).chain(clients).collect();
        let readable = supervise::wait_for(&interests, timeout);

        let events = self.uplink.read(&readable[2..4]);
        self.act_on(events);
        let mut requests = Vec::new();
        for ((&id, client), _) in
            self.clients.iter_mut().zip(&readable[4..]).filter(|(_, is_readable)| **is_readable)
        {
            requests.extend(client.receive().into_iter().map(|request| (id, request)));
        }
        requests.into_iter().for_each(|(id, request)| self.on_request(id, request));
        if !self.clients.is_empty() {
            self.had_client = Instant::now();
        }
        self.clients.retain(|_, client| !client.socket.is_closed);
        while let Some(stream) = readable[1].then(|| relay::accept(&self.listener)).flatten() {
            self.next_client += 1;
            self.clients.extend(ClientConnection::of_client(stream).map(|client| (self.next_client, client)));
            if !self.uplink.is_up() {
                self.next_look = Instant::now();
            }
        }
        let signals = if readable[0] { self.signals.take() } else { Vec::new() };
        while let Some(child) = signals.contains(&libc::SIGCHLD).then(supervise::reap).flatten() {
            self.uplink.reaped(child.pid);
        }
        signals.iter().all(|signal| matches!(*signal, libc::SIGCHLD | libc::SIGXFSZ))
    }

    fn on_request(&mut self, client: ClientId, request: Request) {
        if request.changes_jobs() {
            self.had_request = Instant::now();
            if !self.uplink.is_up() {
                self.next_look = self.next_look.min(self.had_request + LOOKS.start);
            }
        }
        let request = self.numbered(request);
        if let Ok(Request::SubmitNumbered(numbered, _)) = &request
            && self.accept_early(client, numbered)
        {
            return request.into_iter().for_each(|request| self.uplink.send(NOBODY, request, &self.contexts));
        }
        match request {
            Ok(request) if self.uplink.is_up() || self.uplink.holds_requests() => {
                self.uplink.send(client, request, &self.contexts)
            }
            Ok(request) => self.act_on(vec![Event::Undelivered(client, request)]),
            Err(reply) => self.act_on(vec![Event::Answered(client, *reply)]),
        }
    }

    /// In a burst, a job that the dispatcher could not refuse is accepted once the inbox has it, since the way through the
    /// relay and back takes longer than a short job runs. Tells whether it was.
    fn accept_early(&mut self, client: ClientId, numbered: &NumberedSubmission) -> bool {
        let Submission { terms, context, .. } = &numbered.submission;
        let is_accepted = self.uplink.is_up()
            && self.uplink.unanswered() < MAX_UNANSWERED
            && self.last_accepted.is_some_and(|last| last.elapsed() < BURST)
            && !numbered.is_repeat
            && terms.deadline.is_none()
            && terms.dependency.conditions.is_empty()
            && self.offline.keep(numbered, &self.contexts[context]).is_ok();
        if is_accepted {
            self.act_on(vec![Event::Answered(client, queries::accepted(numbered, &self.user))]);
        }
        is_accepted
    }

    /// A submission gets its number here, so that it is the same job through the relay and through the inbox.
    fn numbered(&mut self, request: Request) -> Result<Request, Box<Reply>> {
        let Request::Submit { submission, context, is_repeat } = request else { return Ok(request) };
        self.contexts.extend(context.map(|context| (submission.context, *context)));
        if !self.contexts.contains_key(&submission.context) {
            return Err(Box::new(Reply::NeedsContext));
        }
        if self.numbers.is_empty() {
            let refused = |error| Reply::Refused(self.pool.unwritable(&error));
            self.numbers = self.pool.claim_numbers(self.numbers.end).map_err(refused)?;
        }
        let number = self.numbers.start;
        self.numbers.start += 1;
        let numbered = NumberedSubmission { number, time: host::now(), submission: *submission, is_repeat };
        Ok(Request::SubmitNumbered(Box::new(numbered), None))
    }

    fn act_on(&mut self, events: Vec<Event>) {
        for event in events {
            let (client, mut reply) = match event {
                Event::Answered(client, reply) => (client, reply),
                Event::Undelivered(client, request) => (client, self.offline.answer(request, &self.contexts)),
                Event::Unsent(client, request) => {
                    self.uplink.send(client, request, &self.contexts);
                    continue;
                }
                Event::Changed => {
                    self.changes += 1;
                    continue;
                }
            };
            match &mut reply {
                Reply::Submitted(..) if client != NOBODY => self.last_accepted = Some(Instant::now()),
                // Only this machine could give out those numbers, and it has not.
                Reply::Jobs(jobs, _) => jobs
                    .iter_mut()
                    .filter(|(key, _)| self.numbers.contains(&key.number))
                    .for_each(|(_, found)| *found = Found::Nowhere),
                _ => {}
            }
            self.clients.get_mut(&client).into_iter().for_each(|client| client.reply(&reply));
        }
    }
}
