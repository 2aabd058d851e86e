//! The files that a job's standard streams stand for.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::JobKey;
use super::launch::{Launch, Stream};
use super::pattern::{self, Token};
use crate::sys::host;

/// The paths of stdin, stdout and stderr. `None` means the same file as the stream before. Without a `user`, the
/// job is this process's user's.
pub fn paths(
    launch: &Launch,
    job: JobKey,
    name: &OsStr,
    node: &str,
    user: Option<&str>,
) -> [Option<PathBuf>; 3] {
    let index = job.task.unwrap_or(0);
    let path = |stream: &Stream, extension: &str| match stream {
        Stream::Null => Some("/dev/null".into()),
        Stream::File(path) => Some(path.for_task(index).into()),
        Stream::Inside(folder) => {
            Some(Path::new(&folder.for_task(index)).join(format!("slurm-{job}.{extension}")))
        }
        Stream::Pattern(pattern) => Some(expand(pattern.for_task(index).as_bytes(), job, name, node, user)),
        Stream::Joined => None,
    };
    let stdout = path(&launch.stdout, "out");
    let stderr = path(&launch.stderr, "err").filter(|stderr| Some(stderr) != stdout.as_ref());
    [path(&launch.stdin, "in"), stdout, stderr]
}

/// Fills in a file name pattern as `sbatch` does. `%j` includes a task's index, since it has no id of its own.
fn expand(pattern: &[u8], job: JobKey, name: &OsStr, node: &str, user: Option<&str>) -> PathBuf {
    let value = |token| -> Vec<u8> {
        let (letter, width) = match token {
            Token::Byte(byte) => return vec![byte],
            Token::Field { letter, width } => (letter, width),
        };
        let (padded, task) = (|number: u64| format!("{number:0width$}"), job.task.unwrap_or(u32::MAX - 1));
        match letter {
            b'A' => padded(job.number).into(),
            b'a' => padded(task.into()).into(),
            b'b' => padded((task % 10).into()).into(),
            b'j' | b'J' => {
                (padded(job.number) + &job.task.map_or(String::new(), |task| format!("_{task}"))).into()
            }
            b'N' => node.split('.').next().unwrap_or(node).into(),
            b's' => b"batch".into(),
            b'u' => user.map_or_else(|| host::user_name(host::uid()), Into::into).into(),
            b'x' => name.as_bytes().into(),
            // The node's and the task's number in the job.
            _ => padded(0).into(),
        }
    };
    std::ffi::OsString::from_vec(pattern::tokens(pattern).into_iter().flat_map(value).collect()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns() {
        let expanded = |pattern: &str, task| {
            expand(pattern.as_bytes(), JobKey { number: 7, task }, "%j".as_ref(), "n1.x", None)
        };
        assert_eq!(expanded("/%x-%4j.%N%%%q%", None), Path::new("/%j-0007.n1%%q%"));
        assert_eq!(expanded("/%A_%2a %j", Some(3)), Path::new("/7_03 7_3"));
        assert_eq!(expanded(r"/\%j\\%j", None), Path::new(r"/%j\%j"));
    }
}
