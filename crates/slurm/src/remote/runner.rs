//! The other machine as the commands transport's [`Runner`].

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use drmaa_core::backend::FORWARDED;
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::sys::host;
use drmaa_core::sys::process::{Environment, Output};

use super::Remote;
use super::connection::{Answer, Connection};
use super::protocol::{Action, Request};
use crate::errors::VERDICT;
use crate::transport::commands::QUERY_VARIABLES;
use crate::transport::runner::{Runner, Sbatch};
use crate::transport::{refusal, wrapper};

/// How soon a wrapper that a site puts in `sbatch`'s place is noticed.
const WRAPPER_MAX_AGE: Duration = Duration::from_secs(10);
/// As [`wrapper::is_wrapper`] judges it.
const IS_OWN_SBATCH: &str =
    r#"LC_ALL=C; read -r -N 4 start <"$1" && [[ $start == $'\177ELF' ]] && grep -qaF -- "$2" "$1""#;

impl Remote {
    fn submits_directly(&self, connection: &Connection) -> Result<bool> {
        let check = || {
            let Some(sbatch) = self.find("sbatch")? else { return Ok(false) };
            Ok(self.script(IS_OWN_SBATCH, &[sbatch.as_ref(), VERDICT.as_ref()], "")?.is_some())
        };
        let greeting = &connection.greeting;
        Ok(greeting.has_setsid
            && !wrapper::maps_users(&greeting.uid_map)
            && self.is_own_sbatch.get(WRAPPER_MAX_AGE, check)?)
    }
}

impl Runner for Remote {
    fn find(&self, program: &str) -> Result<Option<PathBuf>> {
        match self.ask(&Request::find(program), &|_| false)?.0 {
            Answer::Found(path) => Ok(Some(path.into())),
            Answer::Lost(why) | Answer::NotStarted(why) => Err(self.broken(&why).retryable()),
            _ => Ok(None),
        }
    }

    fn environment(&self) -> &Environment {
        const { &Vec::new() }
    }

    fn read(&self, file: &Path) -> Option<Vec<u8>> {
        self.script(r#"cat -- "$1""#, &[file.as_ref()], "").ok()?
    }

    fn run(&self, program: &str, args: Vec<OsString>, timeout: Duration) -> Result<Output> {
        let variables =
            QUERY_VARIABLES.map(|(name, value)| format!("{name}={value} ")).concat() + FORWARDED + "=1";
        self.request(&Request { program: program.into(), args, variables, timeout, ..Request::default() })
    }

    fn sbatch(&self, sbatch: Sbatch) -> Result<(Output, bool)> {
        // If it can't be told, the job is looked at afterwards, which is always right.
        let is_direct = self.submits_directly(&*self.login.connection()?).unwrap_or(false);
        let request = Request {
            program: "sbatch".into(),
            args: sbatch.args,
            action: if is_direct { Action::Submit } else { Action::SubmitByWrapper },
            input: sbatch.script.trim_end_matches('\n').into(),
            folder: std::env::current_dir().unwrap_or("/".into()).into(),
            umask: Some(host::umask().ok_or_else(|| ErrorKind::Internal.because("the umask can't be read"))?),
            timeout: sbatch.timeout,
            ..Request::default()
        };
        let (answer, connection) = self.ask(&request, &refusal::is_retrying)?;
        if matches!(answer, Answer::Lost(_) | Answer::GivenUp(_)) {
            self.in_flight.add(sbatch.tag, &connection, Instant::now(), sbatch.timeout);
        }
        let unanswered = |stderr| Output { stderr, timed_out: true, ..Output::default() };
        let output = match answer {
            Answer::Lost(why) => unanswered(self.broken(&why).message),
            Answer::GivenUp(_) if !self.end_submission(sbatch.tag) => {
                unanswered("it could not be stopped".into())
            }
            answer => self.output_of("sbatch", answer).map_err(Error::retryable)?,
        };
        Ok((output, is_direct))
    }
}
