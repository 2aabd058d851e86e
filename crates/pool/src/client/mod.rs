//! The host's side of a pool.

mod connection;
mod other_pools;

use std::collections::BTreeMap;
use std::sync::Arc;

use drmaa_core::backend::{Notifier, Report, Submitted, tasks_among};
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::launch::Launch;
use drmaa_core::job::{Action, JobId, JobKey, JobSpec, ResourceRequest, State, Status, enclosing};
use drmaa_core::sys::host;
use drmaa_core::sys::process::Environment;
use drmaa_core::sys::sync::Mutex;

use crate::pool_dir::PoolDir;
use crate::protocol::{Cursor, Found, Reply, Request, WorkerSummary};
use crate::request;
use crate::work::{self, Context, Digest, Inheritance, Program, Requirements, Submission, WorkerSource};
use crate::worker::environment::POOL_VARIABLE;
use connection::DispatcherClient;
use other_pools::OtherPools;

pub struct PoolClient {
    dispatcher: DispatcherClient,
    cursor: Mutex<Cursor>,
    other_pools: OtherPools,
    /// The followed jobs that other pools have not finished, and those pools' names.
    elsewhere: Mutex<BTreeMap<JobKey, String>>,
}

/// Where a job is to run.
pub struct Destination<'a> {
    pub needs: Requirements,
    pub queue: &'a str,
    /// They include those that the routes in `needs` name.
    pub sources: &'a [(Digest, WorkerSource)],
    /// Whether the job gets the caller's limit of that name, such as `NOFILE`.
    pub passes_limit: &'a dyn Fn(&str) -> bool,
}

fn unexpected(reply: Reply) -> Error {
    match reply {
        Reply::Refused(error) => error,
        _ => ErrorKind::Internal.because("the dispatcher answered another question"),
    }
}

fn keys(jobs: &[JobId]) -> Vec<JobKey> {
    jobs.iter().filter_map(JobKey::of).collect()
}

/// Reports the ids that can't be a pool's as missing.
fn foreign_ids(jobs: &[JobId]) -> impl Iterator<Item = (JobId, Report)> {
    jobs.iter().filter(|id| JobKey::of(id).is_none()).map(|id| (id.clone(), Report::Missing))
}

impl PoolClient {
    /// `kind` tells the pool from this machine's others. `environment` is for its dispatcher.
    pub fn open(kind: &str, environment: Environment, notify: Notifier) -> Result<Self> {
        Self::with(PoolDir::make(kind)?, None, environment, notify)
    }

    /// For a pool that all the machines share, and whose dispatcher is a batch job.
    pub fn open_shared(name: &str, environment: Environment, notify: Notifier) -> Result<Self> {
        let pool = PoolDir::make_shared(name)?;
        Self::with(PoolDir::make(&pool.name())?, Some(pool), environment, notify)
    }

    fn with(
        dir: PoolDir,
        shared: Option<PoolDir>,
        environment: Environment,
        notify: Notifier,
    ) -> Result<Self> {
        Ok(Self {
            other_pools: OtherPools::new(dir.clone()),
            dispatcher: DispatcherClient::new(dir, shared, environment, notify)?,
            cursor: Mutex::default(),
            elsewhere: Mutex::default(),
        })
    }

    /// `has_ended` tells whether another pool serves one allocation, and that is over.
    pub fn judging_pools(mut self, has_ended: impl Fn(&PoolDir) -> bool + Send + Sync + 'static) -> Self {
        self.other_pools.has_ended = Box::new(has_ended);
        self
    }

    pub fn dir(&self) -> &PoolDir {
        self.dispatcher.pool()
    }

    fn report(&self, key: JobKey, found: &Found) -> Result<(JobId, Report)> {
        let report = match found {
            Found::Here(status) => Report::Known(status.clone()),
            Found::Nowhere => Report::Missing,
            Found::Elsewhere(pool) => self.other_pools.report(key, pool)?,
        };
        Ok((key.id(), report))
    }

    pub fn submit(&self, spec: &JobSpec, resources: &ResourceRequest, to: Destination) -> Result<Submitted> {
        let (Destination { needs, queue, sources, passes_limit }, options) = (to, &*spec.native_options()?);
        let mut variables = request::size_variables(resources, spec.array.as_ref());
        variables.push(("SLURM_JOB_NAME".into(), request::job_name(spec, options)));
        variables.extend(std::env::current_dir().map(|here| ("SLURM_SUBMIT_DIR".into(), here.into())));
        let program = Program { launch: Launch::resolve(spec, options)?, variables };
        let limits = host::soft_limits().into_iter().filter(|(name, _)| passes_limit(name));
        let inherited = match sources.iter().any(|(_, source)| source.remote.is_some()) {
            true => enclosing::variables_to_pass_on().collect(),
            false => std::env::vars_os().collect(),
        };
        let mut environment = request::exported(options, inherited);
        // The later of two variables with one name counts.
        environment.push((POOL_VARIABLE.into(), self.dir().folder().into()));
        let inheritance = Inheritance {
            environment,
            umask: host::umask().unwrap_or(0o022),
            niceness: host::niceness(),
            limits: limits.map(|(name, value)| (name.into(), value)).collect(),
        };
        let source_digests: Vec<_> = sources.iter().map(|(digest, _)| digest).collect();
        let submission = Box::new(Submission {
            token: spec.token.unwrap_or_else(host::random),
            context: work::digest(&(&inheritance, source_digests)),
            array: spec.array.clone(),
            terms: request::scheduling_params(spec, queue)?,
            needs,
            program: postcard::to_stdvec(&program)
                .map_err(|error| ErrorKind::Internal.because(error.to_string()))?,
        });
        let mut request = Request::Submit { submission, context: None, is_repeat: false };
        let mut reply = self.dispatcher.call(&mut request)?;
        if let (Reply::NeedsContext, Request::Submit { context, .. }) = (&reply, &mut request) {
            *context = Some(Box::new(Context { inheritance, sources: sources.into() }));
            reply = self.dispatcher.call(&mut request)?;
        }
        let (number, status) = match reply {
            Reply::Submitted(number, status) => (number, status),
            // A proxy could not get a dispatcher job, and has kept nothing.
            Reply::Refused(error) if matches!(error.kind, ErrorKind::Communication | ErrorKind::TryLater) => {
                return Err(error.retryable());
            }
            other => return Err(unexpected(other)),
        };
        Ok(Submitted {
            ids: spec.tasks().into_iter().map(|task| JobKey { number, task }.id()).collect(),
            status,
        })
    }

    pub fn look_up(&self, jobs: &[JobId]) -> Result<Vec<(JobId, Report)>> {
        match self.dispatcher.call(&mut Request::Look { jobs: keys(jobs), since: None })? {
            Reply::Jobs(found, _) => found
                .iter()
                .map(|(key, found)| self.report(*key, found))
                .chain(foreign_ids(jobs).map(Ok))
                .collect(),
            other => Err(unexpected(other)),
        }
    }

    /// Reports on `touched` and on what has changed since the last call, or else on all that are `unfinished`.
    pub fn poll(
        &self,
        touched: &[JobId],
        unfinished: impl Fn() -> Vec<JobId>,
    ) -> Result<Vec<(JobId, Report)>> {
        self.dispatcher.watch()?;
        let since = Some(*self.cursor.lock());
        let own_name = self.dir().name();
        let mut jobs = keys(touched);
        jobs.extend(self.elsewhere.lock().iter().filter(|(_, pool)| **pool == own_name).map(|(key, _)| *key));
        let mut reply = self.dispatcher.call(&mut Request::Look { jobs, since })?;
        if let Reply::OutOfDate = reply {
            reply = self.dispatcher.call(&mut Request::Look { jobs: keys(&unfinished()), since: None })?;
        }
        let Reply::Jobs(mut found, cursor) = reply else { return Err(unexpected(reply)) };
        *self.cursor.lock() = cursor;
        let earlier = std::mem::take(&mut *self.elsewhere.lock());
        found.extend(
            earlier
                .into_iter()
                .filter(|(_, pool)| *pool != own_name)
                .map(|(key, pool)| (key, Found::Elsewhere(pool))),
        );
        let mut reports: Vec<_> = foreign_ids(touched).collect();
        for (key, found) in found {
            match (self.report(key, &found), found) {
                (Ok(report), _) => reports.push(report),
                // It is not lost, so it keeps the state that it had.
                (Err(_), Found::Elsewhere(pool)) => _ = self.elsewhere.lock().insert(key, pool),
                (Err(error), _) => return Err(error),
            }
        }
        Ok(reports)
    }

    /// All the tasks of these arrays.
    pub fn tasks(&self, arrays: &[JobId]) -> Result<Vec<JobId>> {
        let numbers = keys(arrays).iter().map(|key| key.number).collect();
        let found = match self.dispatcher.call(&mut Request::Tasks(numbers)) {
            Ok(Reply::Jobs(found, _)) => found,
            Ok(other) => return Err(unexpected(other)),
            // A dispatcher from before an upgrade has only its list.
            Err(error) if self.dispatcher.is_up() => {
                return Ok(tasks_among(self.jobs().or(Err(error))?, arrays));
            }
            Err(error) => return Err(error),
        };
        let tasks = |(key, found): (JobKey, Found)| match found {
            Found::Here(_) => vec![key],
            Found::Elsewhere(pool) => self.other_pools.tasks(key.number, &pool),
            Found::Nowhere => Vec::new(),
        };
        Ok(found.into_iter().flat_map(tasks).map(JobKey::id).collect())
    }

    pub fn control(&self, jobs: &[JobId], action: Action) -> Result<Vec<(JobId, Error)>> {
        match self.dispatcher.call(&mut Request::Control(keys(jobs), action))? {
            Reply::Controlled(refused) => {
                Ok(refused.into_iter().map(|(key, error)| (key.id(), error)).collect())
            }
            other => Err(unexpected(other)),
        }
    }

    /// The unfinished jobs, and those that ended lately.
    pub fn jobs(&self) -> Result<Vec<(JobId, Arc<Status>)>> {
        self.list(Request::List)
    }

    /// The held jobs of the submission with this token.
    pub fn find_held(&self, token: u64) -> Result<Vec<(JobId, Arc<Status>)>> {
        // A dispatcher from before an upgrade can't look, which leaves the jobs held.
        let or_none = |error| if self.dispatcher.is_up() { Ok(Vec::new()) } else { Err(error) };
        let mut jobs = self.list(Request::Find(token)).or_else(or_none)?;
        jobs.retain(|(_, status)| matches!(status.state, State::Held(_)));
        Ok(jobs)
    }

    fn list(&self, mut request: Request) -> Result<Vec<(JobId, Arc<Status>)>> {
        let reply = self.dispatcher.call(&mut request)?;
        let Reply::Jobs(found, _) = reply else { return Err(unexpected(reply)) };
        let here = |(key, found): (JobKey, Found)| {
            if let Found::Here(status) = found { Some((key.id(), status)) } else { None }
        };
        Ok(found.into_iter().filter_map(here).collect())
    }

    /// It starts no dispatcher on this machine.
    pub fn workers(&self) -> Vec<WorkerSummary> {
        let is_worth_asking = self.dir().host().is_none() || self.dispatcher.is_up();
        match is_worth_asking.then(|| self.dispatcher.call(&mut Request::Workers)) {
            Some(Ok(Reply::Workers(workers))) => workers,
            _ => Vec::new(),
        }
    }
}
