//! Advance reservations: cores set aside for some users, for a time. Times are seconds since the epoch.

use crate::error::{ErrorKind, Result, quoted};
use crate::sys::host;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub name: String,
    /// It starts as early as it can between these two.
    pub earliest_start: i64,
    pub latest_start: i64,
    pub seconds: i64,
    pub cores: u32,
    /// The machines that it may use, each with its number of cores. With none, it may use any.
    pub machines: Vec<(String, u32)>,
    pub users: Vec<String>,
    /// The scheduler's own settings, as (key, value). They beat the other fields.
    pub native: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reservation {
    /// Also its id.
    pub name: String,
    pub start: i64,
    pub end: i64,
    pub users: Vec<String>,
    pub cores: u32,
    /// Each machine's name, and the cores on it where the scheduler tells.
    pub machines: Vec<(String, Option<u32>)>,
    pub flags: Option<String>,
}

pub trait Reservations {
    /// Fails with [`ErrorKind::Permission`] for a user who may not, and [`ErrorKind::Denied`] for lack of room.
    fn create(&self, request: &Request) -> Result<()>;

    /// Everybody's, as far as the scheduler shows them. Some may be over.
    fn list(&self) -> Result<Vec<Reservation>>;

    /// Ends a reservation and the jobs in it.
    fn delete(&self, name: &str) -> Result<()>;

    /// The clock that reservations go by.
    fn now(&self) -> i64 {
        host::now()
    }

    /// Those that are not over.
    fn current(&self) -> Result<Vec<Reservation>> {
        let (all, now) = (self.list()?, self.now());
        Ok(all.into_iter().filter(|reservation| reservation.end > now).collect())
    }

    fn find(&self, name: &str) -> Result<Reservation> {
        self.current()?.into_iter().find(|reservation| reservation.name == name).ok_or_else(|| {
            ErrorKind::InvalidArgument
                .because(format!("there is no reservation {}, or it is over", quoted(name)))
        })
    }
}
