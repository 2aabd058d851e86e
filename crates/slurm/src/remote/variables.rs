//! Which variables a remote job gets. It starts from those of the remote login, since the caller's describe another
//! machine.

use std::ffi::OsStr;

use drmaa_core::job::enclosing;
use drmaa_core::job::options::Options;
use drmaa_core::sys::process::Environment;
use glob::Pattern;

/// These describe the caller's machine or login, so a lone `*` doesn't stand for them.
const OF_THIS_MACHINE: &str = "PATH HOME USER LOGNAME SHELL MAIL HOSTNAME PWD OLDPWD SHLVL _ TMPDIR LD_* SSH_* XDG_* \
                               DBUS_* DISPLAY KRB5CCNAME SLURM_CONF* SLURM_DRMAA_CONF DRMAA_CONTACT DRMAA_EXECUTABLE \
                               DRMAA_LIBRARY_PATH DRMAA_STATE_DIR";
/// These describe the connection, which a job outlives.
const OF_THE_CONNECTION: &str = "SSH_CLIENT SSH_CONNECTION SSH_TTY SSH_AUTH_SOCK SSH_ORIGINAL_COMMAND SSH_USER_AUTH \
                                 XDG_SESSION_* XDG_RUNTIME_DIR DBUS_SESSION_BUS_ADDRESS";

/// The caller's variables that the contact's `env=` asks for.
#[derive(Clone, Debug, Default)]
pub struct Selection(Vec<Pattern>);

impl Selection {
    pub fn parse(text: &str) -> Option<Self> {
        text.split_whitespace().map(|word| Pattern::new(word).ok()).collect::<Option<_>>().map(Self)
    }

    /// Whether a job with these options gets the caller's value.
    pub fn passes_on(&self, name: &OsStr, options: &Options) -> bool {
        let text = name.to_string_lossy();
        let matches = |pattern: &Pattern| {
            pattern.matches(&text)
                && (pattern.as_str() != "*" || !enclosing::is_listed(&text, OF_THIS_MACHINE))
        };
        options.exports(name) && (options.exports_by_name(name) || self.0.iter().any(matches))
    }
}

/// Whether one of the remote login's variables would be wrong in any job.
pub fn is_dropped(name: &OsStr, login: &Environment) -> bool {
    let (name, is_in_job) = (name.to_string_lossy(), || login.iter().any(|(name, _)| name == "SLURM_JOB_ID"));
    enclosing::is_listed(&name, OF_THE_CONNECTION) || enclosing::describes_job(&name) && is_in_job()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_callers_variables_are_sent_only_on_request() {
        let sent = |env, native| {
            let (selection, options) = (Selection::parse(env).unwrap(), Options::parse(native).unwrap());
            let names = ["PATH", "LD_PRELOAD", "MY_A", "OTHER"].into_iter();
            names.filter(|name| selection.passes_on(name.as_ref(), &options)).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(sent("", "--export=ALL"), "");
        assert_eq!(sent("*", ""), "MY_A OTHER");
        assert_eq!(sent("MY_* PATH", ""), "PATH MY_A");
        assert_eq!(sent("MY_*", "--export=OTHER"), "OTHER");
        assert_eq!(sent("*", "--export=ALL,PATH,OTHER=1"), "PATH MY_A");
        assert_eq!(sent("*", "--export=NONE"), "");
    }
}
