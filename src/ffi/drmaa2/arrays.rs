//! Calls on an array of jobs.

use std::mem::ManuallyDrop;

use drmaa_core::error::Result;
use drmaa_core::job::{Action, JobId};
use drmaa2::JobSession;

use super::constants::drmaa2_error;
use super::error::{code, value};
use super::handles::{drmaa2_j, drmaa2_jarray};
use super::list::drmaa2_j_list;
use super::memory::drmaa2_string;
use super::templates::drmaa2_jtemplate;

fn tasks(ja: &drmaa2_jarray) -> Result<(JobSession, Vec<JobId>)> {
    let (session, id) = ja.find()?;
    let tasks = session.tasks(id)?.into_iter().map(|job| job.id).collect();
    Ok((session, tasks))
}

fn control(ja: &drmaa2_jarray, action: Action) -> drmaa2_error {
    code(|| Ok(tasks(ja).and_then(|(session, tasks)| session.control(&tasks, action))?))
}

/// The array's id, for drmaa2_jsession_get_job_array.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jarray_get_id(ja: ManuallyDrop<drmaa2_jarray>) -> drmaa2_string {
    value(|| Ok(drmaa2_string::of(ja.find()?.1)))
}

/// The name of the array's session.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jarray_get_session_name(ja: ManuallyDrop<drmaa2_jarray>) -> drmaa2_string {
    value(|| Ok(drmaa2_string::of(ja.find()?.0.name()?)))
}

/// The tasks that are not reaped, in the order of their indices.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jarray_get_jobs(ja: ManuallyDrop<drmaa2_jarray>) -> drmaa2_j_list {
    value(|| {
        let (session, id) = ja.find()?;
        Ok(drmaa2_j::list(&session.tasks(id)?, &session.name()?))
    })
}

/// The template as it was submitted.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jarray_get_jtemplate(ja: ManuallyDrop<drmaa2_jarray>) -> drmaa2_jtemplate {
    value(|| Ok(ja.find().and_then(|(session, id)| session.array_template(id))?.into()))
}

/// The 2012 name of drmaa2_jarray_get_jtemplate.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jarray_get_job_template(ja: ManuallyDrop<drmaa2_jarray>) -> drmaa2_jtemplate {
    drmaa2_jarray_get_jtemplate(ja)
}

/// Reaps the tasks that have ended, and passes over the others.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jarray_reap(ja: ManuallyDrop<drmaa2_jarray>) -> drmaa2_error {
    code(|| Ok(tasks(&ja).and_then(|(session, tasks)| session.reap(&tasks)).map(drop)?))
}

/// Suspends the running tasks. INVALID_STATE: there is none.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jarray_suspend(ja: ManuallyDrop<drmaa2_jarray>) -> drmaa2_error {
    control(&ja, Action::Suspend)
}

/// Resumes the suspended tasks. INVALID_STATE: there is none.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jarray_resume(ja: ManuallyDrop<drmaa2_jarray>) -> drmaa2_error {
    control(&ja, Action::Resume)
}

/// Holds the queued tasks. INVALID_STATE: there is none.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jarray_hold(ja: ManuallyDrop<drmaa2_jarray>) -> drmaa2_error {
    control(&ja, Action::Hold)
}

/// Releases the held tasks. INVALID_STATE: there is none.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jarray_release(ja: ManuallyDrop<drmaa2_jarray>) -> drmaa2_error {
    control(&ja, Action::Release)
}

/// Ends the tasks that have not ended. INVALID_STATE: there is none.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jarray_terminate(ja: ManuallyDrop<drmaa2_jarray>) -> drmaa2_error {
    control(&ja, Action::Terminate)
}
