//! Rows of fields, as `squeue` and `sacct` print them on request.

use drmaa_core::error::{ErrorKind, Result, quoted};

/// Ends each field. Slurm escapes nothing and a job's name may hold anything, so it can't be guessable.
pub fn separator() -> String {
    format!("~{:08x}~", drmaa_core::sys::host::random() as u32)
}

/// Splits output in which each of `N` fields ends in `separator`, and each row in a line break.
pub fn rows<'a, const N: usize>(program: &str, text: &'a str, separator: &str) -> Result<Vec<[&'a str; N]>> {
    let fields: Vec<_> = text.split(separator).collect();
    let (rows, rest) = fields.as_chunks::<N>();
    let is_heading = |line: &str| line.trim().is_empty() || line.starts_with("CLUSTER: ");
    if !matches!(rest, [end] if end.lines().all(is_heading)) {
        return Err(unreadable(program, &rest.join("|")));
    }
    let without_heading = |row: &[&'a str; N]| {
        let mut row = *row;
        row[0] = row[0].rsplit('\n').next().unwrap_or_default();
        row
    };
    Ok(rows.iter().map(without_heading).collect())
}

/// Output that we can't read says nothing about any job, like no answer at all.
pub fn unreadable(program: &str, text: &str) -> drmaa_core::error::Error {
    ErrorKind::Communication.because(format!("can't understand what {program} printed: {}", quoted(text)))
}
