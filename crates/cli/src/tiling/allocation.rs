//! The nodes of an allocation, and how tiles lie on them.

use std::ops::Range;

use drmaa_core::error::{ErrorKind, Result, quoted};
use drmaa_core::hostlist;
use drmaa_core::job::options::values::number;
use drmaa_core::sys::host;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub job: String,
    /// Each node's name and slots.
    nodes: Vec<(String, Range<u64>)>,
}

/// What is kept free for the program that starts the runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Master {
    Node,
    Tile,
}

/// Tiles of one size. There is at least one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    first_slot: u64,
    size: u64,
    count: u64,
}

impl Allocation {
    /// The allocation that this process runs in.
    pub fn current() -> Result<Self> {
        let variable = |names: &[&str]| {
            let value = names.iter().find_map(|name| host::variable(name)?.into_string().ok());
            value.ok_or_else(|| {
                ErrorKind::Init.because(format!("not inside a Slurm allocation: {} is not set", names[0]))
            })
        };
        Self::parse(
            &variable(&["SLURM_JOB_ID", "SLURM_JOBID"])?,
            &variable(&["SLURM_JOB_NODELIST", "SLURM_NODELIST"])?,
            &variable(&["SLURM_TASKS_PER_NODE"])?,
        )
    }

    /// From a list of nodes such as `n[1-3]` and their slots such as `4(x2),3`.
    pub fn parse(job: &str, nodes: &str, slots: &str) -> Result<Self> {
        let invalid = |why: String| ErrorKind::InvalidFormat.because(why);
        let mut names = hostlist::expand(nodes)
            .ok_or_else(|| {
                invalid(format!("SLURM_JOB_NODELIST is {}, which is no list of nodes", quoted(nodes)))
            })?
            .into_iter();
        let (mut found, mut end) = (Vec::new(), 0);
        let mut add = |item: &str| {
            let (count, times) =
                item.strip_suffix(')').and_then(|item| item.split_once("(x")).unwrap_or((item, "1"));
            let count = u64::from(number::<u16>(count)?);
            for _ in 0..number::<u32>(times)? {
                found.push((names.next()?, end..end + count));
                end += count;
            }
            Some(())
        };
        if slots.split(',').try_for_each(&mut add).is_none() || names.next().is_some() || found.is_empty() {
            let (slots, nodes) = (quoted(slots), quoted(nodes));
            return Err(invalid(format!(
                "SLURM_TASKS_PER_NODE is {slots}, which is not one count for each of {nodes}"
            )));
        }
        Ok(Self { job: job.into(), nodes: found })
    }

    pub fn tiling(&self, size: u64, master: Option<Master>) -> Result<Tiling> {
        let total = self.nodes.last().map_or(0, |(_, slots)| slots.end);
        let (first_slot, kept) = match master {
            None => (0, ""),
            Some(Master::Node) => (self.nodes[0].1.end, " besides the master's node"),
            Some(Master::Tile) => (size, " besides the master's tile"),
        };
        let spare = total.saturating_sub(first_slot);
        match spare.checked_div(size) {
            Some(count @ 1..) => Ok(Tiling { first_slot, size, count }),
            _ => Err(ErrorKind::InvalidValue
                .because(format!("no room for a tile of {size} slots: the allocation has {spare}{kept}"))),
        }
    }

    /// The nodes that have any of these slots, and how many.
    pub fn hosts(&self, slots: &Range<u64>) -> Vec<(&str, u64)> {
        let share = |own: &Range<u64>| own.end.min(slots.end).saturating_sub(own.start.max(slots.start));
        self.nodes
            .iter()
            .map(|(name, own)| (name.as_str(), share(own)))
            .filter(|(_, count)| *count > 0)
            .collect()
    }

    /// Whether other tiles have slots on any of the same nodes.
    pub fn shares_a_node(&self, slots: &Range<u64>) -> bool {
        let is_cut_at = |edge: u64| self.nodes.iter().any(|(_, own)| own.start < edge && edge < own.end);
        is_cut_at(slots.start) || is_cut_at(slots.end)
    }
}

impl Tiling {
    /// The slots of each tile.
    pub fn tiles(self) -> impl Iterator<Item = Range<u64>> + Clone {
        (0..self.count).map(move |index| self.tile(index))
    }

    /// The slots for an evaluation, counted from 1. The tiles take turns.
    pub fn of_evaluation(self, number: std::num::NonZeroU64) -> Range<u64> {
        self.tile((number.get() - 1) % self.count)
    }

    fn tile(self, index: u64) -> Range<u64> {
        let start = self.first_slot + index * self.size;
        start..start + self.size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hosts of evaluations 1 to `last`.
    fn placed(nodes: u32, slots: &str, size: u64, master: Option<Master>, last: u64) -> String {
        let allocation = Allocation::parse("1", &format!("[0-{}]", nodes - 1), slots).unwrap();
        let tiling = allocation.tiling(size, master).unwrap();
        let hosts = |number: u64| {
            let hosts = allocation.hosts(&tiling.of_evaluation(number.try_into().unwrap()));
            hosts.iter().map(|(name, count)| format!("{name}:{count}")).collect::<Vec<_>>().join(",")
        };
        (1..=last).map(hosts).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn placements() {
        let (node, tile) = (Some(Master::Node), Some(Master::Tile));
        assert_eq!(placed(4, "4(x4)", 4, None, 5), "0:4 1:4 2:4 3:4 0:4");
        assert_eq!(placed(4, "4(x4)", 2, None, 9), "0:2 0:2 1:2 1:2 2:2 2:2 3:2 3:2 0:2");
        assert_eq!(placed(4, "4(x4)", 8, None, 3), "0:4,1:4 2:4,3:4 0:4,1:4");
        assert_eq!(placed(4, "4(x4)", 4, node, 4), "1:4 2:4 3:4 1:4");
        assert_eq!(placed(4, "4(x4)", 2, tile, 8), "0:2 1:2 1:2 2:2 2:2 3:2 3:2 0:2");
        assert_eq!(placed(4, "4(x4)", 8, tile, 2), "2:4,3:4 2:4,3:4");
        assert_eq!(placed(6, "4(x6)", 6, None, 4), "0:4,1:2 1:2,2:4 3:4,4:2 4:2,5:4");
        assert_eq!(placed(3, "4(x3)", 3, None, 4), "0:3 0:1,1:2 1:2,2:1 2:3");
        assert_eq!(placed(7, "4(x7)", 7, None, 4), "0:4,1:3 1:1,2:4,3:2 3:2,4:4,5:1 5:3,6:4");
        assert_eq!(placed(4, "1,4(x2),3", 5, node, 3), "1:4,2:1 2:3,3:2 1:4,2:1");
    }

    #[test]
    fn only_whole_nodes_are_not_shared() {
        let allocation = Allocation::parse("1", "a,b,c", "4,4,2").unwrap();
        assert_eq!(
            [0..4, 4..10, 0..2, 2..4, 0..6].map(|slots| allocation.shares_a_node(&slots)),
            [false, false, true, true, true]
        );
    }

    #[test]
    fn refusals() {
        for slots in ["", "4", "4(x3)", "4(x2", "4,x", "-4(x2)", "4(x4000000000)"] {
            assert!(Allocation::parse("1", "n[1-2]", slots).unwrap_err().message.contains("TASKS_PER_NODE"));
        }
        let allocation = Allocation::parse("1", "n1", "8").unwrap();
        for (size, master) in [(0, None), (9, None), (1, Some(Master::Node)), (5, Some(Master::Tile))] {
            assert!(allocation.tiling(size, master).is_err());
        }
    }
}
