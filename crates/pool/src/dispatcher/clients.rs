//! The dispatcher's side of its clients' connections.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use drmaa_core::job::{Key, State, Status};
use drmaa_core::wire;

use super::job_table::{Batch, Ledger, Task};
use super::journal::Record;
use super::socket::Link;
use super::waiting::Wait;
use super::workers::Fleet;
use crate::protocol::{Found, Reply, Request, VERSION};

/// A watcher gets a burst of cues at once, and after that one in each such interval.
const CUE_INTERVAL: Duration = Duration::from_millis(20);
const CUE_BURST: u32 = 16;
/// An ended job is listed for this long, as it is by default in Slurm.
const LISTED_SECONDS: i64 = 300;

pub struct Client {
    pub link: Link,
    watch: Option<Watch>,
}

struct Watch {
    /// The place in the list of changes at the last cue.
    told: u64,
    /// The next cue may go then.
    not_before: Instant,
}

/// Answers requests.
pub struct Desk<'a> {
    pub ledger: &'a mut Ledger,
    pub fleet: &'a mut Fleet,
    pub owner: &'a str,
    pub host: &'a str,
}

impl Client {
    pub fn greet(mut link: Link) -> Self {
        let _ = wire::send(&mut link.outbox, &VERSION);
        Self { link, watch: None }
    }

    /// Answers what has arrived, unless the sender has given up waiting.
    pub fn serve(&mut self, desk: &mut Desk) {
        self.link.fill();
        let Some(header) = self.link.inbox.first_chunk() else { return };
        let length = u32::from_le_bytes(*header) as usize;
        if self.link.is_closed || length <= wire::MAX_MESSAGE && self.link.inbox.len() < 4 + length {
            return;
        }
        let request = wire::receive(&mut &self.link.inbox[..]);
        self.link.inbox.clear();
        self.link.inbox.shrink_to(64 << 10);
        match request {
            Ok(Request::Watch) => {
                self.watch =
                    Some(Watch { told: u64::MAX, not_before: Instant::now() - CUE_INTERVAL * CUE_BURST })
            }
            Ok(request) => {
                self.link.is_closed = wire::send(&mut self.link.outbox, &desk.answer(request)).is_err()
            }
            Err(_) => self.link.is_closed = true,
        }
    }

    /// Cues a watcher if jobs have changed, or tells when it may be.
    pub fn cue(&mut self, position: u64, now: Instant) -> Option<Instant> {
        let watch = self.watch.as_mut().filter(|watch| watch.told != position)?;
        if now < watch.not_before {
            return Some(watch.not_before);
        }
        *watch = Watch {
            told: position,
            not_before: watch.not_before.max(now - CUE_INTERVAL * CUE_BURST) + CUE_INTERVAL,
        };
        self.link.outbox.resize(1, 0);
        None
    }
}

impl Desk<'_> {
    fn answer(&mut self, request: Request) -> Reply {
        match request {
            Request::Submit { submission, context, is_repeat } => {
                let mut batches = self.ledger.batches.iter().rev();
                let earlier =
                    is_repeat.then(|| batches.find(|(_, batch)| batch.token == submission.token)).flatten();
                let earlier = earlier.map(|(number, _)| *number);
                if earlier.is_none() && !self.ledger.contexts.contains_key(&submission.context) {
                    let Some(context) = context else { return Reply::NeedsContext };
                    self.ledger.journal.note(&Record::Context(submission.context, Cow::Borrowed(&context)));
                    self.ledger.learn(submission.context, *context);
                }
                match earlier.map_or_else(|| self.ledger.submit(*submission), Ok) {
                    Ok(number) => {
                        let batch = &self.ledger.batches[&number];
                        let new =
                            Task { progress: Batch::beginning(&batch.terms).into(), wait: Wait::Nothing };
                        Reply::Submitted(number, self.status(batch, &new))
                    }
                    Err(error) => Reply::Refused(error),
                }
            }
            Request::Look { mut jobs, since } => {
                if let Some(since) = since {
                    let Some(changed) = self.ledger.changed_since(since) else { return Reply::OutOfDate };
                    jobs.extend(changed);
                    jobs.sort();
                    jobs.dedup();
                }
                Reply::Jobs(jobs.into_iter().map(|key| (key, self.find(key))).collect(), self.ledger.cursor)
            }
            Request::Control(jobs, action) => {
                let mut refused = Vec::new();
                for job in jobs {
                    match self.ledger.control(job, action) {
                        Ok(message) => message.iter().for_each(|message| self.fleet.tell(job, message)),
                        Err(error) => refused.push((job, error)),
                    }
                }
                Reply::Controlled(refused)
            }
            Request::List => {
                let now = self.ledger.clock.now();
                let is_recent = |ended| self.ledger.clock.age(ended, now) <= LISTED_SECONDS;
                let all = self.ledger.batches.iter().flat_map(|(number, batch)| batch.keys(*number));
                let listed = all.filter(|(_, task)| task.progress.ended.is_none_or(is_recent));
                Reply::Jobs(listed.map(|(key, _)| (key, self.find(key))).collect(), self.ledger.cursor)
            }
            Request::Workers | Request::Watch => Reply::Workers(self.fleet.summaries()),
        }
    }

    fn find(&self, key: Key) -> Found {
        match self.ledger.get(key) {
            Some((batch, task)) => Found::Here(self.status(batch, task)),
            None => self.ledger.home.other_owner(key.number).map_or(Found::Nowhere, Found::Elsewhere),
        }
    }

    fn status(&self, batch: &Batch, task: &Task) -> Arc<Status> {
        let progress = &task.progress;
        let reason = match task.wait {
            Wait::Nothing if matches!(progress.state, State::Held(_)) => Some("held by the user".into()),
            Wait::Nothing => progress.reason.clone(),
            Wait::StartTime => Some("waiting for its start time".into()),
            Wait::Dependency => Some("waiting for its dependency".into()),
            Wait::ImpossibleDependency => Some("its dependency can never be met".into()),
            Wait::ArrayLimit => Some("waiting for other tasks of its array to end".into()),
            Wait::Worker => {
                self.ledger.journal.trouble.clone().or_else(|| Some(self.fleet.explain(&batch.needs)))
            }
        };
        Arc::new(Status {
            state: progress.state,
            native_state: None,
            reason,
            name: Some(batch.terms.name.clone()),
            owner: Some(self.owner.into()),
            queue: Some(batch.terms.queue.clone()),
            submit_host: Some(self.host.into()),
            hosts: progress.host.iter().cloned().collect(),
            cpus: Some(batch.needs.resources.cpus),
            submitted: Some(batch.submitted),
            started: progress.started,
            ended: progress.ended,
            restarts: progress.restarts,
            usage: progress.usage,
            identity: None,
        })
    }
}
