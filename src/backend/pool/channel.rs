//! What the dispatcher and a worker say to each other, over the worker's standard streams.
//!
//! A message is one marked line of base64, because `srun` passes output on by lines, and a site's prolog may
//! add lines of its own.

use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD_NO_PAD as BASE64, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::work::{Digest, Inheritance, Key, Remote, Resources};
use crate::job::{Cause, Outcome, Usage};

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
    Stop(Key, Cause),
    Suspend(Key),
    Resume(Key),
    Ping,
    /// Ends its jobs and exits. Always the last message.
    Quit,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub job: Key,
    pub inheritance: Digest,
    pub program: Rc<[u8]>,
    pub resources: Resources,
    /// Until its time limit or its deadline.
    pub seconds: Option<u64>,
    pub restarts: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum FromWorker {
    Ready(Node),
    Ended {
        job: Key,
        outcome: Outcome,
        usage: Usage,
        reason: Option<String>,
    },
    Pong,
    /// It has been signalled. The jobs that it is running will not be reported.
    Leaving,
    /// The job came after [`Self::Leaving`], and was not started.
    Returned(Key),
}

/// A worker's account of where it is.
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

/// Collects bytes into messages.
#[derive(Default)]
pub struct Decoder {
    /// The start of a line.
    partial: Vec<u8>,
}

impl Decoder {
    /// The messages that these bytes complete. Lines without the mark are passed over.
    pub fn feed<T: DeserializeOwned>(&mut self, bytes: &[u8]) -> io::Result<Vec<T>> {
        let garbled =
            |why: String| io::Error::new(io::ErrorKind::InvalidData, format!("a garbled message: {why}"));
        let mut messages = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.partial.extend(piece);
            if self.partial.len() > MAX_LINE {
                return Err(garbled(format!("longer than the limit of {MAX_LINE} bytes")));
            }
            if piece.ends_with(b"\n") {
                if let Some(mark) = self.partial.windows(MARK.len()).position(|window| window == MARK) {
                    let text = self.partial[mark + MARK.len()..].trim_ascii_end();
                    let bytes = BASE64.decode(text).map_err(|error| garbled(error.to_string()))?;
                    messages.push(postcard::from_bytes(&bytes).map_err(|error| garbled(error.to_string()))?);
                }
                self.partial.clear();
            }
        }
        Ok(messages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_survive_any_split_and_other_output() {
        let mut bytes = b"Welcome to the cluster\nno line break".to_vec();
        encode(&FromWorker::Pong, &mut bytes);
        bytes.extend(b"\r\n");
        encode(&FromWorker::Leaving, &mut bytes);
        for cut in 0..bytes.len() {
            let mut decoder = Decoder::default();
            let mut messages: Vec<FromWorker> = decoder.feed(&bytes[..cut]).unwrap();
            messages.extend(decoder.feed(&bytes[cut..]).unwrap());
            assert_eq!(messages, [FromWorker::Pong, FromWorker::Leaving]);
        }
    }

    #[test]
    fn garbage_is_an_error() {
        assert!(Decoder::default().feed::<FromWorker>(b"@drmaa !!\n").is_err());
        assert!(Decoder::default().feed::<FromWorker>(b"@drmaa fw\n").is_err());
    }
}
