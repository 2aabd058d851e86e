//! `mpitile`'s command line, in which its own options are mixed with the launcher's.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use drmaa_core::error::quoted;

use crate::tiling::Master;
use crate::tiling::launch::{Launcher, Segment};

#[derive(Debug, Default, PartialEq)]
pub struct Arguments {
    pub segments: Vec<Segment>,
    pub master: Option<Master>,
    /// 0 for the sum of all ranks.
    pub tile_size: u64,
    pub lock_id: Option<String>,
    pub lock_dir: Option<PathBuf>,
    pub is_static: bool,
    pub evaluation: Option<u64>,
    pub parameters_file: Option<PathBuf>,
    pub patience: Option<Duration>,
    pub launcher: Launcher,
}

/// Why there is nothing to run.
#[derive(Debug, PartialEq)]
pub enum Stop {
    Help,
    Usage(String),
    /// A number below its range.
    TooSmall(String),
    SecondSeparator,
}

/// Dakota's options, which any unique prefix of the long name stands for.
const OPTIONS: [(&str, &str); 8] = [
    ("-m", "--dedicated-master"),
    ("-t", "--tile-size"),
    ("-u", "--lock-id"),
    ("-l", "--lock-dir"),
    ("-s", "--static-scheduling"),
    ("-e", "--eval-num"),
    ("-p", "--params-file"),
    ("-h", "--help"),
];
const RANKS: [&str; 5] = ["-n", "-np", "-c", "--n", "--np"];
/// The launchers' options that are followed by one value, and by two, after one dash or two.
const ONE_VALUE: &str = "H N x am app bind-to cartofile cf cpu-bind cpu-list cpu-set cpus-per-proc cpus-per-rank \
    cpus-per-task debugger default-hostfile display export gpus gres hnp host hostfile launch-agent machinefile map-by \
    max-restarts max-vm-size mem mem-per-cpu mpi npernode npersocket ompi-server output output-filename path personality \
    ppr prefix preload-files rank-by rankfile report-events report-pid report-uri rf stdin time timeout tune wd wdir \
    xml-file xterm";
const TWO_VALUES: &str = "mca gmca omca pmixmca prtemca";

impl Arguments {
    pub fn parse(words: &[OsString]) -> Result<Self, Stop> {
        let mut arguments = Self::default();
        for words in words.split(|word| word == ":") {
            let segment = arguments.segment(words)?;
            arguments.segments.push(segment);
        }
        Ok(arguments)
    }

    /// Options end at `--`, or at the first word that can only be the program.
    fn segment(&mut self, words: &[OsString]) -> Result<Segment, Stop> {
        let (mut rest, after) = match words.split(|word| word == "--").collect::<Vec<_>>()[..] {
            [all] => (all, None),
            [before, after] => (before, Some(after)),
            _ => return Err(Stop::SecondSeparator),
        };
        let (mut ranks, mut options) = (None, Vec::new());
        while let [word, following @ ..] = rest
            && is_option(word)
        {
            let (name, attached) = split(word);
            let mut taken = 1;
            if let Some(name) = self.own_name(name)? {
                let mut value = || {
                    taken += usize::from(attached.is_none());
                    let value = attached.or(following.first().map(OsString::as_os_str));
                    value.ok_or_else(|| Stop::Usage(format!("{name} needs a value")))
                };
                match name {
                    "-np" => ranks = Some(number(name, value()?, 1)?),
                    _ => self.set(name, attached, value)?,
                }
            } else {
                let is_listed =
                    |list: &str| list.split(' ').any(|known| known == name.trim_start_matches('-'));
                // The word after an unknown option may be its value, until the program is due.
                let may_have_value = (ranks.is_none() || after.is_some())
                    && following.first().is_some_and(|next| !is_option(next));
                taken += match attached {
                    Some(_) => 0,
                    None if is_listed(TWO_VALUES) => 2,
                    None => usize::from(is_listed(ONE_VALUE) || may_have_value),
                };
                options.extend(rest.iter().take(taken).cloned());
            }
            rest = rest.get(taken..).unwrap_or_default();
        }
        let command = [rest, after.unwrap_or_default()].concat();
        let place = if self.segments.is_empty() { "" } else { " after `:`" };
        let ranks = ranks.ok_or_else(|| Stop::Usage(format!("-np N must come before the program{place}")))?;
        if command.is_empty() {
            return Err(Stop::Usage(format!("there is no program{place}")));
        }
        Ok(Segment { ranks, options, command })
    }

    /// The full name, if the option is ours. Only the first segment takes more than the number of ranks.
    fn own_name(&self, name: &str) -> Result<Option<&'static str>, Stop> {
        if RANKS.contains(&name) {
            return Ok(Some("-np"));
        }
        let matching =
            OPTIONS.iter().filter(|(short, long)| name == *short || name.len() > 2 && long.starts_with(name));
        let exact = ["--wait", "--launcher"].into_iter().filter(|long| name == *long);
        match matching.map(|(_, long)| *long).chain(exact).collect::<Vec<_>>()[..] {
            _ if !self.segments.is_empty() => Ok(None),
            [] => Ok(None),
            [only] => Ok(Some(only)),
            ref several => Err(Stop::Usage(format!("{name} could be {}", several.join(" or ")))),
        }
    }

    fn set<'a>(
        &mut self,
        name: &str,
        attached: Option<&OsStr>,
        value: impl FnOnce() -> Result<&'a OsStr, Stop>,
    ) -> Result<(), Stop> {
        match name {
            "--help" => return Err(Stop::Help),
            "--static-scheduling" if attached.is_some() => {
                return Err(Stop::Usage(format!("{name} takes no value")));
            }
            "--static-scheduling" => self.is_static = true,
            "--wait" => {
                let seconds = attached.map(|seconds| number(name, seconds, 0)).transpose()?;
                self.patience = Some(seconds.map_or(Duration::MAX, Duration::from_secs));
            }
            "--dedicated-master" => {
                self.master = Some(choice(name, value()?, [("NODE", Master::Node), ("TILE", Master::Tile)])?)
            }
            "--launcher" => {
                self.launcher =
                    choice(name, value()?, [("mpirun", Launcher::Mpirun), ("srun", Launcher::Srun)])?
            }
            "--tile-size" => self.tile_size = number(name, value()?, 0)?,
            // Its range matters only with static scheduling.
            "--eval-num" => self.evaluation = Some(number(name, value()?, i64::MIN)?),
            "--lock-id" => self.lock_id = Some(value()?.to_string_lossy().into()),
            "--lock-dir" => self.lock_dir = Some(value()?.into()),
            _ => self.parameters_file = Some(value()?.into()),
        }
        Ok(())
    }
}

fn is_option(word: &OsStr) -> bool {
    word.len() > 1 && word.as_bytes().starts_with(b"-")
}

/// An option's name, and the value in `--name=value`, `-n4` or `-mNODE`. `-mca` is one name.
fn split(word: &OsStr) -> (&str, Option<&OsStr>) {
    let bytes = word.as_bytes();
    let digits = bytes.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let (name, value) = match bytes.iter().position(|byte| *byte == b'=') {
        Some(at) => (&bytes[..at], Some(&bytes[at + 1..])),
        None if matches!(bytes, b"-mNODE" | b"-mTILE") => (&bytes[..2], Some(&bytes[2..])),
        None => match bytes.split_at(bytes.len() - digits) {
            (name @ (b"-n" | b"-np" | b"-c" | b"-t" | b"-e" | b"-u"), value @ [_, ..]) => (name, Some(value)),
            _ => (bytes, None),
        },
    };
    (str::from_utf8(name).unwrap_or_default(), value.map(OsStr::from_bytes))
}

/// A negative number that `least` allows comes as 0.
fn number(name: &str, value: &OsStr, least: i64) -> Result<u64, Stop> {
    let text = value.to_string_lossy();
    match text.parse::<i64>() {
        Ok(number) if number >= least => Ok(number.max(0) as u64),
        Ok(number) => Err(Stop::TooSmall(format!("{name} is {number}; it must be at least {least}"))),
        Err(_) => Err(Stop::Usage(format!("{name} takes a whole number, not {}", quoted(&text)))),
    }
}

fn choice<T>(name: &str, value: &OsStr, choices: [(&str, T); 2]) -> Result<T, Stop> {
    let usage = format!(
        "{name} takes {} or {}, not {}",
        choices[0].0,
        choices[1].0,
        quoted(&value.to_string_lossy())
    );
    choices.into_iter().find(|(word, _)| value == *word).map(|(_, choice)| choice).ok_or(Stop::Usage(usage))
}
