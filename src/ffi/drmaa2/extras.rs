//! Extra attributes, which live behind each struct's `implementationSpecific`.

use std::ffi::{c_char, c_void};
use std::mem::offset_of;

use drmaa_core::error::{ErrorKind, Result, quoted};
use drmaa2::{Attribute, Extras, Owner};

use super::constants::drmaa2_error;
use super::error::{code, value};
use super::infos::{drmaa2_jinfo_s, drmaa2_rinfo_s};
use super::list::{drmaa2_list, drmaa2_string_list};
use super::memory::{drmaa2_string, optional, required};
use super::templates::{drmaa2_jtemplate_s, drmaa2_rtemplate_s};
use crate::ffi::boundary::is_null;

/// Belongs to the library. In a struct that you allocate yourself, it must start as NULL.
#[repr(transparent)]
pub struct drmaa2_private(*mut c_void);

impl drmaa2_private {
    pub fn of(extras: Extras) -> Self {
        if extras.is_empty() { Self::default() } else { Self(Box::into_raw(Box::new(extras)).cast()) }
    }

    pub fn extras(&self) -> Extras {
        // SAFETY: it is NULL or from `of`.
        unsafe { self.0.cast::<Extras>().as_ref() }.cloned().unwrap_or_default()
    }
}

impl Default for drmaa2_private {
    fn default() -> Self {
        Self(std::ptr::null_mut())
    }
}

impl Drop for drmaa2_private {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: it is from `of`.
            drop(unsafe { Box::from_raw(self.0.cast::<Extras>()) });
        }
    }
}

/// # Safety
/// `name` is NULL or a C string.
unsafe fn attribute(name: *const c_char) -> Result<Attribute> {
    // SAFETY: the caller's promise.
    let name = unsafe { required(name, "the attribute's name") }?;
    attributes()
        .find(|attribute| attribute.name == name.trim())
        .ok_or_else(|| ErrorKind::InvalidArgument.because(format!("there is no attribute {}", quoted(name))))
}

fn attributes() -> impl Iterator<Item = Attribute> {
    let vendors = if cfg!(feature = "gridengine") { Attribute::GRID_ENGINE } else { &[] };
    Attribute::ALL.iter().chain(vendors).copied()
}

/// An instance doesn't tell its type, so the attribute has to.
fn field(instance: *const c_void, attribute: Attribute) -> Result<*mut drmaa2_private> {
    let offset = match attribute.owner {
        Owner::JobTemplate => offset_of!(drmaa2_jtemplate_s, implementationSpecific),
        Owner::JobInfo => offset_of!(drmaa2_jinfo_s, implementationSpecific),
        Owner::ReservationTemplate => offset_of!(drmaa2_rtemplate_s, implementationSpecific),
        Owner::ReservationInfo => offset_of!(drmaa2_rinfo_s, implementationSpecific),
    };
    let field = instance.wrapping_byte_add(offset).cast_mut().cast();
    if instance.is_null() { Err(is_null("the instance")) } else { Ok(field) }
}

pub fn names(owner: Option<Owner>) -> drmaa2_string_list {
    let attributes = attributes().filter(|attribute| Some(attribute.owner) == owner);
    value(|| Ok(drmaa2_list::of_strings(attributes.map(|attribute| attribute.name))))
}

/// An extra attribute's value, which is "" while it is unset. `instance` must be of the type whose
/// `*_impl_spec` lists the name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_get_instance_value(
    instance: *const c_void,
    name: *const c_char,
) -> drmaa2_string {
    // SAFETY: the caller passes a C string, and an instance of the attribute's type.
    value(|| unsafe {
        let attribute = attribute(name)?;
        Ok(drmaa2_string::of(
            attribute.value_in(&(*field(instance, attribute)?).extras()).unwrap_or_default(),
        ))
    })
}

/// Sets an extra attribute to a copy of `value`. NULL and "" unset it. Values are checked at submission.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_set_instance_value(
    instance: *mut c_void,
    name: *const c_char,
    value: *const c_char,
) -> drmaa2_error {
    // SAFETY: the caller passes C strings, and an instance of the attribute's type.
    code(|| unsafe {
        let attribute = attribute(name)?;
        let field = &mut *field(instance, attribute)?;
        let mut extras = field.extras();
        attribute.set_in(&mut extras, optional(value, attribute.name)?);
        *field = drmaa2_private::of(extras);
        Ok(())
    })
}

/// What an extra attribute means. `instance` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_describe_attribute(
    instance: *const c_void,
    name: *const c_char,
) -> drmaa2_string {
    let _ = instance;
    // SAFETY: the caller passes NULL or a C string.
    value(|| Ok(drmaa2_string::of(unsafe { attribute(name) }?.description)))
}

/// The names of a job template's extra attributes.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jtemplate_impl_spec() -> drmaa2_string_list {
    names(Some(Owner::JobTemplate))
}

/// The names of the extra attributes of a job's information.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jinfo_impl_spec() -> drmaa2_string_list {
    names(Some(Owner::JobInfo))
}

/// The names of a reservation template's extra attributes.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_rtemplate_impl_spec() -> drmaa2_string_list {
    names(Some(Owner::ReservationTemplate))
}

/// The names of the extra attributes of a reservation's information.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_rinfo_impl_spec() -> drmaa2_string_list {
    names(Some(Owner::ReservationInfo))
}

/// An empty list: drmaa2_queueinfo has no extra attributes.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_queueinfo_impl_spec() -> drmaa2_string_list {
    names(None)
}

/// An empty list: drmaa2_machineinfo has no extra attributes.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_machineinfo_impl_spec() -> drmaa2_string_list {
    names(None)
}

/// An empty list: drmaa2_notification has no extra attributes.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_notification_impl_spec() -> drmaa2_string_list {
    names(None)
}
