//! The rule that gives each task a placement.

/// How many tasks a placement has room for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    /// Just now.
    pub free: u64,
    /// When its machines are idle.
    pub live: u64,
}

/// The placement of each task in turn, until there is no live room at all.
///
/// A task goes where most is still free, and to the first such on a tie. With nothing free, `draw(n)` gives
/// a number from 1 to `n`, and each placement owns as many of those as it has live room.
pub fn choices(rooms: &[Room], mut draw: impl FnMut(u64) -> u64) -> impl Iterator<Item = usize> {
    let mut free: Vec<_> = rooms.iter().map(|room| room.free).collect();
    let live: u64 = rooms.iter().map(|room| room.live).sum();
    std::iter::from_fn(move || {
        if let Some((index, most @ 1..)) = free.iter_mut().enumerate().rev().max_by_key(|(_, free)| **free) {
            *most -= 1;
            return Some(index);
        }
        let (drawn, mut reached) = ((live > 0).then(|| draw(live))?, 0);
        rooms.iter().position(|room| {
            reached += room.live;
            reached >= drawn
        })
    })
}

/// Shares a limit on running tasks between arrays of these sizes, in proportion and with at least one each.
/// The limit must not be below their number.
pub fn share_limit(limit: u32, sizes: &[usize]) -> Vec<u32> {
    let (mut spare, mut tasks) = (u64::from(limit) - sizes.len() as u64, sizes.iter().sum::<usize>() as u64);
    let share = |size: &usize| {
        let extra = spare * *size as u64 / tasks;
        (spare, tasks) = (spare - extra, tasks - *size as u64);
        1 + extra as u32
    };
    sizes.iter().map(share).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rooms(pairs: &[(u64, u64)]) -> Vec<Room> {
        pairs.iter().map(|&(free, live)| Room { free, live }).collect()
    }

    /// What Chromium's `trigger_multiple_dimensions.py` chooses, given the same draws.
    #[test]
    fn worked_examples() {
        let check = |pairs: &[(u64, u64)], draws: &[u64], expected: &[usize]| {
            let mut draws = draws.iter();
            let chosen: Vec<_> =
                choices(&rooms(pairs), |_| *draws.next().unwrap()).take(expected.len()).collect();
            assert_eq!((&chosen[..], draws.next()), (expected, None), "{pairs:?}");
        };
        check(&[(1, 1), (1, 1)], &[], &[0, 1]);
        check(&[(3, 10), (1, 10)], &[], &[0, 0, 0, 1]);
        check(&[(2, 5), (5, 5), (0, 20)], &[], &[1, 1, 1, 0, 1, 0]);
        check(&[(0, 75), (0, 25)], &[1, 75, 76, 100], &[0, 0, 1, 1]);
        check(&[(1, 3), (2, 7)], &[3, 4], &[1, 0, 1, 0, 1]);
        check(&[(0, 0), (0, 4)], &[1, 4], &[1, 1]);
        assert_eq!(choices(&rooms(&[(0, 0), (0, 0)]), |_| 1).next(), None);
    }

    #[test]
    fn draws_follow_live_room() {
        let (rooms, mut random) = (rooms(&[(0, 75), (0, 25)]), fastrand::Rng::with_seed(1));
        let first = choices(&rooms, |n| random.u64(1..=n)).take(100_000).filter(|index| *index == 0).count();
        assert!(first.abs_diff(75_000) < 500, "{first}");
    }

    #[test]
    fn a_limit_is_shared_exactly() {
        assert_eq!(share_limit(10, &[75, 25]), [7, 3]);
        assert_eq!(share_limit(3, &[1000, 1, 1]), [1, 1, 1]);
        assert_eq!(share_limit(u32::MAX, &[4_000_000]), [u32::MAX]);
    }
}
