//! Job sessions, in layers. A [`JobSession`] is one handle. All handles on a session in this process share an
//! [`OpenJobs`], which has the thread that stores changes. Its [`storage`] keeps the disk in step with the
//! [`book`] of jobs in memory, and the book publishes the [`events`]. A [`limit`] bounds a wait for the disk.

mod book;
pub mod events;
mod limit;
mod open;
mod session;
mod storage;

pub use open::OpenJobs;
pub use session::{JobSession, control};
