//! System calls for supervising jobs in the helper processes. Unlike the host, these may
//! change their signals, limits and descriptors.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::fs::Mode;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, setrlimit};

use super::host::{LIMITED, RESOURCES};
use super::{poll, process, signal};

/// Sleeps until one of the descriptors can be read, or written if its flag says so. Tells which can be read.
pub fn wait_for(descriptors: &[(RawFd, bool)], timeout: Duration) -> Vec<bool> {
    let watch = |&(fd, to_write): &(RawFd, bool)| {
        // SAFETY: it is only polled, and one that is closed is then reported as such.
        let fd = (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) });
        (fd, if to_write { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN })
    };
    let ready =
        poll::poll(&descriptors.iter().map(watch).collect::<Vec<_>>(), timeout.min(Duration::from_secs(60)));
    ready.iter().map(|ready| ready.intersects(!PollFlags::OUT)).collect()
}

/// Signals that arrive as input instead of interrupting.
pub struct Signals(File);

impl Signals {
    pub fn catch(signals: &[i32]) -> io::Result<Self> {
        let set = signal::set_of(signals);
        // SAFETY: the set is valid, the handler makes only system calls, and a descriptor that signalfd returns
        // is ours to own.
        unsafe {
            libc::sigprocmask(libc::SIG_SETMASK, &set, std::ptr::null_mut());
            for &signal in signals {
                libc::signal(signal, pass_to_main_thread as extern "C" fn(i32) as libc::sighandler_t);
            }
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(Self(File::from_raw_fd(fd))),
            }
        }
    }

    pub fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Those that have arrived since the last call.
    pub fn take(&mut self) -> Vec<i32> {
        const SIZE: usize = size_of::<libc::signalfd_siginfo>();
        let mut records = [0; 16 * SIZE];
        let length = self.0.read(&mut records).unwrap_or(0);
        let number = |record: &[u8]| record.first_chunk().copied().map(i32::from_ne_bytes);
        records[..length].chunks(SIZE).filter_map(number).collect()
    }
}

/// The main thread blocks the signals that it reads, so the kernel gives them to any other thread that doesn't,
/// such as one that a preloaded library has started.
extern "C" fn pass_to_main_thread(signal: i32) {
    // SAFETY: these are system calls that can't fail here, so `errno` stays as it was.
    unsafe {
        let pid = libc::getpid();
        // Only a child that has yet to start its program gets here on its main thread.
        if libc::syscall(libc::SYS_gettid) == pid.into() {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::syscall(libc::SYS_tgkill, pid, pid, signal);
    }
}

/// Lifts the soft limits that the process inherited, and makes it the parent of its orphaned descendants.
pub fn take_charge() {
    let lifted = LIMITED.into_iter().filter(|resource| !matches!(resource, Resource::Stack | Resource::Core));
    lifted.for_each(|resource| set_soft_limit(resource, u64::MAX));
    rustix::process::umask(Mode::from_raw_mode(0o077));
    adopt_orphans();
}

pub fn adopt_orphans() {
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}

/// Asks for a signal when this process's parent ends.
pub fn follow_parent(signal: i32) {
    let _ = rustix::process::set_parent_process_death_signal(Signal::from_named_raw(signal));
}

/// The number of a resource that [`RESOURCES`] names.
pub fn resource(name: &str) -> Option<i32> {
    RESOURCES.iter().find(|(known, _)| *known == name).map(|(_, number)| *number)
}

/// Goes as near to `value` as the hard limit allows.
fn set_soft_limit(resource: Resource, value: u64) {
    let maximum = getrlimit(resource).maximum;
    let _ = setrlimit(resource, Rlimit { current: Some(value.min(maximum.unwrap_or(u64::MAX))), maximum });
}

/// Makes stdin and stdout `/dev/null`.
pub fn hide_standard_streams() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    Ok(rustix::stdio::dup2_stdin(&null).and_then(|()| rustix::stdio::dup2_stdout(&null))?)
}

/// Signals one process.
pub fn kill(pid: u32, signal: i32) {
    target(pid, signal).map(|(pid, signal)| rustix::process::kill_process(pid, signal));
}

/// Signals the process group that `leader` started.
pub fn kill_group(leader: u32, signal: i32) {
    target(leader, signal)
        .filter(|_| leader > 1)
        .map(|(pid, signal)| rustix::process::kill_process_group(pid, signal));
}

fn target(pid: u32, signal: i32) -> Option<(Pid, Signal)> {
    // SAFETY: it is not 0, and is only sent.
    Pid::from_raw(pid.try_into().ok()?)
        .zip((signal > 0).then(|| unsafe { Signal::from_raw_unchecked(signal) }))
}

/// A child that has ended.
pub struct Reaped {
    pub pid: u32,
    /// As `waitpid` gives it.
    pub status: i32,
    pub cpu_seconds: f64,
    pub peak_bytes: u64,
}

/// Collects one ended child, without waiting.
pub fn reap() -> Option<Reaped> {
    let mut status = 0;
    // SAFETY: zeroes are a valid `rusage`, and both pointers are valid for the call.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage), usage)
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    (pid > 0).then(|| Reaped {
        pid: pid as u32,
        status,
        cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        peak_bytes: usage.ru_maxrss as u64 * 1024,
    })
}

/// The user at the other end of a socket.
pub fn peer_uid(socket: &UnixStream) -> Option<u32> {
    // Not through rustix, whose type can't hold the pid of 0 that a peer in another PID namespace has.
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of::<libc::ucred>() as libc::socklen_t;
    let (fd, place) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `place` has room for `length` bytes.
    let failure = unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut length) };
    (failure == 0).then_some(peer.uid)
}

/// Starts a child in a session of its own, with no signal blocked. If `is_tied`, it gets SIGTERM when this process ends, however that ends.
pub fn spawn_helper(command: &mut std::process::Command, is_tied: bool) -> io::Result<u32> {
    let none = signal::set_of(&[]);
    // SAFETY: the closure makes only system calls, which are safe after a fork.
    unsafe {
        command.pre_exec(move || {
            libc::setsid();
            libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
            Ok(rustix::process::set_parent_process_death_signal(is_tied.then_some(Signal::TERM))?)
        })
    };
    Ok(command.spawn()?.id())
}

/// A job's first process. It leads a session of its own, and is killed if this process ends. After
/// [`hide_standard_streams`], none of its streams can be one that this process started with.
pub struct Start<'a> {
    pub program: &'a CStr,
    pub argv: &'a [CString],
    pub environment: &'a [&'a CStr],
    pub directory: &'a CStr,
    /// The paths of stdin, stdout and stderr. Without one, a stream is a copy of the one before it.
    pub streams: [Option<&'a CStr>; 3],
    pub append: bool,
    pub umask: u32,
    pub niceness: i32,
    /// Soft limits, by [`resource`].
    pub limits: &'a [(i32, u64)],
    /// Opening a stream may wait, as for a named pipe. The caller then doesn't wait for the start, and a
    /// failure shows as death by this signal.
    pub failure_signal: Option<i32>,
}

/// Where a start went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Fork,
    Directory,
    Stream(usize),
    Program,
}

/// What the child works from. It shares our memory until it starts the program, so it must not allocate.
struct ChildContext<'a> {
    start: &'a Start<'a>,
    argv: Vec<*mut libc::c_char>,
    environment: Vec<*const libc::c_char>,
    failure: Option<(Step, i32)>,
}

impl Start<'_> {
    /// Gives the process's id. `posix_spawn` can set neither limits nor a umask, and `fork` takes twice as long.
    ///
    /// # Safety
    /// The process has set no signal handler but that of [`Signals`], as the child shares its memory at first.
    pub unsafe fn spawn(&self) -> Result<u32, (Step, io::Error)> {
        let mut context = ChildContext {
            start: self,
            argv: process::pointers(self.argv),
            environment: self
                .environment
                .iter()
                .map(|pair| pair.as_ptr())
                .chain([std::ptr::null()])
                .collect(),
            failure: None,
        };
        let mut stack = std::mem::MaybeUninit::<[u128; 4096]>::uninit();
        let sharing = if self.failure_signal.is_some() { 0 } else { libc::CLONE_VM | libc::CLONE_VFORK };
        // SAFETY: a child that shares our memory runs on `stack` while this thread is stopped, and takes no lock.
        // The handler of `Signals` writes to no memory.
        let pid = unsafe {
            libc::clone(
                child,
                stack.as_mut_ptr().add(1).cast(),
                sharing | libc::SIGCHLD,
                (&raw mut context).cast(),
            )
        };
        match context.failure {
            _ if pid < 0 => Err((Step::Fork, io::Error::last_os_error())),
            Some((step, number)) => {
                // SAFETY: a NULL status is allowed.
                unsafe { libc::waitpid(pid, std::ptr::null_mut(), 0) };
                Err((step, io::Error::from_raw_os_error(number)))
            }
            None => Ok(pid as u32),
        }
    }
}

extern "C" fn child(context: *mut libc::c_void) -> i32 {
    // SAFETY: `spawn` passes a `ChildContext` that nothing else is using.
    let context = unsafe { &mut *context.cast::<ChildContext>() };
    let step = context.become_program();
    context.failure = Some((step, io::Error::last_os_error().raw_os_error().unwrap_or(0)));
    if let Some(signal) = context.start.failure_signal {
        kill(std::process::id(), signal);
    }
    126
}

impl ChildContext<'_> {
    /// Returns only on a failure, with the reason in `errno`.
    fn become_program(&self) -> Step {
        let start = self.start;
        let writing =
            libc::O_WRONLY | libc::O_CREAT | if start.append { libc::O_APPEND } else { libc::O_TRUNC };
        // SAFETY: every string ends in NUL, and both vectors in NULL. Descriptors 0 to 2 are open, so a
        // new one is above them.
        unsafe {
            libc::setsid();
            let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_SETMASK, &signal::set_of(&[]), std::ptr::null_mut());
            libc::umask(start.umask);
            if libc::chdir(start.directory.as_ptr()) < 0 {
                return Step::Directory;
            }
            // As a path, /dev/stderr must lead to our stdout, not to our stderr.
            libc::dup2(1, 2);
            for (target, path) in start.streams.iter().enumerate() {
                let flags =
                    libc::O_CLOEXEC | libc::O_NOCTTY | if target == 0 { libc::O_RDONLY } else { writing };
                let fd = path.map_or(target as i32 - 1, |path| libc::open(path.as_ptr(), flags, 0o666));
                if fd < 0 || libc::dup2(fd, target as i32) < 0 {
                    return Step::Stream(target);
                }
            }
            libc::setpriority(libc::PRIO_PROCESS, 0, start.niceness);
            for &(resource, value) in start.limits {
                LIMITED
                    .into_iter()
                    .filter(|known| *known as i32 == resource)
                    .for_each(|known| set_soft_limit(known, value));
            }
            libc::execve(start.program.as_ptr(), self.argv.as_ptr().cast(), self.environment.as_ptr());
        }
        Step::Program
    }
}
