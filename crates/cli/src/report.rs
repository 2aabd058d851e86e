//! Jobs as people and programs read them: tables, JSON and exit statuses.

use std::collections::BTreeMap;
use std::sync::Arc;

use drmaa_core::error::Error;
use drmaa_core::job::{Action, Actor, Cause, Ending, JobId, Outcome, State, Status};
use drmaa_core::sys::signal;
use serde_json::{Value, json};

use crate::exit_status::{ABORTED, FAILED};
use crate::ranges;
use crate::table::{self, Table, Tone, printable};

pub type Job = (JobId, Arc<Status>);

/// What a shell would give for the job's process.
pub fn own_status(status: &Status) -> u8 {
    match status.outcome().map(|outcome| outcome.ending) {
        Some(Ending::Exited(status)) => status,
        Some(Ending::Signalled { signal, .. }) => 128 | signal as u8,
        Some(Ending::Aborted) | None => ABORTED,
    }
}

/// One job's own status, or for several whether any failed.
pub fn exit_status(jobs: &[Job]) -> u8 {
    match jobs {
        [(_, status)] => own_status(status),
        _ if jobs.iter().all(|(_, status)| status.is_success()) => 0,
        _ => FAILED,
    }
}

/// Why the job waits or failed. It is empty for one that runs or succeeded.
pub fn why(status: &Status) -> String {
    let known = match status.state {
        // The scheduler has nothing to add to how a process ended by itself.
        State::Ended(outcome @ Outcome { cause: Cause::Finished, .. }) if !outcome.is_success() => {
            return outcome.to_string();
        }
        State::Ended(outcome) if !outcome.is_success() => Some(outcome.to_string()),
        State::Held(Actor::User) => Some("by its owner".into()),
        State::Held(Actor::System) | State::Suspended(Actor::System) => Some("by the system".into()),
        _ => None,
    };
    match (known, status.reason.clone()) {
        (Some(outcome), Some(reason)) if status.has_ended() && outcome.contains(&reason) => outcome,
        (Some(outcome), Some(reason)) if status.has_ended() && !reason.contains(&outcome) => {
            format!("{outcome}: {reason}")
        }
        (known, reason) => reason.or(known).unwrap_or_default(),
    }
}

/// Rising ids in short, such as `7 8_[1-3,9]`.
pub fn ids<'a>(jobs: impl IntoIterator<Item = &'a JobId>) -> String {
    let jobs: Vec<_> = jobs.into_iter().collect();
    let fold = |tasks: &[&JobId]| {
        let indices: Vec<_> = tasks.iter().filter_map(|id| id.task).collect();
        match (tasks, tasks[0].cluster.as_ref().map(|name| format!(".{name}"))) {
            ([only], _) => only.to_string(),
            (_, cluster) => {
                format!("{}_[{}]{}", tasks[0].number, ranges::show(&indices), cluster.unwrap_or_default())
            }
        }
    };
    jobs.chunk_by(|a, b| are_siblings(a, b)).map(fold).collect::<Vec<_>>().join(" ")
}

fn are_siblings(a: &JobId, b: &JobId) -> bool {
    a.task.is_some() && a.task < b.task && a.with_task(None) == b.with_task(None)
}

pub fn tone(state: State) -> Tone {
    match state {
        State::Queued => Tone::Plain,
        State::Held(_) | State::Suspended(_) => Tone::Warning,
        State::Running | State::Completing => Tone::Active,
        State::Ended(outcome) if outcome.is_success() => Tone::Good,
        State::Ended(_) => Tone::Bad,
    }
}

/// How many seconds it has run.
pub fn run_time(status: &Status, now: i64) -> Option<u64> {
    let end = if status.has_ended() { status.ended } else { Some(now) };
    Some((end? - status.started?).max(0).unsigned_abs())
}

fn elapsed(status: &Status, now: i64) -> String {
    run_time(status, now).map(duration).unwrap_or_default()
}

/// Seconds as `[[D-]H:]M:SS`.
pub fn duration(total: u64) -> String {
    match (total / 86_400, total / 3600 % 24, total / 60 % 60, total % 60) {
        (0, 0, minutes, seconds) => format!("{minutes}:{seconds:02}"),
        (0, hours, minutes, seconds) => format!("{hours}:{minutes:02}:{seconds:02}"),
        (days, hours, minutes, seconds) => format!("{days}-{hours:02}:{minutes:02}:{seconds:02}"),
    }
}

/// A row for each job. Neighbouring tasks that read the same share one.
pub fn table(jobs: &[Job], with_owner: bool, now: i64) -> Table {
    let details = |status: &Status| {
        let hosts = match &status.hosts[..] {
            [first, others @ ..] if others.len() > 2 => format!("{first} and {} more", others.len()),
            hosts => hosts.join(","),
        };
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        let mut cells = vec![text(&status.name), text(&status.queue), elapsed(status, now), hosts];
        cells.extend(with_owner.then(|| text(&status.owner)));
        cells.push(why(status));
        cells
    };
    let mut header = vec!["JOB", "STATE", "NAME", "QUEUE", "TIME", "HOSTS"];
    header.extend(with_owner.then_some("USER"));
    header.push("WHY");
    let mut table = Table::new(&header).right_align(&[4]);
    let rows: Vec<_> = jobs.iter().map(|(id, status)| (id, status.state, details(status))).collect();
    for alike in rows.chunk_by(|a, b| are_siblings(a.0, b.0) && (a.1, &a.2) == (b.1, &b.2)) {
        let (_, state, details) = &alike[0];
        let first = [ids(alike.iter().map(|row| row.0)).into(), tone(*state).cell(state)];
        table.row(first.into_iter().chain(details.iter().map(Into::into)));
    }
    table
}

/// How an array did: the counts, then a line for each way that tasks failed.
pub fn summary(tasks: &[Job]) -> String {
    let mut failures = BTreeMap::<String, Vec<&JobId>>::new();
    for (id, status) in tasks.iter().filter(|(_, status)| !status.is_success()) {
        failures.entry(why(status)).or_default().push(id);
    }
    let (all, failed) = (tasks.len(), failures.values().map(Vec::len).sum::<usize>());
    if failed == 0 {
        return Tone::Good.paint(format!("{all} of {all} tasks succeeded"));
    }
    let mut failures: Vec<_> = failures.into_iter().collect();
    failures.sort_by_key(|(_, tasks)| tasks[0]);
    let lines = failures.into_iter().map(|(why, tasks)| format!("\n  {}: {}", ids(tasks), printable(&why)));
    Tone::Bad.paint(format!("{failed} of {all} tasks failed")) + &lines.collect::<String>()
}

pub fn past_tense(action: Action) -> &'static str {
    match action {
        Action::Terminate => "Cancelled",
        Action::Hold => "Held",
        Action::Release => "Released",
        Action::Suspend => "Suspended",
        Action::Resume => "Resumed",
    }
}

pub fn job_json((id, status): &Job) -> Value {
    status_json(Some(id), status)
}

pub fn status_json(id: Option<&JobId>, status: &Status) -> Value {
    let outcome = status.outcome();
    let (exit_status, signal) = match outcome.map(|outcome| outcome.ending) {
        Some(Ending::Exited(status)) => (Some(status), None),
        Some(Ending::Signalled { signal, .. }) => (None, Some(signal::name(signal))),
        _ => (None, None),
    };
    json!({
        "id": id.map(ToString::to_string),
        "state": status.state.to_string(),
        "native_state": status.native_state,
        "reason": Some(why(status)).filter(|why| !why.is_empty()),
        "exit_status": exit_status,
        "signal": signal,
        "cause": outcome.map(|outcome| outcome.cause.word()),
        "name": status.name,
        "owner": status.owner,
        "queue": status.queue,
        "hosts": status.hosts,
        "cpus": status.cpus,
        "submitted": status.submitted,
        "started": status.started,
        "ended": status.ended,
        "restarts": status.restarts,
        "cpu_seconds": status.usage.cpu_seconds,
        "memory_bytes": status.usage.memory,
    })
}

pub fn error_json(error: &Error) -> Value {
    json!({ "kind": error.kind, "message": error.message })
}

pub fn print_json(value: &Value) {
    table::print(format!("{value:#}\n"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_fold_by_array() {
        let jobs =
            ["7", "8_1", "8_2", "8_3", "8_9", "9_4", "9_5.west", "9_6.west"].map(|id| id.parse().unwrap());
        assert_eq!(ids(&jobs), "7 8_[1-3,9] 9_4 9_[5-6].west");
    }

    #[test]
    fn times() {
        let status = Status { started: Some(100), ..Status::default() };
        assert_eq!(
            [0, 161, 3700, 90_161].map(|now| elapsed(&status, now)),
            ["0:00", "1:01", "1:00:00", "1-01:01:01"]
        );
    }
}
