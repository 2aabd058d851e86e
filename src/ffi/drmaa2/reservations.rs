//! Reservation sessions and their reservations.

use std::ffi::c_char;
use std::mem::ManuallyDrop;

use drmaa2::{ReservationSession, ReservationTemplate};

use super::constants::drmaa2_error;
use super::error::{code, value};
use super::handles::{drmaa2_r, drmaa2_rsession, last_monitoring};
use super::infos::drmaa2_rinfo;
use super::list::{drmaa2_list, drmaa2_r_list, drmaa2_string_list};
use super::memory::{drmaa2_string, optional, required};
use super::templates::drmaa2_rtemplate;

/// Like drmaa2_create_jsession. UNSUPPORTED_OPERATION: the backend has no reservations.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_create_rsession(
    session_name: *const c_char,
    contact: *const c_char,
) -> drmaa2_rsession {
    value(|| {
        drmaa_core::logging::init();
        // SAFETY: the caller passes NULL or C strings.
        let (name, contact) =
            unsafe { (optional(session_name, "the name")?, optional(contact, "the contact")?) };
        Ok(drmaa2_rsession::of(ReservationSession::create(name, contact)?))
    })
}

/// Like drmaa2_open_jsession.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_open_rsession(session_name: *const c_char) -> drmaa2_rsession {
    value(|| {
        drmaa_core::logging::init();
        // SAFETY: the caller passes NULL or a C string.
        Ok(drmaa2_rsession::of(ReservationSession::open(unsafe { required(session_name, "the name") }?)?))
    })
}

/// Closes a session. Its reservations stay, and their handles stay usable.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_close_rsession(rs: ManuallyDrop<drmaa2_rsession>) -> drmaa2_error {
    code(|| {
        rs.session()?;
        rs.get()?.state.close();
        Ok(())
    })
}

/// Deletes a stored session. Its reservations stay, and all its handles give INVALID_SESSION.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_destroy_rsession(session_name: *const c_char) -> drmaa2_error {
    // SAFETY: the caller passes NULL or a C string.
    code(|| Ok(ReservationSession::destroy(unsafe { required(session_name, "the name") }?)?))
}

/// The names of the user's stored reservation sessions. UNSUPPORTED_OPERATION: there is none, and the
/// default backend has no reservations.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_get_rsession_names() -> drmaa2_string_list {
    value(|| Ok(drmaa2_list::of_strings(ReservationSession::names()?)))
}

/// The contact that the session was created with, or the default that it got.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_rsession_get_contact(rs: ManuallyDrop<drmaa2_rsession>) -> drmaa2_string {
    value(|| Ok(drmaa2_string::of(rs.session()?.contact())))
}

/// The session's name.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_rsession_get_session_name(rs: ManuallyDrop<drmaa2_rsession>) -> drmaa2_string {
    value(|| Ok(drmaa2_string::of(rs.session()?.name())))
}

/// One of the session's reservations. INVALID_ARGUMENT: it has none with that id.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_rsession_get_reservation(
    rs: ManuallyDrop<drmaa2_rsession>,
    reservationId: ManuallyDrop<drmaa2_string>,
) -> drmaa2_r {
    value(|| {
        let (session, id) = (rs.session()?, reservationId.required("the reservation's id")?);
        session.template(id)?;
        Ok(drmaa2_r::of(id, Some(session.name())))
    })
}

/// Makes a reservation. DENIED_BY_DRMS: the user may not. INVALID_ARGUMENT: a field is bad, or there is no room.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_rsession_request_reservation(
    rs: ManuallyDrop<drmaa2_rsession>,
    rt: ManuallyDrop<drmaa2_rtemplate>,
) -> drmaa2_r {
    value(|| {
        let session = rs.session()?;
        Ok(drmaa2_r::of(&session.request(&rt.read()?)?, Some(session.name())))
    })
}

/// Every reservation that the session has made, past ones too.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_rsession_get_reservations(rs: ManuallyDrop<drmaa2_rsession>) -> drmaa2_r_list {
    value(|| {
        let session = rs.session()?;
        Ok(session.ids()?.iter().map(|id| drmaa2_r::of(id, Some(session.name()))).collect())
    })
}

/// The reservation's id, for a job template's `reservationId`.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_r_get_id(r: ManuallyDrop<drmaa2_r>) -> drmaa2_string {
    value(|| Ok(r.get()?.id.as_bytes().into()))
}

/// The name of the reservation's session, or NULL for one that was only monitored.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_r_get_session_name(r: ManuallyDrop<drmaa2_r>) -> drmaa2_string {
    value(|| Ok(r.get()?.session_name.as_bytes().into()))
}

/// The template as it was requested. For a reservation that was only monitored, it has just the name.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_r_get_reservation_template(r: ManuallyDrop<drmaa2_r>) -> drmaa2_rtemplate {
    value(|| match r.find()? {
        (Some(session), id) => Ok(session.template(id)?.into()),
        (None, id) => {
            Ok(ReservationTemplate { name: Some(id.into()), ..ReservationTemplate::default() }.into())
        }
    })
}

/// Grid Engine's name for drmaa2_r_get_reservation_template.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_r_get_rtemplate(r: ManuallyDrop<drmaa2_r>) -> drmaa2_rtemplate {
    drmaa2_r_get_reservation_template(r)
}

/// The reservation as the scheduler has it. INVALID_ARGUMENT: it is over.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_r_get_info(r: ManuallyDrop<drmaa2_r>) -> drmaa2_rinfo {
    value(|| match r.find()? {
        (Some(session), id) => Ok(session.info(id)?.into()),
        (None, id) => Ok(last_monitoring()?.reservations()?.find(id)?.into()),
    })
}

/// Ends a reservation and the jobs in it. DENIED_BY_DRMS. INVALID_ARGUMENT: it is over.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_r_terminate(r: ManuallyDrop<drmaa2_r>) -> drmaa2_error {
    code(|| match r.find()? {
        (Some(session), id) => Ok(session.terminate(id)?),
        (None, id) => Ok(last_monitoring()?.reservations()?.delete(id)?),
    })
}
