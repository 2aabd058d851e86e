//! Finds Slurm's commands, and runs them out of reach of the caller's `SQUEUE_*` and the like.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use drmaa_core::backend::RemoteHost;
use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::sys::host;
use drmaa_core::sys::process::{Environment, Output};

pub use super::installation::trace;
use super::installation::{COMMAND_FOLDERS, CONFIGURATION_FILES};
use super::runner::{LocalRunner, Runner};
use crate::errors;
use crate::remote::Remote;

/// Slurm's commands give up by themselves after `MessageTimeout`. This ends one that doesn't.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// To print its version, a command only reads the configuration.
const VERSION_TIMEOUT: Duration = Duration::from_secs(15);

/// With these, times come as seconds since the epoch, and task lists uncut.
pub(crate) const QUERY_VARIABLES: [(&str, &str); 2] =
    [("SLURM_TIME_FORMAT", "%s"), ("SLURM_BITSTR_LEN", "0")];

/// Whether a variable changes what one of Slurm's commands does.
pub fn steers_commands(name: &OsStr) -> bool {
    const PREFIXES: [&str; 8] =
        ["SBATCH_", "SQUEUE_", "SACCT_", "SACCTMGR_", "SCANCEL_", "SCONTROL_", "SINFO_", "SDIAG_"];
    const NAMES: [&str; 12] = [
        "SLURM_CLUSTERS",
        "SLURM_HINT",
        "SLURM_EXIT_ERROR",
        "SLURM_EXIT_IMMEDIATE",
        "SLURM_UMASK",
        "SLURM_HOSTFILE",
        "SLURM_DEBUG",
        "SLURM_DEBUG_FLAGS",
        "SLURM_JSON",
        "SLURM_YAML",
        "SLURM_TIME_FORMAT",
        "SLURM_BITSTR_LEN",
    ];
    // This runs for each variable at each submission.
    if !matches!(name.as_bytes().first(), Some(b'S' | b'_')) {
        return false;
    }
    // `_SLURM_SPANK_OPTION_*` carries an enclosing job's plugin options.
    PREFIXES
        .iter()
        .chain(&["_SLURM_SPANK_OPTION_", "SLURM_SPANK_"])
        .any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
        || NAMES.iter().any(|known| name == *known)
}

/// Slurm's commands, for the cluster that the environment named when the session opened.
#[derive(Clone, Debug)]
pub struct Commands {
    pub(super) runner: Arc<dyn Runner>,
    /// The runner, if that is on another machine.
    remote: Option<Arc<Remote>>,
    timeout: Duration,
}

impl Commands {
    pub fn find() -> Result<Self> {
        Self::find_first_in(None)
    }

    pub(crate) fn find_first_in(folder: Option<&Path>) -> Result<Self> {
        let broken = |why: String| ErrorKind::Init.because(format!("Slurm is not usable here: {why}"));
        let mut environment: Environment =
            std::env::vars_os().filter(|(name, _)| !steers_commands(name)).collect();
        environment.retain(|(name, _)| name != "SLURM_CONF");
        if let Some(file) = host::variable("SLURM_CONF") {
            // Slurm would wait a minute for the file to appear.
            let file =
                std::fs::File::open(&file).and_then(|_| std::path::absolute(&file)).map_err(|error| {
                    broken(format!("SLURM_CONF names {}, which can't be read: {error}", file.display()))
                })?;
            environment.push(("SLURM_CONF".into(), file.into()));
        }
        environment.extend(QUERY_VARIABLES.map(|(name, value)| (name.into(), value.into())));
        let path = host::variable("PATH").unwrap_or_default();
        let folders = folder
            .map(PathBuf::from)
            .into_iter()
            .chain(std::env::split_paths(&path))
            .chain(COMMAND_FOLDERS.map(PathBuf::from));
        let folders = folders.filter_map(|folder| std::path::absolute(folder).ok()).collect();
        let commands =
            Self { runner: Arc::new(LocalRunner { folders, environment }), remote: None, timeout: TIMEOUT };
        commands.path("sbatch").map_err(|error| broken(error.message))?;
        Ok(commands)
    }

    pub(crate) fn on(remote: Remote) -> Self {
        let remote = Arc::new(remote);
        Self { runner: remote.clone(), remote: Some(remote), timeout: TIMEOUT }
    }

    pub(crate) fn remote(&self) -> Option<&Remote> {
        self.remote.as_deref()
    }

    /// The id of the user who runs the commands.
    pub(crate) fn uid(&self) -> Result<u32> {
        self.remote().map_or(Ok(host::uid()), |remote| Ok(remote.account()?.uid))
    }

    pub(crate) fn user_name(&self) -> Result<String> {
        self.remote()
            .map_or_else(|| Ok(host::user_name(host::uid())), |remote| Ok(remote.account()?.name.clone()))
    }

    /// The clock of the machine that runs the commands.
    pub(crate) fn clock(&self) -> i64 {
        host::now() + self.remote().map_or(0, RemoteHost::clock_offset)
    }

    /// The same commands, for an answer that is not worth a long wait.
    pub fn within(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Where one of Slurm's programs is.
    pub fn path(&self, program: &str) -> Result<PathBuf> {
        self.runner.path(program)
    }

    /// The environment for queries. Times come as seconds since the epoch, and task lists uncut.
    pub fn environment(&self) -> &Environment {
        self.runner.environment()
    }

    /// The `slurm.conf` that `SLURM_CONF` named.
    pub fn configuration_file(&self) -> Option<&Path> {
        self.environment().iter().find(|(name, _)| name == "SLURM_CONF").map(|(_, file)| Path::new(file))
    }

    /// [`Self::configuration_file`] on whichever machine runs the commands.
    pub(crate) fn configuration_in_use(&self) -> Option<PathBuf> {
        self.remote().map_or_else(|| self.configuration_file().map(Into::into), Remote::configuration_file)
    }

    /// `ClusterName` as the commands' `slurm.conf` has it, for when the controller can't be asked. `Include`
    /// is not followed, and without `SLURM_CONF` the files in the usual places have to agree.
    pub fn configured_cluster(&self) -> Option<String> {
        let files = self
            .configuration_in_use()
            .map_or(CONFIGURATION_FILES.map(PathBuf::from).into(), |file| vec![file]);
        let texts = files.iter().filter_map(|file| self.runner.read(file));
        let mut names = texts.map(|text| cluster_name(&String::from_utf8_lossy(&text)));
        let first = names.next()?;
        first.clone().filter(|_| names.all(|name| name == first))
    }

    /// Runs a command, whatever its exit status.
    pub fn output(&self, program: &str, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Output> {
        self.runner.run(program, args.into_iter().map(|arg| arg.as_ref().into()).collect(), self.timeout)
    }

    /// Runs a command that has to succeed, and gives its stdout.
    pub fn run(&self, program: &str, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
        let output = self.output(program, args)?;
        if output.status != Some(0) {
            return Err(errors::of_command(program, &output));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// The release of the commands, such as `22.05.8`.
    pub fn version(&self) -> Result<String> {
        let text = self.within(VERSION_TIMEOUT).run("sbatch", ["--version"])?;
        Ok(text.split_whitespace().last().unwrap_or_default().into())
    }

    /// Fails if Slurm rejects this machine's `slurm.conf`, which would otherwise look like an outage for ever.
    pub(crate) fn check_configuration(&self) -> Result<()> {
        // Without a file the configuration comes from the controller, and that may well be down.
        if self.configuration_file().is_none()
            && !CONFIGURATION_FILES.iter().any(|file| Path::new(file).exists())
        {
            return Ok(());
        }
        let stderr = self
            .within(VERSION_TIMEOUT)
            .output("scontrol", ["--version"])
            .map(|output| output.stderr)
            .unwrap_or_default();
        match stderr.contains("Unable to process configuration file") {
            true => {
                Err(ErrorKind::Init.because(format!("Slurm is not usable here: {}", errors::tidy(&stderr))))
            }
            false => Ok(()),
        }
    }

    /// The controller's settings, such as `MinJobAge`, as `scontrol show config` words them.
    pub fn settings(&self) -> Result<BTreeMap<String, String>> {
        let text = self.run("scontrol", ["show", "config"])?;
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        Ok(pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect())
    }
}

/// The last setting counts, and Slurm turns the name to lower case.
fn cluster_name(configuration: &str) -> Option<String> {
    configuration.lines().rev().find_map(|line| {
        let (key, value) = line.split('#').next()?.split_once('=')?;
        let name = value.split_whitespace().next()?.trim_matches('"');
        key.trim().eq_ignore_ascii_case("ClusterName").then(|| name.to_ascii_lowercase())
    })
}

/// `--clusters=NAME`, where a job is on another cluster.
pub fn cluster_argument(cluster: Option<&str>) -> Option<OsString> {
    cluster.map(|name| format!("--clusters={name}").into())
}
