//! The stored format. The [`catalog`] has a folder for each session, with a [`database`] in it. A job
//! session's has the tables of [`rows`], and an [`inbox`] beside it.

pub mod catalog;
pub mod database;
pub mod inbox;
pub mod rows;
