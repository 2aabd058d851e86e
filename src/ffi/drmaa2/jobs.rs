//! Calls on one job.

use std::ffi::c_int;
use std::mem::{ManuallyDrop, MaybeUninit};

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::Action;
use drmaa_core::session::Stage;
use drmaa2::{Job, JobTemplate};
use libc::time_t;

use super::constants::{drmaa2_error, drmaa2_jstate, member, wait_timeout};
use super::error::{code, value};
use super::handles::{OwningSession, drmaa2_j};
use super::infos::drmaa2_jinfo;
use super::memory::drmaa2_string;
use super::templates::drmaa2_jtemplate;

fn current(j: &drmaa2_j) -> Result<Job> {
    match j.owning_session()? {
        OwningSession::Stored(session) => session.job(&j.id()?),
        OwningSession::Monitored(monitoring) => monitoring.job(&j.id()?),
    }
}

/// The handle's own fields are given only while the job exists for the caller.
fn field(j: &drmaa2_j, pick: impl FnOnce(&super::handles::drmaa2_j_s) -> &drmaa2_string) -> drmaa2_string {
    value(|| {
        if j.get()?.session_name.as_bytes().is_some()
            && let OwningSession::Stored(session) = j.owning_session()?
        {
            session.last_known(&j.id()?)?;
        }
        Ok(pick(j.get()?).as_bytes().into())
    })
}

pub fn control(j: &drmaa2_j, action: Action) -> drmaa2_error {
    code(|| match j.owning_session()? {
        OwningSession::Stored(session) => Ok(session.control(&[j.id()?], action)?),
        OwningSession::Monitored(monitoring) => Ok(monitoring.control(&[j.id()?], action)?),
    })
}

fn wait(j: &drmaa2_j, stage: Stage, timeout: time_t) -> drmaa2_error {
    code(|| match j.owning_session()? {
        OwningSession::Stored(session) => {
            Ok(session.wait_any([j.id()], stage, wait_timeout(timeout)?).map(drop)?)
        }
        OwningSession::Monitored(monitoring) => {
            Ok(monitoring.wait(&j.id()?, stage, wait_timeout(timeout)?)?)
        }
    })
}

/// The job's id, such as "123", or "123_4" for a task of an array.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_j_get_id(j: ManuallyDrop<drmaa2_j>) -> drmaa2_string {
    field(&j, |job| &job.id)
}

/// The name of the job's session, or NULL for a job that was only monitored.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_j_get_session_name(j: ManuallyDrop<drmaa2_j>) -> drmaa2_string {
    field(&j, |job| &job.session_name)
}

/// The template as it was submitted. For a job that was only monitored, it has just the name and the queue.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_j_get_jtemplate(j: ManuallyDrop<drmaa2_j>) -> drmaa2_jtemplate {
    value(|| match j.owning_session()? {
        OwningSession::Stored(session) => Ok(session.template(&j.id()?)?.into()),
        OwningSession::Monitored(monitoring) => {
            let status = monitoring.job(&j.id()?)?.status;
            let (name, queue) = (status.name.as_deref().map(Into::into), status.queue.clone());
            Ok(JobTemplate { name, queue, ..JobTemplate::default() }.into())
        }
    })
}

/// The 2012 name of drmaa2_j_get_jtemplate.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_j_get_jt(j: ManuallyDrop<drmaa2_j>) -> drmaa2_jtemplate {
    drmaa2_j_get_jtemplate(j)
}

/// All that is known of the job now.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_j_get_info(j: ManuallyDrop<drmaa2_j>) -> drmaa2_jinfo {
    value(|| match j.owning_session()? {
        OwningSession::Stored(session) => Ok(session.info(&j.id()?)?.into()),
        OwningSession::Monitored(monitoring) => {
            Ok(monitoring.job(&j.id()?)?.info_at(monitoring.session().backend().now()).into())
        }
    })
}

/// An extension: the file of the job's output, or with `of_errors` that of its errors. It need not exist yet.
/// UNSUPPORTED_OPERATION.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_j_get_output_path(j: ManuallyDrop<drmaa2_j>, of_errors: c_int) -> drmaa2_string {
    value(|| match j.owning_session()? {
        OwningSession::Stored(session) => {
            let paths = session.output_paths(&j.id()?)?;
            Ok(drmaa2_string::of(paths[usize::from(of_errors != 0)].as_os_str().as_encoded_bytes()))
        }
        OwningSession::Monitored(_) => {
            Err(ErrorKind::Unsupported.because("only a job session knows where a job's output goes").into())
        }
    })
}

/// The job's state, or DRMAA2_UNSET_JSTATE on a failure. Unless NULL, `substate` gets a new string or NULL.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_j_get_state(
    j: ManuallyDrop<drmaa2_j>,
    substate: Option<&mut MaybeUninit<drmaa2_string>>,
) -> MaybeUninit<drmaa2_jstate> {
    let found = value(|| {
        let job = current(&j)?;
        Ok(Some((job.state() as c_int, drmaa2_string::from(job.sub_state().filter(|_| substate.is_some())))))
    });
    let (state, text) = found.unzip();
    if let Some(substate) = substate {
        substate.write(text.unwrap_or_default());
    }
    member(state)
}

/// Suspends a running job. INVALID_STATE. DENIED_BY_DRMS.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_j_suspend(j: ManuallyDrop<drmaa2_j>) -> drmaa2_error {
    control(&j, Action::Suspend)
}

/// Resumes a suspended job. INVALID_STATE. DENIED_BY_DRMS.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_j_resume(j: ManuallyDrop<drmaa2_j>) -> drmaa2_error {
    control(&j, Action::Resume)
}

/// Holds a job that is queued or requeued. INVALID_STATE. DENIED_BY_DRMS.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_j_hold(j: ManuallyDrop<drmaa2_j>) -> drmaa2_error {
    control(&j, Action::Hold)
}

/// Releases a held job. INVALID_STATE. DENIED_BY_DRMS.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_j_release(j: ManuallyDrop<drmaa2_j>) -> drmaa2_error {
    control(&j, Action::Release)
}

/// Ends a job that has not ended, as DRMAA2_FAILED. INVALID_STATE. DENIED_BY_DRMS.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_j_terminate(j: ManuallyDrop<drmaa2_j>) -> drmaa2_error {
    control(&j, Action::Terminate)
}

/// Drops an ended job from its session. Later calls on it give INVALID_ARGUMENT, but its handle must still
/// be freed. INVALID_STATE: it has not ended.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_j_reap(j: ManuallyDrop<drmaa2_j>) -> drmaa2_error {
    code(|| {
        let id = j.id()?;
        let refusal = match j.owning_session()? {
            OwningSession::Stored(session) if session.reap(std::slice::from_ref(&id))? > 0 => return Ok(()),
            OwningSession::Stored(_) => {
                ErrorKind::InvalidState.because(format!("can't reap job {id}: it has not ended"))
            }
            OwningSession::Monitored(_) => {
                ErrorKind::InvalidJob.because(format!("job {id} is in no session"))
            }
        };
        Err(refusal.into())
    })
}

/// Waits up to `timeout` seconds for the job to start or end. TIMEOUT. INVALID_STATE: it is undetermined.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_j_wait_started(j: ManuallyDrop<drmaa2_j>, timeout: time_t) -> drmaa2_error {
    wait(&j, Stage::Started, timeout)
}

/// Waits up to `timeout` seconds for the job to end. TIMEOUT. INVALID_STATE: it is undetermined.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_j_wait_terminated(j: ManuallyDrop<drmaa2_j>, timeout: time_t) -> drmaa2_error {
    wait(&j, Stage::Ended, timeout)
}
