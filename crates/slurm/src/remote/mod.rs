//! Runs Slurm's commands on another machine, through one bash there that stays open.

mod backoff;
mod connection;
mod in_flight;
mod login;
mod protocol;
mod runner;
mod settings;
mod variables;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use drmaa_core::backend::{Account, FORWARDED, RemoteHost, Warning};
use drmaa_core::cache::Cached;
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::options::Options;
use drmaa_core::sys::executable;
use drmaa_core::sys::process::{Environment, Output};

use crate::backend::sbatch_variables;
use crate::errors;
use crate::transport::commands::{TIMEOUT, steers_commands};
use connection::{Answer, Connection};
use in_flight::InFlight;
use login::Login;
use protocol::Request;

pub use settings::Settings;

/// For a look at the remote files or processes.
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a folder that was found there is taken to exist.
const FOLDER_MAX_AGE: Duration = Duration::from_secs(1);
/// Clocks are read in whole seconds, so a smaller difference can't be told from none.
const LEAST_CLOCK_OFFSET: i64 = 3;

pub struct Remote {
    login: Login,
    in_flight: InFlight,
    last_folder: Cached<PathBuf>,
    /// Whether `sbatch` is Slurm's own, and not a wrapper.
    is_own_sbatch: Cached<bool>,
}

impl fmt::Debug for Remote {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.login.settings.fmt(out)
    }
}

impl Remote {
    pub fn new(settings: Settings) -> Result<Self> {
        Ok(Self {
            login: Login::new(settings)?,
            in_flight: InFlight::default(),
            last_folder: Cached::default(),
            is_own_sbatch: Cached::default(),
        })
    }

    /// Makes a request, and once more if it certainly didn't start. An error means that nothing was sent.
    fn ask(&self, request: &Request, give_up: &dyn Fn(&str) -> bool) -> Result<(Answer, Arc<Connection>)> {
        let attempt =
            || self.login.connection().map(|connection| (connection.ask(request, give_up), connection));
        match attempt()? {
            (Answer::NotStarted(_), _) => attempt(),
            answered => Ok(answered),
        }
    }

    fn output_of(&self, program: &str, answer: Answer) -> Result<Output> {
        match answer {
            Answer::Ran(output) | Answer::GivenUp(output) => Ok(output),
            Answer::Lost(why) | Answer::NotStarted(why) => Err(self.broken(&why)),
            Answer::Found(_) | Answer::NoSuchProgram => {
                Err(ErrorKind::Communication.because(format!("{program} is not on PATH on {}", self.name())))
            }
        }
    }

    fn broken(&self, why: &str) -> Error {
        ErrorKind::Communication.because(format!("the connection to {} broke: {why}", self.name()))
    }

    fn request(&self, request: &Request) -> Result<Output> {
        self.output_of(&request.program, self.ask(request, &|_| false)?.0)
    }

    /// Runs one of the library's own scripts, which does no harm if it runs twice. It gives the output, or `None` if the
    /// last command failed. No error leaves a job behind.
    fn script(&self, code: &str, args: &[&OsStr], input: &str) -> Result<Option<Vec<u8>>> {
        // bash's own failures give other statuses.
        const NO: i32 = 3;
        let code = &format!("{} || exit {NO}", code.trim_end());
        let words =
            ["--norc", "-p", "-c", code, "bash"].map(OsStr::new).into_iter().chain(args.iter().copied());
        let request = Request {
            program: "bash".into(),
            args: words.map(Into::into).collect(),
            input: input.into(),
            timeout: SCRIPT_TIMEOUT,
            ..Request::default()
        };
        let answer = match self.ask(&request, &|_| false)?.0 {
            Answer::Lost(_) => self.ask(&request, &|_| false)?.0,
            answer => answer,
        };
        let output = self.output_of("bash", answer).map_err(Error::retryable)?;
        match output.status {
            Some(status @ (0 | NO)) => Ok((status == 0).then_some(output.stdout)),
            _ => {
                let why = errors::of_command(&format!("bash on {}", self.name()), &output).message;
                Err(ErrorKind::Communication.because(why).retryable())
            }
        }
    }

    /// Whether the remote user can enter a folder.
    pub fn has_folder(&self, folder: &Path) -> Result<bool> {
        if self.last_folder.peek(FOLDER_MAX_AGE).is_some_and(|last| last == folder) {
            return Ok(true);
        }
        let is_there = self.script("[[ -d $1/. ]]", &[folder.as_ref()], "")?.is_some();
        if is_there {
            self.last_folder.get(Duration::ZERO, || Ok(folder.into()))?;
        }
        Ok(is_there)
    }

    /// The error for a folder that this machine has, and the other lacks.
    pub fn not_shared(&self, folder: &Path) -> Error {
        let (user, name) = (self.account().map_or("the user", |account| &account.name), self.name());
        ErrorKind::InvalidValue.because(format!(
            "{user} can't enter {} on {name}: it is not shared under the same path, or not open to that user",
            folder.display()
        ))
    }

    /// The remote login's variables that `sbatch` must not see, and its jobs must.
    pub fn withheld_variables(&self) -> Result<Environment> {
        let connection = self.login.connection()?;
        let all = &connection.greeting.environment;
        let is_withheld = |name: &OsStr| steers_commands(name) && !variables::is_dropped(name, all);
        Ok(all.iter().filter(|(name, _)| is_withheld(name)).cloned().collect())
    }

    /// The `slurm.conf` that the remote `SLURM_CONF` names.
    pub fn configuration_file(&self) -> Option<PathBuf> {
        self.login.connection().ok()?.greeting.variable("SLURM_CONF").map(Into::into)
    }

    /// Stops a submission that got no answer, and tells whether it certainly can't reach Slurm any more.
    pub fn end_submission(&self, tag: &str) -> bool {
        if self.in_flight.has(tag)
            && let Ok(connection) = self.login.connection()
            && let Some(words) = self.in_flight.words_on(tag, &connection)
            && let Ok(Some(_)) = self.script(include_str!("end_processes.bash"), &[], &words)
            // Otherwise the script may have run on another machine.
            && connection.is_open()
        {
            self.in_flight.remove(tag);
        }
        !self.in_flight.has(tag)
    }

    pub fn facts(&self) -> Vec<(String, String)> {
        let mut facts = vec![("remote command".into(), self.login.settings.command_line(&[]))];
        if let Ok(connection) = self.login.connection() {
            let greeting = &connection.greeting;
            let home = greeting.variable("HOME").unwrap_or_default().display();
            let login = format!(
                "{} (uid {}) on {}, with the home {home}",
                greeting.user, greeting.uid, greeting.hostname
            );
            facts.push(("login".into(), login));
        }
        facts
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        if ["scontrol", "sacct"].into_iter().any(|name| executable::on_path(name).is_none()) {
            warnings.push(Warning::new(
                "scontrol or sacct is not on PATH here, so Galaxy's Slurm runner can't tell why a job failed",
                "For Galaxy, put links of those names to the drmaa command on its PATH.",
            ));
        }
        warnings.extend(sbatch_variables(self.withheld_variables().unwrap_or_default()));
        if let offset @ 1.. = self.clock_offset().abs() {
            warnings.push(Warning::new(
                format!("the clock of {} differs from this machine's by {offset} s", self.name()),
                "Jobs' times go by the cluster's clock. Correct the one that is wrong.",
            ));
        }
        warnings
    }
}

impl RemoteHost for Remote {
    fn name(&self) -> String {
        self.login.settings.name()
    }

    fn account(&self) -> Result<&Account> {
        self.login.account()
    }

    fn is_logged_in(&self) -> bool {
        self.login.open_connection().is_some()
    }

    fn clock_offset(&self) -> i64 {
        let offset = self.login.latest().map(|connection| connection.clock_offset());
        offset.filter(|offset| offset.abs() >= LEAST_CLOCK_OFFSET).unwrap_or(0)
    }

    fn passes_on(&self, name: &OsStr, options: &Options) -> bool {
        self.login.settings.variables.passes_on(name, options)
    }

    fn check_writable(&self, folder: &Path) -> Result<()> {
        if !self.has_folder(folder)? {
            return Err(self.not_shared(folder));
        }
        let user = &self.account()?.name;
        self.script("[[ -w $1 ]]", &[folder.as_ref()], "")?.map(drop).ok_or_else(|| {
            ErrorKind::InvalidValue.because(format!(
                "{user} can't write in {} on {}",
                folder.display(),
                self.name()
            ))
        })
    }

    fn run_command(&self, program: &str, args: Vec<OsString>) -> Result<Output> {
        let variables = format!("{FORWARDED}=1");
        self.request(&Request {
            program: program.into(),
            args,
            variables,
            timeout: TIMEOUT,
            ..Request::default()
        })
    }
}
