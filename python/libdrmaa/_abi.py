"""The part of drmaa2.h that this package uses. Names are the header's, without their prefix."""

from __future__ import annotations

from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_float, c_int, c_long, c_longlong, c_void_p
from typing import Any

c_time = c_long

INFINITE_TIME = -1
UNSET_NUM = -1
UNSET_JSTATE = -1
STRINGLIST = 0
JOBLIST = 1
HOME_DIR = "$DRMAA2_HOME_DIR$"
INDEX = "$DRMAA2_INDEX$"
# The members of drmaa2_os and drmaa2_cpu, from 0.
OS = "OTHER_OS AIX BSD LINUX HPUX IRIX MACOS SUNOS TRU64 UNIXWARE WIN WINNT"
CPU = "OTHER_CPU ALPHA ARM ARM64 CELL PARISC PARISC64 X86 X64 IA64 MIPS MIPS64 PPC PPC64 SPARC SPARC64 PPC64LE"


def _fields(**types: Any) -> list[tuple[str, Any]]:
    return [*types.items(), ("implementationSpecific", c_void_p)]


class J(Structure):
    _fields_ = [("id", c_char_p), ("session_name", c_char_p), ("job_name", c_char_p)]


class JTemplate(Structure):
    _fields_ = _fields(
        remoteCommand=c_char_p,
        args=c_void_p,
        submitAsHold=c_int,
        rerunnable=c_int,
        jobEnvironment=c_void_p,
        workingDirectory=c_char_p,
        jobCategory=c_char_p,
        email=c_void_p,
        emailOnStarted=c_int,
        emailOnTerminated=c_int,
        jobName=c_char_p,
        inputPath=c_char_p,
        outputPath=c_char_p,
        errorPath=c_char_p,
        joinFiles=c_int,
        reservationId=c_char_p,
        queueName=c_char_p,
        minSlots=c_longlong,
        maxSlots=c_longlong,
        priority=c_longlong,
        candidateMachines=c_void_p,
        minPhysMemory=c_longlong,
        machineOS=c_int,
        machineArch=c_int,
        startTime=c_time,
        deadlineTime=c_time,
        stageInFiles=c_void_p,
        stageOutFiles=c_void_p,
        resourceLimits=c_void_p,
        accountingId=c_char_p,
    )


class JInfo(Structure):
    _fields_ = _fields(
        jobId=c_char_p,
        jobName=c_char_p,
        exitStatus=c_int,
        terminatingSignal=c_char_p,
        annotation=c_char_p,
        jobState=c_int,
        jobSubState=c_char_p,
        allocatedMachines=c_void_p,
        submissionMachine=c_char_p,
        jobOwner=c_char_p,
        slots=c_longlong,
        queueName=c_char_p,
        wallclockTime=c_time,
        cpuTime=c_longlong,
        submissionTime=c_time,
        dispatchTime=c_time,
        finishTime=c_time,
    )


class SlotInfo(Structure):
    _fields_ = _fields(machineName=c_char_p, slots=c_longlong)


class QueueInfo(Structure):
    _fields_ = _fields(name=c_char_p)


class MachineInfo(Structure):
    _fields_ = _fields(
        name=c_char_p,
        available=c_int,
        sockets=c_longlong,
        coresPerSocket=c_longlong,
        threadsPerCore=c_longlong,
        load=c_float,
        physMemory=c_longlong,
        virtMemory=c_longlong,
        machineOS=c_int,
        machineOSVersion=c_void_p,
        machineArch=c_int,
    )


class Notification(Structure):
    _fields_ = _fields(event=c_int, jobId=c_char_p, sessionName=c_char_p, jobState=c_int)


Callback = CFUNCTYPE(None, POINTER(c_void_p))

_P, _S = c_void_p, c_char_p
_ACTIONS = ("hold", "release", "suspend", "resume", "terminate")
_FREED = ("string", "list", "dict", "jinfo", "jtemplate", "notification", "jsession", "msession", "j", "jarray")

# The result, then the parameters. A result of c_int is an error code, except from the first two.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "lasterror": (c_int,),
    "j_get_state": (c_int, _P, _P),
    "lasterror_text": (_P,),
    "list_create": (_P, c_int, _P),
    "list_add": (c_int, _P, _P),
    "list_get": (_P, _P, c_long),
    "list_size": (c_long, _P),
    "dict_create": (_P, _P),
    "dict_set": (c_int, _P, _S, _S),
    "jtemplate_create": (_P,),
    "get_instance_value": (_P, _P, _S),
    "set_instance_value": (c_int, _P, _S, _S),
    "register_event_notification": (c_int, _P),
    "get_jsession_names": (_P,),
    "create_jsession": (_P, _S, _S),
    "open_jsession": (_P, _S),
    "close_jsession": (c_int, _P),
    "jsession_set_temporary": (c_int, _P),
    "jsession_get_clock_offset": (c_longlong, _P),
    "jsession_make_private_folder": (c_int, _P, c_char_p),
    "jsession_passes_variable": (c_int, _P, c_char_p),
    "destroy_jsession": (c_int, _S),
    "jsession_get_contact": (_P, _P),
    "jsession_get_session_name": (_P, _P),
    "jsession_get_job_categories": (_P, _P),
    "jsession_get_jobs": (_P, _P, _P),
    "jsession_run_job": (_P, _P, _P),
    "jsession_run_bulk_jobs": (_P, _P, _P, c_longlong, c_longlong, c_longlong, c_longlong),
    "jsession_wait_any_started": (_P, _P, _P, c_time),
    "jsession_wait_any_terminated": (_P, _P, _P, c_time),
    "j_get_id": (_P, _P),
    "j_get_info": (_P, _P),
    "j_get_jtemplate": (_P, _P),
    "j_get_output_path": (_P, _P, c_int),
    "j_reap": (c_int, _P),
    "jarray_get_id": (_P, _P),
    "jarray_get_jobs": (_P, _P),
    "open_msession": (_P, _S),
    "close_msession": (c_int, _P),
    "msession_get_all_jobs": (_P, _P, _P),
    "msession_get_all_queues": (_P, _P, _P),
    "msession_get_all_machines": (_P, _P, _P),
    **{f"{kind}_{action}": (c_int, _P) for kind in ("j", "jarray") for action in _ACTIONS},
    **{f"{kind}_free": (None, _P) for kind in _FREED},
}
# These only touch the memory that they are given. j_free and list_free are not among them: they can close a session.
NON_BLOCKING = {"list_create", "list_add", "list_get", "list_size", "dict_create", "dict_set", "get_instance_value"}
NON_BLOCKING |= {"string_free", "dict_free", "jinfo_free", "notification_free"}
