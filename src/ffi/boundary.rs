//! What every export needs: no panic gets out, no cancellation gets in, NULL is an error, and buffers are never overrun.

use std::ffi::{CStr, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use drmaa_core::error::{Error, ErrorKind, Result, quoted};

/// Runs an export's body, turning a panic into an error.
pub fn guarded<T, E: From<Error>>(body: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(ErrorKind::Internal.because(format!("a bug in libdrmaa: {}", text.unwrap_or("panic"))).into())
    })
}

unsafe extern "C" {
    safe fn pthread_setcancelstate(state: c_int, before: &mut c_int) -> c_int;
}

/// While this lives, `pthread_cancel` of the calling thread stays pending. Unwinding it through our frames would end
/// the process.
pub struct CancellationDisabled(c_int);

impl CancellationDisabled {
    pub fn new() -> Self {
        const PTHREAD_CANCEL_DISABLE: c_int = 1;
        let mut before = 0;
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut before);
        Self(before)
    }
}

impl Drop for CancellationDisabled {
    fn drop(&mut self) {
        pthread_setcancelstate(self.0, &mut 0);
    }
}

pub fn is_null(what: &str) -> Error {
    ErrorKind::InvalidArgument.because(format!("{what} is NULL"))
}

/// A C string's bytes. `what` names the argument in the error for NULL.
///
/// # Safety
/// `string` is NULL or a C string that outlives `'a`.
pub unsafe fn bytes<'a>(string: *const c_char, what: &str) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) }.to_bytes()).ok_or_else(|| is_null(what))
}

/// Text that has to be UTF-8, unlike paths, arguments, variables and names.
pub fn utf8<'a>(bytes: &'a [u8], what: &str) -> Result<&'a str> {
    str::from_utf8(bytes).map_err(|_| {
        ErrorKind::InvalidValue
            .because(format!("{what} is not UTF-8: {}", quoted(&String::from_utf8_lossy(bytes))))
    })
}

/// Writes `text` and a NUL in at most `length` bytes. UTF-8 is cut between characters.
///
/// # Safety
/// `buffer` is NULL or has room for `length` bytes.
pub unsafe fn copy_out(text: &[u8], buffer: *mut c_char, length: usize) {
    if buffer.is_null() || length == 0 {
        return;
    }
    let room = text.len().min(length - 1);
    let end = str::from_utf8(text)
        .map_or(room, |text| (0..=room).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0));
    // SAFETY: `end` is below `length`.
    unsafe {
        buffer.copy_from(text.as_ptr().cast(), end);
        buffer.add(end).write(0);
    }
}
