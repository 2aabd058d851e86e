//! A pool's folder in the state directory, and its share of the job numbers.
//!
//! Machines may share the state directory, so each pool's folder is named for its machine, and a pool claims
//! numbers a block at a time by making a link: the one step that is atomic on every network file system.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use drmaa_core::error::Result;
use drmaa_core::job::JobId;
use drmaa_core::sys::{host, state_dir};

use crate::clock::Clock;
use crate::worker::environment::JOB_VARIABLE;

const BLOCK: u64 = 1_000_000;
/// In the name of a pool that serves one job, it comes before the job's id.
const INSIDE: &str = "-in-";
/// No outcome is kept for longer.
pub const KEEP_DAYS: u32 = 30;
/// A client waits while old folders are removed, so what takes longer than this is left for the next time.
const MAX_SWEEP: Duration = Duration::from_millis(500);
/// Pilot jobs are numbered from here, above every id of Slurm's.
pub const PILOT_BASE: u64 = 5_000_000_000;

#[derive(Clone, Debug)]
pub struct PoolDir(PathBuf);

impl PoolDir {
    /// The folder of this machine's pool of that kind, made if need be.
    ///
    /// A dispatcher that starts inside a Slurm job, or inside a pilot's job, is killed when that job ends. So it
    /// serves only that job.
    pub fn make(kind: &str) -> Result<Self> {
        let job = |name| std::env::var(name).ok()?.parse::<JobId>().ok();
        let enclosing =
            job(JOB_VARIABLE).filter(|job| job.number > PILOT_BASE).or_else(|| job("SLURM_JOB_ID"));
        let scope = enclosing.map(|job| format!("{INSIDE}{job}")).unwrap_or_default();
        state_dir::private("pool")?;
        state_dir::private(&format!("pool/{kind}{scope}@{}", host::hostname().replace('/', "_"))).map(Self)
    }

    pub fn at(folder: &Path) -> Self {
        Self(folder.into())
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn clock(&self) -> Clock {
        Clock::open(self.file("clock"))
    }

    /// The pool's name, such as `local@login1`.
    pub fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Calls `work` with a path to the socket that is short enough for a socket's address.
    pub fn with_socket<T>(&self, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let folder = File::open(&self.0)?;
        work(format!("/proc/self/fd/{}/socket", folder.as_raw_fd()).as_ref())
    }

    /// Removes the folders of pools that served one job, once their dispatchers have been gone for [`KEEP_DAYS`].
    pub fn sweep(&self) {
        let began = Instant::now();
        let entries = self.0.parent().into_iter().flat_map(std::fs::read_dir).flatten().flatten();
        // A few are always looked at, so that a slow file system still gets swept.
        for (_, entry) in
            entries.enumerate().take_while(|(count, _)| *count < 16 || began.elapsed() < MAX_SWEEP)
        {
            let dir = Self(entry.path());
            if dir.name().split_once('@').is_some_and(|(kind, _)| kind.contains(INSIDE)) {
                let _ = dir.remove_if_abandoned();
            }
        }
    }

    /// Not every file system shows a lock to other machines, so a running dispatcher also keeps the file's time fresh.
    fn remove_if_abandoned(&self) -> io::Result<()> {
        let lock = self.file("lock");
        let changed = lock.metadata().or_else(|_| self.0.metadata())?.mtime();
        let (now, longest) = (host::now(), i64::from(KEEP_DAYS) * 86_400);
        if now - changed > longest && self.clock().age(changed, now) > longest {
            let held = File::options().append(true).create(true).open(&lock)?;
            held.try_lock()?;
            // NFS keeps a removed file in its folder for as long as it is open.
            drop(held);
            std::fs::remove_dir_all(&self.0)?;
        }
        Ok(())
    }

    fn blocks(&self) -> PathBuf {
        self.0.with_file_name("numbers")
    }

    /// Numbers that no pool has had, from `least` on.
    pub fn claim_numbers(&self, least: u64) -> io::Result<Range<u64>> {
        std::fs::create_dir_all(self.blocks())?;
        let base = if self.name().starts_with("local") { 0 } else { PILOT_BASE };
        let mut block = least.saturating_sub(1).max(base).div_ceil(BLOCK);
        loop {
            match std::os::unix::fs::symlink(self.name(), self.blocks().join(block.to_string())) {
                Ok(()) => break,
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => block += 1,
                Err(error) => return Err(error),
            }
        }
        let _ = File::open(self.blocks())?.sync_all();
        Ok(block * BLOCK + 1..(block + 1) * BLOCK + 1)
    }

    /// The name of the pool that has this job number, if it is another one.
    pub fn other_owner(&self, number: u64) -> Option<String> {
        let owner = self.blocks().join((number.checked_sub(1)? / BLOCK).to_string()).read_link().ok()?;
        Some(owner.to_string_lossy().into_owned()).filter(|owner| *owner != self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pools_that_share_a_directory_share_no_numbers() {
        let folder = tempfile::tempdir().unwrap();
        let [a, b, pilot] =
            ["local@a", "local@b", "pilot@a"].map(|name| PoolDir::at(&folder.path().join(name)));
        assert_eq!(a.claim_numbers(0).unwrap(), 1..1_000_001);
        assert_eq!(b.claim_numbers(0).unwrap().start, 1_000_001);
        assert_eq!(a.claim_numbers(1_000_001).unwrap().start, 2_000_001);
        assert!(pilot.claim_numbers(0).unwrap().start > u32::MAX.into());
        let owners = [0, 1_000_000, 1_000_001, 9_000_000].map(|number| a.other_owner(number));
        assert_eq!(owners, [None, None, Some("local@b".into()), None]);
    }
}
