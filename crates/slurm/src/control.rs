//! Control calls: jobs are named in as few words as Slurm allows, and its complaints traced back to them.

use std::collections::BTreeMap;

use drmaa_core::backend::Tracked;
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::tasks::{self, Tasks};
use drmaa_core::job::{Action, JobId};

use crate::api::SlurmApi;
use crate::errors::{self, Complaint};
use crate::live::LiveCluster;
use crate::status::locate::Target;
use crate::status::tracker::Tracker;

/// Ranges of tasks in one word.
const CHUNK: usize = 200;

/// One word for each job, and for each array's tasks.
fn targets<'a>(jobs: impl IntoIterator<Item = &'a JobId>) -> Vec<String> {
    let mut words = Vec::new();
    let mut arrays: BTreeMap<u64, Vec<u32>> = BTreeMap::new();
    for id in jobs {
        match id.task {
            Some(task) => arrays.entry(id.number).or_default().push(task),
            None => words.push(id.number.to_string()),
        }
    }
    for (number, mut indices) in arrays {
        indices.sort_unstable();
        words.extend(tasks::runs(&indices, false).chunks(CHUNK).map(|runs| match &indices[..] {
            [task] => format!("{number}_{task}"),
            _ => format!("{number}_[{}]", runs.join(",")),
        }));
    }
    words
}

/// The jobs that the complaints are about.
fn refused_jobs(jobs: &[&JobId], action: Action, complaints: Vec<Complaint>) -> Vec<(JobId, Error)> {
    let mut by_number: BTreeMap<u64, Vec<(Option<Tasks>, String)>> = BTreeMap::new();
    // An answer about an array lists the tasks that went well too.
    for (named, why) in complaints.into_iter().filter(|(_, why)| why != "No error") {
        let (number, tasks) = named.split_once('_').unwrap_or((&named, ""));
        by_number.entry(number.parse().unwrap_or(0)).or_default().push((Tasks::parse(tasks), why));
    }
    let failure = |id: &&JobId| {
        let is_meant = |tasks: &Option<Tasks>| {
            tasks.as_ref().zip(id.task).is_none_or(|(tasks, task)| tasks.contains(task))
        };
        let (_, why) = by_number.get(&id.number)?.iter().find(|(tasks, _)| is_meant(tasks))?;
        let kind = match errors::kind_of(why) {
            // We know the job, so it has ended and been purged since.
            Some(ErrorKind::InvalidJob) => ErrorKind::InvalidState,
            None if why.contains("presently disabled") => ErrorKind::InvalidState,
            kind => kind.unwrap_or(ErrorKind::Denied),
        };
        Some(((*id).clone(), kind.because(format!("can't {action} job {id}: {why}"))))
    };
    jobs.iter().filter_map(failure).collect()
}

pub fn control(
    live: &LiveCluster,
    tracker: &Tracker,
    jobs: &[Tracked],
    action: Action,
) -> Result<Vec<(JobId, Error)>> {
    let before = live.now();
    let (located, mut failures) = tracker.locate(jobs, action)?;
    for (cluster, found) in located {
        let (cluster, words) = (cluster.as_deref(), targets(&Target::names(&found, action)));
        let complaints = live
            .transport
            .control(cluster, &words, action)
            .inspect_err(|error| live.outages.note(cluster, Some(error)))?;
        let ids: Vec<_> = found.iter().map(|target| &target.job.id).collect();
        let mut failed: BTreeMap<_, _> = refused_jobs(&ids, action, complaints).into_iter().collect();
        live.outages.note(cluster, failed.values().find(|error| error.kind == ErrorKind::Communication));
        let accepted = found.into_iter().filter(|target| !failed.contains_key(&target.job.id));
        match action {
            Action::Hold => {
                let held: Vec<_> = accepted.map(|target| target.job).collect();
                failed.extend(undo_late_holds(live, tracker, cluster, &held));
            }
            Action::Terminate => tracker.note_terminated(accepted, before),
            _ => {}
        }
        failures.extend(failed);
    }
    Ok(failures)
}

/// Slurm accepts a hold on a job that has just started, and lets it run on.
fn undo_late_holds(
    live: &LiveCluster,
    tracker: &Tracker,
    cluster: Option<&str>,
    held: &[Tracked],
) -> Vec<(JobId, Error)> {
    let located = tracker.locate(held, Action::Release).map(|(located, _)| located).unwrap_or_default();
    let late = located.into_values().flatten().filter(|target| !Action::Hold.applies_to(target.state));
    let late: Vec<_> = late.map(|target| target.job.id).collect();
    if !late.is_empty() {
        // Left at priority 0, it would be held if it were ever requeued.
        let _ = live.transport.control(cluster, &targets(&late), Action::Release);
    }
    let refusal =
        |id: &JobId| ErrorKind::InvalidState.because(format!("can't hold job {id}: it has started"));
    late.into_iter().map(|id| (id.clone(), refusal(&id))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn complaints_are_traced_to_their_jobs() {
        let ids = ["5", "6", "7_1", "7_2", "7_4", "8_3", "9"].map(|id| id.parse::<JobId>().unwrap());
        let jobs: Vec<_> = ids.iter().collect();
        assert_eq!(targets(&ids), ["5", "6", "9", "7_[1-2,4]", "8_3"]);
        let stderr = "scancel: Terminating job 9\n\
                      scancel: error: Kill job error on job id 5: Job/step already completing or completed\n\
                      Access/permission denied for job 6\n7_1,4: No error\n7_2: Job has already finished\n";
        let blamed = refused_jobs(&jobs, Action::Hold, errors::complaints(stderr));
        let blamed: Vec<_> = blamed.iter().map(|(id, error)| format!("{id} {:?}", error.kind)).collect();
        assert_eq!(blamed, ["5 InvalidState", "6 Permission", "7_2 InvalidState"]);
    }
}
