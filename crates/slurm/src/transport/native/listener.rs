//! The port on which the helper takes the controller's callbacks. Anyone who can reach it can connect, so what
//! comes is only ever a hint to poll.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use super::protocol::CALLED_BACK;

/// The most that is read from one connection, and for how long.
const MOST_BYTES: usize = 64 << 10;
const TIMEOUT: Duration = Duration::from_millis(250);

pub fn start(address: IpAddr, notifications: &UnixStream) -> io::Result<SocketAddr> {
    let (listener, mut notifications) = (TcpListener::bind((address, 0))?, notifications.try_clone()?);
    let address = listener.local_addr()?;
    std::thread::Builder::new().spawn(move || {
        for connection in listener.incoming() {
            match connection.map(|connection| if is_message(&drain(connection)) { CALLED_BACK } else { b'.' })
            {
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
                Ok(notify) if notifications.write_all(&[notify]).is_err() => return,
                Ok(_) => {}
            }
        }
    })?;
    Ok(address)
}

/// Closing a connection unread would reset it, and the controller would log an error.
fn drain(mut connection: TcpStream) -> Vec<u8> {
    let (deadline, mut bytes, mut chunk) = (Instant::now() + TIMEOUT, Vec::new(), [0; 4096]);
    while bytes.len() < MOST_BYTES
        && !is_message(&bytes)
        && connection.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now()))).is_ok()
        && let Ok(count @ 1..) = connection.read(&mut chunk)
    {
        bytes.extend(&chunk[..count]);
    }
    bytes
}

/// Each of Slurm's messages begins with its length.
fn is_message(bytes: &[u8]) -> bool {
    bytes
        .split_first_chunk()
        .is_some_and(|(length, body)| !body.is_empty() && u32::from_be_bytes(*length) as usize == body.len())
}
