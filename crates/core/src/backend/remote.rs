//! A scheduler that is reached through a login on another machine. Jobs then have that login's user, home and clock.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::Backend;
use crate::error::{ErrorKind, Result};
use crate::job::options::Options;
use crate::sys::process::Output;
use crate::sys::{acl, host};

/// The user who submits the jobs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Account {
    pub uid: u32,
    pub name: String,
    pub home: Option<PathBuf>,
}

impl Account {
    pub fn new(uid: u32, name: String, home: Option<PathBuf>) -> Self {
        Self { uid, name, home }
    }

    pub fn of_this_process() -> Self {
        Self::new(host::uid(), host::user_name(host::uid()), host::home())
    }
}

pub trait RemoteHost: Send + Sync {
    /// For messages.
    fn name(&self) -> String;

    /// It logs in, unless a login has worked before.
    fn account(&self) -> Result<&Account>;

    /// Its clock as last heard of, in seconds since the epoch.
    fn now(&self) -> i64;

    /// Whether a job with these options gets the caller's value of a variable.
    fn passes_on(&self, name: &OsStr, options: &Options) -> bool;

    /// Fails with [`ErrorKind::InvalidValue`] if the remote user can't make files in the folder.
    fn check_writable(&self, folder: &Path) -> Result<()>;

    /// Runs one of the scheduler's commands there, with no input.
    fn run_command(&self, program: &str, args: Vec<OsString>) -> Result<Output>;
}

/// What is the same to ask of any backend, and is this machine's unless the backend is remote.
impl dyn Backend + '_ {
    pub fn account(&self) -> Result<Account> {
        self.remote().map_or_else(|| Ok(Account::of_this_process()), |remote| remote.account().cloned())
    }

    /// The clock that jobs' times go by.
    pub fn now(&self) -> i64 {
        self.remote().map_or_else(host::now, RemoteHost::now)
    }

    /// Whether a job with these options gets the caller's value of a variable.
    pub fn passes_on(&self, name: &OsStr, options: &Options) -> bool {
        self.remote().map_or_else(|| options.exports(name), |remote| remote.passes_on(name, options))
    }

    /// Makes sure that jobs can use a folder that this process has just made. If they run as another user, that one
    /// user gets access to it.
    pub fn share_folder(&self, folder: &Path) -> Result<()> {
        let Some(remote) = self.remote() else { return Ok(()) };
        let (uid, folder) = (remote.account()?.uid, &std::path::absolute(folder).unwrap_or(folder.into()));
        match remote.check_writable(folder) {
            Err(error) if error.kind == ErrorKind::InvalidValue && uid != host::uid() => {
                acl::share(folder, uid).map_err(|why| {
                    error.kind.because(format!("{error} (and it can't be given an ACL for that user: {why})"))
                })?;
                remote.check_writable(folder)
            }
            checked => checked,
        }
    }
}
