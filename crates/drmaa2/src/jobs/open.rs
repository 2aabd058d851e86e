//! The job sessions that this process has open: one [`OpenJobs`] each, however many handles there are.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::session::TableAccess;
use drmaa_core::sys::exit;
use drmaa_core::sys::sync::{Mutex, PerProcess};
use drmaa_registry::Session;

use super::index::JobIndex;
use super::store::{SessionStore, StoreState};
use super::timeout::{DiskTimeout, GRACE, TimedThread};
use crate::scheduler;
use crate::storage::catalog::Catalog;
use crate::storage::database::{self, Database};
use crate::template::machines::RecentCluster;

/// How many sessions stay open only because their jobs are still in use.
const MAX_LINGERING: usize = 16;

/// How often a temporary session stores its jobs' states.
const TEMPORARY_SAVE_INTERVAL: Duration = Duration::from_millis(500);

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
    /// When it last looked for the jobs of submissions that were never stored.
    pub(super) orphans_checked: Mutex<Option<Instant>>,
    /// Whether a submission with a key has failed in this process, and may have left a held job.
    pub(super) has_failed_in_doubt: Mutex<PerProcess<bool>>,
    file: PathBuf,
    storage: Arc<SessionStore>,
    /// The thread that stores changes as polls find them.
    recorder: Mutex<PerProcess<Option<TimedThread<()>>>>,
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
    pub(super) fn borrow(name: &str, limit: DiskTimeout) -> Result<Arc<Self>> {
        let folder = Catalog::Jobs.folder(name)?;
        if let Some(jobs) = Self::live(&folder) {
            return Ok(jobs);
        }
        let (name, key) = (name.to_owned(), folder.clone());
        limit.run(&key, move || Self::live(&folder).map_or_else(|| Self::linger(&name, &folder), Ok))
    }

    fn live(folder: &Path) -> Option<Arc<Self>> {
        let found = OPEN.lock().get(folder).and_then(Weak::upgrade);
        found.filter(|jobs| !jobs.storage.is_destroyed())
    }

    fn linger(name: &str, folder: &Path) -> Result<Arc<Self>> {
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
            jobs.storage.mark_destroyed();
            LINGERING.lock().retain(|other| !Arc::ptr_eq(other, &jobs));
        }
        Ok(())
    }

    fn load(name: &str, file: PathBuf) -> Result<Self> {
        let (database, metadata) = Database::open(&file)?;
        let session = Arc::new(scheduler::reconnect(name, &metadata)?);
        TableAccess(&session).start_recording()?;
        let index = JobIndex::new(name, session.clone());
        let jobs = Self {
            name: name.into(),
            contact: metadata.contact,
            storage: Arc::new(SessionStore::new(database, index, session.clone())),
            max_age: session.config()?.cache_job_state,
            session,
            cluster: RecentCluster::default(),
            orphans_checked: Mutex::default(),
            has_failed_in_doubt: Mutex::default(),
            file,
            recorder: Mutex::default(),
        };
        jobs.storage()?.sync(DiskTimeout::None)?;
        Ok(jobs)
    }

    /// For what is in memory. It never waits for the disk.
    pub fn with_state<T>(&self, work: impl FnOnce(&mut StoreState) -> Result<T>) -> Result<T> {
        work(&mut self.storage()?.state.lock())
    }

    pub(super) fn storage(&self) -> Result<&Arc<SessionStore>> {
        if self.storage.is_destroyed() {
            return Err(database::destroyed());
        }
        self.ensure_thread().map(|()| &self.storage)
    }

    /// Stores everything that is known by now.
    pub fn save(&self) -> Result<()> {
        self.storage()?.sync(DiskTimeout::None)?;
        self.storage.save()
    }

    /// Starts the recorder, and anew after a fork.
    fn ensure_thread(&self) -> Result<()> {
        let mut recorder = self.recorder.lock();
        if recorder.get().is_none() {
            let (session, storage) = (self.session.clone(), self.storage.clone());
            let task =
                TimedThread::spawn("drmaa-store", move || record(&session, &storage)).map_err(|error| {
                    ErrorKind::OutOfResource.because(format!("can't start the session's thread: {error}"))
                })?;
            *recorder.get() = Some(task);
        }
        Ok(())
    }
}

/// Runs until the table stops recording changes, and then closes the session. What can't be stored stays unsaved, for the next write.
fn record(session: &Session, storage: &SessionStore) {
    let save = |level| match storage.save() {
        Err(error) if error.kind != ErrorKind::NoSession => {
            log::log!(level, "can't store the jobs' states: {error}")
        }
        _ => {}
    };
    // When the changes that have been taken are to be stored.
    let mut due = None;
    while TableAccess(session).wait_for_changes(due) {
        storage.state.lock().index.take_changes();
        let interval = if storage.is_temporary() { TEMPORARY_SAVE_INTERVAL } else { Duration::ZERO };
        if *due.get_or_insert_with(|| Instant::now() + interval) <= Instant::now() {
            due = None;
            // The end of the process could cut a transaction off, and leave its lock.
            let delay = exit::Delay::begin();
            if !delay.is_late() {
                save(log::Level::Error);
            }
        }
    }
    save(log::Level::Info);
    storage.disconnect();
    session.close();
}

/// Any call may be the last to hold a session, so the recorder does the I/O, and isn't awaited for long.
impl Drop for OpenJobs {
    fn drop(&mut self) {
        // It fails only if the session has been destroyed, or if a forked child can't start a thread.
        let _ = self.storage().map(|storage| storage.state.lock().index.take_changes());
        TableAccess(&self.session).stop_recording();
        let recorder = self.recorder.lock().get().take();
        match recorder {
            Some(task) => drop(task.join(Instant::now() + GRACE)),
            None => self.session.close(),
        }
    }
}
