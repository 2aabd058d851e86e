//! Bounds a call's wait for the disk. A file operation can't be interrupted, so another thread makes it.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::sys::signal;

use crate::storage::path_lock::PathLock;

/// A disk that takes longer than this counts as stalled.
pub const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum DiskTimeout {
    None,
    /// [`GRACE`] from when the disk is asked.
    Grace,
    At(Instant),
}

impl DiskTimeout {
    /// Even a wait with a very short timeout has to store an outcome before it returns it.
    pub fn of(timeout: Option<Duration>) -> Self {
        match timeout {
            Some(timeout) if timeout < GRACE => Self::Grace,
            _ => timeout.and_then(|timeout| Instant::now().checked_add(timeout)).map_or(Self::None, Self::At),
        }
    }

    pub fn deadline(self) -> Option<Instant> {
        match self {
            Self::None => None,
            Self::Grace => Some(Instant::now() + GRACE),
            Self::At(deadline) => Some(deadline),
        }
    }

    /// Runs `work` under the lock on `path`. Work that has begun carries on past the limit and keeps the
    /// lock, so a stalled disk ties up one thread however many calls time out.
    pub fn run<T: Send + 'static>(
        self,
        path: &Path,
        work: impl Fn() -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let Some(deadline) = self.deadline() else {
            let _lock = PathLock::take(path);
            return work();
        };
        let late = || ErrorKind::Timeout.because(format!("timed out waiting for {}", path.display()));
        let locked = Arc::new((work, PathLock::take_by(path, deadline).ok_or_else(late)?));
        let shared = locked.clone();
        // At the limit of threads, a late answer is better than none.
        let Ok(task) = TimedThread::spawn("drmaa-disk", move || shared.0()) else { return locked.0() };
        drop(locked);
        task.join(deadline).ok_or_else(late)?.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// A thread that can be joined with a deadline.
pub struct TimedThread<T> {
    thread: JoinHandle<()>,
    result: Receiver<T>,
}

impl<T: Send + 'static> TimedThread<T> {
    pub fn spawn(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        let (sender, result) = mpsc::sync_channel(1);
        let thread = signal::spawn_thread(name, move || drop(sender.send(work())))?;
        Ok(Self { thread, result })
    }

    /// At the deadline it gives `None`, and leaves the thread to finish.
    pub fn join(self, deadline: Instant) -> Option<thread::Result<T>> {
        match self.result.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Err(RecvTimeoutError::Timeout) => None,
            sent => self.thread.join().map(|()| sent.ok()).transpose(),
        }
    }
}
