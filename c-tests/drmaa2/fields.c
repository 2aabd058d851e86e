/* What the fields of a job template do to real jobs. */
#include "check.h"

static void streams_and_placeholders(void) {
    drmaa2_jsession js = new_session();
    drmaa2_jtemplate jt = script("cat; echo \"$0 $ODD\"; pwd; printenv $DRMAA_INDEX_VAR; echo e >&2", "");
    CHECK(shell("cd && mkdir d1 d2 && echo in1 > d1/in && echo in2 > d2/in && echo old > d2/out"));
    OK(drmaa2_list_add(jt->args, strdup("task" DRMAA2_INDEX)));
    put(&jt->jobEnvironment, "ODD", "$(a) 'b'");
    assign(&jt->workingDirectory, DRMAA2_HOME_DIR "/d" DRMAA2_INDEX);
    assign(&jt->inputPath, DRMAA2_WORKING_DIR "/in");
    assign(&jt->outputPath, DRMAA2_WORKING_DIR "/out");
    assign(&jt->errorPath, DRMAA2_HOME_DIR "/err" DRMAA2_INDEX);
    drmaa2_jarray ja = submit_array(js, jt, 2, DRMAA2_UNSET_NUM);

    jt = script("printenv $DRMAA_JOB_ID; echo ${DRMAA_INDEX_VAR-single} >&2", "");
    assign(&jt->outputPath, "joined" DRMAA2_INDEX);
    assign(&jt->errorPath, "ignored");
    jt->joinFiles = DRMAA2_TRUE;
    drmaa2_j j = submit(js, jt);
    OK(drmaa2_j_wait_terminated(j, LONG));
    CHECK(shell("printf '%s\\nsingle\\n' | diff - joined0 && test ! -e ignored", j->id));
    for (int i = 0; i < 2; i++) OK(drmaa2_j_wait_terminated(job_at(ja->job_list, i), LONG));
    CHECK(shell("cd && printf '%%s\\n' old in2 \"task2 \\$(a) 'b'\" ~/d2 2 | diff - d2/out && echo e | diff - err1"));
    drmaa2_j_free(&j);
    drmaa2_jarray_free(&ja);
    discard(js);
}

static void jobs_that_cannot_start(void) {
    drmaa2_jsession js = new_session();
    drmaa2_jtemplate jt[5];
    drmaa2_j jobs[5];
    for (int i = 0; i < 5; i++) jt[i] = script("touch ran", "");
    assign(&jt[0]->workingDirectory, "/no/such");
    assign(&jt[1]->inputPath, "/no/such");
    assign(&jt[2]->outputPath, "/dev/null/out");
    put(&jt[3]->stageInFiles, "/no/such", "copy");
    assign(&jt[4]->remoteCommand, "touch ran; true");
    for (int i = 0; i < 5; i++) jobs[i] = submit(js, jt[i]);
    for (int i = 0; i < 5; i++) CHECK(finish(jobs[i]) == DRMAA2_FAILED);
    CHECK(access("ran", F_OK) != 0);
    discard(js);
}

static void staging_and_limits(void) {
    drmaa2_jsession js = new_session();
    drmaa2_jtemplate jt = script("(cat data/a; for f in c t d f n s v; do bash -c \"ulimit -S -$f\"; done) > made", "");
    CHECK(shell("mkdir source remote && echo a > source/a"));
    assign(&jt->workingDirectory, "remote");
    put(&jt->stageInFiles, "source", "data");
    put(&jt->stageOutFiles, DRMAA2_WORKING_DIR "/made", "result" DRMAA2_INDEX);
    put(&jt->resourceLimits, DRMAA2_CORE_FILE_SIZE, "0");
    put(&jt->resourceLimits, "CPU_TIME", "70");
    put(&jt->resourceLimits, DRMAA2_DATA_SIZE, "500000");
    put(&jt->resourceLimits, DRMAA2_FILE_SIZE, "900");
    put(&jt->resourceLimits, DRMAA2_OPEN_FILES, "77");
    put(&jt->resourceLimits, DRMAA2_STACK_SIZE, "4000");
    put(&jt->resourceLimits, DRMAA2_VIRTUAL_MEMORY, "800000");
    CHECK(finish(submit(js, jt)) == DRMAA2_DONE);
    CHECK(shell("printf '%%s\\n' a 0 70 500000 900 77 4000 800000 | diff - result0"));
    discard(js);
}

static void start_time(void) {
    drmaa2_jsession js = new_session();
    drmaa2_jtemplate jt = quick();
    jt->startTime = time(NULL) + 3600;
    drmaa2_j j = submit(js, jt);
    jt = quick();
    jt->startTime = DRMAA2_NOW;
    CHECK(finish(submit(js, jt)) == DRMAA2_DONE && state(j) == DRMAA2_QUEUED);
    OK(drmaa2_j_hold(j));
    CHECK(state(j) == DRMAA2_QUEUED_HELD);
    cancel(j);
    discard(js);
}

/* Slurm counts these in minutes, so there the next case reads them from its record. */
static void deadline_and_wall_clock(void) {
    drmaa2_jsession js = new_session();
    drmaa2_jtemplate limited = endless(), due = endless();
    put(&limited->resourceLimits, DRMAA2_WALLCLOCK_TIME, "1");
    due->deadlineTime = time(NULL) + 4;
    drmaa2_j jobs[] = {submit(js, due), submit(js, limited)};
    for (int i = 0; i < 2; i++) {
        drmaa2_string sub;
        OK(drmaa2_j_wait_terminated(jobs[i], LONG));
        CHECK(drmaa2_j_get_state(jobs[i], &sub) == DRMAA2_FAILED && is(sub, "timed_out"));
    }
    discard(js);
}

static int records(drmaa2_j j, const char *setting) {
    return shell("SLURM_TIME_FORMAT=%%s scontrol show job %s | tr ' ' '\\n' | grep -qxF '%s'", j->id, setting);
}

static void slurm_options(void) {
    drmaa2_jsession js = new_session();
    drmaa2_jtemplate jt = held(quick());
    jt->jobName = strdup("named");
    jt->rerunnable = jt->emailOnStarted = jt->emailOnTerminated = DRMAA2_TRUE;
    jt->email = strings("a@example.org", "b@example.org", NULL);
    jt->queueName = strdup("short");
    jt->minSlots = 3;
    jt->maxSlots = 8;
    jt->priority = -20;
    jt->minPhysMemory = 300 * 1024;
    jt->startTime = 4000000000;
    jt->deadlineTime = 4000009000;
    jt->accountingId = strdup("physics");
    put(&jt->resourceLimits, DRMAA2_WALLCLOCK_TIME, "600");
    drmaa2_j j = submit(js, jt);
    const char *settings[] = {"JobName=named", "Requeue=1", "MailUser=a@example.org,b@example.org",
                              "MailType=BEGIN,END,FAIL", "Partition=short", "NumTasks=3", "Nice=20",
                              "MinMemoryNode=300M", "StartTime=4000000000", "Deadline=4000009000",
                              "Account=physics", "TimeLimit=00:10:00"};
    for (int i = 0; i < 12; i++) CHECK(records(j, settings[i]) || !fprintf(stderr, "no %s\n", settings[i]));

    /* The category beats the fields, and the native specification beats both. */
    drmaa2_string_list categories = drmaa2_jsession_get_job_categories(js);
    jt = held(quick());
    jt->jobCategory = strdup(drmaa2_list_get(categories, 0));
    jt->queueName = strdup("short");
    jt->emailOnStarted = DRMAA2_TRUE;
    OK(drmaa2_set_instance_value(jt, "libdrmaa_jt_native", "--comment=native"));
    j = submit(js, jt);
    CHECK(records(j, "Partition=gpu") && records(j, "Comment=native") && records(j, "Requeue=0"));
    CHECK(!records(j, "MailType=BEGIN"));

    jt = endless();
    jt->deadlineTime = time(NULL) + 10 * 60 + 59;
    OK(drmaa2_j_wait_started(j = submit(js, jt), LONG));
    CHECK(records(j, "TimeLimit=00:10:00"));
    discard(js);
}

static const char *first_host(drmaa2_j j) {
    OK(drmaa2_j_wait_terminated(j, LONG));
    return ((drmaa2_slotinfo)drmaa2_list_get(drmaa2_j_get_info(j)->allocatedMachines, 0))->machineName;
}

static void slurm_machines(void) {
    drmaa2_jsession js = new_session();
    drmaa2_jtemplate jt = quick();
    jt->candidateMachines = strings("n3", "n4", "retired", NULL);
    drmaa2_j j = submit(js, jt);
    CHECK(strcmp(first_host(j), "n3") >= 0 && records(j, "NumNodes=1"));
    jt = quick();
    jt->candidateMachines = strings("n3", "n4", NULL);
    OK(drmaa2_set_instance_value(jt, "libdrmaa_jt_native", "--exclude=n3"));
    CHECK(equal(first_host(submit(js, jt)), "n4"));

    jt = quick();
    OK(drmaa2_set_instance_value(jt, "libdrmaa_jt_placements", "-p short -w n2\n-p gpu\n"));
    OK(drmaa2_set_instance_value(jt, "libdrmaa_jt_placement_seed", "1"));
    drmaa2_jarray ja = drmaa2_jsession_get_job_array(js, submit_array(js, jt, 8, DRMAA2_UNSET_NUM)->id);
    int on_n2 = 0, on_n4 = 0;
    for (int i = 0; i < 8; i++) {
        j = job_at(ja->job_list, i);
        CHECK(atoi(strchr(j->id, '_') + 1) == i + 1);
        on_n2 += equal(first_host(j), "n2");
        on_n4 += equal(first_host(j), "n4");
    }
    CHECK(on_n2 > 0 && on_n4 > 0 && on_n2 + on_n4 == 8);
    discard(js);
}

static void slurm_requeue(void) {
    drmaa2_jsession js = new_session();
    drmaa2_jtemplate jt = endless();
    jt->rerunnable = DRMAA2_TRUE;
    drmaa2_j j = submit(js, jt);
    OK(drmaa2_j_wait_started(j, LONG));
    time_t dispatched = drmaa2_j_get_info(j)->dispatchTime;
    CHECK(dispatched > 0 && shell("scontrol requeue %s", j->id));
    UNTIL(state(j) == DRMAA2_REQUEUED);
    OK(drmaa2_j_wait_started(j, DRMAA2_ZERO_TIME));
    OK(drmaa2_j_hold(j));
    CHECK(state(j) == DRMAA2_REQUEUED_HELD);
    OK(drmaa2_j_release(j));
    drmaa2_jinfo ji = drmaa2_j_get_info(j);
    CHECK(ji->jobState == DRMAA2_REQUEUED && ji->dispatchTime == dispatched);
    CHECK(is(drmaa2_get_instance_value(ji, "libdrmaa_ji_restarts"), "1"));
    cancel(j);
    discard(js);
}

MAIN(CASE(streams_and_placeholders), CASE(jobs_that_cannot_start), CASE(staging_and_limits), CASE(start_time),
     CASE(deadline_and_wall_clock), CASE(slurm_options), CASE(slurm_machines), CASE(slurm_requeue))
