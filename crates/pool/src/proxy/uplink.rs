//! A proxy's relay to the dispatcher, and the requests that are under way on it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use super::ClientId;
use crate::channel::Line;
use crate::dispatcher_job::DispatcherJob;
use crate::link::Link;
use crate::ownership::Owner;
use crate::pool_dir::PoolDir;
use crate::protocol::{Reply, Request};
use crate::provider::Provider;
use crate::relay;
use crate::work::{Context, Digest};

/// Requests wait this long for a relay that is starting. The files can answer them too, though with less detail.
const PATIENCE: Duration = Duration::from_secs(2);
/// A relay that stays silent for so long is given up. A client waits longer.
const TIMEOUT: Duration = Duration::from_secs(12);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub enum Event {
    Answered(ClientId, Reply),
    /// The dispatcher may or may not have had it.
    Undelivered(ClientId, Request),
    /// It has to be sent, or sent again.
    Unsent(ClientId, Request),
    Changed,
}

pub struct Uplink {
    provider: &'static dyn Provider,
    pool: PoolDir,
    link: Option<Link>,
    /// The dispatcher that the last relay was for, and how many relays to it have failed in a row.
    generation: u64,
    failures: u32,
    retry_at: Instant,
    is_up: bool,
    /// Until then, requests wait for it to come up.
    holds_until: Option<Instant>,
    /// Since when it has owed an answer.
    waiting_since: Instant,
    /// They are answered in order.
    unanswered: VecDeque<(ClientId, Request)>,
    /// Those that the dispatcher has been sent.
    contexts: HashSet<Digest>,
}

impl Uplink {
    pub fn new(provider: &'static dyn Provider, pool: PoolDir) -> Self {
        let now = Instant::now();
        Self {
            provider,
            pool,
            link: None,
            generation: 0,
            failures: 0,
            retry_at: now,
            is_up: false,
            holds_until: None,
            waiting_since: now,
            unanswered: VecDeque::new(),
            contexts: HashSet::new(),
        }
    }

    pub fn is_up(&self) -> bool {
        self.is_up
    }

    pub fn unanswered(&self) -> usize {
        self.unanswered.len()
    }

    pub fn holds_requests(&self) -> bool {
        self.holds_until.is_some()
    }

    pub fn interests(&self) -> [(RawFd, bool); 2] {
        Link::interests(self.link.as_ref())
    }

    pub fn flush(&self) {
        self.link.iter().filter(|_| self.is_up).for_each(Link::flush);
    }

    pub fn reaped(&mut self, pid: u32) {
        self.link.iter_mut().for_each(|link| _ = link.pid.take_if(|own| *own == pid));
    }

    /// Keeps a relay to the pool's present dispatcher, if there is one and it `is_wanted`.
    pub fn follow(&mut self, owner: Option<&Owner>, is_wanted: bool, now: Instant) -> Vec<Event> {
        let present = owner.filter(|owner| owner.departure.is_none());
        let is_overdue = (!self.is_up || !self.unanswered.is_empty()) && now > self.waiting_since + TIMEOUT;
        let mut events = Vec::new();
        if self.link.is_some()
            && (is_overdue || present.is_none_or(|owner| owner.generation != self.generation))
        {
            events = self.disconnect(now);
        } else if self.holds_until.take_if(|until| now > *until).is_some() {
            events = self.take_back();
        }
        if let Some(owner) = present.filter(|_| is_wanted && self.link.is_none()) {
            if owner.generation != self.generation {
                (self.generation, self.failures, self.retry_at) = (owner.generation, 0, now);
            }
            if now >= self.retry_at && self.connect(owner, now).is_err() {
                self.disconnect(now);
            }
        }
        events
    }

    fn connect(&mut self, owner: &Owner, now: Instant) -> io::Result<()> {
        let (launcher, address) = (DispatcherJob::read(&self.pool)?.launcher, owner.address());
        let arguments = self.provider.arguments_to_join(&address.allocation, &address.node);
        let argv: Vec<_> =
            [launcher.into()].into_iter().chain(arguments).chain(relay::command(address.id)?).collect();
        self.link = Some(Link::start(self.provider, &argv, None)?);
        (self.waiting_since, self.holds_until) = (now, (self.failures == 0).then_some(now + PATIENCE));
        Ok(())
    }

    fn disconnect(&mut self, now: Instant) -> Vec<Event> {
        self.link.take().into_iter().for_each(|link| link.signal(libc::SIGKILL));
        self.retry_at = now + (Duration::from_secs(1) * 2u32.pow(self.failures.min(16))).min(LONGEST_PAUSE);
        (self.failures, self.is_up, self.holds_until) = (self.failures + 1, false, None);
        self.contexts.clear();
        let mut events = self.take_back();
        events.push(Event::Changed);
        events
    }

    fn take_back(&mut self) -> Vec<Event> {
        self.unanswered.drain(..).map(|(client, request)| Event::Undelivered(client, request)).collect()
    }

    /// Before the relay is up, this only keeps the request.
    pub fn send(&mut self, client: ClientId, mut request: Request, contexts: &HashMap<Digest, Context>) {
        if let Some(link) = self.link.as_ref().filter(|_| self.is_up) {
            if let Request::SubmitNumbered(numbered, context) = &mut request {
                let digest = numbered.submission.context;
                *context =
                    contexts.get(&digest).filter(|_| self.contexts.insert(digest)).cloned().map(Box::new);
            }
            link.send(&request);
            if self.unanswered.is_empty() {
                self.waiting_since = Instant::now();
            }
        }
        self.unanswered.push_back((client, request));
    }

    /// `readable` answers [`Self::interests`].
    pub fn read(&mut self, readable: &[bool]) -> Vec<Event> {
        let Some(link) = &mut self.link else { return Vec::new() };
        let (lines, is_closed, mut events) = (link.read(readable), link.is_closed(), Vec::new());
        for line in lines {
            let Line::Message(reply) = line else { continue };
            self.waiting_since = Instant::now();
            if !self.is_up {
                (self.is_up, self.holds_until, self.failures) = (true, None, 0);
                events.extend(
                    self.unanswered.drain(..).map(|(client, request)| Event::Unsent(client, request)),
                );
            }
            if let Reply::Changed = reply {
                events.push(Event::Changed);
            } else if let Some((client, request)) = self.unanswered.pop_front() {
                events.push(match (reply, &request) {
                    (Reply::NeedsContext, Request::SubmitNumbered(numbered, _)) => {
                        self.contexts.remove(&numbered.submission.context);
                        Event::Unsent(client, request)
                    }
                    (reply, _) => Event::Answered(client, reply),
                });
            }
        }
        if is_closed {
            events.extend(self.disconnect(Instant::now()));
        }
        events
    }
}
