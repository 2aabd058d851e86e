//! What the dispatcher and a worker say to each other, over the worker's stdin and stderr.
//!
//! A message is one marked line of base64, because `srun` passes output on by lines, and adds lines of its own.
//!
//! Slurm ends a step by signalling its processes one by one, perhaps the worker last, so a job can catch the
//! signal and exit with 0 while the worker knows nothing. But Slurm first writes a notice into the worker's
//! stderr. Reports take that same pipe, so one that the signal caused always arrives after the notice.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD_NO_PAD as BASE64, Engine};
use drmaa_core::job::{Cause, JobKey, Outcome, Usage};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::work::{Digest, Inheritance, Remote, Resources};

/// Changes with any message here. A dispatcher can outlive an upgrade, so a worker serves earlier versions too.
/// Versions 1 and 2 end at `Quit` and `Returned`, and version 1 reads reports from stdout.
pub const VERSION: u32 = 3;

const MARK: &[u8] = b"@drmaa ";
/// The longest line, in bytes. Linux starts no program with a tenth of that in arguments and variables.
pub const MAX_LINE: usize = 64 << 20;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum ToWorker {
    /// Always the first message.
    Setup {
        version: u32,
        remote: Option<Remote>,
    },
    Remember(Digest, Rc<Inheritance>),
    ForgetAll,
    Run(Run),
    Stop(JobKey, Cause),
    Suspend(JobKey),
    Resume(JobKey),
    Ping,
    /// Ends its jobs and exits. Always the last message.
    Quit,
    /// To a pilot, after [`Self::Setup`].
    Configure {
        /// By which a later dispatcher can reach it.
        id: u64,
        /// Where to leave the reports that it can't deliver.
        inbox: PathBuf,
        /// What the launcher was started with. Whatever differs in the worker's environment is the site's doing.
        environment: Vec<(OsString, OsString)>,
    },
    /// Renews a pilot's lease. It was sent this many milliseconds after [`FromWorker::Ready`] arrived.
    Heartbeat(u64),
    /// This many reports of ends on this connection are on the disk.
    Acknowledge(u64),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub job: JobKey,
    pub inheritance: Digest,
    pub program: Rc<[u8]>,
    pub resources: Resources,
    /// Until its time limit or its deadline.
    pub seconds: Option<u64>,
    pub restarts: u32,
}

/// The inbox stores these, so variants can only be added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromWorker {
    Ready(Node),
    Ended {
        job: JobKey,
        outcome: Outcome,
        usage: Usage,
        reason: Option<String>,
    },
    Pong,
    /// It has been signalled. The jobs that it is running will not be reported.
    Leaving,
    /// The job came after [`Self::Leaving`], and was not started.
    Returned(JobKey),
    /// A pilot's `Pong`, with how long it has been suspended since this connection began.
    Alive {
        suspended_seconds: u64,
    },
    /// After `Ready` on a later connection: the jobs that it runs or has yet to report. It never got any others.
    Holds(Vec<JobKey>),
    /// All its jobs' processes are gone. Of the jobs that it has not reported, only those in `started` ever ran.
    Stopped {
        why: StopReason,
        started: Vec<JobKey>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StopReason {
    Signalled,
    Dismissed,
    OutOfTime,
    CutOff,
}

/// What a worker reports about its machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub host: String,
    pub allocation: Option<String>,
    pub capabilities: BTreeSet<String>,
    /// What Slurm gave it.
    pub room: Option<Resources>,
    pub seconds_left: Option<u64>,
}

pub fn encode(message: &impl Serialize, into: &mut Vec<u8>) {
    let bytes = postcard::to_stdvec(message).expect("messages hold only plain data");
    into.extend([MARK, BASE64.encode(bytes).as_bytes(), b"\n"].into_iter().flatten());
}

#[derive(Debug, PartialEq)]
pub enum Line<T> {
    Message(T),
    /// Somebody else's output.
    Text(String),
}

fn garbled(why: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a garbled message: {why}"))
}

fn decode<T: DeserializeOwned>(base64: &[u8]) -> io::Result<T> {
    postcard::from_bytes(&BASE64.decode(base64).map_err(garbled)?).map_err(garbled)
}

/// Collects bytes into lines.
#[derive(Default)]
pub struct Decoder {
    /// The start of a line.
    partial: Vec<u8>,
}

impl Decoder {
    /// The lines that these bytes complete, but for empty ones. Nothing after an error can be trusted.
    pub fn feed<T: DeserializeOwned>(&mut self, bytes: &[u8]) -> Vec<io::Result<Line<T>>> {
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.partial.extend(piece);
            if self.partial.len() > MAX_LINE {
                lines.push(Err(garbled(format!("longer than the limit of {MAX_LINE} bytes"))));
                break;
            }
            if piece.ends_with(b"\n") {
                let line = self.partial.trim_ascii_end();
                let mark = line.windows(MARK.len()).position(|window| window == MARK);
                let (text, message) = line.split_at(mark.unwrap_or(line.len()));
                if !text.is_empty() {
                    lines.push(Ok(Line::Text(String::from_utf8_lossy(text).into_owned())));
                }
                lines.extend(message.strip_prefix(MARK).map(|base64| decode(base64).map(Line::Message)));
                self.partial.clear();
            }
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::channel::Line::{Message, Text};

    #[test]
    fn messages_and_other_output_keep_their_order_however_they_are_split() {
        let mut bytes = b"Welcome\nno line break".to_vec();
        encode(&FromWorker::Pong, &mut bytes);
        bytes.extend(b"\r\nnotice\n");
        encode(&FromWorker::Leaving, &mut bytes);
        let expected = [
            Text("Welcome".into()),
            Text("no line break".into()),
            Message(FromWorker::Pong),
            Text("notice".into()),
            Message(FromWorker::Leaving),
        ];
        for cut in 0..bytes.len() {
            let mut decoder = Decoder::default();
            let lines = [&bytes[..cut], &bytes[cut..]].into_iter().flat_map(|part| decoder.feed(part));
            assert_eq!(lines.collect::<io::Result<Vec<_>>>().unwrap(), expected);
        }
    }

    #[test]
    fn garbage_is_an_error() {
        for garbage in [b"@drmaa !!\n", b"@drmaa fw\n"] {
            assert!(matches!(Decoder::default().feed::<FromWorker>(garbage)[..], [Err(_)]));
        }
    }
}
