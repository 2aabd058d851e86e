//! Which jobs ask the controller for a callback at their end. One that can't be delivered, because of a firewall or
//! because this host is down, ties up one of the agents that launch everybody's jobs. So only a few are ever due.

use drmaa_core::sys::sync::Mutex;

/// How many may be due once one has arrived. Until then, it is one.
const MOST: usize = 16;

#[derive(Default)]
pub struct Callbacks(Mutex<CallbackCounts>);

#[derive(Default)]
struct CallbackCounts {
    is_wanted: bool,
    has_arrived: bool,
    /// The tags of the unfinished jobs that asked.
    unfinished: Vec<u64>,
    /// How many were asked for and have not come. It stays up when a firewall begins to drop them.
    missing: usize,
}

impl Callbacks {
    pub fn expect_waits(&self) {
        self.0.lock().is_wanted = true;
    }

    /// Tells whether the job that is about to be submitted may ask.
    pub fn reserve(&self, tag: u64) -> bool {
        let mut state = self.0.lock();
        let may_ask = state.is_wanted
            && state.missing.max(state.unfinished.len()) < if state.has_arrived { MOST } else { 1 };
        if may_ask {
            state.unfinished.push(tag);
            state.missing += 1;
        }
        may_ask
    }

    /// The submission made no job.
    pub fn withdraw(&self, tag: u64) {
        let mut state = self.0.lock();
        if let Some(position) = state.unfinished.iter().position(|other| *other == tag) {
            state.unfinished.swap_remove(position);
            state.missing = state.missing.saturating_sub(1);
        }
    }

    pub fn arrived(&self, count: usize) {
        let mut state = self.0.lock();
        state.has_arrived |= count > 0;
        state.missing = state.missing.saturating_sub(count);
    }

    pub fn note_ends(&self, tags: impl Iterator<Item = u64>) {
        let mut state = self.0.lock();
        tags.for_each(|tag| state.unfinished.retain(|other| *other != tag));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_are_ever_due() {
        let callbacks = Callbacks::default();
        let granted = |tags: std::ops::Range<u64>| tags.filter(|tag| callbacks.reserve(*tag)).count();
        assert_eq!(granted(0..100), 0);
        callbacks.expect_waits();
        assert_eq!(granted(0..100), 1);
        callbacks.note_ends(0..100);
        assert_eq!(granted(100..200), 0, "the first never came");
        callbacks.arrived(1);
        assert_eq!(granted(100..200), MOST);
        callbacks.arrived(1000);
        assert_eq!(granted(200..300), 0, "those jobs have not ended");
        callbacks.note_ends(100..200);
        assert_eq!(granted(200..300), MOST);
        callbacks.note_ends(200..300);
        assert_eq!(granted(300..400), 0, "a firewall has begun to drop them");
    }
}
