//! What a dispatcher and a proxy share: being started by a client, and holding its connections.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::sys::{process, supervise};
use drmaa_core::wire;

use crate::channel::{self, Decoder, Line};
use crate::pool_dir::PoolDir;
use crate::protocol::{Reply, Request, VERSION};
use crate::socket::BufferedSocket;

/// A watching client gets a burst of notifications at once, and after that one in each such interval.
const NOTIFY_INTERVAL: Duration = Duration::from_millis(20);
const NOTIFY_BURST: u32 = 16;

/// The first step of a helper that a client starts. It detaches, calls `open` with the folder and its lock, and writes to
/// descriptor 3 whether that worked. Gives `None` if another process has the lock.
pub fn start_serving<T>(
    folder: &Path,
    open: impl FnOnce(PoolDir, File) -> io::Result<T>,
) -> io::Result<Option<T>> {
    // SAFETY: this is the first step of a helper process.
    #[allow(unsafe_code)]
    let mut verdict = UnixStream::from(unsafe { process::detach(1) }?.remove(0));
    supervise::take_charge();
    let dir = PoolDir::at(folder);
    let lock = std::env::set_current_dir("/").and_then(|()| dir.lock());
    let opened = lock.and_then(|lock| lock.map(|lock| open(dir, lock)).transpose());
    let answer: Result<()> = opened.as_ref().map(|_| ()).map_err(|error| {
        let is_full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        let kind = if is_full { ErrorKind::OutOfResource } else { ErrorKind::Init };
        kind.because(format!("can't open the pool's journal in {}: {error}", folder.display()))
    });
    let _ = wire::send(&mut verdict, &answer);
    opened
}

pub struct ClientConnection {
    pub socket: BufferedSocket,
    /// It is there for a proxy, whose messages are a relay's lines.
    decoder: Option<Decoder>,
    watch: Option<Watch>,
}

struct Watch {
    /// The position in the list of changes at the last notification.
    notified_at: u64,
    /// The earliest time for the next notification.
    not_before: Instant,
}

impl Watch {
    fn new() -> Self {
        Self { notified_at: u64::MAX, not_before: Instant::now() - NOTIFY_INTERVAL * NOTIFY_BURST }
    }
}

impl ClientConnection {
    pub fn of_client(stream: UnixStream) -> io::Result<Self> {
        let mut socket = BufferedSocket::new(stream)?;
        wire::send(&mut socket.outbox, &VERSION)?;
        Ok(Self { socket, decoder: None, watch: None })
    }

    pub fn of_proxy(stream: UnixStream) -> io::Result<Self> {
        Ok(Self {
            socket: BufferedSocket::new(stream)?,
            decoder: Some(Decoder::default()),
            watch: Some(Watch::new()),
        })
    }

    /// The requests that have arrived, unless the sender has given up waiting. Each needs a [`Self::reply`], in order.
    pub fn receive(&mut self) -> Vec<Request> {
        self.socket.fill();
        let received: io::Result<Vec<_>> = if let Some(decoder) = &mut self.decoder {
            let message = |line| if let Line::Message(request) = line { Some(request) } else { None };
            decoder
                .feed(&self.socket.inbox)
                .into_iter()
                .filter_map(|line| line.map(message).transpose())
                .collect()
        } else {
            let Some(header) = self.socket.inbox.first_chunk() else { return Vec::new() };
            let length = u32::from_le_bytes(*header) as usize;
            if length <= wire::MAX_MESSAGE && self.socket.inbox.len() < 4 + length {
                return Vec::new();
            }
            wire::receive(&mut &self.socket.inbox[..]).map(|request| vec![request])
        };
        self.socket.inbox.clear();
        self.socket.inbox.shrink_to(64 << 10);
        self.socket.is_closed |= received.is_err();
        let mut requests = received.ok().filter(|_| !self.socket.is_closed).unwrap_or_default();
        if requests.pop_if(|request| matches!(request, Request::Watch)).is_some() {
            self.watch = Some(Watch::new());
        }
        requests
    }

    pub fn reply(&mut self, reply: &Reply) {
        match self.decoder {
            Some(_) => channel::encode(reply, &mut self.socket.outbox),
            None => self.socket.is_closed |= wire::send(&mut self.socket.outbox, reply).is_err(),
        }
    }

    /// Notifies a watching client if jobs have changed. If it is too early for that, it gives the time to try
    /// again.
    pub fn notify(&mut self, position: u64, now: Instant) -> Option<Instant> {
        let watch = self.watch.as_mut().filter(|watch| watch.notified_at != position)?;
        if now < watch.not_before {
            return Some(watch.not_before);
        }
        *watch = Watch {
            notified_at: position,
            not_before: watch.not_before.max(now - NOTIFY_INTERVAL * NOTIFY_BURST) + NOTIFY_INTERVAL,
        };
        match self.decoder {
            Some(_) => self.reply(&Reply::Changed),
            None => self.socket.outbox.resize(1, 0),
        }
        None
    }
}
