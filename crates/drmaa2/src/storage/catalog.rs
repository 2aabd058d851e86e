//! Which sessions exist. Each is a folder, named after it, that holds one database.
//!
//! A folder appears and disappears by `rename`, so a session is there whole or not at all. The database has
//! a random name, so that a process that still has a destroyed session open can't touch its successor.

use std::path::{Path, PathBuf};
use std::{fs, io};

use drmaa_core::error::{Error, ErrorKind, Result, quoted};
use drmaa_core::sys::{host, state_dir};

/// The longest folder name, in bytes.
const MAX_NAME: usize = 240;

#[derive(Clone, Copy, Debug)]
pub enum Catalog {
    Jobs,
    Reservations,
}

impl Catalog {
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Jobs => ("job-sessions", "job session"),
            Self::Reservations => ("reservation-sessions", "reservation session"),
        }
    }

    /// Where the session is or would be.
    pub fn folder(self, name: &str) -> Result<PathBuf> {
        let encoded = encode(name);
        if encoded.is_empty() || encoded.len() > MAX_NAME {
            return Err(ErrorKind::InvalidArgument.because(format!(
                "{} is not a session name: it takes 1 to {MAX_NAME} bytes, where `/`, `%` and a leading `.` count as 3",
                quoted(name)
            )));
        }
        Ok(state_dir::root()?.join(self.words().0).join(encoded))
    }

    /// In alphabetical order.
    pub fn names(self) -> Result<Vec<String>> {
        let root = state_dir::root()?.join(self.words().0);
        let folders = match entries(&root) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            found => found.map_err(|error| failed("read", &root, &error))?,
        };
        let named = folders.iter().filter(|folder| folder.is_dir());
        let mut names: Vec<_> = named.filter_map(|folder| decode(folder.file_name()?.to_str()?)).collect();
        names.sort();
        Ok(names)
    }

    /// The name for a new session: the one that is wanted, unless it is bad or taken, or else a unique one.
    pub fn free_name(self, wanted: Option<&str>) -> Result<String> {
        match wanted {
            Some(name) if self.folder(name)?.exists() => Err(self.taken(name)),
            Some(name) => Ok(name.into()),
            None => Ok(unique_name()),
        }
    }

    /// Adds a session. `fill` makes its database at the path that it is given.
    pub fn create(self, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let folder = self.folder(name)?;
        let root = state_dir::private(self.words().0)?;
        let draft = root.join(format!(".new-{}", token()));
        fs::create_dir(&draft).map_err(|error| failed("create", &draft, &error))?;
        let created = fill(&draft.join(format!("{}.db", token()))).and_then(|()| {
            let renamed = flush(&draft).and_then(|()| fs::rename(&draft, &folder));
            renamed.and_then(|()| flush(&root)).map_err(|error| match error.kind() {
                io::ErrorKind::DirectoryNotEmpty | io::ErrorKind::AlreadyExists => self.taken(name),
                _ => failed("create", &folder, &error),
            })
        });
        if created.is_err() {
            let _ = fs::remove_dir_all(&draft);
        }
        created
    }

    /// The session's database.
    pub fn find(self, name: &str) -> Result<PathBuf> {
        let folder = self.folder(name)?;
        let mut files = entries(&folder).map_err(|error| self.not_reached(name, "read", &folder, &error))?;
        files.retain(|file| file.extension().is_some_and(|extension| extension == "db"));
        let count = files.len();
        files.pop().filter(|_| count == 1).ok_or_else(|| {
            let folder = folder.display();
            ErrorKind::Internal
                .because(format!("{folder} is damaged: it has {count} .db files instead of one"))
        })
    }

    /// Works on a damaged session too.
    pub fn destroy(self, name: &str) -> Result<()> {
        let folder = self.folder(name)?;
        let remains = folder.with_file_name(format!(".gone-{}", token()));
        fs::rename(&folder, &remains).map_err(|error| self.not_reached(name, "remove", &folder, &error))?;
        // On NFS, the folder stays while another process has the database open.
        if let Err(error) = fs::remove_dir_all(&remains) {
            log::info!("can't remove {}: {error}", remains.display());
        }
        Ok(())
    }

    fn taken(self, name: &str) -> Error {
        ErrorKind::SessionExists.because(format!(
            "a {} named {} exists already",
            self.words().1,
            quoted(name)
        ))
    }

    fn not_reached(self, name: &str, verb: &str, folder: &Path, error: &io::Error) -> Error {
        if error.kind() != io::ErrorKind::NotFound {
            return failed(verb, folder, error);
        }
        ErrorKind::InvalidArgument.because(format!("there is no {} named {}", self.words().1, quoted(name)))
    }
}

/// A name that nothing else has.
pub fn unique_name() -> String {
    format!("drmaa-{}", token())
}

fn token() -> String {
    format!("{:x}-{:x}-{:08x}", host::now(), std::process::id(), host::random() as u32)
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

fn flush(folder: &Path) -> io::Result<()> {
    fs::File::open(folder)?.sync_all()
}

pub fn failed(verb: &str, path: &Path, error: &io::Error) -> Error {
    let kind = match error.raw_os_error() {
        Some(libc::ENOSPC | libc::EDQUOT | libc::EMFILE | libc::ENFILE) => ErrorKind::OutOfResource,
        _ => ErrorKind::Internal,
    };
    kind.because(format!("can't {verb} {}: {error}", path.display()))
}

/// Folders that start with a dot are not sessions.
fn encode(name: &str) -> String {
    let encoded = name.replace('%', "%25").replace('/', "%2F");
    encoded.strip_prefix('.').map_or_else(|| encoded.clone(), |rest| format!("%2E{rest}"))
}

fn decode(folder: &str) -> Option<String> {
    let name = folder.replace("%2E", ".").replace("%2F", "/").replace("%25", "%");
    (encode(&name) == folder).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_is_one_visible_folder_and_reads_back() {
        for name in ["plain", "..", ".hidden", "../up", "a/b", "%2F", "%252E", "50% é\n"] {
            let folder = encode(name);
            assert!(!folder.contains('/') && !folder.starts_with('.'), "{folder}");
            assert_eq!(decode(&folder).as_deref(), Some(name));
        }
        assert_eq!(decode(".new-1"), None);
    }
}
