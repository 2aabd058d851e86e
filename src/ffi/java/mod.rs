//! The 16 native methods of Grid Engine's `drmaa.jar`, on top of the DRMAA 1.0 functions.

mod jni;

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;

use drmaa_core::error::Error;
use drmaa_core::sys::sync::Mutex;
use jni_sys::jvalue;

use super::boundary::guarded;
use super::drmaa1::attributes::{self, Attributes, Shape};
use super::drmaa1::codes::*;
use super::drmaa1::session::{self, active};
use super::drmaa1::{jobs, outcome};
use jni::{Env, Object, Thrown};

type Template = Arc<Mutex<Attributes>>;

/// The last id that was given out, and the templates by id. Ids are not reused, so a stale one finds nothing.
static TEMPLATES: Mutex<(i32, BTreeMap<i32, Template>)> = Mutex::new((0, BTreeMap::new()));

enum Exception {
    /// A DRMAA function failed.
    Failed(Failure),
    NoTemplate,
    /// It has been thrown already.
    Thrown,
}

impl From<Failure> for Exception {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Thrown> for Exception {
    fn from(_: Thrown) -> Self {
        Self::Thrown
    }
}

fn class_for(code: c_int) -> String {
    let name = match code {
        DRMAA_ERRNO_INVALID_ARGUMENT => return "java/lang/IllegalArgumentException".into(),
        DRMAA_ERRNO_NO_MEMORY => return "java/lang/OutOfMemoryError".into(),
        DRMAA_ERRNO_DRM_COMMUNICATION_FAILURE => "DrmCommunication",
        DRMAA_ERRNO_AUTH_FAILURE => "Authorization",
        DRMAA_ERRNO_NO_ACTIVE_SESSION => "NoActiveSession",
        DRMAA_ERRNO_INVALID_CONTACT_STRING => "InvalidContactString",
        DRMAA_ERRNO_DEFAULT_CONTACT_STRING_ERROR => "DefaultContactString",
        DRMAA_ERRNO_NO_DEFAULT_CONTACT_STRING_SELECTED => "NoDefaultContactString",
        DRMAA_ERRNO_DRMS_INIT_FAILED => "DrmsInit",
        DRMAA_ERRNO_ALREADY_ACTIVE_SESSION => "AlreadyActiveSession",
        DRMAA_ERRNO_DRMS_EXIT_ERROR => "DrmsExit",
        DRMAA_ERRNO_INVALID_ATTRIBUTE_FORMAT => "InvalidAttributeFormat",
        DRMAA_ERRNO_INVALID_ATTRIBUTE_VALUE => "InvalidAttributeValue",
        DRMAA_ERRNO_CONFLICTING_ATTRIBUTE_VALUES => "ConflictingAttributeValues",
        DRMAA_ERRNO_TRY_LATER => "TryLater",
        DRMAA_ERRNO_DENIED_BY_DRM => "DeniedByDrm",
        DRMAA_ERRNO_INVALID_JOB => "InvalidJob",
        DRMAA_ERRNO_RESUME_INCONSISTENT_STATE => "ResumeInconsistentState",
        DRMAA_ERRNO_SUSPEND_INCONSISTENT_STATE => "SuspendInconsistentState",
        DRMAA_ERRNO_HOLD_INCONSISTENT_STATE => "HoldInconsistentState",
        DRMAA_ERRNO_RELEASE_INCONSISTENT_STATE => "ReleaseInconsistentState",
        DRMAA_ERRNO_EXIT_TIMEOUT => "ExitTimeout",
        _ => "Internal",
    };
    format!("org/ggf/drmaa/{name}Exception")
}

/// Runs a method's body. After an exception Java ignores the result.
fn answer<T: Default>(env: Env, body: impl FnOnce() -> Result<T, Exception>) -> T {
    guarded(body).unwrap_or_else(|exception| {
        match exception {
            Exception::Failed(failure) => env.throw(&class_for(failure.code), &failure.message),
            Exception::NoTemplate => env.throw(
                "org/ggf/drmaa/InvalidJobTemplateException",
                "the job template has been deleted, or its session has ended",
            ),
            Exception::Thrown => Thrown,
        };
        T::default()
    })
}

fn template(id: i32) -> Result<Template, Exception> {
    TEMPLATES.lock().1.get(&id).cloned().ok_or(Exception::NoTemplate)
}

fn as_bytes(strings: &[String]) -> Vec<&[u8]> {
    strings.iter().map(String::as_bytes).collect()
}

/// Exports each as a method of `com.sun.grid.drmaa.SessionImpl`.
macro_rules! methods {
    ($(fn $name:ident($env:ident $(, $argument:ident: $type:ty)*) $(-> $result:ty)? $body:block)*) => {$(
        #[allow(non_snake_case)]
        #[unsafe(export_name = concat!("Java_com_sun_grid_drmaa_SessionImpl_", stringify!($name)))]
        extern "system" fn $name($env: Env, _this: Object $(, $argument: $type)*) $(-> $result)? {
            answer($env, || $body)
        }
    )*};
}

methods! {
    fn nativeInit(env, contact: Object) {
        let contact = if contact.0.is_null() { String::new() } else { env.string(contact, "the contact")? };
        Ok(session::open(&contact)?)
    }

    fn nativeExit(env) {
        Ok(session::close().map(|()| TEMPLATES.lock().1.clear())?)
    }

    fn nativeGetContact(env) -> Object {
        Ok(env.new_string(session::contact_text())?)
    }

    fn nativeGetDRMSInfo(env) -> Object {
        Ok(env.new_string(session::system())?)
    }

    fn nativeAllocateJobTemplate(env) -> i32 {
        active()?;
        let (last, templates) = &mut *TEMPLATES.lock();
        *last = last.wrapping_add(1);
        templates.insert(*last, Template::default());
        Ok(*last)
    }

    fn nativeDeleteJobTemplate(env, id: i32) {
        TEMPLATES.lock().1.remove(&id).map(drop).ok_or(Exception::NoTemplate)
    }

    fn nativeSetAttributeValue(env, id: i32, name: Object, value: Object) {
        let (template, name, value) = (template(id)?, env.string(name, "the name")?, env.string(value, "the value")?);
        Ok(template.lock().set(name.as_bytes(), Shape::Scalar, &[value.as_bytes()])?)
    }

    fn nativeSetAttributeValues(env, id: i32, name: Object, values: Object) {
        let (template, name, values) = (template(id)?, env.string(name, "the name")?, env.strings(values, "a value")?);
        Ok(template.lock().set(name.as_bytes(), Shape::Vector, &as_bytes(&values))?)
    }

    fn nativeGetAttributeNames(env, id: i32) -> Object {
        template(id)?;
        Ok(env.new_strings(&attributes::names(Shape::Scalar).chain(attributes::names(Shape::Vector)).collect::<Vec<_>>())?)
    }

    fn nativeGetAttribute(env, id: i32, name: Object) -> Object {
        let (template, name) = (template(id)?, env.string(name, "the name")?);
        let shape = if name.starts_with("drmaa_v_") { Shape::Vector } else { Shape::Scalar };
        let mut values = template.lock().get(name.as_bytes(), shape)?;
        values.retain(|value| shape == Shape::Vector || !value.is_empty());
        Ok(if values.is_empty() { Object::default() } else { env.new_strings(&values)? })
    }

    fn nativeRunJob(env, id: i32) -> Object {
        let spec = template(id)?.lock().to_spec()?;
        Ok(env.new_string(jobs::run(&*active()?, &spec, usize::MAX)?)?)
    }

    fn nativeRunBulkJobs(env, id: i32, first: i32, last: i32, step: i32) -> Object {
        let template = template(id)?;
        Ok(env.new_strings(&jobs::run_bulk(&*active()?, &template, first, last, step)?)?)
    }

    fn nativeControl(env, job: Object, action: i32) {
        let job = env.string(job, "the job id")?;
        Ok(jobs::control(&*active()?, job.as_bytes(), action)?)
    }

    fn nativeGetJobProgramStatus(env, job: Object) -> i32 {
        let job = env.string(job, "the job id")?;
        Ok(jobs::state(&*active()?, job.as_bytes())?)
    }

    fn nativeSynchronize(env, ids: Object, timeout: i64, dispose: u8) {
        let ids = env.strings(ids, "a job id")?;
        Ok(jobs::synchronize(&*active()?, as_bytes(&ids), timeout as _, dispose != 0)?)
    }

    fn nativeWait(env, job: Object, timeout: i64) -> Object {
        let job = env.string(job, "the job id")?;
        let (job, status) = jobs::wait(&*active()?, job.as_bytes(), timeout as _)?;
        let stat = outcome::stat(&status);
        let signal = outcome::signal_name(stat).map(|name| env.new_string(name)).transpose()?;
        let arguments = [
            jvalue { l: env.new_string(job.to_string())?.0 },
            // Java decodes this itself, and the DRMAA 1.0 layer uses the bits that it expects.
            jvalue { i: stat },
            jvalue { l: env.new_strings(&outcome::usage(&status))?.0 },
            jvalue { l: signal.unwrap_or_default().0 },
        ];
        let signature = c"(Ljava/lang/String;I[Ljava/lang/String;Ljava/lang/String;)V";
        // SAFETY: the arguments are a string, an int, strings and a string.
        Ok(unsafe { env.new_object(c"com/sun/grid/drmaa/JobInfoImpl", signature, &arguments) }?)
    }
}
