//! Job records through `squeue`, in one format for every release.

use std::ffi::OsString;

use super::commands::{Commands, cluster_argument};
use super::record::{Record, wait_status};
use super::rows::{rows, separator, unreadable};
use crate::error::{ErrorKind, Result};

const FIELDS: [&str; 18] = [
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
];

/// With more ids than this, listing everything is cheaper than matching them.
const MAX_IDS: usize = 500;

pub enum Scope {
    Own,
    Everybody,
    Numbers(Vec<u64>),
}

pub fn parse(text: &str, separator: &str) -> Result<Vec<Record>> {
    let record = |row: [&str; FIELDS.len()]| {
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
        ] = row;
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
            submitted: submitted.parse().ok(),
            started: started.parse().ok(),
            ended: ended.parse().ok(),
            nodes: given(nodes),
            cpus: cpus.parse().unwrap_or(0),
            partition: partition.into(),
            owner: owner.into(),
            submit_host: given(submit_host),
            name: name.into(),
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
    let mixed: Vec<_> =
        records.iter().filter(|record| is_mixed(record)).map(|record| record.number).collect();
    if mixed.is_empty() {
        return Ok(records);
    }
    let mut unfolded = query(commands, cluster, &Scope::Numbers(mixed.clone()), true)?;
    unfolded.retain(|record| mixed.contains(&record.number));
    Ok(records.into_iter().filter(|record| !mixed.contains(&record.number)).chain(unfolded).collect())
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
        Scope::Own => args.push(format!("--user={}", crate::sys::host::uid()).into()),
        Scope::Numbers(numbers) if numbers.len() <= MAX_IDS => {
            args.push(
                format!("--jobs={}", numbers.iter().map(u64::to_string).collect::<Vec<_>>().join(",")).into(),
            );
        }
        _ => {}
    }
    match commands.run("squeue", args) {
        // This is the answer to a single id that Slurm doesn't know.
        Err(error)
            if error.kind == ErrorKind::InvalidJob
                && matches!(scope, Scope::Numbers(numbers) if numbers.len() == 1) =>
        {
            Ok(Vec::new())
        }
        Err(error) => Err(ErrorKind::Communication.because(error.message)),
        Ok(text) => parse(&text, &separator),
    }
}
