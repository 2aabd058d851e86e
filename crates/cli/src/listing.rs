//! What `status` and `wait` print about jobs that go by their ids: an overview of each array, and a row for each
//! other job.

use std::collections::BTreeMap;

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::{JobId, Status};
use drmaa_registry::Session;
use serde_json::{Value, json};

use crate::overview::{self, Totals, Usage};
use crate::ranges;
use crate::report::{self, Job};

/// The lines that the arrays share.
const SCREEN: usize = 23;
/// The lines of an overview besides its table of causes.
const FIXED_LINES: usize = 9;

/// The listed tasks of one array.
struct Array<'a> {
    id: JobId,
    indices: Vec<u32>,
    statuses: Vec<&'a Status>,
}

impl Array<'_> {
    fn list(&self, positions: &[usize]) -> String {
        ranges::show(&positions.iter().map(|position| self.indices[*position]).collect::<Vec<_>>())
    }

    fn those(&self, is_wanted: impl Fn(&Status) -> bool) -> Vec<u32> {
        let tasks = self.indices.iter().zip(&self.statuses);
        tasks.filter(|(_, status)| is_wanted(status)).map(|(index, _)| *index).collect()
    }

    fn headline(&self, with_owner: bool) -> String {
        let first = self.statuses[0];
        let words =
            [Some(self.id.to_string()), first.owner.clone().filter(|_| with_owner), first.name.clone()];
        let title = words.into_iter().flatten().collect::<Vec<_>>().join(" ");
        Totals::of(self.statuses.iter().copied()).headline(&title, "task")
    }

    fn details(&self, lines: usize) -> String {
        let causes = overview::causes(&self.statuses, "TASKS", lines, |positions| self.list(positions));
        let usage = Usage::of(self.statuses.iter().map(|status| (*status, None)));
        format!(
            "{causes}{usage}{}",
            overview::failed_option(&self.those(Status::has_failed), Some(&self.id.to_string()))
        )
    }
}

/// Splits jobs, which are in order of id, into arrays and the rest. A task that is listed alone goes with the rest.
fn split(jobs: &[Job]) -> (Vec<Array<'_>>, Vec<Job>) {
    let mut by_number = BTreeMap::<_, Vec<&Job>>::new();
    jobs.iter().for_each(|job| {
        by_number.entry((job.0.with_task(None), job.0.task.is_some())).or_default().push(job)
    });
    let (mut arrays, mut others) = (Vec::new(), Vec::new());
    for ((id, _), tasks) in by_number {
        if let [job] = tasks[..] {
            others.push(job.clone());
        } else {
            let indices = tasks.iter().filter_map(|(id, _)| id.task).collect();
            arrays.push(Array { id, indices, statuses: tasks.iter().map(|(_, status)| &**status).collect() });
        }
    }
    (arrays, others)
}

pub fn text(session: &Session, jobs: &[Job], with_owner: bool) -> String {
    let (arrays, others) = split(jobs);
    let lines = (SCREEN / arrays.len().max(1)).saturating_sub(FIXED_LINES);
    let describe = |array: &Array| {
        array.headline(with_owner) + &if lines > 0 { array.details(lines) } else { String::new() }
    };
    let mut parts: Vec<_> = arrays.iter().take(SCREEN - 3).map(describe).collect();
    if lines == 0 {
        let left_out = arrays.len() - parts.len();
        parts.extend(
            (left_out > 0)
                .then(|| format!("and {}, which --json lists\n", overview::count(left_out, "more array"))),
        );
        parts =
            vec![parts.concat() + "drmaa status with an array's number says why its tasks wait or failed.\n"];
    }
    parts.extend(
        (!others.is_empty()).then(|| report::table(&others, with_owner, session.backend().now()).to_string()),
    );
    parts.join("\n") + &missing_folder(session, jobs)
}

/// A row for each failure, and each array's failed tasks in full.
pub fn failures(session: &Session, jobs: &[Job], with_owner: bool) -> String {
    let failed: Vec<_> = jobs.iter().filter(|(_, status)| status.has_failed()).cloned().collect();
    let describe = |array: &Array| {
        array.headline(with_owner) + &overview::failed_option(&array.those(Status::has_failed), None)
    };
    let table = if failed.is_empty() {
        "None has failed.\n".into()
    } else {
        report::table(&failed, with_owner, session.backend().now()).to_string()
    };
    split(jobs).0.iter().map(describe).collect::<String>() + &table + &missing_folder(session, jobs)
}

/// Slurm gives no reason for a job that can't open its output. One such job is looked into.
fn missing_folder(session: &Session, jobs: &[Job]) -> String {
    let job = jobs.iter().rfind(|(_, status)| overview::could_not_start(status));
    let missing = job.and_then(|(id, _)| overview::missing_folder(session.backend().output_files(id)));
    missing.map_or(String::new(), |text| overview::note(&text))
}

/// The indices of the jobs, which must be one array's tasks.
pub fn indices(jobs: &[Job], only_failed: bool) -> Result<String> {
    if !jobs.iter().all(|(id, _)| id.task.is_some() && id.with_task(None) == jobs[0].0.with_task(None)) {
        return Err(ErrorKind::InvalidArgument.because("--indices needs one array or one sweep"));
    }
    let wanted = jobs.iter().filter(|(_, status)| !only_failed || status.has_failed());
    Ok(ranges::show(&wanted.filter_map(|(id, _)| id.task).collect::<Vec<_>>()) + "\n")
}

pub fn json(jobs: &[Job], unknown: &[JobId], only_failed: bool) -> Value {
    let describe = |array: &Array| {
        json!({
            "id": array.id.to_string(),
            "totals": Totals::of(array.statuses.iter().copied()),
            "failed": ranges::show(&array.those(Status::has_failed)),
            "failures": overview::causes_json(&array.statuses, |positions| array.list(positions)),
        })
    };
    let wanted = jobs.iter().filter(|(_, status)| !only_failed || status.has_failed());
    let mut value = json!({
        "totals": Totals::of(jobs.iter().map(|(_, status)| &**status)),
        "arrays": split(jobs).0.iter().map(describe).collect::<Vec<_>>(),
        "unknown": unknown.iter().map(ToString::to_string).collect::<Vec<_>>(),
    });
    value["jobs"] = wanted.map(report::job_json).collect();
    value
}
