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
pub struct StoredTable<'a>(pub &'a SessionCore);

impl StoredTable<'_> {
    /// From now on the table keeps every member, and records the changes for [`SessionCore::next_changes`].
    pub fn start(self) -> Result<()> {
        self.0.with_table(|table| (table.is_stored, table.changes) = (true, Some(Vec::new())))
    }

    /// Records no more changes.
    pub fn stop(self) {
        let _ = self.0.with_table(|table| table.changes = None);
        self.0.monitor.wake_callers();
    }

    /// Sleeps until the table has recorded a change, or until the deadline. It gives false once there will be none.
    pub fn wait_for_changes(self, deadline: Option<Instant>) -> bool {
        let mut state = self.0.monitor.lock();
        loop {
            match self.0.table(&mut state).ok().and_then(|table| table.changes.as_ref()).map(Vec::is_empty) {
                Some(true) if !has_passed(deadline) => state = self.0.monitor.sleep(state, deadline),
                is_empty => return is_empty.is_some(),
            }
        }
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
        let (mut state, now, mut new) = (self.0.monitor.lock(), Instant::now(), Vec::new());
        let table = self.0.table(&mut state)?;
        let merge = |(id, record): (JobId, JobRecord)| {
            new.extend((!record.status.has_ended() && table.member(&id).is_none()).then(|| id.clone()));
            table.merge(&id, record, now)
        };
        let merged = jobs.into_iter().map(merge).collect();
        if !new.is_empty() {
            self.0.monitor.schedule_poll(&mut state, &new, Urgency::Queued);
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
