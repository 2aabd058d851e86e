//! The provider's INI file, and the BDII configuration that it names.

use std::collections::BTreeMap;
use std::path::PathBuf;

use configparser::ini::{Ini, IniDefault};
use drmaa_core::error::{ErrorKind, Result, quoted};

/// The largest of either file, in bytes.
pub const MAX_SIZE: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub glue1: bool,
    pub glue2: bool,
    pub bdii_file: PathBuf,
    pub vo_of_group: BTreeMap<String, String>,
    /// Whether to publish GPUs under the names of GLUE 2.1.
    pub accelerators: bool,
    /// A program and its arguments, or nothing.
    pub probe: Vec<String>,
}

impl Config {
    /// Other sections and keys, such as Python's for logging, are ignored.
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = |why: String| ErrorKind::Configuration.because(why);
        let mut rules = IniDefault::default();
        (rules.multiline, rules.cascade_defaults, rules.enable_inline_comments) = (true, true, false);
        let mut ini = Ini::new_from_defaults(rules);
        // As in Python 2, only a semicolon after a space starts a comment within a line.
        let lines = text.lines().map(|line| line.split_once(" ;").map_or(line, |(kept, _)| kept));
        let sections = ini.read(lines.collect::<Vec<_>>().join("\n")).map_err(invalid)?;
        if let Some((line, _)) = sections.values().flatten().find(|(_, value)| value.is_none()) {
            return Err(invalid(format!("{} is not `key = value`", quoted(line))));
        }
        let main = |key| ini.get("Main", key);

        let format = main("outputformat").unwrap_or("both".into()).to_lowercase();
        if !["glue1", "glue2", "both"].contains(&format.as_str()) {
            return Err(invalid(format!(
                "outputformat is {}; it must be glue1, glue2 or both",
                quoted(&format)
            )));
        }
        let pair = |line: &str| {
            let (group, vo) = line.split_once(':').filter(|(_, vo)| !vo.contains(':'))?;
            Some((group.trim().into(), vo.trim().into()))
        };
        let probe = ini.get("WSInterface", "status-probe").unwrap_or_default();
        let probe = shlex::split(unquoted(&probe))
            .ok_or_else(|| invalid(format!("status-probe {} has an unclosed quote", quoted(&probe))))?;
        Ok(Self {
            glue1: format != "glue2",
            glue2: format != "glue1",
            bdii_file: main("bdii-configfile").unwrap_or("/etc/bdii/bdii.conf".into()).into(),
            vo_of_group: main("vomap").unwrap_or_default().lines().filter_map(pair).collect(),
            accelerators: main("enable_glue_2_1").is_some_and(|text| text.eq_ignore_ascii_case("true")),
            probe,
        })
    }
}

/// Where the static files are, by the text of `bdii.conf`.
pub fn ldif_folder(text: &str) -> PathBuf {
    let mut pairs = text.lines().filter_map(|line| line.split_once('='));
    let found = pairs
        .rfind(|(key, value)| key.trim().eq_ignore_ascii_case("BDII_LDIF_DIR") && !value.trim().is_empty());
    found.map_or("/var/lib/bdii/gip/ldif", |(_, value)| unquoted(value.trim())).into()
}

/// The text without a pair of quotes around the whole of it.
fn unquoted(text: &str) -> &str {
    let inside =
        |quote| text.strip_prefix(quote)?.strip_suffix(quote).filter(|inside| !inside.contains(quote));
    inside('"').or(inside('\'')).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key() {
        let config = Config::parse(
            "[Main]\nOutputFormat: GLUE2 ; only\nbdii-configfile = /a#b\nvomap :\n  g1:atlas\n\n  bad\n  a:b:c\n\tG2 : cms\n\
             enable_glue_2_1 = True\n[WSInterface]\nstatus-probe = \"probe --at 'a b'\"\n\
             [formatter_x]\nformat=%(asctime)s: %(message)s\ndatefmt=\n",
        );
        let expected = Config {
            glue1: false,
            glue2: true,
            bdii_file: "/a#b".into(),
            vo_of_group: [("g1".into(), "atlas".into()), ("G2".into(), "cms".into())].into(),
            accelerators: true,
            probe: ["probe", "--at", "a b"].map(String::from).into(),
        };
        assert_eq!(config, Ok(expected));
    }

    #[test]
    fn defaults() {
        let config = Config::parse("").unwrap();
        assert!(config.glue1 && config.glue2 && !config.accelerators && config.probe.is_empty());
        assert_eq!(ldif_folder("#BDII_LDIF_DIR=/a\n"), PathBuf::from("/var/lib/bdii/gip/ldif"));
        assert_eq!(ldif_folder("BDII_LDIF_DIR=/a\r\n BDII_LDIF_DIR = \"/b c\"\r\n"), PathBuf::from("/b c"));
    }
}
