//! `drmaa info` and `info-dynamic-slurm`.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::error::Result;
use crate::session::Session;

#[derive(clap::Args, Debug)]
pub struct Args {}

pub fn run(_session: &Session, _args: &Args) -> Result<ExitCode> {
    Ok(ExitCode::FAILURE)
}

/// `info-dynamic-slurm`, given the arguments after its name.
pub fn provider_main(_args: &[OsString]) -> ExitCode {
    ExitCode::FAILURE
}
