//! The subcommands that take job ids: `status`, `wait` and the five actions.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::{Action, JobId, Status};
use drmaa_core::session::Stage;
use drmaa_registry::Session;
use serde_json::json;

use crate::exit_status::{FAILED, TIMED_OUT};
use crate::progress::Progress;
use crate::report::{self, Job};
use crate::table::{self, Table, printable, tell};
use crate::{arguments, listing, sweep};

/// The ids in order, with an array's number replaced by those of its tasks that the scheduler lists. It
/// `asks_accounting` for the others.
fn expand(session: &Session, given: &[JobId], asks_accounting: bool) -> Result<Vec<JobId>> {
    let mut ids: BTreeSet<_> = given.iter().cloned().collect();
    let whole: Vec<_> = ids.iter().filter(|id| id.task.is_none()).cloned().collect();
    if !whole.is_empty() {
        let backend = session.backend();
        let tasks = match asks_accounting.then(|| backend.recorded_tasks(&whole)) {
            Some(Ok(tasks)) => tasks,
            Some(Err(error)) => backend.tasks(&whole).inspect(|_| tell_of_purged(&error))?,
            None => backend.tasks(&whole)?,
        };
        for id in tasks {
            ids.remove(&id.with_task(None));
            ids.insert(id);
        }
    }
    Ok(ids.into_iter().collect())
}

/// The jobs that the scheduler knows, and the ids that it doesn't.
fn look_up(session: &Session, given: &[JobId]) -> Result<(Vec<Job>, Vec<JobId>)> {
    let ids = expand(session, given, true)?;
    let (mut known, mut unknown) = (Vec::new(), Vec::new());
    for (status, id) in session.statuses(&ids)?.into_iter().zip(ids) {
        if session.exists(&id)? { known.push((id, status)) } else { unknown.push(id) }
    }
    Ok((known, unknown))
}

fn tell_of_purged(error: &Error) {
    tell(format!("tasks that ended a while ago may be missing: {error}"));
}

fn tell_unknown(session: &Session, unknown: &[JobId]) {
    if !unknown.is_empty() {
        let backend = session.choice().contact.name();
        tell(format!("{backend} has no record of job {}", report::ids(unknown)));
    }
}

/// The jobs that the scheduler lists, in order of id. The user's own arrays have their purged tasks too.
fn listed(session: &Session, all_users: bool) -> Result<Vec<Job>> {
    let mut jobs: BTreeMap<_, _> = session.backend().jobs(all_users)?.into_iter().collect();
    let arrays: BTreeSet<_> =
        jobs.keys().filter(|id| id.task.is_some() && !all_users).map(|id| id.with_task(None)).collect();
    let purged = expand(session, &Vec::from_iter(arrays), true).and_then(|mut ids| {
        ids.retain(|id| id.task.is_some() && !jobs.contains_key(id));
        look_up(session, &ids)
    });
    match purged {
        Ok((purged, _)) => jobs.extend(purged),
        Err(error) => tell_of_purged(&error),
    }
    Ok(jobs.into_iter().collect())
}

pub fn status(session: &Session, args: &arguments::Status) -> Result<ExitCode> {
    let (jobs, unknown, pilots) = if args.jobs.is_empty() {
        (listed(session, args.all_users)?, Vec::new(), session.backend().pilots())
    } else {
        let (jobs, unknown) = look_up(session, &args.jobs.concat())?;
        (jobs, unknown, Vec::new())
    };
    if args.indices {
        table::print(listing::indices(&jobs, args.failed)?);
    } else if args.json {
        let mut value = listing::json(&jobs, &unknown, args.failed);
        value["pilots"] =
            pilots.iter().map(|(topic, text)| json!({ "topic": topic, "text": text })).collect();
        report::print_json(&value);
    } else {
        if !jobs.is_empty() {
            let (sweeps, others) = sweep::among(&jobs);
            let describe = if args.failed { listing::failures } else { listing::text };
            // A sweep's tasks have other numbers than their indices in its arrays.
            table::print(
                match (
                    args.jobs.is_empty() && !args.all_users && !args.failed && !sweeps.is_empty(),
                    &others[..],
                ) {
                    (true, []) => sweeps,
                    (true, others) => format!("{sweeps}\n{}", describe(session, others, false)),
                    (false, _) => describe(session, &jobs, args.all_users) + &sweeps,
                },
            );
        } else if unknown.is_empty() {
            table::print("No jobs.\n");
        }
        if !pilots.is_empty() {
            let mut rows = Table::default();
            pilots.iter().for_each(|(topic, text)| rows.row([topic, text]));
            table::print(format!("\n{rows}"));
        }
    }
    tell_unknown(session, &unknown);
    Ok(if unknown.is_empty() { 0 } else { FAILED }.into())
}

/// [`look_up`], tried again through an outage for as long as there is time.
fn look_up_with_retries(
    session: &Session,
    given: &[JobId],
    has_time: impl Fn() -> bool,
) -> Result<(Vec<Job>, Vec<JobId>)> {
    let mut has_warned = false;
    loop {
        match look_up(session, given) {
            Err(error) if error.kind == ErrorKind::Communication && has_time() => {
                if !std::mem::replace(&mut has_warned, true) {
                    tell(format!("{error}; still trying"));
                }
                std::thread::sleep(Duration::from_secs(2));
            }
            other => return other,
        }
    }
}

/// The arrays among `given` that failed although all their listed tasks succeeded. Slurm stops listing a task
/// a while after its end, and then only accounting knows how it did.
fn failed_in_purged_tasks(
    session: &Session,
    given: &[JobId],
    listed: &BTreeMap<JobId, Arc<Status>>,
    timeout: Option<Duration>,
) -> Result<Vec<Job>> {
    let mut looks_good = BTreeMap::new();
    for (id, status) in listed.iter().filter(|(id, _)| id.task.is_some()) {
        *looks_good.entry(id.with_task(None)).or_insert(true) &= status.is_success();
    }
    let arrays: Vec<_> = given.iter().filter(|id| looks_good.get(id) == Some(&true)).cloned().collect();
    session.wait_all(&arrays, Stage::Ended, timeout)?;
    let known =
        session.last_known(&arrays)?.into_iter().zip(arrays).filter_map(|(status, id)| Some((id, status?)));
    Ok(known.filter(|(_, status)| !status.is_success()).collect())
}

pub fn wait(session: Session, args: &arguments::Wait) -> Result<ExitCode> {
    let (session, given, began) = (Arc::new(session), args.jobs.concat(), Instant::now());
    let time_left = || args.timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
    let has_time = || time_left() != Some(Duration::ZERO);
    // A login that fails is no outage to sit out.
    session.backend().account()?;
    let (jobs, unknown) = look_up_with_retries(&session, &given, has_time)?;
    tell_unknown(&session, &unknown);

    let ids: Vec<_> = jobs.iter().map(|(id, _)| id.clone()).collect();
    session.restore(jobs.iter().cloned())?;
    let mut progress =
        Progress::start(&session, &ids, args.timeout.and_then(|timeout| began.checked_add(timeout)));
    while !progress.is_done() && (progress.next_end()?.is_some() || has_time()) {}
    let mut jobs: BTreeMap<_, _> = progress.finish().into_iter().collect();
    let left: Vec<_> = ids.into_iter().filter(|id| !jobs.contains_key(id)).collect();
    jobs.extend(left.iter().cloned().zip(session.statuses(&left)?));
    jobs.extend(failed_in_purged_tasks(&session, &given, &jobs, time_left())?);
    let jobs: Vec<_> = jobs.into_iter().collect();

    if args.json {
        report::print_json(&listing::json(&jobs, &unknown, false));
    } else if !jobs.is_empty() {
        table::print(listing::text(&session, &jobs, false));
    }
    let unfinished: Vec<_> =
        jobs.iter().filter(|(_, status)| !status.has_ended()).map(|(id, _)| id).collect();
    if !unfinished.is_empty() {
        tell(format!("gave up waiting for job {}", table::shorten(&report::ids(unfinished), 48)));
        return Ok(TIMED_OUT.into());
    }
    Ok(if unknown.is_empty() { report::exit_status(&jobs) } else { FAILED }.into())
}

pub fn control(session: &Session, action: Action, args: &arguments::Control) -> Result<ExitCode> {
    let given = args.jobs.concat();
    let ids = expand(session, &given, false)?;
    let mut refused: BTreeMap<JobId, Error> =
        session.control_many(&ids, action)?.refused.into_iter().collect();
    let accepted: Vec<_> = ids.iter().filter(|id| !refused.contains_key(id)).collect();
    // An action on a whole array is for those of its tasks that it suits, if there are any.
    let (named, acted_on): (BTreeSet<_>, BTreeSet<_>) =
        (given.iter().collect(), accepted.iter().map(|id| id.with_task(None)).collect());
    refused.retain(|id, error| {
        error.kind != ErrorKind::InvalidState || named.contains(id) || !acted_on.contains(&id.with_task(None))
    });

    if args.json {
        let refusal =
            |(id, error): (&JobId, _)| json!({ "id": id.to_string(), "error": report::error_json(error) });
        report::print_json(&json!({
            "accepted": accepted.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "refused": refused.iter().map(refusal).collect::<Vec<_>>(),
        }));
    } else {
        if !accepted.is_empty() {
            table::print(format!("{} {}\n", report::past_tense(action), report::ids(accepted)));
        }
        const SHOWN: usize = 10;
        refused.values().take(SHOWN).for_each(|error| tell(printable(&error.message)));
        if refused.len() > SHOWN {
            tell(format!("and {} more; --json lists them all", refused.len() - SHOWN));
        }
    }
    Ok(if refused.is_empty() { 0 } else { FAILED }.into())
}
