//! POSIX access control lists, in the form in which Linux takes them.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{XattrFlags, setxattr};

const VERSION: u32 = 2;
const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;
const NO_ID: u32 = u32::MAX;
const ALL_RIGHTS: u32 = 0o7;

/// Gives a folder's owner and one more user all rights to it, and to all that either makes in it. Everybody else
/// keeps the rights that its mode gives.
pub fn share(folder: &Path, uid: u32) -> io::Result<()> {
    let found = folder.metadata()?;
    let users = BTreeSet::from([found.uid(), uid]).into_iter().map(|uid| (USER, ALL_RIGHTS, uid));
    let rest =
        [(OWNING_GROUP, found.mode() >> 3, NO_ID), (MASK, ALL_RIGHTS, NO_ID), (OTHERS, found.mode(), NO_ID)];
    let mut list = Vec::from(VERSION.to_le_bytes());
    for (kind, rights, id) in [(OWNER, ALL_RIGHTS, NO_ID)].into_iter().chain(users).chain(rest) {
        list.extend([kind, (rights & ALL_RIGHTS) as u16].into_iter().flat_map(u16::to_le_bytes));
        list.extend(id.to_le_bytes());
    }
    ["system.posix_acl_default", "system.posix_acl_access"]
        .into_iter()
        .try_for_each(|name| Ok(setxattr(folder, name, &list, XattrFlags::empty())?))
}
