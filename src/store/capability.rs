//! The standard's optional features, and which backends have them.

use crate::backend::Contact;
use crate::config::Config;
use crate::error::{ErrorKind, Result};

/// Whether there is a Slurm behind the backend, with its queues and reservations.
pub fn is_on_slurm(contact: &Contact) -> bool {
    matches!(contact.name(), "slurm" | "pilot")
}

/// Numbered as in the C binding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    AdvanceReservation,
    ReserveSlots,
    Callback,
    MaxParallel,
    Email,
    Staging,
    Deadline,
    MaxSlots,
    AccountingId,
    StartNow,
    Duration,
    MachineOs,
    MachineArch,
}

impl Capability {
    pub const ALL: [Self; 13] = [
        Self::AdvanceReservation,
        Self::ReserveSlots,
        Self::Callback,
        Self::MaxParallel,
        Self::Email,
        Self::Staging,
        Self::Deadline,
        Self::MaxSlots,
        Self::AccountingId,
        Self::StartNow,
        Self::Duration,
        Self::MachineOs,
        Self::MachineArch,
    ];

    /// The dummy backend takes every job template, as it stands in for the others. The pilot backend hands
    /// Slurm the jobs that its pilots can't serve.
    pub fn is_offered_by(self, contact: &Contact) -> bool {
        match self {
            Self::Callback | Self::MaxParallel | Self::Staging | Self::Deadline | Self::MaxSlots => true,
            Self::Email | Self::AccountingId => contact.name() != "local",
            Self::AdvanceReservation
            | Self::ReserveSlots
            | Self::StartNow
            | Self::Duration
            | Self::MachineOs
            | Self::MachineArch => is_on_slurm(contact),
        }
    }

    /// Asks no scheduler.
    pub fn is_offered_by_default(self) -> Result<bool> {
        Ok(self.is_offered_by(&Contact::choose(None, &Config::load()?)?.contact))
    }

    /// Fails without the capability. `what` names the fields or calls that need it.
    pub(super) fn require(self, contact: &Contact, what: &str) -> Result<()> {
        if self.is_offered_by(contact) {
            return Ok(());
        }
        Err(ErrorKind::Unsupported.because(format!("the {} backend doesn't support {what}", contact.name())))
    }
}
