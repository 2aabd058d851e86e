//! The configuration: which files are read, and what their keys mean.

pub mod syntax;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{ErrorKind, Result, quoted};
use crate::sys::host;
use syntax::Pair;

/// The largest configuration, in bytes.
const MAX_SIZE: usize = 1 << 20;

/// The site's configuration. The first is where a default build of slurm-drmaa has it.
pub const SITE_FILES: [&str; 2] = ["/usr/local/etc/slurm_drmaa.conf", "/etc/slurm_drmaa.conf"];

/// What becomes of a job that neither the scheduler nor its accounting knows any more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MissingJobs {
    Fail,
    Reveal,
    Ignore,
    IgnoreQueued,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Category {
    /// A native specification.
    Options(String),
    /// Native specifications to spread jobs over.
    Alternatives(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub contact: Option<String>,
    pub categories: BTreeMap<String, Category>,
    /// How old an answer about a job's state may be.
    pub cache_job_state: Duration,
    /// The longest time between polls. The name is slurm-drmaa's, and has nothing to do with pools of workers.
    pub pool_delay: Duration,
    pub wait_thread: bool,
    pub missing_jobs: MissingJobs,
    /// How many ended jobs a session remembers after telling the caller of their end.
    pub keep_ended_jobs: usize,
    /// Whether Slurm's controller is asked to call back when a job ends: the key `job_end_callback`.
    pub job_end_cue: bool,
    /// How long a submission waits for a scheduler that doesn't answer: the key `submit_timeout`.
    pub submit_patience: Duration,
    /// How long a DRMAA 1.0 submission waits for room under a limit on jobs.
    pub submit_limit_timeout: Duration,
    /// The `pilot` backend's pools, by name. That backend reads them.
    pub pilot_pools: BTreeMap<String, Pair>,
    /// The options of the job in which the `pilot` backend's dispatcher may run. That backend reads them.
    pub pilot_dispatcher: Option<Pair>,
    /// The `dummy` backend's scripts, by job name. That backend reads them.
    pub dummy_jobs: BTreeMap<String, Pair>,
    /// The files that were read, in order.
    pub files: Vec<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            contact: None,
            categories: BTreeMap::new(),
            cache_job_state: Duration::from_secs(1),
            pool_delay: Duration::from_secs(10),
            wait_thread: true,
            missing_jobs: MissingJobs::Fail,
            keep_ended_jobs: 100_000,
            job_end_cue: true,
            submit_patience: Duration::from_secs(75),
            submit_limit_timeout: Duration::from_secs(25),
            pilot_pools: BTreeMap::new(),
            pilot_dispatcher: None,
            dummy_jobs: BTreeMap::new(),
            files: Vec::new(),
        }
    }
}

impl Config {
    /// Reads the site's files, the user's, and the one that `SLURM_DRMAA_CONF` names. Later files win.
    pub fn load() -> Result<Self> {
        let mut config = Self::default();
        for path in SITE_FILES {
            config.read_file(Path::new(path), false)?;
        }
        if let Some(home) = host::home() {
            config.read_file(&home.join(".slurm_drmaa.conf"), false)?;
        }
        if let Some(path) = host::variable("SLURM_DRMAA_CONF") {
            config.read_file(Path::new(&path), true).map_err(|error| error.within("SLURM_DRMAA_CONF"))?;
        }
        Ok(config)
    }

    pub fn read_file(&mut self, path: &Path, must_exist: bool) -> Result<()> {
        // A file below a directory that we can't enter counts as absent: services often have such a $HOME.
        if !must_exist && !path.exists() {
            return Ok(());
        }
        let mut bytes = Vec::new();
        let read =
            std::fs::File::open(path).and_then(|file| file.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes));
        if let Err(error) = read {
            let why = format!("can't read {}: {error}", path.display());
            // Under sudo, $HOME may be another user's. slurm-drmaa goes on too.
            if must_exist || error.kind() != std::io::ErrorKind::PermissionDenied {
                return Err(ErrorKind::Configuration.because(why));
            }
            log::error!("{why}; going on without it");
            return Ok(());
        }
        self.read(&bytes, &path.to_string_lossy())?;
        self.files.push(path.into());
        Ok(())
    }

    /// Applies one text: all of it, or on an error none of it. `source` names it in errors.
    pub fn read(&mut self, bytes: &[u8], source: &str) -> Result<()> {
        let refuse = |why: String| ErrorKind::Configuration.because(format!("{source}: {why}"));
        if bytes.len() > MAX_SIZE {
            return Err(refuse(format!("larger than the limit of {MAX_SIZE} bytes")));
        }
        let text =
            str::from_utf8(bytes).map_err(|error| refuse(format!("must be saved as UTF-8: {error}")))?;
        let mut changed = self.clone();
        syntax::parse(text, source)?.iter().try_for_each(|pair| changed.set(pair))?;
        *self = changed;
        Ok(())
    }

    fn set(&mut self, pair: &Pair) -> Result<()> {
        let seconds = |least| pair.number(least).map(|seconds| Duration::from_secs(seconds.into()));
        let by_name =
            || pair.pairs().map(|pairs| pairs.iter().map(|entry| (entry.key.clone(), entry.clone())));
        match pair.key.to_ascii_lowercase().as_str() {
            "contact" => self.contact = Some(pair.text()?.into()),
            "cache_job_state" => self.cache_job_state = seconds(0)?,
            "pool_delay" => self.pool_delay = seconds(1)?,
            "wait_thread" => self.wait_thread = pair.switch()?,
            "keep_ended_jobs" => self.keep_ended_jobs = pair.number(1)? as usize,
            "job_end_callback" | "job_end_cue" => self.job_end_cue = pair.switch()?,
            "submit_timeout" | "submit_patience" => self.submit_patience = seconds(0)?,
            "submit_limit_timeout" => self.submit_limit_timeout = seconds(0)?,
            "pilot_pools" => self.pilot_pools.extend(by_name()?),
            "pilot_dispatcher" => self.pilot_dispatcher = Some(pair.text().map(|_| pair.clone())?),
            "dummy_jobs" => self.dummy_jobs.extend(by_name()?),
            "missing_jobs" => {
                self.missing_jobs = match pair.text()?.to_ascii_lowercase().as_str() {
                    "fail" => MissingJobs::Fail,
                    "reveal" => MissingJobs::Reveal,
                    "ignore" => MissingJobs::Ignore,
                    "ignore-queued" => MissingJobs::IgnoreQueued,
                    _ => return Err(pair.must_be("fail, reveal, ignore or ignore-queued")),
                }
            }
            "job_categories" => {
                for entry in pair.pairs()? {
                    self.categories.insert(entry.key.clone(), category(entry)?);
                }
            }
            _ => {
                log::warn!("{}", pair.place.error(format!("ignoring the unknown key {}", quoted(&pair.key))))
            }
        }
        Ok(())
    }

    /// The category of that name, or with no name the one called `default`, if any.
    pub fn category(&self, name: Option<&str>) -> Result<Option<&Category>> {
        let chosen = name.unwrap_or("default");
        if self.categories.get(chosen) == Some(&Category::Alternatives(Vec::new())) {
            return Err(ErrorKind::InvalidValue
                .because(format!("the job category {} lists no alternatives", quoted(chosen))));
        }
        let Some(name) = name else { return Ok(self.categories.get(chosen)) };
        self.categories.get(name).map(Some).ok_or_else(|| {
            let known: Vec<_> = self.categories.keys().map(String::as_str).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            ErrorKind::InvalidValue
                .because(format!("unknown job category {}; configured: {known}", quoted(name)))
        })
    }
}

fn category(entry: &Pair) -> Result<Category> {
    match entry.pairs() {
        Err(_) => Ok(Category::Options(entry.text()?.into())),
        Ok(pairs) => pairs
            .iter()
            .map(|pair| Ok(pair.text()?.into()))
            .collect::<Result<_>>()
            .map(Category::Alternatives),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_has_the_same_meaning_under_its_older_name() {
        for text in ["submit_timeout: 7, job_end_callback: 0", "submit_patience: 7, job_end_cue: 0"] {
            let mut config = Config::default();
            config.read(text.as_bytes(), "test").unwrap();
            assert_eq!((config.submit_patience.as_secs(), config.job_end_cue), (7, false));
        }
    }

    #[test]
    fn later_texts_win_and_categories_merge() {
        let mut config = Config::default();
        config.read(b"pool_delay: 3, job_categories: {a: '-p a', b: '-p b'}, other: 1", "one").unwrap();
        config
            .read(b"Pool_Delay: 4, missing_jobs: Ignore-Queued, job_categories: {b: '-p c'}", "two")
            .unwrap();
        assert_eq!((config.pool_delay.as_secs(), config.missing_jobs), (4, MissingJobs::IgnoreQueued));
        assert_eq!(config.category(Some("a")), Ok(Some(&Category::Options("-p a".into()))));
        assert_eq!(config.category(Some("b")), Ok(Some(&Category::Options("-p c".into()))));
        assert_eq!(config.category(None), Ok(None));
        assert_eq!(config.category(Some("")).unwrap_err().kind, ErrorKind::InvalidValue);
    }

    #[test]
    fn a_bad_value_changes_nothing() {
        let mut config = Config::default();
        let error = config.read(b"wait_thread: 0,\npool_delay: 0", "f").unwrap_err();
        assert_eq!(
            error.message,
            "f:2:13: pool_delay must be a whole number from 1 to 4294967295, not \"0\""
        );
        assert_eq!(config, Config::default());
    }

    #[test]
    fn an_endless_file_is_refused() {
        let error = Config::default().read_file(Path::new("/dev/zero"), true).unwrap_err();
        assert_eq!(error.message, "/dev/zero: larger than the limit of 1048576 bytes");
    }
}
