//! Requests for workers that have failed, and when each may be made again.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;
use std::time::{Duration, Instant};

use super::worker_handle::WorkerHandle;
use crate::features::FeatureSets;
use crate::provider::Provider;
use crate::work::{AllocationRequest, Digest, Requirements, Route, Scaling, WorkerSource};

/// After this many failures in a row, not counting outages, the jobs that no other source can serve fail.
const MAX_FAILURES: u32 = 5;
const MAX_PAUSE: Duration = Duration::from_secs(300);

/// A request that has failed, and is not repeated before a pause that doubles each time.
pub struct Backoff {
    source: String,
    pub failures: u32,
    /// The failures that no outage explains.
    lasting_failures: u32,
    pub retry_at: Instant,
    why: String,
}

impl Backoff {
    pub fn is_hopeless(&self) -> bool {
        self.lasting_failures >= MAX_FAILURES
    }
}

impl fmt::Display for Backoff {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let plural = if self.failures == 1 { "" } else { "s" };
        write!(out, "{} failed request{plural} in pool {}: {}", self.failures, self.source, self.why)
    }
}

/// A source, the arguments of a request, and the capabilities that were hoped for.
type BackoffKey = (Digest, Vec<OsString>, FeatureSets);

pub fn backoff_key(
    digest: Digest,
    order: &AllocationRequest,
    needs: &Requirements,
    source: &WorkerSource,
) -> BackoffKey {
    let is_tailored = matches!(source.supply, Scaling::OnDemand { .. });
    (
        digest,
        order.arguments.clone(),
        if is_tailored { needs.constraint.clone() } else { FeatureSets::default() },
    )
}

#[derive(Default)]
pub struct Backoffs(HashMap<BackoffKey, Backoff>);

impl Backoffs {
    pub fn get(&self, key: &BackoffKey) -> Option<&Backoff> {
        self.0.get(key)
    }

    pub fn forget_old(&mut self, now: Instant) {
        self.0.retain(|_, backoff| now < backoff.retry_at + MAX_PAUSE);
    }

    pub fn add(
        &mut self,
        provider: &dyn Provider,
        backoff_key: BackoffKey,
        source: &WorkerSource,
        why: String,
    ) {
        let now = Instant::now();
        let fresh = || Backoff {
            source: source.name.clone(),
            failures: 0,
            lasting_failures: 0,
            retry_at: now,
            why: String::new(),
        };
        let backoff = self.0.entry(backoff_key).or_insert_with(fresh);
        // Requests that were placed together fail together.
        if backoff.retry_at <= now {
            backoff.retry_at =
                now + (Duration::from_millis(500) * 2u32.pow(backoff.failures.min(16))).min(MAX_PAUSE);
            backoff.failures += 1;
            backoff.lasting_failures += u32::from(!provider.is_transient(&why));
        }
        backoff.why = why;
    }

    pub fn on_ready(&mut self, worker: &WorkerHandle) {
        let (backoff_key, needs) = (
            backoff_key(worker.digest, &worker.order, &worker.requested_for, &worker.source),
            &worker.requested_for,
        );
        let Some(offer) = worker.offer(Instant::now()) else { return };
        if offer.suits(needs) || matches!(worker.source.supply, Scaling::Fixed(_)) {
            self.0.remove(&backoff_key);
        } else {
            let lack = if !needs.constraint.is_met_by(offer.capabilities) {
                needs.constraint.to_string()
            } else if needs.resources.fit_in(offer.total) {
                "the time".into()
            } else {
                needs.resources.to_string()
            };
            self.add(
                worker.provider,
                backoff_key,
                &worker.source,
                format!("{} lacks {lack}", worker.title()),
            );
        }
    }

    pub fn on_exit(&mut self, worker: &WorkerHandle) {
        if worker.record.is_none() && worker.dismissal.is_none() {
            let why = Some(worker.last_words.clone())
                .filter(|text| !text.is_empty())
                .unwrap_or("the worker did not start".into());
            self.add(
                worker.provider,
                backoff_key(worker.digest, &worker.order, &worker.requested_for, &worker.source),
                &worker.source,
                why,
            );
        }
    }

    /// The failed request that these jobs are waiting on, if there is one.
    pub fn concerning(&self, needs: &Requirements) -> Option<&Backoff> {
        let is_on = |route: &Route, (source, arguments, constraint): &BackoffKey| {
            let is_same =
                |order: &AllocationRequest| order.arguments == *arguments && needs.constraint == *constraint;
            route.source == *source && route.order.as_ref().is_none_or(is_same)
        };
        self.0
            .iter()
            .find(|(backoff_key, _)| needs.routes.iter().any(|route| is_on(route, backoff_key)))
            .map(|(_, backoff)| backoff)
    }

    pub fn all(&self) -> impl Iterator<Item = String> {
        self.0.values().map(Backoff::to_string)
    }
}
