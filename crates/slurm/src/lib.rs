//! The `slurm` backend, which runs jobs as Slurm batch jobs, and the `pilot` backend, which runs them on workers
//! that Slurm starts.

mod api;
mod backend;
mod control;
pub mod errors;
mod identity;
pub mod listing;
mod live;
mod outages;
mod pilot;
pub mod record;
mod remote;
pub mod reservation;
#[cfg(test)]
mod simulation;
pub mod snapshot;
mod status;
mod submit;
pub mod transport;

pub use backend::Slurm;
pub use pilot::{Pilot, SlurmProvider};
pub use transport::installation::trace;
pub use transport::native::{HELPER_ARGUMENT, helper_main, known_releases};
