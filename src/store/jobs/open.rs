//! The job sessions that this process has open: one [`OpenJobs`] each, however many handles there are.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use super::book::Book;
use super::ledger::Ledger;
use crate::config::MissingJobs;
use crate::error::{ErrorKind, Result};
use crate::session::Session;
use crate::store::disk::catalog::Catalog;
use crate::store::disk::database::{self, Database, patiently};
use crate::store::scheduler;
use crate::store::template::machines::RecentCluster;
use crate::sys::signal;
use crate::sys::sync::{self, Mutex};

/// How many sessions stay open only because their jobs are still in use.
const MAX_LINGERING: usize = 16;

/// By folder.
static OPEN: Mutex<BTreeMap<PathBuf, Weak<OpenJobs>>> = Mutex::new(BTreeMap::new());
static LINGERING: Mutex<VecDeque<Arc<OpenJobs>>> = Mutex::new(VecDeque::new());

pub struct OpenJobs {
    pub name: String,
    pub contact: String,
    pub session: Arc<Session>,
    pub cluster: RecentCluster,
    /// How old an answer about a job may be.
    pub max_age: Duration,
    file: PathBuf,
    ledger: Arc<Mutex<Ledger>>,
    /// The thread that stores changes as polls find them, and the fork generation in which it runs.
    recorder: Mutex<Option<(JoinHandle<()>, u32)>>,
    destroyed: AtomicBool,
}

impl OpenJobs {
    pub fn open(name: &str) -> Result<Arc<Self>> {
        let (folder, file) = (Catalog::Jobs.folder(name)?, Catalog::Jobs.find(name)?);
        let current = |open: &BTreeMap<PathBuf, Weak<Self>>| open.get(&folder).and_then(Weak::upgrade);
        let found = current(&OPEN.lock());
        if let Some(jobs) = found.filter(|jobs| jobs.file == file) {
            return Ok(jobs);
        }
        let loaded = Arc::new(Self::load(name, file)?);
        let mut open = OPEN.lock();
        // Another thread may have been quicker. Whichever is dropped, is dropped outside the lock.
        let rival = current(&open);
        let chosen =
            rival.clone().filter(|rival| rival.file == loaded.file).unwrap_or_else(|| loaded.clone());
        open.retain(|_, jobs| jobs.strong_count() > 0);
        open.insert(folder, Arc::downgrade(&chosen));
        drop(open);
        Ok(chosen)
    }

    /// For a call on one of the session's jobs. A closed session is opened, and stays so for the next call.
    pub fn borrow(name: &str) -> Result<Arc<Self>> {
        let folder = Catalog::Jobs.folder(name)?;
        let found = OPEN.lock().get(&folder).and_then(Weak::upgrade);
        if let Some(jobs) = found.filter(|jobs| !jobs.destroyed.load(SeqCst)) {
            return Ok(jobs);
        }
        if !folder.exists() {
            return Err(database::destroyed());
        }
        let jobs = Self::open(name)?;
        let mut lingering = LINGERING.lock();
        lingering.push_back(jobs.clone());
        let oldest = if lingering.len() > MAX_LINGERING { lingering.pop_front() } else { None };
        drop(lingering);
        drop(oldest);
        Ok(jobs)
    }

    pub fn all() -> Vec<Arc<Self>> {
        OPEN.lock().values().filter_map(Weak::upgrade).collect()
    }

    pub fn destroy(name: &str) -> Result<()> {
        Catalog::Jobs.destroy(name)?;
        let folder = Catalog::Jobs.folder(name)?;
        let found = OPEN.lock().remove(&folder);
        if let Some(jobs) = found.as_ref().and_then(Weak::upgrade) {
            jobs.destroyed.store(true, SeqCst);
            jobs.session.close();
            LINGERING.lock().retain(|other| !Arc::ptr_eq(other, &jobs));
        }
        Ok(())
    }

    fn load(name: &str, file: PathBuf) -> Result<Self> {
        let (database, heading) = Database::open(&file)?;
        let session = Arc::new(scheduler::reconnect(name, &heading)?);
        // The policies that reveal a lost job do it here by its state, so the core's waits must not.
        let missing_jobs = session.config()?.missing_jobs;
        if matches!(missing_jobs, MissingJobs::Reveal | MissingJobs::IgnoreQueued) {
            session.reconfigure(|config| {
                config.missing_jobs = MissingJobs::Fail;
                Ok(())
            })?;
        }
        session.record_changes()?;
        let book = Book::new(name, session.clone(), missing_jobs);
        let jobs = Self {
            name: name.into(),
            contact: heading.contact,
            ledger: Arc::new(Mutex::new(Ledger::new(database, book))),
            max_age: session.config()?.cache_job_state,
            session,
            cluster: RecentCluster::default(),
            file,
            recorder: Mutex::new(None),
            destroyed: AtomicBool::new(false),
        };
        jobs.with_ledger(|ledger| ledger.sync(Duration::ZERO))?;
        Ok(jobs)
    }

    /// `work` is repeated while another process has the database.
    pub fn with_ledger<T>(&self, work: impl FnMut(&mut Ledger) -> Result<T>) -> Result<T> {
        if self.destroyed.load(SeqCst) {
            return Err(database::destroyed());
        }
        self.staff()?;
        let result = patiently(&self.ledger, work);
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::NoSession) {
            self.destroyed.store(true, SeqCst);
            self.session.close();
        }
        result
    }

    /// Stores everything that is known by now.
    pub fn save(&self) -> Result<()> {
        self.with_ledger(|ledger| {
            ledger.sync(Duration::ZERO)?;
            ledger.book.take_changes()?;
            ledger.save()
        })
    }

    /// Starts the recorder, and anew after a fork.
    fn staff(&self) -> Result<()> {
        let mut recorder = self.recorder.lock();
        if recorder.as_ref().is_none_or(|(_, generation)| *generation != sync::generation()) {
            let (session, ledger) = (self.session.clone(), self.ledger.clone());
            let thread =
                signal::spawn_thread("drmaa-store", move || record(&session, &ledger)).map_err(|error| {
                    ErrorKind::OutOfResource.because(format!("can't start the session's thread: {error}"))
                })?;
            std::mem::forget(recorder.replace((thread, sync::generation())));
        }
        Ok(())
    }
}

/// Runs until the session is closed. What can't be stored stays unsaved, for the next write.
fn record(session: &Session, ledger: &Mutex<Ledger>) {
    while let Ok(changes) = session.next_changes(None) {
        ledger.lock().book.note_all(changes);
        match patiently(ledger, Ledger::save) {
            Err(error) if error.kind == ErrorKind::NoSession => session.close(),
            Err(error) => log::error!("can't store the jobs' states: {error}"),
            Ok(()) => {}
        }
    }
}

impl Drop for OpenJobs {
    fn drop(&mut self) {
        if let Err(error) = self.save() {
            log::info!("can't store the session {}: {error}", self.name);
        }
        self.session.close();
        let recorder = self.recorder.lock().take();
        match recorder {
            Some((thread, generation)) if generation == sync::generation() => drop(thread.join()),
            parents => std::mem::forget(parents),
        }
    }
}
