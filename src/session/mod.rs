//! The core: a session submits jobs to a backend, follows them, and waits for them.

mod control;
mod jobs;
mod missing;
mod monitor;
mod schedule;
mod wait;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use control::Controlled;
pub use missing::was_given_up;
pub use wait::Stage;

use crate::backend::{Backend, Choice, Contact, Report};
use crate::config::{Category, Config, MissingJobs};
use crate::error::{ErrorKind, Result};
use crate::job::{JobId, JobSpec, Status};
use crate::spread::Spreader;
use crate::sys::sync::Guard;
use jobs::{JobSet, Origin};
use monitor::{Board, Monitor};
use schedule::Activity;

/// A set of jobs on one backend. Share it between threads in an [`Arc`]; dropping it closes it.
///
/// ```
/// use drmaa::{JobSpec, Session};
///
/// let session = Session::open(Some("dummy:exit=3"))?;
/// let jobs = session.submit(&JobSpec::new("simulate", ["--steps", "10"]))?;
/// let status = session.wait(&jobs[0], None)?;
/// assert_eq!(status.outcome().unwrap().to_string(), "exit status 3");
/// # Ok::<(), drmaa::Error>(())
/// ```
pub struct Session {
    monitor: Arc<Monitor>,
    key: u64,
    choice: Choice,
    spreader: Spreader,
}

impl Session {
    /// Opens a session with the configuration from the usual files. `None` picks the default contact.
    pub fn open(contact: Option<&str>) -> Result<Self> {
        Self::open_with(contact, Config::load()?)
    }

    pub fn open_with(contact: Option<&str>, config: Config) -> Result<Self> {
        let choice = Contact::choose(contact, &config)?;
        log::debug!("opening {}: {}", choice.contact, choice.why);
        let (monitor, key) = Monitor::join(&choice.contact, &Arc::new(config))?;
        if choice.is_fallback {
            crate::logging::to_stderr(
                "drmaa: no Slurm was found, so jobs run on this machine (DRMAA_CONTACT=local says so explicitly)",
            );
        }
        Ok(Self { monitor, key, choice, spreader: Spreader::default() })
    }

    /// Ends the session. Its jobs carry on, and calls that wait for them fail with [`ErrorKind::NoSession`].
    pub fn close(&self) {
        self.monitor.leave(self.key);
    }

    /// The contact, and what chose it.
    pub fn choice(&self) -> &Choice {
        &self.choice
    }

    /// For questions about the scheduler that don't concern this session's jobs.
    pub fn backend(&self) -> &dyn Backend {
        &*self.monitor.backend
    }

    pub fn config(&self) -> Result<Arc<Config>> {
        self.with_set(|set| set.config.clone())
    }

    /// Changes the configuration. What the backend read when it started stays as it was.
    pub fn reconfigure(&self, change: impl FnOnce(&mut Config) -> Result<()>) -> Result<()> {
        let mut config = Config::clone(&*self.config()?);
        change(&mut config)?;
        let mut board = self.monitor.lock();
        (board.wants_thread, board.schedule.pool_delay) = (config.wait_thread, config.pool_delay);
        self.set(&mut board)?.config = Arc::new(config);
        self.monitor.touch(&mut board, &[], Activity::Held);
        Ok(())
    }

    /// The job as the backend would get it: checked, and with its category's options.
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

    /// Submits a job or an array, and gives one id for each task, in the order of the indices.
    pub fn submit(&self, spec: &JobSpec) -> Result<Vec<JobId>> {
        let spec = self.resolve(spec)?;
        let submitted = if spec.placements.is_empty() {
            self.backend().submit(&spec)?
        } else {
            self.spreader.submit(self.backend(), &spec, self.config()?.cache_job_state)?
        };
        log::debug!("submitted {} job(s) from {}", submitted.ids.len(), submitted.ids[0]);
        let (mut board, now) = (self.monitor.lock(), Instant::now());
        // If the session closed meanwhile the job exists all the same, so the caller still gets its id.
        if let Ok(set) = self.set(&mut board) {
            for id in &submitted.ids {
                set.insert(id.clone(), submitted.status.clone(), Origin::Member, now);
            }
            self.monitor.touch(&mut board, &submitted.ids, Activity::of(submitted.status.state));
        }
        Ok(submitted.ids)
    }

    /// Makes jobs members, from the status that was last stored for each. A job that the scheduler
    /// has forgotten since then ends by the missing-job policy.
    pub fn restore(&self, jobs: impl IntoIterator<Item = (JobId, Arc<Status>)>) -> Result<()> {
        let jobs: Vec<_> = jobs.into_iter().collect();
        let (mut board, now) = (self.monitor.lock(), Instant::now());
        let set = self.set(&mut board)?;
        let mut unfinished = Vec::new();
        for (id, status) in jobs {
            if set.get(&id).is_none_or(|entry| entry.origin != Origin::Member) {
                let has_ended = status.has_ended();
                set.insert(id.clone(), status, Origin::Member, now);
                if !has_ended {
                    set.doubt(&id, now);
                    unfinished.push(id);
                }
            }
        }
        self.monitor.touch(&mut board, &unfinished, Activity::Queued);
        Ok(())
    }

    /// Drops all that is known of these jobs.
    pub fn forget(&self, jobs: &[JobId]) -> Result<()> {
        self.with_set(|set| jobs.iter().for_each(|id| set.remove(id)))
    }

    /// The jobs that were submitted or restored and are not reaped, in order of id.
    pub fn members(&self) -> Result<Vec<JobId>> {
        self.with_set(|set| set.members())
    }

    /// Any job's status, at most `cache_job_state` old; in an outage, the last known one. A job that
    /// the scheduler has never heard of is reported as lost.
    pub fn status(&self, job: &JobId) -> Result<Arc<Status>> {
        Ok(self.statuses(std::slice::from_ref(job))?.remove(0))
    }

    /// [`Self::status`] for many jobs, with one query.
    pub fn statuses(&self, jobs: &[JobId]) -> Result<Vec<Arc<Status>>> {
        let asked = Instant::now();
        let unknown = self.adopt(jobs)?;
        let mut board = self.refresh(self.monitor.lock(), jobs, asked, None)?;
        let set = self.set(&mut board)?;
        let lost = || Arc::new(missing::conclude(&Status::default(), None, MissingJobs::Fail).0);
        let statuses =
            jobs.iter().map(|id| set.get(id).map_or_else(lost, |entry| entry.status.clone())).collect();
        for id in unknown {
            if set.get(&id).is_none() {
                set.insert(id, lost(), Origin::Unknown, asked);
            }
        }
        jobs.iter().for_each(|id| set.mark_told(id));
        Ok(statuses)
    }

    /// The statuses as they stand, without asking the scheduler.
    pub fn last_known(&self, jobs: &[JobId]) -> Result<Vec<Option<Arc<Status>>>> {
        self.with_set(|set| jobs.iter().map(|id| set.get(id).map(|entry| entry.status.clone())).collect())
    }

    /// Whether the scheduler knows the job, or did when the session first met it.
    pub fn exists(&self, job: &JobId) -> Result<bool> {
        self.adopt(std::slice::from_ref(job))?;
        self.with_set(|set| set.get(job).is_some_and(|entry| entry.origin != Origin::Unknown))
    }

    /// Completes an ended job's status with what it used, where the backend needs a query of its own
    /// for that. The query covers the session's other ended jobs too.
    pub fn measure(&self, job: &JobId) -> Result<()> {
        const BATCH: usize = 2000;
        let batch: Vec<_> = self.with_set(|set| match set.get(job) {
            Some(entry) if !entry.measured && entry.status.has_ended() && entry.status.started.is_some() => {
                std::iter::once(job)
                    .chain(set.unmeasured().filter(|id| *id != job))
                    .take(BATCH)
                    .cloned()
                    .collect()
            }
            _ => Vec::new(),
        })?;
        if batch.is_empty() {
            return Ok(());
        }
        let usage = self.backend().usage(&batch);
        self.with_set(|set| {
            // An empty answer means that there is no such query, or that it is failing: don't repeat it per job.
            let settled = if usage.is_empty() { &batch[..] } else { &batch[..1] };
            settled.iter().for_each(|id| set.set_usage(id, None));
            usage.iter().for_each(|(id, usage)| set.set_usage(id, Some(*usage)));
        })
    }

    /// Starts recording each change of a job's state, for [`Self::next_changes`].
    pub fn record_changes(&self) -> Result<()> {
        self.with_set(|set| _ = set.changes.get_or_insert_default())
    }

    /// The changes since the last call, oldest first. It waits for one, and gives none at the timeout.
    /// It causes no polls.
    pub fn next_changes(&self, timeout: Option<Duration>) -> Result<Vec<(JobId, Arc<Status>)>> {
        let (mut board, deadline) = (self.monitor.lock(), wait::deadline(timeout));
        loop {
            let changes = self.set(&mut board)?.changes.as_mut().map(std::mem::take).unwrap_or_default();
            if !changes.is_empty() || wait::has_passed(deadline) {
                return Ok(changes);
            }
            board = self.monitor.sleep(board, deadline);
        }
    }

    fn set<'a>(&self, board: &'a mut Board) -> Result<&'a mut JobSet> {
        board
            .sets
            .get_mut(&self.key)
            .ok_or_else(|| ErrorKind::NoSession.because("the session has been closed"))
    }

    fn with_set<T>(&self, work: impl FnOnce(&mut JobSet) -> T) -> Result<T> {
        self.set(&mut self.monitor.lock()).map(work)
    }

    /// Starts following those of `jobs` that are new to the session. Gives the ones that don't exist.
    fn adopt(&self, jobs: &[JobId]) -> Result<Vec<JobId>> {
        let (new, max_age): (Vec<_>, _) = self.with_set(|set| {
            (jobs.iter().filter(|id| set.get(id).is_none()).cloned().collect(), set.config.cache_job_state)
        })?;
        if new.is_empty() {
            return Ok(new);
        }
        let reports = self.backend().look_up(&new, max_age)?;
        if reports.len() < new.len() {
            return Err(
                ErrorKind::Communication.because("the scheduler can't tell yet what became of the job")
            );
        }
        let (mut board, now) = (self.monitor.lock(), Instant::now());
        let set = self.set(&mut board)?;
        let (mut adopted, mut unknown, mut activity) = (Vec::new(), Vec::new(), Activity::Held);
        for (id, report) in reports {
            match report {
                _ if set.get(&id).is_some() => {}
                Report::Missing => unknown.push(id),
                Report::Known(status) => {
                    activity = activity.max(Activity::of(status.state));
                    adopted.extend((!status.has_ended()).then(|| id.clone()));
                    set.insert(id, status, Origin::Adopted, now);
                }
            }
        }
        if !adopted.is_empty() {
            self.monitor.touch(&mut board, &adopted, activity);
        }
        Ok(unknown)
    }

    /// Sees to it that the status of each of `jobs` dates from no earlier than `max_age` before `asked`,
    /// unless the scheduler is unreachable. The default age is `cache_job_state`.
    fn refresh<'a>(
        &'a self,
        mut board: Guard<'a, Board>,
        jobs: &[JobId],
        asked: Instant,
        max_age: Option<Duration>,
    ) -> Result<Guard<'a, Board>> {
        let mut polled_here = false;
        loop {
            let polled = board.polled;
            let set = self.set(&mut board)?;
            let (max_age, pool_delay) =
                (max_age.unwrap_or(set.config.cache_job_state), set.config.pool_delay);
            let is_fresh = |entry: &jobs::Entry| {
                // Counted from its start, a slow poll would be out of date on arrival.
                let polled = polled
                    .filter(|(began, _)| *began >= entry.touched)
                    .map(|(began, ended)| if max_age.is_zero() { began } else { ended });
                let known_at = polled.or((!entry.stale).then_some(entry.touched));
                entry.status.has_ended()
                    || known_at.is_some_and(|moment| asked.saturating_duration_since(moment) <= max_age)
            };
            if polled_here || jobs.iter().filter_map(|id| set.get(id)).all(is_fresh) {
                return Ok(board);
            }
            // Each attempt in an outage takes seconds, so a loop over many jobs must not make one per job.
            if let Some((failed, _)) = board.failure
                && (board.has_thread() || board.polling || failed.elapsed() < pool_delay)
            {
                self.monitor.reschedule(&mut board, |schedule| schedule.cued(Instant::now()));
                return Ok(board);
            }
            polled_here = !board.polling;
            board = if polled_here { self.monitor.poll(board) } else { self.monitor.sleep(board, None) };
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_wake_up_is_lost_as_the_session_empties_and_fills() {
        for wait_thread in [true, false] {
            let session =
                Session::open_with(Some("dummy"), Config { wait_thread, ..Config::default() }).unwrap();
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
