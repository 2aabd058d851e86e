//! A lock on a path among this process's threads, which may be held across I/O.
//!
//! `fork` doesn't wait for it, and in the child every path is free. So its holder must keep whatever it
//! changes out of the child's reach until that is whole again.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use drmaa_core::sys::sync::{self, Condvar, Guard, Mutex};

struct Queues {
    /// The tickets for each path, in order of arrival. The first one holds it.
    tickets: BTreeMap<PathBuf, Vec<u64>>,
    issued: u64,
    generation: u32,
}

static QUEUES: Mutex<Queues> = Mutex::new(Queues { tickets: BTreeMap::new(), issued: 0, generation: 0 });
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
        let mut queues = queues();
        queues.issued += 1;
        let ticket = queues.issued;
        queues.tickets.entry(path.into()).or_default().push(ticket);
        loop {
            let is_held = queues.tickets.get(path).is_none_or(|tickets| tickets[0] == ticket);
            if is_held || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return (Self { path: path.into(), ticket }, is_held);
            }
            queues = RELEASED.wait(queues, deadline);
        }
    }
}

impl Drop for PathLock {
    fn drop(&mut self) {
        let mut queues = queues();
        let Some(tickets) = queues.tickets.get_mut(&self.path) else { return };
        tickets.retain(|ticket| *ticket != self.ticket);
        if tickets.is_empty() {
            queues.tickets.remove(&self.path);
        } else {
            RELEASED.notify_all();
        }
    }
}

fn queues() -> Guard<'static, Queues> {
    let mut queues = QUEUES.lock();
    if std::mem::replace(&mut queues.generation, sync::generation()) != queues.generation {
        queues.tickets.clear();
    }
    queues
}
