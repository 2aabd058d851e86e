//! Contact strings, `NAME` or `NAME:key=value,...`, and the choice of one when none is given.

use std::fmt;
use std::str::FromStr;

use crate::config::Config;
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::sys::host;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contact {
    name: &'static str,
    /// A key written alone has an empty value.
    settings: Vec<(String, String)>,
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
    pub const NAMES: [&str; 4] = ["slurm", "local", "pilot", "dummy"];

    /// The given contact, else `DRMAA_CONTACT`, else the configured one, else what suits the machine.
    pub fn choose(given: Option<&str>, config: &Config) -> Result<Choice> {
        let variable = host::variable("DRMAA_CONTACT").map(|text| text.to_string_lossy().into_owned());
        let sources = [
            ("the caller", given),
            ("DRMAA_CONTACT", variable.as_deref()),
            ("the configuration", config.contact.as_deref()),
        ];
        for (source, text) in sources {
            if let Some(text) = text.filter(|text| !text.trim().is_empty()) {
                let contact = text
                    .parse()
                    .map_err(|error: Error| error.within(format!("the contact from {source}")))?;
                return Ok(Choice { contact, why: format!("chosen by {source}"), is_fallback: false });
            }
        }
        let trace = super::slurm::trace();
        let contact = Self { name: if trace.is_some() { "slurm" } else { "local" }, settings: Vec::new() };
        Ok(Choice {
            contact,
            is_fallback: trace.is_none(),
            why: trace.unwrap_or("no Slurm was found".into()),
        })
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.settings.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The error for a setting that the backend doesn't take. `takes` lists those that it does.
    pub fn refuse(&self, key: &str, value: &str, takes: &str) -> Error {
        let setting = quoted(format!("{key}={value}").trim_end_matches('='));
        ErrorKind::InvalidContact
            .because(format!("bad setting {setting} in the contact; {} takes {takes}", self.name))
    }

    /// Splits `key=value,...`.
    pub fn parse_settings(text: &str) -> Vec<(String, String)> {
        let settings = text.split(',').filter(|setting| !setting.trim().is_empty());
        settings
            .map(|setting| setting.split_once('=').unwrap_or((setting, "")))
            .map(|(key, value)| (key.trim().to_ascii_lowercase(), value.trim().into()))
            .collect()
    }
}

impl FromStr for Contact {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, settings) = text.split_once(':').unwrap_or((text, ""));
        let name = Self::NAMES.into_iter().find(|known| known.eq_ignore_ascii_case(name.trim())).ok_or_else(
            || {
                let known = Self::NAMES.join(", ");
                ErrorKind::InvalidContact.because(format!("{} is not one of {known}", quoted(name)))
            },
        )?;
        Ok(Self { name, settings: Self::parse_settings(settings) })
    }
}

impl fmt::Display for Contact {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name)?;
        for (position, (key, value)) in self.settings().enumerate() {
            let (before, between) =
                (if position == 0 { ':' } else { ',' }, if value.is_empty() { "" } else { "=" });
            write!(out, "{before}{key}{between}{value}")?;
        }
        Ok(())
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
