//! Names the shared object, and keeps it loaded.

fn main() {
    let soname = if cfg!(feature = "gridengine") { "libdrmaa.so.1.0" } else { "libdrmaa.so.1" };
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{soname}");
    // Threads and fork handlers of ours may outlast a dlclose, so the code must stay mapped.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
