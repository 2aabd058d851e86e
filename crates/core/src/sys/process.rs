//! Child processes that work whatever the host does with signals, descriptors and `wait`.
//!
//! `std::process` would hand a child the host's blocked and ignored signals, raise SIGPIPE when the
//! child leaves its input unread, and lose the exit status where the host ignores SIGCHLD.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::io::{Errno, FdFlags, fcntl_dupfd_cloexec, fcntl_getfd, fcntl_setfd};
use rustix::process::{self, Pid, Signal, WaitOptions};
use serde::de::DeserializeOwned;

use super::{poll, signal};
use crate::wire;

/// How long output is awaited after a command's exit, when a child of its own still has its streams.
const LINGER: Duration = Duration::from_millis(500);
/// How often a command that keeps its streams open is checked for its exit.
const EXIT_CHECK: Duration = Duration::from_millis(100);

pub type Environment = Vec<(OsString, OsString)>;

/// A child that leads its own process group, so that the terminal's Ctrl-C doesn't reach it.
#[must_use = "a child must be reaped"]
pub struct Child(Pid);

impl Child {
    /// Starts `argv[0]`, a path, with `descriptors` as its 0, 1, 2 and so on.
    pub fn spawn(
        argv: &[OsString],
        environment: &Environment,
        descriptors: &[BorrowedFd],
    ) -> io::Result<Self> {
        Self::spawn_leading(libc::POSIX_SPAWN_SETPGROUP as _, argv, environment, descriptors, &[])
    }

    /// [`Self::spawn`] in a session of its own, and without the descriptors that the host leaves open across `exec`.
    pub(super) fn spawn_apart(
        argv: &[OsString],
        environment: &Environment,
        descriptors: &[BorrowedFd],
    ) -> io::Result<Self> {
        let mut others = open_descriptors()?;
        others.retain(|fd| *fd >= descriptors.len() as i32);
        Self::spawn_leading(libc::POSIX_SPAWN_SETSID as _, argv, environment, descriptors, &others)
    }

    /// `leads` is the flag for a new process group, or for a new session.
    fn spawn_leading(
        leads: libc::c_int,
        argv: &[OsString],
        environment: &Environment,
        descriptors: &[BorrowedFd],
        to_close: &[i32],
    ) -> io::Result<Self> {
        let argv = c_strings(argv.iter().map(|word| word.as_bytes().to_vec()))?;
        let pairs = environment.iter().map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='));
        let environment = c_strings(pairs)?;
        // Copies above the targets, so that no dup2 overwrites the source of a later one.
        let sources: Vec<OwnedFd> =
            descriptors.iter().map(|fd| copy_above(*fd, descriptors.len())).collect::<io::Result<_>>()?;
        let flags = leads | libc::POSIX_SPAWN_SETSIGDEF | libc::POSIX_SPAWN_SETSIGMASK;
        let (mut actions, mut attributes, mut pid) = (MaybeUninit::zeroed(), MaybeUninit::zeroed(), 0);
        let (actions, attributes) = (actions.as_mut_ptr(), attributes.as_mut_ptr());
        // SAFETY: both objects are initialised before use and destroyed after; the vectors end in NULL.
        let failure = unsafe {
            libc::posix_spawn_file_actions_init(actions);
            for (target, source) in sources.iter().enumerate() {
                libc::posix_spawn_file_actions_adddup2(actions, source.as_raw_fd(), target as i32);
            }
            for fd in to_close {
                libc::posix_spawn_file_actions_addclose(actions, *fd);
            }
            libc::posix_spawnattr_init(attributes);
            libc::posix_spawnattr_setflags(attributes, flags as _);
            libc::posix_spawnattr_setsigdefault(attributes, &signal::every_signal());
            libc::posix_spawnattr_setsigmask(attributes, &signal::set_of(&[]));
            let (argv, environment) = (pointers(&argv), pointers(&environment));
            let failure = libc::posix_spawn(
                &mut pid,
                argv[0],
                actions,
                attributes,
                argv.as_ptr(),
                environment.as_ptr(),
            );
            libc::posix_spawnattr_destroy(attributes);
            libc::posix_spawn_file_actions_destroy(actions);
            failure
        };
        Pid::from_raw(pid)
            .filter(|_| failure == 0)
            .map(Self)
            .ok_or_else(|| io::Error::from_raw_os_error(failure))
    }

    pub fn kill_group(&self) {
        let _ = process::kill_process_group(self.0, Signal::KILL);
    }

    /// Reaps it if it has ended. The inner value is its status as a shell gives it, unless the host took that.
    fn try_reap(&self) -> Option<Option<i32>> {
        match process::waitpid(Some(self.0), WaitOptions::NOHANG) {
            Ok(ended) => ended.map(|(_, status)| {
                status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal))
            }),
            Err(_) => Some(None),
        }
    }

    /// Kills its group and reaps it. One that is stuck on a disk can't die yet, and is not waited for.
    pub fn abandon(self) {
        self.kill_group();
        let limit = Instant::now() + LINGER;
        while self.try_reap().is_none() && Instant::now() < limit {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Waits for its end. The status is not given, since the host may have taken it.
    pub fn reap(self) {
        self.wait();
    }

    /// Waits for those of its group that are this process's children.
    pub(super) fn reap_group(&self) {
        while matches!(process::waitpgid(self.0, WaitOptions::empty()), Ok(_) | Err(Errno::INTR)) {}
    }

    pub(super) fn wait(&self) {
        while process::waitpid(Some(self.0), WaitOptions::empty()).is_err_and(|error| error == Errno::INTR) {}
    }
}

fn c_strings(strings: impl Iterator<Item = Vec<u8>>) -> io::Result<Vec<CString>> {
    strings.map(|bytes| Ok(CString::new(bytes)?)).collect()
}

/// The strings as a NULL-terminated C array, valid while they live.
pub fn pointers(strings: &[CString]) -> Vec<*mut libc::c_char> {
    strings.iter().map(|string| string.as_ptr().cast_mut()).chain([std::ptr::null_mut()]).collect()
}

fn open_descriptors() -> io::Result<Vec<i32>> {
    let entries = std::fs::read_dir("/proc/self/fd")?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

fn copy_above(fd: BorrowedFd, lowest: usize) -> io::Result<OwnedFd> {
    Ok(fcntl_dupfd_cloexec(fd, lowest as i32)?)
}

/// A connected pair of sockets, above descriptor 2 even where the host has closed its standard streams.
pub fn socket_pair() -> io::Result<(UnixStream, UnixStream)> {
    let lift = |end: UnixStream| {
        if end.as_raw_fd() > 2 { Ok(end) } else { copy_above(end.as_fd(), 3).map(Into::into) }
    };
    let (ours, theirs) = UnixStream::pair()?;
    Ok((lift(ours)?, lift(theirs)?))
}

/// Sleeps until the socket can be read, and tells whether that was in time. A blocking read would also be
/// woken, for nothing, when the other side takes what we sent.
pub fn wait_readable(socket: &UnixStream, timeout: Duration) -> bool {
    let began = Instant::now();
    while poll::first_readable(&[socket], timeout.saturating_sub(began.elapsed())).is_none() {
        if began.elapsed() >= timeout {
            return false;
        }
    }
    true
}

pub fn exists(pid: u32) -> bool {
    Pid::from_raw(pid as i32).is_some_and(|pid| process::test_kill_process(pid) != Err(Errno::SRCH))
}

/// Starts one of our helper processes with `count` sockets as its descriptors from 3 on, and reads its first message
/// from the first. The helper calls [`detach`] before it sends that. Gives our ends of the sockets too.
pub fn start_helper<T: DeserializeOwned>(
    argv: &[OsString],
    environment: &Environment,
    count: usize,
    timeout: Duration,
) -> io::Result<(T, Vec<UnixStream>)> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let (mut ours, theirs): (Vec<_>, Vec<_>) =
        (0..count).map(|_| socket_pair()).collect::<io::Result<_>>()?;
    ours[0].set_read_timeout(Some(timeout))?;
    let descriptors: Vec<_> = [null.as_fd(); 3].into_iter().chain(theirs.iter().map(AsFd::as_fd)).collect();
    let child = Child::spawn(argv, environment, &descriptors)?;
    drop(theirs);
    let greeting = wire::receive(&mut ours[0]);
    if greeting.is_ok() {
        child.reap()
    } else {
        child.abandon()
    }
    Ok((greeting?, ours))
}

/// A handle on the host's stderr that takes no lock.
pub fn own_stderr() -> io::Result<File> {
    copy_above(io::stderr().as_fd(), 3).map(File::from)
}

/// For the start of a helper process: takes the `count` descriptors that it was given after 0, 1 and 2, closes
/// whatever else leaked from the host, and stops being the host's child, so that the host's `wait` never blocks on
/// it. The original process exits. It fails in a process that lacks those descriptors.
///
/// # Safety
/// The process has just started, and has started no thread.
pub unsafe fn detach(count: usize) -> io::Result<Vec<OwnedFd>> {
    let mut open = open_descriptors()?;
    // SAFETY: with one thread, none is closed meanwhile. That of the listing itself only gives an error.
    open.retain(|&fd| fd > 2 && fcntl_getfd(unsafe { BorrowedFd::borrow_raw(fd) }) == Ok(FdFlags::empty()));
    open.sort_unstable();
    if !open.iter().copied().take(count).eq(3..3 + count as i32) {
        return Err(io::Error::other("this is a helper that only the library starts"));
    }
    // SAFETY: Rust opens every descriptor with FD_CLOEXEC, so these were inherited and nothing owns them.
    let mut given: Vec<_> = open.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }).collect();
    given.truncate(count);
    given.iter().try_for_each(|fd| fcntl_setfd(fd, FdFlags::CLOEXEC))?;
    // SAFETY: the process has one thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(process::setsid().map(|_| given)?),
        // SAFETY: it takes no pointers.
        _ => unsafe { libc::_exit(0) },
    }
}

/// A short-lived command whose output is collected.
pub struct Command {
    argv: Vec<OsString>,
    environment: Environment,
    timeout: Duration,
}

#[derive(Debug, Default)]
pub struct Output {
    /// The exit status as a shell gives it. `None` if the command was cut short, and after [`Command::feed`]
    /// if the host took it.
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
    pub timed_out: bool,
    /// The id of the session that the command ran in, which is its own.
    pub session: u32,
}

impl Command {
    pub fn new(program: &Path, environment: Environment, timeout: Duration) -> Self {
        Self { argv: vec![program.into()], environment, timeout }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.argv.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Runs it under a shell that reports its exit status, which a host could otherwise take from us.
    pub fn run(mut self) -> io::Result<Output> {
        let shell = ["/bin/sh", "-c", r#""$@" 3>&-; echo $? >&3"#, "sh"];
        self.argv.splice(..0, shell.map(OsString::from));
        // A shell looks at these folders when it starts, and their file system may be stalled.
        self.environment.retain(|(name, _)| name != "PWD" && name != "OLDPWD");
        self.collect(&[], 3, &|_| false)
    }

    /// Runs it directly, with exactly its environment and with `input` on stdin. It is killed as soon as
    /// `give_up` accepts its stderr so far.
    pub fn feed(self, input: &[u8], give_up: &dyn Fn(&str) -> bool) -> io::Result<Output> {
        self.collect(input, 2, give_up)
    }

    fn collect(self, mut input: &[u8], outputs: usize, give_up: &dyn Fn(&str) -> bool) -> io::Result<Output> {
        log::trace!("running {:?}", self.argv);
        let (ours, theirs): (Vec<_>, Vec<_>) =
            (0..=outputs).map(|_| socket_pair()).collect::<io::Result<_>>()?;
        ours.iter().try_for_each(|end| end.set_nonblocking(true))?;
        let descriptors: Vec<_> = theirs.iter().map(AsFd::as_fd).collect();
        let child = Child::spawn_leading(
            libc::POSIX_SPAWN_SETSID as _,
            &self.argv,
            &self.environment,
            &descriptors,
            &[],
        )?;
        drop(theirs);
        let mut ends: Vec<_> = ours.into_iter().map(Some).collect();
        let mut received = [const { Vec::new() }; 3];
        let (session, mut deadline) = (child.0.as_raw_pid() as u32, Instant::now() + self.timeout);
        let (mut exit, mut pause) = (None, Duration::from_micros(20));
        let timed_out = loop {
            if let Some(stdin) = &mut ends[0] {
                match stdin.write(input) {
                    Ok(written) => input = &input[written..],
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    Err(_) => input = &[],
                }
                if input.is_empty() {
                    let _ = stdin.shutdown(std::net::Shutdown::Write);
                    ends[0] = None;
                }
            }
            // The exit comes first, so that all that the command wrote is there to be read.
            if exit.is_none() {
                exit = child.try_reap().inspect(|_| deadline = Instant::now() + LINGER);
            }
            for (end, bytes) in ends[1..].iter_mut().zip(&mut received) {
                end.take_if(|end| {
                    !end.read_to_end(bytes).is_err_and(|e| e.kind() == io::ErrorKind::WouldBlock)
                });
            }
            let (is_open, is_late) = (ends[1..].iter().any(Option::is_some), Instant::now() >= deadline);
            if exit.is_some() && (!is_open || is_late) {
                break false;
            } else if exit.is_none() && (is_late || give_up(&String::from_utf8_lossy(&received[1]))) {
                child.abandon();
                break is_late;
            } else if is_open {
                wait_for_any(&ends, deadline.min(Instant::now() + EXIT_CHECK));
            } else {
                // Its streams close a moment before it can be reaped.
                std::thread::sleep(pause);
                pause = (pause * 2).min(EXIT_CHECK);
            }
        };
        let [stdout, stderr, reported] = received;
        let status =
            if outputs > 2 { String::from_utf8_lossy(&reported).trim().parse().ok() } else { exit.flatten() };
        Ok(Output {
            status,
            stdout,
            stderr: String::from_utf8_lossy(&stderr).into_owned(),
            timed_out,
            session,
        })
    }
}

/// Sleeps until the first socket can be written, another can be read, or the deadline comes.
fn wait_for_any(ends: &[Option<UnixStream>], deadline: Instant) {
    let flags = std::iter::once(PollFlags::OUT).chain(std::iter::repeat(PollFlags::IN));
    let watched: Vec<_> = ends.iter().map(|end| end.as_ref().map(AsFd::as_fd)).zip(flags).collect();
    poll::poll(&watched, deadline.saturating_duration_since(Instant::now()));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, seconds: f64) -> Command {
        let environment = vec![("PATH".into(), "/usr/bin:/bin".into())];
        Command::new(Path::new("/bin/sh"), environment, Duration::from_secs_f64(seconds)).args(["-c", script])
    }

    #[test]
    fn status_and_both_streams_are_collected() {
        let output = shell("echo out; echo err >&2; exit 3", 60.0).run().unwrap();
        assert_eq!(
            (output.status, &output.stdout[..], &output.stderr[..]),
            (Some(3), &b"out\n"[..], "err\n")
        );
    }

    #[test]
    fn large_input_passes_through_or_is_left_unread() {
        let input = vec![b'x'; 3 << 20];
        assert_eq!(shell("cat", 60.0).feed(&input, &|_| false).unwrap().stdout, input);
        assert_eq!(shell("echo no", 60.0).feed(&input, &|_| false).unwrap().stdout, b"no\n");
    }

    #[test]
    fn a_command_ends_at_its_exit_though_a_child_keeps_its_streams() {
        let script = "sleep 20 & echo $!; exit 3";
        for output in [shell(script, 15.0).run(), shell(script, 15.0).feed(b"", &|_| false)] {
            let output = output.unwrap();
            let child = String::from_utf8(output.stdout).unwrap();
            assert_eq!(shell(&format!("kill {child}"), 60.0).run().unwrap().status, Some(0));
            assert_eq!((output.status, output.timed_out), (Some(3), false));
        }
    }

    #[test]
    fn a_command_is_cut_short() {
        let output = shell("exec >&- 2>&-; sleep 600", 0.05).feed(b"", &|_| false).unwrap();
        assert_eq!((output.status, output.timed_out), (None, true));
        let output = shell("sleep 600", 0.05).run().unwrap();
        assert_eq!((output.status, output.timed_out), (None, true));
        let output =
            shell("echo full >&2; sleep 600", 600.0).feed(b"", &|text| text.contains("full")).unwrap();
        assert_eq!((&output.stderr[..], output.timed_out), ("full\n", false));
    }
}
