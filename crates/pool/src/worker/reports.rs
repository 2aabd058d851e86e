//! The reports of a worker's jobs, from their end until a dispatcher has recorded them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use drmaa_core::job::JobKey;

use crate::channel::FromWorker;

/// Without a dispatcher, nobody reads the notice that the scheduler gives before it signals the jobs. So a report
/// is passed on in any other way only if the worker went unsignalled for this long after it.
const DOUBTFUL_FOR: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Reports {
    /// Each with the moment from which it may be sent.
    held: Vec<(Instant, FromWorker)>,
    /// Those that are not acknowledged, each with the moment at which it was sent.
    sent: VecDeque<(Instant, FromWorker)>,
    /// How many reports on this connection came before those.
    acknowledged: u64,
    /// How many of `sent` are in the inbox too.
    saved: usize,
}

fn job((_, report): &(Instant, FromWorker)) -> Option<JobKey> {
    if let FromWorker::Ended { job, .. } = report { Some(*job) } else { None }
}

impl Reports {
    pub fn hold(&mut self, report: FromWorker, until: Instant) {
        self.held.push((until, report));
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.held.iter().map(|(due, _)| *due).min()
    }

    /// Those to send now. If `keeps_them`, that is until they are acknowledged.
    pub fn take_due(&mut self, now: Instant, keeps_them: bool) -> Vec<FromWorker> {
        let due: Vec<_> =
            self.held.extract_if(.., |(due, _)| *due <= now).map(|(_, report)| report).collect();
        self.sent.extend(due.iter().filter(|_| keeps_them).map(|report| (now, report.clone())));
        due
    }

    pub fn acknowledge(&mut self, count: u64) {
        let more = (count.saturating_sub(self.acknowledged) as usize).min(self.sent.len());
        self.sent.drain(..more);
        (self.acknowledged, self.saved) = (self.acknowledged + more as u64, self.saved.saturating_sub(more));
    }

    /// Holds the unacknowledged ones again, for a new connection.
    pub fn start_over(&mut self) {
        self.held.extend(self.sent.drain(..).map(|(sent, report)| (sent + DOUBTFUL_FOR, report)));
        (self.acknowledged, self.saved) = (0, 0);
    }

    /// The jobs whose ends a dispatcher may not know of.
    pub fn jobs(&self) -> impl Iterator<Item = JobKey> {
        self.held.iter().chain(&self.sent).filter_map(job)
    }

    /// Whether all of them are beyond doubt.
    pub fn are_settled(&self, now: Instant) -> bool {
        self.held.is_empty() && self.sent.back().is_none_or(|(sent, _)| *sent + DOUBTFUL_FOR <= now)
    }

    pub fn drop_held(&mut self) {
        self.held.clear();
    }

    /// Those that are not in the inbox yet, and that were beyond doubt at `moment`.
    pub fn unsaved(&self, moment: Instant) -> impl Iterator<Item = &FromWorker> {
        self.sent
            .range(self.saved..)
            .take_while(move |(sent, _)| *sent + DOUBTFUL_FOR <= moment)
            .map(|(_, report)| report)
    }

    pub fn note_saved(&mut self, count: usize) {
        self.saved += count;
    }
}
