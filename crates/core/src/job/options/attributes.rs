//! The `sbatch` option that each attribute of a job stands for.

use std::ffi::OsString;
use std::path::Path;

use super::Options;
use crate::hostlist;
use crate::job::JobSpec;

pub fn lower(spec: &JobSpec) -> Options {
    let mut options = Options::default();
    options.set("job-name", Some(spec.name.clone().unwrap_or_else(|| default_name(spec))));
    let mail = &spec.mail;
    let events = [("BEGIN", mail.on_start), ("END", mail.on_end), ("FAIL", mail.on_end)];
    let events: Vec<_> = events.into_iter().filter_map(|(event, wanted)| wanted.then_some(event)).collect();
    let sends_mail = !mail.to.is_empty() && !events.is_empty();
    let valued = [
        ("time", spec.time_limit.map(|s| format!("{}:{}:{}", s / 3600, s / 60 % 60, s % 60))),
        // "uts" is Slurm's prefix for seconds since the epoch, which no time zone can shift.
        ("begin", spec.start_after.map(|time| format!("uts{time}"))),
        ("deadline", spec.deadline.map(|time| format!("uts{time}"))),
        ("mail-user", (!mail.to.is_empty()).then(|| mail.to.join(","))),
        ("mail-type", sends_mail.then(|| events.join(","))),
        ("open-mode", spec.append.then(|| "append".into())),
        ("partition", spec.queue.clone()),
        ("account", spec.account.clone()),
        ("reservation", spec.reservation.clone()),
        ("ntasks", spec.slots.map(|slots| slots.to_string())),
        ("mem", spec.memory_kb.map(|kb| format!("{}M", kb.div_ceil(1024).max(1)))),
        ("nice", spec.nice.map(|nice| nice.to_string())),
        ("exclude", (!spec.excluded_hosts.is_empty()).then(|| hostlist::fold(&spec.excluded_hosts))),
    ];
    for (name, value) in valued {
        if let Some(value) = value {
            options.set(name, Some(value.into()));
        }
    }
    if spec.hold {
        options.set("hold", None);
    }
    if let Some(rerunnable) = spec.rerunnable {
        options.set(if rerunnable { "requeue" } else { "no-requeue" }, None);
    }
    options
}

/// The program's file name, as `sbatch` would take the script's.
fn default_name(spec: &JobSpec) -> OsString {
    let command = spec.command.for_task(0);
    Path::new(&command).file_name().filter(|name| name.len() <= 64).unwrap_or("drmaa".as_ref()).into()
}
