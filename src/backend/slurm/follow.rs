//! Finding out how jobs are doing: the user's own jobs in one request, then anyone's, then accounting.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::listing::Listing;
use super::squeue::{self, Scope};
use super::{Slurm, accounting};
use crate::backend::Report;
use crate::error::Result;
use crate::job::{JobId, State, Status, Usage};

/// Slurm's job numbers have 32 bits, and the highest are markers.
const NUMBERS: std::ops::Range<u64> = 1..0xffff_fff0;
/// How long a job is not called lost while the controller has records that slurmdbd lacks.
const BACKLOG_GRACE: Duration = Duration::from_secs(120);
/// How long a caller is kept waiting for a job's usage to reach accounting.
const USAGE_PATIENCE: Duration = Duration::from_secs(6);

type Cluster = Option<Arc<str>>;

/// What is kept between queries.
#[derive(Default)]
pub struct Memory {
    /// The user's own jobs on each cluster, and when they were asked for.
    listings: BTreeMap<Cluster, (Instant, Arc<Listing>)>,
    /// A failed task of each unfinished array that is followed as a whole. Slurm purges tasks one by one.
    failed_tasks: BTreeMap<JobId, Arc<Status>>,
    backlog_since: Option<Instant>,
}

pub fn by_cluster(jobs: &[JobId]) -> BTreeMap<Cluster, Vec<&JobId>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    jobs.iter().for_each(|id| groups.entry(id.cluster.clone()).or_default().push(id));
    groups
}

fn numbers(jobs: &[&JobId]) -> Vec<u64> {
    jobs.iter()
        .map(|id| id.number)
        .filter(|number| NUMBERS.contains(number))
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

impl Slurm {
    pub(super) fn own_jobs(&self, cluster: &Cluster, max_age: Duration) -> Result<Arc<Listing>> {
        let asked = Instant::now();
        if let Some((_, listing)) =
            self.memory.lock().listings.get(cluster).filter(|(then, _)| asked - *then < max_age)
        {
            return Ok(listing.clone());
        }
        let native = self.native.as_ref().filter(|_| cluster.is_none());
        let records = match native.and_then(|native| native.own_jobs()) {
            Some(records) => records?,
            None => squeue::list(&self.commands, cluster.as_deref(), &Scope::Own)?,
        };
        let listing = Arc::new(Listing::new(records, cluster.is_some()));
        native.inspect(|native| native.check_callbacks(&listing));
        let _older = self.memory.lock().listings.insert(cluster.clone(), (asked, listing.clone()));
        Ok(listing)
    }

    pub(super) fn report_on(&self, jobs: &[JobId], max_age: Duration) -> Result<Vec<(JobId, Report)>> {
        let mut reports = Vec::with_capacity(jobs.len());
        let mut failure = None;
        for (cluster, jobs) in by_cluster(jobs) {
            failure = self.report_on_cluster(&cluster, jobs, max_age, &mut reports).err().or(failure);
        }
        match failure {
            Some(error) if reports.is_empty() => return Err(error),
            Some(error) => log::warn!("some jobs could not be looked up: {error}"),
            None => {}
        }
        Ok(reports)
    }

    fn report_on_cluster(
        &self,
        cluster: &Cluster,
        mut left: Vec<&JobId>,
        max_age: Duration,
        reports: &mut Vec<(JobId, Report)>,
    ) -> Result<()> {
        let mut take_from = |listing: &Listing, left: &mut Vec<&JobId>, only_ended: bool| {
            left.retain(|id| {
                let status = self.status_in(listing, id).filter(|status| status.has_ended() || !only_ended);
                status.map(|status| reports.push(((*id).clone(), Report::Known(status)))).is_none()
            });
        };
        let name = cluster.as_deref();
        let own = self.own_jobs(cluster, max_age)?;
        let has_accounting = self.site()?.has_accounting;
        take_from(&own, &mut left, false);

        let elsewhere: Vec<_> = left.iter().copied().filter(|id| own.parts(id).next().is_none()).collect();
        if let others @ [_, ..] = &numbers(&elsewhere)[..] {
            let records = squeue::list(&self.commands, name, &Scope::Numbers(others.into()))?;
            take_from(&Listing::new(records, name.is_some()), &mut left, false);
        }

        // Accounting that has nothing is believed only if it was up to date before it was asked.
        for is_settled in [false, true] {
            let ids: Vec<_> = numbers(&left).iter().map(u64::to_string).collect();
            if !has_accounting || ids.is_empty() {
                break;
            }
            if is_settled && !self.accounting_has_caught_up(name) {
                return Ok(());
            }
            let accounts = accounting::query(&self.commands, name, &ids, false)
                .inspect_err(|_| self.memory.lock().backlog_since = None)?;
            take_from(
                &Listing::new(accounts.into_iter().map(|account| account.record), name.is_some()),
                &mut left,
                true,
            );
        }
        reports.extend(left.into_iter().map(|id| (id.clone(), Report::Missing)));
        Ok(())
    }

    fn accounting_has_caught_up(&self, cluster: Option<&str>) -> bool {
        let is_up_to_date = accounting::is_up_to_date(&self.commands, cluster);
        let since = &mut self.memory.lock().backlog_since;
        let caught_up = is_up_to_date || since.get_or_insert_with(Instant::now).elapsed() > BACKLOG_GRACE;
        since.take_if(|_| caught_up);
        caught_up
    }

    /// An array named as a whole is as lively as its liveliest task, and in the end as bad as its worst.
    fn status_in(&self, listing: &Listing, id: &JobId) -> Option<Arc<Status>> {
        if let found @ Some(_) = listing.get(id) {
            return found.cloned();
        }
        let parts: Vec<_> = if id.task.is_none() { listing.parts(id).collect() } else { return None };
        let liveliest = parts
            .iter()
            .filter(|part| !part.has_ended())
            .max_by_key(|part| (part.state == State::Running, part.state == State::Queued));
        let failed = parts.iter().find(|part| part.outcome().is_some_and(|outcome| !outcome.is_success()));
        let failed_tasks = &mut self.memory.lock().failed_tasks;
        let failed = failed_tasks.remove(id).or(failed.map(|part| Arc::clone(part)));
        let Some(liveliest) = liveliest else { return failed.or(parts.last().map(|part| Arc::clone(part))) };
        failed_tasks.extend(failed.map(|failed| (id.clone(), failed)));
        Some(Arc::clone(liveliest))
    }

    pub(super) fn usage_of(&self, jobs: &[JobId]) -> Result<Vec<(JobId, Usage)>> {
        let Some(first) = jobs.first().filter(|_| self.site().is_ok_and(|site| site.has_accounting)) else {
            return Ok(Vec::new());
        };
        let mut wanted: BTreeSet<_> = jobs.iter().filter(|id| id.cluster == first.cluster).cloned().collect();
        let (began, mut found) = (Instant::now(), Vec::new());
        loop {
            let ids: Vec<_> =
                wanted.iter().map(|id| JobId { cluster: None, ..id.clone() }.to_string()).collect();
            for account in accounting::query(&self.commands, first.cluster.as_deref(), &ids, true)? {
                let by_task = JobId {
                    number: account.record.number,
                    ..first.with_task(account.record.tasks.parse().ok())
                };
                let by_number = JobId { number: account.record.raw_number, ..first.with_task(None) };
                found.extend(account.usage.and_then(|usage| {
                    Some((wanted.take(&by_task).or_else(|| wanted.take(&by_number))?, usage))
                }));
            }
            if !wanted.contains(first) || began.elapsed() > USAGE_PATIENCE {
                return Ok(found);
            }
            std::thread::sleep((began.elapsed() / 2).max(Duration::from_millis(50)));
        }
    }
}
