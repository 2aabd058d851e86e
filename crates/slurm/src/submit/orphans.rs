//! Cancelling jobs that turn up after their submissions were given up. Nobody has an id for one, so it must not run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use drmaa_core::backend::Tracked;
use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::{Action, Identity, JobId, Status};
use drmaa_core::sys::signal;
use drmaa_core::sys::sync::{Mutex, PerProcess};

use super::reconcile::Reconciler;
use crate::record::Record;
use crate::status::locate::Target;
use crate::status::tracker::Tracker;

/// A request can't be accepted once its MUNGE credential has expired, by default after 300 s.
const CREDENTIAL_LIFE: Duration = Duration::from_secs(330);
const TICK: Duration = Duration::from_secs(1);

/// One thread serves all the watches, for as long as there are any.
pub struct Orphans {
    tracker: Arc<Tracker>,
    /// The watches that the thread has yet to take over. It is `None` while no thread runs.
    new: Mutex<PerProcess<Option<Vec<OrphanWatch>>>>,
}

pub struct OrphanWatch {
    reconciler: Reconciler,
    began: Instant,
    due: Instant,
}

impl Orphans {
    pub fn new(tracker: Arc<Tracker>) -> Self {
        Self { tracker, new: Mutex::default() }
    }

    pub fn watch_for(self: &Arc<Self>, reconciler: Reconciler) {
        let mut new = self.new.lock();
        let orphans = self.clone();
        if new.get().is_none()
            && let Err(error) = signal::spawn_thread("drmaa-orphan", move || orphans.run())
        {
            drop(new);
            return log::error!("can't watch for a job whose submission failed: {error}");
        }
        new.get().get_or_insert_default().push(OrphanWatch::new(reconciler, self.tracker.api.now()));
    }

    fn run(&self) {
        let mut watches = Vec::new();
        loop {
            let mut new = self.new.lock();
            watches.append(new.get().get_or_insert_default());
            if watches.is_empty() {
                return *new.get() = None;
            }
            drop(new);
            OrphanWatch::check_all(&mut watches, &self.tracker);
            self.tracker.api.sleep(TICK);
        }
    }
}

impl OrphanWatch {
    pub fn new(reconciler: Reconciler, now: Instant) -> Self {
        Self { reconciler, began: now, due: now }
    }

    /// If one of them is due, looks for all their jobs, and drops the watches that are over.
    pub fn check_all(watches: &mut Vec<Self>, tracker: &Tracker) {
        let api = &*tracker.api;
        let (asked, mut listings) = (api.now(), BTreeMap::new());
        if watches.iter().any(|watch| watch.due <= asked) {
            watches.retain_mut(|watch| {
                let listed = listings
                    .entry(watch.reconciler.clusters.clone())
                    .or_insert_with(|| watch.reconciler.list(api));
                watch.check(tracker, listed, asked)
            });
        }
    }

    /// Acts on a listing that was asked for at `asked`.
    fn check(&mut self, tracker: &Tracker, listed: &Result<Vec<Record>>, asked: Instant) -> bool {
        let age = asked.saturating_duration_since(self.began);
        match listed.as_ref().map(|records| self.reconciler.look_among(&*tracker.api, records)) {
            Ok(Ok(Some((id, identity)))) if cancel(tracker, &id, identity.clone()).unwrap_or(false) => {
                log::error!(
                    "job {id} appeared after its submission had failed; it has been cancelled, or has ended"
                );
                return false;
            }
            Ok(Ok(None)) if age > CREDENTIAL_LIFE => return false,
            Ok(Ok(None)) => self.due = tracker.api.now() + age.min(Duration::from_secs(60)) / 2,
            _ => {}
        }
        age < 10 * CREDENTIAL_LIFE
    }
}

/// Tells whether nothing of the job is left to run.
fn cancel(tracker: &Tracker, id: &JobId, identity: Identity) -> Result<bool> {
    let status =
        Status { submitted: identity.submitted, identity: Some(Arc::new(identity)), ..Status::default() };
    let (located, failures) =
        tracker.locate(&[Tracked::new(id.clone(), Arc::new(status))], Action::Terminate)?;
    for (cluster, targets) in located {
        for name in Target::names(&targets, Action::Terminate) {
            tracker.api.cancel(&JobId { cluster: cluster.clone(), ..name })?;
        }
    }
    Ok(failures.iter().all(|(_, error)| error.kind == ErrorKind::InvalidState))
}
