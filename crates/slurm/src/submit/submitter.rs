//! Sends a submission so that it makes exactly one job, and finds out that job's identity.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::{Identity, JobId};
use drmaa_core::sys::sync::Mutex;

use super::reconcile::Reconciler;
use crate::api::SlurmApi;
use crate::transport::interface::{Sender, Sent, SubmitResult};
use crate::transport::squeue::Scope;

/// A controller can't lose its state, start again and give the number to another job within this time.
const NUMBER_IS_SAFE_FOR: Duration = Duration::from_secs(2);

const MAX_RECENT: usize = 10_000;

pub struct Submitter {
    api: Arc<dyn SlurmApi>,
    timeout: Duration,
    /// The latest jobs. A search can pass over them.
    recent: Mutex<VecDeque<(u64, Identity)>>,
}

impl Submitter {
    pub fn new(api: Arc<dyn SlurmApi>, timeout: Duration) -> Self {
        Self { api, timeout, recent: Mutex::default() }
    }

    /// `send` makes one request with a tag, the first of which is `token` if there is one. `give_up` gets each request
    /// that may still make a job that nobody wants. Somebody may want that of the token, if it `may_be_adopted`.
    pub fn submit_without_duplicates(
        &self,
        clusters: Option<&str>,
        token: Option<u64>,
        may_be_adopted: bool,
        send: impl FnMut(u64) -> Sent,
        mut give_up: impl FnMut(Reconciler),
    ) -> Result<(JobId, Identity)> {
        let mut with_token = None;
        let keep_or_give_up = |reconciler: Reconciler| match may_be_adopted && Some(reconciler.tag) == token {
            true => with_token = Some(reconciler),
            false => give_up(reconciler),
        };
        let result = self.send_until_answered(clusters, token, may_be_adopted, send, keep_or_give_up);
        // After such an error the token stays noted. Its job is held, and any process may adopt it.
        if !result.as_ref().is_err_and(Error::is_in_doubt) {
            with_token.into_iter().for_each(give_up);
        }
        result
    }

    fn send_until_answered(
        &self,
        clusters: Option<&str>,
        mut token: Option<u64>,
        may_be_adopted: bool,
        mut send: impl FnMut(u64) -> Sent,
        mut give_up: impl FnMut(Reconciler),
    ) -> Result<(JobId, Identity)> {
        let (api, mut may_repeat, (uid, _)) = (&*self.api, true, self.api.user()?);
        loop {
            let stays_held = may_be_adopted && token.is_some();
            let tag = token.take().unwrap_or_else(|| api.random());
            let mut reconciler = Reconciler::new(api, tag, clusters);
            let Sent { attempt, sender, session } = send(tag);
            let is_plain = sender == Sender::Slurm;
            let expected = Identity::new(Some(uid), Some(session), None).with_tag(Some(tag));
            let error = match attempt {
                SubmitResult::Accepted(id) if is_plain => {
                    self.remember(id.number, expected.clone().with_tag(None));
                    return Ok((id, expected));
                }
                SubmitResult::Accepted(id) => return Ok((id.clone(), self.identify(&id, expected))),
                SubmitResult::NotSent(error) => return Err(error),
                SubmitResult::Refused(error) => return Err(error.retryable()),
                SubmitResult::Unanswered(error) => error,
                SubmitResult::Unclear(error) => {
                    may_repeat = false;
                    error
                }
            };
            log::warn!("a submission got no answer, so its job is being searched for: {error}");
            reconciler.session = Some(session).filter(|session| is_plain && *session != 0);
            reconciler.checked.extend(self.recent.lock().iter().cloned());
            let doubt = match reconciler.find_job(api, self.timeout) {
                Ok(Some(found)) => return Ok(found),
                // The search sees only the caller's own jobs.
                Ok(None) if sender == Sender::OtherUser => {
                    Some("; it may have been submitted all the same".into())
                }
                Ok(None) => None,
                Err(why) => Some(format!("; it may have been submitted all the same ({why})")),
            };
            give_up(reconciler);
            if doubt.is_some() || !std::mem::take(&mut may_repeat) || api.is_closed() {
                let doubt = doubt.unwrap_or_default();
                let fate = match stays_held && error.kind == ErrorKind::Communication {
                    true => "it stays held until it is submitted again",
                    false => "it will be cancelled",
                };
                return Err(error.kind.because(format!("{error}{doubt}; should the job appear, {fate}")));
            }
        }
    }

    /// Looks at a job right after its submission, to learn whose it is.
    fn identify(&self, id: &JobId, expected: Identity) -> Identity {
        let asked = self.api.now();
        let records =
            self.api.list(id.cluster.as_deref(), &Scope::Numbers(vec![id.number])).unwrap_or_default();
        let seen =
            records.iter().find(|record| record.raw_number == id.number).map(|record| record.identity());
        let Some(seen) = seen.filter(|_| self.api.now() - asked < NUMBER_IS_SAFE_FOR) else {
            return Identity::new(None, expected.session, None).with_tag(expected.tag);
        };
        self.remember(id.number, seen.clone());
        seen.with_tag(expected.tag)
    }

    fn remember(&self, number: u64, identity: Identity) {
        let mut recent = self.recent.lock();
        recent.truncate(MAX_RECENT);
        recent.push_front((number, identity));
    }
}
