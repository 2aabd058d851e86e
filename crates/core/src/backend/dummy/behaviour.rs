//! What a test scripts for a dummy job, as `key=value,...`.

use std::time::Duration;

use crate::error::{ErrorKind, Result, quoted};
use crate::job::{Cause, Outcome};
use crate::sys::signal;

#[derive(Clone, Copy, Debug)]
pub struct Behaviour {
    pub queue: Duration,
    pub run: Duration,
    /// `None`: it vanishes instead of ending.
    pub outcome: Option<Outcome>,
    /// Its submission fails so.
    pub refusal: Option<ErrorKind>,
    /// The scheduler is unreachable for this long after its submission.
    pub outage: Duration,
}

impl Default for Behaviour {
    fn default() -> Self {
        let zero = Duration::ZERO;
        Self { queue: zero, run: zero, outcome: Some(Outcome::exited(0)), refusal: None, outage: zero }
    }
}

pub const KEYS: &str = "exit=0..255, signal=NAME, queue=SECONDS, run=SECONDS, outage=SECONDS, \
                        end=vanish|abort|timeout|oom|node-failure and refuse=denied|later";

impl Behaviour {
    /// `None` if the key or the value is not one of [`KEYS`].
    pub fn set(&mut self, key: &str, value: &str) -> Option<()> {
        let seconds =
            || Duration::try_from_secs_f64(value.parse().ok().filter(|seconds| *seconds < 1e9)?).ok();
        match (key, value.to_ascii_lowercase().as_str()) {
            ("exit", _) => self.outcome = Some(Outcome::exited(value.parse().ok()?)),
            ("signal", _) => self.outcome = Some(Outcome::signalled(signal::number(value)?, Cause::Finished)),
            ("queue", _) => self.queue = seconds()?,
            ("run", _) => self.run = seconds()?,
            ("outage", _) => self.outage = seconds()?,
            ("end", "vanish") => self.outcome = None,
            ("end", "abort") => self.outcome = Some(Outcome::aborted(Cause::LaunchFailure)),
            ("end", "timeout") => self.outcome = Some(Outcome::signalled(libc::SIGTERM, Cause::TimedOut)),
            ("end", "oom") => self.outcome = Some(Outcome::signalled(libc::SIGKILL, Cause::OutOfMemory)),
            ("end", "node-failure") => {
                self.outcome = Some(Outcome::signalled(libc::SIGKILL, Cause::NodeFailure))
            }
            ("refuse", "denied") => self.refusal = Some(ErrorKind::Denied),
            ("refuse", "later") => self.refusal = Some(ErrorKind::TryLater),
            _ => return None,
        }
        Some(())
    }

    /// This behaviour with a script on top.
    pub fn with(mut self, script: &str) -> Result<Self> {
        for (key, value) in crate::backend::ContactSettings::parse_settings(script) {
            self.set(&key, &value).ok_or_else(|| {
                let setting = quoted(&format!("{key}={value}"));
                ErrorKind::InvalidValue
                    .because(format!("bad setting {setting} for a dummy job; it takes {KEYS}"))
            })?;
        }
        Ok(self)
    }
}
