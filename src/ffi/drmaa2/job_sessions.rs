//! Job sessions: managing them, submitting, and waiting for any of several jobs.

use std::ffi::{OsStr, c_char, c_longlong};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;

use drmaa_core::error::{ErrorKind, Result, quoted};
use drmaa_core::job::{Array, JobId};
use drmaa_core::session::Stage;
use drmaa2::JobSession;
use libc::time_t;

use super::constants::{count_in, drmaa2_bool, drmaa2_error, truth, wait_timeout};
use super::error::{CallError, code, value};
use super::handles::{drmaa2_j, drmaa2_jarray, drmaa2_jsession};
use super::infos::drmaa2_jinfo;
use super::list::{drmaa2_j_list, drmaa2_list, drmaa2_string_list};
use super::memory::{drmaa2_string, optional, required};
use super::templates::drmaa2_jtemplate;
use crate::ffi::boundary::bytes;

/// Creates and opens a stored session. A NULL name generates one, and a NULL contact is the default.
/// INVALID_ARGUMENT: the name is taken, or the contact is bad.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_create_jsession(
    session_name: *const c_char,
    contact: *const c_char,
) -> drmaa2_jsession {
    value(|| {
        drmaa_core::logging::init();
        // SAFETY: the caller passes NULL or C strings.
        let (name, contact) =
            unsafe { (optional(session_name, "the name")?, optional(contact, "the contact")?) };
        Ok(drmaa2_jsession::of(JobSession::create(name, contact)?)?)
    })
}

/// Opens a stored session, which other processes may have open too. INVALID_ARGUMENT: there is none of
/// that name on this cluster. INTERNAL: its file is damaged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_open_jsession(session_name: *const c_char) -> drmaa2_jsession {
    value(|| {
        drmaa_core::logging::init();
        // SAFETY: the caller passes NULL or a C string.
        Ok(drmaa2_jsession::of(JobSession::open(unsafe { required(session_name, "the name") }?)?)?)
    })
}

/// Saves and closes a session. Its jobs carry on, and their handles stay usable.
/// OUT_OF_RESOURCE: there is no room to save, and the session is still open.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_close_jsession(js: ManuallyDrop<drmaa2_jsession>) -> drmaa2_error {
    code(|| Ok(js.session()?.close()?))
}

/// An extension of this library's: says that the session will be destroyed when its work is done. This process
/// then doesn't wait for the disk at each job, so a crash of the machine may damage the session.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jsession_set_temporary(js: ManuallyDrop<drmaa2_jsession>) -> drmaa2_error {
    code(|| Ok(js.session()?.set_temporary()?))
}

/// An extension of this library's: makes a new folder that only the caller and the session's jobs can use, and its missing
/// parents. If the jobs run as another user, through a remote login, that user gets access to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_jsession_make_private_folder(
    js: ManuallyDrop<drmaa2_jsession>,
    path: *const c_char,
) -> drmaa2_error {
    code(|| {
        // SAFETY: the caller passes NULL or a C string.
        let path = unsafe { bytes(path, "the path") }?;
        Ok(js.session()?.make_private_folder(OsStr::from_bytes(path).as_ref())?)
    })
}

/// An extension of this library's: whether the session's jobs get the caller's value of an environment variable. Through
/// a remote login, they get only those that the contact names. It is DRMAA2_FALSE after an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_jsession_passes_variable(
    js: ManuallyDrop<drmaa2_jsession>,
    name: *const c_char,
) -> drmaa2_bool {
    // SAFETY: the caller passes NULL or a C string.
    truth(value(|| Ok(js.session()?.passes_on(OsStr::from_bytes(unsafe { bytes(name, "the name") }?))?)))
}

/// An extension of this library's: the seconds by which the scheduler's clock is ahead of this machine's. It is 0 unless
/// the scheduler is reached through a remote login, and after an error.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jsession_get_clock_offset(js: ManuallyDrop<drmaa2_jsession>) -> c_longlong {
    value(|| Ok(js.session()?.clock_offset()?))
}

/// Deletes a stored session. Its jobs carry on, and all its handles give INVALID_SESSION.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_destroy_jsession(session_name: *const c_char) -> drmaa2_error {
    // SAFETY: the caller passes NULL or a C string.
    code(|| Ok(JobSession::destroy(unsafe { required(session_name, "the name") }?)?))
}

/// The names of the user's stored job sessions.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_get_jsession_names() -> drmaa2_string_list {
    value(|| Ok(drmaa2_list::of_strings(JobSession::names()?)))
}

/// The contact that the session was created with, or the default that it got.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jsession_get_contact(js: ManuallyDrop<drmaa2_jsession>) -> drmaa2_string {
    value(|| Ok(drmaa2_string::of(js.session()?.contact()?)))
}

/// The session's name.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jsession_get_session_name(js: ManuallyDrop<drmaa2_jsession>) -> drmaa2_string {
    value(|| Ok(drmaa2_string::of(js.session()?.name()?)))
}

/// The names of the configured job categories.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jsession_get_job_categories(
    js: ManuallyDrop<drmaa2_jsession>,
) -> drmaa2_string_list {
    value(|| Ok(drmaa2_list::of_strings(js.session()?.categories()?)))
}

/// The session's jobs that match every set field of `filter`, which may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jsession_get_jobs(
    js: ManuallyDrop<drmaa2_jsession>,
    filter: ManuallyDrop<drmaa2_jinfo>,
) -> drmaa2_j_list {
    value(|| {
        let session = js.session()?;
        Ok(drmaa2_j::list(&session.find(&filter.filter(session.clock_offset()?)?)?, js.name()?))
    })
}

/// One of the session's arrays. INVALID_ARGUMENT: it has none with that id.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jsession_get_job_array(
    js: ManuallyDrop<drmaa2_jsession>,
    jobarrayId: ManuallyDrop<drmaa2_string>,
) -> drmaa2_jarray {
    value(|| {
        let id = jobarrayId.required("the array's id")?;
        Ok(drmaa2_jarray::of(id, &js.session()?.tasks(id)?, js.name()?))
    })
}

/// Submits a job, which is stored by the time this returns. INVALID_ARGUMENT: the template is bad or the
/// scheduler refuses it. UNSUPPORTED_ATTRIBUTE: the backend lacks one of its fields.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jsession_run_job(
    js: ManuallyDrop<drmaa2_jsession>,
    jt: ManuallyDrop<drmaa2_jtemplate>,
) -> drmaa2_j {
    value(|| {
        let job = js.session()?.run(&jt.read()?).map_err(CallError::of_template)?;
        Ok(drmaa2_j::of(&job, Some(js.name()?), None))
    })
}

/// Submits an array, whole or not at all. Indices start at 1 or above. At most `max_parallel` tasks run at
/// once, unless it is DRMAA2_UNSET_NUM. It fails as drmaa2_jsession_run_job does.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jsession_run_bulk_jobs(
    js: ManuallyDrop<drmaa2_jsession>,
    jt: ManuallyDrop<drmaa2_jtemplate>,
    begin_index: c_longlong,
    end_index: c_longlong,
    step: c_longlong,
    max_parallel: c_longlong,
) -> drmaa2_jarray {
    value(|| {
        let (session, max_parallel) = (js.session()?, count_in(max_parallel));
        if begin_index < 1 || max_parallel.is_some_and(|most| most < 1) {
            return Err(ErrorKind::InvalidArgument
                .because("begin_index and max_parallel must be at least 1")
                .into());
        }
        let (mut array, template) = (Array::range(begin_index, end_index, step)?, jt.read()?);
        array.indices = template.indices().map_err(CallError::of_template)?.unwrap_or(array.indices);
        array.max_parallel =
            max_parallel.filter(|most| *most < array.indices.len() as i64).map(|most| most as u32);
        let (id, tasks) = session.run_array(&template, array).map_err(CallError::of_template)?;
        Ok(drmaa2_jarray::of(&id, &tasks, js.name()?))
    })
}

/// The ids in a list. They are unique only within a session, so a job of another session is refused here.
pub fn listed_jobs(name: &str, list: &drmaa2_j_list) -> Result<impl Iterator<Item = Result<JobId>> + Clone> {
    Ok(list.entries::<drmaa2_j>("the list of jobs")?.map(move |job| {
        if job.get()?.session_name.as_bytes().is_some_and(|other| other != name.as_bytes()) {
            let why = format!("job {} is not in the session {}", job.id()?, quoted(name));
            return Err(ErrorKind::InvalidJob.because(why));
        }
        job.id()
    }))
}

fn wait_any(
    js: &drmaa2_jsession,
    list: &drmaa2_j_list,
    stage: Stage,
    timeout: time_t,
) -> ManuallyDrop<drmaa2_j> {
    /// Checking the whole list in each call would make draining it quadratic.
    const ALWAYS_CHECKED: usize = 64;
    value(|| {
        let (session, name) = (js.session()?, js.name()?);
        let ids = listed_jobs(name, list)?;
        ids.clone().take(ALWAYS_CHECKED).try_for_each(|id| session.last_known(&id?).map(drop))?;
        let found = session.wait_any(ids, stage, wait_timeout(timeout)?)?;
        Ok(list
            .entry(found)
            .ok_or_else(|| ErrorKind::InvalidArgument.because("the list shrank during the wait"))?)
    })
}

/// Like drmaa2_jsession_wait_any_terminated, for a job that has started or ended.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jsession_wait_any_started(
    js: ManuallyDrop<drmaa2_jsession>,
    l: ManuallyDrop<drmaa2_j_list>,
    timeout: time_t,
) -> ManuallyDrop<drmaa2_j> {
    wait_any(&js, &l, Stage::Started, timeout)
}

/// Waits up to `timeout` seconds for one of the listed jobs to end. The result is the list's own pointer:
/// don't free it, and delete it from the list before the next wait. TIMEOUT. INVALID_ARGUMENT: the list is
/// empty or has a job from elsewhere. INVALID_STATE: all its jobs are DRMAA2_UNDETERMINED.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jsession_wait_any_terminated(
    js: ManuallyDrop<drmaa2_jsession>,
    l: ManuallyDrop<drmaa2_j_list>,
    timeout: time_t,
) -> ManuallyDrop<drmaa2_j> {
    wait_any(&js, &l, Stage::Ended, timeout)
}
