//! Slurm's reservations, through `scontrol`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use drmaa_core::error::{Error, ErrorKind, Result};
use drmaa_core::hostlist;
use drmaa_core::job::options::values;
use drmaa_core::reservation::{Request, Reservation, Reservations};

use crate::transport::commands::Commands;

/// Slurm reserves given machines at a given time, and doesn't search. These bound the search that we make.
const MAX_STARTS: usize = 16;
const MAX_GROUPS: usize = 8;
/// How long a deletion waits for the reservation's jobs to end.
const TIMEOUT: Duration = Duration::from_secs(120);

type Group<'a> = Vec<(&'a str, u32)>;

impl Reservations for Commands {
    fn create(&self, request: &Request) -> Result<()> {
        let groups = groups(request)?;
        let reserve_at = |start| first_fit(groups.iter().map(|group| self.reserve(request, start, group)));
        match reserve_at(request.earliest_start) {
            Err(error)
                if error.kind == ErrorKind::Denied && request.latest_start > request.earliest_start =>
            {
                first_fit(self.later_starts(request)?.into_iter().map(reserve_at))
            }
            other => other,
        }
    }

    fn now(&self) -> i64 {
        self.clock()
    }

    fn list(&self) -> Result<Vec<Reservation>> {
        Ok(parse(&self.run("scontrol", ["show", "reservations"])?))
    }

    fn delete(&self, name: &str) -> Result<()> {
        let (deadline, mut pause) = (Instant::now() + TIMEOUT, Duration::from_millis(100));
        // Asking for the deletion first shows whether the user may, before any job is cancelled.
        loop {
            match self.run("scontrol", ["delete", &format!("ReservationName={name}")]) {
                Err(error) if error.message.contains("is in use") && Instant::now() < deadline => {
                    self.run("scancel", [format!("--reservation={name}")])?;
                    std::thread::sleep(pause);
                    pause = (pause * 2).min(Duration::from_secs(2));
                }
                other => return other.map(drop).map_err(refusal),
            }
        }
    }
}

impl Commands {
    fn reserve(&self, request: &Request, start: i64, group: &Group) -> Result<()> {
        let attempt = |cores: String| {
            let words = settings(request, start.max(self.clock()), group, cores);
            self.run("scontrol", ["create".into(), "reservation".into()].into_iter().chain(words))
        };
        // Older releases want the count for each named machine, and newer ones refuse that.
        match attempt(request.cores.to_string()) {
            Err(error) if group.len() > 1 && error.message.contains("is not consistent") => {
                attempt(group.iter().map(|(_, cores)| cores.to_string()).collect::<Vec<_>>().join(","))
            }
            other => other,
        }
        .map(drop)
        .map_err(refusal)
    }

    /// Room opens up only when a job or a reservation ends.
    fn later_starts(&self, request: &Request) -> Result<Vec<i64>> {
        let jobs = self.run("squeue", ["--all", "--local", "--noheader", "--states=R,S", "--format=%e"])?;
        let ends = jobs.lines().filter_map(|end| end.trim().parse::<i64>().ok());
        let starts =
            ends.chain(self.list()?.into_iter().map(|other| other.end)).map(|end| end.saturating_add(1));
        let window = request.earliest_start + 1..=request.latest_start;
        let starts: BTreeSet<_> = starts.filter(|start| window.contains(start)).collect();
        // Counting from the last keeps the start that is likeliest to fit.
        let step = starts.len().div_ceil(MAX_STARTS).max(1);
        Ok(starts.into_iter().rev().step_by(step).rev().collect())
    }
}

/// Makes attempts until one doesn't fail for lack of room.
fn first_fit(mut attempts: impl Iterator<Item = Result<()>>) -> Result<()> {
    let decisive =
        attempts.find(|attempt| !attempt.as_ref().is_err_and(|error| error.kind == ErrorKind::Denied));
    decisive.unwrap_or_else(|| {
        Err(ErrorKind::Denied.because("Slurm has no room for the reservation at that time on those machines"))
    })
}

/// Sets of machines to try, with the cores to take from each. An empty set leaves the choice to Slurm.
fn groups(request: &Request) -> Result<Vec<Group<'_>>> {
    if request.machines.is_empty() {
        return Ok(vec![Vec::new()]);
    }
    let group_from = |first| {
        let mut missing = request.cores;
        let shares = request.machines.iter().skip(first).map_while(|(name, cores): &(String, u32)| {
            let share = missing.min(*cores);
            missing -= share;
            (share > 0).then_some((name.as_str(), share))
        });
        let group: Group = shares.collect();
        (missing == 0).then_some(group)
    };
    let step = request.machines.len().div_ceil(MAX_GROUPS);
    let groups: Vec<_> = (0..request.machines.len()).step_by(step).filter_map(group_from).collect();
    if groups.is_empty() {
        let why =
            format!("the machines that the reservation may use have fewer than {} cores", request.cores);
        return Err(ErrorKind::InvalidValue.because(why));
    }
    Ok(groups)
}

fn settings(request: &Request, start: i64, group: &Group, cores: String) -> Vec<String> {
    // Each of our settings is left out if a native setting already says the same thing.
    const SIZE: &[&str] =
        &["CoreCnt", "CoreCount", "CPUCnt", "CPUCount", "NodeCnt", "NodeCount", "Nodes", "TRES"];
    let machines: Vec<_> = group.iter().map(|(name, _)| *name).collect();
    let ours: [(&str, String, &[&str]); 5] = [
        ("StartTime", format!("uts{start}"), &["StartTime"]),
        ("EndTime", format!("uts{}", start + request.seconds), &["EndTime", "Duration"]),
        ("Users", request.users.join(","), &["Users", "Groups", "Accounts"]),
        ("CoreCnt", cores, SIZE),
        ("Nodes", machines.join(","), SIZE),
    ];
    let is_native = |key: &&str| request.native.iter().any(|(native, _)| native.eq_ignore_ascii_case(key));
    let kept =
        ours.into_iter().filter(|(_, value, rivals)| !value.is_empty() && !rivals.iter().any(is_native));
    kept.map(|(key, value, _)| format!("{key}={value}"))
        .chain(request.native.iter().map(|(key, value)| format!("{key}={value}")))
        .chain([format!("ReservationName={}", request.name)])
        .collect()
}

/// Some of Slurm's messages mean something else here than for a job: a busy node is no reason to try the same
/// reservation later.
fn refusal(error: Error) -> Error {
    let message = error.message.to_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    if mentions(&["nodes are busy", "overlap", "configuration is not available", "node not available"]) {
        ErrorKind::Denied.because(error.message)
    } else if error.kind == ErrorKind::Permission {
        error.within("only Slurm's operators may manage reservations")
    } else if error.kind == ErrorKind::Communication
        && message.contains("failed with status")
        && crate::errors::kind_of(&message).is_none()
    {
        ErrorKind::InvalidValue.because(error.message)
    } else {
        error
    }
}

/// Reads the output of `scontrol show reservations`, with times as seconds since the epoch.
/// What is not a whole reservation is passed over.
pub fn parse(text: &str) -> Vec<Reservation> {
    format!("\n{text}").split("\nReservationName=").skip(1).filter_map(parse_one).collect()
}

fn parse_one(record: &str) -> Option<Reservation> {
    let (first_line, _) = record.split_once('\n')?;
    // Only the name, at the start, and the comment, at the end, are free text.
    let name = &first_line[..first_line.rfind(" StartTime=")?];
    let fields = || record[name.len()..].split_whitespace().filter_map(|word| word.split_once('='));
    let field = |key| fields().find(|(name, _)| *name == key).map(|(_, value)| value);
    let given = |key| field(key).filter(|value| !["", "(null)"].contains(value));
    let cores: u32 = field("CoreCnt")?.parse().ok()?;
    let shares: std::collections::BTreeMap<_, _> = fields()
        .zip(fields().skip(1))
        .filter(|(first, second)| (first.0, second.0) == ("NodeName", "CoreIDs"))
        .filter_map(|((_, host), (_, ids))| Some((host, count(ids)?)))
        .collect();
    let hosts = hostlist::expand(given("Nodes").unwrap_or_default())?;
    let whole = (hosts.len() == 1).then_some(cores);
    Some(Reservation {
        name: name.into(),
        start: field("StartTime")?.parse().ok()?,
        end: field("EndTime")?.parse().ok()?,
        users: given("Users").map_or(Vec::new(), |users| users.split(',').map(Into::into).collect()),
        cores,
        machines: hosts
            .iter()
            .map(|host| (host.clone(), whole.or(shares.get(host.as_str()).copied())))
            .collect(),
        flags: given("Flags").map(Into::into),
    })
}

/// How many numbers there are in a list like `0-3,8`.
fn count(ranges: &str) -> Option<u32> {
    ranges.split(',').try_fold(0u32, |total, range| {
        let (first, last, _) = values::range(range)?;
        total.checked_add(last.checked_sub(first)?)?.checked_add(1)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservations_are_read_with_any_name() {
        let text = "ReservationName=f Nodes=h StartTime=10 EndTime=110 Duration=00:01:40\n   \
                    Nodes=n[1-3] NodeCnt=3 CoreCnt=8 Features=(null) PartitionName=main Flags=MAINT\n     \
                    NodeName=n1 CoreIDs=1-2,5\n     NodeName=n2 CoreIDs=0\n   TRES=cpu=8\n   \
                    Users=a,b Groups=(null) State=ACTIVE\n   Comment=Users=c\n\n\
                    ReservationName=licences StartTime=1 EndTime=2 Duration=00:00:01\n   \
                    Nodes=(null) NodeCnt=0 CoreCnt=0 Flags=\n   Users=(null) Accounts=x\n";
        let first = Reservation {
            name: "f Nodes=h".into(),
            start: 10,
            end: 110,
            users: vec!["a".into(), "b".into()],
            cores: 8,
            machines: vec![("n1".into(), Some(3)), ("n2".into(), Some(1)), ("n3".into(), None)],
            flags: Some("MAINT".into()),
        };
        let second = Reservation { name: "licences".into(), start: 1, end: 2, ..Reservation::default() };
        assert_eq!(parse(text), [first, second]);
        assert_eq!(parse("No reservations in the system\n"), []);
    }

    #[test]
    fn groups_have_just_enough_cores() {
        let machines = ["a", "b", "c"].map(|name| (name.into(), 4)).into();
        let request = Request { cores: 6, machines, ..Request::default() };
        assert_eq!(groups(&request).unwrap(), [[("a", 4), ("b", 2)], [("b", 4), ("c", 2)]]);
        assert!(groups(&Request { cores: 13, ..request }).is_err());
    }
}
