//! How a proxy serves its clients without a dispatcher: from the pool's files, and by seeing that one is on its way.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::{Action, JobKey};
use drmaa_core::sys::host;

use super::job_queue::{JobQueue, unreadable};
use crate::dispatcher::queries::Queries;
use crate::dispatcher::view::{Stamp, View};
use crate::inbox::{self, Entry};
use crate::pool_dir::PoolDir;
use crate::protocol::{Reply, Request};
use crate::provider::Provider;
use crate::work::{Context, Digest, NumberedSubmission};

/// After reading the files, it waits this many times as long as that took.
const READING_SHARE: u32 = 10;

pub struct Offline {
    pool: PoolDir,
    view: Option<(View, Stamp)>,
    next_reading: Instant,
    inbox: inbox::Writer,
    queue: JobQueue,
    /// Work waits, and has no dispatcher job that it can count on.
    lacks_a_dispatcher: bool,
}

impl Offline {
    pub fn new(provider: &'static dyn Provider, pool: PoolDir) -> Self {
        let (inbox, queue) = (inbox::Writer::new(pool.inbox()), JobQueue::new(provider, pool.clone()));
        Self { pool, view: None, next_reading: Instant::now(), inbox, queue, lacks_a_dispatcher: false }
    }

    pub fn lacks_a_dispatcher(&self) -> bool {
        self.lacks_a_dispatcher
    }

    pub fn finish_file(&mut self) {
        self.inbox.finish();
    }

    /// Waits for what the scheduler has been asked to do.
    pub fn finish(&mut self) {
        self.queue.finish();
    }

    /// Keeps a copy of a submission that is on its way to the dispatcher.
    pub fn keep(&mut self, numbered: &NumberedSubmission, context: &Context) -> io::Result<()> {
        self.view = None;
        let entry = Entry::Submit(Box::new(numbered.clone()));
        self.inbox.append_lazily(&[entry], Some((numbered.submission.context, context)))
    }

    /// For when the dispatcher answers.
    pub fn close(&mut self) {
        (self.view, self.lacks_a_dispatcher) = (None, false);
        self.inbox.finish();
    }

    /// Reads the files if they have changed, and gets a dispatcher if one is needed. Tells whether they have.
    pub fn refresh(&mut self) -> bool {
        let has_changed = Instant::now() >= self.next_reading && self.read().unwrap_or(false);
        if let Some((view, stamp)) = &self.view {
            let was_idle =
                stamp.owner().and_then(|owner| owner.departure.as_ref()).is_some_and(|left| left.was_idle);
            let is_needed = (view.has_unread || !was_idle) && view.has_unfinished();
            self.lacks_a_dispatcher = false;
            if is_needed {
                self.ensure_dispatcher(false);
            }
        }
        has_changed
    }

    fn read(&mut self) -> io::Result<bool> {
        let (began, stamp) = (Instant::now(), Stamp::of(&self.pool, self.inbox.current_file())?);
        if self.view.as_ref().is_some_and(|(_, then)| *then == stamp) {
            return Ok(false);
        }
        self.view = Some((View::read(&self.pool)?, stamp));
        self.next_reading = Instant::now() + READING_SHARE * began.elapsed().min(Duration::from_secs(1));
        Ok(true)
    }

    fn view(&mut self) -> &mut View {
        &mut self.view.as_mut().expect("each request reads the files first").0
    }

    pub fn answer(&mut self, request: Request, contexts: &HashMap<Digest, Context>) -> Reply {
        let knows_the_jobs = self.view.as_ref().is_some_and(|(view, _)| {
            !matches!(request, Request::Control(..) | Request::List)
                && request.numbers().iter().all(|number| view.table.batches.contains_key(number))
        });
        if !knows_the_jobs && let Err(error) = self.read() {
            return Reply::Refused(unreadable(&self.pool, &error));
        }
        match request {
            Request::SubmitNumbered(numbered, _) => {
                let context = &contexts[&numbered.submission.context];
                self.submit(*numbered, context).unwrap_or_else(Reply::Refused)
            }
            Request::Control(jobs, action) => self.control(jobs, action).unwrap_or_else(Reply::Refused),
            Request::Look { jobs, since } => self.query(|queries| queries.look(jobs, since)),
            Request::List => self.query(|queries| queries.list(host::now())),
            Request::Tasks(arrays) => self.query(|queries| queries.tasks(&arrays)),
            Request::Find(token) => self.query(|queries| queries.find(token)),
            Request::Workers | Request::Watch | Request::Submit { .. } => {
                Reply::Workers(self.queue.summaries())
            }
        }
    }

    fn query(&mut self, ask: impl FnOnce(Queries) -> Reply) -> Reply {
        if !self.queue.is_known() {
            self.refresh();
        }
        let reason = self.queue.explain();
        ask(Queries { table: &self.view().table, explain: &|_| reason.clone() })
    }

    fn submit(&mut self, numbered: NumberedSubmission, context: &Context) -> Result<Reply> {
        let table = &self.view().table;
        let earlier = table.earlier_number(&numbered.submission, Some(numbered.number), numbered.is_repeat);
        let number = earlier.unwrap_or(numbered.number);
        if earlier.is_none() {
            table.check(&numbered.submission, numbered.time)?;
            if !self.queue.is_known() {
                self.queue.ensure(true)?;
            }
            let (entry, digest) = (Entry::Submit(Box::new(numbered.clone())), numbered.submission.context);
            self.inbox
                .append(&[entry], Some((digest, context)))
                .map_err(|error| self.pool.unwritable(&error))?;
            self.view().add(numbered);
        }
        if self.view().has_unread {
            self.ensure_dispatcher(true);
        }
        Ok(self.query(|queries| queries.submitted(number)))
    }

    fn control(&mut self, mut jobs: Vec<JobKey>, action: Action) -> Result<Reply> {
        let (view, mut refused) = (self.view(), Vec::new());
        let check = |job| {
            view.table.check_action(job, action)?;
            if view.is_at_rest && matches!(action, Action::Suspend | Action::Resume) {
                let why = format!("can't {action} job {job} until the next dispatcher has started");
                return Err(ErrorKind::Communication.because(why));
            }
            Ok(())
        };
        jobs.retain(|&job| check(job).map_err(|error| refused.push((job, error))).is_ok());
        if !jobs.is_empty() {
            self.inbox
                .append(&[Entry::Control(jobs, action)], None)
                .map_err(|error| self.pool.unwritable(&error))?;
            self.inbox.finish();
            self.read().map_err(|error| unreadable(&self.pool, &error))?;
            if self.view().has_unfinished() {
                self.ensure_dispatcher(true);
            } else {
                self.queue.withdraw();
            }
        }
        Ok(Reply::Controlled(refused))
    }

    fn ensure_dispatcher(&mut self, is_urgent: bool) {
        self.lacks_a_dispatcher = self.queue.ensure(is_urgent).is_err() || !self.queue.is_settled();
    }
}
