//! Finding the job of a submission that got no answer, so that it is not submitted twice.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use drmaa_core::backend::SentSubmission;
use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::{Identity, JobId};

use crate::api::{SETTINGS_MAX_AGE, Script, SlurmApi};
use crate::identity;
use crate::record::Record;
use crate::transport::squeue::Scope;

/// A controller that answers again may still be working through what piled up.
const SETTLING: Duration = Duration::from_secs(2);
/// How much older than the request a listed job may look and still be checked, in seconds. Each check is a request.
const CONTROLLER_MARGIN: i64 = 300;
/// The same in accounting, where one query covers all jobs.
const ACCOUNTING_MARGIN: i64 = 86_400;
/// Up to this many listed jobs are all checked, whatever the clocks say.
const FEW: usize = 100;

/// A search for the job of one request.
pub struct Reconciler {
    pub tag: u64,
    /// The session id that the job has, unless a wrapper around `sbatch` is in the way.
    pub session: Option<u32>,
    /// When the request was sent, and what this machine's clock said.
    sent: (Instant, i64),
    /// Where it was sent, as in `--clusters`.
    pub clusters: Option<String>,
    /// Jobs that are not the one. Those that have not been seen yet have no time of submission.
    pub checked: BTreeSet<(u64, Identity)>,
}

impl Reconciler {
    /// For a request that is about to be sent.
    pub fn new(api: &dyn SlurmApi, tag: u64, clusters: Option<&str>) -> Self {
        let sent = (api.now(), api.wall_clock());
        Self { tag, session: None, sent, clusters: clusters.map(Into::into), checked: BTreeSet::new() }
    }

    /// For a request that another process sent.
    pub fn sent_earlier(api: &dyn SlurmApi, sent: &SentSubmission) -> Self {
        Self { sent: (api.now(), sent.time), ..Self::new(api, sent.token, sent.clusters.as_deref()) }
    }

    /// The job, or `None` once it is certain that the request has made none so far.
    pub fn find_job(&mut self, api: &dyn SlurmApi, timeout: Duration) -> Result<Option<(JobId, Identity)>> {
        let (began, mut answered) = (api.now(), false);
        loop {
            let has_ended = api.end_submission(self.tag);
            let found = match self.list(api).and_then(|records| self.look_among(api, &records)) {
                Ok(None) if answered => self.look_among_purged(api),
                found => found,
            };
            match found {
                Ok(None) if !has_ended && api.is_closed() => {
                    return Err(ErrorKind::Communication.because("sbatch may still be running"));
                }
                Ok(None) if !answered => answered = has_ended,
                Err(error)
                    if error.kind != ErrorKind::Unsupported
                        && api.now() - began < timeout
                        && !api.is_closed() =>
                {
                    answered = false
                }
                settled => return settled,
            }
            api.sleep(SETTLING);
        }
    }

    pub fn list(&self, api: &dyn SlurmApi) -> Result<Vec<Record>> {
        api.list(self.clusters.as_deref(), &Scope::Own)
    }

    pub fn look_among(
        &mut self,
        api: &dyn SlurmApi,
        records: &[Record],
    ) -> Result<Option<(JobId, Identity)>> {
        let since = if self.session.is_none() && records.len() > FEW {
            self.earliest_time(api)? - CONTROLLER_MARGIN
        } else {
            0
        };
        let may_be_ours = |record: &&Record| match self.session {
            Some(session) => record.session == Some(session),
            None => record.submitted.is_none_or(|time| time >= since),
        };
        let candidates: Vec<_> = records.iter().rev().filter(may_be_ours).collect();
        for record in candidates {
            let key = (record.number, record.identity());
            let unseen = (record.number, Identity::new(key.1.uid, key.1.session, None));
            if self.checked.contains(&key) || self.checked.contains(&unseen) {
                continue;
            }
            let cluster = self.clusters.as_ref().map(|_| record.cluster.as_str());
            // A cluster that has passed a job on to a sibling may not have its script.
            let is_certain = record.session == Some(identity::session_of(self.tag))
                || self.session.is_some() && record.state == "REVOKED";
            let script = match is_certain {
                true => Script::Text(identity::tag_text(self.tag)),
                false if record.state == "REVOKED" => script_in_federation(api, cluster, record.raw_number)?,
                false => api.script(cluster, record.raw_number)?,
            };
            match script {
                Script::Text(text) if text.contains(&identity::tag_text(self.tag)) => {
                    let id = JobId { cluster: cluster.map(Into::into), ..JobId::new(record.number) };
                    return Ok(Some((id, key.1.with_tag(Some(self.tag)))));
                }
                // Another task of the array may still have it.
                Script::NoSuchJob => {}
                _ => _ = self.checked.insert(key),
            }
        }
        Ok(None)
    }

    /// The time that the controller's clock showed at the request, or an earlier one. That clock or ours may have
    /// been stepped since, so both are asked.
    fn earliest_time(&self, api: &dyn SlurmApi) -> Result<i64> {
        let cluster = self.clusters.as_deref().and_then(|names| names.split(',').next());
        let (now, age) = (api.statistics(cluster)?.now, (api.now() - self.sent.0).as_secs() as i64);
        Ok(now.map_or(self.sent.1, |now| self.sent.1.min(now - age)))
    }

    /// A short job may have come and gone, if the request is as old as `MinJobAge`.
    fn look_among_purged(&self, api: &dyn SlurmApi) -> Result<Option<(JobId, Identity)>> {
        let (site, clusters) = (api.site(SETTINGS_MAX_AGE)?, self.clusters.as_deref());
        // Another cluster has a `MinJobAge` of its own.
        if clusters.is_none() && site.min_job_age.is_none_or(|age| api.now() - self.sent.0 < age) {
            return Ok(None);
        } else if !site.has_accounting {
            return Err(ErrorKind::Unsupported.because("Slurm could have run and forgotten it by now"));
        }
        let has_caught_up =
            |cluster| api.statistics(cluster).is_ok_and(|statistics| statistics.backlog == Some(0));
        let is_current = clusters
            .map_or_else(|| has_caught_up(None), |names| names.split(',').map(Some).all(has_caught_up));
        let period = self.earliest_time(api)? - ACCOUNTING_MARGIN..i64::from(i32::MAX);
        match api.submitted_with(clusters, &identity::tag_text(self.tag), period)? {
            None if !is_current => {
                Err(ErrorKind::Communication.because("accounting is behind the controller"))
            }
            found => {
                let identity =
                    Identity::new(Some(api.user()?.0), self.session, None).with_tag(Some(self.tag));
                Ok(found.map(|id| (id, identity)))
            }
        }
    }
}

/// The script of a job that its cluster has passed on, from whichever of the federation's clusters has it.
fn script_in_federation(api: &dyn SlurmApi, cluster: Option<&str>, number: u64) -> Result<Script> {
    let siblings = api.federation(cluster)?;
    for member in [cluster].into_iter().chain(siblings.iter().skip(1).map(|name| Some(name.as_str()))) {
        match api.script(member, number)? {
            Script::Text(text) if !text.is_empty() => return Ok(Script::Text(text)),
            _ => {}
        }
    }
    Ok(Script::NoSuchJob)
}
