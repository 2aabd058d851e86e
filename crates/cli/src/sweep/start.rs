//! `drmaa run` for a sweep.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use drmaa_core::error::{ErrorKind, Result, quoted};
use drmaa_core::job::options::values;
use drmaa_core::job::{Array, JobSpec};
use drmaa_core::sys::host;
use drmaa2::sweep::{Definition, Sweep, Table, current_environment};
use drmaa2::{Bytes, JobSession};
use serde_json::json;

use super::{Stored, exists, feeder, is_unsubmitted, parse_new_name, rows, shell_word, view, wait};
use crate::arguments::Run;
use crate::overview::count;
use crate::signals::Interrupt;
use crate::table::{self, printable, tell};
use crate::{ranges, report};

pub fn start(contact: Option<&str>, args: &Run, spec: &JobSpec) -> Result<ExitCode> {
    let name = args.session.clone().unwrap_or_else(|| free_name(&spec.name_or_default().to_string_lossy()));
    let definition = define(args, spec, &name)?;
    if let Some((row, column)) = Sweep::first_gap(&definition) {
        tell(format!("row {row} has no value for {}, so its program gets empty text", quoted(column)));
    }
    if args.dry_run {
        let line = |(number, words): (&u32, Vec<Vec<u8>>)| {
            let words: Vec<_> = words.iter().map(|word| shell_word(&String::from_utf8_lossy(word))).collect();
            format!("{number}  {}\n", words.join(" "))
        };
        table::print(
            definition.numbers.iter().zip(Sweep::commands(&definition)?).map(line).collect::<String>(),
        );
        return Ok(ExitCode::SUCCESS);
    }
    if exists(&name) {
        let word = shell_word(&name);
        return Err(ErrorKind::SessionExists.because(format!(
            "a sweep named {} exists already; drmaa retry {word} reruns its failures, and drmaa forget {word} frees the name",
            quoted(&name)
        )));
    }
    let mut logs = args
        .logs
        .iter()
        .flat_map(|folder| definition.numbers.iter().map(|number| folder.join(format!("{number}.log"))));
    if let Some(log) = logs.find(|log| log.exists()) {
        return Err(ErrorKind::InvalidArgument
            .because(format!("--logs: {} exists, and would be overwritten", log.display())));
    }
    let interrupt = (!args.detach).then(Interrupt::catch).transpose();
    let interrupt =
        interrupt.map_err(|error| ErrorKind::Internal.because(format!("can't catch signals: {error}")))?;
    let sweep = Sweep::create(&name, contact, definition)?;
    submit_first(&sweep)?;
    let stored = Stored::Sweep(sweep.into());
    announce(&stored, args)?;
    match interrupt {
        Some(interrupt) => wait::in_foreground(&stored, &interrupt, args.quiet),
        None => stored.session().close().map(|()| ExitCode::SUCCESS),
    }
}

/// A sweep that is refused outright leaves nothing behind.
fn submit_first(sweep: &Sweep) -> Result<()> {
    let had_logs = sweep.definition.logs().exists();
    let Err(error) = feeder::feed_once(sweep) else { return Ok(()) };
    if !sweep.session.jobs(false)?.is_empty() {
        feeder::ensure_running(sweep, &sweep.snapshot(false)?.tasks)?;
        return Err(error.within(format!("only part of the sweep {} was submitted", quoted(&sweep.name))));
    }
    JobSession::destroy(&sweep.name)?;
    if !had_logs {
        let _ = std::fs::remove_dir(sweep.definition.logs());
    }
    Err(error)
}

fn announce(stored: &Stored, args: &Run) -> Result<()> {
    let (tasks, name) = (stored.snapshot(false)?.tasks, stored.name());
    if args.json {
        let jobs = tasks
            .iter()
            .filter_map(|task| Some(json!({ "id": task.job.as_ref()?.to_string(), "task": task.number })));
        let unsubmitted = tasks.iter().filter(|task| is_unsubmitted(task)).count();
        report::print_json(
            &json!({ "session": name, "jobs": jobs.collect::<Vec<_>>(), "unsubmitted": unsubmitted }),
        );
    } else if args.detach {
        table::print(format!("{name}\n"));
    }
    if let Some(sweep) = stored.sweep().filter(|_| !args.quiet && !args.json) {
        let logs = view::from_here(&sweep.definition.logs());
        tell(format!(
            "{} has {}, with logs in {}",
            shell_word(name),
            count(tasks.len(), "task"),
            printable(&logs)
        ));
    }
    view::tell_of_unsubmitted(stored, &tasks);
    Ok(())
}

fn free_name(program: &str) -> String {
    let base = parse_new_name(program).unwrap_or_else(|_| "sweep".into());
    let numbered = (2..).map(|number| format!("{base}-{number}"));
    [base.clone()].into_iter().chain(numbered).find(|name| !exists(name)).unwrap_or_default()
}

/// A folder of its own, so that the logs of a forgotten sweep with this name stay as they are.
fn free_log_folder(name: &str) -> PathBuf {
    let name = name.replace(['/', '\\'], "_");
    let numbered = (2..).map(|number| format!("{name}.{number}.logs"));
    [format!("{name}.logs")]
        .into_iter()
        .chain(numbered)
        .map(PathBuf::from)
        .find(|path| !path.exists())
        .unwrap_or_default()
}

fn define(args: &Run, spec: &JobSpec, name: &str) -> Result<Definition> {
    let bytes = |text: &OsStr| Bytes(text.as_bytes().into());
    let absolute = |path: &Path| {
        let unusable = |error| {
            ErrorKind::InvalidArgument.because(format!("can't use the folder {}: {error}", path.display()))
        };
        std::path::absolute(path).map(|path| bytes(path.as_os_str())).map_err(unusable)
    };
    let mut options = spec.native_options()?.into_owned();
    let hold = spec.hold || options.has("hold");
    let native_limit =
        options.read("array", |text| values::number(text.strip_prefix('%')?))?.filter(|most| *most > 0);
    let mut take = |name: &str| {
        let value = options.value(name).map(OsString::from);
        options.remove(name);
        value
    };
    let [job_name, chdir, input, output, error, ..] =
        ["job-name", "chdir", "input", "output", "error", "hold", "array"].map(&mut take);
    let stream = |path: Option<OsString>| {
        path.map(|path| bytes(if path.eq_ignore_ascii_case("none") { "/dev/null".as_ref() } else { &path }))
    };
    let file = args.each.as_ref().or(args.each_line.as_ref());
    let (numbers, table) =
        select(file.map(|path| rows::read(path, args.each.is_some())).transpose()?, spec.array.as_ref())?;
    Ok(Definition {
        command: [&spec.command].into_iter().chain(&spec.args).map(|word| bytes(&word.for_task(0))).collect(),
        numbers,
        table,
        max_parallel: args
            .max_parallel
            .or(native_limit)
            .or(spec.array.as_ref().and_then(|array| array.max_parallel)),
        job_name: bytes(&job_name.or(spec.name.clone()).unwrap_or(name.into())),
        options: options.to_native()?,
        category: spec.category.clone(),
        placements: spec.placements.clone(),
        placement_seed: spec.placement_seed,
        hold,
        working_directory: absolute(chdir.as_deref().map_or(Path::new("."), Path::new))?,
        log_directory: absolute(&args.logs.clone().unwrap_or_else(|| free_log_folder(name)))?,
        input: stream(input.or(spec.stdin.as_ref().map(|path| path.for_task(0)))),
        output: stream(output),
        error: stream(error),
        environment: current_environment(),
        user: None,
        created: host::now(),
    })
}

/// The tasks' numbers, and their rows.
fn select(table: Option<Table>, array: Option<&Array>) -> Result<(Vec<u32>, Option<Table>)> {
    let all = 1..=table.as_ref().map_or(1, |table| table.rows.len() as u32);
    let numbers = array.map_or_else(|| all.clone().collect(), |array| array.indices.clone());
    let Some(Table { columns, rows }) = table else { return Ok((numbers, None)) };
    let outside: Vec<_> = numbers.iter().copied().filter(|number| !all.contains(number)).collect();
    if !outside.is_empty() {
        let outside = table::shorten(&ranges::show(&outside), 40);
        return Err(ErrorKind::InvalidArgument
            .because(format!("--array names {outside}, and the rows are 1 to {}", all.end())));
    }
    let rows = (1..)
        .zip(rows)
        .filter(|(number, _)| numbers.binary_search(number).is_ok())
        .map(|(_, row)| row)
        .collect();
    Ok((numbers, Some(Table { columns, rows })))
}
