//! The `drmaa` command, which is also each of the library's helper processes.

use std::process::ExitCode;

use drmaa::backend::{pool, slurm};

fn main() -> ExitCode {
    drmaa::sys::executable::is_this_program();
    drmaa::logging::init();
    let args: Vec<_> = std::env::args_os().collect();
    match args.get(1).and_then(|word| word.to_str()) {
        Some(slurm::HELPER_ARGUMENT) => slurm::helper_main(&args[2..]),
        Some(pool::HELPER_ARGUMENT) => pool::helper_main(&args[2..]),
        _ => drmaa::cli::main(args),
    }
}
