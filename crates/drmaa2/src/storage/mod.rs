//! The stored format. The [`catalog`] has a folder for each session, with a [`database`] in it. A job
//! session's has the tables of [`rows`] and [`keys`], and a [`submit_log`] beside it.
//!
//! Any file operation may stall, so none runs under a `sys::sync::Mutex`, which the host's `fork` waits for.
//! Threads exclude each other with a [`path_lock`], and processes and hosts with a [`session_lock`].

pub mod catalog;
pub mod database;
pub mod keys;
mod mount;
mod mutexes;
pub mod path_lock;
pub mod rows;
mod session_lock;
pub mod submit_log;
