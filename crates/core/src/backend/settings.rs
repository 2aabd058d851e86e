//! A contact string, `NAME` or `NAME:key=value,...`, as its backend reads it.

use std::fmt;

use crate::error::{Error, ErrorKind, quoted};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContactSettings {
    name: &'static str,
    /// A key written alone has an empty value.
    settings: Vec<(String, String)>,
}

impl ContactSettings {
    /// `settings` is the text after the colon.
    pub fn new(name: &'static str, settings: &str) -> Self {
        Self { name, settings: Self::parse_settings(settings) }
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

impl fmt::Display for ContactSettings {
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
