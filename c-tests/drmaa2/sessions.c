/* Sessions, jobs, arrays, waits, filters and monitoring, on any backend. */
#include "check.h"
#include <pthread.h>
#include <pwd.h>

/* The tests' login node lets in this one user. */
static struct passwd *owner(void) { return on("slurm:host") ? getpwnam("daemon") : getpwuid(getuid()); }

/* Slurm may keep suspending for its operators. */
static int may_suspend(void) { return !on("slurm") || owner()->pw_uid == 0; }

static int has_cluster(void) { return on("slurm") || on("pilot"); }

static void about(void) {
    drmaa2_version ours = drmaa2_get_drmaa_version(), theirs = drmaa2_get_drms_version();
    CHECK(equal(ours->major, "2") && ours->minor[0] && theirs->minor[0] && !strchr(theirs->major, '.'));
    CHECK(is(drmaa2_get_drmaa_name(), "libdrmaa"));
    char *name = drmaa2_get_drms_name();
    CHECK(name[0] && (!on("slurm") || equal(name, "SLURM")));
    CHECK(!on("slurm") || shell("sinfo -V | grep -qF ' %s.%s'", theirs->major, theirs->minor));
    free(name);
    drmaa2_version_free(&ours);
    drmaa2_version_free(&theirs);
    const char *expected = has_cluster() ? "1111111111111" : on("local") ? "0011011100000" : "0011111110000";
    for (int c = 0; c < 13; c++) CHECK((int)drmaa2_supports((drmaa2_capability)c) == expected[c] - '0');
    CHECK(!drmaa2_supports(DRMAA2_UNSET_CAPABILITY) && !drmaa2_supports((drmaa2_capability)13));
}

static void life_of_a_session(void) {
    const char *name = "../a name/50%";
    char too_long[242] = {0};
    drmaa2_jsession js = drmaa2_create_jsession(name, NULL), other = drmaa2_open_jsession(name);
    CHECK(is(drmaa2_jsession_get_session_name(js), name) && is(drmaa2_jsession_get_contact(js), getenv("DRMAA_CONTACT")));
    CHECK(size_of(drmaa2_jsession_get_job_categories(js)) == 0);
    CHECK(drmaa2_jsession_set_temporary(other) == DRMAA2_SUCCESS);
    CHECK(drmaa2_jsession_make_private_folder(js, "new/private") == DRMAA2_SUCCESS);
    FAILS(INVALID_ARGUMENT, drmaa2_jsession_make_private_folder(js, "new/private"));
    CHECK(drmaa2_jsession_get_clock_offset(js) == 0);
    CHECK((int)drmaa2_jsession_passes_variable(js, "PATH") == !on("slurm:host"));
    FAILS(INVALID_ARGUMENT, drmaa2_jsession_make_private_folder(js, NULL));
    drmaa2_string_list names = drmaa2_get_jsession_names();
    CHECK(equal(drmaa2_list_get(names, 0), name) && size_of(names) == 1);
    GIVES(NULL, INVALID_ARGUMENT, "exists already", drmaa2_create_jsession(name, NULL));
    /* The name is judged before any scheduler is tried. */
    GIVES(NULL, INVALID_ARGUMENT, "exists already", drmaa2_create_jsession(name, "pbs"));
    GIVES(NULL, INVALID_ARGUMENT, "not a session name", drmaa2_create_rsession("", "pbs"));
    GIVES(NULL, INVALID_ARGUMENT, "is not one of", drmaa2_create_jsession("new", "pbs"));
    GIVES(NULL, INVALID_ARGUMENT, "240", drmaa2_create_jsession(memset(too_long, 'x', 241), NULL));
    IS_NULL(INVALID_ARGUMENT, drmaa2_create_jsession("", NULL));
    IS_NULL(INVALID_ARGUMENT, drmaa2_open_jsession("unknown"));
    FAILS(INVALID_ARGUMENT, drmaa2_destroy_jsession("unknown"));

    drmaa2_jtemplate jt = held(quick());
    drmaa2_j j = drmaa2_jsession_run_job(js, jt);
    OK(drmaa2_close_jsession(js));
    FAILS(INVALID_SESSION, drmaa2_close_jsession(js));
    IS_NULL(INVALID_SESSION, drmaa2_jsession_run_job(js, jt));
    IS_NULL(INVALID_SESSION, drmaa2_jsession_get_contact(js));
    CHECK(size_of(drmaa2_jsession_get_jobs(other, NULL)) == 1);
    drmaa2_jsession_free(&js);
    drmaa2_jsession_free(&other);

    CHECK(state(j) == DRMAA2_QUEUED_HELD);
    drmaa2_string path = drmaa2_j_get_output_path(j, 0);
    CHECK(path && path[0] == '/' && is(drmaa2_j_get_output_path(j, 1), path));
    drmaa2_string_free(&path);
    OK(drmaa2_j_terminate(j));
    js = drmaa2_open_jsession(name);
    OK(drmaa2_destroy_jsession(name));
    IS_NULL(INVALID_SESSION, drmaa2_jsession_run_job(js, jt));
    IS_NULL(INVALID_SESSION, drmaa2_jsession_get_jobs(js, NULL));
    IS_NULL(INVALID_SESSION, drmaa2_j_get_info(j));
    FAILS(INVALID_SESSION, drmaa2_close_jsession(js));
    CHECK(size_of(drmaa2_get_jsession_names()) == 0);
    drmaa2_jsession_free(&js);
    drmaa2_jtemplate_free(&jt);
    drmaa2_j_free(&j);
}

static void life_of_a_job(void) {
    drmaa2_jsession js = new_session();
    drmaa2_j j = submit(js, held(endless()));
    drmaa2_string sub = (char *)"never read";
    CHECK(is(drmaa2_j_get_id(j), j->id) && is(drmaa2_j_get_session_name(j), js->name) && equal(j->job_name, "sh"));
    CHECK(drmaa2_j_get_state(j, &sub) == DRMAA2_QUEUED_HELD && is(sub, "user"));
    FAILS(INVALID_STATE, drmaa2_j_hold(j));
    FAILS(INVALID_STATE, drmaa2_j_suspend(j));
    FAILS(INVALID_STATE, drmaa2_j_reap(j));
    FAILS(TIMEOUT, drmaa2_j_wait_started(j, DRMAA2_ZERO_TIME));
    FAILS(INVALID_ARGUMENT, drmaa2_j_wait_started(j, DRMAA2_UNSET_TIME));

    OK(drmaa2_j_release(j));
    OK(drmaa2_j_wait_started(j, DRMAA2_INFINITE_TIME));
    CHECK(drmaa2_j_get_state(j, &sub) == DRMAA2_RUNNING && sub == NULL);
    FAILS(INVALID_STATE, drmaa2_j_hold(j));
    FAILS(INVALID_STATE, drmaa2_j_release(j));
    FAILS(INVALID_STATE, drmaa2_j_resume(j));
    FAILS(TIMEOUT, drmaa2_j_wait_terminated(j, 1));
    if (may_suspend()) {
        OK(drmaa2_j_suspend(j));
        CHECK(state(j) == DRMAA2_SUSPENDED);
        OK(drmaa2_j_resume(j));
        CHECK(state(j) == DRMAA2_RUNNING);
    }

    OK(drmaa2_j_terminate(j));
    OK(drmaa2_j_wait_terminated(j, LONG));
    OK(drmaa2_j_wait_started(j, DRMAA2_ZERO_TIME));
    drmaa2_jinfo ji = drmaa2_j_get_info(j);
    CHECK(ji->jobState == DRMAA2_FAILED && equal(ji->jobSubState, "cancelled") && ji->exitStatus == DRMAA2_UNSET_NUM);
    CHECK(strncmp(ji->terminatingSignal, "SIG", 3) == 0);
    CHECK(is(drmaa2_get_instance_value(ji, "libdrmaa_ji_cause"), "cancelled"));
    CHECK(!on("slurm") || is(drmaa2_get_instance_value(ji, "libdrmaa_ji_native_state"), "CANCELLED"));
    drmaa2_jinfo_free(&ji);
    FAILS(INVALID_STATE, drmaa2_j_terminate(j));

    OK(drmaa2_j_reap(j));
    FAILS(INVALID_ARGUMENT, drmaa2_j_reap(j));
    FAILS(INVALID_ARGUMENT, drmaa2_j_wait_terminated(j, 0));
    IS_NULL(INVALID_ARGUMENT, drmaa2_j_get_id(j));
    IS_NULL(INVALID_ARGUMENT, drmaa2_j_get_jt(j));
    GIVES(DRMAA2_UNSET_JSTATE, INVALID_ARGUMENT, "reaped", state(j));
    CHECK(size_of(drmaa2_jsession_get_jobs(js, NULL)) == 0);
    drmaa2_j_free(&j);
    discard(js);
}

/* How many jobs a filter selects after `change`. */
#define SELECTS(count, change)                                        \
    do {                                                              \
        drmaa2_jinfo filter = drmaa2_jinfo_create();                  \
        change;                                                       \
        CHECK(size_of(drmaa2_jsession_get_jobs(js, filter)) == count); \
        drmaa2_jinfo_free(&filter);                                   \
    } while (0)

static drmaa2_slotinfo_list machine(const char *name, long long slots) {
    drmaa2_list list = drmaa2_list_create(DRMAA2_SLOTINFOLIST, drmaa2_slotinfo_list_default_callback);
    drmaa2_slotinfo si = calloc(1, sizeof *si);
    si->machineName = strdup(name);
    si->slots = slots;
    OK(drmaa2_list_add(list, si));
    return list;
}

static void information_and_filters(void) {
    time_t before = time(NULL);
    drmaa2_jsession js = new_session();
    drmaa2_jtemplate jt = script("exit 3", "exit=3");
    jt->jobName = strdup("three");
    drmaa2_j failing = submit(js, jt), waiting = submit(js, held(quick()));
    CHECK(finish(submit(js, script("kill -USR1 $$", "signal=USR1"))) == DRMAA2_FAILED);
    OK(drmaa2_j_wait_terminated(failing, LONG));

    drmaa2_jinfo ji = drmaa2_j_get_info(failing);
    const drmaa2_slotinfo_s *used = drmaa2_list_get(ji->allocatedMachines, 0);
    CHECK(equal(ji->jobId, failing->id) && equal(ji->jobName, "three") && ji->jobState == DRMAA2_FAILED);
    CHECK(ji->exitStatus == 3 && !ji->terminatingSignal && !ji->jobSubState && ji->annotation);
    CHECK(equal(ji->jobOwner, owner()->pw_name) && ji->queueName && ji->submissionMachine);
    CHECK(ji->slots == 1 && used->slots == 1 && ji->wallclockTime == ji->finishTime - ji->dispatchTime);
    CHECK(before <= ji->submissionTime && ji->submissionTime <= ji->dispatchTime && ji->finishTime <= time(NULL));
    CHECK(size_of(drmaa2_jsession_get_jobs(js, ji)) == 1);

    SELECTS(3, filter->annotation = strdup("ignored"));
    SELECTS(3, filter->allocatedMachines = strings(NULL));
    SELECTS(3, filter->submissionTime = before);
    SELECTS(0, filter->submissionTime = time(NULL) + 10);
    SELECTS(2, filter->finishTime = before);
    SELECTS(2, filter->dispatchTime = before);
    SELECTS(2, filter->wallclockTime = 0);
    SELECTS(0, filter->cpuTime = 100);
    SELECTS(2, filter->jobState = DRMAA2_FAILED);
    SELECTS(1, filter->jobSubState = strdup("user"));
    SELECTS(1, filter->exitStatus = 3);
    SELECTS(0, (filter->exitStatus = 3, filter->jobName = strdup("sh")));
    SELECTS(1, filter->terminatingSignal = strdup("SIGUSR1"));
    SELECTS(0, filter->jobOwner = strdup("someone else"));
    SELECTS(0, filter->queueName = strdup("another"));
    SELECTS(0, filter->submissionMachine = strdup("another"));
    SELECTS(0, filter->slots = 2);
    SELECTS(1, (filter->exitStatus = 3, filter->allocatedMachines = machine(used->machineName, DRMAA2_UNSET_NUM)));
    SELECTS(0, filter->allocatedMachines = machine(used->machineName, 2));
    SELECTS(2, drmaa2_set_instance_value(filter, "libdrmaa_ji_cause", "finished"));
    ji->jobState = (drmaa2_jstate)9;
    GIVES(NULL, INVALID_ARGUMENT, "jobState", drmaa2_jsession_get_jobs(js, ji));
    drmaa2_jinfo_free(&ji);
    drmaa2_j_free(&failing);
    cancel(waiting);
    discard(js);
}

static int tasks_in(drmaa2_jarray ja, drmaa2_jstate wanted) {
    int count = 0;
    for (long i = 0; i < drmaa2_list_size(ja->job_list); i++) count += state(job_at(ja->job_list, i)) == wanted;
    return count;
}

static void arrays(void) {
    drmaa2_jsession js = new_session();
    drmaa2_jtemplate jt = held(endless());
    const long long bad[][4] = {{0, 2, 1, -1}, {3, 2, 1, -1}, {1, 2, 0, -1}, {1, 2, 1, 0}, {1, 1LL << 40, 1, -1}};
    for (int i = 0; i < 5; i++)
        IS_NULL(INVALID_ARGUMENT, drmaa2_jsession_run_bulk_jobs(js, jt, bad[i][0], bad[i][1], bad[i][2], bad[i][3]));
    drmaa2_jarray ja = drmaa2_jsession_run_bulk_jobs(js, jt, 2, 12, 4, 1);
    drmaa2_jtemplate_free(&jt);
    CHECK(is(drmaa2_jarray_get_id(ja), ja->id) && is(drmaa2_jarray_get_session_name(ja), js->name));
    CHECK(drmaa2_list_size(ja->job_list) == 3 && equal(strchr(job_at(ja->job_list, 2)->id, '_'), "_10"));
    CHECK(tasks_in(ja, DRMAA2_QUEUED_HELD) == 3);
    FAILS(INVALID_STATE, drmaa2_jarray_hold(ja));
    FAILS(INVALID_STATE, drmaa2_jarray_suspend(ja));

    OK(drmaa2_jarray_release(ja));
    drmaa2_j first = drmaa2_jsession_wait_any_started(js, ja->job_list, LONG);
    CHECK(first && tasks_in(ja, DRMAA2_RUNNING) == 1 && tasks_in(ja, DRMAA2_QUEUED) == 2);
    OK(drmaa2_jarray_hold(ja));
    CHECK(tasks_in(ja, DRMAA2_RUNNING) == 1 && tasks_in(ja, DRMAA2_QUEUED_HELD) == 2);
    if (may_suspend()) {
        OK(drmaa2_jarray_suspend(ja));
        CHECK(state(first) == DRMAA2_SUSPENDED);
        OK(drmaa2_jarray_resume(ja));
    }
    FAILS(INVALID_STATE, drmaa2_jarray_resume(ja));
    OK(drmaa2_j_terminate(first));
    CHECK(drmaa2_jsession_wait_any_terminated(js, ja->job_list, LONG) == first);
    OK(drmaa2_jarray_reap(ja));

    drmaa2_jarray again = drmaa2_jsession_get_job_array(js, ja->id);
    IS_NULL(INVALID_ARGUMENT, drmaa2_jsession_get_job_array(js, "0"));
    CHECK(size_of(drmaa2_jarray_get_jobs(ja)) == 2 && drmaa2_list_size(again->job_list) == 2);
    OK(drmaa2_jarray_terminate(again));
    UNTIL(tasks_in(again, DRMAA2_FAILED) == 2);
    FAILS(INVALID_STATE, drmaa2_jarray_terminate(again));
    OK(drmaa2_jarray_reap(ja));
    CHECK(size_of(drmaa2_jarray_get_jobs(ja)) == 0 && (jt = drmaa2_jarray_get_job_template(ja))->submitAsHold);
    drmaa2_jtemplate_free(&jt);
    drmaa2_jarray_free(&again);
    drmaa2_jarray_free(&ja);
    discard(js);
}

struct wait {
    drmaa2_jsession js;
    drmaa2_j_list jobs;
};

static void *wait_in_vain(void *given) {
    struct wait *wait = given;
    IS_NULL(INVALID_SESSION, drmaa2_jsession_wait_any_terminated(wait->js, wait->jobs, DRMAA2_INFINITE_TIME));
    return NULL;
}

static void waiting_for_any(void) {
    drmaa2_jsession js = new_session(), other = new_session();
    drmaa2_j_list jobs = drmaa2_list_create(DRMAA2_JOBLIST, NULL);
    IS_NULL(INVALID_ARGUMENT, drmaa2_jsession_wait_any_started(js, NULL, 0));
    IS_NULL(INVALID_ARGUMENT, drmaa2_jsession_wait_any_started(js, jobs, 0));
    drmaa2_j waiting = submit(js, held(quick())), done = submit(js, quick());
    /* Some clients make their own handles, and free the result of a wait. */
    drmaa2_j_s copy = {done->id, done->session_name, NULL};
    OK(drmaa2_list_add(jobs, waiting));
    IS_NULL(TIMEOUT, drmaa2_jsession_wait_any_terminated(js, jobs, DRMAA2_ZERO_TIME));
    IS_NULL(INVALID_ARGUMENT, drmaa2_jsession_wait_any_terminated(other, jobs, 0));
    OK(drmaa2_list_add(jobs, &copy));
    drmaa2_j found = drmaa2_jsession_wait_any_terminated(js, jobs, LONG);
    CHECK(found == &copy && drmaa2_jsession_wait_any_started(js, jobs, 0) == found && state(found) == DRMAA2_DONE);
    drmaa2_j_free(&found);
    copy.id = "77777777";
    IS_NULL(INVALID_ARGUMENT, drmaa2_jsession_wait_any_terminated(js, jobs, 0));
    OK(drmaa2_list_del(jobs, 1));

    pthread_t thread;
    struct wait wait = {js, jobs};
    CHECK(pthread_create(&thread, NULL, wait_in_vain, &wait) == 0);
    FAILS(TIMEOUT, drmaa2_j_wait_started(waiting, 1));
    OK(drmaa2_close_jsession(js));
    CHECK(pthread_join(thread, NULL) == 0);
    drmaa2_list_free(&jobs);
    drmaa2_j_free(&done);
    cancel(waiting);
    discard(js);
    discard(other);
}

static void machines_and_queues(void) {
    drmaa2_msession ms = drmaa2_open_msession("just a label");
    drmaa2_list machines = drmaa2_msession_get_all_machines(ms, NULL), queues = drmaa2_msession_get_all_queues(ms, NULL);
    const drmaa2_machineinfo_s *mi = drmaa2_list_get(machines, 0);
    const drmaa2_queueinfo_s *qi = drmaa2_list_get(queues, 0);
    CHECK(drmaa2_list_size(machines) == (has_cluster() ? 4 : 1) && drmaa2_list_size(queues) == (has_cluster() ? 3 : 1));
    CHECK(mi->available && mi->sockets >= 1 && mi->coresPerSocket >= 1 && mi->threadsPerCore >= 1 && mi->load >= 0);
    CHECK(mi->physMemory > 0 && mi->virtMemory >= mi->physMemory && mi->machineOS == DRMAA2_LINUX);
    CHECK(!on("slurm") || (mi->physMemory == 4000 * 1024 && mi->coresPerSocket == 4));
    CHECK(shell("test $(uname -r) = %s.%s", mi->machineOSVersion->major, mi->machineOSVersion->minor));
    CHECK((mi->machineArch == DRMAA2_X64) == shell("test $(uname -m) = x86_64"));
    drmaa2_string_list names = strings(mi->name, qi->name, "unknown", NULL), none = strings(NULL);
    CHECK(size_of(drmaa2_msession_get_all_machines(ms, names)) == 1);
    CHECK(size_of(drmaa2_msession_get_all_queues(ms, names)) == 1 && size_of(drmaa2_msession_get_all_queues(ms, none)) == 0);

    /* What monitoring tells is valid in a template. */
    drmaa2_jsession js = new_session();
    drmaa2_jtemplate jt = quick();
    jt->candidateMachines = names;
    jt->queueName = strdup(qi->name);
    jt->machineOS = mi->machineOS;
    jt->machineArch = mi->machineArch;
    CHECK(finish(submit(js, jt)) == DRMAA2_DONE);
    discard(js);

    OK(drmaa2_close_msession(ms));
    FAILS(INVALID_SESSION, drmaa2_close_msession(ms));
    IS_NULL(INVALID_SESSION, drmaa2_msession_get_all_queues(ms, NULL));
    drmaa2_msession_free(&ms);
    drmaa2_list_free(&machines);
    drmaa2_list_free(&queues);
    drmaa2_list_free(&none);
}

static void monitored_jobs(void) {
    drmaa2_jsession js = new_session();
    drmaa2_msession ms = drmaa2_open_msession(NULL);
    drmaa2_j j = submit(js, held(quick()));
    drmaa2_jinfo filter = drmaa2_jinfo_create();
    filter->jobId = drmaa2_j_get_id(j);
    drmaa2_j_list found = drmaa2_msession_get_all_jobs(ms, filter);
    CHECK(is(drmaa2_j_get_session_name(job_at(found, 0)), js->name) && size_of(found) == 1);
    drmaa2_j_free(&j);
    discard(js);

    found = drmaa2_msession_get_all_jobs(ms, filter);
    OK(drmaa2_close_msession(ms));
    drmaa2_msession_free(&ms);
    j = job_at(found, 0);
    drmaa2_j_s copy = {j->id, NULL, NULL};
    drmaa2_jtemplate jt = drmaa2_j_get_jtemplate(j);
    CHECK(is(drmaa2_j_get_session_name(j), NULL) && equal(jt->jobName, "sh") && state(&copy) == DRMAA2_QUEUED_HELD);
    FAILS(INVALID_STATE, drmaa2_j_hold(j));
    OK(drmaa2_j_release(j));
    OK(drmaa2_j_wait_terminated(j, LONG));
    drmaa2_jinfo ji = drmaa2_j_get_info(j);
    CHECK(ji->jobState == DRMAA2_DONE && ji->exitStatus == 0);
    FAILS(INVALID_ARGUMENT, drmaa2_j_reap(j));
    copy.id = "77777777";
    IS_NULL(INVALID_ARGUMENT, drmaa2_j_get_info(&copy));
    drmaa2_jinfo_free(&ji);
    drmaa2_jinfo_free(&filter);
    drmaa2_jtemplate_free(&jt);
    drmaa2_list_free(&found);
}

static void reservations_are_offered_or_not(void) {
    drmaa2_msession ms = drmaa2_open_msession(getenv("DRMAA_CONTACT"));
    if (has_cluster()) {
        CHECK(size_of(drmaa2_get_rsession_names()) == 0 && size_of(drmaa2_msession_get_all_reservations(ms)) == 0);
        IS_NULL(INVALID_ARGUMENT, drmaa2_open_rsession("a"));
    } else {
        IS_NULL(UNSUPPORTED_OPERATION, drmaa2_create_rsession("a", NULL));
        IS_NULL(UNSUPPORTED_OPERATION, drmaa2_open_rsession("a"));
        FAILS(UNSUPPORTED_OPERATION, drmaa2_destroy_rsession("a"));
        IS_NULL(UNSUPPORTED_OPERATION, drmaa2_get_rsession_names());
        IS_NULL(UNSUPPORTED_OPERATION, drmaa2_msession_get_all_reservations(ms));
    }
    drmaa2_msession_free(&ms);
}

/* A job after `change` is refused, with `words` in the error. */
#define BAD(code, words, change)        \
    do {                                \
        drmaa2_jtemplate jt = quick();  \
        change;                         \
        REFUSED(code, words, js, jt);   \
    } while (0)

static void bad_templates(void) {
    drmaa2_jsession js = new_session();
    IS_NULL(INVALID_ARGUMENT, drmaa2_jsession_run_job(js, NULL));
    BAD(INVALID_ARGUMENT, "remoteCommand", assign(&jt->remoteCommand, NULL));
    BAD(INVALID_ARGUMENT, "args", drmaa2_list_add(jt->args, NULL));
    BAD(INVALID_ARGUMENT, "variable", put(&jt->jobEnvironment, "A=B", "1"));
    BAD(INVALID_ARGUMENT, "category", jt->jobCategory = strdup("unknown"));
    BAD(INVALID_ARGUMENT, has_cluster() ? "partition" : "queueName", jt->queueName = strdup("unknown"));
    BAD(INVALID_ARGUMENT, "reservation", jt->reservationId = strdup("unknown"));
    BAD(INVALID_ARGUMENT, "minSlots", jt->minSlots = 0);
    BAD(INVALID_ARGUMENT, "maxSlots", (jt->minSlots = 2, jt->maxSlots = 1));
    BAD(INVALID_ARGUMENT, "priority", jt->priority = 1LL << 40);
    BAD(INVALID_ARGUMENT, "candidateMachines", jt->candidateMachines = strings("unknown", NULL));
    BAD(INVALID_ARGUMENT, "minPhysMemory", jt->minPhysMemory = -5);
    BAD(INVALID_ARGUMENT, "machineOS", jt->machineOS = DRMAA2_IRIX);
    BAD(INVALID_ARGUMENT, "machineArch", jt->machineArch = DRMAA2_ALPHA);
    BAD(INVALID_ARGUMENT, "machineArch", jt->machineArch = (drmaa2_cpu)17);
    BAD(INVALID_ARGUMENT, "startTime", jt->startTime = DRMAA2_INFINITE_TIME);
    BAD(INVALID_ARGUMENT, "deadlineTime", jt->deadlineTime = 1000);
    BAD(INVALID_ARGUMENT, "stageInFiles", put(&jt->stageInFiles, "a", ""));
    BAD(INVALID_ARGUMENT, "resourceLimits", put(&jt->resourceLimits, "THREADS", "1"));
    BAD(INVALID_ARGUMENT, "not a whole number", put(&jt->resourceLimits, DRMAA2_CPU_TIME, "1:00"));
    BAD(INVALID_ARGUMENT, "at least 1", put(&jt->resourceLimits, DRMAA2_WALLCLOCK_TIME, "0"));
    BAD(INVALID_ARGUMENT, "native", drmaa2_set_instance_value(jt, "libdrmaa_jt_native", "'open"));
    BAD(INVALID_ARGUMENT, "seed", drmaa2_set_instance_value(jt, "libdrmaa_jt_placement_seed", "x"));
    if (on("local")) BAD(INVALID_ARGUMENT, "", jt->minSlots = 100000);
    if (!on("dummy")) BAD(INVALID_ARGUMENT, "", jt->minPhysMemory = 1LL << 40);
    if (!drmaa2_supports(DRMAA2_JT_EMAIL)) BAD(UNSUPPORTED_ATTRIBUTE, "email", jt->emailOnStarted = DRMAA2_TRUE);
    if (!drmaa2_supports(DRMAA2_JT_ACCOUNTINGID)) BAD(UNSUPPORTED_ATTRIBUTE, "accountingId", jt->accountingId = strdup("a"));
    CHECK(size_of(drmaa2_jsession_get_jobs(js, NULL)) == 0);
    discard(js);
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, gate = PTHREAD_MUTEX_INITIALIZER;
static char heard[64];

static int has_heard(const char *states) {
    pthread_mutex_lock(&lock);
    int same = equal(heard, states);
    pthread_mutex_unlock(&lock);
    return same;
}

/* Blocks at the gate, calls the library, notes the state's number, and unregisters at a job's end. */
static void listen(drmaa2_notification *n) {
    drmaa2_j_s j = {(*n)->jobId, (*n)->sessionName, NULL};
    drmaa2_jstate told = (*n)->jobState;
    pthread_mutex_lock(&gate);
    pthread_mutex_unlock(&gate);
    CHECK((*n)->event == DRMAA2_NEW_STATE && state(&j) == DRMAA2_DONE);
    if (told == DRMAA2_DONE) OK(drmaa2_register_event_notification(DRMAA2_UNSET_CALLBACK));
    drmaa2_notification_free(n);
    pthread_mutex_lock(&lock);
    heard[strlen(heard)] = '0' + told;
    pthread_mutex_unlock(&lock);
}

static void events(void) {
    drmaa2_jsession js = new_session(), closed = new_session();
    drmaa2_j unheard = submit(closed, held(quick()));
    OK(drmaa2_close_jsession(closed));
    OK(drmaa2_register_event_notification(NULL));
    OK(drmaa2_register_event_notification(listen));
    pthread_mutex_lock(&gate);
    /* A closed session's job still works, but is not heard of. */
    CHECK(drmaa2_j_release(unheard) == DRMAA2_SUCCESS && finish(unheard) == DRMAA2_DONE);
    drmaa2_j j = submit(js, held(quick()));
    OK(drmaa2_j_release(j));
    CHECK(finish(j) == DRMAA2_DONE && has_heard(""));
    pthread_mutex_unlock(&gate);
    UNTIL(has_heard("2137"));
    cancel(submit(js, held(quick())));
    CHECK(has_heard("2137"));
    discard(closed);
    discard(js);
}

#define WRONG_TYPE(words, call) GIVES(NULL, INVALID_ARGUMENT, words, call)

static void lists_of_the_wrong_type(void) {
    drmaa2_jsession js = new_session();
    drmaa2_msession ms = drmaa2_open_msession(NULL);
    drmaa2_j j = submit(js, held(quick()));
    drmaa2_list names = strings("not the fields of a job", NULL), jobs = drmaa2_jsession_get_jobs(js, NULL);
    drmaa2_list queues = drmaa2_msession_get_all_queues(ms, NULL);
    WRONG_TYPE("must be a DRMAA2_JOBLIST, not a DRMAA2_STRINGLIST", drmaa2_jsession_wait_any_started(js, names, 0));
    WRONG_TYPE("not a DRMAA2_STRINGLIST", drmaa2_jsession_wait_any_terminated(js, names, 0));
    WRONG_TYPE("not a DRMAA2_QUEUEINFOLIST", drmaa2_jsession_wait_any_terminated(js, queues, 0));
    WRONG_TYPE("names must be a DRMAA2_STRINGLIST", drmaa2_msession_get_all_queues(ms, queues));
    WRONG_TYPE("names must be a DRMAA2_STRINGLIST", drmaa2_msession_get_all_machines(ms, jobs));

    drmaa2_jinfo filter = drmaa2_jinfo_create();
    filter->allocatedMachines = names;
    WRONG_TYPE("allocatedMachines must be a DRMAA2_SLOTINFOLIST", drmaa2_jsession_get_jobs(js, filter));
    WRONG_TYPE("allocatedMachines must be a DRMAA2_SLOTINFOLIST", drmaa2_msession_get_all_jobs(ms, filter));
    drmaa2_jinfo_free(&filter);

    drmaa2_jtemplate jt = quick();
    const char *fields[] = {"args must be", "email must be", "candidateMachines must be"};
    drmaa2_list *places[] = {&jt->args, &jt->email, &jt->candidateMachines};
    for (int i = 0; i < 3; i++) {
        drmaa2_list_free(places[i]);
        *places[i] = jobs;
        WRONG_TYPE(fields[i], drmaa2_jsession_run_job(js, jt));
        WRONG_TYPE(fields[i], drmaa2_jsession_run_bulk_jobs(js, jt, 1, 2, 1, DRMAA2_UNSET_NUM));
        *places[i] = NULL;
    }
    drmaa2_jtemplate_free(&jt);

    /* A list that was given no type passes for any. */
    drmaa2_list untyped = drmaa2_list_create(DRMAA2_UNSET_LISTTYPE, NULL);
    OK(drmaa2_list_add(untyped, j));
    IS_NULL(TIMEOUT, drmaa2_jsession_wait_any_terminated(js, untyped, 0));
    drmaa2_list_free(&untyped);
    drmaa2_list_free(&queues);
    drmaa2_list_free(&jobs);
    cancel(j);
    OK(drmaa2_close_msession(ms));
    drmaa2_msession_free(&ms);
    discard(js);
}

MAIN(CASE(about), CASE(life_of_a_session), CASE(life_of_a_job), CASE(information_and_filters), CASE(arrays),
     CASE(waiting_for_any), CASE(machines_and_queues), CASE(monitored_jobs), CASE(reservations_are_offered_or_not),
     CASE(bad_templates), CASE(lists_of_the_wrong_type), CASE(events))
