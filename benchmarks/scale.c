/* One session for benchmarks/scale.py: CONTACT JOBS array|single. Prints microseconds and bytes for each job. */

#define _POSIX_C_SOURCE 200809L

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <drmaa.h>

static char why[DRMAA_ERROR_STRING_BUFFER];

#define MUST(function, ...)                                     \
    if (function(__VA_ARGS__, why, sizeof why)) {               \
        fprintf(stderr, "%s failed: %s\n", #function, why);     \
        return 1;                                               \
    }

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

/* getrusage's peak would start at the parent's size. */
static double peak_bytes(void) {
    char line[256];
    double kilobytes = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %lf", &kilobytes);
    fclose(status);
    return kilobytes * 1024;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    int on_slurm = !strcmp(argv[1], "slurm"), count = atoi(argv[2]), as_array = !strcmp(argv[3], "array");
    char(*ids)[32] = calloc(count, sizeof *ids);
    drmaa_job_template_t *job;
    MUST(drmaa_init, argv[1]);
    MUST(drmaa_allocate_job_template, &job);
    MUST(drmaa_set_attribute, job, DRMAA_REMOTE_COMMAND, "/bin/true");
    MUST(drmaa_set_attribute, job, DRMAA_OUTPUT_PATH, ":/dev/null");
    if (on_slurm) MUST(drmaa_set_attribute, job, DRMAA_JS_STATE, DRMAA_SUBMISSION_STATE_HOLD);

    double memory = peak_bytes(), start = microseconds();
    if (as_array) {
        drmaa_job_ids_t *tasks;
        MUST(drmaa_run_bulk_jobs, &tasks, job, 1, count, 1);
        for (int n = 0; n < count; n++) drmaa_get_next_job_id(tasks, ids[n], sizeof *ids);
        drmaa_release_job_ids(tasks);
    } else {
        for (int n = 0; n < count; n++) MUST(drmaa_run_job, ids[n], sizeof *ids, job);
    }
    for (int n = 0, state; n < count; n++) {
        MUST(drmaa_job_ps, ids[n], &state);
        if (state == DRMAA_PS_FAILED) return fprintf(stderr, "job %s failed\n", ids[n]), 1;
    }
    if (on_slurm) MUST(drmaa_control, DRMAA_JOB_IDS_SESSION_ALL, DRMAA_CONTROL_TERMINATE);
    for (int n = 0, stat, aborted, status; n < count; n++) {
        drmaa_attr_values_t *usage;
        MUST(drmaa_wait, DRMAA_JOB_IDS_SESSION_ANY, ids[n], sizeof *ids, &stat, DRMAA_TIMEOUT_WAIT_FOREVER, &usage);
        drmaa_release_attr_values(usage);
        MUST(drmaa_wifaborted, &aborted, stat);
        MUST(drmaa_wexitstatus, &status, stat);
        if (on_slurm ? !aborted : status != 0) return fprintf(stderr, "job %s ended wrongly\n", ids[n]), 1;
    }
    printf("%f %f\n", (microseconds() - start) / count, (peak_bytes() - memory) / count);
    return 0;
}
