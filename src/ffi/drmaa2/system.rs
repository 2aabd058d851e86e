//! What the library and its default scheduler are and can do, and the event callback.

use std::ffi::c_int;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::Arc;

use drmaa_core::error::ErrorKind;
use drmaa_registry::Session;
use drmaa2::Capability;
use drmaa2::events::{self, Event, Listener};

use super::constants::{drmaa2_bool, drmaa2_capability, drmaa2_error, drmaa2_event, member, number, truth};
use super::error::{code, value};
use super::extras::drmaa2_private;
use super::infos::{drmaa2_notification, drmaa2_notification_s, drmaa2_version};
use super::memory::drmaa2_string;

/// uge-drmaa2 passes an address that is no function, and would crash at the first event.
const HAS_CALLBACKS: bool = !cfg!(feature = "gridengine");

/// Is told of an event, and frees it with drmaa2_notification_free.
pub type drmaa2_callback = Option<unsafe extern "C" fn(notification: *mut drmaa2_notification)>;

/// The default backend's scheduler, such as "SLURM".
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_get_drms_name() -> drmaa2_string {
    value(|| Ok(drmaa2_string::of(Session::open(None)?.backend().about().system)))
}

/// The release of the default backend's scheduler. DRM_COMMUNICATION: it doesn't tell.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_get_drms_version() -> drmaa2_version {
    value(|| {
        let version = Session::open(None)?.backend().about().version;
        let silent = || ErrorKind::Communication.because("the scheduler doesn't tell its version");
        Ok(version.ok_or_else(silent)?.as_str().into())
    })
}

/// "libdrmaa".
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_get_drmaa_name() -> drmaa2_string {
    value(|| Ok(drmaa2_string::of(env!("CARGO_PKG_NAME"))))
}

/// The major part is "2", and the minor part is this library's own version.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_get_drmaa_version() -> drmaa2_version {
    value(|| Ok(concat!("2.", env!("CARGO_PKG_VERSION")).into()))
}

/// Whether the default backend has an optional feature.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_supports(c: MaybeUninit<drmaa2_capability>) -> drmaa2_bool {
    truth(value(|| match usize::try_from(number(c)).ok().and_then(|number| Capability::ALL.get(number)) {
        None => Ok(false),
        Some(Capability::Callback) => Ok(HAS_CALLBACKS),
        Some(capability) => Ok(capability.is_offered_by_default()?),
    }))
}

/// Has `callback` told of each new state of the jobs in this process's open job sessions, in order, on a
/// thread of the library's. It may block, and may call the library. NULL unregisters: no event arrives
/// once that call has returned. UNSUPPORTED_OPERATION with DRMAA2_GRIDENGINE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_register_event_notification(callback: drmaa2_callback) -> drmaa2_error {
    code(|| {
        if !HAS_CALLBACKS {
            return Err(ErrorKind::Unsupported
                .because("the Grid Engine flavour has no event callbacks")
                .into());
        }
        let listener = |callback: unsafe extern "C" fn(_)| -> Listener {
            Arc::new(move |event| {
                let mut notification = ManuallyDrop::new(notification(&event));
                // SAFETY: the caller vouches for the callback, which takes the notification over.
                unsafe { callback(&raw mut *notification) }
            })
        };
        Ok(events::listen(callback.map(listener))?)
    })
}

fn notification(event: &Event) -> drmaa2_notification {
    drmaa2_notification::new(drmaa2_notification_s {
        event: MaybeUninit::new(drmaa2_event::DRMAA2_NEW_STATE),
        jobId: drmaa2_string::of(event.job.to_string()),
        sessionName: drmaa2_string::of(&*event.session),
        jobState: member(Some(event.state as c_int)),
        implementationSpecific: drmaa2_private::default(),
    })
}
