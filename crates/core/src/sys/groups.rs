//! Unix groups, from the system's user database.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;

/// Room for a group's entry, which lists all its members.
const MAX_ENTRY: usize = 16 << 20;

/// The id of a user's primary group.
pub fn primary(user: &str) -> Option<u32> {
    let user = CString::new(user).ok()?;
    let mut strings = vec![0; 16 << 10];
    let (mut entry, mut found) = (MaybeUninit::<libc::passwd>::zeroed(), std::ptr::null_mut());
    // SAFETY: the buffer has that length, and on success `found` points to `entry`.
    unsafe {
        libc::getpwnam_r(user.as_ptr(), entry.as_mut_ptr(), strings.as_mut_ptr(), strings.len(), &mut found);
        Some(found.as_ref()?.pw_gid)
    }
}

/// The ids of all of a user's groups.
pub fn all(user: &str) -> Option<Vec<u32>> {
    let (first, user) = (primary(user)?, CString::new(user).ok()?);
    // Linux allows no more.
    let mut count = 65_536;
    let mut ids = vec![0; count as usize];
    // SAFETY: `ids` has room for `count` ids.
    let listed = unsafe { libc::getgrouplist(user.as_ptr(), first, ids.as_mut_ptr(), &mut count) };
    Some(ids.get(..usize::try_from(listed).ok()?)?.to_vec())
}

pub fn name(id: u32) -> Option<String> {
    let mut strings = vec![0; 4 << 10];
    let (mut entry, mut found) = (MaybeUninit::<libc::group>::zeroed(), std::ptr::null_mut());
    // SAFETY: the buffer has that length. On success `found` points to `entry`, whose strings are in `strings`.
    unsafe {
        while libc::getgrgid_r(id, entry.as_mut_ptr(), strings.as_mut_ptr(), strings.len(), &mut found)
            == libc::ERANGE
            && strings.len() < MAX_ENTRY
        {
            strings.resize(strings.len() * 4, 0);
        }
        Some(CStr::from_ptr(found.as_ref()?.gr_name).to_string_lossy().into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_and_nobody_at_all() {
        assert_eq!((primary("root"), name(0).as_deref()), (Some(0), Some("root")));
        assert!(all("root").unwrap().contains(&0));
        assert_eq!((primary("no such user"), name(u32::MAX - 7)), (None, None));
    }
}
