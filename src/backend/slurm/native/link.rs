//! The library's connection to one helper process.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use super::HELPER_ARGUMENT;
use super::protocol::{Greeting, Hello, LANES, Reply, Request, VERSION};
use crate::backend::Cue;
use crate::backend::slurm::commands::{Commands, TIMEOUT};
use crate::sys::process::{Child, socket_pair, wait_readable};
use crate::sys::sync::{self, Condvar, Mutex, NoFork};
use crate::sys::{executable, host, signal};
use crate::wire;

/// libslurm reads its configuration in milliseconds, or else waits a minute for it.
const START_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Link {
    pub hello: Hello,
    /// Whether a cue has ever come.
    pub was_called_back: Arc<AtomicBool>,
    idle_lanes: Mutex<Vec<UnixStream>>,
    lane_freed: Condvar,
    cues: Option<UnixStream>,
    listener: Option<JoinHandle<()>>,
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
    pub fn start(commands: &Commands, cue: Option<&Cue>) -> Result<Self, String> {
        let program = executable::drmaa()?;
        let version = commands.version().map_err(|error| error.message)?;
        let sbatch = commands.path("sbatch").map_err(|error| error.message)?;
        let callbacks = if cue.is_some() { "callbacks" } else { "no-callbacks" };
        let argv = [
            program.into(),
            HELPER_ARGUMENT.into(),
            VERSION.into(),
            version.into(),
            sbatch.into(),
            callbacks.into(),
        ];
        let connect = || -> io::Result<(Vec<UnixStream>, Greeting)> {
            let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
            let (child, mut ours) = {
                let _no_fork = NoFork::enter();
                let (ours, theirs): (Vec<_>, Vec<_>) =
                    (0..=LANES).map(|_| socket_pair()).collect::<io::Result<_>>()?;
                let descriptors: Vec<_> =
                    [null.as_fd(); 3].into_iter().chain(theirs.iter().map(AsFd::as_fd)).collect();
                (Child::spawn(&argv, commands.environment(), &descriptors)?, ours)
            };
            ours[0].set_read_timeout(Some(START_TIMEOUT))?;
            let greeting = wire::receive(&mut ours[0]).inspect_err(|_| child.kill_group());
            child.reap();
            ours[..LANES].iter().try_for_each(|lane| {
                lane.set_read_timeout(Some(TIMEOUT)).and(lane.set_write_timeout(Some(TIMEOUT)))
            })?;
            Ok((ours, greeting?))
        };
        let (mut lanes, greeting) =
            connect().map_err(|error| format!("the helper could not start libslurm: {error}"))?;
        let (hello, cues) = (greeting?, lanes.remove(LANES));
        let was_called_back = Arc::new(AtomicBool::new(false));
        let listener = cue.cloned().filter(|_| hello.callback.is_some()).and_then(|cue| {
            let (mut cues, heard) = (cues.try_clone().ok()?, was_called_back.clone());
            let listen = move || {
                while matches!(cues.read(&mut [0; 256]), Ok(1..)) {
                    heard.store(true, Ordering::Relaxed);
                    cue();
                }
            };
            signal::spawn_thread("drmaa-cue", listen).ok()
        });
        Ok(Self {
            hello,
            was_called_back,
            idle_lanes: Mutex::new(lanes),
            lane_freed: Condvar::new(),
            cues: Some(cues),
            listener,
            owner: owner(),
        })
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
        let reply =
            wire::send(&mut lane, request).map_err(Broken::Before).and_then(|()| {
                match wait_readable(&lane, TIMEOUT) {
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
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.owner.0 != sync::generation() {
            // The helper and the thread are the parent's. The child may have closed the descriptors and
            // reused their numbers, so they aren't ours to close either.
            return std::mem::forget((
                self.listener.take(),
                self.cues.take(),
                std::mem::take(&mut *self.idle_lanes.lock()),
            ));
        }
        // The helper leaves when this closes, even if a fork of ours holds a copy.
        let _ = self.cues.as_ref().map(|cues| cues.shutdown(Shutdown::Both));
        if let Some(listener) = self.listener.take() {
            let _ = listener.join();
        }
    }
}
