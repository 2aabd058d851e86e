//! Handles. Their leading fields are public, and clients copy jobs, arrays and reservations field by field,
//! so an id and a session's name have to be enough to find one.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::JobId;
use drmaa_core::sys::sync::Mutex;
use drmaa2::{Job, JobSession, Monitoring, ReservationSession};

use super::list::drmaa2_j_list;
use super::memory::{Pointer, drmaa2_string, pointer, release};

/// A job. `id` and `session_name` identify it; the latter is NULL for one that was only monitored.
#[repr(C)]
pub struct drmaa2_j_s {
    pub id: drmaa2_string,
    pub session_name: drmaa2_string,
    pub job_name: drmaa2_string,
}

/// An array of jobs. `job_list` holds its tasks as of when the handle was made, and stays the handle's.
#[repr(C)]
pub struct drmaa2_jarray_s {
    pub id: drmaa2_string,
    pub job_list: drmaa2_j_list,
    pub session_name: drmaa2_string,
}

/// A reservation. `session_name` is NULL for one that was only monitored.
#[repr(C)]
pub struct drmaa2_r_s {
    pub id: drmaa2_string,
    pub session_name: drmaa2_string,
}

/// A job session.
#[repr(C)]
pub struct drmaa2_jsession_s {
    pub contact: drmaa2_string,
    pub name: drmaa2_string,
    pub state: drmaa2_session_state,
}

/// A reservation session.
#[repr(C)]
pub struct drmaa2_rsession_s {
    pub contact: drmaa2_string,
    pub name: drmaa2_string,
    pub state: drmaa2_session_state,
}

/// A monitoring session.
#[repr(C)]
pub struct drmaa2_msession_s {
    pub name: drmaa2_string,
    pub state: drmaa2_session_state,
}

/// Belongs to the library.
#[repr(transparent)]
pub struct drmaa2_session_state(*mut c_void);

/// `None` once the session is closed.
type Slot = Mutex<Option<Arc<dyn std::any::Any + Send + Sync>>>;

impl drmaa2_session_state {
    pub fn of(session: impl Send + Sync + 'static) -> Self {
        let slot: Slot = Mutex::new(Some(Arc::new(session)));
        Self(Box::into_raw(Box::new(slot)).cast())
    }

    fn slot(&self) -> Option<&Slot> {
        // SAFETY: it is NULL or from `of`.
        unsafe { self.0.cast::<Slot>().as_ref() }
    }

    fn session<T: Send + Sync + 'static>(&self) -> Result<Arc<T>> {
        let open = self.slot().and_then(|slot| slot.lock().clone()?.downcast().ok());
        open.ok_or_else(|| ErrorKind::NoSession.because("the session has been closed"))
    }

    pub fn close(&self) {
        let session = self.slot().and_then(|slot| slot.lock().take());
        drop(session);
    }
}

impl Drop for drmaa2_session_state {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: it is from `of`.
            drop(unsafe { Box::from_raw(self.0.cast::<Slot>()) });
        }
    }
}

#[repr(transparent)]
pub struct drmaa2_j(*mut drmaa2_j_s);
pointer!(drmaa2_j, drmaa2_j_s, "the job", if retire);

#[repr(transparent)]
pub struct drmaa2_jarray(*mut drmaa2_jarray_s);
pointer!(drmaa2_jarray, drmaa2_jarray_s, "the array");

#[repr(transparent)]
pub struct drmaa2_r(*mut drmaa2_r_s);
pointer!(drmaa2_r, drmaa2_r_s, "the reservation");

#[repr(transparent)]
pub struct drmaa2_jsession(*mut drmaa2_jsession_s);
pointer!(drmaa2_jsession, drmaa2_jsession_s, "the job session");

#[repr(transparent)]
pub struct drmaa2_rsession(*mut drmaa2_rsession_s);
pointer!(drmaa2_rsession, drmaa2_rsession_s, "the reservation session");

#[repr(transparent)]
pub struct drmaa2_msession(*mut drmaa2_msession_s);
pointer!(drmaa2_msession, drmaa2_msession_s, "the monitoring session");

/// The job handles that we made and that are not freed, by address, each with the monitoring session that
/// found it. Clients free the result of `wait_any` although it is only lent, and it may be their own copy.
/// The addresses are inverted, so that a leak checker still finds a handle that the caller has lost.
static LIVE_JOBS: Mutex<BTreeMap<usize, Option<Arc<Monitoring>>>> = Mutex::new(BTreeMap::new());

/// The monitoring session that last listed jobs or reservations, for copies of their handles.
static LAST_MONITORING: Mutex<Option<Arc<Monitoring>>> = Mutex::new(None);

fn retire(address: usize) -> bool {
    let entry = LIVE_JOBS.lock().remove(&!address);
    entry.is_some()
}

pub fn remember(monitoring: &Arc<Monitoring>) {
    let earlier = LAST_MONITORING.lock().replace(monitoring.clone());
    drop(earlier);
}

/// Where to look for what has no session.
pub fn last_monitoring() -> Result<Arc<Monitoring>> {
    let last = LAST_MONITORING.lock().clone();
    last.map_or_else(|| Monitoring::open(None).map(Arc::new).inspect(remember), Ok)
}

/// Where a job is to be found.
pub enum OwningSession {
    Stored(JobSession),
    Monitored(Arc<Monitoring>),
}

impl drmaa2_j {
    pub fn of(job: &Job, session: Option<&str>, found_by: Option<&Arc<Monitoring>>) -> Self {
        let handle = Self::new(drmaa2_j_s {
            id: drmaa2_string::of(job.id.to_string()),
            session_name: session.into(),
            job_name: job.status.name.as_ref().into(),
        });
        LIVE_JOBS.lock().insert(!handle.address().addr(), found_by.cloned());
        handle
    }

    pub fn list(jobs: &[Job], session: &str) -> drmaa2_j_list {
        jobs.iter().map(|job| Self::of(job, Some(session), None)).collect()
    }

    pub fn id(&self) -> Result<JobId> {
        self.get()?.id.required("the job's id")?.parse()
    }

    pub fn owning_session(&self) -> Result<OwningSession> {
        if let Some(name) = self.get()?.session_name.text("the job's session name")? {
            return JobSession::of_job(&name).map(OwningSession::Stored);
        }
        let found_by = LIVE_JOBS.lock().get(&!self.address().addr()).cloned().flatten();
        found_by.map_or_else(last_monitoring, Ok).map(OwningSession::Monitored)
    }
}

impl drmaa2_jarray {
    pub fn of(id: &str, tasks: &[Job], session: &str) -> Self {
        Self::new(drmaa2_jarray_s {
            id: drmaa2_string::of(id),
            job_list: drmaa2_j::list(tasks, session),
            session_name: drmaa2_string::of(session),
        })
    }

    /// Its session and its id.
    pub fn find(&self) -> Result<(JobSession, &str)> {
        let array = self.get()?;
        Ok((
            JobSession::of_job(array.session_name.required("the array's session name")?)?,
            array.id.required("the array's id")?,
        ))
    }
}

impl drmaa2_r {
    pub fn of(id: &str, session: Option<&str>) -> Self {
        Self::new(drmaa2_r_s { id: drmaa2_string::of(id), session_name: session.into() })
    }

    /// Its session, if it has one, and its id.
    pub fn find(&self) -> Result<(Option<ReservationSession>, &str)> {
        let name = self.get()?.session_name.text("the reservation's session name")?;
        let session = name.as_deref().map(ReservationSession::of_reservation).transpose()?;
        Ok((session, self.get()?.id.required("the reservation's id")?))
    }
}

impl drmaa2_jsession {
    pub fn of(session: JobSession) -> Result<Self> {
        let (contact, name) = (drmaa2_string::of(session.contact()?), drmaa2_string::of(session.name()?));
        Ok(Self::new(drmaa2_jsession_s { contact, name, state: drmaa2_session_state::of(session) }))
    }

    pub fn session(&self) -> Result<Arc<JobSession>> {
        self.get()?.state.session()
    }

    pub fn name(&self) -> Result<&str> {
        self.get()?.name.required("the session's name")
    }
}

impl drmaa2_rsession {
    pub fn of(session: ReservationSession) -> Self {
        let (contact, name) = (drmaa2_string::of(session.contact()), drmaa2_string::of(session.name()));
        Self::new(drmaa2_rsession_s { contact, name, state: drmaa2_session_state::of(session) })
    }

    pub fn session(&self) -> Result<Arc<ReservationSession>> {
        let session: Arc<ReservationSession> = self.get()?.state.session()?;
        session.check().map(|()| session)
    }
}

impl drmaa2_msession {
    pub fn session(&self) -> Result<Arc<Monitoring>> {
        self.get()?.state.session()
    }
}

/// Frees a job's handle. One that the library didn't make, or has freed, is only set to NULL.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_j_free(j: Option<&mut drmaa2_j>) {
    release(j)
}

/// Frees an array's handle. The jobs carry on.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jarray_free(ja: Option<&mut drmaa2_jarray>) {
    release(ja)
}

/// Frees a reservation's handle. The reservation stays.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_r_free(r: Option<&mut drmaa2_r>) {
    release(r)
}

/// Frees a job session's handle, whether closed or not.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jsession_free(js: Option<&mut drmaa2_jsession>) {
    release(js)
}

/// Frees a reservation session's handle, whether closed or not.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_rsession_free(rs: Option<&mut drmaa2_rsession>) {
    release(rs)
}

/// Frees a monitoring session's handle, whether closed or not.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_msession_free(ms: Option<&mut drmaa2_msession>) {
    release(ms)
}
