//! `drmaa remote`, and the command under the name of one of Slurm's: runs that command on the contact's machine.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use drmaa_core::backend::FORWARDED;
use drmaa_core::config::Config;
use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::sys::host;
use drmaa_registry::Contact;

use crate::session::open;

/// Those of Slurm's commands that need neither input nor a terminal.
pub const PROGRAMS: [&str; 5] = ["scontrol", "sacct", "squeue", "sinfo", "scancel"];

/// Both streams and the exit status are the command's own, since programs read them.
pub fn run(contact: Option<&str>, program: &str, args: &[OsString]) -> Result<ExitCode> {
    let refuse = |why: &str| {
        ErrorKind::InvalidContact.because(format!("can't run {program} on another machine: {why}"))
    };
    if host::variable(FORWARDED).is_some() {
        return Err(refuse("this is the other machine, and its command of that name is drmaa, not Slurm's"));
    }
    // A session on this machine would run Slurm's commands to open, and this may be one of them.
    let chosen = Contact::choose(contact, &Config::load()?)?.contact;
    let is_local = || refuse(&format!("the contact {chosen} has no host= or command="));
    let session = if chosen.other_machine().is_empty() { return Err(is_local()) } else { open(contact)? };
    let remote = session.backend().remote().ok_or_else(is_local)?;
    let output = remote.run_command(program, args.into())?;
    let _ = io::stdout().write_all(&output.stdout);
    let _ = io::stderr().write_all(output.stderr.as_bytes());
    let status = output
        .status
        .ok_or_else(|| ErrorKind::Timeout.because(format!("{program} gave no answer in time")))?;
    Ok((status as u8).into())
}
