//! Task indices as `sbatch --array` writes them: `1-100:2,200%10`.

use drmaa_core::error::{ErrorKind, Result, quoted};
use drmaa_core::job::options::values;
use drmaa_core::job::{Array, JobId, MAX_TASKS, tasks};

/// Reads a list of at most [`MAX_TASKS`] indices, counting repeated ones.
pub fn parse(text: &str) -> Result<Array> {
    let refuse = |why: String| ErrorKind::InvalidArgument.because(why);
    let malformed = |text| {
        refuse(format!("{} is not a whole number or a range; arrays look like 1-100:2,200%10", quoted(text)))
    };
    let (list, limit) = text.split_once('%').map_or((text, None), |(list, limit)| (list, Some(limit)));
    let max_parallel =
        limit.map(|limit| values::number(limit.trim()).ok_or_else(|| malformed(limit))).transpose()?;
    if max_parallel == Some(0) {
        return Err(refuse("the number after % must be at least 1".into()));
    }
    let mut indices = Vec::new();
    for part in list.split(',') {
        let (first, last, step) = values::range(part).ok_or_else(|| malformed(part))?;
        indices.extend(Array::range(first.into(), last.into(), step.into())?.indices);
        if indices.len() as u64 > MAX_TASKS {
            return Err(refuse(format!("more than the limit of {MAX_TASKS} tasks")));
        }
    }
    indices.sort_unstable();
    indices.dedup();
    Ok(Array { indices, max_parallel })
}

/// Reads one id, or several tasks as the tables show them: `8_[1-3,9]`.
pub fn parse_ids(text: &str) -> Result<Vec<JobId>> {
    let parts = text.split_once("_[").and_then(|(number, rest)| Some((number, rest.split_once(']')?)));
    let Some((number, (indices, cluster))) = parts else { return Ok(vec![text.parse()?]) };
    let array: JobId = format!("{number}{cluster}").parse()?;
    if array.task.is_some() || !(cluster.is_empty() || cluster.starts_with('.')) {
        return Err(ErrorKind::InvalidJob.because(format!("{} is not like 123_[1-4]", quoted(text))));
    }
    Ok(parse(indices)?.indices.into_iter().map(|index| array.with_task(Some(index))).collect())
}

/// Rising indices, written so that [`parse`] reads them back.
pub fn show(indices: &[u32]) -> String {
    tasks::runs(indices, true).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists() {
        assert_eq!(parse("9, 1-6:2,3%2"), Ok(Array { indices: vec![1, 3, 5, 9], max_parallel: Some(2) }));
        assert_eq!(show(&[0, 1, 2, 5, 7, 10, 20, 30, 40, 41]), "0-2,5,7,10-40:10,41");
        for text in ["", "1-", "-1", "3-1", "1-2:0", "1%0", "1,,2", "x", "1-9999999", "1-3000000,1-3000000"] {
            assert_eq!(parse(text).unwrap_err().kind, ErrorKind::InvalidArgument, "{text}");
        }
    }

    #[test]
    fn ids() {
        let read =
            |text| parse_ids(text).map(|ids| ids.iter().map(JobId::to_string).collect::<Vec<_>>().join(" "));
        assert_eq!(read("8_[1-2,9%2].west").unwrap(), "8_1.west 8_2.west 8_9.west");
        assert_eq!(read("8_3").unwrap(), "8_3");
        for text in ["8_[1", "8_[]", "_[1]", "8_[1]2", "8_1_[2]", "8_[1-99999999]"] {
            assert!(read(text).is_err(), "{text}");
        }
    }

    #[test]
    fn what_is_shown_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let indices: Vec<u32> = (0..30).filter(|&index| index == 7 || random.bool()).collect();
            assert_eq!(parse(&show(&indices)).unwrap().indices, indices);
        }
    }
}
