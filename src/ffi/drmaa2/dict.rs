//! Dictionaries of strings. They hold the caller's pointers, and copy a key only to find it by.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use drmaa_core::error::{Error, ErrorKind, Result, quoted};
use drmaa_core::sys::sync::Mutex;
use drmaa2::Bytes;

use super::constants::{drmaa2_bool, drmaa2_error, truth};
use super::error::{code, value, value_or};
use super::list::{drmaa2_list, drmaa2_string_list};
use super::memory::{Pointer, drmaa2_string, pointer, release, release_entry};
use crate::ffi::boundary::bytes;

/// Frees an entry. `key` is NULL when only the value is being replaced.
pub type drmaa2_dict_entryfree = Option<unsafe extern "C" fn(key: *mut *mut c_char, val: *mut *mut c_char)>;

/// A map from strings to strings.
#[repr(transparent)]
pub struct drmaa2_dict(*mut drmaa2_dict_s);
pointer!(drmaa2_dict, drmaa2_dict_s, "the dictionary");

pub struct drmaa2_dict_s {
    /// For the entries that the caller sets.
    callback: drmaa2_dict_entryfree,
    /// An entry is dropped outside the lock, as its callback may call us.
    entries: Mutex<BTreeMap<Vec<u8>, Entry>>,
}

struct Entry {
    /// NULL where the callback has no key to free.
    key: *mut c_char,
    value: *mut c_char,
    callback: drmaa2_dict_entryfree,
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Some(callback) = self.callback {
            // SAFETY: the callback was given for this entry.
            unsafe { callback(if self.key.is_null() { null_mut() } else { &mut self.key }, &mut self.value) }
        }
    }
}

impl drmaa2_dict {
    pub fn of<K: AsRef<[u8]>, V: AsRef<[u8]>>(pairs: impl IntoIterator<Item = (K, V)>) -> Self {
        let entry = |(key, value): (K, V)| {
            let value = drmaa2_string::of(value).leak().cast();
            (
                key.as_ref().into(),
                Entry { key: null_mut(), value, callback: Some(drmaa2_dict_default_callback) },
            )
        };
        Self::new(drmaa2_dict_s {
            callback: None,
            entries: Mutex::new(pairs.into_iter().map(entry).collect()),
        })
    }

    /// For a template, where an empty dictionary is unset.
    pub fn unless_empty<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        pairs: impl ExactSizeIterator<Item = (K, V)>,
    ) -> Self {
        if pairs.len() == 0 { Self::default() } else { Self::of(pairs) }
    }

    /// In the order of the keys. NULL has none.
    pub fn pairs(&self) -> Result<Vec<(Bytes, Bytes)>> {
        let pair = |(key, entry): (&Vec<u8>, &Entry)| {
            // SAFETY: a stored value is a C string.
            Ok((Bytes(key.clone()), Bytes(unsafe { bytes(entry.value, "a value") }?.into())))
        };
        self.target().map_or(Ok(Vec::new()), |dict| dict.entries.lock().iter().map(pair).collect())
    }
}

fn no_key(key: &[u8]) -> Error {
    ErrorKind::InvalidArgument
        .because(format!("the dictionary has no key {}", quoted(&String::from_utf8_lossy(key))))
}

/// A new, empty dictionary. `callback`, unless NULL, frees what is deleted, replaced or left at the end.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_dict_create(callback: drmaa2_dict_entryfree) -> drmaa2_dict {
    value(|| Ok(drmaa2_dict::new(drmaa2_dict_s { callback, entries: Mutex::default() })))
}

/// Frees a dictionary. One from the library frees the entries that the library put in it, and no others.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_dict_free(d: Option<&mut drmaa2_dict>) {
    release(d)
}

/// Copies of the keys, sorted.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_dict_list(d: ManuallyDrop<drmaa2_dict>) -> drmaa2_string_list {
    value(|| Ok(drmaa2_list::of_strings(d.get()?.entries.lock().keys())))
}

/// Whether the key is there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_dict_has(d: ManuallyDrop<drmaa2_dict>, key: *const c_char) -> drmaa2_bool {
    // SAFETY: the caller passes NULL or a C string.
    truth(value(|| Ok(d.get()?.entries.lock().contains_key(unsafe { bytes(key, "the key") }?))))
}

/// The key's value, which stays the dictionary's, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_dict_get(d: ManuallyDrop<drmaa2_dict>, key: *const c_char) -> *const c_char {
    value_or(std::ptr::null(), || {
        // SAFETY: the caller passes NULL or a C string.
        let key = unsafe { bytes(key, "the key") }?;
        Ok(d.get()?.entries.lock().get(key).ok_or_else(|| no_key(key))?.value.cast_const())
    })
}

/// Removes a key, and frees its entry as drmaa2_dict_free would.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_dict_del(d: ManuallyDrop<drmaa2_dict>, key: *const c_char) -> drmaa2_error {
    code(|| {
        // SAFETY: the caller passes NULL or a C string.
        let key = unsafe { bytes(key, "the key") }?;
        let removed = d.get()?.entries.lock().remove(key);
        Ok(removed.map(drop).ok_or_else(|| no_key(key))?)
    })
}

/// Stores the two pointers themselves. A key that is there already keeps its first pointer, so `key`
/// then stays the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_dict_set(
    d: ManuallyDrop<drmaa2_dict>,
    key: *const c_char,
    val: *const c_char,
) -> drmaa2_error {
    code(|| {
        // SAFETY: the caller passes NULL or C strings.
        let (name, _) = unsafe { (bytes(key, "the key")?, bytes(val, "the value")?) };
        let dict = d.get()?;
        let mut entries = dict.entries.lock();
        let key = match entries.get_mut(name) {
            Some(old) if old.value.cast_const() == val => return Ok(()),
            Some(old) => std::mem::replace(&mut old.key, null_mut()),
            None => key.cast_mut(),
        };
        let old = entries.insert(name.into(), Entry { key, value: val.cast_mut(), callback: dict.callback });
        drop(entries);
        drop(old);
        Ok(())
    })
}

/// The callback for a dictionary that owns its keys and values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_dict_default_callback(key: *mut *mut c_char, value: *mut *mut c_char) {
    // SAFETY: each is NULL or the address of a string from malloc.
    unsafe {
        release_entry::<drmaa2_string>(key.cast());
        release_entry::<drmaa2_string>(value.cast());
    }
}
