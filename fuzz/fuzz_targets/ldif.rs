//! The files that the tools read: LDIF, the provider's configuration, and Dakota's parameters.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = drmaa_cli::glue::ldif::parse(text);
    let _ = drmaa_cli::glue::provider::config::Config::parse(text);
    let _ = drmaa_cli::tiling::parameters::evaluation_number(text);
});
