//! Joins the session core to the built-in backends. Only this crate knows which backends there are.

mod backends;
mod contact;
mod session;

pub use backends::{helper_main, open};
pub use contact::{Choice, Contact};
pub use drmaa_slurm::known_releases as native_slurm_releases;
pub use session::Session;
