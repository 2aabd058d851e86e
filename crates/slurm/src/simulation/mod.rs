//! A seeded simulation. The real code submits, follows and terminates jobs on a model Slurm that purges them, uses
//! numbers again, requeues, lags in accounting, stalls and answers late. All that it says is checked against the truth.
//!
//! `DRMAA_SIMULATED_JOBS` sets how many jobs are followed, and `DRMAA_SIMULATION_SEED` the first seed.

mod answers;
mod cluster;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use drmaa_core::backend::{Report, Tracked};
use drmaa_core::error::ErrorKind;
use drmaa_core::job::{Action, Cause, JobId, Status};

use crate::api::SlurmApi;
use crate::identity;
use crate::status::locate::Target;
use crate::status::rotation::Priorities;
use crate::status::tracker::Tracker;
use crate::submit::orphans::OrphanWatch;
use crate::submit::submitter::Submitter;
use crate::transport::interface::{Sender, Sent, SubmitResult};
use answers::Model;
use cluster::{Cluster, Job, ME, Request};

/// Each seed is one site, on which the client follows this many jobs.
const JOBS_PER_SEED: u64 = 200;

struct Client {
    model: Arc<Model>,
    tracker: Arc<Tracker>,
    submitter: Submitter,
    sender: Sender,
    is_native: bool,
    watches: Vec<OrphanWatch>,
    /// The tags of submissions that were given up.
    abandoned: Vec<u64>,
    /// Each with the true jobs that it stands for: one, or an array's tasks.
    followed: Vec<(Tracked, Vec<usize>)>,
    /// Makes each followed job's id unique, as a session does.
    serial: u32,
}

impl Client {
    fn new(seed: u64) -> Self {
        let mut cluster = Cluster::new(fastrand::Rng::with_seed(seed));
        let is_native = !cluster.settings.uses_squeue && cluster.chance(0.7);
        let sender = if is_native || cluster.chance(0.6) { Sender::Slurm } else { Sender::Wrapper };
        let model = Arc::new(Model::new(cluster));
        let (tracker, submitter) =
            (Arc::new(Tracker::new(model.clone())), Submitter::new(model.clone(), Duration::from_secs(120)));
        let (watches, abandoned, followed) = Default::default();
        Self { model, tracker, submitter, sender, is_native, watches, abandoned, followed, serial: 1 }
    }

    fn run(&mut self) {
        while u64::from(self.serial) <= JOBS_PER_SEED {
            let choice = self.model.lock().random.u32(..200);
            match choice {
                0..60 => self.submit(),
                60..72 => self.adopt(),
                72..80 => self.terminate(),
                80 => self.reopen(),
                _ => self.poll(),
            }
        }
        self.model.lock().is_calm = true;
        for _ in 0..5000 {
            if self.followed.is_empty() {
                return;
            }
            self.poll();
        }
        panic!("no outcome ever came for {:?}", self.followed);
    }

    fn follow(&mut self, id: JobId, status: Arc<Status>, truth: Vec<usize>) {
        self.serial += 1;
        self.followed.push((Tracked::new(JobId { reuse: self.serial, ..id }, status), truth));
    }

    fn send(&self, tag: u64, tasks: u32) -> Sent {
        let mut cluster = self.model.lock();
        let session =
            if self.is_native { identity::session_of(tag) } else { cluster.random.u32(100..30_000) };
        // Half of the wrappers run sbatch in a session of its own.
        let is_moved = self.sender == Sender::Wrapper && cluster.settings.numbers.is_multiple_of(20);
        let request = Request { uid: ME, session: session + u32::from(is_moved), tag: Some(tag), tasks };
        let fate = cluster.random.u8(..60);
        if fate == 0 {
            let due = cluster.now + cluster.delay(250.0);
            cluster.in_flight.push((due, request.clone()));
        }
        drop(cluster);
        let attempt = match self.model.ask(0, |cluster| (fate > 1).then(|| cluster.accept(request))) {
            Ok(Some(Some(number))) if fate > 3 => SubmitResult::Accepted(JobId::new(number)),
            Ok(Some(None)) => SubmitResult::Refused(ErrorKind::TryLater.because("the table is full")),
            Err(error) => SubmitResult::Refused(error),
            _ => {
                self.model.lock().count("unanswered submissions");
                self.model.sleep(Duration::from_secs(10));
                SubmitResult::Unanswered(ErrorKind::Communication.because("timed out"))
            }
        };
        Sent { attempt, sender: self.sender, session }
    }

    fn submit(&mut self) {
        let tasks = self.model.lock().array_size();
        let first = self.model.lock().jobs.len();
        let (mut tags, mut searches) = (Vec::new(), Vec::new());
        let send = |tag| {
            let (cluster, listed_at) = (self.model.lock(), *self.model.listed_at.lock());
            let could_be_found =
                |job: &&Job| job.created <= listed_at && !job.vanished && cluster.state_lost_at < job.created;
            let earlier = cluster.jobs[first..]
                .iter()
                .filter(could_be_found)
                .find(|job| job.request.tag.is_some_and(|tag| tags.contains(&tag)));
            assert!(
                earlier.is_none(),
                "submitted twice, after a listing at {listed_at}: {earlier:?} on {:?}",
                cluster.settings
            );
            drop(cluster);
            tags.push(tag);
            self.send(tag, tasks)
        };
        let placed = self
            .submitter
            .submit_without_duplicates(None, None, false, send, |reconciler| searches.push(reconciler));
        self.abandoned.extend(&tags[..searches.len()]);
        self.watches
            .extend(searches.into_iter().map(|reconciler| OrphanWatch::new(reconciler, self.model.now())));
        let Ok((id, identity)) = placed else { return };
        let jobs: Vec<_> = (first..)
            .zip(self.model.lock().jobs[first..].to_vec())
            .filter(|(_, job)| job.request.tag == identity.tag)
            .collect();
        assert!(!jobs.is_empty() && jobs[0].1.number == id.number, "{id} is not the job that was submitted");
        let status = Arc::new(Status {
            submitted: Some(self.model.wall_clock()),
            identity: Some(Arc::new(identity)),
            ..Status::default()
        });
        for (index, job) in jobs {
            self.follow(id.with_task(job.task), status.clone(), vec![index]);
        }
    }

    /// Asks about a running or waiting job, task or array by its id alone.
    fn adopt(&mut self) {
        let mut cluster = self.model.lock();
        let (pick, is_whole) = (cluster.random.usize(..1000), cluster.chance(0.5));
        let Some(index) = cluster.listed.get(pick % cluster.listed.len().max(1)).copied() else { return };
        let (job, was_calm) = (cluster.jobs[index].clone(), std::mem::replace(&mut cluster.is_calm, true));
        let namesakes = |cluster: &Cluster| -> Vec<usize> {
            let is_namesake = |other: &usize| {
                cluster.jobs[*other].number == job.number || cluster.named(job.number, None).contains(other)
            };
            cluster.listed.iter().copied().filter(is_namesake).collect()
        };
        let (id, before) =
            (JobId::new(job.number).with_task(job.task.filter(|_| !is_whole)), namesakes(&cluster));
        drop(cluster);
        let answer =
            self.tracker.look_up(vec![JobId { reuse: self.serial + 1, ..id.clone() }.into()], Duration::ZERO);
        let mut cluster = self.model.lock();
        cluster.is_calm = was_calm;
        // With two jobs under one number, the id doesn't say which is meant.
        if before != namesakes(&cluster)
            || before.iter().any(|other| cluster.jobs[*other].submission != job.submission)
        {
            self.serial += 1;
            return;
        }
        // Nothing shows a hidden array whose first record is gone, and the id may also be an earlier job's of our own.
        let is_headless = id.task.is_none()
            && before
                .iter()
                .all(|index| cluster.jobs[*index].raw_number.is_some_and(|raw| raw != job.number));
        let was_ours = cluster.jobs.iter().any(|other| other.number == job.number && other.request.uid == ME);
        if job.request.uid != ME
            && cluster.settings.has_private_jobs
            && job.task.is_some()
            && (was_ours || is_headless && !cluster.settings.has_accounting)
        {
            self.serial += 1;
            return;
        }
        let truth = if id.task == job.task { vec![index] } else { before };
        drop(cluster);
        match answer.map(|mut reports| reports.pop()) {
            Ok(Some((job, report))) => {
                self.follow(id, Arc::default(), truth);
                self.take(self.followed.len() - 1, &job, report);
            }
            Err(error) if error.kind == ErrorKind::Permission => {
                assert!(job.request.uid != ME, "our own job was called hidden: {job:?}");
                self.model.lock().count("hidden jobs");
            }
            _ => self.serial += 1,
        }
    }

    fn terminate(&mut self) {
        let mut cluster = self.model.lock();
        let (first, count) = (cluster.random.usize(..=self.followed.len()), cluster.random.usize(1..8));
        // Nothing can close the moment between the check and the cancellation, so no long one falls there.
        let was_calm = std::mem::replace(&mut cluster.is_calm, true);
        drop(cluster);
        let chosen: Vec<_> = self.followed.iter().skip(first).take(count).cloned().collect();
        let (jobs, before): (Vec<_>, _) =
            (chosen.iter().map(|(job, _)| job.clone()).collect(), self.model.now());
        for targets in self.tracker.locate(&jobs, Action::Terminate).unwrap_or_default().0.into_values() {
            if Target::names(&targets, Action::Terminate).iter().all(|name| self.model.cancel(name).is_ok()) {
                self.tracker.note_terminated(targets.into_iter(), before);
            }
        }
        let mut cluster = self.model.lock();
        cluster.is_calm = was_calm;
        for hit in self.model.cancelled.lock().drain(..) {
            assert!(
                chosen.iter().any(|(_, truth)| truth.contains(&hit)),
                "{:?} was terminated in place of {jobs:?}",
                cluster.jobs[hit]
            );
            cluster.count("jobs terminated");
        }
    }

    /// The program ends, and another opens its stored session much later. That holds the jobs that it submitted.
    fn reopen(&mut self) {
        self.followed.retain(|(job, _)| job.identity().is_some_and(|identity| identity.tag.is_some()));
        let pause = self.model.lock().delay(6000.0);
        self.model.sleep(Duration::from_secs_f64(pause));
        self.model.lock().count("sessions reopened");
        self.tracker = Arc::new(Tracker::new(self.model.clone()));
        self.watches.clear();
    }

    fn poll(&mut self) {
        let pause = self.model.lock().delay(20.0);
        self.model.sleep(Duration::from_secs_f64(pause));
        self.tend_strays();
        let jobs = self.followed.iter().map(|(job, _)| job.clone()).collect();
        let Ok(polled) = self.tracker.poll(jobs, Priorities::default()) else { return };
        let deferred = polled.deferred.and_then(|(_, work)| work().ok()).unwrap_or_default();
        for (job, report) in polled.reports.into_iter().chain(deferred) {
            let position = self.followed.iter().position(|(other, _)| other.id == job.id);
            self.take(position.expect("one report for each job"), &job, report);
        }
    }

    fn tend_strays(&mut self) {
        let was_calm = std::mem::replace(&mut self.model.lock().is_calm, true);
        OrphanWatch::check_all(&mut self.watches, &self.tracker);
        let mut cluster = self.model.lock();
        cluster.is_calm = was_calm;
        for hit in self.model.cancelled.lock().drain(..) {
            let job = &cluster.jobs[hit];
            assert!(
                job.request.tag.is_some_and(|tag| self.abandoned.contains(&tag)),
                "{job:?} was cancelled as a stray"
            );
            cluster.count("strays cancelled");
        }
    }

    /// Checks a report against the truth, and then acts on it as a session would.
    fn take(&mut self, position: usize, job: &Tracked, report: Report) {
        let (truth, mut cluster) = (self.followed[position].1.clone(), self.model.lock());
        let verdict = check(&cluster, &truth, job, &report);
        let jobs: Vec<_> = truth.iter().map(|index| &cluster.jobs[*index]).collect();
        let count = verdict.unwrap_or_else(|why| {
            panic!(
                "{why}\n{report:?}\nabout {job:?}\ntruly {jobs:?}\nat {} s on {:?}",
                cluster.now, cluster.settings
            )
        });
        count.inspect(|count| cluster.count(count));
        drop(cluster);
        match report {
            Report::Known(status) if !status.has_ended() => self.followed[position].0.last = Some(status),
            report => {
                self.followed.remove(position);
                let Report::Known(status) = report else { return };
                if status.started.is_some() && self.model.lock().chance(0.3) {
                    for (_, usage) in self.tracker.usage(&[Tracked::new(job.id.clone(), status)]) {
                        let mut cluster = self.model.lock();
                        assert!(
                            usage == Default::default() && job.id.task != cluster.jobs[truth[0]].task
                                || truth.iter().any(|index| cluster.usage(*index) == usage),
                            "{usage:?} is not that of {job:?}, {truth:?}"
                        );
                        cluster.count("usages checked");
                    }
                }
            }
        }
    }
}

/// Why the report is false, or else what kind of outcome it is.
fn check(
    cluster: &Cluster,
    truth: &[usize],
    job: &Tracked,
    report: &Report,
) -> Result<Option<&'static str>, &'static str> {
    let jobs = || truth.iter().map(|index| &cluster.jobs[*index]);
    let outcome = |index: &usize| cluster.record(*index, cluster.home(*index))?.into_status().outcome();
    let status = if let Report::Known(status) = report { Some(status) } else { None };
    if status.is_some_and(|status| status.queue != Some(cluster.jobs[truth[0]].submission.to_string())) {
        return Err("it is another job's status");
    }
    let said = status.map(|status| status.outcome());
    let is_unknowable = |job: &Job| job.vanished || !job.is_listed && !cluster.settings.has_accounting;
    let is_whole_array = job.id.task != cluster.jobs[truth[0]].task;
    match said {
        Some(None) => Ok(None),
        _ if jobs().any(Job::is_alive) => Err("a live job is said to have ended"),
        Some(Some(said)) if said.is_success() && jobs().any(|job| job.state != "COMPLETED") => {
            Err("it is no success")
        }
        Some(Some(said)) if truth.iter().any(|index| outcome(index) == Some(said)) => {
            Ok(Some("true outcomes"))
        }
        // A task that had gone from the controller before the array was met.
        Some(Some(said)) if is_whole_array && said.cause != Cause::Lost && !said.is_success() => {
            let tasks = (0..cluster.jobs.len())
                .filter(|index| cluster.jobs[*index].submission == cluster.jobs[truth[0]].submission);
            tasks
                .into_iter()
                .any(|index| outcome(&index) == Some(said) || cluster.jobs[index].vanished)
                .then_some(Some("true outcomes"))
                .ok_or("no task ended so")
        }
        // Only the loss of the controller's state hid that it had been requeued.
        Some(Some(said))
            if matches!(said.cause, Cause::NodeFailure | Cause::Preempted)
                && jobs().any(|job| job.vanished) =>
        {
            Ok(Some("lost with no trace"))
        }
        Some(Some(said)) if said.cause != Cause::Lost => Err("it ended in another way"),
        // A session knows that it has terminated the task, and says so.
        None if jobs().all(|job| job.task.is_some() && job.state == "CANCELLED" && job.started.is_none()) => {
            Ok(Some("true outcomes"))
        }
        _ if jobs().any(is_unknowable) => Ok(Some("lost with no trace")),
        _ if is_whole_array
            && cluster
                .jobs
                .iter()
                .any(|job| job.submission == cluster.jobs[truth[0]].submission && job.vanished) =>
        {
            Ok(Some("lost with no trace"))
        }
        _ => Err("it is called lost, though Slurm knows its end"),
    }
}

#[test]
fn no_job_gets_a_false_outcome() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |text: String| text.parse::<u64>().expect(name));
    let (wanted, first) = (setting("DRMAA_SIMULATED_JOBS", 4000), setting("DRMAA_SIMULATION_SEED", 0));
    let (mut counts, mut seed) = (BTreeMap::<_, u64>::new(), first);
    let results = |counts: &BTreeMap<_, u64>| {
        ["true outcomes", "lost with no trace"].iter().filter_map(|kind| counts.get(kind)).sum::<u64>()
    };
    let mut failed = Vec::new();
    while results(&counts) < wanted && failed.len() < 4 {
        let mut client = Client::new(seed);
        let result = catch_unwind(AssertUnwindSafe(|| client.run()));
        failed.extend(result.is_err().then_some(seed));
        client
            .model
            .lock()
            .counts
            .iter()
            .for_each(|(what, count)| *counts.entry(*what).or_default() += count);
        seed += 1;
    }
    assert!(
        failed.is_empty(),
        "to see one again, set DRMAA_SIMULATED_JOBS=1 and DRMAA_SIMULATION_SEED to one of {failed:?}"
    );
    eprintln!("{} outcomes from the seeds {first}..{seed}: {counts:#?}", results(&counts));
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let run = || {
        let mut client = Client::new(7);
        client.run();
        let cluster = client.model.lock();
        (cluster.now, cluster.counts.clone())
    };
    assert_eq!(run(), run());
}
