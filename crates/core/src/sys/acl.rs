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
const SEARCH: u32 = 0o1;
const ACCESS: &str = "system.posix_acl_access";
const DEFAULT: &str = "system.posix_acl_default";

/// Gives a folder's owner and one more user all rights to it, and to all that either makes in it. Everybody else
/// keeps the rights that its mode gives.
pub fn share(folder: &Path, uid: u32) -> io::Result<()> {
    let list = list(folder, uid, ALL_RIGHTS)?;
    [DEFAULT, ACCESS].into_iter().try_for_each(|name| Ok(setxattr(folder, name, &list, XattrFlags::empty())?))
}

/// Lets one more user reach what is in a folder by its name. That user gets no right to any of it.
pub fn allow_search(folder: &Path, uid: u32) -> io::Result<()> {
    Ok(setxattr(folder, ACCESS, &list(folder, uid, SEARCH)?, XattrFlags::empty())?)
}

fn list(folder: &Path, uid: u32, rights: u32) -> io::Result<Vec<u8>> {
    let found = folder.metadata()?;
    let (group, others) = (found.mode() >> 3, found.mode());
    let users = BTreeSet::from([found.uid(), uid]).into_iter().map(|uid| (USER, rights, uid));
    let rest = [(OWNING_GROUP, group, NO_ID), (MASK, group | rights, NO_ID), (OTHERS, others, NO_ID)];
    let mut list = Vec::from(VERSION.to_le_bytes());
    for (kind, rights, id) in [(OWNER, ALL_RIGHTS, NO_ID)].into_iter().chain(users).chain(rest) {
        list.extend([kind, (rights & ALL_RIGHTS) as u16].into_iter().flat_map(u16::to_le_bytes));
        list.extend(id.to_le_bytes());
    }
    Ok(list)
}
