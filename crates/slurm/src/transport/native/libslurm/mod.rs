//! A safe wrapper around libslurm, for the helper process only. Its structures change with each release, so `calls.rs`
//! is compiled once for each release whose headers the build found.
#![allow(unsafe_code)]

use std::ffi::c_long;
use std::fs::File;
use std::net::SocketAddr;
use std::os::fd::FromRawFd;
use std::path::Path;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use super::protocol::Description;
use super::site::Settings;
use crate::errors::Complaint;
use crate::record::Record;

/// Each failure is the text of Slurm's error code.
pub trait LibSlurm: Sync {
    fn settings(&self) -> Settings;

    fn submit(&self, job: &Description, callback: Option<SocketAddr>) -> Result<u64, String>;

    fn jobs_of(&self, uid: u32) -> Result<Vec<Record>, String>;

    /// The job, or all of the array.
    fn job(&self, number: u32) -> Result<Vec<Record>, String>;

    fn kill(&self, target: &str) -> Result<(), String>;

    /// Terminates jobs with one request, if this release has such a request.
    fn kill_all(&self, _targets: &[String]) -> Option<Vec<Complaint>> {
        None
    }
}

/// A release of Slurm that this build has bindings for.
pub struct Release {
    /// Year * 100 + month.
    pub number: u32,
    /// The number in the SONAME.
    api: c_long,
    /// Its argument must be a libslurm of this release.
    start: unsafe fn(Library) -> Result<Box<dyn LibSlurm>, libloading::Error>,
}

macro_rules! releases {
    ($($module:ident: $number:literal, $api:literal;)*) => {
        $(
            mod $module {
                #[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
                mod c {
                    include!(concat!(env!("OUT_DIR"), "/", $number, ".rs"));
                }
                include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/transport/native/libslurm/calls.rs"));
            }
        )*
        const RELEASES: &[Release] = &[$(Release { number: $number, api: $api, start: $module::start },)*];
    };
}

include!(concat!(env!("OUT_DIR"), "/releases.rs"));

// For rustfmt, which doesn't follow `include!`.
#[cfg(false)]
mod calls;

/// The releases that this build can serve, in words.
pub fn known_releases() -> String {
    match RELEASES.iter().map(Release::name).collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => format!("no Slurm, since at build time {}", env!("WHY_NO_LIBSLURM")),
        names => format!("Slurm {names}"),
    }
}

impl Release {
    /// The release of a version such as `24.11.5`.
    pub fn of(version: &str) -> Result<&'static Self, String> {
        RELEASES.iter().find(|release| version.starts_with(&format!("{}.", release.name()))).ok_or_else(
            || format!("this is Slurm {version}, and libdrmaa was built for {}", known_releases()),
        )
    }

    fn name(&self) -> String {
        format!("{}.{:02}", self.number / 100, self.number % 100)
    }

    /// Loads the libslurm that belongs to `sbatch`, and has it read its configuration. If that is bad, it
    /// ends the process.
    pub fn load(&self, sbatch: &Path) -> Result<Box<dyn LibSlurm>, String> {
        let soname = format!("libslurm.so.{}", self.api);
        let sbatch = sbatch.canonicalize().unwrap_or(sbatch.into());
        let beside = ["../lib64", "../lib"].map(|folder| sbatch.with_file_name(folder).join(&soname));
        // Debian's commands have a private libslurm, and don't depend on the package with the public one.
        let debian = sbatch.with_file_name(format!("../lib/{}-linux-gnu", std::env::consts::ARCH));
        let debian = [debian.join(&soname), debian.join("slurm-wlm/libslurmfull.so")];
        let path = beside.into_iter().chain(debian).find(|path| path.exists()).unwrap_or(soname.into());
        let unusable = |error: libloading::Error| format!("{} can't be used: {error}", path.display());
        // SAFETY: this process exists to run libslurm. Its plugins find its symbols only if they are global.
        // `slurm_api_version` is the same in every release, and tells whether the structures are this one's.
        unsafe {
            let library = Library::open(Some(path.as_os_str()), RTLD_NOW | RTLD_GLOBAL).map_err(unusable)?;
            let api_version = library.get::<extern "C" fn() -> c_long>(b"slurm_api_version".as_slice());
            // Sites link one SONAME to another's file, to keep old programs starting.
            if api_version.map_err(unusable)?() >> 16 != self.api {
                return Err(format!("{} is not the libslurm of Slurm {}", path.display(), self.name()));
            }
            (self.start)(library).map_err(unusable)
        }
    }
}

/// Sends this process's stderr, where libslurm logs, to the end of a file in memory.
pub fn capture_log() -> Option<File> {
    // SAFETY: the descriptor is new, so it is ours to own, and nothing in the helper holds on to stderr.
    unsafe {
        let fd = libc::memfd_create(c"libslurm".as_ptr(), 0);
        (fd >= 0 && libc::fcntl(fd, libc::F_SETFL, libc::O_APPEND) == 0 && libc::dup2(fd, 2) == 2)
            .then(|| File::from_raw_fd(fd))
    }
}
