//! Connections to the dispatcher, which is started whenever it is found missing.

use std::ffi::OsString;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use drmaa_core::backend::Notifier;
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::sys::process::{self, Environment};
use drmaa_core::sys::sync::{Mutex, PerProcess};
use drmaa_core::sys::{executable, signal};
use drmaa_core::wire;

use crate::pool_dir::PoolDir;
use crate::protocol::{HELPER_ARGUMENT, Reply, Request, VERSION};
use crate::worker::environment::JOB_VARIABLE;

/// How long the dispatcher may take to start or to answer.
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_IDLE: usize = 8;

pub struct DispatcherClient {
    dir: PoolDir,
    /// It is there if the process at the socket is a proxy for this pool.
    shared: Option<PoolDir>,
    executable: PathBuf,
    /// The dispatcher's.
    environment: Environment,
    notify: Notifier,
    connections: Mutex<PerProcess<Connections>>,
}

#[derive(Default)]
struct Connections {
    /// A call takes one for itself, so that no lock is held while it waits.
    idle: Vec<UnixStream>,
    /// The thread that reads it holds the other reference, until the dispatcher goes away.
    watch: Option<Arc<UnixStream>>,
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut)
}

impl DispatcherClient {
    pub fn new(
        dir: PoolDir,
        shared: Option<PoolDir>,
        mut environment: Environment,
        notify: Notifier,
    ) -> Result<Self> {
        let executable = executable::drmaa().map_err(|why| ErrorKind::Init.because(why))?;
        // Both the host and the dispatcher change directory. The dispatcher knows its own path, and is no job's.
        let executable = std::path::absolute(&executable).unwrap_or(executable);
        environment.retain(|(name, _)| name != "DRMAA_EXECUTABLE" && name != JOB_VARIABLE);
        Ok(Self { dir, shared, executable, environment, notify, connections: Mutex::default() })
    }

    pub fn pool(&self) -> &PoolDir {
        self.shared.as_ref().unwrap_or(&self.dir)
    }

    /// Makes one request. It is sent again if the dispatcher dies before it answers.
    pub fn call(&self, request: &mut Request) -> Result<Reply> {
        let mut attempts = 0;
        loop {
            let idle = self.connections.lock().get().idle.pop();
            let mut stream = idle.map_or_else(|| self.connect(), Ok)?;
            let error = match wire::send(&mut stream, request).and_then(|()| wire::receive(&mut stream)) {
                Ok(reply) => {
                    let mut connections = self.connections.lock();
                    let idle = &mut connections.get().idle;
                    idle.extend((idle.len() < MAX_IDLE).then_some(stream));
                    return Ok(reply);
                }
                Err(error) => error,
            };
            // The dispatcher ignores a request whose sender has hung up.
            let _ = stream.shutdown(Shutdown::Both);
            self.connections.lock().get().idle.clear();
            attempts += 1;
            if is_timeout(&error) || attempts == 5 {
                return Err(self.unreachable(&error));
            }
            if let Request::Submit { is_repeat, .. } = request {
                *is_repeat = true;
            }
        }
    }

    /// Makes sure that the session is notified whenever jobs change, and when the dispatcher dies.
    pub fn watch(&self) -> Result<()> {
        if self.connections.lock().get().watch.as_ref().is_some_and(|watch| Arc::strong_count(watch) > 1) {
            return Ok(());
        }
        let mut stream = self.connect()?;
        let asked = wire::send(&mut stream, &Request::Watch).and_then(|()| stream.set_read_timeout(None));
        asked.map_err(|error| self.unreachable(&error))?;
        let (stream, notify) = (Arc::new(stream), self.notify.clone());
        self.connections.lock().get().watch = Some(stream.clone());
        // Without the thread, changes are still found, at the next poll.
        let _ = signal::spawn_thread("drmaa-pool", move || {
            while (&*stream).read(&mut [0; 256]).is_ok_and(|length| length > 0) {
                notify();
            }
            drop(stream);
            notify();
        });
        Ok(())
    }

    /// Whether a dispatcher is there now.
    pub fn is_up(&self) -> bool {
        self.greet().is_ok()
    }

    fn greet(&self) -> io::Result<(UnixStream, u32)> {
        // The copy is above descriptor 2, even where the host has closed its standard streams.
        let mut stream = self.dir.with_socket(|path| UnixStream::connect(path))?.try_clone()?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        let version = wire::receive(&mut stream)?;
        Ok((stream, version))
    }

    fn connect(&self) -> Result<UnixStream> {
        let (deadline, mut pause) = (Instant::now() + TIMEOUT, Duration::ZERO);
        loop {
            match self.greet() {
                Ok((stream, VERSION)) => return Ok(stream),
                Ok(_) => {
                    let folder = self.dir.folder().display();
                    return Err(ErrorKind::Communication.because(format!(
                        "the dispatcher in {folder} is of another release; it leaves once its jobs and clients are gone"
                    )));
                }
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    return Err(ErrorKind::Permission.because(self.unreachable(&error).message));
                }
                Err(error) if is_timeout(&error) || Instant::now() > deadline => {
                    return Err(self.unreachable(&error));
                }
                Err(_) => {}
            }
            // Another one may be on its way in or out.
            std::thread::sleep(pause);
            pause = (pause * 2).clamp(Duration::from_millis(5), Duration::from_millis(500));
            self.start().map_err(|error| self.unreachable(&error))??;
        }
    }

    /// Starts a dispatcher, and gives its first message. That is no error if it is listening, or if another one
    /// has the pool.
    fn start(&self) -> io::Result<Result<()>> {
        let role = if self.shared.is_some() { "proxy" } else { "dispatcher" };
        let folders = [&self.dir].into_iter().chain(&self.shared).map(|dir| dir.folder().into());
        let argv: Vec<OsString> = [self.executable.clone().into(), HELPER_ARGUMENT.into(), role.into()]
            .into_iter()
            .chain(folders)
            .collect();
        let started = process::start_helper(&argv, &self.environment, 1, TIMEOUT);
        started.map(|(verdict, _)| verdict).map_err(|error| {
            io::Error::other(format!("{} did not start it: {error}", self.executable.display()))
        })
    }

    fn unreachable(&self, error: &io::Error) -> Error {
        let why = if is_timeout(error) {
            format!("no answer in {} s", TIMEOUT.as_secs())
        } else {
            error.to_string()
        };
        ErrorKind::Communication
            .because(format!("can't reach the dispatcher in {}: {why}", self.dir.folder().display()))
    }
}

impl Drop for DispatcherClient {
    fn drop(&mut self) {
        // Unlike closing, this also holds for the copies in forked children.
        let mut connections = self.connections.lock();
        let Connections { idle, watch } = connections.get();
        for stream in idle.iter().chain(watch.as_deref()) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}
