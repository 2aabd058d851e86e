//! What the dispatcher and its workers need from the scheduler that gives them machines.

use std::ffi::OsStr;
use std::io;
use std::process::Command;

use drmaa_core::job::Cause;

use crate::channel::Node;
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

/// The scheduler behind a pool's workers. `output` is always the last lines that a launcher printed.
pub trait Provider {
    /// A launcher, without the variables that would make it act on the job or the settings of the client that
    /// happened to start the dispatcher.
    fn command(&self, program: &OsStr) -> Command;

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

    /// Runs in a worker, and ends its allocation, unless that belongs to somebody else.
    fn release_from_inside(&self, remote: &Remote, allocation: &str) -> io::Result<()>;
}
