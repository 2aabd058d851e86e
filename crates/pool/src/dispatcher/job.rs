//! A job as the dispatcher holds it, and what it records of a worker.

use std::rc::Rc;

use drmaa_core::job::{Actor, Array, JobKey, Outcome, State, Usage};
use serde::{Deserialize, Serialize};

use crate::work::{AllocationRequest, Digest, Requirements, SchedulingParams, WorkerSource};

/// What has become of one job so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub state: State,
    pub restarts: u32,
    pub host: Option<String>,
    pub started: Option<i64>,
    pub ended: Option<i64>,
    pub usage: Usage,
    pub reason: Option<String>,
}

impl Progress {
    pub fn outcome(&self) -> Option<Outcome> {
        if let State::Ended(outcome) = self.state { Some(outcome) } else { None }
    }

    /// It has not started, whether or not it is held.
    pub fn is_waiting(&self) -> bool {
        matches!(self.state, State::Queued | State::Held(_))
    }
}

#[derive(Clone)]
pub struct PoolTask {
    pub progress: Rc<Progress>,
    pub wait: WaitReason,
}

/// One submission: a job, or the tasks of an array.
pub struct Batch {
    pub token: u64,
    /// Its place in the order of submission. The numbers of several machines' jobs are in no such order.
    pub arrival: u64,
    pub submitted: i64,
    pub context: Digest,
    pub array: Option<Array>,
    pub terms: SchedulingParams,
    pub needs: Rc<Requirements>,
    pub program: Rc<[u8]>,
    pub tasks: Vec<PoolTask>,
    pub waiting: usize,
    pub unfinished: usize,
    pub failed: usize,
}

impl Batch {
    fn position(&self, task: Option<u32>) -> Option<usize> {
        match (&self.array, task) {
            (None, None) => Some(0),
            (Some(array), Some(index)) => array.indices.binary_search(&index).ok(),
            _ => None,
        }
    }

    pub fn task(&self, task: Option<u32>) -> Option<&PoolTask> {
        self.tasks.get(self.position(task)?)
    }

    pub fn task_mut(&mut self, task: Option<u32>) -> Option<&mut PoolTask> {
        self.position(task).and_then(|position| self.tasks.get_mut(position))
    }

    pub fn keys(&self, number: u64) -> impl Iterator<Item = (JobKey, &PoolTask)> {
        let key = move |position: usize| JobKey {
            number,
            task: self.array.as_ref().map(|array| array.indices[position]),
        };
        self.tasks.iter().enumerate().map(move |(position, task)| (key(position), task))
    }

    /// What each of its tasks starts as.
    pub fn initial_progress(terms: &SchedulingParams) -> Progress {
        Progress {
            state: if terms.hold { State::Held(Actor::User) } else { State::Queued },
            ..Progress::default()
        }
    }
}

/// Why a job has not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitReason {
    /// It is held, has left the queue, or is about to be checked.
    NotWaiting,
    StartTime,
    Dependency,
    ImpossibleDependency,
    ArrayLimit,
    /// It is in the queue.
    Worker,
}

/// What a later dispatcher needs to find a worker again, or to learn that it is gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerRecord {
    pub id: u64,
    pub digest: Digest,
    pub source: WorkerSource,
    pub order: AllocationRequest,
    pub allocation: Option<String>,
    pub host: String,
    pub arrived: i64,
    /// Its whole life, if its allocation is its own. A job with no limit needs half of that.
    pub seconds: Option<u64>,
}
