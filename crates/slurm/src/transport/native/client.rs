//! The library's connection to one helper process.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use drmaa_core::backend::Notifier;
use drmaa_core::sys::process::{self, wait_readable};
use drmaa_core::sys::sync::{self, Condvar, Mutex};
use drmaa_core::sys::{executable, host, signal};
use drmaa_core::wire;

use super::callbacks::Callbacks;
use super::protocol::{
    CALLED_BACK, CHANNELS, Greeting, HELPER_ARGUMENT, HelperInfo, Reply, Request, VERSION,
};
use crate::transport::commands::{Commands, TIMEOUT};

/// libslurm reads its configuration in milliseconds, or else waits a minute for it.
const START_TIMEOUT: Duration = Duration::from_secs(10);

pub struct HelperClient {
    pub info: HelperInfo,
    /// The `sbatch` whose work it does.
    pub sbatch: PathBuf,
    idle_channels: Mutex<Vec<UnixStream>>,
    channel_freed: Condvar,
    notifications: Option<UnixStream>,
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

impl HelperClient {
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
                process::start_helper(&argv, commands.environment(), CHANNELS + 1, START_TIMEOUT)?;
            ours[..CHANNELS].iter().try_for_each(|channel| {
                channel.set_read_timeout(Some(TIMEOUT)).and(channel.set_write_timeout(Some(TIMEOUT)))
            })?;
            Ok((ours, greeting))
        };
        let (mut channels, greeting) =
            connect().map_err(|error| format!("the helper could not start libslurm: {error}"))?;
        let (info, notifications) = (greeting?, channels.remove(CHANNELS));
        Ok(Self {
            info,
            sbatch,
            idle_channels: Mutex::new(channels),
            channel_freed: Condvar::new(),
            notifications: Some(notifications),
            listener: Mutex::default(),
            owner: owner(),
        })
    }

    /// Starts the thread that takes the helper's notifications, unless it runs. Tells whether it does now.
    pub fn listen(&self, notify: &Notifier, callbacks: &Arc<Callbacks>) -> bool {
        let mut listener = self.listener.lock();
        if listener.is_none()
            && let Some(Ok(mut notifications)) = self.notifications.as_ref().map(UnixStream::try_clone)
        {
            let (notify, callbacks, mut bytes) = (notify.clone(), callbacks.clone(), [0; 256]);
            let listen = move || {
                while let Ok(count @ 1..) = notifications.read(&mut bytes) {
                    callbacks.arrived(bytes[..count].iter().filter(|byte| **byte == CALLED_BACK).count());
                    notify();
                }
            };
            *listener = signal::spawn_thread("drmaa-callback", listen).ok();
        }
        listener.is_some()
    }

    /// False after a fork, and after the host has become another user: Slurm goes by the helper's identity.
    pub fn is_ours(&self) -> bool {
        self.owner == owner()
    }

    pub fn call(&self, request: &Request) -> Result<Reply, Broken> {
        let mut idle = self.idle_channels.lock();
        let mut channel = loop {
            match idle.pop() {
                Some(channel) => break channel,
                None => idle = self.channel_freed.wait(idle, None),
            }
        };
        drop(idle);
        let reply = wire::send(&mut channel, request).map_err(Broken::Before).and_then(|()| {
            match self.await_reply(&channel) {
                true => wire::receive(&mut channel).map_err(Broken::During),
                false => Err(Broken::During(io::ErrorKind::TimedOut.into())),
            }
        });
        if reply.is_err() {
            // A late answer must not be taken for the next request's.
            let _ = channel.shutdown(Shutdown::Both);
        }
        self.idle_channels.lock().push(channel);
        self.channel_freed.notify_all();
        reply
    }

    /// A child that the host forked while the helper was starting has the helper's end of the channel too, and
    /// then the channel doesn't close when the helper dies.
    fn await_reply(&self, channel: &UnixStream) -> bool {
        let began = Instant::now();
        while !wait_readable(channel, Duration::from_secs(1)) {
            if began.elapsed() > TIMEOUT || !process::exists(self.info.pid) {
                return false;
            }
        }
        true
    }
}

impl Drop for HelperClient {
    fn drop(&mut self) {
        if self.owner.0 != sync::generation() {
            // The helper and the thread are the parent's. The child may have closed the descriptors and
            // reused their numbers, so they aren't ours to close either.
            return std::mem::forget((
                self.listener.lock().take(),
                self.notifications.take(),
                std::mem::take(&mut *self.idle_channels.lock()),
            ));
        }
        // The helper leaves when this closes, even if a fork of ours holds a copy.
        let _ = self.notifications.as_ref().map(|notifications| notifications.shutdown(Shutdown::Both));
        let listener = self.listener.lock().take();
        if let Some(listener) = listener {
            let _ = listener.join();
        }
    }
}
