//! Submitting a sweep's waiting rows, in arrays that fit the scheduler's limits.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use drmaa_core::backend::Backend;
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::options::Options;
use drmaa_core::job::{Array, JobSpec, Piece, Text, tasks};

use super::definition::{missing_here, only_here};
use super::history::{self, Event, History, Place};
use super::{Sweep, script};
use crate::jobs::OpenJobs;
use crate::jobs::keyed::{self, Request};
use crate::storage::catalog::failed;
use crate::template::JobTemplate;
use crate::values::Attribute;

/// The most runs of consecutive indices in one array, which keeps its `--array` short.
const MAX_RUNS: usize = 500;

/// Feeds one sweep. It remembers how much room there was, so that trying again costs few requests.
pub struct Feeder<'a> {
    sweep: &'a Sweep,
    /// How many of its tasks were unfinished when the user's limit last refused more.
    ceiling: Option<usize>,
}

/// The rows of one array.
struct Chunk {
    positions: Vec<usize>,
    round: u32,
    offset: u32,
    /// How many of the last digits of a row's number are its index, if there is an offset.
    digits: u32,
}

/// What has been submitted so far.
#[derive(Default)]
struct Load {
    unfinished: usize,
    /// The rounds in which a task has started.
    started: BTreeSet<u32>,
    /// The numbers of the latest array that has not ended. It has several if it is spread.
    last_array: BTreeSet<u64>,
}

impl<'a> Feeder<'a> {
    pub fn new(sweep: &'a Sweep) -> Self {
        Self { sweep, ceiling: None }
    }

    /// Submits as many waiting rows as there is room for, and gives the reason if some still wait. If the scheduler
    /// refuses rows for good, they fail with that error, and so does this call.
    pub fn feed(&mut self) -> Result<Option<Error>> {
        match self.fill() {
            Err(error) if may_pass(&error) => Ok(Some(error)),
            filled => filled.map(|()| None),
        }
    }

    fn fill(&mut self) -> Result<()> {
        let (sweep, open) = (self.sweep, self.sweep.session.synced()?);
        let (mut history, mut load) = self.look(&open)?;
        let mut size =
            self.ceiling.map_or(usize::MAX, |ceiling| ceiling.saturating_sub(load.unfinished).max(1));
        let mut refusal = None;
        while let Some(first) = history.rows.iter().position(|row| matches!(row.place, Place::Waiting)) {
            if let Some(refusal) = refusal.take_if(|_| size == 0) {
                self.ceiling = Some(load.unfinished);
                return Err(refusal);
            }
            let limits = open.session.backend().array_limits()?;
            let most = size.min(room(limits.capacity, load.unfinished)?);
            let chunk = self.chunk(&history, first, most, limits.index_bound);
            match self.submit(&open, &mut history, &load, &chunk) {
                Ok(Some(array)) => {
                    (load.unfinished, load.last_array) = (load.unfinished + chunk.positions.len(), array);
                    size = match self.ceiling.and_then(|ceiling| ceiling.checked_sub(load.unfinished)) {
                        _ if refusal.is_some() => chunk.positions.len() / 2,
                        Some(left) => left.max(1),
                        None => size.saturating_mul(2),
                    };
                }
                Ok(None) => (history, load) = self.look(&open)?,
                Err(error) if may_fit_later(&error, chunk.positions.len()) => {
                    // Its own words may be about a size that was only tried.
                    let words = error
                        .message
                        .rsplit_once("can never fit within ")
                        .map_or(&*error.message, |(_, rest)| rest);
                    let reason =
                        ErrorKind::TryLater.because(format!("you are at a limit on submitted jobs: {words}"));
                    (size, refusal) = (chunk.positions.len() / 2, Some(reason));
                }
                Err(error) if may_pass(&error) || error.kind == ErrorKind::NoSession => return Err(error),
                Err(error) => {
                    let event = match history.has_just_begun(chunk.round) {
                        true => Event::Withdraw,
                        false => Event::Refuse { round: chunk.round, reason: error.message.clone() },
                    };
                    if sweep.append(&mut history, &event)? {
                        return Err(error);
                    }
                    (history, load) = self.look(&open)?;
                }
            }
        }
        Ok(())
    }

    /// Reads the history, and releases the arrays that a feeder left held when it died.
    fn look(&self, open: &Arc<OpenJobs>) -> Result<(History, Load)> {
        self.sweep.session.jobs(false)?;
        let (history, mut load) = (self.sweep.history()?, Load::default());
        for (number, entry) in
            history.entries.iter().enumerate().filter(|(_, entry)| entry.submission.is_some())
        {
            if !history.is_held {
                keyed::release(open, &history::key(number), entry)?;
            }
            let unfinished = keyed::jobs_of(open, entry)?.into_iter().filter(|job| !job.status.has_ended());
            let numbers: Vec<_> = unfinished.map(|job| job.id.number).collect();
            if !numbers.is_empty() {
                (load.unfinished, load.last_array) =
                    (load.unfinished + numbers.len(), numbers.into_iter().collect());
            }
        }
        let tasks = history.tasks(open, &self.sweep.definition)?;
        load.started =
            tasks.iter().filter(|task| task.status.started.is_some()).map(|task| task.round).collect();
        Ok((history, load))
    }

    /// At most `most` waiting rows from `first` on, which can share an array.
    fn chunk(&self, history: &History, first: usize, most: usize, index_bound: Option<u32>) -> Chunk {
        let (definition, round) = (&self.sweep.definition, history.rows[first].round);
        let (offset, digits, end) = block_of(definition.numbers[first], index_bound);
        let mut chunk = Chunk { positions: Vec::new(), round, offset, digits };
        let (mut bytes, mut runs, mut previous) = (self.sweep.launcher.size(), 0, None);
        for (position, row) in history.rows.iter().enumerate().skip(first) {
            let number = definition.numbers[position];
            if u64::from(number) >= end || chunk.positions.len() == most {
                break;
            }
            if matches!(row.place, Place::Waiting) && row.round == round {
                bytes += script::row_size(definition, position);
                runs += usize::from(previous.replace(number) != number.checked_sub(1));
                if !chunk.positions.is_empty() && (bytes > script::MAX_SIZE || runs > MAX_RUNS) {
                    break;
                }
                chunk.positions.push(position);
            }
        }
        chunk
    }

    /// Gives the array's numbers, or `None` if another process has added to the history first.
    fn submit(
        &self,
        open: &OpenJobs,
        history: &mut History,
        load: &Load,
        chunk: &Chunk,
    ) -> Result<Option<BTreeSet<u64>>> {
        let definition = &self.sweep.definition;
        make_log_folder(open.session.backend(), &definition.logs())?;
        let numbers: Vec<_> = chunk.positions.iter().map(|position| definition.numbers[*position]).collect();
        let (spec, template) = self.describe(open.session.backend(), history, load, chunk, &numbers)?;
        let rows = tasks::runs(&numbers, true).join(",");
        let (key, note) =
            (history.next_key(), Event::Submit { rows, offset: chunk.offset, round: chunk.round }.to_note());
        let entry = keyed::submit(open, Request { key: &key, note: &note, template: &template, spec })?;
        if entry.note != note {
            return Ok(None);
        }
        history.apply(definition, entry.clone())?;
        keyed::release(open, &key, &entry).map_err(|error| ErrorKind::TryLater.because(error.message))?;
        Ok(Some(keyed::jobs_of(open, &entry)?.iter().map(|job| job.id.number).collect()))
    }

    /// The array, and the template that is stored for it. That has the command with its placeholders.
    fn describe(
        &self,
        backend: &dyn Backend,
        history: &History,
        load: &Load,
        chunk: &Chunk,
        numbers: &[u32],
    ) -> Result<(JobSpec, JobTemplate)> {
        let (definition, round) = (&self.sweep.definition, &history.rounds[chunk.round as usize]);
        let mut options = Options::parse(&round.options)?;
        let waiting =
            history.rows.iter().filter(|row| matches!(row.place, Place::Waiting) && row.round == chunk.round);
        if pairs_tasks(&options) && (chunk.offset > 0 || waiting.count() > numbers.len()) {
            return Err(ErrorKind::Denied.because(
                "aftercorr pairs tasks by index, and the site's limits don't let this sweep be one array; use afterok",
            ));
        }
        if load.started.contains(&chunk.round) {
            drop_start_conditions(&mut options);
        }
        if definition.max_parallel.is_some() && !load.last_array.is_empty() {
            follow(&mut options, &load.last_array)?;
        }
        let log = script::log_pattern(definition, chunk.round, chunk.offset, chunk.digits);
        ["output", "error"].iter().for_each(|name| options.set(name, Some(log.clone())));
        let (mut env, mut stray) = (missing_here(&round.environment), only_here(&round.environment));
        env.retain(|(name, _)| backend.passes_on(name, &options));
        stray.retain(|name| backend.passes_on(&std::ffi::OsString::from(name), &options));
        let script =
            script::unset(&stray) + &self.sweep.launcher.script(definition, &chunk.positions, chunk.offset);
        let indices = numbers.iter().map(|number| number - chunk.offset).collect();
        let spec = JobSpec {
            env,
            working_dir: Some(Text::from(std::ffi::OsString::from(&definition.working_directory))),
            name: Some((&definition.job_name).into()),
            category: definition.category.clone(),
            placements: definition.placements.clone(),
            placement_seed: definition.placement_seed,
            array: Some(Array { indices, max_parallel: definition.max_parallel }),
            hold: history.is_held,
            options,
            ..JobSpec::new(
                "/bin/bash",
                ["-c".into(), script.into(), "drmaa".into(), Text(vec![Piece::Index])],
            )
        };
        let mut template = JobTemplate {
            command: Some(definition.command[0].clone()),
            args: definition.command[1..].into(),
            working_directory: Some(definition.working_directory.clone()),
            name: Some(definition.job_name.clone()),
            category: definition.category.clone(),
            ..JobTemplate::default()
        };
        Attribute::NATIVE.set_in(&mut template.extras, Some(spec.options.to_native()?));
        Ok((spec, template))
    }
}

/// The rights to a folder that exists already are left as they are.
fn make_log_folder(backend: &dyn Backend, logs: &Path) -> Result<()> {
    if logs.is_dir() {
        return backend.remote().map_or(Ok(()), |remote| remote.check_writable(logs));
    }
    if backend.remote().is_some() {
        return backend.make_folder(logs, 0o777).map(drop);
    }
    fs::create_dir_all(logs).map_err(|error| failed("create the folder for logs,", logs, &error))
}

/// Whether a limit on submitted jobs refused an array of this size, and is not 0.
fn may_fit_later(error: &Error, size: usize) -> bool {
    error.is_at_submit_limit && (may_pass(error) || size > 1 && !error.message.contains("=0:"))
}

fn may_pass(error: &Error) -> bool {
    matches!(
        error.kind,
        ErrorKind::TryLater | ErrorKind::Communication | ErrorKind::OutOfResource | ErrorKind::Timeout
    )
}

/// A sweep takes at most half of the scheduler's table of jobs, since a full one refuses every user.
fn room(capacity: Option<usize>, unfinished: usize) -> Result<usize> {
    let Some(capacity) = capacity else { return Ok(usize::MAX) };
    match capacity.div_ceil(2).saturating_sub(unfinished) {
        0 => Err(ErrorKind::TryLater.because(format!(
            "the sweep takes at most half of the cluster's MaxJobCount={capacity}, to leave room for other users"
        ))),
        room => Ok(room),
    }
}

/// The offset of the arrays that can hold this task, the digits of their indices, and the first number past them.
/// Offsets are round numbers, so that the scheduler can name a task's log by its index.
fn block_of(number: u32, index_bound: Option<u32>) -> (u32, u32, u64) {
    match index_bound.filter(|bound| *bound > 0) {
        Some(bound) if number >= bound => {
            let (digits, size) = (bound.ilog10(), 10u32.pow(bound.ilog10()));
            (number / size * size, digits, u64::from(number / size + 1) * u64::from(size))
        }
        bound => (0, 0, bound.map_or(u64::MAX, Into::into)),
    }
}

/// Whether each task waits for a task of its own.
fn pairs_tasks(options: &Options) -> bool {
    options.text("dependency").is_some_and(|text| text.to_ascii_lowercase().contains("aftercorr"))
}

/// Once a task has started these are met, and the scheduler may have forgotten the jobs that they name.
pub(super) fn drop_start_conditions(options: &mut Options) {
    options.remove("begin");
    if !pairs_tasks(options) && options.text("dependency") != Some("singleton") {
        options.remove("dependency");
    }
}

/// The scheduler limits the running tasks of each array alone, so a sweep with a limit runs one array at a time.
fn follow(options: &mut Options, arrays: &BTreeSet<u64>) -> Result<()> {
    let own = options.text("dependency").map(String::from);
    if own.as_ref().is_some_and(|own| own.contains('?')) {
        return Err(ErrorKind::TryLater.because("the sweep's dependency has not been met"));
    }
    let all: Vec<_> =
        own.into_iter().chain(arrays.iter().map(|number| format!("afterany:{number}"))).collect();
    options.set("dependency", Some(all.join(",").into()));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_index_is_below_the_bound_and_spells_its_row() {
        for bound in [1, 2, 9, 10, 11, 1000, 1001, 40_000] {
            for number in (0..2500).chain([39_999, 40_000, 123_456, i32::MAX as u32]) {
                let (offset, digits, end) = block_of(number, Some(bound));
                assert!(
                    u64::from(number) < end && end - u64::from(offset) <= bound.into(),
                    "{number} {bound}"
                );
                if offset > 0 && digits > 0 {
                    let (prefix, width) = (offset / 10u32.pow(digits), digits as usize);
                    assert_eq!(format!("{prefix}{:0width$}", number - offset), number.to_string());
                }
            }
        }
    }
}
