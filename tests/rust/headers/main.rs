//! The committed C headers are what cbindgen makes of the source.

mod drmaa1;
mod drmaa2;

use std::path::Path;

/// Generates `include/{name}` from the module `source`, and compares it with the committed file. `respell` changes
/// each line to what other implementations' headers have, since cgo tells apart types that are the same to C.
fn check(name: &str, source: &str, respell: fn(&str) -> String, adjust: impl FnOnce(&mut cbindgen::Config)) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    adjust(&mut config);
    let mut generated = Vec::new();
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join(source));
    builder.generate().unwrap().write(&mut generated);
    let generated: String =
        String::from_utf8(generated).unwrap().lines().map(|line| respell(line) + "\n").collect();
    let path = root.join("include").join(name);
    if std::env::var_os("DRMAA_UPDATE_HEADERS").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    let is_current = std::fs::read_to_string(&path).unwrap() == generated;
    assert!(is_current, "{name} is stale: run DRMAA_UPDATE_HEADERS=1 cargo test --test headers");
}
