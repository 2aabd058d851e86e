//! The transport that runs `sbatch`, `squeue`, `scancel` and `scontrol`.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use drmaa_core::backend::RemoteHost;
use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::Action;

use super::batch::BatchJob;
use super::commands::{Commands, TIMEOUT, cluster_argument};
use super::interface::{Sender, Sent, SubmitResult, Transport};
use super::refusal;
use super::runner::Sbatch;
use super::squeue::{self, Scope};
use crate::errors::{self, Complaint, complaints};
use crate::identity;
use crate::record::Record;

/// Jobs in one `scontrol` command.
const CHUNK: usize = 200;

impl Transport for Commands {
    fn describe(&self) -> String {
        match self.remote() {
            Some(remote) => format!("commands, on {}", remote.name()),
            None => "commands, as the contact asks".into(),
        }
    }

    fn submit(&self, batch: &BatchJob, tag: u64) -> Sent {
        let (tag, began) = (identity::tag_text(tag), Instant::now());
        let args =
            ["--parsable".into(), "--ignore-pbs".into()].into_iter().chain(batch.arguments(&tag)).collect();
        let sbatch = Sbatch {
            args,
            script: batch.script(&tag),
            environment: &batch.environment,
            tag: &tag,
            timeout: TIMEOUT,
        };
        match self.runner.sbatch(sbatch) {
            Err(error) => Sent { attempt: SubmitResult::NotSent(error), sender: Sender::Slurm, session: 0 },
            Ok((output, is_direct)) => Sent {
                attempt: refusal::of_sbatch(&output, began.elapsed() > Duration::from_secs(1)),
                sender: match is_direct {
                    _ if batch.options.has("uid") => Sender::OtherUser,
                    true => Sender::Slurm,
                    false => Sender::Wrapper,
                },
                session: output.session,
            },
        }
    }

    fn list(&self, clusters: Option<&str>, scope: &Scope) -> Result<Vec<Record>> {
        squeue::list(self, clusters, scope)
    }

    fn uses_squeue(&self, _: Option<&str>) -> bool {
        true
    }

    fn control(&self, cluster: Option<&str>, targets: &[String], action: Action) -> Result<Vec<Complaint>> {
        let (program, verb) = match action {
            // Without -v, scancel keeps quiet about jobs that have already ended.
            Action::Terminate => ("scancel", "-v"),
            // An administrator's plain `hold` would be a system hold, even of their own job.
            Action::Hold => ("scontrol", "uhold"),
            Action::Release => ("scontrol", "release"),
            Action::Suspend => ("scontrol", "suspend"),
            Action::Resume => ("scontrol", "resume"),
        };
        let mut all: Vec<Complaint> = Vec::new();
        let mut outage: Option<String> = None;
        // scancel sends its requests side by side, so it gets more at once. scontrol would sit out an outage
        // once for each job, so it is first tried on one.
        let (first, rest) = targets.split_at(usize::from(program == "scontrol"));
        for chunk in [first]
            .into_iter()
            .filter(|first| !first.is_empty())
            .chain(rest.chunks(if program == "scancel" { 25 * CHUNK } else { CHUNK }))
        {
            if outage.is_none() {
                let args = cluster_argument(cluster)
                    .into_iter()
                    .chain([verb.into()])
                    .chain(chunk.iter().map(OsString::from));
                let output = self.output(program, args)?;
                let found = complaints(&output.stderr);
                let is_outage = |why: &String| errors::kind_of(why) == Some(ErrorKind::Communication);
                outage = found.iter().map(|(_, why)| why.clone()).find(is_outage);
                if output.status == Some(0) || output.status.is_some() && !found.is_empty() {
                    all.extend(found);
                    continue;
                }
                let error = errors::of_command(program, &output);
                if chunk.as_ptr() == targets.as_ptr() {
                    return Err(error);
                }
                outage = Some(error.message);
            }
            all.extend(chunk.iter().cloned().zip(std::iter::repeat(outage.clone().unwrap_or_default())));
        }
        Ok(all)
    }
}
