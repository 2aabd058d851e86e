//! Who has which slots: each is one locked byte of an empty file, so tiles of any sizes exclude each other.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use drmaa_core::error::{ErrorKind, Result, quoted};
use drmaa_core::sys::file_lock;

/// Every slot's byte.
const SLOTS: Range<u64> = 0..1 << 40;
/// Held while slots are claimed or the file is removed.
const GUARD: Range<u64> = SLOTS.end..SLOTS.end + 1;
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Slots that are ours until this is dropped or the process ends.
#[derive(Debug)]
pub struct Claim {
    pub slots: Range<u64>,
    file: File,
    path: PathBuf,
}

impl Claim {
    /// Takes the first of the tiles that is free, waiting for `timeout` at most.
    pub fn take(
        folder: &Path,
        id: &str,
        tiles: impl Iterator<Item = Range<u64>> + Clone,
        timeout: Duration,
    ) -> Result<Self> {
        if id.is_empty() || id.contains('/') {
            return Err(
                ErrorKind::InvalidValue.because(format!("the lock id {} is not a file's name", quoted(id)))
            );
        }
        let (path, began, mut pause) =
            (folder.join(format!("{id}.slots")), Instant::now(), Duration::from_millis(5));
        let failed =
            |error| ErrorKind::OutOfResource.because(format!("can't lock {}: {error}", path.display()));
        std::fs::create_dir_all(folder).map_err(failed)?;
        loop {
            if let Some(claim) = Self::try_take(&path, tiles.clone()).map_err(failed)? {
                return Ok(claim);
            }
            let Some(left) = timeout.checked_sub(began.elapsed()) else {
                return Err(ErrorKind::TryLater.because(format!("no tile is free, of {}", tiles.count())));
            };
            std::thread::sleep(pause.min(left));
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    fn try_take(path: &Path, tiles: impl Iterator<Item = Range<u64>>) -> io::Result<Option<Self>> {
        let file = loop {
            let mut options = File::options();
            let file = options
                .write(true)
                .create(true)
                .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
                .open(path)?;
            file_lock::lock(&file, GUARD)?;
            // The last holder may have removed it before we got the guard.
            if is_at(&file, path)? {
                break file;
            }
        };
        for slots in tiles {
            if file_lock::try_lock(&file, slots.clone())? {
                file_lock::unlock(&file, GUARD)?;
                return Ok(Some(Self { slots, file, path: path.into() }));
            }
        }
        file_lock::unlock(&file, GUARD).map(|()| None)
    }

    /// A child that has this open shares the claim.
    pub fn file(&self) -> &File {
        &self.file
    }

    fn remove_file_if_last(&self) -> io::Result<()> {
        file_lock::lock(&self.file, GUARD)?;
        if file_lock::try_lock(&self.file, SLOTS)? && is_at(&self.file, &self.path)? {
            std::fs::remove_file(&self.path)?;
        }
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // A file that stays does no harm. Unlocking frees the slots even if a leftover process has it open.
        let _ = self.remove_file_if_last();
        let _ = file_lock::unlock(&self.file, SLOTS.start..GUARD.end);
    }
}

fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let open = match file.metadata() {
        Err(error) if error.kind() == io::ErrorKind::StaleNetworkFileHandle => return Ok(false),
        other => other?,
    };
    Ok(open.nlink() > 0 && path.metadata().is_ok_and(|named| named.ino() == open.ino()))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    fn take(folder: &Path, size: u64, timeout: Duration) -> Result<Claim> {
        Claim::take(folder, "7", (0..8 / size).map(|index| index * size..(index + 1) * size), timeout)
    }

    #[test]
    fn sizes_mix_and_the_last_removes_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let take = |size| take(folder.path(), size, Duration::ZERO);
        let (small, large, third) = (take(2).unwrap(), take(4).unwrap(), take(2).unwrap());
        assert_eq!([&small.slots, &large.slots, &third.slots], [&(0..2), &(4..8), &(2..4)]);
        assert_eq!(take(1).unwrap_err().kind, ErrorKind::TryLater);
        drop((small, third));
        assert_eq!(take(4).unwrap().slots, 0..4);
        assert!(take(8).is_err());
        drop(large);
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn no_slot_is_shared_while_the_file_comes_and_goes() {
        let (folder, in_use) = (tempfile::tempdir().unwrap(), [const { AtomicBool::new(false) }; 8]);
        let work = |size| {
            for _ in 0..100 {
                let claim = take(folder.path(), size, Duration::MAX).unwrap();
                let slots = &in_use[claim.slots.start as usize..claim.slots.end as usize];
                assert!(slots.iter().all(|slot| !slot.swap(true, SeqCst)));
                std::thread::yield_now();
                slots.iter().for_each(|slot| slot.store(false, SeqCst));
            }
        };
        std::thread::scope(|scope| [8, 4, 3, 1].map(|size| drop(scope.spawn(move || work(size)))));
    }
}
