//! Sends `log` records to stderr, at the level that `DRMAA_LOG_LEVEL` names.

use std::io::Write;

use log::{LevelFilter, Log, Metadata, Record};

struct Stderr;

impl Log for Stderr {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        let now = jiff::Timestamp::now();
        to_stderr(&format!("{now:.3} drmaa[{}] {}: {}", std::process::id(), record.level(), record.args()));
    }

    fn flush(&self) {}
}

/// Writes one line. It avoids `std::io::stderr`, whose lock a fork could inherit in the locked state.
pub fn to_stderr(line: &str) {
    if let Ok(mut stderr) = crate::sys::process::own_stderr() {
        let _ = crate::sys::signal::without_sigpipe(|| stderr.write_all(format!("{line}\n").as_bytes()));
    }
}

/// Installs the logger. The C APIs and the command call this; a Rust program brings its own.
pub fn init() {
    let _ = log::set_logger(&Stderr);
    log::set_max_level(level(&std::env::var("DRMAA_LOG_LEVEL").unwrap_or_default()));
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
