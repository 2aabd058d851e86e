//! A socket that never makes the dispatcher wait.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;

pub struct BufferedSocket {
    stream: UnixStream,
    pub inbox: Vec<u8>,
    pub outbox: Vec<u8>,
    /// How much of the outbox has gone.
    sent: usize,
    /// Nothing more will arrive.
    pub is_closed: bool,
}

impl BufferedSocket {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream, inbox: Vec::new(), outbox: Vec::new(), sent: 0, is_closed: false })
    }

    /// What to wait for.
    pub fn interest(&self) -> (RawFd, bool) {
        (if self.is_closed { -1 } else { self.stream.as_raw_fd() }, !self.outbox.is_empty())
    }

    /// Takes in what has arrived, up to a megabyte, so that one busy peer can't hold up the others.
    pub fn fill(&mut self) {
        const SHARE: u64 = 1 << 20;
        self.is_closed |= match (&self.stream).take(SHARE).read_to_end(&mut self.inbox) {
            Ok(length) => (length as u64) < SHARE,
            Err(error) => error.kind() != io::ErrorKind::WouldBlock,
        };
    }

    /// Sends what the socket has room for.
    pub fn flush(&mut self) {
        while self.sent < self.outbox.len() {
            match self.stream.write(&self.outbox[self.sent..]) {
                Ok(length) => self.sent += length,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(_) => break,
            }
        }
        self.sent = 0;
        self.outbox.clear();
        self.outbox.shrink_to(64 << 10);
    }
}
