/* The Grid Engine flavour's own functions that uge-drmaa2 doesn't call. */
#define DRMAA2_GRIDENGINE
#include "check.h"

static void lists(void) {
    drmaa2_list list = strings("a", "b", NULL);
    OK(uge_drmaa2_list_set(list, 1, strdup("c")));
    FAILS(INVALID_ARGUMENT, uge_drmaa2_list_set(list, 2, "d"));
    OK(drmaa2_list_del(list, 0));
    char *kept = (char *)drmaa2_list_get(list, 0);
    uge_drmaa2_list_free_root(&list);
    CHECK(!list && is(kept, "c"));
}

static void terminating(void) {
    drmaa2_jsession js = new_session();
    for (int by_task = 0; by_task < 2; by_task++) {
        drmaa2_jarray ja = submit_array(js, held(quick()), 2, DRMAA2_UNSET_NUM);
        OK(by_task ? drmaa2_j_terminate_forced_all(job_at(ja->job_list, 0)) : drmaa2_jarray_terminate_all(ja));
        CHECK(state(job_at(ja->job_list, 1)) == DRMAA2_FAILED);
        drmaa2_jarray_free(&ja);
    }
    discard(js);
}

static void lists_of_the_wrong_type(void) {
    drmaa2_jsession js = new_session();
    drmaa2_list names = strings("1", NULL);
    GIVES(NULL, INVALID_ARGUMENT, "DRMAA2_JOBLIST", drmaa2_jsession_wait_all_started(js, names, 0));
    GIVES(NULL, INVALID_ARGUMENT, "DRMAA2_JOBLIST", drmaa2_jsession_wait_all_terminated(js, names, 0));
    drmaa2_list_free(&names);
    discard(js);
}

#define NO(call) FAILS(UNSUPPORTED_OPERATION, drmaa2_##call)
#define NOTHING(call) IS_NULL(UNSUPPORTED_OPERATION, drmaa2_##call)

static void as_another_user(void) {
    const drmaa2_sudo_t user = {"daemon", "daemon", 1, 1}, *as = &user;
    NOTHING(create_jsession_as(as, "a", NULL)); NOTHING(create_rsession_as(as, "a", NULL));
    NOTHING(jsession_run_job_as(as, NULL, NULL)); NOTHING(jsession_run_bulk_jobs_as(as, NULL, NULL, 1, 1, 1, 1));
    NOTHING(rsession_request_reservation_as(as, NULL, NULL));
    NO(destroy_jsession_as(as, "a")); NO(destroy_rsession_as(as, "a")); NO(r_terminate_as(as, NULL));
    NO(j_suspend_as(as, NULL)); NO(j_resume_as(as, NULL)); NO(j_hold_as(as, NULL)); NO(j_release_as(as, NULL));
    NO(j_terminate_as(as, NULL, DRMAA2_TRUE)); NO(j_terminate_all_as(as, NULL, DRMAA2_FALSE));
    NO(jarray_suspend_as(as, NULL)); NO(jarray_resume_as(as, NULL)); NO(jarray_hold_as(as, NULL));
    NO(jarray_release_as(as, NULL)); NO(jarray_terminate_as(as, NULL)); NO(jarray_terminate_all_as(as, NULL));
}

MAIN(CASE(lists), CASE(terminating), CASE(lists_of_the_wrong_type), CASE(as_another_user))
