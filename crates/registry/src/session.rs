//! Opening a session by its contact. Sessions that mean the same scheduler share one backend and its polls.

use std::ffi::OsString;
use std::ops::Deref;
use std::sync::Arc;

use drmaa_core::backend::{Backend, BackendKind, Capabilities, Notifier};
use drmaa_core::config::Config;
use drmaa_core::error::Result;
use drmaa_core::logging;
use drmaa_core::session::{SessionCore, SharedBackend};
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
    pub fn capabilities(&self) -> Capabilities {
        self.choice.contact.kind().capabilities
    }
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
