//! Running, controlling and waiting for jobs.

use std::ffi::{c_char, c_int, c_long};
use std::sync::Arc;
use std::time::Duration;

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::{Action, Actor, Array, JobId, JobSpec, State, Status};
use drmaa_core::session::Stage;
use drmaa_core::sys::sync::Mutex;
use drmaa_registry::Session;

use super::attributes::Attributes;
use super::codes::*;
use super::lists::{drmaa_attr_values_t, drmaa_job_ids_t, new_list};
use super::session::active;
use super::submit::submit;
use super::template::{attributes_of, drmaa_job_template_t};
use super::{out_pointer, outcome, run_c_call, vector, write_result};
use crate::ffi::boundary::{bytes, copy_out};

pub const DRMAA_TIMEOUT_WAIT_FOREVER: c_long = -1;
pub const DRMAA_TIMEOUT_NO_WAIT: c_long = 0;

pub const DRMAA_CONTROL_SUSPEND: c_int = 0;
pub const DRMAA_CONTROL_RESUME: c_int = 1;
pub const DRMAA_CONTROL_HOLD: c_int = 2;
pub const DRMAA_CONTROL_RELEASE: c_int = 3;
pub const DRMAA_CONTROL_TERMINATE: c_int = 4;

/// Never reported.
#[allow(dead_code)]
pub const DRMAA_PS_UNDETERMINED: c_int = 0x00;
pub const DRMAA_PS_QUEUED_ACTIVE: c_int = 0x10;
pub const DRMAA_PS_SYSTEM_ON_HOLD: c_int = 0x11;
pub const DRMAA_PS_USER_ON_HOLD: c_int = 0x12;
/// Never reported.
#[allow(dead_code)]
pub const DRMAA_PS_USER_SYSTEM_ON_HOLD: c_int = 0x13;
pub const DRMAA_PS_RUNNING: c_int = 0x20;
pub const DRMAA_PS_SYSTEM_SUSPENDED: c_int = 0x21;
pub const DRMAA_PS_USER_SUSPENDED: c_int = 0x22;
/// Never reported.
#[allow(dead_code)]
pub const DRMAA_PS_USER_SYSTEM_SUSPENDED: c_int = 0x23;
pub const DRMAA_PS_DONE: c_int = 0x30;
pub const DRMAA_PS_FAILED: c_int = 0x40;

const ANY: &[u8] = b"DRMAA_JOB_IDS_SESSION_ANY";
const ALL: &[u8] = b"DRMAA_JOB_IDS_SESSION_ALL";

fn id(text: &[u8]) -> Result<JobId> {
    String::from_utf8_lossy(text).parse()
}

fn time_limit(seconds: c_long) -> Result<Option<Duration>> {
    match seconds {
        DRMAA_TIMEOUT_WAIT_FOREVER => Ok(None),
        DRMAA_TIMEOUT_NO_WAIT.. => Ok(Some(Duration::from_secs(seconds as u64))),
        _ => Err(ErrorKind::InvalidArgument
            .because(format!("the timeout {seconds} is negative; -1 waits for ever"))),
    }
}

fn state_code(state: State) -> c_int {
    match state {
        State::Queued => DRMAA_PS_QUEUED_ACTIVE,
        State::Held(Actor::User) => DRMAA_PS_USER_ON_HOLD,
        State::Held(Actor::System) => DRMAA_PS_SYSTEM_ON_HOLD,
        State::Running | State::Completing => DRMAA_PS_RUNNING,
        State::Suspended(Actor::User) => DRMAA_PS_USER_SUSPENDED,
        State::Suspended(Actor::System) => DRMAA_PS_SYSTEM_SUSPENDED,
        State::Ended(outcome) if outcome.is_success() => DRMAA_PS_DONE,
        State::Ended(_) => DRMAA_PS_FAILED,
    }
}

/// Submits one job, and gives its id if that fits in `room` bytes. A cut id would name another job.
pub fn run(session: &Session, spec: &JobSpec, room: usize) -> Result<String> {
    let too_small = |why: &str| {
        ErrorKind::InvalidArgument.because(format!("{room} bytes are too few for the job's id{why}"))
    };
    if room < 2 {
        return Err(too_small(""));
    }
    let jobs = submit(session, spec)?;
    let text = jobs[0].to_string();
    if text.len() < room {
        return Ok(text);
    }
    let fate = session.control(&jobs[0], Action::Terminate).map_or("could not be", |()| "was");
    session.forget(&jobs)?;
    Err(too_small(&format!(", {text}; the job {fate} cancelled")))
}

pub fn control(session: &Session, job: &[u8], code: c_int) -> Result<(), Failure> {
    let (action, wrong_state) = match code {
        DRMAA_CONTROL_SUSPEND => (Action::Suspend, Some(DRMAA_ERRNO_SUSPEND_INCONSISTENT_STATE)),
        DRMAA_CONTROL_RESUME => (Action::Resume, Some(DRMAA_ERRNO_RESUME_INCONSISTENT_STATE)),
        DRMAA_CONTROL_HOLD => (Action::Hold, Some(DRMAA_ERRNO_HOLD_INCONSISTENT_STATE)),
        DRMAA_CONTROL_RELEASE => (Action::Release, Some(DRMAA_ERRNO_RELEASE_INCONSISTENT_STATE)),
        DRMAA_CONTROL_TERMINATE => (Action::Terminate, None),
        _ => {
            return Err(ErrorKind::InvalidArgument.because(format!("{code} is not a control action")).into());
        }
    };
    if job != ALL {
        return match session.control(&id(job)?, action) {
            Err(error) if error.kind == ErrorKind::InvalidState => {
                wrong_state.map_or(Ok(()), |code| Err(Failure { code, message: error.message }))
            }
            Err(error) if action == Action::Terminate && error.kind == ErrorKind::Communication => {
                Err(error.kind.because(format!("{error}; the library keeps trying until drmaa_exit")).into())
            }
            other => Ok(other?),
        };
    }
    let mut done = session.control_many(&session.members()?, action)?;
    done.refused.retain(|(_, error)| error.kind != ErrorKind::InvalidState);
    let Some((_, first)) = done.refused.first() else { return Ok(()) };
    let kind = if done.accepted == 0 { first.kind } else { ErrorKind::Internal };
    Err(kind
        .because(format!(
            "failed for {} of {} jobs: {first}",
            done.refused.len(),
            done.refused.len() + done.accepted
        ))
        .into())
}

pub fn run_bulk(
    session: &Session,
    template: &Mutex<Attributes>,
    first: c_int,
    last: c_int,
    step: c_int,
) -> Result<Vec<String>> {
    if first < 1 {
        return Err(
            ErrorKind::InvalidArgument.because(format!("the first index must be at least 1, not {first}"))
        );
    }
    let array = Some(Array::range(first.into(), last.into(), step.into())?);
    let spec = JobSpec { array, ..template.lock().to_spec()? };
    Ok(submit(session, &spec)?.iter().map(JobId::to_string).collect())
}

pub fn state(session: &Session, job: &[u8]) -> Result<c_int> {
    session.status(&id(job)?).map(|status| state_code(status.state)).map_err(|error| match error.kind {
        ErrorKind::NoSession => error,
        // Portals take any other error for the job's end, or even for its success, and the job may be running.
        _ => ErrorKind::Communication.because(error.message),
    })
}

pub fn synchronize(session: &Session, ids: Vec<&[u8]>, timeout: c_long, dispose: bool) -> Result<()> {
    let timeout = time_limit(timeout)?;
    let (all, named): (Vec<_>, Vec<_>) = ids.into_iter().partition(|text| *text == ALL);
    let mut jobs: Vec<_> = named.into_iter().map(id).collect::<Result<_>>()?;
    if !all.is_empty() {
        jobs.extend(session.members()?);
    }
    session.wait_all(&jobs, Stage::Ended, timeout)?;
    if dispose { session.dispose(&jobs) } else { Ok(()) }
}

pub fn wait(session: &Session, job: &[u8], timeout: c_long) -> Result<(JobId, Arc<Status>)> {
    match (job, time_limit(timeout)?) {
        (ANY, timeout) => session.wait_next(timeout),
        (text, timeout) => id(text).and_then(|job| Ok((job.clone(), session.wait(&job, timeout)?))),
    }
}

/// Submits a job and writes its id. 100 bytes always suffice. Errors: NO_ACTIVE_SESSION, DENIED_BY_DRM,
/// TRY_LATER, DRM_COMMUNICATION_FAILURE, INVALID_ATTRIBUTE_FORMAT, INVALID_ATTRIBUTE_VALUE and
/// CONFLICTING_ATTRIBUTE_VALUES. If the id doesn't fit, the job is cancelled and the error is INVALID_ARGUMENT.
/// By default it keeps trying for 75 s while the scheduler is unreachable, and for 25 s at a limit on jobs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_run_job(
    job_id: *mut c_char,
    job_id_len: usize,
    jt: *const drmaa_job_template_t,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            let session = active()?;
            out_pointer(job_id, "job_id")?;
            let spec = attributes_of(jt)?.lock().to_spec()?;
            write_result(run(&session, &spec, job_id_len)?, job_id, job_id_len)
        })
    }
}

/// Submits the tasks `start`, `start + incr` and so on up to `end`, as one array.
/// Errors: as for drmaa_run_job, and INVALID_ARGUMENT unless 1 <= start <= end and incr >= 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_run_bulk_jobs(
    jobids: *mut *mut drmaa_job_ids_t,
    jt: *const drmaa_job_template_t,
    start: c_int,
    end: c_int,
    incr: c_int,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            let (session, jobids) = (active()?, out_pointer(jobids, "jobids")?);
            jobids.write(std::ptr::null_mut());
            jobids.write(new_list(run_bulk(&session, attributes_of(jt)?, start, end, incr)?));
            Ok(())
        })
    }
}

/// Acts on a job, or with DRMAA_JOB_IDS_SESSION_ALL on each of the session's whose state allows it.
/// It returns once the scheduler has accepted the action. Terminating an ended job succeeds. A termination
/// that fails with DRM_COMMUNICATION_FAILURE is tried again in the background until drmaa_exit.
/// Errors: NO_ACTIVE_SESSION, INVALID_JOB, AUTH_FAILURE, DRM_COMMUNICATION_FAILURE, the action's
/// INCONSISTENT_STATE, and INTERNAL_ERROR if it worked for only some of the jobs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_control(
    jobid: *const c_char,
    action: c_int,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || control(&*active()?, bytes(jobid, "jobid")?, action))
    }
}

/// A job's state. One that the scheduler has no record of is DRMAA_PS_FAILED. While the scheduler is
/// unreachable it is the last known state, or DRM_COMMUNICATION_FAILURE if there is none.
/// Errors: NO_ACTIVE_SESSION, and INVALID_JOB for a malformed id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_job_ps(
    job_id: *const c_char,
    remote_ps: *mut c_int,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            let (session, remote_ps) = (active()?, out_pointer(remote_ps, "remote_ps")?);
            remote_ps.write(state(&session, bytes(job_id, "job_id")?)?);
            Ok(())
        })
    }
}

/// Waits until all the jobs have ended, and reaps them if `dispose` is not 0. DRMAA_JOB_IDS_SESSION_ALL
/// stands for those submitted so far. Ids that the scheduler has no record of are passed over.
/// Errors: NO_ACTIVE_SESSION, EXIT_TIMEOUT, and INVALID_JOB for a malformed id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_synchronize(
    job_ids: *mut *const c_char,
    timeout: c_long,
    dispose: c_int,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            Ok(synchronize(&*active()?, vector(job_ids, "job_ids")?, timeout, dispose != 0)?)
        })
    }
}

/// Waits for a job to end, or with DRMAA_JOB_IDS_SESSION_ANY for any of the session's, and reaps it.
/// `job_id_out`, `stat` and `rusage` may each be NULL. It keeps waiting while the scheduler is unreachable.
/// Errors: NO_ACTIVE_SESSION, EXIT_TIMEOUT, and INVALID_JOB if the job is unknown or reaped, or none is left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_wait(
    job_id: *const c_char,
    job_id_out: *mut c_char,
    job_id_out_len: usize,
    stat: *mut c_int,
    timeout: c_long,
    rusage: *mut *mut drmaa_attr_values_t,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            let (job, status) = wait(&*active()?, bytes(job_id, "job_id")?, timeout)?;
            copy_out(job.to_string().as_bytes(), job_id_out, job_id_out_len);
            if let Ok(stat) = out_pointer(stat, "stat") {
                stat.write(outcome::stat(&status));
            }
            if let Ok(rusage) = out_pointer(rusage, "rusage") {
                rusage.write(new_list(outcome::usage(&status)));
            }
            Ok(())
        })
    }
}
