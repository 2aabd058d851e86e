//! The one error type. Each C API maps its [`ErrorKind`] to that standard's codes.

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as far as a program needs to tell failures apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// A fault in the library or in a system call.
    Internal,
    /// The scheduler can't be reached.
    Communication,
    /// The caller lacks the right to do this.
    Permission,
    InvalidArgument,
    /// There is no session, or it was closed during the call.
    NoSession,
    SessionExists,
    InvalidContact,
    /// The configuration can't be read.
    Configuration,
    /// The backend can't be started.
    Init,
    /// A job attribute has the wrong syntax.
    InvalidFormat,
    InvalidValue,
    /// Job attributes contradict each other.
    Conflict,
    /// Refused for now.
    TryLater,
    /// Refused for good.
    Denied,
    InvalidJob,
    /// The job's state forbids the action.
    InvalidState,
    Timeout,
    /// The backend lacks the feature.
    Unsupported,
    /// Out of disk space, descriptors or the like.
    OutOfResource,
}

impl ErrorKind {
    /// An error of this kind. The message names the cause, for a person.
    pub fn because(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into(), may_retry: false, is_at_submit_limit: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// The call certainly made no job, so another attempt can't make a second one.
    #[serde(skip)]
    pub may_retry: bool,
    /// A limit on the user's own number of jobs refused the submission, so a smaller array may fit.
    #[serde(skip)]
    pub is_at_submit_limit: bool,
}

impl Error {
    /// Marks the error of a submission that certainly made no job.
    pub fn retryable(self) -> Self {
        Self { may_retry: true, ..self }
    }

    /// Whether a submission with this error got no answer, and so may have made a job.
    pub fn is_in_doubt(&self) -> bool {
        self.kind == ErrorKind::Communication && !self.may_retry
    }

    /// Adds that the value which was refused may instead be too large.
    pub(crate) fn or_over(self, limit: usize, unit: &str) -> Self {
        self.kind.because(format!("{self}, or is over the limit of {limit} {unit}"))
    }

    /// The same error, prefixed with where it happened.
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

/// Quotes a user's text for a message, cut so that the cause still fits in the caller's buffer.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(120) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
