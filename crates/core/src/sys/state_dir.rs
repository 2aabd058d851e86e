//! Where stored state lives.

use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::PathBuf;

use super::host;
use super::sync::Mutex;
use crate::error::{ErrorKind, Result};

/// `DRMAA_STATE_DIR`, else `drmaa` in the XDG state directory. It may not exist yet.
pub fn root() -> Result<PathBuf> {
    let xdg = || {
        let base = host::variable("XDG_STATE_HOME").map(PathBuf::from).filter(|base| base.is_absolute());
        Some(base.or_else(|| Some(host::home()?.join(".local/state")))?.join("drmaa"))
    };
    let root = host::variable("DRMAA_STATE_DIR").map(PathBuf::from).or_else(xdg);
    root.and_then(anchored)
        .ok_or_else(|| ErrorKind::Init.because("there is no directory for stored state; set DRMAA_STATE_DIR"))
}

/// A relative path goes on meaning what it first did, whatever directory the host changes to.
fn anchored(path: PathBuf) -> Option<PathBuf> {
    static LAST: Mutex<Option<(PathBuf, PathBuf)>> = Mutex::new(None);
    let absolute = std::path::absolute(&path).ok();
    let mut last = LAST.lock();
    if last.as_ref().is_none_or(|(given, _)| *given != path) {
        *last = Some((path, absolute?));
    }
    last.as_ref().map(|(_, absolute)| absolute.clone())
}

/// The folder `name` below [`root`], made if need be, that only this user can enter.
pub fn private(name: &str) -> Result<PathBuf> {
    let folder = root()?.join(name);
    let unusable = |error: std::io::Error| {
        let is_full = matches!(error.raw_os_error(), Some(libc::ENOSPC | libc::EDQUOT));
        let kind = if is_full { ErrorKind::OutOfResource } else { ErrorKind::Init };
        kind.because(format!("can't keep state in {}: {error}; DRMAA_STATE_DIR moves it", folder.display()))
    };
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(unusable)?;
    let found = folder.metadata().map_err(unusable)?;
    if found.uid() != host::uid() {
        return Err(unusable(std::io::Error::other("it belongs to another user")));
    }
    if found.mode() & 0o077 != 0 {
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o700)).map_err(unusable)?;
    }
    Ok(folder)
}
