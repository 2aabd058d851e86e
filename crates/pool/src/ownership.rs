//! Which dispatcher has a pool that several machines share.
//!
//! Locks don't hold between machines on every file system, and a machine that is cut off would keep one. So each
//! dispatcher makes a link with the next number, and the highest has the pool. An owner acts only shortly after it has
//! seen that there is no higher one, and a newcomer waits for longer than that unless the owner has left.

use std::io;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use drmaa_core::sys::host;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::pool_dir::PoolDir;

/// For how long an owner trusts its last look.
const VALID_FOR: Duration = Duration::from_secs(1);
/// It leaves time for the last owner's writes to arrive.
const TAKEOVER: Duration = Duration::from_secs(4);
/// An owner that vanishes sooner than this after its start counts as having failed to start.
const SHORT_LIFE_SECONDS: i64 = 300;
/// After this many such failures in a row, only a client asks for another dispatcher.
pub const MAX_FAILURES: u32 = 10;

/// Where a dispatcher can be reached.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub allocation: String,
    pub node: String,
    /// For a relay.
    pub id: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Claim {
    address: Address,
    time: i64,
    /// How many owners in a row before this one vanished soon after their start.
    failures: u32,
}

/// How an owner left. It writes nothing afterwards.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Departure {
    /// No job could move without a client's request.
    pub was_idle: bool,
    /// Dispatcher jobs that it may go on to cancel.
    pub cancels: Vec<String>,
}

/// A pool's latest dispatcher.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub generation: u64,
    claim: Claim,
    pub departure: Option<Departure>,
}

fn folder(dir: &PoolDir) -> PathBuf {
    dir.file("owners")
}

/// The numbered links, and whether each one's departure is there. A listing is fresh on NFS, where a look-up of a name
/// may not be.
fn generations(dir: &PoolDir) -> io::Result<Vec<(u64, bool)>> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(folder(dir))? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let number = name.strip_suffix(".left");
        found.extend(number.unwrap_or(&name).parse().map(|generation| (generation, number.is_some())));
    }
    found.sort_unstable();
    Ok(found)
}

fn link(dir: &PoolDir, generation: u64, is_departure: bool) -> PathBuf {
    folder(dir).join(format!("{generation}{}", if is_departure { ".left" } else { "" }))
}

fn read<T: DeserializeOwned>(link: PathBuf) -> io::Result<T> {
    Ok(serde_json::from_slice(link.read_link()?.as_os_str().as_encoded_bytes())?)
}

impl Owner {
    /// `None` if the pool has never had one.
    pub fn of(dir: &PoolDir) -> io::Result<Option<Self>> {
        let latest = match generations(dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            all => all?.pop(),
        };
        let Some((generation, has_left)) = latest else { return Ok(None) };
        let departure = has_left.then(|| read(link(dir, generation, true))).transpose()?;
        Ok(Some(Self { generation, claim: read(link(dir, generation, false))?, departure }))
    }

    pub fn address(&self) -> &Address {
        &self.claim.address
    }

    /// If it has vanished by now: how many owners in a row did so soon after their start, and when the last one started.
    pub fn failures(&self) -> Option<(u32, i64)> {
        let has_failed = self.departure.is_none() && host::now() - self.claim.time < SHORT_LIFE_SECONDS;
        has_failed.then_some((self.claim.failures + 1, self.claim.time))
    }
}

pub struct Ownership {
    dir: PoolDir,
    pub generation: u64,
    pub failures: u32,
    verified: Instant,
    /// Another dispatcher has the pool now.
    pub is_superseded: bool,
}

impl Ownership {
    /// Becomes the owner after `last`, unless somebody else is quicker.
    pub fn claim_after(dir: &PoolDir, last: Option<&Owner>, address: Address) -> io::Result<Option<Self>> {
        let _ = std::fs::create_dir(folder(dir));
        let (generation, time, verified) =
            (last.map_or(1, |last| last.generation + 1), host::now(), Instant::now());
        let failures = last.and_then(Owner::failures).map_or(0, |(count, _)| count);
        match symlink(
            serde_json::to_string(&Claim { address, time, failures })?,
            link(dir, generation, false),
        ) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(None),
            made => made?,
        }
        // The number may have been used and removed since `last` was read.
        let is_superseded = generations(dir)?.iter().any(|(other, _)| *other > generation);
        Ok(Some(Self { dir: dir.clone(), generation, failures, verified, is_superseded }))
    }

    pub fn claim(dir: &PoolDir, address: &Address) -> io::Result<Self> {
        loop {
            if let Some(claimed) = Self::claim_after(dir, Owner::of(dir)?.as_ref(), address.clone())? {
                return Ok(claimed);
            }
        }
    }

    /// Returns once no earlier owner can still act, and removes their links.
    pub fn await_predecessors(&mut self) -> io::Result<()> {
        let began = Instant::now();
        loop {
            let mut earlier = generations(&self.dir)?;
            earlier.retain(|(generation, _)| *generation < self.generation);
            if earlier.iter().all(|(generation, _)| earlier.contains(&(*generation, true)))
                || began.elapsed() > TAKEOVER
            {
                for (generation, is_departure) in earlier {
                    let _ = std::fs::remove_file(link(&self.dir, generation, is_departure));
                }
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Fails unless the pool is still this dispatcher's. Call it after writing, and before acting on what was written.
    pub fn verify(&mut self) -> io::Result<()> {
        let now = Instant::now();
        if now > self.verified + VALID_FOR && !self.is_superseded {
            self.is_superseded = generations(&self.dir)?.iter().any(|(other, _)| *other > self.generation);
            self.verified = now;
        }
        if self.is_superseded { Err(io::Error::other("another dispatcher has taken over")) } else { Ok(()) }
    }

    pub fn leave(&self, departure: &Departure) -> io::Result<()> {
        symlink(serde_json::to_string(departure)?, link(&self.dir, self.generation, true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_claim_has_the_pool() {
        let folder = tempfile::tempdir().unwrap();
        let (dir, address) = (PoolDir::at(folder.path()), Address::default());
        let mut first = Ownership::claim(&dir, &address).unwrap();
        let seen = Owner::of(&dir).unwrap();
        let mut second = Ownership::claim(&dir, &address).unwrap();
        assert!(Ownership::claim_after(&dir, seen.as_ref(), address.clone()).unwrap().is_none());
        first.verified -= 2 * VALID_FOR;
        assert!(first.verify().is_err() && second.verify().is_ok() && second.failures == 1);
        first.leave(&Departure::default()).unwrap();
        second.await_predecessors().unwrap();
        assert_eq!(generations(&dir).unwrap(), [(2, false)]);
        assert!(Ownership::claim_after(&dir, None, address).unwrap().unwrap().is_superseded);
    }
}
