//! Files in which a client or a worker leaves word for a dispatcher that it can't reach.
//!
//! Each file has one writer, who only appends, so no lock is needed. The journal records how far the dispatcher has read it.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use drmaa_core::job::{Action, JobKey};
use drmaa_core::sys::host;
use drmaa_core::wire;
use serde::{Deserialize, Serialize};

use crate::channel::FromWorker;
use crate::work::{Context, Digest, NumberedSubmission};

/// A writer adds to a file for no longer than this.
const WRITTEN_FOR: Duration = Duration::from_secs(60);
/// A file that has not changed for so long has lost its writer.
const ABANDONED_SECONDS: i64 = 86_400;

/// These are stored, so variants can only be added.
#[derive(Debug, Serialize, Deserialize)]
pub enum Entry {
    /// Nothing follows in this file.
    End,
    Context(Digest, Context),
    Submit(Box<NumberedSubmission>),
    Control(Vec<JobKey>, Action),
    /// What the worker with this id could not deliver.
    Report(u64, FromWorker),
}

pub struct Writer {
    folder: PathBuf,
    /// The file that is being written, and since when.
    current: Option<(PathBuf, Instant)>,
    /// It stays open between calls of [`Self::append_lazily`].
    open: Option<File>,
    /// Those that the current file has.
    contexts: HashSet<Digest>,
}

impl Writer {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, current: None, open: None, contexts: HashSet::new() }
    }

    pub fn current_file(&self) -> Option<&Path> {
        self.current.as_ref().map(|(path, _)| path.as_path())
    }

    /// `context` is that of the submission in `entries`, if there is one.
    pub fn append(&mut self, entries: &[Entry], context: Option<(Digest, &Context)>) -> io::Result<()> {
        self.append_lazily(entries, context)?;
        // On NFS, closing the file shows the entries to other machines.
        self.open = None;
        Ok(())
    }

    /// The entries outlast this process, but other machines may not see them before [`Self::finish`].
    pub fn append_lazily(
        &mut self,
        entries: &[Entry],
        context: Option<(Digest, &Context)>,
    ) -> io::Result<()> {
        if self.current.as_ref().is_some_and(|(_, began)| began.elapsed() > WRITTEN_FOR) {
            self.finish();
        }
        let is_new = self.current.is_none();
        if is_new {
            let _ = fs::create_dir(&self.folder);
            self.contexts.clear();
        }
        let mut bytes = Vec::new();
        if let Some((digest, context)) = context.filter(|(digest, _)| self.contexts.insert(*digest)) {
            wire::send(&mut bytes, &Entry::Context(digest, context.clone()))?;
        }
        entries.iter().try_for_each(|entry| wire::send(&mut bytes, entry))?;
        // The names sort by age. After a failure the file may end in half an entry, so it is not used again.
        let name = || format!("{}-{:016x}", jiff::Timestamp::now().as_millisecond(), host::random());
        let (path, began) = self.current.take().unwrap_or_else(|| (self.folder.join(name()), Instant::now()));
        let open = || File::options().append(true).create_new(is_new).open(&path);
        let mut file = self.open.take().map_or_else(open, Ok)?;
        file.write_all(&bytes)?;
        if is_new {
            file.sync_data()?;
        }
        (self.current, self.open) = (Some((path, began)), Some(file));
        Ok(())
    }

    /// Lets the dispatcher remove the current file once it has read it.
    pub fn finish(&mut self) {
        self.open = None;
        if let Some(Ok(mut file)) =
            self.current.take().map(|(path, _)| File::options().append(true).open(path))
        {
            let _ = wire::send(&mut file, &Entry::End).and_then(|()| file.sync_data());
        }
    }
}

/// Part of one file.
pub struct Unread {
    pub name: String,
    /// Each with the position after it.
    pub entries: Vec<(u64, Entry)>,
    /// It will get no more.
    pub is_complete: bool,
}

/// The files, oldest first.
pub fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?,
    };
    // NFS renames a file that is removed while open.
    paths.retain(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    paths.sort();
    Ok(paths)
}

/// What each file has after its position in `positions`.
pub fn read(folder: &Path, positions: &BTreeMap<String, u64>) -> io::Result<Vec<Unread>> {
    let mut all = Vec::new();
    for path in files(folder)? {
        let mut file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            file => BufReader::new(file?),
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let is_complete = host::now() - file.get_ref().metadata()?.mtime() > ABANDONED_SECONDS;
        file.seek(SeekFrom::Start(positions.get(&name).copied().unwrap_or(0)))?;
        let mut unread = Unread { name, entries: Vec::new(), is_complete };
        loop {
            match wire::receive(&mut file) {
                Ok(Entry::End) => unread.is_complete = true,
                Ok(entry) => unread.entries.push((file.stream_position()?, entry)),
                // The rest may still be on its way.
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData) =>
                {
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        all.push(unread);
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_cut_anywhere_gives_each_whole_entry_once() {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = Writer::new(folder.path().into());
        for worker in 0..3 {
            writer.append(&[Entry::Report(worker, FromWorker::Pong)], None).unwrap();
        }
        let path = writer.current_file().unwrap().to_owned();
        writer.finish();
        let (bytes, mut positions, mut seen) = (fs::read(&path).unwrap(), BTreeMap::new(), Vec::new());
        for cut in 0..=bytes.len() {
            fs::write(&path, &bytes[..cut]).unwrap();
            let unread = read(folder.path(), &positions).unwrap().remove(0);
            assert_eq!(unread.is_complete, cut == bytes.len());
            for (position, entry) in unread.entries {
                positions.insert(unread.name.clone(), position);
                seen.push(format!("{entry:?}"));
            }
        }
        assert_eq!(seen, ["Report(0, Pong)", "Report(1, Pong)", "Report(2, Pong)"]);
    }
}
