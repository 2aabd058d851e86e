//! Submitting a job, and telling a refusal from a request whose fate is unknown.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batch::Batch;
use super::commands::{Commands, TIMEOUT};
use super::search::Search;
use super::{Slurm, errors};
use crate::backend::Submitted;
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Actor, JobId, JobSpec, State, Status};
use crate::sys::host;
use crate::sys::process::Command;

/// What came of one request.
pub enum Attempt {
    Accepted(JobId),
    /// There is no job.
    Refused(Error),
    /// There may be a job, now or later.
    Unanswered(Error),
}

impl Slurm {
    pub(super) fn submit_job(&self, spec: &JobSpec) -> Result<Submitted> {
        let batch = Batch::new(spec, &self.commands)?;
        let id = self.place(&batch)?;
        self.recent.add(&id);
        let status = Status {
            state: if batch.options.has("hold") { State::Held(Actor::User) } else { State::Queued },
            native_state: Some("PENDING".into()),
            name: batch.options.value("job-name").map(|name| name.to_string_lossy().into()),
            owner: Some(self.user.clone()),
            queue: batch.options.text("partition").map(Into::into),
            submitted: Some(host::now()),
            ..Status::default()
        };
        Ok(Submitted {
            ids: spec.tasks().into_iter().map(|task| id.with_task(task)).collect(),
            status: Arc::new(status),
        })
    }

    fn place(&self, batch: &Batch) -> Result<JobId> {
        let mut native = self.native.as_ref();
        let mut may_repeat = true;
        loop {
            let mut search = Search::new(&self.commands, &self.recent, batch.options.text("clusters"));
            let natively = native.take().and_then(|native| native.submit(batch, &search.tag));
            let error = match natively.unwrap_or_else(|| sbatch(&self.commands, batch, &search.tag)) {
                Attempt::Accepted(id) => return Ok(id),
                Attempt::Refused(error) => return Err(error),
                Attempt::Unanswered(error) => error,
            };
            log::warn!("a submission got no answer, so its job is being searched for: {error}");
            let doubt = match self.settle(&mut search) {
                Ok(Some(id)) => return Ok(id),
                Ok(None) => None,
                Err(why) => Some(format!("; it may have been submitted all the same ({why})")),
            };
            self.strays.watch_for(search);
            if doubt.is_some() || !std::mem::take(&mut may_repeat) {
                let doubt = doubt.unwrap_or_default();
                return Err(error
                    .kind
                    .because(format!("{error}{doubt}; should the job appear, it will be cancelled")));
            }
        }
    }
}

fn sbatch(commands: &Commands, batch: &Batch, tag: &str) -> Attempt {
    let began = Instant::now();
    // Left alone, sbatch would go on trying a full controller for two minutes.
    let is_retrying =
        |stderr: &str| stderr.lines().any(|line| line.trim_end_matches('.').ends_with(" retrying"));
    let output = commands.path("sbatch").and_then(|sbatch| {
        let command =
            Command::new(&sbatch, batch.environment.clone(), TIMEOUT).args(["--parsable", "--ignore-pbs"]);
        command
            .args(batch.arguments(tag))
            .feed(batch.script(tag).as_bytes(), &is_retrying)
            .map_err(|error| errors::not_started("sbatch", &error))
    });
    let output = match output {
        Ok(output) => output,
        Err(error) => return Attempt::Refused(error),
    };
    let words = errors::tidy(&output.stderr);
    if let Some(id) = submitted_id(&String::from_utf8_lossy(&output.stdout)) {
        if !words.is_empty() {
            log::info!("job {id}: {words}");
        }
        return Attempt::Accepted(id);
    }
    let kind = match errors::kind_of(&words) {
        Some(kind @ (ErrorKind::Communication | ErrorKind::TryLater)) => kind,
        _ if words.contains("Batch job submission failed") => ErrorKind::Denied,
        _ if words.contains("configuration") => ErrorKind::Communication,
        _ => ErrorKind::InvalidValue,
    };
    let complained = ["error", "fatal", "option"].iter().any(|word| words.contains(word));
    if output.timed_out || !complained && !is_retrying(&output.stderr) {
        return Attempt::Unanswered(
            ErrorKind::Communication.because(format!("sbatch ended without an answer: {words}")),
        );
    }
    // sbatch sleeps a second before its next try, so only a slow run can have made one.
    let may_have_retried = is_retrying(&output.stderr) && began.elapsed() > Duration::from_secs(1);
    let in_doubt = may_have_retried || errors::leaves_doubt(&words);
    if in_doubt { Attempt::Unanswered(kind.because(words)) } else { Attempt::Refused(kind.because(words)) }
}

/// The id in `sbatch --parsable`'s output, around which a site's plugins may print anything.
fn submitted_id(stdout: &str) -> Option<JobId> {
    let id = |line: &str| {
        line.trim().trim_start_matches("Submitted batch job ").replacen(';', ".", 1).parse().ok()
    };
    stdout.lines().rev().find_map(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_in_sbatch_output() {
        let id = |text| submitted_id(text).map(|id| id.to_string());
        assert_eq!(id("quota: 5 left\n12;west\nthanks\n").unwrap(), "12.west");
        assert_eq!(id("Submitted batch job 12\n").unwrap(), "12");
        assert_eq!(id("nothing\n"), None);
    }
}
