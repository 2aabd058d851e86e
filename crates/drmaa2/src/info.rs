//! A job as DRMAA 2 sees it: its states, its information, and filters.

use std::sync::Arc;

use drmaa_core::backend::Tracked;
use drmaa_core::job::{Actor, Cause, Ending, JobId, State, Status};
use drmaa_core::session::JobRecord;
use drmaa_core::sys::{host, signal};

use crate::values::{Attribute, Extras};

/// Numbered as in the C binding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobState {
    /// Lost for good.
    Undetermined,
    Queued,
    QueuedHeld,
    Running,
    Suspended,
    Requeued,
    RequeuedHeld,
    Done,
    Failed,
}

impl JobState {
    pub const ALL: [Self; 9] = [
        Self::Undetermined,
        Self::Queued,
        Self::QueuedHeld,
        Self::Running,
        Self::Suspended,
        Self::Requeued,
        Self::RequeuedHeld,
        Self::Done,
        Self::Failed,
    ];

    /// The states on the way to `goal`, which is the last, by the standard's transitions alone.
    /// A poll can miss some of them. `ran` tells whether the job has ever started.
    pub fn path_to(self, goal: Self, ran: bool) -> Vec<Self> {
        use JobState::*;
        let has_started = |state| !matches!(state, Queued | QueuedHeld);
        let goal = match goal {
            Queued if has_started(self) => Requeued,
            QueuedHeld if has_started(self) => RequeuedHeld,
            goal => goal,
        };
        let next = |state: &Self| match (*state, goal) {
            (Done | Failed | Undetermined, _) => None,
            _ if *state == goal => None,
            (_, Failed | Undetermined) if !ran || has_started(*state) => Some(goal),
            (QueuedHeld, _) => Some(Queued),
            (RequeuedHeld, _) | (Running, RequeuedHeld) => Some(Requeued),
            (Queued, QueuedHeld) | (Requeued, RequeuedHeld) | (Running, _) => Some(goal),
            (Queued | Requeued | Suspended, _) => Some(Running),
        };
        std::iter::successors(next(&self), next).collect()
    }
}

/// A job at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub status: Arc<Status>,
    /// The start of its first run, where an earlier status showed it.
    pub dispatched: Option<i64>,
    /// It is lost, and `missing_jobs` says to reveal that.
    pub undetermined: bool,
    /// Some process has asked for its end. If it vanishes after that, it was cancelled.
    pub terminating: bool,
}

impl Job {
    pub fn new(id: JobId, status: Arc<Status>) -> Self {
        Self { id, dispatched: status.started, status, undetermined: false, terminating: false }
    }

    pub(crate) fn of(id: JobId, record: JobRecord) -> Self {
        let JobRecord { status, first_start, is_undetermined, is_terminating } = record;
        Self {
            id,
            status,
            dispatched: first_start,
            undetermined: is_undetermined,
            terminating: is_terminating,
        }
    }

    pub(crate) fn record(&self) -> JobRecord {
        let (status, first_start) = (self.status.clone(), self.dispatched);
        JobRecord {
            status,
            first_start,
            is_undetermined: self.undetermined,
            is_terminating: self.terminating,
        }
    }

    pub(crate) fn tracked(&self) -> Tracked {
        Tracked::new(self.id.clone(), self.status.clone())
    }

    pub fn state(&self) -> JobState {
        match (self.status.state, self.status.restarts > 0) {
            _ if self.undetermined => JobState::Undetermined,
            (State::Queued, false) => JobState::Queued,
            (State::Queued, true) => JobState::Requeued,
            (State::Held(_), false) => JobState::QueuedHeld,
            (State::Held(_), true) => JobState::RequeuedHeld,
            (State::Running | State::Completing, _) => JobState::Running,
            (State::Suspended(_), _) => JobState::Suspended,
            (State::Ended(outcome), _) if outcome.is_success() => JobState::Done,
            (State::Ended(_), _) => JobState::Failed,
        }
    }

    pub fn sub_state(&self) -> Option<&'static str> {
        match self.status.state {
            State::Held(Actor::User) | State::Suspended(Actor::User) => Some("user"),
            State::Held(Actor::System) | State::Suspended(Actor::System) => Some("system"),
            State::Completing => Some("completing"),
            State::Ended(outcome) if outcome.cause != Cause::Finished => Some(outcome.cause.word()),
            _ => None,
        }
    }

    pub fn info(&self) -> JobInfo {
        self.info_at(host::now())
    }

    /// `now` is by the scheduler's clock.
    pub fn info_at(&self, now: i64) -> JobInfo {
        let (status, outcome) = (&*self.status, self.status.outcome());
        let ending = outcome.map(|outcome| outcome.ending);
        let mut extras = Extras::new();
        Attribute::NATIVE_STATE.set_in(&mut extras, status.native_state.as_ref());
        Attribute::REASON.set_in(&mut extras, status.reason.as_ref());
        Attribute::CAUSE.set_in(&mut extras, outcome.map(|outcome| outcome.cause.word()));
        Attribute::PEAK_MEMORY.set_in(&mut extras, status.usage.memory);
        Attribute::RESTARTS.set_in(&mut extras, Some(status.restarts).filter(|restarts| *restarts > 0));
        // The scheduler doesn't say how the CPUs of a job on several machines are divided.
        let slots = status.cpus.map(i64::from);
        let slots_each = slots.filter(|_| status.hosts.len() == 1);
        let until = if status.has_ended() { status.ended } else { Some(now) };
        JobInfo {
            id: Some(self.id.to_string()),
            name: status.name.clone(),
            exit_status: if let Some(Ending::Exited(status)) = ending { Some(status.into()) } else { None },
            signal: match ending {
                Some(Ending::Signalled { signal, .. }) => Some(signal::name(signal)),
                _ => None,
            },
            annotation: status.reason.clone().or_else(|| outcome.map(|outcome| outcome.to_string())),
            state: Some(self.state()),
            sub_state: self.sub_state().map(Into::into),
            machines: status.hosts.iter().map(|host| (host.clone(), slots_each)).collect(),
            submission_machine: status.submit_host.clone(),
            owner: status.owner.clone(),
            slots,
            queue: status.queue.clone(),
            wallclock_seconds: status
                .started
                .zip(until)
                .map(|(from, until)| until.saturating_sub(from).max(0)),
            cpu_seconds: status.usage.cpu_seconds.map(|seconds| seconds.round() as i64),
            submitted: status.submitted,
            dispatched: self.dispatched.or(status.started),
            finished: status.ended,
            extras,
        }
    }
}

/// A job's information, or a filter on it. In a filter, what is unset matches anything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobInfo {
    pub id: Option<String>,
    pub name: Option<String>,
    pub exit_status: Option<i32>,
    pub signal: Option<String>,
    pub annotation: Option<String>,
    pub state: Option<JobState>,
    pub sub_state: Option<String>,
    /// Each machine's name, and the slots on it.
    pub machines: Vec<(String, Option<i64>)>,
    pub submission_machine: Option<String>,
    pub owner: Option<String>,
    pub slots: Option<i64>,
    pub queue: Option<String>,
    pub wallclock_seconds: Option<i64>,
    pub cpu_seconds: Option<i64>,
    pub submitted: Option<i64>,
    pub dispatched: Option<i64>,
    pub finished: Option<i64>,
    pub extras: Extras,
}

impl JobInfo {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the filter needs figures that can take a query of their own.
    pub fn asks_for_usage(&self) -> bool {
        self.cpu_seconds.is_some() || Attribute::PEAK_MEMORY.value_in(&self.extras).is_some()
    }

    pub fn selects(&self, job: &Self) -> bool {
        fn equal<T: PartialEq>(wanted: &Option<T>, found: &Option<T>) -> bool {
            wanted.is_none() || wanted == found
        }
        // `None` sorts below every number: it asks for nothing, and it satisfies nothing else.
        let uses = |(name, slots): &(String, Option<i64>)| {
            job.machines.iter().any(|(used, used_slots)| used == name && used_slots >= slots)
        };
        equal(&self.id, &job.id)
            && equal(&self.name, &job.name)
            && equal(&self.exit_status, &job.exit_status)
            && equal(&self.signal, &job.signal)
            && equal(&self.state, &job.state)
            && equal(&self.sub_state, &job.sub_state)
            && equal(&self.submission_machine, &job.submission_machine)
            && equal(&self.owner, &job.owner)
            && equal(&self.slots, &job.slots)
            && equal(&self.queue, &job.queue)
            && self.machines.iter().all(uses)
            && job.wallclock_seconds >= self.wallclock_seconds
            && job.cpu_seconds >= self.cpu_seconds
            && job.submitted >= self.submitted
            && job.dispatched >= self.dispatched
            && job.finished >= self.finished
            && self.extras.iter().all(|(name, value)| job.extras.get(name) == Some(value))
    }
}

#[cfg(test)]
mod tests {
    use crate::info::JobState::{self, *};

    fn is_allowed(from: JobState, to: JobState) -> bool {
        let pairs =
            [(Queued, QueuedHeld), (Running, Suspended), (Running, Requeued), (Requeued, RequeuedHeld)];
        pairs.contains(&(from, to))
            || pairs.contains(&(to, from))
            || matches!((from, to), (Queued, Running) | (Running, Done) | (_, Failed | Undetermined))
    }

    #[test]
    fn every_path_keeps_to_the_standard() {
        for from in [Queued, QueuedHeld, Running, Suspended, Requeued, RequeuedHeld] {
            for (goal, ran) in JobState::ALL.into_iter().flat_map(|goal| [(goal, false), (goal, true)]) {
                let path = [vec![from], from.path_to(goal, ran)].concat();
                assert!(path.windows(2).all(|step| is_allowed(step[0], step[1])), "{path:?}");
                assert!(path.last() == Some(&goal) || matches!(goal, Queued | QueuedHeld), "{path:?}");
            }
        }
        assert_eq!(QueuedHeld.path_to(Failed, true), [Queued, Running, Failed]);
        assert_eq!(QueuedHeld.path_to(Failed, false), [Failed]);
        assert_eq!(Running.path_to(QueuedHeld, true), [Requeued, RequeuedHeld]);
        assert_eq!(Done.path_to(Failed, true), []);
    }
}
