//! The list of built-in backends, and their helper processes.

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use drmaa_core::backend::dummy::Dummy;
use drmaa_core::backend::{Backend, BackendKind, ContactSettings, Notifier};
use drmaa_core::config::Config;
use drmaa_core::error::{ErrorKind, Result};
use drmaa_pool::Local;
use drmaa_slurm::{Pilot, Slurm, SlurmProvider};

type Open = fn(&ContactSettings, &Config, Notifier) -> Result<Arc<dyn Backend>>;

pub const BACKENDS: [(&BackendKind, Open); 4] = [
    (&Slurm::KIND, |contact, config, notify| Ok(Arc::new(Slurm::open(contact, config, notify)?))),
    (&Local::KIND, |contact, _, notify| Ok(Arc::new(Local::open(contact, notify)?))),
    (&Pilot::KIND, |contact, config, notify| Ok(Arc::new(Pilot::open(contact, config, notify)?))),
    (&Dummy::KIND, |contact, config, notify| Ok(Arc::new(Dummy::open(contact, config, notify)?))),
];

/// Starts the built-in backend that a contact names.
pub fn open(contact: &ContactSettings, config: &Config, notify: Notifier) -> Result<Arc<dyn Backend>> {
    let unknown = || ErrorKind::InvalidContact.because(format!("{contact} is no built-in backend"));
    let (_, open) = BACKENDS.iter().find(|(kind, _)| kind.name == contact.name()).ok_or_else(unknown)?;
    open(contact, config, notify)
}

/// Runs a backend's helper process, if the command line is that of one.
pub fn helper_main(args: &[OsString]) -> Option<ExitCode> {
    match args.get(1)?.to_str()? {
        drmaa_slurm::HELPER_ARGUMENT => Some(drmaa_slurm::helper_main(&args[2..])),
        drmaa_pool::protocol::HELPER_ARGUMENT => Some(drmaa_pool::helper_main(&args[2..], &SlurmProvider)),
        _ => None,
    }
}
