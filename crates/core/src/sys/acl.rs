//! POSIX access control lists, in the form in which Linux takes them.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{XattrFlags, getxattr, setxattr};
use rustix::io::Errno;

const VERSION: u32 = 2;
const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const GROUP: u16 = 0x08;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;
const NO_ID: u32 = u32::MAX;
const ALL_RIGHTS: u16 = 0o7;
const SEARCH: u16 = 0o1;
const ACCESS: &str = "system.posix_acl_access";
const DEFAULT: &str = "system.posix_acl_default";
/// Linux's limit for any extended attribute.
const MAX_BYTES: usize = 64 << 10;

/// Rights by the entry's kind and id, which is the order that Linux asks for.
type Entries = BTreeMap<(u16, u32), u16>;

/// Gives a folder's owner and one more user all rights to it, and to all that either makes in it. Everybody else
/// keeps the rights that they have to it.
pub fn share(folder: &Path, uid: u32) -> io::Result<()> {
    let entries = with_users(folder, &[uid, folder.metadata()?.uid()], ALL_RIGHTS)?;
    [DEFAULT, ACCESS].into_iter().try_for_each(|name| write(folder, name, &entries))
}

/// Lets one more user reach what is in a folder by its name. That user gets no right to any of it.
pub fn allow_search(folder: &Path, uid: u32) -> io::Result<()> {
    write(folder, ACCESS, &with_users(folder, &[uid], SEARCH)?)
}

fn with_users(folder: &Path, users: &[u32], added: u16) -> io::Result<Entries> {
    let mut entries = read(folder)?;
    // A wider mask must give nobody what the present one withholds.
    let mask = entries.get(&(MASK, NO_ID)).copied().unwrap_or(entries[&(OWNING_GROUP, NO_ID)]);
    for (_, rights) in entries.iter_mut().filter(|((kind, _), _)| ![OWNER, OTHERS].contains(kind)) {
        *rights &= mask;
    }
    for uid in users {
        *entries.entry((USER, *uid)).or_default() |= added;
    }
    entries.insert((MASK, NO_ID), mask | added);
    Ok(entries)
}

/// Without an ACL, these are the mode's.
fn read(folder: &Path) -> io::Result<Entries> {
    let mut bytes = vec![0; MAX_BYTES];
    let length = match getxattr(folder, ACCESS, &mut bytes[..]) {
        Err(Errno::NODATA) => 0,
        length => length?,
    };
    let mode = folder.metadata()?.mode() as u16;
    let of_mode = [(OWNER, 6), (OWNING_GROUP, 3), (OTHERS, 0)]
        .map(|(kind, shift)| ((kind, NO_ID), mode >> shift & ALL_RIGHTS));
    let (listed, _) = bytes.get(size_of_val(&VERSION)..length).unwrap_or_default().as_chunks();
    let entry = |&[kind, kind_high, rights, _, id @ ..]: &[u8; 8]| {
        ((u16::from_le_bytes([kind, kind_high]), u32::from_le_bytes(id)), u16::from(rights))
    };
    // An id that this user namespace doesn't map is read as none, and can't be written back.
    let is_mapped = |((kind, id), _): &((u16, u32), u16)| *id != NO_ID || ![USER, GROUP].contains(kind);
    Ok(of_mode.into_iter().chain(listed.iter().map(entry).filter(is_mapped)).collect())
}

fn write(folder: &Path, name: &str, entries: &Entries) -> io::Result<()> {
    let mut bytes = Vec::from(VERSION.to_le_bytes());
    for (&(kind, id), &rights) in entries {
        bytes.extend([kind, rights].into_iter().flat_map(u16::to_le_bytes).chain(id.to_le_bytes()));
    }
    Ok(setxattr(folder, name, &bytes, XattrFlags::empty())?)
}
