//! Signal names, and keeping our threads and writes out of the host's signal handling.

use std::io;
use std::mem::MaybeUninit;
use std::thread::JoinHandle;

macro_rules! signals {
    ($($name:ident)*) => { &[$((libc::$name, stringify!($name))),*] };
}

const NAMES: &[(i32, &str)] = signals!(
    SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE SIGALRM
    SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ SIGVTALRM SIGPROF
    SIGWINCH SIGIO SIGPWR SIGSYS
);

/// `SIGKILL` for 9. A signal without a name is written like `SIG40`.
pub fn name(signal: i32) -> String {
    let known = NAMES.iter().find(|(number, _)| *number == signal);
    known.map_or_else(|| format!("SIG{signal}"), |(_, name)| name.to_string())
}

/// Reads `SIGKILL`, `kill` or `9`.
pub fn number(name: &str) -> Option<i32> {
    let name = name.to_ascii_uppercase();
    let bare = name.strip_prefix("SIG").unwrap_or(&name);
    let known = NAMES.iter().find(|(_, name)| &name[3..] == bare).map(|(number, _)| *number);
    known.or_else(|| bare.parse().ok().filter(|number| (1..=64).contains(number)))
}

pub(super) fn set_of(signals: &[i32]) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: sigemptyset initialises the set.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

pub(super) fn every_signal() -> libc::sigset_t {
    let mut set = set_of(&[]);
    // SAFETY: the set is valid.
    unsafe { libc::sigfillset(&mut set) };
    set
}

fn while_blocked<T>(set: &libc::sigset_t, work: impl FnOnce() -> T) -> T {
    let mut before = set_of(&[]);
    // SAFETY: both sets are valid, and only this thread's mask changes.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, set, &mut before) };
    let result = work();
    // SAFETY: as above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) };
    result
}

/// Starts a thread that never receives a signal meant for the host.
pub fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    while_blocked(&every_signal(), || std::thread::Builder::new().name(name.into()).spawn(work))
}

/// Runs a write to a pipe whose reader may be gone, without raising SIGPIPE in the host.
pub fn without_sigpipe(write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let sigpipe = set_of(&[libc::SIGPIPE]);
    while_blocked(&sigpipe, || {
        let result = write();
        if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            // SAFETY: the arguments are valid. This takes the signal that our write left pending.
            unsafe { libc::sigtimedwait(&sigpipe, std::ptr::null_mut(), &at_once) };
        }
        result
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_agree() {
        assert_eq!((name(9).as_str(), number("segv"), number("SIG0")), ("SIGKILL", Some(11), None));
        for signal in 1..=64 {
            assert_eq!(number(&name(signal)), Some(signal));
        }
    }
}
