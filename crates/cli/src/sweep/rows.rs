//! Reading the files of `--each` and `--each-line`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use drmaa_core::error::{Error, ErrorKind, Result, quoted};
use drmaa2::sweep::{MAX_ROW_BYTES, Table};

use crate::overview::count;
use crate::table::tell;

const MAX_FILE: u64 = 64 << 20;
const MAX_ROWS: usize = 1_000_000;
const MAX_COLUMNS: usize = 1000;
/// Of two that are as frequent in the header, the later is taken.
const SEPARATORS: [char; 4] = ['|', ',', ';', '\t'];
/// A line that no text has. It is added to a table, and goes missing if a quote is never closed.
const LAST_LINE: &str = "\0";

pub fn read(path: &Path, has_header: bool) -> Result<Table> {
    let table = text_of(path).and_then(|text| if has_header { table(&text) } else { lines(&text) });
    let checked = table
        .and_then(|table| if table.rows.is_empty() { Err(invalid("it has no rows")) } else { Ok(table) });
    checked.map_err(|error| error.within(path.display().to_string()))
}

fn invalid(why: impl ToString) -> Error {
    ErrorKind::InvalidArgument.because(why.to_string())
}

/// The file's text, with no byte order mark and with plain line breaks.
fn text_of(path: &Path) -> Result<String> {
    let file: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path).map_err(invalid)?) };
    let mut bytes = Vec::new();
    if file.take(MAX_FILE + 1).read_to_end(&mut bytes).map_err(invalid)? as u64 > MAX_FILE {
        return Err(invalid(format!("it is over the limit of {} MiB", MAX_FILE >> 20)));
    }
    let not_text = |position: usize| {
        let line = 1 + bytes[..position].iter().filter(|byte| **byte == b'\n').count();
        invalid(format!(
            "line {line} is not UTF-8 text; save the file as UTF-8, or from a spreadsheet as \"CSV UTF-8\""
        ))
    };
    let text = str::from_utf8(&bytes).map_err(|error| not_text(error.valid_up_to()))?;
    if let Some(position) = text.find('\0') {
        return Err(not_text(position));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn add_row(table: &mut Table, line: usize, values: Vec<String>) -> Result<()> {
    if values.iter().map(String::len).sum::<usize>() > MAX_ROW_BYTES {
        return Err(invalid(format!("line {line} is over the limit of {MAX_ROW_BYTES} bytes")));
    }
    if table.rows.len() == MAX_ROWS {
        return Err(invalid(format!("it is over the limit of {MAX_ROWS} rows")));
    }
    table.rows.push(values);
    Ok(())
}

fn lines(text: &str) -> Result<Table> {
    let mut table = Table { columns: vec![String::new()], rows: Vec::new() };
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        add_row(&mut table, number, vec![line.into()])?;
    }
    Ok(table)
}

fn table(text: &str) -> Result<Table> {
    let (separator, text) = separator(text);
    let mut records = records(&text, separator);
    let Some((line, header)) = records.next().transpose()? else { return Ok(Table::default()) };
    let named: Vec<_> = (0..header.len()).filter(|position| !header[*position].trim().is_empty()).collect();
    let mut table = Table {
        columns: named.iter().map(|position| header[*position].trim().into()).collect(),
        rows: Vec::new(),
    };
    if header.len() > MAX_COLUMNS {
        return Err(invalid(format!("line {line} is over the limit of {MAX_COLUMNS} columns")));
    }
    let mut seen = BTreeSet::new();
    if let Some(name) = table.columns.iter().find(|name| !seen.insert(*name)) {
        return Err(invalid(format!("line {line} has the column {} twice", quoted(name))));
    }
    // Spaces around a value are part of it, unless the header has them too.
    let is_padded = header.iter().any(|name| name.trim() != name);
    for record in records {
        let (line, record) = record?;
        // A first column with no name is the row labels that pandas and R write.
        let is_stray = |(position, value): (usize, &str)| {
            position > 0 && !value.trim().is_empty() && named.binary_search(&position).is_err()
        };
        if record.len() <= named[named.len() - 1] || record.iter().enumerate().any(is_stray) {
            let (values, columns) = (count(record.len(), "value"), count(named.len(), "column"));
            return Err(invalid(format!("line {line} has {values}, and the header names {columns}")));
        }
        let value =
            |position: &usize| if is_padded { record[*position].trim() } else { &record[*position] }.into();
        add_row(&mut table, line, named.iter().map(value).collect())?;
    }
    if let Some(value) =
        table.rows.iter().flatten().find(|value| separator != ',' && has_decimal_comma(value))
    {
        tell(format!("the program gets {} with its comma, since values are text", quoted(value)));
    }
    Ok(table)
}

/// The separator that Excel's line `sep=` names, or else the header's most frequent. It gives the text without that
/// line's words, and with [`LAST_LINE`].
fn separator(text: &str) -> (char, String) {
    let header = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let named = SEPARATORS
        .into_iter()
        .find(|separator| header.trim_matches(['"', ' ']).eq_ignore_ascii_case(&format!("sep={separator}")));
    let unquoted: String = header.split('"').step_by(2).collect();
    let used = SEPARATORS.into_iter().filter(|separator| unquoted.contains(*separator));
    let separator =
        named.or(used.max_by_key(|separator| unquoted.matches(*separator).count())).unwrap_or(',');
    (separator, format!("{}\n{LAST_LINE}", text.replacen(header, "", usize::from(named.is_some()))))
}

/// The records that are not blank, each with the number of its first line.
fn records(text: &str, separator: char) -> impl Iterator<Item = Result<(usize, csv::StringRecord)>> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(separator as u8)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    reader.into_records().filter_map(move |record| {
        let record = match record {
            Ok(record) => record,
            Err(error) => return Some(Err(invalid(error))),
        };
        // The reader's position is before the empty lines that it passes over.
        let position = record.position()?;
        let line = position.line() as usize
            + text[position.byte() as usize..].bytes().take_while(|byte| *byte == b'\n').count();
        match record.as_slice() {
            LAST_LINE => None,
            values if values.ends_with(LAST_LINE) => {
                Some(Err(invalid(format!("line {line} opens a quote that is never closed"))))
            }
            values => (!values.trim().is_empty()).then_some(Ok((line, record))),
        }
    })
}

fn has_decimal_comma(value: &str) -> bool {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    value
        .trim_start_matches('-')
        .split_once(',')
        .is_some_and(|(whole, part)| is_number(whole) && is_number(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_text(text: &[u8], has_header: bool) -> Result<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let table = read(file.path(), has_header)?;
        Ok([table.columns].iter().chain(&table.rows).map(|row| row.join("|")).collect::<Vec<_>>().join("/"))
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        for text in [
            "name,alpha\na b,1\nc,2",
            "\u{feff}name;alpha\r\na b;1\r\n;\r\nc;2\r\n\r\n",
            "\nname\talpha\ra b\t1\rc\t2\r",
            "sep=|\nname|alpha\na b|1\nc|2\n",
            "\"name\",\"alpha\",,\n\"a b\",\"1\",,\nc,2\n",
            ",name,alpha\n0,a b,1\n1,c,2\n",
            "name, alpha \na b , 1\n  \nc,   2\n",
        ] {
            assert_eq!(read_text(text.as_bytes(), true).unwrap(), "name|alpha/a b|1/c|2", "{text:?}");
        }
        assert_eq!(read_text(b"\"a,b\";c\n\"x\ny\"\"\"; 5\" \n", true).unwrap(), "a,b|c/x\ny\"| 5\" ");
        assert_eq!(read_text(b"\xef\xbb\xbfa,\"b \r\n\r\nc", false).unwrap(), "/a,\"b /c");
    }

    #[test]
    fn a_bad_table_is_refused_with_its_line() {
        for (text, cause) in [
            (&b"a,b\n1,2\n\n\n3\n"[..], "line 5 has 1 value, and the header names 2 columns"),
            (b"a,b\r\n\"1\r\n\",2\r\n1,2,3", "line 4 has 3 values"),
            (b"a,b\n1,\"2\n3,4\n", "line 2 opens a quote"),
            (b"a,a\n1,2", "line 1 has the column"),
            (b"a\nb\n\xe9", "line 3 is not UTF-8"),
            (b"a\0,\0", "line 1 is not UTF-8"),
            (b"a,b\n", "no rows"),
            (b"", "no rows"),
        ] {
            let message = read_text(text, true).unwrap_err().message;
            assert!(message.contains(cause), "{message}");
        }
    }
}
