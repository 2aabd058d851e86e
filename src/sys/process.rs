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

use super::signal;
use super::sync::NoFork;

pub type Environment = Vec<(OsString, OsString)>;

/// A child that leads its own process group, so that the terminal's Ctrl-C doesn't reach it.
#[must_use = "a child must be reaped"]
pub struct Child(libc::pid_t);

impl Child {
    /// Starts `argv[0]`, a path, with `descriptors` as its 0, 1, 2 and so on.
    pub fn spawn(
        argv: &[OsString],
        environment: &Environment,
        descriptors: &[BorrowedFd],
    ) -> io::Result<Self> {
        let argv = c_strings(argv.iter().map(|word| word.as_bytes().to_vec()))?;
        let pairs = environment.iter().map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='));
        let environment = c_strings(pairs)?;
        // Copies above the targets, so that no dup2 overwrites the source of a later one.
        let sources: Vec<OwnedFd> =
            descriptors.iter().map(|fd| copy_above(*fd, descriptors.len())).collect::<io::Result<_>>()?;
        let flags = libc::POSIX_SPAWN_SETPGROUP | libc::POSIX_SPAWN_SETSIGDEF | libc::POSIX_SPAWN_SETSIGMASK;
        let (mut actions, mut attributes, mut pid) = (MaybeUninit::zeroed(), MaybeUninit::zeroed(), 0);
        let (actions, attributes) = (actions.as_mut_ptr(), attributes.as_mut_ptr());
        // SAFETY: both objects are initialised before use and destroyed after; the vectors end in NULL.
        let failure = unsafe {
            libc::posix_spawn_file_actions_init(actions);
            for (target, source) in sources.iter().enumerate() {
                libc::posix_spawn_file_actions_adddup2(actions, source.as_raw_fd(), target as i32);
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
        if failure == 0 { Ok(Self(pid)) } else { Err(io::Error::from_raw_os_error(failure)) }
    }

    pub fn kill_group(&self) {
        // SAFETY: it takes no pointers, and the group is the child's own.
        unsafe { libc::kill(-self.0, libc::SIGKILL) };
    }

    /// Waits for its end. The status is not given, since the host may have taken it.
    pub fn reap(self) {
        // SAFETY: a NULL status is allowed.
        while unsafe { libc::waitpid(self.0, std::ptr::null_mut(), 0) } < 0
            && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
        {}
    }
}

fn c_strings(strings: impl Iterator<Item = Vec<u8>>) -> io::Result<Vec<CString>> {
    strings.map(|bytes| Ok(CString::new(bytes)?)).collect()
}

/// The strings as a NULL-terminated C array, valid while they live.
pub fn pointers(strings: &[CString]) -> Vec<*mut libc::c_char> {
    strings.iter().map(|string| string.as_ptr().cast_mut()).chain([std::ptr::null_mut()]).collect()
}

fn copy_above(fd: BorrowedFd, lowest: usize) -> io::Result<OwnedFd> {
    // SAFETY: a descriptor that fcntl returns is new, so it is ours to own.
    unsafe {
        match libc::fcntl(fd.as_raw_fd(), libc::F_DUPFD_CLOEXEC, lowest as i32) {
            -1 => Err(io::Error::last_os_error()),
            copy => Ok(OwnedFd::from_raw_fd(copy)),
        }
    }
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
    let mut watched = libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: there is one entry. After a failure, the caller's read does the waiting.
    unsafe { libc::poll(&mut watched, 1, timeout.as_millis().try_into().unwrap_or(-1)) != 0 }
}

/// A handle on the host's stderr that takes no lock.
pub fn own_stderr() -> io::Result<File> {
    copy_above(io::stderr().as_fd(), 3).map(File::from)
}

/// For the start of a helper process, while it has one thread: takes the `count` descriptors that it was
/// given after 0, 1 and 2, closes whatever else leaked from the host, and stops being the host's child,
/// so that the host's `wait` never blocks on it. The original process exits.
pub fn detach(count: usize) -> io::Result<Vec<OwnedFd>> {
    let given = 3..3 + count as i32;
    let open: Vec<i32> = std::fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    // SAFETY: the process is new and single-threaded, so nothing else owns these descriptors.
    unsafe {
        if given.clone().any(|fd| libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) < 0) {
            return Err(io::Error::other("this is a helper that only the library starts"));
        }
        for fd in open.into_iter().filter(|&fd| fd >= given.end) {
            libc::close(fd);
        }
        match libc::fork() {
            -1 => return Err(io::Error::last_os_error()),
            0 => libc::setsid(),
            _ => libc::_exit(0),
        };
        Ok(given.map(|fd| OwnedFd::from_raw_fd(fd)).collect())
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
    /// The exit status as a shell gives it. `None` after [`Command::feed`], or if the command was cut short.
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
    pub timed_out: bool,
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
        self.collect(&[], 3, &|_| false)
    }

    /// Runs it directly, with exactly its environment and with `input` on stdin. It is killed as soon as
    /// `give_up` accepts its stderr so far.
    pub fn feed(self, input: &[u8], give_up: &dyn Fn(&str) -> bool) -> io::Result<Output> {
        self.collect(input, 2, give_up)
    }

    fn collect(self, mut input: &[u8], outputs: usize, give_up: &dyn Fn(&str) -> bool) -> io::Result<Output> {
        log::trace!("running {:?}", self.argv);
        let (child, ends) = {
            // A fork in between would keep the child's ends open, and we would never see them close.
            let _no_fork = NoFork::enter();
            let (ours, theirs): (Vec<_>, Vec<_>) =
                (0..=outputs).map(|_| socket_pair()).collect::<io::Result<_>>()?;
            ours.iter().try_for_each(|end| end.set_nonblocking(true))?;
            let theirs: Vec<_> = theirs.iter().map(AsFd::as_fd).collect();
            (Child::spawn(&self.argv, &self.environment, &theirs)?, ours)
        };
        let mut ends: Vec<_> = ends.into_iter().map(Some).collect();
        let mut received = [const { Vec::new() }; 3];
        let deadline = Instant::now() + self.timeout;
        let (mut timed_out, mut killed) = (false, false);
        while ends[1..].iter().any(Option::is_some) && !killed {
            timed_out = Instant::now() >= deadline;
            if timed_out || give_up(&String::from_utf8_lossy(&received[1])) {
                child.kill_group();
                killed = true;
            } else {
                wait_for_any(&ends, deadline);
            }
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
            for (end, bytes) in ends[1..].iter_mut().zip(&mut received) {
                end.take_if(|end| {
                    !end.read_to_end(bytes).is_err_and(|e| e.kind() == io::ErrorKind::WouldBlock)
                });
            }
        }
        child.reap();
        let [stdout, stderr, status] = received;
        let status = String::from_utf8_lossy(&status).trim().parse().ok();
        Ok(Output { status, stdout, stderr: String::from_utf8_lossy(&stderr).into_owned(), timed_out })
    }
}

/// Sleeps until the first socket can be written, another can be read, or the deadline comes.
fn wait_for_any(ends: &[Option<UnixStream>], deadline: Instant) {
    let watch = |(index, end): (usize, &Option<UnixStream>)| libc::pollfd {
        fd: end.as_ref().map_or(-1, AsRawFd::as_raw_fd),
        events: if index == 0 { libc::POLLOUT } else { libc::POLLIN },
        revents: 0,
    };
    let mut watched: Vec<_> = ends.iter().enumerate().map(watch).collect();
    let left = deadline.saturating_duration_since(Instant::now()).as_millis().min(60_000) as i32;
    // SAFETY: the array has that many entries.
    unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as _, left + 1) };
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
    fn a_command_is_cut_short() {
        let output = shell("sleep 600", 0.05).run().unwrap();
        assert_eq!((output.status, output.timed_out), (None, true));
        let output =
            shell("echo full >&2; sleep 600", 600.0).feed(b"", &|text| text.contains("full")).unwrap();
        assert_eq!((&output.stderr[..], output.timed_out), ("full\n", false));
    }
}
