//! The `local` and `pilot` backends.
//!
//! ```text
//! client ──socket── dispatcher ──standard streams── worker ── jobs
//! ```
//!
//! The client, inside the host, turns a job into [`work`] and says where workers for it can come from. The
//! dispatcher keeps the queue, starts workers and matches jobs to them. A worker runs processes. Only the
//! client knows which backend this is.

pub mod channel;
mod client;
mod clock;
pub mod dispatcher;
mod home;
mod local;
mod pilot;
pub mod protocol;
pub mod wishes;
pub mod work;
mod worker;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use super::{Backend, Contact, Cue};
use crate::config::Config;
use crate::error::Result;

/// The first argument that makes the `drmaa` executable a dispatcher or a worker.
pub const HELPER_ARGUMENT: &str = "--pool-helper";

pub fn helper_main(args: &[OsString]) -> ExitCode {
    let done = match args {
        [role] if role == "worker" => worker::main(),
        [role, folder] if role == "dispatcher" => dispatcher::main(folder.as_ref()),
        _ => Err(std::io::Error::other("this is a helper that only the library starts")),
    };
    if let Err(error) = &done {
        crate::logging::to_stderr(&format!("drmaa: {error}"));
    }
    ExitCode::from(u8::from(done.is_err()))
}

pub fn open(contact: &Contact, config: &Config, cue: Cue) -> Result<Arc<dyn Backend>> {
    match contact.name() {
        "local" => Ok(Arc::new(local::Local::open(contact, cue)?)),
        _ => Ok(Arc::new(pilot::Pilot::open(contact, config, cue)?)),
    }
}
