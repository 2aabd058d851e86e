//! Submit and follow batch jobs: the Rust API under the DRMAA C interfaces and the `drmaa` command.
//!
//! Describe a job in a [`JobSpec`] and hand it to a [`Session`]:
//!
//! ```
//! use drmaa::{JobSpec, Session};
//!
//! let session = Session::open(Some("dummy:exit=3"))?;
//! let jobs = session.submit(&JobSpec::new("simulate", ["--steps", "10"]))?;
//! let status = session.wait(&jobs[0], None)?;
//! assert_eq!(status.outcome().unwrap().to_string(), "exit status 3");
//! # Ok::<(), drmaa::Error>(())
//! ```
//!
//! To run jobs on a scheduler of your own, implement [`backend::Backend`] and call [`Session::with_backend`].

mod compat;
mod ffi;

#[doc(hidden)]
#[allow(deprecated)]
pub use compat::top::*;
pub use drmaa_core::error::{Error, ErrorKind, Result};
pub use drmaa_core::job::{Action, JobId, JobSpec, Outcome, State, Status};
pub use drmaa_registry::Session;

/// The trait that a scheduler implements, and the contact strings that name the built-in ones.
pub mod backend {
    pub use drmaa_core::backend::{
        About, Backend, ClusterName, Deferred, Notifier, Pace, Polled, Query, RateLimit, Report, Submitted,
        Tracked, Warning,
    };
    pub use drmaa_registry::{Choice, Contact};

    #[doc(hidden)]
    #[allow(deprecated)]
    pub use crate::compat::backend::*;
}

/// A snapshot of a cluster's machines, queues and jobs.
pub mod cluster {
    pub use drmaa_core::cluster::{
        Access, AllocationUnit, Cluster, Condition, Gres, JobCounts, Jobs, Machine, Memory, Phase, Queue,
        QueueState, Tally,
    };

    #[doc(hidden)]
    #[allow(deprecated)]
    pub use crate::compat::cluster::*;
}

/// The settings that the configuration files hold.
pub mod config {
    #[doc(hidden)]
    pub use drmaa_core::config::syntax;
    pub use drmaa_core::config::{Category, Config, MissingJobs};
}

/// DRMAA 2's model: named sessions that outlive the process.
///
/// ```no_run
/// use drmaa::session::Stage;
/// use drmaa::drmaa2::{JobSession, JobTemplate};
///
/// let template = JobTemplate { command: Some("./simulate".into()), ..JobTemplate::default() };
/// let job = JobSession::create(Some("nightly"), None)?.run(&template)?;
///
/// // Later, in any process:
/// let session = JobSession::open("nightly")?;
/// session.wait_any([Ok(job.id.clone())], Stage::Ended, None)?;
/// println!("{:?}", session.info(&job.id)?.exit_status);
/// # Ok::<(), drmaa::Error>(())
/// ```
pub mod drmaa2 {
    pub use ::drmaa2::*;
}

/// What a job is, and how it is doing.
pub mod job {
    pub use drmaa_core::gres::GresRequest;
    pub use drmaa_core::job::dependency::{Condition, Dependency};
    pub use drmaa_core::job::options::Options;
    #[doc(hidden)]
    pub use drmaa_core::job::tasks;
    pub use drmaa_core::job::{
        Action, Actor, Array, Cause, Ending, Identity, JobId, JobKey, JobSpec, Limit, MAX_TASKS, Mail,
        Memory, Outcome, Piece, ResourceRequest, State, Status, Text, Usage,
    };
}

pub use drmaa_core::reservation;

/// What a [`Session`] can do, and the types that its methods take and give.
pub mod session {
    #[doc(hidden)]
    pub use drmaa_core::session::was_given_up;
    pub use drmaa_core::session::{Controlled, SessionCore, Stage};
    pub use drmaa_registry::Session;
}
