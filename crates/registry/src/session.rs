//! Opening a session by its contact. Sessions that mean the same scheduler share one backend and its polls.

use std::ffi::OsString;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use drmaa_core::backend::{Backend, BackendKind, Capabilities, Notifier};
use drmaa_core::config::Config;
use drmaa_core::error::Result;
use drmaa_core::job::{Action, JobId, JobSpec, Status};
use drmaa_core::logging;
use drmaa_core::session::{Controlled, SessionCore, SharedBackend, Stage};
use drmaa_core::sys::host;
use drmaa_core::sys::sync::Mutex;

use crate::backends;
use crate::contact::{Choice, Contact};

/// What must be equal for two sessions to mean the same scheduler.
#[derive(PartialEq)]
struct SharingKey {
    contact: Contact,
    config: Arc<Config>,
    uid: u32,
    variables: [Option<OsString>; 3],
}

static RUNNING: Mutex<Vec<(SharingKey, SharedBackend)>> = Mutex::new(Vec::new());

const CUSTOM: BackendKind =
    BackendKind { name: "custom", capabilities: Capabilities::BASIC, warnings: Vec::new };

/// A set of jobs on one backend. Share it between threads in an [`Arc`]; dropping it closes it.
pub struct Session {
    core: SessionCore,
    choice: Choice,
}

impl Session {
    /// Opens a session with the configuration from the usual files. `None` picks the default contact.
    pub fn open(contact: Option<&str>) -> Result<Self> {
        Self::open_with(contact, Config::load()?)
    }

    /// Opens a session with this configuration, and reads no file for it.
    pub fn open_with(contact: Option<&str>, config: Config) -> Result<Self> {
        let choice = Contact::choose(contact, &config)?;
        log::debug!("opening {}: {}", choice.contact, choice.why);
        let core = join_or_start(&choice.contact, Arc::new(config))?;
        if choice.is_fallback {
            logging::to_stderr(
                "drmaa: no Slurm was found, so jobs run on this machine (DRMAA_CONTACT=local says so explicitly)",
            );
        }
        Ok(Self { core, choice })
    }

    /// Opens a session on a backend of the caller's own. `start` gets the function by which that backend can ask
    /// to be polled at once.
    pub fn with_backend<B: Backend + 'static>(
        config: Config,
        start: impl FnOnce(Notifier) -> Result<B>,
    ) -> Result<Self> {
        let core = SessionCore::start(Arc::new(config), |notify| Ok(Arc::new(start(notify)?)))?;
        let (contact, why) = (Contact::new(&CUSTOM, ""), "given by the caller".into());
        Ok(Self { core, choice: Choice { contact, why, is_fallback: false } })
    }

    /// The contact, and what chose it.
    pub fn choice(&self) -> &Choice {
        &self.choice
    }

    /// The optional features that the backend has.
    #[doc(hidden)]
    pub fn capabilities(&self) -> Capabilities {
        self.choice.contact.kind().capabilities
    }
}

/// [`Deref`] serves `session.wait(..)`. These serve the same calls written as `Session::wait(&session, ..)`.
macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        #[doc(hidden)]
        impl Session {
            $(pub fn $name(&self, $($argument: $type),*) -> $result { self.core.$name($($argument),*) })*
        }
    };
}

forward! {
    close() -> ();
    backend() -> &dyn Backend;
    config() -> Result<Arc<Config>>;
    reconfigure(change: impl FnOnce(&mut Config) -> Result<()>) -> Result<()>;
    resolve(spec: &JobSpec) -> Result<JobSpec>;
    submit(spec: &JobSpec) -> Result<Vec<JobId>>;
    restore(jobs: impl IntoIterator<Item = (JobId, Arc<Status>)>) -> Result<()>;
    forget(jobs: &[JobId]) -> Result<()>;
    members() -> Result<Vec<JobId>>;
    status(job: &JobId) -> Result<Arc<Status>>;
    statuses(jobs: &[JobId]) -> Result<Vec<Arc<Status>>>;
    last_known(jobs: &[JobId]) -> Result<Vec<Option<Arc<Status>>>>;
    exists(job: &JobId) -> Result<bool>;
    measure(job: &JobId) -> Result<()>;
    record_changes() -> Result<()>;
    next_changes(timeout: Option<Duration>) -> Result<Vec<(JobId, Arc<Status>)>>;
    control(job: &JobId, action: Action) -> Result<()>;
    control_many(jobs: &[JobId], action: Action) -> Result<Controlled>;
    wait(job: &JobId, timeout: Option<Duration>) -> Result<Arc<Status>>;
    wait_next(timeout: Option<Duration>) -> Result<(JobId, Arc<Status>)>;
    wait_all(jobs: &[JobId], stage: Stage, timeout: Option<Duration>) -> Result<()>;
    wait_any(jobs: &[JobId], stage: Stage, timeout: Option<Duration>) -> Result<usize>;
    dispose(jobs: &[JobId]) -> Result<()>;
}

impl Deref for Session {
    type Target = SessionCore;

    fn deref(&self) -> &SessionCore {
        &self.core
    }
}

fn join_or_start(contact: &Contact, config: Arc<Config>) -> Result<SessionCore> {
    let variables = ["SLURM_CONF", "DRMAA_STATE_DIR", "PATH"].map(std::env::var_os);
    let key = SharingKey { contact: contact.clone(), config: config.clone(), uid: host::uid(), variables };
    let fitting: Vec<_> =
        RUNNING.lock().iter().filter(|(other, _)| *other == key).map(|(_, shared)| shared.clone()).collect();
    if let Some(core) = fitting.iter().find_map(|shared| shared.join(&config)) {
        return Ok(core);
    }
    let core = SessionCore::start(config.clone(), |notify| backends::open(contact, &config, notify))?;
    let mut running = RUNNING.lock();
    running.retain(|(_, shared)| shared.is_open());
    running.push((key, SharedBackend::of(&core)));
    Ok(core)
}
