//! One session's jobs. Every change of a job's state goes through [`JobSet::update`].

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::missing;
use crate::backend::{Report, Tracked};
use crate::config::Config;
use crate::job::{Action, Actor, JobId, State, Status, Usage};
use crate::ordered::{OrderedMap, OrderedSet};

/// How the session came to know a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Submitted or restored: the wildcard ids cover it.
    Member,
    /// The caller named it.
    Adopted,
    /// The caller named it, and the scheduler has never heard of it.
    Unknown,
}

#[derive(Debug)]
pub struct Entry {
    pub status: Arc<Status>,
    pub origin: Origin,
    /// When its status was last set by anything but a poll. A poll that began earlier is out of date for it.
    pub touched: Instant,
    /// Its status is known to be out of date.
    pub stale: bool,
    pub reaped: bool,
    /// It is missing, and the policy says that a wait must tell so.
    pub owes_error: bool,
    /// The backend has been asked what it used.
    pub measured: bool,
    last_action: Option<Action>,
    /// The caller has been told of its end.
    told: bool,
}

pub struct JobSet {
    pub config: Arc<Config>,
    entries: OrderedMap<JobId, Entry>,
    unfinished: OrderedSet<JobId>,
    /// Members that have ended and are not reaped.
    reapable: OrderedSet<JobId>,
    unfinished_members: usize,
    /// Jobs whose end the caller has been told, oldest first. Only these are ever dropped.
    told: VecDeque<JobId>,
    /// The most jobs at once whose end the caller had yet to be told.
    peak: usize,
    /// What was kept of the last job reaped, for the next to share if it ended alike.
    remainder: Arc<Status>,
    /// Every change since the caller last asked, once it has asked for them to be recorded.
    pub changes: Option<Vec<(JobId, Arc<Status>)>>,
}

impl JobSet {
    pub fn new(config: Arc<Config>) -> Self {
        Self {
            config,
            entries: OrderedMap::default(),
            unfinished: OrderedSet::default(),
            reapable: OrderedSet::default(),
            unfinished_members: 0,
            told: VecDeque::new(),
            peak: 0,
            remainder: Arc::default(),
            changes: None,
        }
    }

    pub fn get(&self, id: &JobId) -> Option<&Entry> {
        self.entries.get(id)
    }

    pub fn unfinished(&self) -> &OrderedSet<JobId> {
        &self.unfinished
    }

    pub fn tracked(&self, id: &JobId) -> Option<Tracked> {
        Some(Tracked::new(id.clone(), self.entries.get(id)?.status.clone()))
    }

    /// Whether the caller may still mean an earlier job by this id.
    pub fn is_taken(&self, id: &JobId) -> bool {
        self.entries.get(id).is_some_and(|entry| !entry.told)
    }

    /// The members that are not reaped.
    pub fn members(&self) -> Vec<JobId> {
        let unfinished = self.unfinished.keys().filter(|id| self.entries[id].origin == Origin::Member);
        let mut members: Vec<_> = unfinished.chain(self.reapable.keys()).cloned().collect();
        members.sort();
        members
    }

    pub fn next_reapable(&self) -> Option<&JobId> {
        self.reapable.first_key()
    }

    pub fn has_unfinished_members(&self) -> bool {
        self.unfinished_members > 0
    }

    pub fn insert(&mut self, id: JobId, status: Arc<Status>, origin: Origin, now: Instant) {
        self.remove(&id);
        if !status.has_ended() {
            self.unfinished.insert(id.clone(), ());
            self.unfinished_members += usize::from(origin == Origin::Member);
        } else if origin == Origin::Member {
            self.reapable.insert(id.clone(), ());
        }
        let entry = Entry {
            status,
            origin,
            touched: now,
            stale: false,
            reaped: false,
            owes_error: false,
            measured: false,
            last_action: None,
            told: false,
        };
        self.entries.insert(id.clone(), entry);
        self.peak = self.peak.max(self.entries.len().saturating_sub(self.told.len()));
        if origin != Origin::Member {
            self.mark_told(&id);
        }
    }

    pub fn remove(&mut self, id: &JobId) {
        let Some(entry) = self.entries.remove(id) else { return };
        self.reapable.remove(id);
        if self.unfinished.remove(id).is_some() {
            self.unfinished_members -= usize::from(entry.origin == Origin::Member);
        }
    }

    /// Gives a job a new status, unless it has its outcome. Tells whether the state changed.
    fn update(&mut self, id: &JobId, mut status: Arc<Status>) -> bool {
        let Some(entry) = self.entries.get_mut(id).filter(|entry| !entry.status.has_ended()) else {
            return false;
        };
        // Slurm doesn't record who suspended a job.
        if status.state == State::Suspended(Actor::System) && entry.last_action == Some(Action::Suspend) {
            Arc::make_mut(&mut status).state = State::Suspended(Actor::User);
        }
        let changed = (status.state, status.restarts) != (entry.status.state, entry.status.restarts);
        if let Some(changes) = self.changes.as_mut().filter(|_| changed) {
            changes.push((id.clone(), status.clone()));
        }
        entry.status = status;
        if entry.status.has_ended() {
            self.unfinished.remove(id);
            if entry.origin == Origin::Member {
                self.unfinished_members -= 1;
                self.reapable.insert(id.clone(), ());
            } else {
                self.mark_told(id);
            }
        }
        changed
    }

    /// Takes in what a poll that began at `began` found. Tells whether the state changed.
    pub fn apply(&mut self, job: &Tracked, report: &Report, began: Instant) -> bool {
        let id = &job.id;
        let is_meant = |entry: &&mut Entry| !entry.status.has_ended() && job.is_job_of(&entry.status);
        let Some(entry) = self.entries.get_mut(id).filter(is_meant) else { return false };
        // An end is final however early the poll began, and so is a disappearance.
        if entry.touched > began && matches!(report, Report::Known(status) if !status.has_ended()) {
            return false;
        }
        entry.stale = false;
        let status = match report {
            Report::Known(status) => status.clone(),
            Report::Missing => {
                let (status, owes_error) =
                    missing::conclude(&entry.status, entry.last_action, self.config.missing_jobs);
                (entry.owes_error, entry.measured) = (owes_error, true);
                Arc::new(status)
            }
        };
        self.update(id, status)
    }

    /// Notes that a job is about to be terminated: it may vanish before the scheduler's answer is back.
    pub fn expect(&mut self, id: &JobId, action: Option<Action>) -> Option<Action> {
        std::mem::replace(&mut self.entries.get_mut(id)?.last_action, action)
    }

    /// Notes that the scheduler accepted an action.
    pub fn controlled(&mut self, id: &JobId, action: Action, now: Instant) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        (entry.touched, entry.last_action) = (now, Some(action));
        match action.leads_to() {
            // An administrator's hold outlasts a user's, and a release can already have led to a start.
            Some(state)
                if action.applies_to(entry.status.state)
                    && !(action == Action::Hold && matches!(entry.status.state, State::Held(_))) =>
            {
                let status = Status { state, reason: None, ..Status::clone(&entry.status) };
                self.update(id, Arc::new(status));
            }
            _ => entry.stale = true,
        }
    }

    /// Notes that a job's status can't be trusted until the next poll.
    pub fn doubt(&mut self, id: &JobId, now: Instant) {
        if let Some(entry) = self.entries.get_mut(id) {
            (entry.touched, entry.stale) = (now, true);
        }
    }

    pub fn set_usage(&mut self, job: &Tracked, usage: Option<Usage>) {
        let is_meant = |entry: &&mut Entry| !entry.reaped && job.is_job_of(&entry.status);
        let Some(entry) = self.entries.get_mut(&job.id).filter(is_meant) else { return };
        entry.measured = true;
        if let Some(usage) = usage {
            Arc::make_mut(&mut entry.status).usage = usage;
        }
    }

    /// Ended members that ran, and whose usage hasn't been asked for.
    pub fn unmeasured(&self) -> impl Iterator<Item = &JobId> {
        self.reapable
            .keys()
            .filter(|id| !self.entries[id].measured && self.entries[id].status.started.is_some())
    }

    /// Whether a wait for this job must fail now. It does so once.
    pub fn take_owed_error(&mut self, id: &JobId) -> bool {
        self.entries.get_mut(id).is_some_and(|entry| std::mem::take(&mut entry.owes_error))
    }

    /// Gives an ended job's status for the last time. Only its state is remembered.
    pub fn reap(&mut self, id: &JobId) -> Option<Arc<Status>> {
        let entry = self.entries.get_mut(id).filter(|entry| entry.status.has_ended() && !entry.reaped)?;
        entry.reaped = true;
        if self.remainder.state != entry.status.state {
            self.remainder = Arc::new(Status { state: entry.status.state, ..Status::default() });
        }
        let status = std::mem::replace(&mut entry.status, self.remainder.clone());
        self.reapable.remove(id);
        self.mark_told(id);
        Some(status)
    }

    /// Lets an ended job be dropped in time. A whole batch is always kept, however large, so that a caller
    /// can poll it to its end and then wait for each job.
    pub fn mark_told(&mut self, id: &JobId) {
        let Some(entry) = self.entries.get_mut(id).filter(|entry| entry.status.has_ended() && !entry.told)
        else {
            return;
        };
        entry.told = true;
        self.told.push_back(id.clone());
        if self.told.len() > self.config.keep_ended_jobs.max(self.peak)
            && let Some(oldest) = self.told.pop_front()
            && self.entries.get(&oldest).is_some_and(|entry| entry.told)
        {
            self.remove(&oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::job::{Identity, Outcome};

    fn known(state: State) -> Report {
        Report::Known(Arc::new(Status { state, ..Status::default() }))
    }

    const DONE: State = State::Ended(Outcome::exited(0));

    #[test]
    fn a_report_on_another_job_with_the_same_id_is_passed_over() {
        let tagged = |tag| {
            let identity = Some(Arc::new(Identity { tag: Some(tag), ..Identity::default() }));
            Arc::new(Status { identity, ..Status::default() })
        };
        let (mut set, id, now) = (JobSet::new(Arc::default()), JobId::new(1), Instant::now());
        set.insert(id.clone(), tagged(1), Origin::Member, now);
        for report in [known(DONE), Report::Missing] {
            assert!(!set.apply(&Tracked::new(id.clone(), tagged(2)), &report, now));
        }
        assert!(set.apply(&Tracked::new(id, tagged(1)), &known(DONE), now));
    }

    #[test]
    fn an_outcome_never_changes() {
        let (mut set, id, now) = (JobSet::new(Arc::default()), JobId::new(1), Instant::now());
        set.insert(id.clone(), Arc::default(), Origin::Member, now);
        assert!(set.apply(&id.clone().into(), &known(DONE), now));
        for report in [known(State::Queued), known(State::Ended(Outcome::exited(1))), Report::Missing] {
            assert!(!set.apply(&id.clone().into(), &report, now));
        }
        set.controlled(&id, Action::Hold, now);
        assert_eq!(set.get(&id).unwrap().status.state, DONE);
    }

    #[test]
    fn a_poll_from_before_a_control_call_does_not_undo_it() {
        let (mut set, id, before) = (JobSet::new(Arc::default()), JobId::new(1), Instant::now());
        set.insert(id.clone(), Arc::default(), Origin::Member, before);
        set.controlled(&id, Action::Hold, before + Duration::from_millis(1));
        assert!(!set.apply(&id.clone().into(), &known(State::Queued), before));
        assert_eq!(set.get(&id).unwrap().status.state, State::Held(Actor::User));
        set.controlled(&id, Action::Terminate, before + Duration::from_millis(2));
        assert!(set.apply(&id.clone().into(), &Report::Missing, before));
        assert_eq!(set.get(&id).unwrap().status.outcome().unwrap().to_string(), "cancelled");
    }

    #[test]
    fn a_whole_batch_can_be_polled_and_then_reaped() {
        let (mut set, now) =
            (JobSet::new(Arc::new(Config { keep_ended_jobs: 10, ..Config::default() })), Instant::now());
        let ids: Vec<_> = (0..100).map(JobId::new).collect();
        for id in &ids {
            set.insert(id.clone(), Arc::default(), Origin::Member, now);
            set.apply(&id.clone().into(), &known(DONE), now);
        }
        ids.iter().for_each(|id| set.mark_told(id));
        assert!(ids.iter().all(|id| set.reap(id).is_some()));
    }

    #[test]
    fn jobs_that_are_only_polled_are_dropped_and_others_kept() {
        let (mut set, now) =
            (JobSet::new(Arc::new(Config { keep_ended_jobs: 10, ..Config::default() })), Instant::now());
        for number in 0..1000 {
            let id = JobId::new(number);
            set.insert(id.clone(), Arc::default(), Origin::Member, now);
            set.apply(&id.clone().into(), &known(DONE), now);
            if number > 0 {
                set.mark_told(&id);
            }
        }
        assert_eq!((set.entries.len(), set.reapable.len(), set.told.len()), (11, 11, 10));
        assert_eq!(set.next_reapable(), Some(&JobId::new(0)));
    }
}
