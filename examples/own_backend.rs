//! Gives a session a backend of your own. This one runs each job as a child of this process, at once.
//!
//!     cargo run --example own_backend

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use drmaa::backend::{About, Backend, Report, Submitted};
use drmaa::cluster::Cluster;
use drmaa::config::Config;
use drmaa::job::Cause;
use drmaa::{Action, Error, ErrorKind, JobId, JobSpec, Outcome, Result, Session, State, Status};

/// Each job's process, and what will have ended it.
#[derive(Default)]
struct Children(Mutex<BTreeMap<JobId, (Child, Cause)>>);

fn status((child, cause): &mut (Child, Cause)) -> Arc<Status> {
    let ended =
        child.try_wait().ok().flatten().map(|exit| Outcome::from_wait_status(exit.into_raw(), *cause));
    Arc::new(Status { state: ended.map_or(State::Running, State::Ended), ..Status::default() })
}

impl Backend for Children {
    fn about(&self) -> About {
        About { system: "children".into(), ..About::default() }
    }

    fn submit(&self, spec: &JobSpec) -> Result<Submitted> {
        if spec.array.is_some() || spec.hold {
            return Err(ErrorKind::Unsupported.because("this backend has no arrays and no holds"));
        }
        // The typed request has what the job's fields and its native specification ask for.
        let cpus = spec.resources()?.cpus_per_task.unwrap_or(1);
        let child = Command::new(spec.command.for_task(0))
            .args(spec.args.iter().map(|arg| arg.for_task(0)))
            .env("OMP_NUM_THREADS", cpus.to_string())
            .spawn()
            .map_err(|error| ErrorKind::Denied.because(format!("can't start the job: {error}")))?;
        let mut children = self.0.lock().unwrap();
        let id = JobId::new(children.len() as u64 + 1);
        let status = status(children.entry(id.clone()).or_insert((child, Cause::Finished)));
        Ok(Submitted { ids: vec![id], status })
    }

    fn look_up(&self, jobs: &[JobId], _max_age: Duration) -> Result<Vec<(JobId, Report)>> {
        let mut children = self.0.lock().unwrap();
        let mut report = |id| children.get_mut(id).map_or(Report::Missing, |job| Report::Known(status(job)));
        Ok(jobs.iter().map(|id| (id.clone(), report(id))).collect())
    }

    fn control(&self, jobs: &[JobId], action: Action) -> Result<Vec<(JobId, Error)>> {
        if action != Action::Terminate {
            return Err(ErrorKind::Unsupported.because(format!("this backend can't {action} a job")));
        }
        for (_, (child, cause)) in self.0.lock().unwrap().iter_mut().filter(|(id, _)| jobs.contains(id)) {
            if matches!(child.try_wait(), Ok(None)) && child.kill().is_ok() {
                *cause = Cause::Cancelled;
            }
        }
        Ok(Vec::new())
    }

    fn jobs(&self, _all_users: bool) -> Result<Vec<(JobId, Arc<Status>)>> {
        Ok(self.0.lock().unwrap().iter_mut().map(|(id, job)| (id.clone(), status(job))).collect())
    }

    fn cluster(&self) -> Result<Cluster> {
        Ok(Cluster::default())
    }
}

/// Runs one job to its end, and cancels another.
fn outcomes() -> Result<Vec<String>> {
    let session = Session::with_backend(Config::default(), |_notify| Ok(Children::default()))?;
    let short =
        JobSpec { native: vec!["-c 3".into()], ..JobSpec::new("sh", ["-c", "exit $OMP_NUM_THREADS"]) };
    let jobs = [session.submit(&short)?, session.submit(&JobSpec::new("sleep", ["600"]))?].concat();
    session.control(&jobs[1], Action::Terminate)?;
    let describe =
        |job| Ok(session.wait(job, None)?.outcome().map(|outcome| format!("job {job}: {outcome}")));
    jobs.iter().filter_map(|job| describe(job).transpose()).collect()
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    Ok(writeln!(std::io::stdout(), "{}", outcomes()?.join("\n"))?)
}

#[test]
fn a_session_follows_the_jobs_of_a_backend_of_ones_own() {
    assert_eq!(outcomes().unwrap(), ["job 1: exit status 3", "job 2: cancelled (SIGKILL)"]);
}
