//! Copying what a job writes to its two files onto this process's stdout and stderr.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::job::Text;

/// The most that one call shows of a file that is still growing, so that Ctrl-C gets its turn.
const PORTION: u64 = 8 << 20;

pub struct Echo {
    /// For stdout and then, unless it is the same file, for stderr.
    tails: Vec<Tail>,
}

/// One file that is being followed.
struct Tail {
    path: PathBuf,
    shown: u64,
    /// Its length and time of change before the job was submitted. While they last, it is not the job's output.
    earlier: Option<(u64, SystemTime)>,
}

impl Echo {
    pub fn new(stdout: &Text, stderr: &Text, task: Option<u32>) -> Self {
        let mut paths = [stdout, stderr].map(|path| PathBuf::from(path.for_task(task.unwrap_or(0)))).to_vec();
        paths.dedup();
        Self { tails: paths.into_iter().map(|path| Tail { path, shown: 0, earlier: None }).collect() }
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

    pub fn remove_files(&self) {
        self.tails.iter().for_each(|tail| drop(fs::remove_file(&tail.path)));
    }

    pub fn has_news(&self) -> bool {
        self.tails.iter().any(|tail| tail.open().is_some_and(|(_, length)| length != tail.shown))
    }

    /// Shows what is new: all of it if the job has ended.
    pub fn show(&mut self, has_ended: bool) -> io::Result<()> {
        let most = if has_ended { u64::MAX } else { PORTION };
        let outputs: [&mut dyn Write; 2] = [&mut io::stdout(), &mut io::stderr()];
        for (tail, output) in self.tails.iter_mut().zip(outputs) {
            let Some((mut file, length)) = tail.open() else { continue };
            // A job that is started again truncates its files.
            tail.shown = file.seek(SeekFrom::Start(if length < tail.shown { 0 } else { tail.shown }))?;
            tail.shown += io::copy(&mut file.take(most.min(length - tail.shown)), output)?;
            output.flush()?;
        }
        Ok(())
    }

    /// Whether what was shown has left a terminal's cursor in the middle of a line.
    pub fn stopped_mid_line(&self) -> bool {
        let on_terminal = [io::stdout().is_terminal(), io::stderr().is_terminal()];
        let seen = self.tails.iter().zip(on_terminal).filter(|(_, on_terminal)| *on_terminal);
        seen.filter_map(|(tail, _)| tail.last_byte_shown()).next_back().is_some_and(|byte| byte != b'\n')
    }
}

impl Tail {
    /// The file and its length, if it holds output. It is opened anew each time, since that is when NFS
    /// looks for another machine's writes.
    fn open(&self) -> Option<(File, u64)> {
        // A directory can't be read, and a pipe or a device is for another reader.
        let file = self.path.is_file().then(|| File::open(&self.path))?.ok()?;
        let now = file.metadata().ok()?;
        (self.earlier != Some((now.len(), now.modified().ok()?))).then_some((file, now.len()))
    }

    fn last_byte_shown(&self) -> Option<u8> {
        let (position, mut byte) = (self.shown.checked_sub(1)?, [0]);
        self.open()?.0.read_exact_at(&mut byte, position).ok().map(|()| byte[0])
    }
}
