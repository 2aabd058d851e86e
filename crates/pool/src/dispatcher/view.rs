//! What a pool's files say, for a process that is not its dispatcher. It writes nothing.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use drmaa_core::job::{Action, JobKey, State};

use super::job::{Progress, WaitReason};
use super::job_table::PoolJobTable;
use super::recovery::LastRun;
use crate::channel::FromWorker;
use crate::inbox::{self, Entry};
use crate::ownership::Owner;
use crate::pool_dir::PoolDir;
use crate::work::NumberedSubmission;

/// The journal, with the inbox applied as the next dispatcher will apply it.
pub struct View {
    pub table: PoolJobTable,
    /// No dispatcher was at work, so the table is whole.
    pub is_at_rest: bool,
    /// The inbox has entries that no dispatcher has read.
    pub has_unread: bool,
}

/// It changes when a pool's files do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stamp(Vec<(PathBuf, u64, u64)>, Option<Owner>);

impl Stamp {
    pub fn owner(&self) -> Option<&Owner> {
        self.1.as_ref()
    }

    /// It leaves out the inbox file `own`.
    pub fn of(dir: &PoolDir, own: Option<&Path>) -> io::Result<Self> {
        let paths = dir.journals()?.pop().into_iter().chain(inbox::files(&dir.inbox())?);
        // On NFS, only opening a file gives its present size.
        let size = |path: PathBuf| {
            File::open(&path).and_then(|file| file.metadata()).ok().map(|it| (path, it.ino(), it.len()))
        };
        Ok(Self(paths.filter(|path| Some(path.as_path()) != own).filter_map(size).collect(), Owner::of(dir)?))
    }
}

impl View {
    pub fn read(dir: &PoolDir) -> io::Result<Self> {
        // In this order, no entry is missed, and a dispatcher that starts meanwhile reads these before it starts a job.
        let mut unread = inbox::read(&dir.inbox(), &BTreeMap::new())?;
        let has_left = Owner::of(dir)?.is_none_or(|owner| owner.departure.is_some());
        let (mut table, last_run) = PoolJobTable::replay(dir.clone())?;
        let is_at_rest = if dir.host().is_none() { has_left } else { last_run == LastRun::Closed };
        let present = inbox::files(&dir.inbox())?;
        for file in &mut unread {
            let position = table.inbox_positions.get(&file.name).copied();
            if position.is_none() && !present.contains(&dir.inbox().join(&file.name)) {
                return Self::read(dir);
            }
            file.entries.retain(|(end, _)| Some(*end) > position);
        }
        let has_unread = unread.iter().any(|file| !file.entries.is_empty());
        let others = table.take_submissions(unread);
        let mut view = Self { table, is_at_rest, has_unread };
        for entry in others {
            match entry {
                Entry::Control(jobs, action) => jobs.into_iter().for_each(|job| view.control(job, action)),
                Entry::Report(worker, FromWorker::Ended { job, outcome, usage, reason })
                    if view.table.assigned.get(&job) == Some(&worker) =>
                {
                    view.table.end(job, outcome, usage, reason)
                }
                _ => {}
            }
        }
        for number in Vec::from_iter(view.table.batches.keys().copied()) {
            view.mark_queued(number);
        }
        Ok(view)
    }

    /// For a submission that has just been put in the inbox.
    pub fn add(&mut self, NumberedSubmission { number, time, submission, .. }: NumberedSubmission) {
        self.table.add(number, time, submission);
        self.mark_queued(number);
        self.has_unread = true;
    }

    pub fn has_unfinished(&self) -> bool {
        self.table.batches.values().any(|batch| batch.unfinished > 0)
    }

    fn mark_queued(&mut self, number: u64) {
        let tasks = self.table.batches.get_mut(&number).into_iter().flat_map(|batch| &mut batch.tasks);
        tasks
            .filter(|task| task.progress.state == State::Queued)
            .for_each(|task| task.wait = WaitReason::Worker);
    }

    fn control(&mut self, job: JobKey, action: Action) {
        match self.table.get(job) {
            // A dispatcher may have started it meanwhile, so its outcome is open.
            Some((_, task)) if action == Action::Terminate && !self.is_at_rest => {
                self.table
                    .apply(job, Progress { state: State::Completing, ..Progress::clone(&task.progress) });
            }
            _ => _ = self.table.control(job, action),
        }
    }
}
