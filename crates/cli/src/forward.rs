//! `drmaa remote`, and the command under the name of one of Slurm's: runs that command on the contact's machine.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use drmaa_core::error::{ErrorKind, Result};

use crate::session::open;

/// Those of Slurm's commands that need neither input nor a terminal.
pub const PROGRAMS: [&str; 5] = ["scontrol", "sacct", "squeue", "sinfo", "scancel"];

/// Both streams and the exit status are the command's own, since programs read them.
pub fn run(contact: Option<&str>, program: &str, args: &[OsString]) -> Result<ExitCode> {
    let session = open(contact)?;
    let remote = session.backend().remote().ok_or_else(|| {
        let contact = &session.choice().contact;
        ErrorKind::InvalidContact.because(format!(
            "can't run {program} on another machine, as the contact {contact} has no host= or command="
        ))
    })?;
    let output = remote.run_command(program, args.into())?;
    let _ = io::stdout().write_all(&output.stdout);
    let _ = io::stderr().write_all(output.stderr.as_bytes());
    let status = output
        .status
        .ok_or_else(|| ErrorKind::Timeout.because(format!("{program} gave no answer in time")))?;
    Ok((status as u8).into())
}
