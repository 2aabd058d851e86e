//! Job sessions, in layers. A [`JobSession`] is one handle. All handles on a session in this process share an
//! [`OpenJobs`], which has the thread that stores changes. Its [`storage`] keeps the disk in step with the
//! [`index`] of jobs in memory, and the index publishes the [`events`]. A [`limit`] bounds a wait for the disk.

pub mod events;
mod index;
mod open;
mod session;
mod store;
mod timeout;

pub use open::OpenJobs;
pub use session::{JobSession, control};
