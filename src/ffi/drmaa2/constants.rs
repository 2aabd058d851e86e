//! The standard's enums and data, and how it writes "unset".
//!
//! C may put any number in an enum, so one that comes from C is a `MaybeUninit` and is read as a number.
#![allow(dead_code, reason = "the members are for the header")]

use std::ffi::{c_char, c_int, c_longlong};
use std::mem::MaybeUninit;
use std::time::Duration;

use drmaa_core::error::{ErrorKind, Result};
use drmaa2::Moment;
use libc::time_t;

/// A truth value.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum drmaa2_bool {
    DRMAA2_FALSE = 0,
    DRMAA2_TRUE = 1,
}

/// A job's state.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum drmaa2_jstate {
    DRMAA2_UNSET_JSTATE = -1,
    DRMAA2_UNDETERMINED = 0,
    DRMAA2_QUEUED = 1,
    DRMAA2_QUEUED_HELD = 2,
    DRMAA2_RUNNING = 3,
    DRMAA2_SUSPENDED = 4,
    DRMAA2_REQUEUED = 5,
    DRMAA2_REQUEUED_HELD = 6,
    DRMAA2_DONE = 7,
    DRMAA2_FAILED = 8,
}

/// An operating system.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum drmaa2_os {
    DRMAA2_UNSET_OS = -1,
    DRMAA2_OTHER_OS = 0,
    DRMAA2_AIX = 1,
    DRMAA2_BSD = 2,
    DRMAA2_LINUX = 3,
    DRMAA2_HPUX = 4,
    DRMAA2_IRIX = 5,
    DRMAA2_MACOS = 6,
    DRMAA2_SUNOS = 7,
    DRMAA2_TRU64 = 8,
    DRMAA2_UNIXWARE = 9,
    DRMAA2_WIN = 10,
    DRMAA2_WINNT = 11,
}

/// An architecture.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum drmaa2_cpu {
    DRMAA2_UNSET_CPU = -1,
    DRMAA2_OTHER_CPU = 0,
    DRMAA2_ALPHA = 1,
    DRMAA2_ARM = 2,
    DRMAA2_ARM64 = 3,
    DRMAA2_CELL = 4,
    DRMAA2_PARISC = 5,
    DRMAA2_PARISC64 = 6,
    DRMAA2_X86 = 7,
    DRMAA2_X64 = 8,
    DRMAA2_IA64 = 9,
    DRMAA2_MIPS = 10,
    DRMAA2_MIPS64 = 11,
    DRMAA2_PPC = 12,
    DRMAA2_PPC64 = 13,
    DRMAA2_SPARC = 14,
    DRMAA2_SPARC64 = 15,
    DRMAA2_PPC64LE = 16,
}

/// What a notification is about. This library sends DRMAA2_NEW_STATE alone.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum drmaa2_event {
    DRMAA2_UNSET_EVENT = -1,
    DRMAA2_NEW_STATE = 0,
    DRMAA2_MIGRATED = 1,
    DRMAA2_ATTRIBUTE_CHANGE = 2,
}

/// An optional feature.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum drmaa2_capability {
    DRMAA2_UNSET_CAPABILITY = -1,
    DRMAA2_ADVANCE_RESERVATION = 0,
    DRMAA2_RESERVE_SLOTS = 1,
    DRMAA2_CALLBACK = 2,
    DRMAA2_BULK_JOBS_MAXPARALLEL = 3,
    DRMAA2_JT_EMAIL = 4,
    DRMAA2_JT_STAGING = 5,
    DRMAA2_JT_DEADLINE = 6,
    DRMAA2_JT_MAXSLOTS = 7,
    DRMAA2_JT_ACCOUNTINGID = 8,
    DRMAA2_RT_STARTNOW = 9,
    DRMAA2_RT_DURATION = 10,
    DRMAA2_RT_MACHINEOS = 11,
    DRMAA2_RT_MACHINEARCH = 12,
}

/// What went wrong.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum drmaa2_error {
    DRMAA2_UNSET_ERROR = -1,
    DRMAA2_SUCCESS = 0,
    DRMAA2_DENIED_BY_DRMS = 1,
    DRMAA2_DRM_COMMUNICATION = 2,
    DRMAA2_TRY_LATER = 3,
    DRMAA2_SESSION_MANAGEMENT = 4,
    DRMAA2_TIMEOUT = 5,
    DRMAA2_INTERNAL = 6,
    DRMAA2_INVALID_ARGUMENT = 7,
    DRMAA2_INVALID_SESSION = 8,
    DRMAA2_INVALID_STATE = 9,
    DRMAA2_OUT_OF_RESOURCE = 10,
    DRMAA2_UNSUPPORTED_ATTRIBUTE = 11,
    DRMAA2_UNSUPPORTED_OPERATION = 12,
    DRMAA2_IMPLEMENTATION_SPECIFIC = 13,
    DRMAA2_LASTERROR = 14,
}

/// What a list holds.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum drmaa2_listtype {
    DRMAA2_UNSET_LISTTYPE = -1,
    DRMAA2_STRINGLIST = 0,
    DRMAA2_JOBLIST = 1,
    DRMAA2_QUEUEINFOLIST = 2,
    DRMAA2_MACHINEINFOLIST = 3,
    DRMAA2_SLOTINFOLIST = 4,
    DRMAA2_RESERVATIONLIST = 5,
}

/// A key of `resourceLimits`.
#[repr(transparent)]
pub struct drmaa2_limit_key(*const c_char);

// SAFETY: each points to a literal.
unsafe impl Sync for drmaa2_limit_key {}

/// Kibibytes in a core file.
#[unsafe(no_mangle)]
pub static DRMAA2_CORE_FILE_SIZE: drmaa2_limit_key = drmaa2_limit_key(c"CORE_FILE_SIZE".as_ptr());
/// Seconds of CPU time for each process.
#[unsafe(no_mangle)]
pub static DRMAA2_CPU_TIME: drmaa2_limit_key = drmaa2_limit_key(c"DRMAA2_CPU_TIME".as_ptr());
/// Kibibytes of data for each process.
#[unsafe(no_mangle)]
pub static DRMAA2_DATA_SIZE: drmaa2_limit_key = drmaa2_limit_key(c"DRMAA2_DATA_SIZE".as_ptr());
/// Kibibytes in each file.
#[unsafe(no_mangle)]
pub static DRMAA2_FILE_SIZE: drmaa2_limit_key = drmaa2_limit_key(c"DRMAA2_FILE_SIZE".as_ptr());
/// Descriptors for each process.
#[unsafe(no_mangle)]
pub static DRMAA2_OPEN_FILES: drmaa2_limit_key = drmaa2_limit_key(c"DRMAA2_OPEN_FILES".as_ptr());
/// Kibibytes of stack.
#[unsafe(no_mangle)]
pub static DRMAA2_STACK_SIZE: drmaa2_limit_key = drmaa2_limit_key(c"DRMAA2_STACK_SIZE".as_ptr());
/// Kibibytes of address space for each process.
#[unsafe(no_mangle)]
pub static DRMAA2_VIRTUAL_MEMORY: drmaa2_limit_key = drmaa2_limit_key(c"DRMAA2_VIRTUAL_MEMORY".as_ptr());
/// Seconds that the job may run.
#[unsafe(no_mangle)]
pub static DRMAA2_WALLCLOCK_TIME: drmaa2_limit_key = drmaa2_limit_key(c"DRMAA2_WALLCLOCK_TIME".as_ptr());

const INFINITE_TIME: time_t = -1;
const NOW: time_t = -2;
pub(super) const UNSET_TIME: time_t = -3;
pub(super) const UNSET: c_int = -1;

/// The number in an enum.
pub fn number<E: Copy>(value: MaybeUninit<E>) -> c_int {
    const { assert!(size_of::<E>() == size_of::<c_int>()) };
    // SAFETY: the sizes agree, and C or `member` has initialised it.
    unsafe { std::mem::transmute_copy(&value) }
}

/// The enum with this number, or its unset member.
pub fn member<E: Copy>(number: Option<c_int>) -> MaybeUninit<E> {
    const { assert!(size_of::<E>() == size_of::<c_int>()) };
    // SAFETY: the sizes agree, and a `MaybeUninit` may hold any bits.
    unsafe { std::mem::transmute_copy(&number.unwrap_or(UNSET)) }
}

/// The number in an enum that is set. `last` is its highest member.
pub fn chosen<E: Copy>(value: MaybeUninit<E>, last: E, field: &str) -> Result<Option<c_int>> {
    match number(value) {
        UNSET => Ok(None),
        known if (0..=number(MaybeUninit::new(last))).contains(&known) => Ok(Some(known)),
        other => Err(ErrorKind::InvalidValue.because(format!("{field}: {other} is not one of its values"))),
    }
}

pub fn truth(value: bool) -> drmaa2_bool {
    if value { drmaa2_bool::DRMAA2_TRUE } else { drmaa2_bool::DRMAA2_FALSE }
}

pub fn count_in(value: c_longlong) -> Option<i64> {
    (value != c_longlong::from(UNSET)).then_some(value)
}

pub fn count_out(value: Option<i64>) -> c_longlong {
    value.unwrap_or(UNSET.into())
}

pub fn moment_in(time: time_t) -> Option<Moment> {
    match time {
        UNSET_TIME => None,
        NOW => Some(Moment::Now),
        INFINITE_TIME => Some(Moment::Never),
        time => Some(Moment::At(time)),
    }
}

pub fn moment_out(moment: Option<Moment>) -> time_t {
    match moment {
        None => UNSET_TIME,
        Some(Moment::Now) => NOW,
        Some(Moment::Never) => INFINITE_TIME,
        Some(Moment::At(time)) => time,
    }
}

/// `None` has no limit.
pub fn wait_timeout(timeout: time_t) -> Result<Option<Duration>> {
    match timeout {
        INFINITE_TIME => Ok(None),
        NOW => Ok(Some(Duration::ZERO)),
        0.. => Ok(Some(Duration::from_secs(timeout.unsigned_abs()))),
        _ => Err(ErrorKind::InvalidArgument.because(format!("{timeout} is not a timeout"))),
    }
}
