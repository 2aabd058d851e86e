//! The C boundary: thin translations onto the session core.
#![allow(unsafe_code)]

mod boundary;
pub mod drmaa1;
mod drmaa2;
#[cfg(feature = "gridengine")]
mod java;
