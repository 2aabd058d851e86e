//! Finding out how jobs are doing: the user's own jobs in one request, then anyone's, then accounting.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::listing::Listing;
use super::squeue::{self, Scope};
use super::whole_array::WholeArray;
use super::{Slurm, accounting};
use crate::backend::Report;
use crate::error::Result;
use crate::job::{Cause, JobId, Status};

/// The job numbers that Slurm's commands can be asked about.
const NUMBERS: std::ops::Range<u64> = 1..i32::MAX as u64;
/// How long a job is not called lost while the controller has records that slurmdbd lacks.
const BACKLOG_GRACE: Duration = Duration::from_secs(120);
/// After this many look-ups in a row, one listing of everybody's jobs serves the next ones.
const LONE_LOOKUPS: u32 = 3;

type Cluster = Option<Arc<str>>;

/// What is kept between queries.
#[derive(Default)]
pub struct Memory {
    clusters: BTreeMap<Cluster, Answers>,
    whole_arrays: BTreeMap<JobId, WholeArray>,
    /// Tasks that we terminated and have not seen end.
    pub terminated: BTreeSet<JobId>,
    backlog_since: Option<Instant>,
}

/// One cluster's latest answers, each with the time at which it came.
#[derive(Default)]
struct Answers {
    own: Option<(Instant, Arc<Listing>)>,
    everybody: Option<(Instant, Arc<Listing>)>,
    lone_lookups: Option<(Instant, u32)>,
    accounting_is_current: Option<(Instant, ())>,
}

fn young<T: Clone>(answer: &Option<(Instant, T)>, max_age: Duration) -> Option<T> {
    answer.as_ref().filter(|(then, _)| then.elapsed() < max_age).map(|(_, value)| value.clone())
}

pub fn by_cluster(jobs: &[JobId]) -> BTreeMap<Cluster, Vec<&JobId>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    jobs.iter().for_each(|id| groups.entry(id.cluster.clone()).or_default().push(id));
    groups
}

pub fn numbers<'a>(jobs: impl IntoIterator<Item = &'a &'a JobId>) -> Vec<u64> {
    let numbers = jobs.into_iter().map(|id| id.number).filter(|number| NUMBERS.contains(number));
    numbers.collect::<BTreeSet<_>>().into_iter().collect()
}

/// The jobs of one cluster that are still to be found, and the reports so far.
struct Inquiry<'a> {
    cluster: Cluster,
    max_age: Duration,
    left: Vec<&'a JobId>,
    reports: &'a mut Vec<(JobId, Report)>,
}

impl Inquiry<'_> {
    fn settle(&mut self, mut answer: impl FnMut(&JobId) -> Option<Report>) {
        self.left.retain(|id| answer(id).map(|report| self.reports.push(((*id).clone(), report))).is_none());
    }
}

impl Slurm {
    fn answers<T>(&self, cluster: &Cluster, work: impl FnOnce(&mut Answers) -> T) -> T {
        work(self.memory.lock().clusters.entry(cluster.clone()).or_default())
    }

    pub(super) fn own_jobs(&self, cluster: &Cluster, max_age: Duration) -> Result<Arc<Listing>> {
        if let Some(listing) = self.answers(cluster, |answers| young(&answers.own, max_age)) {
            return Ok(listing);
        }
        let native = self.native.as_ref().filter(|_| cluster.is_none());
        let records = match native.and_then(|native| native.own_jobs()) {
            Some(records) => records?,
            None => squeue::list(&self.commands, cluster.as_deref(), &Scope::Own)?,
        };
        let listing = Arc::new(Listing::new(records, cluster.is_some()));
        native.inspect(|native| native.check_callbacks(&listing));
        self.answers(cluster, |answers| {
            (answers.everybody.take(), answers.own.replace((Instant::now(), listing.clone())))
        });
        Ok(listing)
    }

    /// A listing that has these jobs, whoever owns them.
    pub(super) fn anyones_jobs(
        &self,
        cluster: &Cluster,
        numbers: Vec<u64>,
        max_age: Duration,
    ) -> Result<Arc<Listing>> {
        let (known, lookups) = self.answers(cluster, |answers| {
            let lookups = young(&answers.lone_lookups, max_age).unwrap_or(0) + 1;
            answers.lone_lookups = Some((Instant::now(), lookups));
            (young(&answers.everybody, max_age), lookups)
        });
        if let Some(listing) = known {
            return Ok(listing);
        }
        let scope = if lookups > LONE_LOOKUPS { Scope::Everybody } else { Scope::Numbers(numbers) };
        let listing = Arc::new(Listing::new(
            squeue::list(&self.commands, cluster.as_deref(), &scope)?,
            cluster.is_some(),
        ));
        if matches!(scope, Scope::Everybody) {
            self.answers(cluster, |answers| answers.everybody = Some((Instant::now(), listing.clone())));
        }
        Ok(listing)
    }

    pub(super) fn report_on(&self, jobs: &[JobId], max_age: Duration) -> Result<Vec<(JobId, Report)>> {
        let mut reports = Vec::with_capacity(jobs.len());
        let mut failure = None;
        for (cluster, left) in by_cluster(jobs) {
            failure =
                self.inquire(Inquiry { cluster, max_age, left, reports: &mut reports }).err().or(failure);
        }
        let Memory { terminated, whole_arrays, .. } = &mut *self.memory.lock();
        for (id, _) in reports
            .iter()
            .filter(|(_, report)| !matches!(report, Report::Known(status) if !status.has_ended()))
        {
            terminated.remove(id);
            whole_arrays.remove(id);
        }
        match failure {
            Some(error) if reports.is_empty() => return Err(error),
            Some(error) => log::warn!("some jobs could not be looked up: {error}"),
            None => {}
        }
        Ok(reports)
    }

    fn inquire(&self, mut inquiry: Inquiry) -> Result<()> {
        let own = self.own_jobs(&inquiry.cluster, inquiry.max_age)?;
        let has_accounting = self.site()?.has_accounting;
        let mut successful_arrays = BTreeMap::new();
        let mut find_in = |listing: &Listing, id: &JobId| {
            let status = self.status_in(listing, id)?;
            // Accounting may know of a failed task that the controller has already purged.
            if has_accounting && listing.get(id).is_none() && status.is_success() {
                successful_arrays.insert(id.clone(), status);
                return None;
            }
            Some(Report::Known(status))
        };
        inquiry.settle(|id| find_in(&own, id));
        let elsewhere = numbers(inquiry.left.iter().filter(|id| !own.has_number(id)));
        if !elsewhere.is_empty() {
            let anyones = self.anyones_jobs(&inquiry.cluster, elsewhere, inquiry.max_age)?;
            inquiry.settle(|id| find_in(&anyones, id));
        }
        let is_final = if has_accounting { self.ask_accounting(&mut inquiry) } else { Ok(true) };
        let terminated = &self.memory.lock().terminated;
        inquiry.settle(|id| match successful_arrays.remove(id) {
            Some(status) => (is_final == Ok(true)).then_some(Report::Known(status)),
            None => (is_final == Ok(true) || terminated.contains(id)).then_some(Report::Missing),
        });
        is_final.map(drop)
    }

    /// Settles the jobs whose end is recorded. Tells whether the others certainly have no record, which
    /// holds only if accounting was up to date before it was asked.
    fn ask_accounting(&self, inquiry: &mut Inquiry) -> Result<bool> {
        let cluster = inquiry.cluster.clone();
        let mut is_current = self
            .answers(&cluster, |answers| young(&answers.accounting_is_current, inquiry.max_age))
            .is_some();
        loop {
            let ids: Vec<_> = numbers(&inquiry.left).iter().map(u64::to_string).collect();
            let accounts = accounting::query(
                &self.commands.within(Duration::from_secs(30)),
                cluster.as_deref(),
                &ids,
                false,
            )
            .inspect_err(|_| self.memory.lock().backlog_since = None)?;
            let listing = Listing::new(accounts.into_iter().map(|account| account.record), cluster.is_some());
            inquiry.settle(|id| {
                let whole = || id.task.is_none().then(|| WholeArray::default().update(&listing.tasks(id)))?;
                let status = listing.get(id).cloned().or_else(whole)?;
                // A requeued job's first run is recorded so too, and the next one's record may be on its way.
                let may_have_run_again =
                    matches!(status.outcome()?.cause, Cause::NodeFailure | Cause::Preempted);
                (is_current || !may_have_run_again).then_some(Report::Known(status))
            });
            if is_current || numbers(&inquiry.left).is_empty() {
                return Ok(true);
            }
            is_current = self.accounting_has_caught_up(cluster.as_deref());
            if !is_current {
                return Ok(false);
            }
            self.answers(&cluster, |answers| answers.accounting_is_current = Some((Instant::now(), ())));
        }
    }

    fn accounting_has_caught_up(&self, cluster: Option<&str>) -> bool {
        let is_up_to_date = accounting::is_up_to_date(&self.commands, cluster);
        let since = &mut self.memory.lock().backlog_since;
        let caught_up = is_up_to_date || since.get_or_insert_with(Instant::now).elapsed() > BACKLOG_GRACE;
        since.take_if(|_| caught_up);
        caught_up
    }

    fn status_in(&self, listing: &Listing, id: &JobId) -> Option<Arc<Status>> {
        listing.get(id).cloned().or_else(|| {
            let tasks = id.task.is_none().then(|| listing.tasks(id)).filter(|tasks| !tasks.is_empty())?;
            self.memory.lock().whole_arrays.entry(id.clone()).or_default().update(&tasks)
        })
    }
}
