//! What a file's mount means for its caches and its `fcntl` locks.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use drmaa_core::sys::host;

/// The scope of locks that the file's own machine keeps, whoever asks for them.
const GLOBAL: &str = "global";
const LOCAL_TYPES: [&str; 12] = [
    "bcachefs", "btrfs", "ecryptfs", "ext2", "ext3", "ext4", "f2fs", "jfs", "overlay", "tmpfs", "xfs", "zfs",
];

#[derive(Clone)]
pub struct Mount {
    /// Another host may change a file behind this one's caches.
    pub is_remote: bool,
    /// One word. Locks certainly exclude each other where it is the same.
    pub lock_scope: String,
}

impl Mount {
    /// What isn't known to be better counts as remote, with locks that hold for this mount only.
    pub fn of(file: &File) -> Self {
        let (kind, options) = type_and_options(file).unwrap_or_default();
        let lock_scope = if locks_are_global(&kind, &options) {
            GLOBAL.into()
        } else {
            let boot = read("/proc/sys/kernel/random/boot_id");
            let kernel = boot.map_or_else(host::hostname, |id| id.chars().take(18).collect());
            format!("{kernel}:{:x}", file.metadata().map_or(0, |found| found.dev()))
        };
        Self { is_remote: !LOCAL_TYPES.contains(&kind.as_str()), lock_scope }
    }

    pub fn has_global_locks(&self) -> bool {
        self.lock_scope == GLOBAL
    }
}

fn locks_are_global(kind: &str, options: &str) -> bool {
    let has = |wanted| options.split(',').any(|option| option == wanted);
    match kind {
        "nfs" | "nfs4" => !has("nolock") && (has("local_lock=none") || has("local_lock=flock")),
        "lustre" => has("flock"),
        "cifs" | "smb3" => !has("nobrl"),
        "ceph" | "gpfs" => true,
        _ => LOCAL_TYPES.contains(&kind),
    }
}

fn type_and_options(file: &File) -> Option<(String, String)> {
    let about = read(&format!("/proc/self/fdinfo/{}", file.as_raw_fd()))?;
    let id = about.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim();
    let mounts = read("/proc/self/mountinfo")?;
    let line = mounts.lines().find(|line| line.split(' ').next() == Some(id))?;
    let mut fields = line.split_once(" - ")?.1.split(' ');
    Some((fields.next()?.into(), fields.nth(1)?.into()))
}

fn read(path: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_locks_that_reach_the_server_are_global() {
        for (kind, options, expected) in [
            ("ext4", "rw", true),
            ("nfs4", "rw,vers=4.2,hard,local_lock=none", true),
            ("nfs", "rw,vers=3,local_lock=flock", true),
            ("nfs", "rw,vers=3,nolock,local_lock=all", false),
            ("nfs", "rw,vers=3,local_lock=posix", false),
            ("lustre", "rw,flock,lazystatfs", true),
            ("lustre", "rw,localflock", false),
            ("fuse.sshfs", "rw", false),
            ("", "", false),
        ] {
            assert_eq!(locks_are_global(kind, options), expected, "{kind} {options}");
        }
    }
}
