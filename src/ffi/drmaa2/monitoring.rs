//! Monitoring sessions.

use std::collections::BTreeSet;
use std::ffi::c_char;
use std::mem::ManuallyDrop;

use drmaa_core::error::Result;
use drmaa_core::reservation::Reservation;
use drmaa_registry::Contact;
use drmaa2::Monitoring;

use super::constants::drmaa2_error;
use super::error::{code, value};
use super::extras::drmaa2_private;
use super::handles::{
    drmaa2_j, drmaa2_msession, drmaa2_msession_s, drmaa2_r, drmaa2_session_state, remember,
};
use super::infos::{drmaa2_jinfo, drmaa2_machineinfo, drmaa2_queueinfo, drmaa2_queueinfo_s};
use super::list::{
    drmaa2_j_list, drmaa2_machineinfo_list, drmaa2_queueinfo_list, drmaa2_r_list, drmaa2_string_list,
};
use super::memory::{drmaa2_string, optional};

/// Opens a view of the scheduler. `session_name` is the contact if it is one, and otherwise just a label.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn drmaa2_open_msession(session_name: *const c_char) -> drmaa2_msession {
    value(|| {
        drmaa_core::logging::init();
        // SAFETY: the caller passes NULL or a C string.
        let name = unsafe { optional(session_name, "the name") }?;
        let monitoring = Monitoring::open(name.filter(|name| name.parse::<Contact>().is_ok()))?;
        Ok(drmaa2_msession::new(drmaa2_msession_s {
            name: name.into(),
            state: drmaa2_session_state::of(monitoring),
        }))
    })
}

/// Closes a monitoring session. The handles that it gave stay usable.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_close_msession(ms: ManuallyDrop<drmaa2_msession>) -> drmaa2_error {
    code(|| {
        ms.session()?;
        ms.get()?.state.close();
        Ok(())
    })
}

pub fn reservations(ms: &drmaa2_msession, is_wanted: impl Fn(&Reservation) -> bool) -> Result<drmaa2_r_list> {
    let monitoring = ms.session()?;
    let reservations = monitoring.reservations()?.current()?;
    remember(&monitoring);
    Ok(reservations
        .iter()
        .filter(|found| is_wanted(found))
        .map(|found| drmaa2_r::of(&found.name, None))
        .collect())
}

/// Everybody's reservations that are not over. UNSUPPORTED_OPERATION: the backend has none.
#[cfg(not(feature = "gridengine"))]
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_msession_get_all_reservations(ms: ManuallyDrop<drmaa2_msession>) -> drmaa2_r_list {
    value(|| Ok(reservations(&ms, |_| true)?))
}

/// Everybody's jobs that the scheduler lists and that match `filter`, which may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_msession_get_all_jobs(
    ms: ManuallyDrop<drmaa2_msession>,
    filter: ManuallyDrop<drmaa2_jinfo>,
) -> drmaa2_j_list {
    value(|| {
        let monitoring = ms.session()?;
        let jobs = monitoring.find(&filter.filter(monitoring.session().backend().clock_offset())?)?;
        remember(&monitoring);
        Ok(jobs
            .iter()
            .map(|(job, session)| drmaa2_j::of(job, session.as_deref(), Some(&monitoring)))
            .collect())
    })
}

fn selection(names: &drmaa2_string_list) -> Result<impl Fn(&str) -> bool> {
    let names = names.filter_names()?.map(BTreeSet::from_iter);
    Ok(move |name: &str| names.as_ref().is_none_or(|names| names.contains(name)))
}

/// The queues with these names, or all of them for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_msession_get_all_queues(
    ms: ManuallyDrop<drmaa2_msession>,
    names: ManuallyDrop<drmaa2_string_list>,
) -> drmaa2_queueinfo_list {
    value(|| {
        let (is_wanted, cluster) = (selection(&names)?, ms.session()?.cluster()?);
        let info = |name| drmaa2_queueinfo_s {
            name: drmaa2_string::of(name),
            implementationSpecific: drmaa2_private::default(),
        };
        let names = cluster.queues.iter().map(|queue| &queue.name).filter(|name| is_wanted(name));
        Ok(names.map(info).map(drmaa2_queueinfo::new).collect())
    })
}

/// The machines with these names, or all of them for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_msession_get_all_machines(
    ms: ManuallyDrop<drmaa2_msession>,
    names: ManuallyDrop<drmaa2_string_list>,
) -> drmaa2_machineinfo_list {
    value(|| {
        let (is_wanted, cluster) = (selection(&names)?, ms.session()?.cluster()?);
        Ok(cluster
            .machines
            .iter()
            .filter(|machine| is_wanted(&machine.name))
            .map(drmaa2_machineinfo::from)
            .collect())
    })
}
