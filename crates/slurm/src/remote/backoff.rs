//! When the next login may be tried. Sites ban an address after a few refused logins.

use std::time::{Duration, Instant};

/// ssh's words when the server, or its own check of the server, has said no.
const REFUSED: [&str; 5] = [
    "permission denied (",
    "too many authentication failures",
    "host key verification failed",
    "password change required",
    "account is currently not available",
];
/// Its words when it got no server to ask.
const UNREACHABLE: [&str; 4] =
    ["connect to host", "could not resolve hostname", "exchange_identification", "during banner exchange"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    Refused,
    Unreachable,
    /// It may be either.
    Unclear,
}

impl Failure {
    pub fn of(message: &str) -> Self {
        let message = message.to_lowercase();
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        match () {
            () if mentions(&REFUSED) => Self::Refused,
            () if mentions(&UNREACHABLE) => Self::Unreachable,
            () => Self::Unclear,
        }
    }

    /// The pause after this many failures in a row.
    fn pause(self, count: u32) -> Duration {
        let (first, factor, longest) = match self {
            Self::Refused => (300, 2, 1800),
            Self::Unreachable => (1, 2, 30),
            Self::Unclear => (1, 4, 300),
        };
        Duration::from_secs((first * u64::pow(factor, count.min(10) - 1)).min(longest))
    }
}

/// The last failure, and the pause that follows it.
#[derive(Clone, Debug)]
pub struct Backoff {
    pub failure: Failure,
    pub message: String,
    count: u32,
    until: Instant,
}

impl Backoff {
    pub fn after(earlier: Option<&Self>, message: String) -> Self {
        let failure = Failure::of(&message);
        let count =
            earlier.filter(|earlier| earlier.failure == failure).map_or(1, |earlier| earlier.count + 1);
        Self { failure, message, count, until: Instant::now() + failure.pause(count) }
    }

    /// For the last of this many logins in a row that have broken before any command ran.
    pub fn after_breaks(count: u32) -> Self {
        let (failure, message) =
            (Failure::Unreachable, "its connections break at their first command".into());
        Self { failure, message, count, until: Instant::now() + failure.pause(count) }
    }

    /// `None` once it is over.
    pub fn time_left(&self) -> Option<Duration> {
        self.until.checked_duration_since(Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_and_are_long_after_a_refusal() {
        let pauses = |message| [1, 2, 3, 1000].map(|count| Failure::of(message).pause(count).as_secs());
        assert_eq!(pauses("ann@login1: Permission denied (publickey)."), [300, 600, 1200, 1800]);
        assert_eq!(pauses("ssh: connect to host login1 port 22: Connection refused"), [1, 2, 4, 30]);
        assert_eq!(pauses("Connection closed by 10.0.0.1 port 22"), [1, 4, 16, 300]);
    }
}
