//! The jobs that are ready to run, and matching them to workers.
//!
//! Jobs with equal needs form a class, and only the first of each class is ever looked at. A class that no
//! present worker could run is parked until another worker arrives.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::rc::Rc;

use drmaa_core::job::JobKey;

use crate::work::{Digest, Requirements, Resources};

/// After this many younger jobs have started ahead of a job, a worker saves up room for it.
pub const MAX_OVERTAKEN: u32 = 16;
/// One pass looks behind no more than this many classes that have to wait for room.
const MAX_BLOCKED: usize = 200;

/// The order of the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub nice: i32,
    pub arrival: u64,
    pub key: JobKey,
}

/// A worker, as matching sees it.
#[derive(Clone, Debug)]
pub struct Offer<'a> {
    pub source: Digest,
    pub capabilities: &'a BTreeSet<String>,
    pub total: Resources,
    pub free: Resources,
    pub seconds_left: u64,
    /// It has enough time left for jobs that state no limit.
    pub takes_unlimited: bool,
}

impl Offer<'_> {
    /// Whether it could take the job if it were empty.
    pub fn suits(&self, needs: &Requirements) -> bool {
        needs.resources.fit_in(self.total)
            && needs.seconds.map_or(self.takes_unlimited, |seconds| seconds <= self.seconds_left)
            && needs.routes.iter().any(|route| route.source == self.source)
            && needs.constraint.is_met_by(self.capabilities)
    }
}

#[derive(Default)]
struct Class {
    jobs: BTreeSet<Rank>,
    /// How many younger jobs have started while its first one waited.
    overtaken: u32,
    is_parked: bool,
}

/// A class that has to wait for room, in one pass over the queue.
struct Blocked {
    needs: Rc<Requirements>,
    has_room_saved: bool,
}

#[derive(Default)]
pub struct ReadyQueue {
    classes: HashMap<Rc<Requirements>, Class>,
    /// The first job of each class that is not parked.
    heads: BTreeMap<Rank, Rc<Requirements>>,
    parked_heads: BTreeMap<Rank, Rc<Requirements>>,
    /// Jobs have come or gone since this was last cleared.
    pub has_changed: bool,
}

impl ReadyQueue {
    pub fn is_empty(&self) -> bool {
        self.classes.is_empty()
    }

    fn change(&mut self, needs: &Rc<Requirements>, change: impl FnOnce(&mut Class)) {
        let class = self.classes.entry(needs.clone()).or_default();
        if let Some(head) = class.jobs.first() {
            let heads = if class.is_parked { &mut self.parked_heads } else { &mut self.heads };
            heads.remove(head);
        }
        change(class);
        if let Some(head) = class.jobs.first() {
            let heads = if class.is_parked { &mut self.parked_heads } else { &mut self.heads };
            heads.insert(*head, needs.clone());
        } else {
            self.classes.remove(needs);
        }
    }

    pub fn insert(&mut self, job: Rank, needs: &Rc<Requirements>) {
        self.change(needs, |class| _ = class.jobs.insert(job));
        self.has_changed = true;
    }

    pub fn remove(&mut self, job: Rank, needs: &Rc<Requirements>) {
        if self.classes.get(needs).is_some_and(|class| class.jobs.contains(&job)) {
            self.change(needs, |class| _ = class.jobs.remove(&job));
            self.has_changed = true;
        }
    }

    /// For when a worker has arrived.
    pub fn unpark(&mut self) {
        for needs in std::mem::take(&mut self.parked_heads).into_values() {
            self.change(&needs, |class| class.is_parked = false);
        }
    }

    /// Each class's needs and its number of jobs, oldest first.
    pub fn demand(&self) -> Vec<(Rc<Requirements>, usize)> {
        let heads: BTreeMap<_, _> = self.heads.iter().chain(&self.parked_heads).collect();
        heads.into_values().map(|needs| (needs.clone(), self.classes[needs].jobs.len())).collect()
    }

    pub fn jobs_with(&self, needs: &Requirements) -> Vec<JobKey> {
        self.classes.get(needs).into_iter().flat_map(|class| &class.jobs).map(|job| job.key).collect()
    }

    /// Takes out the jobs that can start now, oldest first, each with the position of its offer.
    pub fn assign(&mut self, offers: &mut [Offer]) -> Vec<(JobKey, usize)> {
        let (mut assigned, mut blocked) = (Vec::new(), Vec::new());
        let mut after = Bound::Unbounded;
        while offers.iter().any(|offer| offer.free.cpus > 0) && blocked.len() < MAX_BLOCKED {
            let Some((&job, needs)) = self.heads.range((after, Bound::Unbounded)).next() else { break };
            let needs = needs.clone();
            after = Bound::Excluded(job);
            let fits = |offer: &Offer| needs.resources.fit_in(offer.free) && offer.suits(&needs);
            // Filling the first workers lets the last ones fall idle. Those with GPUs are kept for last.
            let chosen =
                (0..offers.len()).filter(|&at| fits(&offers[at])).min_by_key(|&at| offers[at].total.gpus);
            if let Some(at) = chosen {
                offers[at].free = offers[at].free.without(needs.resources, 1);
                assigned.push((job.key, at));
                self.change(&needs, |class| {
                    class.jobs.remove(&job);
                    class.overtaken = 0;
                });
                // It has overtaken each of them.
                blocked.iter_mut().for_each(|older| self.save_room_if_due(older, 1, offers));
            } else if offers.iter().any(|offer| offer.suits(&needs)) {
                let mut newest = Blocked { needs, has_room_saved: false };
                self.save_room_if_due(&mut newest, 0, offers);
                blocked.push(newest);
            } else {
                self.change(&needs, |class| class.is_parked = true);
            }
        }
        assigned
    }

    /// Counts `overtakers` against a class, and keeps room for it from younger jobs once there have been too many.
    fn save_room_if_due(&mut self, blocked: &mut Blocked, overtakers: u32, offers: &mut [Offer]) {
        let Some(class) = self.classes.get_mut(&blocked.needs).filter(|_| !blocked.has_room_saved) else {
            return;
        };
        class.overtaken += overtakers;
        // Always the same worker, or none of them would ever run empty.
        if class.overtaken >= MAX_OVERTAKEN
            && let Some(offer) = offers.iter_mut().find(|offer| offer.suits(&blocked.needs))
        {
            offer.free = offer.free.without(blocked.needs.resources, 1);
            blocked.has_room_saved = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::features::FeatureSets;
    use crate::work::Route;

    fn needs(cpus: u32, constraint: &str, seconds: Option<u64>) -> Rc<Requirements> {
        Rc::new(Requirements {
            resources: Resources { cpus, ..Resources::default() },
            seconds,
            constraint: FeatureSets::parse(constraint).unwrap(),
            routes: vec![Route { source: 1, order: None }],
        })
    }

    fn queue(jobs: impl IntoIterator<Item = Rc<Requirements>>) -> ReadyQueue {
        let mut queue = ReadyQueue::default();
        for (number, needs) in (0..).zip(jobs) {
            queue.insert(Rank { nice: 0, arrival: number, key: JobKey { number, task: None } }, &needs);
        }
        queue
    }

    /// The jobs that a worker with four CPUs and 100 seconds takes.
    fn taken(queue: &mut ReadyQueue, free: u32, capabilities: &[&str]) -> Vec<u64> {
        let cpus = |cpus| Resources { cpus, ..Resources::default() };
        let capabilities = &capabilities.iter().map(|name| name.to_string()).collect();
        let offer = Offer {
            source: 1,
            capabilities,
            total: cpus(4),
            free: cpus(free),
            seconds_left: 100,
            takes_unlimited: true,
        };
        queue.assign(&mut [offer]).into_iter().map(|(key, _)| key.number).collect()
    }

    #[test]
    fn the_oldest_jobs_that_fit_go_first() {
        let jobs =
            [needs(1, "a&d", None), needs(1, "", Some(101)), needs(1, "a&c", None), needs(4, "", None)];
        let mut queue = queue(jobs.into_iter().chain(vec![needs(1, "", Some(100)); 5]));
        assert_eq!(taken(&mut queue, 4, &["a", "b", "c"]), [2, 4, 5, 6]);
        queue.unpark();
        assert_eq!(taken(&mut queue, 1, &["a", "d"]), [0]);
    }

    #[test]
    fn a_wide_job_is_overtaken_only_so_often() {
        let mut queue = queue([needs(4, "", None)].into_iter().chain(vec![needs(1, "", None); 100]));
        let overtakers: usize = (0..50).map(|_| taken(&mut queue, 3, &[]).len()).sum();
        assert_eq!(overtakers, MAX_OVERTAKEN as usize);
        assert_eq!(taken(&mut queue, 4, &[]), [0]);
    }

    #[test]
    fn jobs_that_nobody_can_take_are_looked_at_once() {
        let misfits = (0..5000).map(|more| needs(1, "", Some(101 + more)));
        let mut queue = queue(misfits.chain(vec![needs(1, "", None); 2]));
        assert_eq!(taken(&mut queue, 1, &[]), [5000]);
        assert_eq!((queue.heads.len(), queue.parked_heads.len()), (1, 5000));
    }

    #[test]
    fn every_job_is_given_out_once_and_within_the_room() {
        let mut random = fastrand::Rng::with_seed(1);
        let widths: Vec<_> = (0..2000).map(|_| random.u32(1..=4)).collect();
        let mut queue = queue(widths.iter().map(|&cpus| needs(cpus, "", None)));
        let mut all = Vec::new();
        while !queue.is_empty() {
            let free = random.u32(0..=4);
            let jobs = taken(&mut queue, free, &[]);
            assert!(jobs.iter().map(|&job| widths[job as usize]).sum::<u32>() <= free);
            all.extend(jobs);
        }
        all.sort();
        assert!(all.into_iter().eq(0..2000));
    }
}
