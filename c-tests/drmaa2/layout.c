/* The numbers of GFD.230 on LP64. It compiles only if the header has them all. */
#include <drmaa2.h>

#define JOIN(a, b) a##b
#define NAMED(prefix, line) JOIN(prefix, line)
#define HOLDS(condition) extern char NAMED(holds_, __LINE__)[(condition) ? 1 : -1]
#define SIZE(type, bytes) HOLDS(sizeof(drmaa2_##type##_s) == bytes)
#define AT(type, field, offset, of) \
    HOLDS(offsetof(drmaa2_##type##_s, field) == offset && \
          __builtin_types_compatible_p(__typeof__(((drmaa2_##type)0)->field), of))

HOLDS(sizeof(enum drmaa2_bool) == 4);
HOLDS(DRMAA2_FALSE == 0 && DRMAA2_TRUE == 1);

HOLDS(sizeof(enum drmaa2_jstate) == 4);
HOLDS(DRMAA2_UNSET_JSTATE == -1 && DRMAA2_UNDETERMINED == 0 && DRMAA2_QUEUED == 1);
HOLDS(DRMAA2_QUEUED_HELD == 2 && DRMAA2_RUNNING == 3 && DRMAA2_SUSPENDED == 4);
HOLDS(DRMAA2_REQUEUED == 5 && DRMAA2_REQUEUED_HELD == 6 && DRMAA2_DONE == 7);
HOLDS(DRMAA2_FAILED == 8);

HOLDS(sizeof(enum drmaa2_os) == 4);
HOLDS(DRMAA2_UNSET_OS == -1 && DRMAA2_OTHER_OS == 0 && DRMAA2_AIX == 1);
HOLDS(DRMAA2_BSD == 2 && DRMAA2_LINUX == 3 && DRMAA2_HPUX == 4);
HOLDS(DRMAA2_IRIX == 5 && DRMAA2_MACOS == 6 && DRMAA2_SUNOS == 7);
HOLDS(DRMAA2_TRU64 == 8 && DRMAA2_UNIXWARE == 9 && DRMAA2_WIN == 10);
HOLDS(DRMAA2_WINNT == 11);

HOLDS(sizeof(enum drmaa2_cpu) == 4);
HOLDS(DRMAA2_UNSET_CPU == -1 && DRMAA2_OTHER_CPU == 0 && DRMAA2_ALPHA == 1);
HOLDS(DRMAA2_ARM == 2 && DRMAA2_ARM64 == 3 && DRMAA2_CELL == 4);
HOLDS(DRMAA2_PARISC == 5 && DRMAA2_PARISC64 == 6 && DRMAA2_X86 == 7);
HOLDS(DRMAA2_X64 == 8 && DRMAA2_IA64 == 9 && DRMAA2_MIPS == 10);
HOLDS(DRMAA2_MIPS64 == 11 && DRMAA2_PPC == 12 && DRMAA2_PPC64 == 13);
HOLDS(DRMAA2_SPARC == 14 && DRMAA2_SPARC64 == 15 && DRMAA2_PPC64LE == 16);

HOLDS(sizeof(enum drmaa2_event) == 4);
HOLDS(DRMAA2_UNSET_EVENT == -1 && DRMAA2_NEW_STATE == 0 && DRMAA2_MIGRATED == 1);
HOLDS(DRMAA2_ATTRIBUTE_CHANGE == 2);

HOLDS(sizeof(enum drmaa2_capability) == 4);
HOLDS(DRMAA2_UNSET_CAPABILITY == -1 && DRMAA2_ADVANCE_RESERVATION == 0 && DRMAA2_RESERVE_SLOTS == 1);
HOLDS(DRMAA2_CALLBACK == 2 && DRMAA2_BULK_JOBS_MAXPARALLEL == 3 && DRMAA2_JT_EMAIL == 4);
HOLDS(DRMAA2_JT_STAGING == 5 && DRMAA2_JT_DEADLINE == 6 && DRMAA2_JT_MAXSLOTS == 7);
HOLDS(DRMAA2_JT_ACCOUNTINGID == 8 && DRMAA2_RT_STARTNOW == 9 && DRMAA2_RT_DURATION == 10);
HOLDS(DRMAA2_RT_MACHINEOS == 11 && DRMAA2_RT_MACHINEARCH == 12);

HOLDS(sizeof(enum drmaa2_error) == 4);
HOLDS(DRMAA2_UNSET_ERROR == -1 && DRMAA2_SUCCESS == 0 && DRMAA2_DENIED_BY_DRMS == 1);
HOLDS(DRMAA2_DRM_COMMUNICATION == 2 && DRMAA2_TRY_LATER == 3 && DRMAA2_SESSION_MANAGEMENT == 4);
HOLDS(DRMAA2_TIMEOUT == 5 && DRMAA2_INTERNAL == 6 && DRMAA2_INVALID_ARGUMENT == 7);
HOLDS(DRMAA2_INVALID_SESSION == 8 && DRMAA2_INVALID_STATE == 9 && DRMAA2_OUT_OF_RESOURCE == 10);
HOLDS(DRMAA2_UNSUPPORTED_ATTRIBUTE == 11 && DRMAA2_UNSUPPORTED_OPERATION == 12 && DRMAA2_IMPLEMENTATION_SPECIFIC == 13);
HOLDS(DRMAA2_LASTERROR == 14);

HOLDS(sizeof(enum drmaa2_listtype) == 4);
HOLDS(DRMAA2_UNSET_LISTTYPE == -1 && DRMAA2_STRINGLIST == 0 && DRMAA2_JOBLIST == 1);
HOLDS(DRMAA2_QUEUEINFOLIST == 2 && DRMAA2_MACHINEINFOLIST == 3 && DRMAA2_SLOTINFOLIST == 4);
HOLDS(DRMAA2_RESERVATIONLIST == 5);

HOLDS(DRMAA2_ZERO_TIME == 0 && DRMAA2_INFINITE_TIME == -1 && DRMAA2_NOW == -2 && DRMAA2_UNSET_TIME == -3);
HOLDS(DRMAA2_UNSET_BOOL == 0 && DRMAA2_UNSET_NUM == -1 && DRMAA2_UNSET_ENUM == -1);

SIZE(jinfo, 144);
AT(jinfo, jobId, 0, drmaa2_string);
AT(jinfo, jobName, 8, drmaa2_string);
AT(jinfo, exitStatus, 16, int);
AT(jinfo, terminatingSignal, 24, drmaa2_string);
AT(jinfo, annotation, 32, drmaa2_string);
AT(jinfo, jobState, 40, drmaa2_jstate);
AT(jinfo, jobSubState, 48, drmaa2_string);
AT(jinfo, allocatedMachines, 56, drmaa2_slotinfo_list);
AT(jinfo, submissionMachine, 64, drmaa2_string);
AT(jinfo, jobOwner, 72, drmaa2_string);
AT(jinfo, slots, 80, long long);
AT(jinfo, queueName, 88, drmaa2_string);
AT(jinfo, wallclockTime, 96, time_t);
AT(jinfo, cpuTime, 104, long long);
AT(jinfo, submissionTime, 112, time_t);
AT(jinfo, dispatchTime, 120, time_t);
AT(jinfo, finishTime, 128, time_t);
AT(jinfo, implementationSpecific, 136, void *);

SIZE(jtemplate, 224);
AT(jtemplate, remoteCommand, 0, drmaa2_string);
AT(jtemplate, args, 8, drmaa2_string_list);
AT(jtemplate, submitAsHold, 16, drmaa2_bool);
AT(jtemplate, rerunnable, 20, drmaa2_bool);
AT(jtemplate, jobEnvironment, 24, drmaa2_dict);
AT(jtemplate, workingDirectory, 32, drmaa2_string);
AT(jtemplate, jobCategory, 40, drmaa2_string);
AT(jtemplate, email, 48, drmaa2_string_list);
AT(jtemplate, emailOnStarted, 56, drmaa2_bool);
AT(jtemplate, emailOnTerminated, 60, drmaa2_bool);
AT(jtemplate, jobName, 64, drmaa2_string);
AT(jtemplate, inputPath, 72, drmaa2_string);
AT(jtemplate, outputPath, 80, drmaa2_string);
AT(jtemplate, errorPath, 88, drmaa2_string);
AT(jtemplate, joinFiles, 96, drmaa2_bool);
AT(jtemplate, reservationId, 104, drmaa2_string);
AT(jtemplate, queueName, 112, drmaa2_string);
AT(jtemplate, minSlots, 120, long long);
AT(jtemplate, maxSlots, 128, long long);
AT(jtemplate, priority, 136, long long);
AT(jtemplate, candidateMachines, 144, drmaa2_string_list);
AT(jtemplate, minPhysMemory, 152, long long);
AT(jtemplate, machineOS, 160, drmaa2_os);
AT(jtemplate, machineArch, 164, drmaa2_cpu);
AT(jtemplate, startTime, 168, time_t);
AT(jtemplate, deadlineTime, 176, time_t);
AT(jtemplate, stageInFiles, 184, drmaa2_dict);
AT(jtemplate, stageOutFiles, 192, drmaa2_dict);
AT(jtemplate, resourceLimits, 200, drmaa2_dict);
AT(jtemplate, accountingId, 208, drmaa2_string);
AT(jtemplate, implementationSpecific, 216, void *);

SIZE(rtemplate, 96);
AT(rtemplate, reservationName, 0, drmaa2_string);
AT(rtemplate, startTime, 8, time_t);
AT(rtemplate, endTime, 16, time_t);
AT(rtemplate, duration, 24, time_t);
AT(rtemplate, minSlots, 32, long long);
AT(rtemplate, maxSlots, 40, long long);
AT(rtemplate, jobCategory, 48, drmaa2_string);
AT(rtemplate, usersACL, 56, drmaa2_string_list);
AT(rtemplate, candidateMachines, 64, drmaa2_string_list);
AT(rtemplate, minPhysMemory, 72, long long);
AT(rtemplate, machineOS, 80, drmaa2_os);
AT(rtemplate, machineArch, 84, drmaa2_cpu);
AT(rtemplate, implementationSpecific, 88, void *);

SIZE(rinfo, 64);
AT(rinfo, reservationId, 0, drmaa2_string);
AT(rinfo, reservationName, 8, drmaa2_string);
AT(rinfo, reservedStartTime, 16, time_t);
AT(rinfo, reservedEndTime, 24, time_t);
AT(rinfo, usersACL, 32, drmaa2_string_list);
AT(rinfo, reservedSlots, 40, long long);
AT(rinfo, reservedMachines, 48, drmaa2_slotinfo_list);
AT(rinfo, implementationSpecific, 56, void *);

SIZE(machineinfo, 96);
AT(machineinfo, name, 0, drmaa2_string);
AT(machineinfo, available, 8, drmaa2_bool);
AT(machineinfo, sockets, 16, long long);
AT(machineinfo, coresPerSocket, 24, long long);
AT(machineinfo, threadsPerCore, 32, long long);
AT(machineinfo, load, 40, float);
AT(machineinfo, physMemory, 48, long long);
AT(machineinfo, virtMemory, 56, long long);
AT(machineinfo, machineOSVersion, 72, drmaa2_version);
#ifdef DRMAA2_GRIDENGINE
AT(machineinfo, machineArch, 64, drmaa2_cpu);
AT(machineinfo, machineOS, 80, drmaa2_os);
HOLDS(sizeof(drmaa2_sudo_t) == 272);
#else
AT(machineinfo, machineOS, 64, drmaa2_os);
AT(machineinfo, machineArch, 80, drmaa2_cpu);
#endif
AT(machineinfo, implementationSpecific, 88, void *);

SIZE(slotinfo, 24);
AT(slotinfo, machineName, 0, drmaa2_string);
AT(slotinfo, slots, 8, long long);
AT(slotinfo, implementationSpecific, 16, void *);

SIZE(notification, 40);
AT(notification, event, 0, drmaa2_event);
AT(notification, jobId, 8, drmaa2_string);
AT(notification, sessionName, 16, drmaa2_string);
AT(notification, jobState, 24, drmaa2_jstate);
AT(notification, implementationSpecific, 32, void *);

SIZE(queueinfo, 16);
AT(queueinfo, name, 0, drmaa2_string);
AT(queueinfo, implementationSpecific, 8, void *);

SIZE(version, 24);
AT(version, major, 0, drmaa2_string);
AT(version, minor, 8, drmaa2_string);
AT(version, implementationSpecific, 16, void *);

/* The fields of handles that clients read. */
SIZE(j, 24);
SIZE(r, 16);
SIZE(jarray, 24);
AT(j, id, 0, drmaa2_string);
AT(j, session_name, 8, drmaa2_string);
AT(j, job_name, 16, drmaa2_string);
AT(r, id, 0, drmaa2_string);
AT(r, session_name, 8, drmaa2_string);
AT(jarray, id, 0, drmaa2_string);
AT(jarray, job_list, 8, drmaa2_j_list);
AT(jarray, session_name, 16, drmaa2_string);
AT(jsession, contact, 0, drmaa2_string);
AT(jsession, name, 8, drmaa2_string);
AT(rsession, contact, 0, drmaa2_string);
AT(rsession, name, 8, drmaa2_string);
AT(msession, name, 0, drmaa2_string);

int main(void) { return 0; }
