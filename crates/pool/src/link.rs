//! A launcher process, and the channel that its standard streams carry.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use drmaa_core::sys::process::Environment;
use drmaa_core::sys::supervise;
use drmaa_core::sys::sync::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::channel::{self, Decoder, Line, ToWorker};
use crate::provider::Provider;
use crate::socket::BufferedSocket;

const KEPT_LINES: usize = 12;
const KEPT_LINE_LENGTH: usize = 300;

/// The links that get heartbeats. `None` until their thread runs.
static HEARTBEATS: Mutex<Option<Vec<Heartbeat>>> = Mutex::new(None);

pub struct Link {
    provider: &'static dyn Provider,
    /// The launcher, until it is reaped.
    pub pid: Option<u32>,
    /// Its stdin.
    input: Arc<Mutex<BufferedSocket>>,
    /// Its stderr.
    output: BufferedSocket,
    decoder: Decoder,
    /// The last lines of that which are no messages. They may explain the launcher's end.
    lines: VecDeque<String>,
}

struct Heartbeat {
    input: Weak<Mutex<BufferedSocket>>,
    began: Instant,
    interval: Duration,
    next: Instant,
}

impl Link {
    /// Without an `environment`, the launcher gets the part of this process's that the provider allows.
    pub fn start(
        provider: &'static dyn Provider,
        argv: &[OsString],
        environment: Option<&Environment>,
    ) -> io::Result<Self> {
        let ((input, stdin), (output, stderr)) = (UnixStream::pair()?, UnixStream::pair()?);
        let (input, output) = (BufferedSocket::new(input)?, BufferedSocket::new(output)?);
        let mut command = provider.command(&argv[0]);
        if let Some(environment) = environment {
            command.env_clear().envs(environment.iter().cloned());
        }
        command
            .args(&argv[1..])
            .stdin(OwnedFd::from(stdin))
            .stdout(Stdio::null())
            .stderr(OwnedFd::from(stderr));
        let pid = supervise::spawn_helper(&mut command, true)
            .map_err(|error| io::Error::other(format!("can't start {}: {error}", argv[0].display())))?;
        let (input, decoder, lines) = (Arc::new(Mutex::new(input)), Decoder::default(), VecDeque::new());
        Ok(Self { provider, pid: Some(pid), input, output, decoder, lines })
    }

    pub fn send(&self, message: &impl Serialize) {
        channel::encode(message, &mut self.input.lock().outbox);
    }

    pub fn flush(&self) {
        self.input.lock().flush();
    }

    /// What to wait for. Without a link, that is nothing.
    pub fn interests(link: Option<&Self>) -> [(RawFd, bool); 2] {
        link.map_or([(-1, false); 2], |link| [link.input.lock().interest(), link.output.interest()])
    }

    /// What has arrived. `readable` answers [`Self::interests`].
    pub fn read<T: DeserializeOwned>(&mut self, readable: &[bool]) -> Vec<Line<T>> {
        if readable[0] {
            // Only its closing is ever read there.
            self.input.lock().fill();
        }
        if !readable[1] {
            return Vec::new();
        }
        self.output.fill();
        if self.output.is_closed {
            self.output.inbox.push(b'\n');
        }
        let mut lines = Vec::new();
        for line in self.decoder.feed(&self.output.inbox) {
            self.output.is_closed |= line.is_err();
            let is_garbled = line.is_err();
            lines.push(line.unwrap_or_else(|error| Line::Text(error.to_string())));
            if is_garbled {
                break;
            }
        }
        self.output.inbox.clear();
        lines
    }

    pub fn is_closed(&self) -> bool {
        self.output.is_closed
    }

    pub fn keep_line(&mut self, line: &str) {
        if self.lines.len() == KEPT_LINES {
            self.lines.pop_front();
        }
        self.lines.push_back(line.chars().take(KEPT_LINE_LENGTH).collect());
    }

    /// The kept lines, as one.
    pub fn summary(&self) -> String {
        self.provider.summarise(&Vec::from(self.lines.clone()).join("\n"))
    }

    /// The launcher ends what it has started.
    pub fn signal(&self, signal: i32) {
        self.pid.into_iter().for_each(|pid| supervise::kill(pid, signal));
    }

    /// Ends the launcher too suddenly for it to end what it has started. `srun` has a child that would see to that.
    pub fn abandon(self) {
        self.pid.into_iter().for_each(|pid| supervise::kill_group(pid, libc::SIGKILL));
    }

    /// Sends heartbeats until the link is dropped. They come from a thread that never touches the disk.
    pub fn start_heartbeats(&self, interval: Duration) {
        let (input, now) = (Arc::downgrade(&self.input), Instant::now());
        let mut all = HEARTBEATS.lock();
        if all.is_none() && std::thread::Builder::new().spawn(send_heartbeats).is_ok() {
            *all = Some(Vec::new());
        }
        if let Some(all) = &mut *all {
            all.push(Heartbeat { input, began: now, interval, next: now + interval });
        }
    }
}

fn send_heartbeats() {
    loop {
        std::thread::sleep(Duration::from_millis(200));
        let (mut due, now) = (Vec::new(), Instant::now());
        if let Some(all) = &mut *HEARTBEATS.lock() {
            all.retain(|heartbeat| heartbeat.input.strong_count() > 0);
            for heartbeat in all.iter_mut().filter(|heartbeat| heartbeat.next <= now) {
                heartbeat.next = now + heartbeat.interval;
                due.extend(heartbeat.input.upgrade().map(|input| (input, now - heartbeat.began)));
            }
        }
        for (input, elapsed) in due {
            let mut input = input.lock();
            channel::encode(&ToWorker::Heartbeat(elapsed.as_millis() as u64), &mut input.outbox);
            input.flush();
        }
    }
}
