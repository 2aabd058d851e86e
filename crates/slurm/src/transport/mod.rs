//! The two ways to reach Slurm.

pub mod commands;
pub(crate) mod native;
pub(crate) mod rows;
pub mod sacct;
pub mod squeue;
