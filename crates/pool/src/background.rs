//! Work that may block, such as a question to the scheduler, kept out of a helper's main loop.

use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

/// At most one piece of work at a time.
pub struct Background<T>(Option<JoinHandle<T>>);

impl<T> Default for Background<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Send + 'static> Background<T> {
    pub fn is_busy(&self) -> bool {
        self.0.is_some()
    }

    /// Does nothing while other work is under way, or if no thread can be had.
    pub fn start(&mut self, work: impl FnOnce() -> T + Send + 'static) {
        if self.0.is_none() {
            self.0 = Builder::new().spawn(work).ok();
        }
    }

    /// The result, once it is there.
    pub fn take(&mut self) -> Option<T> {
        self.0.take_if(|thread| thread.is_finished())?.join().ok()
    }

    /// The result, if it is there by the deadline.
    pub fn take_by(&mut self, deadline: Instant) -> Option<T> {
        while self.0.as_ref().is_some_and(|thread| !thread.is_finished()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.take()
    }

    pub fn wait(&mut self) -> Option<T> {
        self.0.take()?.join().ok()
    }
}
