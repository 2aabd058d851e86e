//! `include/drmaa.h`

#[test]
fn drmaa_h_is_current() {
    super::check("drmaa.h", "src/ffi/drmaa1/mod.rs", |config| {
        config.header = Some(include_str!("drmaa1_opening.h").trim_end().into());
        config.after_includes = Some(include_str!("drmaa1_macros.h").trim_end().into());
        config.include_guard = Some("DRMAA_H".into());
        config.defines.insert("feature = gridengine".into(), "DRMAA_GRIDENGINE".into());
    });
}
