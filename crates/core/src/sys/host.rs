//! Facts about this process, its user and its machine.

use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The effective user id.
pub fn uid() -> u32 {
    // SAFETY: it takes no arguments and can't fail.
    unsafe { libc::geteuid() }
}

/// The effective group id.
pub fn gid() -> u32 {
    // SAFETY: it takes no arguments and can't fail.
    unsafe { libc::getegid() }
}

/// The name and home directory of a user.
pub fn account(uid: u32) -> Option<(String, PathBuf)> {
    let mut strings = vec![0; 16 << 10];
    let mut entry = std::mem::MaybeUninit::<libc::passwd>::zeroed();
    let mut found = std::ptr::null_mut();
    // SAFETY: on success `found` points to `entry`, whose strings are in `strings`.
    unsafe {
        libc::getpwuid_r(uid, entry.as_mut_ptr(), strings.as_mut_ptr(), strings.len(), &mut found);
        let found = found.as_ref()?;
        let home = OsStr::from_bytes(CStr::from_ptr(found.pw_dir).to_bytes());
        Some((CStr::from_ptr(found.pw_name).to_string_lossy().into_owned(), home.into()))
    }
}

/// A user's name, or the id as text where there is none.
pub fn user_name(uid: u32) -> String {
    account(uid).map_or_else(|| uid.to_string(), |(name, _)| name)
}

/// `$HOME`, else the account's home directory.
pub fn home() -> Option<PathBuf> {
    variable("HOME").map(PathBuf::from).or_else(|| Some(account(uid())?.1))
}

/// An environment variable, where set and not empty.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

pub fn hostname() -> String {
    let mut name = [0u8; 256];
    // SAFETY: it writes at most 255 bytes, so the last stays NUL.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

/// Read from `/proc`, because `umask(2)` can only tell by changing it under the host's other threads.
pub fn umask() -> Option<u32> {
    use std::io::Read;
    let mut start = [0; 128];
    let length = std::fs::File::open("/proc/self/status").ok()?.read(&mut start).ok()?;
    let text = String::from_utf8_lossy(&start[..length]);
    u32::from_str_radix(text.lines().find_map(|line| line.strip_prefix("Umask:"))?.trim(), 8).ok()
}

pub fn niceness() -> i32 {
    // SAFETY: it takes no pointers, and can't fail for the caller itself.
    unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) }
}

/// The resource limits that jobs inherit, named as in `RLIMIT_*`.
pub const RESOURCES: [(&str, i32); 10] = [
    ("CPU", libc::RLIMIT_CPU as _),
    ("FSIZE", libc::RLIMIT_FSIZE as _),
    ("DATA", libc::RLIMIT_DATA as _),
    ("STACK", libc::RLIMIT_STACK as _),
    ("CORE", libc::RLIMIT_CORE as _),
    ("RSS", libc::RLIMIT_RSS as _),
    ("NPROC", libc::RLIMIT_NPROC as _),
    ("NOFILE", libc::RLIMIT_NOFILE as _),
    ("MEMLOCK", libc::RLIMIT_MEMLOCK as _),
    ("AS", libc::RLIMIT_AS as _),
];

/// The soft value of each of [`RESOURCES`].
pub fn soft_limits() -> Vec<(&'static str, u64)> {
    RESOURCES
        .into_iter()
        .filter_map(|(name, resource)| {
            let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            // SAFETY: `limit` is valid for the call.
            (unsafe { libc::getrlimit(resource as _, &mut limit) } == 0).then_some((name, limit.rlim_cur))
        })
        .collect()
}

/// Seconds since the epoch.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// A random number. It doesn't come from a generator, whose state a fork would copy.
pub fn random() -> u64 {
    use std::hash::BuildHasher;
    std::hash::RandomState::new().hash_one((std::process::id(), std::time::Instant::now()))
}
