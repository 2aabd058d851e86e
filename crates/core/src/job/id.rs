use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, quoted};

/// `123`, or `123_4` for a task of an array, with `.name` after it on another cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId {
    pub cluster: Option<Arc<str>>,
    pub number: u64,
    pub task: Option<u32>,
    /// From 2 up where the scheduler gave the number again while a session still held the earlier job, else 0.
    /// It is written last, as in `123@2`, and means nothing to the scheduler.
    #[serde(skip)]
    pub reuse: u32,
}

impl JobId {
    pub fn new(number: u64) -> Self {
        Self { cluster: None, number, task: None, reuse: 0 }
    }

    pub fn with_task(&self, task: Option<u32>) -> Self {
        Self { task, ..self.clone() }
    }

    /// The id as the job's own cluster knows it.
    pub fn local(&self) -> Self {
        Self { task: self.task, ..Self::new(self.number) }
    }

    /// Jobs for a message, such as `job 7` or `jobs 7, 8, 9 and 40 more`.
    pub(crate) fn name_some(jobs: &[Self]) -> String {
        const MOST: usize = 10;
        let ids = jobs.iter().take(MOST).map(Self::to_string).collect::<Vec<_>>().join(", ");
        match jobs.len() {
            1 => format!("job {ids}"),
            ..=MOST => format!("jobs {ids}"),
            count => format!("jobs {ids} and {} more", count - MOST),
        }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.number)?;
        self.task.map_or(Ok(()), |task| write!(out, "_{task}"))?;
        self.cluster.as_ref().map_or(Ok(()), |cluster| write!(out, ".{cluster}"))?;
        if self.reuse == 0 { Ok(()) } else { write!(out, "@{}", self.reuse) }
    }
}

impl FromStr for JobId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse(text).ok_or_else(|| {
            let text = quoted(text);
            ErrorKind::InvalidJob
                .because(format!("{text} is not a job id; ids look like 123, 123_4 or 123.cluster"))
        })
    }
}

fn parse(text: &str) -> Option<JobId> {
    fn digits<T: FromStr>(text: &str) -> Option<T> {
        text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
    }
    let (text, reuse) = match text.split_once('@') {
        Some((text, reuse)) => (text, digits(reuse).filter(|reuse| *reuse >= 2)?),
        None => (text, 0),
    };
    let (job, cluster) = text.split_once('.').map_or((text, None), |(job, cluster)| (job, Some(cluster)));
    let is_name = |name: &str| {
        name.len() <= 64
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    };
    if !cluster.is_none_or(is_name) {
        return None;
    }
    let (number, task) = match job.split_once('_') {
        Some((number, task)) => (number, Some(digits(task)?)),
        None => (job, None),
    };
    Some(JobId { cluster: cluster.map(Into::into), number: digits(number)?, task, reuse })
}

/// A job or a task of an array, on the local cluster. Unlike a [`JobId`], it is `Copy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobKey {
    pub number: u64,
    pub task: Option<u32>,
}

impl JobKey {
    pub fn of(id: &JobId) -> Option<Self> {
        id.cluster.is_none().then_some(Self { number: id.number, task: id.task })
    }

    pub fn id(self) -> JobId {
        JobId::new(self.number).with_task(self.task)
    }
}

impl fmt::Display for JobKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.id().fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_read_back_as_written() {
        for text in ["0", "123", "123_4", "123.west", "123_4.west-2.b", "123@2", "123_4.west@3"] {
            assert_eq!(text.parse::<JobId>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn nothing_else_is_an_id() {
        for text in [
            "",
            "--me",
            "+1",
            "1_",
            "_1",
            "1_2_3",
            "1,2",
            "1@",
            "1@0",
            "1.",
            "1.-x",
            "1.a,b",
            " 1",
            "99999999999999999999",
        ] {
            assert_eq!(text.parse::<JobId>().unwrap_err().kind, ErrorKind::InvalidJob, "{text}");
        }
    }
}
