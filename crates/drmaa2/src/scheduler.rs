//! Reaching the scheduler that a stored session belongs to.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use drmaa_core::backend::{ClusterName, IdScope};
use drmaa_core::error::{ErrorKind, Result, quoted};
use drmaa_core::sys::host;
use drmaa_core::sys::sync::Mutex;
use drmaa_registry::Session;

use crate::storage::catalog::{self, Catalog};
use crate::storage::database::{Database, Metadata};
use crate::storage::submit_log::SubmitLog;

/// A dummy scheduler lives only as long as its sessions. These keep each one for a session that is reopened.
static DUMMIES: Mutex<Vec<Session>> = Mutex::new(Vec::new());

pub fn connect(contact: Option<&str>) -> Result<Session> {
    let session = Session::open(contact)?;
    if session.capabilities().id_scope == IdScope::Process {
        let keeper = Session::open_with(contact, (*session.config()?).clone())?;
        let mut dummies = DUMMIES.lock();
        if !dummies.iter().any(|kept| std::ptr::addr_eq(kept.backend(), keeper.backend())) {
            dummies.push(keeper);
        }
    }
    Ok(session)
}

/// Stores a new session on the scheduler of `session`, with `files` beside its database.
pub fn create(
    catalog: Catalog,
    name: &str,
    contact: Option<&str>,
    session: &Session,
    tables: &str,
    files: &[(&str, &[u8])],
) -> Result<()> {
    let given = contact.filter(|contact| !contact.trim().is_empty());
    let contact = given.map_or_else(|| session.choice().contact.to_string(), Into::into);
    let metadata = Metadata { contact, site: site(session, false)? };
    catalog.create(name, |path: &Path| {
        if matches!(catalog, Catalog::Jobs) {
            SubmitLog::beside(path)
                .create()
                .map_err(|error| catalog::failed("create the inbox of", path, &error))?;
        }
        for (name, contents) in files {
            let path = path.with_file_name(name);
            File::create_new(&path)
                .and_then(|mut file| file.write_all(contents).and_then(|()| file.sync_all()))
                .map_err(|error| catalog::failed("write", &path, &error))?;
        }
        Database::create(path, &metadata, tables)
    })
}

/// Home directories are often shared, and a job's id names another job, or none, at another site.
pub fn reconnect(name: &str, metadata: &Metadata) -> Result<Session> {
    let session = connect(Some(&metadata.contact))?;
    // While the controller is down its configuration has to do, so that the stored jobs can still be reached.
    match (&metadata.site, site(&session, true)?) {
        // A session on pilots may be stored as its machine's.
        (Some(then), Some(now)) if *then != now && *then != this_machine() => Err(ErrorKind::InvalidArgument
            .because(format!("the session {} belongs to the {then}, and this is the {now}", quoted(name)))),
        _ => Ok(session),
    }
}

fn this_machine() -> String {
    format!("machine {}", host::hostname())
}

/// Where the backend's ids have their meaning.
fn site(session: &Session, trusts_configuration: bool) -> Result<Option<String>> {
    match session.capabilities().id_scope {
        IdScope::Process => Ok(None),
        IdScope::Machine => Ok(Some(this_machine())),
        IdScope::Cluster => match session.backend().cluster_name() {
            Some(ClusterName::Confirmed(name)) => Ok(Some(format!("cluster {name}"))),
            Some(ClusterName::Configured(name)) if trusts_configuration => {
                Ok(Some(format!("cluster {name}")))
            }
            _ => {
                // A login that failed is the likelier cause.
                session.backend().account()?;
                Err(ErrorKind::Communication.because("Slurm's controller doesn't tell which cluster this is"))
            }
        },
    }
}
