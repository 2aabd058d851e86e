//! Every job of the pool. Each change of a job's state goes through [`PoolJobTable::set`].

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::io;
use std::ops::Range;
use std::rc::Rc;

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::{Action, Cause, JobKey, Outcome, State, Usage};
use drmaa_core::sys::host;

use super::job::{Batch, PoolTask, Progress, WaitReason, WorkerRecord};
use super::journal::{Journal, Record};
use super::queue::ReadyQueue;
use crate::channel::ToWorker;
use crate::clock::Clock;
use crate::inbox::{Entry, Unread};
use crate::ownership::Ownership;
use crate::pool_dir::PoolDir;
use crate::protocol::Cursor;
use crate::work::{Context, Digest, NumberedSubmission, Submission, WorkerSource};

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
    /// It is there if the pool is shared, and this is its dispatcher.
    pub ownership: Option<Ownership>,
    pub user: String,
    pub submit_host: Option<String>,
    pub workers: BTreeMap<u64, WorkerRecord>,
    /// The worker of each job that has left the queue and not ended.
    pub assigned: HashMap<JobKey, u64>,
    /// How far each of the inbox's files has been read.
    pub inbox_positions: BTreeMap<String, u64>,
    pub numbers: Range<u64>,
    pub contexts: HashMap<Digest, Rc<Context>>,
    pub sources: HashMap<Digest, Rc<WorkerSource>>,
    /// Boxed, because the map's nodes are half empty.
    pub batches: BTreeMap<u64, Box<Batch>>,
    arrivals: u64,
    /// The numbers of the unfinished batches of each name, by arrival.
    pub by_name: HashMap<String, BTreeMap<u64, u64>>,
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
            ownership: None,
            user: host::user_name(host::uid()),
            submit_host: dir.host(),
            workers: BTreeMap::new(),
            assigned: HashMap::new(),
            inbox_positions: BTreeMap::new(),
            dir,
            numbers: 0..0,
            contexts: HashMap::new(),
            sources: HashMap::new(),
            batches: BTreeMap::new(),
            arrivals: 0,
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

    /// Writes out the journal. After a failure, nothing may be done that relies on it.
    pub fn record(&mut self, to_the_disk: bool) -> io::Result<()> {
        let written =
            self.journal.flush().and_then(|()| if to_the_disk { self.journal.sync() } else { Ok(()) });
        self.ownership.as_mut().map_or(Ok(()), Ownership::verify).and(written)
    }

    pub fn add_worker(&mut self, worker: WorkerRecord) {
        self.journal.note(&Record::WorkerArrived(Cow::Borrowed(&worker)));
        self.workers.insert(worker.id, worker);
    }

    pub fn remove_worker(&mut self, id: u64) {
        if self.workers.remove(&id).is_some() {
            self.journal.note(&Record::WorkerLeft(id));
        }
    }

    pub fn note_context(&mut self, digest: Digest, context: Context) {
        if !self.contexts.contains_key(&digest) {
            self.journal.note(&Record::Context(digest, Cow::Borrowed(&context)));
            self.add_context(digest, context);
        }
    }

    /// The number of the submission with this token.
    pub fn number_of(&self, token: u64) -> Option<u64> {
        self.batches.iter().rev().find(|(_, batch)| batch.token == token).map(|(number, _)| *number)
    }

    /// The number under which a submission has arrived already: from a client that repeats it, or from a proxy by both
    /// its relay and the inbox.
    pub fn earlier_number(
        &self,
        submission: &Submission,
        number: Option<u64>,
        is_repeat: bool,
    ) -> Option<u64> {
        let own = number.filter(|number| self.batches.contains_key(number));
        own.or_else(|| is_repeat.then(|| self.number_of(submission.token))?)
    }

    /// Enters the submissions in the inbox's files, and gives their other entries in order.
    pub fn take_submissions(&mut self, files: Vec<Unread>) -> Vec<Entry> {
        let mut others = Vec::new();
        for (_, entry) in files.into_iter().flat_map(|file| file.entries) {
            match entry {
                Entry::Context(digest, context) => self.note_context(digest, context),
                Entry::Submit(numbered) if !self.batches.contains_key(&numbered.number) => {
                    let NumberedSubmission { number, time, submission, is_repeat } = *numbered;
                    let is_duplicate = is_repeat && self.number_of(submission.token).is_some();
                    self.journal.note(&Record::Submitted {
                        number,
                        time,
                        submission: Cow::Borrowed(&submission),
                    });
                    self.add(number, time, submission);
                    self.admit(number);
                    if is_duplicate {
                        for key in Vec::from_iter(self.batches[&number].keys(number).map(|(key, _)| key)) {
                            self.abort(
                                key,
                                Cause::Lost,
                                "it had been accepted already, under another number",
                            );
                        }
                    }
                }
                other => others.push(other),
            }
        }
        others
    }

    /// Refuses a submission that could never run.
    pub fn check(&self, submission: &Submission, time: i64) -> Result<()> {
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
        if submission.terms.deadline.is_some_and(|deadline| deadline <= time) {
            return Err(ErrorKind::Denied.because("the job's deadline has passed"));
        }
        Ok(())
    }

    /// Gives the job's number, which is the next one unless it has one. Its context must be known.
    pub fn submit(&mut self, submission: Submission, number: Option<u64>) -> Result<u64> {
        let time = self.clock.now();
        self.check(&submission, time)?;
        let unwritable = |error| self.dir.unwritable(&error);
        if number.is_none() && (self.numbers.is_empty() || self.numbers.start <= crate::pool_dir::NUMBER_BASE)
        {
            self.numbers = self.dir.claim_numbers(self.numbers.end).map_err(unwritable)?;
            self.journal.note(&Record::Numbers(self.numbers.clone()));
        }
        let number = number.unwrap_or(self.numbers.start);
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
        self.arrivals += 1;
        self.by_name.entry(terms.name.clone()).or_default().insert(self.arrivals, number);
        self.numbers.start = self.numbers.start.max(number.saturating_add(1));
        let (waiting, unfinished, program) = (count, count, program.into());
        let batch = Batch {
            token,
            arrival: self.arrivals,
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
        if is_waiting || outcome.is_some() {
            self.assigned.remove(&key);
        }
        batch.waiting = batch.waiting + usize::from(is_waiting) - usize::from(was_waiting);
        batch.unfinished -= usize::from(outcome.is_some());
        batch.failed += usize::from(outcome.is_some_and(|outcome| !outcome.is_success()));
        if batch.unfinished == 0 {
            (batch.program, batch.terms.dependency) = Default::default();
            let by_name = self.by_name.get_mut(&batch.terms.name);
            if by_name.is_some_and(|numbers| numbers.remove(&batch.arrival).is_some() && numbers.is_empty()) {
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

    pub fn start(&mut self, key: JobKey, worker: u64, host: &str) {
        let Some(before) = self.progress(key) else { return };
        self.journal.note(&Record::Assigned(key, worker));
        self.assigned.insert(key, worker);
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
        } else if !batch.terms.rerunnable {
            self.end(key, outcome, Usage::default(), Some(why.into()));
        } else if restarts == MAX_RESTARTS {
            self.end(key, outcome, Usage::default(), Some(format!("{why}, after {restarts} restarts")));
        } else {
            self.set(key, Progress { restarts: restarts + 1, ..Progress::default() });
        }
    }

    /// Refuses an action that doesn't apply to the job. Gives the job's progress.
    pub fn check_action(&self, key: JobKey, action: Action) -> Result<Progress> {
        let progress = self.progress(key).ok_or_else(|| match self.dir.other_owner(key.number) {
            Some(pool) if pool != self.dir.name() => crate::pool_dir::out_of_reach(key, &pool),
            Some(_) if !self.batches.contains_key(&key.number) => crate::pool_dir::not_visible(key),
            _ => ErrorKind::InvalidJob.because(format!("the pool has no record of a job {key}")),
        })?;
        if !action.applies_to(progress.state) {
            return Err(ErrorKind::InvalidState
                .because(format!("can't {action} job {key}: it is {}", progress.state)));
        }
        Ok(progress)
    }

    /// Gives the message that the job's worker must get, if any.
    pub fn control(&mut self, key: JobKey, action: Action) -> Result<Option<ToWorker>> {
        let before = self.check_action(key, action)?;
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
