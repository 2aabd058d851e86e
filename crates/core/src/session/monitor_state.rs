//! What a monitor knows: the job tables of its sessions, and how polling stands.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use super::schedule::{Schedule, Urgency};
use super::table::JobTable;
use crate::backend::{Deferred, Report, Tracked};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::job::JobId;
use crate::sys::sync;

/// A poll gives priority to at most this many jobs.
const MOST_AWAITED: usize = 8;

/// Everything behind the monitor's one lock.
pub struct MonitorState {
    pub tables: BTreeMap<u64, JobTable>,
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
    pub awaited: BTreeSet<JobId>,
    pub deferred: DeferredWork,
    pub wants_thread: bool,
    pub thread: Option<JoinHandle<()>>,
    pub touched: Vec<JobId>,
    pub tables_opened: u64,
    pub generation: u32,
}

impl MonitorState {
    pub fn new(config: &Config) -> Self {
        Self {
            tables: BTreeMap::new(),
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
            tables_opened: 0,
            generation: sync::generation(),
        }
    }

    pub fn has_thread(&self) -> bool {
        self.thread.is_some()
    }

    pub fn table(&mut self, key: u64) -> Result<&mut JobTable> {
        self.tables.get_mut(&key).ok_or_else(|| ErrorKind::NoSession.because("the session has been closed"))
    }

    /// Polls as the most demanding session wants, so that no session's settings hold back another's jobs.
    pub fn apply_configs(&mut self) {
        let configs = || self.tables.values().map(|table| &table.config);
        if let Some(pool_delay) = configs().map(|config| config.pool_delay).min() {
            self.wants_thread = configs().any(|config| config.wait_thread);
            self.schedule.pool_delay = pool_delay;
        }
    }

    /// Gives a few jobs priority, in case the next poll has to skip some.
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

    /// The error of the last poll, if it failed.
    pub fn last_error(&self) -> Option<&Error> {
        self.failure.as_ref().map(|(_, error)| error).or(self.deferred.failure.as_ref())
    }

    /// Takes in reports from a poll that began at `began`. Tells whether any state changed, and how soon the most
    /// active job could end.
    pub fn apply(&mut self, reports: &[(Tracked, Report)], began: Instant) -> (bool, Urgency) {
        let (mut changed, mut urgency) = (false, Urgency::Idle);
        for (job, report) in reports {
            for table in self.tables.values_mut() {
                changed |= table.apply(job, report, began);
            }
            if let Report::Known(status) = report {
                urgency = urgency.max(Urgency::of(status.state));
            }
        }
        (changed, urgency)
    }

    pub fn has_unfinished(&self) -> bool {
        self.tables.values().any(|table| !table.unfinished().is_empty())
    }

    pub fn add_table(&mut self, config: &Arc<Config>) -> u64 {
        self.tables_opened += 1;
        self.tables.insert(self.tables_opened, JobTable::new(config.clone()));
        self.apply_configs();
        self.tables_opened
    }
}

/// The slow part of polls. See `deferred`.
#[derive(Default)]
pub struct DeferredWork {
    /// When the work that is under way began.
    pub running: Option<Instant>,
    /// The latest poll's work, which waits for the running work to end, and when that poll began.
    pub next: Option<(Deferred, Instant)>,
    /// The jobs of the running work and of the next.
    pub jobs: BTreeSet<JobId>,
    /// How the last one failed, if it did.
    pub failure: Option<Error>,
}

impl DeferredWork {
    /// When the work that is under way began, if it is about one of these jobs.
    pub fn awaited_since<'a>(&self, mut jobs: impl Iterator<Item = &'a JobId>) -> Option<Instant> {
        self.running.filter(|_| jobs.any(|id| self.jobs.contains(id)))
    }
}
