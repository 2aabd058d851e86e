//! Reaching a process on another node. The scheduler starts a relay there, inside that process's allocation, and the
//! relay joins its own standard streams to the process's socket.
//!
//! The socket is in Linux's abstract namespace, so it needs no file system. Both ends check that the other is the same user.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use drmaa_core::sys::{executable, host, supervise};

use crate::protocol::HELPER_ARGUMENT;

/// What a relay prints if the process is no longer there.
pub const NOBODY_LISTENS: &str = "drmaa: the process that this relay is for has ended";

fn address(id: u64) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("drmaa-{id}"))
}

/// Takes relays for the process that goes by `id`, a random number.
pub fn listen(id: u64) -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(&address(id)?)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// The next connection that is waiting, from this user.
pub fn accept(listener: &UnixListener) -> Option<UnixStream> {
    std::iter::from_fn(|| listener.accept().ok()).map(|(stream, _)| stream).find(is_own)
}

fn is_own(stream: &UnixStream) -> bool {
    supervise::peer_uid(stream) == Some(host::uid())
}

/// The command line of a relay to the process that goes by `id`.
pub fn command(id: u64) -> io::Result<[OsString; 4]> {
    let program = executable::drmaa().map_err(io::Error::other)?;
    Ok([program.into(), HELPER_ARGUMENT.into(), "relay".into(), id.to_string().into()])
}

pub fn main(id: &OsStr) -> io::Result<()> {
    let id = id.to_str().and_then(|id| id.parse().ok()).ok_or(io::ErrorKind::InvalidInput)?;
    let stream = match UnixStream::connect_addr(&address(id)?) {
        Ok(stream) if is_own(&stream) => stream,
        Err(error) if error.kind() != io::ErrorKind::ConnectionRefused => return Err(error),
        _ => return writeln!(io::stderr(), "{NOBODY_LISTENS}"),
    };
    let mut upstream = stream.try_clone()?;
    std::thread::Builder::new().spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut upstream);
        upstream.shutdown(std::net::Shutdown::Both)
    })?;
    // Whole lines, since the scheduler writes its notices into the same stream.
    let (mut lines, mut line) = (BufReader::with_capacity(64 << 10, stream), Vec::new());
    while lines.read_until(b'\n', &mut line)? > 0 {
        io::stderr().write_all(&std::mem::take(&mut line))?;
    }
    Ok(())
}
