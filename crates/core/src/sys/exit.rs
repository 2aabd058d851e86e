//! Makes the host's `exit` wait a moment for work that must not be cut off.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use super::sync::{self, NoFork};

const TIMEOUT: Duration = Duration::from_secs(1);

/// The fork generation in the upper half. The lower has the number of [`Delay`]s and [`EXITING`].
static STATE: AtomicU64 = AtomicU64::new(0);
const EXITING: u32 = 1 << 31;
static HANDLER_SET: AtomicBool = AtomicBool::new(false);

/// While one of these lives, `exit` waits, for up to [`TIMEOUT`]. It blocks nobody else.
pub struct Delay {
    is_late: bool,
}

impl Delay {
    pub fn begin() -> Self {
        if !HANDLER_SET.load(SeqCst) && !HANDLER_SET.swap(true, SeqCst) {
            // A child must not inherit libc's lock on its list of handlers.
            let _no_fork = NoFork::enter();
            // SAFETY: the handler only touches atomics, and the library is never unmapped (see build.rs).
            unsafe { libc::atexit(wait_for_delays) };
        }
        Self { is_late: update(|state| state + 1) & EXITING != 0 }
    }

    /// Whether the process was exiting already, so that nothing may wait for this one.
    pub fn is_late(&self) -> bool {
        self.is_late
    }
}

impl Drop for Delay {
    fn drop(&mut self) {
        update(|state| if state & !EXITING == 0 { state } else { state - 1 });
    }
}

/// Gives the state before the change. A forked child starts from 0, as it has none of its parent's threads.
fn update(change: impl Fn(u32) -> u32) -> u32 {
    let generation = u64::from(sync::generation());
    let ours = |state: u64| if state >> 32 == generation { state as u32 } else { 0 };
    let (Ok(before) | Err(before)) =
        STATE.fetch_update(SeqCst, SeqCst, |state| Some(generation << 32 | u64::from(change(ours(state)))));
    ours(before)
}

extern "C" fn wait_for_delays() {
    let began = Instant::now();
    while update(|state| state | EXITING) & !EXITING != 0 && began.elapsed() < TIMEOUT {
        std::thread::sleep(Duration::from_micros(200));
    }
}
