//! The command under the name `info-dynamic-slurm`.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use drmaa_core::config::Config;
use drmaa_core::error::{ErrorKind, Result};
use drmaa_registry::Session;

use crate::glue::ldif::Entry;
use crate::glue::provider::Provider;

/// Takes the arguments after the name.
pub fn main(args: &[OsString]) -> ExitCode {
    let tell = |text: String| drop(writeln!(std::io::stderr(), "info-dynamic-slurm: {text}"));
    let [file] = args else {
        let _ = writeln!(std::io::stderr(), "Usage: info-dynamic-slurm <config-file>");
        return ExitCode::from(1);
    };
    provide(file.as_ref(), &tell).map_or_else(
        |error| {
            tell(error.message);
            ExitCode::from(2)
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Prints only once it has everything.
fn provide(file: &Path, warn: &dyn Fn(String)) -> Result<()> {
    let provider = Provider::load(file)?;
    let session = Session::open_with(Some("slurm:transport=commands"), Config::default())?;
    let cluster = session.backend().cluster()?;
    let text: String = provider
        .updates(&cluster, &session.backend().accounting(&cluster)?, warn)
        .iter()
        .map(Entry::to_string)
        .collect();
    let mut stdout = std::io::stdout().lock();
    let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
    written.map_err(|error| ErrorKind::Internal.because(format!("can't write the output: {error}")))
}
