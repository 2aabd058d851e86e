//! The `drmaa` command.
#![allow(clippy::print_stdout)]

pub mod info;
pub mod tile;

use std::ffi::OsString;
use std::process::ExitCode;

pub fn main(_args: Vec<OsString>) -> ExitCode {
    ExitCode::FAILURE
}
