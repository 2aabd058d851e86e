//! One session's SQLite file. It has a rollback journal and no WAL, which would not work on NFS.
//!
//! Use it only under a [`Mutex`]: no `fork` then copies a transaction, or SQLite's own locks, half done.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior, ffi};

use crate::error::{Error, ErrorKind, Result};
use crate::sys::sync::{self, Mutex, NoFork};

/// "DRM2", in the file's header.
const APPLICATION_ID: i32 = 0x4452_4d32;
/// The stored format: these tables, `rows`, `inbox`, and the templates' JSON.
const VERSION: i32 = 1;
/// How long a call waits for other processes to finish with the file.
const PATIENCE: Duration = Duration::from_secs(60);

const SESSION_TABLE: &str = "
    CREATE TABLE session (
        contact TEXT NOT NULL,
        site TEXT,                  -- the cluster or machine that its ids belong to
        revision INTEGER NOT NULL   -- counts the changes to its jobs
    ) STRICT;";

/// What a session was created with.
#[derive(Clone, Debug)]
pub struct Heading {
    pub contact: String,
    pub site: Option<String>,
}

pub struct Database {
    connection: Option<Connection>,
    /// The fork generation that the connection belongs to.
    generation: u32,
    path: PathBuf,
}

impl Database {
    pub fn create(path: &Path, heading: &Heading, tables: &str) -> Result<()> {
        let _no_fork = NoFork::enter();
        Self::new(path, Some(connect(path, OpenFlags::SQLITE_OPEN_CREATE)?)).write(|sql| {
            sql.pragma_update(None, "application_id", APPLICATION_ID)?;
            sql.pragma_update(None, "user_version", VERSION)?;
            sql.execute_batch(&format!("{SESSION_TABLE}{tables}"))?;
            sql.execute("INSERT INTO session VALUES (?, ?, 0)", (&heading.contact, &heading.site)).map(drop)
        })
    }

    pub fn open(path: &Path) -> Result<(Self, Heading)> {
        patiently(&Mutex::new(()), |()| {
            let mut database = Self::new(path, None);
            let heading = database.read_heading()?;
            Ok((database, heading))
        })
    }

    fn new(path: &Path, connection: Option<Connection>) -> Self {
        Self { connection, generation: sync::generation(), path: path.into() }
    }

    /// A forked child may have closed the inherited descriptor and reused its number, so it isn't touched.
    fn forget_parent(&mut self) {
        if std::mem::replace(&mut self.generation, sync::generation()) != self.generation {
            std::mem::forget(self.connection.take());
        }
    }

    fn read_heading(&mut self) -> Result<Heading> {
        let (id, version): (i32, i32) = self.read(|sql| {
            let pragma = |name| sql.pragma_query_value(None, name, |row| row.get(0));
            Ok((pragma("application_id")?, pragma("user_version")?))
        })?;
        if id != APPLICATION_ID {
            return Err(damaged(&self.path, "it is not a stored session"));
        }
        if version != VERSION {
            return Err(ErrorKind::Init.because(format!(
                "{} has format version {version}, and this libdrmaa reads version {VERSION}",
                self.path.display()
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
                Ok(Heading { contact: row.get(0)?, site: row.get(1)? })
            })
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn read<T>(&mut self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.transact(TransactionBehavior::Deferred, work)
    }

    /// All of `work` is on the disk when this returns, or none of it.
    pub fn write<T>(&mut self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.transact(TransactionBehavior::Exclusive, work)
    }

    fn transact<T>(
        &mut self,
        behaviour: TransactionBehavior,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let is_there = |path: &Path| path.try_exists().unwrap_or(true);
        if !is_there(&self.path) {
            return Err(destroyed());
        }
        self.forget_parent();
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(connect(&self.path, OpenFlags::empty())?),
        };
        let done = connection.transaction_with_behavior(behaviour).and_then(|transaction| {
            let value = work(&transaction)?;
            transaction.commit().map(|()| value)
        });
        done.map_err(|error| if is_there(&self.path) { explain(&self.path, &error) } else { destroyed() })
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let _no_fork = NoFork::enter();
        self.forget_parent();
        self.connection = None;
    }
}

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connected = Connection::open_with_flags(path, flags).and_then(|connection| {
        connection.busy_timeout(Duration::from_millis(100))?;
        // A journal that stays saves creating a file for each change, and keeps its room on a full disk.
        connection.execute_batch(
            "PRAGMA journal_mode = PERSIST; PRAGMA journal_size_limit = 262144;
             PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY; PRAGMA cell_size_check = ON;",
        )?;
        Ok(connection)
    });
    connected.map_err(|error| explain(path, &error))
}

/// Runs `work` under the lock, and again while another process has the file. It waits with the lock released.
pub fn patiently<S, T>(lock: &Mutex<S>, mut work: impl FnMut(&mut S) -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let result = work(&mut lock.lock());
        if !result.as_ref().is_err_and(|error| error.kind == ErrorKind::TryLater) || Instant::now() > deadline
        {
            return result;
        }
        std::thread::sleep(Duration::from_millis(fastrand::u64(1..10)));
    }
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
        (ErrorCode::DatabaseBusy, _) => (ErrorKind::TryLater, "another process keeps a lock on"),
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
