//! One session's jobs. Every change of a job's state goes through [`JobTable::update`].

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::missing;
use super::retry::PendingTerminations;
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
    pub set_at: Instant,
    /// Its status is known to be out of date.
    pub stale: bool,
    pub reaped: bool,
    /// It is lost, and `missing_jobs` says to reveal that.
    is_undetermined: bool,
    /// The next wait for it must reveal that by an error.
    must_fail_wait: bool,
    /// The start of its first run.
    first_start: Option<i64>,
    /// This process, or another that shares the stored session, has asked for its end.
    is_terminating: bool,
    /// The backend has been asked what it used.
    pub measured: bool,
    last_action: Option<Action>,
    /// Its end has been reported to the caller.
    reported: bool,
}

/// What a stored session keeps of a job. The fields are those of [`Entry`].
#[derive(Clone, Debug, PartialEq)]
pub struct JobRecord {
    pub status: Arc<Status>,
    pub first_start: Option<i64>,
    pub is_undetermined: bool,
    pub is_terminating: bool,
}

/// Where a new status comes from.
#[derive(Clone, Copy, PartialEq)]
enum StatusSource {
    Scheduler,
    /// The first outcome that any process stores is the one that counts, so it replaces one that is only in memory.
    Storage {
        is_undetermined: bool,
    },
}

pub struct JobTable {
    pub config: Arc<Config>,
    /// Its members are stored, so none is dropped, and a lost one shows by its state instead of by an error.
    pub is_stored: bool,
    /// A job has changed since the thread that stores them last woke. Taking the changes doesn't clear it.
    pub needs_saving: bool,
    entries: OrderedMap<JobId, Entry>,
    unfinished: OrderedSet<JobId>,
    /// Members that have ended and are not reaped.
    reapable: OrderedSet<JobId>,
    unfinished_members: usize,
    /// Jobs whose end has been reported to the caller, oldest first. Only these are ever dropped.
    reported: VecDeque<JobId>,
    /// The largest number of jobs that were unreported at one time.
    peak: usize,
    /// What is kept of the last reaped job. The next one shares it if it has the same outcome, which saves
    /// memory.
    reaped_status: Arc<Status>,
    /// Every change since the caller last asked, once it has asked for them to be recorded.
    pub changes: Option<Vec<(JobId, Arc<Status>)>>,
    /// The jobs that have been lost and are not in the log yet.
    pub newly_lost: Vec<JobId>,
    pub pending_terminations: PendingTerminations,
}

impl JobTable {
    pub fn new(config: Arc<Config>) -> Self {
        Self {
            config,
            is_stored: false,
            needs_saving: false,
            entries: OrderedMap::default(),
            unfinished: OrderedSet::default(),
            reapable: OrderedSet::default(),
            unfinished_members: 0,
            reported: VecDeque::new(),
            peak: 0,
            reaped_status: Arc::default(),
            changes: None,
            newly_lost: Vec::new(),
            pending_terminations: PendingTerminations::default(),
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

    /// Whether the table has a job or an array with this number whose end the caller has not been given yet.
    pub fn is_taken(&self, id: &JobId) -> bool {
        self.with_number(id).any(|(other, entry)| other.reuse == id.reuse && !entry.reported)
    }

    /// The id under which a job that has just been submitted is a member already. Another caller may have adopted
    /// it while the scheduler's answer was on its way.
    pub fn id_if_adopted(&self, id: &JobId, status: &Status) -> Option<&JobId> {
        let tag_of = |status: &Status| status.identity.as_ref()?.tag;
        let tag = tag_of(status)?;
        let is_it = |entry: &Entry| entry.origin == Origin::Member && tag_of(&entry.status) == Some(tag);
        self.with_number(id).find(|(_, entry)| is_it(entry)).map(|(id, _)| id)
    }

    fn with_number(&self, id: &JobId) -> impl Iterator<Item = (&JobId, &Entry)> + use<'_> {
        let first = JobId { task: None, reuse: 0, ..id.clone() };
        let from_number = self.entries.iter_from(&first);
        from_number
            .take_while(move |(other, _)| (&other.cluster, other.number) == (&first.cluster, first.number))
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
            first_start: status.started,
            status,
            origin,
            set_at: now,
            stale: false,
            reaped: false,
            is_undetermined: false,
            must_fail_wait: false,
            is_terminating: false,
            measured: false,
            last_action: None,
            reported: false,
        };
        self.entries.insert(id.clone(), entry);
        self.peak = self.peak.max(self.entries.len().saturating_sub(self.reported.len()));
        if origin != Origin::Member {
            self.mark_reported(&id);
        }
    }

    pub fn remove(&mut self, id: &JobId) {
        let Some(entry) = self.entries.remove(id) else { return };
        self.reapable.remove(id);
        if self.unfinished.remove(id).is_some() {
            self.unfinished_members -= usize::from(entry.origin == Origin::Member);
        }
    }

    /// Gives a job a new status, and tells whether its state changed. The scheduler can't change an outcome.
    fn update(&mut self, id: &JobId, mut status: Arc<Status>, source: StatusSource) -> bool {
        let Some(entry) = self.entries.get_mut(id) else { return false };
        match source {
            StatusSource::Storage { is_undetermined } => entry.is_undetermined = is_undetermined,
            _ if entry.status.has_ended() => return false,
            _ if entry.is_terminating && missing::was_given_up(&status) => {
                status = missing::cancelled(&status)
            }
            _ => {
                entry.is_undetermined = missing::must_reveal(&entry.status, &status, self.config.missing_jobs)
            }
        }
        if source == StatusSource::Scheduler && missing::was_given_up(&status) {
            self.newly_lost.push(id.clone());
        }
        // A scheduler need not record who suspended a job.
        if status.state == State::Suspended(Actor::System) && entry.last_action == Some(Action::Suspend) {
            Arc::make_mut(&mut status).state = State::Suspended(Actor::User);
        }
        let changed = (status.state, status.restarts) != (entry.status.state, entry.status.restarts);
        if let Some(changes) = self.changes.as_mut().filter(|_| changed && source == StatusSource::Scheduler)
        {
            changes.push((id.clone(), status.clone()));
            self.needs_saving = true;
        }
        (entry.first_start, entry.status) = (entry.first_start.or(status.started), status);
        if entry.status.has_ended() && self.unfinished.remove(id).is_some() {
            if entry.origin == Origin::Member {
                self.unfinished_members -= 1;
                self.reapable.insert(id.clone(), ());
            } else {
                self.mark_reported(id);
            }
        }
        changed
    }

    pub fn record(&self, id: &JobId) -> Option<JobRecord> {
        let Entry { ref status, first_start, is_undetermined, is_terminating, .. } = *self.member(id)?;
        Some(JobRecord { status: status.clone(), first_start, is_undetermined, is_terminating })
    }

    pub fn member(&self, id: &JobId) -> Option<&Entry> {
        self.entries.get(id).filter(|entry| entry.origin == Origin::Member)
    }

    /// Takes in what another process has stored of a job. The stored status is used only if it has an outcome, or
    /// shows a start that this process hasn't seen. Tells whether nothing is left to store.
    pub fn merge(&mut self, id: &JobId, stored: JobRecord, now: Instant) -> bool {
        let is_new = self.member(id).is_none();
        if is_new {
            self.insert(id.clone(), stored.status.clone(), Origin::Member, now);
        }
        let Some(entry) = self.entries.get_mut(id) else { return false };
        let JobRecord { status, first_start, is_undetermined, is_terminating } = stored;
        let stored_is_newer =
            is_new || status.has_ended() || status.has_left_queue() && !entry.status.has_left_queue();
        let has_nothing_to_store =
            stored_is_newer && (is_terminating || !entry.is_terminating || status.has_ended());
        entry.first_start = first_start.or(entry.first_start);
        entry.is_terminating |= is_terminating;
        if stored_is_newer {
            entry.measured |= status.usage != Usage::default();
            self.update(id, status, StatusSource::Storage { is_undetermined });
            self.mark_stale(id, now);
        } else if entry.is_terminating && missing::was_given_up(&entry.status) {
            let status = missing::cancelled(&entry.status);
            self.update(id, status, StatusSource::Storage { is_undetermined: false });
        }
        has_nothing_to_store
    }

    /// Tells whether the job is unfinished, so that this is worth storing.
    pub fn set_terminating(&mut self, id: &JobId, is_terminating: bool) -> bool {
        let entry = self.entries.get_mut(id).filter(|entry| !entry.status.has_ended());
        entry.map(|entry| entry.is_terminating = is_terminating).is_some()
    }

    /// Takes in what a poll that began at `began` found. Tells whether the state changed.
    pub fn apply(&mut self, job: &Tracked, report: &Report, began: Instant) -> bool {
        let id = &job.id;
        let is_meant = |entry: &&mut Entry| !entry.status.has_ended() && job.is_job_of(&entry.status);
        let Some(entry) = self.entries.get_mut(id).filter(is_meant) else { return false };
        // An end is final however early the poll began, and so is a disappearance.
        if entry.set_at > began && matches!(report, Report::Known(status) if !status.has_ended()) {
            return false;
        }
        entry.stale = false;
        let status = match report {
            Report::Known(status) => status.clone(),
            Report::Missing => {
                let status = missing::conclude(&entry.status, entry.last_action, self.config.missing_jobs);
                entry.must_fail_wait =
                    !self.is_stored && missing::must_reveal(&entry.status, &status, self.config.missing_jobs);
                entry.measured = true;
                Arc::new(status)
            }
        };
        self.update(id, status, StatusSource::Scheduler)
    }

    /// Notes that a job is about to be terminated: it may vanish before the scheduler's answer is back.
    pub fn note_action(&mut self, id: &JobId, action: Option<Action>) -> Option<Action> {
        std::mem::replace(&mut self.entries.get_mut(id)?.last_action, action)
    }

    /// Notes that the scheduler accepted an action.
    pub fn on_controlled(&mut self, id: &JobId, action: Action, now: Instant) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        (entry.set_at, entry.last_action) = (now, Some(action));
        match action.leads_to() {
            // An administrator's hold outlasts a user's, and a release can already have led to a start.
            Some(state)
                if action.applies_to(entry.status.state)
                    && !(action == Action::Hold && matches!(entry.status.state, State::Held(_))) =>
            {
                let status = Status { state, reason: None, ..Status::clone(&entry.status) };
                self.update(id, Arc::new(status), StatusSource::Scheduler);
            }
            _ => entry.stale = true,
        }
    }

    /// Notes that a job's status can't be trusted until the next poll.
    pub fn mark_stale(&mut self, id: &JobId, now: Instant) {
        if let Some(entry) = self.entries.get_mut(id) {
            (entry.set_at, entry.stale) = (now, true);
        }
    }

    pub fn set_usage(&mut self, job: &Tracked, usage: Option<Usage>) {
        let is_meant = |entry: &&mut Entry| !entry.reaped && job.is_job_of(&entry.status);
        let Some(entry) = self.entries.get_mut(&job.id).filter(is_meant) else { return };
        entry.measured = true;
        if let Some(usage) = usage {
            Arc::make_mut(&mut entry.status).usage = usage;
            if let Some(changes) = self.changes.as_mut().filter(|_| self.is_stored) {
                changes.push((job.id.clone(), entry.status.clone()));
                self.needs_saving = true;
            }
        }
    }

    /// Ended members that ran, and whose usage hasn't been asked for, beginning with those after `id`.
    pub fn unmeasured<'a>(&'a self, id: &'a JobId) -> impl Iterator<Item = &'a JobId> {
        (self
            .reapable
            .iter_from(id)
            .map(|(id, ())| id)
            .chain(self.reapable.keys().take_while(move |other| *other < id)))
        .filter(|id| !self.entries[id].measured && self.entries[id].status.started.is_some())
    }

    /// Whether a wait for this job must fail now. It does so once.
    pub fn take_wait_error(&mut self, id: &JobId) -> bool {
        self.entries.get_mut(id).is_some_and(|entry| std::mem::take(&mut entry.must_fail_wait))
    }

    /// Gives an ended job's status for the last time. Only its state is remembered.
    pub fn reap(&mut self, id: &JobId) -> Option<Arc<Status>> {
        let entry = self.entries.get_mut(id).filter(|entry| entry.status.has_ended() && !entry.reaped)?;
        entry.reaped = true;
        if self.reaped_status.state != entry.status.state {
            self.reaped_status = Arc::new(Status { state: entry.status.state, ..Status::default() });
        }
        let status = std::mem::replace(&mut entry.status, self.reaped_status.clone());
        self.reapable.remove(id);
        self.mark_reported(id);
        Some(status)
    }

    /// Notes that a job's end has been reported, so that it can be dropped later. A whole batch is always kept,
    /// however large, so that a caller can poll it to its end and then wait for each job.
    pub fn mark_reported(&mut self, id: &JobId) {
        let Some(entry) =
            self.entries.get_mut(id).filter(|entry| entry.status.has_ended() && !entry.reported)
        else {
            return;
        };
        if self.is_stored && entry.origin == Origin::Member {
            return;
        }
        entry.reported = true;
        self.reported.push_back(id.clone());
        if self.reported.len() > self.config.keep_ended_jobs.max(self.peak)
            && let Some(oldest) = self.reported.pop_front()
            && self.entries.get(&oldest).is_some_and(|entry| entry.reported)
        {
            self.remove(&oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::config::MissingJobs;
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
        let (mut table, id, now) = (JobTable::new(Arc::default()), JobId::new(1), Instant::now());
        table.insert(id.clone(), tagged(1), Origin::Member, now);
        for report in [known(DONE), Report::Missing] {
            assert!(!table.apply(&Tracked::new(id.clone(), tagged(2)), &report, now));
        }
        assert!(table.apply(&Tracked::new(id, tagged(1)), &known(DONE), now));
    }

    #[test]
    fn an_outcome_never_changes() {
        let (mut table, id, now) = (JobTable::new(Arc::default()), JobId::new(1), Instant::now());
        table.insert(id.clone(), Arc::default(), Origin::Member, now);
        assert!(table.apply(&id.clone().into(), &known(DONE), now));
        for report in [known(State::Queued), known(State::Ended(Outcome::exited(1))), Report::Missing] {
            assert!(!table.apply(&id.clone().into(), &report, now));
        }
        table.on_controlled(&id, Action::Hold, now);
        assert_eq!(table.get(&id).unwrap().status.state, DONE);
    }

    #[test]
    fn a_poll_from_before_a_control_call_does_not_undo_it() {
        let (mut table, id, before) = (JobTable::new(Arc::default()), JobId::new(1), Instant::now());
        table.insert(id.clone(), Arc::default(), Origin::Member, before);
        table.on_controlled(&id, Action::Hold, before + Duration::from_millis(1));
        assert!(!table.apply(&id.clone().into(), &known(State::Queued), before));
        assert_eq!(table.get(&id).unwrap().status.state, State::Held(Actor::User));
        table.on_controlled(&id, Action::Terminate, before + Duration::from_millis(2));
        assert!(table.apply(&id.clone().into(), &Report::Missing, before));
        assert_eq!(table.get(&id).unwrap().status.outcome().unwrap().to_string(), "cancelled");
    }

    #[test]
    fn a_lost_job_counts_as_cancelled_once_another_process_is_known_to_have_ended_it() {
        let config = Config { missing_jobs: MissingJobs::Reveal, ..Config::default() };
        let (mut table, id, now) = (JobTable::new(Arc::new(config)), JobId::new(1), Instant::now());
        table.insert(id.clone(), Arc::default(), Origin::Member, now);
        let queued = table.record(&id).unwrap();
        table.apply(&id.clone().into(), &Report::Missing, now);
        assert!(table.record(&id).unwrap().is_undetermined);
        assert!(!table.merge(&id, JobRecord { is_terminating: true, ..queued.clone() }, now));
        let record = table.record(&id).unwrap();
        assert_eq!(
            (record.status.outcome().unwrap().to_string(), record.is_undetermined),
            ("cancelled".into(), false)
        );
        // An outcome that was stored first still replaces it.
        assert!(table.merge(
            &id,
            JobRecord { status: Arc::new(Status { state: DONE, ..Status::default() }), ..queued },
            now
        ));
        assert_eq!((table.get(&id).unwrap().status.state, table.has_unfinished_members()), (DONE, false));
    }

    #[test]
    fn a_whole_batch_can_be_polled_and_then_reaped() {
        let (mut table, now) =
            (JobTable::new(Arc::new(Config { keep_ended_jobs: 10, ..Config::default() })), Instant::now());
        let ids: Vec<_> = (0..100).map(JobId::new).collect();
        for id in &ids {
            table.insert(id.clone(), Arc::default(), Origin::Member, now);
            table.apply(&id.clone().into(), &known(DONE), now);
        }
        ids.iter().for_each(|id| table.mark_reported(id));
        assert!(ids.iter().all(|id| table.reap(id).is_some()));
    }

    #[test]
    fn jobs_that_are_only_polled_are_dropped_and_others_kept() {
        let (mut table, now) =
            (JobTable::new(Arc::new(Config { keep_ended_jobs: 10, ..Config::default() })), Instant::now());
        for number in 0..1000 {
            let id = JobId::new(number);
            table.insert(id.clone(), Arc::default(), Origin::Member, now);
            table.apply(&id.clone().into(), &known(DONE), now);
            if number > 0 {
                table.mark_reported(&id);
            }
        }
        assert_eq!((table.entries.len(), table.reapable.len(), table.reported.len()), (11, 11, 10));
        assert_eq!(table.next_reapable(), Some(&JobId::new(0)));
    }
}
