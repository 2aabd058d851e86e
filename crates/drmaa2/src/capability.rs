//! The standard's optional features, and which backends have them.

use drmaa_core::config::Config;
use drmaa_core::error::{ErrorKind, Result};
use drmaa_registry::Contact;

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

    pub fn is_offered_by(self, contact: &Contact) -> bool {
        let backend = contact.kind().capabilities;
        match self {
            Self::Callback | Self::MaxParallel | Self::Staging | Self::Deadline | Self::MaxSlots => true,
            Self::Email => backend.has_mail,
            Self::AccountingId => backend.has_accounts,
            Self::AdvanceReservation
            | Self::ReserveSlots
            | Self::StartNow
            | Self::Duration
            | Self::MachineOs
            | Self::MachineArch => backend.has_reservations,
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
