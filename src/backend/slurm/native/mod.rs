//! The native transport: a helper process that keeps libslurm loaded, which saves starting a command
//! for each call. libslurm exits on errors and rewrites signal handlers, so the host never loads it.
//!
//! Each call here gives `None` where the commands have to do the work instead.

#[cfg(libslurm)]
mod helper;
#[cfg(libslurm)]
mod libslurm;
mod link;
#[cfg_attr(not(libslurm), allow(dead_code))]
mod protocol;
#[cfg(libslurm)]
mod site;
mod translate;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::batch::Batch;
use super::commands::Commands;
use super::control::Complaint;
use super::errors;
use super::listing::Listing;
use super::record::Record;
use super::submit::Attempt;
use crate::backend::Cue;
use crate::error::{ErrorKind, Result};
use crate::job::JobId;
use crate::sys::sync::Mutex;
use link::{Broken, Link};
use protocol::{Reply, Request};

/// The first argument that makes the `drmaa` executable the helper.
pub const HELPER_ARGUMENT: &str = "--slurm-helper";

const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(600);
/// How long after a job's end its callback is given up.
const CALLBACK_PATIENCE: Duration = Duration::from_secs(5);

/// The helper's `main`, given the arguments after [`HELPER_ARGUMENT`].
pub fn helper_main(args: &[OsString]) -> ExitCode {
    let Ok(sockets) =
        crate::sys::process::detach(protocol::LANES + 1).inspect_err(|error| eprintln!("drmaa: {error}"))
    else {
        return ExitCode::FAILURE;
    };
    let mut sockets: Vec<std::os::unix::net::UnixStream> = sockets.into_iter().map(Into::into).collect();
    let why = match args {
        [version, ..] if version != protocol::VERSION => {
            "the drmaa executable is of another version than the library".into()
        }
        #[cfg(libslurm)]
        [_, release, sbatch, callbacks] => {
            match helper::Helper::start(&release.to_string_lossy(), sbatch.as_ref(), callbacks == "callbacks")
            {
                Ok(helper) => helper.serve(sockets),
                Err(why) => why,
            }
        }
        _ => format!("this build has no libslurm bindings: {}", env!("WHY_NO_LIBSLURM")),
    };
    let _ = crate::wire::send(&mut sockets[0], &protocol::Greeting::Err(why));
    ExitCode::FAILURE
}

pub struct Native {
    commands: Commands,
    cue: Option<Cue>,
    state: Mutex<State>,
}

struct State {
    link: Result<Arc<Link>, String>,
    /// When to start a helper again, and how long to wait after that.
    retry: (Instant, Duration),
    /// Jobs whose end shows whether callbacks arrive.
    probes: Vec<JobId>,
    /// When one of them was first seen to have ended.
    probe_ended: Option<Instant>,
}

impl Native {
    pub fn start(commands: &Commands, cue: Option<Cue>) -> Self {
        let state = State {
            link: Err("it is starting".into()),
            retry: (Instant::now(), FIRST_RETRY),
            probes: Vec::new(),
            probe_ended: None,
        };
        let native = Self { commands: commands.clone(), cue, state: Mutex::new(state) };
        native.link();
        native
    }

    /// The helper, started anew if that is due. Meanwhile other threads use the commands.
    fn link(&self) -> Option<Arc<Link>> {
        let mut state = self.state.lock();
        match &state.link {
            Ok(link) if link.is_ours() => return Some(link.clone()),
            Err(_) if Instant::now() < state.retry.0 => return None,
            _ => {}
        }
        let pause = state.retry.1;
        state.retry = (Instant::now() + pause.max(Duration::from_secs(15)), (pause * 2).min(LONGEST_RETRY));
        let old = std::mem::replace(&mut state.link, Err("it is starting".into()));
        drop(state);
        drop(old);
        let link = Link::start(&self.commands, self.cue.as_ref()).map(Arc::new);
        match &link {
            Ok(link) => log::debug!("the native transport's helper is process {}", link.hello.pid),
            Err(why) => log::info!("using Slurm's commands: {why}"),
        }
        let mut state = self.state.lock();
        let old = std::mem::replace(&mut state.link, link.clone());
        (state.retry.0, state.probes, state.probe_ended) = (Instant::now() + pause, Vec::new(), None);
        drop(state);
        drop(old);
        link.ok()
    }

    /// Stops using a helper. Another is started after a pause, which grows while they keep failing.
    fn retire(&self, link: &Arc<Link>, why: String) {
        log::warn!("using Slurm's commands for now: {why}");
        let mut state = self.state.lock();
        if state.link.as_ref().is_ok_and(|current| Arc::ptr_eq(current, link)) {
            state.link = Err(why);
            state.retry.0 = Instant::now() + state.retry.1;
        }
    }

    /// `Err` tells whether the helper may have acted on the request.
    fn call(&self, link: &Arc<Link>, request: &Request) -> Result<Reply, bool> {
        let (why, in_doubt) = match link.call(request) {
            Ok(Reply::Outdated) => ("Slurm's configuration or commands have changed".into(), false),
            Ok(reply) => {
                if !matches!(reply, Reply::Refused(_) | Reply::Failed(_)) {
                    self.state.lock().retry.1 = FIRST_RETRY;
                }
                return Ok(reply);
            }
            Err(Broken::Before(error)) => (format!("the helper is gone: {error}"), false),
            Err(Broken::During(error)) => (format!("the helper gave no answer: {error}"), true),
        };
        self.retire(link, why);
        Err(in_doubt)
    }

    pub fn submit(&self, batch: &Batch, tag: &str) -> Option<Attempt> {
        let link = self.link()?;
        let job =
            link.hello.needs_sbatch.clone().map_or_else(|| translate::describe(batch, tag, &link.hello), Err);
        let mut job = job.inspect_err(|why| log::debug!("submitting through sbatch: {why}")).ok()?;
        job.wants_callback = self.expects_callbacks(&link);
        if link.hello.callback.is_some() && !job.wants_callback {
            log::debug!("asking for no callback, since the earlier ones never came");
        }
        let is_probe = job.wants_callback && !batch.options.has("array");
        match self.call(&link, &Request::Submit(Box::new(job))) {
            Ok(Reply::Submitted(number)) => {
                let probes = &mut self.state.lock().probes;
                probes.extend((is_probe && probes.len() < 16).then(|| JobId::new(number)));
                Some(Attempt::Accepted(JobId::new(number)))
            }
            Ok(Reply::Failed(words)) => Some(Attempt::Unanswered(ErrorKind::Communication.because(words))),
            Ok(Reply::Refused(words)) => match errors::kind_of(&words) {
                Some(kind @ (ErrorKind::Communication | ErrorKind::TryLater)) => {
                    Some(Attempt::Refused(kind.because(format!("Slurm did not take the job: {words}"))))
                }
                // There is no job, and sbatch explains a refusal better.
                _ => None,
            },
            Err(false) => None,
            _ => Some(Attempt::Unanswered(
                ErrorKind::Communication.because("the helper ended during the submission"),
            )),
        }
    }

    pub fn own_jobs(&self) -> Option<Result<Vec<Record>>> {
        let link = self.link()?;
        match self.call(&link, &Request::OwnJobs).ok()? {
            Reply::Jobs(records) => Some(Ok(records)),
            Reply::Refused(words) | Reply::Failed(words)
                if words.contains("connect failure") || words.contains("timed out") =>
            {
                Some(Err(ErrorKind::Communication.because(words)))
            }
            // Such as a controller that has been upgraded past this libslurm.
            other => {
                self.retire(&link, format!("libslurm failed: {other:?}"));
                None
            }
        }
    }

    pub fn terminate(&self, targets: &[String]) -> Option<Vec<Complaint>> {
        let reply = self.call(&self.link()?, &Request::Terminate(targets.into())).ok()?;
        let Reply::Terminated(complaints) = reply else { return None };
        // scancel knows how to wait for a job that is between two states.
        complaints
            .iter()
            .all(|(_, why)| errors::kind_of(why) != Some(ErrorKind::TryLater))
            .then_some(complaints)
    }

    /// Callbacks that a firewall drops would tie up the controller's threads, so we stop asking for them.
    fn expects_callbacks(&self, link: &Link) -> bool {
        let is_overdue =
            self.state.lock().probe_ended.is_some_and(|ended| ended.elapsed() > CALLBACK_PATIENCE);
        link.hello.callback.is_some() && (link.was_called_back.load(Ordering::Relaxed) || !is_overdue)
    }

    /// Notes whether a callback is owed by now.
    pub fn check_callbacks(&self, listing: &Listing) {
        let mut state = self.state.lock();
        if state.probes.iter().any(|id| listing.get(id).is_some_and(|status| status.has_ended())) {
            state.probe_ended.get_or_insert_with(Instant::now);
        }
    }

    pub fn why_unavailable(&self) -> Option<String> {
        self.state.lock().link.as_ref().err().cloned()
    }

    /// Which transport is in use, and why.
    pub fn describe(&self) -> String {
        let link = self.state.lock().link.clone();
        let link = match link {
            Ok(link) => link,
            Err(why) => return format!("commands, because {why}"),
        };
        let submissions = link
            .hello
            .needs_sbatch
            .as_ref()
            .map(|why| format!(", but submissions go through sbatch because {why}"));
        let callback = link.hello.callback.filter(|_| submissions.is_none() && self.expects_callbacks(&link));
        format!(
            "native{}",
            submissions
                .or(callback.map(|address| format!(", with end-of-job callbacks to {}", address.ip())))
                .unwrap_or_default()
        )
    }
}
