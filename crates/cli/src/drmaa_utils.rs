//! `drmaa-run`, `drmaa-run-bulk` and `drmaa-job-ps`, with slurm-drmaa's arguments, output and exit statuses.

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use drmaa_core::error::{Error, ErrorKind, quoted};
use drmaa_core::job::{Actor, Array, Cause, Ending, JobId, JobSpec, State, Status};

use crate::foreground::ForegroundJob;
use crate::report::{self, Job};
use crate::spool::{self, Spool};
use crate::table::{self, tell};

const GENERAL: u8 = 1;
const REFUSED: u8 = 2;
const SIGNALLED: u8 = 128;
const WAIT_FAILED: u8 = 132;

/// An exit status, or one with the error that caused it.
type Exit<T = u8> = Result<T, (u8, Error)>;

fn exit(result: Exit) -> ExitCode {
    ExitCode::from(result.unwrap_or_else(|(status, error)| {
        tell(error);
        status
    }))
}

fn usage(problem: &str, synopsis: &str) -> (u8, Error) {
    (GENERAL, ErrorKind::InvalidArgument.because(format!("{problem}\nusage: {synopsis}")))
}

/// The values of the leading `-name=value` options, and the words after them.
fn options<'a, const N: usize>(
    names: [&str; N],
    mut words: &'a [OsString],
    synopsis: &str,
) -> Exit<([Option<&'a OsStr>; N], &'a [OsString])> {
    let mut values = [None; N];
    while let Some((word, rest)) = words.split_first().filter(|(word, _)| word.as_bytes().starts_with(b"-")) {
        let value = |name: &str| word.as_bytes().strip_prefix(format!("-{name}=").as_bytes());
        let position = names.iter().position(|name| value(name).is_some());
        let position = position
            .ok_or_else(|| usage(&format!("unknown option {}", quoted(&word.to_string_lossy())), synopsis))?;
        (values[position], words) = (value(names[position]).map(OsStr::from_bytes), rest);
    }
    Ok((values, words))
}

fn describe(native: Option<&OsStr>, words: &[OsString], synopsis: &str) -> Exit<JobSpec> {
    let (command, args) = words.split_first().ok_or_else(|| usage("the command is missing", synopsis))?;
    let native = native.map(|text| text.to_str().ok_or_else(|| usage("-native is not UTF-8", synopsis)));
    let native = native.transpose()?.into_iter().map(Into::into).collect();
    Ok(JobSpec { shell_fallback: true, native, ..JobSpec::new(command, args) })
}

/// Runs the job with this process's stdin. Streams that `spec` names no file for are only shown.
fn run_in_foreground(mut spec: JobSpec) -> Exit<Vec<Job>> {
    let general = |error| (GENERAL, error);
    let session = Arc::new(crate::session::open(None).map_err(general)?);
    let spool = Spool::create(&session, None).map_err(general)?;
    let feeds_stdin = !std::io::stdin().is_terminal();
    spec.stdout.get_or_insert(spool.pattern("stdout"));
    spec.stderr.get_or_insert(spool.pattern("stderr"));
    let job = ForegroundJob {
        session,
        shows_output: spec.array.is_none(),
        spec,
        spool,
        feeds_stdin,
        shows_progress: false,
    };
    job.submit().map_err(|error| (REFUSED, error))?.follow().map_err(|error| (WAIT_FAILED, error))
}

fn exit_status(status: &Status) -> u8 {
    match status.outcome().map(|outcome| (outcome.ending, outcome.cause)) {
        Some((Ending::Aborted, _)) | None => GENERAL,
        Some((_, Cause::Finished)) => report::own_status(status),
        Some(_) => SIGNALLED,
    }
}

pub fn run(words: &[OsString]) -> ExitCode {
    const SYNOPSIS: &str = "drmaa-run [-native=OPTIONS] [-stdout=FILE] [-stderr=FILE] COMMAND [ARG...]";
    exit(options(["native", "stdout", "stderr"], words, SYNOPSIS).and_then(
        |([native, stdout, stderr], words)| {
            let (stdout, stderr) = (stdout.map(Into::into), stderr.map(Into::into));
            let (id, status) =
                run_in_foreground(JobSpec { stdout, stderr, ..describe(native, words, SYNOPSIS)? })?
                    .remove(0);
            if status.outcome().is_none_or(|outcome| outcome.cause != Cause::Finished) {
                tell(format!("job {id} failed: {}", table::printable(&report::why(&status))));
            }
            Ok(exit_status(&status))
        },
    ))
}

pub fn run_bulk(words: &[OsString]) -> ExitCode {
    const SYNOPSIS: &str = "drmaa-run-bulk [-native=OPTIONS] START END STEP COMMAND [ARG...]";
    exit(options(["native"], words, SYNOPSIS).and_then(|([native], words)| {
        let number = |position: usize| {
            let number = words.get(position).and_then(|word| word.to_str()?.parse().ok());
            number.ok_or_else(|| usage("START, END and STEP must be whole numbers", SYNOPSIS))
        };
        let array = Array::range(number(0)?, number(1)?, number(2)?).map_err(|error| (REFUSED, error))?;
        let file = |stream| Some(spool::indexed(Path::new(&format!(".{stream}.{}", std::process::id()))));
        let spec = describe(native, &words[3..], SYNOPSIS)?;
        let tasks = run_in_foreground(JobSpec {
            array: Some(array),
            stdout: file("stdout"),
            stderr: file("stderr"),
            ..spec
        })?;
        let last_failure = tasks.iter().rfind(|(_, status)| !status.is_success());
        Ok(last_failure.map_or(0, |(_, status)| {
            tell(report::summary(&tasks));
            exit_status(status)
        }))
    }))
}

pub fn job_ps(words: &[OsString]) -> ExitCode {
    let [id] = words else { return exit(Err(usage("it takes one job id", "drmaa-job-ps ID"))) };
    let id = id.to_string_lossy();
    exit(crate::session::open(None).map_err(|error| (GENERAL, error)).and_then(|session| {
        let status =
            id.parse().and_then(|id: JobId| session.status(&id)).map_err(|error| (REFUSED, error))?;
        let (number, name) = match status.state {
            State::Queued => (0x10, "queued_active"),
            State::Held(Actor::System) => (0x11, "system_on_hold"),
            State::Held(Actor::User) => (0x12, "user_on_hold"),
            State::Running | State::Completing => (0x20, "running"),
            State::Suspended(Actor::System) => (0x21, "system_suspended"),
            State::Suspended(Actor::User) => (0x22, "user_suspended"),
            State::Ended(outcome) if outcome.is_success() => (0x30, "done"),
            State::Ended(_) => (0x40, "failed"),
        };
        table::print(format!("Status of job {id} is ({number}): {name}\n"));
        Ok(0)
    }))
}
