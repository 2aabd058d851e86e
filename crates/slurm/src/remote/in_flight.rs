//! Submissions whose `sbatch` may still be running on the other side, or may yet start. The end of a connection
//! doesn't stop it, so finding no job proves nothing until it has been stopped.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use drmaa_core::sys::sync::Mutex;

use super::connection::{Connection, DELIVERY_TIMEOUT, GRACE};

#[derive(Clone)]
struct Submission {
    /// The host name and boot id of the machine that got it.
    machine: (String, String),
    /// Each process that could make the job has one of these in its command line.
    words: String,
    /// By then, the remote shell has ended it or refused to start it.
    over_at: Instant,
}

/// By tag.
#[derive(Default)]
pub struct InFlight(Mutex<BTreeMap<String, Submission>>);

fn machine(connection: &Connection) -> (String, String) {
    (connection.greeting.hostname.clone(), connection.greeting.boot_id.clone())
}

impl InFlight {
    pub fn add(&self, tag: &str, connection: &Connection, sent: Instant, timeout: Duration) {
        let words = if connection.is_open() { tag.into() } else { format!("{tag} {}", connection.name) };
        let over_at = sent + DELIVERY_TIMEOUT + timeout + 2 * GRACE;
        self.0.lock().insert(tag.into(), Submission { machine: machine(connection), words, over_at });
    }

    pub fn has(&self, tag: &str) -> bool {
        let mut submissions = self.0.lock();
        submissions.retain(|_, submission| Instant::now() < submission.over_at);
        submissions.contains_key(tag)
    }

    /// The words by which to find its processes, if they are on this connection's machine. One name may lead to
    /// several login nodes.
    pub fn words_on(&self, tag: &str, connection: &Connection) -> Option<String> {
        let submission = self.0.lock().get(tag).cloned()?;
        (submission.machine == machine(connection)).then_some(submission.words)
    }

    pub fn remove(&self, tag: &str) {
        self.0.lock().remove(tag);
    }
}
