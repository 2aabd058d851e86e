//! Reaching the scheduler that a stored session belongs to.

use std::path::Path;

use super::disk::catalog::{self, Catalog};
use super::disk::database::{Database, Heading};
use super::disk::inbox::Inbox;
use crate::error::{ErrorKind, Result, quoted};
use crate::session::Session;
use crate::sys::host;
use crate::sys::sync::Mutex;

/// A dummy scheduler lives only as long as its sessions. These keep each one for a session that is reopened.
static DUMMIES: Mutex<Vec<Session>> = Mutex::new(Vec::new());

pub fn connect(contact: Option<&str>) -> Result<Session> {
    let session = Session::open(contact)?;
    if session.choice().contact.name() == "dummy" {
        let keeper = Session::open_with(contact, (*session.config()?).clone())?;
        let mut dummies = DUMMIES.lock();
        if !dummies.iter().any(|kept| std::ptr::addr_eq(kept.backend(), keeper.backend())) {
            dummies.push(keeper);
        }
    }
    Ok(session)
}

/// Stores a new session on the scheduler of `session`.
pub fn create(
    catalog: Catalog,
    name: &str,
    contact: Option<&str>,
    session: &Session,
    tables: &str,
) -> Result<()> {
    let given = contact.filter(|contact| !contact.trim().is_empty());
    let contact = given.map_or_else(|| session.choice().contact.to_string(), Into::into);
    let heading = Heading { contact, site: site(session, &["cluster"])? };
    catalog.create(name, |path: &Path| {
        if matches!(catalog, Catalog::Jobs) {
            Inbox::beside(path)
                .create()
                .map_err(|error| catalog::failed("create the inbox of", path, &error))?;
        }
        Database::create(path, &heading, tables)
    })
}

/// Home directories are often shared, and a job's id names another job, or none, at another site.
pub fn reconnect(name: &str, heading: &Heading) -> Result<Session> {
    let session = connect(Some(&heading.contact))?;
    // While the controller is down its configuration has to do, so that the stored jobs can still be reached.
    match (&heading.site, site(&session, &["cluster", "configured cluster"])?) {
        (Some(then), Some(now)) if *then != now => Err(ErrorKind::InvalidArgument
            .because(format!("the session {} belongs to the {then}, and this is the {now}", quoted(name)))),
        _ => Ok(session),
    }
}

/// Where the backend's ids have their meaning. `topics` are the facts that may name a Slurm cluster.
fn site(session: &Session, topics: &[&str]) -> Result<Option<String>> {
    match session.choice().contact.name() {
        "dummy" => Ok(None),
        "slurm" => {
            let cluster = session
                .backend()
                .about()
                .facts
                .into_iter()
                .find(|(topic, _)| topics.contains(&topic.as_str()));
            let silent =
                || ErrorKind::Communication.because("Slurm's controller doesn't tell which cluster this is");
            Ok(Some(format!("cluster {}", cluster.ok_or_else(silent)?.1)))
        }
        _ => Ok(Some(format!("machine {}", host::hostname()))),
    }
}
