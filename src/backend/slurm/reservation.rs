//! Slurm's reservations, through `scontrol`.

use super::commands::Commands;
use crate::reservation::Reservations;

impl Reservations for Commands {}
