//! Job sessions. A [`JobSession`] is one handle, and all handles on a session in this process share an
//! [`OpenJobs`]. The jobs are in the core's job table. The `index` notes which of them are unsaved and publishes
//! `events`, and the `store` reads and writes the files, within a `timeout`. A submission that has a key or
//! `parents` is `keyed`.

pub mod events;
mod index;
pub mod keyed;
mod open;
mod output;
mod parents;
mod session;
mod store;
mod timeout;

pub use open::OpenJobs;
pub use session::{JobSession, control};
