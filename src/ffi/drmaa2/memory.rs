//! Strings and structs on C's heap: callers put their own in templates, and `free` ours.

use std::ffi::{c_char, c_void};

use drmaa_core::error::Result;
use drmaa2::Bytes;

use super::error::value;
use crate::ffi::boundary::{self, utf8};

/// One of the pointer types: NULL by default, and freeing its target when dropped.
pub trait Pointer: Default {
    fn address(&self) -> *mut c_void;

    /// Hands the target over.
    fn leak(self) -> *mut c_void {
        std::mem::ManuallyDrop::new(self).address()
    }
}

/// Room for `size` bytes, all 0.
pub fn allocate(size: usize) -> *mut c_void {
    // SAFETY: any size is valid.
    let room = unsafe { libc::calloc(1, size) };
    assert!(!room.is_null(), "out of memory");
    room
}

/// The body of every `*_free`.
pub fn release<P: Pointer>(variable: Option<&mut P>) {
    value(|| {
        drop(variable.map(std::mem::take));
        Ok(())
    })
}

/// A list's callback for entries of type `P`.
///
/// # Safety
/// `entry` is NULL or points to a `P`.
pub unsafe extern "C" fn release_entry<P: Pointer>(entry: *mut *mut c_void) {
    // SAFETY: the caller's promise.
    release(unsafe { entry.cast::<P>().as_mut() })
}

/// Makes `$pointer`, a transparent struct around `*mut $target`, a [`Pointer`]. With `if $is_ours`, a target
/// for whose address that function gives false is not freed.
macro_rules! pointer {
    ($pointer:ident, $target:ty, $what:literal $(, if $is_ours:path)?) => {
        #[allow(dead_code, reason = "not every type is both made and read")]
        impl $pointer {
            pub fn new(target: $target) -> Self {
                let room = super::memory::allocate(size_of::<$target>()).cast::<$target>();
                // SAFETY: the room is new and large enough.
                unsafe { room.write(target) };
                Self(room)
            }

            pub fn target(&self) -> Option<&$target> {
                // SAFETY: the pointer is NULL or valid, by this type's rule.
                unsafe { self.0.as_ref() }
            }

            /// Fails for NULL.
            pub fn get(&self) -> drmaa_core::error::Result<&$target> {
                self.target().ok_or_else(|| crate::ffi::boundary::is_null($what))
            }
        }

        impl super::memory::Pointer for $pointer {
            fn address(&self) -> *mut std::ffi::c_void {
                self.0.cast()
            }
        }

        impl Default for $pointer {
            fn default() -> Self {
                Self(std::ptr::null_mut())
            }
        }

        impl Drop for $pointer {
            fn drop(&mut self) {
                if !self.0.is_null() $(&& $is_ours(self.0.addr()))? {
                    // SAFETY: the target is valid, comes from malloc, and has no other owner.
                    unsafe {
                        self.0.drop_in_place();
                        libc::free(self.0.cast());
                    }
                }
            }
        }
    };
}
pub(super) use pointer;

/// A string from malloc.
#[repr(transparent)]
pub struct drmaa2_string(*mut c_char);
pointer!(drmaa2_string, c_char, "the string");

impl drmaa2_string {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        let room = allocate(bytes.len() + 1).cast::<c_char>();
        // SAFETY: the room is new, and its last byte stays 0.
        unsafe { room.copy_from_nonoverlapping(bytes.as_ptr().cast(), bytes.len()) };
        Self(room)
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        // SAFETY: the pointer is NULL or a C string, by this type's rule.
        (!self.0.is_null()).then(|| unsafe { std::ffi::CStr::from_ptr(self.0) }.to_bytes())
    }

    pub fn bytes(&self) -> Option<Bytes> {
        self.as_bytes().map(|bytes| Bytes(bytes.into()))
    }

    /// `what` names it in the error.
    pub fn text(&self, what: &str) -> Result<Option<String>> {
        self.as_bytes().map(|bytes| utf8(bytes, what).map(Into::into)).transpose()
    }

    /// For comparing with what the scheduler reports, which is read in the same way.
    pub fn lossy(&self) -> Option<String> {
        self.as_bytes().map(|bytes| String::from_utf8_lossy(bytes).into())
    }

    pub fn required(&self, what: &str) -> Result<&str> {
        utf8(self.as_bytes().ok_or_else(|| boundary::is_null(what))?, what)
    }
}

impl<T: AsRef<[u8]>> From<Option<T>> for drmaa2_string {
    fn from(bytes: Option<T>) -> Self {
        bytes.map(Self::of).unwrap_or_default()
    }
}

/// # Safety
/// `string` is NULL or a C string that outlives `'a`.
pub unsafe fn required<'a>(string: *const c_char, what: &str) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    utf8(unsafe { boundary::bytes(string, what) }?, what)
}

/// # Safety
/// As for [`required`].
pub unsafe fn optional<'a>(string: *const c_char, what: &str) -> Result<Option<&'a str>> {
    // SAFETY: the caller's promise.
    (!string.is_null()).then(|| unsafe { required(string, what) }).transpose()
}

/// Frees a string.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_string_free(s: Option<&mut drmaa2_string>) {
    release(s)
}

/// The cause of this thread's latest failure, or NULL before the first.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_lasterror_text() -> drmaa2_string {
    value(|| Ok(super::error::last_text().as_ref().into()))
}
