//! Job sessions. A [`JobSession`] is one handle, and all handles on a session in this process share an
//! [`OpenJobs`]. The jobs are in the core's job table. The `index` notes which of them are unsaved and publishes
//! `events`, and the `store` reads and writes the files, within a `timeout`.

pub mod events;
mod index;
mod open;
mod session;
mod store;
mod timeout;

pub use open::OpenJobs;
pub use session::{JobSession, control};
