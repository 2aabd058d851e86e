//! All the workers: giving them jobs, and seeing them come and go.

use std::os::fd::RawFd;
use std::time::Instant;

use drmaa_core::job::JobKey;
use drmaa_core::sys::supervise;

use super::backoff::Backoffs;
use super::job_table::PoolJobTable;
use super::releases::Releases;
use super::worker_handle::{WorkerHandle, WorkerPhase};
use crate::channel::ToWorker;
use crate::protocol::WorkerSummary;
use crate::provider::Provider;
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
    pub fn new(provider: &'static dyn Provider) -> Self {
        let (handles, backoffs, releases) = Default::default();
        Self { provider, handles, backoffs, releases, has_changed: false, has_orphans: false }
    }

    /// Two for each worker.
    pub fn interests(&self) -> impl Iterator<Item = (RawFd, bool)> {
        self.handles.iter().flat_map(|worker| [worker.input.interest(), worker.output.interest()])
    }

    /// `readable` answers [`Self::interests`].
    pub fn read_output(&mut self, readable: &[bool], table: &mut PoolJobTable) {
        for (worker, readable) in self.handles.iter_mut().zip(readable.chunks(2)) {
            if readable[0] {
                // Only its closing is ever read there.
                worker.input.fill();
            }
            if readable[1] && worker.read_output(table) {
                table.queue.unpark();
                self.backoffs.on_ready(worker);
            }
            self.has_changed |= readable[1];
        }
    }

    /// Collects the launchers that have ended.
    pub fn reap(&mut self) {
        while let Some(child) = supervise::reap() {
            self.releases.reaped(&child);
            if let Some(worker) = self.handles.iter_mut().find(|worker| worker.pid == Some(child.pid)) {
                worker.pid = None;
            }
        }
        if self.has_orphans {
            let orphans = ProcessTree::read()
                .all_but(&self.handles.iter().filter_map(|worker| worker.pid).collect::<Vec<_>>());
            self.has_orphans = !orphans.is_empty();
            orphans.into_iter().for_each(|pid| supervise::kill(pid, libc::SIGKILL));
        }
    }

    /// Removes the workers that have gone, or that have to be given up.
    pub fn check(&mut self, table: &mut PoolJobTable, now: Instant) {
        let is_wanted = !table.queue.is_empty();
        let gone: Vec<_> = self
            .handles
            .extract_if(.., |worker| worker.output.is_closed || worker.check(now, is_wanted))
            .collect();
        for mut worker in gone {
            self.has_orphans |= worker.source.remote.is_none() && !worker.jobs.is_empty();
            worker.on_exit(table);
            self.releases.add(&worker, now);
            self.backoffs.on_exit(&worker);
            self.has_changed = true;
            self.reap();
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
            table.start(job, self.handles[positions[offer]].node.as_ref().map_or("", |node| &node.host));
        }
        // A start that is not on record could be repeated by the next dispatcher.
        let is_recorded = table.journal.flush().is_ok();
        for (job, offer) in assigned {
            if is_recorded {
                self.handles[positions[offer]].give(job, table)
            } else {
                table.requeue_unstarted(job)
            }
        }
    }

    /// Sends a message to the worker that has the job.
    pub fn tell(&mut self, job: JobKey, message: &ToWorker) {
        if let Some(worker) = self.handles.iter_mut().find(|worker| worker.jobs.contains_key(&job)) {
            worker.send(message);
        }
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
                format!("waiting for {}, which is in Slurm's queue", worker.title())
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
            let used_cpus = worker.total.cpus - worker.free.cpus;
            let mut text =
                format!("{}, pool {}", format!("{:?}", worker.phase).to_lowercase(), worker.source.name);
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
