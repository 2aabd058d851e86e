//! The list of built-in backends, and their helper processes.

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use drmaa_core::backend::dummy::Dummy;
use drmaa_core::backend::{Backend, BackendKind, ContactSettings, Cue};
use drmaa_core::config::Config;
use drmaa_core::error::{ErrorKind, Result};
use drmaa_pool::Local;
use drmaa_slurm::{Pilot, Slurm, SlurmProvider};

type Open = fn(&ContactSettings, &Config, Cue) -> Result<Arc<dyn Backend>>;

pub const BACKENDS: [(&BackendKind, Open); 4] = [
    (&Slurm::KIND, |contact, config, cue| Ok(Arc::new(Slurm::open(contact, config, cue)?))),
    (&Local::KIND, |contact, _, cue| Ok(Arc::new(Local::open(contact, cue)?))),
    (&Pilot::KIND, |contact, config, cue| Ok(Arc::new(Pilot::open(contact, config, cue)?))),
    (&Dummy::KIND, |contact, config, cue| Ok(Arc::new(Dummy::open(contact, config, cue)?))),
];

/// Starts the built-in backend that a contact names.
pub fn open(contact: &ContactSettings, config: &Config, cue: Cue) -> Result<Arc<dyn Backend>> {
    let unknown = || ErrorKind::InvalidContact.because(format!("{contact} is no built-in backend"));
    let (_, open) = BACKENDS.iter().find(|(kind, _)| kind.name == contact.name()).ok_or_else(unknown)?;
    open(contact, config, cue)
}

/// Runs a backend's helper process, if the command line is that of one.
pub fn helper_main(args: &[OsString]) -> Option<ExitCode> {
    match args.get(1)?.to_str()? {
        drmaa_slurm::HELPER_ARGUMENT => Some(drmaa_slurm::helper_main(&args[2..])),
        drmaa_pool::HELPER_ARGUMENT => Some(drmaa_pool::helper_main(&args[2..], &SlurmProvider)),
        _ => None,
    }
}
