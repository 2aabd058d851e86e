//! Does what `sbatch` does between its command line and the controller, for the options and releases
//! where we know exactly what that is.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::fmt::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use drmaa_core::job::options::{Options, values};
use drmaa_core::job::{Memory, ResourceRequest};
use drmaa_core::sys::host;

use super::protocol::{Description, Field, HelperInfo};
use crate::identity;
use crate::transport::batch::BatchJob;

/// The releases whose handling of CPU, node and GRES counts is compared with ours by the tests.
const COMPARED_RELEASES: [u32; 3] = [2205, 2411, 2605];

const MAX_MEGABYTES: u64 = 1 << 40;
/// In the order of Slurm's `MAIL_*` bits.
const MAIL_EVENTS: [&str; 4] = ["BEGIN", "END", "FAIL", "REQUEUE"];

/// The job for libslurm, or why `sbatch` has to take it.
pub fn to_job_description(batch: &BatchJob, tag: u64, site: &HelperInfo) -> Result<Description, String> {
    let mut job = Description { session: identity::session_of(tag), ..Description::default() };
    let tag = &identity::tag_text(tag);
    let mut variables: BTreeMap<&OsStr, &OsStr> =
        batch.environment.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str())).collect();
    if variables.contains_key(OsStr::new("SLURM_JWT")) {
        return Err("SLURM_JWT is set".into());
    }
    let asked = batch.resources.as_ref().ok_or("it asks for resources in a form that only sbatch reads")?;
    for (name, value) in batch.options.iter() {
        take_option(&mut job, name, value, asked, site.release).ok_or_else(|| format!("it has --{name}"))?;
    }
    if job.tasks.zip(job.nodes).is_some_and(|(tasks, nodes)| tasks < nodes) {
        return Err("it has fewer tasks than nodes".into());
    }
    job.min_cpus = job.tasks.or(job.nodes).unwrap_or(1).saturating_mul(job.cpus_per_task.unwrap_or(1).into());
    let line: Vec<_> = ["sbatch".into()].into_iter().chain(batch.arguments(tag)).collect();
    for (field, text) in
        [(Field::Script, batch.script(tag).into()), (Field::SubmitLine, line.join(" ".as_ref()))]
    {
        job.texts.push((field, CString::new(text.into_vec()).map_err(|error| error.to_string())?));
    }

    let limits = limit_variables(site);
    variables.extend(
        limits
            .lines()
            .filter_map(|line| line.split_once('='))
            .map(|(name, value)| (OsStr::new(name), OsStr::new(value))),
    );
    let added = added_variables(&batch.options, &job, site.release)?;
    variables.extend(added.iter().map(|(name, value)| (OsStr::new(name), value.as_os_str())));
    if site.release >= 2311 {
        add_mpi_defaults(&mut variables, site);
    }
    let entry = |(name, value): (&OsStr, &OsStr)| {
        CString::from_vec_with_nul([name.as_bytes(), b"=", value.as_bytes(), b"\0"].concat()).ok()
    };
    // sbatch drops a variable whose name doesn't fit its buffer.
    job.environment = variables.into_iter().filter(|(name, _)| name.len() < 256).filter_map(entry).collect();
    Ok(job)
}

/// A line of `name=value` for each resource limit that the site passes on to jobs.
fn limit_variables(site: &HelperInfo) -> String {
    let mut lines = String::with_capacity(512);
    for (name, value) in host::soft_limits()
        .into_iter()
        .filter(|(name, _)| site.propagated_limits.iter().any(|limit| limit == name))
    {
        let _ = writeln!(lines, "SLURM_RLIMIT_{name}={value}");
    }
    lines
}

fn take_option(
    job: &mut Description,
    name: &str,
    value: Option<&OsStr>,
    asked: &ResourceRequest,
    release: u32,
) -> Option<()> {
    let text = value.and_then(OsStr::to_str);
    let count =
        |count: Option<u32>| count.filter(|count| *count < 0x7fff && COMPARED_RELEASES.contains(&release));
    let minutes =
        |seconds: Option<u64>| u32::try_from(seconds?.div_ceil(60)).ok().filter(|minutes| *minutes < 1 << 24);
    let mut set = |field, value: &OsStr| {
        CString::new(value.as_bytes())
            .ok()
            .filter(|text| !text.is_empty())
            .map(|text| job.texts.push((field, text)))
    };
    let field = match name {
        "account" => Some(Field::Account),
        "array" => Some(Field::Array),
        "chdir" => Some(Field::WorkDir),
        "comment" => Some(Field::Comment),
        "constraint" => Some(Field::Features),
        "dependency" => Some(Field::Dependency),
        "error" => Some(Field::Stderr),
        // With a slash it names a file.
        "exclude" if !text?.contains('/') => Some(Field::ExcludedNodes),
        "input" => Some(Field::Stdin),
        "job-name" => Some(Field::Name),
        "licenses" => Some(Field::Licenses),
        "mail-user" => Some(Field::MailUser),
        "output" => Some(Field::Stdout),
        "partition" => Some(Field::Partition),
        "qos" => Some(Field::Qos),
        "reservation" => Some(Field::Reservation),
        "wckey" => Some(Field::Wckey),
        _ => None,
    };
    if let Some(field) = field {
        return set(field, value?);
    }
    match (name, text) {
        ("gres", Some(list))
            if COMPARED_RELEASES.contains(&release)
                && list.split(',').all(|item| item.starts_with("gpu")) =>
        {
            let prefix = if release >= 2311 { "gres/" } else { "gres:" };
            set(
                Field::TresPerNode,
                list.split(',').map(|item| format!("{prefix}{item}")).collect::<Vec<_>>().join(",").as_ref(),
            )?;
        }
        ("cpus-per-task", _) => {
            let cpus = count(asked.cpus_per_task)? as u16;
            if release >= 2311 {
                set(Field::TresPerTask, format!("cpu={cpus}").as_ref())?;
            }
            job.cpus_per_task = Some(cpus);
        }
        ("ntasks", _) => job.tasks = Some(count(asked.tasks)?),
        ("nodes", Some(text)) if !text.contains(['-', ',', ':', ' ']) => {
            job.nodes = Some(count(Some(asked.min_nodes()))?)
        }
        ("mem" | "mem-per-cpu", _) => match (name, asked.memory?) {
            ("mem", Memory::PerMachine(size @ ..MAX_MEGABYTES)) => job.megabytes_per_node = Some(size),
            ("mem-per-cpu", Memory::PerCpu(size @ ..MAX_MEGABYTES)) => job.megabytes_per_cpu = Some(size),
            _ => return None,
        },
        ("time", _) => job.minutes = Some(minutes(asked.time_limit)?),
        ("time-min", Some(text)) => job.min_minutes = Some(minutes(values::time_limit(text)?)?),
        ("begin", Some(moment)) => job.begin = Some(values::epoch(moment)?),
        ("deadline", Some(moment)) => job.deadline = Some(values::epoch(moment)?),
        ("nice", Some(nice)) => job.nice = Some(values::number::<u16>(nice)?.into()),
        ("hold", _) => job.hold = true,
        ("requeue" | "no-requeue", _) if value.is_none() => job.requeue = Some(name == "requeue"),
        ("exclusive" | "oversubscribe", _) if value.is_none() && job.shares_nodes.is_none() => {
            job.shares_nodes = Some(name == "oversubscribe")
        }
        ("open-mode", Some(mode @ ("append" | "truncate"))) => job.append = Some(mode == "append"),
        ("mail-type", Some(events)) => {
            for event in events.split(',') {
                job.mail_type |=
                    1 << MAIL_EVENTS.iter().position(|known| known.eq_ignore_ascii_case(event))?;
            }
        }
        _ => return None,
    }
    Some(())
}

/// The variables in which `sbatch` tells slurmd and the job about the submission.
fn added_variables(
    options: &Options,
    job: &Description,
    release: u32,
) -> Result<Vec<(&'static str, OsString)>, String> {
    let option = |name| options.value(name).map(OsString::from);
    let number = |count: Option<u32>| count.map(|count| OsString::from(count.to_string()));
    let directory =
        std::env::current_dir().map_err(|error| format!("the current directory is unusable: {error}"))?;
    let umask = host::umask().ok_or("the umask can't be read")?;
    let variables = [
        ("SLURM_SUBMIT_DIR", Some(directory.into())),
        ("SLURM_SUBMIT_HOST", Some(host::hostname().into())),
        ("SLURM_UMASK", Some(format!("0{umask:03o}").into())),
        ("SLURM_PRIO_PROCESS", Some(host::niceness().to_string().into())),
        ("SLURM_JOB_NAME", option("job-name")),
        ("SLURM_JOB_DEPENDENCY", option("dependency")),
        ("SLURM_NTASKS", number(job.tasks)),
        ("SLURM_NPROCS", number(job.tasks)),
        ("SLURM_CPUS_PER_TASK", number(job.cpus_per_task.map(Into::into))),
        (
            "SLURM_TRES_PER_TASK",
            job.cpus_per_task.filter(|_| release >= 2311).map(|cpus| format!("cpu={cpus}").into()),
        ),
        (
            "SLURM_OPEN_MODE",
            job.append.filter(|_| release < 2411).map(|append| if append { "a" } else { "t" }.into()),
        ),
    ];
    Ok(variables.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
}

/// Tells MPI launchers inside the job to start their daemons through `srun`, unless the caller chose otherwise.
fn add_mpi_defaults(variables: &mut BTreeMap<&OsStr, &OsStr>, site: &HelperInfo) {
    let mut extra_arguments = vec!["OMPI_MCA_plm_slurm_args", "PRTE_MCA_plm_slurm_args"];
    for (bootstrap, arguments) in [
        ("HYDRA_BOOTSTRAP", "HYDRA_LAUNCHER_EXTRA_ARGS"),
        ("I_MPI_HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS"),
    ] {
        if variables.get(OsStr::new(bootstrap)).map_or(site.sets_hydra_bootstrap, |chosen| *chosen == "slurm")
        {
            variables.insert(bootstrap.as_ref(), "slurm".as_ref());
            extra_arguments.push(arguments);
        }
    }
    for name in extra_arguments {
        variables.entry(name.as_ref()).or_insert("--external-launcher".as_ref());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use drmaa_core::job::JobSpec;

    #[test]
    fn the_open_mode_is_a_variable_until_24_05() {
        let (options, job) = (
            Options::of(&JobSpec::new("true", [""; 0])).unwrap(),
            Description { append: Some(true), ..Description::default() },
        );
        let is_set = |release| {
            added_variables(&options, &job, release).unwrap().contains(&("SLURM_OPEN_MODE", "a".into()))
        };
        assert_eq!([2205, 2311, 2405, 2411].map(is_set), [true, true, true, false]);
    }
}
