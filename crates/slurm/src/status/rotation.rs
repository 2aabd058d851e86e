//! Which requests a poll makes, when the rate limit doesn't allow all that its jobs need.

use std::collections::{BTreeMap, BTreeSet};

/// The most requests to the controller in one poll.
const POLL_REQUESTS: u64 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PlannedRequest {
    LookUp { number: u64, owner: u32 },
    List { owner: u32 },
}

/// The job numbers that go first.
#[derive(Clone, Default)]
pub struct Priorities {
    /// None of these is left out.
    pub required: BTreeSet<u64>,
    /// They were just asked about or controlled, or are about to end.
    pub preferred: BTreeSet<u64>,
    /// A caller waits for them. Polls then take few others, so that the budget lasts for many.
    pub awaited: BTreeSet<u64>,
}

#[derive(Default)]
pub struct Rotation {
    /// The poll in which each request was last made.
    last: BTreeMap<PlannedRequest, u64>,
    polls: u64,
}

impl Rotation {
    /// Each request comes with the numbers that it covers, and takes `price` of the budget. This gives those to make
    /// now, and how many more such polls it takes to get round the others.
    pub fn take(
        &mut self,
        mut wanted: Vec<(PlannedRequest, BTreeSet<u64>)>,
        first: &Priorities,
        price: u64,
    ) -> (Vec<PlannedRequest>, u64) {
        let most = (POLL_REQUESTS / price) as usize;
        self.last = wanted
            .iter()
            .map(|(request, _)| (*request, self.last.get(request).copied().unwrap_or(0)))
            .collect();
        wanted.sort_by_key(|(request, _)| self.last[request]);
        let has_waiter = wanted.iter().any(|(_, numbers)| !numbers.is_disjoint(&first.awaited));
        let mut places = 0..most / 2;
        let (mut chosen, others): (Vec<_>, Vec<_>) = wanted.into_iter().partition(|(_, numbers)| {
            let is_ahead = !numbers.is_disjoint(&first.awaited) || !numbers.is_disjoint(&first.preferred);
            !numbers.is_disjoint(&first.required) || is_ahead && places.next().is_some()
        });
        let room = if has_waiter { 1 } else { most.saturating_sub(chosen.len()).max(most / 2) };
        let polls_left = others.len().saturating_sub(1) / room;
        chosen.extend(others.into_iter().take(room));
        self.polls += 1;
        self.last.extend(chosen.iter().map(|(request, _)| (*request, self.polls)));
        (chosen.into_iter().map(|(request, _)| request).collect(), polls_left as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn polls(jobs: u64, first: &Priorities, count: usize) -> Vec<Vec<u64>> {
        let wanted = || {
            (1..=jobs).map(|number| (PlannedRequest::LookUp { number, owner: 1 }, [number].into())).collect()
        };
        let number = |request| if let PlannedRequest::LookUp { number, .. } = request { number } else { 0 };
        let mut rotation = Rotation::default();
        (0..count).map(|_| rotation.take(wanted(), first, 1).0.into_iter().map(number).collect()).collect()
    }

    #[test]
    fn every_job_has_its_turn() {
        let polls = polls(30, &Priorities::default(), 3);
        assert!(polls.iter().all(|poll| poll.len() == 12));
        assert_eq!(polls.concat().into_iter().collect::<BTreeSet<_>>().len(), 30);
    }

    #[test]
    fn an_awaited_job_is_in_every_poll_and_those_are_small() {
        let first = Priorities { awaited: [3].into(), ..Priorities::default() };
        assert_eq!(polls(4, &first, 4), [[3, 1], [3, 2], [3, 4], [3, 1]]);
    }

    #[test]
    fn no_required_job_is_left_out() {
        let first = Priorities { required: (1..=20).collect(), ..Priorities::default() };
        assert_eq!(polls(100, &first, 1)[0][..20], Vec::from_iter(1..=20));
    }
}
