//! The `pilot` backend: a pool whose workers Slurm starts. Jobs that no worker could run go to Slurm itself.

mod allocations;
mod dispatcher_job;
mod here;
mod layout;
mod placement;
mod plan;
mod pools;
mod provider;
mod site;
mod srun_output;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use drmaa_core::backend::{
    About, ArrayLimits, Backend, BackendKind, ClusterName, ContactSettings, Notifier, Pace, Polled, Query,
    Report, SentSubmission, Submitted, Tracked, ids_of,
};
use drmaa_core::cache::Cached;
use drmaa_core::cluster::accounting::Accounting;
use drmaa_core::cluster::{Cluster, JobShape};
use drmaa_core::config::Config;
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::options::Options;
use drmaa_core::job::{Action, JobId, JobSpec, Status, Usage};
use drmaa_core::logging;
use drmaa_core::reservation::Reservations;
use drmaa_core::sys::host;
use drmaa_core::sys::sync::Mutex;
use drmaa_pool::client::{Destination, PoolClient};
use drmaa_pool::pool_dir::NUMBER_BASE;
use drmaa_pool::request;

use crate::backend::Slurm;
use crate::transport::commands::Commands;
use here::OwnAllocation;
use layout::Layout;
use placement::{PILOT_NAME, Placement, PlacementRequest};
use pools::Pool;
use site::Site;

pub use provider::SlurmProvider;

/// How long what is known of the cluster's nodes, partitions and limits is trusted.
const LAYOUT_MAX_AGE: Duration = Duration::from_secs(600);
/// A job is refused only if what is known of the cluster is no older than this.
const LAYOUT_MAX_AGE_TO_REFUSE: Duration = Duration::from_secs(10);

pub struct Pilot {
    client: PoolClient,
    slurm: Slurm,
    commands: Commands,
    /// The configured ones.
    pools: Vec<Pool>,
    allocation: Option<OwnAllocation>,
    /// The configured options of the dispatcher's job, if it runs in one.
    dispatcher_job: Option<Options>,
    layout: Cached<Arc<Layout>>,
    has_told_of_slurm: AtomicBool,
    slurm_poll: Mutex<SlurmPoll>,
}

/// The jobs that went to Slurm.
#[derive(Default)]
struct SlurmPoll {
    /// When they may next be polled. `None` while none is unfinished.
    due: Option<Instant>,
    unfinished: Vec<JobId>,
}

/// For names of folders and jobs. No release of Rust can change it.
fn hash(text: &OsStr) -> String {
    format!(
        "{:08x}",
        text.as_encoded_bytes().iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33) ^ u32::from(byte))
    )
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
    pub const KIND: BackendKind = BackendKind { name: "pilot", ..Slurm::KIND };

    pub fn open(contact: &ContactSettings, config: &Config, notify: Notifier) -> Result<Self> {
        let (mut allocation, mut dispatcher_job, mut for_slurm) = (None, None, String::new());
        for (key, value) in contact.settings() {
            match (key, value) {
                ("here", "") if dispatcher_job.is_none() => {
                    allocation = Some(OwnAllocation::from_environment()?)
                }
                ("dispatcher", "job") if allocation.is_none() => {
                    dispatcher_job = Some(dispatcher_job::configured(config)?)
                }
                _ if crate::remote::Settings::KEYS.contains(&key) => {
                    return Err(ErrorKind::InvalidContact.because(format!(
                        "pilot can't take {key}=: its dispatcher runs srun and must be on the cluster. Use the contact slurm from here"
                    )));
                }
                ("transport", _) => for_slurm += &format!("{key}={value},"),
                _ => {
                    return Err(contact.refuse(
                        key,
                        value,
                        "either here or dispatcher=job, and transport= as slurm does",
                    ));
                }
            }
        }
        let (pools, commands) = (Pool::all(config)?, Commands::find()?);
        let slurm = Slurm::open(&ContactSettings::new(Slurm::KIND.name, &for_slurm), config, notify.clone())?;
        let environment = commands.environment().clone();
        let client = if dispatcher_job.is_some() {
            // Login nodes may find one cluster in different ways, but they agree on its name.
            let Some(ClusterName::Confirmed(name) | ClusterName::Configured(name)) = slurm.cluster_name()
            else {
                return Err(
                    ErrorKind::Communication.because("Slurm's controller doesn't tell which cluster this is")
                );
            };
            PoolClient::open_shared(&format!("pilot-job-{name}"), environment, notify)?
        } else {
            // A dispatcher's commands reach the cluster that its first client's variables chose.
            let others = || ["SLURM_CONF_SERVER", "SLURM_SACK_SOCKET"].into_iter().find_map(host::variable);
            let choice = commands.configuration_file().map(|file| file.as_os_str().into()).or_else(others);
            let cluster = choice.map(|choice| format!("-{}", hash(&choice))).unwrap_or_default();
            PoolClient::open(
                &format!("pilot{cluster}{}", if allocation.is_some() { "-here" } else { "" }),
                environment,
                notify,
            )?
        };
        let for_others = commands.clone();
        Ok(Self {
            client: client.judging_pools(move |dir| here::has_ended(dir, &for_others)),
            slurm,
            commands,
            pools,
            allocation,
            dispatcher_job,
            layout: Cached::default(),
            has_told_of_slurm: AtomicBool::new(false),
            slurm_poll: Mutex::default(),
        })
    }

    /// In an outage the last one serves, so that running pilots keep getting jobs.
    fn layout(&self, max_age: Duration) -> Result<Arc<Layout>> {
        let plan = || {
            let site = Site::read(&self.commands)?;
            here::mark(self.client.dir(), &site.cluster.name);
            Layout::new(site, &self.pools, self.allocation.as_ref(), self.dispatcher_job.clone())
                .map(Arc::new)
        };
        self.layout.get(max_age, || plan().or_else(|error| self.layout.peek(Duration::MAX).ok_or(error)))
    }

    /// Tells the pool how to get a dispatcher job, where it needs one.
    fn describe_dispatcher_job(&self, placement: &Placement, site: &Site) -> Result<()> {
        let is_due = !placement.has_dispatcher_job.load(Ordering::Acquire);
        let Some(configured) = self.dispatcher_job.as_ref().filter(|_| is_due) else { return Ok(()) };
        let dir = self.client.dir();
        let name = format!("{}-{}", dispatcher_job::NAME, hash(dir.folder().as_os_str()));
        let job = dispatcher_job::describe(name, configured, &placement.pool, site)?;
        job.store(dir).map_err(|error| dir.unwritable(&error))?;
        placement.has_dispatcher_job.store(true, Ordering::Release);
        Ok(())
    }

    fn submit_to_slurm(&self, spec: &JobSpec, options: &Options, why: &str) -> Result<Submitted> {
        log::info!("submitting to Slurm a job that no pilot can run: {why}");
        // Slurm accepts some jobs that it can never start.
        let rejection = |max_age| {
            let request = JobShape::of(options).ok().filter(|_| !options.has("clusters"))?;
            let layout = self.layout(max_age).ok().filter(|layout| layout.site.is_predictable())?;
            layout.site.cluster.fits(&request).err()
        };
        let submitted = match rejection(LAYOUT_MAX_AGE).and_then(|_| rejection(LAYOUT_MAX_AGE_TO_REFUSE)) {
            Some(rejection) => {
                Err(ErrorKind::Denied.because(format!("Slurm can't run the job: {rejection}")))
            }
            None => self.slurm.submit(spec),
        };
        if submitted.is_ok() && !self.has_told_of_slurm.swap(true, Ordering::Relaxed) {
            logging::to_stderr(&format!(
                "drmaa: a job went to Slurm as an ordinary job, since no pilot can run it ({why})"
            ));
        }
        submitted.map_err(|error| Error {
            message: format!("{error} (no pilot can run it either: {why})"),
            ..error
        })
    }

    /// The reports on the jobs that went to Slurm, as often as its budget allows. At other times they count as skipped.
    fn poll_slurm(&self, query: &dyn Query) -> Polled {
        let skipping = |jobs| {
            let mut polled = Polled::default();
            polled.skipped = jobs;
            polled
        };
        let (mut state, touched) = (self.slurm_poll.lock(), split(query.touched()).1);
        state.due = state.due.or((!touched.is_empty()).then(Instant::now));
        state.unfinished.extend(touched);
        let is_required = !query.required().iter().all(is_pooled);
        if state.due.take_if(|due| *due <= Instant::now() || is_required).is_none() {
            return skipping(state.unfinished.clone());
        }
        drop(state);
        let (began, jobs) = (Instant::now(), split_tracked(&query.tracked()).1);
        let ids = ids_of(&jobs);
        self.slurm_poll.lock().unfinished.clone_from(&ids);
        if jobs.is_empty() {
            return Polled::default();
        }
        let reports = self.slurm.poll_jobs(jobs, query);
        // While Slurm is slow to answer, most polls must still be free for the pool's jobs.
        let pace = self.slurm.pace();
        let for_requests =
            pace.rate_limit.map_or(Duration::ZERO, |limit| limit.time_for(pace.requests.into()));
        let pause = for_requests.max(pace.shortest_gap).max(4 * began.elapsed());
        self.slurm_poll.lock().due.get_or_insert(Instant::now() + pause);
        reports
            .inspect_err(|error| log::warn!("can't refresh the states of Slurm's jobs: {error}"))
            .unwrap_or_else(|_| skipping(ids))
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
        self.client.workers().iter().map(|worker| worker.for_display()).collect()
    }

    fn cluster_name(&self) -> Option<ClusterName> {
        self.slurm.cluster_name()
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
                match layout.place(job).map_err(Error::retryable)? {
                    Ok(placement) => {
                        self.describe_dispatcher_job(&placement, &layout.site)?;
                        let Placement { needs, partition, sources, .. } = &*placement;
                        let passes_limit = &|name: &str| layout.site.passes_limit(name);
                        let to =
                            Destination { needs: needs.clone(), queue: partition, sources, passes_limit };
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
            self.slurm_poll.lock().due = Some(Instant::now());
        }
        Ok(refused)
    }

    fn jobs(&self, all_users: bool) -> Result<Vec<(JobId, Arc<Status>)>> {
        let mut jobs = self.slurm.jobs(all_users)?;
        let is_ours = |name: &String| name == PILOT_NAME || name.starts_with(dispatcher_job::NAME);
        jobs.retain(|(_, status)| !status.name.as_ref().is_some_and(is_ours));
        jobs.extend(self.client.jobs()?);
        Ok(jobs)
    }

    fn tasks(&self, arrays: &[JobId]) -> Result<Vec<JobId>> {
        let (pooled, others) = split(arrays);
        let mut tasks = unless_empty(&pooled, |arrays| self.client.tasks(arrays))?;
        tasks.extend(unless_empty(&others, |arrays| self.slurm.tasks(arrays))?);
        Ok(tasks)
    }

    fn recorded_tasks(&self, arrays: &[JobId]) -> Result<Vec<JobId>> {
        let (pooled, others) = split(arrays);
        Ok([self.tasks(&pooled)?, unless_empty(&others, |arrays| self.slurm.recorded_tasks(arrays))?]
            .concat())
    }

    fn find_held(&self, sent: &SentSubmission) -> Result<Vec<(JobId, Arc<Status>)>> {
        Ok([self.client.find_held(sent.token)?, self.slurm.find_held(sent)?].concat())
    }

    fn keep_records(&self, tasks: &[Tracked]) {
        self.slurm
            .keep_records(&tasks.iter().filter(|task| !is_pooled(&task.id)).cloned().collect::<Vec<_>>());
    }

    /// Slurm's bound on indices counts, since any array may have to go there.
    fn array_limits(&self) -> Result<ArrayLimits> {
        let mut limits = self.slurm.array_limits()?;
        limits.capacity = limits.capacity.filter(|_| self.has_told_of_slurm.load(Ordering::Relaxed));
        Ok(limits)
    }

    /// A pool drops old outcomes. But with its dispatcher in a job, no process is to stay behind to save them.
    fn keeps_outcome(&self, job: &JobId) -> bool {
        if is_pooled(job) { self.dispatcher_job.is_some() } else { self.slurm.keeps_outcome(job) }
    }

    fn output_files(&self, job: &JobId) -> Vec<PathBuf> {
        if is_pooled(job) { Vec::new() } else { self.slurm.output_files(job) }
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
