//! Submitting, and making sure that a submission without an answer leaves no duplicate and no stray.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batch::Batch;
use super::commands::{Commands, TIMEOUT, cluster_argument};
use super::listing::Listing;
use super::squeue::{self, Scope};
use super::{Slurm, errors};
use crate::backend::Submitted;
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Actor, JobId, JobSpec, State, Status};
use crate::sys::process::Command;
use crate::sys::sync::Mutex;
use crate::sys::{host, signal};

/// A request can't be accepted once its MUNGE credential has expired, by default after 300 s.
const CREDENTIAL_LIFE: Duration = Duration::from_secs(330);
/// A controller that answers again may still be working through what piled up.
const SETTLING: Duration = Duration::from_secs(2);
/// How far the controller's clock may be behind ours, in seconds.
const CLOCK_SKEW: i64 = 60;

/// What came of one request.
pub enum Attempt {
    Accepted(JobId),
    /// There is no job.
    Refused(Error),
    /// There may be a job, now or later.
    Unanswered(Error),
}

/// The jobs that this process lately submitted, which a search can pass over.
#[derive(Default)]
pub struct Recent(Mutex<VecDeque<JobId>>);

impl Recent {
    fn add(&self, id: &JobId) {
        let mut recent = self.0.lock();
        if recent.len() == 10_000 {
            recent.pop_front();
        }
        recent.push_back(id.clone());
    }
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
            let (tag, since) = (format!("libdrmaa submission {:016x}", super::random()), host::now());
            let script = batch.script(&tag);
            let natively = native.take().and_then(|native| native.submit(batch, &script));
            let error = match natively.unwrap_or_else(|| sbatch(&self.commands, batch, &script)) {
                Attempt::Accepted(id) => return Ok(id),
                Attempt::Refused(error) => return Err(error),
                Attempt::Unanswered(error) => error,
            };
            log::warn!("a submission got no answer, so its job is being searched for: {error}");
            let clusters = batch.options.text("clusters").map(Into::into);
            let mut search = Search {
                commands: self.commands.clone(),
                recent: self.recent.clone(),
                tag,
                since,
                clusters,
                checked: BTreeSet::new(),
            };
            match search.until_settled(self.submit_patience) {
                Ok(Some(id)) => return Ok(id),
                Ok(None) if std::mem::take(&mut may_repeat) => search.cancel_if_it_appears(),
                _ => {
                    search.cancel_if_it_appears();
                    return Err(error
                        .kind
                        .because(format!("{error}; should the job appear after all, it will be cancelled")));
                }
            }
        }
    }
}

fn sbatch(commands: &Commands, batch: &Batch, script: &str) -> Attempt {
    let began = Instant::now();
    // Left alone, sbatch would go on trying a full controller for two minutes.
    let is_retrying =
        |stderr: &str| stderr.lines().any(|line| line.trim_end_matches('.').ends_with(" retrying"));
    let output = commands.path("sbatch").and_then(|sbatch| {
        let command =
            Command::new(&sbatch, batch.environment.clone(), TIMEOUT).args(["--parsable", "--ignore-pbs"]);
        command
            .args(batch.options.arguments())
            .feed(script.as_bytes(), &is_retrying)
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

/// A search for the job whose script holds `tag`.
struct Search {
    commands: Commands,
    recent: Arc<Recent>,
    tag: String,
    since: i64,
    clusters: Option<String>,
    checked: BTreeSet<JobId>,
}

impl Search {
    fn look(&mut self) -> Result<Option<JobId>> {
        let records = squeue::list(&self.commands, self.clusters.as_deref(), &Scope::Own)?;
        self.checked.extend(self.recent.0.lock().iter().cloned());
        for (id, submitted) in Listing::new(records, self.clusters.is_some()).submissions().into_iter().rev()
        {
            if submitted.is_some_and(|time| time < self.since - CLOCK_SKEW) || self.checked.contains(&id) {
                continue;
            }
            let request = ["write", "batch_script", &id.number.to_string(), "-"].map(OsString::from);
            let output = self
                .commands
                .output("scontrol", cluster_argument(id.cluster.as_deref()).into_iter().chain(request))?;
            if String::from_utf8_lossy(&output.stdout)
                .lines()
                .nth(1)
                .is_some_and(|line| line.ends_with(&self.tag))
            {
                return Ok(Some(id));
            }
            if output.status.is_none() || errors::kind_of(&output.stderr) == Some(ErrorKind::Communication) {
                return Err(errors::of_command("scontrol", &output));
            }
            self.checked.insert(id);
        }
        Ok(None)
    }

    /// The job, or `None` once the controller has answered twice without it.
    fn until_settled(&mut self, patience: Duration) -> Result<Option<JobId>> {
        let (began, mut answered) = (Instant::now(), false);
        loop {
            match self.look() {
                Ok(None) if !answered => answered = true,
                Err(_) if began.elapsed() < patience => answered = false,
                settled => return settled,
            }
            std::thread::sleep(SETTLING);
        }
    }

    /// Goes on looking in the background. The caller has no id for the job, so it must not run.
    fn cancel_if_it_appears(mut self) {
        let began = Instant::now();
        let watch = move || {
            while began.elapsed() < 10 * CREDENTIAL_LIFE {
                match self.look() {
                    Ok(Some(id)) => {
                        let args = cluster_argument(id.cluster.as_deref())
                            .into_iter()
                            .chain([id.number.to_string().into()]);
                        if self.commands.run("scancel", args).is_ok() {
                            return log::error!(
                                "cancelled job {id}, which appeared after its submission had failed"
                            );
                        }
                    }
                    Ok(None) if began.elapsed() > CREDENTIAL_LIFE => return,
                    Ok(None) => std::thread::sleep(began.elapsed().min(Duration::from_secs(60)) / 2),
                    Err(_) => {}
                }
                std::thread::sleep(Duration::from_secs(1));
            }
        };
        if let Err(error) = signal::spawn_thread("drmaa-stray", watch) {
            log::error!("can't watch for a job whose submission failed: {error}");
        }
    }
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
