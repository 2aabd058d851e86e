//! The `drmaa` command, which is also each of the library's helper processes.

use std::process::ExitCode;

fn main() -> ExitCode {
    drmaa_core::sys::executable::is_this_program();
    drmaa_core::logging::init_for_command();
    let args: Vec<_> = std::env::args_os().collect();
    drmaa_registry::helper_main(&args).unwrap_or_else(|| drmaa_cli::main(args))
}
