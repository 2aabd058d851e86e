//! The `pilot` backend: a pool whose workers Slurm starts. Jobs that no worker could run go to Slurm itself.

mod here;
mod placement;
mod pools;
mod provider;
mod srun_output;

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use drmaa_core::backend::{
    About, Backend, BackendKind, Capabilities, ContactSettings, IdScope, Notifier, Pace, Polled, Query,
    Report, Submitted, Tracked, ids_of, tasks_among,
};
use drmaa_core::cache::Cached;
use drmaa_core::cluster::accounting::Accounting;
use drmaa_core::cluster::{Cluster, JobShape};
use drmaa_core::config::Config;
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::options::Options;
use drmaa_core::job::{Action, JobId, JobSpec, Status, Usage};
use drmaa_core::reservation::Reservations;
use drmaa_core::sys::sync::Mutex;
use drmaa_pool::client::{Destination, PoolClient};
use drmaa_pool::pool_dir::NUMBER_BASE;
use drmaa_pool::request;
use drmaa_pool::work::{Digest, WorkerSource};

use crate::backend::Slurm;
use crate::transport::commands::Commands;
use here::{Here, OwnAllocation};
use placement::{PILOT_NAME, Placement, PlacementRequest, PoolPlan, Rejection};
use pools::Pool;

pub use provider::SlurmProvider;

/// How long what is known of the cluster's nodes and partitions is trusted.
const LAYOUT_MAX_AGE: Duration = Duration::from_secs(600);
/// A job is refused only if what is known of the cluster is no older than this.
const LAYOUT_MAX_AGE_TO_REFUSE: Duration = Duration::from_secs(10);
/// Placements are remembered for this many kinds of job.
const MAX_REMEMBERED: usize = 64;

pub struct Pilot {
    client: PoolClient,
    slurm: Slurm,
    commands: Commands,
    /// The configured ones.
    pools: Vec<Pool>,
    allocation: Option<OwnAllocation>,
    layout: Cached<Arc<PoolLayout>>,
    /// When the jobs that went to Slurm may next be polled. `None` while none is unfinished.
    slurm_poll: Mutex<Option<Instant>>,
}

/// The pools, as they apply to the cluster.
struct PoolLayout {
    cluster: Cluster,
    /// The controller's.
    settings: BTreeMap<String, String>,
    plans: Vec<PoolPlan>,
    here: Option<Here>,
    sources: Vec<(Digest, WorkerSource)>,
    placed: Mutex<Vec<(PlacementRequest, Result<Placement, Rejection>)>>,
}

fn is_pooled(id: &JobId) -> bool {
    id.number > NUMBER_BASE
}

/// The pool's jobs, and Slurm's.
fn split(jobs: &[JobId]) -> (Vec<JobId>, Vec<JobId>) {
    jobs.iter().cloned().partition(is_pooled)
}

fn split_tracked(jobs: &[Tracked]) -> (Vec<JobId>, Vec<Tracked>) {
    let (pooled, others): (Vec<_>, _) = jobs.iter().cloned().partition(|job| is_pooled(&job.id));
    (ids_of(&pooled), others)
}

/// Skips a request that would be about nothing.
fn unless_empty<J, T>(jobs: &[J], ask: impl FnOnce(&[J]) -> Result<Vec<T>>) -> Result<Vec<T>> {
    if jobs.is_empty() { Ok(Vec::new()) } else { ask(jobs) }
}

impl Pilot {
    /// It has all that Slurm has, since it hands Slurm the jobs that its pilots can't run.
    pub const KIND: BackendKind = BackendKind {
        name: "pilot",
        capabilities: Capabilities { id_scope: IdScope::Machine, ..Slurm::KIND.capabilities },
        ..Slurm::KIND
    };

    pub fn open(contact: &ContactSettings, config: &Config, notify: Notifier) -> Result<Self> {
        let (mut allocation, mut for_slurm) = (None, String::new());
        for (key, value) in contact.settings() {
            match (key, value) {
                ("here", "") => allocation = Some(OwnAllocation::from_environment()?),
                ("transport", _) => for_slurm += &format!("{key}={value},"),
                _ => return Err(contact.refuse(key, value, "here, and transport= as slurm does")),
            }
        }
        let (pools, commands) = (Pool::all(config)?, Commands::find()?);
        // Each cluster has a dispatcher of its own, named by a hash that no release of Rust can change.
        let hash =
            |bytes: &[u8]| bytes.iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33) ^ u32::from(byte));
        let cluster =
            commands.configuration_file().map(|file| format!("-{:08x}", hash(file.as_os_str().as_bytes())));
        let kind = format!(
            "pilot{}{}",
            cluster.unwrap_or_default(),
            if allocation.is_some() { "-here" } else { "" }
        );
        Ok(Self {
            slurm: Slurm::open(&ContactSettings::new(Slurm::KIND.name, &for_slurm), config, notify.clone())?,
            client: PoolClient::open(&kind, commands.environment().clone(), notify)?,
            commands,
            pools,
            allocation,
            layout: Cached::default(),
            slurm_poll: Mutex::default(),
        })
    }

    /// In an outage the last one serves, so that running pilots keep getting jobs.
    fn layout(&self, max_age: Duration) -> Result<Arc<PoolLayout>> {
        let or_last = |error| self.layout.peek(Duration::MAX).ok_or(error);
        self.layout.get(max_age, || self.plan_layout().map(Arc::new).or_else(or_last))
    }

    fn plan_layout(&self) -> Result<PoolLayout> {
        let cluster = self.slurm.machines()?;
        let plan = |pool: &Pool| PoolPlan::new(pool, &cluster, &self.commands);
        let (for_here, others): (Vec<_>, Vec<_>) =
            self.pools.iter().partition(|pool| pool.name == here::POOL_NAME);
        let (plans, here) = match &self.allocation {
            Some(allocation) => {
                let pool = for_here.first().copied().cloned().unwrap_or(Pool::with_defaults(here::POOL_NAME));
                (Vec::new(), Some(Here::new(allocation, &pool, &cluster, &self.commands)?))
            }
            None if others.is_empty() => {
                let default =
                    plan(&Pool::with_defaults("default")).inspect_err(|error| log::warn!("{error}"));
                (default.into_iter().collect(), None)
            }
            None => (others.into_iter().map(plan).collect::<Result<_>>()?, None),
        };
        let sources = plans
            .iter()
            .map(|plan| &plan.source)
            .chain(here.iter().map(|here| &here.source))
            .cloned()
            .collect();
        Ok(PoolLayout {
            cluster,
            settings: self.commands.settings()?,
            plans,
            here,
            sources,
            placed: Mutex::default(),
        })
    }

    fn submit_to_slurm(&self, spec: &JobSpec, options: &Options, why: &str) -> Result<Submitted> {
        log::info!("submitting to Slurm a job that no pilot can run: {why}");
        // Slurm accepts some jobs that it can never start.
        let rejection = |max_age| {
            let request = JobShape::of(options).ok().filter(|_| !options.has("clusters"))?;
            self.layout(max_age).ok()?.cluster.fits(&request).err()
        };
        let submitted = match rejection(LAYOUT_MAX_AGE).and_then(|_| rejection(LAYOUT_MAX_AGE_TO_REFUSE)) {
            Some(rejection) => {
                Err(ErrorKind::Denied.because(format!("Slurm can't run the job: {rejection}")))
            }
            None => self.slurm.submit(spec),
        };
        submitted.map_err(|error| Error {
            message: format!("{error} (no pilot can run it either: {why})"),
            ..error
        })
    }

    /// The reports on the jobs that went to Slurm, as often as its budget allows.
    fn poll_slurm(&self, query: &dyn Query) -> Polled {
        let mut due = self.slurm_poll.lock();
        *due = due.or(query.touched().iter().any(|id| !is_pooled(id)).then(Instant::now));
        if due.take_if(|due| *due <= Instant::now()).is_none() {
            return Polled::default();
        }
        drop(due);
        let (began, jobs) = (Instant::now(), split_tracked(&query.tracked()).1);
        if jobs.is_empty() {
            return Polled::default();
        }
        let reports = self.slurm.poll_jobs(jobs, query);
        // While Slurm is slow to answer, most polls must still be free for the pool's jobs.
        let pace = self.slurm.pace();
        let for_requests =
            pace.rate_limit.map_or(Duration::ZERO, |limit| limit.time_for(pace.requests.into()));
        let pause = for_requests.max(pace.shortest_gap).max(4 * began.elapsed());
        self.slurm_poll.lock().get_or_insert(Instant::now() + pause);
        reports
            .inspect_err(|error| log::warn!("can't refresh the states of Slurm's jobs: {error}"))
            .unwrap_or_default()
    }
}

impl PoolLayout {
    /// Sites keep a login node's limits from their jobs.
    fn passes_limit(&self, name: &str) -> bool {
        let lists = |key: &str| {
            let list = self.settings.get(key).filter(|list| *list != "(null)")?;
            Some(
                list.split(',')
                    .any(|item| item.eq_ignore_ascii_case("all") || item.to_uppercase().ends_with(name)),
            )
        };
        lists("PropagateResourceLimitsExcept")
            .map(|is_excepted| !is_excepted)
            .or(lists("PropagateResourceLimits"))
            .unwrap_or(true)
    }

    fn place(&self, job: PlacementRequest) -> Result<Placement, Rejection> {
        if let Some(here) = &self.here {
            return here.place(&job);
        }
        if let Some((_, placed)) = self.placed.lock().iter().rfind(|(other, _)| *other == job) {
            return placed.clone();
        }
        let placed = placement::place(&job, &self.plans, &self.cluster);
        let mut remembered = self.placed.lock();
        if remembered.len() == MAX_REMEMBERED {
            remembered.drain(..MAX_REMEMBERED / 2);
        }
        remembered.push((job, placed.clone()));
        placed
    }
}

impl Backend for Pilot {
    fn about(&self) -> About {
        let mut about = self.slurm.about();
        about.facts.push(("state".into(), self.client.dir().folder().display().to_string()));
        about.facts.extend(self.pilots());
        about
    }

    fn pilots(&self) -> Vec<(String, String)> {
        let title =
            |allocation: Option<String>| allocation.map_or("pilot".into(), |id| format!("pilot {id}"));
        self.client.workers().into_iter().map(|worker| (title(worker.allocation), worker.text)).collect()
    }

    fn is_same_job(&self, known: &Status, listed: &Status) -> bool {
        self.slurm.is_same_job(known, listed)
    }

    fn accounting(&self, cluster: &Cluster) -> Result<Accounting> {
        self.slurm.accounting(cluster)
    }

    fn submit(&self, spec: &JobSpec) -> Result<Submitted> {
        let options = Options::of(spec)?;
        // Slurm may know a form that we don't.
        let (resources, terms) =
            match spec.resources().and_then(|asked| Ok((asked, request::scheduling_params(spec, "")?))) {
                Ok(read) => read,
                Err(error) => return self.submit_to_slurm(spec, &options, &error.message),
            };
        let awaited: Vec<_> =
            terms.dependency.conditions.iter().filter_map(|each| Some(each.target()?.id())).collect();
        let (in_pool, in_slurm) = split(&awaited);
        let job = match in_slurm.first() {
            Some(job) => Err(format!("it depends on Slurm's job {job}")),
            None => PlacementRequest::of(&options, &resources),
        };
        let why = match job {
            Err(why) => why,
            Ok(job) => {
                let layout = self.layout(LAYOUT_MAX_AGE).map_err(Error::retryable)?;
                match layout.place(job) {
                    Ok(Placement { needs, partition }) => {
                        let passes_limit = &|name: &str| layout.passes_limit(name);
                        let to =
                            Destination { needs, queue: &partition, sources: &layout.sources, passes_limit };
                        return self.client.submit(spec, &resources, to);
                    }
                    Err(why) => why,
                }
            }
        };
        match in_pool.first() {
            None => self.submit_to_slurm(spec, &options, &why),
            Some(job) => Err(ErrorKind::Denied.because(format!(
                "Slurm can't wait for job {job}, which runs in a pilot, and no pilot can run this one: {why}"
            ))),
        }
    }

    fn look_up(&self, jobs: &[JobId], max_age: Duration) -> Result<Vec<(JobId, Report)>> {
        let (pooled, others) = split(jobs);
        let mut reports = unless_empty(&pooled, |jobs| self.client.look_up(jobs))?;
        reports.extend(unless_empty(&others, |jobs| self.slurm.look_up(jobs, max_age))?);
        Ok(reports)
    }

    fn poll_tracked(&self, query: &dyn Query) -> Result<Polled> {
        let reports = self.client.poll(&split(query.touched()).0, || split(&query.unfinished()).0)?;
        let mut polled = self.poll_slurm(query);
        polled.reports.extend(Polled::from(reports).reports);
        Ok(polled)
    }

    fn control(&self, jobs: &[JobId], action: Action) -> Result<Vec<(JobId, Error)>> {
        self.control_tracked(&Tracked::from_ids(jobs), action)
    }

    fn control_tracked(&self, jobs: &[Tracked], action: Action) -> Result<Vec<(JobId, Error)>> {
        let (pooled, others) = split_tracked(jobs);
        let mut refused = unless_empty(&pooled, |jobs| self.client.control(jobs, action))?;
        if !others.is_empty() {
            let all_failed =
                |error: Error| others.iter().map(|job| (job.id.clone(), error.clone())).collect();
            refused.extend(self.slurm.control_tracked(&others, action).unwrap_or_else(all_failed));
            *self.slurm_poll.lock() = Some(Instant::now());
        }
        Ok(refused)
    }

    fn jobs(&self, all_users: bool) -> Result<Vec<(JobId, Arc<Status>)>> {
        let mut jobs = self.slurm.jobs(all_users)?;
        jobs.retain(|(_, status)| status.name.as_deref() != Some(PILOT_NAME));
        jobs.extend(self.client.jobs()?);
        Ok(jobs)
    }

    fn tasks(&self, arrays: &[JobId]) -> Result<Vec<JobId>> {
        let (pooled, others) = split(arrays);
        let mut tasks = unless_empty(&pooled, |arrays| Ok(tasks_among(self.client.jobs()?, arrays)))?;
        tasks.extend(unless_empty(&others, |arrays| self.slurm.tasks(arrays))?);
        Ok(tasks)
    }

    fn cluster(&self) -> Result<Cluster> {
        self.slurm.cluster()
    }

    fn machines(&self) -> Result<Cluster> {
        self.slurm.machines()
    }

    fn usage_may_block(&self, job: &JobId) -> bool {
        !is_pooled(job)
    }

    fn expect_waits(&self) {
        self.slurm.expect_waits();
    }

    fn close(&self) {
        self.slurm.close();
    }

    fn usage(&self, jobs: &[JobId]) -> Vec<(JobId, Usage)> {
        self.usage_tracked(&Tracked::from_ids(jobs))
    }

    fn usage_tracked(&self, jobs: &[Tracked]) -> Vec<(JobId, Usage)> {
        // A pool's job has its usage already. It is still given here, because an empty answer would stop the
        // session from asking about Slurm's jobs.
        let (pooled, others) = split_tracked(jobs);
        let own =
            |(id, report)| if let Report::Known(status) = report { Some((id, status.usage)) } else { None };
        match jobs.first() {
            Some(first) if !is_pooled(&first.id) => self.slurm.usage_tracked(&others),
            _ if others.is_empty() => Vec::new(),
            _ => self.client.look_up(&pooled).unwrap_or_default().into_iter().filter_map(own).collect(),
        }
    }

    fn reservations(&self) -> Result<&dyn Reservations> {
        self.slurm.reservations()
    }

    fn pace(&self) -> Pace {
        Pace { requests: 0, shortest_gap: Duration::ZERO, ..self.slurm.pace() }
    }
}
