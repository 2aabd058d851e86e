//! The information provider's static files.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = drmaa::glue::ldif::parse(text);
});
