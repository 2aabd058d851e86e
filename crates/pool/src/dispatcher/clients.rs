//! The dispatcher's side of its clients' connections.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use drmaa_core::job::{JobKey, State, Status};
use drmaa_core::wire;

use super::job::{Batch, PoolTask, WaitReason};
use super::job_table::PoolJobTable;
use super::journal::Record;
use super::socket::BufferedSocket;
use super::workers::Workers;
use crate::protocol::{Found, Reply, Request, VERSION};

/// A watching client gets a burst of notifications at once, and after that one in each such interval.
const NOTIFY_INTERVAL: Duration = Duration::from_millis(20);
const NOTIFY_BURST: u32 = 16;
/// An ended job is listed for this long, as it is by default in Slurm.
const LISTED_SECONDS: i64 = 300;

pub struct ClientConnection {
    pub socket: BufferedSocket,
    watch: Option<Watch>,
}

struct Watch {
    /// The position in the list of changes at the last notification.
    notified_at: u64,
    /// The earliest time for the next notification.
    not_before: Instant,
}

/// Answers requests.
pub struct RequestHandler<'a> {
    pub table: &'a mut PoolJobTable,
    pub workers: &'a mut Workers,
    pub owner: &'a str,
    pub host: &'a str,
}

impl ClientConnection {
    pub fn greet(mut socket: BufferedSocket) -> Self {
        let _ = wire::send(&mut socket.outbox, &VERSION);
        Self { socket, watch: None }
    }

    /// Answers what has arrived, unless the sender has given up waiting.
    pub fn serve(&mut self, handler: &mut RequestHandler) {
        self.socket.fill();
        let Some(header) = self.socket.inbox.first_chunk() else { return };
        let length = u32::from_le_bytes(*header) as usize;
        if self.socket.is_closed || length <= wire::MAX_MESSAGE && self.socket.inbox.len() < 4 + length {
            return;
        }
        let request = wire::receive(&mut &self.socket.inbox[..]);
        self.socket.inbox.clear();
        self.socket.inbox.shrink_to(64 << 10);
        match request {
            Ok(Request::Watch) => {
                self.watch = Some(Watch {
                    notified_at: u64::MAX,
                    not_before: Instant::now() - NOTIFY_INTERVAL * NOTIFY_BURST,
                })
            }
            Ok(request) => {
                self.socket.is_closed = wire::send(&mut self.socket.outbox, &handler.answer(request)).is_err()
            }
            Err(_) => self.socket.is_closed = true,
        }
    }

    /// Notifies a watching client if jobs have changed. If it is too early for that, it gives the time to try
    /// again.
    pub fn notify(&mut self, position: u64, now: Instant) -> Option<Instant> {
        let watch = self.watch.as_mut().filter(|watch| watch.notified_at != position)?;
        if now < watch.not_before {
            return Some(watch.not_before);
        }
        *watch = Watch {
            notified_at: position,
            not_before: watch.not_before.max(now - NOTIFY_INTERVAL * NOTIFY_BURST) + NOTIFY_INTERVAL,
        };
        self.socket.outbox.resize(1, 0);
        None
    }
}

impl RequestHandler<'_> {
    fn answer(&mut self, request: Request) -> Reply {
        match request {
            Request::Submit { submission, context, is_repeat } => {
                let mut batches = self.table.batches.iter().rev();
                let earlier =
                    is_repeat.then(|| batches.find(|(_, batch)| batch.token == submission.token)).flatten();
                let earlier = earlier.map(|(number, _)| *number);
                if earlier.is_none() && !self.table.contexts.contains_key(&submission.context) {
                    let Some(context) = context else { return Reply::NeedsContext };
                    self.table.journal.note(&Record::Context(submission.context, Cow::Borrowed(&context)));
                    self.table.add_context(submission.context, *context);
                }
                match earlier.map_or_else(|| self.table.submit(*submission), Ok) {
                    Ok(number) => {
                        let batch = &self.table.batches[&number];
                        let new = PoolTask {
                            progress: Batch::initial_progress(&batch.terms).into(),
                            wait: WaitReason::NotWaiting,
                        };
                        Reply::Submitted(number, self.status(batch, &new))
                    }
                    Err(error) => Reply::Refused(error),
                }
            }
            Request::Look { mut jobs, since } => {
                if let Some(since) = since {
                    let Some(changed) = self.table.changed_since(since) else { return Reply::OutOfDate };
                    jobs.extend(changed);
                    jobs.sort();
                    jobs.dedup();
                }
                Reply::Jobs(jobs.into_iter().map(|key| (key, self.find(key))).collect(), self.table.cursor)
            }
            Request::Control(jobs, action) => {
                let mut refused = Vec::new();
                for job in jobs {
                    match self.table.control(job, action) {
                        Ok(message) => message.iter().for_each(|message| self.workers.tell(job, message)),
                        Err(error) => refused.push((job, error)),
                    }
                }
                Reply::Controlled(refused)
            }
            Request::List => {
                let now = self.table.clock.now();
                let is_recent = |ended| self.table.clock.age(ended, now) <= LISTED_SECONDS;
                let all = self.table.batches.iter().flat_map(|(number, batch)| batch.keys(*number));
                let listed = all.filter(|(_, task)| task.progress.ended.is_none_or(is_recent));
                Reply::Jobs(listed.map(|(key, _)| (key, self.find(key))).collect(), self.table.cursor)
            }
            Request::Workers | Request::Watch => Reply::Workers(self.workers.summaries()),
        }
    }

    fn find(&self, key: JobKey) -> Found {
        match self.table.get(key) {
            Some((batch, task)) => Found::Here(self.status(batch, task)),
            None => self.table.dir.other_owner(key.number).map_or(Found::Nowhere, Found::Elsewhere),
        }
    }

    fn status(&self, batch: &Batch, task: &PoolTask) -> Arc<Status> {
        let progress = &task.progress;
        let reason = match task.wait {
            WaitReason::NotWaiting if matches!(progress.state, State::Held(_)) => {
                Some("held by the user".into())
            }
            WaitReason::NotWaiting => progress.reason.clone(),
            WaitReason::StartTime => Some("waiting for its start time".into()),
            WaitReason::Dependency => Some("waiting for its dependency".into()),
            WaitReason::ImpossibleDependency => Some("its dependency can never be met".into()),
            WaitReason::ArrayLimit => Some("waiting for other tasks of its array to end".into()),
            WaitReason::Worker => {
                self.table.journal.trouble.clone().or_else(|| Some(self.workers.explain(&batch.needs)))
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
