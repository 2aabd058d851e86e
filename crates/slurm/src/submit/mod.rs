//! Submitting a job, through the native transport or `sbatch`.

pub mod orphans;
pub mod reconcile;
pub mod submitter;

use std::sync::Arc;

use drmaa_core::backend::{SentSubmission, Submitted};
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::options::Options;
use drmaa_core::job::{Actor, JobId, JobSpec, State, Status};

use crate::api::{SETTINGS_MAX_AGE, SlurmApi};
use crate::listing::Listing;
use crate::live::LiveCluster;
use crate::transport::batch::BatchJob;
use crate::transport::refusal;
use orphans::Orphans;
use reconcile::Reconciler;
use submitter::Submitter;

pub fn submit(
    live: &LiveCluster,
    submitter: &Submitter,
    orphans: &Arc<Orphans>,
    spec: &JobSpec,
) -> Result<Submitted> {
    let (_, user) = live.user()?;
    let (mut batch, tasks) = (BatchJob::new(spec, &live.commands)?, spec.tasks());
    check_clusters(live, &mut batch.options)?;
    let (clusters, mut transport) = (batch.options.text("clusters"), &*live.transport);
    // A second attempt goes through sbatch, in case the transport was at fault.
    let send = |tag| {
        let sent = std::mem::replace(&mut transport, &live.commands).submit(&batch, tag);
        live.outages.note(clusters, sent.attempt.error());
        sent
    };
    let placed =
        submitter.submit_without_duplicates(clusters, spec.token, spec.may_be_adopted, send, |reconciler| {
            orphans.watch_for(reconciler)
        });
    let (id, identity) = placed.map_err(|error| {
        name_array_bound(live, deny_if_too_large(live, error, clusters, tasks.len()), spec)
    })?;
    let status = Status {
        state: if batch.options.has("hold") { State::Held(Actor::User) } else { State::Queued },
        native_state: Some("PENDING".into()),
        name: batch.options.value("job-name").map(|name| name.to_string_lossy().into()),
        owner: Some(user.into()),
        queue: batch.options.text("partition").map(Into::into),
        submitted: Some(live.wall_clock()),
        identity: Some(Arc::new(identity)),
        ..Status::default()
    };
    Ok(Submitted {
        ids: tasks.into_iter().map(|task| id.with_task(task)).collect(),
        status: Arc::new(status),
    })
}

/// Without slurmdbd, `sbatch` takes any `--clusters` for an outage, even one that names the local cluster.
fn check_clusters(live: &LiveCluster, options: &mut Options) -> Result<()> {
    let Some(names) = options.text("clusters") else { return Ok(()) };
    let Some(site) = live.site(SETTINGS_MAX_AGE).ok().filter(|site| !site.has_slurmdbd) else {
        return Ok(());
    };
    if site.cluster.as_deref() != Some(names) {
        return Err(ErrorKind::Denied
            .because(format!("--clusters={names} needs slurmdbd, which this cluster doesn't use")));
    }
    options.remove("clusters");
    Ok(())
}

/// Trying later won't help an array that is larger than a limit.
fn deny_if_too_large(live: &LiveCluster, error: Error, clusters: Option<&str>, tasks: usize) -> Error {
    if error.kind != ErrorKind::TryLater || tasks < 2 {
        return error;
    }
    let most = clusters.is_none().then(|| live.site(SETTINGS_MAX_AGE).ok()?.max_job_count).flatten();
    let limit = (most.filter(|most| *most < tasks).map(|most| format!("MaxJobCount={most}")))
        .or_else(|| refusal::limit_below(&live.commands, clusters, &error, tasks, live.user().ok()?.1));
    match limit {
        Some(limit) => {
            let message = format!("an array of {tasks} tasks can never fit within {limit}: {error}");
            Error { kind: ErrorKind::Denied, message, may_retry: false, ..error }
        }
        None => error,
    }
}

/// Slurm calls an index that is too high an invalid specification, and names no limit.
fn name_array_bound(live: &LiveCluster, error: Error, spec: &JobSpec) -> Error {
    let highest = spec.array.as_ref().and_then(|array| array.indices.last());
    let Some(highest) = highest.filter(|_| error.message.contains("Invalid job array specification")) else {
        return error;
    };
    match live
        .site(SETTINGS_MAX_AGE)
        .ok()
        .and_then(|site| site.max_array_size)
        .filter(|bound| bound <= highest)
    {
        Some(bound) => {
            error.within(format!("the index {highest} is not below the site's MaxArraySize={bound}"))
        }
        None => error,
    }
}

/// See [`drmaa_core::backend::Backend::find_held`].
pub fn find_held(api: &dyn SlurmApi, sent: &SentSubmission) -> Result<Vec<(JobId, Arc<Status>)>> {
    let mut reconciler = Reconciler::sent_earlier(api, sent);
    let mut records = reconciler.list(api)?;
    records.retain(|record| record.is_held && record.state == "PENDING");
    let Some((id, identity)) = reconciler.look_among(api, &records)? else { return Ok(Vec::new()) };
    let identity = Some(Arc::new(identity));
    let identified = |(id, status): (JobId, Arc<Status>)| {
        (id, Arc::new(Status { identity: identity.clone(), ..Status::clone(&status) }))
    };
    Ok(Listing::new(records, sent.clusters.is_some()).tasks(&id).into_iter().map(identified).collect())
}
