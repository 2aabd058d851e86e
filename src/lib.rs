//! Submit and follow batch jobs: the Rust API under the DRMAA C interfaces and the `drmaa` command.
//!
//! Describe a job in a [`JobSpec`] and hand it to a [`Session`].

pub mod backend;
pub mod cli;
pub mod cluster;
pub mod config;
pub mod error;
mod ffi;
pub mod glue;
pub mod job;
pub mod logging;
mod ordered;
pub mod reservation;
pub mod session;
pub mod spread;
pub mod store;
pub mod sys;
pub mod tile;
pub mod wire;

pub use error::{Error, ErrorKind, Result};
pub use job::{Action, JobId, JobSpec, Outcome, State, Status};
pub use session::Session;
