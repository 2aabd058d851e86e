//! What the dispatcher sends a worker. While the main thread is held up, the lease's thread reads it for the heartbeats.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

use drmaa_core::sys::supervise;
use drmaa_core::sys::sync::Mutex;

use crate::channel::{Decoder, Line, ToWorker};

pub struct Input(Mutex<State>);

struct State {
    file: File,
    is_closed: bool,
    /// What the main thread has yet to take.
    unread: Vec<u8>,
    buffer: Vec<u8>,
    /// For the bytes that the lease's thread has read.
    decoder: Decoder,
}

impl State {
    /// Gives what it has added.
    fn fill(&mut self) -> &[u8] {
        let start = self.unread.len();
        if !self.is_closed && supervise::wait_for(&[(self.file.as_raw_fd(), false)], Duration::ZERO)[0] {
            let length = self.file.read(&mut self.buffer).unwrap_or(0);
            self.unread.extend(&self.buffer[..length]);
            self.is_closed = length == 0;
        }
        &self.unread[start..]
    }
}

impl Input {
    pub fn new(file: File) -> Self {
        let (unread, buffer, decoder) = (Vec::new(), vec![0; 64 << 10], Decoder::default());
        Self(Mutex::new(State { file, is_closed: false, unread, buffer, decoder }))
    }

    /// `None` once it has closed.
    pub fn fd(&self) -> Option<RawFd> {
        let state = self.0.lock();
        (!state.is_closed).then(|| state.file.as_raw_fd())
    }

    pub fn has_unread(&self) -> bool {
        !self.0.lock().unread.is_empty()
    }

    pub fn close(&self) {
        self.0.lock().is_closed = true;
    }

    /// What has arrived since the last call. Only if it `may_have_more` is the descriptor read.
    pub fn take(&self, may_have_more: bool) -> Vec<u8> {
        let mut state = self.0.lock();
        if may_have_more {
            state.fill();
        }
        state.decoder = Decoder::default();
        std::mem::take(&mut state.unread)
    }

    /// Reads on, and gives when the latest new heartbeat was sent. The channel `began` with the worker's `Ready`.
    pub fn peek_at_heartbeats(&self, began: Instant) -> Option<Instant> {
        let mut state = self.0.lock();
        let bytes = state.fill().to_vec();
        state.decoder.feed(&bytes).into_iter().rev().find_map(|line| match line {
            Ok(Line::Message(ToWorker::Heartbeat(milliseconds))) => {
                Some(began + Duration::from_millis(milliseconds))
            }
            _ => None,
        })
    }
}
