//! A named, stored set of jobs.

use drmaa_core::job::options::Options;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use drmaa_core::backend::{Tracked, ids_of};
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::{Action, Array, JobId, JobSpec, State, Usage};
use drmaa_core::session::{Stage, TableAccess};
use drmaa_core::sys::sync::Mutex;
use drmaa_core::{deadline, logging};

use super::events::Subscription;
use super::open::OpenJobs;
use super::store::StoreState;
use super::timeout::{DiskTimeout, GRACE};
use super::{keyed, output, parents};
use crate::capability::Capability;
use crate::info::{Job, JobInfo};
use crate::scheduler;
use crate::storage::catalog::Catalog;
use crate::storage::rows;
use crate::template::{JobTemplate, invalid};

/// How often a wait looks whether the session was closed, or changed by another process.
const SLICE: Duration = Duration::from_secs(1);
/// How long [`JobSession::last_known`] waits for the disk when it already has the job. It is short, because
/// callers use that method just before a wait with a timeout.
const SHORT_WAIT: Duration = Duration::from_millis(100);

/// One opening of a job session. Any number of threads and processes can use a session at once.
pub struct JobSession(Mutex<Opening>);

enum Opening {
    /// The name of a session that the first call opens, within that call's timeout.
    Deferred(String),
    Open {
        jobs: Arc<OpenJobs>,
        _events: Option<Subscription>,
    },
    Closed,
}

impl JobSession {
    /// With no name it gets a unique one, and with no contact the default.
    pub fn create(name: Option<&str>, contact: Option<&str>) -> Result<Self> {
        Self::create_with(name, contact, &[])
    }

    /// The session's folder appears with these files in it, each given by its name and its contents.
    pub(crate) fn create_with(
        name: Option<&str>,
        contact: Option<&str>,
        files: &[(&str, &[u8])],
    ) -> Result<Self> {
        let name = Catalog::Jobs.free_name(name)?;
        let session = scheduler::connect(contact)?;
        scheduler::create(Catalog::Jobs, &name, contact, &session, rows::TABLES, files)?;
        Self::open(&name)
    }

    pub fn open(name: &str) -> Result<Self> {
        // First, as polls begin during the opening.
        let events = Subscription::to(name);
        Ok(Self(Mutex::new(Opening::Open { jobs: OpenJobs::open(name)?, _events: Some(events) })))
    }

    /// A cheap [`Self::open`] for a single call on a job, which may have outlived its session's handle.
    /// That call reads the disk, and fails if the session has been destroyed.
    pub fn of_job(name: &str) -> Result<Self> {
        Catalog::Jobs.folder(name).map(|_| Self(Mutex::new(Opening::Deferred(name.into()))))
    }

    pub fn names() -> Result<Vec<String>> {
        Catalog::Jobs.names()
    }

    /// Deletes what is stored. The jobs carry on.
    pub fn destroy(name: &str) -> Result<()> {
        OpenJobs::destroy(name)
    }

    /// If the state can't be stored, the session stays open for another try.
    pub fn close(&self) -> Result<()> {
        let open = self.opened()?;
        open.save()?;
        let has_failed_in_doubt = *open.has_failed_in_doubt.lock().get();
        if has_failed_in_doubt
            && open.storage()?.is_temporary()
            && let Err(error) = self.cancel_unstored_jobs(false)
        {
            logging::notice(error);
        }
        drop(open);
        let closed = std::mem::replace(&mut *self.0.lock(), Opening::Closed);
        drop(closed);
        Ok(())
    }

    /// Cancels the held jobs that submissions with a key have left behind when they failed. With `only_lost`, it
    /// spares those whose key is still free, as their submitters may be at work.
    pub fn cancel_unstored_jobs(&self, only_lost: bool) -> Result<()> {
        keyed::cancel_attempts(&*self.synced()?, only_lost)
            .map_err(|error| error.within("a submission that failed may have left a held job in the queue"))
    }

    /// Says that the session will be destroyed when its work is done, so that calls in this process need not wait
    /// for the disk. Jobs are still stored at once, but their states a moment later. A crash of the machine may damage
    /// the session.
    pub fn set_temporary(&self) -> Result<()> {
        self.opened()?.storage().map(|storage| storage.set_temporary())
    }

    /// The seconds by which the scheduler's clock is ahead of this machine's.
    pub fn clock_offset(&self) -> Result<i64> {
        Ok(self.opened()?.session.backend().clock_offset())
    }

    /// Whether the scheduler is on another machine, and no login to that is open.
    pub fn has_lost_login(&self) -> bool {
        self.opened()
            .is_ok_and(|open| open.session.backend().remote().is_some_and(|remote| !remote.is_logged_in()))
    }

    /// Makes a new folder that only this user and the session's jobs can use.
    pub fn make_private_folder(&self, folder: &Path) -> Result<()> {
        match self.opened()?.session.backend().make_folder(folder, 0o700)? {
            true => Ok(()),
            false => Err(ErrorKind::InvalidValue.because(format!("{} exists already", folder.display()))),
        }
    }

    /// Whether its jobs get the submitter's value of a variable, unless their options say otherwise.
    pub fn passes_on(&self, name: &OsStr) -> Result<bool> {
        Ok(self.opened()?.session.backend().passes_on(name, &Options::default()))
    }

    pub fn name(&self) -> Result<String> {
        Ok(self.synced()?.name.clone())
    }

    pub fn contact(&self) -> Result<String> {
        Ok(self.synced()?.contact.clone())
    }

    pub fn categories(&self) -> Result<Vec<String>> {
        Ok(self.synced()?.session.config()?.categories.keys().cloned().collect())
    }

    /// The job is on the disk when this returns.
    pub fn run(&self, template: &JobTemplate) -> Result<Job> {
        Ok(self.submit(template, None)?.remove(0))
    }

    /// Gives the array's id and its tasks.
    pub fn run_array(&self, template: &JobTemplate, array: Array) -> Result<(String, Vec<Job>)> {
        let tasks = self.submit(template, Some(array))?;
        Ok((array_id(&tasks[0].id), tasks))
    }

    fn submit(&self, template: &JobTemplate, array: Option<Array>) -> Result<Vec<Job>> {
        let open = self.synced()?;
        let template = &output::with_origin(template);
        if keyed::is_needed_by(template) {
            return keyed::submit_template(&open, template, array);
        }
        let spec = JobSpec { array, ..spec_for(&open, template)? };
        let jobs = submitted_jobs(&open, &open.session.submit(&spec)?)?;
        let array_id = spec.array.map(|_| array_id(&jobs[0].id));
        let stored = open.storage().and_then(|storage| storage.add(template, array_id.as_deref(), &jobs));
        match stored {
            Ok(()) => Ok(jobs),
            Err(error) => Err(cancel_unstored(&open, jobs.iter().map(Job::tracked).collect(), error)),
        }
    }

    /// The jobs that `filter` selects, in order of id. An empty filter asks no scheduler, and then the
    /// statuses are the last known ones.
    pub fn find(&self, filter: &JobInfo) -> Result<Vec<Job>> {
        let open = self.synced()?;
        let mut jobs = open.with_state(|state| state.index.select(state.index.ids()))?;
        if !filter.is_empty() {
            jobs = refresh(&open, jobs, DiskTimeout::None)?;
            if filter.asks_for_usage() {
                jobs = jobs.into_iter().map(|job| measure(&open, job)).collect::<Result<_>>()?;
            }
            jobs.retain(|job| filter.selects(&job.info_at(open.session.backend().now())));
        }
        Ok(jobs)
    }

    /// All its jobs as they are now, in order of id. To have `with_usage` may take queries of accounting.
    pub fn jobs(&self, with_usage: bool) -> Result<Vec<Job>> {
        let open = self.synced()?;
        let jobs = refresh(
            &open,
            open.with_state(|state| state.index.select(state.index.ids()))?,
            DiskTimeout::None,
        )?;
        if !with_usage {
            return Ok(jobs);
        }
        for job in jobs.iter().filter(|job| job.status.has_ended() && job.status.usage == Usage::default()) {
            open.session.measure(&job.id)?;
        }
        refresh(&open, jobs, DiskTimeout::None)
    }

    /// [`Self::jobs`] without those that have been retried under their key.
    pub fn latest_tries(&self, with_usage: bool) -> Result<Vec<Job>> {
        let (mut jobs, superseded) = (self.jobs(with_usage)?, keyed::superseded(&*self.opened()?)?);
        jobs.retain(|job| !superseded.contains(&job.id));
        Ok(jobs)
    }

    /// Why the jobs' states may be out of date, if the scheduler didn't answer the last poll.
    pub fn outage(&self) -> Option<Error> {
        self.opened().ok()?.session.outage()
    }

    /// The files of the job's output and of its errors, which may be the same. They need not exist.
    pub fn output_paths(&self, id: &JobId) -> Result<[PathBuf; 2]> {
        let (open, job) = (self.opened()?, self.job(id)?);
        output::paths(&open.session, self.stored_template(id)?, &job)
    }

    /// The job as it is now. An outcome is stored before it is returned.
    pub fn job(&self, id: &JobId) -> Result<Job> {
        self.job_within(id, DiskTimeout::None)
    }

    /// Asks no scheduler, and waits for no stalled disk: a job that only the disk knows then gives
    /// [`ErrorKind::TryLater`].
    pub fn last_known(&self, id: &JobId) -> Result<Job> {
        let open = self.opened()?;
        if let Ok(job) = open.with_state(|state| state.index.get(id)) {
            return open.storage()?.try_sync(open.max_age, SHORT_WAIT, DiskTimeout::None).map(|()| job);
        }
        self.member(id, DiskTimeout::Grace).map(|(_, job)| job).map_err(|error| match error.kind {
            ErrorKind::Timeout => ErrorKind::TryLater.because(error.message),
            _ => error,
        })
    }

    /// Unlike [`Job::info`], it asks accounting what an ended job used.
    pub fn info(&self, id: &JobId) -> Result<JobInfo> {
        let open = self.opened()?;
        Ok(measure(&open, self.job(id)?)?.info_at(open.session.backend().now()))
    }

    pub fn template(&self, id: &JobId) -> Result<JobTemplate> {
        self.stored_template(id).map(output::without_origin)
    }

    fn stored_template(&self, id: &JobId) -> Result<JobTemplate> {
        let (open, _) = self.member(id, DiskTimeout::None)?;
        open.storage()?.template(open.with_state(|state| state.index.submission_of(id))?)
    }

    /// An array's tasks that are not reaped, as last known, in the order of their indices.
    pub fn tasks(&self, array_id: &str) -> Result<Vec<Job>> {
        let open = self.opened()?;
        let array = open.storage()?.array(array_id)?;
        open.with_state(|state| state.index.of_submission(array))
    }

    /// Every task of the job's array, or the job alone if it is in none.
    pub fn siblings(&self, id: &JobId) -> Result<Vec<JobId>> {
        let (open, _) = self.member(id, DiskTimeout::None)?;
        let tasks = open.with_state(|state| state.index.of_submission(state.index.submission_of(id)?))?;
        Ok(tasks.into_iter().map(|job| job.id).collect())
    }

    pub fn array_template(&self, array_id: &str) -> Result<JobTemplate> {
        let open = self.opened()?;
        let storage = open.storage()?;
        storage.template(storage.array(array_id)?).map(output::without_origin)
    }

    /// Acts on those of the jobs whose state allows it. It fails if there is none, or for any other refusal.
    pub fn control(&self, ids: &[JobId], action: Action) -> Result<()> {
        let open = self.synced()?;
        let mut jobs: Vec<_> = open.with_state(|state| ids.iter().map(|id| state.index.get(id)).collect())?;
        if action == Action::Hold {
            jobs = refresh(&open, jobs, DiskTimeout::None)?;
        }
        if action != Action::Terminate {
            return control(&open.session, &jobs, action);
        }
        let children = parents::children_of_queued_tasks(&open, &jobs)?;
        if !children.is_empty() {
            match self.control(&children, action) {
                Err(error) if error.kind != ErrorKind::InvalidState => log::warn!("{error}"),
                _ => {}
            }
        }
        // Stored first: another process may be the one that finds the job gone.
        open.storage()?.set_terminating(ids, true)?;
        let controlled = control(&open.session, &jobs, action);
        // A request that got no answer may have worked.
        if controlled.as_ref().is_err_and(|error| error.kind != ErrorKind::Communication) {
            let refused: Vec<_> = jobs.into_iter().filter(|job| !job.terminating).map(|job| job.id).collect();
            open.storage()?.set_terminating(&refused, false)?;
        }
        controlled
    }

    /// Drops those of the jobs that have ended, and tells how many they were.
    pub fn reap(&self, ids: &[JobId]) -> Result<usize> {
        let open = self.synced()?;
        let jobs = open.with_state(|state| ids.iter().map(|id| state.index.get(id)).collect())?;
        let ended = refresh(&open, jobs, DiskTimeout::None)?.into_iter().filter(|job| job.status.has_ended());
        let ended: Vec<_> = ended.map(|job| job.id).collect();
        if !ended.is_empty() {
            open.storage()?.reap(&ended)?;
        }
        Ok(ended.len())
    }

    /// Waits until one of the jobs has reached the stage, and gives its position. `ids` is read only as
    /// far as the first job that is known to have ended, so that draining a long list stays cheap.
    pub fn wait_any(
        &self,
        ids: impl IntoIterator<Item = Result<JobId>>,
        stage: Stage,
        timeout: Option<Duration>,
    ) -> Result<usize> {
        self.wait_until(ids, stage, deadline::after(timeout), DiskTimeout::of(timeout))
    }

    fn wait_until(
        &self,
        ids: impl IntoIterator<Item = Result<JobId>>,
        stage: Stage,
        deadline: Option<Instant>,
        limit: DiskTimeout,
    ) -> Result<usize> {
        let (mut positions, mut waiting, mut is_empty) = (Vec::new(), Vec::new(), true);
        for (position, id) in ids.into_iter().enumerate() {
            let (open, job) = self.member(&id?, limit)?;
            is_empty = false;
            if job.status.has_ended() && !job.undetermined {
                return refresh(&open, vec![job], limit).map(|_| position);
            } else if !job.undetermined {
                positions.push(position);
                waiting.push(job.id);
            }
        }
        if is_empty {
            return Err(ErrorKind::InvalidArgument.because("there is no job to wait for"));
        }
        while !waiting.is_empty() {
            let left =
                deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
            let open = self.opened()?;
            match open.session.wait_any(&waiting, stage, Some(left.min(SLICE))) {
                Ok(found) if !self.job_within(&waiting[found], limit)?.undetermined => {
                    return Ok(positions[found]);
                }
                Ok(lost) => drop((positions.remove(lost), waiting.remove(lost))),
                Err(error) if error.kind == ErrorKind::Timeout && left > SLICE => {
                    open.storage()?.try_sync(Duration::ZERO, GRACE, limit)?
                }
                Err(error) => return Err(error),
            }
        }
        Err(ErrorKind::InvalidState.because("the wait can't end: the scheduler has lost every job in it"))
    }

    /// Waits until all of the jobs have reached the stage.
    pub fn wait_all(&self, ids: &[JobId], stage: Stage, timeout: Option<Duration>) -> Result<Vec<Job>> {
        let (deadline, limit) = (deadline::after(timeout), DiskTimeout::of(timeout));
        ids.iter().try_for_each(|id| self.member(id, limit).map(drop))?;
        let wait = |id: &JobId| {
            self.wait_until([Ok(id.clone())], stage, deadline, limit)?;
            Ok(self.member(id, limit)?.1)
        };
        ids.iter().map(wait).collect()
    }

    pub(crate) fn opened(&self) -> Result<Arc<OpenJobs>> {
        self.opened_within(DiskTimeout::None)
    }

    fn opened_within(&self, limit: DiskTimeout) -> Result<Arc<OpenJobs>> {
        let name = match &*self.0.lock() {
            Opening::Deferred(name) => name.clone(),
            Opening::Open { jobs, .. } => return Ok(jobs.clone()),
            Opening::Closed => return Err(ErrorKind::NoSession.because("the session has been closed")),
        };
        let jobs = OpenJobs::borrow(&name, limit)?;
        if let opening @ Opening::Deferred(_) = &mut *self.0.lock() {
            *opening = Opening::Open { jobs: jobs.clone(), _events: None };
        }
        Ok(jobs)
    }

    pub(crate) fn synced(&self) -> Result<Arc<OpenJobs>> {
        let open = self.opened()?;
        open.storage()?.sync(DiskTimeout::None).map(|()| open)
    }

    /// A job as last known. Changes by other processes are read only every `cache_job_state` seconds, because
    /// reading the database for each job of a long list would be slow on NFS.
    fn member(&self, id: &JobId, limit: DiskTimeout) -> Result<(Arc<OpenJobs>, Job)> {
        let open = self.opened_within(limit)?;
        if open.with_state(|state| Ok(state.index.has(id)))? {
            open.storage()?.try_sync(open.max_age, GRACE, limit)?;
        } else {
            open.storage()?.sync(limit)?;
        }
        let job = open.with_state(|state| state.index.get(id))?;
        Ok((open, job))
    }

    fn job_within(&self, id: &JobId, limit: DiskTimeout) -> Result<Job> {
        let (open, job) = self.member(id, limit)?;
        Ok(refresh(&open, vec![job], limit)?.remove(0))
    }
}

pub(super) fn array_id(first_task: &JobId) -> String {
    first_task.with_task(None).to_string()
}

pub(super) fn spec_for(open: &OpenJobs, template: &JobTemplate) -> Result<JobSpec> {
    let (mut spec, contact) =
        (template.spec_at(open.session.backend().now())?, &open.session.choice().contact);
    if template.wants_email() {
        Capability::Email.require(contact, "email, emailOnStarted or emailOnTerminated")?;
    }
    if spec.account.is_some() {
        Capability::AccountingId.require(contact, "accountingId")?;
    }
    if spec.reservation.is_some() && !Capability::AdvanceReservation.is_offered_by(contact) {
        return Err(invalid("reservationId", format!("the {} backend has no reservations", contact.name())));
    }
    open.cluster.place(&open.session, &template.needs, &mut spec)?;
    Ok(spec)
}

/// Jobs that have just been submitted, as the table has them.
pub(super) fn submitted_jobs(open: &OpenJobs, ids: &[JobId]) -> Result<Vec<Job>> {
    let records = TableAccess(&open.session)
        .records(ids)
        .map_err(|error| cancel_unstored(open, Tracked::from_ids(ids), error))?;
    let mut records: BTreeMap<_, _> = records.into_iter().collect();
    let job = |id: &JobId| {
        records
            .remove(id)
            .map_or_else(|| Job::new(id.clone(), Arc::default()), |record| Job::of(id.clone(), record))
    };
    Ok(ids.iter().map(job).collect())
}

/// A job that can't be stored would run with nobody knowing of it.
pub(super) fn cancel_unstored(open: &OpenJobs, jobs: Vec<Tracked>, error: Error) -> Error {
    let (cancelled, ids) = (open.session.backend().control_tracked(&jobs, Action::Terminate), ids_of(&jobs));
    let _ = open.session.forget(&ids);
    let fate = match cancelled {
        Ok(refused) if refused.is_empty() => "was cancelled",
        _ => "may have run, or still be running",
    };
    error.within(format!("job {} could not be stored and {fate}", array_id(&ids[0])))
}

/// Brings jobs up to date with at most one query, and stores their starts and outcomes.
pub(super) fn refresh(open: &OpenJobs, jobs: Vec<Job>, limit: DiskTimeout) -> Result<Vec<Job>> {
    // A call with a limit has just waited for these jobs, and can't wait for a scheduler that stalls.
    if matches!(limit, DiskTimeout::None) {
        let unfinished = jobs.iter().filter(|job| !job.status.has_ended());
        open.session.statuses(&unfinished.map(|job| job.id.clone()).collect::<Vec<_>>())?;
    }
    let (jobs, must_save) = open.with_state(|StoreState { index, .. }| {
        let jobs: Vec<_> = jobs.into_iter().map(|job| index.get(&job.id).unwrap_or(job)).collect();
        index.take_changes();
        // A start is stored at once too, because the outcome of a missing job depends on whether it had started.
        let must_save = jobs.iter().any(|job| job.status.has_left_queue() && index.unsaved.contains(&job.id));
        Ok((jobs, must_save))
    })?;
    if !must_save || open.storage()?.is_temporary() {
        return Ok(jobs);
    }
    open.storage()?.save_if_there_is_room(limit)?;
    // Another process may have stored an outcome first. One that a poll has found meanwhile is not stored yet.
    open.with_state(|StoreState { index, .. }| {
        let latest: Vec<_> = jobs.iter().map(|job| index.get(&job.id).ok()).collect();
        index.take_changes();
        let is_stored = |job: &Job| job.status.has_ended() || !index.unsaved.contains(&job.id);
        Ok(jobs
            .into_iter()
            .zip(latest)
            .map(|(job, latest)| latest.filter(|_| is_stored(&job)).unwrap_or(job))
            .collect())
    })
}

/// Adds what an ended job used. The one query covers the session's other ended jobs too.
fn measure(open: &OpenJobs, job: Job) -> Result<Job> {
    if !job.status.has_ended() || job.status.usage != Usage::default() {
        return Ok(job);
    }
    open.session.measure(&job.id)?;
    Ok(refresh(open, vec![job], DiskTimeout::None)?.remove(0))
}

/// See [`JobSession::control`]. For a hold, the jobs' states must be current.
pub fn control(session: &drmaa_registry::Session, jobs: &[Job], action: Action) -> Result<()> {
    // To DRMAA 2, unlike the core, a second hold is an error.
    let is_ruled_out = |job: &Job| {
        job.status.has_ended() || action == Action::Hold && matches!(job.status.state, State::Held(_))
    };
    let ids: Vec<_> = jobs.iter().filter(|job| !is_ruled_out(job)).map(|job| job.id.clone()).collect();
    let controlled = session.control_many(&ids, action)?;
    let refusals = controlled.refused.into_iter().map(|(_, error)| error);
    let (wrong_state, other): (Vec<_>, Vec<_>) =
        refusals.partition(|error| matches!(error.kind, ErrorKind::InvalidState | ErrorKind::InvalidJob));
    match (other.into_iter().next(), jobs) {
        (Some(error), _) => Err(error),
        _ if controlled.accepted > 0 => Ok(()),
        (None, [job]) => Err(ErrorKind::InvalidState.because(wrong_state.into_iter().next().map_or_else(
            || format!("can't {action} job {}: it is {}", job.id, job.status.state),
            |error| error.message,
        ))),
        _ => Err(ErrorKind::InvalidState
            .because(format!("can't {action} the array: no task is in a state for it"))),
    }
}
