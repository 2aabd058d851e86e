//! What the library and the remote bash say to each other. `server.bash` is the other side.
//!
//! A request is a line with its length, and then that many bytes: words with a space between them. Each word is `=`
//! and its bytes, of which all but the plainest are written as `\xHH`.
//!
//! A reply is `MARKER KIND TIME LENGTH` between two NULs, that many bytes, and the marker again. The bytes are the
//! request's number, a space, and the text. The marker is random, so whatever else reaches the stream is passed over.
//!
//! | Kind | Text |
//! |---|---|
//! | `variable`, `greeting` | At the start: `NAME=VALUE`, and a [`Greeting`] |
//! | `error` | A line of the command's stderr |
//! | `exited` | An [`Exit`] |
//! | `output` | Its stdout, if that is not in the `Exit`. The two may come in either order |
//! | `killed` | None: it ran for too long |
//! | `late`, `missing` | None: it was not run, as the request came too late or there is no such program |
//! | `found` | The program's path |

use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use drmaa_core::job::script::quote;
use drmaa_core::sys::process::Environment;

/// Longer text between two NULs is no reply's head.
const MAX_HEAD: u64 = 4096;

/// What to do with a program. The children that a wrapper leaves behind are not waited for.
#[derive(Clone, Copy, Default)]
pub enum Action {
    /// The program is only looked for.
    Find,
    /// It counts as a site's wrapper if it is a script.
    #[default]
    Run,
    /// It is Slurm's own `sbatch`.
    Submit,
    /// It may be a wrapper in the place of `sbatch`.
    SubmitByWrapper,
}

impl Action {
    pub fn is_submission(self) -> bool {
        matches!(self, Self::Submit | Self::SubmitByWrapper)
    }
}

/// A command to run there.
#[derive(Clone, Default)]
pub struct Request {
    pub program: String,
    pub args: Vec<OsString>,
    pub action: Action,
    /// It gets a line break at its end.
    pub input: String,
    /// `NAME=VALUE` words of the library's own, with nothing in them that a shell expands.
    pub variables: String,
    /// Where to run it. Without that folder, it runs in the home.
    pub folder: OsString,
    pub umask: Option<u32>,
    pub timeout: Duration,
}

impl Request {
    pub fn find(program: &str) -> Self {
        Self { program: program.into(), action: Action::Find, ..Self::default() }
    }

    /// `latest_start` is by the remote clock.
    pub fn encode(&self, number: u64, latest_start: i64) -> Vec<u8> {
        let action = match self.action {
            Action::Find => "find",
            Action::Run => "run",
            Action::Submit => "submit",
            Action::SubmitByWrapper => "wrapper",
        };
        let head = [
            number.to_string(),
            action.into(),
            latest_start.to_string(),
            self.timeout.as_secs().to_string(),
            self.umask.map_or(String::new(), |umask| format!("{umask:o}")),
        ];
        let rest = [&*self.folder, self.variables.as_ref(), self.input.as_ref(), self.program.as_ref()];
        encode(head.iter().map(OsStr::new).chain(rest).chain(self.args.iter().map(OsString::as_os_str)))
    }
}

pub fn encode<'a>(words: impl IntoIterator<Item = &'a OsStr>) -> Vec<u8> {
    // Before version 5, bash takes a length of 0 for none.
    let mut body = vec![b' '];
    for word in words {
        body.extend(b" =");
        for &byte in word.as_bytes() {
            if byte.is_ascii_alphanumeric() || b"-_./=,:%$'\"".contains(&byte) {
                body.push(byte);
            } else {
                let _ = write!(body, "\\x{byte:02x}");
            }
        }
    }
    [format!("{}\n", body.len()).into_bytes(), body].concat()
}

/// What a new bash reads first. It is one command, so bash reads no further. The blank lines are for a startup file
/// that asks a question.
pub fn login_script(name: &str) -> String {
    let (server, login) = (quote(include_bytes!("server.bash")), include_str!("login.bash"));
    format!("{}{{\ndrmaa_name={name} drmaa_server={server}\n{login}exit\n}}\n", "\n".repeat(20))
}

/// The marker of the shell with this name.
pub fn marker(name: &str) -> String {
    format!("{name}/")
}

#[derive(Debug, PartialEq)]
pub struct Reply {
    pub number: u64,
    pub kind: String,
    /// The remote clock.
    pub time: i64,
    pub text: Vec<u8>,
}

/// The next reply, or `None` at the end of the stream. `noise` gets all that comes before it.
pub fn read_reply(
    stream: &mut impl BufRead,
    marker: &str,
    mut noise: impl FnMut(&[u8]),
) -> io::Result<Option<Reply>> {
    let garbled = || io::Error::other("something else wrote into a reply");
    let mut head = Vec::new();
    while !head.starts_with(marker.as_bytes()) {
        noise(&head);
        head.clear();
        if stream.take(MAX_HEAD).read_until(0, &mut head)? == 0 {
            return Ok(None);
        }
    }
    if head.pop() != Some(0) {
        return Ok(None);
    }
    let head = String::from_utf8_lossy(&head);
    let [_, kind, time, length] = head.split(' ').collect::<Vec<_>>()[..] else {
        return Err(garbled());
    };
    let (Ok(time), Ok(length)) = (time.parse(), length.parse::<u32>()) else { return Err(garbled()) };
    let (mut body, whole) = (Vec::new(), u64::from(length) + marker.len() as u64);
    if (stream.take(whole).read_to_end(&mut body)? as u64) < whole {
        return Ok(None);
    }
    let (number, text) = body.strip_suffix(marker.as_bytes()).and_then(split_number).ok_or_else(garbled)?;
    Ok(Some(Reply { number, kind: kind.into(), time, text: text.into() }))
}

/// A number, and what follows the space after it.
fn split_number<T: std::str::FromStr>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let mut parts = bytes.splitn(2, |byte| *byte == b' ');
    Some((str::from_utf8(parts.next()?).ok()?.parse().ok()?, parts.next().unwrap_or_default()))
}

/// `PID STDERR`, the marker, `STATUS`, and perhaps a space and `STDOUT`.
#[derive(Debug, PartialEq)]
pub struct Exit<'a> {
    pub pid: u32,
    /// What followed the last line break.
    pub stderr: &'a [u8],
    pub status: i32,
    pub stdout: Option<&'a [u8]>,
}

impl<'a> Exit<'a> {
    pub fn parse(text: &'a [u8], marker: &str) -> Option<Self> {
        let (pid, text) = split_number(text)?;
        let (stderr, rest) =
            text.split_at(text.windows(marker.len()).position(|bytes| bytes == marker.as_bytes())?);
        let (status, stdout) = split_number(&rest[marker.len()..])?;
        Some(Self { pid, stderr, status, stdout: rest.contains(&b' ').then_some(stdout) })
    }
}

/// What the remote bash tells of itself when it starts.
#[derive(Debug, Default)]
pub struct Greeting {
    pub uid: u32,
    pub user: String,
    pub hostname: String,
    /// It changes when the machine starts again.
    pub boot_id: String,
    /// Whether each command gets a session of its own.
    pub has_setsid: bool,
    /// `PATH` before the profile ran.
    pub first_path: OsString,
    /// The text of `/proc/self/uid_map`.
    pub uid_map: String,
    /// The login's variables.
    pub environment: Environment,
}

impl Greeting {
    pub fn parse(text: &[u8], environment: Environment) -> Option<Self> {
        let lines: Vec<_> = text.splitn(7, |byte| *byte == b'\n').map(OsStr::from_bytes).collect();
        let line = |position: usize| lines.get(position).copied().unwrap_or_default();
        let word = |position| line(position).to_string_lossy().into_owned();
        Some(Self {
            uid: word(0).parse().ok()?,
            user: word(usize::from(!line(1).is_empty())),
            hostname: word(2),
            boot_id: word(3),
            has_setsid: !line(4).is_empty(),
            first_path: line(5).into(),
            uid_map: word(6),
            environment,
        })
    }

    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.environment
            .iter()
            .find(|(other, value)| other == name && !value.is_empty())
            .map(|(_, value)| &**value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(stream: &str) -> io::Result<Option<Reply>> {
        read_reply(&mut stream.as_bytes(), "MARK", |_| {})
    }

    #[test]
    fn an_exit_tells_no_output_from_output_that_is_still_to_come() {
        let exit = |stderr, stdout| Some(Exit { pid: 41, stderr, status: 3, stdout });
        assert_eq!(Exit::parse(b"41 a bMARK3 c d", "MARK"), exit(b"a b", Some(b"c d")));
        assert_eq!(Exit::parse(b"41 MARK3 ", "MARK"), exit(b"", Some(b"")));
        assert_eq!(Exit::parse(b"41 MARK3", "MARK"), exit(b"", None));
    }

    #[test]
    fn noise_is_passed_over_between_replies_and_refused_inside_one() {
        let reply = Reply { number: 7, kind: "output".into(), time: 99, text: b"a\nb".into() };
        assert_eq!(read("Welcome!\n7 output\0MARK output 99 5\x007 a\nbMARK").unwrap(), Some(reply));
        assert_eq!(read("\0MARK output 99 5\x007 a").unwrap(), None);
        assert!(read("\0MARK output 99 5\x007 a\nWelcome!\nbMARK").is_err());
    }
}
