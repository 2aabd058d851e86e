//! What the storage of a DRMAA 2 session needs of the job table. The table stays the only place that has a job's
//! state: the storage writes its records out, and brings in those of other processes.

use std::time::Instant;

use super::SessionCore;
use super::schedule::Urgency;
use super::table::JobRecord;
use crate::deadline::has_passed;
use crate::error::Result;
use crate::job::JobId;

#[derive(Clone, Copy)]
pub struct TableAccess<'a>(pub &'a SessionCore);

impl TableAccess<'_> {
    /// From now on the table keeps every member, and records the changes for [`SessionCore::next_changes`].
    pub fn start_recording(self) -> Result<()> {
        self.0.with_table(|table| (table.is_stored, table.changes) = (true, Some(Vec::new())))
    }

    /// Records no more changes.
    pub fn stop_recording(self) {
        let _ = self.0.with_table(|table| table.changes = None);
        self.0.monitor.wake_callers();
    }

    /// Sleeps until a job has changed since the last call, or until the deadline. It gives false once changes are no
    /// longer recorded.
    pub fn wait_for_changes(self, deadline: Option<Instant>) -> bool {
        let mut state = self.0.monitor.lock();
        while let Some(table) = self.0.table(&mut state).ok().filter(|table| table.changes.is_some()) {
            if std::mem::take(&mut table.needs_saving) || has_passed(deadline) {
                return true;
            }
            state = self.0.monitor.sleep(state, deadline);
        }
        false
    }

    /// Ends the current or the next [`Self::wait_for_changes`].
    pub fn request_save(self) {
        let _ = self.0.with_table(|table| table.needs_saving = true);
        self.0.monitor.wake_callers();
    }

    /// The records of those of the jobs that are members.
    pub fn records<'a>(
        self,
        jobs: impl IntoIterator<Item = &'a JobId>,
    ) -> Result<Vec<(&'a JobId, JobRecord)>> {
        self.0.with_table(|table| jobs.into_iter().filter_map(|id| Some((id, table.record(id)?))).collect())
    }

    /// Takes in stored jobs. Tells for each whether the table has nothing more to store of it.
    pub fn merge(self, jobs: Vec<(JobId, JobRecord)>) -> Result<Vec<bool>> {
        let (mut state, now, mut stale) = (self.0.monitor.lock(), Instant::now(), Vec::new());
        let table = self.0.table(&mut state)?;
        let merge = |(id, record): (JobId, JobRecord)| {
            let has_nothing_to_store = table.merge(&id, record, now);
            stale.extend(
                table.get(&id).is_some_and(|entry| entry.stale && !entry.status.has_ended()).then_some(id),
            );
            has_nothing_to_store
        };
        let merged = jobs.into_iter().map(merge).collect();
        if !stale.is_empty() {
            self.0.monitor.schedule_poll(&mut state, &stale, Urgency::Queued);
        }
        self.0.monitor.wake_callers();
        Ok(merged)
    }

    /// Notes that the jobs are about to be terminated, or that they were not after all. Gives the unfinished ones.
    pub fn set_terminating(self, jobs: &[JobId], is_terminating: bool) -> Result<Vec<JobId>> {
        self.0.with_table(|table| {
            jobs.iter().filter(|id| table.set_terminating(id, is_terminating)).cloned().collect()
        })
    }
}
