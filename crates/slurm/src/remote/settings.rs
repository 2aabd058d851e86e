//! The contact's settings for reaching Slurm on another machine.

use std::path::{Path, PathBuf};

use drmaa_core::backend::ContactSettings;
use drmaa_core::error::{ErrorKind, Result, quoted};

use super::variables::Selection;

/// They follow the user's own options, and ssh takes the first value that it is given.
const SSH_OPTIONS: &str = "-T -x -o BatchMode=yes -o ConnectTimeout=15 -o ServerAliveInterval=10 \
                           -o ServerAliveCountMax=3 -o ClearAllForwardings=yes -o RemoteCommand=none";
/// Plain words, which mean the same to any login shell and to `docker exec`. `-p` keeps `BASH_ENV` from being read.
const SHELL: [&str; 3] = ["bash", "--norc", "-p"];

#[derive(Clone, Debug, Default)]
pub struct Settings {
    host: Option<String>,
    /// The program that reaches the other machine, and its arguments.
    command: Vec<String>,
    /// Folders to put before the remote `PATH`.
    pub path: Vec<PathBuf>,
    pub variables: Selection,
}

impl Settings {
    pub const KEYS: [&str; 4] = ["host", "command", "path", "env"];

    /// `None` if the contact names no other machine.
    pub fn of(contact: &ContactSettings) -> Result<Option<Self>> {
        let (mut settings, mut last_key) = (Self::default(), None);
        for (key, value) in contact.settings().filter(|(key, _)| Self::KEYS.contains(key)) {
            let refuse = |takes| contact.refuse(key, value, takes);
            match key {
                "host" if is_host(value) => settings.host = Some(value.into()),
                "host" => return Err(refuse("host=NAME or host=USER@NAME")),
                "command" => {
                    settings.command =
                        shlex::split(value).filter(|words| !words.is_empty()).ok_or_else(|| {
                            refuse("a program and its arguments in command=, with each quote closed")
                        })?
                }
                "path" if value.split(':').all(|folder| folder.starts_with('/')) => {
                    settings.path = value.split(':').map(Into::into).collect()
                }
                "path" => return Err(refuse("absolute folders in path=, with colons between them")),
                _ => {
                    settings.variables = Selection::parse(value)
                        .ok_or_else(|| refuse("names or patterns in env=, with spaces between them"))?
                }
            }
            last_key = Some(key);
        }
        match last_key {
            None => return Ok(None),
            Some(key) if settings.host.is_none() && settings.command.is_empty() => {
                let why = format!("the contact's setting {} needs host= or command=", quoted(key));
                return Err(ErrorKind::InvalidContact.because(why));
            }
            _ if settings.command.is_empty() => settings.command.push("ssh".into()),
            _ => {}
        }
        Ok(Some(settings))
    }

    /// The other machine, for messages.
    pub fn name(&self) -> String {
        self.host.clone().unwrap_or_else(|| quoted(&self.command.join(" ")))
    }

    pub fn is_ssh(&self) -> bool {
        Path::new(&self.command[0]).ends_with("ssh")
    }

    /// The command line that starts a shell there. With `only_shared`, ssh joins a connection that the user has
    /// opened, or fails without trying to log in.
    pub fn argv(&self, only_shared: bool) -> Vec<String> {
        let mut options = Vec::new();
        if self.is_ssh() {
            options.extend(SSH_OPTIONS.split_whitespace());
            options.extend(self.host.as_ref().map(|_| "--"));
        }
        let mut argv = self.command.clone();
        argv.splice(1..1, only_shared.then(|| "-oProxyCommand=false".into()));
        argv.extend(options.into_iter().chain(self.host.as_deref()).chain(SHELL).map(Into::into));
        argv
    }

    /// What a person would type to get there.
    pub fn command_line(&self, options: &[&str]) -> String {
        let (program, own) = self.command.split_at(1);
        let words = program.iter().map(String::as_str).chain(options.iter().copied());
        shlex::try_join(words.chain(own.iter().map(String::as_str)).chain(self.host.as_deref()))
            .unwrap_or_default()
    }
}

/// ssh may put the name into a `ProxyCommand`, which a shell reads.
fn is_host(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.@:/[]%+".contains(c);
    !text.is_empty() && !text.starts_with('-') && text.chars().all(is_plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Option<Settings>> {
        Settings::of(&ContactSettings::new("slurm", text))
    }

    #[test]
    fn only_ssh_gets_its_options() {
        let line = |text| {
            let words = read(text).unwrap().unwrap().argv(false).join("|");
            words.replace(&SSH_OPTIONS.split_whitespace().collect::<Vec<_>>().join("|"), "OPTIONS")
        };
        assert_eq!(line("host=ann@login1"), "ssh|OPTIONS|--|ann@login1|bash|--norc|-p");
        assert_eq!(line("host=h,command=/bin/ssh -F 'a b'"), "/bin/ssh|-F|a b|OPTIONS|--|h|bash|--norc|-p");
        assert_eq!(line("command=kubectl exec -i pod --"), "kubectl|exec|-i|pod|--|bash|--norc|-p");
        assert_eq!(line("command=docker exec -i,host=slurm"), "docker|exec|-i|slurm|bash|--norc|-p");
    }

    #[test]
    fn bad_settings_are_refused() {
        assert!(read("transport=commands").unwrap().is_none());
        for text in [
            "host",
            "host=-oProxyCommand=x",
            "host=a b",
            "host=$(x)",
            "command='",
            "host=h,path=bin",
            "env=A",
            "host=h,env=[",
        ] {
            assert_eq!(read(text).unwrap_err().kind, ErrorKind::InvalidContact, "{text}");
        }
    }
}
