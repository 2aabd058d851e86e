//! The helper process: it serves the library's requests with libslurm, and passes on the controller's callbacks.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use once_cell::sync::OnceCell;

use super::libslurm::{LibSlurm, RELEASE};
use super::protocol::{Greeting, Hello, LANES, Reply, Request};
use super::site::Settings;
use crate::backend::slurm::control::Complaint;
use crate::backend::slurm::errors;
use crate::error::ErrorKind;
use crate::sys::process::wait_readable;
use crate::wire;

/// Requests in flight when jobs are terminated one by one. `scancel` uses ten.
const KILLERS: usize = 8;

pub struct Helper {
    slurm: LibSlurm,
    settings: Settings,
    sbatch: PathBuf,
    fingerprint: [Option<(u64, i64, i64)>; 3],
    listener: Option<TcpListener>,
    hello: Hello,
}

impl Helper {
    /// `installed` is the version of Slurm's commands.
    pub fn start(installed: &str, sbatch: &Path, wants_callbacks: bool) -> Result<Self, String> {
        let built_for = format!("{}.{:02}", RELEASE / 100, RELEASE % 100);
        if !installed.starts_with(&built_for) {
            return Err(format!(
                "libdrmaa was built for Slurm {built_for} and this is {installed}; rebuild it to go native"
            ));
        }
        let slurm = LibSlurm::load(sbatch)?;
        let settings = slurm.settings();
        let needs_sbatch = settings.needs_sbatch(sbatch);
        let address = (wants_callbacks && needs_sbatch.is_none())
            .then(|| settings.address_towards_controller())
            .flatten();
        let listener = address.and_then(|address| TcpListener::bind((address, 0)).ok());
        let hello = Hello {
            pid: std::process::id(),
            release: RELEASE,
            needs_sbatch,
            propagated_limits: settings.propagated_limits(),
            sets_hydra_bootstrap: !settings.mpi_parameters.contains("disable_slurm_hydra_bootstrap"),
            callback: listener.as_ref().and_then(|listener| listener.local_addr().ok()),
        };
        Ok(Self {
            slurm,
            fingerprint: settings.fingerprint(sbatch),
            settings,
            sbatch: sbatch.into(),
            listener,
            hello,
        })
    }

    /// Serves until the library hangs up.
    pub fn serve(self, mut sockets: Vec<UnixStream>) -> ! {
        // Don't keep the host's directory from being unmounted.
        let _ = std::env::set_current_dir("/");
        let _ = wire::send(&mut sockets[0], &Greeting::Ok(self.hello.clone()));
        let (helper, cues) = (&self, &sockets.remove(LANES));
        std::thread::scope(|threads| {
            for mut lane in sockets {
                threads.spawn(move || {
                    while wait_readable(&lane, Duration::MAX)
                        && let Ok(request) = wire::receive(&mut lane)
                        && wire::send(&mut lane, &helper.answer(request)).is_ok()
                    {}
                });
            }
            if let Some(listener) = &helper.listener {
                threads.spawn(move || pass_on_callbacks(listener, cues));
            }
            let _ = { cues }.read(&mut [0]);
            std::process::exit(0)
        })
    }

    fn answer(&self, request: Request) -> Reply {
        if self.settings.fingerprint(&self.sbatch) != self.fingerprint {
            return Reply::Outdated;
        }
        let reply = match request {
            Request::Submit(job) => self
                .slurm
                .submit(&job, self.hello.callback.filter(|_| job.wants_callback))
                .map(Reply::Submitted),
            Request::OwnJobs => self.slurm.own_jobs().map(Reply::Jobs),
            #[cfg(libslurm_kill_jobs)]
            Request::Terminate(targets) if targets.len() > 1 => {
                Ok(Reply::Terminated(self.slurm.kill_all(&targets)))
            }
            Request::Terminate(targets) => Ok(Reply::Terminated(self.kill_each(&targets))),
        };
        reply.unwrap_or_else(
            |failure| if failure.is_refusal { Reply::Refused } else { Reply::Failed }(failure.words),
        )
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
            (1..KILLERS.min(targets.len())).for_each(|_| _ = threads.spawn(work));
            work();
        });
        complaints.into_inner()
    }
}

/// Anyone who can reach the port can connect, so a connection is only ever a hint: nothing is read from it.
fn pass_on_callbacks(listener: &TcpListener, mut cues: &UnixStream) {
    for connection in listener.incoming() {
        if connection.is_err() {
            std::thread::sleep(Duration::from_millis(100));
        } else if cues.write_all(b".").is_err() {
            return;
        }
    }
}
