//! What keeps a job out of the queue: its start time, its dependency, or its array's limit.
//!
//! Each waiting job is filed under the event that could free it, so nothing is ever scanned.

use drmaa_core::job::dependency::Condition;
use drmaa_core::job::{Cause, JobKey, State};

use super::job::{Batch, WaitReason};
use super::job_table::{PoolJobTable, Waiting};
use super::queue::Rank;
use crate::pool_dir::VISIBLE_WITHIN;

/// A job that needs many conditions to be met watches only this many at a time, the last ones. Otherwise
/// each end among them would have all of them judged again.
const MAX_WATCHED: usize = 16;

enum DependencyState {
    Met,
    Never,
    After(JobKey),
    At(i64),
}

fn rank(key: JobKey, batch: &Batch) -> Rank {
    Rank { nice: batch.terms.nice, arrival: batch.arrival, key }
}

impl PoolJobTable {
    /// Marks the waiting jobs of a new batch to be checked.
    pub fn admit(&mut self, number: u64) {
        let keys = self.batches.get(&number).into_iter().flat_map(|batch| batch.keys(number));
        self.waiting.to_check.extend(keys.filter(|(_, task)| task.progress.is_waiting()).map(|(key, _)| key));
    }

    /// Takes a job out of the queue. If it `frees_its_place` under its array's limit, another task may take that.
    pub fn withdraw(&mut self, key: JobKey, frees_its_place: bool) {
        let Some(batch) = self.batches.get_mut(&key.number) else { return };
        if batch.task_mut(key.task).is_some_and(|task| {
            std::mem::replace(&mut task.wait, WaitReason::NotWaiting) == WaitReason::Worker
        }) {
            self.queue.remove(rank(key, batch), &batch.needs);
        }
        if let Some(limit) = self.waiting.limits.get_mut(&key.number).filter(|_| frees_its_place) {
            limit.outside.remove(&key);
            limit.admitted.remove(&key);
        }
    }

    /// Marks a job that has changed, and the jobs that wait for it, to be checked again.
    pub fn recheck(&mut self, key: JobKey) {
        let Some(batch) = self.batches.get(&key.number) else { return };
        let Waiting { to_check, dependants, limits, .. } = &mut self.waiting;
        to_check.push_back(key);
        to_check.extend(dependants.remove(&key).into_iter().flatten());
        let has_started_last = batch.waiting == 0
            && batch
                .task(key.task)
                .is_some_and(|task| task.progress.state == State::Running || task.progress.started.is_none());
        if has_started_last || batch.unfinished == 0 {
            to_check.extend(dependants.remove(&JobKey { task: None, ..key }).into_iter().flatten());
        }
        if batch.unfinished == 0 {
            limits.remove(&key.number);
        }
    }

    /// Checks the marked jobs, and queues those that have nothing left to wait for.
    pub fn move_waiting_jobs(&mut self) {
        let now = self.clock.now();
        // After a step of the clock, each delay ends at another date.
        let has_stepped = std::mem::take(&mut self.clock.has_stepped);
        while self.waiting.alarms.first().is_some_and(|(time, _)| has_stepped || *time <= now) {
            self.waiting.to_check.extend(self.waiting.alarms.pop_first().map(|(_, key)| key));
        }
        while let Some(key) = self.waiting.to_check.pop_front() {
            self.consider(key, now);
            self.admit_tasks(key.number);
        }
        self.waiting.to_check.shrink_to(1024);
    }

    pub fn next_alarm(&self) -> Option<i64> {
        self.waiting.alarms.first().map(|(time, _)| *time)
    }

    /// Whether a waiting job has a start time, a delay or a deadline ahead.
    pub fn awaits_a_time(&self) -> bool {
        self.waiting
            .alarms
            .iter()
            .any(|(_, key)| self.get(*key).is_some_and(|(_, task)| task.progress.is_waiting()))
    }

    fn consider(&mut self, key: JobKey, now: i64) {
        let Some((batch, task)) = self.get(key).filter(|(_, task)| task.progress.is_waiting()) else {
            return;
        };
        let (deadline, start_after) = (batch.terms.deadline, batch.terms.start_after);
        let is_placed = task.progress.state != State::Queued
            || matches!(task.wait, WaitReason::Worker | WaitReason::ArrayLimit);
        let is_limited =
            batch.array.as_ref().is_some_and(|array| array.max_parallel.is_some_and(|most| most > 0));
        if deadline.is_some_and(|deadline| deadline <= now) {
            return self.abort(key, Cause::TimedOut, "its deadline passed before it started");
        }
        self.waiting.alarms.extend(deadline.map(|deadline| (deadline, key)));
        if is_placed {
            return;
        }
        let wait = if let Some(time) = start_after.filter(|time| *time > now) {
            self.waiting.alarms.insert((time, key));
            WaitReason::StartTime
        } else if let Some(wait) = self.check_dependency(key, now) {
            wait
        } else if is_limited {
            self.waiting.limits.entry(key.number).or_default().outside.insert(key);
            WaitReason::ArrayLimit
        } else {
            WaitReason::Worker
        };
        self.put(key, wait);
    }

    fn put(&mut self, key: JobKey, wait: WaitReason) {
        let Some(batch) = self.batches.get_mut(&key.number) else { return };
        if let Some(task) = batch.task_mut(key.task) {
            task.wait = wait;
        }
        match wait {
            WaitReason::Worker => self.queue.insert(rank(key, batch), &batch.needs),
            WaitReason::ImpossibleDependency if !batch.terms.dependency.is_patient => {
                self.abort(key, Cause::Cancelled, "its dependency can never be met")
            }
            _ => {}
        }
    }

    fn admit_tasks(&mut self, number: u64) {
        while let Some(limit) = self.waiting.limits.get_mut(&number)
            && let Some(most) = self.batches[&number].array.as_ref().and_then(|array| array.max_parallel)
            && limit.admitted.len() < most as usize
            && let Some(key) = limit.outside.pop_first()
        {
            limit.admitted.insert(key);
            self.put(key, WaitReason::Worker);
        }
    }

    /// `None` if the dependency is met.
    fn check_dependency(&mut self, key: JobKey, now: i64) -> Option<WaitReason> {
        let dependency = &self.batches[&key.number].terms.dependency;
        let (is_any, mut open) = (dependency.is_any, Vec::new());
        for &condition in &dependency.conditions {
            match self.judge(key, condition, now) {
                DependencyState::Met if is_any => return None,
                DependencyState::Never if !is_any => return Some(WaitReason::ImpossibleDependency),
                DependencyState::Met | DependencyState::Never => {}
                verdict => open.push(verdict),
            }
        }
        if open.is_empty() {
            return is_any.then_some(WaitReason::ImpossibleDependency);
        }
        for verdict in open.into_iter().rev().take(if is_any { usize::MAX } else { MAX_WATCHED }) {
            match verdict {
                DependencyState::After(target) => {
                    _ = self.waiting.dependants.entry(target).or_default().insert(key)
                }
                DependencyState::At(time) => _ = self.waiting.alarms.insert((time, key)),
                DependencyState::Met | DependencyState::Never => {}
            }
        }
        Some(WaitReason::Dependency)
    }

    fn judge(&self, key: JobKey, condition: Condition, now: i64) -> DependencyState {
        let Some(mut target) = condition.target() else {
            let own = &self.batches[&key.number];
            let earlier = self
                .by_name
                .get(&own.terms.name)
                .and_then(|numbers| numbers.range(..own.arrival).next_back());
            return earlier.map_or(DependencyState::Met, |(_, &number)| {
                DependencyState::After(JobKey { number, task: None })
            });
        };
        let Some(batch) = self.batches.get(&target.number) else {
            // The machine that took this job saw the other one, in a file that has yet to show here.
            let may_come = now - self.batches[&key.number].submitted < VISIBLE_WITHIN.as_secs() as i64;
            return if may_come { DependencyState::At(now + 1) } else { DependencyState::Never };
        };
        if matches!(condition, Condition::TwinSucceeded(_)) && batch.task(key.task).is_some() {
            target.task = key.task;
        }
        let one = batch.task(target.task).map(std::slice::from_ref);
        let (has_started, succeeded) = match one {
            Some([task]) => {
                (!task.progress.is_waiting(), task.progress.outcome().map(|outcome| outcome.is_success()))
            }
            _ => (batch.waiting == 0, (batch.unfinished == 0).then_some(batch.failed == 0)),
        };
        match (condition, succeeded) {
            (Condition::Started(_, 0), _) if has_started => DependencyState::Met,
            (Condition::Started(_, minutes), _) if has_started => {
                let starts = one
                    .unwrap_or(&batch.tasks)
                    .iter()
                    .filter_map(|task| task.progress.started.or(task.progress.ended));
                let waited = starts.map(|start| self.clock.age(start, now)).min().unwrap_or(0);
                let left = 60 * i64::from(minutes) - waited;
                if left <= 0 { DependencyState::Met } else { DependencyState::At(now + left) }
            }
            (_, None) => DependencyState::After(target),
            (Condition::Ended(_), _) => DependencyState::Met,
            (_, Some(succeeded)) if succeeded != matches!(condition, Condition::Failed(_)) => {
                DependencyState::Met
            }
            _ => DependencyState::Never,
        }
    }
}
