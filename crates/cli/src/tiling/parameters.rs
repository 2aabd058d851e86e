//! The evaluation number in a Dakota parameters file: standard, APREPRO or JSON.

use std::num::NonZeroU64;

use drmaa_core::error::{Error, ErrorKind, Result, quoted};
use drmaa_core::job::options::values::number;

/// The largest file, in bytes. JSON may nest 128 deep.
pub const MAX_SIZE: usize = 64 << 20;

/// A label in the standard format and in APREPRO.
type Label = [&'static str; 2];

/// The sections before the id. Each starts with its number of lines.
const SECTIONS: [Label; 4] = [
    ["variables", "DAKOTA_VARS"],
    ["functions", "DAKOTA_FNS"],
    ["derivative_variables", "DAKOTA_DER_VARS"],
    ["analysis_components", "DAKOTA_AN_COMPS"],
];
const ID: Label = ["eval_id", "DAKOTA_EVAL_ID"];
const METADATA: Label = ["metadata", "DAKOTA_METADATA"];

/// The last part of the evaluation's id: 7 for `2:7`.
pub fn evaluation_number(text: &str) -> Result<NonZeroU64> {
    let after_brace = text.trim_start().strip_prefix('{').map(str::trim_start);
    let is_json =
        text.trim_start().starts_with('[') || after_brace.is_some_and(|rest| rest.starts_with(['"', '}']));
    let id = if is_json { json_id(text)? } else { text_id(text)?.into() };
    let last = id.trim_matches(['"', '\'']).rsplit(':').next().and_then(number);
    last.ok_or_else(|| invalid(format!("the evaluation id {} doesn't end in a number from 1", quoted(&id))))
}

fn invalid(why: impl Into<String>) -> Error {
    ErrorKind::InvalidFormat.because(why)
}

fn several() -> Error {
    invalid("it holds a batch of evaluations, and a run is for one")
}

fn json_id(text: &str) -> Result<String> {
    use serde_json::Value;
    let value: Value = serde_json::from_str(text).map_err(|error| invalid(format!("bad JSON: {error}")))?;
    let evaluation = match value.as_array().map(Vec::as_slice) {
        Some([_, _, ..]) => return Err(several()),
        Some([only]) => only,
        _ => &value,
    };
    match &evaluation["eval_id"] {
        Value::String(id) => Ok(id.clone()),
        Value::Number(id) => Ok(id.to_string()),
        _ => Err(invalid("it has no eval_id")),
    }
}

/// Goes by the counts, since a variable may have any name.
fn text_id(text: &str) -> Result<&str> {
    let mut lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty()).peekable();
    for label in SECTIONS {
        skip_section(&mut lines, label)?;
    }
    let id = expect(&mut lines, ID)?;
    if lines.peek().is_some_and(|(line, _)| value(line, METADATA).is_some()) {
        skip_section(&mut lines, METADATA)?;
    }
    if lines.any(|(line, _)| value(line, SECTIONS[0]).is_some()) { Err(several()) } else { Ok(id) }
}

fn skip_section<'a>(lines: &mut impl Iterator<Item = (&'a str, usize)>, label: Label) -> Result<()> {
    let count = expect(lines, label)?;
    let count =
        number(count).ok_or_else(|| invalid(format!("{} is no number of {}", quoted(count), label[0])))?;
    lines.take(count).for_each(drop);
    Ok(())
}

/// The value on the next line, which must have that label.
fn expect<'a>(lines: &mut impl Iterator<Item = (&'a str, usize)>, label: Label) -> Result<&'a str> {
    let wanted = label.join(" or ");
    let (line, at) = lines.next().ok_or_else(|| invalid(format!("it ends before the line for {wanted}")))?;
    value(line, label)
        .ok_or_else(|| invalid(format!("line {at} is {}, not the line for {wanted}", quoted(line))))
}

/// Of `VALUE label` or `{ LABEL = VALUE }`.
fn value(line: &str, [standard, aprepro]: Label) -> Option<&str> {
    let (name, value, wanted) = match line.strip_prefix('{').and_then(|line| line.strip_suffix('}')) {
        Some(inside) => inside.split_once('=').map(|(name, value)| (name, value, aprepro))?,
        None => line.rsplit_once(char::is_whitespace).map(|(value, name)| (name, value, standard))?,
    };
    name.trim().eq_ignore_ascii_case(wanted).then_some(value.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    const STANDARD: &str = include_str!("../../../../tests/data/parameters/standard.in");
    const APREPRO: &str = include_str!("../../../../tests/data/parameters/aprepro.in");
    const JSON: &str = include_str!("../../../../tests/data/parameters/json.in");

    #[test]
    fn formats() {
        for text in [STANDARD, APREPRO, JSON, "[{\"eval_id\": 7}]"] {
            assert_eq!(evaluation_number(text).unwrap().get(), 7, "{text}");
        }
    }

    #[test]
    fn refusals_name_the_cause() {
        for (text, cause) in [
            (STANDARD.repeat(2), "batch"),
            (APREPRO.repeat(2), "batch"),
            (format!("[{JSON},{JSON}]"), "batch"),
            (STANDARD.replace("2:7", "2:0"), "from 1"),
            (STANDARD.replace("2 variables", "3 variables"), "line 5"),
            (String::new(), "ends before"),
            ("{}".into(), "no eval_id"),
            ("[".repeat(1000), "recursion limit"),
        ] {
            let error = evaluation_number(&text).unwrap_err();
            assert!(error.message.contains(cause), "{error}");
        }
    }
}
