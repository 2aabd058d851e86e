//! How many jobs of a kind the machines have room for.

mod cost;

use std::collections::BinaryHeap;

use super::{Cluster, Condition, JobShape, Machine, Phase, Queue, QueueState};
use cost::{Candidate, Left, cost};

/// What is left of each machine of a cluster. Jobs that are claimed from it leave less for the next.
#[derive(Clone, Debug)]
pub struct Capacity<'a> {
    cluster: &'a Cluster,
    view: View,
    left: Vec<Left>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum View {
    Installed,
    Live,
    Free,
}

impl Cluster {
    /// Whether the job could ever run here, whatever is busy or down just now. If not, the reason.
    pub fn fits(&self, request: &JobShape) -> Result<(), String> {
        Capacity::new(self, View::Installed).explain(request).map_or(Ok(()), Err)
    }
}

impl<'a> Capacity<'a> {
    /// All of every machine that is in service in a queue that is up, be it busy or asleep.
    pub fn live(cluster: &'a Cluster) -> Self {
        Self::new(cluster, View::Live)
    }

    /// What is idle on the machines that are ready, once the jobs that wait for room have had theirs.
    pub fn free(cluster: &'a Cluster) -> Self {
        let mut capacity = Self::new(cluster, View::Free);
        for jobs in cluster.jobs.iter().filter(|jobs| jobs.phase == Phase::Queued) {
            capacity.claim(&jobs.request, jobs.count);
        }
        capacity
    }

    fn new(cluster: &'a Cluster, view: View) -> Self {
        let left = if view == View::Free { Left::idle } else { Left::whole };
        Self { cluster, view, left: cluster.machines.iter().map(left).collect() }
    }

    /// How many machines the job might use, be there room or not.
    pub fn reach(&self, request: &JobShape) -> usize {
        self.candidates(request).len()
    }

    /// Takes the room for up to `most` such jobs, and tells for how many there was.
    pub fn claim(&mut self, request: &JobShape, most: u64) -> u64 {
        let candidates = self.candidates(request);
        if request.tasks > 1 {
            return self.claim_divisible(request, &candidates, most);
        }
        let mut claimed = 0;
        for candidate in candidates {
            let Some(cost) = cost(request, candidate, 1) else { continue };
            let times = self.left[candidate.index].room_for(&cost, candidate).min(most - claimed);
            self.left[candidate.index].take(&cost, candidate, times);
            claimed += times;
        }
        claimed
    }

    /// Why there is no room for even one such job.
    pub fn explain(&self, request: &JobShape) -> Option<String> {
        let queues = self.cluster.queues_for(request);
        let names = queues.iter().map(|queue| queue.name.as_str()).collect::<Vec<_>>().join(",");
        Some(if self.clone().claim(request, 1) == 1 {
            return None;
        } else if queues.is_empty() {
            format!("there is no partition {}", request.queues.join(","))
        } else if !queues.iter().any(|queue| is_within_limits(request, queue)) {
            format!("the job is over the time or node limit of partition {names}")
        } else if self.view != View::Installed {
            match self.cluster.fits(request) {
                Err(why) => why,
                Ok(()) if queues.iter().all(|queue| queue.state != QueueState::Up) => {
                    format!("partition {names} is not up")
                }
                Ok(()) => "the nodes that could run the job are down, drained or reserved".into(),
            }
        } else if self.reach(request) == 0 {
            format!("no node of partition {names} has the name, features and GRES that the job asks for")
        } else {
            format!("the job needs more CPUs, memory, GRES or nodes than partition {names} can give it")
        })
    }

    /// Places jobs of several tasks one at a time, each on the machines with the most room.
    fn claim_divisible(&mut self, request: &JobShape, candidates: &[Candidate], most: u64) -> u64 {
        let rooms = candidates.iter().enumerate().map(|(at, each)| (self.room_in_tasks(request, *each), at));
        let mut by_room: BinaryHeap<_> = rooms.collect();
        for claimed in 0..most {
            let (mut shares, mut unplaced) = (Vec::new(), request.tasks);
            while unplaced > 0 {
                let Some((room @ 1.., at)) = by_room.pop() else { return claimed };
                let limits = [request.max_machines, candidates[at].queue.max_machines];
                if limits.contains(&Some(shares.len() as u64)) {
                    return claimed;
                }
                let for_other_machines = request.min_machines.saturating_sub(shares.len() as u64 + 1);
                let tasks = room.min(unplaced.saturating_sub(for_other_machines).max(1));
                shares.push((at, tasks));
                unplaced -= tasks;
            }
            for (at, tasks) in shares {
                let candidate = candidates[at];
                if let Some(cost) = cost(request, candidate, tasks) {
                    self.left[candidate.index].take(&cost, candidate, 1);
                }
                by_room.push((self.room_in_tasks(request, candidate), at));
            }
        }
        most
    }

    /// The most tasks of one job that a machine can still take.
    fn room_in_tasks(&self, request: &JobShape, candidate: Candidate) -> u64 {
        let left = &self.left[candidate.index];
        let (mut fitting, mut most) =
            (0, request.tasks.min(request.max_tasks_per_machine.unwrap_or(u64::MAX)));
        while fitting < most {
            let tried = most - (most - fitting) / 2;
            match cost(request, candidate, tried) {
                Some(cost) if left.room_for(&cost, candidate) > 0 => fitting = tried,
                _ => most = tried - 1,
            }
        }
        fitting
    }

    fn candidates(&self, request: &JobShape) -> Vec<Candidate<'a>> {
        let mut queues = self.cluster.queues_for(request);
        queues.retain(|queue| {
            is_within_limits(request, queue)
                && (self.view == View::Installed || queue.state == QueueState::Up)
        });
        let is_ours = |machine: &Machine| {
            machine.condition == Condition::Reserved
                && (machine.reservation.is_none() || machine.reservation == request.reservation)
        };
        // A reservation that has not begun holds no machine yet.
        let is_reserved = request.reservation.is_some() && self.cluster.machines.iter().any(is_ours);
        let is_in_view = |machine: &Machine| match self.view {
            View::Installed => true,
            _ if is_reserved => is_ours(machine),
            View::Live => machine.is_available(),
            View::Free => machine.condition == Condition::Ready,
        };
        let needs_others = self.cluster.outgrows_its_hosts(request);
        let candidate = |(index, machine): (usize, &'a Machine)| {
            // On a cluster with a long queue, this spares the other checks for most machines.
            if self.view == View::Free && self.left[index].cpus == 0 {
                return None;
            }
            let queue = *queues.iter().find(|queue| machine.queues.contains(&queue.name))?;
            let mut gres =
                request.gres_per_machine.iter().chain(&request.gres_per_task).chain(&request.gres_per_job);
            let suits = is_in_view(machine)
                && (request.hosts.is_empty() || needs_others || request.hosts.contains(&machine.name))
                && !request.excluded_hosts.contains(&machine.name)
                && request.constraint.matches(&machine.features)
                && gres.all(|wanted| {
                    wanted.count == 0 || machine.gres.iter().any(|gres| wanted.is_met_by(gres))
                });
            suits.then_some(Candidate { index, machine, queue })
        };
        let candidates: Vec<_> = self.cluster.machines.iter().enumerate().filter_map(candidate).collect();
        let named = candidates.iter().filter(|each| request.hosts.contains(&each.machine.name));
        if needs_others
            && named.filter(|each| self.room_in_tasks(request, **each) > 0).count() < request.hosts.len()
        {
            return Vec::new();
        }
        candidates
    }
}

impl Cluster {
    /// Whether Slurm has to add machines to those that the job names.
    fn outgrows_its_hosts(&self, request: &JobShape) -> bool {
        let named = request.hosts.len() as u64;
        if named == 0 || request.max_machines.is_some_and(|most| most <= named) {
            return false;
        }
        let tasks = |machine: &Machine| {
            let fitting = machine.cpus.checked_div(request.cpus_per_task).unwrap_or(request.tasks);
            fitting.min(request.max_tasks_per_machine.unwrap_or(u64::MAX))
        };
        let machines = self.machines.iter().filter(|machine| request.hosts.contains(&machine.name));
        named < request.min_machines || machines.map(tasks).fold(0, u64::saturating_add) < request.tasks
    }

    /// With no default queue, the site routes jobs in a way of its own, so any queue may be the one.
    fn queues_for(&self, request: &JobShape) -> Vec<&Queue> {
        if !request.queues.is_empty() {
            return request.queues.iter().filter_map(|name| self.queue(name)).collect();
        }
        let has_default = self.queues.iter().any(|queue| queue.is_default);
        self.queues.iter().filter(|queue| queue.is_default || !has_default).collect()
    }
}

fn is_within_limits(request: &JobShape, queue: &Queue) -> bool {
    request.time.zip(queue.max_time).is_none_or(|(time, limit)| time <= limit)
        && queue.max_machines.is_none_or(|limit| request.min_machines <= limit)
}

#[cfg(test)]
mod tests;
