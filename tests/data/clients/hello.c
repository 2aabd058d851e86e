/* Runs `sh -c ARGUMENT` through DRMAA 1.0, and prints its exit status. */
#include <drmaa.h>
#include <stdio.h>

static char error[DRMAA_ERROR_STRING_BUFFER];
#define CHECK(function, ...) \
    if (function(__VA_ARGS__, error, sizeof error)) return fprintf(stderr, "%s\n", error), 1

int main(int argc, char **argv) {
    const char *args[] = {"-c", argv[argc - 1], NULL};
    char job[DRMAA_JOBNAME_BUFFER];
    drmaa_job_template_t *template;
    int stat, status;

    CHECK(drmaa_init, NULL);
    CHECK(drmaa_allocate_job_template, &template);
    CHECK(drmaa_set_attribute, template, DRMAA_REMOTE_COMMAND, "sh");
    CHECK(drmaa_set_vector_attribute, template, DRMAA_V_ARGV, args);
    CHECK(drmaa_run_job, job, sizeof job, template);
    CHECK(drmaa_wait, job, NULL, 0, &stat, DRMAA_TIMEOUT_WAIT_FOREVER, NULL);
    CHECK(drmaa_wexitstatus, &status, stat);
    printf("%d\n", status);
    return drmaa_exit(NULL, 0);
}
