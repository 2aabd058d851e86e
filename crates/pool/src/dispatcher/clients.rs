//! The dispatcher's side of its clients' requests.

use drmaa_core::job::{Action, JobKey};

use super::job_table::PoolJobTable;
use super::queries::Queries;
use super::workers::Workers;
use crate::protocol::{Reply, Request, WorkerSummary};
use crate::work::{Context, Submission};

pub struct RequestHandler<'a> {
    pub table: &'a mut PoolJobTable,
    pub workers: &'a mut Workers,
}

impl RequestHandler<'_> {
    pub fn answer(&mut self, request: Request) -> Reply {
        // Another machine may have put the job, or an earlier action, in the inbox a moment ago.
        let is_unknown = |number| !self.table.batches.contains_key(&number);
        if self.table.ownership.is_some()
            && (matches!(request, Request::Control(..)) || request.numbers().into_iter().any(is_unknown))
        {
            self.workers.read_inbox(self.table);
        }
        match request {
            Request::Submit { submission, context, is_repeat } => {
                self.submit(*submission, context, is_repeat, None)
            }
            Request::SubmitNumbered(it, context) => {
                self.submit(it.submission, context, it.is_repeat, Some(it.number))
            }
            Request::Look { jobs, since } => self.query(|queries| queries.look(jobs, since)),
            Request::Control(jobs, action) => self.control(jobs, action),
            Request::List => {
                let now = self.table.clock.now();
                self.query(|queries| queries.list(now))
            }
            Request::Tasks(arrays) => self.query(|queries| queries.tasks(&arrays)),
            Request::Find(token) => self.query(|queries| queries.find(token)),
            Request::Workers | Request::Watch => {
                let place = self.table.ownership.as_ref().and_then(|_| self.workers.provider.own_place());
                let own =
                    place.map(|(id, node)| WorkerSummary::of_dispatcher(&id, &format!("working, on {node}")));
                Reply::Workers(own.into_iter().chain(self.workers.summaries()).collect())
            }
        }
    }

    fn query(&self, ask: impl FnOnce(Queries) -> Reply) -> Reply {
        ask(Queries { table: self.table, explain: &|needs| self.workers.explain(needs) })
    }

    fn submit(
        &mut self,
        submission: Submission,
        context: Option<Box<Context>>,
        is_repeat: bool,
        number: Option<u64>,
    ) -> Reply {
        let earlier = self.table.earlier_number(&submission, number, is_repeat);
        if earlier.is_none() && !self.table.contexts.contains_key(&submission.context) {
            let Some(context) = context else { return Reply::NeedsContext };
            self.table.note_context(submission.context, *context);
        }
        match earlier.map_or_else(|| self.table.submit(submission, number), Ok) {
            Ok(number) => self.query(|queries| queries.submitted(number)),
            Err(error) => Reply::Refused(error),
        }
    }

    fn control(&mut self, jobs: Vec<JobKey>, action: Action) -> Reply {
        let refusal = |job| Some((job, self.workers.control(job, action, self.table).err()?));
        Reply::Controlled(jobs.into_iter().filter_map(refusal).collect())
    }
}
