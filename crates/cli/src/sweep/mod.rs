//! The subcommands for sweeps. Most of them take any stored job session.

mod commands;
mod feeder;
mod logs;
mod rows;
mod start;
mod view;
mod wait;

use std::collections::BTreeSet;

use drmaa_core::error::{ErrorKind, Result, quoted};
use drmaa_core::job::{JobId, Status};
use drmaa2::JobSession;
use drmaa2::sweep::{Snapshot, Sweep, Task};

pub use commands::{control, forget, list, retry, status};
pub use feeder::feed;
pub use logs::logs;
pub use start::start;
pub use wait::wait;

use crate::overview::Totals;
use crate::ranges;
use crate::report::Job;

pub fn exists(name: &str) -> bool {
    Sweep::folder(name).is_ok_and(|folder| folder.is_dir())
}

/// Other commands must be able to tell the name from an id and from a flag.
pub fn parse_new_name(name: &str) -> Result<String> {
    if ranges::parse_ids(name).is_ok() || name.starts_with('-') {
        return Err(
            ErrorKind::InvalidArgument.because("it looks like a job id or a flag; begin it with a letter")
        );
    }
    Sweep::folder(name).map(|_| name.into())
}

/// Lines about the sweeps that some of the jobs belong to, and the other jobs. A sweep is found by its jobs' name.
pub fn among(jobs: &[Job]) -> (String, Vec<Job>) {
    let tasks = jobs.iter().filter(|(id, _)| id.task.is_some());
    let names: BTreeSet<_> = tasks.filter_map(|(_, status)| status.name.as_deref()).collect();
    let (mut text, mut others) = (String::new(), jobs.to_vec());
    for sweep in names.into_iter().filter_map(|name| Sweep::open(name).ok()?) {
        let (Ok(snapshot), Ok(members)) = (sweep.snapshot(false), sweep.session.jobs(false)) else {
            continue;
        };
        let (members, before): (BTreeSet<_>, _) =
            (members.into_iter().map(|job| job.id).collect(), others.len());
        others.retain(|(id, status)| !members.contains(id) || status.name.as_ref() != Some(&sweep.name));
        if others.len() < before {
            text += &totals(&snapshot.tasks).headline(&format!("Sweep {}", sweep.name), "task");
            text +=
                &format!("  drmaa status {} shows its tasks by their own numbers\n", shell_word(&sweep.name));
        }
    }
    (text, others)
}

/// An open session.
enum Stored {
    Sweep(Box<Sweep>),
    /// One that a program made.
    Plain(String, JobSession),
}

impl Stored {
    fn open(name: &str) -> Result<Self> {
        check_exists(name)?;
        Ok(match Sweep::open(name)? {
            Some(sweep) => Self::Sweep(sweep.into()),
            None => Self::Plain(name.into(), JobSession::open(name)?),
        })
    }

    fn name(&self) -> &str {
        match self {
            Self::Sweep(sweep) => &sweep.name,
            Self::Plain(name, _) => name,
        }
    }

    fn session(&self) -> &JobSession {
        match self {
            Self::Sweep(sweep) => &sweep.session,
            Self::Plain(_, session) => session,
        }
    }

    fn sweep(&self) -> Option<&Sweep> {
        if let Self::Sweep(sweep) = self { Some(sweep) } else { None }
    }

    /// How many of a sweep's tasks a program has reaped, and so are missing from `tasks`.
    fn reaped(&self, tasks: &[Task]) -> usize {
        self.sweep().map_or(0, |sweep| sweep.definition.numbers.len() - tasks.len())
    }

    fn noun(&self) -> &'static str {
        if self.sweep().is_some() { "task" } else { "job" }
    }

    /// A plain session's jobs are tasks with no numbers of their own. A sweep that has lost its feeder gets one.
    fn snapshot(&self, with_usage: bool) -> Result<Snapshot> {
        let Some(sweep) = self.sweep() else {
            let task = |job: drmaa2::Job| Task { number: 0, job: Some(job.id), status: job.status, round: 0 };
            let tasks = self.session().latest_tries(with_usage)?.into_iter().map(task).collect();
            return Ok(Snapshot { tasks, requests: Vec::new() });
        };
        let snapshot = sweep.snapshot(with_usage)?;
        feeder::ensure_running(sweep, &snapshot.tasks)?;
        Ok(snapshot)
    }
}

fn check_exists(name: &str) -> Result<()> {
    if exists(name) {
        return Ok(());
    }
    Err(ErrorKind::InvalidArgument
        .because(format!("no sweep is named {}; drmaa list shows them", quoted(name))))
}

fn statuses(tasks: &[Task]) -> impl Iterator<Item = &Status> {
    tasks.iter().map(|task| &*task.status)
}

fn totals(tasks: &[Task]) -> Totals {
    Totals::of(statuses(tasks))
}

fn is_unsubmitted(task: &Task) -> bool {
    task.job.is_none() && !task.status.has_ended()
}

fn unfinished_jobs(tasks: &[Task]) -> impl DoubleEndedIterator<Item = &JobId> {
    tasks.iter().filter(|task| !task.status.has_ended()).filter_map(|task| task.job.as_ref())
}

/// The name as a word of a command.
fn shell_word(name: &str) -> String {
    crate::table::printable(&shlex::try_quote(name).unwrap_or_default())
}
