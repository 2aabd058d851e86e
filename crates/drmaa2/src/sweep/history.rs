//! What has happened to a sweep: a list of events under numbered keys. A process adds one under the next number, and
//! starts over if another process was first. So any number of them can feed, retry and cancel at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::tasks::Tasks;
use drmaa_core::job::{Actor, Cause, Outcome, State, Status};
use serde::{Deserialize, Serialize};

use super::Task;
use super::definition::{Definition, Environment};
use crate::jobs::{OpenJobs, keyed};
use crate::storage::keys::Entry;

/// Stored as JSON. `rows` are task numbers, written as `--array` takes them.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The rows are in one array, each at its number less `offset`.
    Submit { rows: String, offset: u32, round: u32 },
    /// The rows wait for a new round.
    Retry { rows: String, options: String, environment: Option<Environment> },
    /// The scheduler refused the retry just before, so it is as if that had not been asked for.
    Withdraw,
    /// The scheduler refused the waiting rows of a round.
    Refuse { round: u32, reason: String },
    /// No waiting row is to be submitted.
    Cancel,
    /// Whether rows are submitted held from now on.
    Hold(bool),
}

impl Event {
    pub fn to_note(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

pub fn key(number: usize) -> String {
    format!("sweep:{number}")
}

#[derive(Clone)]
pub struct Round {
    pub options: String,
    pub environment: Arc<Environment>,
}

#[derive(Clone)]
pub enum Place {
    Waiting,
    /// In the array that the event with this number made.
    Submitted {
        event: usize,
        index: u32,
    },
    /// It ended without a job.
    Dropped(Arc<Status>),
}

#[derive(Clone)]
pub struct Row {
    pub round: u32,
    pub place: Place,
}

pub struct History {
    /// One for each of the definition's numbers.
    pub rows: Vec<Row>,
    pub rounds: Vec<Round>,
    pub entries: Vec<Entry>,
    pub is_held: bool,
    /// If the last event is a retry, the rows that it replaced, each with its position.
    replaced: Option<Vec<(usize, Row)>>,
}

impl History {
    pub fn replay(definition: &Definition, entries: Vec<Entry>) -> Result<Self> {
        let environment = Arc::new(definition.environment.clone());
        let mut history = Self {
            rows: vec![Row { round: 0, place: Place::Waiting }; definition.numbers.len()],
            rounds: vec![Round { options: definition.options.clone(), environment }],
            entries: Vec::new(),
            is_held: definition.hold,
            replaced: None,
        };
        entries.into_iter().try_for_each(|entry| history.apply(definition, entry))?;
        Ok(history)
    }

    pub fn next_key(&self) -> String {
        key(self.entries.len())
    }

    pub fn last_round(&self) -> &Round {
        &self.rounds[self.rounds.len() - 1]
    }

    /// Whether the round was begun by the last event.
    pub fn has_just_begun(&self, round: u32) -> bool {
        self.replaced.is_some() && round as usize == self.rounds.len() - 1
    }

    pub fn apply(&mut self, definition: &Definition, entry: Entry) -> Result<()> {
        let positions = |rows: &str| -> Result<Vec<usize>> {
            let positions =
                Tasks::parse(rows).and_then(|rows| rows.iter().map(|row| definition.position(row)).collect());
            positions.ok_or_else(|| unreadable("it names a row that the sweep lacks"))
        };
        let replaced = self.replaced.take();
        match serde_json::from_str(&entry.note).map_err(unreadable)? {
            Event::Submit { rows, offset, .. } => {
                for position in positions(&rows)? {
                    let index = definition.numbers[position].wrapping_sub(offset);
                    self.rows[position].place = Place::Submitted { event: self.entries.len(), index };
                }
            }
            Event::Retry { rows, options, environment } => {
                let environment = environment.map_or_else(|| self.last_round().environment.clone(), Arc::new);
                let waiting = Row { round: self.rounds.len() as u32, place: Place::Waiting };
                let replace = |position: usize| {
                    (position, std::mem::replace(&mut self.rows[position], waiting.clone()))
                };
                self.replaced = Some(positions(&rows)?.into_iter().map(replace).collect());
                self.rounds.push(Round { options, environment });
            }
            Event::Withdraw => {
                let replaced = replaced.ok_or_else(|| unreadable("it withdraws no retry"))?;
                replaced.into_iter().for_each(|(position, row)| self.rows[position] = row);
                self.rounds.pop();
            }
            Event::Refuse { round, reason } => {
                self.drop_waiting(Some(round), Cause::LaunchFailure, Some(format!("not submitted: {reason}")))
            }
            Event::Cancel => {
                self.drop_waiting(None, Cause::Cancelled, None);
                self.is_held = false;
            }
            Event::Hold(is_held) => self.is_held = is_held,
        }
        self.entries.push(entry);
        Ok(())
    }

    fn drop_waiting(&mut self, round: Option<u32>, cause: Cause, reason: Option<String>) {
        let status =
            Arc::new(Status { state: State::Ended(Outcome::aborted(cause)), reason, ..Status::default() });
        for row in &mut self.rows {
            if matches!(row.place, Place::Waiting) && round.is_none_or(|round| round == row.round) {
                row.place = Place::Dropped(status.clone());
            }
        }
    }

    /// Each row's latest try, as last known. One whose job has been reaped is left out.
    pub fn tasks(&self, open: &OpenJobs, definition: &Definition) -> Result<Vec<Task>> {
        let mut jobs = BTreeMap::new();
        for (event, entry) in self.entries.iter().enumerate() {
            jobs.extend(keyed::jobs_of(open, entry)?.into_iter().map(|job| ((event, job.id.task), job)));
        }
        let state = if self.is_held { State::Held(Actor::User) } else { State::Queued };
        let waiting =
            Arc::new(Status { state, reason: Some("not submitted yet".into()), ..Status::default() });
        let task = |(row, &number): (&Row, &u32)| {
            let (job, status) = match &row.place {
                Place::Waiting => (None, waiting.clone()),
                Place::Dropped(status) => (None, status.clone()),
                Place::Submitted { event, index } => {
                    jobs.remove(&(*event, Some(*index))).map(|job| (Some(job.id), job.status))?
                }
            };
            Some(Task { number, job, status, round: row.round })
        };
        Ok(self.rows.iter().zip(&definition.numbers).filter_map(task).collect())
    }
}

fn unreadable(why: impl std::fmt::Display) -> Error {
    ErrorKind::Internal.because(format!("it is damaged, or from a later release: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each row its round, and `w`aiting, `d`ropped or its index.
    fn after(events: &[Event]) -> String {
        let definition = Definition { numbers: vec![1, 2, 11], ..Definition::default() };
        let entry = |event: &Event| Entry { note: event.to_note(), submission: None, needs_release: false };
        let history = History::replay(&definition, events.iter().map(entry).collect()).unwrap();
        let shown = |row: &Row| match row.place {
            Place::Waiting => format!("{}w", row.round),
            Place::Dropped(_) => format!("{}d", row.round),
            Place::Submitted { index, .. } => format!("{}:{index}", row.round),
        };
        history.rows.iter().map(shown).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn events_move_only_their_own_rows() {
        let submit = |rows: &str, offset| Event::Submit { rows: rows.into(), offset, round: 0 };
        let retry = || Event::Retry { rows: "2".into(), options: String::new(), environment: None };
        assert_eq!(after(&[submit("11", 10)]), "0w 0w 0:1");
        assert_eq!(after(&[submit("1-2", 0), retry(), Event::Cancel]), "0:1 1d 0d");
        assert_eq!(after(&[submit("1-2", 0), retry(), Event::Withdraw, retry()]), "0:1 1w 0w");
        assert_eq!(after(&[submit("1-2", 0), retry(), Event::Withdraw]), "0:1 0:2 0w");
        let refuse = Event::Refuse { round: 0, reason: String::new() };
        assert_eq!(after(&[submit("1-2", 0), retry(), refuse]), "0:1 1w 0d");
    }
}
