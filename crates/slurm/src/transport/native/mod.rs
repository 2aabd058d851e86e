//! The native transport: a helper process that keeps libslurm loaded, which saves starting a command
//! for each call. libslurm exits on errors and rewrites signal handlers, so the host never loads it.
//!
//! It serves the local cluster only. Where it can't give exactly the result that the commands would, it falls
//! back to them.

// Without bindings, nothing gets as far as using libslurm's answers.
#![cfg_attr(not(libslurm), allow(dead_code))]

mod callbacks;
mod client;
mod helper;
mod libslurm;
mod listener;
mod protocol;
mod site;
mod translate;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use drmaa_core::backend::Notifier;
use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::{Action, JobId};
use drmaa_core::logging;
use drmaa_core::sys::host;
use drmaa_core::sys::sync::Mutex;

use super::batch::BatchJob;
use super::commands::Commands;
use super::interface::{Sender, Sent, SubmitResult, Transport};
use super::refusal;
use super::squeue::Scope;
use crate::errors::{self, Complaint};
use crate::identity;
use crate::record::Record;
use callbacks::Callbacks;
use client::{Broken, HelperClient};
use protocol::{Reply, Request};

pub use libslurm::known_releases;
pub use protocol::HELPER_ARGUMENT;

const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(600);

/// The helper's `main`, given the arguments after [`HELPER_ARGUMENT`].
pub fn helper_main(args: &[OsString]) -> ExitCode {
    // SAFETY: this is the first step of a helper process.
    #[allow(unsafe_code)]
    let detached = unsafe { drmaa_core::sys::process::detach(protocol::CHANNELS + 1) };
    let Ok(sockets) = detached.inspect_err(|error| eprintln!("drmaa: {error}")) else {
        return ExitCode::FAILURE;
    };
    let mut sockets: Vec<std::os::unix::net::UnixStream> = sockets.into_iter().map(Into::into).collect();
    let why = match args {
        [version, ..] if version != protocol::VERSION => {
            "the drmaa executable is of another version than the library".into()
        }
        [_, release, sbatch, callbacks] => {
            match helper::Helper::start(&release.to_string_lossy(), sbatch.as_ref(), callbacks == "callbacks")
            {
                Ok(helper) => helper.serve(sockets),
                Err(why) => why,
            }
        }
        _ => "the helper was started with the wrong arguments".into(),
    };
    let _ = drmaa_core::wire::send(&mut sockets[0], &protocol::Greeting::Err(why));
    ExitCode::FAILURE
}

pub struct Native {
    commands: Commands,
    notify: Option<Notifier>,
    callbacks: Arc<Callbacks>,
    state: Mutex<HelperState>,
}

struct HelperState {
    helper: Result<Arc<HelperClient>, String>,
    /// When to start a helper again, and how long to wait after that.
    retry: (Instant, Duration),
}

impl Native {
    pub fn start(commands: &Commands, notify: Option<Notifier>) -> Self {
        let state =
            HelperState { helper: Err("it is starting".into()), retry: (Instant::now(), FIRST_RETRY) };
        let native =
            Self { commands: commands.clone(), notify, callbacks: Arc::default(), state: Mutex::new(state) };
        native.helper();
        native
    }

    /// The helper, started anew if that is due. Meanwhile other threads use the commands.
    fn helper(&self) -> Option<Arc<HelperClient>> {
        let mut state = self.state.lock();
        match &state.helper {
            Ok(helper) if helper.is_ours() => return Some(helper.clone()),
            Err(_) if Instant::now() < state.retry.0 => return None,
            _ => {}
        }
        let pause = state.retry.1;
        state.retry = (Instant::now() + pause.max(Duration::from_secs(15)), (pause * 2).min(LONGEST_RETRY));
        let old = std::mem::replace(&mut state.helper, Err("it is starting".into()));
        drop(state);
        drop(old);
        let helper = HelperClient::start(&self.commands, self.notify.is_some()).map(Arc::new);
        match &helper {
            Ok(helper) => log::debug!("the native transport's helper is process {}", helper.info.pid),
            Err(why) => log::info!("using Slurm's commands: {why}"),
        }
        let mut state = self.state.lock();
        let old = std::mem::replace(&mut state.helper, helper.clone());
        state.retry.0 = Instant::now() + pause;
        drop(state);
        drop(old);
        helper.ok()
    }

    /// Stops using a helper. Another is started after a pause, which grows while they keep failing.
    fn retire(&self, helper: &Arc<HelperClient>, why: String) {
        let mut state = self.state.lock();
        if state.helper.as_ref().is_ok_and(|current| Arc::ptr_eq(current, helper)) {
            state.helper = Err(why.clone());
            state.retry.0 = Instant::now() + state.retry.1;
            drop(state);
            logging::notice(format_args!(
                "using Slurm's commands in place of the native transport for now: {why}"
            ));
        }
    }

    /// `Err` tells whether the helper may have acted on the request.
    fn call(&self, helper: &Arc<HelperClient>, request: &Request) -> Result<Reply, bool> {
        let (why, in_doubt) = match helper.call(request) {
            Ok(Reply::Outdated) => ("Slurm's configuration or commands have changed".into(), false),
            Ok(reply) => {
                if !matches!(reply, Reply::Failed { .. }) {
                    self.state.lock().retry.1 = FIRST_RETRY;
                }
                return Ok(reply);
            }
            Err(Broken::Before(error)) => (format!("the helper is gone: {error}"), false),
            Err(Broken::During(error)) => (format!("the helper gave no answer: {error}"), true),
        };
        self.retire(helper, why);
        Err(in_doubt)
    }

    /// This and the next two give `None` where the commands have to do the work.
    fn try_submit(&self, batch: &BatchJob, tag: u64) -> Option<SubmitResult> {
        let helper = self.helper()?;
        if self.commands.path("sbatch").ok()? != helper.sbatch {
            self.retire(&helper, "another sbatch has come first on PATH".into());
            return None;
        }
        let job = helper
            .info
            .needs_sbatch
            .clone()
            .map_or_else(|| translate::to_job_description(batch, tag, &helper.info), Err);
        let mut job = job.inspect_err(|why| log::debug!("submitting through sbatch: {why}")).ok()?;
        // Each task of an array would be a callback.
        let notify =
            self.notify.as_ref().filter(|_| helper.info.callback.is_some() && !batch.options.has("array"));
        job.wants_callback = notify
            .is_some_and(|notify| self.callbacks.reserve(tag) && helper.listen(notify, &self.callbacks));
        if job.wants_callback {
            log::debug!("asking for a callback");
        }
        let attempt = match self.call(&helper, &Request::Submit(Box::new(job))) {
            Ok(Reply::Submitted(number)) => Some(SubmitResult::Accepted(JobId::new(number))),
            // The controller knows the caller by other ids. That is no verdict on the job, and sbatch can leave them open.
            Ok(Reply::Failed { verdict, log })
                if log.is_empty() && matches!(&*verdict, "Invalid user id" | "Invalid group id") =>
            {
                None
            }
            Ok(Reply::Failed { verdict, log }) => {
                let message = errors::tidy(
                    &format!("{log}\n{}{verdict}", errors::VERDICT).replace("drmaa: error: ", ""),
                );
                Some(refusal::judge(&verdict, &log, message))
            }
            Err(false) => None,
            _ => Some(SubmitResult::Unanswered(
                ErrorKind::Communication.because("the helper ended during the submission"),
            )),
        };
        if matches!(attempt, None | Some(SubmitResult::Refused(_))) {
            self.callbacks.withdraw(tag);
        }
        attempt
    }

    fn try_list(&self, scope: &Scope) -> Option<Result<Vec<Record>>> {
        let request = match scope {
            Scope::Own => Request::JobsOf(host::uid()),
            Scope::User(uid) => Request::JobsOf(*uid),
            Scope::Numbers(numbers) if numbers.len() == 1 => Request::Job(numbers[0].try_into().ok()?),
            _ => return None,
        };
        let helper = self.helper()?;
        match self.call(&helper, &request).ok()? {
            Reply::Jobs(records) => Some(Ok(records)),
            Reply::Failed { verdict, .. } if errors::kind_of(&verdict) == Some(ErrorKind::InvalidJob) => {
                Some(Ok(Vec::new()))
            }
            Reply::Failed { verdict, .. }
                if verdict.contains("connect failure") || verdict.contains("timed out") =>
            {
                Some(Err(ErrorKind::Communication.because(verdict)))
            }
            // Such as a controller that has been upgraded past this libslurm.
            other => {
                self.retire(&helper, format!("libslurm failed: {other:?}"));
                None
            }
        }
    }

    fn try_terminate(&self, targets: &[String]) -> Option<Vec<Complaint>> {
        let reply = self.call(&self.helper()?, &Request::Terminate(targets.into())).ok()?;
        let Reply::Terminated(complaints) = reply else { return None };
        // scancel knows how to wait for a job that is between two states.
        complaints
            .iter()
            .all(|(_, why)| errors::kind_of(why) != Some(ErrorKind::TryLater))
            .then_some(complaints)
    }

    pub fn why_unavailable(&self) -> Option<String> {
        self.state.lock().helper.as_ref().err().cloned()
    }
}

impl Transport for Native {
    fn submit(&self, batch: &BatchJob, tag: u64) -> Sent {
        match self.try_submit(batch, tag) {
            Some(attempt) => Sent { attempt, sender: Sender::Slurm, session: identity::session_of(tag) },
            None => self.commands.submit(batch, tag),
        }
    }

    fn list(&self, clusters: Option<&str>, scope: &Scope) -> Result<Vec<Record>> {
        let natively = if clusters.is_none() { self.try_list(scope) } else { None };
        natively.unwrap_or_else(|| self.commands.list(clusters, scope))
    }

    fn uses_squeue(&self, cluster: Option<&str>) -> bool {
        cluster.is_some() || self.why_unavailable().is_some()
    }

    fn control(&self, cluster: Option<&str>, targets: &[String], action: Action) -> Result<Vec<Complaint>> {
        let natively =
            if cluster.is_none() && action == Action::Terminate { self.try_terminate(targets) } else { None };
        natively.map_or_else(|| self.commands.control(cluster, targets, action), Ok)
    }

    fn expect_waits(&self) {
        self.callbacks.expect_waits();
    }

    fn note_ends(&self, tags: &mut dyn Iterator<Item = u64>) {
        self.callbacks.note_ends(tags);
    }

    fn describe(&self) -> String {
        let helper = self.state.lock().helper.clone();
        let helper = match helper {
            Ok(helper) => helper,
            Err(why) => return format!("commands, because {why}"),
        };
        let submissions = helper
            .info
            .needs_sbatch
            .as_ref()
            .map(|why| format!(", but submissions go through sbatch because {why}"));
        let callback = helper.info.callback;
        format!(
            "native{}",
            submissions
                .or(callback.map(|address| format!(
                    ", with end-of-job callbacks to {address} for programs that wait"
                )))
                .unwrap_or_default()
        )
    }
}
