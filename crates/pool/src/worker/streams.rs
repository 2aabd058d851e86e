//! The files that a job's standard streams stand for.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use drmaa_core::job::JobKey;
use drmaa_core::job::launch::{Launch, Stream};
use drmaa_core::sys::host;

/// The paths of stdin, stdout and stderr. `None` means the same file as the stream before.
pub fn paths(launch: &Launch, job: JobKey, name: &OsStr, node: &str) -> [Option<PathBuf>; 3] {
    let index = job.task.unwrap_or(0);
    let path = |stream: &Stream, extension: &str| match stream {
        Stream::Null => Some("/dev/null".into()),
        Stream::File(path) => Some(path.for_task(index).into()),
        Stream::Inside(folder) => {
            Some(Path::new(&folder.for_task(index)).join(format!("slurm-{job}.{extension}")))
        }
        Stream::Pattern(pattern) => Some(expand(pattern.for_task(index).as_bytes(), job, name, node)),
        Stream::Joined => None,
    };
    let stdout = path(&launch.stdout, "out");
    let stderr = path(&launch.stderr, "err").filter(|stderr| Some(stderr) != stdout.as_ref());
    [path(&launch.stdin, "in"), stdout, stderr]
}

/// Fills in a file name pattern as `sbatch` does. `%j` includes a task's index, since it has no id of its own.
fn expand(mut pattern: &[u8], job: JobKey, name: &OsStr, node: &str) -> PathBuf {
    let mut path = Vec::new();
    let is_literal = pattern.contains(&b'\\');
    while let Some((&byte, rest)) = pattern.split_first() {
        pattern = rest;
        if byte == b'\\' {
            path.extend(pattern.split_off_first());
            continue;
        }
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let width = String::from_utf8_lossy(&rest[..digits]).parse().unwrap_or(0usize).min(10);
        let padded = |number: u64| format!("{number:0width$}");
        let value = match rest.get(digits).filter(|_| byte == b'%' && !is_literal) {
            Some(b'%') => b"%".into(),
            Some(b'A') => padded(job.number).into(),
            Some(b'a') => padded(job.task.unwrap_or(u32::MAX - 1).into()).into(),
            Some(b'j' | b'J') => {
                (padded(job.number) + &job.task.map_or(String::new(), |task| format!("_{task}"))).into()
            }
            Some(b'n' | b't') => padded(0).into(),
            Some(b'N') => node.split('.').next().unwrap_or(node).into(),
            Some(b's') => b"batch".into(),
            Some(b'u') => host::user_name(host::uid()).into(),
            Some(b'x') => name.as_bytes().to_vec(),
            _ => {
                path.push(byte);
                continue;
            }
        };
        path.extend::<Vec<u8>>(value);
        pattern = &rest[digits + 1..];
    }
    std::ffi::OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns() {
        let expanded = |pattern: &str, task| {
            expand(pattern.as_bytes(), JobKey { number: 7, task }, "%j".as_ref(), "n1.x")
        };
        assert_eq!(expanded("/%x-%4j.%N%%%q%", None), Path::new("/%j-0007.n1%%q%"));
        assert_eq!(expanded("/%A_%2a %j", Some(3)), Path::new("/7_03 7_3"));
        assert_eq!(expanded(r"/\%j\\%j", None), Path::new(r"/%j\%j"));
    }
}
