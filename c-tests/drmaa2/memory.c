/* Lists, dictionaries, structs, extra attributes and the last error: all that needs no session. */
#include "check.h"
#include <pthread.h>

static int freed_keys, freed_values;

static void count_entry(void **value) { freed_values += *value != NULL; }

static void count_pair(char **key, char **value) {
    freed_keys += key != NULL;
    freed_values += *value != NULL;
}

static void *fresh_thread(void *unused) {
    CHECK(drmaa2_lasterror() == DRMAA2_SUCCESS && drmaa2_lasterror_text() == NULL);
    IS_NULL(INVALID_ARGUMENT, drmaa2_open_jsession(NULL));
    return unused;
}

static void last_error(void) {
    pthread_t thread;
    GIVES(-1, INVALID_ARGUMENT, "the list is NULL", drmaa2_list_size(NULL));
    CHECK(pthread_create(&thread, NULL, fresh_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
    CHECK(size_of(strings(NULL)) == 0);
    CHECK(drmaa2_lasterror() == DRMAA2_INVALID_ARGUMENT && said("the list is NULL"));
}

static void lists(void) {
    const char *words[] = {"a", "b", "c"};
    drmaa2_list list = drmaa2_list_create(DRMAA2_STRINGLIST, count_entry);
    freed_values = 0;
    for (int i = 0; i < 3; i++) OK(drmaa2_list_add(list, words[i]));
    OK(drmaa2_list_del(list, 1));
    CHECK(freed_values == 1 && drmaa2_list_size(list) == 2 && drmaa2_list_get(list, 1) == words[2]);
    IS_NULL(INVALID_ARGUMENT, drmaa2_list_get(list, 2));
    IS_NULL(INVALID_ARGUMENT, drmaa2_list_get(list, -1));
    FAILS(INVALID_ARGUMENT, drmaa2_list_del(list, 2));
    drmaa2_list_free(&list);
    CHECK(freed_values == 3 && list == NULL);
    drmaa2_list_free(&list);
    drmaa2_list_free(NULL);
    FAILS(INVALID_ARGUMENT, drmaa2_list_add(NULL, "a"));
    FAILS(INVALID_ARGUMENT, drmaa2_list_del(NULL, 0));
    IS_NULL(INVALID_ARGUMENT, drmaa2_list_get(NULL, 0));
    IS_NULL(INVALID_ARGUMENT, drmaa2_list_create((drmaa2_listtype)77, NULL));

    /* A list from the library frees its own entries, and leaves ours alone. */
    list = drmaa2_jtemplate_impl_spec();
    OK(drmaa2_list_del(list, 0));
    OK(drmaa2_list_add(list, "a literal"));
    drmaa2_list_free(&list);
}

static void dicts(void) {
    const char *first = "1", *second = "2";
    drmaa2_dict dict = drmaa2_dict_create(count_pair);
    freed_keys = freed_values = 0;
    CHECK(size_of(drmaa2_dict_list(dict)) == 0);
    OK(drmaa2_dict_set(dict, "b", first));
    OK(drmaa2_dict_set(dict, "a", first));
    OK(drmaa2_dict_set(dict, "b", second));
    CHECK(freed_keys == 0 && freed_values == 1 && drmaa2_dict_get(dict, "b") == second);
    CHECK(drmaa2_dict_has(dict, "a") == DRMAA2_TRUE && drmaa2_dict_has(dict, "c") == DRMAA2_FALSE);
    drmaa2_string_list keys = drmaa2_dict_list(dict);
    OK(drmaa2_dict_del(dict, "a"));
    CHECK(freed_keys == 1 && freed_values == 2);
    IS_NULL(INVALID_ARGUMENT, drmaa2_dict_get(dict, "a"));
    FAILS(INVALID_ARGUMENT, drmaa2_dict_del(dict, "a"));
    FAILS(INVALID_ARGUMENT, drmaa2_dict_set(dict, NULL, "1"));
    FAILS(INVALID_ARGUMENT, drmaa2_dict_set(dict, "a", NULL));
    drmaa2_dict_free(&dict);
    CHECK(freed_keys == 2 && freed_values == 3 && dict == NULL);
    CHECK(equal(drmaa2_list_get(keys, 0), "a") && size_of(keys) == 2);
    FAILS(INVALID_ARGUMENT, drmaa2_dict_set(NULL, "a", "1"));
    IS_NULL(INVALID_ARGUMENT, drmaa2_dict_list(NULL));
    GIVES(DRMAA2_FALSE, INVALID_ARGUMENT, "", drmaa2_dict_has(NULL, "a"));

    put(&dict, "key", "old");
    OK(drmaa2_dict_set(dict, "key", strdup("new")));
    drmaa2_dict_free(&dict);
}

static void new_structs_are_unset(void) {
    drmaa2_jtemplate jt = drmaa2_jtemplate_create();
    CHECK(!jt->remoteCommand && !jt->args && !jt->submitAsHold && !jt->rerunnable && !jt->jobEnvironment);
    CHECK(!jt->email && !jt->candidateMachines && !jt->resourceLimits && !jt->implementationSpecific);
    CHECK(jt->minSlots == -1 && jt->maxSlots == -1 && jt->priority == -1 && jt->minPhysMemory == -1);
    CHECK(jt->machineOS == DRMAA2_UNSET_OS && jt->machineArch == DRMAA2_UNSET_CPU);
    CHECK(jt->startTime == DRMAA2_UNSET_TIME && jt->deadlineTime == DRMAA2_UNSET_TIME);
    drmaa2_rtemplate rt = drmaa2_rtemplate_create();
    CHECK(!rt->reservationName && !rt->usersACL && rt->minSlots == -1 && rt->machineOS == DRMAA2_UNSET_OS);
    CHECK(rt->startTime == -3 && rt->endTime == -3 && rt->duration == -3);
    drmaa2_jinfo ji = drmaa2_jinfo_create();
    CHECK(!ji->jobId && !ji->allocatedMachines && ji->exitStatus == -1 && ji->jobState == DRMAA2_UNSET_JSTATE);
    CHECK(ji->slots == -1 && ji->cpuTime == -1 && ji->wallclockTime == -3 && ji->finishTime == -3);
    drmaa2_jtemplate_free(&jt);
    drmaa2_rtemplate_free(&rt);
    drmaa2_jinfo_free(&ji);
    CHECK(!jt && !rt && !ji);
}

#define FREES_OURS(type, field)                               \
    do {                                                      \
        drmaa2_##type ours = calloc(1, sizeof *ours);         \
        ours->field = strdup("text");                         \
        drmaa2_##type##_free(&ours);                          \
        CHECK(!ours);                                         \
        drmaa2_##type##_free(&ours);                          \
    } while (0)

#define CALLBACK_FREES_OURS(type, field)                      \
    do {                                                      \
        drmaa2_##type ours = calloc(1, sizeof *ours);         \
        void *entry = ours;                                   \
        ours->field = strdup("text");                         \
        drmaa2_##type##_list_default_callback(&entry);        \
        CHECK(!entry);                                        \
    } while (0)

static void the_callers_own_structs(void) {
    FREES_OURS(jtemplate, accountingId);
    FREES_OURS(rtemplate, jobCategory);
    FREES_OURS(jinfo, queueName);
    FREES_OURS(rinfo, reservationName);
    FREES_OURS(slotinfo, machineName);
    FREES_OURS(queueinfo, name);
    FREES_OURS(machineinfo, name);
    FREES_OURS(notification, sessionName);
    FREES_OURS(version, minor);
    FREES_OURS(jarray, session_name);
    FREES_OURS(r, session_name);
    CALLBACK_FREES_OURS(queueinfo, name);
    CALLBACK_FREES_OURS(machineinfo, name);
    CALLBACK_FREES_OURS(slotinfo, machineName);
    CALLBACK_FREES_OURS(r, id);
    drmaa2_j_s copy = {"1", "name", NULL};
    void *entry = &copy;
    drmaa2_j_list_default_callback(&entry);
    CHECK(!entry && equal(copy.id, "1"));
}

static void check_attributes(void *instance, drmaa2_string_list names) {
    CHECK(drmaa2_list_size(names) > 0);
    for (long i = 0; i < drmaa2_list_size(names); i++) {
        const char *name = drmaa2_list_get(names, i);
        char *description = drmaa2_describe_attribute(NULL, name);
        CHECK(strlen(description) > 10 && is(drmaa2_get_instance_value(instance, name), ""));
        OK(drmaa2_set_instance_value(instance, name, "any text"));
        CHECK(is(drmaa2_get_instance_value(instance, name), "any text"));
        free(description);
    }
    OK(drmaa2_set_instance_value(instance, drmaa2_list_get(names, 0), NULL));
    CHECK(is(drmaa2_get_instance_value(instance, drmaa2_list_get(names, 0)), ""));
    drmaa2_list_free(&names);
}

static void extra_attributes(void) {
    drmaa2_jtemplate jt = drmaa2_jtemplate_create();
    drmaa2_rtemplate rt = drmaa2_rtemplate_create();
    drmaa2_jinfo ji = calloc(1, sizeof *ji);
    drmaa2_rinfo ri = calloc(1, sizeof *ri);
    check_attributes(jt, drmaa2_jtemplate_impl_spec());
    check_attributes(rt, drmaa2_rtemplate_impl_spec());
    check_attributes(ji, drmaa2_jinfo_impl_spec());
    check_attributes(ri, drmaa2_rinfo_impl_spec());
    CHECK(size_of(drmaa2_queueinfo_impl_spec()) == 0 && size_of(drmaa2_machineinfo_impl_spec()) == 0);
    CHECK(size_of(drmaa2_notification_impl_spec()) == 0);
    FAILS(INVALID_ARGUMENT, drmaa2_set_instance_value(jt, "other", "1"));
    FAILS(INVALID_ARGUMENT, drmaa2_set_instance_value(jt, "libdrmaa_jt_native", "\xff"));
    FAILS(INVALID_ARGUMENT, drmaa2_set_instance_value(NULL, "libdrmaa_jt_native", "1"));
    IS_NULL(INVALID_ARGUMENT, drmaa2_get_instance_value(jt, NULL));
    drmaa2_jtemplate_free(&jt);
    drmaa2_rtemplate_free(&rt);
    drmaa2_jinfo_free(&ji);
    drmaa2_rinfo_free(&ri);
}

static void constants(void) {
    CHECK(equal(DRMAA2_CORE_FILE_SIZE, "CORE_FILE_SIZE") && equal(DRMAA2_CPU_TIME, "DRMAA2_CPU_TIME"));
    CHECK(equal(DRMAA2_DATA_SIZE, "DRMAA2_DATA_SIZE") && equal(DRMAA2_FILE_SIZE, "DRMAA2_FILE_SIZE"));
    CHECK(equal(DRMAA2_OPEN_FILES, "DRMAA2_OPEN_FILES") && equal(DRMAA2_STACK_SIZE, "DRMAA2_STACK_SIZE"));
    CHECK(equal(DRMAA2_VIRTUAL_MEMORY, "DRMAA2_VIRTUAL_MEMORY"));
    CHECK(equal(DRMAA2_WALLCLOCK_TIME, "DRMAA2_WALLCLOCK_TIME"));
    CHECK(equal(DRMAA2_HOME_DIR DRMAA2_WORKING_DIR DRMAA2_INDEX, "$DRMAA2_HOME_DIR$$DRMAA2_WORKING_DIR$$DRMAA2_INDEX$"));
}

#define NO_HANDLE(function) IS_NULL(INVALID_ARGUMENT, drmaa2_##function(NULL))
#define NO_HANDLE_CODE(function) FAILS(INVALID_ARGUMENT, drmaa2_##function(NULL))

static void null_handles(void) {
    NO_HANDLE(jsession_get_contact); NO_HANDLE(jsession_get_session_name); NO_HANDLE(jsession_get_job_categories);
    NO_HANDLE(j_get_id); NO_HANDLE(j_get_session_name); NO_HANDLE(j_get_jtemplate); NO_HANDLE(j_get_info);
    NO_HANDLE(jarray_get_id); NO_HANDLE(jarray_get_session_name); NO_HANDLE(jarray_get_jobs);
    NO_HANDLE(jarray_get_jtemplate); NO_HANDLE(open_rsession); NO_HANDLE(msession_get_all_reservations);
    NO_HANDLE(rsession_get_contact); NO_HANDLE(rsession_get_session_name); NO_HANDLE(rsession_get_reservations);
    NO_HANDLE(r_get_id); NO_HANDLE(r_get_session_name); NO_HANDLE(r_get_reservation_template); NO_HANDLE(r_get_info);
    NO_HANDLE_CODE(close_jsession); NO_HANDLE_CODE(close_rsession); NO_HANDLE_CODE(close_msession);
    NO_HANDLE_CODE(destroy_jsession); NO_HANDLE_CODE(destroy_rsession); NO_HANDLE_CODE(r_terminate);
    NO_HANDLE_CODE(j_suspend); NO_HANDLE_CODE(j_resume); NO_HANDLE_CODE(j_hold); NO_HANDLE_CODE(j_release);
    NO_HANDLE_CODE(j_terminate); NO_HANDLE_CODE(j_reap); NO_HANDLE_CODE(jarray_suspend); NO_HANDLE_CODE(jarray_resume);
    NO_HANDLE_CODE(jarray_hold); NO_HANDLE_CODE(jarray_release); NO_HANDLE_CODE(jarray_terminate);
    NO_HANDLE_CODE(jarray_reap);
    FAILS(INVALID_ARGUMENT, drmaa2_j_wait_started(NULL, 0));
    FAILS(INVALID_ARGUMENT, drmaa2_j_wait_terminated(NULL, 0));
    GIVES(DRMAA2_UNSET_JSTATE, INVALID_ARGUMENT, "", state(NULL));
    IS_NULL(INVALID_ARGUMENT, drmaa2_jsession_get_jobs(NULL, NULL));
    IS_NULL(INVALID_ARGUMENT, drmaa2_jsession_get_job_array(NULL, "1"));
    IS_NULL(INVALID_ARGUMENT, drmaa2_jsession_run_job(NULL, NULL));
    IS_NULL(INVALID_ARGUMENT, drmaa2_jsession_run_bulk_jobs(NULL, NULL, 1, 1, 1, 1));
    IS_NULL(INVALID_ARGUMENT, drmaa2_jsession_wait_any_started(NULL, NULL, 0));
    IS_NULL(INVALID_ARGUMENT, drmaa2_jsession_wait_any_terminated(NULL, NULL, 0));
    IS_NULL(INVALID_ARGUMENT, drmaa2_rsession_get_reservation(NULL, "a"));
    IS_NULL(INVALID_ARGUMENT, drmaa2_rsession_request_reservation(NULL, NULL));
    IS_NULL(INVALID_ARGUMENT, drmaa2_msession_get_all_jobs(NULL, NULL));
    IS_NULL(INVALID_ARGUMENT, drmaa2_msession_get_all_queues(NULL, NULL));
    IS_NULL(INVALID_ARGUMENT, drmaa2_msession_get_all_machines(NULL, NULL));
}

MAIN(CASE(last_error), CASE(lists), CASE(dicts), CASE(new_structs_are_unset), CASE(the_callers_own_structs),
     CASE(extra_attributes), CASE(constants), CASE(null_handles))
