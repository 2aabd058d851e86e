//! Following a session's jobs to their end, with progress on a terminal.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::report::{self, Job};
use super::table::printable;
use crate::error::{ErrorKind, Result};
use crate::job::{JobId, State, Status};
use crate::session::Session;

enum Event {
    Ended(Result<Job>),
    /// A line about the jobs that have not ended.
    News(String),
}

pub struct Follower {
    events: Receiver<Event>,
    count: usize,
    ended: BTreeMap<JobId, Arc<Status>>,
    failed: usize,
    news: String,
    bar: ProgressBar,
    /// The job's own output has the terminal, so nothing is drawn over it.
    is_hidden: bool,
}

impl Follower {
    /// The longest that [`Self::next_end`] blocks.
    const TICK: Duration = Duration::from_millis(100);

    /// Follows the session's members, which are `jobs`.
    pub fn start(session: &Arc<Session>, jobs: &[JobId], shows_progress: bool) -> Self {
        let (sender, events) = mpsc::channel();
        let shows_progress = shows_progress && std::io::stderr().is_terminal();
        if shows_progress {
            let (session, jobs, sender) = (session.clone(), jobs.to_vec(), sender.clone());
            std::thread::spawn(move || send_news(&session, &jobs, &sender));
        }
        // One long wait, because each new one makes the session ask the scheduler again.
        let (session, count) = (session.clone(), jobs.len());
        std::thread::spawn(move || {
            (0..count).try_for_each(|_| sender.send(Event::Ended(session.wait_next(None))))
        });

        let target = if shows_progress { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() };
        let template =
            if count == 1 { "{wide_msg}" } else { "{bar:30.cyan} {pos}/{len} {elapsed} {wide_msg}" };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::with_draw_target(Some(count as u64), target).with_style(style);
        Self { events, count, ended: BTreeMap::new(), failed: 0, news: String::new(), bar, is_hidden: false }
    }

    pub fn is_done(&self) -> bool {
        self.ended.len() == self.count
    }

    /// Whether a bar is on the screen until the last job has ended.
    pub fn has_bar(&self) -> bool {
        self.count > 1 && !self.bar.is_hidden()
    }

    /// The next job to end, or `None` after a short while.
    pub fn next_end(&mut self) -> Result<Option<JobId>> {
        let mut ended = None;
        match self.events.recv_timeout(Self::TICK) {
            Ok(Event::Ended(job)) => {
                let (id, status) = job?;
                self.failed += usize::from(!status.is_success());
                self.ended.insert(id.clone(), status);
                ended = Some(id);
            }
            Ok(Event::News(news)) => self.news = news,
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => {
                return Err(ErrorKind::Internal.because("the thread that waits for the jobs has stopped"));
            }
        }
        if !self.is_hidden && (self.count > 1 || !self.news.is_empty()) {
            let failed = (self.failed > 0 && self.count > 1).then(|| format!("{} failed", self.failed));
            let parts: Vec<_> =
                failed.into_iter().chain(Some(self.news.clone()).filter(|n| !n.is_empty())).collect();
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

/// Asks less and less often, so that a long run costs the scheduler little.
fn send_news(session: &Session, jobs: &[JobId], sender: &Sender<Event>) -> Option<()> {
    let began = Instant::now();
    loop {
        std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_secs(1), Duration::from_secs(10)));
        let news = match (jobs, &session.statuses(jobs).ok()?[..]) {
            ([id], [status]) => format!("job {id} is {}{}", status.state, in_brackets(report::why(status))),
            (_, statuses) => tally(statuses),
        };
        sender.send(Event::News(printable(&news))).ok()?;
    }
}

fn in_brackets(why: String) -> String {
    if why.is_empty() { why } else { format!(" ({why})") }
}

/// Such as `4 running, 90 queued (Resources)`.
fn tally(statuses: &[Arc<Status>]) -> String {
    let mut states = BTreeMap::new();
    for status in statuses.iter().filter(|status| !status.has_ended()) {
        let key = (status.state != State::Running, status.state.to_string());
        states.entry(key).or_insert((0, status)).0 += 1;
    }
    let parts = states
        .iter()
        .map(|((_, state), (count, first))| format!("{count} {state}{}", in_brackets(report::why(first))));
    parts.collect::<Vec<_>>().join(", ")
}
