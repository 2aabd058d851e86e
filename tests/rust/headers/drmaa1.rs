//! `include/drmaa.h`

/// The opaque types' tags end in `_s`. The macro lets a program write `struct NAME_t` too.
fn respell(line: &str) -> String {
    match line.strip_prefix("typedef struct ").and_then(|rest| rest.split_once("_t ")) {
        Some((name, _)) => format!(
            "typedef struct {name}_s {name}_t;\ntypedef struct {name}_s {name}_s;\n#define {name}_t {name}_s"
        ),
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
