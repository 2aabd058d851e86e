//! What callers ask for, and its translation for the scheduler.

mod job;
pub mod machines;
mod reservation;

pub use job::JobTemplate;
pub use machines::MachineRequirements;
pub use reservation::ReservationTemplate;

use drmaa_core::error::{Error, ErrorKind, Result};
use serde::Serialize;

use crate::storage::rows;

/// The error for a template's field, which goes by its name in the standard.
pub fn invalid(field: &str, why: impl std::fmt::Display) -> Error {
    ErrorKind::InvalidValue.because(format!("{field}: {why}"))
}

fn check_size(template: &impl Serialize) -> Result<()> {
    if rows::can_hold(template) {
        return Ok(());
    }
    Err(ErrorKind::InvalidValue
        .because(format!("the template is over the limit of {} MiB", rows::MAX_TEMPLATE >> 20)))
}

/// How many slots to ask for: always the least that will do.
fn slots(least: Option<i64>, most: Option<i64>) -> Result<Option<u32>> {
    let count = |slots| u32::try_from(slots).ok().filter(|slots| (1..=i32::MAX as u32).contains(slots));
    if let Some(most) = most.filter(|most| *most < least.unwrap_or(1)) {
        return Err(invalid("maxSlots", format!("{most} is below minSlots")));
    }
    least
        .map(|least| count(least).ok_or_else(|| invalid("minSlots", format!("{least} is out of range"))))
        .transpose()
}
