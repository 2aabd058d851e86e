//! Contact strings, and the choice of one when none is given.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use drmaa_core::backend::{BackendKind, ContactSettings};
use drmaa_core::config::Config;
use drmaa_core::error::{Error, ErrorKind, Result, quoted};
use drmaa_core::sys::host;
use drmaa_pool::Local;
use drmaa_slurm::Slurm;

use crate::backends::BACKENDS;

/// A backend and its settings, written `NAME` or `NAME:key=value,...`.
#[derive(Clone, Debug)]
pub struct Contact {
    kind: &'static BackendKind,
    settings: ContactSettings,
}

/// A contact, and what chose it.
#[derive(Clone, Debug)]
pub struct Choice {
    pub contact: Contact,
    pub why: String,
    /// Nothing asked for it, and the machine has no Slurm.
    pub is_fallback: bool,
}

impl Contact {
    /// The names of the built-in backends.
    pub const NAMES: [&str; BACKENDS.len()] = {
        let (mut names, mut position) = ([""; BACKENDS.len()], 0);
        while position < names.len() {
            names[position] = BACKENDS[position].0.name;
            position += 1;
        }
        names
    };

    pub(crate) fn new(kind: &'static BackendKind, settings: &str) -> Self {
        Self { kind, settings: ContactSettings::new(kind.name, settings) }
    }

    /// What is known of its backend without starting it.
    #[doc(hidden)]
    pub fn kind(&self) -> &'static BackendKind {
        self.kind
    }

    pub fn name(&self) -> &'static str {
        self.kind.name
    }

    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.settings.settings()
    }

    /// The settings that lead to another machine, if it has any.
    #[doc(hidden)]
    pub fn other_machine(&self) -> Vec<(&str, &str)> {
        self.settings().filter(|(key, _)| ["host", "command"].contains(key)).collect()
    }

    /// The error for a setting that the backend doesn't take. `takes` lists those that it does.
    pub fn refuse(&self, key: &str, value: &str, takes: &str) -> Error {
        self.settings.refuse(key, value, takes)
    }

    /// Splits `key=value,...`.
    pub fn parse_settings(text: &str) -> Vec<(String, String)> {
        ContactSettings::parse_settings(text)
    }

    /// The given contact, else `DRMAA_CONTACT`, else the configured one, else what suits the machine.
    pub fn choose(given: Option<&str>, config: &Config) -> Result<Choice> {
        let variable = host::variable("DRMAA_CONTACT").map(|text| text.to_string_lossy().into_owned());
        Self::choose_among(&[
            ("the caller", given),
            ("DRMAA_CONTACT", variable.as_deref()),
            ("the configuration", config.contact.as_deref()),
        ])
    }

    /// The first of these contacts that is set, else what suits the machine. Each comes after the name of its source.
    #[doc(hidden)]
    pub fn choose_among(sources: &[(&str, Option<&str>)]) -> Result<Choice> {
        for (source, text) in sources {
            if let Some(text) = text.filter(|text| !text.trim().is_empty()) {
                let contact = text
                    .parse()
                    .map_err(|error: Error| error.within(format!("the contact from {source}")))?;
                return Ok(Choice { contact, why: format!("chosen by {source}"), is_fallback: false });
            }
        }
        let trace = drmaa_slurm::trace();
        let contact = Self::new(if trace.is_some() { &Slurm::KIND } else { &Local::KIND }, "");
        Ok(Choice {
            contact,
            is_fallback: trace.is_none(),
            why: trace.unwrap_or("no Slurm was found".into()),
        })
    }
}

impl Deref for Contact {
    type Target = ContactSettings;

    fn deref(&self) -> &ContactSettings {
        &self.settings
    }
}

impl PartialEq for Contact {
    fn eq(&self, other: &Self) -> bool {
        self.settings == other.settings
    }
}

impl Eq for Contact {}

impl fmt::Display for Contact {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.settings.fmt(out)
    }
}

impl FromStr for Contact {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, settings) = text.split_once(':').unwrap_or((text, ""));
        let (kind, _) = BACKENDS
            .iter()
            .find(|(kind, _)| kind.name.eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| {
                let known = Self::NAMES.join(", ");
                ErrorKind::InvalidContact.because(format!("{} is not one of {known}", quoted(name)))
            })?;
        Ok(Self::new(kind, settings))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contacts_are_normalised() {
        for (text, normal) in [
            ("slurm", "slurm"),
            (" Slurm: Transport=native, ", "slurm:transport=native"),
            ("pilot:here", "pilot:here"),
        ] {
            assert_eq!(text.parse::<Contact>().unwrap().to_string(), normal);
        }
        assert_eq!("session=12".parse::<Contact>().unwrap_err().kind, ErrorKind::InvalidContact);
    }
}
