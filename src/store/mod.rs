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
mod disk;
mod info;
mod jobs;
mod monitoring;
mod reservations;
mod scheduler;
mod template;
mod values;

pub use capability::Capability;
pub use info::{Job, JobInfo, JobState};
pub use jobs::{JobSession, events};
pub use monitoring::Monitoring;
pub use reservations::ReservationSession;
pub use template::machines::{architecture_number, os_number};
pub use template::{JobTemplate, Needs, ReservationTemplate};
pub use values::{Attribute, Bytes, Extras, Moment, Owner};
