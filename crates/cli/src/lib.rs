//! The `drmaa` command.
#![allow(clippy::print_stdout)]

pub mod arguments;
mod directives;
mod doctor;
mod drmaa_utils;
mod exit_status;
mod foreground;
mod forward;
pub mod glue;
pub mod info;
mod jobs;
mod listing;
mod manual;
mod overview;
mod progress;
pub mod ranges;
mod report;
mod run;
mod sbatch_flags;
mod session;
mod signals;
mod spool;
mod sweep;
pub mod table;
mod tail;
mod test_job;
pub mod tile;
pub mod tiling;
mod waiter;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::Action;
use serde_json::json;

use arguments::{Arguments, Command};
use session::open;
use test_job::TestJob;

pub use exit_status::{ABORTED, FAILED, TIMED_OUT, TROUBLE};

/// Runs the command. The first argument is the name that it was started under.
pub fn main(args: Vec<OsString>) -> ExitCode {
    match args.first().and_then(|path| Path::new(path).file_name()?.to_str()) {
        Some("drmaa-run") => return drmaa_utils::run(&args[1..]),
        Some("drmaa-run-bulk") => return drmaa_utils::run_bulk(&args[1..]),
        Some("drmaa-job-ps") => return drmaa_utils::job_ps(&args[1..]),
        Some("mpitile") => return tile::main("mpitile", &args[1..]),
        Some("info-dynamic-slurm") => return info::provider::main(&args[1..]),
        Some(name) if forward::PROGRAMS.contains(&name) => {
            return forward::run(None, name, &args[1..]).unwrap_or_else(fail);
        }
        // Ahead of the parser, which would take a leading `--` for its own.
        _ if args.get(1).is_some_and(|word| word == "tile") => return tile::main("drmaa tile", &args[2..]),
        _ => {}
    }
    let (Arguments { contact, command }, session) = parse(&args).unwrap_or_else(|error| {
        if error.use_stderr() && arguments::mentions_json(&args) {
            let text = error.to_string();
            let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            print_failure(&ErrorKind::InvalidArgument.because(cause));
        }
        error.exit()
    });
    dispatch(contact.as_deref(), &command, session.as_deref()).unwrap_or_else(|error| {
        if command.wants_json() {
            print_failure(&error);
        }
        fail(error)
    })
}

fn fail(error: Error) -> ExitCode {
    table::tell(error);
    TROUBLE.into()
}

/// The arguments, and the stored session that they name in place of ids.
fn parse(args: &[OsString]) -> Result<(Arguments, Option<String>), clap::Error> {
    let matches = Arguments::command().try_get_matches_from(args)?;
    Ok((Arguments::from_arg_matches(&matches)?, arguments::session_name(&matches)?))
}

fn print_failure(error: &Error) {
    report::print_json(&json!({ "error": report::error_json(error) }));
}

fn dispatch(contact: Option<&str>, command: &Command, session: Option<&str>) -> Result<ExitCode> {
    let control = |action, args| match session {
        Some(name) => sweep::control(name, action, args),
        None => jobs::control(&open(contact)?, action, args),
    };
    match command {
        Command::Run(args) => run::run(contact, args),
        Command::Status(args) => {
            session.map_or_else(|| jobs::status(&open(contact)?, args), |name| sweep::status(name, args))
        }
        Command::Wait(args) => {
            session.map_or_else(|| jobs::wait(open(contact)?, args), |name| sweep::wait(name, args))
        }
        Command::List { json } => sweep::list(*json),
        Command::Logs(args) => sweep::logs(args),
        Command::Retry(args) => sweep::retry(args),
        Command::Forget { name, force } => sweep::forget(name, *force),
        Command::Feed { name } => sweep::feed(name),
        Command::Cancel(args) => control(Action::Terminate, args),
        Command::Hold(args) => control(Action::Hold, args),
        Command::Release(args) => control(Action::Release, args),
        Command::Suspend(args) => control(Action::Suspend, args),
        Command::Resume(args) => control(Action::Resume, args),
        Command::Info(args) => info::run(&open(contact)?, args),
        Command::Tile { words } => Ok(tile::main("drmaa tile", words)),
        Command::Remote { program, args } => forward::run(contact, program, args),
        Command::Doctor { json, test_job, native, timeout } => {
            Ok(doctor::run(contact, *json, test_job.then_some(TestJob { native, timeout: *timeout })))
        }
        Command::Completions { shell } => Ok(manual::completions(*shell)),
        Command::Manual => Ok(manual::page()),
    }
}
