//! What a sweep runs. It is stored as JSON, so the field names are part of the stored format.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use drmaa_core::error::{ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::values::Bytes;

/// The most bytes in one row's values.
pub const MAX_ROW_BYTES: usize = 24_000;

/// The variables that describe a login or a job, or that steer the submission. A `*` stands for any text.
const TRANSIENT: &str = "SLURM* SBATCH_* SRUN_* PMI* OMPI_* DRMAA_* *_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK \
                         SSH_* XDG_SESSION_* XDG_RUNTIME_DIR DBUS_* KRB5CCNAME DISPLAY XAUTHORITY TERM TMUX* STY PWD \
                         OLDPWD SHLVL _ HOSTNAME TMPDIR";

pub type Environment = Vec<(Bytes, Bytes)>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Table {
    /// Plain lines have one column, with an empty name.
    pub columns: Vec<String>,
    /// The values for each of the definition's `numbers`.
    pub rows: Vec<Vec<String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Definition {
    /// The program and its arguments. With a table they have placeholders, as the three streams do.
    pub command: Vec<Bytes>,
    /// The tasks' row numbers or indices, in rising order.
    pub numbers: Vec<u32>,
    pub table: Option<Table>,
    pub max_parallel: Option<u32>,
    pub job_name: Bytes,
    /// A native specification, with none of the options that have a field here.
    pub options: String,
    pub category: Option<String>,
    pub placements: Vec<String>,
    pub placement_seed: Option<u64>,
    pub hold: bool,
    /// Both are absolute.
    pub working_directory: Bytes,
    pub log_directory: Bytes,
    /// Files in place of no input, and of the log.
    pub input: Option<Bytes>,
    pub output: Option<Bytes>,
    pub error: Option<Bytes>,
    /// Tasks get it whichever process submits them.
    pub environment: Environment,
    /// The name for `%u` in a path, where the tasks run under a remote login. It is learned from the session.
    #[serde(skip)]
    pub user: Option<String>,
    /// In seconds since the epoch.
    pub created: i64,
}

impl Definition {
    pub(super) fn from_json(json: &[u8]) -> Result<Self> {
        let damaged = |why: String| ErrorKind::Internal.because(format!("it is damaged: {why}"));
        let definition: Self = serde_json::from_slice(json).map_err(|error| damaged(error.to_string()))?;
        definition.check().map_err(|error| damaged(error.message))?;
        Ok(definition)
    }

    pub(super) fn check(&self) -> Result<()> {
        let fits = |table: &Table| {
            table.rows.len() == self.numbers.len()
                && table.rows.iter().all(|row| row.len() == table.columns.len())
        };
        if self.command.is_empty() || self.numbers.is_empty() || !self.numbers.is_sorted_by(|a, b| a < b) {
            return Err(
                ErrorKind::InvalidValue.because("a sweep needs a command, and task numbers in rising order")
            );
        }
        if !self.table.as_ref().is_none_or(fits) {
            return Err(
                ErrorKind::InvalidValue.because("a sweep needs a value for each of its tasks and columns")
            );
        }
        Ok(())
    }

    pub fn logs(&self) -> PathBuf {
        OsString::from(&self.log_directory).into()
    }

    /// A task's values, which are none without a table.
    pub fn values(&self, number: u32) -> &[String] {
        self.position(number).map_or(&[], |position| self.values_at(position))
    }

    pub(super) fn values_at(&self, position: usize) -> &[String] {
        self.table.as_ref().map_or(&[], |table| &table.rows[position])
    }

    pub(super) fn position(&self, number: u32) -> Option<usize> {
        self.numbers.binary_search(&number).ok()
    }
}

/// This process's variables that are worth keeping for a task that is submitted later.
pub fn current_environment() -> Environment {
    let is_transient = |name: &[u8]| {
        TRANSIENT.split_whitespace().any(|pattern| match pattern.split_once('*') {
            Some((prefix, suffix)) => {
                name.starts_with(prefix.as_bytes()) && name.ends_with(suffix.as_bytes())
            }
            None => name == pattern.as_bytes(),
        })
    };
    let variables =
        std::env::vars_os().map(|(name, value)| (Bytes(name.into_vec()), Bytes(value.into_vec())));
    variables.filter(|(name, _)| !is_transient(&name.0)).collect()
}

/// Those of the variables that this process lacks, or has with another value.
pub(super) fn missing_here(environment: &Environment) -> Vec<(OsString, OsString)> {
    let here: BTreeMap<_, _> = std::env::vars_os().collect();
    let variables = environment.iter().map(|(name, value)| (OsString::from(name), OsString::from(value)));
    variables.filter(|(name, value)| here.get(name) != Some(value)).collect()
}

/// The names of this process's variables that are not among these.
pub(super) fn only_here(environment: &Environment) -> Vec<Bytes> {
    let known: BTreeSet<_> = environment.iter().map(|(name, _)| &name.0).collect();
    current_environment().into_iter().map(|(name, _)| name).filter(|name| !known.contains(&name.0)).collect()
}
