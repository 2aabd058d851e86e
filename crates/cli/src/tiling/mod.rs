//! Shares one Slurm allocation between MPI runs.
//!
//! The allocation's slots are numbered in the order of its nodes, and a tile is a run of consecutive slots.

mod allocation;
pub mod launch;
mod lock;
pub mod parameters;

pub use allocation::{Allocation, Master, Tiling};
pub use lock::Claim;
