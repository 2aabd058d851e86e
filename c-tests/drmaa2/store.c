/* One step with the stored session "kept", for tests that take several processes. */
#include "check.h"
#include <drmaa.h>
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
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

/* Submits an array, and then makes no call until its input ends. */
static void submit_and_idle(void) {
    CHECK(drmaa2_jsession_run_bulk_jobs(kept(), quick(), 1, 5, 1, DRMAA2_UNSET_NUM));
    CHECK(getchar() == EOF);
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

/* How many of this process's threads have a file in /proc that starts with `start`. */
static int threads_with(const char *file, const char *start) {
    char text[256];
    glob_t found;
    int count = 0;
    snprintf(text, sizeof text, "/proc/self/task/*/%s", file);
    CHECK(glob(text, 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        FILE *stream = fopen(found.gl_pathv[i], "r");
        if (!stream) continue;
        count += fgets(text, sizeof text, stream) && strncmp(text, start, strlen(start)) == 0;
        fclose(stream);
    }
    globfree(&found);
    return count;
}

/* Swaps the file for a FIFO, so that whoever opens it blocks. */
static void replace_with_fifo(const char *file) {
    CHECK(link(file, "saved") == 0 && mkfifo("fifo", 0600) == 0);
    CHECK(link("fifo", "swap") == 0 && rename("swap", file) == 0);
}

static void put_back(const char *file) { CHECK(rename("saved", file) == 0); }
static void unblock(void) { CHECK(open("fifo", O_RDWR) >= 0); }

static void *list_jobs(void *js) { return drmaa2_jsession_get_jobs(js, NULL); }
static void *run_a_job(void *js) { return drmaa2_jsession_run_job(js, held(quick())); }
static void *list_reservations(void *rs) { return drmaa2_rsession_get_reservations(rs); }

/* Leaves a thread blocked on $STALLED_FILE, which is then back in place for everybody else. */
static pthread_t stall_in(void *(*call)(void *), void *session) {
    char opening[16];
    pthread_t thread;
    replace_with_fifo(getenv("STALLED_FILE"));
    CHECK(pthread_create(&thread, NULL, call, session) == 0);
    snprintf(opening, sizeof opening, "%d ", SYS_openat);
    UNTIL(threads_with("syscall", opening) > 0);
    put_back(getenv("STALLED_FILE"));
    return thread;
}

static void use_another_session(void) {
    drmaa2_jsession js = new_session();
    CHECK(finish(submit(js, quick())) == DRMAA2_DONE);
    OK(drmaa2_close_jsession(js));
    discard(js);
}

/* Gives 0 in a child that has used another stored session, and its id in the parent once it has. */
static pid_t fork_and_use_another_session(void) {
    int used[2];
    char byte = 0;
    CHECK(pipe(used) == 0);
    pid_t child = fork();
    alarm(LONG);
    use_another_session();
    if (child == 0) CHECK(write(used[1], &byte, 1) == 1);
    else CHECK(close(used[1]) == 0 && read(used[0], &byte, 1) == 1);
    return child;
}

static void fork_in_a_stall(void) {
    drmaa2_jsession js = kept();
    drmaa2_j first = submit(js, held(quick()));
    int lists = strstr(getenv("STALLED_FILE"), ".inbox") != NULL;
    pthread_t thread = stall_in(lists ? list_jobs : run_a_job, js);
    void *result;
    pid_t child = fork_and_use_another_session();
    if (child == 0) {
        cancel(first);
        submit(js, held(quick()));
        OK(drmaa2_close_jsession(js));
        _exit(0);
    }
    unblock();
    CHECK(pthread_join(thread, &result) == 0);
    succeeds(child);
    CHECK(size_of(list_jobs(js)) == 2 + (!lists && result) && state(first) == DRMAA2_FAILED);
}

/* The parent ends in the middle of a transaction, as when the host turns into a daemon. */
static void leave_a_child_in_a_stall(void) {
    drmaa2_jsession js = kept();
    submit(js, held(quick()));
    stall_in(run_a_job, js);
    if (fork_and_use_another_session()) _exit(0);
    tell("submitted", submit(js, held(script("from the child", ""))));
}

static void fork_in_a_reservation_stall(void) {
    drmaa2_rsession rs = drmaa2_open_rsession("kept");
    pthread_t thread = stall_in(list_reservations, rs);
    pid_t child = fork_and_use_another_session();
    if (child == 0) _exit(size_of(list_reservations(rs)) != 1);
    unblock();
    CHECK(pthread_join(thread, NULL) == 0);
    succeeds(child);
}

static void *reopen_for_ever(void *name) {
    for (;;) {
        drmaa2_jsession js = drmaa2_open_jsession(name);
        CHECK(js);
        drmaa2_jsession_free(&js);
    }
    return NULL;
}

/* Opening a session spends most of its time in SQLite, so some of the forks come while it holds a mutex. */
static void fork_beside_busy_sessions(void) {
    pthread_t thread;
    for (int i = 0; i < 3; i++) {
        drmaa2_jsession js = new_session();
        submit_array(js, held(quick()), 50, DRMAA2_UNSET_NUM);
        OK(drmaa2_close_jsession(js));
        CHECK(pthread_create(&thread, NULL, reopen_for_ever, js->name) == 0);
    }
    for (int i = 0; i < 300; i++) {
        pid_t child = fork();
        alarm(LONG);
        if (child == 0) _exit(size_of(list_jobs(kept())) != 0);
        succeeds(child);
    }
    _exit(0);
}

/* It starts no command, as that would close the inherited files on the stopped server. */
static int is_stopped(const char *pid) {
    char path[64], state;
    snprintf(path, sizeof path, "/proc/%s/stat", pid);
    FILE *stream = fopen(path, "r");
    CHECK(stream && fscanf(stream, "%*d %*s %c", &state) == 1 && fclose(stream) == 0);
    return state == 'T';
}

/* Stops $FILE_SERVER if there is one, and otherwise makes $STALLED_FILE block. */
static void stall(int begins) {
    if (getenv("FILE_SERVER")) {
        CHECK(kill(atoi(getenv("FILE_SERVER")), begins ? SIGSTOP : SIGCONT) == 0);
        if (begins) UNTIL(is_stopped(getenv("FILE_SERVER")));
    } else if (begins) {
        replace_with_fifo(getenv("STALLED_FILE"));
    } else {
        put_back(getenv("STALLED_FILE"));
        unblock();
    }
}

/* The stall lasts until every wait has returned, so one that it holds up ends at the alarm. */
static void wait_in_a_stall(void) {
    drmaa2_jsession js = kept();
    drmaa2_j waiting = submit(js, held(quick())), ending = submit(js, held(quick()));
    drmaa2_j_list jobs = list_jobs(js);
    int status;
    CHECK(drmaa_init(NULL, NULL, 0) == 0);
    alarm(LONG);
    stall(1);
    CHECK(drmaa_control(ending->id, DRMAA_CONTROL_RELEASE, NULL, 0) == 0);
    CHECK(drmaa_wait(ending->id, NULL, 0, &status, LONG, NULL, NULL, 0) == 0);
    for (time_t timeout = 0; timeout < 2; timeout++) {
        FAILS(TIMEOUT, drmaa2_j_wait_started(waiting, timeout));
        FAILS(TIMEOUT, drmaa2_j_wait_terminated(ending, timeout));
        IS_NULL(TIMEOUT, drmaa2_jsession_wait_any_terminated(js, jobs, timeout));
    }
    CHECK(state(waiting) == DRMAA2_QUEUED_HELD && threads_with("comm", "drmaa-disk") <= 1);
    if (!getenv("FILE_SERVER")) use_another_session();
    CHECK(size_of(drmaa2_msession_get_all_jobs(drmaa2_open_msession(NULL), NULL)) > 0);
    stall(0);
    CHECK(finish(ending) == DRMAA2_DONE);
    OK(drmaa2_close_jsession(js));
}

/* Each wait has to open the session first. */
static void wait_for_a_closed_session_in_a_stall(void) {
    drmaa2_jsession js = kept();
    drmaa2_j j = submit(js, quick());
    OK(drmaa2_j_wait_terminated(j, LONG));
    OK(drmaa2_close_jsession(js));
    alarm(LONG);
    stall(1);
    for (int i = 0; i < 3; i++) FAILS(TIMEOUT, drmaa2_j_wait_terminated(j, i % 2));
    CHECK(threads_with("comm", "drmaa-disk") == 1);
    stall(0);
    CHECK(finish(j) == DRMAA2_DONE);
}

/* Submits, cancels and reaps, through the inbox and through transactions. */
static void take_turns(void) {
    drmaa2_jsession js = kept();
    for (int round = 0; round < 60; round++) {
        drmaa2_j j = submit(js, held(quick()));
        if (round % 4 == 0) {
            OK(drmaa2_j_terminate(j));
            OK(drmaa2_j_wait_terminated(j, LONG));
        }
        if (round % 8 == 0) OK(drmaa2_j_reap(j));
        else puts(j->id);
    }
    OK(drmaa2_close_jsession(js));
}

/* Tells how many jobs there are, at each line of input. */
static void count_on_request(void) {
    for (drmaa2_jsession js = kept(); getchar() != EOF; fflush(stdout)) printf("%ld\n", size_of(list_jobs(js)));
}

/* Returns while the session's own thread has the lock. */
static void leave_in_a_transaction(void) {
    struct stat found;
    for (drmaa2_jsession js = kept();;) {
        submit(js, quick());
        for (int look = 0; look < 20000; look++)
            if (lstat(getenv("LOCK_LINK"), &found) == 0) return;
    }
}

static drmaa2_jsession late;

static void use_late(void) {
    tell("submitted", submit(late, held(quick())));
    if (finish(submit(late, quick())) != DRMAA2_DONE || drmaa2_close_jsession(late)) _exit(1);
}

/* This handler runs after the library's. */
static void work_at_exit(void) {
    CHECK(atexit(use_late) == 0);
    late = kept();
}

/* Waits for a monitored job while the controller is stopped. */
static void monitor_in_a_stall(void) {
    drmaa2_j j = job_at(drmaa2_msession_get_all_jobs(drmaa2_open_msession(NULL), NULL), 0);
    CHECK(kill(atoi(getenv("CONTROLLER")), SIGSTOP) == 0);
    alarm(LONG);
    FAILS(TIMEOUT, drmaa2_j_wait_terminated(j, 1));
}

MAIN(CASE(leave_in_a_transaction), CASE(work_at_exit), CASE(monitor_in_a_stall), CASE(destroy), CASE(create), CASE(churn), CASE(abandon), CASE(cancel_and_leave),
     CASE(wait_for_the_lost), CASE(usage), CASE(share),
     CASE(join_in), CASE(end_on_a_full_disk), CASE(submit_many), CASE(drain), CASE(beside_drmaa1),
     CASE(submit_everything), CASE(check_everything), CASE(check_reservation), CASE(submit_large_templates),
     CASE(fork_in_a_stall), CASE(leave_a_child_in_a_stall), CASE(fork_in_a_reservation_stall),
     CASE(fork_beside_busy_sessions), CASE(wait_in_a_stall), CASE(wait_for_a_closed_session_in_a_stall),
     CASE(submit_and_idle), CASE(take_turns), CASE(count_on_request), CASE(list))
