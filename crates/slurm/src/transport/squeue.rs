//! Job records through `squeue`, in one format for every release.

use std::ffi::OsString;

use drmaa_core::error::{ErrorKind, Result};
use drmaa_core::job::tasks::Tasks;

use super::commands::{Commands, cluster_argument};
use super::rows::{rows, separator, unreadable};
use crate::errors;
use crate::record::{Record, moment, wait_status};

/// [`parse`] reads this many of the fields.
const BASIC_FIELDS: usize = 18;
const FIELDS: [&str; 21] = [
    "ArrayJobID",
    "JobID",
    "ArrayTaskID",
    "Cluster",
    "State",
    "exit_code",
    "Reason",
    "PriorityLong",
    "RestartCnt",
    "SubmitTime",
    "StartTime",
    "EndTime",
    "NodeList",
    "NumCPUs",
    "Partition",
    "UserName",
    "AllocNodes",
    "Name",
    "UserID",
    "AllocSID",
    "PreemptTime",
];

/// With more ids than this, listing everything is cheaper than matching them.
const MAX_IDS: usize = 500;

pub enum Scope {
    Own,
    /// For root, `squeue` fetches everybody's jobs to pick these.
    User(u32),
    Everybody,
    /// For two or more, `squeue` fetches everybody's jobs to pick these.
    Numbers(Vec<u64>),
}

pub fn parse(text: &str, separator: &str) -> Result<Vec<Record>> {
    parse_fields::<BASIC_FIELDS>(text, separator)
}

fn parse_fields<const N: usize>(text: &str, separator: &str) -> Result<Vec<Record>> {
    let record = |row: [&str; N]| {
        let [
            array,
            raw,
            tasks,
            cluster,
            state,
            code,
            reason,
            priority,
            restarts,
            submitted,
            started,
            ended,
            nodes,
            cpus,
            partition,
            owner,
            submit_host,
            name,
            uid,
            session,
            preempted,
        ] = std::array::from_fn(|index| row.get(index).copied().unwrap_or_default());
        let raw_number = raw.parse().map_err(|_| unreadable("squeue", &row.join("|")))?;
        let given =
            |text: &str| if matches!(text, "N/A" | "n/a" | "(null)") { String::new() } else { text.into() };
        Ok(Record {
            number: array.parse().unwrap_or(raw_number),
            raw_number,
            tasks: given(tasks),
            cluster: cluster.into(),
            state: state.into(),
            wait_status: wait_status(code),
            reason: reason.into(),
            is_held: priority == "0",
            restarts: restarts.parse().unwrap_or(0),
            submitted: moment(submitted),
            started: moment(started),
            ended: moment(ended),
            nodes: given(nodes),
            cpus: cpus.parse().unwrap_or(0),
            partition: partition.into(),
            owner: owner.into(),
            submit_host: given(submit_host),
            name: name.into(),
            uid: uid.parse().ok(),
            session: session.parse().ok(),
            preempted: moment(preempted),
        })
    };
    rows("squeue", text, separator)?.into_iter().map(record).collect()
}

pub fn list(commands: &Commands, cluster: Option<&str>, scope: &Scope) -> Result<Vec<Record>> {
    let records = query(commands, cluster, scope, false)?;
    // squeue folds an array's waiting tasks into one row even when only some are held, and joins their reasons.
    let is_mixed = |record: &Record| {
        record.state == "PENDING"
            && !record.tasks.is_empty()
            && record.reason.contains("JobHeld")
            && record.reason.contains(',')
    };
    // It also cuts a long list of tasks with "...", unless a variable that a wrapper may have dropped says not to.
    let is_cut = |record: &Record| !record.tasks.is_empty() && Tasks::parse(&record.tasks).is_none();
    let unclear = records.iter().filter(|record| is_mixed(record) || is_cut(record));
    let records = match unclear.map(|record| record.number).collect::<Vec<_>>()[..] {
        [] => return Ok(records),
        [number] if cluster.is_none_or(|names| !names.contains(',')) => {
            let unfolded = query(commands, cluster, &Scope::Numbers(vec![number]), true)?;
            // A look-up shows nothing of an array whose number another job has taken.
            match unfolded.iter().any(|record| record.number == number && !record.tasks.is_empty()) {
                true => {
                    records.into_iter().filter(|record| record.number != number).chain(unfolded).collect()
                }
                false => query(commands, cluster, scope, true)?,
            }
        }
        _ => query(commands, cluster, scope, true)?,
    };
    match records.iter().find(|record| is_cut(record)) {
        Some(record) => Err(unreadable("squeue", &record.tasks)),
        None => Ok(records),
    }
}

fn query(commands: &Commands, cluster: Option<&str>, scope: &Scope, unfold: bool) -> Result<Vec<Record>> {
    let separator = separator();
    let format = FIELDS.map(|field| format!("{field}:0{separator}")).join(",");
    let mut args: Vec<OsString> =
        ["--all", "--noheader", "--noconvert", "--states=all", "--sort=i"].map(Into::into).into();
    args.push(format!("--Format={format}").into());
    args.push(cluster_argument(cluster).unwrap_or("--local".into()));
    args.extend(unfold.then(|| "--array".into()));
    match scope {
        Scope::Own => args.push(format!("--user={}", commands.uid()?).into()),
        Scope::User(uid) => args.push(format!("--user={uid}").into()),
        Scope::Numbers(numbers) if numbers.len() <= MAX_IDS => {
            args.push(
                format!("--jobs={}", numbers.iter().map(u64::to_string).collect::<Vec<_>>().join(",")).into(),
            );
        }
        _ => {}
    }
    let output = commands.output("squeue", args)?;
    let is_one = matches!(scope, Scope::Numbers(numbers) if numbers.len() == 1);
    match output.status {
        // After an error, such as one cluster of several not answering, it goes on with what it has.
        Some(0) if !errors::was_cut_short(&output.stderr) => {
            parse_fields::<{ FIELDS.len() }>(&String::from_utf8_lossy(&output.stdout), &separator)
        }
        // This is the answer to a single id that Slurm doesn't know.
        Some(1)
            if is_one
                && output.stderr.lines().any(|line| line.ends_with("error: Invalid job id specified")) =>
        {
            Ok(Vec::new())
        }
        _ => Err(ErrorKind::Communication.because(errors::of_command("squeue", &output).message)),
    }
}
