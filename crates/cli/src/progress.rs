//! Following a session's jobs to their end, with progress on a terminal.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::{Duration, Instant};

use drmaa_core::error::Result;
use drmaa_core::job::{JobId, State, Status};
use drmaa_registry::Session;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::report::{self, Job};
use crate::table::printable;
use crate::waiter::{WaitPurpose, Waiter};

pub struct Progress {
    session: Arc<Session>,
    jobs: Arc<[JobId]>,
    waiter: Result<Waiter>,
    count: usize,
    ended: BTreeMap<JobId, Arc<Status>>,
    failed: usize,
    /// A line about the jobs that have not ended, and when to update it.
    status_line: String,
    status_line_due: Instant,
    bar: ProgressBar,
    /// The job's own output has the terminal, so nothing is drawn over it.
    is_hidden: bool,
}

impl Progress {
    /// The longest that [`Self::next_end`] blocks.
    const TICK: Duration = Duration::from_millis(100);
    const STATUS_LINE_INTERVAL: Duration = Duration::from_secs(1);

    /// Follows the session's members, which are `jobs`. If no thread can start, [`Self::next_end`] says so.
    pub fn start(session: &Arc<Session>, jobs: &[JobId], deadline: Option<Instant>) -> Self {
        Self::with(Waiter::start(session, WaitPurpose::Measure(deadline)), session, jobs.into(), true)
    }

    pub fn with(
        waiter: Result<Waiter>,
        session: &Arc<Session>,
        jobs: Arc<[JobId]>,
        shows_progress: bool,
    ) -> Self {
        waiter.iter().for_each(|waiter| waiter.follow(jobs.clone()));
        let (count, shows_progress) = (jobs.len(), shows_progress && std::io::stderr().is_terminal());
        let target = if shows_progress { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() };
        let style = if count == 1 { style("{wide_msg}") } else { bar_style() };
        let bar = ProgressBar::with_draw_target(Some(count as u64), target).with_style(style);
        Self {
            session: session.clone(),
            jobs,
            waiter,
            count,
            ended: BTreeMap::new(),
            failed: 0,
            status_line: String::new(),
            status_line_due: Instant::now() + Self::STATUS_LINE_INTERVAL,
            bar,
            is_hidden: false,
        }
    }

    pub fn is_done(&self) -> bool {
        self.ended.len() == self.count
    }

    /// Whether a bar is on the screen until the last job has ended.
    pub fn has_bar(&self) -> bool {
        self.count > 1 && !self.bar.is_hidden()
    }

    /// The next job to end, or `None` after a short while.
    pub fn next_end(&mut self) -> Result<Option<Job>> {
        let ended = self.waiter.as_ref().map_err(Clone::clone)?.next_end(Self::TICK)?;
        if let Some((id, status)) = &ended {
            self.failed += usize::from(!status.is_success());
            self.ended.insert(id.clone(), status.clone());
        }
        if !self.bar.is_hidden() && Instant::now() >= self.status_line_due {
            let began = Instant::now();
            self.status_line = printable(&status_line(&self.jobs, &self.session.last_known(&self.jobs)?));
            self.status_line_due = began + Self::STATUS_LINE_INTERVAL.max(20 * began.elapsed());
        }
        if !self.is_hidden && (self.count > 1 || !self.status_line.is_empty()) {
            let failed = (self.failed > 0 && self.count > 1).then(|| format!("{} failed", self.failed));
            let parts: Vec<_> =
                failed.into_iter().chain(Some(self.status_line.clone()).filter(|n| !n.is_empty())).collect();
            self.bar.set_position(self.ended.len() as u64);
            self.bar.set_message(parts.join(", "));
        }
        Ok(ended)
    }

    /// Takes the progress line off the screen while `write` runs. For a single job it stays off.
    pub fn make_room<T>(&mut self, write: impl FnOnce() -> T) -> T {
        if self.count == 1 && !std::mem::replace(&mut self.is_hidden, true) {
            self.bar.finish_and_clear();
            self.bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        self.bar.suspend(write)
    }

    /// The jobs that have ended, in order of id.
    pub fn finish(self) -> Vec<Job> {
        self.bar.finish_and_clear();
        self.ended.into_iter().collect()
    }
}

pub fn bar_style() -> ProgressStyle {
    style("{bar:30.cyan} {pos}/{len} {elapsed} {wide_msg}")
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}

fn status_line(jobs: &[JobId], statuses: &[Option<Arc<Status>>]) -> String {
    match (jobs, statuses) {
        ([id], [Some(status)]) => format!("job {id} is {}{}", status.state, in_brackets(report::why(status))),
        _ => tally(statuses),
    }
}

fn in_brackets(why: String) -> String {
    if why.is_empty() { why } else { format!(" ({why})") }
}

/// Such as `4 running, 90 queued (Resources)`.
fn tally(statuses: &[Option<Arc<Status>>]) -> String {
    let mut states = BTreeMap::new();
    for status in statuses.iter().flatten().filter(|status| !status.has_ended()) {
        let key = (status.state != State::Running, status.state.to_string());
        states.entry(key).or_insert((0, status)).0 += 1;
    }
    let parts = states
        .iter()
        .map(|((_, state), (count, first))| format!("{count} {state}{}", in_brackets(report::why(first))));
    parts.collect::<Vec<_>>().join(", ")
}
