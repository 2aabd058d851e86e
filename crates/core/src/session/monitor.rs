//! A backend and its polling, shared by every open session with the same contact and configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use super::deferred::DeferredWork;
use super::schedule::{Activity, Schedule};
use super::table::JobSet;
use crate::backend::{Backend, Cue, Query, Report, Tracked};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::job::JobId;
use crate::sys::signal;
use crate::sys::sync::{self, Condvar, Guard, Mutex};

/// More jobs than this get no further by being put first.
const MOST_AWAITED: usize = 8;

pub struct Monitor {
    pub backend: Arc<dyn Backend>,
    shared: Arc<Shared>,
}

struct Shared {
    board: Mutex<Board>,
    /// Wakes callers: a poll ended, or a session closed.
    changed: Condvar,
    /// Wakes the wait thread: a poll is due sooner than it thought.
    rescheduled: Condvar,
}

/// Everything behind the monitor's one lock.
pub struct Board {
    pub sets: BTreeMap<u64, JobSet>,
    pub schedule: Schedule,
    /// When the last successful poll began and ended.
    pub polled: Option<(Instant, Instant)>,
    /// When and how the last poll failed, if it did.
    pub failure: Option<(Instant, Error)>,
    /// When the poll that is under way began.
    pub polling: Option<Instant>,
    pub polls_ended: u64,
    /// The jobs that the last successful poll left for a later one.
    pub skipped: BTreeSet<JobId>,
    /// See [`Query::required`].
    pub required: Vec<JobId>,
    awaited: BTreeSet<JobId>,
    pub deferred: DeferredWork,
    wants_thread: bool,
    thread: Option<JoinHandle<()>>,
    touched: Vec<JobId>,
    sets_opened: u64,
    generation: u32,
}

impl Board {
    pub fn has_thread(&self) -> bool {
        self.thread.is_some()
    }

    pub fn set(&mut self, key: u64) -> Result<&mut JobSet> {
        self.sets.get_mut(&key).ok_or_else(|| ErrorKind::NoSession.because("the session has been closed"))
    }

    /// Polls as the most demanding session wants, so that no session's settings hold back another's jobs.
    pub fn suit_every_set(&mut self) {
        let configs = || self.sets.values().map(|set| &set.config);
        if let Some(pool_delay) = configs().map(|config| config.pool_delay).min() {
            self.wants_thread = configs().any(|config| config.wait_thread);
            self.schedule.pool_delay = pool_delay;
        }
    }

    /// Puts a few jobs first, should the next poll have to skip some.
    pub fn prefer(&mut self, jobs: &[JobId]) {
        if jobs.len() <= MOST_AWAITED {
            self.touched.extend_from_slice(jobs);
        }
    }

    /// The same for jobs that a caller waits for.
    pub fn note_awaited(&mut self, jobs: &[JobId]) {
        if jobs.len() <= MOST_AWAITED && self.awaited.len() <= MOST_AWAITED {
            self.awaited.extend(jobs.iter().cloned());
        }
    }

    /// Why there is no news, if the last attempt to get some failed.
    pub fn last_error(&self) -> Option<&Error> {
        self.failure.as_ref().map(|(_, error)| error).or(self.deferred.failure.as_ref())
    }

    /// Takes in reports from a poll that began at `began`. Tells whether any state changed, and how lively the
    /// jobs are.
    pub fn apply(&mut self, reports: &[(Tracked, Report)], began: Instant) -> (bool, Activity) {
        let (mut changed, mut activity) = (false, Activity::Held);
        for (job, report) in reports {
            for set in self.sets.values_mut() {
                changed |= set.apply(job, report, began);
            }
            if let Report::Known(status) = report {
                activity = activity.max(Activity::of(status.state));
            }
        }
        (changed, activity)
    }

    fn has_unfinished(&self) -> bool {
        self.sets.values().any(|set| !set.unfinished().is_empty())
    }

    pub fn add_set(&mut self, config: &Arc<Config>) -> u64 {
        self.sets_opened += 1;
        self.sets.insert(self.sets_opened, JobSet::new(config.clone()));
        self.suit_every_set();
        self.sets_opened
    }
}

struct BoardQuery<'a> {
    shared: &'a Shared,
    touched: &'a [JobId],
    required: Vec<JobId>,
    awaited: Vec<JobId>,
}

impl Query for BoardQuery<'_> {
    fn unfinished(&self) -> Vec<JobId> {
        let board = self.shared.board.lock();
        let mut jobs = Vec::with_capacity(board.sets.values().map(|set| set.unfinished().len()).sum());
        jobs.extend(board.sets.values().flat_map(|set| set.unfinished().iter().cloned()));
        jobs.sort_unstable();
        jobs.dedup();
        jobs
    }

    fn touched(&self) -> &[JobId] {
        self.touched
    }

    fn tracked(&self) -> Vec<Tracked> {
        let board = self.shared.board.lock();
        let mut jobs = Vec::with_capacity(board.sets.values().map(|set| set.unfinished().len()).sum());
        for set in board.sets.values() {
            jobs.extend(set.unfinished().iter().filter_map(|id| set.tracked(id)));
        }
        drop(board);
        jobs.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        jobs
    }

    fn required(&self) -> &[JobId] {
        &self.required
    }

    fn awaited(&self) -> &[JobId] {
        &self.awaited
    }
}

impl Monitor {
    pub fn start(config: &Config, open: impl FnOnce(Cue) -> Result<Arc<dyn Backend>>) -> Result<Arc<Self>> {
        let board = Board {
            sets: BTreeMap::new(),
            schedule: Schedule::new(config.pool_delay, Instant::now()),
            polled: None,
            failure: None,
            polling: None,
            polls_ended: 0,
            skipped: BTreeSet::new(),
            required: Vec::new(),
            awaited: BTreeSet::new(),
            deferred: DeferredWork::default(),
            wants_thread: config.wait_thread,
            thread: None,
            touched: Vec::new(),
            sets_opened: 0,
            generation: sync::generation(),
        };
        let shared = Arc::new(Shared {
            board: Mutex::new(board),
            changed: Condvar::new(),
            rescheduled: Condvar::new(),
        });
        let cued = Arc::downgrade(&shared);
        let cue = move || {
            if let Some(shared) = cued.upgrade() {
                shared.reschedule(&mut shared.board.lock(), |schedule| schedule.cued(Instant::now()));
            }
        };
        let backend = open(Arc::new(cue))?;
        let pace = backend.pace();
        shared.board.lock().schedule.set_pace(pace);
        Ok(Arc::new(Self { backend, shared }))
    }

    /// Drops a job set, and wakes its waiters. The wait thread ends with the last set.
    pub fn leave(self: &Arc<Self>, key: u64) {
        let mut board = self.lock();
        let set = board.sets.remove(&key);
        board.suit_every_set();
        // A thread that is inside a slow request is left to finish by itself.
        let thread = if board.sets.is_empty() {
            board.thread.take().filter(|_| board.polling.is_none())
        } else {
            None
        };
        drop(board);
        self.shared.changed.notify_all();
        self.shared.rescheduled.notify_all();
        drop(set);
        if let Some(thread) = thread {
            let _ = thread.join();
        }
    }

    /// Takes the lock. It also starts the wait thread when it is first needed, and anew after a fork.
    pub fn lock(self: &Arc<Self>) -> Guard<'_, Board> {
        let mut board = self.shared.board.lock();
        if board.generation != sync::generation() {
            board.generation = sync::generation();
            std::mem::forget(board.thread.take());
            (board.polling, board.polled, board.deferred) = (None, None, DeferredWork::default());
            board.touched = board.sets.values().flat_map(|set| set.unfinished().iter().cloned()).collect();
            board.schedule.forked(Instant::now());
        }
        self.staff(&mut board);
        board
    }

    fn staff(self: &Arc<Self>, board: &mut Board) {
        if board.wants_thread && !board.has_thread() && board.has_unfinished() {
            let monitor = self.clone();
            match signal::spawn_thread("drmaa-wait", move || monitor.run()) {
                Ok(thread) => board.thread = Some(thread),
                Err(error) => {
                    log::error!("can't start the wait thread, so only waiting calls will poll: {error}");
                    board.wants_thread = false;
                }
            }
        }
    }

    fn run(self: &Arc<Self>) {
        let mut board = self.shared.board.lock();
        while !board.sets.is_empty() {
            if !board.wants_thread {
                board.thread = None;
                return self.shared.changed.notify_all();
            }
            board = self.poll_or_sleep(board, &self.shared.rescheduled, None);
        }
    }

    fn poll_or_sleep<'a>(
        self: &'a Arc<Self>,
        mut board: Guard<'a, Board>,
        alarm: &Condvar,
        deadline: Option<Instant>,
    ) -> Guard<'a, Board> {
        // It sleeps by the schedule alone, so that only a change to the schedule has to wake it.
        let due = board.schedule.due().filter(|_| board.polling.is_none());
        if due.is_none_or(|due| due > Instant::now()) {
            return alarm.wait(board, due.into_iter().chain(deadline).min());
        }
        if board.has_unfinished() {
            return self.poll(board, deadline);
        }
        board.schedule.clear();
        board
    }

    /// Sleeps until something may have changed. Without a wait thread, the caller takes its place.
    pub fn advance<'a>(
        self: &'a Arc<Self>,
        board: Guard<'a, Board>,
        deadline: Option<Instant>,
    ) -> Guard<'a, Board> {
        if board.has_thread() {
            self.sleep(board, deadline)
        } else {
            self.poll_or_sleep(board, &self.shared.changed, deadline)
        }
    }

    pub fn sleep<'a>(&'a self, board: Guard<'a, Board>, deadline: Option<Instant>) -> Guard<'a, Board> {
        self.shared.changed.wait(board, deadline)
    }

    pub fn reschedule(&self, board: &mut Board, change: impl FnOnce(&mut Schedule)) {
        self.shared.reschedule(board, change);
    }

    /// Has jobs that were just added or controlled polled soon.
    pub fn touch(self: &Arc<Self>, board: &mut Board, jobs: &[JobId], activity: Activity) {
        board.touched.extend_from_slice(jobs);
        self.staff(board);
        self.reschedule(board, |schedule| schedule.stirred(activity, Instant::now()));
    }

    pub fn wake_callers(&self) {
        self.shared.changed.notify_all();
    }

    /// Polls once, with the lock released. Nobody else may be polling. A caller with a deadline can't wait for
    /// a scheduler that stalls, so its poll goes on in a thread, and this returns at once.
    pub fn poll<'a>(
        self: &'a Arc<Self>,
        mut board: Guard<'a, Board>,
        deadline: Option<Instant>,
    ) -> Guard<'a, Board> {
        board.polling = Some(Instant::now());
        let monitor = self.clone();
        let apart = move || drop(monitor.poll_here(monitor.shared.board.lock()));
        if deadline.is_some() && signal::spawn_thread("drmaa-poll", apart).is_ok() {
            return board;
        }
        self.poll_here(board)
    }

    fn poll_here<'a>(self: &'a Arc<Self>, mut board: Guard<'a, Board>) -> Guard<'a, Board> {
        board.schedule.clear();
        let mut touched = std::mem::take(&mut board.touched);
        touched.retain(|id| board.sets.values().any(|set| set.unfinished().contains(id)));
        touched.sort_unstable();
        touched.dedup();
        let query = BoardQuery {
            shared: &self.shared,
            touched: &touched,
            required: std::mem::take(&mut board.required),
            awaited: std::mem::take(&mut board.awaited).into_iter().collect(),
        };
        let began = Instant::now();
        drop(board);

        let polled = without_panic(|| self.backend.poll_tracked(&query))
            .inspect_err(|error| log::warn!("can't refresh the jobs' states: {error}"));
        let pace = self.backend.pace();

        let mut board = self.shared.board.lock();
        let (changed, activity, deferred) = match polled {
            Ok(polled) => {
                let (changed, mut activity) = board.apply(&polled.reports, began);
                for id in polled.skipped.iter().chain(polled.deferred.iter().flat_map(|(jobs, _)| jobs)) {
                    let entries = board.sets.values().filter_map(|set| set.get(id));
                    activity = entries.map(|entry| Activity::of(entry.status.state)).fold(activity, Ord::max);
                }
                (board.polled, board.failure) = (Some((began, Instant::now())), None);
                board.skipped = polled.skipped.into_iter().collect();
                (changed, activity, polled.deferred)
            }
            Err(error) => {
                board.touched.extend(touched);
                board.failure = Some((Instant::now(), error));
                (false, Activity::Running, None)
            }
        };
        if let Some((jobs, work)) = deferred {
            board = self.defer(board, jobs, work, began);
        }
        let activity = board.has_unfinished().then_some(activity);
        (board.polling, board.polls_ended) = (None, board.polls_ended + 1);
        board.schedule.set_pace(pace);
        board.schedule.poll_ended(began, Instant::now(), changed, activity);
        self.shared.changed.notify_all();
        self.shared.rescheduled.notify_all();
        board
    }
}

/// Runs a backend's work where no caller is there to catch a panic.
pub fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(ErrorKind::Internal.because("the backend panicked")))
}

impl Shared {
    fn reschedule(&self, board: &mut Board, change: impl FnOnce(&mut Schedule)) {
        let before = board.schedule.due();
        change(&mut board.schedule);
        if board.schedule.due() != before {
            if board.has_thread() { &self.rescheduled } else { &self.changed }.notify_all();
        }
    }
}
