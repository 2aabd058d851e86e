//! Job sessions, in layers. A [`JobSession`] is one handle. All handles on a session in this process share an
//! [`OpenJobs`], which has the thread that stores changes. Its [`ledger`] keeps the disk in step with the
//! [`book`] of jobs in memory, and the book publishes the [`events`].

mod book;
pub mod events;
mod ledger;
mod open;
mod session;

pub use open::OpenJobs;
pub use session::{JobSession, control};
