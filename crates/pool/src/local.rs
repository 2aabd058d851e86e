//! The `local` backend: a pool with one worker, on this machine.

use std::sync::Arc;
use std::time::Duration;

use drmaa_core::backend::{
    About, Backend, BackendKind, Capabilities, ContactSettings, Notifier, Query, Report, SentSubmission,
    Submitted,
};
use drmaa_core::cluster::Cluster;
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::options::{Options, is_known, values};
use drmaa_core::job::{Action, JobId, JobSpec, Status};
use drmaa_core::sys::host;

use crate::client::{Destination, PoolClient};
use crate::request;
use crate::work::{
    self, AllocationRequest, Digest, Lifetime, Requirements, Resources, Route, Scaling, WorkerSource,
};

pub(crate) const NAME: &str = "local";

pub struct Local {
    client: PoolClient,
    room: Resources,
    source: [(Digest, WorkerSource); 1],
}

impl Local {
    pub const KIND: BackendKind =
        BackendKind { name: NAME, capabilities: Capabilities::BASIC, warnings: Vec::new };

    pub fn open(contact: &ContactSettings, notify: Notifier) -> Result<Self> {
        let mut slots = std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32);
        for (key, value) in contact.settings() {
            let given = values::number(value).filter(|&slots| key == "slots" && slots > 0);
            slots = given.ok_or_else(|| contact.refuse(key, value, "slots=N, with N at least 1"))?;
        }
        let room =
            Resources { cpus: slots, megabytes: host::memory_mb("MemTotal").unwrap_or(u64::MAX), gpus: 0 };
        let source = WorkerSource {
            name: NAME.into(),
            launcher: Vec::new(),
            supply: Scaling::Fixed(vec![AllocationRequest { arguments: Vec::new(), room }]),
            lifetime: Lifetime::Endless,
            idle_seconds: 60,
            tags: Default::default(),
            remote: None,
        };
        Ok(Self {
            client: PoolClient::open(NAME, std::env::vars_os().collect(), notify)?,
            room,
            source: [(work::digest(&source), source)],
        })
    }
}

impl Backend for Local {
    fn about(&self) -> About {
        let facts = [
            ("slots", self.room.cpus.to_string()),
            ("state", self.client.dir().folder().display().to_string()),
        ];
        About {
            system: NAME.into(),
            version: Some(env!("CARGO_PKG_VERSION").into()),
            facts: facts.map(|(topic, text)| (topic.into(), text)).into(),
            warnings: Vec::new(),
        }
    }

    fn submit(&self, spec: &JobSpec) -> Result<Submitted> {
        for (name, _) in
            Options::of(spec)?.iter().filter(|(name, _)| !request::is_among(name, request::HONOURED))
        {
            if !is_known(name) {
                return Err(ErrorKind::InvalidValue.because(format!("--{name} is not an option of sbatch")));
            }
            log::warn!("ignoring --{name}: it has no meaning on the local backend");
        }
        let asked = spec.resources()?;
        let resources = Resources { gpus: 0, ..request::on_one_machine(&asked) };
        if !resources.fit_in(self.room) {
            let Resources { cpus, megabytes, .. } = self.room;
            return Err(ErrorKind::Denied.because(format!(
                "the job can never run here: it needs {resources}, and the local backend has {cpus} slots and \
                 {megabytes} MB (the contact local:slots=N sets the slots)"
            )));
        }
        let routes = vec![Route { source: self.source[0].0, order: None }];
        let needs = Requirements { resources, seconds: asked.time_limit, routes, ..Requirements::default() };
        let to = Destination { needs, queue: NAME, sources: &self.source, passes_limit: &|_| true };
        self.client.submit(spec, &asked, to)
    }

    fn look_up(&self, jobs: &[JobId], _max_age: Duration) -> Result<Vec<(JobId, Report)>> {
        self.client.look_up(jobs)
    }

    fn poll(&self, query: &dyn Query) -> Result<Vec<(JobId, Report)>> {
        self.client.poll(query.touched(), || query.unfinished())
    }

    fn control(&self, jobs: &[JobId], action: Action) -> Result<Vec<(JobId, Error)>> {
        self.client.control(jobs, action)
    }

    fn jobs(&self, _all_users: bool) -> Result<Vec<(JobId, Arc<Status>)>> {
        self.client.jobs()
    }

    fn tasks(&self, arrays: &[JobId]) -> Result<Vec<JobId>> {
        self.client.tasks(arrays)
    }

    fn find_held(&self, sent: &SentSubmission) -> Result<Vec<(JobId, Arc<Status>)>> {
        self.client.find_held(sent.token)
    }

    fn keeps_outcome(&self, _: &JobId) -> bool {
        false
    }

    fn cluster(&self) -> Result<Cluster> {
        let used: u32 = self.client.workers().iter().map(|worker| worker.used_cpus).sum();
        Ok(Cluster::this_machine(NAME, self.room.cpus, used.min(self.room.cpus)))
    }
}
