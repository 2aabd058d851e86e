//! A cluster in the words of the GLUE 1.3 and 2.0 schemas, as LDIF.
//!
//! [`glue1::tree`] and [`glue2::tree`] describe it in full. [`provider`] updates entries that a site has written.

pub mod glue1;
pub mod glue2;
pub mod ldif;
pub mod provider;
mod share;
mod site;
pub mod text;

pub use site::{Identity, Site};
