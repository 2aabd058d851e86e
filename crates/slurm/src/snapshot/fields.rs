//! The `Key=value` text that `scontrol` prints.

use std::collections::BTreeMap;

use drmaa_core::error::{Error, ErrorKind, Result, quoted};

/// The controller's settings, as `Commands::settings` gives them.
pub type Settings = BTreeMap<String, String>;

/// The `Key=value` pairs that `scontrol` prints for one node or partition.
pub struct Fields<'a>(pub Vec<(&'a str, &'a str)>);

impl<'a> Fields<'a> {
    /// `None` where the value is missing or unset.
    pub fn text(&self, key: &str) -> Option<&'a str> {
        let (_, value) = self.0.iter().find(|(name, _)| *name == key)?;
        Some(*value).filter(|value| !["", "(null)", "N/A"].contains(value))
    }

    pub fn list(&self, key: &str) -> Vec<String> {
        self.text(key).iter().flat_map(|list| list.split(',')).map(Into::into).collect()
    }

    /// `None` also for `UNLIMITED`.
    pub fn number(&self, key: &str) -> Option<u32> {
        self.text(key)?.parse().ok()
    }

    /// A value that every release prints.
    pub fn required<T>(&self, key: &str, parse: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        self.text(key).and_then(parse).ok_or_else(|| self.unreadable(key))
    }

    pub fn unreadable(&self, key: &str) -> Error {
        let name = quoted(self.0.first().map_or("", |(_, name)| name));
        ErrorKind::Communication.because(format!("scontrol printed no readable {key} for {name}"))
    }
}

pub fn pairs(line: &str) -> impl Iterator<Item = (&str, &str)> {
    line.split(' ').filter_map(|word| word.split_once('='))
}
