//! What the dispatcher and its workers need from the scheduler that gives them machines.

use std::ffi::{OsStr, OsString};
use std::io;
use std::process::Command;

use drmaa_core::error::Result;
use drmaa_core::job::Cause;

use crate::channel::Node;
use crate::dispatcher_job::DispatcherJob;
use crate::work::Remote;

/// What a line of a launcher's output says. A launcher is a command, such as `srun`, that gets an allocation and
/// starts a worker in it.
#[derive(Debug, PartialEq, Eq)]
pub enum LauncherEvent<'a> {
    /// The request waits in the scheduler's queue, with this id.
    Queued(&'a str),
    Allocated,
    /// The scheduler is about to signal the worker and its jobs.
    Ending,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllocationState {
    /// It waits for its turn.
    Pending,
    /// It waits for something else, such as a limit or a node that is down.
    Blocked,
    /// It asks for more than it can ever get.
    Impossible,
    /// Its node is powering up, or running the site's prolog.
    Preparing,
    Running,
    Suspended,
    /// It is over, but its node has not confirmed that its processes are gone.
    Ending,
    Gone,
}

impl AllocationState {
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Pending | Self::Blocked | Self::Impossible)
    }

    pub fn is_granted(self) -> bool {
        matches!(self, Self::Preparing | Self::Running | Self::Suspended)
    }
}

/// What keeps a request waiting, where one that asked for something else might start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Its nodes are down or reserved. That is common, and passes.
    Nodes,
    /// Its partition or reservation is closed, or will never take it.
    Place,
}

/// What the scheduler says of an allocation.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub id: String,
    pub state: AllocationState,
    /// The scheduler's word for why it waits.
    pub reason: Option<String>,
    pub obstacle: Option<Obstacle>,
    /// In seconds since the epoch.
    pub submitted: Option<i64>,
    pub seconds_left: Option<u64>,
    /// As [`Provider::end_cause`] gives it.
    pub end_cause: Option<(Cause, &'static str)>,
}

impl Allocation {
    /// One of which nothing more is known.
    pub fn new(id: String, state: AllocationState) -> Self {
        Self { id, state, reason: None, obstacle: None, submitted: None, seconds_left: None, end_cause: None }
    }

    pub(crate) fn reason_in_brackets(&self) -> String {
        self.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default()
    }
}

/// The scheduler behind a pool's workers. `output` is always the last lines that a launcher printed.
pub trait Provider: Sync {
    /// Whether a variable would make a launcher act on the job or the settings of the client that happened to start the
    /// dispatcher.
    fn withholds(&self, name: &OsStr) -> bool;

    /// One of the scheduler's commands, without those variables.
    fn command(&self, program: &OsStr) -> Command {
        let mut command = Command::new(program);
        std::env::vars_os()
            .filter(|(name, _)| self.withholds(name))
            .for_each(|(name, _)| _ = command.env_remove(name));
        command
    }

    fn read_line<'a>(&self, line: &'a str) -> LauncherEvent<'a>;

    /// The output on one line, for a person.
    fn summarise(&self, output: &str) -> String;

    /// Why the scheduler ended an allocation, if the output says. The text completes "the pilot ...".
    fn end_cause(&self, output: &str) -> Option<(Cause, &'static str)>;

    /// Whether a launcher failed for a reason that may pass, such as an outage.
    fn is_transient(&self, output: &str) -> bool;

    /// The command that ends an allocation, unless that belongs to somebody other than the worker.
    fn release_command(&self, remote: &Remote, allocation: &str) -> Option<Command>;

    /// Runs in a worker, and tells what its allocation has.
    fn describe_node(&self, remote: &Remote) -> io::Result<Node>;

    /// Runs [`Self::release_command`] to its end.
    fn release_now(&self, remote: &Remote, allocation: &str) -> io::Result<()>;

    /// Without its `node`, an allocation that is over is never [`AllocationState::Ending`] for that node's sake.
    fn allocation(&self, remote: &Remote, id: &str, node: Option<&str>) -> io::Result<Allocation>;

    /// The allocation of a launcher on this machine that has not printed its id. The launcher leads its own session.
    fn allocation_of_launcher(&self, remote: &Remote, pid: u32) -> io::Result<Option<Allocation>>;

    /// The arguments with which a launcher starts a command in an allocation that is running.
    fn arguments_to_join(&self, allocation: &str, node: &str) -> Vec<OsString>;

    /// The allocation and the node in which this process runs.
    fn own_place(&self) -> Option<(String, String)>;

    /// Gives the job's id. It starts after the pool's earlier dispatcher jobs have ended.
    fn submit_dispatcher_job(&self, command: &[OsString], script: &str) -> Result<String>;

    /// Those that wait or run.
    fn dispatcher_jobs(&self, job: &DispatcherJob) -> Result<Vec<Allocation>>;

    /// Cancels a job, unless it has started.
    fn withdraw(&self, remote: &Remote, id: &str) -> io::Result<()>;

    /// Lets a dispatcher job start before the earlier ones have ended.
    fn let_start(&self, remote: &Remote, id: &str) -> io::Result<()>;
}
