use std::borrow::Cow;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Text;
use super::dependency::Dependency;
use super::options::{Options, values};
use super::resources::{Memory, ResourceRequest};
use super::tasks::Tasks;
use crate::error::{ErrorKind, Result, quoted};
use crate::gres::GresRequest;

/// The most tasks in one array: Slurm's own ceiling.
pub const MAX_TASKS: u64 = 4_000_001;
/// Linux starts no program with a longer argument or variable.
const MAX_WORD: usize = (128 << 10) - 1;
/// The most bytes in a job's command, arguments and variables together.
const MAX_TOTAL: usize = 1 << 20;

/// What to run and how: the one description that both C APIs and the command translate to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub command: Text,
    /// Where no program has that name, run `command` as bash text.
    pub shell_fallback: bool,
    pub args: Vec<Text>,
    /// Variables set on top of the caller's environment.
    pub env: Vec<(OsString, OsString)>,
    /// Default: the caller's directory, which is also the base of a relative one.
    pub working_dir: Option<Text>,
    /// Stream paths are relative to the working directory. A directory gets a file inside it. With neither
    /// output path, both streams go to one file in the working directory; with one, the other is discarded.
    pub stdin: Option<Text>,
    pub stdout: Option<Text>,
    pub stderr: Option<Text>,
    /// Expand `sbatch`'s patterns, such as `%j`, in the last component of those three paths.
    #[serde(default)]
    pub expands_patterns: bool,
    /// Send stderr where stdout goes.
    pub join_streams: bool,
    /// Add to existing output files instead of truncating them.
    pub append: bool,
    pub name: Option<OsString>,
    /// A configured job category. With none, the one named `default` applies.
    pub category: Option<String>,
    /// `sbatch` options, as shell-style words. They beat the category and the other fields; later beats earlier.
    pub native: Vec<String>,
    /// Parsed options, which override `native`. A session parses `native` into this field before a backend sees
    /// the job.
    #[serde(default)]
    pub options: Options,
    /// Alternative sets of `sbatch` options to spread the job or its tasks over.
    pub placements: Vec<String>,
    /// Makes the random part of spreading repeatable.
    pub placement_seed: Option<u64>,
    pub array: Option<Array>,
    pub hold: bool,
    /// Whether it may start again after a node fails. Default: the scheduler's.
    pub rerunnable: Option<bool>,
    /// The earliest start, in seconds since the epoch.
    pub start_after: Option<i64>,
    /// When it is ended at the latest, in seconds since the epoch.
    pub deadline: Option<i64>,
    /// Seconds that it may run.
    pub time_limit: Option<u64>,
    pub mail: Mail,
    pub queue: Option<String>,
    pub account: Option<String>,
    pub reservation: Option<String>,
    /// How many tasks it runs side by side, such as the ranks of an MPI program.
    pub slots: Option<u32>,
    /// The CPUs for each of those. Default: 1.
    pub cpus_per_task: Option<u32>,
    /// The GPUs on each node.
    pub gpus: Option<u32>,
    /// The jobs that it waits for.
    pub dependency: Option<Dependency>,
    /// Memory for each node, in units of 1024 bytes.
    pub memory_kb: Option<u64>,
    /// Higher values start later.
    pub nice: Option<i32>,
    pub excluded_hosts: Vec<String>,
    pub limits: Vec<(Limit, u64)>,
    /// Files or directories to copy before the job starts, as (source, destination).
    pub stage_in: Vec<(Text, Text)>,
    /// The same, after it ends.
    pub stage_out: Vec<(Text, Text)>,
    /// A random number by which the backend can find the submission, should its caller die before it has the id.
    #[serde(default)]
    pub token: Option<u64>,
    /// A later submission may take over the job with that token, so it is not cancelled if this one fails in doubt.
    #[serde(skip)]
    pub may_be_adopted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mail {
    pub to: Vec<String>,
    pub on_start: bool,
    pub on_end: bool,
    /// Send none, whatever else asks for it.
    pub blocked: bool,
}

/// A limit on each of the job's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    CoreFileKb,
    CpuSeconds,
    DataKb,
    FileKb,
    OpenFiles,
    StackKb,
    VirtualMemoryKb,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Array {
    /// In rising order.
    pub indices: Vec<u32>,
    /// The most tasks that run at once.
    pub max_parallel: Option<u32>,
}

impl Array {
    /// The indices `first`, `first + step` and so on, up to `last`.
    pub fn range(first: i64, last: i64, step: i64) -> Result<Self> {
        let refuse = |why: &str| {
            Err(ErrorKind::InvalidArgument.because(format!("array {first}-{last}:{step}: {why}")))
        };
        if first < 0 || last > i32::MAX.into() {
            return refuse("indices must be between 0 and 2147483647");
        }
        if first > last {
            return refuse("the first index is above the last");
        }
        if step < 1 {
            return refuse("the step must be at least 1");
        }
        if ((last - first) / step) as u64 >= MAX_TASKS {
            return refuse(&format!("more than the limit of {MAX_TASKS} tasks"));
        }
        Ok(Self {
            indices: (first as u32..=last as u32).step_by(step as usize).collect(),
            max_parallel: None,
        })
    }
}

impl JobSpec {
    /// A job that runs `command` with literal `args`.
    pub fn new(command: impl Into<Text>, args: impl IntoIterator<Item = impl Into<Text>>) -> Self {
        Self { command: command.into(), args: args.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// The task of each job that a submission makes: a single `None` if it is no array.
    pub fn tasks(&self) -> Vec<Option<u32>> {
        self.array.as_ref().map_or(vec![None], |array| array.indices.iter().copied().map(Some).collect())
    }

    /// `native` and `options` together. It parses nothing once a session has moved the one into the other.
    pub fn native_options(&self) -> Result<Cow<'_, Options>> {
        if self.native.is_empty() {
            return Ok(Cow::Borrowed(&self.options));
        }
        let mut options = Options::default();
        for text in &self.native {
            options.overlay(Options::parse(text)?);
        }
        options.overlay(self.options.clone());
        Ok(Cow::Owned(options))
    }

    /// The same job with `native` moved into `options`, and a limit such as `--array=%4` moved into `array`.
    pub(crate) fn with_native_parsed(mut self) -> Result<Self> {
        (self.options, self.native) = (self.native_options()?.into_owned(), Vec::new());
        let limit = |text: &str| {
            let (range, most) = text.split_once('%')?;
            let tasks = if range.is_empty() { None } else { Some(Tasks::parse(range)?) };
            Some((tasks, values::number::<u32>(most)?))
        };
        let Some((tasks, most)) = self.options.read("array", limit)? else { return Ok(self) };
        let indices = self.array.iter().flat_map(|array| array.indices.iter().copied());
        if tasks.is_some_and(|tasks| !tasks.iter().eq(indices)) {
            return Err(ErrorKind::Conflict.because(format!(
                "--array names other tasks than the call submits; write --array=%{most} to limit those of a bulk job"
            )));
        }
        if let Some(array) = &mut self.array {
            array.max_parallel = Some(most).filter(|most| *most > 0);
        }
        self.options.remove("array");
        Ok(self)
    }

    /// The CPUs, memory, GPUs and time that the job asks for, by its fields and by the options that beat them.
    pub fn resources(&self) -> Result<ResourceRequest> {
        let options = self.native_options()?;
        let (cpus_per_task, gpus) = self.cpus_and_gpus(&options);
        let gpus = gpus.map(|count| GresRequest { name: "gpu".into(), model: None, count: count.into() });
        let fields = ResourceRequest {
            tasks: self.slots,
            cpus_per_task,
            memory: self.memory_mb().map(Memory::PerMachine),
            gpus_per_node: gpus.into_iter().collect(),
            time_limit: self.time_limit.filter(|seconds| *seconds > 0),
            ..ResourceRequest::default()
        };
        let request = fields.with(&options)?;
        if request.tasks == Some(0) {
            return Err(ErrorKind::InvalidValue.because("a job needs at least one task"));
        }
        Ok(request)
    }

    /// What the job waits for, by its field and by the options that beat it.
    pub fn dependencies(&self) -> Result<Dependency> {
        let (options, field) = (self.native_options()?, self.dependency.clone().unwrap_or_default());
        let stays_queued = |kill: &str| {
            ["yes", "no"].iter().position(|word| word.eq_ignore_ascii_case(kill)).map(|at| at == 1)
        };
        Ok(Dependency {
            is_patient: options.read("kill-on-invalid-dep", stays_queued)?.unwrap_or(field.is_patient),
            ..options.read("dependency", Dependency::parse)?.unwrap_or(field)
        })
    }

    /// `name`, or else the program's file name, as `sbatch` would take the script's.
    pub fn name_or_default(&self) -> OsString {
        self.name.clone().unwrap_or_else(|| {
            let command = self.command.for_task(0);
            Path::new(&command).file_name().filter(|name| name.len() <= 64).unwrap_or("drmaa".as_ref()).into()
        })
    }

    /// Those two fields, each unless the options ask for the same thing in another way.
    pub(super) fn cpus_and_gpus(&self, options: &Options) -> (Option<u32>, Option<u32>) {
        let has_gpus = || {
            let gres = options.text("gres").and_then(GresRequest::parse).unwrap_or_default();
            options.iter().any(|(name, _)| name.starts_with("gpus"))
                || gres.iter().any(|gres| gres.name == "gpu")
        };
        (self.cpus_per_task.filter(|_| !options.has("cpus-per-gpu")), self.gpus.filter(|_| !has_gpus()))
    }

    pub(super) fn memory_mb(&self) -> Option<u64> {
        self.memory_kb.map(|kilobytes| kilobytes.div_ceil(1024).max(1))
    }

    /// Refuses what no backend could run.
    pub fn check(&self) -> Result<()> {
        let invalid = |why: String| Err(ErrorKind::InvalidValue.because(why));
        if self.command.0.is_empty() {
            return Err(ErrorKind::Conflict.because("the job has no command"));
        }
        if self.array.as_ref().is_some_and(|a| a.indices.is_empty() || !a.indices.is_sorted_by(|a, b| a < b))
        {
            return invalid("an array needs at least one index, in rising order".into());
        }
        if let Some((name, _)) =
            self.env.iter().find(|(name, _)| name.is_empty() || name.as_bytes().contains(&b'='))
        {
            return invalid(format!("{} is not a variable's name", quoted(&name.to_string_lossy())));
        }
        self.options.check()?;
        if self.cpus_per_task == Some(0) {
            return invalid("a task needs at least one CPU".into());
        }
        if self.start_after.zip(self.deadline).is_some_and(|(start, deadline)| deadline <= start) {
            return Err(ErrorKind::Conflict.because("the deadline is not after the start time"));
        }
        let staged = self.stage_in.iter().chain(&self.stage_out).flat_map(|(from, to)| [from, to]);
        let paths = [&self.working_dir, &self.stdin, &self.stdout, &self.stderr].into_iter().flatten();
        let texts = self.args.iter().chain([&self.command]).chain(paths).chain(staged);
        let words = texts
            .map(|text| text.bytes().collect())
            .chain(self.env.iter().map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'=')))
            .chain(self.name.iter().map(|name| name.as_bytes().to_vec()));
        let mut total = 0;
        for word in words {
            let shown = || quoted(&String::from_utf8_lossy(&word));
            if word.len() > MAX_WORD {
                return invalid(format!("{} has {} bytes; the limit is {MAX_WORD}", shown(), word.len()));
            }
            if word.contains(&0) {
                return invalid(format!("{} holds a NUL byte", shown()));
            }
            total += word.len() + 1;
            if total > MAX_TOTAL {
                return invalid(format!(
                    "the job's arguments and variables are over the limit of {MAX_TOTAL} bytes"
                ));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges() {
        assert_eq!(Array::range(2, 9, 3).unwrap().indices, [2, 5, 8]);
        assert_eq!(Array::range(4, 4, i64::MAX).unwrap().indices, [4]);
        for (first, last, step) in [(-1, 3, 1), (3, 2, 1), (1, 2, 0), (1, 2, -1), (1, i32::MAX.into(), 1)] {
            assert_eq!(Array::range(first, last, step).unwrap_err().kind, ErrorKind::InvalidArgument);
        }
    }

    #[test]
    fn sizes_are_limited() {
        let job = |length, count| JobSpec::new("echo", vec!["x".repeat(length); count]).check();
        assert_eq!(job(MAX_WORD, 7), Ok(()));
        assert!(job(MAX_WORD + 1, 1).unwrap_err().message.contains("the limit is 131071"));
        assert!(job(MAX_WORD, 9).unwrap_err().message.contains("1048576 bytes"));
    }
}
