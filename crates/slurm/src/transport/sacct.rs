//! What slurmdbd remembers, through `sacct`: the outcomes of purged jobs, and what jobs used.

use std::ffi::OsString;
use std::ops::Range;
use std::time::Duration;

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::options::values;
use drmaa_core::job::{JobId, Usage};

use super::commands::{Commands, cluster_argument};
use super::rows::{rows, separator, unreadable};
use crate::errors;
use crate::record::{Record, moment, wait_status};

/// slurmdbd may stall for minutes, and its commands wait for it.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);

/// [`parse`] reads this many of the fields.
const BASIC_FIELDS: usize = 16;
const FIELDS: [&str; 18] = [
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
    "UID",
    "SubmitLine",
];

/// Ids in one command line.
const CHUNK: usize = 2000;

#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub record: Record,
    /// `None` until the job and all its steps are recorded as ended.
    pub usage: Option<Usage>,
    pub submit_line: String,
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
    parse_fields::<BASIC_FIELDS>(text, separator)
}

fn parse_fields<const N: usize>(text: &str, separator: &str) -> Result<Vec<Account>> {
    let mut accounts: Vec<Account> = Vec::new();
    for row in rows::<N>("sacct", text, separator)? {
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
            uid,
            submit_line,
        ] = std::array::from_fn(|index| row.get(index).copied().unwrap_or_default());
        let (raw, step) = raw.split_once('.').map_or((raw, None), |(raw, step)| (raw, Some(step)));
        let raw_number = values::number(raw).ok_or_else(|| unreadable("sacct", &row.join("|")))?;
        let ended = moment(ended);
        if let Some(step) = step {
            // The steps of a run follow its row.
            if let Some(run) = accounts.last_mut().filter(|run| run.record.raw_number == raw_number) {
                run.usage = run.usage.filter(|_| ended.is_some() || step == "extern").map(|peak| Usage {
                    memory: peak.memory.max(bytes(memory)),
                    virtual_memory: peak.virtual_memory.max(bytes(virtual_memory)),
                    ..peak
                });
            }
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
            submitted: moment(submitted),
            started: moment(started),
            ended,
            nodes: if nodes.starts_with("None") { String::new() } else { nodes.into() },
            cpus: cpus.parse().unwrap_or(0),
            partition: partition.into(),
            owner: owner.into(),
            name: name.into(),
            uid: uid.parse().ok(),
            ..Record::default()
        };
        // A site that gathers nothing records exactly zero.
        let cpu_seconds = cpu_seconds(cpu).filter(|seconds| *seconds > 0.0);
        let usage = ended.map(|_| Usage { cpu_seconds, ..Usage::default() });
        accounts.push(Account { record, usage, submit_line: submit_line.into() });
    }
    Ok(accounts)
}

/// Every run of every job that ever had one of the ids, which are Slurm's own, without a cluster. Steps are needed only for [`Account::usage`].
pub fn query(
    commands: &Commands,
    cluster: Option<&str>,
    ids: &[String],
    with_steps: bool,
) -> Result<Vec<Account>> {
    let mut accounts = Vec::new();
    for ids in ids.chunks(CHUNK) {
        let selection = ["--allusers".into(), "--duplicates".into(), format!("--jobs={}", ids.join(","))];
        let selection = selection.into_iter().chain((!with_steps).then(|| "--allocations".into()));
        let (text, separator) = sacct(commands, cluster, &FIELDS, selection)?;
        accounts.extend(parse_fields::<{ FIELDS.len() }>(&text, &separator)?);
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
        format!("--uid={}", commands.uid()?),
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
    Ok(Some(JobId { cluster: clusters.map(|_| cluster.into()), ..JobId::new(number) }))
}

/// With `PrivateData=jobs`, a user who has none sees no jobs and no error. From 26.05 nothing shows that setting.
fn has_association(commands: &Commands) -> Result<bool> {
    let user = format!("user={}", commands.user_name()?);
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
    let output = commands.output("sacct", args)?;
    if output.status != Some(0) || errors::was_cut_short(&output.stderr) {
        return Err(ErrorKind::Communication.because(errors::of_command("sacct", &output).message));
    }
    Ok((String::from_utf8_lossy(&output.stdout).into_owned(), separator))
}

/// Whether the controller has handed all its records over to slurmdbd.
pub fn is_up_to_date(commands: &Commands, cluster: Option<&str>) -> bool {
    super::sdiag::statistics(commands, cluster).is_ok_and(|statistics| statistics.backlog == Some(0))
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
