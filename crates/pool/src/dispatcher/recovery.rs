//! Rebuilding the job table from its journal, and the journal from the table.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader};

use drmaa_core::job::Cause;
use drmaa_core::sys::supervise;

use super::job::Batch;
use super::job_table::PoolJobTable;
use super::journal::{self, Journal, Record, Tail};
use crate::clock::boot_id;
use crate::ownership::Ownership;
use crate::pool_dir::{KEEP_DAYS, PoolDir};
use crate::work::{Requirements, Submission};
use crate::worker::tree::ProcessTree;

const DAY: i64 = 86_400;
/// An ended job is kept for a day, and for up to [`KEEP_DAYS`] while it is among this many of the newest.
const KEEP_JOBS: usize = 20_000;

/// How the last dispatcher left the journal.
#[derive(Debug, PartialEq)]
pub enum LastRun {
    Closed,
    /// It has not closed it. `syncs_starts` is `None` for version 1, which records no workers.
    Open {
        boot: String,
        syncs_starts: Option<bool>,
    },
    Damaged,
}

impl PoolJobTable {
    /// The table as the latest journal has it.
    pub fn replay(dir: PoolDir) -> io::Result<(Self, LastRun)> {
        let mut table = Self::new(dir);
        let Some(path) = table.dir.journals()?.pop() else { return Ok((table, LastRun::Closed)) };
        let file = match File::open(&path) {
            // A new owner has replaced it.
            Err(error)
                if error.kind() == io::ErrorKind::NotFound && table.dir.journals()?.pop() > Some(path) =>
            {
                return Self::replay(table.dir);
            }
            file => file?,
        };
        // A journal that doesn't say how it was left is not whole.
        let mut last_run = LastRun::Open { boot: "unknown".into(), syncs_starts: None };
        let replay = |record| match record {
            Record::Opened { boot } => last_run = LastRun::Open { boot, syncs_starts: None },
            Record::Began { boot, syncs_starts } => {
                last_run = LastRun::Open { boot, syncs_starts: Some(syncs_starts) }
            }
            Record::Closed => last_run = LastRun::Closed,
            Record::Numbers(numbers) => table.numbers = numbers,
            Record::Context(digest, context) => table.add_context(digest, context.into_owned()),
            Record::Submitted { number, time, submission } => {
                table.add(number, time, submission.into_owned())
            }
            Record::Changed(key, progress) => _ = table.apply(key, progress.into_owned()),
            Record::WorkerArrived(worker) => _ = table.workers.insert(worker.id, worker.into_owned()),
            Record::WorkerLeft(id) => _ = table.workers.remove(&id),
            Record::Assigned(key, worker) => _ = table.assigned.insert(key, worker),
            Record::InboxRead(name, position) => _ = table.inbox_positions.insert(name, position),
        };
        let tail = journal::read(BufReader::with_capacity(1 << 16, file), replay)?;
        Ok((table, if tail == Tail::Damaged { LastRun::Damaged } else { last_run }))
    }

    /// Takes up where the last dispatcher left off. Jobs that are on a worker stay there.
    pub fn recover(dir: PoolDir, ownership: Option<Ownership>) -> io::Result<Self> {
        let (mut table, last_run) = Self::replay(dir)?;
        let earlier = table.dir.journals()?;
        if let Some(path) = earlier.last().filter(|_| last_run == LastRun::Damaged) {
            std::fs::copy(path, table.dir.file("journal.damaged"))?;
        }
        let has_crashed = matches!(&last_run, LastRun::Open { boot, .. } if *boot != boot_id());
        if has_crashed || last_run == LastRun::Damaged {
            // Any number may have been given out.
            table.numbers.start = table.numbers.end;
        }
        let unfinished = table.batches.iter().filter(|(_, batch)| batch.unfinished > 0);
        let keys = unfinished.flat_map(|(&number, batch)| batch.keys(number));
        let mut strays = Vec::new();
        for key in
            Vec::from_iter(keys.filter(|(_, task)| task.progress.outcome().is_none()).map(|(key, _)| key))
        {
            let Some((batch, task)) = table.get(key) else { continue };
            let is_waiting = task.progress.is_waiting();
            let has_worker =
                !is_waiting && table.assigned.get(&key).is_some_and(|id| table.workers.contains_key(id));
            // Where records may be missing, any job may have run.
            let lost = match last_run {
                LastRun::Damaged => Some("lost: the pool's journal was damaged"),
                _ if has_worker => None,
                LastRun::Open { syncs_starts: Some(syncs), .. }
                    if is_waiting && (syncs || batch.terms.rerunnable) =>
                {
                    None
                }
                _ if has_crashed => Some("lost: the machine went down"),
                _ => (!is_waiting).then_some("lost: the dispatcher was killed while the job ran"),
            };
            match lost {
                Some(reason) => table.abort(key, Cause::Lost, reason),
                None => table.recheck(key),
            }
            strays.extend((lost.is_some() && !is_waiting).then_some(key));
        }
        // If their worker was killed too, nothing has ended their processes.
        if !strays.is_empty() {
            let left = ProcessTree::read().left_by(table.dir.folder(), &strays);
            left.into_iter().for_each(|pid| supervise::kill(pid, libc::SIGKILL));
        }
        if let Some(ownership) = ownership {
            table.journal = Journal::new(table.dir.journal_of(ownership.generation));
            table.ownership = Some(ownership);
        }
        table.compact(false)?;
        if table.ownership.is_some() {
            table.record(false)?;
            earlier.iter().for_each(|path| _ = std::fs::remove_file(path));
        }
        table.clock.save();
        Ok(table)
    }

    /// Forgets old jobs and all that only ended ones needed, and rewrites the journal.
    pub fn compact(&mut self, is_closing: bool) -> io::Result<()> {
        self.forget_old_jobs();
        let unfinished = self.batches.values().filter(|batch| batch.unfinished > 0);
        let mut in_use: HashSet<_> = unfinished.map(|batch| batch.context).collect();
        if !self.inbox_positions.is_empty() {
            // The rest of such a file may rely on a context in its first part.
            in_use.extend(self.contexts.keys());
        }
        let contexts = self.contexts.iter().filter(|(digest, _)| in_use.contains(digest));
        let batches = by_arrival(&self.batches);
        let began = Record::Began { boot: boot_id(), syncs_starts: !self.dir.is_local() };
        let records = contexts
            .map(|(digest, context)| Record::Context(*digest, Cow::Borrowed(&**context)))
            .chain(batches.into_iter().flat_map(|(number, batch)| records(*number, batch)))
            .chain(self.workers.values().map(|worker| Record::WorkerArrived(Cow::Borrowed(worker))))
            .chain(self.assigned.iter().map(|(key, worker)| Record::Assigned(*key, *worker)))
            .chain(
                self.inbox_positions
                    .iter()
                    .map(|(name, position)| Record::InboxRead(name.clone(), *position)),
            )
            .chain([Record::Numbers(self.numbers.clone()), if is_closing { Record::Closed } else { began }]);
        self.journal.rewrite(records)?;
        self.contexts.retain(|digest, _| in_use.contains(digest));
        Ok(())
    }

    fn forget_old_jobs(&mut self) {
        let now = self.clock.now();
        let conditions = self.batches.values().flat_map(|batch| &batch.terms.dependency.conditions);
        let awaited: HashSet<_> =
            conditions.filter_map(|condition| Some(condition.target()?.number)).collect();
        let batches = by_arrival(&self.batches);
        let (mut newer, mut old) = (0, Vec::new());
        for (number, batch) in batches.into_iter().rev() {
            let ends = batch.tasks.iter().filter_map(|task| task.progress.ended);
            let age = ends.map(|ended| self.clock.age(ended, now)).min().unwrap_or(0);
            let days = if newer < KEEP_JOBS { KEEP_DAYS.into() } else { 1 };
            old.extend(
                (batch.unfinished == 0 && !awaited.contains(number) && age >= days * DAY).then_some(*number),
            );
            newer += batch.tasks.len();
        }
        old.iter().for_each(|number| _ = self.batches.remove(number));
    }
}

fn by_arrival(batches: &BTreeMap<u64, Box<Batch>>) -> Vec<(&u64, &Batch)> {
    let mut sorted = Vec::from_iter(batches.iter().map(|(number, batch)| (number, &**batch)));
    sorted.sort_by_key(|(_, batch)| batch.arrival);
    sorted
}

fn records(number: u64, batch: &Batch) -> impl Iterator<Item = Record<'_>> {
    let bare = Requirements { resources: batch.needs.resources, ..Requirements::default() };
    let submission = Submission {
        token: batch.token,
        context: batch.context,
        array: batch.array.clone(),
        terms: batch.terms.clone(),
        needs: if batch.unfinished > 0 { Requirements::clone(&batch.needs) } else { bare },
        program: batch.program.to_vec(),
    };
    let initial_progress = Batch::initial_progress(&batch.terms);
    let changed = batch.keys(number).filter(move |(_, task)| *task.progress != initial_progress);
    [Record::Submitted { number, time: batch.submitted, submission: Cow::Owned(submission) }]
        .into_iter()
        .chain(changed.map(|(key, task)| Record::Changed(key, Cow::Borrowed(&task.progress))))
}
