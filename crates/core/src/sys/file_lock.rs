//! Locks on ranges of a file, which the kernel drops when their last holder ends.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::fs::{self, Advice, AtFlags, StatxFlags};
use rustix::process::{self, Signal};

use super::{signal, supervise};

/// Takes the range, unless another open file has any of it. The range may lie past the file's end.
pub fn try_lock(file: &File, range: Range<u64>) -> io::Result<bool> {
    was_free(set(file, libc::F_OFD_SETLK, libc::F_WRLCK, range))
}

/// Takes the range for this process, so that a forked child has no share in it. It doesn't exclude our other
/// threads, and ends when the process closes any descriptor of the file.
pub fn try_lock_for_process(file: &File, range: Range<u64>, exclusive: bool) -> io::Result<bool> {
    was_free(set(file, libc::F_SETLK, if exclusive { libc::F_WRLCK } else { libc::F_RDLCK }, range))
}

/// Drops what this host has cached of a remote file's size and contents, as a lock on the server would.
pub fn drop_cache(file: &File) {
    // Where the kernel lacks `statx`, opening the file has done what can be done.
    let _ = fs::statx(file, c"", AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC, StatxFlags::SIZE);
    let _ = fs::fadvise(file, 0, None, Advice::DontNeed);
}

fn was_free(locked: io::Result<()>) -> io::Result<bool> {
    match locked {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
        other => other.map(|()| true),
    }
}

/// Waits for the range.
pub fn lock(file: &File, range: Range<u64>) -> io::Result<()> {
    set(file, libc::F_OFD_SETLKW, libc::F_WRLCK, range)
}

/// Gives the range up, also for any child that shares the open file.
pub fn unlock(file: &File, range: Range<u64>) -> io::Result<()> {
    set(file, libc::F_OFD_SETLK, libc::F_UNLCK, range)
}

fn set(file: &File, command: i32, kind: i32, range: Range<u64>) -> io::Result<()> {
    // SAFETY: all zeroes are a valid `flock`, with the pid of 0 that these commands need.
    let mut request: libc::flock = unsafe { std::mem::zeroed() };
    (request.l_type, request.l_whence) = (kind as _, libc::SEEK_SET as _);
    (request.l_start, request.l_len) = (range.start as _, (range.end - range.start) as _);
    // SAFETY: the descriptor is open and `request` is valid for the call.
    while unsafe { libc::fcntl(file.as_raw_fd(), command, &request) } != 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(())
}

/// A child that works under our locks. If we are killed it gets SIGTERM, and the locks last until it has ended.
#[derive(Debug)]
pub struct Holder(Child);

impl Holder {
    /// Call it from a thread that outlives the child. That thread gets SIGCHLD, even if it had it blocked.
    pub fn spawn(mut command: Command, locked: Option<&File>) -> io::Result<Self> {
        // SAFETY: the set is valid for the call, and the old one is not asked for.
        unsafe {
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &signal::set_of(&[libc::SIGCHLD]), std::ptr::null_mut())
        };
        let (descriptor, parent) = (locked.map(File::as_raw_fd), std::process::id());
        // SAFETY: the closure makes only system calls that are safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                if descriptor.is_some_and(|descriptor| libc::fcntl(descriptor, libc::F_SETFD, 0) != 0) {
                    return Err(io::Error::last_os_error());
                }
                process::set_parent_process_death_signal(Some(Signal::TERM))?;
                if libc::getppid() as u32 == parent {
                    Ok(())
                } else {
                    Err(io::Error::from_raw_os_error(libc::ESRCH))
                }
            })
        };
        command.spawn().map(Self)
    }

    /// Its exit status, if it has ended. Otherwise it is sent these signals.
    pub fn check(
        &mut self,
        signals: impl Iterator<Item = i32>,
    ) -> io::Result<Option<std::process::ExitStatus>> {
        let status = self.0.try_wait()?;
        // The child is not reaped yet, so the id is still its own.
        signals.filter(|_| status.is_none()).for_each(|signal| supervise::kill(self.0.id(), signal));
        Ok(status)
    }
}
