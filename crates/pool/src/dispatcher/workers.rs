//! All the workers: giving them jobs, and seeing them come and go.

use std::os::fd::RawFd;
use std::time::Instant;

use drmaa_core::job::Key;
use drmaa_core::sys::supervise;

use super::job_table::Ledger;
use super::releases::Releases;
use super::scaling::Setbacks;
use super::worker_handle::{Hand, Phase};
use crate::channel::ToWorker;
use crate::protocol::WorkerSummary;
use crate::provider::Provider;
use crate::work::{Needs, Resources, Supply};
use crate::worker::tree::Forest;

pub struct Fleet {
    pub provider: &'static dyn Provider,
    /// Oldest first.
    pub hands: Vec<Hand>,
    pub setbacks: Setbacks,
    pub releases: Releases,
    /// A worker has come, gone or spoken since this was last cleared.
    pub has_changed: bool,
    /// A worker on this machine was killed, and the processes of its jobs have become the dispatcher's children.
    has_strays: bool,
}

impl Fleet {
    pub fn new(provider: &'static dyn Provider) -> Self {
        let (hands, setbacks, releases) = Default::default();
        Self { provider, hands, setbacks, releases, has_changed: false, has_strays: false }
    }

    /// Two for each worker.
    pub fn interests(&self) -> impl Iterator<Item = (RawFd, bool)> {
        self.hands.iter().flat_map(|hand| [hand.input.interest(), hand.output.interest()])
    }

    /// `readable` answers [`Self::interests`].
    pub fn listen(&mut self, readable: &[bool], ledger: &mut Ledger) {
        for (hand, readable) in self.hands.iter_mut().zip(readable.chunks(2)) {
            if readable[0] {
                // Only its closing is ever read there.
                hand.input.fill();
            }
            if readable[1] && hand.listen(ledger) {
                ledger.queue.unpark();
                self.setbacks.judge_arrival(hand);
            }
            self.has_changed |= readable[1];
        }
    }

    /// Collects the launchers that have ended.
    pub fn reap(&mut self) {
        while let Some(child) = supervise::reap() {
            self.releases.reaped(&child);
            if let Some(hand) = self.hands.iter_mut().find(|hand| hand.pid == Some(child.pid)) {
                hand.pid = None;
            }
        }
        if self.has_strays {
            let strays =
                Forest::read().all_but(&self.hands.iter().filter_map(|hand| hand.pid).collect::<Vec<_>>());
            self.has_strays = !strays.is_empty();
            strays.into_iter().for_each(|pid| supervise::kill(pid, libc::SIGKILL));
        }
    }

    /// Removes the workers that have gone, or that have to be given up.
    pub fn check(&mut self, ledger: &mut Ledger, now: Instant) {
        let is_wanted = !ledger.queue.is_empty();
        let gone: Vec<_> =
            self.hands.extract_if(.., |hand| hand.output.is_closed || hand.check(now, is_wanted)).collect();
        for mut hand in gone {
            self.has_strays |= hand.source.remote.is_none() && !hand.jobs.is_empty();
            hand.bury(ledger);
            self.releases.add(&hand, now);
            self.setbacks.judge_departure(&hand);
            self.has_changed = true;
            self.reap();
        }
        self.releases.advance(now);
    }

    /// Starts every job that a worker has room for.
    pub fn dispatch(&mut self, ledger: &mut Ledger, now: Instant) {
        if ledger.queue.is_empty() || ledger.journal.trouble.is_some() {
            return;
        }
        let offered =
            self.hands.iter().enumerate().filter_map(|(position, hand)| Some((position, hand.offer(now)?)));
        let (positions, mut offers): (Vec<_>, Vec<_>) = offered.unzip();
        let assigned = ledger.queue.assign(&mut offers);
        for &(job, offer) in &assigned {
            ledger.start(job, self.hands[positions[offer]].node.as_ref().map_or("", |node| &node.host));
        }
        // A start that is not on record could be repeated by the next dispatcher.
        let is_recorded = ledger.journal.flush().is_ok();
        for (job, offer) in assigned {
            if is_recorded { self.hands[positions[offer]].give(job, ledger) } else { ledger.take_back(job) }
        }
    }

    /// Sends a message to the worker that has the job.
    pub fn tell(&mut self, job: Key, message: &ToWorker) {
        if let Some(hand) = self.hands.iter_mut().find(|hand| hand.jobs.contains_key(&job)) {
            hand.send(message);
        }
    }

    /// Why a job in the queue has not started.
    pub fn explain(&self, needs: &Needs) -> String {
        let now = Instant::now();
        let suitable = self.hands.iter().find(|hand| hand.offer(now).is_some_and(|offer| offer.suits(needs)));
        let coming = self.hands.iter().find(|hand| hand.is_coming() && hand.promises(needs));
        match (suitable, coming, self.setbacks.concerning(needs)) {
            (Some(hand), ..) if hand.source.remote.is_none() => {
                format!("waiting for {} to be free", needs.resources)
            }
            (Some(_), ..) => format!("waiting for {} to be free in a pilot", needs.resources),
            (_, Some(hand), _) if hand.phase == Phase::Pending => {
                format!("waiting for {}, which is in Slurm's queue", hand.title())
            }
            (_, _, Some(setback)) => format!("waiting for a worker: {setback}"),
            (_, Some(hand), _) => format!("waiting for {} to start", hand.title()),
            _ => match self.full_source(needs) {
                Some(pool) => {
                    format!("waiting for a pilot that suits it: pool {pool} has its max_pilots already")
                }
                None => "waiting for a worker that suits it".into(),
            },
        }
    }

    /// The name of a source that could order a worker for these jobs, if it had a place free.
    fn full_source(&self, needs: &Needs) -> Option<&str> {
        needs.routes.iter().filter(|route| route.order.is_some()).find_map(|route| {
            let own = self.hands.iter().filter(|hand| hand.digest == route.source);
            let source = &own.clone().next()?.source;
            let Supply::OnDemand { most } = source.supply else { return None };
            (own.count() >= most as usize).then_some(source.name.as_str())
        })
    }

    pub fn summaries(&self) -> Vec<WorkerSummary> {
        let now = Instant::now();
        let summary = |hand: &Hand| {
            let used_cpus = hand.total.cpus - hand.free.cpus;
            let mut text =
                format!("{}, pool {}", format!("{:?}", hand.phase).to_lowercase(), hand.source.name);
            if let Some(node) = &hand.node {
                let size = Resources { megabytes: 0, ..hand.total };
                text += &format!(", on {}, {used_cpus} of {size} in use", node.host);
                if let Some(offer) = hand.offer(now).filter(|offer| offer.seconds_left != u64::MAX) {
                    text += &format!(", {} min left", offer.seconds_left / 60);
                }
                if !node.capabilities.is_empty() {
                    text += &format!(", has {}", Vec::from_iter(node.capabilities.iter().cloned()).join(" "));
                }
            }
            WorkerSummary { allocation: hand.allocation.clone(), used_cpus, text }
        };
        let failing = self.setbacks.all().map(|text| WorkerSummary { allocation: None, used_cpus: 0, text });
        self.hands.iter().map(summary).chain(failing).collect()
    }
}
