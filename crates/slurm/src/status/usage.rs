//! What ended jobs used. Only accounting knows, a moment after their end.

use std::time::Duration;

use drmaa_core::backend::Tracked;
use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::{JobId, Usage};

use super::history::History;
use super::tracker::Tracker;
use crate::api::SETTINGS_MAX_AGE;

/// How long a caller is kept waiting for figures that it may not even read.
const TIMEOUT: Duration = Duration::from_secs(6);
/// How long accounting is left alone after it has failed, or has lacked a job for that long. It doubles each time.
const PAUSES: std::ops::RangeInclusive<Duration> = Duration::from_secs(30)..=Duration::from_secs(1800);

impl Tracker {
    pub fn usage(&self, jobs: &[Tracked]) -> Vec<(JobId, Usage)> {
        let (pause, mut found) = (self.state.lock().usage_pause, Vec::new());
        let is_paused = pause.is_some_and(|(until, _)| self.api.now() < until);
        if jobs.is_empty()
            || is_paused
            || !self.api.site(SETTINGS_MAX_AGE).is_ok_and(|site| site.has_accounting)
        {
            return found;
        }
        let next_pause = self.await_usage(jobs, &mut found).err().map(|error| {
            log::warn!("can't tell what jobs used: {error}");
            let length = pause.map_or(*PAUSES.start(), |(_, length)| (2 * length).min(*PAUSES.end()));
            (self.api.now() + length, length)
        });
        self.state.lock().usage_pause = next_pause;
        found
    }

    /// Asks until the first job's figures are there.
    fn await_usage(&self, jobs: &[Tracked], found: &mut Vec<(JobId, Usage)>) -> Result<()> {
        let (first, began) = (&jobs[0], self.api.now());
        let clusters = self.clusters_of(&first.id)?;
        let mut wanted: Vec<_> = jobs.iter().filter(|job| job.id.cluster == first.id.cluster).collect();
        while let Some(left) = TIMEOUT.checked_sub(self.api.now() - began) {
            let ids: Vec<_> = wanted.iter().map(|job| job.id.local().to_string()).collect();
            let history = self.history(&clusters, &ids, true, left)?;
            wanted.retain(|job| {
                usage_in(&history, job).map(|usage| found.push((job.id.clone(), usage))).is_none()
            });
            if wanted.first() != Some(&first) {
                return Ok(());
            }
            self.api.sleep(
                ((self.api.now() - began) / 2).clamp(Duration::from_millis(50), Duration::from_secs(1)),
            );
        }
        Err(ErrorKind::Timeout.because(format!("accounting still lacks the end of job {}", first.id)))
    }
}

/// The figures of the run that ended the job. Those of an earlier run are there sooner.
fn usage_in(history: &History, job: &Tracked) -> Option<Usage> {
    let submission = history.of(job, None)?;
    // An array as a whole has no figures.
    if job.id.task.is_none() && submission.runs.is_array(&job.id.local()) {
        return Some(Usage::default());
    }
    let run = submission.runs.candidates(&job.id.local()).next()?;
    let is_last_run = job
        .last
        .as_ref()
        .is_none_or(|last| last.submitted == run.status.submitted || last.started == run.status.started);
    submission.usage.get(&run.raw_number).copied().filter(|_| is_last_run && run.status.has_ended())
}
