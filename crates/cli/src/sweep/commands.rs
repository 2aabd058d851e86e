//! `list`, `retry` and `forget`, and `status` and the actions for a stored session.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::thread;

use drmaa_core::error::{ErrorKind, Result, quoted};
use drmaa_core::job::{Action, JobSpec};
use drmaa2::JobSession;
use serde_json::{Value, json};

use super::{Stored, check_exists, feeder, shell_word, totals, view};
use crate::exit_status::FAILED;
use crate::overview::{Totals, count};
use crate::table::{self, Table, printable, tell};
use crate::{arguments, ranges, report};

/// The options that only `run` can set.
const FIXED_OPTIONS: [&str; 7] = ["output", "error", "input", "chdir", "array", "hold", "open-mode"];
const OPENED_AT_ONCE: usize = 32;

pub fn status(name: &str, args: &arguments::Status) -> Result<ExitCode> {
    let stored = Stored::open(name)?;
    let snapshot = stored.snapshot(!args.indices)?;
    if args.indices {
        stored
            .sweep()
            .ok_or_else(|| ErrorKind::InvalidArgument.because("--indices needs one array or one sweep"))?;
        let wanted = snapshot.tasks.iter().filter(|task| !args.failed || task.status.has_failed());
        table::print(ranges::show(&wanted.map(|task| task.number).collect::<Vec<_>>()) + "\n");
    } else if args.json {
        report::print_json(&view::json(&stored, &snapshot, args.failed)?);
    } else if args.failed {
        table::print(view::failures(&stored, &snapshot.tasks));
    } else {
        table::print(view::text(&stored, &snapshot));
    }
    if let Some(error) = stored.session().outage() {
        tell(format!("these are the last known states: {error}"));
    }
    finish(&stored);
    Ok(ExitCode::SUCCESS)
}

/// Stores what has been learned. The answer stands even if that fails.
pub fn finish(stored: &Stored) {
    stored.session().close().unwrap_or_else(tell);
}

/// Gives how many jobs or tasks the action suited.
pub fn act(stored: &Stored, action: Action) -> Result<usize> {
    if let Some(sweep) = stored.sweep() {
        let changed = sweep.control(action)?;
        if action == Action::Terminate {
            sweep.session.cancel_unstored_jobs(true).unwrap_or_else(tell);
        }
        return Ok(changed.len());
    }
    let jobs = stored.session().jobs(false)?.into_iter().filter(|job| action.applies_to(job.status.state));
    let ids: Vec<_> = jobs.map(|job| job.id).collect();
    match stored.session().control(&ids, action) {
        Err(error) if error.kind != ErrorKind::InvalidState => Err(error),
        _ => Ok(ids.len()),
    }
}

pub fn control(name: &str, action: Action, args: &arguments::Control) -> Result<ExitCode> {
    let stored = Stored::open(name)?;
    let before = stored.snapshot(false)?.tasks;
    let suited = act(&stored, action)?;
    if args.json {
        let jobs = before
            .iter()
            .filter(|task| action.applies_to(task.status.state))
            .filter_map(|task| task.job.as_ref());
        let accepted: Vec<_> = jobs.map(ToString::to_string).collect();
        report::print_json(&json!({ "session": name, "count": suited, "accepted": accepted, "refused": [] }));
    } else {
        table::print(format!(
            "{} {} of {}\n",
            report::past_tense(action),
            count(suited, stored.noun()),
            shell_word(name)
        ));
    }
    finish(&stored);
    // A sweep that has ended is as cancelled as it can be.
    Ok(if suited > 0 || action == Action::Terminate { 0 } else { FAILED }.into())
}

pub fn retry(args: &arguments::Retry) -> Result<ExitCode> {
    let stored = Stored::open(&args.name)?;
    let sweep = stored.sweep().ok_or_else(|| {
        ErrorKind::Unsupported.because(format!(
            "{} was not made by drmaa run, so its program must retry its jobs",
            quoted(&args.name)
        ))
    })?;
    let asked = JobSpec { native: args.native.clone(), options: args.flags.options(), ..JobSpec::default() };
    let changes = asked.native_options()?;
    if let Some(name) = FIXED_OPTIONS.iter().find(|name| changes.has(name)) {
        return Err(ErrorKind::InvalidArgument.because(format!("a retry can't change --{name}")));
    }
    let numbers = sweep.retry(&changes, args.current_env)?;
    let fed = feeder::feed_once(sweep);
    let tasks = stored.snapshot(false)?.tasks;
    fed?;
    if args.json {
        report::print_json(
            &json!({ "session": args.name, "count": numbers.len(), "retried": ranges::show(&numbers) }),
        );
    } else if numbers.is_empty() {
        table::print(format!("No task of {} has failed.\n", shell_word(&args.name)));
    } else {
        let line = format!("Retrying {}: {}", count(numbers.len(), "task"), ranges::show(&numbers));
        table::print(table::shorten(&line, table::WIDTH) + "\n");
    }
    view::tell_of_unsubmitted(&stored, &tasks);
    finish(&stored);
    Ok(ExitCode::SUCCESS)
}

pub fn forget(name: &str, force: bool) -> Result<ExitCode> {
    check_exists(name)?;
    let mut logs = None;
    if !force {
        let stored = Stored::open(name)
            .map_err(|error| error.kind.because(format!("{error}; --force forgets it anyway")))?;
        let others = Totals::of(stored.session().jobs(false)?.iter().map(|job| &*job.status));
        let unfinished = totals(&stored.snapshot(false)?.tasks).unfinished().max(others.unfinished());
        if unfinished > 0 {
            let (word, noun) = (shell_word(name), format!("unfinished {}", stored.noun()));
            tell(format!("{word} has {}; wait, cancel it, or use --force", count(unfinished, &noun)));
            return Ok(FAILED.into());
        }
        stored.session().cancel_unstored_jobs(false).unwrap_or_else(tell);
        logs = stored.sweep().map(|sweep| sweep.definition.logs()).filter(|logs| logs.exists());
    }
    JobSession::destroy(name)?;
    let kept = logs
        .map_or(String::new(), |logs| format!("; its logs stay in {}", printable(&view::from_here(&logs))));
    table::print(format!("Forgot {}{kept}\n", shell_word(name)));
    Ok(ExitCode::SUCCESS)
}

/// A session's line in the list.
struct Listed {
    contact: String,
    created: Option<i64>,
    totals: Totals,
}

/// It gives the session still open, so that the next ones can share its connection to the scheduler.
fn look_at(name: &str) -> Result<(Listed, Stored)> {
    let stored = Stored::open(name)?;
    let (contact, tasks) = (stored.session().contact()?, stored.snapshot(false)?.tasks);
    let first_job = || tasks.iter().filter_map(|task| task.status.submitted).min();
    let created = stored.sweep().map(|sweep| sweep.definition.created).or_else(first_job);
    Ok((Listed { contact, created, totals: totals(&tasks) }, stored))
}

/// After the first, several are opened at once, since in an outage each waits for the scheduler.
fn look_at_all(names: &[String]) -> Vec<Result<Listed>> {
    let (first, others) = names.split_at(names.len().min(1));
    let (mut listed, mut connections) = (Vec::new(), BTreeMap::new());
    for batch in [first].into_iter().chain(others.chunks(OPENED_AT_ONCE)) {
        let opened: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> = batch
                .iter()
                .map(|name| thread::Builder::new().spawn_scoped(scope, || look_at(name)))
                .collect();
            let joined = threads.into_iter().map(|thread| thread.ok()?.join().ok());
            joined.zip(batch).map(|(opened, name)| opened.unwrap_or_else(|| look_at(name))).collect()
        });
        listed.extend(opened.into_iter().map(|opened| {
            let (line, stored) = opened?;
            connections.insert(line.contact.clone(), stored).iter().for_each(finish);
            Ok(line)
        }));
    }
    connections.values().for_each(finish);
    listed
}

pub fn list(json: bool) -> Result<ExitCode> {
    let names = JobSession::names()?;
    let mut sessions: Vec<_> = look_at_all(&names).into_iter().zip(names).collect();
    sessions.sort_by_key(|(listed, _)| listed.as_ref().ok().and_then(|listed| listed.created));
    if json {
        let describe = |(listed, name): &(Result<Listed>, String)| match listed {
            Ok(Listed { contact, created, totals }) => {
                json!({ "name": name, "contact": contact, "created": created, "totals": totals })
            }
            Err(error) => json!({ "name": name, "error": report::error_json(error) }),
        };
        report::print_json(&json!({ "sessions": sessions.iter().map(describe).collect::<Value>() }));
        return Ok(ExitCode::SUCCESS);
    }
    let mut table = Table::new(&["NAME", "CREATED", "TASKS", "DONE", "FAILED", "RUNNING", "WAITING"])
        .right_align(&[2, 3, 4, 5, 6]);
    for (listed, name) in &sessions {
        let Ok(Listed { created, totals, .. }) = listed else {
            table.row([name]);
            continue;
        };
        let time = created.and_then(|time| jiff::Timestamp::from_second(time).ok());
        let day = time.map(|time| {
            time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%b %d %H:%M").to_string()
        });
        let counts = [
            totals.tasks,
            totals.done,
            totals.failed,
            totals.running + totals.suspended,
            totals.queued + totals.held,
        ];
        table.row(
            [name.clone(), day.unwrap_or_default()].into_iter().chain(counts.map(|count| count.to_string())),
        );
    }
    table::print(if sessions.is_empty() { "No sweeps.\n".into() } else { table.to_string() });
    for (listed, name) in &sessions {
        listed
            .as_ref()
            .err()
            .iter()
            .for_each(|error| tell(format!("{}: {}", shell_word(name), printable(&error.message))));
    }
    Ok(ExitCode::SUCCESS)
}
