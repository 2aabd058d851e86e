//! Job and reservation templates, to and from their Rust forms.

use std::ffi::c_longlong;
use std::mem::MaybeUninit;

use drmaa_core::error::Result;
use drmaa2::{Bytes, JobTemplate, MachineRequirements, ReservationTemplate};
use libc::time_t;

use super::constants::{
    UNSET_TIME, chosen, count_in, count_out, drmaa2_bool, drmaa2_cpu, drmaa2_os, member, moment_in,
    moment_out, number, truth,
};
use super::dict::drmaa2_dict;
use super::error::value;
use super::extras::drmaa2_private;
use super::list::{drmaa2_list, drmaa2_string_list};
use super::memory::{drmaa2_string, pointer, release};
use crate::ffi::boundary::utf8;

/// How Grid Engine's clients write an unset priority.
const VENDOR_UNSET_PRIORITY: i64 = -99_999;

/// What to run, and how.
#[repr(C)]
pub struct drmaa2_jtemplate_s {
    pub remoteCommand: drmaa2_string,
    pub args: drmaa2_string_list,
    pub submitAsHold: MaybeUninit<drmaa2_bool>,
    pub rerunnable: MaybeUninit<drmaa2_bool>,
    pub jobEnvironment: drmaa2_dict,
    pub workingDirectory: drmaa2_string,
    pub jobCategory: drmaa2_string,
    pub email: drmaa2_string_list,
    pub emailOnStarted: MaybeUninit<drmaa2_bool>,
    pub emailOnTerminated: MaybeUninit<drmaa2_bool>,
    pub jobName: drmaa2_string,
    pub inputPath: drmaa2_string,
    pub outputPath: drmaa2_string,
    pub errorPath: drmaa2_string,
    pub joinFiles: MaybeUninit<drmaa2_bool>,
    pub reservationId: drmaa2_string,
    pub queueName: drmaa2_string,
    pub minSlots: c_longlong,
    pub maxSlots: c_longlong,
    pub priority: c_longlong,
    pub candidateMachines: drmaa2_string_list,
    pub minPhysMemory: c_longlong,
    pub machineOS: MaybeUninit<drmaa2_os>,
    pub machineArch: MaybeUninit<drmaa2_cpu>,
    pub startTime: time_t,
    pub deadlineTime: time_t,
    pub stageInFiles: drmaa2_dict,
    pub stageOutFiles: drmaa2_dict,
    pub resourceLimits: drmaa2_dict,
    pub accountingId: drmaa2_string,
    pub implementationSpecific: drmaa2_private,
}

#[repr(transparent)]
pub struct drmaa2_jtemplate(*mut drmaa2_jtemplate_s);
pointer!(drmaa2_jtemplate, drmaa2_jtemplate_s, "the job template");

/// What to reserve, and when.
#[repr(C)]
pub struct drmaa2_rtemplate_s {
    pub reservationName: drmaa2_string,
    pub startTime: time_t,
    pub endTime: time_t,
    pub duration: time_t,
    pub minSlots: c_longlong,
    pub maxSlots: c_longlong,
    pub jobCategory: drmaa2_string,
    pub usersACL: drmaa2_string_list,
    pub candidateMachines: drmaa2_string_list,
    pub minPhysMemory: c_longlong,
    pub machineOS: MaybeUninit<drmaa2_os>,
    pub machineArch: MaybeUninit<drmaa2_cpu>,
    pub implementationSpecific: drmaa2_private,
}

#[repr(transparent)]
pub struct drmaa2_rtemplate(*mut drmaa2_rtemplate_s);
pointer!(drmaa2_rtemplate, drmaa2_rtemplate_s, "the reservation template");

fn needs(
    candidates: &drmaa2_list,
    memory: c_longlong,
    os: MaybeUninit<drmaa2_os>,
    architecture: MaybeUninit<drmaa2_cpu>,
) -> Result<MachineRequirements> {
    Ok(MachineRequirements {
        candidates: candidates.texts("candidateMachines")?,
        memory_kb: count_in(memory),
        os: chosen(os, drmaa2_os::DRMAA2_WINNT, "machineOS")?,
        architecture: chosen(architecture, drmaa2_cpu::DRMAA2_PPC64LE, "machineArch")?,
    })
}

impl drmaa2_jtemplate {
    pub fn read(&self) -> Result<JobTemplate> {
        let given = self.get()?;
        let text = |bytes: &Bytes| utf8(&bytes.0, "resourceLimits").map(String::from);
        let limits = given.resourceLimits.pairs()?;
        Ok(JobTemplate {
            command: given.remoteCommand.bytes(),
            args: given.args.strings("args", |arg| Ok(arg.bytes()))?,
            hold: number(given.submitAsHold) != 0,
            rerunnable: number(given.rerunnable) != 0,
            environment: given.jobEnvironment.pairs()?,
            working_directory: given.workingDirectory.bytes(),
            category: given.jobCategory.text("jobCategory")?,
            email: given.email.texts("email")?,
            email_on_started: number(given.emailOnStarted) != 0,
            email_on_terminated: number(given.emailOnTerminated) != 0,
            name: given.jobName.bytes(),
            input: given.inputPath.bytes(),
            output: given.outputPath.bytes(),
            error: given.errorPath.bytes(),
            join_files: number(given.joinFiles) != 0,
            reservation: given.reservationId.text("reservationId")?,
            queue: given.queueName.text("queueName")?,
            min_slots: count_in(given.minSlots),
            max_slots: count_in(given.maxSlots),
            priority: count_in(given.priority).filter(|priority| *priority != VENDOR_UNSET_PRIORITY),
            needs: needs(&given.candidateMachines, given.minPhysMemory, given.machineOS, given.machineArch)?,
            start: moment_in(given.startTime),
            deadline: moment_in(given.deadlineTime),
            stage_in: given.stageInFiles.pairs()?,
            stage_out: given.stageOutFiles.pairs()?,
            limits: limits
                .iter()
                .map(|(key, value)| Ok((text(key)?, text(value)?)))
                .collect::<Result<_>>()?,
            account: given.accountingId.text("accountingId")?,
            extras: given.implementationSpecific.extras(),
        })
    }
}

impl From<JobTemplate> for drmaa2_jtemplate {
    fn from(template: JobTemplate) -> Self {
        let flag = |value| MaybeUninit::new(truth(value));
        Self::new(drmaa2_jtemplate_s {
            remoteCommand: template.command.into(),
            args: drmaa2_list::unless_empty(&template.args),
            submitAsHold: flag(template.hold),
            rerunnable: flag(template.rerunnable),
            jobEnvironment: drmaa2_dict::unless_empty(template.environment.into_iter()),
            workingDirectory: template.working_directory.into(),
            jobCategory: template.category.into(),
            email: drmaa2_list::unless_empty(&template.email),
            emailOnStarted: flag(template.email_on_started),
            emailOnTerminated: flag(template.email_on_terminated),
            jobName: template.name.into(),
            inputPath: template.input.into(),
            outputPath: template.output.into(),
            errorPath: template.error.into(),
            joinFiles: flag(template.join_files),
            reservationId: template.reservation.into(),
            queueName: template.queue.into(),
            minSlots: count_out(template.min_slots),
            maxSlots: count_out(template.max_slots),
            priority: count_out(template.priority),
            candidateMachines: drmaa2_list::unless_empty(&template.needs.candidates),
            minPhysMemory: count_out(template.needs.memory_kb),
            machineOS: member(template.needs.os),
            machineArch: member(template.needs.architecture),
            startTime: moment_out(template.start),
            deadlineTime: moment_out(template.deadline),
            stageInFiles: drmaa2_dict::unless_empty(template.stage_in.into_iter()),
            stageOutFiles: drmaa2_dict::unless_empty(template.stage_out.into_iter()),
            resourceLimits: drmaa2_dict::unless_empty(template.limits.into_iter()),
            accountingId: template.account.into(),
            implementationSpecific: drmaa2_private::of(template.extras),
        })
    }
}

impl drmaa2_rtemplate {
    pub fn read(&self) -> Result<ReservationTemplate> {
        let given = self.get()?;
        Ok(ReservationTemplate {
            name: given.reservationName.text("reservationName")?,
            start: moment_in(given.startTime),
            end: moment_in(given.endTime),
            // Grid Engine's clients write it as an unset number.
            duration: count_in(given.duration).filter(|seconds| *seconds != UNSET_TIME),
            min_slots: count_in(given.minSlots),
            max_slots: count_in(given.maxSlots),
            category: given.jobCategory.text("jobCategory")?,
            users: given.usersACL.texts("usersACL")?,
            needs: needs(&given.candidateMachines, given.minPhysMemory, given.machineOS, given.machineArch)?,
            extras: given.implementationSpecific.extras(),
        })
    }
}

impl From<ReservationTemplate> for drmaa2_rtemplate {
    fn from(template: ReservationTemplate) -> Self {
        Self::new(drmaa2_rtemplate_s {
            reservationName: template.name.into(),
            startTime: moment_out(template.start),
            endTime: moment_out(template.end),
            duration: template.duration.unwrap_or(UNSET_TIME),
            minSlots: count_out(template.min_slots),
            maxSlots: count_out(template.max_slots),
            jobCategory: template.category.into(),
            usersACL: drmaa2_list::unless_empty(&template.users),
            candidateMachines: drmaa2_list::unless_empty(&template.needs.candidates),
            minPhysMemory: count_out(template.needs.memory_kb),
            machineOS: member(template.needs.os),
            machineArch: member(template.needs.architecture),
            implementationSpecific: drmaa2_private::of(template.extras),
        })
    }
}

/// A job template with every field unset.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jtemplate_create() -> drmaa2_jtemplate {
    value(|| Ok(JobTemplate::default().into()))
}

/// Frees a job template with its strings, lists and dictionaries.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_jtemplate_free(jt: Option<&mut drmaa2_jtemplate>) {
    release(jt)
}

/// A reservation template with every field unset.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_rtemplate_create() -> drmaa2_rtemplate {
    value(|| Ok(ReservationTemplate::default().into()))
}

/// Frees a reservation template with its strings and lists.
#[unsafe(no_mangle)]
pub extern "C" fn drmaa2_rtemplate_free(rt: Option<&mut drmaa2_rtemplate>) {
    release(rt)
}
