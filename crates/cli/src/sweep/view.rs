//! What `status` and `wait` print about a stored session.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use drmaa_core::error::Result;
use drmaa2::sweep::{Snapshot, Task};
use serde_json::{Value, json};

use super::{Stored, feeder, is_unsubmitted, shell_word, statuses, totals};
use crate::overview::{self, Usage, count};
use crate::table::{self, Table, WIDTH, tell};
use crate::{ranges, report};

/// The lines for the table of causes, so that the whole fits a screen of 24.
const CAUSE_LINES: usize = 7;

/// The tasks by their numbers, or a plain session's jobs by their ids.
fn list<'a>(stored: &Stored, tasks: impl Iterator<Item = &'a Task>) -> String {
    match stored {
        Stored::Sweep(_) => ranges::show(&tasks.map(|task| task.number).collect::<Vec<_>>()),
        Stored::Plain(..) => report::ids(tasks.filter_map(|task| task.job.as_ref())),
    }
}

fn failed(tasks: &[Task]) -> impl Iterator<Item = &Task> {
    tasks.iter().filter(|task| task.status.has_failed())
}

fn usage(snapshot: &Snapshot) -> Usage {
    Usage::of(snapshot.tasks.iter().map(|task| (&*task.status, snapshot.requests.get(task.round as usize))))
}

pub fn text(stored: &Stored, snapshot: &Snapshot) -> String {
    let (tasks, name) = (&snapshot.tasks, shell_word(stored.name()));
    let mut text = totals(tasks).headline(stored.name(), stored.noun());
    let title = stored.noun().to_uppercase() + "S";
    let at = |positions: &[usize]| list(stored, positions.iter().map(|position| &tasks[*position]));
    text += &overview::causes(&statuses(tasks).collect::<Vec<_>>(), &title, CAUSE_LINES, at);
    text += &usage(snapshot).to_string();
    if stored.sweep().is_some() {
        text +=
            &overview::failed_option(&failed(tasks).map(|task| task.number).collect::<Vec<_>>(), Some(&name));
    }
    let notes = [unsubmitted(stored, tasks), reaped(stored, tasks).or_else(|| missing_folder(stored, tasks))];
    text.extend(notes.iter().flatten().map(|note| overview::note(&table::shorten(note, 3 * WIDTH - 20))));
    if let Some(first) = failed(tasks).next() {
        let with_log = failed(tasks).find(|task| task.status.started.is_some()).unwrap_or(first);
        let logs = with_log
            .status
            .started
            .map(|_| format!("drmaa logs {name} {}", list(stored, [with_log].into_iter())));
        let commands: Vec<_> =
            logs.into_iter().chain(stored.sweep().map(|_| format!("drmaa retry {name}"))).collect();
        text.extend(
            (!commands.is_empty()).then(|| overview::note(&format!("Next:   {}", commands.join(", or ")))),
        );
    }
    text
}

/// A line for each failed task.
pub fn failures(stored: &Stored, tasks: &[Task]) -> String {
    let headline = totals(tasks).headline(stored.name(), stored.noun());
    if failed(tasks).next().is_none() {
        return headline;
    }
    let has_values = stored.sweep().is_some_and(|sweep| sweep.definition.table.is_some());
    let cells = |task: &Task| {
        let values =
            stored.sweep().map(|sweep| sweep.definition.values(task.number).join(", ")).unwrap_or_default();
        let why = table::shorten(&report::why(&task.status), if has_values { 32 } else { 48 });
        [
            list(stored, [task].into_iter()),
            report::run_time(&task.status, 0).map(report::duration).unwrap_or_default(),
            why,
            values,
        ]
    };
    let rows: Vec<_> = failed(tasks).map(cells).collect();
    let used: usize =
        (0..3).map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0).max(4) + 2).sum();
    let mut table =
        Table::new(&[&stored.noun().to_uppercase(), "TIME", "WHY", if has_values { "VALUES" } else { "" }])
            .right_align(&[1]);
    for [task, time, why, values] in rows {
        table.row([task, time, why, table::shorten(&values, WIDTH.saturating_sub(used))]);
    }
    let numbers: Vec<_> =
        failed(tasks).map(|task| task.number).filter(|_| stored.sweep().is_some()).collect();
    format!("{headline}{table}{}", overview::failed_option(&numbers, None))
}

pub fn json(stored: &Stored, snapshot: &Snapshot, only_failed: bool) -> Result<Value> {
    let tasks = &snapshot.tasks;
    let describe = |task: &Task| {
        let mut value = report::status_json(task.job.as_ref(), &task.status);
        if let Some(sweep) = stored.sweep() {
            let columns = sweep.definition.table.iter().flat_map(|table| &table.columns);
            let named = columns.map(|column| if column.is_empty() { "line" } else { column });
            value["task"] = task.number.into();
            value["retry"] = task.round.into();
            value["values"] =
                named.zip(sweep.definition.values(task.number).iter().map(String::as_str)).collect();
            value["log"] = sweep.log(task).to_string_lossy().into();
        }
        value
    };
    let at = |positions: &[usize]| list(stored, positions.iter().map(|position| &tasks[*position]));
    let mut value = json!({
        "session": stored.name(),
        "contact": stored.session().contact()?,
        "totals": totals(tasks),
        "failed": list(stored, failed(tasks)),
        "failures": overview::causes_json(&statuses(tasks).collect::<Vec<_>>(), at),
        "usage": usage(snapshot),
        "unsubmitted": tasks.iter().filter(|task| is_unsubmitted(task)).count(),
        "reaped": stored.reaped(tasks),
        "note": unsubmitted(stored, tasks).or_else(|| missing_folder(stored, tasks)),
        "unknown": [],
    });
    value["jobs"] =
        tasks.iter().filter(|task| !only_failed || task.status.has_failed()).map(describe).collect();
    Ok(value)
}

fn unsubmitted(stored: &Stored, tasks: &[Task]) -> Option<String> {
    let waiting =
        Some(tasks.iter().filter(|task| is_unsubmitted(task)).count()).filter(|waiting| *waiting > 0)?;
    let reason = feeder::reason(stored.sweep()?).map_or(String::new(), |reason| format!(": {reason}"));
    Some(format!("{} will be submitted later{reason}", count(waiting, "more task")))
}

fn reaped(stored: &Stored, tasks: &[Task]) -> Option<String> {
    let reaped = Some(stored.reaped(tasks)).filter(|reaped| *reaped > 0)?;
    Some(format!("a program has reaped {}, whose outcome is no longer known", count(reaped, "more task")))
}

pub fn tell_of_unsubmitted(stored: &Stored, tasks: &[Task]) {
    unsubmitted(stored, tasks).iter().for_each(|note| tell(table::wrap(note, WIDTH - 7).join("\n       ")));
}

fn missing_folder(stored: &Stored, tasks: &[Task]) -> Option<String> {
    let task = tasks.iter().rfind(|task| task.job.is_some() && overview::could_not_start(&task.status))?;
    let folder =
        stored.sweep().map(|sweep| PathBuf::from(OsString::from(&sweep.definition.working_directory)));
    if let Some(folder) = folder.filter(|folder| !folder.exists()) {
        return Some(format!("the working directory {} does not exist", folder.display()));
    }
    overview::missing_folder(match stored {
        Stored::Sweep(sweep) => sweep.output_files(task),
        Stored::Plain(_, session) => session.output_paths(task.job.as_ref()?).ok()?.into(),
    })
}

/// A path as short as the current directory allows.
pub fn from_here(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here).ok().filter(|rest| *rest != "").unwrap_or(path).display().to_string()
}
