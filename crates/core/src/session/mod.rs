//! The core: a session submits jobs to a backend, follows them, and waits for them.

mod control;
mod deferred;
mod missing;
mod monitor;
mod monitor_state;
mod refresh;
mod retry;
mod schedule;
mod stored;
mod table;
mod wait;

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::backend::{Backend, Notifier, Submitted};
use crate::config::{Category, Config, MissingJobs};
use crate::deadline;
use crate::error::{Error, Result};
use crate::job::{JobId, JobSpec, Status};
use crate::spread::Spreader;
use monitor::Monitor;
use monitor_state::MonitorState;
use schedule::Urgency;
use table::{JobTable, Origin};

pub use control::Controlled;
pub use missing::was_given_up;
pub use stored::TableAccess;
pub use table::JobRecord;
pub use wait::Stage;

/// One job table, and the backend that its jobs are on.
pub struct SessionCore {
    monitor: Arc<Monitor>,
    /// Which of the monitor's tables is this session's.
    key: u64,
    spreader: Spreader,
}

/// The backend of an open session, for other sessions to join. It doesn't keep the backend open.
#[derive(Clone)]
pub struct SharedBackend(Weak<Monitor>);

impl SharedBackend {
    pub fn of(session: &SessionCore) -> Self {
        Self(Arc::downgrade(&session.monitor))
    }

    pub fn is_open(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// A new session on the backend, unless its last session has closed.
    pub fn join(&self, config: &Arc<Config>) -> Option<SessionCore> {
        let monitor = self.0.upgrade()?;
        let key = Some(monitor.lock()).filter(|state| !state.tables.is_empty())?.add_table(config);
        Some(SessionCore { monitor, key, spreader: Spreader::default() })
    }
}

impl SessionCore {
    #[doc(hidden)]
    pub fn start(
        config: Arc<Config>,
        open: impl FnOnce(Notifier) -> Result<Arc<dyn Backend>>,
    ) -> Result<Self> {
        let monitor = Monitor::start(&config, open)?;
        let key = monitor.lock().add_table(&config);
        Ok(Self { monitor, key, spreader: Spreader::default() })
    }

    /// Ends the session. Its jobs carry on, and calls that wait for them fail with [`ErrorKind::NoSession`].
    pub fn close(&self) {
        self.monitor.leave(self.key);
    }

    /// For questions about the scheduler that don't concern this session's jobs.
    pub fn backend(&self) -> &dyn Backend {
        &*self.monitor.backend
    }

    pub fn config(&self) -> Result<Arc<Config>> {
        self.with_table(|table| table.config.clone())
    }

    /// Changes the configuration. What the backend read when it started stays as it was.
    pub fn reconfigure(&self, change: impl FnOnce(&mut Config) -> Result<()>) -> Result<()> {
        let mut config = Config::clone(&*self.config()?);
        change(&mut config)?;
        let mut state = self.monitor.lock();
        self.table(&mut state)?.config = Arc::new(config);
        state.apply_configs();
        self.monitor.schedule_poll(&mut state, &[], Urgency::Idle);
        Ok(())
    }

    /// Checks the job, and adds its category's options to it, as a submission does first.
    pub fn resolve(&self, spec: &JobSpec) -> Result<JobSpec> {
        let mut spec = spec.clone();
        match self.config()?.category(spec.category.as_deref())? {
            Some(Category::Options(options)) => spec.native.insert(0, options.clone()),
            Some(Category::Alternatives(placements)) if spec.placements.is_empty() => {
                spec.placements = placements.clone()
            }
            _ => {}
        }
        spec.check()?;
        Ok(spec)
    }

    /// The job as a backend gets it: resolved, and with its native specification parsed.
    #[doc(hidden)]
    pub fn prepare(&self, spec: &JobSpec) -> Result<JobSpec> {
        self.resolve(spec)?.with_native_parsed()
    }

    /// Submits a job or an array, and gives one id for each task, in the order of the indices.
    pub fn submit(&self, spec: &JobSpec) -> Result<Vec<JobId>> {
        self.submit_prepared(&self.prepare(spec)?)
    }

    fn submit_prepared(&self, spec: &JobSpec) -> Result<Vec<JobId>> {
        let mut jobs: Vec<_> = if spec.placements.is_empty() {
            let Submitted { ids, status } = self.backend().submit(spec)?;
            ids.into_iter().map(|id| (id, status.clone())).collect()
        } else {
            self.spreader.submit_tasks(self.backend(), spec, self.config()?.cache_job_state)?
        };
        log::debug!("submitted {} job(s) from {}", jobs.len(), jobs[0].0);
        let (mut state, now) = (self.monitor.lock(), Instant::now());
        // If the session closed meanwhile the job exists all the same, so the caller still gets its id.
        let Ok(table) = self.table(&mut state) else {
            return Ok(jobs.into_iter().map(|(id, _)| id).collect());
        };
        // Where the table still has a job with the same number, the new ids end in `@2`, `@3` and so on. A spread
        // array has several numbers.
        let numbers: BTreeSet<_> = jobs
            .iter()
            .filter(|(_, status)| status.identity.is_some())
            .map(|(id, _)| id.with_task(None))
            .collect();
        let is_free =
            |reuse: &u32| !numbers.iter().any(|id| table.is_taken(&JobId { reuse: *reuse, ..id.clone() }));
        let adopted = table.id_if_adopted(&jobs[0].0, &jobs[0].1).map(|id| id.reuse);
        let reuse = adopted.or_else(|| [0].into_iter().chain(2..).find(is_free)).unwrap_or_default();
        jobs.iter_mut().for_each(|(id, _)| id.reuse = reuse);
        let (ids, urgency): (Vec<_>, _) =
            (jobs.iter().map(|(id, _)| id.clone()).collect(), Urgency::of(jobs[0].1.state));
        jobs.retain(|(id, _)| adopted.is_none() || table.member(id).is_none());
        jobs.into_iter().for_each(|(id, status)| table.insert(id, status, Origin::Member, now));
        self.monitor.schedule_poll(&mut state, &ids, urgency);
        Ok(ids)
    }

    /// Says that the caller is going to wait for the jobs that it submits, so that their ends are worth hearing
    /// of at once. The first wait says so too.
    pub fn expect_waits(&self) {
        self.backend().expect_waits();
    }

    /// Makes jobs members, from the status that was last stored for each. A job that the scheduler
    /// has forgotten since then ends by the missing-job policy.
    pub fn restore(&self, jobs: impl IntoIterator<Item = (JobId, Arc<Status>)>) -> Result<()> {
        let jobs: Vec<_> = jobs.into_iter().collect();
        let (mut state, now) = (self.monitor.lock(), Instant::now());
        let table = self.table(&mut state)?;
        let mut unfinished = Vec::new();
        for (id, status) in jobs {
            if table.member(&id).is_none() {
                let has_ended = status.has_ended();
                table.insert(id.clone(), status, Origin::Member, now);
                if !has_ended {
                    table.mark_stale(&id, now);
                    unfinished.push(id);
                }
            }
        }
        self.monitor.schedule_poll(&mut state, &unfinished, Urgency::Queued);
        Ok(())
    }

    /// Drops all that is known of these jobs.
    pub fn forget(&self, jobs: &[JobId]) -> Result<()> {
        self.with_table(|table| jobs.iter().for_each(|id| table.remove(id)))
    }

    /// The jobs that were submitted or restored and are not reaped, in order of id.
    pub fn members(&self) -> Result<Vec<JobId>> {
        self.with_table(|table| table.members())
    }

    /// Any job's status, at most `cache_job_state` old; in an outage, the last known one. A job that
    /// the scheduler has never heard of is reported as lost.
    pub fn status(&self, job: &JobId) -> Result<Arc<Status>> {
        Ok(self.statuses(std::slice::from_ref(job))?.remove(0))
    }

    /// [`Self::status`] for many jobs, with one query.
    pub fn statuses(&self, jobs: &[JobId]) -> Result<Vec<Arc<Status>>> {
        let asked = Instant::now();
        let unknown = self.adopt(jobs, None)?;
        let mut state = self.refresh(self.monitor.lock(), jobs, asked, None, None)?;
        let table = self.table(&mut state)?;
        let lost = || Arc::new(missing::conclude(&Status::default(), None, MissingJobs::Fail));
        let statuses =
            jobs.iter().map(|id| table.get(id).map_or_else(lost, |entry| entry.status.clone())).collect();
        for id in &unknown {
            if table.get(id).is_none() {
                table.insert(id.clone(), lost(), Origin::Unknown, asked);
            }
        }
        jobs.iter().for_each(|id| table.mark_reported(id));
        drop(state);
        missing::log_lost(&unknown);
        Ok(statuses)
    }

    /// The statuses as they stand, without asking the scheduler.
    pub fn last_known(&self, jobs: &[JobId]) -> Result<Vec<Option<Arc<Status>>>> {
        self.with_table(|table| {
            jobs.iter().map(|id| table.get(id).map(|entry| entry.status.clone())).collect()
        })
    }

    /// Why the statuses may be out of date, if the last poll failed.
    pub fn outage(&self) -> Option<Error> {
        self.monitor.lock().last_error().cloned()
    }

    /// Polls now, so that the jobs' statuses are from after this call began. It fails in an outage.
    pub fn poll_now(&self, jobs: &[JobId]) -> Result<()> {
        let state = self.refresh(self.monitor.lock(), jobs, Instant::now(), Some(Duration::ZERO), None)?;
        state.last_error().cloned().map_or(Ok(()), Err)
    }

    /// Whether the scheduler knows the job, or did when the session first met it.
    pub fn exists(&self, job: &JobId) -> Result<bool> {
        self.adopt(std::slice::from_ref(job), None)?;
        self.with_table(|table| table.get(job).is_some_and(|entry| entry.origin != Origin::Unknown))
    }

    /// Completes an ended job's status with what it used, where the backend needs a query of its own
    /// for that. The query covers the session's other ended jobs too.
    pub fn measure(&self, job: &JobId) -> Result<()> {
        self.measure_by(job, None)
    }

    /// Starts recording each change of a job's state, for [`Self::next_changes`].
    pub fn record_changes(&self) -> Result<()> {
        self.with_table(|table| _ = table.changes.get_or_insert_default())
    }

    /// The changes since the last call, oldest first. It waits for one, and gives none at the timeout.
    /// It causes no polls.
    pub fn next_changes(&self, timeout: Option<Duration>) -> Result<Vec<(JobId, Arc<Status>)>> {
        let (mut state, deadline) = (self.monitor.lock(), deadline::after(timeout));
        loop {
            let changes = self.table(&mut state)?.changes.as_mut().map(std::mem::take).unwrap_or_default();
            if !changes.is_empty() || deadline::has_passed(deadline) {
                return Ok(changes);
            }
            state = self.monitor.sleep(state, deadline);
        }
    }

    fn table<'a>(&self, state: &'a mut MonitorState) -> Result<&'a mut JobTable> {
        state.table(self.key)
    }

    fn with_table<T>(&self, work: impl FnOnce(&mut JobTable) -> T) -> Result<T> {
        self.table(&mut self.monitor.lock()).map(work)
    }
}

impl Drop for SessionCore {
    fn drop(&mut self) {
        self.close();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::ContactSettings;
    use crate::backend::dummy::Dummy;

    fn on_dummy(settings: &str, config: Config) -> Result<SessionCore> {
        let settings = ContactSettings::new("dummy", settings);
        SessionCore::start(Arc::new(config), |notify| {
            Ok(Arc::new(Dummy::open(&settings, &Config::default(), notify)?))
        })
    }

    #[test]
    fn one_sessions_settings_hold_back_no_other() {
        let watching = on_dummy("exit=9", Config::default()).unwrap();
        let other = SharedBackend::of(&watching).join(&Arc::default()).unwrap();
        let slow_down = |config: &mut Config| {
            (config.wait_thread, config.pool_delay) = (false, Duration::from_secs(9999));
            Ok(())
        };
        other.reconfigure(slow_down).unwrap();
        assert_eq!(watching.monitor.lock().schedule.pool_delay, Config::default().pool_delay);
        watching.record_changes().unwrap();
        watching.submit(&JobSpec::new("true", [""; 0])).unwrap();
        assert!(!watching.next_changes(Some(Duration::from_secs(60))).unwrap().is_empty());
    }

    #[test]
    fn no_wake_up_is_lost_as_the_session_empties_and_fills() {
        for wait_thread in [true, false] {
            let session = on_dummy("", Config { wait_thread, ..Config::default() }).unwrap();
            let work = |seed| {
                let mut random = fastrand::Rng::with_seed(seed);
                for _ in 0..150 {
                    let job = session.submit(&JobSpec::new("true", [""; 0])).unwrap().remove(0);
                    session.wait(&job, Some(Duration::from_secs(60))).unwrap();
                    std::thread::sleep(Duration::from_micros(random.u64(..2000)));
                }
            };
            std::thread::scope(|threads| (0..3).for_each(|seed| _ = threads.spawn(move || work(seed))));
        }
    }
}
