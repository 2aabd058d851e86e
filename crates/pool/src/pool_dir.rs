//! A pool's folder in the state directory, and its share of the job numbers.
//!
//! Machines may share the state directory, so each pool's folder is named for its machine, and a pool claims
//! numbers a block at a time by making a link: the one step that is atomic on every network file system.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::{JobId, JobKey};
use drmaa_core::sys::{host, state_dir};

use crate::clock::Clock;
use crate::local;
use crate::worker::environment::{JOB_VARIABLE, POOL_VARIABLE};

const BLOCK: u64 = 1_000_000;
/// In the name of a pool that serves one job, it comes before the job's id.
const INSIDE: &str = "-in-";
/// No outcome is kept for longer.
pub const KEEP_DAYS: u32 = 30;
/// What one machine writes shows on the others within this time. NFS keeps a folder's attributes for up to a minute.
pub const VISIBLE_WITHIN: Duration = Duration::from_secs(75);
/// A client waits while old folders are removed, so what takes longer than this is left for the next time.
const MAX_SWEEP: Duration = Duration::from_millis(500);
/// New jobs are numbered from here, above every id of Slurm's. A `local` pool may also hold jobs from below.
pub const NUMBER_BASE: u64 = 5_000_000_000;
/// Outside a federation, Slurm's ids are below this.
const SLURM_IDS_END: u32 = 1 << 26;

#[derive(Clone, Debug)]
pub struct PoolDir(PathBuf);

impl PoolDir {
    /// The folder of this machine's pool of that kind, made if need be.
    ///
    /// A dispatcher that starts inside a Slurm job, or inside a pilot's job, is killed when that job ends. So it
    /// serves only that job.
    pub fn make(kind: &str) -> Result<Self> {
        let job = |name| std::env::var(name).ok()?.parse::<JobId>().ok();
        let is_in_local =
            host::variable(POOL_VARIABLE).is_some_and(|pool| Self::at(pool.as_ref()).is_local());
        let enclosing = job(JOB_VARIABLE)
            .filter(|job| job.number > NUMBER_BASE && !is_in_local)
            .or_else(|| job("SLURM_JOB_ID"));
        let scope = enclosing.map(|job| format!("{INSIDE}{job}")).unwrap_or_default();
        state_dir::private("pool")?;
        state_dir::private(&format!("pool/{kind}{scope}@{}", host::hostname().replace('/', "_"))).map(Self)
    }

    /// The folder of a pool that all the machines share, made if need be.
    pub fn make_shared(name: &str) -> Result<Self> {
        state_dir::private("pool")?;
        state_dir::private(&format!("pool/{}", name.replace(['/', '@'], "_"))).map(Self)
    }

    /// Another pool in the same state directory.
    pub fn sibling(&self, name: &str) -> Self {
        Self(self.0.with_file_name(name))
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

    pub fn inbox(&self) -> PathBuf {
        self.file("inbox")
    }

    /// The journal of a shared pool's owner. Each has its own, so that one that was cut off can't spoil a later one's.
    pub fn journal_of(&self, generation: u64) -> PathBuf {
        self.file(&format!("journal-{generation}"))
    }

    /// The journals that are there, oldest first.
    pub fn journals(&self) -> io::Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for entry in std::fs::read_dir(&self.0)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let generation = if name == "journal" { Some("0") } else { name.strip_prefix("journal-") };
            found.extend(
                generation.and_then(|text| text.parse::<u64>().ok()).map(|number| (number, self.file(&name))),
            );
        }
        found.sort();
        Ok(found.into_iter().map(|(_, path)| path).collect())
    }

    /// The machine that the pool belongs to, unless it is shared.
    pub fn host(&self) -> Option<String> {
        self.name().split_once('@').map(|(_, host)| host.into())
    }

    pub fn is_local(&self) -> bool {
        self.name().starts_with(local::NAME)
    }

    pub fn unwritable(&self, error: &io::Error) -> Error {
        ErrorKind::OutOfResource.because(format!("can't record the job in {}: {error}", self.0.display()))
    }

    /// Makes this process the only one that serves the folder's socket, unless another one does. The lock holds its id.
    pub fn lock(&self) -> io::Result<Option<File>> {
        let mut lock = File::options().write(true).create(true).truncate(false).open(self.file("lock"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        lock.set_len(0)?;
        lock.write_all(format!("{}\n", std::process::id()).as_bytes())?;
        let report = self.file("crash");
        std::panic::set_hook(Box::new(move |panic| drop(std::fs::write(&report, format!("{panic}\n")))));
        self.sweep();
        Ok(Some(lock))
    }

    /// Needs the lock.
    pub fn listen(&self) -> io::Result<UnixListener> {
        let _ = std::fs::remove_file(self.file("socket"));
        let listener = self.with_socket(|path| UnixListener::bind(path))?;
        listener.set_nonblocking(true)?;
        Ok(listener)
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
    fn sweep(&self) {
        let (began, mut has_removed) = (Instant::now(), false);
        let entries = self.0.parent().into_iter().flat_map(std::fs::read_dir).flatten().flatten();
        // A few are always looked at, so that a slow file system still gets swept.
        for (_, entry) in
            entries.enumerate().take_while(|(count, _)| *count < 16 || began.elapsed() < MAX_SWEEP)
        {
            let dir = Self(entry.path());
            if dir.serves_one_job() && dir.remove_if_abandoned().unwrap_or(false) {
                has_removed = true;
            }
        }
        if has_removed {
            self.remove_dead_claims(began);
        }
    }

    pub fn serves_one_job(&self) -> bool {
        self.name().split_once('@').is_some_and(|(kind, _)| kind.contains(INSIDE))
    }

    /// Removes the links of pools that have been swept. The highest stays, so that no number is given out twice.
    fn remove_dead_claims(&self, began: Instant) {
        for block in
            self.claimed_blocks().iter().rev().skip(1).rev().take_while(|_| began.elapsed() < 2 * MAX_SWEEP)
        {
            let link = self.blocks().join(block.to_string());
            let owner = link.read_link().map(|name| Self(self.0.with_file_name(name)));
            if owner.is_ok_and(|owner| owner.serves_one_job() && matches!(owner.0.try_exists(), Ok(false))) {
                let _ = std::fs::remove_file(link);
            }
        }
    }

    /// Not every file system shows a lock to other machines, so a running dispatcher also keeps the file's time fresh.
    fn remove_if_abandoned(&self) -> io::Result<bool> {
        let lock = self.file("lock");
        let changed = lock.metadata().or_else(|_| self.0.metadata())?.mtime();
        let (now, longest) = (host::now(), i64::from(KEEP_DAYS) * 86_400);
        let is_abandoned = now - changed > longest && self.clock().age(changed, now) > longest;
        if is_abandoned {
            let held = File::options().append(true).create(true).open(&lock)?;
            held.try_lock()?;
            // NFS keeps a removed file in its folder for as long as it is open.
            drop(held);
            std::fs::remove_dir_all(&self.0)?;
        }
        Ok(is_abandoned)
    }

    fn claimed_blocks(&self) -> BTreeSet<u64> {
        let links = std::fs::read_dir(self.blocks()).into_iter().flatten().flatten();
        links.filter_map(|link| link.file_name().to_str()?.parse().ok()).collect()
    }

    fn blocks(&self) -> PathBuf {
        self.0.with_file_name("numbers")
    }

    /// Numbers that no pool has had, from `least` on.
    pub fn claim_numbers(&self, least: u64) -> io::Result<Range<u64>> {
        std::fs::create_dir_all(self.blocks())?;
        let unclaimed = self.claimed_blocks().last().map_or(0, |highest| highest.saturating_add(1));
        let mut block = least.saturating_sub(1).max(NUMBER_BASE).div_ceil(BLOCK).max(unclaimed);
        loop {
            let end = block
                .checked_add(1)
                .and_then(|next| next.checked_mul(BLOCK))
                .ok_or(io::ErrorKind::InvalidData)?;
            // Slurm's commands cut an id to 32 bits, and must not find a job by what is left.
            if [end - BLOCK, end].iter().any(|number| (*number as u32) < SLURM_IDS_END) {
                block += 1;
                continue;
            }
            match std::os::unix::fs::symlink(self.name(), self.blocks().join(block.to_string())) {
                Ok(()) => break,
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => block += 1,
                Err(error) => return Err(error),
            }
        }
        let _ = File::open(self.blocks())?.sync_all();
        Ok(block * BLOCK + 1..(block + 1) * BLOCK + 1)
    }

    /// The name of the pool that has this job number.
    fn owner_of(&self, number: u64) -> Option<String> {
        let owner = self.blocks().join((number.checked_sub(1)? / BLOCK).to_string()).read_link().ok()?;
        Some(owner.to_string_lossy().into_owned())
    }

    /// The same, if another machine or pool may have such a job that this pool's dispatcher doesn't know.
    pub fn other_owner(&self, number: u64) -> Option<String> {
        self.owner_of(number).filter(|owner| *owner != self.name() || self.host().is_none())
    }
}

/// The numbers that the same machine gives out after this one, as long as its block lasts.
pub(crate) fn later_numbers(number: u64) -> Range<u64> {
    number.saturating_add(1)..number.div_ceil(BLOCK).saturating_mul(BLOCK).saturating_add(1)
}

/// The error for a job that a pool's files don't show, and may yet.
pub(crate) fn not_visible(job: JobKey) -> Error {
    ErrorKind::Communication.because(format!(
        "this machine sees no record of job {job}; if another one has just submitted it, ask again in a minute"
    ))
}

/// The error for a job that has no recorded outcome, in a pool whose dispatcher can't be asked.
pub(crate) fn out_of_reach(job: JobKey, pool: &str) -> Error {
    let advice = match pool.split_once('@') {
        Some((_, host)) => format!("ask on {host}, with the contact that submitted it"),
        None => "ask with the contact pilot:dispatcher=job".into(),
    };
    ErrorKind::Communication
        .because(format!("job {job} belongs to the pool {pool}, which has recorded no end for it; {advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pools_that_share_a_directory_share_no_numbers() {
        let folder = tempfile::tempdir().unwrap();
        let [a, b, pilot] =
            ["local@a", "local@b", "pilot@a"].map(|name| PoolDir::at(&folder.path().join(name)));
        assert_eq!(a.claim_numbers(0).unwrap(), 5_000_000_001..5_001_000_001);
        assert_eq!(b.claim_numbers(1_000_001).unwrap().start, 5_001_000_001);
        assert_eq!(pilot.claim_numbers(0).unwrap().start, 5_002_000_001);
        let owners = [0, 1_000_000, 1_000_001, 9_000_000].map(|number| a.other_owner(NUMBER_BASE + number));
        assert_eq!(owners, [None, None, Some("local@b".into()), None]);
        assert!(a.claim_numbers(2 << 32).unwrap().start as u32 > SLURM_IDS_END);
    }

    #[test]
    fn a_swept_pool_leaves_no_claim_and_its_numbers_are_not_used_again() {
        let folder = tempfile::tempdir().unwrap();
        let pools = ["local@a", "local-in-1@a", "local-in-2@a", "local-in-3@a"]
            .map(|name| PoolDir::at(&folder.path().join(name)));
        std::fs::create_dir(pools[2].folder()).unwrap();
        pools.iter().for_each(|pool| _ = pool.claim_numbers(0).unwrap());
        pools[0].remove_dead_claims(Instant::now());
        assert_eq!(pools[0].claimed_blocks(), [5000, 5002, 5003].into());
        assert_eq!(pools[0].claim_numbers(0).unwrap().start, 5_004_000_001);
    }
}
