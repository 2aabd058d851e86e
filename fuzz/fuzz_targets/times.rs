//! DRMAA 1.0's moments and durations.
#![no_main]

#[path = "../../src/ffi/drmaa1/times.rs"]
mod times;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let now = jiff::Timestamp::from_second(1_900_000_000).unwrap().to_zoned_datetime(jiff::tz::TimeZone::UTC);
    assert!(times::moment(text, &now).is_none_or(|moment| moment >= 0));
    assert!(times::duration(text, true) >= times::duration(text, false));
});
