//! Splits a native specification into options, by the rules of `sbatch`'s command line.

use super::values;
use crate::error::{Error, ErrorKind, Result, quoted};

/// The longest native specification, in bytes.
const MAX_LENGTH: usize = 64 << 10;

/// The options of Slurm 22.05 to 26.05. `=` marks a required value, `?` an optional one, and `/` the short form.
/// Others, such as a site's SPANK options, are passed on as written.
const OPTIONS: &str = "account=/A acctg-freq= array=/a autocomplete= batch= bb= bbf= begin=/b chdir=/D \
    cluster-constraint= clusters=/M comment= consolidate-segments constraint=/C container= container-id= \
    container-type= context= contiguous core-spec=/S cores-per-socket= cpu-freq= cpus-per-gpu= cpus-per-task=/c \
    deadline= delay-boot= dependency=/d distribution=/m error=/e exclude=/x exclusive? export= export-file= external \
    extra= extra-node-info=/B get-user-env? gid= gpu-bind= gpu-freq= gpus=/G gpus-per-node= gpus-per-socket= \
    gpus-per-task= gres= gres-flags= help/h hint= hold/H ignore-pbs input=/i job-name=/J kill-on-invalid-dep= \
    licenses=/L mail-type= mail-user= mcs-label= mem= mem-bind= mem-per-cpu= mem-per-gpu= mem-update= mincpus= \
    network= nice? no-kill?/k no-requeue nodefile=/F nodelist=/w nodes=/N ntasks=/n ntasks-per-core= \
    ntasks-per-gpu= ntasks-per-node= ntasks-per-socket= ntasks-per-tres= oom-kill-step? open-mode= output=/o \
    overcommit/O oversubscribe/s parsable partition=/p power= prefer= priority= profile= propagate? qos=/q quiet/Q \
    reboot requeue? reservation= resources= resv-ports? segment= signal= sockets-per-node= spread-job \
    spread-segments stepmgr switches= test-only thread-spec= threads-per-core= time=/t time-min= tmp= tres-bind= \
    tres-per-task= uid= usage use-min-nodes verbose/v version/V wait/W wait-all-nodes= wckey= wrap=";

/// Other names for an option: sbatch's, then slurm-drmaa's.
const ALIASES: [(&str, &str); 5] = [
    ("cluster", "clusters"),
    ("tasks-per-node", "ntasks-per-node"),
    ("share", "oversubscribe"),
    ("job_name", "job-name"),
    ("time_limit", "time"),
];

/// slurm-drmaa takes a sign before their numbers.
const NUMERIC: &str = "cpus-per-task mem mem-per-cpu mincpus nodes ntasks ntasks-per-node tmp";

/// With the numeric ones, the options in whose values an `=` means nothing.
const WITHOUT_EQUALS: &str = "account constraint gres partition qos time";

/// Options of Grid Engine's `qsub` that `sbatch` lacks, or would misread.
const GRID_ENGINE: &str =
    "-V -cwd -l -pe -shell -j -P -R -r -hard -soft -notify -hold_jid -binding -terse -sync -clear";

#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Nothing,
    Value,
    /// A value only if it is attached.
    OptionalValue,
}

#[derive(Clone, Copy)]
struct Known {
    name: &'static str,
    takes: Takes,
    short: Option<char>,
}

fn known() -> &'static [Known] {
    static TABLE: once_cell::race::OnceBox<Vec<Known>> = once_cell::race::OnceBox::new();
    let entry = |entry: &'static str| {
        let (long, short) = entry.split_once('/').unwrap_or((entry, ""));
        let takes = match long.chars().last() {
            Some('=') => Takes::Value,
            Some('?') => Takes::OptionalValue,
            _ => Takes::Nothing,
        };
        Known { name: long.trim_end_matches(['=', '?']), takes, short: short.chars().next() }
    };
    TABLE.get_or_init(|| Box::new(OPTIONS.split(' ').map(entry).collect()))
}

/// Whether some release of `sbatch` has an option of that full name.
pub fn is_known(name: &str) -> bool {
    known().iter().any(|option| option.name == name)
}

/// The option with that name, or the only one that starts so.
fn long_option(name: &str) -> Option<Known> {
    let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, full)| full);
    let candidates: Vec<_> = known().iter().filter(|option| option.name.starts_with(name)).collect();
    let exact = candidates.iter().find(|option| option.name == name);
    exact.or(candidates.first().filter(|_| candidates.len() == 1)).map(|option| **option)
}

fn invalid(why: String) -> Error {
    ErrorKind::InvalidValue.because(why)
}

/// Where options come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// It has slurm-drmaa's spellings too.
    NativeSpecification,
    /// A script's `#SBATCH` line, where a time means what it means to `sbatch`, and `--array` is allowed.
    Script,
}

/// Each option's full name and value, in order.
pub fn split(text: &str, source: Source) -> Result<Vec<(String, Option<String>)>> {
    if text.len() > MAX_LENGTH {
        return Err(invalid(format!("longer than the limit of {MAX_LENGTH} bytes")));
    }
    if text.contains('\0') {
        return Err(invalid("it holds a NUL byte".into()));
    }
    let text = text.replace("\r\n", "\n");
    let unclosed = || invalid(format!("{} has an unclosed quote or ends in a backslash", quoted(&text)));
    let read = shlex::split(&text).ok_or_else(unclosed).and_then(|words| read_words(words, source));
    read.or_else(|error| read_unquoted(&text, source).ok_or_else(|| with_grid_engine_hint(error, &text)))
}

/// slurm-drmaa knows no quoting, so its users write `--comment=it's` or `-J #1`. A quote at the start of a value was
/// meant as one, though.
fn read_unquoted(text: &str, source: Source) -> Option<Vec<(String, Option<String>)>> {
    let words: Vec<_> = text.split_ascii_whitespace().map(String::from).collect();
    let opens_quote = |word: &String| word.split('=').any(|part| part.starts_with(['\'', '"']));
    (!words.iter().any(opens_quote)).then(|| read_words(words, source).ok()).flatten()
}

fn with_grid_engine_hint(error: Error, text: &str) -> Error {
    match text.split_ascii_whitespace().find(|word| is_among(word, GRID_ENGINE)) {
        Some(word) => invalid(format!(
            "{word} looks like Grid Engine's option, and only sbatch's can be used ({error})"
        )),
        None => error,
    }
}

fn read_words(words: Vec<String>, source: Source) -> Result<Vec<(String, Option<String>)>> {
    let mut words = words.into_iter().peekable();
    let mut options: Vec<(String, Option<String>)> = Vec::new();
    while let Some(word) = words.next() {
        let mut found = Vec::new();
        if word == "-cwd" {
            return Err(invalid("to sbatch it would be -c with the value \"wd\"".into()));
        } else if let Some(long) =
            word.strip_prefix("--").filter(|long| long.starts_with(char::is_alphanumeric))
        {
            let (name, attached) =
                long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
            match long_option(name) {
                Some(option) => found.push((option, attached.map(|value| up_to_equals(option.name, value)))),
                None => {
                    let value =
                        attached.map(Into::into).or_else(|| words.next_if(|next| !next.starts_with('-')));
                    options.push((name.into(), value));
                }
            }
        } else if let Some(letters) =
            word.strip_prefix('-').filter(|rest| rest.starts_with(char::is_alphanumeric))
        {
            for (position, letter) in letters.char_indices() {
                let option = known().iter().find(|option| option.short == Some(letter));
                let option = *option
                    .ok_or_else(|| invalid(format!("unknown option -{letter} in {}", quoted(&word))))?;
                let rest = &letters[position + letter.len_utf8()..];
                found.push((
                    option,
                    Some(rest).filter(|rest| option.takes != Takes::Nothing && !rest.is_empty()),
                ));
                if option.takes != Takes::Nothing {
                    break;
                }
            }
        } else if word != "-" {
            return Err(invalid(format!("{} is not an option", quoted(&word))));
        }
        for (Known { name, takes, .. }, attached) in found {
            let value = match (takes, attached.filter(|value| !is_switched_on(name, value))) {
                (Takes::Nothing, Some(_)) => return Err(invalid(format!("--{name} takes no value"))),
                (Takes::Value, None) => {
                    Some(words.next().ok_or_else(|| invalid(format!("--{name} needs a value")))?)
                }
                (_, attached) => attached.map(Into::into),
            };
            let value =
                value.map(|value| if source == Source::Script { value } else { respell(name, value) });
            let is_allowed_array = name == "array"
                && (source == Source::Script || value.as_ref().is_some_and(|value| value.contains('%')));
            let is_count =
                matches!(name, "cpus-per-task" | "mincpus" | "nodes" | "ntasks" | "ntasks-per-node");
            if is_count && value.as_deref().and_then(values::number) == Some(0u32) {
                options.retain(|(earlier, _)| earlier != name);
            } else if is_allowed_array || is_for_the_job(name, &word)? {
                options.push((name.into(), value));
            }
            // slurm-drmaa wants a word after these two, and ignores it.
            if matches!(&*word, "-k" | "-s") {
                words.next_if(|next| is_switched_on(name, next));
            }
        }
    }
    Ok(options)
}

pub fn check_name(name: &str) -> Result<()> {
    let is_full_name = name.starts_with(char::is_alphanumeric)
        && !name.contains('=')
        && long_option(name).is_none_or(|option| option.name == name);
    if is_full_name && is_for_the_job(name, &format!("--{name}"))? {
        Ok(())
    } else {
        Err(invalid(format!("{} is not the full name of a job's option", quoted(name))))
    }
}

/// Tells options about the job from those about `sbatch` itself, and refuses any that would take the
/// job out of the session's hands. `word` is how the user wrote it.
fn is_for_the_job(name: &str, word: &str) -> Result<bool> {
    let why = match name {
        "parsable" | "quiet" | "verbose" | "ignore-pbs" => return Ok(false),
        "array" => {
            "submit a bulk job instead, so that each task has an id; --array=%N limits how many run at once"
        }
        "wrap" => "the job's command is given apart from its options",
        "wait" => "wait for the job after submitting it",
        "test-only" | "help" | "usage" | "version" | "autocomplete" | "external" => "it would run no job",
        _ => return Ok(true),
    };
    let (written, full) = (word.split('=').next().unwrap_or_default(), format!("--{name}"));
    let option =
        if written == full { full } else { format!("{}, which is sbatch's {full},", quoted(written)) };
    Err(invalid(format!("{option} can't be used here: {why}")))
}

/// Whether a list with spaces between its names has this one.
pub fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|other| other == name)
}

/// slurm-drmaa splits a long option at each `=`, so `--mem==5` and `--nodes=1=1` work there.
fn up_to_equals<'a>(name: &str, value: &'a str) -> &'a str {
    match is_among(name, NUMERIC) || is_among(name, WITHOUT_EQUALS) {
        true => value.split('=').find(|part| !part.is_empty()).unwrap_or(value),
        false => value,
    }
}

/// slurm-drmaa ignores a value after these options, so `--requeue=1` means `--requeue`.
fn is_switched_on(name: &str, value: &str) -> bool {
    matches!(name, "contiguous" | "exclusive" | "no-kill" | "no-requeue" | "oversubscribe" | "requeue")
        && ["", "1", "y", "yes", "true", "on"].iter().any(|word| word.eq_ignore_ascii_case(value))
}

/// Turns the values that slurm-drmaa's users write into sbatch's.
fn respell(name: &str, mut value: String) -> String {
    if is_among(name, NUMERIC) && value.starts_with('+') {
        value.remove(0);
    }
    match name {
        "nodes" => value.trim_end_matches('-').into(),
        // Hours and minutes there; minutes and seconds to sbatch.
        "time" if value.matches(':').count() == 1 && !value.contains('-') => value + ":00",
        "gres" => {
            let bare =
                |item| str::strip_prefix(item, "gres:").or(str::strip_prefix(item, "gres/")).unwrap_or(item);
            value.split(',').map(bare).collect::<Vec<_>>().join(",")
        }
        _ => value,
    }
}
