//! Every job of the pool. Each change of a job's state goes through [`PoolJobTable::set`].

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::{Action, Cause, JobKey, Outcome, State, Usage};

use super::job::{Batch, PoolTask, Progress, WaitReason};
use super::journal::{Journal, Record};
use super::queue::ReadyQueue;
use crate::channel::ToWorker;
use crate::clock::Clock;
use crate::pool_dir::PoolDir;
use crate::protocol::Cursor;
use crate::work::{Context, Digest, Submission, WorkerSource};

/// How often a rerunnable job goes back to the queue after losing its worker.
pub const MAX_RESTARTS: u32 = 3;
/// A client that is further behind than this asks about all its jobs.
const MAX_CHANGES: usize = 200_000;

/// The jobs that can't join the queue yet, under the events that could let them. See `waiting`.
#[derive(Default)]
pub struct Waiting {
    /// Jobs to look at again now.
    pub to_check: VecDeque<JobKey>,
    /// Jobs to look at again at a time, in seconds since the epoch.
    pub alarms: BTreeSet<(i64, JobKey)>,
    /// Jobs to look at again when a job, or a whole array, starts or ends.
    pub dependants: HashMap<JobKey, BTreeSet<JobKey>>,
    pub limits: HashMap<u64, ParallelLimit>,
}

/// For an array that limits how many of its tasks run at once.
#[derive(Default)]
pub struct ParallelLimit {
    /// In the queue or running.
    pub admitted: BTreeSet<JobKey>,
    pub outside: BTreeSet<JobKey>,
}

pub struct PoolJobTable {
    pub dir: PoolDir,
    pub clock: Clock,
    pub journal: Journal,
    pub numbers: Range<u64>,
    pub contexts: HashMap<Digest, Rc<Context>>,
    pub sources: HashMap<Digest, Rc<WorkerSource>>,
    /// Boxed, because the map's nodes are half empty.
    pub batches: BTreeMap<u64, Box<Batch>>,
    /// The unfinished batches of each name.
    pub by_name: HashMap<String, BTreeSet<u64>>,
    pub waiting: Waiting,
    pub queue: ReadyQueue,
    /// Shared by the tasks that start alike.
    shared_initial_progress: Rc<Progress>,
    changes: VecDeque<JobKey>,
    /// The place after the last change.
    pub cursor: Cursor,
}

impl PoolJobTable {
    pub fn new(dir: PoolDir) -> Self {
        Self {
            journal: Journal::new(dir.file("journal")),
            clock: dir.clock(),
            dir,
            numbers: 0..0,
            contexts: HashMap::new(),
            sources: HashMap::new(),
            batches: BTreeMap::new(),
            by_name: HashMap::new(),
            waiting: Waiting::default(),
            queue: ReadyQueue::default(),
            shared_initial_progress: Rc::default(),
            changes: VecDeque::new(),
            cursor: Cursor { run: fastrand::u64(1..), position: 0 },
        }
    }

    pub fn get(&self, key: JobKey) -> Option<(&Batch, &PoolTask)> {
        let batch = self.batches.get(&key.number)?;
        Some((batch, batch.task(key.task)?))
    }

    fn progress(&self, key: JobKey) -> Option<Progress> {
        Some(Progress::clone(&self.get(key)?.1.progress))
    }

    /// The jobs that changed after the cursor, if that is known.
    pub fn changed_since(&self, cursor: Cursor) -> Option<impl Iterator<Item = JobKey>> {
        let count =
            self.cursor.position.checked_sub(cursor.position).filter(|_| cursor.run == self.cursor.run)?;
        Some(self.changes.range(self.changes.len().checked_sub(count as usize)?..).copied())
    }

    pub fn add_context(&mut self, digest: Digest, context: Context) {
        self.sources
            .extend(context.sources.iter().map(|(digest, source)| (*digest, Rc::new(source.clone()))));
        self.contexts.insert(digest, Rc::new(context));
    }

    /// Gives the job's number. Its context must be known.
    pub fn submit(&mut self, submission: Submission) -> Result<u64> {
        let is_unknown = |key: &JobKey| {
            self.batches
                .get(&key.number)
                .is_none_or(|batch| key.task.is_some() && batch.task(key.task).is_none())
        };
        if let Some(key) =
            submission.terms.dependency.conditions.iter().filter_map(|each| each.target()).find(is_unknown)
        {
            return Err(ErrorKind::Denied
                .because(format!("the dependency names job {key}, which this pool doesn't know")));
        }
        let time = self.clock.now();
        if submission.terms.deadline.is_some_and(|deadline| deadline <= time) {
            return Err(ErrorKind::Denied.because("the job's deadline has passed"));
        }
        let folder = self.dir.folder().display();
        let unwritable =
            |error| ErrorKind::OutOfResource.because(format!("can't record the job in {folder}: {error}"));
        if self.numbers.is_empty() || self.numbers.start <= crate::pool_dir::NUMBER_BASE {
            self.numbers = self.dir.claim_numbers(self.numbers.end).map_err(unwritable)?;
            self.journal.note(&Record::Numbers(self.numbers.clone()));
        }
        let number = self.numbers.start;
        self.journal
            .commit(&Record::Submitted { number, time, submission: Cow::Borrowed(&submission) })
            .map_err(unwritable)?;
        self.add(number, time, submission);
        self.admit(number);
        Ok(number)
    }

    /// Enters a submission, without recording or queuing it.
    pub fn add(&mut self, number: u64, submitted: i64, submission: Submission) {
        let Submission { token, context, array, terms, needs, program } = submission;
        let like_it =
            self.batches.values().next_back().map(|last| &last.needs).filter(|last| ***last == needs);
        let needs = like_it.cloned().unwrap_or_else(|| Rc::new(needs));
        let count = array.as_ref().map_or(1, |array| array.indices.len());
        let initial_progress = Batch::initial_progress(&terms);
        if *self.shared_initial_progress != initial_progress {
            self.shared_initial_progress = Rc::new(initial_progress);
        }
        let tasks =
            vec![
                PoolTask { progress: self.shared_initial_progress.clone(), wait: WaitReason::NotWaiting };
                count
            ];
        self.by_name.entry(terms.name.clone()).or_default().insert(number);
        self.numbers.start = self.numbers.start.max(number.saturating_add(1));
        let (waiting, unfinished, program) = (count, count, program.into());
        let batch = Batch {
            token,
            submitted,
            context,
            array,
            terms,
            needs,
            program,
            tasks,
            waiting,
            unfinished,
            failed: 0,
        };
        self.batches.insert(number, Box::new(batch));
    }

    /// Gives a job new progress, without recording it. Tells whether it did: an ended job stays as it is.
    pub fn apply(&mut self, key: JobKey, progress: Progress) -> bool {
        let Some(batch) = self.batches.get_mut(&key.number) else { return false };
        let Some(task) = batch.task_mut(key.task).filter(|task| task.progress.outcome().is_none()) else {
            return false;
        };
        let (was_waiting, is_waiting, outcome) =
            (task.progress.is_waiting(), progress.is_waiting(), progress.outcome());
        task.progress = Rc::new(progress);
        batch.waiting = batch.waiting + usize::from(is_waiting) - usize::from(was_waiting);
        batch.unfinished -= usize::from(outcome.is_some());
        batch.failed += usize::from(outcome.is_some_and(|outcome| !outcome.is_success()));
        if batch.unfinished == 0 {
            (batch.program, batch.terms.dependency) = Default::default();
            let by_name = self.by_name.get_mut(&batch.terms.name);
            if by_name.is_some_and(|numbers| numbers.remove(&key.number) && numbers.is_empty()) {
                self.by_name.remove(&batch.terms.name);
            }
        }
        true
    }

    fn set(&mut self, key: JobKey, progress: Progress) {
        if self.get(key).is_none_or(|(_, task)| task.progress.outcome().is_some()) {
            return;
        }
        self.journal.note(&Record::Changed(key, Cow::Borrowed(&progress)));
        self.withdraw(key, progress.is_waiting() || progress.outcome().is_some());
        self.apply(key, progress);
        if self.changes.len() == MAX_CHANGES {
            self.changes.pop_front();
        }
        self.changes.push_back(key);
        self.cursor.position += 1;
        self.recheck(key);
    }

    pub fn start(&mut self, key: JobKey, host: &str) {
        let Some(before) = self.progress(key) else { return };
        let (host, started) = (Some(host.into()), Some(self.clock.now()));
        self.set(key, Progress { state: State::Running, host, started, reason: None, ..before });
    }

    pub fn end(&mut self, key: JobKey, outcome: Outcome, usage: Usage, reason: Option<String>) {
        let Some(before) = self.progress(key) else { return };
        let started = before.started.filter(|_| outcome.cause != Cause::LaunchFailure);
        let ended = Some(self.clock.now());
        self.set(key, Progress { state: State::Ended(outcome), started, ended, usage, reason, ..before });
    }

    /// Ends a job that never ran, or whose exit status is unknown.
    pub fn abort(&mut self, key: JobKey, cause: Cause, reason: &str) {
        self.end(key, Outcome::aborted(cause), Usage::default(), Some(reason.into()));
    }

    /// Takes back a job that was given to a worker, and certainly did not start.
    pub fn requeue_unstarted(&mut self, key: JobKey) {
        let Some(before) = self.progress(key) else { return };
        self.set(key, Progress { restarts: before.restarts, ..Progress::default() });
        if before.state == State::Completing {
            self.abort(key, Cause::Cancelled, "cancelled before it started");
        }
    }

    /// Deals with a job whose worker went away under it.
    pub fn interrupt(&mut self, key: JobKey, outcome: Outcome, why: &str) {
        let Some((batch, task)) = self.get(key) else { return };
        let Progress { state, restarts, .. } = *task.progress;
        if state == State::Completing {
            self.end(key, Outcome::signalled(libc::SIGTERM, Cause::Cancelled), Usage::default(), None);
        } else if !batch.terms.rerunnable || outcome.cause == Cause::Lost {
            self.end(key, outcome, Usage::default(), Some(why.into()));
        } else if restarts == MAX_RESTARTS {
            self.end(key, outcome, Usage::default(), Some(format!("{why}, after {restarts} restarts")));
        } else {
            self.set(key, Progress { restarts: restarts + 1, ..Progress::default() });
        }
    }

    /// Gives the message that the job's worker must get, if any.
    pub fn control(&mut self, key: JobKey, action: Action) -> Result<Option<ToWorker>> {
        let before = self
            .progress(key)
            .ok_or_else(|| ErrorKind::InvalidJob.because(format!("the pool has no record of a job {key}")))?;
        if !action.applies_to(before.state) {
            return Err(
                ErrorKind::InvalidState.because(format!("can't {action} job {key}: it is {}", before.state))
            );
        }
        if action == Action::Terminate && before.is_waiting() {
            self.abort(key, Cause::Cancelled, "cancelled before it started");
            return Ok(None);
        }
        self.set(key, Progress { state: action.leads_to().unwrap_or(State::Completing), ..before });
        Ok(match action {
            Action::Suspend => Some(ToWorker::Suspend(key)),
            Action::Resume => Some(ToWorker::Resume(key)),
            Action::Terminate => Some(ToWorker::Stop(key, Cause::Cancelled)),
            Action::Hold | Action::Release => None,
        })
    }
}
