//! A view of a whole scheduler: its machines, queues, jobs and reservations, whoever made them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use drmaa_core::cache::Cached;
use drmaa_core::cluster::Cluster;
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::{Action, JobId, Status};
use drmaa_core::reservation::Reservations;
use drmaa_core::session::Stage;
use drmaa_core::sys::sync::Mutex;
use drmaa_registry::Session;

use crate::info::{Job, JobInfo};
use crate::jobs::{self, OpenJobs};
use crate::scheduler;
use crate::template::machines::RecentCluster;

type Listing = BTreeMap<JobId, Arc<Status>>;

/// A caller who asks about more of the listed jobs than this is going through them all.
const FEW: usize = 20;

pub struct Monitoring {
    session: Session,
    cluster: RecentCluster,
    /// Every job. Asking about each of them in turn then costs no request each.
    listing: Cached<Arc<Listing>>,
    /// The jobs of that listing that have been asked about since it went out of date.
    revisited: Mutex<BTreeSet<JobId>>,
}

impl Monitoring {
    pub fn open(contact: Option<&str>) -> Result<Self> {
        let session = scheduler::connect(contact)?;
        Ok(Self {
            session,
            cluster: RecentCluster::default(),
            listing: Cached::default(),
            revisited: Mutex::default(),
        })
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    /// At most `cache_job_state` old.
    pub fn cluster(&self) -> Result<Arc<Cluster>> {
        self.cluster.get(&self.session, self.session.config()?.cache_job_state)
    }

    pub fn reservations(&self) -> Result<&dyn Reservations> {
        self.session.backend().reservations()
    }

    /// The jobs that the scheduler shows and `filter` selects, each with the name of its job session and
    /// its id there if this process has that open.
    pub fn find(&self, filter: &JobInfo) -> Result<Vec<(Job, Option<String>)>> {
        let listing = self.list()?;
        let jobs = listing.iter().map(|(id, status)| Job::new(id.clone(), status.clone()));
        let mut jobs: Vec<_> = jobs.map(|job| (job, None)).collect();
        for open in OpenJobs::all() {
            if std::ptr::addr_eq(open.session.backend(), self.session.backend()) {
                // A session that has just been destroyed has no jobs.
                let _ = open.with_state(|state| {
                    for (job, name) in jobs.iter_mut().filter(|(_, name)| name.is_none()) {
                        if let Some(id) = state.index.id_of(job) {
                            (job.id, *name) = (id, Some(open.name.clone()));
                        }
                    }
                    Ok(())
                });
            }
        }
        jobs.retain(|(job, _)| {
            filter.is_empty() || filter.selects(&job.info_at(self.session.backend().now()))
        });
        Ok(jobs)
    }

    pub fn job(&self, id: &JobId) -> Result<Job> {
        let status = match self.listed(id)? {
            Some(status) => status,
            None => self.known(id).and_then(|()| self.session.status(id))?,
        };
        Ok(Job::new(id.clone(), status))
    }

    /// Every listed task with the job's number, or the job alone if there is none.
    pub fn siblings(&self, id: &JobId) -> Result<Vec<JobId>> {
        let tasks = self.session.backend().tasks(&[id.with_task(None)])?;
        Ok(if tasks.is_empty() { vec![id.clone()] } else { tasks })
    }

    pub fn control(&self, ids: &[JobId], action: Action) -> Result<()> {
        let jobs: Vec<_> = ids.iter().map(|id| self.job(id)).collect::<Result<_>>()?;
        let controlled = jobs::control(&self.session, &jobs, action);
        // The session follows these from now on, and knows what was done to them.
        self.listing.update(|listing| ids.iter().for_each(|id| drop(Arc::make_mut(listing).remove(id))));
        controlled
    }

    pub fn wait(&self, id: &JobId, stage: Stage, timeout: Option<Duration>) -> Result<()> {
        let ids = std::slice::from_ref(id);
        self.session.wait_all(ids, stage, timeout)?;
        // Neither call below asks the scheduler: the session has the job, and an end is final.
        let status = self.session.last_known(ids)?.remove(0).ok_or_else(|| unknown(id))?;
        self.known(id)?;
        if status.has_ended() {
            // This lets the session drop it in time.
            self.session.status(id)?;
        }
        // The listing must not show an earlier state than the wait has seen.
        self.listing.update(|listing| Arc::make_mut(listing).remove(id));
        Ok(())
    }

    fn known(&self, id: &JobId) -> Result<()> {
        self.session.exists(id)?.then_some(()).ok_or_else(|| unknown(id))
    }

    /// The job as a recent listing has it. Everybody's jobs are costly to list, so a few are better asked about alone.
    fn listed(&self, id: &JobId) -> Result<Option<Arc<Status>>> {
        let Some(mut listing) = self.listing.peek(Duration::MAX) else { return Ok(None) };
        if self.listing.peek(self.session.config()?.cache_job_state).is_none() && listing.contains_key(id) {
            let mut revisited = self.revisited.lock();
            if revisited.len() < FEW || revisited.contains(id) {
                revisited.insert(id.clone());
                return Ok(None);
            }
            drop(revisited);
            listing = self.list()?;
        }
        Ok(listing.get(id).cloned())
    }

    fn list(&self) -> Result<Arc<Listing>> {
        self.revisited.lock().clear();
        self.listing
            .get(Duration::ZERO, || Ok(Arc::new(self.session.backend().jobs(true)?.into_iter().collect())))
    }
}

fn unknown(id: &JobId) -> Error {
    ErrorKind::InvalidJob.because(format!("the scheduler has no record of a job {id}"))
}
