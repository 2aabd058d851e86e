/* A program written for Grid Engine: it runs an array, and prints what became of each task. */
#include <drmaa.h>
#include <stdio.h>

static char error[DRMAA_ERROR_STRING_BUFFER];
#define CHECK(function, ...) \
    if (function(__VA_ARGS__, error, sizeof error)) return fprintf(stderr, "%s\n", error), 1

int main(void) {
    const char *args[] = {"-c", "echo \"on $SLURM_CLUSTER_NAME\"; exit $SLURM_ARRAY_TASK_ID", NULL};
    char job[DRMAA_JOBNAME_BUFFER];
    drmaa_job_template_t *template;
    drmaa_job_ids_t *jobs;
    /* Grid Engine's counts are ints, so a wider store would land on the neighbour. */
    struct { int count, neighbour; } counted = {-1, 77};

    CHECK(drmaa_init, NULL);
    CHECK(drmaa_allocate_job_template, &template);
    CHECK(drmaa_set_attribute, template, DRMAA_REMOTE_COMMAND, "/bin/sh");
    CHECK(drmaa_set_vector_attribute, template, DRMAA_V_ARGV, args);
    CHECK(drmaa_set_attribute, template, DRMAA_OUTPUT_PATH, ":out." DRMAA_PLACEHOLDER_INCR);
    CHECK(drmaa_run_bulk_jobs, &jobs, template, 1, 3, 2);
    drmaa_get_num_job_ids(jobs, &counted.count);
    printf("count %d\nneighbour %d\n", counted.count, counted.neighbour);
    while (drmaa_get_next_job_id(jobs, job, sizeof job) == DRMAA_ERRNO_SUCCESS) {
        int stat, status;
        CHECK(drmaa_wait, job, NULL, 0, &stat, DRMAA_TIMEOUT_WAIT_FOREVER, NULL);
        CHECK(drmaa_wexitstatus, &status, stat);
        printf("exit %d\n", status);
    }
    drmaa_release_job_ids(jobs);
    return drmaa_exit(error, sizeof error);
}
