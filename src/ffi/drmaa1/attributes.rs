//! A template's attributes, and the job that they describe.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use drmaa_core::error::{Error, ErrorKind, Result, quoted};
use drmaa_core::job::{JobSpec, Piece, Text};

use super::times;
use crate::ffi::boundary::utf8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Scalar,
    Vector,
}

/// Reads one value, or one item of a vector, into the job.
type Reader = fn(&mut JobSpec, &[u8]) -> Result<()>;

const ATTRIBUTES: &[(&str, Shape, Reader)] = {
    use Shape::{Scalar, Vector};
    &[
        ("drmaa_remote_command", Scalar, |job, value| store(&mut job.command, text(value))),
        ("drmaa_js_state", Scalar, |job, value| {
            store(&mut job.hold, choice(value, "drmaa_active", "drmaa_hold")?)
        }),
        ("drmaa_wd", Scalar, |job, value| store(&mut job.working_dir, given(value).map(text))),
        ("drmaa_job_category", Scalar, |job, value| {
            store(&mut job.category, Some(utf8(value, "it")?.into()))
        }),
        ("drmaa_native_specification", Scalar, |job, value| {
            store(&mut job.native, vec![utf8(value, "it")?.into()])
        }),
        ("drmaa_block_email", Scalar, |job, value| store(&mut job.mail.blocked, choice(value, "0", "1")?)),
        ("drmaa_start_time", Scalar, |job, value| store(&mut job.start_after, moment(value)?)),
        ("drmaa_job_name", Scalar, |job, value| {
            store(&mut job.name, given(value).map(|name| OsStr::from_bytes(name).into()))
        }),
        ("drmaa_input_path", Scalar, |job, value| store(&mut job.stdin, path(value)?)),
        ("drmaa_output_path", Scalar, |job, value| store(&mut job.stdout, path(value)?)),
        ("drmaa_error_path", Scalar, |job, value| store(&mut job.stderr, path(value)?)),
        ("drmaa_join_files", Scalar, |job, value| store(&mut job.join_streams, choice(value, "n", "y")?)),
        ("drmaa_deadline_time", Scalar, |job, value| store(&mut job.deadline, moment(value)?)),
        // slurm-drmaa reads two fields as hours and minutes. The standard's minutes and seconds would cut
        // existing jobs to a sixtieth of their time.
        ("drmaa_wct_hlimit", Scalar, |job, value| limit(job, value, true)),
        ("drmaa_duration_hlimit", Scalar, |job, value| limit(job, value, false)),
        ("drmaa_v_argv", Vector, |job, value| push(&mut job.args, text(value))),
        ("drmaa_v_env", Vector, variable),
        ("drmaa_v_email", Vector, recipient),
        ("drmaa_wct_slimit", Scalar, |_, value| unsupported(value, "Slurm takes no estimates")),
        ("drmaa_duration_slimit", Scalar, |_, value| unsupported(value, "Slurm takes no estimates")),
        ("drmaa_transfer_files", Scalar, |_, value| {
            unsupported(value, "streams must be on a shared file system")
        }),
    ]
};

/// How many of [`ATTRIBUTES`], at its end, no backend can honour. They are not listed as supported.
const IGNORED: usize = 3;

/// slurm-drmaa never reads these, so a value that can't be honoured must not fail the job.
const MAY_BE_IGNORED: [&str; 5] = [
    "drmaa_deadline_time",
    "drmaa_duration_hlimit",
    "drmaa_wct_slimit",
    "drmaa_duration_slimit",
    "drmaa_transfer_files",
];

pub fn names(shape: Shape) -> impl Iterator<Item = &'static str> {
    ATTRIBUTES[..ATTRIBUTES.len() - IGNORED]
        .iter()
        .filter(move |(_, other, _)| *other == shape)
        .map(|(name, ..)| *name)
}

/// The values as they were set, by position in [`ATTRIBUTES`].
#[derive(Debug, Default)]
pub struct Attributes(BTreeMap<usize, Vec<Vec<u8>>>);

impl Attributes {
    pub fn set(&mut self, name: &[u8], shape: Shape, values: &[&[u8]]) -> Result<()> {
        let position = find(name, shape)?;
        // drmaa-python turns a limit given as an integer into "". That is refused, but only at submission,
        // since its own tests set one.
        let is_checked = !MAY_BE_IGNORED.contains(&ATTRIBUTES[position].0);
        for value in values.iter().filter(|value| is_checked && !value.is_empty()) {
            read(position, &mut JobSpec::default(), value)?;
        }
        self.0.insert(position, values.iter().map(|value| value.to_vec()).collect());
        Ok(())
    }

    pub fn get(&self, name: &[u8], shape: Shape) -> Result<Vec<Vec<u8>>> {
        Ok(self.0.get(&find(name, shape)?).cloned().unwrap_or_default())
    }

    pub fn to_spec(&self) -> Result<JobSpec> {
        let mut job = JobSpec { shell_fallback: true, expands_patterns: true, ..JobSpec::default() };
        for (position, values) in &self.0 {
            match values.iter().try_for_each(|value| read(*position, &mut job, value)) {
                Err(error) if MAY_BE_IGNORED.contains(&ATTRIBUTES[*position].0) => {
                    log::warn!("ignoring {error}")
                }
                read => read?,
            }
        }
        if job.command.0.is_empty() {
            return Err(ErrorKind::Conflict.because("drmaa_remote_command is not set"));
        }
        Ok(job)
    }
}

fn find(name: &[u8], shape: Shape) -> Result<usize> {
    let name = String::from_utf8_lossy(name);
    let why = match ATTRIBUTES.iter().position(|(known, ..)| *known == name) {
        Some(position) if ATTRIBUTES[position].1 == shape => return Ok(position),
        Some(_) if shape == Shape::Scalar => "is a vector attribute",
        Some(_) => "is not a vector attribute",
        None => "is not an attribute",
    };
    Err(ErrorKind::InvalidArgument.because(format!("{} {why}", quoted(&name))))
}

fn read(position: usize, job: &mut JobSpec, value: &[u8]) -> Result<()> {
    let (name, _, reader) = ATTRIBUTES[position];
    reader(job, value).map_err(|error| error.within(name))
}

fn store<T>(field: &mut T, value: T) -> Result<()> {
    *field = value;
    Ok(())
}

fn push<T>(list: &mut Vec<T>, value: T) -> Result<()> {
    list.push(value);
    Ok(())
}

fn unsupported(value: &[u8], why: &str) -> Result<()> {
    given(value).map_or(Ok(()), |_| Err(ErrorKind::Unsupported.because(why)))
}

fn given(value: &[u8]) -> Option<&[u8]> {
    (!value.is_empty()).then_some(value)
}

fn must_be(kind: ErrorKind, value: &[u8], form: &str) -> Error {
    kind.because(format!("{} is not {form}", quoted(&String::from_utf8_lossy(value))))
}

fn text(value: &[u8]) -> Text {
    Text::parse(
        value,
        &[
            ("$drmaa_hd_ph$", Piece::Home),
            ("$drmaa_wd_ph$", Piece::WorkDir),
            ("$drmaa_incr_ph$", Piece::Index),
        ],
    )
}

fn choice(value: &[u8], no: &str, yes: &str) -> Result<bool> {
    let is = |word: &str| value.eq_ignore_ascii_case(word.as_bytes());
    if is(yes) || is(no) || value.is_empty() {
        Ok(is(yes))
    } else {
        Err(must_be(ErrorKind::InvalidValue, value, &format!("{no} or {yes}")))
    }
}

/// The host matters only when files are transferred, which they never are.
fn path(value: &[u8]) -> Result<Option<Text>> {
    match value.iter().position(|&byte| byte == b':' || byte == b'/') {
        Some(colon) if value[colon] == b':' => Ok(given(&value[colon + 1..]).map(text)),
        _ if value.is_empty() => Ok(None),
        _ => Err(must_be(ErrorKind::InvalidFormat, value, "[host]:path; the colon is required")),
    }
}

fn moment(value: &[u8]) -> Result<Option<i64>> {
    const FORMS: &str =
        "a time: [[[[CC]YY/]MM/]DD] hh:mm[:ss] [{-|+}UU:uu], ISO 8601, or seconds since the epoch";
    let read = |value| times::moment(&String::from_utf8_lossy(value), &jiff::ZonedDateTime::now());
    given(value)
        .map(|value| read(value).ok_or_else(|| must_be(ErrorKind::InvalidFormat, value, FORMS)))
        .transpose()
}

fn limit(job: &mut JobSpec, value: &[u8], two_fields_are_hours: bool) -> Result<()> {
    let form = if value.is_empty() {
        "a duration (drmaa-python passes a limit on only as bytes, such as b\"1:00:00\")"
    } else {
        "a duration such as 90 or 1:30:00"
    };
    let seconds = times::duration(&String::from_utf8_lossy(value), two_fields_are_hours)
        .ok_or_else(|| must_be(ErrorKind::InvalidFormat, value, form))?;
    if seconds == 0 {
        return Err(must_be(ErrorKind::InvalidValue, value, "longer than zero"));
    }
    let shortest = job.time_limit.map_or(seconds, |other| other.min(seconds));
    store(&mut job.time_limit, Some(shortest))
}

fn variable(job: &mut JobSpec, entry: &[u8]) -> Result<()> {
    let equals = entry.iter().position(|&byte| byte == b'=').filter(|position| *position > 0);
    let Some(equals) = equals else {
        // Clients name a variable to have it passed on, which all are.
        log::warn!(
            "drmaa_v_env: ignoring {}, which is not name=value",
            quoted(&String::from_utf8_lossy(entry))
        );
        return Ok(());
    };
    push(
        &mut job.env,
        (OsStr::from_bytes(&entry[..equals]).into(), OsStr::from_bytes(&entry[equals + 1..]).into()),
    )
}

fn recipient(job: &mut JobSpec, address: &[u8]) -> Result<()> {
    (job.mail.on_start, job.mail.on_end) = (true, true);
    given(address).map_or(Ok(()), |address| push(&mut job.mail.to, utf8(address, "the address")?.into()))
}
