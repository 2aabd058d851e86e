//! How a proxy serves its clients without a dispatcher: from the pool's files, and by seeing that one is on its way.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::{Action, JobKey};
use drmaa_core::sys::host;

use super::job_queue::JobQueue;
use crate::dispatcher::queries::Queries;
use crate::dispatcher::view::{Stamp, View};
use crate::inbox::{self, Entry};
use crate::ownership::{Address, Departure, Owner, Ownership};
use crate::pool_dir::PoolDir;
use crate::protocol::{Found, Reply, Request};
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
    /// Work waits, and no dispatcher job could be had for it.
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
            self.lacks_a_dispatcher = is_needed && self.queue.ensure(false).is_err();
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
            return Reply::Refused(self.unreadable(&error));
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
            Request::Workers | Request::Watch | Request::Submit { .. } => {
                Reply::Workers(self.queue.summaries())
            }
        }
    }

    fn unreadable(&self, error: &io::Error) -> Error {
        ErrorKind::Communication
            .because(format!("can't read the pool in {}: {error}", self.pool.folder().display()))
    }

    fn query(&mut self, ask: impl FnOnce(Queries) -> Reply) -> Reply {
        if !self.queue.is_known() {
            self.refresh();
        }
        let (reason, pool) = (self.queue.explain(), self.pool.clone());
        let view = self.view();
        let mut reply = ask(Queries { table: &view.table, explain: &|_| reason.clone() });
        if let Reply::Jobs(jobs, _) = &mut reply {
            // The dispatcher may have a job that this machine can't see in its journal yet.
            for (key, found) in
                jobs.iter_mut().filter(|(_, found)| matches!(found, Found::Nowhere) && !view.is_at_rest)
            {
                if !view.table.batches.contains_key(&key.number) {
                    *found = pool.owner_of(key.number).map_or(Found::Nowhere, Found::Elsewhere);
                }
            }
        }
        reply
    }

    fn submit(&mut self, numbered: NumberedSubmission, context: &Context) -> Result<Reply> {
        let table = &self.view().table;
        let has_arrived = Some(numbered.number).filter(|number| table.batches.contains_key(number));
        let earlier =
            has_arrived.or_else(|| numbered.is_repeat.then(|| table.number_of(numbered.submission.token))?);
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
            self.lacks_a_dispatcher = self.queue.ensure(true).is_err();
        }
        Ok(self.query(|queries| queries.submitted(number)))
    }

    fn control(&mut self, mut jobs: Vec<JobKey>, action: Action) -> Result<Reply> {
        let (table, mut refused) = (&self.view().table, Vec::new());
        jobs.retain(|&job| {
            table.check_action(job, action).map_err(|error| refused.push((job, error))).is_ok()
        });
        if !jobs.is_empty() {
            self.inbox
                .append(&[Entry::Control(jobs, action)], None)
                .map_err(|error| self.pool.unwritable(&error))?;
            self.inbox.finish();
            self.read().map_err(|error| self.unreadable(&error))?;
            if self.view().has_unfinished() {
                self.lacks_a_dispatcher = self.queue.ensure(true).is_err();
            } else {
                let _ = self.withdraw_dispatcher_jobs();
            }
        }
        Ok(Reply::Controlled(refused))
    }

    /// Takes the dispatcher jobs out of the queue when they have nothing left to do. It goes about that as a dispatcher
    /// does when it leaves, so that no other machine goes on counting on them.
    fn withdraw_dispatcher_jobs(&mut self) -> io::Result<()> {
        let (owner, cancels) = (Owner::of(&self.pool)?, self.queue.waiting().map_err(io::Error::other)?);
        if !cancels.is_empty()
            && owner.as_ref().is_none_or(|owner| owner.departure.is_some())
            && let Some(claim) = Ownership::claim_after(&self.pool, owner.as_ref(), Address::default())?
        {
            let departure = Departure { was_idle: false, cancels };
            claim.leave(&departure)?;
            self.read()?;
            if !self.view().has_unfinished() && !claim.is_superseded {
                self.queue.cancel(&departure.cancels)?;
            }
        }
        Ok(())
    }
}
