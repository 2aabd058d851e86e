//! Advance reservations.

pub trait Reservations {}
