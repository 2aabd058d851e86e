//! What the library and its libslurm helper say to each other.

use std::ffi::CString;

use serde::{Deserialize, Serialize};

use crate::errors::Complaint;
use crate::record::Record;

/// The first argument that makes the `drmaa` executable the helper.
pub const HELPER_ARGUMENT: &str = "--slurm-helper";

/// Both sides must be the same release of libdrmaa. Raise the number after `/` with any change here.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/3");

/// The helper gets this many sockets for requests, each served by a thread once it is used, and then one for
/// notifications.
pub const CHANNELS: usize = 6;

/// The notification for a whole message from the controller. Any other byte is only a hint.
pub const CALLED_BACK: u8 = b'!';

/// The helper's first message, on the first channel: what it found, or why it can't serve.
pub type Greeting = Result<HelperInfo, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HelperInfo {
    pub pid: u32,
    /// Year * 100 + month.
    pub release: u32,
    /// Why only `sbatch` may submit at this site.
    pub needs_sbatch: Option<String>,
    /// The resource limits that `sbatch` would pass on to a job.
    pub propagated_limits: Vec<String>,
    pub sets_hydra_bootstrap: bool,
    /// The address at which the controller could call back. A port is opened when a job first asks for that.
    pub callback: Option<std::net::IpAddr>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Submit(Box<Description>),
    JobsOf(u32),
    Job(u32),
    Terminate(Vec<String>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Submitted(u64),
    Jobs(Vec<Record>),
    Terminated(Vec<Complaint>),
    /// The text of Slurm's error code, and what libslurm logged with it, such as a site's explanation.
    Failed {
        verdict: String,
        log: String,
    },
    /// Slurm's configuration has changed since the helper read it, so it did nothing.
    Outdated,
}

/// The text fields of libslurm's job description.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Field {
    Account,
    Array,
    Comment,
    Dependency,
    ExcludedNodes,
    Features,
    Licenses,
    MailUser,
    Name,
    Partition,
    Qos,
    Reservation,
    Script,
    Stderr,
    Stdin,
    Stdout,
    SubmitLine,
    TresPerNode,
    TresPerTask,
    Wckey,
    WorkDir,
}

/// A job in libslurm's terms. `None` leaves libslurm's default.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Description {
    pub texts: Vec<(Field, CString)>,
    pub environment: Vec<CString>,
    pub hold: bool,
    pub requeue: Option<bool>,
    pub append: Option<bool>,
    pub shares_nodes: Option<bool>,
    pub mail_type: u16,
    pub nice: Option<u32>,
    pub begin: Option<i64>,
    pub deadline: Option<i64>,
    pub minutes: Option<u32>,
    pub min_minutes: Option<u32>,
    pub nodes: Option<u32>,
    pub tasks: Option<u32>,
    pub cpus_per_task: Option<u16>,
    pub min_cpus: u32,
    pub megabytes_per_node: Option<u64>,
    pub megabytes_per_cpu: Option<u64>,
    pub session: u32,
    pub wants_callback: bool,
}
