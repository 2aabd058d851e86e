//! `drmaa tile` and `mpitile`.

use std::ffi::OsString;
use std::process::ExitCode;

/// Takes the arguments after `tile` or `mpitile`, untouched. `name` is what usage messages call it.
pub fn main(_name: &str, _args: &[OsString]) -> ExitCode {
    ExitCode::FAILURE
}
