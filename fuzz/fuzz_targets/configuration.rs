//! Configuration files and contact strings.
#![no_main]

use drmaa_core::config::Config;
use drmaa_registry::Contact;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut config = Config::default();
    if config.read(bytes, "fuzz").is_err() {
        assert_eq!(config, Config::default());
    }
    if let Ok(contact) = String::from_utf8_lossy(bytes).parse::<Contact>() {
        assert_eq!(contact.to_string().parse::<Contact>().unwrap().name(), contact.name());
    }
});
