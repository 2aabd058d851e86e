//! The part of libdrmaa that knows no scheduler: what a job is, the trait that backends implement, and the
//! session that follows jobs through it.

pub mod backend;
pub mod cache;
pub mod cluster;
pub mod config;
pub mod deadline;
pub mod error;
pub mod gres;
pub mod hostlist;
pub mod job;
pub mod logging;
mod ordered;
pub mod reservation;
pub mod session;
pub mod spread;
pub mod sys;
pub mod wire;
