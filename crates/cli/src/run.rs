//! `drmaa run`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::launch::Launch;
use drmaa_core::job::options::Options;
use drmaa_core::job::{Ending, JobKey, JobSpec, Outcome, Text, streams};
use drmaa_core::sys::executable;
use drmaa_registry::Session;
use serde_json::json;

use crate::arguments::Run;
use crate::directives::Script;
use crate::foreground::ForegroundJob;
use crate::spool::Spool;
use crate::table::{self, Tone, printable, tell};
use crate::{overview, ranges, report, session, sweep};

pub fn run(contact: Option<&str>, args: &Run) -> Result<ExitCode> {
    let mut spec = describe(args)?;
    if args.is_sweep() {
        return sweep::start(contact, args, &spec);
    }
    let session = session::open(contact)?;
    warn_of_missing_folders(&session, &spec);
    if args.dry_run {
        table::print(format!("{}\n", drmaa_core::spread::plan(session.backend(), &session.resolve(&spec)?)?));
        return Ok(ExitCode::SUCCESS);
    }
    if args.detach {
        let ids: Vec<_> = session.submit(&spec)?.iter().map(ToString::to_string).collect();
        if args.json {
            report::print_json(
                &json!({ "jobs": ids.iter().map(|id| json!({ "id": id })).collect::<Vec<_>>() }),
            );
        } else {
            table::print(ids.join("\n") + "\n");
        }
        return Ok(ExitCode::SUCCESS);
    }

    session.expect_waits();
    let chdir = spec.native_options()?.value("chdir").map(Into::into);
    let working_dir = chdir.or(spec.working_dir.as_ref().map(|folder| folder.for_task(0)));
    let spool = Spool::create(&session, working_dir.and_then(|folder| std::path::absolute(folder).ok()))?;
    (spec.stdout, spec.stderr) = (Some(spool.pattern("stdout")), Some(spool.pattern("stderr")));
    // To sbatch, a script's errors go where its output does.
    if args.sbatch && spec.native_options().is_ok_and(|options| options.has("output")) {
        spec.join_streams = true;
    }
    let is_array = spec.array.is_some();
    let place = spool.folder().parent().unwrap_or(spool.folder()).display().to_string();
    let job = ForegroundJob {
        session: Arc::new(session),
        spec,
        spool,
        feeds_stdin: reads_stdin(args),
        shows_output: true,
        shows_progress: !args.quiet,
    };
    let jobs = job.submit()?.follow()?;
    if is_array {
        if !args.quiet || report::exit_status(&jobs) != 0 {
            tell(report::summary(&jobs));
        }
    } else if let [(id, status)] = &jobs[..]
        // A program that exits has said for itself what went wrong.
        && !matches!(status.outcome(), Some(Outcome { ending: Ending::Exited(_), .. }))
    {
        tell(format!("job {id} {}: {}", Tone::Bad.paint("failed"), printable(&report::why(status))));
    }
    if jobs.iter().any(|(_, status)| overview::could_not_start(status)) {
        tell(format!(
            "the job's machine must be able to enter this directory, to open any --input, --output and --error \
             file, and to write in {place} (DRMAA_SPOOL_DIR moves that)"
        ));
    }
    Ok(report::exit_status(&jobs).into())
}

/// Whether the word is a path, or is on this machine's `PATH`.
fn is_program(word: &OsString) -> bool {
    word.to_str().is_none_or(|word| word.contains('/') || executable::on_path(word).is_some())
}

fn reads_stdin(args: &Run) -> bool {
    args.input.as_deref() == Some(Path::new("-"))
}

/// The job by its script's `#SBATCH` lines, `--native` and the flags, where the later beat the earlier.
fn describe(args: &Run) -> Result<JobSpec> {
    if args.quiet && args.command[1..].contains(&"--".into()) && !is_program(&args.command[0]) {
        return Err(ErrorKind::InvalidArgument
            .because("-q is --quiet and takes no value; --qos sets the quality of service"));
    }
    let (mut command, mut directives, name) = read_script(args)?;
    let mut listed = directives
        .text("array")
        .map(ranges::parse)
        .transpose()
        .map_err(|error| error.within("#SBATCH --array"))?;
    if (args.each.is_some() || args.each_line.is_some()) && listed.take().is_some() {
        tell("#SBATCH --array is ignored, since every row gets a task");
    }
    let replaced = [("array", true), ("job-name", args.name.is_some()), ("input", args.input.is_some())];
    replaced.iter().filter(|(_, is_replaced)| *is_replaced).for_each(|(name, _)| directives.remove(name));
    let mut options = args.flags.options();
    args.output.iter().for_each(|path| options.set("output", Some(path.into())));
    args.error.iter().for_each(|path| options.set("error", Some(path.into())));
    args.chdir.iter().for_each(|path| options.set("chdir", Some(path.into())));
    let folder = options.value("chdir").or(directives.value("chdir")).map(PathBuf::from);
    if folder.is_some() {
        // As with sbatch, a script is found from here, wherever it then runs.
        let is_here =
            |word: &&mut OsString| word.as_encoded_bytes().contains(&b'/') && Path::new(word).is_file();
        let words = if args.sbatch { command.len() - args.command.len() + 1 } else { 1 };
        for word in command[..words].iter_mut().filter(is_here) {
            *word = std::path::absolute(&*word).map_or(word.clone(), Into::into);
        }
    }
    let directives = Some(directives.to_native()?).filter(|text| !text.is_empty());
    Ok(JobSpec {
        name: args.name.clone().or(name),
        array: args.array.clone().or(listed),
        category: args.category.clone(),
        hold: args.hold,
        stdin: input(args, &folder.unwrap_or_default())?,
        native: directives.into_iter().chain(args.native.iter().cloned()).collect(),
        options,
        placements: args.across.clone(),
        placement_seed: args.seed,
        ..JobSpec::new(&command[0], &command[1..])
    })
}

/// The command, the options of its `#SBATCH` lines, and the name that `sbatch` would give it.
fn read_script(args: &Run) -> Result<(Vec<OsString>, Options, Option<OsString>)> {
    match Script::of(&args.command) {
        Some(script) if args.sbatch => {
            Ok((script.command(&args.command), script.options()?, script.path.file_name().map(Into::into)))
        }
        None if args.sbatch => {
            Err(ErrorKind::InvalidArgument.because("--sbatch: the command names no script that can be read"))
        }
        script => {
            if let Some(script) = script.filter(Script::has_directives) {
                let path = printable(&script.path.to_string_lossy());
                tell(format!("the #SBATCH lines of {path} are ignored; --sbatch applies them"));
            }
            Ok((args.command.clone(), Options::default(), None))
        }
    }
}

/// A relative path is in `folder`, the job's working directory.
fn input(args: &Run, folder: &Path) -> Result<Option<Text>> {
    let invalid = |why: String| Err(ErrorKind::InvalidArgument.because(why));
    let Some(path) = &args.input else { return Ok(None) };
    if reads_stdin(args) && (args.detach || args.is_sweep()) {
        let what = if args.detach { "--detach" } else { "a sweep" };
        return invalid(format!("{what} can't pass on stdin; save it and give the file to --input"));
    }
    // Each row may have its own.
    if args.is_sweep() && path.as_os_str().as_encoded_bytes().contains(&b'{') {
        return Ok(Some(path.into()));
    }
    let path = folder.join(path);
    match path.metadata() {
        Err(error) if !reads_stdin(args) => invalid(format!("--input {}: {error}", path.display())),
        _ => Ok(std::path::absolute(path).ok().map(Into::into)),
    }
}

/// It is only a warning, since the job's machine may have the folder, or an earlier job or a newer Slurm may make it.
fn warn_of_missing_folders(session: &Session, spec: &JobSpec) {
    let Ok(account) = session.backend().account() else { return };
    let resolve =
        |spec: JobSpec| Launch::resolve_with_home(&spec, &*spec.native_options()?, || account.home.clone());
    let launch = session.resolve(spec).and_then(resolve);
    let Ok(launch) = launch else { return };
    let first = JobKey { number: 0, task: spec.array.as_ref().map(|array| array.indices[0]) };
    let paths = streams::paths(&launch, first, &spec.name_or_default(), "", Some(&account.name));
    if let Some(note) = overview::missing_folder(paths.into_iter().skip(1).flatten()) {
        tell(format!("{}, so the job may fail to start", printable(&note)));
    }
}
