//! What became of jobs that their controller doesn't list. One is lost only once every place that could know of
//! it has given a whole and current answer.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use drmaa_core::backend::{Report, Tracked};
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::Status;

use super::history::{History, RecordedJob, is_final};
use super::query::{ControllerQuery, Finding, NUMBERS};
use super::recognise::Observation;
use super::tracker::Tracker;
use crate::api::{SETTINGS_MAX_AGE, Script, SiteSettings, is_federated};
use crate::transport::sacct;

/// Where `sdiag` tells nothing, accounting is taken to have caught up after this long.
const BACKLOG_GRACE: Duration = Duration::from_secs(120);
/// How long it is trusted that accounting has caught up. A controller takes longer to start again.
const CAUGHT_UP_LIFE: Duration = Duration::from_secs(2);
/// In milliseconds.
const CATCH_UP_PAUSES: [u64; 7] = [50, 100, 200, 400, 700, 1000, 1500];

#[derive(Default)]
pub struct Reports {
    pub reports: Vec<(Tracked, Report)>,
    pub failure: Option<Error>,
    /// The error for a job that the caller isn't allowed to see.
    pub hidden: Option<Error>,
}

pub fn hidden(job: &Tracked) -> Error {
    let id = &job.id;
    ErrorKind::Permission
        .because(format!("job {id} can't be seen: the site's PrivateData hides other users' jobs"))
}

impl Tracker {
    pub fn resolve_absent(&self, cluster: Option<&str>, absent: Vec<Finding>, results: &mut Reports) {
        let (federated, others): (Vec<_>, Vec<_>) =
            absent.into_iter().partition(|found| is_federated(found.job.id.number));
        if !others.is_empty() {
            let clusters = [cluster.map(String::from)];
            results.failure =
                self.conclude(&clusters, others, true, results).err().or(results.failure.take());
        }
        if !federated.is_empty() {
            results.failure = self.resolve_federated(federated, results).err().or(results.failure.take());
        }
    }

    fn resolve_federated(&self, mut left: Vec<Finding>, results: &mut Reports) -> Result<()> {
        let clusters = self.clusters_of(&left[0].job.id)?;
        let (mut failure, life) = (None, self.api.site(SETTINGS_MAX_AGE)?.number_is_safe_for());
        for sibling in clusters.iter().skip(1) {
            let jobs = left.iter().map(|found| found.best_known().clone()).collect();
            let Ok(there) = ControllerQuery::new(self, sibling.as_deref(), Duration::ZERO)
                .run(jobs, None)
                .map_err(|error| failure = Some(error))
            else {
                continue;
            };
            let (mut there, now) = (there.into_iter(), self.api.now());
            left.retain_mut(|found| {
                match there.next().map_or(Observation::Undecided, |there| there.observation) {
                    // The first cluster said too long ago that the job had moved, so this may be another job with
                    // its number.
                    Observation::Listed(_)
                        if matches!(found.observation, Observation::Revoked(_))
                            && now - found.asked > life =>
                    {
                        true
                    }
                    Observation::Listed(status) => {
                        results.reports.push((found.job.clone(), Report::Known(status)));
                        false
                    }
                    Observation::Undecided => false,
                    // A sibling's record is used only if the job's first cluster has none.
                    observation @ Observation::Revoked(_)
                        if matches!(found.observation, Observation::Absent) =>
                    {
                        found.observation = observation;
                        true
                    }
                    _ => true,
                }
            });
        }
        if !left.is_empty() {
            self.conclude(&clusters, left, failure.is_none(), results)?;
        }
        failure.map_or(Ok(()), Err)
    }

    /// Whether `PrivateData` could hide the job from the caller.
    pub fn may_be_hidden(&self, found: &Finding, site: &SiteSettings) -> bool {
        site.has_private_jobs
            && !matches!(self.api.user(), Ok((0, _)))
            && self.owner_of(&found.job).is_none()
            && !found.listing.has_number(&found.job.id.local())
    }

    /// `all_answered` tells whether each of the clusters has said that it doesn't run the jobs.
    fn conclude(
        &self,
        clusters: &[Option<String>],
        found: Vec<Finding>,
        all_answered: bool,
        results: &mut Reports,
    ) -> Result<()> {
        let site = self.api.site(SETTINGS_MAX_AGE)?;
        let mut left = Vec::new();
        for found in found {
            let number = found.job.id.number;
            if self.may_be_hidden(&found, &site)
                && NUMBERS.contains(&number)
                && self.api.script(clusters[0].as_deref(), number)? == Script::OfAnotherUser
            {
                results.hidden = Some(hidden(&found.job));
            } else {
                left.push(found);
            }
        }
        let mut is_current =
            all_answered && (!site.has_accounting || self.has_just_caught_up(clusters, &site));
        let next_number =
            std::cell::LazyCell::new(|| self.api.site(Duration::ZERO).map(|site| site.next_number));
        loop {
            let numbers = left
                .iter()
                .map(|found| found.job.id.number)
                .filter(|number| NUMBERS.contains(number) || clusters.len() > 1);
            let ids: Vec<_> = numbers.collect::<BTreeSet<_>>().iter().map(u64::to_string).collect();
            let is_asked = site.has_accounting && !ids.is_empty();
            let history = if is_asked {
                self.history(clusters, &ids, false, sacct::TIMEOUT)?
            } else {
                History::default()
            };
            for found in std::mem::take(&mut left) {
                let (job, number) = (&found.job, found.job.id.number);
                let submission = history.of(found.best_known(), found.listing.array_status(&job.id.local()));
                // A cluster that hasn't answered may be running a later job with a bare id's number.
                let is_known = all_answered || found.best_known().last.is_some();
                let Some(report) = self
                    .report(&found, submission, is_current || all_answered && !is_asked)
                    .filter(|_| is_known)
                else {
                    left.push(found);
                    continue;
                };
                // Accounting hides other users' jobs too, and the request for a script can't name a task.
                let is_unseen = job.last.is_none()
                    && submission.is_none()
                    && (site.has_accounting || job.id.task.is_some());
                if is_unseen
                    && self.may_be_hidden(&found, &site)
                    && (clusters.len() > 1
                        || (*next_number).clone()?.is_none_or(|next| (1..next).contains(&number)))
                {
                    results.hidden = Some(hidden(job));
                } else {
                    results.reports.push((found.job, report));
                }
            }
            // A job that accounting lacks counts as lost only if accounting was up to date before it was asked.
            // So once it has caught up, it is asked again.
            let is_new = left.iter().any(|found| found.job.last.is_none());
            if is_current || !all_answered || left.is_empty() || !self.accounting_catches_up(clusters, is_new)
            {
                return Ok(());
            }
            is_current = true;
        }
    }

    /// Whether accounting was seen to be up to date a moment ago. That is enough, because a job that has been
    /// purged since then had ended before.
    fn has_just_caught_up(&self, clusters: &[Option<String>], site: &SiteSettings) -> bool {
        let (now, life) =
            (self.api.now(), site.longest_gap().map_or(CAUGHT_UP_LIFE, |gap| gap.min(CAUGHT_UP_LIFE)));
        self.state
            .lock()
            .caught_up
            .get(clusters)
            .is_some_and(|then| now.saturating_duration_since(*then) < life)
    }

    fn report(&self, found: &Finding, submission: Option<&RecordedJob>, is_current: bool) -> Option<Report> {
        let (job, id) = (&found.job, found.job.id.local());
        let listed =
            if let Observation::ArrayEnded(status) = &found.observation { Some(status) } else { None };
        let identity = listed.or(job.last.as_ref()).and_then(|status| status.identity.clone());
        let key = identity.as_deref().map(|identity| (job.id.clone(), identity.clone()));
        let array = key.and_then(|key| self.state.lock().whole_arrays.get(&key).cloned());
        let recorded = submission.map(|submission| &submission.runs);
        let cut = recorded.and_then(|runs| runs.cut_status(&id));
        let status = match recorded.and_then(|runs| runs.get(&id)).filter(|_| array.is_none()) {
            Some(status) if is_final(status) => Some(status.clone()),
            _ if !is_current => return None,
            // The federation still has it, and may be moving it between clusters.
            _ if matches!(found.observation, Observation::Revoked(_)) => return None,
            Some(status) => Some(status.clone()).filter(|status| status.has_ended()),
            // A list of tasks that sacct has cut is of those that never started, so they all ended alike.
            None if cut.is_some() => cut.filter(|status| status.has_ended()).cloned(),
            None if id.task.is_some() => None,
            None => {
                let tasks = recorded.map(|runs| runs.tasks(&id)).unwrap_or_default();
                array.unwrap_or_default().conclude(&tasks, listed)
            }
        };
        let identified = |status: Arc<Status>| Status {
            identity: identity.or(status.identity.clone()),
            ..Status::clone(&status)
        };
        Some(status.map_or(Report::Missing, |status| Report::Known(Arc::new(identified(status)))))
    }

    /// Waits a little for accounting if the caller `may_wait`. A busy controller often has a few records that it
    /// has not yet sent. A job that is followed is asked about again at the next poll, but for a new one the
    /// caller would get an error.
    pub fn accounting_catches_up(&self, clusters: &[Option<String>], may_wait: bool) -> bool {
        let mut pauses = CATCH_UP_PAUSES.into_iter().filter(|_| may_wait).map(Duration::from_millis);
        self.accounting_has_caught_up(clusters)
            || pauses.any(|pause| {
                self.api.sleep(pause);
                self.accounting_has_caught_up(clusters)
            })
    }

    fn accounting_has_caught_up(&self, clusters: &[Option<String>]) -> bool {
        let backlog = |cluster: &Option<String>| {
            self.api.statistics(cluster.as_deref()).map(|statistics| statistics.backlog)
        };
        let asked = self.api.now();
        let Ok(backlogs) = clusters.iter().map(backlog).collect::<Result<Option<Vec<_>>>>() else {
            return false;
        };
        let mut state = self.state.lock();
        let Some(backlogs) = backlogs else {
            return asked.saturating_duration_since(*state.backlog_unknown.get_or_insert(asked))
                >= BACKLOG_GRACE;
        };
        state.backlog_unknown = None;
        let has_caught_up = backlogs.iter().all(|backlog| *backlog == 0);
        state.caught_up.extend(has_caught_up.then(|| (clusters.to_vec(), asked)));
        has_caught_up
    }
}
