//! A job as `sbatch` takes it: options, a script and an environment. Both transports start from this.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use drmaa_core::backend::RemoteHost;
use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::enclosing;
use drmaa_core::job::launch::{Launch, Stream};
use drmaa_core::job::options::Options;
use drmaa_core::job::pattern::{self, Token};
use drmaa_core::job::{JobSpec, Piece, ResourceRequest, Text, script, tasks};
use drmaa_core::sys::process::Environment;

use super::commands::{Commands, steers_commands};

const INDEX: &str = "SLURM_ARRAY_TASK_ID";
/// The controller refuses a longer list of indices.
const MAX_ARRAY_TEXT: usize = 4096;

pub struct BatchJob {
    pub options: Options,
    /// `None` if the options have a form that only `sbatch` reads.
    pub resources: Option<ResourceRequest>,
    pub environment: Environment,
    body: String,
}

impl BatchJob {
    pub fn new(spec: &JobSpec, commands: &Commands) -> Result<Self> {
        let mut options = Options::of(spec)?;
        let mut launch = match commands.remote().map(RemoteHost::account).transpose()? {
            Some(account) => Launch::resolve_with_home(spec, &options, || account.home.clone()),
            None => Launch::resolve(spec, &options),
        }?;
        if let Some(array) = &spec.array {
            let limit = array.max_parallel.map_or(String::new(), |most| format!("%{most}"));
            let text = tasks::runs(&array.indices, true).join(",") + &limit;
            if text.len() > MAX_ARRAY_TEXT {
                return Err(ErrorKind::InvalidValue.because(format!("the array's indices are too scattered: Slurm takes a list of at most {MAX_ARRAY_TEXT} bytes")));
            }
            options.set("array", Some(text.into()));
        }
        // With this, Slurm cuts a time limit that runs past the deadline instead of refusing the job, and
        // starts none in the last minute, where it would set no limit at all.
        if spec.deadline.is_some() && !options.has("time-min") {
            options.set("time-min", Some("1".into()));
        }
        let fixed_directory =
            if launch.working_dir.has(&Piece::Index) { "/".into() } else { launch.working_dir.for_task(0) };
        options.set("chdir", Some(fixed_directory));
        let first = spec.array.as_ref().map_or(0, |array| array.indices[0]);
        let has_directory = has_directory(launch.working_dir.for_task(first).as_ref(), commands)?;
        let redirections = place_streams(spec, &launch, !has_directory, &mut options);

        let (mut variables, environment) = inherited_variables(commands, &options)?;
        variables.push(("DRMAA_JOB_ID".into(), "SLURM_JOB_ID".into()));
        variables.extend(spec.array.as_ref().map(|_| ("DRMAA_INDEX_VAR".into(), INDEX.into())));
        launch.env.splice(..0, variables);
        Ok(Self {
            options,
            resources: spec.resources().ok(),
            environment,
            body: script::body(&launch, INDEX, &redirections),
        })
    }

    /// The script, with the tag by which the controller can show which job is this one submission's.
    pub fn script(&self, tag: &str) -> String {
        format!("#!/bin/bash\n# {tag}\n{}", self.body)
    }

    /// The options as `sbatch`'s arguments. Accounting keeps those and not the script, so the tag is here
    /// too, as a name that the job's own then replaces.
    pub fn arguments(&self, tag: &str) -> Vec<OsString> {
        [format!("--job-name={tag}").into()].into_iter().chain(self.options.arguments()).collect()
    }
}

/// A folder that only this machine has is refused, since the job could not even write why it failed.
fn has_directory(directory: &Path, commands: &Commands) -> Result<bool> {
    let Some(remote) = commands.remote() else { return Ok(directory.is_dir()) };
    match remote.has_folder(directory)? {
        false if directory.is_dir() => Err(remote.not_shared(directory).within("the working directory")),
        is_there => Ok(is_there),
    }
}

/// The variables that the job's script sets, and this process's environment for `sbatch`.
fn inherited_variables(commands: &Commands, options: &Options) -> Result<(Environment, Environment)> {
    let callers = enclosing::variables_to_pass_on().filter(|(name, _)| !is_replaced(name));
    // sbatch must not see the withheld variables, and the job must.
    let Some(remote) = commands.remote() else {
        let (withheld, mut environment): (Environment, Environment) =
            callers.partition(|(name, _)| steers_commands(name));
        environment.extend(commands.configuration_file().map(|file| ("SLURM_CONF".into(), file.into())));
        return Ok((if options.exports_all() { withheld } else { Vec::new() }, environment));
    };
    let withheld = remote
        .withheld_variables()?
        .into_iter()
        .filter(|(name, _)| options.exports(name) && !is_replaced(name));
    Ok((withheld.chain(callers.filter(|(name, _)| remote.passes_on(name, options))).collect(), Vec::new()))
}

/// Variables that describe the caller's own job or submission, and would be wrong for the new one.
fn is_replaced(name: &std::ffi::OsStr) -> bool {
    ["SLURM_CONF", "SLURM_UMASK", "SLURM_STEPMGR", "DRMAA_INDEX_VAR"].iter().any(|known| name == *known)
        || name.as_bytes().starts_with(b"_SLURM_SPANK_OPTION_")
}

/// Sets the options for the streams that Slurm can open, so that its own messages, such as why it
/// killed the job, land in them. Gives the redirections for those that the script has to open.
fn place_streams(
    spec: &JobSpec,
    launch: &Launch,
    directory_is_missing: bool,
    options: &mut Options,
) -> Vec<String> {
    let first = spec.array.as_ref().map_or(0, |array| array.indices[0]);
    // A backslash means something else in each release. And from 23.02, Slurm would create a missing
    // working directory on the way to an output file, and the job would run in it.
    let is_below =
        |path: &Text, folder: &Text| Path::new(&path.for_task(first)).starts_with(folder.for_task(first));
    let needs_script =
        |path: &Text| path.has_byte(b'\\') || directory_is_missing && is_below(path, &launch.working_dir);
    let (id_pattern, id_word) = match spec.array {
        Some(_) => ("%A_%a", "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"),
        None => ("%j", "$SLURM_JOB_ID"),
    };
    let write = if launch.append { ">>" } else { ">" };
    let streams = [
        ("input", "<".into(), "", &launch.stdin),
        ("output", write.into(), "out", &launch.stdout),
        ("error", format!("2{write}"), "err", &launch.stderr),
    ];
    let mut redirections = Vec::new();
    let mut script_opens_stdout = false;
    for (option, operator, ending, stream) in streams {
        let file_name = |id| {
            if matches!(stream, Stream::Inside(_)) { format!("/slurm-{id}.{ending}") } else { String::new() }
        };
        let path = match stream {
            Stream::Null => Some("/dev/null".into()),
            Stream::Pattern(path)
                if directory_is_missing && is_below(path, &pattern::escape(&launch.working_dir)) =>
            {
                redirections.push(format!("{operator}{}", pattern_as_word(path)));
                script_opens_stdout |= option == "output";
                Some("/dev/null".into())
            }
            Stream::Pattern(path) => Some(pattern_for_slurm(path)),
            Stream::File(path) | Stream::Inside(path) if needs_script(path) => {
                redirections.push(format!("{operator}{}{}", script::word(path, INDEX), file_name(id_word)));
                script_opens_stdout |= option == "output";
                Some("/dev/null".into())
            }
            Stream::File(path) | Stream::Inside(path) => Some(
                [pattern_for_slurm(&pattern::escape(path)), file_name(id_pattern).into()]
                    .into_iter()
                    .collect(),
            ),
            Stream::Joined => {
                redirections.extend(script_opens_stdout.then(|| "2>&1".into()));
                None
            }
        };
        if path.is_some() {
            options.set(option, path);
        }
    }
    redirections
}

fn pattern_for_slurm(pattern: &Text) -> OsString {
    pattern.replace(&Piece::Index, &"%a".into()).for_task(0)
}

/// A bash word that expands as Slurm would expand the pattern.
fn pattern_as_word(pattern: &Text) -> String {
    let word = |token| {
        let (letter, width) = match token {
            Token::Byte(byte) => return script::quote(&[byte]),
            Token::Field { letter, width } => (letter, width),
        };
        let number = match letter {
            b'A' => "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}",
            b'a' => "${SLURM_ARRAY_TASK_ID:-4294967294}",
            b'b' => "$((${SLURM_ARRAY_TASK_ID:-4294967294} % 10))",
            b'j' | b'J' => "$SLURM_JOB_ID",
            b'N' => return "\"${HOSTNAME%%.*}\"".into(),
            b's' => return "batch".into(),
            b'u' => return "\"$SLURM_JOB_USER\"".into(),
            b'x' => return "\"$SLURM_JOB_NAME\"".into(),
            _ => "0",
        };
        format!("\"$(builtin printf %0{width}d {number})\"")
    };
    pattern::tokens(pattern_for_slurm(pattern).as_bytes()).into_iter().map(word).collect()
}
