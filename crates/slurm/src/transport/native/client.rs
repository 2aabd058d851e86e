//! The library's connection to one helper process.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use drmaa_core::backend::Cue;
use drmaa_core::sys::process::{self, wait_readable};
use drmaa_core::sys::sync::{self, Condvar, Mutex};
use drmaa_core::sys::{executable, host, signal};
use drmaa_core::wire;

use super::HELPER_ARGUMENT;
use super::callbacks::Callbacks;
use super::protocol::{CALLED_BACK, Greeting, Hello, LANES, Reply, Request, VERSION};
use crate::transport::commands::{Commands, TIMEOUT};

/// libslurm reads its configuration in milliseconds, or else waits a minute for it.
const START_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Link {
    pub hello: Hello,
    /// The `sbatch` whose work it does.
    pub sbatch: PathBuf,
    idle_lanes: Mutex<Vec<UnixStream>>,
    lane_freed: Condvar,
    cues: Option<UnixStream>,
    listener: Mutex<Option<JoinHandle<()>>>,
    /// The fork generation, user and group that it was started by.
    owner: (u32, u32, u32),
}

pub enum Broken {
    /// The helper never saw the request.
    Before(io::Error),
    During(io::Error),
}

fn owner() -> (u32, u32, u32) {
    (sync::generation(), host::uid(), host::gid())
}

impl Link {
    pub fn start(commands: &Commands, wants_callbacks: bool) -> Result<Self, String> {
        let program = executable::drmaa()?;
        let version = commands.version().map_err(|error| error.message)?;
        let sbatch = commands.path("sbatch").map_err(|error| error.message)?;
        let callbacks = if wants_callbacks { "callbacks" } else { "no-callbacks" };
        let argv = [
            program.into(),
            HELPER_ARGUMENT.into(),
            VERSION.into(),
            version.into(),
            sbatch.clone().into(),
            callbacks.into(),
        ];
        let connect = || -> io::Result<(Vec<UnixStream>, Greeting)> {
            let (greeting, ours) =
                process::start_helper(&argv, commands.environment(), LANES + 1, START_TIMEOUT)?;
            ours[..LANES].iter().try_for_each(|lane| {
                lane.set_read_timeout(Some(TIMEOUT)).and(lane.set_write_timeout(Some(TIMEOUT)))
            })?;
            Ok((ours, greeting))
        };
        let (mut lanes, greeting) =
            connect().map_err(|error| format!("the helper could not start libslurm: {error}"))?;
        let (hello, cues) = (greeting?, lanes.remove(LANES));
        Ok(Self {
            hello,
            sbatch,
            idle_lanes: Mutex::new(lanes),
            lane_freed: Condvar::new(),
            cues: Some(cues),
            listener: Mutex::default(),
            owner: owner(),
        })
    }

    /// Starts the thread that takes the helper's cues, unless it runs. Tells whether it does now.
    pub fn listen(&self, cue: &Cue, callbacks: &Arc<Callbacks>) -> bool {
        let mut listener = self.listener.lock();
        if listener.is_none()
            && let Some(Ok(mut cues)) = self.cues.as_ref().map(UnixStream::try_clone)
        {
            let (cue, callbacks, mut bytes) = (cue.clone(), callbacks.clone(), [0; 256]);
            let listen = move || {
                while let Ok(count @ 1..) = cues.read(&mut bytes) {
                    callbacks.arrived(bytes[..count].iter().filter(|byte| **byte == CALLED_BACK).count());
                    cue();
                }
            };
            *listener = signal::spawn_thread("drmaa-cue", listen).ok();
        }
        listener.is_some()
    }

    /// False after a fork, and after the host has become another user: Slurm goes by the helper's identity.
    pub fn is_ours(&self) -> bool {
        self.owner == owner()
    }

    pub fn call(&self, request: &Request) -> Result<Reply, Broken> {
        let mut idle = self.idle_lanes.lock();
        let mut lane = loop {
            match idle.pop() {
                Some(lane) => break lane,
                None => idle = self.lane_freed.wait(idle, None),
            }
        };
        drop(idle);
        let reply = wire::send(&mut lane, request).map_err(Broken::Before).and_then(|()| {
            match self.await_reply(&lane) {
                true => wire::receive(&mut lane).map_err(Broken::During),
                false => Err(Broken::During(io::ErrorKind::TimedOut.into())),
            }
        });
        if reply.is_err() {
            // A late answer must not be taken for the next request's.
            let _ = lane.shutdown(Shutdown::Both);
        }
        self.idle_lanes.lock().push(lane);
        self.lane_freed.notify_all();
        reply
    }

    /// A child that the host forked while the helper was starting has the helper's end of the lane too, and then
    /// the lane doesn't close when the helper dies.
    fn await_reply(&self, lane: &UnixStream) -> bool {
        let began = Instant::now();
        while !wait_readable(lane, Duration::from_secs(1)) {
            if began.elapsed() > TIMEOUT || !process::exists(self.hello.pid) {
                return false;
            }
        }
        true
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.owner.0 != sync::generation() {
            // The helper and the thread are the parent's. The child may have closed the descriptors and
            // reused their numbers, so they aren't ours to close either.
            return std::mem::forget((
                self.listener.lock().take(),
                self.cues.take(),
                std::mem::take(&mut *self.idle_lanes.lock()),
            ));
        }
        // The helper leaves when this closes, even if a fork of ours holds a copy.
        let _ = self.cues.as_ref().map(|cues| cues.shutdown(Shutdown::Both));
        let listener = self.listener.lock().take();
        if let Some(listener) = listener {
            let _ = listener.join();
        }
    }
}
