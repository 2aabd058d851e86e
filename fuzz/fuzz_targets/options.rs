//! Native specifications, and the values in them that we read ourselves.
#![no_main]

use drmaa_core::cluster::{Constraint, GresRequest};
use drmaa_core::job::options::{Options, values};
use drmaa_core::job::{JobSpec, ResourceRequest};
use drmaa_pool::request;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // Whatever is accepted reaches sbatch as options, never as a script's name.
    let arguments = Options::parse(text).map(|options| options.arguments()).unwrap_or_default();
    assert!(
        arguments.iter().all(|argument| argument.len() > 2 && argument.to_string_lossy().starts_with("--"))
    );
    if let Ok(options) = Options::parse(text) {
        let _ = ResourceRequest::default().with(&options).map(|asked| request::on_one_machine(&asked));
        let spec = JobSpec { name: Some("job".into()), options, ..JobSpec::default() };
        let _ = request::scheduling_params(&spec, "main");
    }
    let _ = (
        values::megabytes(text),
        values::time_limit(text),
        Constraint::parse(text),
        GresRequest::parse(text),
    );
});
