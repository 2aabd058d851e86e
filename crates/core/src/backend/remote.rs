//! A scheduler that is reached through a login on another machine. Jobs then have that login's user, home and clock.

use std::ffi::{OsStr, OsString};
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::Backend;
use crate::error::{ErrorKind, Result};
use crate::job::options::Options;
use crate::sys::process::Output;
use crate::sys::{acl, groups, host};

/// The variable that is set for the scheduler's commands on the other machine. One that turns out to be `drmaa` in
/// disguise must not log in once more.
pub const FORWARDED: &str = "DRMAA_FORWARDED";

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

    /// Whether a login is open now.
    fn is_logged_in(&self) -> bool;

    /// The seconds by which its clock was ahead of ours when it was last heard of.
    fn clock_offset(&self) -> i64;

    /// Whether a job with these options gets the caller's value of a variable.
    fn passes_on(&self, name: &OsStr, options: &Options) -> bool;

    /// Fails with [`ErrorKind::InvalidValue`] if the remote user can't make files in the folder.
    fn check_writable(&self, folder: &Path) -> Result<()>;

    /// Runs a command there, with no input.
    fn run_command(&self, program: &str, args: Vec<OsString>) -> Result<Output>;
}

/// What is the same to ask of any backend, and is this machine's unless the backend is remote.
impl dyn Backend + '_ {
    pub fn account(&self) -> Result<Account> {
        self.remote().map_or_else(|| Ok(Account::of_this_process()), |remote| remote.account().cloned())
    }

    /// The clock that jobs' times go by.
    pub fn now(&self) -> i64 {
        host::now() + self.clock_offset()
    }

    pub fn clock_offset(&self) -> i64 {
        self.remote().map_or(0, RemoteHost::clock_offset)
    }

    /// The ids of the groups of one of the scheduler's users, with the primary one first. An unknown user has none.
    pub fn groups_of(&self, user: &str) -> Result<Vec<u32>> {
        let Some(remote) = self.remote() else { return Ok(groups::all(user).unwrap_or_default()) };
        Ok(look_up(remote, "id", ["-G", "--", user])?
            .split_whitespace()
            .filter_map(|id| id.parse().ok())
            .collect())
    }

    pub fn group_name(&self, id: u32) -> Result<Option<String>> {
        let Some(remote) = self.remote() else { return Ok(groups::name(id)) };
        let entry = look_up(remote, "getent", ["--", "group", &id.to_string()])?;
        Ok(entry.split_once(':').map(|(name, _)| name.into()))
    }

    /// Whether a job with these options gets the caller's value of a variable.
    pub fn passes_on(&self, name: &OsStr, options: &Options) -> bool {
        self.remote().map_or_else(|| options.exports(name), |remote| remote.passes_on(name, options))
    }

    /// Makes a folder and its missing parents, with that mode, and gives whether it is new. If it is, and jobs run as
    /// another user, that one user gets access to it. It fails with [`ErrorKind::InvalidValue`] if this process or the
    /// jobs can't use it, and then leaves nothing behind.
    pub fn make_folder(&self, folder: &Path, mode: u32) -> Result<bool> {
        let folder = &std::path::absolute(folder).unwrap_or(folder.into());
        let mut made = Vec::new();
        let make = |each| match DirBuilder::new().mode(mode).create(each) {
            Ok(()) => {
                made.insert(0, each);
                Ok(())
            }
            Err(_) if Path::is_dir(each) => Ok(()),
            Err(error) => {
                Err(ErrorKind::InvalidValue.because(format!("can't create {}: {error}", folder.display())))
            }
        };
        let missing: Vec<_> = folder.ancestors().take_while(|above| !above.is_dir()).collect();
        let created = missing.into_iter().rev().try_for_each(make);
        let parents = made.strip_prefix(&[&**folder]);
        created
            .and_then(|()| self.share_folder(folder, parents))
            .map(|()| parents.is_some())
            .inspect_err(|_| made.iter().for_each(|folder| drop(std::fs::remove_dir(folder))))
    }

    /// `new_parents` is `None` if the folder is not new either. No rights are then changed.
    fn share_folder(&self, folder: &Path, new_parents: Option<&[&Path]>) -> Result<()> {
        let Some(remote) = self.remote() else { return Ok(()) };
        let uid = remote.account()?.uid;
        match (remote.check_writable(folder), new_parents) {
            (Err(error), Some(parents)) if error.kind == ErrorKind::InvalidValue && uid != host::uid() => {
                let opened = parents.iter().try_for_each(|parent| acl::allow_search(parent, uid));
                opened.and_then(|()| acl::share(folder, uid)).map_err(|why| {
                    error.kind.because(format!("{error} (and it can't be given an ACL for that user: {why})"))
                })?;
                remote.check_writable(folder)
            }
            (checked, _) => checked,
        }
    }
}

/// Asks the remote user database. It prints nothing for an unknown name.
fn look_up(remote: &dyn RemoteHost, program: &str, args: [&str; 3]) -> Result<String> {
    let output = remote.run_command(program, args.map(Into::into).into())?;
    match output.status {
        Some(0..=2) => Ok(String::from_utf8_lossy(&output.stdout).into()),
        _ => Err(ErrorKind::Communication.because(format!("{program} gave no answer on {}", remote.name()))),
    }
}
