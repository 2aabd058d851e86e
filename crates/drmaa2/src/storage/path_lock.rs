//! A lock on a path among this process's threads, which may be held across I/O.
//!
//! `fork` doesn't wait for it, and in the child every path is free. So its holder must keep whatever it
//! changes out of the child's reach until that is whole again.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use drmaa_core::sys::sync::{Condvar, Mutex, PerProcess};

struct Queues {
    /// The tickets for each path, in order of arrival. The first one holds it.
    tickets: PerProcess<BTreeMap<PathBuf, Vec<u64>>>,
    issued: u64,
}

static QUEUES: Mutex<Queues> = Mutex::new(Queues { tickets: PerProcess::new(BTreeMap::new()), issued: 0 });
static RELEASED: Condvar = Condvar::new();

pub struct PathLock {
    path: PathBuf,
    ticket: u64,
}

impl PathLock {
    pub fn take(path: &Path) -> Self {
        Self::queue(path, None).0
    }

    /// Gives up at the deadline.
    pub fn take_by(path: &Path, deadline: Instant) -> Option<Self> {
        let (lock, is_held) = Self::queue(path, Some(deadline));
        is_held.then_some(lock)
    }

    fn queue(path: &Path, deadline: Option<Instant>) -> (Self, bool) {
        let mut queues = QUEUES.lock();
        queues.issued += 1;
        let ticket = queues.issued;
        queues.tickets.get().entry(path.into()).or_default().push(ticket);
        loop {
            let is_held = queues.tickets.get().get(path).is_none_or(|tickets| tickets[0] == ticket);
            if is_held || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return (Self { path: path.into(), ticket }, is_held);
            }
            queues = RELEASED.wait(queues, deadline);
        }
    }
}

impl Drop for PathLock {
    fn drop(&mut self) {
        let mut queues = QUEUES.lock();
        let Some(tickets) = queues.tickets.get().get_mut(&self.path) else { return };
        tickets.retain(|ticket| *ticket != self.ticket);
        if tickets.is_empty() {
            queues.tickets.get().remove(&self.path);
        } else {
            RELEASED.notify_all();
        }
    }
}
