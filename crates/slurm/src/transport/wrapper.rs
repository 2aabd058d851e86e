//! Whether the `sbatch` on `PATH` is Slurm's own. Sites put scripts and programs in its place, to enforce their policy.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use drmaa_core::sys::sync::Mutex;

use crate::errors::VERDICT;

/// It changes when a file is edited or replaced, and when a folder gains or loses an entry.
pub type Stamp = Option<(u64, i64, i64)>;

pub fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
}

/// When in doubt, the answer is yes.
pub fn is_wrapper(sbatch: &Path) -> bool {
    static LAST: Mutex<(Stamp, bool)> = Mutex::new((None, true));
    let (stamp, last) = (stamp(sbatch), *LAST.lock());
    if last.0 == stamp {
        return last.1;
    }
    let mark = VERDICT.as_bytes();
    let is_own = |program: Vec<u8>| {
        program.starts_with(b"\x7fELF") && program.windows(mark.len()).any(|bytes| bytes == mark)
    };
    let is_wrapper = !std::fs::read(sbatch).is_ok_and(is_own);
    *LAST.lock() = (stamp, is_wrapper);
    is_wrapper
}

/// In a user namespace, as in a rootless container, Slurm may know the caller by another uid.
pub fn has_mapped_users() -> bool {
    std::fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| maps_users(&map))
}

/// The same by the text of a `uid_map`, which a kernel without user namespaces doesn't have.
pub fn maps_users(map: &str) -> bool {
    !map.is_empty() && !map.split_whitespace().eq(["0", "0", "4294967295"])
}
