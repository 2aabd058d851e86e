//! Native specifications, and the values in them that we read ourselves.
#![no_main]

use drmaa::backend::options::{Options, values};
use drmaa::backend::pool::wishes;
use drmaa::cluster::{Constraint, GresRequest};

libfuzzer_sys::fuzz_target!(|text: &str| {
    // Whatever is accepted reaches sbatch as options, never as a script's name.
    let arguments = Options::parse(text).map(|options| options.arguments()).unwrap_or_default();
    assert!(
        arguments.iter().all(|argument| argument.len() > 2 && argument.to_string_lossy().starts_with("--"))
    );
    let _ = Options::parse(text).map(|options| (wishes::Size::of(&options), wishes::terms(&options, "main")));
    let _ = (
        values::megabytes(text),
        values::time_limit(text),
        Constraint::parse(text),
        GresRequest::parse(text),
    );
});
