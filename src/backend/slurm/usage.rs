//! What ended jobs used. Only accounting knows, a moment after their end.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{Slurm, accounting};
use crate::error::Result;
use crate::job::{JobId, Usage};

/// How long a caller is kept waiting for figures that it may not even read.
const PATIENCE: Duration = Duration::from_secs(6);
/// How long accounting is left alone after it has failed, or has lacked a job for that long.
const PAUSE: Duration = Duration::from_secs(30);

impl Slurm {
    pub(super) fn usage_of(&self, jobs: &[JobId]) -> Vec<(JobId, Usage)> {
        let is_paused = self.usage_failed.lock().is_some_and(|then| then.elapsed() < PAUSE);
        let mut found = Vec::new();
        if jobs.is_empty() || is_paused || !self.site().is_ok_and(|site| site.has_accounting) {
            return found;
        }
        if let Err(error) = self.await_usage(jobs, &mut found) {
            log::warn!("can't tell what jobs used: {error}");
            *self.usage_failed.lock() = Some(Instant::now());
        }
        found
    }

    /// Asks until the first job's figures are there.
    fn await_usage(&self, jobs: &[JobId], found: &mut Vec<(JobId, Usage)>) -> Result<()> {
        let (first, began) = (&jobs[0], Instant::now());
        let mut wanted: BTreeSet<_> = jobs.iter().filter(|id| id.cluster == first.cluster).cloned().collect();
        while let Some(left) = PATIENCE.checked_sub(began.elapsed()) {
            let ids: Vec<_> =
                wanted.iter().map(|id| JobId { cluster: None, ..id.clone() }.to_string()).collect();
            for account in
                accounting::query(&self.commands.within(left), first.cluster.as_deref(), &ids, true)?
            {
                let by_task = JobId {
                    number: account.record.number,
                    ..first.with_task(account.record.tasks.parse().ok())
                };
                let by_number = JobId { number: account.record.raw_number, ..first.with_task(None) };
                found.extend(account.usage.and_then(|usage| {
                    Some((wanted.take(&by_task).or_else(|| wanted.take(&by_number))?, usage))
                }));
            }
            if !wanted.contains(first) {
                return Ok(());
            }
            std::thread::sleep(
                (began.elapsed() / 2).clamp(Duration::from_millis(50), Duration::from_secs(1)),
            );
        }
        Err(crate::ErrorKind::Timeout.because(format!("accounting still lacks the end of job {first}")))
    }
}
