/* One step with the stored session "kept", for tests that take several processes. */
#include "check.h"
#include <drmaa.h>
#include <pthread.h>
#include <sys/wait.h>

static drmaa2_jsession kept(void) {
    drmaa2_jsession js = drmaa2_open_jsession("kept");
    if (!js) {
        printf("error %d: %s\n", drmaa2_lasterror(), drmaa2_lasterror_text());
        exit(0);
    }
    return js;
}

static void tell(const char *word, drmaa2_j j) {
    printf("%s %s\n", word, j->id);
    fflush(stdout);
}

static void create(void) { CHECK(drmaa2_create_jsession("kept", NULL)); }

/* Each job's id, state, exit status, sub-state and last argument. */
static void list(void) {
    drmaa2_j_list jobs = drmaa2_jsession_get_jobs(kept(), NULL);
    for (long i = 0; i < drmaa2_list_size(jobs); i++) {
        drmaa2_jinfo ji = drmaa2_j_get_info(job_at(jobs, i));
        drmaa2_jtemplate jt = drmaa2_j_get_jtemplate(job_at(jobs, i));
        CHECK(ji && jt);
        printf("%s,%d,%d,%s,%s\n", ji->jobId, ji->jobState, ji->exitStatus, ji->jobSubState ? ji->jobSubState : "",
               (const char *)drmaa2_list_get(jt->args, 1));
    }
}

/* Submits jobs and arrays, and cancels and reaps some, until it is killed or fails. */
static void churn(void) {
    drmaa2_jsession js = kept();
    drmaa2_jtemplate jt = held(quick());
    for (int round = 0;; round++) {
        drmaa2_j j = drmaa2_jsession_run_job(js, jt);
        if (!j) break;
        tell("submitted", j);
        if (round % 3 == 1) {
            drmaa2_jarray ja = drmaa2_jsession_run_bulk_jobs(js, jt, 1, 3, 1, DRMAA2_UNSET_NUM);
            if (!ja) break;
            for (int i = 0; i < 3; i++) tell("submitted", job_at(ja->job_list, i));
        } else if (round % 3 == 2) {
            OK(drmaa2_j_terminate(j));
            OK(drmaa2_j_wait_terminated(j, LONG));
            tell("cancelled", j);
            if (round % 2 == 0) {
                tell("reaping", j);
                if (drmaa2_j_reap(j)) break;
                tell("reaped", j);
            }
        }
    }
    printf("error %d: %s\n", drmaa2_lasterror(), drmaa2_lasterror_text());
}

/* Leaves a job whose end it has seen, and one whose end it has not, without closing. */
static void abandon(void) {
    drmaa2_jsession js = kept();
    CHECK(finish(submit(js, script("exit 3", "exit=3"))) == DRMAA2_FAILED);
    OK(drmaa2_j_wait_started(submit(js, script("until [ -e go ]; do sleep 0.1; done; exit 4", "run=600")), LONG));
    _exit(0);
}

/* Terminates a running job and a waiting task, and leaves before either is seen to end. */
static void cancel_and_leave(void) {
    drmaa2_jsession js = kept();
    drmaa2_j j = submit(js, endless());
    OK(drmaa2_j_wait_started(j, LONG));
    OK(drmaa2_j_terminate(job_at(submit_array(js, held(quick()), 2, DRMAA2_UNSET_NUM)->job_list, 0)));
    OK(drmaa2_j_terminate(j));
    _exit(0);
}

static void wait_for_the_lost(void) {
    drmaa2_jsession js = kept();
    drmaa2_j_list jobs = drmaa2_jsession_get_jobs(js, NULL);
    OK(drmaa2_list_del(jobs, 0));
    IS_NULL(INVALID_STATE, drmaa2_jsession_wait_any_terminated(js, jobs, DRMAA2_INFINITE_TIME));
    FAILS(INVALID_STATE, drmaa2_j_wait_started(job_at(jobs, 0), DRMAA2_INFINITE_TIME));
}

static void usage(void) {
    drmaa2_jinfo ji = drmaa2_j_get_info(job_at(drmaa2_jsession_get_jobs(kept(), NULL), 1));
    printf("%lld %s\n", ji->cpuTime, drmaa2_get_instance_value(ji, "libdrmaa_ji_peak_memory"));
}

static void *submit_some(void *js) {
    for (int i = 0; i < 10; i++) submit(js, held(quick()));
    return NULL;
}

static void submit_from_threads(drmaa2_jsession js) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) CHECK(pthread_create(&threads[i], NULL, submit_some, js) == 0);
    for (int i = 0; i < 3; i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

static void succeeds(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* A parent, a forked child and a separate program use the session at once. */
static void share(void) {
    drmaa2_jsession js = kept();
    drmaa2_j mine = submit(js, held(quick()));
    pid_t forked = fork();
    if (forked == 0) {
        /* As a daemon would: every inherited descriptor now means something else. */
        for (int fd = 3; fd < 64; fd++) dup2(STDIN_FILENO, fd);
        submit_from_threads(js);
        OK(drmaa2_j_release(mine));
        OK(drmaa2_j_wait_terminated(mine, LONG));
        OK(drmaa2_j_reap(mine));
        OK(drmaa2_close_jsession(js));
        _exit(0);
    }
    pid_t separate = fork();
    if (separate == 0) _exit(execl("/proc/self/exe", "store", "join_in", (char *)NULL));
    submit_from_threads(js);
    succeeds(forked);
    succeeds(separate);
    CHECK(size_of(drmaa2_jsession_get_jobs(js, NULL)) == 90);
    IS_NULL(INVALID_ARGUMENT, drmaa2_j_get_info(mine));
    CHECK(shell("/proc/%d/exe destroy create", getpid()));
    IS_NULL(INVALID_SESSION, drmaa2_jsession_get_jobs(js, NULL));
    CHECK(size_of(drmaa2_jsession_get_jobs(kept(), NULL)) == 0);
}

static void join_in(void) { submit_from_threads(kept()); }

static void destroy(void) { OK(drmaa2_destroy_jsession("kept")); }

/* An outcome is told on a full disk too, and closing works once there is room. */
static void end_on_a_full_disk(void) {
    drmaa2_jsession js = kept();
    drmaa2_jarray ja = submit_array(js, held(quick()), 2000, DRMAA2_UNSET_NUM);
    shell("cat /dev/zero > $DRMAA_STATE_DIR/filler 2> /dev/null");
    OK(drmaa2_jarray_release(ja));
    for (int i = 1999; i >= 0; i -= 500) CHECK(finish(job_at(drmaa2_jarray_get_jobs(ja), i)) == DRMAA2_DONE);
    GIVES(DRMAA2_OUT_OF_RESOURCE, OUT_OF_RESOURCE, "room", drmaa2_close_jsession(js));
    IS_NULL(OUT_OF_RESOURCE, drmaa2_create_jsession("another", NULL));
    CHECK(shell("rm $DRMAA_STATE_DIR/filler") && size_of(drmaa2_get_jsession_names()) == 1);
    OK(drmaa2_close_jsession(js));
}

static void submit_large_templates(void) {
    drmaa2_jsession js = kept();
    drmaa2_jtemplate jt = held(quick());
    jt->accountingId = repeated('x', 16 << 20);
    REFUSED(INVALID_ARGUMENT, "over the limit of 16 MiB", js, jt);
    for (int i = 0; i < 12; i++) {
        jt = held(quick());
        for (int k = 0; k < 5; k++) OK(drmaa2_list_add(jt->args, repeated('x', 100000)));
        submit(js, jt);
    }
    _exit(0);
}

static void submit_many(void) { submit_array(kept(), held(quick()), 500, DRMAA2_UNSET_NUM); }

static void drain(void) {
    drmaa2_jsession js = kept();
    drmaa2_j_list jobs = drmaa2_jsession_get_jobs(js, NULL);
    for (long left = drmaa2_list_size(jobs); left > 0; left--) {
        drmaa2_j j = drmaa2_jsession_wait_any_terminated(js, jobs, LONG);
        long position = 0;
        CHECK(j && drmaa2_j_get_info(j)->jobState == DRMAA2_FAILED);
        while (job_at(jobs, position) != j) position++;
        OK(drmaa2_list_del(jobs, position));
    }
}

/* DRMAA 1 sees the jobs of two DRMAA 2 sessions, and on `dummy` that takes one scheduler for all three. */
static void beside_drmaa1(void) {
    int stat, status;
    CHECK(drmaa_init(NULL, NULL, 0) == 0);
    drmaa2_j jobs[] = {submit(new_session(), held(script("exit 5", "exit=5"))), submit(new_session(), held(quick()))};
    for (int i = 0; i < 2; i++) CHECK(drmaa_control(jobs[i]->id, DRMAA_CONTROL_RELEASE, NULL, 0) == 0);
    CHECK(drmaa_wait(jobs[0]->id, NULL, 0, &stat, LONG, NULL, NULL, 0) == 0);
    CHECK(drmaa_wexitstatus(&status, stat, NULL, 0) == 0 && status == 5 && drmaa_exit(NULL, 0) == 0);
    CHECK(finish(jobs[0]) == DRMAA2_FAILED && finish(jobs[1]) == DRMAA2_DONE);
}

/* A template with every field set, for the stored fixture. */
static drmaa2_jtemplate everything(void) {
    drmaa2_jtemplate jt = script("every field", "exit=7");
    OK(drmaa2_list_add(jt->args, strdup("\xff")));
    jt->submitAsHold = jt->rerunnable = jt->emailOnStarted = jt->emailOnTerminated = jt->joinFiles = DRMAA2_TRUE;
    jt->workingDirectory = strdup(DRMAA2_HOME_DIR);
    jt->jobCategory = strdup("accelerated");
    jt->email = strings("a@example.org", NULL);
    jt->jobName = strdup("name");
    jt->inputPath = strdup("in");
    jt->errorPath = strdup("err");
    jt->reservationId = strdup("");
    jt->queueName = strdup("dummy");
    jt->minSlots = 2;
    jt->maxSlots = 3;
    jt->priority = -4;
    jt->minPhysMemory = 5;
    jt->machineOS = DRMAA2_LINUX;
    jt->startTime = DRMAA2_NOW;
    jt->deadlineTime = 4000000000;
    put(&jt->stageInFiles, "a", "b");
    put(&jt->stageOutFiles, "c", "d");
    put(&jt->resourceLimits, DRMAA2_OPEN_FILES, "64");
    jt->accountingId = strdup("physics");
    OK(drmaa2_set_instance_value(jt, "libdrmaa_jt_native", "--qos=low"));
    return jt;
}

static void submit_everything(void) {
    drmaa2_jsession js = kept();
    drmaa2_jarray ja = submit_array(js, everything(), 3, 2);
    for (int i = 0; i < 2; i++) {
        OK(drmaa2_j_release(job_at(ja->job_list, i)));
        OK(drmaa2_j_wait_terminated(job_at(ja->job_list, i), LONG));
    }
    OK(drmaa2_j_reap(job_at(ja->job_list, 0)));
    CHECK(finish(submit(js, quick())) == DRMAA2_DONE);
    submit(js, held(script("in the inbox", "")));
    _exit(0);
}

static void check_everything(void) {
    drmaa2_jsession js = kept();
    char *id = drmaa2_j_get_id(job_at(drmaa2_jsession_get_jobs(js, NULL), 0));
    drmaa2_jarray ja = drmaa2_jsession_get_job_array(js, strtok(id, "_"));
    drmaa2_jtemplate jt = drmaa2_jarray_get_jtemplate(ja), expected = everything();
#define SAME(field) CHECK(jt->field == expected->field)
#define SAME_TEXT(field) CHECK(equal(jt->field, expected->field))
    SAME(submitAsHold); SAME(rerunnable); SAME(emailOnStarted); SAME(emailOnTerminated); SAME(joinFiles);
    SAME(minSlots); SAME(maxSlots); SAME(priority); SAME(minPhysMemory); SAME(machineOS); SAME(machineArch);
    SAME(startTime); SAME(deadlineTime); SAME(candidateMachines);
    SAME_TEXT(remoteCommand); SAME_TEXT(workingDirectory); SAME_TEXT(jobCategory); SAME_TEXT(jobName);
    SAME_TEXT(inputPath); SAME_TEXT(outputPath); SAME_TEXT(errorPath); SAME_TEXT(reservationId);
    SAME_TEXT(queueName); SAME_TEXT(accountingId);
    CHECK(equal(drmaa2_list_get(jt->args, 2), "\xff") && equal(drmaa2_list_get(jt->email, 0), "a@example.org"));
    CHECK(equal(drmaa2_dict_get(jt->jobEnvironment, "DRMAA_DUMMY"), "exit=7"));
    CHECK(equal(drmaa2_dict_get(jt->stageInFiles, "a"), "b") && equal(drmaa2_dict_get(jt->stageOutFiles, "c"), "d"));
    CHECK(equal(drmaa2_dict_get(jt->resourceLimits, DRMAA2_OPEN_FILES), "64"));
    CHECK(is(drmaa2_get_instance_value(jt, "libdrmaa_jt_native"), "--qos=low") && drmaa2_list_size(ja->job_list) == 2);
}

static void check_reservation(void) {
    drmaa2_r_list all = drmaa2_rsession_get_reservations(drmaa2_open_rsession("kept"));
    drmaa2_rtemplate rt = drmaa2_r_get_reservation_template((drmaa2_r)drmaa2_list_get(all, 0));
    CHECK(rt && equal(rt->reservationName, "course") && rt->startTime == DRMAA2_NOW && rt->endTime == 4000000000);
    CHECK(rt->duration == 60 && rt->minSlots == 2 && rt->maxSlots == 3 && equal(rt->jobCategory, "accelerated"));
    CHECK(equal(drmaa2_list_get(rt->usersACL, 0), "daemon") && equal(drmaa2_list_get(rt->candidateMachines, 0), "n4"));
    CHECK(rt->minPhysMemory == 5 && rt->machineOS == DRMAA2_LINUX && rt->machineArch == DRMAA2_X64);
    CHECK(is(drmaa2_get_instance_value(rt, "libdrmaa_rt_native"), "Flags=FLEX"));
}

MAIN(CASE(destroy), CASE(create), CASE(churn), CASE(abandon), CASE(cancel_and_leave),
     CASE(wait_for_the_lost), CASE(usage), CASE(share),
     CASE(join_in), CASE(end_on_a_full_disk), CASE(submit_many), CASE(drain), CASE(beside_drmaa1),
     CASE(submit_everything), CASE(check_everything), CASE(check_reservation), CASE(submit_large_templates),
     CASE(list))
