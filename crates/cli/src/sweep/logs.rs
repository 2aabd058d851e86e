//! `drmaa logs`.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use drmaa_core::error::{ErrorKind, Result, quoted};
use drmaa_core::job::options::values;
use drmaa2::sweep::Task;

use super::{Stored, commands, wait};
use crate::exit_status::FAILED;
use crate::table::{printable, tell};
use crate::tail::OutputTail;
use crate::{arguments, report, signals};

const PAUSE: Duration = Duration::from_millis(300);

pub fn logs(args: &arguments::Logs) -> Result<ExitCode> {
    let stored = Stored::open(&args.name)?;
    let mut task = find(&stored, args)?;
    let has_begun = |task: &Task| task.status.has_left_queue();
    while args.follow && !has_begun(&task) {
        task = next(&stored, args, task)?;
    }
    // Until the task starts, a file with its log's name is another run's.
    let files = if task.status.started.is_some() { files(&stored, &task)? } else { Vec::new() };
    let mut tail = OutputTail::of_files(files.clone());
    loop {
        let is_last = !args.follow || task.status.has_ended();
        if is_last {
            tail.refresh();
        }
        tail.show(is_last).map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => signals::die_of(libc::SIGPIPE),
            _ => ErrorKind::OutOfResource.because(format!("can't write the output: {error}")),
        })?;
        if is_last {
            break;
        }
        task = next(&stored, args, task)?;
    }
    commands::finish(&stored);
    let why = report::why(&task.status);
    let state =
        if why.is_empty() { task.status.state.to_string() } else { format!("{}: {why}", task.status.state) };
    let unread = files.first().map(|path| {
        std::fs::File::open(path).err().map(|error| format!("can't read {}: {error}", path.display()))
    });
    match unread.unwrap_or(Some(format!("the {} has not run", stored.noun()))) {
        Some(problem) => tell(printable(&format!("{problem} ({state})"))),
        None => return Ok(ExitCode::SUCCESS),
    }
    Ok(FAILED.into())
}

fn find(stored: &Stored, args: &arguments::Logs) -> Result<Task> {
    let (mut tasks, name, noun) = (stored.snapshot(false)?.tasks, quoted(stored.name()), stored.noun());
    if let Some(wanted) = &args.task {
        let (number, id) = (values::number(wanted).filter(|_| stored.sweep().is_some()), wanted.parse().ok());
        tasks.retain(|task| {
            number.map_or(id.is_some() && task.job == id, |number: u32| task.number == number)
        });
    }
    match (tasks.pop().filter(|_| tasks.is_empty()), &args.task) {
        (Some(task), _) => Ok(task),
        (None, Some(wanted)) => {
            Err(ErrorKind::InvalidArgument.because(format!("{name} has no {noun} {}", quoted(wanted))))
        }
        (None, None) => {
            Err(ErrorKind::InvalidArgument.because(format!("say which {noun} of {name} to show")))
        }
    }
}

/// The task a moment later.
fn next(stored: &Stored, args: &arguments::Logs, task: Task) -> Result<Task> {
    wait::pause(
        stored.session(),
        std::slice::from_ref(&task),
        if task.job.is_some() { PAUSE } else { 5 * PAUSE },
    )?;
    match &task.job {
        Some(job) => Ok(Task { status: stored.session().job(job)?.status, ..task }),
        None => find(stored, args),
    }
}

fn files(stored: &Stored, task: &Task) -> Result<Vec<PathBuf>> {
    let mut files = match (stored, &task.job) {
        (Stored::Sweep(sweep), _) => sweep.output_files(task),
        (Stored::Plain(_, session), Some(job)) => session.output_paths(job)?.into(),
        (Stored::Plain(..), None) => Vec::new(),
    };
    files.dedup();
    Ok(files)
}
