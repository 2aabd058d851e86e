//! The command's own handling of signals.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use libc::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

/// How often a wait looks whether a signal has come.
pub const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Those of `signals` that this process doesn't ignore. One that it does, as under `nohup`, must be left alone.
pub fn not_ignored(signals: &[i32]) -> Vec<i32> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
    signals.iter().copied().filter(|signal| ignored & (1 << (signal - 1)) == 0).collect()
}

/// The signal that has asked the command to stop, once one has.
#[derive(Clone, Default)]
pub struct Interrupt(Arc<AtomicUsize>);

impl Interrupt {
    /// From now on SIGINT, SIGTERM and SIGHUP are only noted. A second SIGINT ends the command at once.
    pub fn catch() -> io::Result<Self> {
        let interrupt = Self::default();
        for signal in not_ignored(&[SIGINT, SIGTERM, SIGHUP]) {
            if signal == SIGINT {
                let was_pressed = Arc::new(AtomicBool::new(false));
                flag::register_conditional_default(SIGINT, was_pressed.clone())?;
                flag::register(SIGINT, was_pressed)?;
            }
            flag::register_usize(signal, interrupt.0.clone(), signal as usize)?;
        }
        Ok(interrupt)
    }

    pub fn signal(&self) -> Option<i32> {
        Some(self.0.load(Ordering::Relaxed) as i32).filter(|signal| *signal != 0)
    }

    /// Acts as if that signal had come.
    pub fn note(&self, signal: i32) {
        self.0.store(signal as usize, Ordering::Relaxed);
    }
}

pub fn die_of(signal: i32) -> ! {
    let _ = signal_hook::low_level::emulate_default_handler(signal);
    std::process::exit(128 + signal)
}
