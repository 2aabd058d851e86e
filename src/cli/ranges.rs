//! Task indices as `sbatch --array` writes them: `1-100:2,200%10`.

use crate::backend::options::values::number;
use crate::error::{ErrorKind, Result, quoted};
use crate::job::{Array, MAX_TASKS};

/// Reads a list of at most [`MAX_TASKS`] indices, counting repeated ones.
pub fn parse(text: &str) -> Result<Array> {
    let refuse = |why: String| ErrorKind::InvalidArgument.because(why);
    let whole = |text: &str| {
        number::<u32>(text.trim()).ok_or_else(|| {
            refuse(format!("{} is not a whole number; arrays look like 1-100:2,200%10", quoted(text)))
        })
    };
    let (list, limit) = text.split_once('%').map_or((text, None), |(list, limit)| (list, Some(limit)));
    let max_parallel = limit.map(whole).transpose()?;
    if max_parallel == Some(0) {
        return Err(refuse("the number after % must be at least 1".into()));
    }
    let mut indices = Vec::new();
    for part in list.split(',') {
        let (span, step) = part.split_once(':').unwrap_or((part, "1"));
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        indices.extend(Array::range(whole(first)?.into(), whole(last)?.into(), whole(step)?.into())?.indices);
        if indices.len() as u64 > MAX_TASKS {
            return Err(refuse(format!("more than the limit of {MAX_TASKS} tasks")));
        }
    }
    indices.sort_unstable();
    indices.dedup();
    Ok(Array { indices, max_parallel })
}

/// Rising indices, written so that [`parse`] reads them back.
pub fn show(indices: &[u32]) -> String {
    let (mut parts, mut rest) = (Vec::new(), indices);
    while let [first, others @ ..] = rest {
        let step = others.first().map_or(1, |second| second - first);
        let steps = rest.windows(2).take_while(|pair| pair[1] - pair[0] == step).count();
        let (part, used) = match (step, steps) {
            (1, 1..) => (format!("{first}-{}", rest[steps]), steps + 1),
            (_, 3..) => (format!("{first}-{}:{step}", rest[steps]), steps + 1),
            _ => (first.to_string(), 1),
        };
        parts.push(part);
        rest = &rest[used..];
    }
    parts.join(",")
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
    fn what_is_shown_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let indices: Vec<u32> = (0..30).filter(|&index| index == 7 || random.bool()).collect();
            assert_eq!(parse(&show(&indices)).unwrap().indices, indices);
        }
    }
}
