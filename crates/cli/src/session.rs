//! Opening the command's session.

use drmaa_core::config::{Config, MissingJobs};
use drmaa_core::error::Result;
use drmaa_registry::Session;

pub fn open(contact: Option<&str>) -> Result<Session> {
    let mut config = Config::load()?;
    // These two differ from `fail` only by an error from the wait. The command reports the job as lost instead.
    if matches!(config.missing_jobs, MissingJobs::Reveal | MissingJobs::IgnoreQueued) {
        config.missing_jobs = MissingJobs::Fail;
    }
    Session::open_with(contact, config)
}
