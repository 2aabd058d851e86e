//! The bash script that starts a job. Users' text is quoted here and nowhere else.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

use super::launch::Launch;
use super::{Limit, Piece, Text};

/// The script kills itself with this signal when the command can't be started. Every exit status belongs
/// to the command, and Slurm shows its own failure to open a stream as this same number.
pub const LAUNCH_FAILURE_SIGNAL: i32 = 53;

/// What follows a bash command whose failure means that the job could not start.
pub fn or_abort() -> String {
    format!("|| {{ kill -{LAUNCH_FAILURE_SIGNAL} $$; exit 126; }}")
}

/// One bash word that means exactly these bytes. It is plain ASCII on one line, so that no locale
/// can misread it and `sbatch` finds no DOS line break in it.
pub fn quote(bytes: &[u8]) -> String {
    if bytes.iter().all(|&byte| (b' '..=b'~').contains(&byte) && byte != b'\'') {
        return format!("'{}'", String::from_utf8_lossy(bytes));
    }
    format!("$'{}'", bytes.escape_ascii())
}

/// One bash word for `text`, which takes the index from the variable `index`.
pub fn word(text: &Text, index: &str) -> String {
    let piece = |piece: &Piece| match piece {
        Piece::Literal(bytes) => quote(bytes),
        _ => format!("\"${index}\""),
    };
    if text.0.is_empty() { quote(b"") } else { text.0.iter().map(piece).collect() }
}

/// The script's lines after `#!`. The variable `index` holds an array task's index. `redirections` are
/// in bash's syntax, for streams that whoever starts the script has not opened.
pub fn body(launch: &Launch, index: &str, redirections: &[String]) -> String {
    let word = |text: &Text| word(text, index);
    let or_abort = or_abort();
    let copy = |(from, to): &(Text, Text)| format!("cp -RT -- {} {}", word(from), word(to));
    let mut script = String::new();
    let mut line = |text: String| writeln!(script, "{text}").unwrap_or_default();

    line(format!("builtin cd -- {} {or_abort}", word(&launch.working_dir)));
    for redirection in redirections {
        line(format!("exec {redirection} {or_abort}"));
    }
    for files in &launch.stage_in {
        line(format!("{} {or_abort}", copy(files)));
    }
    let arguments: String = launch.args.iter().map(|arg| format!(" {}", word(arg))).collect();
    line(format!("set -- {}{arguments}", word(&launch.command)));

    let stages_out = !launch.stage_out.is_empty();
    if stages_out {
        line("(".into());
    }
    let (plain, odd): (Vec<_>, Vec<_>) = launch.env.iter().partition(|(name, _)| bash_can_export(name));
    let assignment =
        |(name, value): &(OsString, OsString)| quote(&[name.as_bytes(), value.as_bytes()].join(&b'='));
    for variable in plain {
        line(format!("export {}", assignment(variable)));
    }
    if launch.shell_fallback {
        // A trailing "$@" with nothing in it could be a command of its own, and hide the text's status.
        let arguments = if launch.args.is_empty() { "" } else { r#"' "$@"'"# };
        let is_program = r#"type -P -- "$1" >/dev/null || [[ $1 == */* && -e $1 ]]"#;
        line(format!(r#"{is_program} || set -- /bin/bash -c -- "$1"{arguments} bash "${{@:2}}""#));
    }
    if !odd.is_empty() {
        let odd: Vec<_> = odd.into_iter().map(assignment).collect();
        // `env` would take a command with `=` in it for one more variable; `nice` stands between them.
        line(format!(r#"set -- /usr/bin/env -- {} /usr/bin/nice -n0 -- "$@""#, odd.join(" ")));
    }
    for (limit, value) in &launch.limits {
        line(format!("ulimit -S -{} {value} {or_abort}", ulimit_flag(*limit)));
    }
    line(r#"exec -- "$@""#.into());
    if stages_out {
        line(")\nstatus=$?".into());
        for files in &launch.stage_out {
            line(format!("{} || status=$((status ? status : 1))", copy(files)));
        }
        line("exit $status".into());
    }
    script
}

/// Whether `export` sets it and nothing more: the name is valid, and not one of bash's own.
pub fn bash_can_export(name: &OsStr) -> bool {
    const OWN: &str = "_ DIRSTACK EPOCHREALTIME EPOCHSECONDS EUID FUNCNAME GROUPS HISTCMD LINENO OPTIND PIPESTATUS \
                       PPID RANDOM SECONDS SHELLOPTS SHLVL SRANDOM UID";
    name.to_str().is_some_and(|name| {
        name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !name.starts_with(|c: char| c.is_ascii_digit())
            && (name == "BASH_ENV" || !name.starts_with("BASH"))
            && !OWN.split(' ').any(|own| own == name)
    })
}

fn ulimit_flag(limit: Limit) -> char {
    match limit {
        Limit::CoreFileKb => 'c',
        Limit::CpuSeconds => 't',
        Limit::DataKb => 'd',
        Limit::FileKb => 'f',
        Limit::OpenFiles => 'n',
        Limit::StackKb => 's',
        Limit::VirtualMemoryKb => 'v',
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;
    use std::os::unix::process::ExitStatusExt;

    use super::*;
    use crate::job::JobSpec;
    use crate::job::options::Options;

    fn run(spec: JobSpec) -> std::process::Output {
        let launch = Launch::resolve(&spec, &Options::default()).unwrap();
        std::process::Command::new("/bin/bash").args(["-c", &body(&launch, "INDEX", &[])]).output().unwrap()
    }

    fn random_words() -> Vec<OsString> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut byte =
            move || if random.bool() { random.u8(1..) } else { b"'\"\\$`\n\r !;x4"[random.usize(..12)] };
        (0..300).map(|length| OsString::from_vec((0..length % 17).map(|_| byte()).collect())).collect()
    }

    fn nul_ended(words: &[OsString]) -> Vec<u8> {
        words.iter().flat_map(|word| [word.as_bytes(), b"\0"].concat()).collect()
    }

    #[test]
    fn any_bytes_stay_an_argument() {
        let words = random_words();
        for command in ["printf", "true; printf"] {
            let spec = JobSpec::new(command, [OsString::from("%s\\0")].iter().chain(&words));
            assert_eq!(run(JobSpec { shell_fallback: true, ..spec }).stdout, nul_ended(&words));
        }
    }

    #[test]
    fn any_bytes_stay_a_variable() {
        let names: Vec<OsString> =
            ["PLAIN", "a.b", "1st", "UID", "RANDOM", "x[$(y)]", "SHELLOPTS"].map(Into::into).into();
        let values = &random_words()[10..10 + names.len()];
        let env = names.iter().cloned().zip(values.iter().cloned()).collect();
        let spec = JobSpec::new("printenv", [OsString::from("-0")].iter().chain(&names));
        assert_eq!(run(JobSpec { env, ..spec }).stdout, nul_ended(values));
    }

    #[test]
    fn shell_text_runs_only_where_allowed_and_keeps_its_status() {
        let text = JobSpec::new("echo a | tr a b; false;", [""; 0]);
        let output = run(JobSpec { shell_fallback: true, ..text.clone() });
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b"b\n"[..]));
        assert_eq!(run(text).status.code(), Some(127));
    }

    #[test]
    fn a_missing_directory_is_a_launch_failure() {
        let output = run(JobSpec { working_dir: Some("/no/such".into()), ..JobSpec::new("echo", ["ran"]) });
        assert_eq!((output.status.signal(), &output.stdout[..]), (Some(LAUNCH_FAILURE_SIGNAL), &b""[..]));
    }
}
