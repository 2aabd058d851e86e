//! Messages between our own processes: a 4-byte length, then the value in postcard's encoding.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The largest message, in bytes.
pub const MAX_MESSAGE: usize = 1 << 30;

pub fn send<T: Serialize>(to: &mut impl Write, value: &T) -> io::Result<()> {
    let mut frame = Vec::with_capacity(8 << 10);
    frame.extend([0; 4]);
    postcard::to_io(value, &mut frame).map_err(io::Error::other)?;
    let length = checked(frame.len() - 4)? as u32;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    to.write_all(&frame)
}

pub fn receive<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<T> {
    let mut header = [0; 4];
    from.read_exact(&mut header)?;
    let length = checked(u32::from_le_bytes(header) as usize)?;
    // Memory follows the bytes that arrive, not the length that is claimed.
    let mut body = Vec::with_capacity(length.min(1 << 16));
    if from.take(length as u64).read_to_end(&mut body)? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    postcard::from_bytes(&body).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

fn checked(length: usize) -> io::Result<usize> {
    if length > MAX_MESSAGE {
        let why = format!("a message of {length} bytes is over the limit of {MAX_MESSAGE}");
        return Err(io::Error::new(io::ErrorKind::InvalidData, why));
    }
    Ok(length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_arrives_whole_or_not_at_all() {
        let mut bytes = Vec::new();
        send(&mut bytes, &("text", 7u32)).unwrap();
        assert_eq!(receive::<(String, u32)>(&mut &bytes[..]).unwrap(), ("text".into(), 7));
        for cut in 0..bytes.len() {
            assert!(receive::<(String, u32)>(&mut &bytes[..cut]).is_err());
        }
        assert!(receive::<u32>(&mut &[0xff; 8][..]).unwrap_err().to_string().contains("limit"));
    }
}
