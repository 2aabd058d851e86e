//! A named, stored set of reservations.

use drmaa_core::error::{Error, ErrorKind, Result, quoted};
use drmaa_core::reservation::{Reservation, Reservations};
use drmaa_registry::Session;
use rusqlite::OptionalExtension;

use crate::capability::Capability;
use crate::scheduler;
use crate::storage::catalog::Catalog;
use crate::storage::database::{self, Database};
use crate::storage::rows;
use crate::template::ReservationTemplate;

const TABLES: &str = "
    CREATE TABLE reservations (
        id TEXT NOT NULL UNIQUE,
        template TEXT NOT NULL,  -- JSON
        mark TEXT                -- its end and its users as granted; NULL once it is terminated
    ) STRICT;";

/// One opening of a reservation session. Dropping it closes it: every change is stored as it is made.
pub struct ReservationSession {
    name: String,
    contact: String,
    session: Session,
    database: Database,
}

impl ReservationSession {
    /// With no name it gets a unique one, and with no contact the default.
    pub fn create(name: Option<&str>, contact: Option<&str>) -> Result<Self> {
        let name = Catalog::Reservations.free_name(name)?;
        let session = scheduler::connect(contact)?;
        session.backend().reservations()?;
        scheduler::create(Catalog::Reservations, &name, contact, &session, TABLES, &[])?;
        Self::open(&name)
    }

    pub fn open(name: &str) -> Result<Self> {
        let (database, metadata) =
            Database::open(&Catalog::Reservations.find(name).map_err(or_unsupported)?)?;
        let session = scheduler::reconnect(name, &metadata)?;
        Ok(Self { name: name.into(), contact: metadata.contact, session, database })
    }

    /// For a call on one of the session's reservations.
    pub fn of_reservation(name: &str) -> Result<Self> {
        if !Catalog::Reservations.folder(name)?.exists() {
            return Err(database::destroyed());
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
        if self.database.is_unchanged(|| true) { Ok(()) } else { self.database.read(|_| Ok(())) }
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
            self.database.write(|sql| {
                let row = (&made.name, rows::to_json(template)?, mark(&made));
                sql.execute("INSERT INTO reservations VALUES (?, ?, ?)", row)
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
        self.database.read(|sql| sql.prepare(query)?.query_map([], |row| row.get(0))?.collect())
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
        self.database
            .write(|sql| sql.execute("UPDATE reservations SET mark = NULL WHERE id = ?", [id]).map(drop))
    }

    fn scheduler(&self) -> Result<&dyn Reservations> {
        self.session.backend().reservations()
    }

    fn stored(&self, id: &str) -> Result<(ReservationTemplate, Option<String>)> {
        let query = "SELECT template, mark FROM reservations WHERE id = ?";
        let found = self.database.read(|sql| {
            sql.query_row(query, [id], |row| Ok((rows::from_json(row)?, row.get(1)?))).optional()
        })?;
        found.ok_or_else(|| {
            let (name, id) = (quoted(&self.name), quoted(id));
            ErrorKind::InvalidArgument.because(format!("the session {name} has no reservation {id}"))
        })
    }
}

/// Distinguishes a reservation from a later one with its name. Slurm moves the start of one whose nodes change.
fn mark(reservation: &Reservation) -> String {
    format!("{} {}", reservation.end, reservation.users.join(","))
}

fn unsupported() -> Error {
    ErrorKind::Unsupported.because("the default backend has no reservations")
}

/// If the default backend has no reservations and none is stored, that is the more useful error.
fn or_unsupported(error: Error) -> Error {
    ReservationSession::names().err().unwrap_or(error)
}
