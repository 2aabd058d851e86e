//! The 16 native methods of Grid Engine's `drmaa.jar`, on top of the DRMAA 1.0 functions.

mod calls;
mod jni;

use std::ffi::{CString, c_int};
use std::sync::Arc;

use drmaa_core::error::Error;

use super::boundary::guarded;
use super::drmaa1::codes::*;
use calls::Template;
use jni::{Env, Object, Thrown, Value};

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

fn template(id: i32) -> Result<Arc<Template>, Exception> {
    Template::find(id).ok_or(Exception::NoTemplate)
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
        let contact = if contact.is_null() { CString::default() } else { env.string(contact, "the contact")? };
        Ok(calls::init(&contact)?)
    }

    fn nativeExit(env) {
        Ok(calls::exit()?)
    }

    fn nativeGetContact(env) -> Object {
        Ok(env.new_string(&calls::contact()?)?)
    }

    fn nativeGetDRMSInfo(env) -> Object {
        Ok(env.new_string(&calls::system()?)?)
    }

    fn nativeAllocateJobTemplate(env) -> i32 {
        Ok(Template::allocate()?)
    }

    fn nativeDeleteJobTemplate(env, id: i32) {
        Template::delete(id).ok_or(Exception::NoTemplate)
    }

    fn nativeSetAttributeValue(env, id: i32, name: Object, value: Object) {
        Ok(template(id)?.set(&env.string(name, "the name")?, &env.string(value, "the value")?)?)
    }

    fn nativeSetAttributeValues(env, id: i32, name: Object, values: Object) {
        Ok(template(id)?.set_vector(&env.string(name, "the name")?, &env.strings(values, "a value")?)?)
    }

    fn nativeGetAttributeNames(env, id: i32) -> Object {
        template(id)?;
        Ok(env.new_strings(&calls::attribute_names()?)?)
    }

    fn nativeGetAttribute(env, id: i32, name: Object) -> Object {
        let values = template(id)?.get(&env.string(name, "the name")?)?;
        Ok(if values.is_empty() { Object::default() } else { env.new_strings(&values)? })
    }

    fn nativeRunJob(env, id: i32) -> Object {
        Ok(env.new_string(&template(id)?.run()?)?)
    }

    fn nativeRunBulkJobs(env, id: i32, first: i32, last: i32, step: i32) -> Object {
        Ok(env.new_strings(&template(id)?.run_bulk(first, last, step)?)?)
    }

    fn nativeControl(env, job: Object, action: i32) {
        Ok(calls::control(&env.string(job, "the job id")?, action)?)
    }

    fn nativeGetJobProgramStatus(env, job: Object) -> i32 {
        Ok(calls::state(&env.string(job, "the job id")?)?)
    }

    fn nativeSynchronize(env, jobs: Object, timeout: i64, dispose: u8) {
        Ok(calls::synchronize(&env.strings(jobs, "a job id")?, timeout, dispose != 0)?)
    }

    fn nativeWait(env, job: Object, timeout: i64) -> Object {
        let ended = calls::wait(&env.string(job, "the job id")?, timeout)?;
        let signal = ended.signal.map(|name| env.new_string(&name)).transpose()?;
        let arguments = [
            Value { object: env.new_string(&ended.job)? },
            // Java decodes this itself, and the DRMAA 1.0 layer uses the bits that it expects.
            Value { int: ended.stat },
            Value { object: env.new_strings(&ended.usage)? },
            Value { object: signal.unwrap_or_default() },
        ];
        let signature = c"(Ljava/lang/String;I[Ljava/lang/String;Ljava/lang/String;)V";
        // SAFETY: the arguments are a string, an int, strings and a string.
        Ok(unsafe { env.new_object(c"com/sun/grid/drmaa/JobInfoImpl", signature, &arguments) }?)
    }
}
