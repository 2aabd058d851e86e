//! What a job waits for, and its text in `--dependency`.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::JobKey;
use super::options::values;

const MAX_CONDITIONS: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependency {
    pub conditions: Vec<Condition>,
    /// One condition is enough.
    pub is_any: bool,
    /// If it can never be met, the job stays in the queue instead of being cancelled.
    pub is_patient: bool,
}

/// An array's number alone stands for all its tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    /// This many minutes after the job started or was cancelled.
    Started(JobKey, u32),
    Ended(JobKey),
    Succeeded(JobKey),
    Failed(JobKey),
    /// The task with the same index succeeded.
    TwinSucceeded(JobKey),
    /// No earlier job of the same name is unfinished.
    Singleton,
}

impl Condition {
    pub fn target(self) -> Option<JobKey> {
        match self {
            Self::Started(key, _) | Self::Ended(key) | Self::Succeeded(key) | Self::Failed(key) => Some(key),
            Self::TwinSucceeded(key) => Some(key),
            Self::Singleton => None,
        }
    }
}

impl Dependency {
    /// Gives `None` for bad syntax, and for more than 10,000 conditions.
    pub fn parse(text: &str) -> Option<Self> {
        let is_any = text.contains('?');
        let mut conditions = Vec::new();
        for item in text.split(if is_any { '?' } else { ',' }).filter(|_| !matches!(text, "" | "0")) {
            let item = item.to_ascii_lowercase();
            if item == "singleton" {
                conditions.push(Condition::Singleton);
                continue;
            }
            let (kind, jobs) = item.split_once(':').unwrap_or(("afterany", &item));
            for job in jobs.split(':') {
                let (job, minutes) = job.split_once('+').unwrap_or((job, "0"));
                let key = JobKey::of(&job.strip_suffix("_*").unwrap_or(job).parse().ok()?)?;
                conditions.push(match (kind, values::number(minutes)?) {
                    ("after", minutes) => Condition::Started(key, minutes),
                    ("afterany" | "afterburstbuffer", _) => Condition::Ended(key),
                    ("afterok", _) => Condition::Succeeded(key),
                    ("afternotok", _) => Condition::Failed(key),
                    ("aftercorr", _) => Condition::TwinSucceeded(key),
                    _ => return None,
                });
            }
        }
        (conditions.len() <= MAX_CONDITIONS).then_some(Self { conditions, is_any, is_patient: false })
    }
}

impl fmt::Display for Dependency {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let text = |condition: &Condition| match condition {
            Condition::Started(job, 0) => format!("after:{job}"),
            Condition::Started(job, minutes) => format!("after:{job}+{minutes}"),
            Condition::Ended(job) => format!("afterany:{job}"),
            Condition::Succeeded(job) => format!("afterok:{job}"),
            Condition::Failed(job) => format!("afternotok:{job}"),
            Condition::TwinSucceeded(job) => format!("aftercorr:{job}"),
            Condition::Singleton => "singleton".into(),
        };
        out.write_str(&self.conditions.iter().map(text).collect::<Vec<_>>().join(if self.is_any {
            "?"
        } else {
            ","
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::dependency::Condition::*;

    #[test]
    fn forms() {
        let (one, task) = (JobKey { number: 1, task: None }, JobKey { number: 2, task: Some(3) });
        let read = |text| Dependency::parse(text).map(|read| (read.conditions, read.is_any));
        assert_eq!(
            read("afterok:1:2_3,singleton"),
            Some((vec![Succeeded(one), Succeeded(task), Singleton], false))
        );
        assert_eq!(read("After:1+5?afternotok:1_*"), Some((vec![Started(one, 5), Failed(one)], true)));
        assert_eq!((read("1"), read("")), (Some((vec![Ended(one)], false)), Some((vec![], false))));
        for text in ["afterok", "afterok:", "before:1", "afterok:x", "afterok:1,after:2?after:3", "after:1+x"]
        {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
