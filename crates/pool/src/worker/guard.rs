//! The first process of a pilot. It starts the worker, and outlasts it long enough to kill what it leaves.
//!
//! Without control groups Slurm loses track of orphans, and would call a pilot gone while its jobs' processes run on.

use std::io;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use drmaa_core::sys::supervise::{self, Signals};

use super::GRACE;
use super::tree::ProcessTree;
use crate::protocol::HELPER_ARGUMENT;

/// The worker gets it if this process dies first.
pub const DEATH_SIGNAL: i32 = libc::SIGUSR1;

pub fn main() -> io::Result<ExitCode> {
    supervise::adopt_orphans();
    let mut signals = Signals::catch(&[libc::SIGCHLD, libc::SIGTERM, libc::SIGINT, libc::SIGHUP])?;
    let name = std::env::args_os().next().unwrap_or_default();
    // It stays in this process group, where Slurm's signals reach it.
    let worker = Command::new(name).args([HELPER_ARGUMENT, "worker"]).spawn()?.id();
    let status = loop {
        if let Some(child) = std::iter::from_fn(supervise::reap).find(|child| child.pid == worker) {
            break child.status;
        }
        supervise::wait_for(&[(signals.fd(), false)], Duration::MAX);
        let others = signals.take().into_iter().filter(|signal| *signal != libc::SIGCHLD);
        others.for_each(|signal| supervise::kill(worker, signal));
    };
    kill_descendants();
    let code =
        if libc::WIFSIGNALED(status) { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) };
    Ok(ExitCode::from(code as u8))
}

pub fn kill_descendants() {
    let began = Instant::now();
    loop {
        while supervise::reap().is_some() {}
        let left = ProcessTree::read().all_but(&[]);
        if left.is_empty() || began.elapsed() > GRACE {
            return;
        }
        left.into_iter().for_each(|pid| supervise::kill(pid, libc::SIGKILL));
        std::thread::sleep(Duration::from_millis(5));
    }
}
