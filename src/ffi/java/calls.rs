//! The DRMAA 1.0 functions as Java needs them: owned values, and failures with their diagnosis.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use drmaa_core::sys::sync::Mutex;

use crate::ffi::drmaa1::codes::{DRMAA_ERRNO_SUCCESS, Failure};
use crate::ffi::drmaa1::jobs::*;
use crate::ffi::drmaa1::lists::*;
use crate::ffi::drmaa1::outcome::{drmaa_wifsignaled, drmaa_wtermsig};
use crate::ffi::drmaa1::session::*;
use crate::ffi::drmaa1::template::*;

type Result<T> = std::result::Result<T, Failure>;

/// Enough for ids, names and messages.
const SHORT: usize = 4096;
/// Enough for any attribute that a job can be submitted with.
const LONG: usize = 128 << 10;

/// Calls a function, adding the buffer for its diagnosis to the arguments.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {{
        let mut diagnosis = Buffer::new(SHORT);
        // SAFETY: this module passes only live handles, C strings, and buffers with their own lengths.
        match unsafe { $function($($argument,)* diagnosis.pointer(), SHORT) } {
            DRMAA_ERRNO_SUCCESS => Ok(()),
            code => Err(Failure { code, message: diagnosis.text() }),
        }
    }};
}

struct Buffer(Vec<u8>);

impl Buffer {
    fn new(length: usize) -> Self {
        Self(vec![0; length])
    }

    fn pointer(&mut self) -> *mut c_char {
        self.0.as_mut_ptr().cast()
    }

    fn text(&self) -> String {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// Reads a list that `make` asks for, and releases it.
fn list<List>(
    next: unsafe extern "C" fn(*mut List, *mut c_char, usize) -> c_int,
    release: unsafe extern "C" fn(*mut List),
    make: impl FnOnce(*mut *mut List) -> Result<()>,
) -> Result<Vec<String>> {
    let (mut list, mut item, mut items) = (null_mut(), Buffer::new(LONG), Vec::new());
    make(&mut list)?;
    // SAFETY: the list is new, and is not used after its release.
    unsafe {
        while next(list, item.pointer(), LONG) == DRMAA_ERRNO_SUCCESS {
            items.push(item.text());
        }
        release(list);
    }
    Ok(items)
}

fn vector(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([null()]).collect()
}

pub fn init(contact: &CStr) -> Result<()> {
    call!(drmaa_init(contact.as_ptr()))
}

/// Also deletes the templates that are left.
pub fn exit() -> Result<()> {
    call!(drmaa_exit())?;
    TEMPLATES.lock().1.clear();
    Ok(())
}

pub fn contact() -> Result<String> {
    let mut text = Buffer::new(SHORT);
    call!(drmaa_get_contact(text.pointer(), SHORT)).map(|()| text.text())
}

pub fn system() -> Result<String> {
    let mut text = Buffer::new(SHORT);
    call!(drmaa_get_DRM_system(text.pointer(), SHORT)).map(|()| text.text())
}

pub fn control(job: &CStr, action: c_int) -> Result<()> {
    call!(drmaa_control(job.as_ptr(), action))
}

pub fn state(job: &CStr) -> Result<c_int> {
    let mut state = 0;
    call!(drmaa_job_ps(job.as_ptr(), &mut state)).map(|()| state)
}

pub fn synchronize(jobs: &[CString], timeout: i64, dispose: bool) -> Result<()> {
    call!(drmaa_synchronize(vector(jobs).as_mut_ptr(), timeout as _, dispose.into()))
}

pub struct Ended {
    pub job: String,
    pub stat: c_int,
    pub usage: Vec<String>,
    pub signal: Option<String>,
}

pub fn wait(job: &CStr, timeout: i64) -> Result<Ended> {
    let (mut id, mut signal, mut stat, mut is_signalled) = (Buffer::new(SHORT), Buffer::new(SHORT), 0, 0);
    let usage = list(drmaa_get_next_attr_value, drmaa_release_attr_values, |usage| {
        call!(drmaa_wait(job.as_ptr(), id.pointer(), SHORT, &mut stat, timeout as _, usage))
    })?;
    call!(drmaa_wifsignaled(&mut is_signalled, stat))?;
    call!(drmaa_wtermsig(signal.pointer(), SHORT, stat))?;
    Ok(Ended { job: id.text(), stat, usage, signal: (is_signalled != 0).then(|| signal.text()) })
}

/// The last id that was given out, and the templates by id. Ids are not reused, so a stale one finds nothing.
static TEMPLATES: Mutex<(i32, BTreeMap<i32, Arc<Template>>)> = Mutex::new((0, BTreeMap::new()));

pub struct Template(*mut drmaa_job_template_t);

// SAFETY: a template has a lock of its own.
unsafe impl Send for Template {}
// SAFETY: as above.
unsafe impl Sync for Template {}

impl Drop for Template {
    fn drop(&mut self) {
        let _ = call!(drmaa_delete_job_template(self.0));
    }
}

impl Template {
    pub fn allocate() -> Result<i32> {
        let mut handle = null_mut();
        call!(drmaa_allocate_job_template(&mut handle))?;
        let (last, templates) = &mut *TEMPLATES.lock();
        *last = last.wrapping_add(1);
        templates.insert(*last, Arc::new(Self(handle)));
        Ok(*last)
    }

    pub fn find(id: i32) -> Option<Arc<Self>> {
        TEMPLATES.lock().1.get(&id).cloned()
    }

    /// A thread that is using it keeps it until it has done.
    pub fn delete(id: i32) -> Option<()> {
        TEMPLATES.lock().1.remove(&id).map(drop)
    }

    pub fn set(&self, name: &CStr, value: &CStr) -> Result<()> {
        call!(drmaa_set_attribute(self.0, name.as_ptr(), value.as_ptr()))
    }

    pub fn set_vector(&self, name: &CStr, values: &[CString]) -> Result<()> {
        call!(drmaa_set_vector_attribute(self.0, name.as_ptr(), vector(values).as_mut_ptr()))
    }

    /// An attribute of either shape. It is empty if unset.
    pub fn get(&self, name: &CStr) -> Result<Vec<String>> {
        if name.to_bytes().starts_with(b"drmaa_v_") {
            return list(drmaa_get_next_attr_value, drmaa_release_attr_values, |values| {
                call!(drmaa_get_vector_attribute(self.0, name.as_ptr(), values))
            });
        }
        let mut value = Buffer::new(LONG);
        call!(drmaa_get_attribute(self.0, name.as_ptr(), value.pointer(), LONG))?;
        Ok(Some(value.text()).filter(|text| !text.is_empty()).into_iter().collect())
    }

    pub fn run(&self) -> Result<String> {
        let mut id = Buffer::new(SHORT);
        call!(drmaa_run_job(id.pointer(), SHORT, self.0)).map(|()| id.text())
    }

    pub fn run_bulk(&self, first: c_int, last: c_int, step: c_int) -> Result<Vec<String>> {
        list(drmaa_get_next_job_id, drmaa_release_job_ids, |ids| {
            call!(drmaa_run_bulk_jobs(ids, self.0, first, last, step))
        })
    }
}

/// The attributes of both shapes.
pub fn attribute_names() -> Result<Vec<String>> {
    let (next, release) = (drmaa_get_next_attr_name, drmaa_release_attr_names);
    let scalars = list(next, release, |names| call!(drmaa_get_attribute_names(names)))?;
    Ok([scalars, list(next, release, |names| call!(drmaa_get_vector_attribute_names(names)))?].concat())
}
