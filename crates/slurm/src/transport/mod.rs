//! The two ways to reach Slurm, behind the trait in `interface`: its commands (`by_commands`), and libslurm in a
//! helper process (`native`). The commands define what is right.

pub(crate) mod batch;
mod by_commands;
pub mod commands;
pub(crate) mod installation;
pub(crate) mod interface;
pub(crate) mod native;
pub(crate) mod refusal;
mod rows;
pub(crate) mod runner;
pub mod sacct;
pub(crate) mod sdiag;
pub mod squeue;
pub(crate) mod wrapper;
