//! Safe wrappers around system calls, written for a guest in someone else's process.
#![allow(unsafe_code)]

pub mod acl;
pub mod coprocess;
pub mod executable;
pub mod exit;
pub mod file_lock;
pub mod groups;
pub mod host;
pub mod poll;
pub mod process;
pub mod signal;
pub mod state_dir;
pub mod supervise;
pub mod sync;
