//! Lists. They hold the caller's pointers, and copy nothing.

use std::collections::VecDeque;
use std::ffi::{c_int, c_long, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};

use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::sys::sync::Mutex;

use super::constants::drmaa2_listtype::{self, *};
use super::constants::{chosen, drmaa2_error};
use super::error::{code, value, value_or};
use super::handles::{drmaa2_j, drmaa2_r};
use super::infos::{drmaa2_machineinfo, drmaa2_queueinfo, drmaa2_slotinfo};
use super::memory::{Pointer, drmaa2_string, pointer, release, release_entry};
use crate::ffi::boundary::is_null;

/// Frees an entry. It is given the address of the stored pointer.
pub type drmaa2_list_entryfree = Option<unsafe extern "C" fn(value: *mut *mut c_void)>;

/// A list of pointers.
#[repr(transparent)]
pub struct drmaa2_list(*mut drmaa2_list_s);
pointer!(drmaa2_list, drmaa2_list_s, "the list");

pub type drmaa2_string_list = drmaa2_list;
pub type drmaa2_j_list = drmaa2_list;
pub type drmaa2_queueinfo_list = drmaa2_list;
pub type drmaa2_machineinfo_list = drmaa2_list;
pub type drmaa2_slotinfo_list = drmaa2_list;
pub type drmaa2_r_list = drmaa2_list;

/// What a list can hold.
pub trait Element: Pointer {
    const LIST_TYPE: drmaa2_listtype;
}

macro_rules! elements {
    ($($element:ty => $list_type:ident,)*) => {
        $(impl Element for $element {
            const LIST_TYPE: drmaa2_listtype = $list_type;
        })*

        fn type_name(list_type: c_int) -> &'static str {
            let names = [$(($list_type as c_int, stringify!($list_type))),*];
            names.iter().find(|(number, _)| *number == list_type).map_or("list", |(_, name)| name)
        }
    };
}

elements! {
    drmaa2_string => DRMAA2_STRINGLIST,
    drmaa2_j => DRMAA2_JOBLIST,
    drmaa2_queueinfo => DRMAA2_QUEUEINFOLIST,
    drmaa2_machineinfo => DRMAA2_MACHINEINFOLIST,
    drmaa2_slotinfo => DRMAA2_SLOTINFOLIST,
    drmaa2_r => DRMAA2_RESERVATIONLIST,
}

pub struct drmaa2_list_s {
    /// `None` for DRMAA2_UNSET_LISTTYPE, which passes for any type.
    list_type: Option<c_int>,
    /// For the entries that the caller adds.
    callback: drmaa2_list_entryfree,
    /// uge-drmaa2 frees the names in a filter before it passes the filter.
    copies_strings: bool,
    /// An entry is dropped outside the lock, as its callback may call us.
    entries: Mutex<VecDeque<Entry>>,
}

/// Each has its own callback, so that we never free what a caller adds to a list of ours.
struct Entry {
    value: *mut c_void,
    callback: drmaa2_list_entryfree,
    copy: drmaa2_string,
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Some(callback) = self.callback {
            // SAFETY: the callback was given for this value.
            unsafe { callback(&mut self.value) }
        }
    }
}

impl<P: Element> FromIterator<P> for drmaa2_list {
    fn from_iter<I: IntoIterator<Item = P>>(items: I) -> Self {
        let entry = |item: P| Entry {
            value: item.leak(),
            callback: Some(release_entry::<P>),
            copy: Default::default(),
        };
        let entries = Mutex::new(items.into_iter().map(entry).collect());
        Self::new(drmaa2_list_s {
            list_type: Some(P::LIST_TYPE as c_int),
            callback: None,
            copies_strings: false,
            entries,
        })
    }
}

impl drmaa2_list {
    pub fn of_strings(strings: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        strings.into_iter().map(drmaa2_string::of).collect()
    }

    /// For a template, where an empty list is unset.
    pub fn unless_empty(strings: &[impl AsRef<[u8]>]) -> Self {
        if strings.is_empty() { Self::default() } else { Self::of_strings(strings) }
    }

    /// The entries of the list that `what` names, unless it was created for another type. NULL has none.
    pub fn entries<P: Element>(
        &self,
        what: &str,
    ) -> Result<impl Iterator<Item = ManuallyDrop<P>> + Clone + use<'_, P>> {
        let wanted = P::LIST_TYPE as c_int;
        // Programs pass an empty list of any type for "none".
        let filled = self.target().filter(|list| !list.entries.lock().is_empty());
        if let Some(given) = filled.and_then(|list| list.list_type).filter(|given| *given != wanted) {
            let (wanted, given) = (type_name(wanted), type_name(given));
            return Err(
                ErrorKind::InvalidArgument.because(format!("{what} must be a {wanted}, not a {given}"))
            );
        }
        Ok((0..).map_while(|position| self.entry(position)))
    }

    /// For a list whose type [`Self::entries`] has accepted.
    pub fn entry<P: Element>(&self, position: usize) -> Option<ManuallyDrop<P>> {
        const { assert!(size_of::<P>() == size_of::<*mut c_void>()) };
        let value = self.target()?.entries.lock().get(position)?.value;
        // SAFETY: `P` is a transparent pointer, and the caller of the export vouches for the entries.
        Some(unsafe { std::mem::transmute_copy(&value) })
    }

    /// Reads each string of the list, which `what` names.
    pub fn strings<T>(
        &self,
        what: &str,
        read: impl Fn(&drmaa2_string) -> Result<Option<T>>,
    ) -> Result<Vec<T>> {
        let read =
            |entry: &ManuallyDrop<_>| read(entry)?.ok_or_else(|| is_null(&format!("an entry of {what}")));
        self.entries(what)?.map(|entry| read(&entry)).collect()
    }

    pub fn texts(&self, what: &str) -> Result<Vec<String>> {
        self.strings(what, |string| string.text(what))
    }

    /// The names in a filter. NULL, which selects everything, is `None`.
    pub fn filter_names(&self) -> Result<Option<Vec<String>>> {
        match self.target() {
            None => Ok(None),
            Some(list) if list.copies_strings => {
                Ok(Some(list.entries.lock().iter().filter_map(|entry| entry.copy.lossy()).collect()))
            }
            Some(_) => self.texts("names").map(Some),
        }
    }
}

impl drmaa2_list_s {
    /// # Safety
    /// `value` suits the list's type and callback.
    unsafe fn entry(&self, value: *const c_void) -> Entry {
        // SAFETY: the caller's promise.
        let string = || unsafe { crate::ffi::boundary::bytes(value.cast(), "the entry") }.ok();
        let copy = if self.copies_strings { string().into() } else { drmaa2_string::default() };
        Entry { value: value.cast_mut(), callback: self.callback, copy }
    }

    /// # Safety
    /// As for [`Self::entry`].
    #[cfg(feature = "gridengine")]
    pub unsafe fn replace(&self, position: c_long, value: *const c_void) -> Result<()> {
        let mut entries = self.entries.lock();
        let old = usize::try_from(position).ok().and_then(|position| entries.get_mut(position));
        let old = old.ok_or_else(|| no_entry(position))?;
        if old.value.cast_const() != value {
            // SAFETY: the caller's promise.
            let old = std::mem::replace(old, unsafe { self.entry(value) });
            drop(entries);
            drop(old);
        }
        Ok(())
    }

    #[cfg(feature = "gridengine")]
    pub fn disown_entries(&self) {
        self.entries.lock().iter_mut().for_each(|entry| entry.callback = None);
    }
}

fn no_entry(position: c_long) -> Error {
    ErrorKind::InvalidArgument.because(format!("the list has no entry at position {position}"))
}

/// A new, empty list. `callback`, unless NULL, frees each entry when it is deleted or the list is freed.
/// A call fails with INVALID_ARGUMENT for a list of another type than it takes, unless the list is empty.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_list_create(
    t: MaybeUninit<drmaa2_listtype>,
    callback: drmaa2_list_entryfree,
) -> drmaa2_list {
    value(|| {
        let list_type = chosen(t, DRMAA2_RESERVATIONLIST, "the list's type")?;
        let copies_strings = cfg!(feature = "gridengine") && list_type == Some(DRMAA2_STRINGLIST as c_int);
        Ok(drmaa2_list::new(drmaa2_list_s { list_type, callback, copies_strings, entries: Mutex::default() }))
    })
}

/// Frees a list. One from the library frees the entries that the library put in it, and no others.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_list_free(l: Option<&mut drmaa2_list>) {
    release(l)
}

/// The entry at `pos`, counted from 0. It stays the list's.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_list_get(l: ManuallyDrop<drmaa2_list>, pos: c_long) -> *const c_void {
    value_or(std::ptr::null(), || {
        let entries = l.get()?.entries.lock();
        let entry = usize::try_from(pos).ok().and_then(|position| entries.get(position));
        Ok(entry.ok_or_else(|| no_entry(pos))?.value.cast_const())
    })
}

/// Appends the pointer itself, not a copy of its target.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_list_add(l: ManuallyDrop<drmaa2_list>, value: *const c_void) -> drmaa2_error {
    code(|| {
        let list = l.get()?;
        // SAFETY: the caller vouches for the value.
        list.entries.lock().push_back(unsafe { list.entry(value) });
        Ok(())
    })
}

/// Removes the entry at `pos`, and frees it as drmaa2_list_free would.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_list_del(l: ManuallyDrop<drmaa2_list>, pos: c_long) -> drmaa2_error {
    code(|| {
        let list = l.get()?;
        let removed = usize::try_from(pos).ok().and_then(|position| list.entries.lock().remove(position));
        Ok(removed.map(drop).ok_or_else(|| no_entry(pos))?)
    })
}

/// The number of entries, or -1 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_list_size(l: ManuallyDrop<drmaa2_list>) -> c_long {
    value_or(-1, || Ok(l.get()?.entries.lock().len() as c_long))
}

/// The callback for a list that owns its strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_string_list_default_callback(value: *mut *mut c_void) {
    // SAFETY: the caller vouches for the entry's type.
    unsafe { release_entry::<drmaa2_string>(value) }
}

/// The callback for a list that owns its jobs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_j_list_default_callback(value: *mut *mut c_void) {
    // SAFETY: the caller vouches for the entry's type.
    unsafe { release_entry::<drmaa2_j>(value) }
}

/// The callback for a list that owns its queues.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_queueinfo_list_default_callback(value: *mut *mut c_void) {
    // SAFETY: the caller vouches for the entry's type.
    unsafe { release_entry::<drmaa2_queueinfo>(value) }
}

/// The callback for a list that owns its machines.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_machineinfo_list_default_callback(value: *mut *mut c_void) {
    // SAFETY: the caller vouches for the entry's type.
    unsafe { release_entry::<drmaa2_machineinfo>(value) }
}

/// The callback for a list that owns its slots.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_slotinfo_list_default_callback(value: *mut *mut c_void) {
    // SAFETY: the caller vouches for the entry's type.
    unsafe { release_entry::<drmaa2_slotinfo>(value) }
}

/// The callback for a list that owns its reservations.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_r_list_default_callback(value: *mut *mut c_void) {
    // SAFETY: the caller vouches for the entry's type.
    unsafe { release_entry::<drmaa2_r>(value) }
}
