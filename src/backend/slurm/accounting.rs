//! What slurmdbd remembers, through `sacct`: the outcomes of purged jobs, and what jobs used.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;

use super::commands::{Commands, cluster_argument};
use super::record::{Record, wait_status};
use super::rows::{rows, separator, unreadable};
use crate::backend::options::values;
use crate::error::{ErrorKind, Result};
use crate::job::{JobId, Usage};
use crate::sys::host;

const FIELDS: [&str; 16] = [
    "JobID",
    "JobIDRaw",
    "Cluster",
    "State",
    "ExitCode",
    "Submit",
    "Start",
    "End",
    "NodeList",
    "AllocCPUS",
    "Partition",
    "User",
    "TotalCPU",
    "MaxRSS",
    "MaxVMSize",
    "JobName",
];

/// Ids in one command line.
const CHUNK: usize = 2000;

#[derive(Debug, PartialEq)]
pub struct Account {
    pub record: Record,
    /// `None` until the job and all its steps are recorded as ended.
    pub usage: Option<Usage>,
}

/// Seconds from `[D-][HH:]MM:SS[.mmm]`.
fn cpu_seconds(text: &str) -> Option<f64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let seconds =
        clock.split(':').try_fold(0.0, |sum, field| Some(sum * 60.0 + field.parse::<f64>().ok()?))?;
    Some(days.parse::<f64>().ok()? * 86_400.0 + seconds)
}

/// Bytes, or a number with a unit. Zero means that Slurm took no sample.
fn bytes(text: &str) -> Option<u64> {
    let unit = "KMGT"
        .chars()
        .position(|unit| text.ends_with(unit))
        .map_or(1.0, |power| 1024f64.powi(power as i32 + 1));
    Some((text.trim_end_matches(['K', 'M', 'G', 'T']).parse::<f64>().ok()? * unit) as u64)
        .filter(|bytes| *bytes > 0)
}

pub fn parse(text: &str, separator: &str) -> Result<Vec<Account>> {
    let mut accounts: Vec<Account> = Vec::new();
    // For each job: whether all its steps have ended, and their peaks.
    let mut steps: BTreeMap<u64, (bool, Usage)> = BTreeMap::new();
    for row in rows::<{ FIELDS.len() }>("sacct", text, separator)? {
        let [
            id,
            raw,
            cluster,
            state,
            code,
            submitted,
            started,
            ended,
            nodes,
            cpus,
            partition,
            owner,
            cpu,
            memory,
            virtual_memory,
            name,
        ] = row;
        let (raw, step) = raw.split_once('.').map_or((raw, None), |(raw, step)| (raw, Some(step)));
        let raw_number = values::number(raw).ok_or_else(|| unreadable("sacct", &row.join("|")))?;
        let ended = ended.parse().ok();
        if let Some(step) = step {
            let (all_ended, peak) = steps.entry(raw_number).or_insert((true, Usage::default()));
            *all_ended &= ended.is_some() || step == "extern";
            peak.memory = peak.memory.max(bytes(memory));
            peak.virtual_memory = peak.virtual_memory.max(bytes(virtual_memory));
            continue;
        }
        let (number, tasks) = id.split_once('_').unwrap_or((raw, ""));
        let record = Record {
            number: number.parse().unwrap_or(raw_number),
            raw_number,
            tasks: tasks.into(),
            cluster: cluster.into(),
            // As in "CANCELLED by 1000".
            state: state.split(' ').next().unwrap_or_default().into(),
            wait_status: wait_status(code),
            submitted: submitted.parse().ok(),
            started: started.parse().ok(),
            ended,
            nodes: if nodes.starts_with("None") { String::new() } else { nodes.into() },
            cpus: cpus.parse().unwrap_or(0),
            partition: partition.into(),
            owner: owner.into(),
            name: name.into(),
            ..Record::default()
        };
        // A site that gathers nothing records exactly zero.
        let cpu_seconds = cpu_seconds(cpu).filter(|seconds| *seconds > 0.0);
        accounts.push(Account { record, usage: ended.map(|_| Usage { cpu_seconds, ..Usage::default() }) });
    }
    for Account { record, usage } in &mut accounts {
        let (all_ended, peak) = steps.get(&record.raw_number).copied().unwrap_or((true, Usage::default()));
        *usage = usage.filter(|_| all_ended).map(|usage| Usage { cpu_seconds: usage.cpu_seconds, ..peak });
    }
    Ok(accounts)
}

/// `ids` are Slurm's own, without a cluster. Steps are needed only for [`Account::usage`].
pub fn query(
    commands: &Commands,
    cluster: Option<&str>,
    ids: &[String],
    with_steps: bool,
) -> Result<Vec<Account>> {
    let mut accounts = Vec::new();
    for ids in ids.chunks(CHUNK) {
        let selection = ["--allusers".into(), format!("--jobs={}", ids.join(","))];
        let selection = selection.into_iter().chain((!with_steps).then(|| "--allocations".into()));
        let (text, separator) = sacct(commands, cluster, &FIELDS, selection)?;
        accounts.extend(parse(&text, &separator)?);
    }
    Ok(accounts)
}

/// The user's job or array from that period whose command line has `tag` in it.
pub fn submitted_with(
    commands: &Commands,
    clusters: Option<&str>,
    tag: &str,
    period: Range<i64>,
) -> Result<Option<JobId>> {
    let selection = [
        "--allocations".into(),
        // Else the record of a job that a federation moved elsewhere is left out.
        "--duplicates".into(),
        format!("--uid={}", host::uid()),
        format!("--starttime=uts{}", period.start),
        format!("--endtime=uts{}", period.end),
    ];
    let (text, separator) = sacct(commands, clusters, &["JobID", "Cluster", "SubmitLine"], selection)?;
    let jobs = rows("sacct", &text, &separator)?;
    if jobs.is_empty() && !has_association(commands)? {
        return Err(
            ErrorKind::Unsupported.because("accounting shows none of the user's jobs, and may hide them")
        );
    }
    let found = jobs.into_iter().find(|[_, _, line]| line.contains(tag));
    let Some([id, cluster, _]) = found else { return Ok(None) };
    let number = id.split('_').next().and_then(values::number).ok_or_else(|| unreadable("sacct", id))?;
    Ok(Some(JobId { cluster: clusters.map(|_| cluster.into()), number, task: None }))
}

/// With `PrivateData=jobs`, a user who has none sees no jobs and no error. From 26.05 nothing shows that setting.
fn has_association(commands: &Commands) -> Result<bool> {
    let user = format!("user={}", host::user_name(host::uid()));
    Ok(!commands.run("sacctmgr", ["--noheader", "show", "association", &user])?.trim().is_empty())
}

/// What `sacct` prints, and the separator that ends each field in it.
fn sacct(
    commands: &Commands,
    clusters: Option<&str>,
    fields: &[&str],
    selection: impl IntoIterator<Item = String>,
) -> Result<(String, String)> {
    let separator = separator();
    let mut args: Vec<OsString> = ["--noheader", "--parsable", "--noconvert"].map(Into::into).into();
    let layout = [format!("--delimiter={separator}"), format!("--format={}", fields.join(","))];
    args.extend(layout.into_iter().chain(selection).map(Into::into));
    args.extend(cluster_argument(clusters));
    let text =
        commands.run("sacct", args).map_err(|error| ErrorKind::Communication.because(error.message))?;
    Ok((text, separator))
}

/// Whether the controller has handed all its records over to slurmdbd.
pub fn is_up_to_date(commands: &Commands, cluster: Option<&str>) -> bool {
    let report = commands.run("sdiag", cluster.map(|name| format!("--cluster={name}"))).unwrap_or_default();
    report
        .lines()
        .any(|line| line.strip_prefix("DBD Agent queue size:").is_some_and(|size| size.trim() == "0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures() {
        assert_eq!(
            ["00:01.500", "02:03:04", "1-00:00:01", ""].map(cpu_seconds),
            [Some(1.5), Some(7384.0), Some(86_401.0), None]
        );
        assert_eq!(["2048", "1.50K", "0", ""].map(bytes), [Some(2048), Some(1536), None, None]);
    }
}
