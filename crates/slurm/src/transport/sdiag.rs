//! The controller's statistics, through `sdiag`.

use drmaa_core::error::{ErrorKind, Result};

use super::commands::Commands;
use crate::errors;

/// What `sdiag` tells. It is all `None` where a site doesn't let users run that.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Statistics {
    /// The controller's clock.
    pub now: Option<i64>,
    /// Roughly how many jobs it holds.
    pub jobs: Option<u64>,
    /// The messages that it has yet to hand over to slurmdbd.
    pub backlog: Option<u64>,
}

pub fn statistics(commands: &Commands, cluster: Option<&str>) -> Result<Statistics> {
    if commands.runner.find("sdiag")?.is_none() {
        return Ok(Statistics::default());
    }
    let output = commands.output("sdiag", cluster.map(|name| format!("--cluster={name}")))?;
    if output.status.is_none()
        || output.status != Some(0) && errors::kind_of(&output.stderr) == Some(ErrorKind::Communication)
    {
        return Err(errors::of_command("sdiag", &output));
    }
    Ok(read_statistics(&String::from_utf8_lossy(&output.stdout)))
}

fn read_statistics(report: &str) -> Statistics {
    let after = |label: &str| report.lines().find_map(|line| line.strip_prefix(label));
    let number = |label| after(label).and_then(|text| text.trim().parse::<u64>().ok());
    let sum = |labels: &[&'static str]| labels.iter().filter_map(|label| number(label)).sum::<u64>();
    // The first two are counted only now and then, and the others start again each midnight.
    let unfinished = sum(&["Jobs pending:", "Jobs running:"]);
    let ended = sum(&["Jobs completed:", "Jobs canceled:", "Jobs failed:"]);
    Statistics {
        now: after("sdiag output at")
            .and_then(|text| text.rsplit_once('(')?.1.trim_end_matches(')').parse().ok()),
        jobs: number("Jobs submitted:").map(|submitted| unfinished.max(submitted.saturating_sub(ended))),
        backlog: number("DBD Agent queue size:"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_are_read() {
        let report = "sdiag output at Fri Jan 15 08:00:00 2027 (1800000000)\nDBD Agent queue size: 3\n\n\
                      Jobs submitted: 90\nJobs completed: 10\nJobs canceled:  5\nJobs pending:   7\nJobs running:   1\n";
        assert_eq!(
            read_statistics(report),
            Statistics { now: Some(1_800_000_000), jobs: Some(75), backlog: Some(3) }
        );
        assert_eq!(read_statistics("maintenance today"), Statistics::default());
    }
}
