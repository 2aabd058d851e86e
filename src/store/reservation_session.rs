//! A named, stored set of reservations.

use rusqlite::OptionalExtension;
use serde::{Deserialize, Serialize};

use super::capability::Capability;
use super::catalog::{self, Catalog};
use super::database::{Database, patiently};
use super::machines::Needs;
use super::template::{invalid, slots};
use super::values::{Attribute, Extras, Moment};
use super::{rows, scheduler};
use crate::backend::options::Options;
use crate::config::Category;
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::reservation::{Request, Reservation, Reservations};
use crate::session::Session;
use crate::sys::sync::Mutex;
use crate::sys::{groups, host};

const TABLES: &str = "
    CREATE TABLE reservations (
        id TEXT NOT NULL UNIQUE,
        template TEXT NOT NULL,  -- JSON
        mark TEXT                -- its end and its users as granted; NULL once it is terminated
    ) STRICT;";

/// Slurm keeps times in 32 bits.
const LAST_MOMENT: i64 = u32::MAX as i64 - 2;

/// Sessions store this as JSON, so its field names are part of the stored format. A missing field is unset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReservationTemplate {
    pub name: Option<String>,
    pub start: Option<Moment>,
    pub end: Option<Moment>,
    /// In seconds.
    pub duration: Option<i64>,
    pub min_slots: Option<i64>,
    pub max_slots: Option<i64>,
    pub category: Option<String>,
    pub users: Vec<String>,
    pub needs: Needs,
    pub extras: Extras,
}

impl ReservationTemplate {
    /// The earliest start, the latest start, and the length.
    fn window(&self, now: i64) -> Result<(i64, i64, i64)> {
        let time = |field, moment| match moment {
            None => Ok(None),
            Some(Moment::Now) => Ok(Some(now)),
            Some(Moment::At(time @ 0..=LAST_MOMENT)) => Ok(Some(time)),
            Some(_) => Err(invalid(field, "it is out of range")),
        };
        if self.duration.is_some_and(|seconds| !(1..=LAST_MOMENT - now).contains(&seconds)) {
            return Err(invalid("duration", "it is out of range"));
        }
        let start = time("startTime", self.start)?.map(|start| start.max(now));
        let (earliest, latest, seconds) = match (start, time("endTime", self.end)?, self.duration) {
            (Some(start), Some(end), None) => (start, start, end - start),
            (Some(start), Some(end), Some(seconds)) => (start, end - seconds, seconds),
            (Some(start), None, Some(seconds)) => (start, start, seconds),
            (None, Some(end), Some(seconds)) => (now.max(end - seconds), end - seconds, seconds),
            (None, None, Some(seconds)) => (now, LAST_MOMENT - seconds, seconds),
            _ => return Err(invalid("duration", "a reservation needs one, or both startTime and endTime")),
        };
        if seconds < 1 || latest < earliest {
            return Err(invalid("endTime", "it leaves too little time after the start"));
        }
        Ok((earliest, latest, seconds))
    }

    fn request(&self, session: &Session) -> Result<Request> {
        let (earliest_start, latest_start, seconds) = self.window(host::now())?;
        let name = self.name.clone().filter(|name| !name.is_empty()).unwrap_or_else(catalog::unique_name);
        // A comma would separate two names in a job's request.
        if name.len() > 200 || name.contains(|c: char| c.is_control() || c == ',') {
            return Err(invalid(
                "reservationName",
                "it takes 200 bytes, without commas or control characters",
            ));
        }
        // Slurm gives the same error for an unknown user as for a caller who may not reserve.
        let is_known = |user: &&String| {
            !user.starts_with(['-', '+']) && (user.parse::<u32>().is_ok() || groups::primary(user).is_some())
        };
        if let Some(user) = self.users.iter().find(|user| !is_known(user)) {
            return Err(invalid("usersACL", format!("there is no user {}", quoted(user))));
        }
        let mut machines = Vec::new();
        if self.needs.picks_machines() || self.needs.memory_kb.is_some() {
            let cluster = session.backend().cluster()?;
            let mut allowed = self.needs.select(&cluster)?;
            if allowed.len() < cluster.machines.len() {
                allowed.sort_by_key(|machine| (!machine.is_available(), machine.used_cpus));
                let cores = allowed.iter().map(|machine| machine.sockets * machine.cores_per_socket);
                machines = allowed.iter().map(|machine| machine.name.clone()).zip(cores).collect();
            }
        }
        Ok(Request {
            name,
            earliest_start,
            latest_start,
            seconds,
            cores: slots(self.min_slots, self.max_slots)?.unwrap_or(1),
            machines,
            users: if self.users.is_empty() {
                vec![host::user_name(host::uid())]
            } else {
                self.users.clone()
            },
            native: [self.category_settings(session)?, self.native_settings()?].concat(),
        })
    }

    /// What a category says about where its jobs run.
    fn category_settings(&self, session: &Session) -> Result<Vec<(String, String)>> {
        let Some(name) = self.category.as_deref().filter(|name| !name.is_empty()) else {
            return Ok(Vec::new());
        };
        let options = match session.config()?.category(Some(name))? {
            Some(Category::Options(options)) => Options::parse(options)?,
            _ => return Err(invalid("jobCategory", "a reservation can't be spread over alternatives")),
        };
        let keys = [("partition", "PartitionName"), ("constraint", "Features"), ("licenses", "Licenses")];
        Ok(keys
            .iter()
            .filter_map(|(option, key)| Some((key.to_string(), options.text(option)?.into())))
            .collect())
    }

    fn native_settings(&self) -> Result<Vec<(String, String)>> {
        let mut settings = Vec::new();
        for attribute in [Attribute::UGE_RESERVATION_NATIVE, Attribute::RESERVATION_NATIVE] {
            let text = attribute.value_in(&self.extras).unwrap_or_default();
            for word in shlex::split(text).ok_or_else(|| invalid(attribute.name, "a quote is not closed"))? {
                let setting = word
                    .split_once('=')
                    .filter(|(key, _)| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphabetic()));
                let (key, value) = setting
                    .ok_or_else(|| invalid(attribute.name, format!("{} is not Key=Value", quoted(&word))))?;
                settings.push((key.into(), value.into()));
            }
        }
        Ok(settings)
    }
}

/// One opening of a reservation session. Dropping it closes it: every change is stored as it is made.
pub struct ReservationSession {
    name: String,
    contact: String,
    session: Session,
    database: Mutex<Database>,
}

impl ReservationSession {
    /// With no name it gets a unique one, and with no contact the default.
    pub fn create(name: Option<&str>, contact: Option<&str>) -> Result<Self> {
        let session = scheduler::connect(contact)?;
        session.backend().reservations()?;
        Self::open(&scheduler::create(Catalog::Reservations, name, contact, &session, TABLES)?)
    }

    pub fn open(name: &str) -> Result<Self> {
        let (database, heading) = Database::open(&Catalog::Reservations.find(name).map_err(or_unsupported)?)?;
        let session = scheduler::reconnect(name, &heading)?;
        Ok(Self { name: name.into(), contact: heading.contact, session, database: Mutex::new(database) })
    }

    /// For a call on one of the session's reservations.
    pub fn of_reservation(name: &str) -> Result<Self> {
        if !Catalog::Reservations.folder(name)?.exists() {
            return Err(super::database::destroyed());
        }
        Self::open(name)
    }

    pub fn names() -> Result<Vec<String>> {
        let names = Catalog::Reservations.names()?;
        if names.is_empty() && !Capability::AdvanceReservation.is_offered_by_default()? {
            return Err(unsupported());
        }
        Ok(names)
    }

    /// Deletes what is stored. The reservations stay.
    pub fn destroy(name: &str) -> Result<()> {
        Catalog::Reservations.destroy(name).map_err(or_unsupported)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn contact(&self) -> &str {
        &self.contact
    }

    /// Fails if the session has been destroyed.
    pub fn check(&self) -> Result<()> {
        patiently(&self.database, |database| database.read(|_| Ok(())))
    }

    /// Gives the reservation's id.
    pub fn request(&self, template: &ReservationTemplate) -> Result<String> {
        self.check()?;
        let (mut request, scheduler) = (template.request(&self.session)?, self.scheduler()?);
        // The name is the id, and the session keeps its past reservations.
        let (wanted, taken) = (request.name.clone(), self.ids()?);
        for number in 2.. {
            if !taken.contains(&request.name) {
                break;
            }
            request.name = format!("{wanted}-{number}");
        }
        scheduler.create(&request)?;
        let stored = scheduler.find(&request.name).and_then(|made| {
            patiently(&self.database, |database| {
                database.write(|sql| {
                    let row = (&made.name, rows::to_json(template)?, mark(&made));
                    sql.execute("INSERT INTO reservations VALUES (?, ?, ?)", row)
                })
            })
        });
        if let Err(error) = stored {
            let fate =
                if scheduler.delete(&request.name).is_ok() { "was deleted" } else { "may still exist" };
            return Err(error.within(format!("reservation {} could not be stored and {fate}", request.name)));
        }
        Ok(request.name)
    }

    /// Every reservation that the session has made, past ones too, oldest first.
    pub fn ids(&self) -> Result<Vec<String>> {
        let query = "SELECT id FROM reservations ORDER BY rowid";
        patiently(&self.database, |database| {
            database.read(|sql| sql.prepare(query)?.query_map([], |row| row.get(0))?.collect())
        })
    }

    pub fn template(&self, id: &str) -> Result<ReservationTemplate> {
        Ok(self.stored(id)?.0)
    }

    /// Fails once the reservation is over, even if a later one has its name.
    pub fn info(&self, id: &str) -> Result<Reservation> {
        let (_, granted) = self.stored(id)?;
        let found = self.scheduler()?.find(id)?;
        if granted != Some(mark(&found)) {
            let why = format!("the reservation {} is over, or has been changed from outside", quoted(id));
            return Err(ErrorKind::InvalidArgument.because(why));
        }
        Ok(found)
    }

    /// Ends the reservation and the jobs in it.
    pub fn terminate(&self, id: &str) -> Result<()> {
        self.info(id)?;
        self.scheduler()?.delete(id)?;
        patiently(&self.database, |database| {
            database
                .write(|sql| sql.execute("UPDATE reservations SET mark = NULL WHERE id = ?", [id]).map(drop))
        })
    }

    fn scheduler(&self) -> Result<&dyn Reservations> {
        self.session.backend().reservations()
    }

    fn stored(&self, id: &str) -> Result<(ReservationTemplate, Option<String>)> {
        let query = "SELECT template, mark FROM reservations WHERE id = ?";
        let found = patiently(&self.database, |database| {
            database.read(|sql| {
                sql.query_row(query, [id], |row| Ok((rows::from_json(row)?, row.get(1)?))).optional()
            })
        })?;
        found.ok_or_else(|| {
            let (name, id) = (quoted(&self.name), quoted(id));
            ErrorKind::InvalidArgument.because(format!("the session {name} has no reservation {id}"))
        })
    }
}

/// Tells a reservation from a later one with its name. Slurm moves the start of one whose nodes change.
fn mark(reservation: &Reservation) -> String {
    format!("{} {}", reservation.end, reservation.users.join(","))
}

fn unsupported() -> Error {
    ErrorKind::Unsupported.because("the default backend has no reservations")
}

/// Where no reservation session has ever been possible, that is the better answer.
fn or_unsupported(error: Error) -> Error {
    ReservationSession::names().err().unwrap_or(error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_combine_as_the_standard_says() {
        let window = |start: Option<i64>, end: Option<i64>, duration| {
            let (start, end) = (start.map(Moment::At), end.map(Moment::At));
            ReservationTemplate { start, end, duration, ..ReservationTemplate::default() }.window(50).ok()
        };
        assert_eq!(window(Some(100), Some(400), None), Some((100, 100, 300)));
        assert_eq!(window(Some(10), Some(400), None), Some((50, 50, 350)));
        assert_eq!(window(None, None, Some(60)), Some((50, LAST_MOMENT - 60, 60)));
        assert_eq!(window(Some(100), None, Some(60)), Some((100, 100, 60)));
        assert_eq!(window(None, Some(400), Some(60)), Some((340, 340, 60)));
        assert_eq!(window(Some(100), Some(400), Some(60)), Some((100, 340, 60)));
        assert_eq!(window(Some(100), Some(400), Some(300)), Some((100, 100, 300)));
        for (start, end, duration) in [
            (None, None, None),
            (Some(100), None, None),
            (None, Some(400), None),
            (Some(100), Some(400), Some(301)),
            (Some(400), Some(100), None),
            (None, Some(100), Some(60)),
            (None, None, Some(0)),
            (None, None, Some(i64::MAX)),
            (Some(i64::MAX), None, Some(1)),
        ] {
            assert_eq!(window(start, end, duration), None, "{start:?} {end:?} {duration:?}");
        }
    }
}
