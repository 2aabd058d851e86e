/* Hosts with awkward habits, which the library must neither mind nor disturb. Usage: hosts HABIT CONTACT */
#define _GNU_SOURCE
#include "check.h"
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *contact;

static void ignores_sigchld(void) {
    sigset_t all;
    signal(SIGCHLD, SIG_IGN);
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    OK(drmaa_init, contact);
    run_one(3);
}

static void reap_everything(int number, siginfo_t *info, void *context) {
    int saved = errno;
    (void)number, (void)info, (void)context;
    while (waitpid(-1, NULL, WNOHANG) > 0) {}
    errno = saved;
}

/* It takes every child's status, and its timer interrupts every system call. */
static void handles_signals(void) {
    const int numbers[] = {SIGCHLD, SIGALRM, SIGPIPE};
    struct itimerval often = {{0, 2000}, {0, 2000}};
    struct sigaction action = {.sa_sigaction = reap_everything, .sa_flags = SA_SIGINFO}, after;
    char **environment = environ, *directory = getcwd(NULL, 0), *directory_after;
    int index;
    for (index = 0; index < 3; index++)
        sigaction(numbers[index], &action, NULL);
    setitimer(ITIMER_REAL, &often, NULL);
    OK(drmaa_init, contact);
    run_one(4);
    for (index = 0; index < 3; index++) {
        sigaction(numbers[index], NULL, &after);
        CHECK(after.sa_sigaction == reap_everything && after.sa_flags & SA_SIGINFO);
    }
    directory_after = getcwd(NULL, 0);
    CHECK(environ == environment && strcmp(directory, directory_after) == 0);
}

/* No child of ours may keep its wait() from returning, or its pipe from closing. */
static void waits_for_all_children(void) {
    int ends[2];
    char byte;
    CHECK(pipe(ends) == 0);
    OK(drmaa_init, contact);
    run_one(5);
    while (wait(NULL) > 0) {}
    close(ends[1]);
    CHECK(errno == ECHILD && read(ends[0], &byte, 1) == 0);
}

static void closes_its_streams(void) {
    close(0), close(1), close(2);
    OK(drmaa_init, contact);
    CHECK(write(0, "junk", 4) < 0 && write(1, "junk", 4) < 0 && write(2, "junk", 4) < 0);
    run_one(6);
}

static void *keep_asking(void *id) {
    int state;
    while (drmaa_job_ps(id, &state, NULL, 0) == 0) {}
    return NULL;
}

/* It forks while other threads are inside the library. Each child carries on with the session. */
static void forks(void) {
    char held[DRMAA_JOBNAME_BUFFER], inherited[DRMAA_JOBNAME_BUFFER];
    pthread_t threads[2];
    int round, status;
    OK(drmaa_init, contact);
    start(held, 0, DRMAA_SUBMISSION_STATE_HOLD);
    start(inherited, 7, DRMAA_SUBMISSION_STATE_ACTIVE);
    for (round = 0; round < 2; round++)
        pthread_create(&threads[round], NULL, keep_asking, held);
    for (round = 0; round < 12; round++) {
        pid_t child = fork();
        if (child == 0) {
            expect_exit(inherited, 7);
            if (round < 2)
                run_one(8);
            _exit(drmaa_exit(NULL, 0));
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    expect_exit(inherited, 7);
    run_one(9);
    OK(drmaa_control, held, DRMAA_CONTROL_TERMINATE);
    CHECK(drmaa_exit(NULL, 0) == 0);
    for (round = 0; round < 2; round++)
        pthread_join(threads[round], NULL);
}

/* A daemon's child closes every descriptor and opens files of its own, which must stay its own. */
static void closes_descriptors_after_a_fork(void) {
    int fd, status;
    OK(drmaa_init, contact);
    run_one(1);
    if (fork() == 0) {
        for (fd = 3; fd < 40; fd++)
            CHECK(dup2(2, fd) == fd);
        run_one(2);
        CHECK(drmaa_exit(NULL, 0) == 0);
        for (fd = 3; fd < 40; fd++)
            CHECK(fcntl(fd, F_GETFD) == 0);
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
}

static void *work_while_cancelled(void *has_finished) {
    pthread_cancel(pthread_self());
    OK(drmaa_init, contact);
    run_one(2);
    *(int *)has_finished = 1;
    pthread_testcancel();
    return NULL;
}

/* The cancellation takes effect in the host's own code, and the session stays whole. */
static void cancels_a_thread(void) {
    int has_finished = 0;
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, work_while_cancelled, &has_finished);
    CHECK(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED && has_finished);
    run_one(3);
}

int main(int argc, char **argv) {
#define HABIT(name) {#name, name}
    const struct { const char *name; void (*run)(void); } habits[] = {
        HABIT(ignores_sigchld), HABIT(handles_signals), HABIT(waits_for_all_children),
        HABIT(closes_its_streams), HABIT(forks), HABIT(closes_descriptors_after_a_fork), HABIT(cancels_a_thread),
    };
    size_t index = 0;
    CHECK(argc == 3);
    contact = argv[2];
    while (strcmp(habits[index].name, argv[1]) != 0)
        CHECK(++index < sizeof habits / sizeof *habits);
    habits[index].run();
    /* Most leave with the session open, as programs do. */
    return 0;
}
