//! Finding out what has become of jobs. It starts in `poll`, which makes a `query` to the controller, has `recognise` pick
//! our jobs out of the answer, and has `absent` explain those that are not in it.

mod absent;
mod cost;
mod history;
pub mod locate;
mod poll;
mod query;
mod recognise;
pub mod rotation;
pub mod tracker;
mod usage;
mod whole_array;
