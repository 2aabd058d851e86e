//! The lock on a session's files among processes and hosts. It has two parts.
//!
//! An `fcntl` lock on the database ends with its process, but on some mounts holds for one host only. So its
//! holder also makes a symbolic link, which the server grants to one host at a time. The link names the
//! scope of its maker's `fcntl` lock. Whoever gets that lock in the same scope and finds the link knows that
//! its maker has died, and removes it. Nobody else does: a stalled host looks like a dead one, and its
//! late writes would corrupt the database.

use std::fs::{self, File};
use std::io;
use std::io::ErrorKind::*;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::sys::{exit, file_lock, host};

use super::catalog::failed;
use super::mount::Mount;

/// The bytes that SQLite locks, so that any other program that opens the database is excluded too.
const SQLITE_BYTES: Range<u64> = 0x4000_0000..0x4000_0200;
/// How long a call waits for other processes to finish with the files.
const TIMEOUT: Duration = Duration::from_secs(60);
/// How long it waits for a link that is older than that already. The hosts' clocks may differ.
const LAST_CHANCE: Duration = Duration::from_secs(3);

/// The caller excludes this process's other threads.
pub struct SessionLock {
    pub file: File,
    pub mount: Mount,
    link: Option<PathBuf>,
    /// A normal exit must not leave the link behind.
    _delay: exit::Delay,
}

impl SessionLock {
    /// `mount` saves looking it up again.
    pub fn take(database: &Path, mount: Option<&Mount>) -> Result<Self> {
        let (file, can_write) = match File::options().read(true).write(true).open(database) {
            Err(error) if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem) => {
                (File::open(database), false)
            }
            opened => (opened, true),
        };
        let file = file.map_err(|error| failed("open", database, &error))?;
        let mount = mount.cloned().unwrap_or_else(|| Mount::of(&file));
        let mut lock = Self { file, mount, link: None, _delay: exit::Delay::begin() };
        let began = Instant::now();
        while !file_lock::try_lock_for_process(&lock.file, SQLITE_BYTES, can_write)
            .map_err(|error| failed("lock", database, &error))?
        {
            if began.elapsed() > TIMEOUT {
                let why = format!("another process keeps a lock on {}", database.display());
                return Err(ErrorKind::TryLater.because(why));
            }
            pause();
        }
        if can_write {
            lock.link = make_link(database.with_extension("lock"), &lock.mount, began)?;
        }
        Ok(lock)
    }
}

impl Drop for SessionLock {
    /// The link goes first. Closing the file then ends the `fcntl` lock.
    fn drop(&mut self) {
        if let Some(link) = &self.link
            && let Err(error) = fs::remove_file(link)
        {
            log::info!("can't remove {}: {error}", link.display());
        }
    }
}

fn make_link(link: PathBuf, mount: &Mount, began: Instant) -> Result<Option<PathBuf>> {
    // A target of under 60 bytes fits in the inode, so a full disk still has room for it.
    let (scope, host) = (&mount.lock_scope, host::hostname());
    let target = format!("{scope} {}@{}", std::process::id(), host.split('.').next().unwrap_or_default());
    loop {
        match std::os::unix::fs::symlink(&target, &link) {
            Ok(()) => return Ok(Some(link)),
            Err(error) if error.kind() == AlreadyExists => {}
            // A folder that can't take a link needs none among hosts with such locks.
            Err(_) if mount.has_global_locks() => return Ok(None),
            Err(error) => return Err(failed("create the lock", &link, &error)),
        }
        let found =
            unless_gone(fs::read_link(&link)).map_err(|error| failed("read the lock", &link, &error))?;
        let found = found.to_string_lossy();
        let (their_scope, holder) = found.split_once(' ').unwrap_or(("", "unknown"));
        if their_scope == scope {
            unless_gone(fs::remove_file(&link)).map_err(|error| failed("remove the lock", &link, &error))?;
            continue;
        }
        let age = || link.symlink_metadata().ok()?.modified().ok()?.elapsed().ok();
        if began.elapsed() > TIMEOUT || began.elapsed() > LAST_CHANCE && age() > Some(TIMEOUT) {
            return Err(ErrorKind::TryLater.because(format!(
                "process {holder} has locked the session, and this file system's locks can't tell whether it \
                 still runs; if it has ended, open the session on that host or remove {}",
                link.display()
            )));
        }
        pause();
    }
}

/// Its holder may remove the link at any time.
fn unless_gone<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if matches!(error.kind(), NotFound | StaleNetworkFileHandle) => Ok(T::default()),
        other => other,
    }
}

fn pause() {
    std::thread::sleep(Duration::from_micros(fastrand::u64(200..5000)));
}
