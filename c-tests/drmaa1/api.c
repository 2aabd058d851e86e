/* Every function, and the error that each misuse is owed. Usage: api CONTACT */
#include "check.h"

static char text[DRMAA_ATTR_BUFFER];

static void without_a_session(void) {
    const char *ids[] = {"1", NULL};
    drmaa_job_template_t *jt;
    drmaa_job_ids_t *jobs;
    unsigned major, minor;
    int state, code;
    OK(drmaa_version, &major, &minor);
    CHECK(major == 1 && minor == 0);
    GIVES(INVALID_ARGUMENT, drmaa_version, NULL, &minor);
    OK(drmaa_get_contact, text, sizeof text);
    CHECK(strstr(text, "slurm,"));
    OK(drmaa_get_DRM_system, text, sizeof text);
    CHECK(strstr(text, "SLURM"));
    OK(drmaa_get_DRMAA_implementation, text, sizeof text);
    CHECK(strstr(text, "libdrmaa "));
    for (code = -1; code < DRMAA_NO_ERRNO; code++)
        CHECK(strcmp(drmaa_strerror(code), drmaa_strerror(code + 1)) != 0);
    CHECK(drmaa_exit(NULL, 0) == DRMAA_ERRNO_NO_ACTIVE_SESSION);
    GIVES(NO_ACTIVE_SESSION, drmaa_allocate_job_template, &jt);
    GIVES(NO_ACTIVE_SESSION, drmaa_run_job, text, sizeof text, NULL);
    GIVES(NO_ACTIVE_SESSION, drmaa_run_bulk_jobs, &jobs, NULL, 1, 2, 1);
    GIVES(NO_ACTIVE_SESSION, drmaa_control, "1", DRMAA_CONTROL_HOLD);
    GIVES(NO_ACTIVE_SESSION, drmaa_job_ps, "1", &state);
    GIVES(NO_ACTIVE_SESSION, drmaa_synchronize, ids, 0, 0);
    GIVES(NO_ACTIVE_SESSION, drmaa_wait, "1", NULL, 0, NULL, 0, NULL);
    GIVES(NO_ACTIVE_SESSION, drmaa_read_configuration, "", 0);
    GIVES(NO_ACTIVE_SESSION, drmaa_read_configuration_file, "none", 0);
    GIVES(INVALID_CONTACT_STRING, drmaa_init, "nonsense");
}

static void attributes(void) {
    const char *words[] = {"a", "", NULL}, *no_equals[] = {"NAME", NULL};
    drmaa_job_template_t *jt;
    drmaa_attr_names_t *names;
    drmaa_attr_values_t *values;
    drmaa_count_t count = (drmaa_count_t)-1;
    char name[DRMAA_ATTR_BUFFER];
    GIVES(INVALID_ARGUMENT, drmaa_allocate_job_template, NULL);
    GIVES(INVALID_ARGUMENT, drmaa_delete_job_template, NULL);
    GIVES(INVALID_ARGUMENT, drmaa_get_attribute_names, NULL);
    OK(drmaa_allocate_job_template, &jt);
    GIVES(CONFLICTING_ATTRIBUTE_VALUES, drmaa_run_job, text, sizeof text, jt);

    OK(drmaa_get_attribute_names, &names);
    CHECK(drmaa_get_num_attr_names(names, &count) == 0 && count == 15);
    while (drmaa_get_next_attr_name(names, name, sizeof name) != DRMAA_ERRNO_NO_MORE_ELEMENTS) {
        OK(drmaa_get_attribute, jt, name, text, sizeof text);
        CHECK(!text[0] && count-- > 0);
    }
    drmaa_release_attr_names(names);
    OK(drmaa_get_vector_attribute_names, &names);
    CHECK(count == 0 && drmaa_get_num_attr_names(names, &count) == 0 && count == 3);
    drmaa_release_attr_names(names);

    OK(drmaa_set_attribute, jt, DRMAA_WD, DRMAA_PLACEHOLDER_HD "/x");
    OK(drmaa_get_attribute, jt, DRMAA_WD, text, sizeof text);
    CHECK(strcmp(text, "$drmaa_hd_ph$/x") == 0);
    OK(drmaa_set_vector_attribute, jt, DRMAA_V_ARGV, words);
    OK(drmaa_get_vector_attribute, jt, DRMAA_V_ARGV, &values);
    CHECK(drmaa_get_num_attr_values(values, &count) == 0 && count == 2);
    CHECK(drmaa_get_next_attr_value(values, NULL, 0) == DRMAA_ERRNO_INVALID_ARGUMENT);
    CHECK(drmaa_get_next_attr_value(values, text, sizeof text) == 0 && strcmp(text, "a") == 0);
    drmaa_release_attr_values(values);

    GIVES(INVALID_ARGUMENT, drmaa_set_attribute, NULL, DRMAA_WD, "x");
    GIVES(INVALID_ARGUMENT, drmaa_set_attribute, jt, NULL, "x");
    GIVES(INVALID_ARGUMENT, drmaa_set_attribute, jt, "drmaa_colour", "x");
    GIVES(INVALID_ARGUMENT, drmaa_set_attribute, jt, DRMAA_V_ARGV, "x");
    GIVES(INVALID_ARGUMENT, drmaa_set_vector_attribute, jt, DRMAA_WD, words);
    GIVES(INVALID_ARGUMENT, drmaa_get_attribute, jt, DRMAA_WD, NULL, 10);
    GIVES(INVALID_ARGUMENT, drmaa_get_vector_attribute, jt, DRMAA_V_ARGV, NULL);
    GIVES(INVALID_ATTRIBUTE_FORMAT, drmaa_set_attribute, jt, DRMAA_OUTPUT_PATH, "/no:colon/first");
    GIVES(INVALID_ATTRIBUTE_FORMAT, drmaa_set_attribute, jt, DRMAA_START_TIME, "soon");
    GIVES(INVALID_ATTRIBUTE_FORMAT, drmaa_set_attribute, jt, DRMAA_WCT_HLIMIT, "1h");
    GIVES(INVALID_ATTRIBUTE_VALUE, drmaa_set_attribute, jt, DRMAA_JOIN_FILES, "maybe");
    GIVES(INVALID_ATTRIBUTE_VALUE, drmaa_set_attribute, jt, DRMAA_JS_STATE, "drmaa_asleep");
    GIVES(INVALID_ATTRIBUTE_VALUE, drmaa_set_attribute, jt, DRMAA_WCT_HLIMIT, "0");

    /* slurm-drmaa takes these too. */
    OK(drmaa_set_attribute, jt, DRMAA_WD, NULL);
    OK(drmaa_get_attribute, jt, DRMAA_WD, text, sizeof text);
    CHECK(strcmp(text, "") == 0);
    OK(drmaa_set_vector_attribute, jt, DRMAA_V_ARGV, NULL);
    OK(drmaa_set_vector_attribute, jt, DRMAA_V_ENV, no_equals);
    OK(drmaa_set_attribute, jt, DRMAA_DURATION_HLIMIT, "0");
    OK(drmaa_set_attribute, jt, DRMAA_WCT_SLIMIT, "10");
    OK(drmaa_set_attribute, jt, DRMAA_DURATION_SLIMIT, "10");
    OK(drmaa_set_attribute, jt, DRMAA_TRANSFER_FILES, "o");
    OK(drmaa_get_attribute, jt, DRMAA_TRANSFER_FILES, text, sizeof text);
    CHECK(strcmp(text, "o") == 0);

    OK(drmaa_set_attribute, jt, DRMAA_REMOTE_COMMAND, "/bin/true");
    OK(drmaa_set_attribute, jt, DRMAA_START_TIME, "2090/01/01 00:00");
    OK(drmaa_set_attribute, jt, DRMAA_DEADLINE_TIME, "2080/01/01 00:00");
    GIVES(CONFLICTING_ATTRIBUTE_VALUES, drmaa_run_job, text, sizeof text, jt);
    OK(drmaa_set_attribute, jt, DRMAA_JOB_CATEGORY, "unheard of");
    GIVES(INVALID_ATTRIBUTE_VALUE, drmaa_run_job, text, sizeof text, jt);
    OK(drmaa_set_attribute, jt, DRMAA_WCT_HLIMIT, "");
    GIVES(INVALID_ATTRIBUTE_FORMAT, drmaa_run_job, text, sizeof text, jt);
    OK(drmaa_delete_job_template, jt);
}

/* The buffers are on the heap and exactly as long as we say, so that valgrind sees any overrun. */
static void small_buffers(void) {
    const char *expected[] = {NULL, "", "a", "a", "a\xc3\xa9"};
    drmaa_job_template_t *jt = exiting_with(0);
    size_t length;
    OK(drmaa_set_attribute, jt, DRMAA_JOB_NAME, "a\xc3\xa9");
    for (length = 0; length < 5; length++) {
        char *buffer = malloc(length);
        OK(drmaa_get_attribute, jt, DRMAA_JOB_NAME, buffer, length);
        CHECK(length == 0 || strcmp(buffer, expected[length]) == 0);
        CHECK(drmaa_init(NULL, buffer, length) == DRMAA_ERRNO_ALREADY_ACTIVE_SESSION);
        CHECK(length == 0 || strlen(buffer) == length - 1);
        free(buffer);
    }
    CHECK(drmaa_init(NULL, NULL, 100) == DRMAA_ERRNO_ALREADY_ACTIVE_SESSION);
    GIVES(INVALID_ARGUMENT, drmaa_run_job, text, 1, jt);
    GIVES(INVALID_ARGUMENT, drmaa_run_job, NULL, 100, jt);
    GIVES(INVALID_JOB, drmaa_wait, DRMAA_JOB_IDS_SESSION_ANY, NULL, 0, NULL, 0, NULL);
    OK(drmaa_delete_job_template, jt);
}

static void jobs(void) {
    const char *all[] = {DRMAA_JOB_IDS_SESSION_ALL, NULL};
    drmaa_job_template_t *jt = exiting_with(3);
    drmaa_job_ids_t *ids;
    drmaa_attr_values_t *usage;
    drmaa_count_t count;
    char id[DRMAA_JOBNAME_BUFFER];
    int stat, answer;
    GIVES(INVALID_ARGUMENT, drmaa_run_bulk_jobs, &ids, jt, 0, 2, 1);
    GIVES(INVALID_ARGUMENT, drmaa_run_bulk_jobs, &ids, jt, 2, 1, 1);
    GIVES(INVALID_ARGUMENT, drmaa_run_bulk_jobs, &ids, jt, 1, 2, 0);
    GIVES(INVALID_ARGUMENT, drmaa_run_bulk_jobs, &ids, jt, 1, 2147483647, 1);
    GIVES(INVALID_ARGUMENT, drmaa_run_bulk_jobs, NULL, jt, 1, 2, 1);
    CHECK(ids == NULL && drmaa_get_next_job_id(ids, id, sizeof id) == DRMAA_ERRNO_NO_MORE_ELEMENTS);
    CHECK(drmaa_get_num_job_ids(ids, &count) == DRMAA_ERRNO_INVALID_ARGUMENT);
    drmaa_release_job_ids(ids);
    OK(drmaa_run_bulk_jobs, &ids, jt, 1, 4, 2);
    OK(drmaa_delete_job_template, jt);
    CHECK(drmaa_get_num_job_ids(ids, &count) == 0 && count == 2);
    OK(drmaa_synchronize, all, DRMAA_TIMEOUT_WAIT_FOREVER, 0);
    while (drmaa_get_next_job_id(ids, id, sizeof id) == 0)
        expect_exit(id, 3);
    drmaa_release_job_ids(ids);

    start(id, 0, DRMAA_SUBMISSION_STATE_HOLD);
    GIVES(INVALID_ARGUMENT, drmaa_control, id, 5);
    GIVES(INVALID_ARGUMENT, drmaa_control, NULL, DRMAA_CONTROL_HOLD);
    GIVES(INVALID_ARGUMENT, drmaa_job_ps, id, NULL);
    GIVES(INVALID_ARGUMENT, drmaa_wait, id, NULL, 0, NULL, -2, NULL);
    GIVES(INVALID_ARGUMENT, drmaa_synchronize, NULL, 0, 0);
    GIVES(SUSPEND_INCONSISTENT_STATE, drmaa_control, id, DRMAA_CONTROL_SUSPEND);
    GIVES(RESUME_INCONSISTENT_STATE, drmaa_control, id, DRMAA_CONTROL_RESUME);
    GIVES(EXIT_TIMEOUT, drmaa_wait, id, NULL, 0, NULL, DRMAA_TIMEOUT_NO_WAIT, NULL);
    OK(drmaa_control, id, DRMAA_CONTROL_TERMINATE);
    OK(drmaa_wait, DRMAA_JOB_IDS_SESSION_ANY, text, sizeof text, &stat, 120, &usage);
    CHECK(strcmp(text, id) == 0);
    GIVES(HOLD_INCONSISTENT_STATE, drmaa_control, id, DRMAA_CONTROL_HOLD);
    GIVES(RELEASE_INCONSISTENT_STATE, drmaa_control, id, DRMAA_CONTROL_RELEASE);
    while (drmaa_get_next_attr_value(usage, text, sizeof text) == 0)
        CHECK(strchr(text, '='));
    drmaa_release_attr_values(usage);
    OK(drmaa_wifaborted, &answer, stat);
    CHECK(answer == 1);
    OK(drmaa_wexitstatus, &answer, stat);
    CHECK(answer == 255);
}

static void decoders_take_any_stat(void) {
    int (*questions[])(int *, int, char *, size_t) = {drmaa_wifexited, drmaa_wifsignaled, drmaa_wcoredump, drmaa_wifaborted};
    int stat, question, answer;
    for (stat = -5000; stat < 1000000; stat += 4999) {
        for (question = 0; question < 4; question++) {
            OK(questions[question], &answer, stat);
            CHECK(answer == 0 || answer == 1);
        }
        OK(drmaa_wtermsig, text, DRMAA_SIGNAL_BUFFER, stat);
    }
    GIVES(INVALID_ARGUMENT, drmaa_wifexited, NULL, 0);
}

int main(int argc, char **argv) {
    drmaa_job_template_t *outliving;
    CHECK(argc == 2);
    without_a_session();
    OK(drmaa_init, argv[1]);
    OK(drmaa_read_configuration, "pool_delay: 5", sizeof "pool_delay: 5");
    GIVES(INVALID_ARGUMENT, drmaa_read_configuration, NULL, 5);
    attributes();
    small_buffers();
    jobs();
    decoders_take_any_stat();
    OK(drmaa_allocate_job_template, &outliving);
    CHECK(drmaa_exit(NULL, 0) == 0);
    OK(drmaa_delete_job_template, outliving);
    without_a_session();
    return 0;
}
