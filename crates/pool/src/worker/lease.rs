//! A pilot's right to go on running its jobs.
//!
//! The dispatcher runs a lost pilot's jobs again only after it has stopped its heartbeats, the scheduler has ended the
//! allocation, and `lost_after` has passed. So the jobs may run for that long after a heartbeat was sent, or after the
//! scheduler said that the allocation goes on. A thread of its own sees to that, since starting a job can block.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use drmaa_core::sys::supervise;
use drmaa_core::sys::sync::Mutex;

use super::input::Input;
use super::jobs::GRACE;
use super::tree::ProcessTree;
use crate::background::Background;
use crate::channel::{self, FromWorker};
use crate::provider::Provider;
use crate::work::Remote;

const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// If neither thread has run for this long, the pilot has been suspended.
const SUSPENSION: Duration = Duration::from_millis(1500);

pub struct Lease(Arc<Mutex<State>>);

/// The way to and from the dispatcher.
pub struct Channel {
    pub input: Arc<Input>,
    pub output: Arc<File>,
    /// Heartbeats count their time from here.
    pub began: Instant,
}

struct State {
    /// The latest moment at which the jobs are known to have been this pilot's.
    confirmed: Instant,
    /// When either thread last ran, and when the main one did.
    awake: Instant,
    main_awake: Instant,
    suspended: Duration,
    expired: Option<Instant>,
    channel: Channel,
    /// How long the pilot had been suspended when that was opened.
    suspended_earlier: Duration,
}

impl State {
    fn wake(&mut self, now: Instant) {
        let gap = now.saturating_duration_since(self.awake);
        if gap > SUSPENSION {
            // The jobs have stood still too.
            (self.suspended, self.confirmed) = (self.suspended + gap, now.min(self.confirmed + gap));
        }
        self.awake = self.awake.max(now);
    }

    fn alive(&self) -> FromWorker {
        FromWorker::Alive { suspended_seconds: (self.suspended - self.suspended_earlier).as_secs() }
    }
}

impl Lease {
    /// `allocation` is given if it is this worker's own.
    pub fn start(
        provider: &'static dyn Provider,
        remote: Remote,
        allocation: Option<String>,
        channel: Channel,
    ) -> io::Result<Self> {
        let (now, suspended) = (Instant::now(), Duration::ZERO);
        let state = State {
            confirmed: now,
            awake: now,
            main_awake: now,
            suspended,
            expired: None,
            channel,
            suspended_earlier: suspended,
        };
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        std::thread::Builder::new().spawn(move || watch(&shared, provider, &remote, allocation))?;
        Ok(Self(state))
    }

    /// Notes that the main thread runs. Gives the time for which the pilot has been suspended in all.
    pub fn wake(&self, now: Instant) -> Duration {
        let mut state = self.0.lock();
        state.wake(now);
        state.main_awake = now;
        state.suspended
    }

    pub fn confirm(&self, moment: Instant) {
        let mut state = self.0.lock();
        state.confirmed = state.confirmed.max(moment.min(Instant::now()));
    }

    pub fn has_expired(&self) -> bool {
        self.0.lock().expired.is_some()
    }

    pub fn reconnect(&self, channel: Channel) {
        let mut state = self.0.lock();
        (state.channel, state.suspended_earlier) = (channel, state.suspended);
    }

    pub fn alive(&self) -> FromWorker {
        self.0.lock().alive()
    }
}

fn watch(
    state: &Mutex<State>,
    provider: &'static dyn Provider,
    remote: &Remote,
    allocation: Option<String>,
) -> ! {
    let length = remote.lost_after();
    let (mut question, mut sign_of_life) = (Background::default(), Background::default());
    let (mut next_question, mut next_sign) = (Instant::now(), Instant::now());
    loop {
        std::thread::sleep(CHECK_INTERVAL);
        let (mut state, now) = (state.lock(), Instant::now());
        state.wake(now);
        if now > state.main_awake + length / 8
            && let Some(sent) = state.channel.input.peek_at_heartbeats(state.channel.began)
        {
            state.confirmed = state.confirmed.max(sent.min(now));
        }
        if let Some((asked, true)) = question.take() {
            state.confirmed = state.confirmed.max(asked);
        }
        if let Some(id) =
            allocation.clone().filter(|_| now >= next_question.max(state.confirmed + length / 3))
        {
            let remote = remote.clone();
            question.start(move || {
                (now, provider.allocation(&remote, &id, None).is_ok_and(|it| it.state.is_granted()))
            });
            next_question = now + length / 10;
        }
        sign_of_life.take();
        if now >= next_sign.max(state.main_awake + length / 8) {
            let (output, mut line) = (state.channel.output.clone(), Vec::new());
            channel::encode(&state.alive(), &mut line);
            sign_of_life.start(move || (&*output).write_all(&line));
            next_sign = now + length / 8;
        }
        if state.expired.is_none() && now > state.confirmed + length {
            state.expired = Some(now);
            supervise::kill(std::process::id(), libc::SIGTERM);
        }
        let is_overdue =
            state.expired.is_some_and(|expired| now > expired + GRACE && now > state.main_awake + GRACE / 5);
        drop(state);
        if is_overdue {
            ProcessTree::read().all_but(&[]).into_iter().for_each(|pid| supervise::kill(pid, libc::SIGKILL));
        }
    }
}
