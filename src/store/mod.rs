//! DRMAA 2's model as a safe Rust API: named sessions that outlive the process, on top of [`Session`].
//!
//! ```no_run
//! use drmaa::session::Stage;
//! use drmaa::store::{JobSession, JobTemplate};
//!
//! let template = JobTemplate { command: Some("./simulate".into()), ..JobTemplate::default() };
//! let job = JobSession::create(Some("nightly"), None)?.run(&template)?;
//!
//! // Later, in any process:
//! let session = JobSession::open("nightly")?;
//! session.wait_any([Ok(job.id.clone())], Stage::Ended, None)?;
//! println!("{:?}", session.info(&job.id)?.exit_status);
//! # Ok::<(), drmaa::Error>(())
//! ```
//!
//! [`Session`]: crate::Session

mod capability;
mod catalog;
mod database;
pub mod events;
mod inbox;
mod info;
mod job_session;
mod ledger;
mod machines;
mod monitoring;
mod open_jobs;
mod reservation_session;
mod rows;
mod scheduler;
mod template;
mod values;

pub use capability::Capability;
pub use info::{Job, JobInfo, JobState};
pub use job_session::JobSession;
pub use machines::{Needs, architecture_number, os_number};
pub use monitoring::Monitoring;
pub use reservation_session::{ReservationSession, ReservationTemplate};
pub use template::JobTemplate;
pub use values::{Attribute, Bytes, Extras, Moment, Owner};
