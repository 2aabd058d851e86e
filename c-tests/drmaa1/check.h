/* Assertions and short cuts for the DRMAA 1.0 test programs. */
#include <drmaa.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                    \
    do {                                                                    \
        if (!(condition)) {                                                 \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                        \
        }                                                                   \
    } while (0)

/* Calls a function that ends in a diagnosis buffer: an error must fill it, and success leave it alone. */
#define GIVES(code, function, ...)                                                                   \
    do {                                                                                             \
        char why[DRMAA_ERROR_STRING_BUFFER] = "untouched";                                           \
        int got = function(__VA_ARGS__, why, sizeof why);                                            \
        if (got != DRMAA_ERRNO_##code || (got == 0) != (strcmp(why, "untouched") == 0) || !why[0]) { \
            fprintf(stderr, "%s:%d: %s gave %d: %s\n", __FILE__, __LINE__, #function, got, why);     \
            exit(1);                                                                                 \
        }                                                                                            \
    } while (0)
#define OK(...) GIVES(SUCCESS, __VA_ARGS__)

/* A job that exits with `status`, on the dummy backend too. */
static inline drmaa_job_template_t *exiting_with(int status) {
    char script[32], dummy[32];
    const char *args[] = {"-c", script, NULL}, *env[] = {dummy, NULL};
    drmaa_job_template_t *jt;
    snprintf(script, sizeof script, "exit %d", status);
    snprintf(dummy, sizeof dummy, "DRMAA_DUMMY=exit=%d", status);
    OK(drmaa_allocate_job_template, &jt);
    OK(drmaa_set_attribute, jt, DRMAA_REMOTE_COMMAND, "/bin/sh");
    OK(drmaa_set_attribute, jt, DRMAA_OUTPUT_PATH, ":/dev/null");
    OK(drmaa_set_vector_attribute, jt, DRMAA_V_ARGV, args);
    OK(drmaa_set_vector_attribute, jt, DRMAA_V_ENV, env);
    return jt;
}

static inline void start(char id[DRMAA_JOBNAME_BUFFER], int status, const char *state) {
    drmaa_job_template_t *jt = exiting_with(status);
    OK(drmaa_set_attribute, jt, DRMAA_JS_STATE, state);
    OK(drmaa_run_job, id, DRMAA_JOBNAME_BUFFER, jt);
    OK(drmaa_delete_job_template, jt);
}

static inline void expect_exit(const char *id, int status) {
    int stat, exited, got_status;
    OK(drmaa_wait, id, NULL, 0, &stat, 120, NULL);
    OK(drmaa_wifexited, &exited, stat);
    OK(drmaa_wexitstatus, &got_status, stat);
    CHECK(exited == 1 && got_status == status);
}

static inline void run_one(int status) {
    char id[DRMAA_JOBNAME_BUFFER];
    start(id, status, DRMAA_SUBMISSION_STATE_ACTIVE);
    expect_exit(id, status);
}
