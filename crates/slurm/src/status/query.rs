//! Asking one controller about some jobs, with the requests that cost it least.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use drmaa_core::backend::Tracked;
use drmaa_core::error::Result;

use super::cost::{self, ListingChoice, OwnerStats};
use super::recognise::{Observation, Recogniser};
use super::rotation::{PlannedRequest, Priorities};
use super::tracker::{Controller, QueryCost, QueryPurpose, Tracker};
use crate::api::{SETTINGS_MAX_AGE, is_federated};
use crate::listing::Listing;
use crate::transport::squeue::Scope;

/// The job numbers that Slurm's commands can be asked about.
pub const NUMBERS: std::ops::Range<u64> = 1..i32::MAX as u64;
/// With more arrays than this, a control call takes a listing instead.
const FEW_ARRAYS: usize = 8;
/// How long the size of the controller's table is trusted.
const TABLE_LIFE: Duration = Duration::from_secs(60);
/// Look-ups this close together count as one question, as when a portal starts and asks about each of its jobs.
const STREAK_GAP: Duration = Duration::from_secs(2);
const KEPT_ANSWERS: usize = 4;

pub struct Finding {
    pub job: Tracked,
    pub observation: Observation,
    /// For an array as a whole, its unfinished tasks, in order.
    pub tasks: Vec<u32>,
    /// The answer that it was looked for in.
    pub listing: Arc<Listing>,
    /// That answer is no older than this.
    pub asked: Instant,
}

impl Finding {
    /// The job, with what its first cluster has shown of it if another has taken it.
    pub fn best_known(&self) -> &Tracked {
        if let Observation::Revoked(job) = &self.observation { job } else { &self.job }
    }
}

pub struct ControllerQuery<'a> {
    tracker: &'a Tracker,
    cluster: Option<&'a str>,
    /// How old an answer may be that shows a job which is new to us.
    max_age: Duration,
    by_owner: BTreeMap<u32, Arc<Listing>>,
    by_number: BTreeMap<u64, Arc<Listing>>,
    pub purpose: QueryPurpose,
    pub spent: QueryCost,
}

impl<'a> ControllerQuery<'a> {
    pub fn new(tracker: &'a Tracker, cluster: Option<&'a str>, max_age: Duration) -> Self {
        let (by_owner, by_number) = Default::default();
        Self {
            tracker,
            cluster,
            max_age,
            by_owner,
            by_number,
            purpose: QueryPurpose::Report,
            spent: QueryCost::default(),
        }
    }

    /// With `priorities`, the jobs that the budget doesn't cover come back as [`Observation::Undecided`].
    pub fn run(&mut self, jobs: Vec<Tracked>, priorities: Option<&Priorities>) -> Result<Vec<Finding>> {
        let asked = self.tracker.api.now();
        let mut owned: BTreeMap<u32, BTreeSet<u64>> = BTreeMap::new();
        let mut unowned: BTreeMap<u64, Vec<&Tracked>> = BTreeMap::new();
        let is_array = |job: &&Tracked| job.id.task.is_some() || self.tracker.is_whole_array(job);
        let arrays = jobs
            .iter()
            .filter(|job| self.purpose == QueryPurpose::Control && is_array(job))
            .map(|job| job.id.number);
        let arrays: BTreeSet<_> = arrays.filter(|number| NUMBERS.contains(number)).collect();
        if arrays.len() <= FEW_ARRAYS {
            arrays.into_iter().try_for_each(|number| self.look_up(number).map(drop))?;
        }
        for job in jobs.iter().filter(|job| !self.by_number.contains_key(&job.id.number)) {
            match self.tracker.owner_of(job) {
                Some(uid) => _ = owned.entry(uid).or_default().insert(job.id.number),
                None => unowned.entry(job.id.number).or_default().push(job),
            }
        }
        for request in self.plan(owned, priorities)? {
            match request {
                PlannedRequest::List { owner } => _ = self.list(owner)?,
                PlannedRequest::LookUp { number, owner } => {
                    self.look_up(number)?;
                    self.remember(|controller| controller.owners.entry(owner).or_default().lookups += 1);
                }
            }
        }
        let mut left = unowned.len() as u64;
        for (number, jobs) in unowned {
            self.find_unowned(number, &jobs, left)?;
            left -= 1;
        }

        let (mut recogniser, mut found) =
            (Recogniser::new(self.tracker, self.cluster, self.purpose), Vec::with_capacity(jobs.len()));
        let nothing = Arc::new(Listing::default());
        for job in jobs {
            let owner = self.tracker.owner_of(&job);
            let Some(mut listing) =
                self.by_number.get(&job.id.number).or_else(|| self.by_owner.get(&owner?)).cloned()
            else {
                found.push(Finding {
                    job,
                    observation: Observation::Undecided,
                    tasks: Vec::new(),
                    listing: nothing.clone(),
                    asked,
                });
                continue;
            };
            // Once another job has an array's number, a look-up no longer shows the tasks that are left. That job
            // may be hidden.
            if !listing.is_array(&job.id.local())
                && (job.id.task.is_some() || self.tracker.is_whole_array(&job))
                && (listing.any_owner().is_some()
                    || owner.is_some() && self.tracker.api.site(SETTINGS_MAX_AGE)?.has_private_jobs)
            {
                listing = self.list(owner.unwrap_or(self.tracker.api.user()?.0))?;
            }
            let observation = recogniser.find(&job, &listing);
            found.push(Finding {
                observation,
                tasks: std::mem::take(&mut recogniser.tasks),
                job,
                listing,
                asked,
            });
        }
        self.spent.requests += recogniser.requests;
        if self.cluster.is_some() && self.purpose == QueryPurpose::Report {
            let elsewhere = &mut self.tracker.state.lock().requests_elsewhere;
            *elsewhere = self.spent.requests.max(*elsewhere);
        }
        Ok(found)
    }

    fn remember<T>(&self, work: impl FnOnce(&mut Controller) -> T) -> T {
        work(self.tracker.state.lock().controllers.entry(self.cluster.map(Into::into)).or_default())
    }

    fn requests_each(&self) -> u64 {
        if self.tracker.api.uses_squeue(self.cluster) { 2 } else { 1 }
    }

    fn prefers_listing(&mut self, uid: u32, jobs: u64) -> Result<bool> {
        let api = &self.tracker.api;
        let question = ListingChoice {
            jobs,
            owner: self.remember(|controller| controller.owners.get(&uid).copied().unwrap_or_default()),
            requests_each: self.requests_each(),
            lists_everybody: self.lists_everybody(uid),
            longest_gap: api.site(SETTINGS_MAX_AGE)?.longest_gap(),
        };
        Ok(question.prefers_listing(|| self.job_count()))
    }

    fn job_count(&mut self) -> u64 {
        let (api, known) = (&self.tracker.api, self.remember(|controller| controller.table));
        if let Some((_, size)) = known.filter(|(read, _)| api.now() - *read < TABLE_LIFE) {
            return size;
        }
        self.spent.requests += 1;
        let size = api
            .statistics(self.cluster)
            .ok()
            .and_then(|statistics| statistics.jobs)
            .unwrap_or(cost::LARGE_TABLE);
        let now = api.now();
        self.remember(|controller| controller.table = Some((now, size)));
        size
    }

    fn ask(&mut self, scope: &Scope) -> Result<(Arc<Listing>, u64)> {
        self.spent.requests += self.requests_each();
        let records = self.tracker.api.list(self.cluster, scope)?;
        let (count, now) = (records.len() as u64, self.tracker.api.now());
        let listing = Arc::new(Listing::new(records, false));
        if count > 0 && !self.max_age.is_zero() {
            let outdated = self.remember(|controller| {
                controller.answers.push_front((now, listing.clone()));
                controller.answers.split_off(KEPT_ANSWERS.min(controller.answers.len()))
            });
            drop(outdated);
        }
        Ok((listing, count))
    }

    fn list(&mut self, uid: u32) -> Result<Arc<Listing>> {
        if !self.by_owner.contains_key(&uid) {
            let (listing, records) = self.ask(&Scope::User(uid))?;
            let table = self.remember(|controller| {
                controller.owners.insert(uid, OwnerStats { records: Some(records), lookups: 0 });
                controller.table.map_or(0, |(_, size)| size)
            });
            self.spent.cost += cost::of_listing(table.max(records), records);
            self.by_owner.insert(uid, listing);
        }
        Ok(self.by_owner[&uid].clone())
    }

    fn look_up(&mut self, number: u64) -> Result<Arc<Listing>> {
        if !self.by_number.contains_key(&number) {
            let (listing, records) = self.ask(&Scope::Numbers(vec![number]))?;
            self.spent.cost += cost::of_listing(0, records.saturating_sub(1));
            self.by_number.insert(number, listing);
        }
        Ok(self.by_number[&number].clone())
    }

    /// The requests to make now for each owner's numbers.
    fn plan(
        &mut self,
        owned: BTreeMap<u32, BTreeSet<u64>>,
        priorities: Option<&Priorities>,
    ) -> Result<Vec<PlannedRequest>> {
        let (site, price) = (self.tracker.api.site(SETTINGS_MAX_AGE)?, self.requests_each());
        let is_too_slow = |requests: usize| cost::is_too_slow(requests as u64 * price, site.longest_gap());
        let (mut owned, mut wanted) = (Vec::from_iter(owned), Vec::new());
        let mut left: usize = owned.iter().map(|(_, numbers)| numbers.len()).sum();
        // All owners share one budget. Where it is short, listings of those with the most jobs save the most.
        owned.sort_by_key(|(_, numbers)| std::cmp::Reverse(numbers.len()));
        for (owner, numbers) in owned {
            let must_save =
                numbers.len() > 1 && is_too_slow(wanted.len() + left) && !self.lists_everybody(owner);
            left -= numbers.len();
            if must_save
                || !numbers.iter().all(|number| NUMBERS.contains(number))
                || self.prefers_listing(owner, numbers.len() as u64)?
            {
                wanted.push((PlannedRequest::List { owner }, numbers));
            } else {
                wanted.extend(
                    numbers
                        .into_iter()
                        .map(|number| (PlannedRequest::LookUp { number, owner }, [number].into())),
                );
            }
        }
        self.spent.exceeds_budget = !site.has_accounting && is_too_slow(wanted.len());
        let Some(priorities) = priorities.filter(|_| !self.spent.exceeds_budget) else {
            return Ok(wanted.into_iter().map(|(request, _)| request).collect());
        };
        let (requests, polls_left) =
            self.remember(|controller| controller.rotation.take(wanted, priorities, price));
        self.spent.polls_left = polls_left;
        Ok(requests)
    }

    fn lists_everybody(&self, owner: u32) -> bool {
        owner == 0 && self.tracker.api.uses_squeue(self.cluster)
    }

    /// Finds the jobs of a number whose owner we don't know. `left` counts such numbers, from this one on.
    fn find_unowned(&mut self, number: u64, jobs: &[&Tracked], left: u64) -> Result<()> {
        let (now, me) = (self.tracker.api.now(), self.tracker.api.user()?.0);
        let mut answers: Vec<_> = self.by_owner.values().cloned().collect();
        self.remember(|controller| {
            controller.answers.retain(|(received, _)| now - *received < self.max_age.max(TABLE_LIFE));
            let young = controller.answers.iter().filter(|(received, _)| now - *received < self.max_age);
            answers.extend(young.map(|(_, listing)| listing.clone()));
        });
        let has_all = |listing: &&Arc<Listing>| jobs.iter().all(|job| listing.has(&job.id.local()));
        let known = match answers.iter().find(has_all) {
            Some(listing) => Some(listing.clone()),
            None if NUMBERS.contains(&number) => None,
            None if is_federated(number) && !self.tracker.api.federation(self.cluster)?.is_empty() => {
                Some(self.list(me)?)
            }
            None => Some(Arc::default()),
        };
        if let Some(listing) = known {
            self.by_number.entry(number).or_insert(listing);
            return Ok(());
        }
        let Some(uid) = self.look_up(number)?.any_owner().filter(|uid| !self.by_owner.contains_key(uid))
        else {
            return Ok(());
        };
        // Only an answer that can be kept serves the next call.
        let (is_kept, now) = (!self.max_age.is_zero(), self.tracker.api.now());
        let streak = self.remember(|controller| {
            controller.streaks.retain(|_, (last, _)| is_kept && now - *last < STREAK_GAP);
            let (last, count) = controller.streaks.entry(uid).or_insert((now, 0));
            (*last, *count) = (now, *count + 1);
            *count
        });
        // The remaining jobs are expected to have this owner too once two jobs have had it, or if it is the
        // caller.
        let expected = streak + if streak > 1 || uid == me { left - 1 } else { 0 };
        if (is_kept || left > 1) && self.prefers_listing(uid, expected)? {
            self.list(uid)?;
            self.remember(|controller| controller.streaks.remove(&uid));
        }
        Ok(())
    }
}
