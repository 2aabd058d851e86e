//! The folder for a job's streams, which both this machine and the job's must be able to reach.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::{Piece, Text};
use drmaa_core::sys::{host, state_dir, supervise};
use drmaa_registry::Session;

use crate::signals::{Interrupt, SIGNAL_CHECK_INTERVAL};

const STDIN: &str = "stdin";

/// A private folder for one run's streams. It stays until it is removed by name, since a job may be using it.
pub struct Spool(PathBuf);

impl Spool {
    /// `working_dir` is the job's. It is the last resort, for a caller whose own folders the cluster doesn't share.
    pub fn create(session: &Session, working_dir: Option<PathBuf>) -> Result<Self> {
        let mut failures = Vec::new();
        let last = working_dir.filter(|folder| session.backend().remote().is_some() && folder.is_dir());
        for place in places(session.capabilities().runs_on_cluster).into_iter().chain(last) {
            match Self::create_in(session, &place) {
                Err(error) if error.kind == ErrorKind::InvalidValue => failures.push(error.message),
                created => return created,
            }
        }
        Err(ErrorKind::Init.because(format!(
            "found no folder for the job's output ({}); set DRMAA_SPOOL_DIR to one that the job can reach",
            failures.join("; ")
        )))
    }

    /// Fails with [`ErrorKind::InvalidValue`] if this process or the job can't use the place.
    pub fn create_in(session: &Session, place: &Path) -> Result<Self> {
        let spool = Self(place.join(format!(".drmaa-run-{:016x}", host::random())));
        session.backend().make_folder(&spool.0, 0o700).map(|_| spool)
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// The path for a stream, with each task's index at its end.
    pub fn pattern(&self, stream: &str) -> Text {
        indexed(&self.0.join(stream))
    }

    /// Copies this process's stdin into a file, to its end or until a signal comes.
    pub fn keep_stdin(&self, interrupt: &Interrupt) -> Result<PathBuf> {
        let path = self.0.join(STDIN);
        let copy = |mut file: File| {
            // It is larger than stdin's own buffer, which therefore stays empty.
            let mut buffer = vec![0; 128 << 10];
            while interrupt.signal().is_none() {
                if supervise::wait_for(&[(io::stdin().as_raw_fd(), false)], SIGNAL_CHECK_INTERVAL)[0] {
                    match io::stdin().read(&mut buffer)? {
                        0 => break,
                        length => file.write_all(&buffer[..length])?,
                    }
                }
            }
            Ok(())
        };
        File::create(&path).and_then(copy).map_err(|error| {
            ErrorKind::OutOfResource.because(format!("can't copy stdin to {}: {error}", path.display()))
        })?;
        Ok(path)
    }

    /// Removes the folder, unless output is left in it. The server decides that, so this also spares a file
    /// that this machine can't see yet.
    pub fn remove(&self) -> io::Result<()> {
        let _ = fs::remove_file(self.0.join(STDIN));
        // The names come first, as a placeholder may go at any time.
        let entries = fs::read_dir(&self.0).into_iter().flatten();
        let held: Vec<_> = entries.map(|entry| entry.is_ok_and(|entry| is_placeholder(&entry))).collect();
        let has_only_placeholders = !held.is_empty() && !held.contains(&false);
        match fs::remove_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty && !has_only_placeholders => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// Removes the folder with all its output.
    pub fn discard(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// NFS and FUSE keep a deleted file under such a name for as long as somebody has it open.
fn is_placeholder(entry: &fs::DirEntry) -> bool {
    let name = entry.file_name();
    [".nfs", ".fuse_hidden"].iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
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
