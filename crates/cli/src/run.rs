//! `drmaa run`.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::options::Options;
use drmaa_core::job::{Cause, Ending, JobSpec, Outcome};
use drmaa_registry::Session;
use serde_json::json;

use crate::arguments::Run;
use crate::foreground::ForegroundJob;
use crate::report;
use crate::spool::Spool;
use crate::table::{self, Tone, printable, tell};

pub fn run(session: Session, args: &Run) -> Result<ExitCode> {
    let mut spec = describe(args)?;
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
    let spool = Spool::create(&session)?;
    (spec.stdout, spec.stderr) = (Some(spool.pattern("stdout")), Some(spool.pattern("stderr")));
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
    if args.array.is_some() {
        if !args.quiet || report::exit_status(&jobs) != 0 {
            tell(report::summary(&jobs));
        }
    } else if let [(id, status)] = &jobs[..]
        // A program that exits has said for itself what went wrong.
        && !matches!(status.outcome(), Some(Outcome { ending: Ending::Exited(_), .. }))
    {
        tell(format!("job {id} {}: {}", Tone::Bad.paint("failed"), printable(&report::why(status))));
    }
    if jobs
        .iter()
        .filter_map(|(_, status)| status.outcome())
        .any(|outcome| outcome.cause == Cause::LaunchFailure)
    {
        tell(format!(
            "the job's machine must be able to enter this directory, to open any --input, --output and --error \
             file, and to write in {place} (DRMAA_SPOOL_DIR moves that)"
        ));
    }
    Ok(report::exit_status(&jobs).into())
}

fn reads_stdin(args: &Run) -> bool {
    args.input.as_deref() == Some(Path::new("-"))
}

fn describe(args: &Run) -> Result<JobSpec> {
    let invalid = |why: String| ErrorKind::InvalidArgument.because(why);
    if args.detach && reads_stdin(args) {
        return Err(invalid("--detach can't pass on stdin; save it and give the file to --input".into()));
    }
    if let Some(path) = args.input.as_ref().filter(|_| !reads_stdin(args)) {
        path.metadata().map_err(|error| invalid(format!("--input {}: {error}", path.display())))?;
    }
    let mut options = Options::default();
    args.output.iter().for_each(|path| options.set("output", Some(path.into())));
    args.error.iter().for_each(|path| options.set("error", Some(path.into())));
    let (program, arguments) = (&args.command[0], &args.command[1..]);
    Ok(JobSpec {
        name: args.name.clone(),
        array: args.array.clone(),
        category: args.category.clone(),
        hold: args.hold,
        stdin: args.input.as_ref().and_then(|path| std::path::absolute(path).ok()).map(Into::into),
        native: args.native.clone(),
        options,
        placements: args.across.clone(),
        placement_seed: args.seed,
        ..JobSpec::new(program, arguments)
    })
}
