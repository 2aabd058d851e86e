//! The outcomes that other pools in the state directory have recorded, such as those of another login node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use drmaa_core::backend::Report;
use drmaa_core::error::Result;
use drmaa_core::job::{Cause, JobKey, Status};
use drmaa_core::sys::host;
use drmaa_core::sys::sync::Mutex;

use crate::dispatcher::queries::Queries;
use crate::dispatcher::view::{Stamp, View};
use crate::pool_dir::{self, PoolDir, VISIBLE_WITHIN};
use crate::work::Scaling;

/// For how long it is trusted that a pool's files are unchanged, and that its allocation goes on.
const FILES_MAX_AGE: Duration = Duration::from_millis(500);
const ALLOCATION_MAX_AGE: Duration = Duration::from_secs(10);
const MAX_REMEMBERED: usize = 4;
const MAX_MISSED: usize = 100_000;

/// Tells whether a pool serves one allocation, and that is over.
pub type HasEnded = Box<dyn Fn(&PoolDir) -> bool + Send + Sync>;

pub struct OtherPools {
    own: PoolDir,
    pub has_ended: HasEnded,
    remembered: Mutex<BTreeMap<String, Recorded>>,
    /// When each number that no file shows was first asked for.
    missed: Mutex<BTreeMap<u64, Instant>>,
}

#[derive(Clone)]
struct Recorded {
    stamp: Stamp,
    stamped: Instant,
    /// When it was asked whether its allocation had ended, if that was needed.
    asked: Option<Instant>,
    jobs: Arc<BTreeMap<JobKey, Arc<Status>>>,
    /// It had no other jobs when it wrote the files that this machine sees.
    is_whole: bool,
    /// It will never have others.
    is_final: bool,
}

impl OtherPools {
    pub fn new(own: PoolDir) -> Self {
        Self { own, has_ended: Box::new(|_| false), remembered: Mutex::default(), missed: Mutex::default() }
    }

    /// Fails unless the job has ended, or certainly doesn't exist.
    pub fn report(&self, job: JobKey, pool: &str) -> Result<Report> {
        let recorded = self.recorded(pool).ok_or_else(|| pool_dir::out_of_reach(job, pool))?;
        match recorded.jobs.get(&job) {
            Some(status) if status.has_ended() => Ok(Report::Known(status.clone())),
            None if recorded.is_final || recorded.has_passed(job.number) => Ok(Report::Missing),
            None if recorded.is_whole && self.has_been_missed_for_long(job.number) => Ok(Report::Missing),
            None if recorded.is_whole => Err(pool_dir::not_visible(job)),
            _ => Err(pool_dir::out_of_reach(job, pool)),
        }
    }

    fn has_been_missed_for_long(&self, number: u64) -> bool {
        let mut missed = self.missed.lock();
        if missed.len() > MAX_MISSED {
            missed.pop_first();
        }
        missed.entry(number).or_insert_with(Instant::now).elapsed() > VISIBLE_WITHIN
    }

    pub fn tasks(&self, array: u64, pool: &str) -> Vec<JobKey> {
        self.recorded(pool)
            .iter()
            .flat_map(|it| it.with_number(array))
            .filter(|key| key.task.is_some())
            .collect()
    }

    /// `None` if its files can't be read.
    fn recorded(&self, pool: &str) -> Option<Recorded> {
        let (dir, now) = (self.own.sibling(pool), Instant::now());
        let last = self.remembered.lock().get(pool).cloned();
        let last = last.filter(|last| last.asked.is_none_or(|asked| now < asked + ALLOCATION_MAX_AGE));
        if let Some(last) = last.as_ref().filter(|last| now < last.stamped + FILES_MAX_AGE) {
            return Some(last.clone());
        }
        let recorded = match Stamp::of(&dir, None) {
            // Its outcomes were too old to keep.
            Err(error)
                if error.kind() == std::io::ErrorKind::NotFound && !dir.folder().try_exists().ok()? =>
            {
                Recorded {
                    stamp: Stamp::default(),
                    stamped: now,
                    asked: None,
                    jobs: Arc::default(),
                    is_whole: true,
                    is_final: true,
                }
            }
            stamp => match (stamp.ok()?, last) {
                (stamp, Some(last)) if stamp == last.stamp => Recorded { stamped: Instant::now(), ..last },
                (stamp, last) => self.read(&dir, stamp, last.and_then(|last| last.asked))?,
            },
        };
        let mut remembered = self.remembered.lock();
        if remembered.len() >= MAX_REMEMBERED && !remembered.contains_key(pool) {
            remembered.pop_first();
        }
        remembered.insert(pool.into(), recorded.clone());
        Some(recorded)
    }

    fn read(&self, dir: &PoolDir, stamp: Stamp, asked: Option<Instant>) -> Option<Recorded> {
        // The question comes first, so that the files are final if the answer is yes.
        let has_ended = asked.is_none() && (self.has_ended)(dir);
        let View { mut table, is_at_rest, .. } = View::read(dir).ok()?;
        let keys = Vec::from_iter(
            table.batches.iter().flat_map(|(number, batch)| batch.keys(*number)).map(|(key, _)| key),
        );
        // Pilots with allocations of their own may outlast a dispatcher that died, and still leave outcomes.
        let has_ended = has_ended
            && (is_at_rest
                || table.sources.values().all(|source| matches!(source.supply, Scaling::Fixed(_))));
        if has_ended {
            keys.iter()
                .for_each(|&key| table.abort(key, Cause::Lost, "lost: its allocation ended before it did"));
        }
        let queries = Queries { table: &table, explain: &|_| String::new() };
        let status = |key| table.get(key).map(|(batch, task)| (key, queries.status(batch, task)));
        let jobs: BTreeMap<_, _> = keys.into_iter().filter_map(status).collect();
        let asked =
            asked.or(Some(Instant::now())).filter(|_| jobs.values().any(|status| !status.has_ended()));
        Some(Recorded {
            stamp,
            stamped: Instant::now(),
            asked,
            jobs: Arc::new(jobs),
            is_whole: is_at_rest || dir.host().is_none(),
            is_final: has_ended,
        })
    }
}

impl Recorded {
    /// Whether it has a job with this number, or one that came after it long enough ago for both to show.
    fn has_passed(&self, number: u64) -> bool {
        let (later, long_ago) =
            (pool_dir::later_numbers(number), host::now() - 2 * VISIBLE_WITHIN.as_secs() as i64);
        self.jobs.range(JobKey { number, task: None }..).next().is_some_and(|(key, status)| {
            key.number == number
                || later.contains(&key.number) && status.submitted.is_some_and(|time| time < long_ago)
        })
    }

    fn with_number(&self, number: u64) -> impl Iterator<Item = JobKey> {
        self.jobs
            .range(JobKey { number, task: None }..)
            .map(|(key, _)| *key)
            .take_while(move |key| key.number == number)
    }
}
