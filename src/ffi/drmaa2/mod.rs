//! DRMAA 2 for C (OGF GFD.230), as a translation onto [`drmaa2`].
//!
//! Each C pointer type is a transparent struct that frees what it points to when dropped, and that only C or
//! its own constructor can make. A returned value so passes to the caller, an argument that stays the
//! caller's is a `ManuallyDrop`, and freeing a struct frees its fields. cbindgen sees through all of this.
#![allow(non_camel_case_types, non_snake_case)]

mod arrays;
mod constants;
mod dict;
mod error;
mod extras;
mod handles;
mod infos;
mod job_sessions;
mod jobs;
mod list;
mod memory;
mod monitoring;
mod reservations;
mod system;
mod templates;
#[cfg(feature = "gridengine")]
mod vendor;
