//! `{name}`, `{}` and `{#}` in a sweep's command and paths, and the variables that hold the same values.

use std::collections::BTreeSet;

use drmaa_core::error::{ErrorKind, Result, quoted};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Literal(Vec<u8>),
    /// The value in the column at this position.
    Value(usize),
    /// The task's number, padded with zeros to a width.
    Number(usize),
    /// The number of the task's array, likewise.
    ArrayNumber(usize),
    /// The task's index in that array.
    ArrayIndex,
}

/// Reads one word. Braces that can't be meant for a column stay as they are, such as those of `${HOME}`, `{1..9}`
/// and `{print $1}`. `{{name}}` stands for `{name}`.
pub fn parse(word: &[u8], columns: &[String]) -> Result<Vec<Part>> {
    let (mut parts, mut literal, mut position) = (Vec::new(), Vec::new(), 0);
    while position < word.len() {
        let rest = &word[position..];
        let is_meant = |name: &&str| {
            find(name, columns).is_some() || looks_like_a_name(name) || is_near_miss(name, columns)
        };
        let name = enclosed(rest, b"{", b"}").filter(is_meant).filter(|_| !word[..position].ends_with(b"$"));
        if let Some(name) = enclosed(rest, b"{{", b"}}").filter(is_meant) {
            literal.extend(&rest[1..name.len() + 3]);
            position += name.len() + 4;
        } else if let Some(name) = name {
            let part = find(name, columns)
                .ok_or_else(|| ErrorKind::InvalidArgument.because(unknown(name, columns)))?;
            parts.extend([Part::Literal(std::mem::take(&mut literal)), part]);
            position += name.len() + 2;
        } else {
            literal.push(rest[0]);
            position += 1;
        }
    }
    parts.push(Part::Literal(literal));
    parts.retain(|part| *part != Part::Literal(Vec::new()));
    Ok(parts)
}

/// The text between `open`, with which `text` must begin, and `close`. It has no braces itself.
fn enclosed<'a>(text: &'a [u8], open: &[u8], close: &[u8]) -> Option<&'a str> {
    let inside = text.strip_prefix(open)?;
    let length = inside.iter().position(|byte| b"{}".contains(byte))?;
    inside[length..].starts_with(close).then(|| str::from_utf8(&inside[..length]).ok())?
}

fn looks_like_a_name(text: &str) -> bool {
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && word.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
    };
    text.is_empty() || text.split(' ').all(is_word)
}

/// Such as `{ alpha }` and `{alpha:03d}`.
fn is_near_miss(text: &str, columns: &[String]) -> bool {
    let name = text.split(':').next().unwrap_or_default().trim();
    !name.is_empty() && find(name, columns).is_some()
}

fn find(name: &str, columns: &[String]) -> Option<Part> {
    let only = |is_it: &dyn Fn(&str) -> bool| {
        let mut found = columns.iter().enumerate().filter(|(_, column)| is_it(column));
        found.next().filter(|_| found.next().is_none()).map(|(position, _)| Part::Value(position))
    };
    match name {
        "#" => Some(Part::Number(0)),
        "" => only(&|_| true),
        _ => only(&|column| column == name)
            .or_else(|| only(&|column| column.to_lowercase() == name.to_lowercase())),
    }
}

fn unknown(name: &str, columns: &[String]) -> String {
    let known = match columns {
        [only] if only.is_empty() => "plain lines have only {} and {#}".into(),
        _ => format!(
            "line 1 has {}",
            columns.iter().map(|column| quoted(column)).collect::<Vec<_>>().join(", ")
        ),
    };
    format!("{{{name}}} is no column: {known}; write {{{{{name}}}}} to keep the braces")
}

/// The variable for each column, such as `SWEEP_LEARNING_RATE`. A name that gives none of its own goes by position.
pub fn variables(columns: &[String]) -> Vec<String> {
    let mut taken = BTreeSet::new();
    let variable = |(position, column): (usize, &String)| {
        let name = column.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if column.is_empty() {
            "SWEEP_LINE".into()
        } else if name.contains(|c| c != '_') && taken.insert(name.clone()) {
            format!("SWEEP_{name}")
        } else {
            format!("SWEEP_column{}", position + 1)
        }
    };
    columns.iter().enumerate().map(variable).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(word: &str, columns: &[&str]) -> Result<String> {
        let columns: Vec<_> = columns.iter().map(|column| column.to_string()).collect();
        let shown = |part| match part {
            Part::Literal(bytes) => String::from_utf8(bytes).unwrap(),
            Part::Value(position) => format!("<{position}>"),
            _ => "<#>".into(),
        };
        Ok(parse(word.as_bytes(), &columns)?.into_iter().map(shown).collect())
    }

    #[test]
    fn only_what_can_be_a_column_is_replaced() {
        let columns = ["name", "Rate (1/s)"];
        assert_eq!(filled("{name}-{NAME}{rate (1/s)}{#}", &columns).unwrap(), "<0>-<0><1><#>");
        assert_eq!(filled(r#"{"a": {name}}{{name}}{{}}"#, &columns).unwrap(), r#"{"a": <0>}{name}{}"#);
        for word in ["${name}", "{1..9}", "{a,b}", "{print $1}", "{ x; }", "{", "}{", ""] {
            assert_eq!(filled(word, &columns).unwrap(), word);
        }
        assert_eq!(filled("{}.gz", &[""]).unwrap(), "<0>.gz");
        for word in ["{nmae}", "{}", "{two words}", "{ name }", "{name:03d}"] {
            assert!(filled(word, &columns).unwrap_err().message.contains("line 1 has"), "{word}");
        }
    }

    #[test]
    fn every_column_gets_a_variable_of_its_own() {
        let columns = ["a b", "A-B", "名前", "x"].map(String::from);
        assert_eq!(variables(&columns), ["SWEEP_A_B", "SWEEP_column2", "SWEEP_column3", "SWEEP_X"]);
    }
}
