//! Waiting for descriptors.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{self, PollFd, PollFlags};

/// Sleeps until one of the descriptors is ready as its flags ask, a signal comes, or the time is up. Gives what
/// each is ready for. A `None` is passed over.
pub(super) fn poll(descriptors: &[(Option<BorrowedFd>, PollFlags)], timeout: Duration) -> Vec<PollFlags> {
    let mut watched: Vec<_> =
        descriptors.iter().filter_map(|(fd, flags)| Some(PollFd::from_borrowed_fd((*fd)?, *flags))).collect();
    // A timeout of over 12 days may not fit the system call, and counts as none.
    let _ =
        event::poll(&mut watched, timeout.try_into().ok().filter(|_| timeout.as_secs() < 1 << 20).as_ref());
    let mut ready = watched.iter().map(PollFd::revents);
    descriptors.iter().map(|(fd, _)| fd.and_then(|_| ready.next()).unwrap_or(PollFlags::empty())).collect()
}

/// Sleeps until one of the sockets can be read, and gives its position. It may give `None` before the time is up.
pub fn first_readable(sockets: &[impl AsFd], timeout: Duration) -> Option<usize> {
    let watched: Vec<_> = sockets.iter().map(|socket| (Some(socket.as_fd()), PollFlags::IN)).collect();
    poll(&watched, timeout).iter().position(|ready| !ready.is_empty())
}
