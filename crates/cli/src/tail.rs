//! Copying what a job writes to its two files onto this process's stdout and stderr.

use std::fs::{self, File, FileTimes};
use std::io::{self, IsTerminal, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use drmaa_core::job::Text;
use drmaa_core::sys::host;
use rustix::fs::{Timespec, Timestamps, UTIME_NOW, futimens};

/// The most that one call shows of a file that is still growing, so that Ctrl-C gets its turn.
const PORTION: u64 = 8 << 20;
const CHUNK: u64 = 64 << 10;
/// How many of the last bytes shown are remembered.
const REMEMBERED: usize = 256;

pub struct OutputTail {
    /// The first is for stdout, and any others are for stderr.
    tails: Vec<FileTail>,
}

/// One file that is being followed.
#[derive(Default)]
struct FileTail {
    path: PathBuf,
    shown: u64,
    /// The end of what was shown. Once the file no longer has it, the file has been written anew.
    last: Vec<u8>,
    /// Its length and time of change before the job was submitted. While they last, it is not the job's output.
    earlier: Option<(u64, SystemTime)>,
    /// Why its length may be out of date, even after [`OutputTail::refresh`].
    stale: Option<io::Error>,
}

/// Why output is not deleted.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Kept {
    /// There may be more than was shown.
    InDoubt(String),
    NotShown(String),
}

impl OutputTail {
    pub fn new(stdout: &Text, stderr: &Text, task: Option<u32>) -> Self {
        let mut paths = [stdout, stderr].map(|path| PathBuf::from(path.for_task(task.unwrap_or(0)))).to_vec();
        paths.dedup();
        Self::of_files(paths)
    }

    pub fn of_files(paths: Vec<PathBuf>) -> Self {
        Self { tails: paths.into_iter().map(|path| FileTail { path, ..FileTail::default() }).collect() }
    }

    /// Call it before the submission. It changes no file that exists, as the job may yet be refused.
    pub fn prepare(&mut self) {
        for tail in &mut self.tails {
            // NFS would remember for a while that the file was missing.
            let _ = File::create_new(&tail.path);
            tail.earlier =
                fs::metadata(&tail.path).ok().and_then(|file| Some((file.len(), file.modified().ok()?)));
        }
    }

    /// Gets the files' lengths from their server. A network file system may answer `stat` from its cache,
    /// and end each read at that length. But it must pass on a change of the access time, and the reply to
    /// that replaces the cached attributes.
    pub fn refresh(&mut self) {
        // Of a remote user's file, both times can be set to now, but not one alone.
        let touch = |file: &File| match file.set_times(FileTimes::new().set_accessed(SystemTime::now())) {
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied
                    && file.metadata()?.uid() != host::uid() =>
            {
                let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
                Ok(futimens(file, &Timestamps { last_access: now, last_modification: now })?)
            }
            touched => touched,
        };
        for tail in &mut self.tails {
            tail.stale = tail.open().and_then(|file| file.map_or(Ok(()), |file| touch(&file))).err();
        }
    }

    /// Deletes the files in `folder` that were shown to their end, as of the last [`Self::refresh`].
    pub fn remove_shown(&self, folder: &Path) -> Option<Kept> {
        let remove = |tail: &FileTail| match (tail.unshown(), &tail.stale) {
            (Err(error), _) => Some(Kept::NotShown(format!("can't read {}: {error}", tail.path.display()))),
            (Ok(Some((_, part))), _) if !part.is_empty() => {
                Some(Kept::NotShown(format!("{} was not shown to its end", tail.path.display())))
            }
            (_, Some(error)) => {
                Some(Kept::InDoubt(format!("can't confirm the length of {}: {error}", tail.path.display())))
            }
            (_, None) => {
                let _ = fs::remove_file(&tail.path);
                None
            }
        };
        self.tails.iter().filter(|tail| tail.path.starts_with(folder)).filter_map(remove).max()
    }

    pub fn has_unshown(&self) -> bool {
        self.tails.iter().any(|tail| matches!(tail.unshown(), Ok(Some(_))))
    }

    /// Shows what is new: all of it if the job has ended. One stream's failure doesn't stop the other.
    pub fn show(&mut self, has_ended: bool) -> io::Result<()> {
        let most = if has_ended { u64::MAX } else { PORTION };
        let show = |(position, tail): (usize, &mut FileTail)| match position {
            0 => tail.show(&mut io::stdout(), most),
            _ => tail.show(&mut io::stderr(), most),
        };
        let shown: Vec<_> = self.tails.iter_mut().enumerate().map(show).collect();
        shown.into_iter().collect()
    }

    /// Whether what was shown has left a terminal's cursor in the middle of a line.
    pub fn stopped_mid_line(&self) -> bool {
        let on_terminal = [io::stdout().is_terminal(), io::stderr().is_terminal()];
        let seen = self.tails.iter().zip(on_terminal).filter(|(_, on_terminal)| *on_terminal);
        seen.filter_map(|(tail, _)| tail.last.last()).next_back().is_some_and(|byte| *byte != b'\n')
    }
}

impl FileTail {
    /// It is opened anew each time, since that is when NFS looks for another machine's writes.
    fn open(&self) -> io::Result<Option<File>> {
        // A directory can't be read, and a pipe or a device is for another reader.
        let is_file = fs::metadata(&self.path).map(|found| found.is_file());
        match is_file.and_then(|is_file| is_file.then(|| File::open(&self.path)).transpose()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened,
        }
    }

    /// The file and the part to show, if it has changed.
    fn unshown(&self) -> io::Result<Option<(File, Range<u64>)>> {
        let Some(file) = self.open()? else { return Ok(None) };
        let now = file.metadata()?;
        if self.shown == 0 && self.earlier == Some((now.len(), now.modified()?)) {
            return Ok(None);
        }
        // A job truncates its files when it is started again, or writes to `/dev/stdout`.
        let mut found = vec![0; self.last.len()];
        let is_continued = now.len() >= self.shown && {
            file.read_exact_at(&mut found, self.shown - self.last.len() as u64)?;
            found == self.last
        };
        let part = if is_continued { self.shown } else { 0 }..now.len();
        Ok((part != (self.shown..self.shown)).then_some((file, part)))
    }

    /// Only a write makes it fail. What can't be read is tried again next time.
    fn show(&mut self, output: &mut dyn Write, most: u64) -> io::Result<()> {
        let Ok(Some((file, part))) = self.unshown() else { return Ok(()) };
        if part.start == 0 {
            (self.shown, self.last) = (0, Vec::new());
        }
        let mut buffer = vec![0; CHUNK.min(part.end - part.start) as usize];
        while self.shown < part.end.min(part.start.saturating_add(most))
            && let Ok(length @ 1..) = file.read_at(&mut buffer, self.shown)
        {
            output.write_all(&buffer[..length])?;
            output.flush()?;
            self.shown += length as u64;
            self.last.extend(&buffer[length.saturating_sub(REMEMBERED)..length]);
            self.last.drain(..self.last.len().saturating_sub(REMEMBERED));
        }
        Ok(())
    }
}
