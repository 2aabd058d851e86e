//! Polls and look-ups. They ask the controller, and `absent` deals with the jobs that it doesn't list.

use std::sync::Arc;
use std::time::{Duration, Instant};

use drmaa_core::backend::{Pace, Polled, Report, Tracked, ids_of};
use drmaa_core::error::Result;
use drmaa_core::job::{Action, JobId};

use super::absent::Reports;
use super::cost;
use super::locate::Target;
use super::query::{ControllerQuery, Finding};
use super::recognise::Observation;
use super::rotation::Priorities;
use super::tracker::{QueryCost, QueryPurpose, Tracker, by_cluster};
use crate::api::{SETTINGS_MAX_AGE, SiteSettings};

/// The longest that we remember having terminated a task.
const TERMINATION_LIFE: Duration = Duration::from_secs(3600);

impl Tracker {
    /// Asks the local controller, within its budget. All else is deferred: it may need slurmdbd, which may stall.
    pub fn poll(self: &Arc<Self>, jobs: Vec<Tracked>, priorities: Priorities) -> Result<Polled> {
        let mut remote = by_cluster(jobs);
        let (local, mut polled) = (remote.remove(&None).unwrap_or_default(), Polled::default());
        let site = self.api.site(SETTINGS_MAX_AGE)?;
        let mut query = ControllerQuery::new(self, None, Duration::ZERO);
        query.purpose = QueryPurpose::Poll;
        let unanswered = if remote.is_empty() { Vec::new() } else { ids_of(&local) };
        let found = query.run(local, Some(&priorities));
        let mut state = self.state.lock();
        let requests = query.spent.requests.max(std::mem::take(&mut state.requests_elsewhere));
        state.last_poll = (QueryCost { requests, ..query.spent }, site.longest_gap());
        drop(state);
        let found = match found {
            Err(error) if remote.is_empty() => return Err(error),
            Err(error) => {
                log::warn!("can't refresh the states of the local cluster's jobs: {error}");
                polled.skipped = unanswered;
                Vec::new()
            }
            Ok(found) => found,
        };
        let (doubtful, found): (Vec<_>, _) =
            found.into_iter().partition(|found| matches!(found.observation, Observation::NeedsAccounting));
        remote.extend(
            (!doubtful.is_empty()).then(|| (None, doubtful.into_iter().map(|found| found.job).collect())),
        );
        let mut results = Reports::default();
        let absent = self.report_listed(found, &site, &mut results, &mut polled.skipped);
        polled.reports = self.finish(results)?;
        let deferred = absent.iter().map(|found| &found.job).chain(remote.values().flatten());
        let (deferred, tracker): (Vec<_>, _) = (deferred.map(|job| job.id.clone()).collect(), self.clone());
        let work = move || {
            let mut results = Reports::default();
            tracker.resolve_absent(None, absent, &mut results);
            for (cluster, jobs) in remote {
                tracker.query_cluster(
                    cluster.as_deref(),
                    jobs,
                    Duration::ZERO,
                    Some(&priorities),
                    &mut results,
                );
            }
            tracker.finish(results)
        };
        polled.deferred = (!deferred.is_empty()).then(|| (deferred, Box::new(work) as _));
        Ok(polled)
    }

    /// Reports on all the jobs that anything is known of, however long that takes.
    pub fn look_up(&self, jobs: Vec<Tracked>, max_age: Duration) -> Result<Vec<(Tracked, Report)>> {
        let mut results = Reports::default();
        for (cluster, jobs) in by_cluster(jobs) {
            self.query_cluster(cluster.as_deref(), jobs, max_age, None, &mut results);
        }
        results.hidden.take().map_or_else(|| self.finish(results), Err)
    }

    fn query_cluster(
        &self,
        cluster: Option<&str>,
        jobs: Vec<Tracked>,
        max_age: Duration,
        priorities: Option<&Priorities>,
        results: &mut Reports,
    ) {
        let site = self.api.site(SETTINGS_MAX_AGE);
        match site
            .and_then(|site| Ok((ControllerQuery::new(self, cluster, max_age).run(jobs, priorities)?, site)))
        {
            Ok((found, site)) => {
                let absent = self.report_listed(found, &site, results, &mut Vec::new());
                self.resolve_absent(cluster, absent, results);
            }
            Err(error) => results.failure = Some(error),
        }
    }

    /// Reports on the jobs that the controller's answer settles, and gives back those that need more.
    fn report_listed(
        &self,
        found: Vec<Finding>,
        site: &SiteSettings,
        results: &mut Reports,
        skipped: &mut Vec<JobId>,
    ) -> Vec<Finding> {
        let (mut absent, now) = (Vec::new(), self.api.now());
        // Slurm drops a waiting task that is cancelled. Had it run, it would be listed for `MinJobAge`.
        let was_dropped = |job: &Tracked| {
            self.state.lock().terminated.get(&job.id).is_some_and(|(seen_unfinished_at, task)| {
                site.min_job_age.is_none_or(|age| now - *seen_unfinished_at < age)
                    && job.last.as_ref().is_some_and(|last| task.is_job_of(last))
            })
        };
        for found in found {
            match &found.observation {
                Observation::Listed(status) => {
                    results.reports.push((found.job, Report::Known(status.clone())))
                }
                Observation::Absent if was_dropped(&found.job) => {
                    results.reports.push((found.job, Report::Missing))
                }
                Observation::Undecided => skipped.push(found.job.id),
                _ => absent.push(found),
            }
        }
        absent
    }

    /// Forgets the jobs that have ended. A failure counts only if there is nothing else to tell.
    fn finish(&self, results: Reports) -> Result<Vec<(Tracked, Report)>> {
        for (job, report) in &results.reports {
            let identity = match report {
                Report::Known(status) if !status.has_ended() => continue,
                Report::Known(status) => status.identity.as_deref(),
                Report::Missing => {
                    log::info!("Slurm has no record of job {}", job.id);
                    job.identity()
                }
            };
            let mut state = self.state.lock();
            state.terminated.remove(&job.id);
            identity.map(|identity| state.whole_arrays.remove(&(job.id.clone(), identity.clone())));
        }
        match results.failure.or(results.hidden) {
            Some(error) if results.reports.is_empty() => return Err(error),
            Some(error) => log::warn!("some jobs could not be looked up: {error}"),
            None => {}
        }
        Ok(results.reports)
    }

    /// `seen_unfinished_at` is a moment before the jobs were located.
    pub fn note_terminated(&self, targets: impl Iterator<Item = Target>, seen_unfinished_at: Instant) {
        let is_waiting_task =
            |target: &Target| target.job.id.task.is_some() && Action::Hold.applies_to(target.state);
        let terminated = &mut self.state.lock().terminated;
        terminated
            .retain(|_, (then, _)| seen_unfinished_at.saturating_duration_since(*then) < TERMINATION_LIFE);
        terminated.extend(
            targets
                .filter(is_waiting_task)
                .map(|Target { job, .. }| (job.id.clone(), (seen_unfinished_at, job))),
        );
    }

    pub fn pace(&self) -> Pace {
        let (spent, longest_gap) = self.state.lock().last_poll;
        let longest_gap = longest_gap.map(|gap| gap / (1 + spent.polls_left as u32));
        let least = if self.api.uses_squeue(None) { 2 } else { 1 };
        Pace {
            requests: match longest_gap.filter(|_| spent.exceeds_budget) {
                // As many as the budget earns in that time.
                Some(gap) => (u64::from(cost::RATE_LIMIT.per_second) * gap.as_secs()).max(least),
                None => spent.requests.max(least),
            } as u32,
            longest_gap,
            rate_limit: Some(cost::RATE_LIMIT),
            shortest_gap: cost::rest_after(spent.cost).min(longest_gap.unwrap_or(Duration::MAX)),
        }
    }
}
