//! One login: the local process that carries it, the remote bash, and the requests that are under way.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use drmaa_core::sys::coprocess::{Coprocess, Streams};
use drmaa_core::sys::process::{Environment, Output};
use drmaa_core::sys::sync::{Condvar, Mutex};
use drmaa_core::sys::{host, poll, signal};

use super::protocol::{self, Exit, Greeting, Reply, Request};

/// How long a login may take, with the user's profile.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
/// A request that reaches the other side later than this is not run. A connection that is silent for this long
/// after a request counts as broken.
pub const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);
const PING_INTERVAL: Duration = Duration::from_secs(10);
/// How much longer than its timeout a command may run, as the other side counts whole seconds.
pub const GRACE: Duration = Duration::from_secs(3);
/// Each takes several processes there, and sites limit those.
const MAX_REQUESTS: usize = 8;
/// It is less, so that slow submissions hold up no poll or cancel.
const MAX_SUBMISSIONS: usize = 6;
/// How many bytes of the latest messages are kept, to tell why a connection has ended.
const MAX_MESSAGES: usize = 2000;

pub struct Connection {
    /// It is in the command line of each of the remote shell's processes.
    pub name: String,
    pub greeting: Greeting,
    /// A write may block, so this is not one of the locks that `fork` waits for. No child uses the connection.
    input: std::sync::Mutex<UnixStream>,
    shared: Arc<Shared>,
}

struct Shared {
    process: Coprocess,
    state: Mutex<State>,
    /// A request has ended.
    has_room: Condvar,
}

#[derive(Default)]
struct State {
    /// Where each request's replies go, by its number. The greeting has 0.
    waiting: BTreeMap<u64, mpsc::Sender<Reply>>,
    /// How many of those are submissions.
    submissions: usize,
    last_number: u64,
    has_served: bool,
    last_heard: Option<Instant>,
    /// Seconds by which the remote clock is ahead.
    clock_offset: i64,
    /// Why it has ended.
    ended: Option<String>,
}

/// How a request went.
pub enum Answer {
    Ran(Output),
    Found(OsString),
    NoSuchProgram,
    /// It did not start, and never will.
    NotStarted(String),
    /// It may be running, or may yet start.
    Lost(String),
    /// The caller stopped waiting, and it may still be running.
    GivenUp(Output),
}

impl Connection {
    /// Logs in. The error has the last words of the program and of the remote side.
    pub fn open(argv: &[OsString], environment: &Environment) -> Result<Self, String> {
        let cannot_start = |error| format!("can't start {}: {error}", argv[0].display());
        let (process, Streams { input, output, errors }) =
            Coprocess::start(argv, environment).map_err(cannot_start)?;
        input.set_write_timeout(Some(DELIVERY_TIMEOUT)).map_err(cannot_start)?;
        let (sender, replies) = mpsc::channel();
        let state = Mutex::new(State { waiting: [(0, sender)].into(), ..State::default() });
        let mut connection = Self {
            name: format!("libdrmaa-shell-{:016x}", host::random()),
            greeting: Greeting::default(),
            input: input.into(),
            shared: Arc::new(Shared { process, state, has_room: Condvar::new() }),
        };
        let (shared, marker) = (connection.shared.clone(), protocol::marker(&connection.name));
        signal::spawn_thread("drmaa-remote", move || {
            shared.read(&marker, output, errors);
            shared.process.reap();
        })
        .map_err(cannot_start)?;
        // If this fails, the reader learns why.
        let _ = connection.input().write_all(protocol::login_script(&connection.name).as_bytes());
        let (deadline, mut variables) = (Instant::now() + LOGIN_TIMEOUT, Vec::new());
        while let Ok(reply) = replies.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            if reply.kind == "greeting" {
                connection.greeting = Greeting::parse(&reply.text, variables)
                    .ok_or_else(|| connection.shared.end("the remote shell gave no user id"))?;
                return Ok(connection);
            }
            let mut parts =
                reply.text.splitn(2, |byte| *byte == b'=').map(|part| OsStr::from_bytes(part).into());
            variables.extend(parts.next().zip(parts.next()));
        }
        let seconds = LOGIN_TIMEOUT.as_secs();
        Err(connection
            .shared
            .end(&format!("no shell answered within {seconds} s; a startup file may be waiting for input")))
    }

    fn input(&self) -> MutexGuard<'_, UnixStream> {
        self.input.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether any command has run to its end.
    pub fn has_served(&self) -> bool {
        self.shared.state.lock().has_served
    }

    pub fn is_open(&self) -> bool {
        self.shared.state.lock().ended.is_none()
    }

    pub fn clock_offset(&self) -> i64 {
        self.shared.state.lock().clock_offset
    }

    /// A request that is cut short by an error is never run.
    pub fn write(&self, request: &[u8]) -> Result<(), String> {
        let mut input = self.input();
        input.write_all(request).map_err(|error| {
            let _ = input.shutdown(Shutdown::Write);
            self.shared.end(&error.to_string())
        })
    }

    /// Makes a request, and waits for its end or until `give_up` accepts its stderr so far.
    pub fn ask(&self, request: &Request, give_up: &dyn Fn(&str) -> bool) -> Answer {
        let (sender, replies) = mpsc::channel();
        let mut state = self.shared.state.lock();
        let is_submission = request.action.is_submission();
        // The greeting has a place too.
        while state.waiting.len() > MAX_REQUESTS || is_submission && state.submissions >= MAX_SUBMISSIONS {
            state = self.shared.has_room.wait(state, None);
        }
        if let Some(why) = &state.ended {
            return Answer::NotStarted(why.clone());
        }
        state.last_number += 1;
        state.submissions += usize::from(is_submission);
        let (number, now) = (state.last_number, host::now() + state.clock_offset);
        state.waiting.insert(number, sender);
        drop(state);
        let answer = match self.write(&request.encode(number, now + DELIVERY_TIMEOUT.as_secs() as i64)) {
            Ok(()) => self.collect(&replies, request.timeout, give_up),
            Err(why) => Answer::NotStarted(why),
        };
        let mut state = self.shared.state.lock();
        state.waiting.remove(&number);
        state.submissions -= usize::from(is_submission);
        state.has_served |= matches!(answer, Answer::Ran(_));
        self.shared.has_room.notify_all();
        answer
    }

    fn collect(
        &self,
        replies: &mpsc::Receiver<Reply>,
        timeout: Duration,
        give_up: &dyn Fn(&str) -> bool,
    ) -> Answer {
        let (mut output, mut stdout, sent) = (Output::default(), None, Instant::now());
        while stdout.is_none() || output.status.is_none() {
            let Reply { kind, text, .. } = match self.next_reply(replies, sent, timeout) {
                Ok(reply) => reply,
                Err(why) => return Answer::Lost(why),
            };
            match &*kind {
                "error" => {
                    output.stderr += &(String::from_utf8_lossy(&text) + "\n");
                    if give_up(&output.stderr) {
                        return Answer::GivenUp(output);
                    }
                }
                "exited" => {
                    let Some(exit) = Exit::parse(&text, &protocol::marker(&self.name)) else {
                        return Answer::Lost("the command's exit status is garbled".into());
                    };
                    output.stderr += &String::from_utf8_lossy(exit.stderr);
                    (output.session, output.status) = (exit.pid, Some(exit.status));
                    stdout = stdout.or(exit.stdout.map(Vec::from));
                }
                "output" => stdout = Some(text),
                "killed" => return Answer::GivenUp(Output { timed_out: true, ..output }),
                "found" => return Answer::Found(OsStr::from_bytes(&text).into()),
                "missing" => return Answer::NoSuchProgram,
                _ => return Answer::NotStarted("the request arrived too late".into()),
            }
        }
        // bash drops the line breaks at the end.
        output.stdout = stdout.unwrap_or_default();
        output.stdout.extend((!output.stdout.is_empty()).then_some(b'\n'));
        Answer::Ran(output)
    }

    /// A slow command is told from a dead connection by asking for something quick. Only ssh has keepalives.
    fn next_reply(
        &self,
        replies: &mpsc::Receiver<Reply>,
        sent: Instant,
        timeout: Duration,
    ) -> Result<Reply, String> {
        loop {
            if let Ok(reply) = replies.recv_timeout(PING_INTERVAL) {
                return Ok(reply);
            }
            let state = self.shared.state.lock();
            let (ended, silence) =
                (state.ended.clone(), state.last_heard.unwrap_or(sent).max(sent).elapsed());
            drop(state);
            if let Some(why) = ended {
                return Err(why);
            } else if silence >= DELIVERY_TIMEOUT || sent.elapsed() > DELIVERY_TIMEOUT + timeout + GRACE {
                return Err(self.shared.end("the remote shell has stopped answering"));
            }
            self.write(&Request::find("bash").encode(u64::MAX, 0))?;
        }
    }
}

/// The remote shell ends with its input, and ssh with the shell.
impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.input().shutdown(Shutdown::Write);
    }
}

impl Shared {
    /// Gives the first reason for the end, and kills the local process unless that has ended by itself.
    fn end(&self, why: &str) -> String {
        let mut state = self.state.lock();
        if state.ended.is_none() {
            self.process.kill();
        }
        state.end(why)
    }

    /// Hands out replies until the connection ends.
    fn read(&self, marker: &str, output: UnixStream, errors: UnixStream) {
        let messages = Messages::default();
        let mut stream =
            BufReader::new(BothStreams { output, errors: Some(errors), messages: &messages, shared: self });
        loop {
            match protocol::read_reply(&mut stream, marker, |noise| messages.add(noise)) {
                Ok(Some(reply)) => {
                    messages.0.borrow_mut().clear();
                    let mut state = self.state.lock();
                    state.clock_offset = reply.time - host::now();
                    state.waiting.get(&reply.number).map(|sender| sender.send(reply));
                }
                Ok(None) => break,
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset => break,
                Err(error) => return drop(self.end(&error.to_string())),
            }
        }
        stream.get_mut().read_last_errors();
        self.state.lock().end(&messages.last_lines());
    }
}

impl State {
    fn end(&mut self, why: &str) -> String {
        self.waiting.clear();
        self.ended.get_or_insert_with(|| why.into()).clone()
    }
}

/// The end of all that has been printed since the last reply.
#[derive(Default)]
struct Messages(std::cell::RefCell<VecDeque<u8>>);

impl Messages {
    fn add(&self, bytes: &[u8]) {
        let mut kept = self.0.borrow_mut();
        kept.extend(bytes);
        let excess = kept.len().saturating_sub(MAX_MESSAGES);
        kept.drain(..excess);
    }

    fn last_lines(&self) -> String {
        let text = String::from_utf8_lossy(self.0.borrow_mut().make_contiguous()).into_owned();
        let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let last = lines[lines.len().saturating_sub(3)..].join("; ").replace(char::is_control, " ");
        if last.is_empty() { "it ended without a message".into() } else { last }
    }
}

/// Reads the process's stdout, and meanwhile keeps its stderr from filling up.
struct BothStreams<'a> {
    output: UnixStream,
    errors: Option<UnixStream>,
    messages: &'a Messages,
    shared: &'a Shared,
}

impl BothStreams<'_> {
    fn read_errors(&mut self) {
        let mut buffer = [0; 4096];
        match self.errors.as_mut().and_then(|errors| errors.read(&mut buffer).ok()) {
            Some(length @ 1..) => self.messages.add(&buffer[..length]),
            _ => self.errors = None,
        }
    }

    /// ssh gives its reason after it has closed stdout. A master that it started may keep stderr open.
    fn read_last_errors(&mut self) {
        let deadline = Instant::now() + Duration::from_millis(500);
        while let Some(errors) = &self.errors
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            if poll::first_readable(&[errors], left).is_some() {
                self.read_errors();
            }
        }
    }
}

impl Read for BothStreams<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(errors) = &self.errors {
            match poll::first_readable(&[&self.output, errors], Duration::MAX) {
                Some(0) => break,
                Some(_) => self.read_errors(),
                None => {}
            }
        }
        let length = self.output.read(buffer)?;
        self.shared.state.lock().last_heard = Some(Instant::now());
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use super::*;

    /// A bash on this machine.
    fn connect() -> Connection {
        let environment =
            vec![("PATH".into(), "/usr/bin:/bin".into()), ("HOME".into(), "/nonexistent".into())];
        let connection =
            Connection::open(&["/bin/bash", "--norc", "-p"].map(Into::into), &environment).unwrap();
        connection.write(&protocol::encode(["/usr/bin:/bin", "/usr/bin", "/bin"].map(OsStr::new))).unwrap();
        connection.write(&protocol::encode([])).unwrap();
        connection
    }

    fn shell(code: &str, args: &[OsString]) -> Request {
        let args = ["-c", code, "sh"].map(Into::into).into_iter().chain(args.iter().cloned()).collect();
        Request { program: "sh".into(), args, timeout: Duration::from_secs(60), ..Request::default() }
    }

    fn run(connection: &Connection, request: &Request) -> Output {
        let Answer::Ran(output) = connection.ask(request, &|_| false) else { panic!("it did not run") };
        output
    }

    #[test]
    fn any_bytes_reach_the_command_and_come_back() {
        let (connection, mut random) = (connect(), fastrand::Rng::with_seed(18));
        for length in (0..150).chain([30_000]) {
            let mut byte = || {
                if random.bool() { random.u8(1..) } else { b"'\"\\$`\n\r !;*x4\x01\x7f"[random.usize(..15)] }
            };
            let word: Vec<_> = (0..length).map(|_| byte()).collect();
            let request = shell(r#"printf '%s.\n' "$1"; exit 3"#, &[OsString::from_vec(word.clone())]);
            let output = run(&connection, &request);
            assert_eq!((output.status, output.stdout), (Some(3), [&word[..], b".\n"].concat()));
        }
    }

    #[test]
    fn long_replies_of_several_threads_stay_apart() {
        let connection = connect();
        let count = |first: u32| {
            let output = run(&connection, &shell(&format!("seq {first} 20000; printf 'a\n\nb' >&2"), &[]));
            assert_eq!(
                output.stdout,
                (first..=20_000).map(|n| format!("{n}\n")).collect::<String>().as_bytes()
            );
            assert_eq!(output.stderr, "a\n\nb");
        };
        std::thread::scope(|threads| (1..9).for_each(|first| _ = threads.spawn(move || count(first))));
    }

    /// If the shell's time for a reply were quadratic, this would run into the request's timeout.
    #[test]
    fn a_listing_of_ten_megabytes_arrives() {
        assert_eq!(run(&connect(), &shell("yes | head -c 10000000", &[])).stdout.len(), 10_000_000);
    }

    #[test]
    fn no_exit_status_follows_a_line_of_stderr_that_was_dropped() {
        for lines in 1..=4 {
            let connection = connect();
            let end_the_shell = |_: &str| {
                let _ = connection.input().shutdown(Shutdown::Write);
                false
            };
            let request = shell(&format!("echo >&2; sleep 0.1; seq {lines} >&2"), &[]);
            match connection.ask(&request, &end_the_shell) {
                Answer::Ran(output) => assert_eq!(output.stderr.lines().count(), 1 + lines),
                answer => assert!(matches!(answer, Answer::Lost(_))),
            }
        }
    }

    #[test]
    fn other_commands_take_no_submissions_place() {
        let (connection, barrier) = (connect(), std::sync::Barrier::new(MAX_SUBMISSIONS + 1));
        let keep_the_place = |_: &str| {
            barrier.wait();
            barrier.wait();
            false
        };
        std::thread::scope(|threads| {
            for _ in 0..MAX_SUBMISSIONS {
                threads.spawn(|| connection.ask(&shell("echo >&2", &[]), &keep_the_place));
            }
            barrier.wait();
            let submission = Request { action: protocol::Action::Submit, ..shell("echo 7", &[]) };
            let output = run(&connection, &submission);
            barrier.wait();
            assert_eq!(output.stdout, b"7\n");
        });
    }

    #[test]
    fn a_command_is_killed_at_its_timeout_and_not_started_after_its_time() {
        let connection = connect();
        let endless = Request { timeout: Duration::ZERO, ..shell("sleep 600", &[]) };
        assert!(matches!(
            connection.ask(&endless, &|_| false),
            Answer::GivenUp(Output { timed_out: true, .. })
        ));
        connection.shared.state.lock().clock_offset = -100;
        assert!(matches!(connection.ask(&shell("true", &[]), &|_| false), Answer::NotStarted(_)));
        for _ in 0..3 {
            assert_eq!(
                run(&connection, &Request { input: "fed".into(), ..shell("cat", &[]) }).stdout,
                b"fed\n"
            );
        }
    }
}
