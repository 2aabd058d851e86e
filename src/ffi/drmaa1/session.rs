//! The process's one session, its configuration, and what the library says of itself.

use std::ffi::{OsStr, c_char, c_int, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use drmaa_core::error::{ErrorKind, Result, quoted};
use drmaa_core::sys::sync::Mutex;
use drmaa_registry::{Contact, Session};

use super::codes::{DRMAA_ERRNO_DEFAULT_CONTACT_STRING_ERROR, Failure};
use super::{out_pointer, run_c_call, write_result};
use crate::ffi::boundary::{bytes, is_null};

/// Each call works on a reference of its own, so the session outlives `drmaa_exit` until the last returns.
static SESSION: Mutex<Option<Arc<Session>>> = Mutex::new(None);

pub fn active() -> Result<Arc<Session>> {
    SESSION
        .lock()
        .clone()
        .ok_or_else(|| ErrorKind::NoSession.because("there is no active session; call drmaa_init"))
}

pub fn open(contact: &str) -> Result<(), Failure> {
    let already_active =
        || ErrorKind::SessionExists.because("a session is already active; call drmaa_exit first");
    if active().is_ok() {
        return Err(already_active().into());
    }
    drmaa_core::logging::init();
    // slurm-drmaa ignores the contact, so programs pass a session of Grid Engine's, or what drmaa_get_contact gave.
    let contact = if contact.starts_with("session=") || contact == Contact::NAMES.join(",") {
        log::warn!("ignoring the contact {}, which picks no backend", quoted(contact));
        ""
    } else {
        contact
    };
    let session = Session::open(Some(contact)).map_err(|error| match error.kind {
        ErrorKind::InvalidContact if contact.is_empty() => {
            Failure { code: DRMAA_ERRNO_DEFAULT_CONTACT_STRING_ERROR, message: error.message }
        }
        ErrorKind::InvalidContact | ErrorKind::Configuration => error.into(),
        _ => ErrorKind::Init.because(error.message).into(),
    })?;
    let session = Arc::new(session);
    // Another thread may have been quicker.
    let is_ours = Arc::ptr_eq(SESSION.lock().get_or_insert_with(|| session.clone()), &session);
    if is_ours { Ok(()) } else { Err(already_active().into()) }
}

pub fn close() -> Result<()> {
    let session = SESSION.lock().take();
    session
        .map(|session| session.close())
        .ok_or_else(|| ErrorKind::NoSession.because("there is no active session"))
}

pub fn contact_text() -> String {
    active().map_or(Contact::NAMES.join(","), |session| session.choice().contact.to_string())
}

pub fn system() -> String {
    let Ok(session) = active() else { return "SLURM,local,dummy".into() };
    let about = session.backend().about();
    about.version.map_or(about.system.clone(), |version| format!("{} {version}", about.system))
}

/// Opens the session. A NULL or empty contact picks the default one.
/// Errors: ALREADY_ACTIVE_SESSION, INVALID_CONTACT_STRING, DEFAULT_CONTACT_STRING_ERROR, DRMS_INIT_FAILED,
/// and INTERNAL_ERROR for a bad configuration file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_init(
    contact: *const c_char,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            open(&String::from_utf8_lossy(bytes(contact, "contact").unwrap_or_default()))
        })
    }
}

/// Ends the session. Its jobs carry on, and calls that wait for them give NO_ACTIVE_SESSION.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_exit(error_diagnosis: *mut c_char, error_diag_len: usize) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe { run_c_call(error_diagnosis, error_diag_len, || Ok(close()?)) }
}

/// The version of the standard: 1.0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_version(
    major: *mut c_uint,
    minor: *mut c_uint,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            out_pointer(major, "major")?.write(1);
            out_pointer(minor, "minor")?.write(0);
            Ok(())
        })
    }
}

/// The session's contact. With no session, the backends' names, with commas between them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_get_contact(
    contact: *mut c_char,
    contact_len: usize,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || write_result(contact_text(), contact, contact_len))
    }
}

/// The session's scheduler, such as "SLURM 22.05.8". With no session, those that there could be.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_get_DRM_system(
    drm_system: *mut c_char,
    drm_system_len: usize,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || write_result(system(), drm_system, drm_system_len))
    }
}

/// This library's name and version.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_get_DRMAA_implementation(
    drmaa_impl: *mut c_char,
    drmaa_impl_len: usize,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            write_result(concat!("libdrmaa ", env!("CARGO_PKG_VERSION")), drmaa_impl, drmaa_impl_len)
        })
    }
}

/// Applies one more configuration file to the session. An extension of slurm-drmaa's.
/// Errors: NO_ACTIVE_SESSION, and INTERNAL_ERROR for a bad or missing file, which changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_read_configuration_file(
    filename: *const c_char,
    must_exist: c_int,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            let path = OsStr::from_bytes(bytes(filename, "filename")?).as_ref();
            Ok(active()?.reconfigure(|config| config.read_file(path, must_exist != 0))?)
        })
    }
}

/// Like drmaa_read_configuration_file, for `conf_len` bytes of text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_read_configuration(
    configuration: *const c_char,
    conf_len: usize,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            if configuration.is_null() {
                return Err(is_null("configuration").into());
            }
            // The length often counts the NUL, or is that of a larger buffer.
            let text =
                std::slice::from_raw_parts(configuration.cast(), libc::strnlen(configuration, conf_len));
            Ok(active()?.reconfigure(|config| config.read(text, "configuration"))?)
        })
    }
}
