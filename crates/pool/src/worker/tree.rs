//! Finding the processes that belong to a job.
//!
//! The worker adopts orphans, so every process of its jobs stays below it. One of its children belongs to a
//! job by its session or, if it has left that, by a variable that it inherited.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use drmaa_core::job::JobKey;

use super::environment::{JOB_VARIABLE, POOL_VARIABLE};
use crate::protocol::HELPER_ARGUMENT;

/// This process's children, or `None` on a kernel that doesn't list them.
pub fn children() -> Option<Vec<u32>> {
    let list = std::fs::read_to_string("/proc/thread-self/children").ok()?;
    Some(list.split_whitespace().filter_map(|pid| pid.parse().ok()).collect())
}

/// Whether a process started with one of these `name=value` pairs.
fn has_any(pid: u32, pairs: &[Vec<u8>]) -> bool {
    let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|&byte| byte == 0).any(|pair| pairs.iter().any(|wanted| wanted == pair))
}

fn mark(job: JobKey) -> Vec<u8> {
    format!("{JOB_VARIABLE}={job}").into()
}

/// A job may have started another pool's dispatcher, which serves other clients too and leaves by itself.
pub fn is_dispatcher(pid: u32) -> bool {
    let argv = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let words: Vec<_> = argv.split(|&byte| byte == 0).skip(1).take(2).collect();
    matches!(words[..], [first, b"dispatcher" | b"proxy"] if first == HELPER_ARGUMENT.as_bytes())
}

struct Process {
    pid: u32,
    session: u32,
}

/// Every process at one moment, by its parent.
pub struct ProcessTree(HashMap<u32, Vec<Process>>);

impl ProcessTree {
    pub fn read() -> Self {
        let read = |entry: std::fs::DirEntry| {
            let pid: u32 = entry.file_name().to_str()?.parse().ok()?;
            let stat = std::fs::read(entry.path().join("stat")).ok()?;
            // The name before it may hold anything.
            let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
            let mut fields = after_name.split_whitespace().map(|field| field.parse().ok());
            Some((fields.nth(1)??, Process { pid, session: fields.nth(1)?? }))
        };
        let mut by_parent: HashMap<u32, Vec<Process>> = HashMap::new();
        for (parent, process) in std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read) {
            by_parent.entry(parent).or_default().push(process);
        }
        Self(by_parent)
    }

    /// The chosen children of this process, and all their descendants.
    fn below(&self, is_chosen: impl Fn(&Process) -> bool) -> Vec<u32> {
        let children = |pid: u32| self.0.get(&pid).into_iter().flatten();
        let mut found: Vec<_> = children(std::process::id())
            .filter(|child| is_chosen(child) && !is_dispatcher(child.pid))
            .map(|child| child.pid)
            .collect();
        let mut next = 0;
        while let Some(&pid) = found.get(next) {
            found.extend(children(pid).map(|child| child.pid));
            next += 1;
        }
        found
    }

    /// The processes of the job that `leader` started. `seen` are those that an earlier look found.
    pub fn of_job(&self, job: JobKey, leader: u32, seen: &[u32]) -> Vec<u32> {
        let is_marked = |pid| has_any(pid, &[mark(job)]);
        self.below(|child| {
            child.pid == leader
                || child.session == leader
                || seen.contains(&child.pid)
                || is_marked(child.pid)
        })
    }

    /// The processes, whoever their parents are, of jobs of the pool in `folder` whose worker is gone.
    pub fn left_by(&self, folder: &Path, jobs: &[JobKey]) -> Vec<u32> {
        let pool = [[POOL_VARIABLE.as_bytes(), folder.as_os_str().as_bytes()].join(&b'=')];
        let marks: Vec<_> = jobs.iter().copied().map(mark).collect();
        let all = self.0.values().flatten().map(|process| process.pid);
        all.filter(|&pid| has_any(pid, &pool) && has_any(pid, &marks)).collect()
    }

    /// Every descendant of this process, but for the children in `spared` and theirs.
    pub fn all_but(&self, spared: &[u32]) -> Vec<u32> {
        self.below(|child| !spared.contains(&child.pid))
    }
}
