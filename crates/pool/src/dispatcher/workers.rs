//! All the workers: giving them jobs, and seeing them come and go.

use std::os::fd::RawFd;
use std::time::Instant;

use drmaa_core::error::Result;
use drmaa_core::job::{Action, JobKey};
use drmaa_core::sys::supervise;

use super::backoff::Backoffs;
use super::job_table::PoolJobTable;
use super::journal::Record;
use super::releases::Releases;
use super::worker_handle::{WorkerHandle, WorkerPhase};
use crate::inbox::{self, Entry};
use crate::link::Link;
use crate::protocol::WorkerSummary;
use crate::provider::{AllocationState, Provider};
use crate::work::{Requirements, Resources, Scaling};
use crate::worker::tree::ProcessTree;

pub struct Workers {
    pub provider: &'static dyn Provider,
    /// Oldest first.
    pub handles: Vec<WorkerHandle>,
    pub backoffs: Backoffs,
    pub releases: Releases,
    /// A worker has come, gone or spoken since this was last cleared.
    pub has_changed: bool,
    /// A worker on this machine was killed, and the processes of its jobs have become the dispatcher's children.
    has_orphans: bool,
}

impl Workers {
    /// It starts with those that the last dispatcher left.
    pub fn new(provider: &'static dyn Provider, table: &PoolJobTable) -> Self {
        let handles =
            table.workers.values().map(|record| WorkerHandle::inherit(provider, record, table)).collect();
        let (backoffs, releases) = Default::default();
        Self { provider, handles, backoffs, releases, has_changed: false, has_orphans: false }
    }

    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.handles.iter().filter_map(|worker| worker.link.as_ref())
    }

    /// Two for each worker.
    pub fn interests(&self) -> impl Iterator<Item = (RawFd, bool)> {
        self.handles.iter().flat_map(|worker| Link::interests(worker.link.as_ref()))
    }

    /// `readable` answers [`Self::interests`].
    pub fn read_output(&mut self, readable: &[bool], table: &mut PoolJobTable) {
        for (worker, readable) in self.handles.iter_mut().zip(readable.chunks(2)) {
            let is_new = worker.record.is_none();
            if worker.read_output(readable, table) {
                table.queue.unpark();
                if is_new {
                    self.backoffs.on_ready(worker);
                }
            }
            self.has_changed |= readable[1];
        }
    }

    /// Acts on what clients and workers have left in the inbox, and removes the files that are done with.
    pub fn read_inbox(&mut self, table: &mut PoolJobTable) {
        let Ok(files) = inbox::read(&table.dir.inbox(), &table.inbox_positions) else { return };
        table.inbox_positions.retain(|name, _| files.iter().any(|file| file.name == *name));
        let complete =
            Vec::from_iter(files.iter().filter(|file| file.is_complete).map(|file| file.name.clone()));
        let positions =
            Vec::from_iter(files.iter().filter_map(|file| Some((file.name.clone(), file.entries.last()?.0))));
        for entry in table.take_submissions(files) {
            match entry {
                Entry::Control(jobs, action) => {
                    jobs.into_iter().for_each(|job| _ = self.control(job, action, table))
                }
                Entry::Report(id, message) => {
                    if let Some(worker) = self.handles.iter_mut().find(|worker| worker.id == id) {
                        worker.on_message(message, table);
                    }
                }
                _ => {}
            }
            self.has_changed = true;
        }
        for (name, position) in positions {
            table.journal.note(&Record::InboxRead(name.clone(), position));
            table.inbox_positions.insert(name, position);
        }
        if !complete.is_empty() && table.record(true).is_ok() {
            for name in
                complete.iter().filter(|name| std::fs::remove_file(table.dir.inbox().join(name)).is_ok())
            {
                table.inbox_positions.remove(name);
            }
        }
    }

    /// Collects the launchers that have ended.
    pub fn reap(&mut self) {
        while let Some(child) = supervise::reap() {
            self.releases.reaped(&child);
            for link in self.handles.iter_mut().filter_map(|worker| worker.link.as_mut()) {
                link.pid.take_if(|pid| *pid == child.pid);
            }
        }
        if self.has_orphans {
            let orphans =
                ProcessTree::read().all_but(&Vec::from_iter(self.links().filter_map(|link| link.pid)));
            self.has_orphans = !orphans.is_empty();
            orphans.into_iter().for_each(|pid| supervise::kill(pid, libc::SIGKILL));
        }
    }

    /// Removes the workers that are over, and ends or requeues their jobs.
    pub fn check(&mut self, table: &mut PoolJobTable, now: Instant) {
        let is_wanted = !table.queue.is_empty();
        let mut over = Vec::new();
        for worker in &mut self.handles {
            let phase = worker.phase;
            if worker.check(now, is_wanted, &table.dir, &mut self.releases) {
                over.push(worker.id);
            }
            self.has_orphans |= worker.phase == WorkerPhase::Lost
                && worker.source.remote.is_none()
                && !worker.jobs.is_empty();
            self.has_changed |= worker.phase != phase;
        }
        if !over.is_empty() {
            self.reap();
            // A pilot may have left outcomes there.
            self.read_inbox(table);
        }
        for mut worker in self.handles.extract_if(.., |worker| over.contains(&worker.id)) {
            worker.conclude(table);
            self.backoffs.on_exit(&worker);
            self.has_changed = true;
        }
        self.releases.advance(now);
    }

    /// Starts every job that a worker has room for.
    pub fn dispatch(&mut self, table: &mut PoolJobTable, now: Instant) {
        if table.queue.is_empty() || table.journal.trouble.is_some() {
            return;
        }
        let offered = self
            .handles
            .iter()
            .enumerate()
            .filter_map(|(position, worker)| Some((position, worker.offer(now)?)));
        let (positions, mut offers): (Vec<_>, Vec<_>) = offered.unzip();
        let assigned = table.queue.assign(&mut offers);
        for &(job, offer) in &assigned {
            let worker = &self.handles[positions[offer]];
            table.start(job, worker.id, worker.node.as_ref().map_or("", |node| &node.host));
        }
        // A start that is not on record could be repeated by the next dispatcher.
        let is_recorded = assigned.is_empty() || table.record(!table.dir.is_local()).is_ok();
        for (job, offer) in assigned {
            if is_recorded {
                self.handles[positions[offer]].give(job, table)
            } else {
                table.requeue_unstarted(job)
            }
        }
    }

    /// Acts on a job, and tells its worker.
    pub fn control(&self, job: JobKey, action: Action, table: &mut PoolJobTable) -> Result<()> {
        if let Some(message) = table.control(job, action)? {
            self.handles
                .iter()
                .filter(|worker| worker.jobs.contains_key(&job))
                .for_each(|worker| worker.send(&message));
        }
        Ok(())
    }

    /// Why a job in the queue has not started.
    pub fn explain(&self, needs: &Requirements) -> String {
        let now = Instant::now();
        let suitable =
            self.handles.iter().find(|worker| worker.offer(now).is_some_and(|offer| offer.suits(needs)));
        let coming =
            self.handles.iter().find(|worker| worker.is_coming() && worker.is_expected_to_suit(needs));
        match (suitable, coming, self.backoffs.concerning(needs)) {
            (Some(worker), ..) if worker.source.remote.is_none() => {
                format!("waiting for {} to be free", needs.resources)
            }
            (Some(_), ..) => format!("waiting for {} to be free in a pilot", needs.resources),
            (_, Some(worker), _) if worker.phase == WorkerPhase::Pending => {
                format!(
                    "waiting for {}, which is in Slurm's queue{}",
                    worker.title(),
                    worker.liveness.reason()
                )
            }
            (_, _, Some(backoff)) => format!("waiting for a worker: {backoff}"),
            (_, Some(worker), _) => format!("waiting for {} to start", worker.title()),
            _ => match self.full_source(needs) {
                Some(pool) => {
                    format!("waiting for a pilot that suits it: pool {pool} has its max_pilots already")
                }
                None => "waiting for a worker that suits it".into(),
            },
        }
    }

    /// The name of a source that could request a worker for these jobs, if it had a place free.
    fn full_source(&self, needs: &Requirements) -> Option<&str> {
        needs.routes.iter().filter(|route| route.order.is_some()).find_map(|route| {
            let own = self.handles.iter().filter(|worker| worker.digest == route.source);
            let source = &own.clone().next()?.source;
            let Scaling::OnDemand { most } = source.supply else { return None };
            (own.count() >= most as usize).then_some(source.name.as_str())
        })
    }

    pub fn summaries(&self) -> Vec<WorkerSummary> {
        let now = Instant::now();
        let summary = |worker: &WorkerHandle| {
            let used_cpus = worker.total.cpus.saturating_sub(worker.free.cpus);
            let mut text =
                format!("{}, pool {}", format!("{:?}", worker.phase).to_lowercase(), worker.source.name);
            match worker.liveness.state() {
                _ if worker.phase == WorkerPhase::Pending => text += &worker.liveness.reason(),
                Some(AllocationState::Suspended) => text += ", suspended by Slurm",
                _ => {}
            }
            if let Some(node) = &worker.node {
                let size = Resources { megabytes: 0, ..worker.total };
                text += &format!(", on {}, {used_cpus} of {size} in use", node.host);
                if let Some(offer) = worker.offer(now).filter(|offer| offer.seconds_left != u64::MAX) {
                    text += &format!(", {} min left", offer.seconds_left / 60);
                }
                if !node.capabilities.is_empty() {
                    text += &format!(", has {}", Vec::from_iter(node.capabilities.iter().cloned()).join(" "));
                }
            }
            WorkerSummary { allocation: worker.allocation.clone(), used_cpus, text }
        };
        let failing = self.backoffs.all().map(|text| WorkerSummary { allocation: None, used_cpus: 0, text });
        self.handles.iter().map(summary).chain(failing).collect()
    }
}
