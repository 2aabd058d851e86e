//! The small values that templates are made of, and the extra attributes.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use serde::{Deserialize, Serialize};

/// A path, argument or variable: any bytes. It is stored as a string, or as an array if it is not UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredBytes", into = "StoredBytes")]
pub struct Bytes(pub Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredBytes {
    Text(String),
    Raw(Vec<u8>),
}

impl From<StoredBytes> for Bytes {
    fn from(stored: StoredBytes) -> Self {
        match stored {
            StoredBytes::Text(text) => Self(text.into()),
            StoredBytes::Raw(bytes) => Self(bytes),
        }
    }
}

impl From<Bytes> for StoredBytes {
    fn from(bytes: Bytes) -> Self {
        String::from_utf8(bytes.0).map_or_else(|error| Self::Raw(error.into_bytes()), Self::Text)
    }
}

impl From<&str> for Bytes {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<&Bytes> for OsString {
    fn from(bytes: &Bytes) -> Self {
        Self::from_vec(bytes.0.clone())
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Moment {
    Now,
    Never,
    /// Seconds since the epoch.
    At(i64),
}

/// The values of extra attributes, by name. None is empty.
pub type Extras = BTreeMap<String, String>;

/// The kinds of struct that have extra attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    JobTemplate,
    JobInfo,
    ReservationTemplate,
    ReservationInfo,
}

/// An attribute that the standard has no field for.
#[derive(Clone, Copy, Debug)]
pub struct Attribute {
    pub name: &'static str,
    pub owner: Owner,
    pub description: &'static str,
}

macro_rules! attributes {
    ($(#[$about:meta])* $list:ident: $($constant:ident, $owner:ident, $name:literal, $description:literal;)*) => {
        impl Attribute {
            $(pub const $constant: Self = Self { name: $name, owner: Owner::$owner, description: $description };)*
            $(#[$about])*
            pub const $list: &[Self] = &[$(Self::$constant),*];
        }
    };
}

attributes! {
    /// Those that both flavours of the library offer.
    ALL:
    NATIVE, JobTemplate, "libdrmaa_jt_native",
        "sbatch options, quoted as in a shell. They beat the category and the template's fields.";
    PLACEMENTS, JobTemplate, "libdrmaa_jt_placements",
        "Alternative sets of sbatch options to spread the job or its tasks over, one set on each line.";
    PLACEMENT_SEED, JobTemplate, "libdrmaa_jt_placement_seed",
        "A whole number that makes the random part of spreading repeatable.";
    KEY, JobTemplate, "libdrmaa_jt_key",
        "A name for the submission. If the session has jobs with this key, the call gives those and submits nothing.";
    AFTER, JobTemplate, "libdrmaa_jt_after",
        "Ids of the session's jobs and arrays that must succeed first. If one fails, the job is cancelled.";
    INDICES, JobTemplate, "libdrmaa_jt_indices",
        "An array's indices, such as 0,5,10-99:3, in place of the range that the call gives.";
    NATIVE_STATE, JobInfo, "libdrmaa_ji_native_state", "The scheduler's own word for the state, such as TIMEOUT.";
    REASON, JobInfo, "libdrmaa_ji_reason", "Why the job waits, or why it failed.";
    CAUSE, JobInfo, "libdrmaa_ji_cause",
        "Why it ended: finished, cancelled, timed_out, out_of_memory, node_failure, preempted, launch_failure or lost.";
    PEAK_MEMORY, JobInfo, "libdrmaa_ji_peak_memory", "The ended job's peak resident memory, in bytes.";
    RESTARTS, JobInfo, "libdrmaa_ji_restarts", "How often it went back to the queue after starting, if it did.";
    RESERVATION_NATIVE, ReservationTemplate, "libdrmaa_rt_native",
        "Key=Value words for scontrol create reservation, quoted as in a shell. They beat the template's fields.";
    RESERVATION_FLAGS, ReservationInfo, "libdrmaa_ri_flags", "Slurm's flags of the reservation, such as MAINT.";
}

attributes! {
    /// Those that only the Grid Engine flavour offers.
    GRID_ENGINE:
    UGE_NATIVE, JobTemplate, "uge_jt_native", "Like libdrmaa_jt_native, which beats it.";
    UGE_PARALLEL_ENVIRONMENT, JobTemplate, "uge_jt_pe", "Has no effect: minSlots alone makes a job parallel.";
    UGE_RESERVATION_NATIVE, ReservationTemplate, "uge_rt_native", "Like libdrmaa_rt_native, which beats it.";
}

impl Attribute {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|attribute| attribute.name == name)
    }

    pub fn value_in(self, extras: &Extras) -> Option<&str> {
        extras.get(self.name).map(String::as_str)
    }

    /// Empty text unsets it.
    pub fn set_in(self, extras: &mut Extras, value: Option<impl ToString>) {
        match value.map(|value| value.to_string()).filter(|value| !value.is_empty()) {
            Some(value) => extras.insert(self.name.into(), value),
            None => extras.remove(self.name),
        };
    }
}
