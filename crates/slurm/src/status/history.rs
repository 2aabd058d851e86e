//! Accounting's rows, sorted into the submissions that they stem from. A number may have had several jobs, and a
//! job has a row for each run and for each cluster of a federation.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use drmaa_core::backend::Tracked;
use drmaa_core::job::{Cause, JobId, Status, Usage};

use crate::api::is_federated;
use crate::identity;
use crate::listing::{ListedRecord, Listing};
use crate::record::Record;
use crate::transport::sacct::Account;

/// A job that is requeued gets its new time of submission once its nodes are cleaned up, within this many seconds.
const CLEANUP: i64 = 300;

/// How far apart the clocks of two controllers can be, in seconds.
const CLOCK_SKEW: i64 = 300;

#[derive(Default)]
pub struct History {
    submissions: Vec<RecordedJob>,
    /// By the number of the job or array, and by those of its tasks.
    by_number: BTreeMap<u64, Vec<usize>>,
    /// The last question and its answer. The tasks of an array all ask the same.
    latest: RefCell<Option<(Lookup, Option<usize>)>>,
}

/// An id's number, whether it is a task's, and what is known of the job.
type Lookup = (u64, bool, Option<Status>);

/// One job or array.
pub struct RecordedJob {
    tag: Option<u64>,
    /// Each of its rows, oldest first, with the two numbers that it goes by.
    rows: Vec<([u64; 2], Status)>,
    /// The last run of the job, or of each task.
    pub runs: Listing,
    /// The state and the time of end of those runs, by task.
    ends: BTreeMap<Option<u32>, (String, Option<i64>)>,
    /// What those runs used, by the numbers of their records.
    pub usage: BTreeMap<u64, Usage>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Tag(u64),
    /// The owner, and the time of submission of the first run.
    Untagged(Option<u32>, Option<i64>),
}

/// Whether a recorded run is certainly the job's last. After these two causes it may have been requeued.
pub fn is_final(status: &Status) -> bool {
    status.outcome().is_some_and(|outcome| !matches!(outcome.cause, Cause::NodeFailure | Cause::Preempted))
}

/// The seconds from the end of one run to the submission of another, if the second can be the same job's next
/// run. Slurm takes both times at the same moment, so setting the clock doesn't affect the difference.
fn pause(state: &str, ended: Option<i64>, submitted: Option<i64>) -> Option<i64> {
    let longest = match state {
        "REQUEUED" | "RESIZING" => i64::MAX,
        // The job may as well have ended there.
        "NODE_FAIL" | "PREEMPTED" => CLEANUP,
        _ => return None,
    };
    Some(submitted? - ended?).filter(|pause| (0..longest).contains(pause))
}

/// For each row under one record's number, the position of the row that it follows on from.
fn predecessors(rows: &[Account]) -> Vec<Option<usize>> {
    let origin = |index: usize| (rows[index].record.uid, &rows[index].submit_line);
    let mut predecessors = vec![None; rows.len()];
    for (position, Account { record, .. }) in rows.iter().enumerate() {
        let mut alike =
            (0..rows.len()).filter(|index| *index != position && origin(*index) == origin(position));
        let pause =
            |index: usize| Some((pause(&record.state, record.ended, rows[index].record.submitted)?, index));
        let next = match &*record.state {
            // Its end is the moment at which the sibling started the job.
            "REVOKED" => (alike.clone().find(|index| {
                record.ended.is_some()
                    && rows[*index].record.started == record.ended
                    && rows[*index].record.state != "REVOKED"
            }))
            .or_else(|| alike.find(|index| *index > position)),
            _ => alike.filter_map(pause).min().map(|(_, index)| index),
        };
        next.map(|next| predecessors[next].get_or_insert(position));
    }
    predecessors
}

impl History {
    pub fn new(mut accounts: Vec<Account>) -> Self {
        // The row of a cluster that passed a job on goes before that of the one that ran it, whatever their clocks.
        let time = |record: &Record| {
            record.submitted.map(|time| if record.state == "REVOKED" { time - CLOCK_SKEW } else { time })
        };
        accounts.sort_by_key(|Account { record, .. }| (record.number, record.raw_number, time(record)));
        // Each row, and whether another follows on from it.
        let mut groups: BTreeMap<(u64, Key), Vec<(&Account, bool)>> = BTreeMap::new();
        for rows in accounts
            .chunk_by(|a, b| (a.record.number, a.record.raw_number) == (b.record.number, b.record.raw_number))
        {
            let predecessors = predecessors(rows);
            for (position, account) in rows.iter().enumerate() {
                let chain =
                    || std::iter::successors(Some(position), |index| predecessors[*index]).take(rows.len());
                // A clock that was set back can make the rows follow each other in a circle.
                let first = chain().find(|index| predecessors[*index].is_none()).or(chain().min());
                let first = &rows[first.unwrap_or(position)].record;
                let key = identity::tag_in(&account.submit_line)
                    .map_or(Key::Untagged(first.uid, first.submitted), Key::Tag);
                groups
                    .entry((first.number, key))
                    .or_default()
                    .push((account, predecessors.contains(&Some(position))));
            }
        }
        let mut history = Self::default();
        for ((number, key), accounts) in groups {
            for number in accounts.iter().map(|(account, _)| account.record.raw_number).chain([number]) {
                let known = history.by_number.entry(number).or_default();
                if known.last() != Some(&history.submissions.len()) {
                    known.push(history.submissions.len());
                }
            }
            history
                .submissions
                .push(RecordedJob::new(if let Key::Tag(tag) = key { Some(tag) } else { None }, &accounts));
        }
        history
    }

    /// The job's own submission. For a bare id that is the one of `array`, which the controller lists under its
    /// number, or else the latest.
    pub fn of(&self, job: &Tracked, array: Option<&Arc<Status>>) -> Option<&RecordedJob> {
        let origin = |Status { identity, submitted, owner, name, submit_host, .. }: Status| Status {
            identity,
            submitted,
            owner,
            name,
            submit_host,
            ..Status::default()
        };
        let question = (
            job.id.number,
            job.id.task.is_some(),
            job.last.as_ref().or(array).map(|last| origin(Status::clone(last))),
        );
        let mut latest = self.latest.borrow_mut();
        if latest.as_ref().is_none_or(|(asked, _)| *asked != question) {
            let found = self.search(&job.id.local(), question.2.as_ref());
            let position = found.and_then(|found| {
                self.by_number[&job.id.number]
                    .iter()
                    .copied()
                    .find(|index| std::ptr::eq(&self.submissions[*index], found))
            });
            *latest = Some((question, position));
        }
        Some(&self.submissions[latest.as_ref()?.1?])
    }

    /// Whether a requeued run that a controller lists is the job's. The gap after the last recorded run may be
    /// long, because a suspended job's run is recorded as ending at the suspension. So the run counts as the
    /// job's, unless another job's rows explain all of it.
    pub fn has_run(&self, job: &Tracked, id: &JobId, run: &ListedRecord) -> bool {
        let Some(ours) = self.of(job, None) else { return false };
        let explains = |other: &RecordedJob| {
            let runs = other.rows.iter().filter(|(numbers, row)| {
                numbers[1] == run.raw_number && row.submitted != run.status.submitted
            });
            other.leads_to(id, &run.status) && runs.count() >= run.status.restarts as usize
        };
        let may_go_on =
            ours.ends.get(&id.task).is_some_and(|(state, _)| pause(state, Some(0), Some(0)).is_some());
        let mut others =
            self.by_number.get(&id.number).into_iter().flatten().map(|index| &self.submissions[*index]);
        ours.leads_to(id, &run.status) || may_go_on && !others.any(explains)
    }

    fn search(&self, id: &JobId, last: Option<&Status>) -> Option<&RecordedJob> {
        let submissions = self.by_number.get(&id.number)?.iter().map(|index| &self.submissions[*index]);
        let mut submissions = submissions
            .filter(|submission| id.task.is_none() || submission.runs.is_array(&id.with_task(None)));
        let Some(last) = last else {
            return submissions
                .filter(|submission| submission.runs.any_owner().is_some())
                .max_by_key(|submission| submission.rows[0].1.submitted);
        };
        let Some(ours) = &last.identity else {
            let distance = |submission: &RecordedJob| {
                let alike = submission
                    .rows_of(id)
                    .filter(|row| identity::resembles(last, row, is_federated(id.number)));
                alike.map(|row| identity::seconds_apart(last, row)).min()
            };
            return submissions
                .filter_map(|each| Some((distance(each)?, each)))
                .min_by_key(|(apart, _)| *apart)
                .map(|(_, each)| each);
        };
        submissions.find(|submission| match (ours.tag, submission.tag) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => submission.rows_of(id).filter_map(|row| row.identity.as_ref()).any(|row| {
                // The row of a short job has the uid 0 until its start is reported, which may be after its end. No two
                // rows have the same number and time.
                ours.submitted.is_some()
                    && row.submitted == ours.submitted
                    && (row.uid == ours.uid || row.uid == Some(0))
            }),
        })
    }
}

impl RecordedJob {
    fn rows_of(&self, id: &JobId) -> impl Iterator<Item = &Status> {
        self.rows.iter().filter(|(numbers, _)| numbers.contains(&id.number)).map(|(_, status)| status)
    }

    /// Whether a run that a controller lists is one of this submission's, or the next after its last.
    fn leads_to(&self, id: &JobId, run: &Status) -> bool {
        let is_next = |(state, ended): &(String, _)| pause(state, *ended, run.submitted).is_some();
        self.ends.get(&id.task).is_some_and(is_next)
            || self.rows_of(id).any(|row| row.submitted == run.submitted)
    }

    fn new(tag: Option<u64>, accounts: &[(&Account, bool)]) -> Self {
        let mut rows: Vec<_> = accounts
            .iter()
            .map(|(Account { record, .. }, _)| {
                ([record.number, record.raw_number], record.clone().into_status())
            })
            .collect();
        let mut last_runs = BTreeMap::new();
        for ((_, status), (account, is_followed)) in
            rows.iter().zip(accounts).filter(|(_, (account, _))| account.record.state != "REVOKED")
        {
            let run = ((is_final(status), !is_followed, status.has_ended()), *account);
            let last = last_runs.entry((account.record.raw_number, &account.record.tasks)).or_insert(run);
            if run.0 >= last.0 {
                *last = run;
            }
        }
        rows.sort_by_key(|(_, status)| status.submitted);
        let last_runs = || last_runs.values().map(|(_, account)| account);
        Self {
            tag,
            rows,
            ends: last_runs()
                .map(|Account { record, .. }| {
                    (record.tasks.parse().ok(), (record.state.clone(), record.ended))
                })
                .collect(),
            runs: Listing::new(last_runs().map(|account| account.record.clone()), false),
            usage: last_runs()
                .filter_map(|account| Some((account.record.raw_number, account.usage?)))
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use drmaa_core::job::Identity;

    /// From the state and the times of submission and end of rows with one number, user and command line.
    fn history(rows: &[(&str, i64, i64)]) -> History {
        let account = |(state, submitted, ended): &(&str, i64, i64)| {
            let (state, submitted, ended) = (state.to_string(), Some(*submitted), Some(*ended));
            let record = Record {
                number: 1,
                raw_number: 1,
                uid: Some(5),
                state,
                submitted,
                ended,
                ..Record::default()
            };
            Account { record, usage: None, submit_line: "sbatch fit.sh".into() }
        };
        History::new(rows.iter().map(account).collect())
    }

    fn job() -> Tracked {
        let identity = Some(Arc::new(Identity::new(Some(5), None, Some(1000))));
        Tracked::new(JobId::new(1), Arc::new(Status { identity, ..Status::default() }))
    }

    fn state_from(rows: &[(&str, i64, i64)]) -> Option<String> {
        history(rows).of(&job(), None)?.runs.get(&job().id)?.native_state.clone()
    }

    #[test]
    fn a_listed_run_is_the_jobs_unless_another_job_explains_it() {
        let is_ours = |rows: &[(&str, i64, i64)]| {
            let status = Arc::new(Status { submitted: Some(9000), restarts: 1, ..Status::default() });
            history(rows).has_run(&job(), &job().id, &ListedRecord { status, raw_number: 1 })
        };
        assert!(is_ours(&[("NODE_FAIL", 1000, 1100)]));
        assert!(is_ours(&[("NODE_FAIL", 1000, 1100), ("PENDING", 9000, 0)]));
        assert!(!is_ours(&[("NODE_FAIL", 1000, 1100), ("PREEMPTED", 8000, 8990)]));
        assert!(!is_ours(&[("COMPLETED", 1000, 8990)]));
    }

    #[test]
    fn a_row_that_has_no_owner_yet_is_found() {
        let record =
            Record { number: 1, raw_number: 1, uid: Some(0), submitted: Some(1000), ..Record::default() };
        assert!(
            History::new(vec![Account { record, usage: None, submit_line: String::new() }])
                .of(&job(), None)
                .is_some()
        );
    }

    #[test]
    fn runs_are_told_from_other_jobs() {
        for (rows, state) in [
            (&[("COMPLETED", 10, 20), ("FAILED", 1000, 1100), ("COMPLETED", 1110, 1200)][..], Some("FAILED")),
            (&[("NODE_FAIL", 1000, 1100), ("COMPLETED", 1110, 1200)], Some("COMPLETED")),
            (&[("NODE_FAIL", 1000, 1100), ("COMPLETED", 9000, 9100)], Some("NODE_FAIL")),
            (&[("REQUEUED", 1000, 1100), ("TIMEOUT", 9000, 9100)], Some("TIMEOUT")),
            // The clock was set back during the first run.
            (&[("PREEMPTED", 1000, 500), ("NODE_FAIL", 500, 600)], Some("NODE_FAIL")),
            (&[("REVOKED", 1000, 1000), ("TIMEOUT", 999, 1100), ("COMPLETED", 9000, 9100)], Some("TIMEOUT")),
            (&[("COMPLETED", 1001, 1100)], None),
        ] {
            assert_eq!(state_from(rows).as_deref(), state, "{rows:?}");
        }
    }
}
