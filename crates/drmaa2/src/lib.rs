//! DRMAA 2's model as a safe Rust API: named sessions that outlive the process.

mod capability;
mod info;
mod jobs;
mod monitoring;
mod reservations;
mod scheduler;
mod storage;
pub mod sweep;
mod template;
mod values;

pub use capability::Capability;
pub use info::{Job, JobInfo, JobState};
pub use jobs::{JobSession, events};
pub use monitoring::Monitoring;
pub use reservations::ReservationSession;
pub use template::machines::{architecture_number, os_number};
pub use template::{JobTemplate, MachineRequirements, ReservationTemplate};
pub use values::{Attribute, Bytes, Extras, Moment, Owner};
