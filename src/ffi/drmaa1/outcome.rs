//! How a job ended, as `drmaa_wait` tells it: a `stat` and a list of usage figures.

use std::ffi::{c_char, c_int};

use drmaa_core::job::{Ending, Status};
use drmaa_core::sys::signal;

use super::{out_pointer, run_c_call, write_result};

// Grid Engine's layout, which its Java binding decodes by itself.
const EXITED: c_int = 1;
const SIGNALLED: c_int = 2;
const CORE_DUMPED: c_int = 4;
const ABORTED: c_int = 8;
const STATUS_SHIFT: c_int = 4;
const SIGNAL_SHIFT: c_int = 12;

/// A job that didn't exit still gets a status, never 0, for callers that look at nothing else.
pub fn stat(status: &Status) -> c_int {
    match status.outcome().map_or(Ending::Aborted, |outcome| outcome.ending) {
        Ending::Exited(code) => EXITED | c_int::from(code) << STATUS_SHIFT,
        Ending::Signalled { signal, core_dumped } => {
            SIGNALLED
                | if core_dumped { CORE_DUMPED } else { 0 }
                | (128 + signal) << STATUS_SHIFT
                | signal << SIGNAL_SHIFT
        }
        Ending::Aborted => ABORTED | 255 << STATUS_SHIFT,
    }
}

pub fn signal_name(stat: c_int) -> Option<String> {
    (stat & SIGNALLED != 0).then(|| signal::name(stat >> SIGNAL_SHIFT & 0x7f))
}

/// `name=value` strings. slurm-drmaa's keys are always there, empty where the figure isn't known.
pub fn usage(status: &Status) -> Vec<String> {
    fn text(value: Option<impl ToString>) -> Option<String> {
        value.map(|value| value.to_string())
    }
    let always = [
        ("submission_time", text(status.submitted)),
        ("cpu", status.usage.cpu_seconds.map(|seconds| format!("{seconds:.3}"))),
        ("mem", text(status.usage.memory)),
        ("vmem", text(status.usage.virtual_memory)),
        ("walltime", text(status.started.zip(status.ended).map(|(start, end)| end - start))),
        ("hosts", Some(status.hosts.join(","))),
    ];
    let where_known = [
        ("start_time", text(status.started)),
        ("end_time", text(status.ended)),
        ("queue", status.queue.clone()),
        ("state", status.native_state.clone()),
        ("reason", status.reason.clone()),
        ("outcome", text(status.outcome())),
    ];
    let figures = always.into_iter().chain(where_known.into_iter().filter(|(_, value)| value.is_some()));
    figures.map(|(name, value)| format!("{name}={}", value.unwrap_or_default())).collect()
}

unsafe fn decoded(value: c_int, result: *mut c_int, diagnosis: *mut c_char, length: usize) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(diagnosis, length, || {
            out_pointer(result, "the pointer for the result").map(|result| _ = result.write(value))
        })
    }
}

/// 1 if the job ended by itself, else 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_wifexited(
    exited: *mut c_int,
    stat: c_int,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe { decoded((stat & EXITED != 0).into(), exited, error_diagnosis, error_diag_len) }
}

/// The job's exit status. For a signal it is 128 plus its number, and for an aborted job 255.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_wexitstatus(
    exit_status: *mut c_int,
    stat: c_int,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe { decoded(stat >> STATUS_SHIFT & 0xff, exit_status, error_diagnosis, error_diag_len) }
}

/// 1 if a signal ended the job, or the scheduler did while it ran, else 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_wifsignaled(
    signaled: *mut c_int,
    stat: c_int,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe { decoded((stat & SIGNALLED != 0).into(), signaled, error_diagnosis, error_diag_len) }
}

/// 1 if the signal is known to have left a core dump, else 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_wcoredump(
    core_dumped: *mut c_int,
    stat: c_int,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe { decoded((stat & CORE_DUMPED != 0).into(), core_dumped, error_diagnosis, error_diag_len) }
}

/// 1 if the job's command never ran, or the job was lost, else 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_wifaborted(
    aborted: *mut c_int,
    stat: c_int,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe { decoded((stat & ABORTED != 0).into(), aborted, error_diagnosis, error_diag_len) }
}

/// The name of the signal, such as "SIGKILL", or "" if there was none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_wtermsig(
    signal: *mut c_char,
    signal_len: usize,
    stat: c_int,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            write_result(signal_name(stat).unwrap_or_default(), signal, signal_len)
        })
    }
}
