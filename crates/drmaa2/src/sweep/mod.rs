//! Sweeps: one command, run for each row of a table or each index of an array.
//!
//! A sweep is a job session with a [`Definition`] in its folder, which never changes. Its `history` says which rows
//! went into which array, and what has been retried or cancelled. To `feed` it is to submit the rows that wait. Each
//! array runs a `script` that picks its task's row and fills in the `placeholders`.

mod code;
mod definition;
mod feed;
mod history;
mod placeholders;
mod script;

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use drmaa_core::error::{ErrorKind, Result, quoted};
use drmaa_core::job::options::Options;
use drmaa_core::job::{Action, JobId, JobSpec, ResourceRequest, Status, tasks};

pub use definition::{Definition, MAX_ROW_BYTES, Table, current_environment};
pub use feed::Feeder;

use crate::jobs::{JobSession, keyed};
use crate::storage::catalog::{Catalog, failed};
use history::{Event, History};
use script::Launcher;

const DEFINITION_FILE: &str = "sweep.json";

pub struct Sweep {
    pub name: String,
    pub session: JobSession,
    pub definition: Definition,
    launcher: Launcher,
}

/// A row's latest try.
#[derive(Clone, Debug)]
pub struct Task {
    pub number: u32,
    /// `None` until it is submitted, and if it never was.
    pub job: Option<JobId>,
    pub status: Arc<Status>,
    /// 0 for the first try. Each call of [`Sweep::retry`] begins a round.
    pub round: u32,
}

/// A sweep at one moment.
pub struct Snapshot {
    /// In the order of their numbers. A task that has been reaped is left out.
    pub tasks: Vec<Task>,
    /// What the tasks of each round ask for.
    pub requests: Vec<ResourceRequest>,
}

impl Sweep {
    /// Stores a sweep, and submits nothing.
    pub fn create(name: &str, contact: Option<&str>, definition: Definition) -> Result<Self> {
        Launcher::checked(&definition)?;
        let json = serde_json::to_vec(&definition)
            .map_err(|error| ErrorKind::Internal.because(error.to_string()))?;
        let session = JobSession::create_with(Some(name), contact, &[(DEFINITION_FILE, &json)])?;
        Self::new(name, session, definition)
    }

    fn new(name: &str, session: JobSession, mut definition: Definition) -> Result<Self> {
        if let Some(remote) = session.opened()?.session.backend().remote() {
            definition.user = Some(remote.account()?.name.clone());
        }
        Ok(Self { name: name.into(), launcher: Launcher::new(&definition)?, session, definition })
    }

    /// `None` if the session is no sweep.
    pub fn open(name: &str) -> Result<Option<Self>> {
        let path = Self::folder(name)?.join(DEFINITION_FILE);
        let json = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| failed("read", &path, &error))?,
        };
        let definition =
            Definition::from_json(&json).map_err(|error| error.within(path.display().to_string()))?;
        Self::new(name, JobSession::open(name)?, definition).map(Some)
    }

    /// Where the session of that name is or would be stored.
    pub fn folder(name: &str) -> Result<PathBuf> {
        Catalog::Jobs.folder(name)
    }

    /// Checks a definition as [`Self::create`] does, and gives each task's command.
    pub fn commands(definition: &Definition) -> Result<Vec<Vec<Vec<u8>>>> {
        let launcher = Launcher::checked(definition)?;
        Ok((0..definition.numbers.len()).map(|position| launcher.command(definition, position)).collect())
    }

    /// The first row that gives the command an empty value, and the column's name.
    pub fn first_gap(definition: &Definition) -> Option<(u32, &str)> {
        let (row, column) = Launcher::new(definition).ok()?.first_gap(definition)?;
        Some((row, &definition.table.as_ref()?.columns[column]))
    }

    /// The tasks as they are now. To have `with_usage` may take queries of accounting.
    pub fn snapshot(&self, with_usage: bool) -> Result<Snapshot> {
        let ((history, tasks), open) = (self.refresh(with_usage)?, self.session.synced()?);
        let request = |round: &history::Round| {
            let (category, native) = (self.definition.category.clone(), vec![round.options.clone()]);
            let spec = open.session.resolve(&JobSpec { category, native, ..JobSpec::new("-", [""; 0]) });
            spec.and_then(|spec| spec.resources()).unwrap_or_default()
        };
        let requests = history.rounds.iter().map(request).collect();
        Ok(Snapshot { tasks, requests })
    }

    /// The task's log. It has all its output, unless the definition sends that elsewhere.
    pub fn log(&self, task: &Task) -> PathBuf {
        self.definition.logs().join(format!("{}{}", task.number, script::log_suffix(task.round)))
    }

    /// The files that the definition names for the task's output and errors, and then its log.
    pub fn output_files(&self, task: &Task) -> Vec<PathBuf> {
        let position = self.definition.position(task.number).zip(task.job.as_ref());
        let own = position.map(|(position, job)| self.launcher.output_files(&self.definition, position, job));
        own.unwrap_or_default().into_iter().chain([self.log(task)]).collect()
    }

    /// Whether the scheduler will still know how these tasks ended if nobody asks for a long time.
    pub fn keeps_outcomes(&self, tasks: &[Task]) -> Result<bool> {
        let open = self.session.synced()?;
        let mut jobs =
            tasks.iter().filter(|task| !task.status.has_ended()).filter_map(|task| task.job.as_ref());
        Ok(jobs.next().is_none_or(|job| open.session.backend().keeps_outcome(job)))
    }

    /// Whether a feeder stored an array and then failed to let it start. The next to feed does.
    pub fn has_unreleased_jobs(&self) -> Result<bool> {
        let history = self.history()?;
        Ok(!history.is_held && history.entries.iter().any(|entry| entry.needs_release))
    }

    /// Makes the failed tasks wait for another try, and gives their numbers. `changes` beat the options of the last
    /// round. They get the environment of the last round, unless `renews_environment`.
    pub fn retry(&self, changes: &Options, renews_environment: bool) -> Result<Vec<u32>> {
        loop {
            let (mut history, mut tasks) = self.refresh(false)?;
            let last_round = history.rounds.len() as u32 - 1;
            let has_begun =
                tasks.iter().any(|task| task.round == last_round && task.status.started.is_some());
            tasks.retain(|task| task.status.has_failed());
            let numbers: Vec<_> = tasks.iter().map(|task| task.number).collect();
            let mut options = Options::parse(&history.last_round().options)?;
            if has_begun {
                feed::drop_start_conditions(&mut options);
            }
            options.overlay(changes.clone());
            if matches!(options.text("dependency"), Some("" | "0")) {
                options.remove("dependency");
            }
            let event = Event::Retry {
                rows: tasks::runs(&numbers, true).join(","),
                options: options.to_native()?,
                environment: renews_environment.then(current_environment),
            };
            if numbers.is_empty() || self.append(&mut history, &event)? {
                return Ok(numbers);
            }
        }
    }

    /// Acts on the tasks that it suits, submitted or not, and gives their numbers.
    pub fn control(&self, action: Action) -> Result<Vec<u32>> {
        let event = match action {
            Action::Terminate => Some(Event::Cancel),
            Action::Hold | Action::Release => Some(Event::Hold(action == Action::Hold)),
            Action::Suspend | Action::Resume => None,
        };
        let tasks = loop {
            let (mut history, mut tasks) = self.refresh(false)?;
            tasks.retain(|task| action.applies_to(task.status.state));
            match &event {
                Some(event) if !tasks.is_empty() && !self.append(&mut history, event)? => {}
                _ => break tasks,
            }
        };
        let jobs: Vec<_> = tasks.iter().filter_map(|task| task.job.clone()).collect();
        match self.session.control(&jobs, action) {
            Err(error) if error.kind != ErrorKind::InvalidState => Err(error),
            _ => Ok(tasks.into_iter().map(|task| task.number).collect()),
        }
    }

    /// Brings the jobs up to date, and gives the history and each row's latest try.
    fn refresh(&self, with_usage: bool) -> Result<(History, Vec<Task>)> {
        self.session.jobs(with_usage)?;
        let history = self.history()?;
        let tasks = history.tasks(&*self.session.synced()?, &self.definition)?;
        Ok((history, tasks))
    }

    fn history(&self) -> Result<History> {
        let entries = keyed::entries(&*self.session.synced()?, (0..).map(history::key))?;
        History::replay(&self.definition, entries)
            .map_err(|error| error.within(format!("the history of the sweep {}", quoted(&self.name))))
    }

    /// Adds an event that has no jobs. It gives false if another process has added one since `history` was read.
    fn append(&self, history: &mut History, event: &Event) -> Result<bool> {
        let note = event.to_note();
        let entry = keyed::put_note(&*self.session.synced()?, &history.next_key(), note.clone())?;
        let is_ours = entry.note == note;
        history.apply(&self.definition, entry).map(|()| is_ours)
    }
}
