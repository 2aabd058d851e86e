//! Finding out what has become of jobs. [`poll`] is the entry point.

pub mod absent;
pub mod cost;
pub mod history;
pub mod identity;
pub mod locate;
pub mod poll;
pub mod query;
pub mod recognise;
pub mod rotation;
pub mod usage;
pub mod whole_array;
