//! Cancelling jobs that turn up after their submissions were given up. Nobody has an id for one, so it must not run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::commands::cluster_argument;
use super::search::{Listed, Search};
use crate::error::Result;
use crate::sys::signal;
use crate::sys::sync::{self, Mutex};

/// A request can't be accepted once its MUNGE credential has expired, by default after 300 s.
const CREDENTIAL_LIFE: Duration = Duration::from_secs(330);
const TICK: Duration = Duration::from_secs(1);

/// One thread serves all the watches, for as long as there are any.
#[derive(Default)]
pub struct Strays(Mutex<Desk>);

#[derive(Default)]
struct Desk {
    /// Those that the thread has yet to take over.
    new: Vec<Watch>,
    /// The fork generation in which the thread runs.
    thread: Option<u32>,
}

struct Watch {
    search: Search,
    began: Instant,
    due: Instant,
}

impl Strays {
    pub fn watch_for(self: &Arc<Self>, search: Search) {
        let mut desk = self.0.lock();
        if desk.thread != Some(sync::generation()) {
            // What is left over is a parent process's to watch.
            desk.new.clear();
            let strays = self.clone();
            if let Err(error) = signal::spawn_thread("drmaa-stray", move || strays.run()) {
                return log::error!("can't watch for a job whose submission failed: {error}");
            }
            desk.thread = Some(sync::generation());
        }
        desk.new.push(Watch { search, began: Instant::now(), due: Instant::now() });
    }

    fn run(&self) {
        let mut watches = Vec::new();
        loop {
            let mut desk = self.0.lock();
            watches.append(&mut desk.new);
            if watches.is_empty() {
                return desk.thread = None;
            }
            drop(desk);
            if watches.iter().any(|watch| watch.due <= Instant::now()) {
                let (asked, mut listings) = (Instant::now(), BTreeMap::new());
                watches.retain_mut(|watch| {
                    let listed =
                        listings.entry(watch.search.clusters.clone()).or_insert_with(|| watch.search.list());
                    watch.goes_on(listed, asked)
                });
            }
            std::thread::sleep(TICK);
        }
    }
}

impl Watch {
    /// Acts on a listing that was asked for at `asked`.
    fn goes_on(&mut self, listed: &Result<Listed>, asked: Instant) -> bool {
        let age = asked.saturating_duration_since(self.began);
        match listed.as_ref().map(|listed| self.search.look_among(listed)) {
            Ok(Ok(Some(id))) => {
                let args =
                    cluster_argument(id.cluster.as_deref()).into_iter().chain([id.number.to_string().into()]);
                if self.search.commands.run("scancel", args).is_ok() {
                    log::error!("cancelled job {id}, which appeared after its submission had failed");
                    return false;
                }
            }
            Ok(Ok(None)) if age > CREDENTIAL_LIFE => return false,
            Ok(Ok(None)) => self.due = Instant::now() + age.min(Duration::from_secs(60)) / 2,
            _ => {}
        }
        age < 10 * CREDENTIAL_LIFE
    }
}
