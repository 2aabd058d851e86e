//! The model as a [`SlurmApi`]. Time passes during each request, and an answer may be long out of date on arrival.

use std::ops::Range;
use std::time::{Duration, Instant};

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::JobId;
use parking_lot::{Mutex, MutexGuard};

use super::cluster::{CLUSTERS, Cluster, ME};
use crate::api::{Script, SiteSettings, SlurmApi};
use crate::identity;
use crate::record::Record;
use crate::transport::sacct::Account;
use crate::transport::sdiag::Statistics;
use crate::transport::squeue::Scope;

const SLURMDBD: usize = 2;

pub struct Model {
    cluster: Mutex<Cluster>,
    start: Instant,
    /// When the user's jobs were last listed.
    pub listed_at: Mutex<f64>,
    /// The jobs that [`SlurmApi::cancel`] has hit.
    pub cancelled: Mutex<Vec<usize>>,
}

fn position(cluster: Option<&str>) -> usize {
    usize::from(cluster == Some(CLUSTERS[1]))
}

impl Model {
    pub fn new(cluster: Cluster) -> Self {
        Self {
            cluster: Mutex::new(cluster),
            start: Instant::now(),
            listed_at: Mutex::default(),
            cancelled: Mutex::default(),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, Cluster> {
        self.cluster.lock()
    }

    pub fn ask<T>(&self, daemon: usize, answer: impl FnOnce(&mut Cluster) -> T) -> Result<T> {
        let mut cluster = self.lock();
        cluster.advance(0.005);
        if cluster.now < cluster.down_until[daemon] {
            cluster.advance(if daemon == SLURMDBD { 30.0 } else { 10.0 });
            return Err(ErrorKind::Communication.because("no answer"));
        }
        let answer = answer(&mut cluster);
        if !cluster.is_calm && cluster.chance(0.01) {
            let delay = cluster.delay(100.0);
            cluster.advance(delay);
            cluster.count("late answers");
        }
        Ok(answer)
    }
}

impl Cluster {
    fn is_visible(&self, uid: u32) -> bool {
        uid == ME || !self.settings.has_private_jobs
    }
}

impl SlurmApi for Model {
    fn now(&self) -> Instant {
        self.start + Duration::from_secs_f64(self.lock().now)
    }

    fn wall_clock(&self) -> i64 {
        let cluster = self.lock();
        cluster.epochs[1] + cluster.now as i64
    }

    fn sleep(&self, time: Duration) {
        self.lock().advance(time.as_secs_f64());
    }

    fn random(&self) -> u64 {
        self.lock().random.u64(..)
    }

    fn user(&self) -> Result<(u32, &str)> {
        Ok((ME, "1000"))
    }

    fn site(&self, _: Duration) -> Result<SiteSettings> {
        let Cluster { settings, .. } = &*self.lock();
        Ok(SiteSettings {
            has_slurmdbd: settings.has_accounting,
            has_accounting: settings.has_accounting,
            min_job_age: Some(Duration::from_secs_f64(settings.min_job_age)),
            has_private_jobs: settings.has_private_jobs,
            ..SiteSettings::default()
        })
    }

    fn statistics(&self, cluster: Option<&str>) -> Result<Statistics> {
        let which = position(cluster);
        self.ask(which, |cluster| {
            let backlog =
                cluster.backlog.iter().filter(|(_, _, row)| row.record.cluster == CLUSTERS[which]).count();
            // On a large table jobs are looked up one by one.
            let others = if cluster.settings.numbers > 100 { 50_000 } else { 0 };
            Statistics {
                now: Some(cluster.clock()),
                jobs: Some(cluster.listed.len() as u64 + others),
                backlog: Some(backlog as u64),
            }
        })
    }

    fn federation(&self, _: Option<&str>) -> Result<Vec<String>> {
        Ok(CLUSTERS.map(String::from).into())
    }

    fn uses_squeue(&self, _: Option<&str>) -> bool {
        self.lock().settings.uses_squeue
    }

    fn list(&self, clusters: Option<&str>, scope: &Scope) -> Result<Vec<Record>> {
        self.ask(position(clusters), |cluster| {
            let cluster = &*cluster;
            let owned = |uid| {
                cluster
                    .listed
                    .iter()
                    .copied()
                    .filter(move |index| cluster.jobs[*index].request.uid == uid)
                    .collect()
            };
            let mut jobs: Vec<usize> = match scope {
                Scope::Own => {
                    *self.listed_at.lock() = cluster.now;
                    owned(ME)
                }
                Scope::User(uid) => owned(*uid),
                Scope::Numbers(numbers) if numbers.len() == 1 => cluster.named(numbers[0], None),
                _ => panic!("everybody's jobs were loaded"),
            };
            jobs.retain(|index| cluster.is_visible(cluster.jobs[*index].request.uid));
            cluster.records(jobs, position(clusters))
        })
    }

    fn script(&self, cluster: Option<&str>, number: u64) -> Result<Script> {
        let which = position(cluster);
        self.ask(which, |cluster| {
            cluster.count("scripts read");
            let has_number = |index: &&usize| {
                cluster.record(**index, which).is_some_and(|record| record.raw_number == number)
            };
            match cluster.listed.iter().find(has_number).map(|index| &cluster.jobs[*index].request) {
                None => Script::NoSuchJob,
                Some(request) if request.uid != ME => Script::OfAnotherUser,
                Some(request) => Script::Text(request.tag.map(identity::tag_text).unwrap_or_default()),
            }
        })
    }

    fn cancel(&self, job: &JobId) -> Result<()> {
        self.ask(0, |cluster| {
            for index in cluster.named(job.number, job.task) {
                // Who can't see a job can't cancel it either.
                if !cluster.is_visible(cluster.jobs[index].request.uid) {
                    continue;
                }
                self.cancelled.lock().extend(cluster.jobs[index].is_alive().then_some(index));
                cluster.cancel(index, job.task.is_some());
            }
        })
    }

    fn accounting_rows(
        &self,
        clusters: Option<&str>,
        ids: &[String],
        _: bool,
        _: Duration,
    ) -> Result<Vec<Account>> {
        self.ask(SLURMDBD, |cluster| {
            let mut accounts = Vec::new();
            for id in
                ids.iter().map(|id| id.parse::<JobId>().unwrap()).collect::<std::collections::BTreeSet<_>>()
            {
                let rows = cluster
                    .rows
                    .range((id.number, 0, String::new(), 0)..(id.number + 1, 0, String::new(), 0))
                    .map(|(_, row)| row);
                let is_wanted = |row: &&Account| {
                    clusters.unwrap_or(CLUSTERS[0]).contains(&row.record.cluster)
                        && id.task.is_none_or(|task| row.record.tasks == task.to_string())
                        && row.record.uid.is_some_and(|uid| cluster.is_visible(uid))
                };
                accounts.extend(rows.filter(is_wanted).cloned());
            }
            accounts
        })
    }

    fn submitted_with(&self, _: Option<&str>, tag: &str, period: Range<i64>) -> Result<Option<JobId>> {
        self.ask(SLURMDBD, |cluster| {
            let is_it = |row: &&Account| {
                row.submit_line.contains(tag) && row.record.ended.is_none_or(|ended| period.contains(&ended))
            };
            cluster.rows.values().find(is_it).map(|row| JobId::new(row.record.number))
        })
    }
}
