//! Passing a job's streams through files that both this machine and the job's can reach.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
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

/// Copies what a job writes to two files onto this process's stdout and stderr.
pub struct Echo {
    /// Each file, and how much of it has been shown.
    files: [(PathBuf, u64); 2],
}

impl Echo {
    /// The most that one call shows of a file that is still growing, so that Ctrl-C gets its turn.
    const PORTION: u64 = 8 << 20;

    pub fn new(stdout: &Text, stderr: &Text, task: Option<u32>) -> Self {
        Self { files: [stdout, stderr].map(|path| (path.for_task(task.unwrap_or(0)).into(), 0)) }
    }

    /// Makes both files empty. NFS would remember for a while that they were missing.
    pub fn create_files(&self) {
        self.files.iter().for_each(|(path, _)| drop(File::create(path)));
    }

    pub fn remove_files(&self) {
        self.files.iter().for_each(|(path, _)| drop(fs::remove_file(path)));
    }

    pub fn has_news(&self) -> bool {
        self.files.iter().any(|(path, shown)| length(path).is_some_and(|(_, length)| length != *shown))
    }

    /// Shows what is new: all of it if the job has ended.
    pub fn show(&mut self, has_ended: bool) -> io::Result<()> {
        let most = if has_ended { u64::MAX } else { Self::PORTION };
        let outputs: [&mut dyn Write; 2] = [&mut io::stdout(), &mut io::stderr()];
        for ((path, shown), output) in self.files.iter_mut().zip(outputs) {
            let Some((mut file, length)) = length(path) else { continue };
            // A job that is started again truncates its files.
            *shown = file.seek(SeekFrom::Start(if length < *shown { 0 } else { *shown }))?;
            *shown += io::copy(&mut file.take(most.min(length - *shown)), output)?;
            output.flush()?;
        }
        Ok(())
    }
}

/// Opens the file anew each time, since that is when NFS looks for another machine's writes.
fn length(path: &Path) -> Option<(File, u64)> {
    let file = File::open(path).ok()?;
    let length = file.metadata().ok()?.len();
    Some((file, length))
}
