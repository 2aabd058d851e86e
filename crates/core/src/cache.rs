//! A value that is costly to get, kept for as long as it is fresh enough.

use std::time::{Duration, Instant};

use crate::error::Result;
use crate::sys::sync::Mutex;

/// No lock is held while the value is fetched, so two threads may fetch it at once.
#[derive(Debug)]
pub struct Cached<T>(Mutex<Option<(Instant, T)>>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> Cached<T> {
    /// The kept value if it is younger than `max_age`, and otherwise a new one from `fetch`.
    pub fn get(&self, max_age: Duration, fetch: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(value) = self.peek(max_age) {
            return Ok(value);
        }
        fetch().inspect(|value| *self.0.lock() = Some((Instant::now(), value.clone())))
    }

    /// The kept value, if it is younger than `max_age`.
    pub fn peek(&self, max_age: Duration) -> Option<T> {
        Some(self.0.lock().as_ref().filter(|(fetched, _)| fetched.elapsed() < max_age)?.1.clone())
    }

    /// Changes the kept value, if there is one. Its age stays the same.
    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.0.lock().as_mut().map(|(_, value)| change(value))
    }
}
