//! The helper process: it serves the library's requests with libslurm, and passes on the controller's callbacks.

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::Builder;
use std::time::Duration;

use drmaa_core::error::ErrorKind;
use drmaa_core::sys::poll::first_readable;
use drmaa_core::sys::process::wait_readable;
use drmaa_core::wire;
use once_cell::sync::OnceCell;

use super::libslurm::{self, LibSlurm, Release};
use super::listener;
use super::protocol::{CHANNELS, Description, Greeting, HelperInfo, Reply, Request};
use super::site::Policy;
use crate::errors::{self, Complaint};
use crate::transport::wrapper::{Stamp, stamp};

/// The most of libslurm's log that is kept, and that goes with one failure.
const LOG_SIZES: (u64, usize) = (1 << 20, 16 << 10);
/// Requests in flight when jobs are terminated one by one. `scancel` uses ten.
const KILLERS: usize = 8;

pub struct Helper {
    slurm: Box<dyn LibSlurm>,
    /// The files that the answers depend on.
    stamps: Vec<(PathBuf, Stamp)>,
    log: Option<File>,
    callback: OnceCell<Option<SocketAddr>>,
    info: HelperInfo,
}

impl Helper {
    /// `installed` is the version of Slurm's commands.
    pub fn start(installed: &str, sbatch: &Path, wants_callbacks: bool) -> Result<Self, String> {
        let release = Release::of(installed)?;
        let slurm = release.load(sbatch)?;
        let settings = slurm.settings();
        let Policy { needs_sbatch, stamps } = settings.policy(sbatch);
        let callback = (wants_callbacks && needs_sbatch.is_none())
            .then(|| settings.address_towards_controller())
            .flatten();
        let info = HelperInfo {
            pid: std::process::id(),
            release: release.number,
            needs_sbatch,
            propagated_limits: settings.propagated_limits(),
            sets_hydra_bootstrap: !settings.mpi_parameters.contains("disable_slurm_hydra_bootstrap"),
            callback,
        };
        Ok(Self { slurm, stamps, log: libslurm::capture_log(), callback: OnceCell::new(), info })
    }

    /// Serves until the library hangs up. Threads count against the user's limit on processes, so a channel gets
    /// one only when it is used.
    pub fn serve(self, mut sockets: Vec<UnixStream>) -> ! {
        // Don't keep the host's directory from being unmounted.
        let _ = std::env::set_current_dir("/");
        let _ = wire::send(&mut sockets[0], &Greeting::Ok(self.info.clone()));
        let Ok(notifications) = sockets[CHANNELS].try_clone() else { std::process::exit(1) };
        let (helper, notifications) = (&self, &notifications);
        std::thread::scope(|threads| {
            loop {
                let Some(position) = first_readable(&sockets, Duration::MAX) else { continue };
                if position == sockets.len() - 1 {
                    std::process::exit(0);
                }
                let serve = |channel: UnixStream| {
                    move || {
                        while wait_readable(&channel, Duration::MAX)
                            && helper.serve_one(&channel, notifications)
                        {}
                    }
                };
                let has_thread = sockets[position]
                    .try_clone()
                    .and_then(|channel| Builder::new().spawn_scoped(threads, serve(channel)))
                    .is_ok();
                if has_thread || !helper.serve_one(&sockets[position], notifications) {
                    sockets.remove(position);
                }
            }
        })
    }

    /// Tells whether the channel is still open.
    fn serve_one(&self, mut channel: &UnixStream, notifications: &UnixStream) -> bool {
        wire::receive(&mut channel)
            .and_then(|request| wire::send(&mut channel, &self.answer(request, notifications)))
            .is_ok()
    }

    fn answer(&self, request: Request, notifications: &UnixStream) -> Reply {
        if self.stamps.iter().any(|(path, then)| stamp(path) != *then) {
            return Reply::Outdated;
        }
        let start = self.end_of_log();
        let reply = match request {
            Request::Submit(job) => {
                self.slurm.submit(&job, self.callback_for(&job, notifications)).map(Reply::Submitted)
            }
            Request::JobsOf(uid) => self.slurm.jobs_of(uid).map(Reply::Jobs),
            Request::Job(number) => self.slurm.job(number).map(Reply::Jobs),
            Request::Terminate(targets) => {
                let at_once = (targets.len() > 1).then(|| self.slurm.kill_all(&targets)).flatten();
                Ok(Reply::Terminated(at_once.unwrap_or_else(|| self.kill_each(&targets))))
            }
        };
        reply.unwrap_or_else(|verdict| {
            let mut log = vec![0; LOG_SIZES.1];
            let length = self.log.as_ref().and_then(|file| file.read_at(&mut log, start).ok()).unwrap_or(0);
            Reply::Failed { verdict, log: String::from_utf8_lossy(&log[..length]).into() }
        })
    }

    fn end_of_log(&self) -> u64 {
        let Some(file) = &self.log else { return 0 };
        let length = file.metadata().map_or(0, |file| file.len());
        if length > LOG_SIZES.0 && file.set_len(0).is_ok() { 0 } else { length }
    }

    fn callback_for(&self, job: &Description, notifications: &UnixStream) -> Option<SocketAddr> {
        let address = self.info.callback.filter(|_| job.wants_callback)?;
        *self.callback.get_or_init(|| listener::start(address, notifications).ok())
    }

    fn kill_each(&self, targets: &[String]) -> Vec<Complaint> {
        let (next, outage) = (AtomicUsize::new(0), OnceCell::<String>::new());
        let complaints = parking_lot::Mutex::new(Vec::new());
        let work = || {
            while let Some(target) = targets.get(next.fetch_add(1, Ordering::Relaxed)) {
                // In an outage each request would take seconds to fail.
                if let Err(why) = outage.get().cloned().map_or_else(|| self.slurm.kill(target), Err) {
                    if errors::kind_of(&why) == Some(ErrorKind::Communication) {
                        let _ = outage.set(why.clone());
                    }
                    complaints.lock().push((target.clone(), why));
                }
            }
        };
        std::thread::scope(|threads| {
            (1..KILLERS.min(targets.len())).for_each(|_| _ = Builder::new().spawn_scoped(threads, work));
            work();
        });
        complaints.into_inner()
    }
}
