//! Submitting a job, through the native transport or `sbatch`.

pub mod batch;
pub mod orphans;
pub mod reconcile;
pub mod refusal;
pub mod submitter;
pub mod wrapper;

use std::sync::Arc;
use std::time::{Duration, Instant};

use drmaa_core::backend::Submitted;
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::{Actor, JobSpec, State, Status};
use drmaa_core::sys::host;
use drmaa_core::sys::process::Command;

use crate::backend::Slurm;
use crate::errors;
use crate::source::{SITE_LIFE, Source};
use crate::status::identity;
use crate::transport::commands::{Commands, TIMEOUT};
use batch::Batch;
use submitter::{Attempt, Sender, Sent};

impl Slurm {
    pub(crate) fn submit_job(&self, spec: &JobSpec) -> Result<Submitted> {
        let (batch, tasks) = (Batch::new(spec, &self.live.commands)?, spec.tasks());
        let (clusters, mut native) = (batch.options.text("clusters"), self.live.native.as_ref());
        let send = |tag| {
            let natively = native.take().and_then(|native| native.submit(&batch, tag));
            let natively = natively.map(|attempt| Sent {
                attempt,
                sender: Sender::Slurm,
                session: identity::session_of(tag),
            });
            natively.unwrap_or_else(|| sbatch(&self.live.commands, &batch, &identity::tag_text(tag)))
        };
        let placed = self.placer.place(clusters, send, |search| self.strays.watch_for(search));
        let (id, identity) = placed.map_err(|error| self.deny_if_too_large(error, clusters, tasks.len()))?;
        let status = Status {
            state: if batch.options.has("hold") { State::Held(Actor::User) } else { State::Queued },
            native_state: Some("PENDING".into()),
            name: batch.options.value("job-name").map(|name| name.to_string_lossy().into()),
            owner: Some(self.live.user().1.into()),
            queue: batch.options.text("partition").map(Into::into),
            submitted: Some(host::now()),
            identity: Some(Arc::new(identity)),
            ..Status::default()
        };
        Ok(Submitted {
            ids: tasks.into_iter().map(|task| id.with_task(task)).collect(),
            status: Arc::new(status),
        })
    }

    /// Trying later won't help an array that is larger than a limit.
    fn deny_if_too_large(&self, error: Error, clusters: Option<&str>, tasks: usize) -> Error {
        if error.kind != ErrorKind::TryLater || tasks < 2 {
            return error;
        }
        let most = clusters.is_none().then(|| self.live.site(SITE_LIFE).ok()?.max_job_count).flatten();
        let limit =
            (most.filter(|most| *most < tasks).map(|most| format!("MaxJobCount={most}"))).or_else(|| {
                refusal::limit_below(&self.live.commands, clusters, &error, tasks, self.live.user().1)
            });
        match limit {
            Some(limit) => ErrorKind::Denied
                .because(format!("an array of {tasks} tasks can never fit within {limit}: {error}")),
            None => error,
        }
    }
}

fn sbatch(commands: &Commands, batch: &Batch, tag: &str) -> Sent {
    let began = Instant::now();
    let ran = commands.path("sbatch").and_then(|sbatch| {
        let command =
            Command::new(&sbatch, batch.environment.clone(), TIMEOUT).args(["--parsable", "--ignore-pbs"]);
        let output =
            command.args(batch.arguments(tag)).feed(batch.script(tag).as_bytes(), &refusal::is_retrying);
        Ok((output.map_err(|error| errors::not_started("sbatch", &error))?, sbatch))
    });
    match ran {
        Err(error) => Sent { attempt: Attempt::Refused(error), sender: Sender::Slurm, session: 0 },
        Ok((output, sbatch)) => Sent {
            attempt: refusal::of_sbatch(&output, began.elapsed() > Duration::from_secs(1)),
            sender: match wrapper::is_wrapper(&sbatch) || wrapper::has_mapped_users() {
                _ if batch.options.has("uid") => Sender::OtherUser,
                true => Sender::Wrapper,
                false => Sender::Slurm,
            },
            session: output.session,
        },
    }
}
