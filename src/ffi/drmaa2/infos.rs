//! The structs that describe jobs, reservations, machines, queues, events and versions.

use std::ffi::{c_int, c_longlong};
use std::mem::MaybeUninit;

use drmaa_core::cluster::Machine;
use drmaa_core::error::Result;
use drmaa_core::reservation::Reservation;
use drmaa_core::sys::host;
use drmaa2::{self, Attribute, Extras, JobInfo, JobState, Moment};
use libc::time_t;

use super::constants::{
    UNSET, UNSET_TIME, chosen, count_in, count_out, drmaa2_bool, drmaa2_cpu, drmaa2_event, drmaa2_jstate,
    drmaa2_os, member, moment_in, truth,
};
use super::error::value;
use super::extras::drmaa2_private;
use super::list::{drmaa2_list, drmaa2_slotinfo_list, drmaa2_string_list};
use super::memory::{drmaa2_string, pointer, release};

/// A job at one moment, or a filter on jobs.
#[repr(C)]
pub struct drmaa2_jinfo_s {
    pub jobId: drmaa2_string,
    pub jobName: drmaa2_string,
    pub exitStatus: c_int,
    pub terminatingSignal: drmaa2_string,
    pub annotation: drmaa2_string,
    pub jobState: MaybeUninit<drmaa2_jstate>,
    pub jobSubState: drmaa2_string,
    /// With DRMAA2_GRIDENGINE, a list of names.
    pub allocatedMachines: drmaa2_slotinfo_list,
    pub submissionMachine: drmaa2_string,
    pub jobOwner: drmaa2_string,
    pub slots: c_longlong,
    pub queueName: drmaa2_string,
    pub wallclockTime: time_t,
    pub cpuTime: c_longlong,
    pub submissionTime: time_t,
    pub dispatchTime: time_t,
    pub finishTime: time_t,
    pub implementationSpecific: drmaa2_private,
}

/// A reservation as the scheduler has it.
#[repr(C)]
pub struct drmaa2_rinfo_s {
    pub reservationId: drmaa2_string,
    pub reservationName: drmaa2_string,
    pub reservedStartTime: time_t,
    pub reservedEndTime: time_t,
    pub usersACL: drmaa2_string_list,
    pub reservedSlots: c_longlong,
    /// With DRMAA2_GRIDENGINE, a list of names.
    pub reservedMachines: drmaa2_slotinfo_list,
    pub implementationSpecific: drmaa2_private,
}

/// The slots on one machine.
#[repr(C)]
pub struct drmaa2_slotinfo_s {
    pub machineName: drmaa2_string,
    pub slots: c_longlong,
    pub implementationSpecific: drmaa2_private,
}

/// A machine. Memory is in units of 1024 bytes.
#[cfg(not(feature = "gridengine"))]
#[repr(C)]
pub struct drmaa2_machineinfo_s {
    pub name: drmaa2_string,
    pub available: MaybeUninit<drmaa2_bool>,
    pub sockets: c_longlong,
    pub coresPerSocket: c_longlong,
    pub threadsPerCore: c_longlong,
    pub load: f32,
    pub physMemory: c_longlong,
    pub virtMemory: c_longlong,
    pub machineOS: MaybeUninit<drmaa2_os>,
    pub machineOSVersion: drmaa2_version,
    pub machineArch: MaybeUninit<drmaa2_cpu>,
    pub implementationSpecific: drmaa2_private,
}

/// A machine, with the system and the architecture in Grid Engine's order.
#[cfg(feature = "gridengine")]
#[repr(C)]
pub struct drmaa2_machineinfo_s {
    pub name: drmaa2_string,
    pub available: MaybeUninit<drmaa2_bool>,
    pub sockets: c_longlong,
    pub coresPerSocket: c_longlong,
    pub threadsPerCore: c_longlong,
    pub load: f32,
    pub physMemory: c_longlong,
    pub virtMemory: c_longlong,
    pub machineArch: MaybeUninit<drmaa2_cpu>,
    pub machineOSVersion: drmaa2_version,
    pub machineOS: MaybeUninit<drmaa2_os>,
    pub implementationSpecific: drmaa2_private,
}

/// A queue, which on Slurm is a partition.
#[repr(C)]
pub struct drmaa2_queueinfo_s {
    pub name: drmaa2_string,
    pub implementationSpecific: drmaa2_private,
}

/// An event. The callback frees it.
#[repr(C)]
pub struct drmaa2_notification_s {
    pub event: MaybeUninit<drmaa2_event>,
    pub jobId: drmaa2_string,
    pub sessionName: drmaa2_string,
    pub jobState: MaybeUninit<drmaa2_jstate>,
    pub implementationSpecific: drmaa2_private,
}

/// A version, split at its first dot.
#[repr(C)]
pub struct drmaa2_version_s {
    pub major: drmaa2_string,
    pub minor: drmaa2_string,
    pub implementationSpecific: drmaa2_private,
}

#[repr(transparent)]
pub struct drmaa2_jinfo(*mut drmaa2_jinfo_s);
pointer!(drmaa2_jinfo, drmaa2_jinfo_s, "the job information");

#[repr(transparent)]
pub struct drmaa2_rinfo(*mut drmaa2_rinfo_s);
pointer!(drmaa2_rinfo, drmaa2_rinfo_s, "the reservation information");

#[repr(transparent)]
pub struct drmaa2_slotinfo(*mut drmaa2_slotinfo_s);
pointer!(drmaa2_slotinfo, drmaa2_slotinfo_s, "an entry of allocatedMachines");

#[repr(transparent)]
pub struct drmaa2_machineinfo(*mut drmaa2_machineinfo_s);
pointer!(drmaa2_machineinfo, drmaa2_machineinfo_s, "the machine");

#[repr(transparent)]
pub struct drmaa2_queueinfo(*mut drmaa2_queueinfo_s);
pointer!(drmaa2_queueinfo, drmaa2_queueinfo_s, "the queue");

#[repr(transparent)]
pub struct drmaa2_notification(*mut drmaa2_notification_s);
pointer!(drmaa2_notification, drmaa2_notification_s, "the notification");

#[repr(transparent)]
pub struct drmaa2_version(*mut drmaa2_version_s);
pointer!(drmaa2_version, drmaa2_version_s, "the version");

/// Grid Engine's lists of machines hold bare names.
fn machines_out(machines: impl Iterator<Item = (String, Option<i64>)>) -> drmaa2_list {
    if cfg!(feature = "gridengine") {
        return drmaa2_list::of_strings(machines.map(|(name, _)| name));
    }
    let slots = |(name, slots)| drmaa2_slotinfo_s {
        machineName: drmaa2_string::of(name),
        slots: count_out(slots),
        implementationSpecific: drmaa2_private::default(),
    };
    machines.map(slots).map(drmaa2_slotinfo::new).collect()
}

fn machines_in(list: &drmaa2_list) -> Result<Vec<(String, Option<i64>)>> {
    if cfg!(feature = "gridengine") {
        return Ok(list.texts("allocatedMachines")?.into_iter().map(|name| (name, None)).collect());
    }
    let read = |entry: &drmaa2_slotinfo_s| {
        Ok((entry.machineName.required("machineName")?.into(), count_in(entry.slots)))
    };
    list.entries::<drmaa2_slotinfo>("allocatedMachines")?.map(|entry| read(entry.get()?)).collect()
}

impl drmaa2_jinfo {
    /// NULL selects every job.
    pub fn filter(&self, clock_offset: i64) -> Result<JobInfo> {
        let Some(given) = self.target() else { return Ok(JobInfo::default()) };
        let time = |time| match moment_in(time)? {
            Moment::At(time) => Some(time),
            Moment::Now => Some(host::now() + clock_offset),
            Moment::Never => None,
        };
        let state = chosen(given.jobState, drmaa2_jstate::DRMAA2_FAILED, "jobState")?;
        Ok(JobInfo {
            id: given.jobId.lossy(),
            name: given.jobName.lossy(),
            exit_status: (given.exitStatus != UNSET).then_some(given.exitStatus),
            signal: given.terminatingSignal.lossy(),
            annotation: None,
            state: state.map(|state| JobState::ALL[state as usize]),
            sub_state: given.jobSubState.lossy(),
            machines: machines_in(&given.allocatedMachines)?,
            submission_machine: given.submissionMachine.lossy(),
            owner: given.jobOwner.lossy(),
            slots: count_in(given.slots),
            queue: given.queueName.lossy(),
            wallclock_seconds: (given.wallclockTime >= 0).then_some(given.wallclockTime),
            cpu_seconds: count_in(given.cpuTime),
            submitted: time(given.submissionTime),
            dispatched: time(given.dispatchTime),
            finished: time(given.finishTime),
            extras: given.implementationSpecific.extras(),
        })
    }
}

impl From<JobInfo> for drmaa2_jinfo {
    fn from(info: JobInfo) -> Self {
        Self::new(drmaa2_jinfo_s {
            jobId: info.id.into(),
            jobName: info.name.into(),
            exitStatus: info.exit_status.unwrap_or(UNSET),
            terminatingSignal: info.signal.into(),
            annotation: info.annotation.into(),
            jobState: member(info.state.map(|state| state as c_int)),
            jobSubState: info.sub_state.into(),
            allocatedMachines: match info.machines.is_empty() {
                true => drmaa2_list::default(),
                false => machines_out(info.machines.into_iter()),
            },
            submissionMachine: info.submission_machine.into(),
            jobOwner: info.owner.into(),
            slots: count_out(info.slots),
            queueName: info.queue.into(),
            wallclockTime: info.wallclock_seconds.unwrap_or(UNSET_TIME),
            cpuTime: count_out(info.cpu_seconds),
            submissionTime: info.submitted.unwrap_or(UNSET_TIME),
            dispatchTime: info.dispatched.unwrap_or(UNSET_TIME),
            finishTime: info.finished.unwrap_or(UNSET_TIME),
            implementationSpecific: drmaa2_private::of(info.extras),
        })
    }
}

impl From<Reservation> for drmaa2_rinfo {
    fn from(reservation: Reservation) -> Self {
        let mut extras = Extras::new();
        Attribute::RESERVATION_FLAGS.set_in(&mut extras, reservation.flags);
        let machines = reservation.machines.into_iter().map(|(name, cores)| (name, cores.map(Into::into)));
        Self::new(drmaa2_rinfo_s {
            reservationId: drmaa2_string::of(&reservation.name),
            reservationName: drmaa2_string::of(&reservation.name),
            reservedStartTime: reservation.start,
            reservedEndTime: reservation.end,
            usersACL: drmaa2_list::of_strings(reservation.users),
            reservedSlots: reservation.cores.into(),
            reservedMachines: machines_out(machines),
            implementationSpecific: drmaa2_private::of(extras),
        })
    }
}

impl From<&Machine> for drmaa2_machineinfo {
    fn from(machine: &Machine) -> Self {
        let kilobytes = |megabytes: u64| i64::try_from(megabytes.saturating_mul(1024)).unwrap_or(i64::MAX);
        Self::new(drmaa2_machineinfo_s {
            name: drmaa2_string::of(&machine.name),
            available: MaybeUninit::new(truth(machine.is_available())),
            sockets: machine.sockets.into(),
            coresPerSocket: machine.cores_per_socket.into(),
            threadsPerCore: machine.threads_per_core.into(),
            load: machine.load.unwrap_or(UNSET as f32),
            physMemory: kilobytes(machine.memory_mb),
            virtMemory: kilobytes(machine.memory_mb.saturating_add(machine.swap_mb.unwrap_or(0))),
            machineOS: member(drmaa2::os_number(machine)),
            machineOSVersion: machine.os_release.as_deref().map(Into::into).unwrap_or_default(),
            machineArch: member(drmaa2::architecture_number(machine)),
            implementationSpecific: drmaa2_private::default(),
        })
    }
}

impl From<&str> for drmaa2_version {
    fn from(version: &str) -> Self {
        let (major, minor) = version.split_once('.').unwrap_or((version, ""));
        Self::new(drmaa2_version_s {
            major: drmaa2_string::of(major),
            minor: drmaa2_string::of(minor),
            implementationSpecific: drmaa2_private::default(),
        })
    }
}

/// Job information with every field unset, for use as a filter.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jinfo_create() -> drmaa2_jinfo {
    value(|| Ok(JobInfo::default().into()))
}

/// Frees a drmaa2_jinfo and all that it holds.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jinfo_free(ji: Option<&mut drmaa2_jinfo>) {
    release(ji)
}

/// Frees a drmaa2_rinfo and all that it holds.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_rinfo_free(ri: Option<&mut drmaa2_rinfo>) {
    release(ri)
}

/// Frees a drmaa2_slotinfo and all that it holds.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_slotinfo_free(si: Option<&mut drmaa2_slotinfo>) {
    release(si)
}

/// Frees a drmaa2_machineinfo and all that it holds.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_machineinfo_free(mi: Option<&mut drmaa2_machineinfo>) {
    release(mi)
}

/// Frees a drmaa2_queueinfo and all that it holds.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_queueinfo_free(qi: Option<&mut drmaa2_queueinfo>) {
    release(qi)
}

/// Frees a drmaa2_notification and all that it holds.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_notification_free(n: Option<&mut drmaa2_notification>) {
    release(n)
}

/// Frees a drmaa2_version and all that it holds.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_version_free(v: Option<&mut drmaa2_version>) {
    release(v)
}
