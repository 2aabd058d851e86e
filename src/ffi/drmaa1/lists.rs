//! The three kinds of string list. They differ only in their C types.

use std::ffi::{CStr, c_char, c_int};

use super::codes::{DRMAA_ERRNO_INVALID_ARGUMENT, DRMAA_ERRNO_NO_MORE_ELEMENTS, DRMAA_ERRNO_SUCCESS};
use crate::ffi::boundary::copy_out;

/// Grid Engine's header counts in `int`.
#[cfg(feature = "gridengine")]
pub type drmaa_count_t = c_int;
#[cfg(not(feature = "gridengine"))]
pub type drmaa_count_t = usize;

/// Strings, and how far the caller has read them.
pub struct List {
    /// Each with its NUL. One buffer keeps a large array's ids small.
    bytes: Vec<u8>,
    count: usize,
    next: usize,
}

pub struct drmaa_attr_names_t;
pub struct drmaa_attr_values_t;
pub struct drmaa_job_ids_t;

/// A new list, as one of the opaque types above.
pub fn new_list<Handle>(items: impl IntoIterator<Item = impl AsRef<[u8]>>) -> *mut Handle {
    let mut list = List { bytes: Vec::new(), count: 0, next: 0 };
    for item in items {
        list.bytes.extend(item.as_ref().iter().take_while(|&&byte| byte != 0).chain(&[0]));
        list.count += 1;
    }
    Box::into_raw(Box::new(list)).cast()
}

unsafe fn next(list: *mut List, buffer: *mut c_char, length: usize) -> c_int {
    // Clients loop until they see this code, so a list that they never got has to give it too.
    // SAFETY: the header's rule for handles.
    let Some(list) = (unsafe { list.as_mut() }) else { return DRMAA_ERRNO_NO_MORE_ELEMENTS };
    let Ok(item) = CStr::from_bytes_until_nul(&list.bytes[list.next..]) else {
        return DRMAA_ERRNO_NO_MORE_ELEMENTS;
    };
    if buffer.is_null() {
        return DRMAA_ERRNO_INVALID_ARGUMENT;
    }
    // SAFETY: the header's rule for buffers.
    unsafe { copy_out(item.to_bytes(), buffer, length) };
    list.next += item.count_bytes() + 1;
    DRMAA_ERRNO_SUCCESS
}

unsafe fn count(list: *const List, size: *mut drmaa_count_t) -> c_int {
    if list.is_null() || size.is_null() {
        return DRMAA_ERRNO_INVALID_ARGUMENT;
    }
    // SAFETY: the header's rules for handles and pointers.
    unsafe { size.write((*list).count as drmaa_count_t) };
    DRMAA_ERRNO_SUCCESS
}

unsafe fn release(list: *mut List) {
    if !list.is_null() {
        // SAFETY: it came from `new_list`, and the caller gives it up.
        drop(unsafe { Box::from_raw(list) });
    }
}

/// Copies the next name. At the end it gives NO_MORE_ELEMENTS.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_get_next_attr_name(
    values: *mut drmaa_attr_names_t,
    value: *mut c_char,
    value_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe { next(values.cast(), value, value_len) }
}

/// How many names there are, read or not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_get_num_attr_names(
    values: *mut drmaa_attr_names_t,
    size: *mut drmaa_count_t,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe { count(values.cast(), size) }
}

/// Frees the list. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_release_attr_names(values: *mut drmaa_attr_names_t) {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe { release(values.cast()) }
}

/// Copies the next value. At the end it gives NO_MORE_ELEMENTS.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_get_next_attr_value(
    values: *mut drmaa_attr_values_t,
    value: *mut c_char,
    value_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe { next(values.cast(), value, value_len) }
}

/// How many values there are, read or not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_get_num_attr_values(
    values: *mut drmaa_attr_values_t,
    size: *mut drmaa_count_t,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe { count(values.cast(), size) }
}

/// Frees the list. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_release_attr_values(values: *mut drmaa_attr_values_t) {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe { release(values.cast()) }
}

/// Copies the next id. At the end it gives NO_MORE_ELEMENTS.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_get_next_job_id(
    values: *mut drmaa_job_ids_t,
    value: *mut c_char,
    value_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe { next(values.cast(), value, value_len) }
}

/// How many ids there are, read or not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_get_num_job_ids(
    values: *mut drmaa_job_ids_t,
    size: *mut drmaa_count_t,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe { count(values.cast(), size) }
}

/// Frees the list. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_release_job_ids(values: *mut drmaa_job_ids_t) {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe { release(values.cast()) }
}
