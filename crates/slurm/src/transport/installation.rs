//! Where Slurm is installed, and whether a program with a bare environment would find it.

use std::path::{Path, PathBuf};

use drmaa_core::backend::Warning;
use drmaa_core::config;
use drmaa_core::sys::{executable, host};

use super::commands::Commands;

pub const CONFIGURATION_FILES: [&str; 4] = [
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/run/slurm/conf/slurm.conf",
];

/// Where the commands are looked for after `PATH`, which systemd and sudo reset.
pub const COMMAND_FOLDERS: [&str; 9] = [
    "/usr/local/bin",
    "/usr/bin",
    "/opt/slurm/bin",
    "/opt/slurm/current/bin",
    "/opt/software/slurm/bin",
    "/usr/local/slurm/bin",
    "/usr/local/slurm/current/bin",
    "/cm/shared/apps/slurm/current/bin",
    "/cm/local/apps/slurm/current/bin",
];

/// These show that Slurm is there, though not which of its releases is in use.
const PREFIXES: [&str; 6] = [
    "/opt/slurm*",
    "/opt/software/slurm*",
    "/opt/aws/pcs/scheduler/slurm*",
    "/usr/local/slurm*",
    "/cm/shared/apps/slurm*",
    "/cm/local/apps/slurm*",
];

/// The first sign that this machine is meant to use Slurm.
pub fn trace() -> Option<String> {
    let variable = ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JOB_ID"]
        .into_iter()
        .find(|name| host::variable(name).is_some());
    let file = || {
        executable::on_path("sbatch")
            .or_else(sbatch_without_path)
            .or_else(|| {
                CONFIGURATION_FILES
                    .into_iter()
                    .chain(config::SITE_FILES)
                    .map(PathBuf::from)
                    .find(|path| path.exists())
            })
            .or_else(|| PREFIXES.into_iter().flat_map(glob::glob).flatten().find_map(Result::ok))
    };
    variable.map(|name| format!("{name} is set")).or_else(|| Some(format!("{} exists", file()?.display())))
}

fn sbatch_without_path() -> Option<PathBuf> {
    COMMAND_FOLDERS
        .iter()
        .map(|folder| Path::new(folder).join("sbatch"))
        .find(|path| executable::is_program(path))
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

/// What works in this environment, and may not in a service's or under sudo.
pub fn warnings(commands: &Commands) -> Vec<Warning> {
    let (Ok(sbatch), mut warnings) = (commands.path("sbatch"), Vec::new()) else { return Vec::new() };
    let folder = sbatch.parent().unwrap_or(&sbatch);
    if ["scontrol", "sacct"].into_iter().any(|name| executable::on_path(name).is_none()) {
        warnings.push(Warning::new(
            "scontrol or sacct is not on PATH, so Galaxy's Slurm runner can't tell why a job failed",
            "Add the folder of Slurm's commands to the portal's PATH.",
        ));
    }
    if !sbatch_without_path().is_some_and(|other| is_same_file(&other, &sbatch)) {
        warnings.push(Warning::new(
            format!("{} is found only through PATH, which systemd and sudo reset", sbatch.display()),
            "For a portal, add its folder to the service's PATH and to sudo's secure_path.",
        ));
    }
    let mut usual =
        CONFIGURATION_FILES.map(PathBuf::from).into_iter().chain([folder.with_file_name("etc/slurm.conf")]);
    if let Some(file) =
        commands.configuration_file().filter(|file| !usual.any(|other| is_same_file(file, &other)))
    {
        warnings.push(Warning::new(
            format!("{} is known only from SLURM_CONF, which systemd and sudo don't pass on", file.display()),
            "For a portal, set SLURM_CONF in the service and keep it under sudo, unless Slurm was built to read that file.",
        ));
    }
    warnings
}
