//! The bash script that each of a sweep's arrays runs. It gets the task's index, sets its own arguments to the task's
//! number and values, and replaces itself with the command. Values are only ever quoted words.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use drmaa_core::error::{ErrorKind, Result, quoted};
use drmaa_core::job::JobId;
use drmaa_core::job::options::Options;
use drmaa_core::job::pattern::{self, Token};
use drmaa_core::job::script::{or_abort, quote};
use drmaa_core::sys::host;

use super::code;
use super::definition::Definition;
use super::placeholders::{self, Part};
use crate::values::Bytes;

/// A script of more than one row stays below this, and so below Linux's limit for one argument.
pub const MAX_SIZE: usize = 100_000;

type Word = Vec<Part>;

/// A definition's command and paths, with their placeholders read.
pub struct Launcher {
    command: Vec<Word>,
    /// For input, output and errors.
    streams: [Option<Word>; 3],
    variables: Vec<String>,
    appends: bool,
    /// The script's lines after those that set the values.
    ending: String,
}

impl Launcher {
    pub fn new(definition: &Definition) -> Result<Self> {
        let word = |word: &Bytes| match &definition.table {
            Some(table) => placeholders::parse(&word.0, &table.columns),
            None => Ok(vec![Part::Literal(word.0.clone())]),
        };
        let path = |path: &Option<Bytes>, has_fields: bool| {
            let read = |path| if has_fields { with_fields(word(path)?, definition) } else { word(path) };
            path.as_ref().map(read).transpose()
        };
        let (output, error) = (path(&definition.output, true)?, path(&definition.error, true)?);
        let mut launcher = Self {
            command: definition.command.iter().map(word).collect::<Result<_>>()?,
            streams: [
                path(&definition.input, false)?,
                output.clone(),
                error.filter(|error| Some(error) != output.as_ref()),
            ],
            variables: definition
                .table
                .as_ref()
                .map_or(Vec::new(), |table| placeholders::variables(&table.columns)),
            appends: Options::parse(&definition.options)?
                .text("open-mode")
                .is_some_and(|mode| mode.starts_with('a')),
            ending: String::new(),
        };
        launcher.ending = launcher.ending(definition);
        Ok(launcher)
    }

    /// [`Self::new`], and the checks that look at every row.
    pub fn checked(definition: &Definition) -> Result<Self> {
        definition.check()?;
        if definition.log_directory.0.contains(&b'\\') {
            return Err(ErrorKind::InvalidArgument.because(
                "Slurm can't name logs in a folder whose path has a backslash; choose another for them",
            ));
        }
        let launcher = Self::new(definition)?;
        launcher.check_code(definition)?;
        launcher.check_outputs_differ(definition)?;
        Ok(launcher)
    }

    /// A value must not become part of an interpreter's code, unless it is a plain word.
    fn check_code(&self, definition: &Definition) -> Result<()> {
        let is_plain = |value: &str| value.chars().all(|c| c.is_alphanumeric() || "_-+.,/:=@%".contains(c));
        for part in
            code::positions(&definition.command).into_iter().flat_map(|position| &self.command[position])
        {
            let Part::Value(column) = *part else { continue };
            let value = |position| &definition.values_at(position)[column];
            if let Some(position) = (0..definition.numbers.len()).find(|position| !is_plain(value(*position)))
            {
                return Err(ErrorKind::InvalidArgument.because(format!(
                    "the value {} of row {} would be read as code; let the code take it from the variable \"${}\"",
                    quoted(value(position)),
                    definition.numbers[position],
                    self.variables[column]
                )));
            }
        }
        Ok(())
    }

    fn check_outputs_differ(&self, definition: &Definition) -> Result<()> {
        let mut writers = BTreeMap::new();
        for (position, number) in definition.numbers.iter().enumerate().filter(|_| !self.appends) {
            let job = JobId::new(0).with_task(Some(*number));
            for path in self
                .output_files(definition, position, &job)
                .into_iter()
                .filter(|path| !path.starts_with("/dev"))
            {
                if let Some(other) = writers.insert(path.clone(), number).filter(|other| *other != number) {
                    return Err(ErrorKind::InvalidArgument.because(format!(
                        "tasks {other} and {number} would both write {}; put %a, the task's number, in the name",
                        path.display()
                    )));
                }
            }
        }
        Ok(())
    }

    /// The first row with no value in a column that the command has, and that column's position.
    pub fn first_gap(&self, definition: &Definition) -> Option<(u32, usize)> {
        let column = |part: &Part| if let Part::Value(column) = *part { Some(column) } else { None };
        let used: Vec<_> = self.command.iter().flatten().filter_map(column).collect();
        definition.numbers.iter().enumerate().find_map(|(position, number)| {
            Some((*number, *used.iter().find(|column| definition.values_at(position)[**column].is_empty())?))
        })
    }

    /// The task's program and arguments.
    pub fn command(&self, definition: &Definition, position: usize) -> Vec<Vec<u8>> {
        self.command.iter().map(|word| fill_in(word, definition, position, &JobId::new(0))).collect()
    }

    /// The files that the definition names for the task's output and errors.
    pub fn output_files(&self, definition: &Definition, position: usize, job: &JobId) -> Vec<PathBuf> {
        let folder = || PathBuf::from(OsString::from(&definition.working_directory));
        let path = |word| folder().join(OsString::from_vec(fill_in(word, definition, position, job)));
        self.streams[1..].iter().flatten().map(path).collect()
    }

    /// The bytes of a script with no rows.
    pub fn size(&self) -> usize {
        self.ending.len()
    }

    /// The script for the rows at these positions, whose indices are their numbers less `offset`.
    pub fn script(&self, definition: &Definition, positions: &[usize], offset: u32) -> String {
        let mut script = format!("set -- $(($1 + {offset}))\n");
        if definition.table.is_some() {
            let rows: String = positions.iter().map(|position| row(definition, *position)).collect();
            script += &format!("case $1 in\n{rows}esac\n");
        }
        script + &self.ending
    }

    fn ending(&self, definition: &Definition) -> String {
        let (numbers, or_abort) = (&definition.numbers, or_abort());
        let mut lines = Vec::new();
        let [input, output, error] = self.streams.each_ref().map(|path| path.as_ref().map(in_bash));
        for path in [&output, &error].into_iter().flatten() {
            lines.push(format!("mkdir -p -- \"$(dirname -- {path})\" {or_abort}"));
        }
        let write = if self.appends { ">>" } else { ">" };
        let redirections = [
            input.map(|path| format!("<{path}")),
            output.as_ref().map(|path| format!("{write}{path}")),
            error.map(|path| format!("2{write}{path}")).or(output.map(|_| "2>&1".into())),
        ];
        lines.extend(
            redirections.iter().flatten().map(|redirection| format!("exec {redirection} {or_abort}")),
        );
        lines.push(format!(
            "export SLURM_ARRAY_TASK_ID=$1 SLURM_ARRAY_TASK_COUNT={} SLURM_ARRAY_TASK_MIN={} SLURM_ARRAY_TASK_MAX={}",
            numbers.len(),
            numbers[0],
            numbers[numbers.len() - 1]
        ));
        let export = |(column, name)| format!("export {name}={}", in_bash(&vec![Part::Value(column)]));
        lines.extend(self.variables.iter().enumerate().map(export));
        lines.push(format!("exec -- {}\n", self.command.iter().map(in_bash).collect::<Vec<_>>().join(" ")));
        lines.join("\n")
    }
}

/// Reads `sbatch`'s fields in a path. `%a` is the task's number in the sweep.
fn with_fields(path: Word, definition: &Definition) -> Result<Word> {
    let parts = |token| match token {
        Token::Byte(byte) => Ok(vec![Part::Literal(vec![byte])]),
        Token::Field { letter: b'a', width } => Ok(vec![Part::Number(width)]),
        Token::Field { letter: b'A', width } => Ok(vec![Part::ArrayNumber(width)]),
        Token::Field { letter: b'j' | b'J', width } => {
            Ok(vec![Part::ArrayNumber(width), Part::Literal(b"_".into()), Part::ArrayIndex])
        }
        Token::Field { letter: b'x', .. } => Ok(vec![Part::Literal(definition.job_name.0.clone())]),
        Token::Field { letter: b'u', .. } => {
            let user = definition.user.clone().unwrap_or_else(|| host::user_name(host::uid()));
            Ok(vec![Part::Literal(user.into())])
        }
        Token::Field { letter, .. } => Err(ErrorKind::InvalidArgument.because(format!(
            "a sweep's paths can have %a, %A, %j, %x and %u, but not %{}",
            char::from(letter)
        ))),
    };
    let mut word = Word::new();
    for part in path {
        let read = match part {
            Part::Literal(bytes) => {
                pattern::tokens(&bytes).into_iter().map(parts).collect::<Result<Vec<_>>>()?.concat()
            }
            placeholder => vec![placeholder],
        };
        for part in read {
            match (word.last_mut(), part) {
                (Some(Part::Literal(last)), Part::Literal(bytes)) => last.extend(bytes),
                (_, part) => word.push(part),
            }
        }
    }
    Ok(word)
}

fn fill_in(word: &Word, definition: &Definition, position: usize, job: &JobId) -> Vec<u8> {
    let part = |part: &Part| match *part {
        Part::Literal(ref bytes) => bytes.clone(),
        Part::Value(column) => definition.values_at(position)[column].clone().into(),
        Part::Number(width) => format!("{:0width$}", definition.numbers[position]).into(),
        Part::ArrayNumber(width) => format!("{:0width$}", job.number).into(),
        Part::ArrayIndex => job.task.unwrap_or(0).to_string().into(),
    };
    word.iter().flat_map(part).collect()
}

/// One bash word that means the same as [`fill_in`].
fn in_bash(word: &Word) -> String {
    let number = |name: &str, width: usize| match width {
        0 => format!("\"${name}\""),
        _ => format!("\"$(printf %0{width}d \"${name}\")\""),
    };
    let part = |part: &Part| match *part {
        Part::Literal(ref bytes) => quote(bytes),
        Part::Value(column) => format!("\"${{{}}}\"", column + 2),
        Part::Number(width) => number("1", width),
        Part::ArrayNumber(width) => number("SLURM_ARRAY_JOB_ID", width),
        Part::ArrayIndex => number("SLURM_ARRAY_TASK_ID", 0),
    };
    if word.is_empty() { quote(b"") } else { word.iter().map(part).collect() }
}

fn row(definition: &Definition, position: usize) -> String {
    let values: String =
        definition.values_at(position).iter().map(|value| format!(" {}", quote(value.as_bytes()))).collect();
    format!("{}) set -- $1{values};;\n", definition.numbers[position])
}

/// The bytes that a row adds to a script.
pub fn row_size(definition: &Definition, position: usize) -> usize {
    if definition.table.is_some() { row(definition, position).len() } else { 0 }
}

/// A line that removes these variables.
pub fn unset(names: &[Bytes]) -> String {
    let words: String = names.iter().map(|name| format!(" {}", quote(&name.0))).collect();
    if names.is_empty() { words } else { format!("unset -v --{words} 2>/dev/null\n") }
}

/// What follows the task's number in its log's name.
pub fn log_suffix(round: u32) -> String {
    if round == 0 { ".log".into() } else { format!(".retry{round}.log") }
}

/// The `--output` of an array whose indices are the last `digits` of its tasks' numbers.
pub fn log_pattern(definition: &Definition, round: u32, offset: u32, digits: u32) -> OsString {
    let number = match (offset, digits) {
        (0, _) => "%a".into(),
        (_, 0) => offset.to_string(),
        _ => format!("{}%{digits}a", offset / 10u32.pow(digits)),
    };
    let mut path = pattern::escape(&definition.logs().into()).for_task(0);
    path.push(format!("/{number}{}", log_suffix(round)));
    path
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::super::definition::Table;
    use super::*;

    #[test]
    fn any_value_reaches_the_program_and_its_variable_as_it_is() {
        let mut random = fastrand::Rng::with_seed(17);
        let pieces = [
            "'",
            "\"",
            "$(false)",
            "`",
            "\\",
            "\n",
            " ",
            ";;",
            "*",
            "é",
            "{a}",
            "%a",
            "$DRMAA2_INDEX$",
            "-",
            "esac",
        ];
        let mut value =
            || (0..random.usize(..5)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
        let rows: Vec<_> = (0..30).map(|_| vec![value(), value()]).collect();
        let definition = Definition {
            command: ["sh", "-c", r#"printf '%s|' "$SWEEP_A" "$@""#, "-", "<{b}>", "{a}", "{#}"]
                .map(Into::into)
                .into(),
            numbers: (100..130).collect(),
            table: Some(Table { columns: vec!["a".into(), "b".into()], rows: rows.clone() }),
            ..Definition::default()
        };
        let script = Launcher::checked(&definition).unwrap().script(&definition, &Vec::from_iter(0..30), 100);
        for (index, row) in rows.iter().enumerate() {
            let output =
                Command::new("bash").args(["-c", &script, "drmaa", &index.to_string()]).output().unwrap();
            assert_eq!(
                String::from_utf8(output.stdout).unwrap(),
                format!("{0}|<{1}>|{0}|{2}|", row[0], row[1], 100 + index)
            );
        }
    }
}
