//! A job's command, directory and streams with everything filled in that the submitting side knows.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::options::Options;
use super::{JobSpec, Limit, Piece, Text, pattern};
use crate::error::{ErrorKind, Result};
use crate::sys::host;

/// Where one standard stream comes from or goes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Null,
    File(Text),
    /// A file in this directory, which the backend names after the job.
    Inside(Text),
    /// An absolute path with `sbatch`'s `%j` and the like in it.
    Pattern(Text),
    /// For stderr: wherever stdout goes.
    Joined,
}

/// Paths are absolute, and the only placeholder left is an array's index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub command: Text,
    pub shell_fallback: bool,
    pub args: Vec<Text>,
    /// Variables to set on top of the inherited ones.
    pub env: Vec<(OsString, OsString)>,
    pub working_dir: Text,
    pub stdin: Stream,
    pub stdout: Stream,
    pub stderr: Stream,
    pub append: bool,
    pub limits: Vec<(Limit, u64)>,
    pub stage_in: Vec<(Text, Text)>,
    pub stage_out: Vec<(Text, Text)>,
}

impl Launch {
    /// Resolves a job against the caller's home and directory. `options` may move its directory and streams.
    pub fn resolve(spec: &JobSpec, options: &Options) -> Result<Self> {
        Self::resolve_with_home(spec, options, host::home)
    }

    /// [`Self::resolve`] for a job whose user may have another home.
    #[doc(hidden)]
    pub fn resolve_with_home(
        spec: &JobSpec,
        options: &Options,
        home: impl Fn() -> Option<PathBuf>,
    ) -> Result<Self> {
        let here = || {
            let lost = |error| {
                ErrorKind::InvalidValue.because(format!("the current directory is unusable: {error}"))
            };
            std::env::current_dir().map(Text::from).map_err(lost)
        };
        let from_here = |path: Text| {
            if path.below(&Text::default()) == path { Ok(path) } else { Ok(path.below(&here()?)) }
        };
        let fill_in = |text: &Text| -> Result<Text> {
            let mut text = text.clone();
            if text.has(&Piece::Home) {
                let home = home().ok_or(ErrorKind::InvalidValue.because("the user has no home directory"))?;
                text = text.replace(&Piece::Home, &home.into());
            }
            Ok(if spec.array.is_some() || !text.has(&Piece::Index) {
                text
            } else {
                text.replace(&Piece::Index, &"0".into())
            })
        };
        let working_dir = match (options.value("chdir"), &spec.working_dir) {
            (Some(native), _) => from_here(native.into())?,
            (None, Some(given)) if given.has(&Piece::WorkDir) => {
                fill_in(given)?.replace(&Piece::WorkDir, &here()?)
            }
            (None, Some(given)) => from_here(fill_in(given)?)?,
            (None, None) => here()?,
        };
        let word = |text: &Text| Ok(fill_in(text)?.replace(&Piece::WorkDir, &working_dir));
        let path = |text: &Text| word(text).map(|path| path.below(&working_dir));
        let native = |name| {
            let given = options.value(name)?;
            let text = Text::from(given);
            Some(match given.eq_ignore_ascii_case("none") {
                true => Stream::Null,
                false if text.has_byte(b'\\') || working_dir.has_byte(b'\\') => {
                    Stream::Pattern(text.below(&working_dir))
                }
                false => Stream::Pattern(text.below(&pattern::escape(&working_dir))),
            })
        };
        // `whole` is `text` as an absolute path.
        let file = |text: &Text, whole: Text| {
            // To Slurm, a path with a backslash has no patterns.
            let may_expand = spec.expands_patterns && !whole.has_byte(b'\\');
            Ok(match may_expand.then(|| pattern::split_off_file_name(text)).flatten() {
                Some((folder, name)) => {
                    Stream::Pattern(fill_in(&name)?.below(&pattern::escape(&path(&folder)?)))
                }
                None => Stream::File(whole),
            })
        };
        let first_index = spec.array.as_ref().map_or(0, |array| array.indices[0]);
        let output = |text: &Text| {
            let path = path(text)?;
            let is_directory = path.ends_with_slash() || Path::new(&path.for_task(first_index)).is_dir();
            if is_directory { Ok(Stream::Inside(path)) } else { file(text, path) }
        };
        let given_stderr = spec.stderr.as_ref().filter(|_| !spec.join_streams);
        let stdout = match (native("output"), &spec.stdout) {
            (Some(pattern), _) => pattern,
            (None, Some(given)) => output(given)?,
            (None, None) if given_stderr.is_some() => Stream::Null,
            (None, None) => Stream::Inside(working_dir.clone()),
        };
        let stderr = match (native("error"), given_stderr) {
            (Some(pattern), _) => pattern,
            (None, Some(given)) => output(given)?,
            (None, None) if spec.stdout.is_some() && !spec.join_streams && !options.has("output") => {
                Stream::Null
            }
            (None, None) => Stream::Joined,
        };
        let stdin = match (native("input"), &spec.stdin) {
            (Some(pattern), _) => pattern,
            (None, Some(given)) => file(given, path(given)?)?,
            (None, None) => Stream::Null,
        };
        let local = |text: &Text| word(text).and_then(from_here);
        Ok(Self {
            command: word(&spec.command)?,
            shell_fallback: spec.shell_fallback,
            args: spec.args.iter().map(word).collect::<Result<_>>()?,
            env: spec.env.clone(),
            stderr: if stderr == stdout && matches!(stderr, Stream::File(_) | Stream::Pattern(_)) {
                Stream::Joined
            } else {
                stderr
            },
            stdin,
            stdout,
            append: options.value("open-mode").map_or(spec.append, |mode| mode.as_bytes().starts_with(b"a")),
            limits: spec.limits.clone(),
            stage_in: spec
                .stage_in
                .iter()
                .map(|(from, to)| Ok((local(from)?, path(to)?)))
                .collect::<Result<_>>()?,
            stage_out: spec
                .stage_out
                .iter()
                .map(|(from, to)| Ok((path(from)?, local(to)?)))
                .collect::<Result<_>>()?,
            working_dir,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn streams(
        stdout: Option<&str>,
        stderr: Option<&str>,
        join_streams: bool,
        native: &str,
    ) -> (Stream, Stream) {
        let spec = JobSpec {
            working_dir: Some("/w".into()),
            stdout: stdout.map(Into::into),
            stderr: stderr.map(Into::into),
            join_streams,
            native: vec![native.into()],
            ..JobSpec::new("true", [""; 0])
        };
        let launch = Launch::resolve(&spec, &Options::of(&spec).unwrap()).unwrap();
        (launch.stdout, launch.stderr)
    }

    #[test]
    fn where_output_goes() {
        use Stream::*;
        assert_eq!(streams(None, None, false, "-o none"), (Null, Joined));
        assert_eq!(streams(None, None, false, ""), (Inside("/w".into()), Joined));
        assert_eq!(streams(Some("o"), None, false, ""), (File("/w/o".into()), Null));
        assert_eq!(streams(None, Some("/e"), false, ""), (Null, File("/e".into())));
        assert_eq!(streams(Some("o"), Some("e"), true, ""), (File("/w/o".into()), Joined));
        assert_eq!(streams(Some("o"), Some("/w/o"), false, ""), (File("/w/o".into()), Joined));
        assert_eq!(
            streams(Some("/tmp"), Some("x/"), false, ""),
            (Inside("/tmp".into()), Inside("/w/x/".into()))
        );
        assert_eq!(streams(Some("o"), None, false, "-D /v -o %j"), (Pattern("/v/%j".into()), Joined));
    }
}
