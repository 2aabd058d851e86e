//! Reads the small text files that people and other programs write.

use std::io::Read;
use std::path::Path;

use drmaa_core::error::{ErrorKind, Result};

/// The text of a file of at most `limit` bytes, without a byte order mark and with `\n` for line ends.
pub fn read(path: &Path, limit: usize) -> Result<String> {
    let refuse = |why| ErrorKind::Configuration.because(format!("can't read {}: {why}", path.display()));
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(error.to_string()))?;
    if bytes.len() > limit {
        return Err(refuse(format!("it is over the limit of {limit} bytes")));
    }
    if bytes.contains(&0) {
        return Err(refuse("it holds a NUL byte; save it as UTF-8 text".into()));
    }
    Ok(String::from_utf8_lossy(&bytes)
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}
