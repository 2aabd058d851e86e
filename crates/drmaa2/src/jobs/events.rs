//! Tells one listener of each new state of the jobs in this process's open sessions.
//!
//! The listener runs on a thread of its own with no lock held, one event at a time. It may block, and it
//! may call the library.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::JobId;
use drmaa_core::sys::signal;
use drmaa_core::sys::sync::{Condvar, Mutex, PerProcess};

use crate::info::JobState;

/// The most events that wait for a slow listener. Later ones are dropped.
const MAX_WAITING: usize = 1_000_000;
/// How long a change of listener waits for the old one to return. It may be blocked on the caller.
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub job: JobId,
    pub session: Arc<str>,
    pub state: JobState,
}

pub type Listener = Arc<dyn Fn(Event) + Send + Sync>;

struct EventQueue {
    listener: Option<Listener>,
    /// The open sessions, each with its number of subscriptions.
    open: BTreeMap<String, usize>,
    delivery: PerProcess<Delivery>,
}

#[derive(Default)]
struct Delivery {
    waiting: VecDeque<Event>,
    thread: Option<ThreadId>,
    /// How many deliveries have begun, and how many of them have ended.
    begun: u64,
    ended: u64,
}

static EVENTS: Mutex<EventQueue> = Mutex::new(EventQueue {
    listener: None,
    open: BTreeMap::new(),
    delivery: PerProcess::new(Delivery { waiting: VecDeque::new(), thread: None, begun: 0, ended: 0 }),
});
static CHANGED: Condvar = Condvar::new();

/// Replaces the listener. The old one is not called again once this has returned.
pub fn listen(listener: Option<Listener>) -> Result<()> {
    let mut events = EVENTS.lock();
    if listener.is_some() {
        events.delivery.get().ensure_thread()?;
    } else {
        events.delivery.get().waiting = VecDeque::new();
    }
    events.listener = listener;
    CHANGED.notify_all();
    let is_the_listener = events.delivery.get().thread == Some(std::thread::current().id());
    let (begun, deadline) = (events.delivery.get().begun, Instant::now() + TIMEOUT);
    while !is_the_listener && events.delivery.get().ended < begun && Instant::now() < deadline {
        events = CHANGED.wait(events, Some(deadline));
    }
    Ok(())
}

/// A session has events only while one of these exists. Calls on a closed session's jobs cause none.
pub(super) struct Subscription(String);

impl Subscription {
    pub fn to(session: &str) -> Self {
        *EVENTS.lock().open.entry(session.into()).or_default() += 1;
        Self(session.into())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let open = &mut EVENTS.lock().open;
        match open.get_mut(&self.0) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(open.remove(&self.0)),
        }
    }
}

pub(super) fn publish(session: &Arc<str>, job: &JobId, state: JobState) {
    let mut events = EVENTS.lock();
    let is_wanted = events.listener.is_some() && events.open.contains_key(&**session);
    if is_wanted
        && events.delivery.get().waiting.len() < MAX_WAITING
        && events.delivery.get().ensure_thread().is_ok()
    {
        events.delivery.get().waiting.push_back(Event { job: job.clone(), session: session.clone(), state });
        CHANGED.notify_all();
    }
}

impl Delivery {
    fn ensure_thread(&mut self) -> Result<()> {
        if self.thread.is_none() {
            let thread = signal::spawn_thread("drmaa-events", deliver).map_err(|error| {
                ErrorKind::OutOfResource.because(format!("can't start the thread for events: {error}"))
            })?;
            self.thread = Some(thread.thread().id());
        }
        Ok(())
    }
}

fn deliver() {
    let mut events = EVENTS.lock();
    while let Some(listener) = events.listener.clone() {
        let Some(event) = events.delivery.get().waiting.pop_front() else {
            events = CHANGED.wait(events, None);
            continue;
        };
        events.delivery.get().begun += 1;
        drop(events);
        listener(event);
        events = EVENTS.lock();
        let delivery = events.delivery.get();
        delivery.ended = delivery.begun;
        CHANGED.notify_all();
    }
    events.delivery.get().thread = None;
}
