//! A backend and its polling, shared by every open session with the same contact and configuration.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Instant;

use super::jobs::JobSet;
use super::schedule::{Activity, Schedule};
use crate::backend::{self, Backend, Contact, Query, Report};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::job::JobId;
use crate::sys::sync::{self, Condvar, Guard, Mutex};
use crate::sys::{host, signal};

/// What must be equal for two sessions to mean the same scheduler.
#[derive(PartialEq)]
struct Identity {
    contact: Contact,
    config: Arc<Config>,
    uid: u32,
    variables: [Option<OsString>; 3],
}

static MONITORS: Mutex<Vec<(Identity, Weak<Monitor>)>> = Mutex::new(Vec::new());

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
    pub polling: bool,
    pub wants_thread: bool,
    thread: Option<JoinHandle<()>>,
    touched: Vec<JobId>,
    sets_opened: u64,
    generation: u32,
}

impl Board {
    pub fn has_thread(&self) -> bool {
        self.thread.is_some()
    }

    fn has_unfinished(&self) -> bool {
        self.sets.values().any(|set| !set.unfinished().is_empty())
    }

    fn add_set(&mut self, config: &Arc<Config>) -> u64 {
        self.sets_opened += 1;
        self.sets.insert(self.sets_opened, JobSet::new(config.clone()));
        self.sets_opened
    }
}

struct BoardQuery<'a> {
    shared: &'a Shared,
    touched: &'a [JobId],
}

impl Query for BoardQuery<'_> {
    fn unfinished(&self) -> Vec<JobId> {
        let board = self.shared.board.lock();
        let mut jobs = Vec::with_capacity(board.sets.values().map(|set| set.unfinished().len()).sum());
        jobs.extend(board.sets.values().flat_map(|set| set.unfinished().keys().cloned()));
        jobs.sort_unstable();
        jobs.dedup();
        jobs
    }

    fn touched(&self) -> &[JobId] {
        self.touched
    }
}

impl Monitor {
    /// Adds an empty job set to the fitting monitor, which is started if there is none.
    pub fn join(contact: &Contact, config: &Arc<Config>) -> Result<(Arc<Self>, u64)> {
        let variables = ["SLURM_CONF", "DRMAA_STATE_DIR", "PATH"].map(std::env::var_os);
        let identity =
            Identity { contact: contact.clone(), config: config.clone(), uid: host::uid(), variables };
        let join_running = || {
            let fitting: Vec<_> = MONITORS
                .lock()
                .iter()
                .filter(|(other, _)| *other == identity)
                .map(|(_, m)| m.clone())
                .collect();
            fitting.iter().filter_map(Weak::upgrade).find_map(|monitor| {
                let mut board = monitor.lock();
                // A monitor that has lost its last session is on its way out.
                let key = (!board.sets.is_empty()).then(|| board.add_set(config))?;
                drop(board);
                Some((monitor, key))
            })
        };
        if let Some(joined) = join_running() {
            return Ok(joined);
        }
        let monitor = Self::start(contact, config)?;
        let key = monitor.lock().add_set(config);
        let mut monitors = MONITORS.lock();
        monitors.retain(|(_, monitor)| monitor.strong_count() > 0);
        monitors.push((identity, Arc::downgrade(&monitor)));
        Ok((monitor, key))
    }

    fn start(contact: &Contact, config: &Config) -> Result<Arc<Self>> {
        let board = Board {
            sets: BTreeMap::new(),
            schedule: Schedule::new(config.pool_delay, Instant::now()),
            polled: None,
            failure: None,
            polling: false,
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
        let backend = backend::open(contact, config, Arc::new(cue))?;
        let pace = backend.pace();
        shared.board.lock().schedule.set_pace(pace);
        Ok(Arc::new(Self { backend, shared }))
    }

    /// Drops a job set, and wakes its waiters. The wait thread ends with the last set.
    pub fn leave(self: &Arc<Self>, key: u64) {
        let mut board = self.lock();
        let set = board.sets.remove(&key);
        // A thread that is inside a slow request is left to finish by itself.
        let thread =
            if board.sets.is_empty() { board.thread.take().filter(|_| !board.polling) } else { None };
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
            (board.polling, board.polled) = (false, None);
            board.touched = board.sets.values().flat_map(|set| set.unfinished().keys().cloned()).collect();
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

    fn run(&self) {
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
        &'a self,
        mut board: Guard<'a, Board>,
        alarm: &Condvar,
        deadline: Option<Instant>,
    ) -> Guard<'a, Board> {
        // It sleeps by the schedule alone, so that only a change to the schedule has to wake it.
        let due = board.schedule.due().filter(|_| !board.polling);
        if due.is_none_or(|due| due > Instant::now()) {
            return alarm.wait(board, due.into_iter().chain(deadline).min());
        }
        if board.has_unfinished() {
            return self.poll(board);
        }
        board.schedule.clear();
        board
    }

    /// Sleeps until something may have changed. Without a wait thread, the caller takes its place.
    pub fn advance<'a>(&'a self, board: Guard<'a, Board>, deadline: Option<Instant>) -> Guard<'a, Board> {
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

    /// Polls once, with the lock released. Nobody else may be polling.
    pub fn poll<'a>(&'a self, mut board: Guard<'a, Board>) -> Guard<'a, Board> {
        board.polling = true;
        board.schedule.clear();
        let mut touched = std::mem::take(&mut board.touched);
        touched.retain(|id| board.sets.values().any(|set| set.unfinished().contains(id)));
        touched.sort_unstable();
        touched.dedup();
        let began = Instant::now();
        drop(board);

        let query = BoardQuery { shared: &self.shared, touched: &touched };
        let reports = catch_unwind(AssertUnwindSafe(|| self.backend.poll(&query)))
            .unwrap_or_else(|_| Err(ErrorKind::Internal.because("the backend panicked in a poll")));
        let pace = self.backend.pace();

        let mut board = self.shared.board.lock();
        let (mut changed, mut activity) = (false, Activity::Held);
        match reports {
            Ok(reports) => {
                for (id, report) in &reports {
                    for set in board.sets.values_mut() {
                        changed |= set.apply(id, report, began);
                    }
                    if let Report::Known(status) = report {
                        activity = activity.max(Activity::of(status.state));
                    }
                }
                (board.polled, board.failure) = (Some((began, Instant::now())), None);
            }
            Err(error) => {
                log::warn!("can't refresh the jobs' states: {error}");
                activity = Activity::Running;
                board.touched.extend(touched);
                board.failure = Some((Instant::now(), error));
            }
        }
        let activity = board.has_unfinished().then_some(activity);
        board.polling = false;
        board.schedule.set_pace(pace);
        board.schedule.poll_ended(began, Instant::now(), changed, activity);
        self.shared.changed.notify_all();
        self.shared.rescheduled.notify_all();
        board
    }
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
