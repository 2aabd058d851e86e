//! `include/drmaa.h`

/// Other implementations' opaque types have tags that end in `_s`. A macro lets a program name those too.
fn respell(line: &str) -> String {
    match line.strip_prefix("typedef struct ").and_then(|rest| rest.split_once("_t ")) {
        Some((name, _)) => format!("{line}\n#define {name}_s {name}_t"),
        None => line.replace("struct drmaa_", "drmaa_"),
    }
}

#[test]
fn drmaa_h_is_current() {
    super::check("drmaa.h", "src/ffi/drmaa1/mod.rs", respell, |config| {
        config.header = Some(include_str!("drmaa1_opening.h").trim_end().into());
        config.after_includes = Some(include_str!("drmaa1_macros.h").trim_end().into());
        config.include_guard = Some("DRMAA_H".into());
        config.defines.insert("feature = gridengine".into(), "DRMAA_GRIDENGINE".into());
    });
}
