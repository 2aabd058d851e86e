//! Keeps a forked child from inheriting SQLite's process-wide mutexes in a locked state.
//!
//! They guard its allocator, its page cache and the like. With the `unix-none` VFS no access to a session's
//! files happens under them, so `fork` can wait for them.
#![allow(unsafe_code)]

use std::ops::Range;

use drmaa_core::sys::sync::{self, ForeignLocks};
use rusqlite::ffi;

const STATIC_MUTEXES: Range<i32> = ffi::SQLITE_MUTEX_STATIC_MAIN..ffi::SQLITE_MUTEX_STATIC_VFS3 + 1;

/// Call it before any other use of SQLite.
pub fn hold_across_forks() {
    sync::hold_across_forks(|| {
        // SAFETY: it takes no arguments. If it fails, opening a connection tries again and reports why.
        unsafe { ffi::sqlite3_initialize() };
        ForeignLocks { try_lock, unlock: || unlock(STATIC_MUTEXES) }
    });
}

/// It backs off instead of waiting, and so needn't know the order in which SQLite nests them.
fn try_lock() -> bool {
    // SAFETY: a static mutex lives as long as the process.
    let is_busy =
        |id: &i32| unsafe { ffi::sqlite3_mutex_try(ffi::sqlite3_mutex_alloc(*id)) != ffi::SQLITE_OK };
    STATIC_MUTEXES.into_iter().find(is_busy).inspect(|busy| unlock(STATIC_MUTEXES.start..*busy)).is_none()
}

fn unlock(ids: Range<i32>) {
    for id in ids {
        // SAFETY: this thread has taken it in `try_lock`.
        unsafe { ffi::sqlite3_mutex_leave(ffi::sqlite3_mutex_alloc(id)) };
    }
}
