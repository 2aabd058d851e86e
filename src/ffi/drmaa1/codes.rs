//! Error codes.

use std::ffi::{CStr, c_char, c_int};

use drmaa_core::error::{Error, ErrorKind};

pub const DRMAA_ERRNO_SUCCESS: c_int = 0;
pub const DRMAA_ERRNO_INTERNAL_ERROR: c_int = 1;
pub const DRMAA_ERRNO_DRM_COMMUNICATION_FAILURE: c_int = 2;
pub const DRMAA_ERRNO_AUTH_FAILURE: c_int = 3;
pub const DRMAA_ERRNO_INVALID_ARGUMENT: c_int = 4;
pub const DRMAA_ERRNO_NO_ACTIVE_SESSION: c_int = 5;
pub const DRMAA_ERRNO_NO_MEMORY: c_int = 6;
pub const DRMAA_ERRNO_INVALID_CONTACT_STRING: c_int = 7;
pub const DRMAA_ERRNO_DEFAULT_CONTACT_STRING_ERROR: c_int = 8;
pub const DRMAA_ERRNO_NO_DEFAULT_CONTACT_STRING_SELECTED: c_int = 9;
pub const DRMAA_ERRNO_DRMS_INIT_FAILED: c_int = 10;
pub const DRMAA_ERRNO_ALREADY_ACTIVE_SESSION: c_int = 11;
pub const DRMAA_ERRNO_DRMS_EXIT_ERROR: c_int = 12;
pub const DRMAA_ERRNO_INVALID_ATTRIBUTE_FORMAT: c_int = 13;
pub const DRMAA_ERRNO_INVALID_ATTRIBUTE_VALUE: c_int = 14;
pub const DRMAA_ERRNO_CONFLICTING_ATTRIBUTE_VALUES: c_int = 15;
pub const DRMAA_ERRNO_TRY_LATER: c_int = 16;
pub const DRMAA_ERRNO_DENIED_BY_DRM: c_int = 17;
pub const DRMAA_ERRNO_INVALID_JOB: c_int = 18;
pub const DRMAA_ERRNO_RESUME_INCONSISTENT_STATE: c_int = 19;
pub const DRMAA_ERRNO_SUSPEND_INCONSISTENT_STATE: c_int = 20;
pub const DRMAA_ERRNO_HOLD_INCONSISTENT_STATE: c_int = 21;
pub const DRMAA_ERRNO_RELEASE_INCONSISTENT_STATE: c_int = 22;
pub const DRMAA_ERRNO_EXIT_TIMEOUT: c_int = 23;
pub const DRMAA_ERRNO_NO_RUSAGE: c_int = 24;
pub const DRMAA_ERRNO_NO_MORE_ELEMENTS: c_int = 25;
/// One past the last code.
pub const DRMAA_NO_ERRNO: c_int = 26;

/// cbindgen:ignore
pub struct Failure {
    pub code: c_int,
    pub message: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let code = match error.kind {
            Communication => DRMAA_ERRNO_DRM_COMMUNICATION_FAILURE,
            Permission => DRMAA_ERRNO_AUTH_FAILURE,
            InvalidArgument => DRMAA_ERRNO_INVALID_ARGUMENT,
            NoSession => DRMAA_ERRNO_NO_ACTIVE_SESSION,
            SessionExists => DRMAA_ERRNO_ALREADY_ACTIVE_SESSION,
            InvalidContact => DRMAA_ERRNO_INVALID_CONTACT_STRING,
            Init => DRMAA_ERRNO_DRMS_INIT_FAILED,
            InvalidFormat => DRMAA_ERRNO_INVALID_ATTRIBUTE_FORMAT,
            InvalidValue | Unsupported => DRMAA_ERRNO_INVALID_ATTRIBUTE_VALUE,
            Conflict => DRMAA_ERRNO_CONFLICTING_ATTRIBUTE_VALUES,
            TryLater => DRMAA_ERRNO_TRY_LATER,
            Denied | InvalidState => DRMAA_ERRNO_DENIED_BY_DRM,
            InvalidJob => DRMAA_ERRNO_INVALID_JOB,
            Timeout => DRMAA_ERRNO_EXIT_TIMEOUT,
            Internal | OutOfResource | Configuration => DRMAA_ERRNO_INTERNAL_ERROR,
        };
        Self { code, message: error.message }
    }
}

/// A static description of an error code. It is never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa_strerror(drmaa_errno: c_int) -> *const c_char {
    let text: &CStr = match drmaa_errno {
        DRMAA_ERRNO_SUCCESS => c"success",
        DRMAA_ERRNO_INTERNAL_ERROR => c"an internal error",
        DRMAA_ERRNO_DRM_COMMUNICATION_FAILURE => c"the scheduler can't be reached",
        DRMAA_ERRNO_AUTH_FAILURE => c"not authorised",
        DRMAA_ERRNO_INVALID_ARGUMENT => c"an argument is invalid",
        DRMAA_ERRNO_NO_ACTIVE_SESSION => c"there is no active session",
        DRMAA_ERRNO_NO_MEMORY => c"out of memory",
        DRMAA_ERRNO_INVALID_CONTACT_STRING => c"the contact string is invalid",
        DRMAA_ERRNO_DEFAULT_CONTACT_STRING_ERROR => c"the default contact string is invalid",
        DRMAA_ERRNO_NO_DEFAULT_CONTACT_STRING_SELECTED => c"no default contact string is selected",
        DRMAA_ERRNO_DRMS_INIT_FAILED => c"the session could not be started",
        DRMAA_ERRNO_ALREADY_ACTIVE_SESSION => c"a session is already active",
        DRMAA_ERRNO_DRMS_EXIT_ERROR => c"the session could not be ended",
        DRMAA_ERRNO_INVALID_ATTRIBUTE_FORMAT => c"an attribute has the wrong format",
        DRMAA_ERRNO_INVALID_ATTRIBUTE_VALUE => c"an attribute has an invalid value",
        DRMAA_ERRNO_CONFLICTING_ATTRIBUTE_VALUES => c"attributes conflict",
        DRMAA_ERRNO_TRY_LATER => c"the scheduler is busy; try later",
        DRMAA_ERRNO_DENIED_BY_DRM => c"the scheduler refused the job",
        DRMAA_ERRNO_INVALID_JOB => c"there is no such job",
        DRMAA_ERRNO_RESUME_INCONSISTENT_STATE => c"the job is not suspended",
        DRMAA_ERRNO_SUSPEND_INCONSISTENT_STATE => c"the job is not running",
        DRMAA_ERRNO_HOLD_INCONSISTENT_STATE => c"the job is not queued",
        DRMAA_ERRNO_RELEASE_INCONSISTENT_STATE => c"the job is not held",
        DRMAA_ERRNO_EXIT_TIMEOUT => c"the wait timed out",
        DRMAA_ERRNO_NO_RUSAGE => c"no resource usage is known",
        DRMAA_ERRNO_NO_MORE_ELEMENTS => c"the list has no more elements",
        DRMAA_NO_ERRNO.. | ..0 => c"an unknown error code",
    };
    text.as_ptr()
}
