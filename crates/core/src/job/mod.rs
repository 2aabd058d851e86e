//! The types that every layer shares: a job's description, its id and its status.

pub mod dependency;
pub mod enclosing;
mod id;
mod identity;
pub mod launch;
pub mod options;
pub mod pattern;
mod resources;
pub mod script;
mod spec;
mod status;
pub mod streams;
pub mod tasks;
mod text;
mod to_options;

pub use id::{JobId, JobKey};
pub use identity::Identity;
pub use resources::{Memory, ResourceRequest};
pub use spec::{Array, JobSpec, Limit, MAX_TASKS, Mail};
pub use status::{Action, Actor, Cause, Ending, Outcome, State, Status, Usage};
pub use text::{Piece, Text};
