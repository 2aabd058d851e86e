/* Runs an array of three tasks through DRMAA 1.0, and says how each one ended.
 *
 *     cc array.c $(pkg-config --cflags --libs drmaa) && ./a.out
 */
#include <drmaa.h>
#include <stdio.h>
#include <stdlib.h>

static char why[DRMAA_ERROR_STRING_BUFFER];
#define WHY why, sizeof why

static void check(int code) {
    if (code != DRMAA_ERRNO_SUCCESS) {
        fprintf(stderr, "%s: %s\n", drmaa_strerror(code), why);
        exit(1);
    }
}

int main(void) {
    const char *args[] = {"-c", "echo task $1; test $1 != 2", "sh", DRMAA_PLACEHOLDER_INCR, NULL};
    char id[DRMAA_JOBNAME_BUFFER];
    drmaa_job_template_t *job;
    drmaa_job_ids_t *tasks;

    check(drmaa_init(NULL, WHY));
    check(drmaa_allocate_job_template(&job, WHY));
    check(drmaa_set_attribute(job, DRMAA_REMOTE_COMMAND, "/bin/sh", WHY));
    check(drmaa_set_vector_attribute(job, DRMAA_V_ARGV, args, WHY));
    check(drmaa_set_attribute(job, DRMAA_OUTPUT_PATH, ":task-" DRMAA_PLACEHOLDER_INCR ".out", WHY));
    check(drmaa_set_attribute(job, DRMAA_NATIVE_SPECIFICATION, "--mem=100M --time=5", WHY));
    check(drmaa_run_bulk_jobs(&tasks, job, 1, 3, 1, WHY));
    check(drmaa_delete_job_template(job, WHY));

    while (drmaa_get_next_job_id(tasks, id, sizeof id) == DRMAA_ERRNO_SUCCESS) {
        int stat, exited, status;
        check(drmaa_wait(id, NULL, 0, &stat, DRMAA_TIMEOUT_WAIT_FOREVER, NULL, WHY));
        check(drmaa_wifexited(&exited, stat, WHY));
        check(drmaa_wexitstatus(&status, stat, WHY));
        if (exited)
            printf("%s exited with %d\n", id, status);
        else
            printf("%s was killed or never ran\n", id);
    }
    drmaa_release_job_ids(tasks);
    check(drmaa_exit(WHY));
    return 0;
}
