//! Starting a job's process: a plain program directly, and anything else through the script that Slurm would run.

use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use drmaa_core::job::{script, streams};
use drmaa_core::sys::executable;
use drmaa_core::sys::supervise::{Start, Step};

use super::environment::{self, INDEX_VARIABLE, Inherited, Variables};
use crate::channel::{Node, Run};
use crate::work::Program;

/// Below Linux's limit for one argument.
const SCRIPT_PIECE: usize = 100_000;

/// Gives the process's id, or why there is none.
pub fn start(run: &Run, base: &Inherited, gpus: Option<&[usize]>, node: &Node) -> Result<u32, String> {
    let program: Program =
        postcard::from_bytes(&run.program).map_err(|error| format!("its record is damaged: {error}"))?;
    let (launch, index) = (&program.launch, run.job.task.unwrap_or(0));
    let directory = PathBuf::from(launch.working_dir.for_task(index));
    let mut variables = environment::describe(run, &program, base, gpus, node);
    variables.set("PWD", &directory);
    let paths = streams::paths(
        launch,
        run.job,
        variables.get("SLURM_JOB_NAME").unwrap_or_default(),
        &node.host,
        None,
    );
    let is_pipe = |path: &PathBuf| {
        path != Path::new("/dev/null") && path.metadata().is_ok_and(|file| file.file_type().is_fifo())
    };
    let may_block = paths.iter().flatten().any(is_pipe);
    let (c_directory, c_paths) =
        (c_string(&directory), paths.each_ref().map(|path| path.as_ref().map(c_string)));
    let spawn = |program: &CStr, argv: &[CString], variables: &Variables| {
        let start = Start {
            program,
            argv,
            environment: &variables.over(&base.variables),
            directory: &c_directory,
            streams: c_paths.each_ref().map(Option::as_deref),
            append: launch.append,
            umask: base.umask,
            niceness: base.niceness,
            limits: &base.limits,
            failure_signal: may_block.then_some(script::LAUNCH_FAILURE_SIGNAL),
        };
        // SAFETY: a worker reads its signals from a descriptor.
        #[allow(unsafe_code)]
        unsafe {
            start.spawn()
        }
    };
    let explain = |(step, error): (Step, io::Error)| match step {
        Step::Directory => format!("can't enter {}: {error}", directory.display()),
        Step::Stream(number) => {
            format!("can't open {}: {error}", paths[number].clone().unwrap_or_default().display())
        }
        Step::Fork | Step::Program => format!("can't start a process: {error}"),
    };

    if launch.limits.is_empty() && launch.stage_in.is_empty() && launch.stage_out.is_empty() && !may_block {
        let mut variables = variables.clone();
        for (name, value) in &launch.env {
            variables.set(name, value);
        }
        let command = launch.command.for_task(index);
        let search = variables.get("PATH").or(base.variables.get("PATH")).unwrap_or_default();
        if let Some(path) = locate(&command, search, &directory) {
            let args = launch.args.iter().map(|arg| c_string(arg.for_task(index)));
            let argv: Vec<_> = [c_string(&command)].into_iter().chain(args).collect();
            match spawn(&c_string(path), &argv, &variables) {
                // Bash knows what to do about it: run it as a script, or complain and exit with 126 or 127.
                Err((Step::Program, _)) => {}
                started => return started.map_err(explain),
            }
        }
    }
    let script = script::body(launch, INDEX_VARIABLE, &[]);
    let pieces = script.as_bytes().chunks(SCRIPT_PIECE).map(|piece| c_string(OsStr::from_bytes(piece)));
    let joined: String = (1..=pieces.len()).map(|position| format!("${{{position}}}")).collect();
    let bash = ["/bin/bash", "--norc", "-c", &format!("eval \"{joined}\""), "bash"].map(c_string);
    spawn(c"/bin/bash", &bash.into_iter().chain(pieces).collect::<Vec<_>>(), &variables).map_err(explain)
}

/// The path to start `command` by, from inside `directory`.
fn locate(command: &OsStr, search: &OsStr, directory: &Path) -> Option<PathBuf> {
    if command.as_bytes().contains(&b'/') {
        return Some(command.into());
    }
    let mut candidates = std::env::split_paths(search).map(|folder| directory.join(folder).join(command));
    candidates.find(|path| !search.is_empty() && executable::is_program(path))
}

/// Jobs with a NUL in their text are refused when they are submitted.
fn c_string(text: impl AsRef<OsStr>) -> CString {
    CString::new(text.as_ref().as_bytes()).unwrap_or_default()
}
