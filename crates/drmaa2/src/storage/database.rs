//! One session's SQLite file. It has a rollback journal and no WAL, which would not work on NFS.
//!
//! SQLite takes no file locks here. Its record of them is process-wide, so a child that was forked during a
//! transaction would find the file locked for good. A [`SessionLock`] covers each transaction instead.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::sys::file_lock;
use drmaa_core::sys::sync::{Mutex, PerProcess};
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior, ffi};

use super::catalog::failed;
use super::mount::Mount;
use super::mutexes;
use super::path_lock::PathLock;
use super::session_lock::SessionLock;

/// "DRM2", in the file's header.
const APPLICATION_ID: i32 = 0x4452_4d32;
/// The stored format: these tables, `rows`, `submit_log`, and the templates' JSON. A session has version 1 until
/// it stores an id such as `5@2`.
const VERSIONS: std::ops::RangeInclusive<i32> = 1..=2;
/// Where the file's header has SQLite's count of commits.
const CHANGE_COUNTER: u64 = 24;

const SESSION_TABLE: &str = "
    CREATE TABLE session (
        contact TEXT NOT NULL,
        site TEXT,                  -- the cluster or machine that its ids belong to
        revision INTEGER NOT NULL   -- counts the changes to its jobs
    ) STRICT;";

/// What a session was created with.
#[derive(Clone, Debug)]
pub struct Metadata {
    pub contact: String,
    pub site: Option<String>,
}

/// Any number of threads can use it, one after the other.
pub struct Database {
    path: PathBuf,
    /// Taken out while it is in use, as the mutex must not be held across I/O.
    idle: Mutex<PerProcess<Option<OpenConnection>>>,
    /// Whether a write skips waiting for the disk.
    is_temporary: AtomicBool,
}

/// A connection, and what is known of the file that it has open.
struct OpenConnection {
    connection: Connection,
    mount: Mount,
    /// The change counter after its last transaction, if that succeeded.
    counter: Option<[u8; 4]>,
    is_temporary: bool,
}

impl Database {
    pub fn create(path: &Path, metadata: &Metadata, tables: &str) -> Result<()> {
        File::create_new(path).map_err(|error| failed("create", path, &error))?;
        Self::new(path).write(|sql| {
            sql.pragma_update(None, "application_id", APPLICATION_ID)?;
            sql.pragma_update(None, "user_version", VERSIONS.start())?;
            sql.execute_batch(&format!("{SESSION_TABLE}{tables}"))?;
            sql.execute("INSERT INTO session VALUES (?, ?, 0)", (&metadata.contact, &metadata.site)).map(drop)
        })
    }

    pub fn open(path: &Path) -> Result<(Self, Metadata)> {
        let database = Self::new(path);
        database.read_metadata().map(|metadata| (database, metadata))
    }

    fn new(path: &Path) -> Self {
        Self { path: path.into(), idle: Mutex::default(), is_temporary: AtomicBool::new(false) }
    }

    fn read_metadata(&self) -> Result<Metadata> {
        let (id, version): (i32, i32) = self.read(|sql| {
            let pragma = |name| sql.pragma_query_value(None, name, |row| row.get(0));
            Ok((pragma("application_id")?, pragma("user_version")?))
        })?;
        if id != APPLICATION_ID {
            return Err(damaged(&self.path, "it is not a stored session"));
        }
        if !VERSIONS.contains(&version) {
            return Err(ErrorKind::Init.because(format!(
                "{} has format version {version}, and this libdrmaa reads up to version {}",
                self.path.display(),
                VERSIONS.end()
            )));
        }
        // Damage is found now, before anything is written on top of it.
        let verdict: String =
            self.read(|sql| sql.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)))?;
        if verdict != "ok" {
            return Err(damaged(&self.path, &verdict.replace('\n', " ")));
        }
        self.read(|sql| {
            sql.query_row("SELECT contact, site FROM session", [], |row| {
                Ok(Metadata { contact: row.get(0)?, site: row.get(1)? })
            })
        })
    }

    /// From now on writes don't wait for the disk. They survive the end of this process, but perhaps not a crash
    /// of the machine.
    pub fn set_temporary(&self) {
        self.is_temporary.store(true, Relaxed);
    }

    pub fn is_temporary(&self) -> bool {
        self.is_temporary.load(Relaxed)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn read<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.transact(TransactionBehavior::Deferred, work)
    }

    /// All of `work` is on the disk when this returns, or none of it.
    pub fn write<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.transact(TransactionBehavior::Exclusive, work)
    }

    /// Whether `is_current` holds for the files beside the database, and nothing has been committed since
    /// the last transaction here. It takes no file lock, so a process that only watches writes nothing.
    pub fn is_unchanged(&self, is_current: impl FnOnce() -> bool) -> bool {
        let _threads = self.exclude_threads();
        let Some(open) = self.take_connection() else { return false };
        self.drop_caches_beside(&open.mount);
        // The counter comes last, as a commit may empty the other files at any time.
        let is_unchanged = open.counter.is_some()
            && is_current()
            && File::open(&self.path).is_ok_and(|file| {
                if open.mount.is_remote {
                    file_lock::drop_cache(&file);
                }
                change_counter(&file) == open.counter
            });
        *self.idle.lock().get() = Some(open);
        is_unchanged
    }

    /// Makes [`Self::is_unchanged`] false until the next transaction.
    pub fn assume_changed(&self) {
        if let Some(open) = self.idle.lock().get() {
            open.counter = None;
        }
    }

    /// Closes the file until the next transaction.
    pub fn disconnect(&self) {
        if let Some(open) = self.take_connection() {
            let _threads = self.exclude_threads();
            drop(open);
        }
    }

    fn transact<T>(
        &self,
        behaviour: TransactionBehavior,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let _threads = self.exclude_threads();
        let mut open = self.take_connection();
        let done = SessionLock::take(&self.path, open.as_ref().map(|open| &open.mount)).and_then(|lock| {
            if lock.mount.is_remote {
                file_lock::drop_cache(&lock.file);
            }
            self.drop_caches_beside(&lock.mount);
            let open = match &mut open {
                Some(open) => open,
                none => none.insert(OpenConnection {
                    connection: connect(&self.path)?,
                    mount: lock.mount.clone(),
                    counter: None,
                    is_temporary: false,
                }),
            };
            if self.is_temporary() && !open.is_temporary {
                open.is_temporary = open.connection.execute_batch("PRAGMA synchronous = OFF").is_ok();
            }
            let done = open.connection.transaction_with_behavior(behaviour).and_then(|transaction| {
                let value = work(&transaction)?;
                transaction.commit().map(|()| value)
            });
            open.counter = change_counter(&lock.file).filter(|_| done.is_ok());
            done.map_err(|error| explain(&self.path, &error))
        });
        *self.idle.lock().get() = open;
        done.map_err(|error| if self.path.try_exists().unwrap_or(true) { error } else { destroyed() })
    }

    /// Needed to close any descriptor of the file, which would end another thread's [`SessionLock`]. The
    /// file's name is unique, and is the same by whatever path the file is reached.
    fn exclude_threads(&self) -> PathLock {
        PathLock::take(self.path.file_name().unwrap_or_default().as_ref())
    }

    fn take_connection(&self) -> Option<OpenConnection> {
        self.idle.lock().get().take()
    }

    fn drop_caches_beside(&self, mount: &Mount) {
        if mount.is_remote {
            let files =
                ["db-journal", "inbox"].map(|extension| File::open(self.path.with_extension(extension)));
            files.iter().flatten().for_each(file_lock::drop_cache);
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.disconnect();
    }
}

fn change_counter(file: &File) -> Option<[u8; 4]> {
    let mut counter = [0; 4];
    file.read_exact_at(&mut counter, CHANGE_COUNTER).ok().map(|()| counter)
}

fn connect(path: &Path) -> Result<Connection> {
    mutexes::hold_across_forks();
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connected = Connection::open_with_flags_and_vfs(path, flags, "unix-none").and_then(|connection| {
        // A journal that stays saves creating a file for each change, and keeps its room on a full disk.
        connection.execute_batch(
            "PRAGMA journal_mode = PERSIST; PRAGMA journal_size_limit = 262144;
             PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY; PRAGMA cell_size_check = ON;",
        )?;
        Ok(connection)
    });
    connected.map_err(|error| explain(path, &error))
}

pub fn destroyed() -> Error {
    ErrorKind::NoSession.because("the session has been destroyed")
}

fn damaged(path: &Path, why: &str) -> Error {
    ErrorKind::Internal.because(format!("{} is damaged, and was left as it is: {why}", path.display()))
}

fn explain(path: &Path, error: &rusqlite::Error) -> Error {
    let Some(cause) = error.sqlite_error() else { return damaged(path, &error.to_string()) };
    let (kind, what) = match (cause.code, cause.extended_code.get()) {
        (ErrorCode::DiskFull, _) => (ErrorKind::OutOfResource, "the disk has no room for"),
        (_, ffi::SQLITE_IOERR_WRITE | ffi::SQLITE_IOERR_FSYNC) => {
            (ErrorKind::OutOfResource, "the quota is used up, or the disk can't store")
        }
        (ErrorCode::OutOfMemory | ErrorCode::TooBig, _) => (ErrorKind::OutOfResource, "too much data for"),
        (ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown, _) => {
            return damaged(path, &error.to_string());
        }
        _ => (ErrorKind::Internal, "can't use"),
    };
    kind.because(format!("{what} {}: {error}", path.display()))
}
