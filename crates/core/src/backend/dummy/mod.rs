//! A scheduler in memory that runs nothing, for testing DRMAA programs.

mod behaviour;
mod scheduler;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{
    About, Backend, BackendKind, Capabilities, ContactSettings, IdScope, Notifier, Query, Report, Submitted,
    Warning,
};
use crate::cluster::Cluster;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::job::options::{Options, moment, values};
use crate::job::{Action, Actor, Cause, JobId, JobSpec, Outcome, State, Status};
use crate::sys::sync::{Condvar, Guard, Mutex, PerProcess};
use crate::sys::{host, signal};
use behaviour::Behaviour;
use scheduler::Scheduler;

/// The job's own variable that scripts it.
const VARIABLE: &str = "DRMAA_DUMMY";
const QUEUE: &str = "dummy";

pub struct Dummy {
    default: Behaviour,
    by_name: BTreeMap<String, Behaviour>,
    shared: Arc<SharedDummy>,
}

struct SharedDummy {
    state: Mutex<DummyState>,
    wake_up: Condvar,
    notify: Notifier,
}

#[derive(Default)]
struct DummyState {
    scheduler: Scheduler,
    unreachable_until: Option<Instant>,
    has_clock_thread: PerProcess<bool>,
    /// A call has processed due events, so the clock thread has to notify the session of them.
    must_notify: bool,
    closed: bool,
}

impl Dummy {
    /// It takes mail settings and accounts, since it stands in for the other backends in tests.
    pub const KIND: BackendKind = BackendKind {
        name: "dummy",
        capabilities: Capabilities {
            has_mail: true,
            has_accounts: true,
            id_scope: IdScope::Process,
            ..Capabilities::BASIC
        },
        warnings: || {
            let text = "the dummy backend runs nothing, and forgets its jobs when the program ends";
            vec![Warning::new(text, "Use the contact local or slurm for real jobs.")]
        },
    };

    pub fn open(contact: &ContactSettings, config: &Config, notify: Notifier) -> Result<Self> {
        let mut default = Behaviour::default();
        for (key, value) in contact.settings() {
            default.set(key, value).ok_or_else(|| contact.refuse(key, value, behaviour::KEYS))?;
        }
        let mut by_name = BTreeMap::new();
        for (name, pair) in &config.dummy_jobs {
            by_name
                .insert(name.clone(), default.with(pair.text()?).map_err(|error| pair.place.error(error))?);
        }
        Ok(Self {
            default,
            by_name,
            shared: Arc::new(SharedDummy { state: Mutex::default(), wake_up: Condvar::new(), notify }),
        })
    }

    /// The scheduler's state, brought up to date. It fails during a scripted outage.
    fn current_state(&self) -> Result<Guard<'_, DummyState>> {
        let (mut state, now) = (self.shared.state.lock(), Instant::now());
        if !std::mem::replace(state.has_clock_thread.get(), true) {
            let shared = self.shared.clone();
            // Without the thread, changes are still found, at the next poll.
            let _ = signal::spawn_thread("drmaa-dummy", move || shared.run_clock());
        }
        if state.unreachable_until.is_some_and(|until| now < until) {
            return Err(ErrorKind::Communication.because("the dummy scheduler is in a scripted outage"));
        }
        state.must_notify |= state.scheduler.advance(now);
        self.shared.wake_up.notify_all();
        Ok(state)
    }

    fn behaviour(&self, spec: &JobSpec, options: &Options) -> Result<Behaviour> {
        let mut behaviour =
            *options.text("job-name").and_then(|name| self.by_name.get(name)).unwrap_or(&self.default);
        if let Some((_, script)) = spec.env.iter().rfind(|(name, _)| name == VARIABLE) {
            behaviour = behaviour.with(&script.to_string_lossy()).map_err(|error| error.within(VARIABLE))?;
        }
        // sbatch takes more forms than we read, and a test must not fail on one of those.
        let moment = |option| options.text(option).and_then(moment::read);
        let from_now =
            |moment: i64| Duration::from_secs(moment.saturating_sub(host::now()).clamp(0, 1 << 32) as u64);
        behaviour.queue = behaviour.queue.max(moment("begin").map_or(Duration::ZERO, from_now));
        let limit = options.read("time", values::time_limit)?.flatten().map(Duration::from_secs);
        let to_deadline =
            moment("deadline").map(|deadline| from_now(deadline).saturating_sub(behaviour.queue));
        if let Some(limit) = limit.into_iter().chain(to_deadline).min().filter(|limit| *limit < behaviour.run)
        {
            (behaviour.run, behaviour.outcome) =
                (limit, Some(Outcome::signalled(libc::SIGTERM, Cause::TimedOut)));
        }
        Ok(behaviour)
    }
}

impl SharedDummy {
    /// Notifies the session whenever a job starts or ends, and at the end of an outage.
    fn run_clock(&self) {
        let mut state = self.state.lock();
        while !state.closed {
            let now = Instant::now();
            if state.scheduler.advance(now)
                | std::mem::take(&mut state.must_notify)
                | state.unreachable_until.take_if(|until| *until <= now).is_some()
            {
                drop(state);
                (self.notify)();
                state = self.state.lock();
            } else {
                let next = state.scheduler.next_event().into_iter().chain(state.unreachable_until).min();
                state = self.wake_up.wait(state, next);
            }
        }
    }
}

impl Drop for Dummy {
    fn drop(&mut self) {
        self.shared.state.lock().closed = true;
        self.shared.wake_up.notify_all();
    }
}

impl Backend for Dummy {
    fn about(&self) -> About {
        About { system: "dummy".into(), version: Some(env!("CARGO_PKG_VERSION").into()), ..About::default() }
    }

    fn submit(&self, spec: &JobSpec) -> Result<Submitted> {
        let options = Options::of(spec)?;
        let behaviour = self.behaviour(spec, &options)?;
        let status = Arc::new(Status {
            state: if options.has("hold") { State::Held(Actor::User) } else { State::Queued },
            name: options.value("job-name").map(|name| name.to_string_lossy().into()),
            owner: Some(host::user_name(host::uid())),
            queue: Some(options.text("partition").unwrap_or(QUEUE).into()),
            submit_host: Some(host::hostname()),
            cpus: Some(options.read("ntasks", values::number)?.unwrap_or(1)),
            submitted: Some(host::now()),
            ..Status::default()
        });
        let mut state = self.current_state()?;
        if let Some(kind) = behaviour.refusal {
            return Err(kind.because("the dummy scheduler was scripted to refuse the job"));
        }
        let (now, max_parallel) = (Instant::now(), spec.array.as_ref().and_then(|array| array.max_parallel));
        let ids = state.scheduler.add(&spec.tasks(), max_parallel, behaviour, &status, now);
        state.unreachable_until = (!behaviour.outage.is_zero()).then(|| now + behaviour.outage);
        Ok(Submitted { ids, status })
    }

    fn look_up(&self, jobs: &[JobId], _max_age: Duration) -> Result<Vec<(JobId, Report)>> {
        let state = self.current_state()?;
        Ok(jobs.iter().map(|id| (id.clone(), state.scheduler.report(id))).collect())
    }

    fn poll(&self, query: &dyn Query) -> Result<Vec<(JobId, Report)>> {
        Ok(self.current_state()?.scheduler.take_changes(query.touched()))
    }

    fn control(&self, jobs: &[JobId], action: Action) -> Result<Vec<(JobId, Error)>> {
        let (mut state, now) = (self.current_state()?, Instant::now());
        Ok(jobs
            .iter()
            .filter_map(|id| Some((id.clone(), state.scheduler.control(id, action, now).err()?)))
            .collect())
    }

    fn jobs(&self, _all_users: bool) -> Result<Vec<(JobId, Arc<Status>)>> {
        Ok(self.current_state()?.scheduler.list())
    }

    fn cluster(&self) -> Result<Cluster> {
        let running =
            self.jobs(true)?.iter().filter(|(_, status)| status.state == State::Running).count() as u32;
        Ok(Cluster::this_machine(QUEUE, running.max(1024), running))
    }
}
