//! Submitting at most once for each key, whichever process asks and wherever it dies.
//!
//! The attempt is noted, the jobs are submitted held, stored under the key, and only then released. So a job that is
//! not stored never runs. A later caller finds the held jobs of a noted attempt, and adopts them. Of two callers at
//! once, the first to store wins, and the other cancels its jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use drmaa_core::backend::{SentSubmission, Tracked};
use drmaa_core::error::{Error, ErrorKind, Result, quoted};
use drmaa_core::job::{Action, Array, Cause, JobId, JobSpec, Outcome, State, Status, tasks};
use drmaa_core::sys::host;

use super::open::OpenJobs;
use super::parents::Parents;
use super::session::{array_id, cancel_unstored, spec_for, submitted_jobs};
use crate::info::Job;
use crate::storage::keys::{self, Attempt, Entry};
use crate::template::{JobTemplate, invalid};
use crate::values::Attribute;

/// How long a request may still be on its way after its sender has died.
const IN_FLIGHT_SECONDS: i64 = 2;
/// For how long, and how often, the jobs of an attempt that lost its key are looked for.
const ORPHAN_SECONDS: i64 = 600;
const ORPHAN_INTERVAL: Duration = Duration::from_secs(30);
const MAX_KEY: usize = 1000;
/// What a template's key is stored behind, and how it begins if nobody will ask for it again.
const TEMPLATE_KEYS: &str = "key:";
const UNNAMED_KEYS: &str = "key:unnamed:";
/// In a key, what follows this is the number of a retry of the key before it.
const RETRY_MARK: &str = "\nretry ";

/// What to submit if the key is free.
pub struct Request<'a> {
    pub key: &'a str,
    pub note: &'a str,
    pub template: &'a JobTemplate,
    pub spec: JobSpec,
}

pub(super) fn is_needed_by(template: &JobTemplate) -> bool {
    [Attribute::KEY, Attribute::AFTER].iter().any(|attribute| attribute.value_in(&template.extras).is_some())
}

/// Submits a template that has a key or parents. If the key is taken, it gives the jobs that have it.
pub(super) fn submit_template(
    open: &OpenJobs,
    template: &JobTemplate,
    array: Option<Array>,
) -> Result<Vec<Job>> {
    let given = Attribute::KEY.value_in(&template.extras);
    if given.is_some_and(|key| key.len() > MAX_KEY) {
        return Err(invalid(Attribute::KEY.name, format!("it is over the limit of {MAX_KEY} bytes")));
    }
    let key = given
        .map_or_else(|| format!("{UNNAMED_KEYS}{:x}", host::random()), |key| format!("{TEMPLATE_KEYS}{key}"));
    let indices = array.as_ref().map(|array| tasks::runs(&array.indices, true).join(","));
    let note = serde_json::json!([template.command, template.args, indices]).to_string();
    let entry = match find(open, &key)? {
        Some(entry) => entry,
        None => {
            let spec = JobSpec { array, ..spec_for(open, template)? };
            let parents =
                Parents::named(open, Attribute::AFTER.value_in(&template.extras).unwrap_or_default())?;
            store(open, Request { key: &key, note: &note, template, spec }, parents)?
        }
    };
    if entry.note != note {
        let key = quoted(given.unwrap_or_default());
        return Err(ErrorKind::Conflict
            .because(format!("the key {key} belongs to a job with another program, arguments or indices")));
    }
    release(open, &key, &entry)?;
    let jobs = jobs_of(open, &entry)?;
    if jobs.is_empty() {
        return Err(ErrorKind::TryLater.because("the job was reaped while it was being submitted"));
    }
    Ok(jobs)
}

/// Submits unless the key gets taken meanwhile, and gives what it stands for. The jobs need [`release`].
pub fn submit(open: &OpenJobs, request: Request) -> Result<Entry> {
    store(open, request, Parents::default())
}

/// Stores a note with no jobs unless the key is taken, and gives what it stands for.
pub fn put_note(open: &OpenJobs, key: &str, note: String) -> Result<Entry> {
    let entry = Entry { note, submission: None, needs_release: false };
    open.storage()?.change(|sql| keys::put_if_absent(sql, key, entry))
}

/// The entries of the keys, up to the first that is free.
pub fn entries(open: &OpenJobs, names: impl Iterator<Item = String>) -> Result<Vec<Entry>> {
    open.storage()?.query(|sql| names.map_while(|key| keys::get(sql, &key).transpose()).collect())
}

/// Those that are not reaped, as last known.
pub fn jobs_of(open: &OpenJobs, entry: &Entry) -> Result<Vec<Job>> {
    open.with_state(|state| {
        entry.submission.map_or(Ok(Vec::new()), |number| state.index.of_submission(number))
    })
}

/// Lets the entry's jobs start, unless that has been done or they were meant to be held.
pub fn release(open: &OpenJobs, key: &str, entry: &Entry) -> Result<()> {
    release_one(open, key, entry)?;
    recover(open).unwrap_or_else(|error| log::info!("can't look for unfinished submissions: {error}"));
    Ok(())
}

/// The jobs that a retry under their key has taken the place of.
pub(super) fn superseded(open: &OpenJobs) -> Result<BTreeSet<JobId>> {
    let (mut latest, mut superseded) = (BTreeMap::new(), BTreeSet::new());
    for (key, entry) in &open.storage()?.query(|sql| keys::all(sql, TEMPLATE_KEYS, false))? {
        let first_key = key.split_once(RETRY_MARK).map_or(key.as_str(), |(first, _)| first);
        for job in jobs_of(open, entry)? {
            superseded.extend(latest.insert((first_key.to_owned(), job.id.task), job.id));
        }
    }
    Ok(superseded)
}

fn release_one(open: &OpenJobs, key: &str, entry: &Entry) -> Result<()> {
    if entry.needs_release {
        let jobs = jobs_of(open, entry)?.into_iter().filter(|job| !job.status.has_left_queue());
        let ids: Vec<_> = jobs.map(|job| job.id).collect();
        let released = open.session.control_many(&ids, Action::Release).and_then(|controlled| {
            // A job that has left its hold needs nothing, and one that the site holds is not ours to release.
            let mut errors = controlled.refused.into_iter().map(|(_, error)| error);
            let may_pass = |kind| matches!(kind, ErrorKind::Communication | ErrorKind::TryLater);
            errors.find(|error| may_pass(error.kind)).map_or(Ok(()), Err)
        });
        released.map_err(|error| match ids.first() {
            Some(id) => error.within(format!("job {} is stored, but is still held", array_id(id))),
            None => error,
        })?;
        open.storage()?.change(|sql| keys::mark_released(sql, key))?;
    }
    Ok(())
}

/// The key's entry. Once all its jobs are reaped, the key is free again.
fn find(open: &OpenJobs, key: &str) -> Result<Option<Entry>> {
    let entry = open.storage()?.query(|sql| keys::get(sql, key))?;
    match entry {
        Some(ref entry @ Entry { submission: Some(submission), .. }) if jobs_of(open, entry)?.is_empty() => {
            open.storage()?.change(|sql| keys::remove(sql, key, submission)).map(|()| None)
        }
        entry => Ok(entry),
    }
}

fn store(open: &OpenJobs, request: Request, mut parents: Parents) -> Result<Entry> {
    let Request { key, note, template, spec } = request;
    let prepared = open.session.prepare(&spec)?;
    parents.check_against(&prepared)?;
    parents.keep_records(open);
    let clusters = prepared.options.text("clusters").map(Into::into);
    let attempt = Attempt {
        sent: SentSubmission { token: host::random(), time: open.session.backend().now(), clusters },
        requests: prepared.placements.len().max(1) as u64,
        note: note.into(),
    };
    let (storage, token) = (open.storage()?, attempt.sent.token);
    let earlier = storage.change(|sql| keys::add_attempt(sql, key, &attempt))?;
    let remove_attempt = || drop(storage.change(|sql| keys::remove_attempt(sql, token)));
    let adopted = adopt(open, &earlier, note, &spec).inspect_err(|_| remove_attempt())?;
    let may_be_adopted = !key.starts_with(UNNAMED_KEYS) || key.contains(RETRY_MARK);
    let held_spec = JobSpec { hold: true, token: Some(token), may_be_adopted, ..spec.clone() };
    let ids = match &adopted {
        Some((_, ids)) => ids.clone(),
        None => send(open, held_spec, &mut parents).inspect_err(|error| {
            if !error.is_in_doubt() {
                remove_attempt();
            } else if may_be_adopted {
                *open.has_failed_in_doubt.lock().get() = true;
            }
        })?,
    };
    let mut jobs = submitted_jobs(open, &ids)?;
    let held = tracked(&jobs);
    // Adopted jobs may be about to be stored by their own submitter, so they are never cancelled for an error here.
    let give_up = |error| if adopted.is_some() { error } else { cancel_unstored(open, held.clone(), error) };
    // The scheduler may have forgotten a parent that failed just now.
    parents.poll(open).map_err(give_up)?;
    let failure = parents.failure();
    if let Some(reason) = &failure {
        jobs = cancel_for(open, jobs, reason)?;
    }
    let needs_release = failure.is_none() && !prepared.hold && !prepared.options.has("hold");
    let entry = Entry { note: note.into(), submission: None, needs_release };
    let array_id = spec.array.as_ref().map(|_| array_id(&ids[0]));
    let stored = storage.add_under_key((key, entry), (template, array_id.as_deref(), &jobs), |sql, added| {
        if let Some(submission) = added {
            parents.awaited().iter().try_for_each(|parent| keys::add_dependency(sql, parent, submission))?;
            adopted.iter().try_for_each(|(token, _)| keys::remove_attempt(sql, *token))?;
        }
        // An attempt that lost stays noted, so that its jobs are cancelled even if this process dies now.
        if added.is_some() || adopted.is_some() { keys::remove_attempt(sql, token) } else { Ok(()) }
    });
    let entry = stored.map_err(give_up)?;
    if !open.with_state(|state| Ok(state.index.has(&ids[0])))? {
        let _ = open.session.backend().control_tracked(&held, Action::Terminate);
        open.session.forget(&ids)?;
    }
    if !earlier.is_empty() {
        *open.orphans_checked.lock() = None;
    }
    Ok(entry)
}

fn send(open: &OpenJobs, spec: JobSpec, parents: &mut Parents) -> Result<Vec<JobId>> {
    loop {
        let dependency = parents.dependency()?;
        match open.session.submit(&JobSpec { dependency: dependency.clone(), ..spec.clone() }) {
            // Slurm refuses to wait for a job that it has purged.
            Err(error)
                if error.kind != ErrorKind::Communication
                    && parents.poll(open).is_ok()
                    && parents.dependency()? != dependency => {}
            sent => return sent,
        }
    }
}

/// The token and the jobs of an earlier attempt at the same thing, if they are all there and still held.
fn adopt(
    open: &OpenJobs,
    earlier: &[Attempt],
    note: &str,
    spec: &JobSpec,
) -> Result<Option<(u64, Vec<JobId>)>> {
    for attempt in earlier.iter().filter(|attempt| attempt.note == note) {
        let mut jobs = held_jobs(open, attempt)?;
        if jobs.is_empty()
            && (0..=IN_FLIGHT_SECONDS).contains(&(open.session.backend().now() - attempt.sent.time))
        {
            std::thread::sleep(Duration::from_secs(IN_FLIGHT_SECONDS.unsigned_abs()));
            jobs = held_jobs(open, attempt)?;
        }
        let ids: Vec<_> = jobs.iter().map(|(id, _)| id.clone()).collect();
        let is_known = open.session.last_known(&ids)?.iter().any(Option::is_some);
        if !is_known && ids.iter().map(|id| id.task).eq(spec.tasks()) {
            open.session.restore(jobs)?;
            return Ok(Some((attempt.sent.token, ids)));
        }
    }
    Ok(None)
}

/// In the order of their indices.
fn held_jobs(open: &OpenJobs, attempt: &Attempt) -> Result<Vec<(JobId, Arc<Status>)>> {
    let mut jobs = Vec::new();
    for request in 0..attempt.requests {
        let sent = SentSubmission { token: attempt.sent.token.wrapping_add(request), ..attempt.sent.clone() };
        jobs.extend(open.session.backend().find_held(&sent)?);
    }
    jobs.sort_by_key(|(id, _)| id.task);
    Ok(jobs)
}

fn tracked(jobs: &[Job]) -> Vec<Tracked> {
    jobs.iter().map(Job::tracked).collect()
}

/// Cancels held jobs, and gives them their outcome without waiting for the scheduler to report it.
fn cancel_for(open: &OpenJobs, jobs: Vec<Job>, reason: &str) -> Result<Vec<Job>> {
    open.session.forget(&jobs.iter().map(|job| job.id.clone()).collect::<Vec<_>>())?;
    let refused = open.session.backend().control_tracked(&tracked(&jobs), Action::Terminate)?;
    if let Some((_, error)) = refused.into_iter().find(|(_, error)| error.kind == ErrorKind::Communication) {
        return Err(error);
    }
    let cancelled = |job: Job| {
        let status = Status {
            state: State::Ended(Outcome::aborted(Cause::Cancelled)),
            native_state: None,
            reason: Some(reason.into()),
            ended: Some(open.session.backend().now()),
            ..Status::clone(&job.status)
        };
        Job::new(job.id, Arc::new(status))
    };
    let jobs: Vec<_> = jobs.into_iter().map(cancelled).collect();
    open.session.restore(jobs.iter().map(|job| (job.id.clone(), job.status.clone())))?;
    Ok(jobs)
}

/// Finishes what other submitters left undone when they died: it releases the jobs that are stored, and cancels those
/// that never will be.
fn recover(open: &OpenJobs) -> Result<()> {
    {
        let mut checked = open.orphans_checked.lock();
        if checked.is_some_and(|time| time.elapsed() < ORPHAN_INTERVAL) {
            return Ok(());
        }
        *checked = Some(Instant::now());
    }
    for (key, entry) in open.storage()?.query(|sql| keys::all(sql, TEMPLATE_KEYS, true))? {
        release_one(open, &key, &entry)?;
    }
    for (attempt, has_lost) in open.storage()?.query(|sql| keys::attempts(sql, UNNAMED_KEYS))? {
        if has_lost || is_old(open, &attempt) {
            cancel_attempt(open, &attempt)?;
        }
    }
    Ok(())
}

fn is_old(open: &OpenJobs, attempt: &Attempt) -> bool {
    open.session.backend().now() - attempt.sent.time > ORPHAN_SECONDS
}

/// Cancels the held jobs of the attempts that were never stored. One has lost if another has taken its key.
pub(super) fn cancel_attempts(open: &OpenJobs, only_lost: bool) -> Result<()> {
    for (attempt, has_lost) in open.storage()?.query(|sql| keys::attempts(sql, ""))? {
        if (has_lost || !only_lost)
            && let Some(refusal) = cancel_attempt(open, &attempt)?
        {
            return Err(refusal);
        }
    }
    Ok(())
}

/// Gives the scheduler's refusal, if any. The attempt stays noted while it may still have a job.
fn cancel_attempt(open: &OpenJobs, attempt: &Attempt) -> Result<Option<Error>> {
    let jobs = held_jobs(open, attempt)?.into_iter().map(|(id, status)| Job::new(id, status));
    let orphans: Vec<_> =
        open.with_state(|state| Ok(jobs.filter(|job| state.index.id_of(job).is_none()).collect()))?;
    if !orphans.is_empty() {
        let refused = open.session.backend().control_tracked(&tracked(&orphans), Action::Terminate)?;
        if let Some((_, error)) = refused.into_iter().next() {
            return Ok(Some(error));
        }
    } else if !is_old(open, attempt) {
        return Ok(None);
    }
    open.storage()?.change(|sql| keys::remove_attempt(sql, attempt.sent.token)).map(|()| None)
}
