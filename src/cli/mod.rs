//! The `drmaa` command.
#![allow(clippy::print_stdout)]

pub mod info;
pub mod table;
pub mod tile;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::session::Session;

/// The exit status when the command itself fails, as opposed to a job.
pub const TROUBLE: u8 = 125;

/// Run and follow batch jobs, on Slurm or on this machine
#[derive(Parser, Debug)]
#[command(name = "drmaa", version)]
struct Arguments {
    /// Where jobs run: slurm, local, pilot or dummy, with settings after a colon
    #[arg(long, global = true)]
    contact: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand, Debug)]
enum Command {
    /// Describe the cluster's queues and machines
    Info(info::Args),
}

/// Runs the command. The first argument is the name that it was started under.
pub fn main(args: Vec<OsString>) -> ExitCode {
    let name = args.first().and_then(|path| Path::new(path).file_name()?.to_str());
    match name {
        Some("mpitile") => return tile::main("mpitile", &args[1..]),
        Some("info-dynamic-slurm") => return info::provider_main(&args[1..]),
        _ if args.get(1).is_some_and(|word| word == "tile") => return tile::main("drmaa tile", &args[2..]),
        _ => {}
    }
    let Arguments { contact, command: Command::Info(args) } = Arguments::parse_from(args);
    Session::open(contact.as_deref()).and_then(|session| info::run(&session, &args)).unwrap_or_else(|error| {
        table::tell(error);
        TROUBLE.into()
    })
}
