//! The command line. Its comments are the help text, the completions and the manual page.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser, Subcommand, ValueHint};
use drmaa_core::job::{Array, JobId};

use crate::{info, ranges, tile};

/// The jobs that one argument names.
pub type Ids = Vec<JobId>;

/// Run and follow batch jobs, on Slurm or on this machine
#[derive(Parser, Debug)]
#[command(
    name = "drmaa",
    version,
    max_term_width = 100,
    after_help = "Examples:
  drmaa run -- hostname
  drmaa --contact local run --array 1-100 -- ./simulate
  drmaa status
  drmaa doctor

Exit status:
  0    success
  1    a job failed, is unknown or refused the action; doctor found a problem
  2    bad usage
  124  wait ran out of time
  125  drmaa itself failed, or the job was refused
  126  the job never ran, or was lost
  For one job, run and wait give the job's own status, or 128+n if signal n ended it."
)]
pub struct Arguments {
    /// Where jobs run: slurm, local, pilot or dummy, with any settings after a colon
    /// [default: $DRMAA_CONTACT, else as configured, else Slurm if it is there]
    #[arg(long, global = true, display_order = 100)]
    pub contact: Option<String>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand, Debug)]
pub enum Command {
    /// Run a program as a job, show its output and exit with its status
    #[command(after_help = "Ctrl-C cancels the job. A second Ctrl-C leaves without waiting for its end.

Examples:
  drmaa run -- hostname
  drmaa run --native '-c 4 --mem=2G -t 30' -- make -j4
  drmaa run --array 1-100%10 -- sh -c 'gzip part-$SLURM_ARRAY_TASK_ID'
  drmaa run --input - -- sort < names
  drmaa run --array 1-40 --across '-C old' --across '-C new' --dry-run -- ./test
  job=$(drmaa run --detach --output 'train-%j.log' -- ./train)")]
    Run(Box<Run>),
    /// Show jobs, and why they wait or failed
    #[command(after_help = "Examples:\n  drmaa status\n  drmaa status --json 1041 1042_7")]
    Status(Status),
    /// Wait for jobs to end, and show how they did
    #[command(after_help = "Ctrl-C ends the wait and leaves the jobs alone.
An array's number covers only the tasks that Slurm has a record of. To judge them all, name them.

Examples:
  drmaa wait 1041 && echo succeeded
  drmaa wait --timeout 600 --json $(drmaa run --detach --array 1-8 -- ./simulate)")]
    Wait(Wait),
    /// End jobs, waiting or running
    #[command(after_help = "Examples:\n  drmaa cancel 1041 1042_7 '1043_[2-9]'")]
    Cancel(Control),
    /// Keep waiting jobs from starting
    #[command(after_help = "Examples:\n  drmaa hold 1041")]
    Hold(Control),
    /// Let held jobs start
    #[command(after_help = "Examples:\n  drmaa release 1041")]
    Release(Control),
    /// Pause running jobs
    #[command(after_help = "Examples:\n  drmaa suspend 1041")]
    Suspend(Control),
    /// Continue suspended jobs
    #[command(after_help = "Examples:\n  drmaa resume 1041")]
    Resume(Control),
    /// Describe the cluster's queues and machines
    Info(info::Args),
    /// Run an MPI program on a free tile of this Slurm allocation
    #[command(disable_help_flag = true, help_template = "{about}{after-help}", after_help = tile::help("drmaa tile"))]
    Tile {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true, hide = true, value_name = "ARGS")]
        words: Vec<OsString>,
    },
    /// Say what is in use and why, what is wrong, and what to do about it
    #[command(
        after_help = "Examples:\n  drmaa doctor\n  drmaa --contact slurm:transport=native doctor\n  drmaa doctor --test-job --native '-A lab -p short'"
    )]
    Doctor {
        /// Print one JSON value
        #[arg(long)]
        json: bool,
        /// Also run a small job from end to end, and say which step failed
        #[arg(long)]
        test_job: bool,
        /// Options for sbatch that the test job needs, as one argument
        #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true, requires = "test_job")]
        native: Vec<String>,
        /// Cancel the test job after this long
        #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "120", requires = "test_job")]
        timeout: Duration,
    },
    /// Print a shell's completion script
    #[command(after_help = "Examples:\n  source <(drmaa completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    #[command(after_help = "Examples:\n  drmaa manual | man -l -")]
    Manual,
}

impl Command {
    pub fn wants_json(&self) -> bool {
        match self {
            Self::Run(args) => args.json,
            Self::Status(Status { json, .. }) | Self::Wait(Wait { json, .. }) | Self::Doctor { json, .. } => {
                *json
            }
            Self::Cancel(args)
            | Self::Hold(args)
            | Self::Release(args)
            | Self::Suspend(args)
            | Self::Resume(args) => args.json,
            Self::Info(args) => args.wants_json(),
            Self::Tile { .. } | Self::Completions { .. } | Self::Manual => false,
        }
    }
}

#[derive(Args, Debug)]
pub struct Run {
    /// Run one task for each index, such as 1-100, 1-100:2, 1,5,9 or 1-100%10 for ten at a time.
    /// A task finds its index in $SLURM_ARRAY_TASK_ID
    #[arg(long, value_name = "INDICES", value_parser = ranges::parse)]
    pub array: Option<Array>,
    /// Options for sbatch, as one argument
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    pub native: Vec<String>,
    /// One of several sets of sbatch options to spread the tasks over; repeat it for each
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    pub across: Vec<String>,
    /// Make the spreading repeatable
    #[arg(long, value_name = "NUMBER")]
    pub seed: Option<u64>,
    /// Show where the tasks would go, and submit nothing
    #[arg(long, conflicts_with = "detach")]
    pub dry_run: bool,
    /// Print the job's id, or each task's, and leave it running
    #[arg(long)]
    pub detach: bool,
    /// With --detach, print one JSON value
    #[arg(long, requires = "detach")]
    pub json: bool,
    /// The job's name [default: the program's]
    #[arg(long)]
    pub name: Option<OsString>,
    /// A job category from the configuration
    #[arg(long, value_name = "NAME")]
    pub category: Option<String>,
    /// Submit it held, until drmaa release
    #[arg(long)]
    pub hold: bool,
    /// The job's standard input; - passes on this command's own [default: none]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub input: Option<PathBuf>,
    /// Write the job's output to a file instead of showing it; %j is its id and %a a task's index
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, value_parser = NonEmptyStringValueParser::new())]
    pub output: Option<String>,
    /// The same for its error output
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, value_parser = NonEmptyStringValueParser::new())]
    pub error: Option<String>,
    /// Show no progress, and nothing else of drmaa's own unless a job fails
    #[arg(long, short)]
    pub quiet: bool,
    /// The program and its arguments, which no shell reads
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(Args, Debug)]
pub struct Status {
    /// Jobs, tasks or arrays [default: all of yours that the scheduler lists]
    #[arg(value_name = "ID", value_parser = ranges::parse_ids)]
    pub jobs: Vec<Ids>,
    /// List everybody's jobs
    #[arg(long, conflicts_with = "jobs")]
    pub all_users: bool,
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
}

#[derive(Args, Debug)]
pub struct Wait {
    /// Jobs, tasks or arrays
    #[arg(value_name = "ID", required = true, value_parser = ranges::parse_ids)]
    pub jobs: Vec<Ids>,
    /// Give up after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
}

#[derive(Args, Debug)]
pub struct Control {
    /// Jobs, tasks or arrays
    #[arg(value_name = "ID", required = true, value_parser = ranges::parse_ids)]
    pub jobs: Vec<Ids>,
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
}

/// For a line that can't be parsed, what [`Command::wants_json`] would have said.
pub fn mentions_json(args: &[OsString]) -> bool {
    let options: Vec<_> = args.iter().take_while(|word| *word != "--").collect();
    options.iter().any(|word| *word == "--json" || word.eq_ignore_ascii_case("--format=json"))
        || options.windows(2).any(|pair| pair[0] == "--format" && pair[1].eq_ignore_ascii_case("json"))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("it must be a number of seconds, such as 90 or 0.5")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_definition_is_consistent() {
        super::Arguments::command().debug_assert();
    }
}
