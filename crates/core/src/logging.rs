//! Sends `log` records to stderr, at the level that `DRMAA_LOG_LEVEL` names.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use log::{Level, LevelFilter, Log, Metadata, Record};

/// The target of the warnings that [`notice`] logs.
const NOTICE: &str = "drmaa::notice";

static HIDES_OTHER_WARNINGS: AtomicBool = AtomicBool::new(false);

struct Stderr;

impl Log for Stderr {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() == Level::Error
            || metadata.target() == NOTICE
            || !HIDES_OTHER_WARNINGS.load(Ordering::Relaxed)
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let (now, pid) = (jiff::Timestamp::now(), std::process::id());
            to_stderr(&format!("{now:.3} drmaa[{pid}] {}: {}", record.level(), record.args()));
        }
    }

    fn flush(&self) {}
}

/// Writes one line. It avoids `std::io::stderr`, whose lock a fork could inherit in the locked state.
pub fn to_stderr(line: &str) {
    if let Ok(mut stderr) = crate::sys::process::own_stderr() {
        let _ = crate::sys::signal::without_sigpipe(|| stderr.write_all(format!("{line}\n").as_bytes()));
    }
}

/// Logs a warning that an administrator should see without having asked for it.
pub fn notice(text: impl std::fmt::Display) {
    log::warn!(target: NOTICE, "{text}");
}

/// Installs the logger for the C APIs, which by default shows errors and notices. A Rust program brings its own.
pub fn init() {
    let name = std::env::var("DRMAA_LOG_LEVEL").unwrap_or_default();
    HIDES_OTHER_WARNINGS.store(name.is_empty(), Ordering::Relaxed);
    install(if name.is_empty() { LevelFilter::Warn } else { level(&name) });
}

/// Installs the logger for the command, which by default shows only errors, since it reports the rest itself.
pub fn init_for_command() {
    install(level(&std::env::var("DRMAA_LOG_LEVEL").unwrap_or_default()));
}

/// Whether the C APIs log notices with that value of `DRMAA_LOG_LEVEL`.
pub fn shows_notices(name: &str) -> bool {
    name.is_empty() || level(name) >= LevelFilter::Warn
}

fn install(level: LevelFilter) {
    let _ = log::set_logger(&Stderr);
    log::set_max_level(level);
}

fn level(name: &str) -> LevelFilter {
    match name.trim().to_ascii_uppercase().as_str() {
        "TRACE" | "ALL" => LevelFilter::Trace,
        "DEBUG" => LevelFilter::Debug,
        "INFO" => LevelFilter::Info,
        "WARNING" | "WARN" => LevelFilter::Warn,
        "FATAL" | "NONE" | "OFF" => LevelFilter::Off,
        _ => LevelFilter::Error,
    }
}
