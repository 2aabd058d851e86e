//! The `local` and `pilot` backends.

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use super::{Backend, Contact, Cue};
use crate::config::Config;
use crate::error::{ErrorKind, Result};

/// The first argument that makes the `drmaa` executable a dispatcher or a worker.
pub const HELPER_ARGUMENT: &str = "--pool-helper";

pub fn helper_main(_args: &[OsString]) -> ExitCode {
    ExitCode::FAILURE
}

pub fn open(contact: &Contact, _config: &Config, _cue: Cue) -> Result<Arc<dyn Backend>> {
    Err(ErrorKind::Init.because(format!("this build has no {} backend", contact.name())))
}
