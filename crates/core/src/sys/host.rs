//! Facts about this process, its user and its machine.

use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::process::{self, Resource};

/// The effective user id.
pub fn uid() -> u32 {
    process::geteuid().as_raw()
}

/// The effective group id.
pub fn gid() -> u32 {
    process::getegid().as_raw()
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
    rustix::system::uname().nodename().to_string_lossy().into_owned()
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
    process::getpriority_process(None).unwrap_or(0)
}

macro_rules! resources {
    ($($name:literal $resource:ident)*) => {
        /// The resource limits that jobs inherit, named as in `RLIMIT_*`, with their numbers.
        pub const RESOURCES: [(&str, i32); 10] = [$(($name, Resource::$resource as i32)),*];
        pub(super) const LIMITED: [Resource; 10] = [$(Resource::$resource),*];
    };
}

resources!("CPU" Cpu "FSIZE" Fsize "DATA" Data "STACK" Stack "CORE" Core "RSS" Rss "NPROC" Nproc "NOFILE" Nofile "MEMLOCK" Memlock "AS" As);

/// The soft value of each of [`RESOURCES`]. No limit is `u64::MAX`.
pub fn soft_limits() -> Vec<(&'static str, u64)> {
    let soft = |resource| process::getrlimit(resource).current.unwrap_or(u64::MAX);
    RESOURCES.iter().zip(LIMITED).map(|((name, _), resource)| (*name, soft(resource))).collect()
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

/// A figure of `/proc/meminfo`, such as `MemTotal`.
pub fn memory_mb(key: &str) -> Option<u64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kilobytes =
        text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')?.strip_suffix(" kB"))?;
    Some(kilobytes.trim().parse::<u64>().ok()? >> 10)
}
