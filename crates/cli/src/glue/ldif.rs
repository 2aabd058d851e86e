//! LDIF (RFC 2849) and the distinguished names in it (RFC 4514).

use std::fmt::{self, Display};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use drmaa_core::error::{ErrorKind, Result, quoted};

/// The largest file, in bytes.
pub const MAX_SIZE: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    dn: String,
    /// As it was written, because BDII matches an update to its entry by this text.
    dn_line: String,
    attributes: Vec<(String, String)>,
}

impl Entry {
    /// An entry of these classes, named by one attribute, below `parent` or at the top.
    pub fn new(parent: Option<&Entry>, classes: &[&str], attribute: &str, value: &str) -> Self {
        let above = parent.map_or(String::new(), |parent| format!(",{}", parent.dn));
        let dn = format!("{attribute}={}{above}", escape(value));
        let entry = Self { dn_line: line("dn", &dn), dn, attributes: Vec::new() };
        entry.with_all("objectClass", classes).with(attribute, value)
    }

    /// The same name with no attributes, to say what has changed.
    pub fn update(&self) -> Self {
        Self { dn: self.dn.clone(), dn_line: self.dn_line.clone(), attributes: Vec::new() }
    }

    pub fn with(self, name: &str, value: impl Display) -> Self {
        self.with_all(name, [value])
    }

    /// Adds each of the values, which may be those of an `Option`.
    pub fn with_all(mut self, name: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        self.attributes.extend(values.into_iter().map(|value| (name.into(), value.to_string())));
        self
    }

    /// Whether its name starts with that attribute.
    pub fn is_named_by(&self, attribute: &str) -> bool {
        self.dn.split_once('=').is_some_and(|(first, _)| first.trim().eq_ignore_ascii_case(attribute))
    }

    pub fn dn(&self) -> &str {
        &self.dn
    }

    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let named = self.attributes.iter().filter(move |(other, _)| other.eq_ignore_ascii_case(name));
        named.map(|(_, value)| value.as_str())
    }

    pub fn value<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.values(name).next()
    }
}

/// Ends with the blank line that parts it from the next.
impl Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}", self.dn_line)?;
        self.attributes.iter().try_for_each(|(name, value)| writeln!(out, "{}", line(name, value)))?;
        writeln!(out)
    }
}

fn line(name: &str, value: &str) -> String {
    let is_plain = value.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && !value.starts_with([' ', ':', '<'])
        && !value.ends_with(' ');
    if is_plain { format!("{name}: {value}") } else { format!("{name}:: {}", BASE64.encode(value)) }
}

/// A value as part of a name. In hexadecimal, since some readers split names at every comma.
fn escape(value: &str) -> String {
    let escaped = |(at, c): (usize, char)| {
        let is_at_edge = at == 0 || at + 1 == value.len();
        let is_special = "\"+,;<=>\\".contains(c) || c.is_ascii_control() || is_at_edge && " #".contains(c);
        if is_special { format!("\\{:02X}", c as u8) } else { c.into() }
    };
    value.char_indices().map(escaped).collect()
}

/// The text with `%XX` for each byte that `keep` refuses, for values that must be ASCII.
pub fn percent_encode(text: &str, keep: impl Fn(u8) -> bool) -> String {
    let encoded =
        |byte| if byte != b'%' && keep(byte) { char::from(byte).into() } else { format!("%{byte:02X}") };
    text.bytes().map(encoded).collect()
}

/// Reads entries, with their folded lines and base64 values. A value given as a URL is not fetched.
pub fn parse(text: &str) -> Result<Vec<Entry>> {
    let (mut entries, mut is_in_entry) = (Vec::<Entry>::new(), false);
    let mut lines = text.lines().zip(1..).peekable();
    while let Some((first, number)) = lines.next() {
        if first.trim().is_empty() {
            is_in_entry = false;
            continue;
        }
        let mut line = first.to_owned();
        while let Some((more, _)) =
            lines.next_if(|(next, _)| next.starts_with(' ') && !next.trim().is_empty())
        {
            line.push_str(&more[1..]);
        }
        if line.starts_with('#') {
            continue;
        }
        let refuse =
            |why| ErrorKind::Configuration.because(format!("line {number}: {} {why}", quoted(&line)));
        let (name, value) = line.split_once(':').ok_or_else(|| refuse("is not `attribute: value`"))?;
        let value = match value.strip_prefix(':') {
            Some(encoded) => {
                let bytes = BASE64.decode(encoded.trim()).map_err(|_| refuse("is not valid base64"))?;
                String::from_utf8_lossy(&bytes).into()
            }
            None => value.trim().to_owned(),
        };
        match (name.trim().to_ascii_lowercase().as_str(), entries.last_mut()) {
            ("dn", _) => {
                let dn_line = format!("dn{}", line[name.len()..].trim_end());
                entries.push(Entry { dn: value, dn_line, attributes: Vec::new() });
                is_in_entry = true;
            }
            (_, Some(entry)) if is_in_entry => entry.attributes.push((name.trim().into(), value)),
            ("version", _) => {}
            _ => {
                return Err(refuse(
                    "belongs to no entry; an entry starts with `dn:` and ends at a blank line",
                ));
            }
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_reads_back() {
        let (mut random, letters) =
            (fastrand::Rng::with_seed(7), [' ', 'a', ':', '<', ',', '#', '\n', '\r', 'é', '\\']);
        for _ in 0..2000 {
            let value: String = (0..random.usize(1..6)).filter_map(|_| random.choice(letters)).collect();
            let entry = Entry::new(None, &["top"], "o", &value).with("description", &value);
            assert_eq!(parse(&entry.to_string()).unwrap(), [entry]);
        }
    }

    #[test]
    fn names_are_escaped() {
        let top = Entry::new(None, &[], "o", "glue");
        assert_eq!(Entry::new(Some(&top), &[], "cn", "#a,o=b c ").dn, r"cn=\23a\2Co\3Db c\20,o=glue");
    }

    #[test]
    fn folds_comments_and_letter_case() {
        let text =
            "version: 1\r\n# a\r\n comment\r\n\r\n \r\nDN: A = 1,\r\n o=x \r\nNAME:: w6\r\n k=\r\ndn: b=2";
        let entries = parse(text).unwrap();
        assert!(entries.len() == 2 && entries[0].is_named_by("a") && entries[0].value("name") == Some("é"));
        assert_eq!(entries[0].update().to_string(), "dn: A = 1,o=x\n\n");
    }

    #[test]
    fn refusals_name_the_line() {
        for (text, cause) in
            [("dn: a=1\nwords", "line 2"), ("dn:: *", "base64"), ("dn: a=1\n\nb: 2", "no entry")]
        {
            assert!(parse(text).unwrap_err().message.contains(cause), "{text}");
        }
    }
}
