//! Keeps one connection open, and logs in again when it has broken.

use std::collections::BTreeMap;
use std::env::{join_paths, split_paths};
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use drmaa_core::backend::Account;
use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::job::script::bash_can_export;
use drmaa_core::sys::executable;
use drmaa_core::sys::process::Environment;
use drmaa_core::sys::sync::{Mutex, PerProcess};
use once_cell::race::OnceBox;

use super::backoff::{Backoff, Failure};
use super::connection::{Answer, Connection};
use super::protocol::{self, Request};
use super::settings::Settings;
use super::variables;
use crate::transport::commands::steers_commands;
use crate::transport::installation::COMMAND_FOLDERS;

/// After a refusal, a connection that the user has opened is looked for this often.
const SHARED_INTERVAL: Duration = Duration::from_secs(5);

/// So many logins in a row may break before any command has run, without a pause after them.
const FREE_BREAKS: u32 = 2;

/// The attempts with one command line and agent.
#[derive(Clone, Default)]
struct Attempts {
    backoff: Option<Backoff>,
    last: Option<Instant>,
}

/// It is held during a login, so it is not one of the locks that `fork` waits for, and a child has its own.
type Turn = PerProcess<Arc<std::sync::Mutex<()>>>;

/// All of the process's sessions keep to one back-off, and so do the children that it forks.
static ATTEMPTS: Mutex<BTreeMap<Vec<OsString>, (Attempts, Turn)>> = Mutex::new(BTreeMap::new());

pub struct Login {
    pub settings: Settings,
    program: PathBuf,
    environment: Environment,
    current: Mutex<PerProcess<Option<Arc<Connection>>>>,
    /// How many logins in a row have broken before any command ran, and the pause for that.
    breaks: Mutex<(u32, Option<Backoff>)>,
    /// Whom the first login reached.
    account: OnceBox<Account>,
}

impl Login {
    /// The first call that needs the other side logs in.
    pub fn new(settings: Settings) -> Result<Self> {
        let name = settings.argv(false).remove(0);
        let found = match name.contains('/') {
            true => std::path::absolute(&name).ok().filter(|path| executable::is_program(path)),
            false => executable::on_path(&name),
        };
        let program = found.ok_or_else(|| {
            ErrorKind::Init
                .because(format!("can't reach {}: there is no program {name} here", settings.name()))
        })?;
        // A jump host's ssh doesn't get `BatchMode`. It has no terminal to ask on, and this takes its other way.
        let mut environment: Environment =
            std::env::vars_os().filter(|(name, _)| name != "SSH_ASKPASS_REQUIRE").collect();
        environment.push(("SSH_ASKPASS_REQUIRE".into(), "never".into()));
        Ok(Self {
            settings,
            program,
            environment,
            current: Mutex::default(),
            breaks: Mutex::default(),
            account: OnceBox::new(),
        })
    }

    pub fn account(&self) -> Result<&Account> {
        match self.account.get() {
            Some(account) => Ok(account),
            None => self.connection().and_then(|_| self.account()),
        }
    }

    /// The latest connection, which may have ended.
    pub fn latest(&self) -> Option<Arc<Connection>> {
        self.current.lock().get().clone()
    }

    pub fn open_connection(&self) -> Option<Arc<Connection>> {
        self.latest().filter(|connection| connection.is_open())
    }

    /// An error means that nothing was sent. It is retryable if this is an outage, after a login that worked.
    pub fn connection(&self) -> Result<Arc<Connection>> {
        if let Some(connection) = self.open_connection() {
            return Ok(connection);
        }
        let agent = self.environment.iter().filter(|(name, _)| name == "SSH_AUTH_SOCK");
        let key: Vec<_> =
            self.argv(false).into_iter().chain(agent.map(|(_, socket)| socket.clone())).collect();
        let turn = ATTEMPTS.lock().entry(key.clone()).or_default().1.get().clone();
        let _turn = turn.lock();
        if let Some(connection) = self.open_connection() {
            return Ok(connection);
        }
        let was_useless = self.latest().is_some_and(|broken| !broken.has_served());
        let (breaks, pause) = if was_useless { self.breaks.lock().clone() } else { (0, None) };
        if let Some(pause) = pause.filter(|pause| pause.time_left().is_some()) {
            return Err(self.error(&pause));
        }
        let mut attempts = ATTEMPTS.lock()[&key].0.clone();
        let result = self.log_in_unless_paused(&mut attempts);
        ATTEMPTS.lock().entry(key).or_default().0 = attempts;
        let connection = Arc::new(result?);
        // This counts the new login too. It is forgotten if that runs a command.
        *self.breaks.lock() =
            (breaks + 1, (breaks >= FREE_BREAKS).then(|| Backoff::after_breaks(breaks + 1 - FREE_BREAKS)));
        let earlier = self.current.lock().get().replace(connection.clone());
        drop(earlier);
        Ok(connection)
    }

    fn log_in_unless_paused(&self, attempts: &mut Attempts) -> Result<Connection> {
        let pause = attempts.backoff.clone().filter(|backoff| backoff.time_left().is_some());
        if let Some(backoff) = &pause {
            let is_due = attempts.last.is_none_or(|last| last.elapsed() > SHARED_INTERVAL);
            if !(is_due && backoff.failure == Failure::Refused && self.settings.is_ssh()) {
                return Err(self.error(backoff));
            }
        }
        let result = self.log_in(pause.is_some());
        attempts.last = Some(Instant::now());
        match result {
            Ok(connection) => {
                attempts.backoff = None;
                Ok(connection)
            }
            Err(message) => {
                let backoff = pause.unwrap_or_else(|| Backoff::after(attempts.backoff.as_ref(), message));
                Err(self.error(attempts.backoff.insert(backoff)))
            }
        }
    }

    fn argv(&self, only_shared: bool) -> Vec<OsString> {
        let arguments = self.settings.argv(only_shared).into_iter().skip(1).map(Into::into);
        [self.program.clone().into()].into_iter().chain(arguments).collect()
    }

    fn log_in(&self, only_shared: bool) -> Result<Connection, String> {
        log::debug!("logging in to {}", self.settings.name());
        let connection = Connection::open(&self.argv(only_shared), &self.environment)?;
        self.set_up(&connection)?;
        let greeting = &connection.greeting;
        let account =
            Account::new(greeting.uid, greeting.user.clone(), greeting.variable("HOME").map(Into::into));
        match self.account.get_or_init(|| account.into()) {
            first if first.uid == greeting.uid => Ok(connection),
            first => {
                Err(format!("the session's jobs are {}'s, and this login is {}'s", first.name, greeting.user))
            }
        }
    }

    /// Gives the remote shell its `PATH`, takes variables away from it, and checks that it serves requests.
    fn set_up(&self, connection: &Connection) -> Result<(), String> {
        let greeting = &connection.greeting;
        let login: Vec<_> = split_paths(greeting.variable("PATH").unwrap_or_default()).collect();
        // Debian's /etc/profile replaces PATH, and drops what the startup file of the user's own shell has added.
        let dropped = split_paths(&greeting.first_path).filter(|folder| !login.contains(folder));
        let folders: Vec<_> =
            self.settings.path.iter().cloned().chain(dropped).chain(login.clone()).collect();
        let path = join_paths(&folders).map_err(|error| error.to_string())?;
        let searched = folders.iter().filter(|folder| folder.is_absolute()).map(|folder| folder.as_os_str());
        let usual = COMMAND_FOLDERS.into_iter().chain(["/bin"]).map(OsStr::new);
        connection.write(&protocol::encode([&*path].into_iter().chain(searched).chain(usual)))?;

        let names = greeting.environment.iter().map(|(name, _)| &**name).filter(|name| bash_can_export(name));
        let unwanted =
            names.filter(|name| steers_commands(name) || variables::is_dropped(name, &greeting.environment));
        connection.write(&protocol::encode(unwanted))?;

        match connection.ask(&Request::find("sbatch"), &|_| false) {
            Answer::Lost(why) | Answer::NotStarted(why) => Err(why),
            Answer::NoSuchProgram => {
                Err("sbatch is not on PATH there; give its folder with path= in the contact".into())
            }
            _ => Ok(()),
        }
    }

    fn error(&self, backoff: &Backoff) -> Error {
        let mut message =
            format!("can't log in to {}: {}", self.settings.name(), backoff.message.trim_end_matches('.'));
        if backoff.failure == Failure::Refused {
            let minutes = backoff.time_left().unwrap_or_default().as_secs().div_ceil(60);
            message += &format!("; this process makes no other attempt for {minutes} min");
            if self.settings.is_ssh() && backoff.message.contains("Permission denied") {
                let command = self.settings.command_line(&["-fNM"]);
                message += &format!(
                    ". For a login that asks questions, set ControlPath in ssh's configuration and run {command}"
                );
            }
        }
        let error = ErrorKind::Communication.because(message);
        if backoff.failure == Failure::Refused || self.account.get().is_none() {
            error
        } else {
            error.retryable()
        }
    }
}
