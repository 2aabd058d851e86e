//! The folder for a job's streams, which both this machine and the job's must be able to reach.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::error::{ErrorKind, Result};
use crate::job::{Piece, Text};
use crate::session::Session;
use crate::sys::{host, state_dir};

/// A private folder for one run's streams. Dropping it removes it.
pub struct Spool(PathBuf);

impl Spool {
    pub fn create(session: &Session) -> Result<Self> {
        let on_cluster = matches!(session.choice().contact.name(), "slurm" | "pilot");
        let mut failures = Vec::new();
        for place in places(on_cluster) {
            let folder = place.join(format!(".drmaa-run-{:016x}", fastrand::u64(..)));
            match fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder) {
                Ok(()) => return Ok(Self(folder)),
                Err(error) => failures.push(format!("{}: {error}", place.display())),
            }
        }
        Err(ErrorKind::Init.because(format!(
            "found no folder for the job's output ({}); set DRMAA_SPOOL_DIR to one that the job can reach",
            failures.join("; ")
        )))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// The path for a stream, with each task's index at its end.
    pub fn pattern(&self, stream: &str) -> Text {
        indexed(&self.0.join(stream))
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Copies this process's stdin, to its end, into a file.
pub fn keep_stdin(path: &Path) -> Result<()> {
    File::create(path).and_then(|mut file| io::copy(&mut io::stdin(), &mut file)).map(drop).map_err(|error| {
        ErrorKind::OutOfResource.because(format!("can't copy stdin to {}: {error}", path.display()))
    })
}

/// `PATH.INDEX`
pub fn indexed(path: &Path) -> Text {
    Text(Text::from(path).0.into_iter().chain([Piece::Literal(b".".into()), Piece::Index]).collect())
}

/// Where a spool may go, best first.
fn places(on_cluster: bool) -> Vec<PathBuf> {
    if let Some(chosen) = host::variable("DRMAA_SPOOL_DIR") {
        return std::path::absolute(chosen).into_iter().collect();
    }
    let (here, state) = (std::env::current_dir().ok(), state_dir::root().ok());
    if !on_cluster {
        return [state, Some(std::env::temp_dir()), here].into_iter().flatten().collect();
    }
    // The job starts in this directory, so its node can see it, unless every node has one of that name.
    let mut places: Vec<_> = [here, host::home(), state].into_iter().flatten().collect();
    let per_node = ["/tmp".into(), "/var/tmp".into(), "/dev/shm".into(), "/run".into(), std::env::temp_dir()];
    places.sort_by_key(|place| place.parent().is_none() || per_node.iter().any(|top| place.starts_with(top)));
    places
}
