//! Reads Slurm's nodes and partitions into a [`Cluster`].

use super::commands::Commands;
use crate::cluster::Cluster;
use crate::error::{ErrorKind, Result};

pub fn take(_commands: &Commands) -> Result<Cluster> {
    Err(ErrorKind::Unsupported.because("cluster snapshots"))
}
