//! Finding the files of a stored job's output.

use std::path::PathBuf;

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::launch::{Launch, Stream};
use drmaa_core::job::pattern::{self, Token};
use drmaa_core::job::{Array, JobKey, JobSpec, Piece, Text, streams};
use drmaa_registry::Session;

use crate::info::Job;
use crate::template::JobTemplate;

/// Among a stored template's extras, the folder that it was submitted from. It is no attribute.
const ORIGIN: &str = "submitted_from";

pub fn with_origin(template: &JobTemplate) -> JobTemplate {
    let here = std::env::current_dir().ok().and_then(|path| path.into_os_string().into_string().ok());
    let mut template = template.clone();
    template.extras.extend(here.map(|here| (ORIGIN.into(), here)));
    template
}

pub fn without_origin(mut template: JobTemplate) -> JobTemplate {
    template.extras.remove(ORIGIN);
    template
}

/// The files of its output and of its errors, which may be the same.
pub fn paths(session: &Session, template: JobTemplate, job: &Job) -> Result<[PathBuf; 2]> {
    let unknown =
        |why: &str| ErrorKind::Unsupported.because(format!("can't find the output of job {}: {why}", job.id));
    // Where there is no origin, a NUL marks the paths that depend on it.
    let here = Text::from(template.extras.get(ORIGIN).map_or("/\0", String::as_str));
    let array = job.id.task.map(|index| Array { indices: vec![index], max_parallel: None });
    let spec = JobSpec { array, ..JobTemplate { start: None, deadline: None, ..template }.spec()? };
    let mut spec = session.resolve(&spec)?;
    let mut options = spec.native_options()?.into_owned();
    spec.working_dir = Some(match (options.value("chdir"), spec.working_dir) {
        (Some(native), _) => Text::from(native).below(&here),
        (None, Some(given)) if matches!(given.0.first(), Some(Piece::Home)) => given,
        (None, Some(given)) => given.replace(&Piece::WorkDir, &here).below(&here),
        (None, None) => here,
    });
    options.remove("chdir");
    let account = session.backend().account()?;
    let launch = Launch::resolve_with_home(&spec, &options, || account.home.clone())?;
    let name = options.value("job-name").map_or_else(|| spec.name_or_default(), Into::into);
    let node = job.status.hosts.first().map_or("", String::as_str);
    let key = JobKey { number: job.id.number, task: job.id.task };
    let [_, output, errors] = streams::paths(&launch, key, &name, node, Some(&account.name));
    let output = output.unwrap_or_default();
    let paths = [output.clone(), errors.unwrap_or(output)];
    for (path, stream) in paths.iter().zip([&launch.stdout, &launch.stderr]) {
        if path.as_os_str().as_encoded_bytes().contains(&0) {
            return Err(unknown("the folder that it was submitted from was not stored"));
        }
        if job.id.task.is_some() && job.status.started.is_some() && has_job_number(stream) && !path.exists() {
            return Err(unknown("%j is a number of the task's own, which is not stored; use %A_%a"));
        }
    }
    Ok(paths)
}

fn has_job_number(stream: &Stream) -> bool {
    let Stream::Pattern(text) = stream else { return false };
    let tokens = pattern::tokens(&text.bytes().collect::<Vec<_>>());
    tokens.iter().any(|token| matches!(token, Token::Field { letter: b'j' | b'J', .. }))
}
