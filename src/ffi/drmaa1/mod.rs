//! The DRMAA 1.0 C binding. `include/drmaa.h` is made from these modules, and states the rules for
//! pointers that every function here relies on.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

pub mod attributes;
pub mod codes;
pub mod jobs;
mod lists;
pub mod outcome;
pub mod session;
mod submit;
mod template;
mod times;

use std::ffi::{c_char, c_int};

use super::boundary::{CancellationDisabled, copy_out, guarded, is_null};
use codes::Failure;

/// Runs a function's body, and turns its result into a code and a diagnosis. On success the buffer is
/// left alone, because drmaa-python shares one between its threads.
unsafe fn run_c_call(
    diagnosis: *mut c_char,
    length: usize,
    body: impl FnOnce() -> Result<(), Failure>,
) -> c_int {
    let _disabled = CancellationDisabled::new();
    let Err(failure) = guarded(body) else { return codes::DRMAA_ERRNO_SUCCESS };
    log::debug!("error {}: {}", failure.code, failure.message);
    // SAFETY: the header's rule for buffers.
    unsafe { copy_out(failure.message.as_bytes(), diagnosis, length) };
    failure.code
}

/// A place for a result, which may be uninitialised.
unsafe fn out_pointer<'a, T>(
    pointer: *mut T,
    what: &str,
) -> Result<&'a mut std::mem::MaybeUninit<T>, Failure> {
    // SAFETY: the header's rule for pointers.
    Ok(unsafe { pointer.cast::<std::mem::MaybeUninit<T>>().as_mut() }.ok_or_else(|| is_null(what))?)
}

/// Writes a result that is text, cut to fit.
unsafe fn write_result(text: impl AsRef<[u8]>, buffer: *mut c_char, length: usize) -> Result<(), Failure> {
    if buffer.is_null() {
        return Err(is_null("the buffer for the result").into());
    }
    // SAFETY: the header's rule for buffers.
    unsafe { copy_out(text.as_ref(), buffer, length) };
    Ok(())
}

/// The strings of a vector that ends in NULL.
unsafe fn vector<'a>(strings: *const *const c_char, what: &str) -> Result<Vec<&'a [u8]>, Failure> {
    if strings.is_null() {
        return Err(is_null(what).into());
    }
    // SAFETY: the header's rule for vectors.
    Ok((0..).map_while(|index| unsafe { super::boundary::bytes(*strings.add(index), what) }.ok()).collect())
}
