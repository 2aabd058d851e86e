//! The command line. Its comments are the help text, the completions and the manual page.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::error::ErrorKind::ArgumentConflict;
use clap::parser::ValuesRef;
use clap::{ArgMatches, Args, Parser, Subcommand, ValueHint};
use drmaa_core::error::Error;
use drmaa_core::job::{Array, JobId};

pub use crate::sbatch_flags::SbatchFlags;
use crate::{info, ranges, sweep, tile};

/// The jobs that one argument names. There are none if it is a stored session's name.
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
  drmaa run --session fit --each params.csv --detach -- ./sim {name} {alpha}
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

With --session, --each or --each-line it runs a sweep, which is stored under a name and
keeps a log for each task.

Examples:
  drmaa run -- hostname
  drmaa run -c 4 --mem 2G -t 30 -- make -j4
  drmaa run --session fit --each params.csv --detach -- ./sim {name} {alpha}
  drmaa run --each-line files.txt -- gzip {}
  drmaa run --sbatch --detach -- job.sh
  drmaa run --array 1-100%10 -- sh -c 'gzip part-$SLURM_ARRAY_TASK_ID'
  drmaa run --input - -- sort < names
  drmaa run --array 1-40 --across '-C old' --across '-C new' --dry-run -- ./test
  job=$(drmaa run --detach --output 'train-%j.log' -- ./train)")]
    Run(Box<Run>),
    /// Show jobs, and why they wait or failed
    #[command(after_help = "Examples:
  drmaa status
  drmaa status --json 1041 1042_7
  drmaa status fit --failed
  sbatch --array $(drmaa status --failed --indices 1042) job.sh")]
    Status(Status),
    /// Wait for jobs to end, and show how they did
    #[command(after_help = "Ctrl-C ends the wait and leaves the jobs alone.
An array's number covers the tasks that Slurm lists or has in its accounting.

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
    /// List your sweeps and other stored sessions, with their totals
    #[command(after_help = "Examples:\n  drmaa list")]
    List {
        /// Print one JSON value
        #[arg(long)]
        json: bool,
    },
    /// Show the output of a sweep's task
    #[command(after_help = "Examples:\n  drmaa logs fit 137\n  drmaa logs -f fit 138")]
    Logs(Logs),
    /// Run a sweep's failed tasks again
    #[command(
        after_help = "It doesn't wait for them. Options that it changes stay changed for later retries.

Examples:
  drmaa retry fit
  drmaa retry fit --mem 4G -t 60"
    )]
    Retry(Box<Retry>),
    /// Delete what is stored of a sweep. Its logs stay
    #[command(after_help = "Examples:\n  drmaa forget fit")]
    Forget {
        /// The sweep or stored session
        name: String,
        /// Even if it has unfinished jobs, which carry on, or can't be opened
        #[arg(long)]
        force: bool,
    },
    /// Submit a sweep's waiting tasks as room appears, and store their outcomes
    #[command(hide = true)]
    Feed { name: String },
    /// Describe the cluster's queues and machines
    Info(info::Args),
    /// Run an MPI program on a free tile of this Slurm allocation
    #[command(disable_help_flag = true, help_template = "{about}{after-help}", after_help = tile::help("drmaa tile"))]
    Tile {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true, hide = true, value_name = "ARGS")]
        words: Vec<OsString>,
    },
    /// Run one of Slurm's commands on the machine that the contact names
    #[command(after_help = "Examples:\n  drmaa --contact slurm:host=login1 remote -- scontrol show job 12")]
    Remote {
        #[arg(value_parser = crate::forward::PROGRAMS)]
        program: String,
        /// Its arguments
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        args: Vec<OsString>,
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
            Self::List { json } => *json,
            Self::Retry(args) => args.json,
            Self::Info(args) => args.wants_json(),
            Self::Logs(_) | Self::Forget { .. } | Self::Feed { .. } | Self::Remote { .. } => false,
            Self::Tile { .. } | Self::Completions { .. } | Self::Manual => false,
        }
    }
}

#[derive(Args, Debug)]
#[command(group = clap::ArgGroup::new("sweep").multiple(true))]
pub struct Run {
    /// Run one task for each index, such as 1-100, 1-100:2, 1,5,9 or 1-100%10 for ten at a time.
    /// A task finds its index in $SLURM_ARRAY_TASK_ID
    #[arg(long, short, value_name = "INDICES", value_parser = ranges::parse)]
    pub array: Option<Array>,
    /// Run one task for each row of a table with a header. {name} in the command is the row's value
    /// in that column, as is $SWEEP_NAME. {#} is the row's number. --array picks rows
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, group = "sweep")]
    pub each: Option<PathBuf>,
    /// Run one task for each line of a file, which is {} and $SWEEP_LINE; - reads stdin
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with = "each", group = "sweep")]
    pub each_line: Option<PathBuf>,
    /// The sweep's name [default: the program's]
    #[arg(long, value_name = "NAME", value_parser = sweep::parse_new_name, group = "sweep")]
    pub session: Option<String>,
    /// The folder for the sweep's logs [default: NAME.logs]
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath, requires = "sweep")]
    pub logs: Option<PathBuf>,
    /// The most tasks of the sweep that run at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), requires = "sweep")]
    pub max_parallel: Option<u32>,
    /// Apply the script's #SBATCH lines. Flags beat them
    #[arg(long)]
    pub sbatch: bool,
    /// Options for sbatch, as one argument
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    pub native: Vec<String>,
    /// One of several sets of sbatch options to spread the tasks over; repeat it for each
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    pub across: Vec<String>,
    /// Make the spreading repeatable
    #[arg(long, value_name = "NUMBER")]
    pub seed: Option<u64>,
    /// Show where the tasks would go, or a sweep's commands, and submit nothing
    #[arg(long, conflicts_with = "detach")]
    pub dry_run: bool,
    /// Print the job's id, each task's, or the sweep's name, and leave it running
    #[arg(long)]
    pub detach: bool,
    /// With --detach, print one JSON value
    #[arg(long, requires = "detach")]
    pub json: bool,
    /// The job's name [default: the program's]
    #[arg(long, short = 'J', visible_alias = "job-name")]
    pub name: Option<OsString>,
    /// The job's working directory [default: this one]
    #[arg(long, short = 'D', value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub chdir: Option<PathBuf>,
    /// A job category from the configuration
    #[arg(long, value_name = "NAME")]
    pub category: Option<String>,
    /// Submit it held, until drmaa release
    #[arg(long, short = 'H')]
    pub hold: bool,
    /// The job's standard input; - passes on this command's own [default: none]
    #[arg(long, short, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub input: Option<PathBuf>,
    /// Write the job's output to a file instead of showing it; %j is its id and %a a task's index
    #[arg(long, short, value_name = "FILE", value_hint = ValueHint::FilePath, value_parser = NonEmptyStringValueParser::new())]
    pub output: Option<String>,
    /// The same for its error output
    #[arg(long, short, value_name = "FILE", value_hint = ValueHint::FilePath, value_parser = NonEmptyStringValueParser::new())]
    pub error: Option<String>,
    /// Show no progress, and nothing else of drmaa's own unless a job fails
    #[arg(long, short)]
    pub quiet: bool,
    /// The program and its arguments, which no shell reads
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub flags: SbatchFlags,
}

impl Run {
    pub fn is_sweep(&self) -> bool {
        self.session.is_some() || self.each.is_some() || self.each_line.is_some()
    }
}

#[derive(Args, Debug)]
pub struct Logs {
    /// The sweep or stored session
    pub name: String,
    /// The task's number, or in a session that is no sweep the job's id [default: the only one]
    pub task: Option<String>,
    /// Go on showing what it writes until it ends
    #[arg(long, short)]
    pub follow: bool,
}

#[derive(Args, Debug)]
pub struct Retry {
    /// The sweep
    pub name: String,
    /// Options for sbatch, as one argument
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    pub native: Vec<String>,
    /// Give the tasks this shell's environment instead of the sweep's
    #[arg(long)]
    pub current_env: bool,
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub flags: SbatchFlags,
}

#[derive(Args, Debug)]
pub struct Status {
    /// Jobs, tasks or arrays, or one sweep [default: all of yours that the scheduler lists]
    #[arg(value_name = "ID", value_parser = ids_or_name)]
    pub jobs: Vec<Ids>,
    /// List everybody's jobs
    #[arg(long, conflicts_with = "jobs")]
    pub all_users: bool,
    /// List each job or task that failed
    #[arg(long)]
    pub failed: bool,
    /// Print only the numbers of one array's or sweep's tasks, as --array takes them
    #[arg(long, requires = "jobs", conflicts_with = "json")]
    pub indices: bool,
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
}

#[derive(Args, Debug)]
pub struct Wait {
    /// Jobs, tasks or arrays, or one sweep
    #[arg(value_name = "ID", required = true, value_parser = ids_or_name)]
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
    /// Jobs, tasks or arrays, or one sweep
    #[arg(value_name = "ID", required = true, value_parser = ids_or_name)]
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

fn ids_or_name(text: &str) -> Result<Ids, Error> {
    ranges::parse_ids(text).or_else(|error| match sweep::exists(text) {
        true => Ok(Ids::new()),
        false if text.starts_with(|c: char| c.is_ascii_digit()) => Err(error),
        false => Err(error.kind.because(format!("no sweep has that name, and {error}"))),
    })
}

/// The stored session that `status`, `wait` or an action is for, if it is not for ids.
pub(crate) fn session_name(matches: &ArgMatches) -> Result<Option<String>, clap::Error> {
    let Some((_, matches)) = matches.subcommand() else { return Ok(None) };
    let words: Vec<_> = matches.try_get_raw("jobs").ok().flatten().into_iter().flatten().collect();
    let names_session = |mut all: ValuesRef<Ids>| all.any(Vec::is_empty);
    match words[..] {
        _ if words.is_empty() || !matches.get_many("jobs").is_some_and(names_session) => Ok(None),
        [name] => Ok(Some(name.to_string_lossy().into())),
        _ => Err(clap::Error::raw(ArgumentConflict, "give one sweep's name alone, or else only ids\n")),
    }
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
