//! Rebuilding the job table from its journal, and the journal from the table.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader};

use drmaa_core::job::Cause;
use drmaa_core::sys::supervise;

use super::job::Batch;
use super::job_table::PoolJobTable;
use super::journal::{self, Record, Tail};
use crate::clock::boot_id;
use crate::pool_dir::{KEEP_DAYS, PoolDir};
use crate::work::{Requirements, Submission};
use crate::worker::tree::ProcessTree;

const DAY: i64 = 86_400;
/// An ended job is kept for a day, and for up to [`KEEP_DAYS`] while it is among this many of the newest.
const KEEP_JOBS: usize = 20_000;

impl PoolJobTable {
    /// Takes up where the last dispatcher left off.
    pub fn recover(dir: PoolDir) -> io::Result<Self> {
        let path = dir.file("journal");
        // A journal that doesn't say how it was left is not whole.
        let (mut table, mut left_open) = (Self::new(dir), path.exists().then(|| "unknown".to_string()));
        let replay = |record| match record {
            Record::Opened { boot } => left_open = Some(boot),
            Record::Closed => left_open = None,
            Record::Numbers(numbers) => table.numbers = numbers,
            Record::Context(digest, context) => table.add_context(digest, context.into_owned()),
            Record::Submitted { number, time, submission } => {
                table.add(number, time, submission.into_owned())
            }
            Record::Changed(key, progress) => _ = table.apply(key, progress.into_owned()),
        };
        let tail = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Tail::Sound,
            file => journal::read(BufReader::with_capacity(1 << 16, file?), replay)?,
        };
        // Where records may be missing, any job may have run, and any number may have been given out.
        let lost_reason = if tail == Tail::Damaged {
            std::fs::copy(&path, path.with_extension("damaged"))?;
            Some("lost: the pool's journal was damaged")
        } else {
            left_open.filter(|boot| *boot != boot_id()).map(|_| "lost: the machine went down")
        };
        if lost_reason.is_some() {
            table.numbers.start = table.numbers.end;
        }
        let unfinished = table.batches.iter().filter(|(_, batch)| batch.unfinished > 0);
        let jobs: Vec<_> = unfinished
            .flat_map(|(&number, batch)| {
                batch.keys(number).filter(|(_, task)| task.progress.outcome().is_none())
            })
            .map(|(key, task)| (key, task.progress.is_waiting()))
            .collect();
        // If their worker was killed too, nothing has ended their processes.
        let running: Vec<_> =
            jobs.iter().filter(|(_, is_waiting)| !is_waiting).map(|(key, _)| *key).collect();
        if !running.is_empty() {
            let left = ProcessTree::read().left_by(table.dir.folder(), &running);
            left.into_iter().for_each(|pid| supervise::kill(pid, libc::SIGKILL));
        }
        for (key, is_waiting) in jobs {
            match lost_reason.or((!is_waiting).then_some("lost: the dispatcher was killed while the job ran"))
            {
                Some(reason) => table.abort(key, Cause::Lost, reason),
                None => table.recheck(key),
            }
        }
        table.compact(false)?;
        table.clock.save();
        Ok(table)
    }

    /// Forgets old jobs and all that only ended ones needed, and rewrites the journal.
    pub fn compact(&mut self, is_closing: bool) -> io::Result<()> {
        self.forget_old_jobs();
        let unfinished = self.batches.values().filter(|batch| batch.unfinished > 0);
        let in_use: HashSet<_> = unfinished.map(|batch| batch.context).collect();
        let contexts = self.contexts.iter().filter(|(digest, _)| in_use.contains(digest));
        let records = contexts
            .map(|(digest, context)| Record::Context(*digest, Cow::Borrowed(&**context)))
            .chain(self.batches.iter().flat_map(|(number, batch)| records(*number, batch)))
            .chain([Record::Numbers(self.numbers.clone())])
            .chain([if is_closing { Record::Closed } else { Record::Opened { boot: boot_id() } }]);
        self.journal.rewrite(records)?;
        self.contexts.retain(|digest, _| in_use.contains(digest));
        Ok(())
    }

    fn forget_old_jobs(&mut self) {
        let now = self.clock.now();
        let conditions = self.batches.values().flat_map(|batch| &batch.terms.dependency.conditions);
        let awaited: HashSet<_> =
            conditions.filter_map(|condition| Some(condition.target()?.number)).collect();
        let mut newer: usize = self.batches.values().map(|batch| batch.tasks.len()).sum();
        self.batches.retain(|number, batch| {
            newer -= batch.tasks.len();
            let ends = batch.tasks.iter().filter_map(|task| task.progress.ended);
            let age = ends.map(|ended| self.clock.age(ended, now)).min().unwrap_or(0);
            batch.unfinished > 0
                || awaited.contains(number)
                || age < DAY * if newer < KEEP_JOBS { KEEP_DAYS.into() } else { 1 }
        });
    }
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
