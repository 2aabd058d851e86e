//! Job templates.

use std::ffi::{c_char, c_int};

use drmaa_core::sys::sync::Mutex;

use super::attributes::{self, Attributes, Shape};
use super::codes::Failure;
use super::lists::{drmaa_attr_names_t, drmaa_attr_values_t, new_list};
use super::session::active;
use super::{out_pointer, run_c_call, vector, write_result};
use crate::ffi::boundary::{bytes, is_null};

pub struct drmaa_job_template_t(Mutex<Attributes>);

pub(super) unsafe fn attributes_of<'a>(
    jt: *const drmaa_job_template_t,
) -> Result<&'a Mutex<Attributes>, Failure> {
    // SAFETY: the header's rule for handles.
    Ok(&unsafe { jt.as_ref() }.ok_or_else(|| is_null("the job template"))?.0)
}

/// Makes an empty template. Errors: NO_ACTIVE_SESSION.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_allocate_job_template(
    jt: *mut *mut drmaa_job_template_t,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            let jt = out_pointer(jt, "jt")?;
            active()?;
            jt.write(Box::into_raw(Box::new(drmaa_job_template_t(Mutex::default()))));
            Ok(())
        })
    }
}

/// Frees a template, also after the session has ended. Its jobs are not affected.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_delete_job_template(
    jt: *mut drmaa_job_template_t,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            attributes_of(jt)?;
            drop(Box::from_raw(jt));
            Ok(())
        })
    }
}

/// Sets an attribute to a copy of `value`, or unsets it if `value` is NULL.
/// Errors: INVALID_ARGUMENT for a name that is not supported, INVALID_ATTRIBUTE_FORMAT, INVALID_ATTRIBUTE_VALUE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_set_attribute(
    jt: *mut drmaa_job_template_t,
    name: *const c_char,
    value: *const c_char,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            let (name, value) = (bytes(name, "name")?, bytes(value, "value").ok());
            Ok(attributes_of(jt)?.lock().set(name, Shape::Scalar, value.as_slice())?)
        })
    }
}

/// An attribute as it was set, or "" if it was not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_get_attribute(
    jt: *mut drmaa_job_template_t,
    name: *const c_char,
    value: *mut c_char,
    value_len: usize,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            let text = attributes_of(jt)?.lock().get(bytes(name, "name")?, Shape::Scalar)?.concat();
            write_result(text, value, value_len)
        })
    }
}

/// Like drmaa_set_attribute, for a vector.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_set_vector_attribute(
    jt: *mut drmaa_job_template_t,
    name: *const c_char,
    value: *mut *const c_char,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            let (name, values) = (bytes(name, "name")?, vector(value, "value").unwrap_or_default());
            Ok(attributes_of(jt)?.lock().set(name, Shape::Vector, &values)?)
        })
    }
}

/// A vector attribute as it was set, or an empty list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_get_vector_attribute(
    jt: *mut drmaa_job_template_t,
    name: *const c_char,
    values: *mut *mut drmaa_attr_values_t,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            let items = attributes_of(jt)?.lock().get(bytes(name, "name")?, Shape::Vector)?;
            out_pointer(values, "values")?.write(new_list(items));
            Ok(())
        })
    }
}

/// The scalar attributes that are supported.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_get_attribute_names(
    values: *mut *mut drmaa_attr_names_t,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            out_pointer(values, "values")?.write(new_list(attributes::names(Shape::Scalar)));
            Ok(())
        })
    }
}

/// The vector attributes that are supported.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa_get_vector_attribute_names(
    values: *mut *mut drmaa_attr_names_t,
    error_diagnosis: *mut c_char,
    error_diag_len: usize,
) -> c_int {
    // SAFETY: the caller keeps the rules for pointers at the top of drmaa.h.
    unsafe {
        run_c_call(error_diagnosis, error_diag_len, || {
            out_pointer(values, "values")?.write(new_list(attributes::names(Shape::Vector)));
            Ok(())
        })
    }
}
