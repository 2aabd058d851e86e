//! A script's `#SBATCH` lines, which count only with `run --sbatch`.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::options::Options;
use drmaa_core::sys::executable;

/// How much of a script is searched.
const HEAD: u64 = 256 << 10;
/// The programs whose first argument is taken for a script, with any version number.
const INTERPRETERS: [&str; 11] =
    ["sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "python", "perl", "Rscript", "julia"];

pub struct Script {
    pub path: PathBuf,
    /// Whether it is the program itself, and not an interpreter's argument.
    is_program: bool,
    head: String,
}

impl Script {
    /// The file that a command runs, if it can be read from here.
    pub fn of(command: &[OsString]) -> Option<Self> {
        let name = Path::new(&command[0]).file_name()?.to_str()?;
        let is_program =
            !INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
        let is_operand = |word: &&OsString| !word.as_encoded_bytes().starts_with(b"-");
        let path = PathBuf::from(command.iter().skip(usize::from(!is_program)).find(is_operand)?);
        let path = if is_program && !path.is_file() { executable::on_path(path.to_str()?)? } else { path };
        let mut head = Vec::new();
        path.is_file().then(|| File::open(&path))?.ok()?.take(HEAD).read_to_end(&mut head).ok()?;
        Some(Self { path, is_program, head: String::from_utf8_lossy(&head).into() })
    }

    /// Each directive's line number and text. As for `sbatch`, they end at the first command.
    fn directives(&self) -> impl Iterator<Item = (usize, &str)> {
        let lines = (1..).zip(self.head.trim_start_matches('\u{feff}').lines());
        let comments =
            lines.take_while(|(_, line)| line.trim().is_empty() || line.trim_start().starts_with('#'));
        comments.filter_map(|(number, line)| Some((number, line.strip_prefix("#SBATCH")?)))
    }

    pub fn has_directives(&self) -> bool {
        self.directives().next().is_some()
    }

    pub fn options(&self) -> Result<Options> {
        let (mut options, path) = (Options::default(), self.path.display());
        if self.head.starts_with('\u{feff}') || self.head.contains("\r\n") {
            return Err(ErrorKind::InvalidArgument.because(format!(
                "{path} has Windows line breaks or a byte order mark, and would not run; dos2unix removes them"
            )));
        }
        for (number, text) in self.directives() {
            options.overlay(
                Options::parse_script_line(text)
                    .map_err(|error| error.within(format!("{path}, line {number}")))?,
            );
        }
        Ok(options)
    }

    /// The command as `sbatch` would run it, which needs neither a `./` nor the right to execute the file.
    pub fn command(&self, given: &[OsString]) -> Vec<OsString> {
        let mut command = given.to_vec();
        let interpreter = self.head.lines().next().and_then(|line| line.strip_prefix("#!"));
        if self.is_program {
            command[0] = Path::new(".").join(&self.path).into();
        }
        if let Some(line) = interpreter.filter(|_| self.is_program && !executable::is_program(&self.path)) {
            command.splice(..0, line.trim().splitn(2, [' ', '\t']).map(|word| word.trim().into()));
        }
        command
    }
}
