//! `drmaa tile` and `mpitile`.

pub mod arguments;

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::sys::file_lock::Holder;
use drmaa_core::sys::host;
use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::glue::text;
use crate::tiling::{Allocation, Claim, parameters};
use crate::{signals, table};
use arguments::{Arguments, Stop};

const SYNOPSIS: &str = "[OPTIONS] -np N [LAUNCHER OPTIONS] [--] PROGRAM [ARGS]... [: -np N ...]...";
const HELP: &str = "\
Options:
  -n, -np, -c, --n N           Ranks for this program; needed in every segment
  -t, --tile-size N            Slots in a tile [default: the sum of all ranks]
  -m, --dedicated-master WHAT  Keep the first NODE or TILE free
      --wait[=SECONDS]         Wait for a tile instead of failing when none is free
  -u, --lock-id ID             Runs with the same id share the tiles [default: the job id]
  -l, --lock-dir DIR           Where the lock file is [default: ~/.DakotaEvalTiling]
  -s, --static-scheduling      Choose the tile by evaluation number, without locks
  -e, --eval-num N             The evaluation number, from 1
  -p, --params-file FILE       Take it from a Dakota parameters file
      --launcher PROGRAM       mpirun (Open MPI's, the default) or srun
  -h, --help                   Print help

Other options before the program go to the launcher.

Exit status: the launcher's, or 128+n if signal n ended it; 1 if it was not started; 2 for bad usage
";

/// The help below its first line, for the command of that name.
pub fn help(name: &str) -> String {
    format!(
        "Usage: {name} {SYNOPSIS}\n\n{HELP}\nExamples:\n  {name} --wait -np 4 ./simulate input.dat\n  \
         {name} --static -p params.in -m NODE -np 1 ./leader : -np 7 ./worker"
    )
}

/// Takes the arguments after `tile` or `mpitile`, untouched. `name` is what usage messages call it.
pub fn main(name: &str, args: &[OsString]) -> ExitCode {
    let (status, message) = match Arguments::parse(args).map(|arguments| run(&arguments)) {
        Ok(Ok(status)) => return status.into(),
        Ok(Err(error)) if error.kind == ErrorKind::TryLater => (1, format!("{error}; --wait waits for one")),
        Ok(Err(error)) => (1, error.message),
        Err(Stop::TooSmall(why)) => (1, why),
        Err(Stop::Usage(why)) => (2, format!("{why}\nUsage: {name} {SYNOPSIS}")),
        Err(Stop::SecondSeparator) => (255, "a segment may have only one `--`".into()),
        Err(Stop::Help) => {
            table::print(format!(
                "Run an MPI program on a free tile of this Slurm allocation\n\n{}\n",
                help(name)
            ));
            return ExitCode::SUCCESS;
        }
    };
    let _ = writeln!(io::stderr(), "{name}: {message}");
    status.into()
}

fn run(arguments: &Arguments) -> Result<u8> {
    let ranks = arguments.segments.iter().fold(0, |sum, segment| segment.ranks.saturating_add(sum));
    let size = if arguments.tile_size == 0 { ranks } else { arguments.tile_size };
    if size < ranks {
        return Err(
            ErrorKind::InvalidValue.because(format!("a tile of {size} slots is too small for {ranks} ranks"))
        );
    }
    let allocation = Allocation::current()?;
    let tiling = allocation.tiling(size, arguments.master)?;
    let (tile, claim) = if arguments.is_static {
        let tile = tiling.of_evaluation(evaluation(arguments)?);
        let claim = arguments.patience.map(|_| claim(arguments, &allocation, std::iter::once(tile.clone())));
        (tile, claim.transpose()?)
    } else {
        let claim = claim(arguments, &allocation, tiling.tiles())?;
        (claim.slots.clone(), Some(claim))
    };
    let command = arguments.launcher.command(&allocation, &tile, &arguments.segments);
    log::debug!("slots {tile:?}: {command:?}");
    let program = command.get_program().display().to_string();
    supervise(command, claim.as_ref())
        .map_err(|error| ErrorKind::Internal.because(format!("can't run {program}: {error}")))
}

fn evaluation(arguments: &Arguments) -> Result<NonZeroU64> {
    let invalid = |why| ErrorKind::InvalidValue.because(why);
    match (arguments.evaluation, &arguments.parameters_file) {
        (Some(number), _) => NonZeroU64::new(number).ok_or_else(|| invalid("--eval-num must be at least 1")),
        (None, Some(file)) => parameters::evaluation_number(&text::read(file, parameters::MAX_SIZE)?)
            .map_err(|error| error.within(file.display())),
        (None, None) => Err(invalid("--static-scheduling needs --eval-num or --params-file")),
    }
}

fn claim(
    arguments: &Arguments,
    allocation: &Allocation,
    tiles: impl Iterator<Item = Range<u64>> + Clone,
) -> Result<Claim> {
    let folder = arguments.lock_dir.clone().or_else(|| Some(host::home()?.join(".DakotaEvalTiling")));
    let folder =
        folder.ok_or_else(|| ErrorKind::Init.because("there is no home directory; give --lock-dir"))?;
    // The jobs in a pilot share its id, and each has tiles of its own.
    let in_pilot =
        std::env::var("DRMAA_POOL_JOB_ID").ok().filter(|_| host::variable("SLURM_OVERLAP").is_some());
    let id = arguments.lock_id.as_ref().or(in_pilot.as_ref()).unwrap_or(&allocation.job);
    Claim::take(&folder, id, tiles, arguments.patience.unwrap_or_default())
}

/// Runs the launcher, passes signals on to it, and gives its status as a shell would.
fn supervise(command: Command, claim: Option<&Claim>) -> io::Result<u8> {
    let mut caught = signals::not_ignored(&[SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM]);
    caught.push(SIGCHLD);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(caught)?;
    let mut launcher = Holder::spawn(command, claim.map(Claim::file))?;
    loop {
        // The launcher gets Ctrl-C from the terminal itself, and a second one would make it skip its clean-up.
        let is_typed = |info: &libc::siginfo_t| {
            info.si_code == libc::SI_KERNEL && matches!(info.si_signo, SIGINT | SIGQUIT)
        };
        let received: Vec<_> =
            signals.wait().filter(|info| info.si_signo != SIGCHLD && !is_typed(info)).collect();
        if let Some(status) = launcher.check(received.iter().map(|info| info.si_signo))? {
            return Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8);
        }
    }
}
