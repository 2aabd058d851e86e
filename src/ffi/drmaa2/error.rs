//! Each thread's last error, and the wrapper that every export's body runs in.

use std::cell::RefCell;

use drmaa_core::error::{Error, ErrorKind};

use super::constants::drmaa2_error::{self, *};
use crate::ffi::boundary::{CancellationDisabled, guarded};

pub struct CallError {
    code: drmaa2_error,
    text: String,
}

pub type CallResult<T> = Result<T, CallError>;

thread_local! {
    static LAST: RefCell<Option<CallError>> = const { RefCell::new(None) };
}

impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let code = match error.kind {
            Permission => DRMAA2_DENIED_BY_DRMS,
            Communication => DRMAA2_DRM_COMMUNICATION,
            TryLater => DRMAA2_TRY_LATER,
            Timeout => DRMAA2_TIMEOUT,
            Internal => DRMAA2_INTERNAL,
            // DENIED_BY_DRMS is about the user. A template that the scheduler won't take is a bad argument.
            InvalidArgument | SessionExists | InvalidContact | InvalidFormat | InvalidValue | Conflict
            | Denied | InvalidJob => DRMAA2_INVALID_ARGUMENT,
            NoSession => DRMAA2_INVALID_SESSION,
            InvalidState => DRMAA2_INVALID_STATE,
            OutOfResource => DRMAA2_OUT_OF_RESOURCE,
            Unsupported => DRMAA2_UNSUPPORTED_OPERATION,
            Configuration | Init => DRMAA2_IMPLEMENTATION_SPECIFIC,
        };
        Self { code, text: error.message }
    }
}

impl CallError {
    /// In a submission, what the backend lacks is one of the template's attributes.
    pub fn of_template(error: Error) -> Self {
        match error.kind {
            ErrorKind::Unsupported => Self { code: DRMAA2_UNSUPPORTED_ATTRIBUTE, text: error.message },
            _ => error.into(),
        }
    }

    fn remember(self) -> drmaa2_error {
        let code = self.code;
        log::debug!("failed: {}", self.text);
        // It is gone while the thread exits.
        let _ = LAST.try_with(|last| last.replace(Some(self)));
        code
    }
}

/// The body of an export that gives `failure` when it fails.
pub fn value_or<T>(failure: T, body: impl FnOnce() -> CallResult<T>) -> T {
    let _disabled = CancellationDisabled::new();
    guarded(body).map_err(CallError::remember).unwrap_or(failure)
}

/// The body of an export that gives NULL when it fails, or nothing at all.
pub fn value<T: Default>(body: impl FnOnce() -> CallResult<T>) -> T {
    value_or(T::default(), body)
}

/// The body of an export that gives an error code.
pub fn code(body: impl FnOnce() -> CallResult<()>) -> drmaa2_error {
    let _disabled = CancellationDisabled::new();
    guarded(body).map_or_else(CallError::remember, |()| DRMAA2_SUCCESS)
}

/// The code of this thread's latest failure, or DRMAA2_SUCCESS before the first. Nothing clears it.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_lasterror() -> drmaa2_error {
    LAST.try_with(|last| last.borrow().as_ref().map(|fault| fault.code))
        .ok()
        .flatten()
        .unwrap_or(DRMAA2_SUCCESS)
}

pub fn last_text() -> Option<String> {
    LAST.try_with(|last| Some(last.borrow().as_ref()?.text.clone())).ok()?
}
